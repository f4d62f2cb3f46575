//! The follower's checks of each message in a pass.

use anyhow::{Error, Result, anyhow};

use super::Received;
use super::contents::{Contents, Header, Sequences};
use super::script::Script;

/// Checks the messages of one pass, and knows when the pass is over.
pub struct Checker<'a, const IS_SMALL: bool> {
    script: &'a Script,
    sequences: &'a mut Sequences,
    /// How many messages that are marked as the last are still to come. A failure makes this zero,
    /// so that a loop has only one thing to test.
    pending_last_messages: usize,
    failure: Option<Error>,
}

impl<'a, const IS_SMALL: bool> Checker<'a, IS_SMALL> {
    /// A pass ends with a last message for each pair of sender and receiver, which shows that none
    /// before it was lost.
    pub fn new(script: &'a Script, sequences: &'a mut Sequences) -> Self {
        let pending_last_messages = script.traffic.senders * script.traffic.receivers;
        Self { script, sequences, pending_last_messages, failure: None }
    }

    /// Returns the contents of a message that is whole and in order. Any other ends the pass.
    #[inline(always)]
    pub fn check(&mut self, receiver: usize, received: Received<'_>) -> Option<Contents<IS_SMALL>> {
        let header =
            Header(received.payload.first_chunk().map_or(0, |word| u64::from_ne_bytes(*word)));
        let contents = self.sequences.next(header, receiver, self.script);
        if !contents.matches(received, self.script) {
            self.fail(mismatch(header, contents.sequence, receiver));
            return None;
        }
        if header.is_last() {
            std::hint::cold_path();
            self.pending_last_messages = self.pending_last_messages.saturating_sub(1);
        }
        Some(contents)
    }

    /// Ends the pass. The first failure is the one that is reported.
    #[cold]
    pub fn fail(&mut self, failure: Error) {
        self.failure.get_or_insert(failure);
        self.pending_last_messages = 0;
    }

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.pending_last_messages == 0
    }

    pub fn finish(self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }
}

#[cold]
fn mismatch(header: Header, sequence: u32, receiver: usize) -> Error {
    let sender = header.step().sender();
    anyhow!(
        "message {sequence} from sender {sender} to receiver {receiver} is missing or damaged, \
         or has the wrong action"
    )
}

#[cfg(test)]
mod tests {
    use super::super::script::Step;
    use super::*;
    use crate::scenario::traffic::{ByteRange, Traffic};

    #[test]
    fn a_check_notices_any_wrong_byte_length_action_or_order() {
        let payload_bytes = ByteRange { min: 16, max: 256 };
        let script = Script::new(Traffic { payload_bytes, ..Traffic::SIMPLEST });
        let action = script.actions[0].as_str();
        let accepts = |payloads: &[&[u8]], action: &str| {
            let mut sequences = Sequences::new();
            let mut checker = Checker::<false>::new(&script, &mut sequences);
            for payload in payloads {
                checker.check(0, Received { payload, action: Some(action) });
            }
            checker.finish().is_ok()
        };
        for size in [0, 7] {
            let mut sequences = Sequences::new();
            let [first, second] = [0, 1].map(|number| {
                let header = Header::new(Step::new(0, 0, 0, size), number, false);
                sequences.next::<false>(header, 0, &script).write(&mut [0; 256]).to_vec()
            });
            assert!(accepts(&[&first, &second], action));
            assert!(!accepts(&[&second], action));
            assert!(!accepts(&[&first, &first], action));
            assert!(!accepts(&[&first[..first.len() - 8]], action));
            assert!(!accepts(&[&[]], action));
            assert!(!accepts(&[&first], &format!("{action}S")));
            assert!(!accepts(&[&first], &action.to_lowercase()));
            for index in 0..first.len() {
                let mut damaged = first.clone();
                damaged[index] ^= 1;
                assert!(!accepts(&[&damaged], action), "byte {index}");
            }
        }
    }
}
