//! The messages that are stored, and the checks of those that are read back.
//!
//! Messages are numbered from 0 through all passes of a launch. The number is the payload's stamp,
//! and the script gives its writer, action and size.

use std::ops::ControlFlow;

use anyhow::{Context, Result, ensure};

use crate::payload::Stamp;
use crate::scenario::storage::Storage;
use crate::traffic::script::{Script, Step};

pub struct Message<'a> {
    pub writer: usize,
    pub action: &'a str,
    pub payload: &'a [u8],
}

/// Makes one message after another.
pub struct Source {
    pub script: Script,
    /// How many messages have been made.
    pub count: u64,
    /// Whether messages are stamped as the last of their pass.
    pub is_last: bool,
    buffer: Vec<u8>,
}

impl Source {
    pub fn new(storage: &Storage) -> Self {
        let buffer = vec![0; storage.payload_bytes.max];
        Self { script: Script::new(storage.traffic()), count: 0, is_last: false, buffer }
    }

    #[inline]
    pub fn next_message(&mut self) -> Message<'_> {
        let step = self.script.step(self.count);
        let payload = &mut self.buffer[..self.script.payload_bytes(step)];
        Stamp { sequence: self.count, is_last: self.is_last }.write(payload);
        self.count += 1;
        Message { writer: step.sender(), action: &self.script.actions[step.action()], payload }
    }
}

/// Checks that the action and every word are those of the message that the payload says it is.
#[inline]
pub fn check_message(script: &Script, action: &[u8], payload: &[u8]) -> Result<(Stamp, Step)> {
    let number = Stamp::sequence_in(payload).context("a message has no stamp")?;
    let step = script.step(number);
    let stamp = Stamp::check_sized(payload, script.payload_bytes(step), number)?;
    let expected = &script.actions[step.action()];
    ensure!(action == expected.as_bytes(), "message {number} has lost its action {expected}");
    Ok((stamp, step))
}

/// Checks that a log has each message once, and each writer's in order.
pub struct Checker<'a> {
    script: &'a Script,
    /// How many messages have been checked, which is the position of the next.
    pub count: u64,
    /// For each writer, the least number that its next message may have.
    least_numbers: Vec<u64>,
}

impl<'a> Checker<'a> {
    pub fn new(script: &'a Script) -> Self {
        Self { script, count: 0, least_numbers: vec![0; script.traffic.senders] }
    }

    /// Breaks at the last message of a pass.
    #[inline]
    pub fn check(&mut self, action: &[u8], payload: &[u8]) -> Result<ControlFlow<()>> {
        let (Stamp { sequence: number, is_last }, step) =
            check_message(self.script, action, payload)?;
        let least = &mut self.least_numbers[step.sender()];
        ensure!(number >= *least, "message {number} is doubled or out of order");
        *least = number + 1;
        self.count += 1;
        if !is_last {
            return Ok(ControlFlow::Continue(()));
        }
        // The last message is sent once all others are confirmed, and none has come twice.
        ensure!(self.count == number + 1, "{} of {} messages came", self.count, number + 1);
        Ok(ControlFlow::Break(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::storage::Task;
    use crate::scenario::traffic::ByteRange;

    #[test]
    fn a_message_that_is_lost_doubled_reordered_or_renamed_is_noticed() {
        let mut source = Source::new(&Storage {
            task: Task::Append,
            writers: 1,
            depth: 1,
            actions: 8,
            action_bytes: ByteRange { min: 3, max: 9 },
            payload_bytes: ByteRange { min: 16, max: 256 },
        });
        let messages = [false, false, true].map(|is_last| {
            source.is_last = is_last;
            let Message { action, payload, .. } = source.next_message();
            (action.to_owned(), payload.to_vec())
        });
        let check = |order: &[usize]| {
            let mut checker = Checker::new(&source.script);
            let results = order
                .iter()
                .map(|&index| checker.check(messages[index].0.as_bytes(), &messages[index].1));
            results.collect::<Result<Vec<_>>>()
        };
        assert!(check(&[0, 1, 2]).unwrap()[2].is_break());
        for order in [&[0, 2][..], &[0, 0, 2], &[1, 0, 2]] {
            assert!(check(order).is_err(), "{order:?}");
        }
        assert!(check_message(&source.script, b"other", &messages[0].1).is_err());
    }
}
