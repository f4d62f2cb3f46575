//! What a journal and its writers and readers say to each other. The action holds the protocol's version, and the flag
//! says what the payload is.

use serde::{Deserialize, Serialize};

use super::Info;
use crate::Envelope;
use crate::limits::MAX_ACTION_BYTES;
use crate::types::address::{check_name, invalid};

/// Short enough to lie in the head of a record.
pub(super) const ACTION: &str = "nw.journal.1";

/// What the action of every version starts with.
pub(super) const ACTION_PREFIX: &str = "nw.journal.";

/// The payload is a [`Request`] or an [`Answer`], in the format of `postcard`.
pub(super) const CONTROL: i64 = 0;

/// The payload is an [`Append`]. The message has the append's blobs, and the carrier of its type.
pub(super) const APPEND: i64 = -1;

/// Starts the names that the journal keeps for its own use, among those of writers and of cursors.
pub(super) const RESERVED: char = '#';

/// Each try at opening a writer or a reader has a number from 1, so that the answers to an earlier try are known. It is
/// also the flag of a reader's chunks.
pub(super) type Attempt = u32;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    /// Opens a writer, for the worker that `sender` prints. `token` tells it from other writers of that name.
    Write { attempt: Attempt, name: String, sender: String, token: u64, claim: Claim },
    /// Opens a reader, in place of any that the same worker had. A cursor that exists comes before `start`.
    Read { attempt: Attempt, start: Start, cursor: Option<String> },
    /// The reader has taken so many more bytes of chunks.
    Credit { attempt: Attempt, bytes: u64 },
    /// Moves a cursor. The journal answers, once that is on disk, only if it `is_awaited`.
    Cursor { name: String, position: u64, is_awaited: bool },
    /// A call, whose reply is [`Answer::Info`].
    Info,
    /// A call, whose reply is [`Answer::Info`] once the cursor is gone from the disk.
    RemoveCursor { name: String },
}

/// What a writer asks of a lasting name that another writer has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Claim {
    /// It takes the name only from the writer with this token, and is otherwise answered [`Answer::NameHeld`]. So the
    /// request of a writer that has died cannot displace its successor, however late it comes.
    TakeFrom(Option<u64>),
    /// It has been open before, and is denied.
    Keep,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Start {
    Beginning,
    End,
    Position(u64),
    Time { since_1970_ns: u64 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Answer {
    /// Appends may come, from the one after `last`.
    Writing {
        attempt: Attempt,
        last: u64,
    },
    /// The writer's appends are stored, up to this number.
    Confirmed {
        last: u64,
    },
    /// They are stored up to `last`, and no later one will be until the writer is opened again.
    NotAppended {
        last: u64,
        problem: String,
    },
    /// The journal no longer serves this opening: an append came out of turn, or there has been an outage.
    OpenAgain,
    /// Chunks follow.
    Reading {
        attempt: Attempt,
        opened: Opened,
    },
    /// The reader has been sent all that there is. This comes once for each opening.
    CaughtUp {
        attempt: Attempt,
    },
    /// All that the reader has not been sent has been removed. The next message will have the position `first`.
    Emptied {
        attempt: Attempt,
        first: u64,
    },
    /// The writer or the reader cannot be served, or no longer.
    Denied {
        attempt: Attempt,
        problem: String,
    },
    /// What has become of an awaited move of a cursor.
    Cursor {
        position: u64,
        problem: Option<String>,
    },
    Info(Info),
    /// The writer with this token has the name. The next attempt may take it from that one.
    NameHeld {
        attempt: Attempt,
        token: u64,
    },
}

/// What a reader is told at each opening.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Opened {
    /// Tells the journal's folder from any other, and outlives a restart.
    pub(super) journal_id: [u8; 16],
    /// Where the reading begins.
    pub(super) position: u64,
    /// The journal has the positions from `first` up to `end`.
    pub(super) first: u64,
    pub(super) end: u64,
    /// The end that the journal found in its files when it last started.
    pub(super) kept_end: u64,
}

pub(super) fn envelope(flag: i64) -> Envelope<'static> {
    Envelope::new(ACTION).flag(flag)
}

pub(super) fn encode(frame: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(frame).expect("a vector takes any bytes")
}

/// The payload may lie in shared memory, so it is copied before it is checked.
pub(super) fn decode<T: serde::de::DeserializeOwned>(payload: &[u8]) -> Option<T> {
    postcard::from_bytes(&Vec::from(payload)).ok()
}

/// Refuses the name of a writer or a cursor that a program may not use.
pub(super) fn check_own_name(what: &'static str, name: &str) -> crate::Result<()> {
    if name.starts_with(RESERVED) {
        return Err(invalid(what, name, "starts with #, which the journal keeps for itself"));
    }
    check_name(what, name)
}

/// One message of a writer. Its number, send time and flag take 8 little-endian bytes each, and the length of its action
/// one. The action and the payload follow.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Append<'a> {
    pub(super) number: u64,
    pub(super) sent_ns: u64,
    pub(super) flag: i64,
    pub(super) action: &'a str,
    pub(super) payload: &'a [u8],
}

const HEAD_BYTES: usize = 25;

/// Room for a private copy of an action.
pub(super) type ActionCopy = [u8; MAX_ACTION_BYTES];

impl<'a> Append<'a> {
    #[inline]
    pub(super) fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.reserve(HEAD_BYTES + self.action.len() + self.payload.len());
        bytes.extend(self.number.to_le_bytes());
        bytes.extend(self.sent_ns.to_le_bytes());
        bytes.extend(self.flag.to_le_bytes());
        bytes.push(self.action.len() as u8);
        bytes.extend_from_slice(self.action.as_bytes());
        bytes.extend_from_slice(self.payload);
    }

    /// Copies the action before it checks that, since the sender could change it afterwards.
    #[inline]
    pub(super) fn decode(bytes: &'a [u8], copy: &'a mut ActionCopy) -> Option<Self> {
        let (&number, rest) = bytes.split_first_chunk()?;
        let (&sent_ns, rest) = rest.split_first_chunk()?;
        let (&flag, rest) = rest.split_first_chunk()?;
        let (&action_bytes, rest) = rest.split_first()?;
        let (action, payload) = rest.split_at_checked(action_bytes.into())?;
        let copy = &mut copy[..action.len()];
        copy.copy_from_slice(action);
        Some(Self {
            number: u64::from_le_bytes(number),
            sent_ns: u64::from_le_bytes(sent_ns),
            flag: i64::from_le_bytes(flag),
            action: str::from_utf8(copy).ok()?,
            payload,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_append_with_the_longest_action_is_read_back_and_a_cut_one_is_refused() {
        let action = "é".repeat(127) + "a";
        let append =
            Append { number: 7, sent_ns: u64::MAX, flag: -1, action: &action, payload: b"" };
        let (mut bytes, mut copy) = (Vec::new(), [0; MAX_ACTION_BYTES]);
        append.encode(&mut bytes);
        assert_eq!(Append::decode(&bytes, &mut copy), Some(append));
        assert!((0..bytes.len()).all(|cut| Append::decode(&bytes[..cut], &mut copy).is_none()));
    }
}
