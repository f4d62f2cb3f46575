//! What a stream carries. A frame's body is any number of items, each in the format of `postcard`.
//!
//! References, signals, labels and postings are in the runtime's own forms, which it checks.

use serde::{Deserialize, Serialize};

use crate::Refusal;

/// The largest payload that is part of an item. A larger one is a body in pieces.
pub const MAX_INLINE_BYTES: usize = 32 << 10;

/// The most bytes in one piece.
pub const PIECE_BYTES: usize = 56 << 10;

/// A process, on any host.
pub type ProcessId = [u8; 16];

/// One step. Flows and bodies are numbered by the side that sends their messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's text says what its fields are")]
pub enum Item<'a> {
    /// The next message of a flow. `action` is empty if the label stands for it. `tag` is the record's, or on a lossy
    /// flow how many were missed. `postmark` holds its count, its send time and the like.
    Message {
        flow: u64,
        label: u16,
        action: &'a str,
        flag: i64,
        tag: u64,
        postmark: Option<[u64; 2]>,
        payload: Payload<'a>,
    },
    /// The flow's next message has this body as a further blob.
    Attach { flow: u64, body: u64 },
    /// What a number stands for on a flow, from now on.
    Label {
        flow: u64,
        label: u16,
        #[serde(with = "serde_bytes")]
        definition: &'a [u8],
    },
    /// The end of the description of a type, which the flow's later labels may name. It counts towards the cost of the
    /// flow's next message. If it `starts_afresh`, the flow's earlier descriptions are forgotten.
    Description {
        flow: u64,
        starts_afresh: bool,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
    /// A ring has been made. It is lossy if it has a `depth`, of which the greatest stands for one message of each action.
    Open { flow: u64, sender: &'a str, receiver: &'a str, priority: u8, stream: u64, depth: u32 },
    /// The ring has ended, and so many last messages of a lossy one were missed.
    Close { flow: u64, missed: u64 },
    /// Back: the [cost](crate::cost_bytes) of all that is in the receiver's ring or past it, and how many
    /// messages the receiver has released, and finished.
    Report { flow: u64, freed_bytes: u64, released: u64, finished: u64 },
    /// Back, before `Closed`: the receiver is a member of a queue, and had begun to work on so many messages.
    Received { flow: u64, received: u64 },
    /// Back: whether the receiver's process measures delays, and so wants send times.
    Measuring { flow: u64, is_on: bool },
    /// Back: nothing more will be delivered.
    Closed { flow: u64, finished: u64, end: End<'a> },
    /// Back: the receiver is there now, so the ring should end.
    Moved { flow: u64, to: &'a str },
    /// Back: how many bytes may wait for all the receivers of this host together, from now on.
    Allowance { bytes: u64 },

    /// A small body, whole.
    Body {
        body: u64,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
    /// A large body will come once it is wanted.
    Offer { body: u64, size_bytes: u64 },
    /// The offers since the last such item are for one message from this process. All or none of them are wanted.
    Offered { process: ProcessId },
    /// Back: there is memory for the body, or else there never will be.
    Want { body: u64, is_wanted: bool },
    /// The next bytes of a body that is wanted.
    Piece {
        body: u64,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
    /// No further message will name this body. If it is not whole, it could not be read.
    Forget { body: u64 },

    /// A process of the sending host exists.
    Process { process: ProcessId, pid: u32 },
    /// The process has ended, and all that it sent is ahead of this.
    Gone { process: ProcessId },
    /// This worker holds its name.
    Name { holder: &'a str },
    /// This worker no longer holds its name.
    Unname { holder: &'a str },
    /// An actor has moved to another host, and is this incarnation there.
    Switch { holder: &'a str },
    /// The start of the next posting's text, report or description.
    More {
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
    /// A subscription or a list of alarms, or with no text its withdrawal.
    Posting {
        board: [u8; 16],
        process: ProcessId,
        worker: u64,
        #[serde(with = "serde_bytes")]
        text: &'a [u8],
    },

    /// What monitors and exit links are made of: from one process to another, about a worker.
    Signal {
        from: ProcessId,
        to: ProcessId,
        worker: u64,
        #[serde(with = "serde_bytes")]
        signal: &'a [u8],
    },
    /// Answer once all before this is in force, behind all that was sent to this process until then.
    Sync { ticket: u64, process: ProcessId },
    /// Back: that answer.
    Synced { ticket: u64 },
    /// Answer with the report of this process of yours.
    Inspect { process: ProcessId },
    /// Back: that report, or nothing if there is none.
    Inspected {
        process: ProcessId,
        #[serde(with = "serde_bytes")]
        report: &'a [u8],
    },
    /// Have this process of yours measure the delays of what it receives, for the next few seconds.
    MeasureDelays { process: ProcessId },
}

/// A message's payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Payload<'a> {
    /// The bytes themselves.
    Inline(#[serde(with = "serde_bytes")] &'a [u8]),
    /// A body's number.
    Body(u64),
}

/// Why a flow was closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End<'a> {
    /// The sender closed it, and all is in the receiver's ring.
    Delivered,
    /// The receiver has closed, or may not be reached.
    Closed,
    /// The receiver's process has died.
    Died,
    /// For this cause.
    Broken(&'a str),
}

/// The items of a body that has been checked.
#[derive(Clone, Debug)]
pub struct Items<'a>(&'a [u8]);

impl<'a> Items<'a> {
    pub(crate) fn check(body: &'a [u8]) -> Result<Self, Refusal> {
        let mut rest = body;
        while !rest.is_empty() {
            let item;
            (item, rest) = postcard::take_from_bytes(rest).map_err(|_| Refusal::Malformed)?;
            if let Item::Message { payload: Payload::Inline(bytes), .. } | Item::Body { bytes, .. } =
                item
                && bytes.len() > MAX_INLINE_BYTES
            {
                return Err(Refusal::Malformed);
            }
        }
        Ok(Self(body))
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    #[inline]
    fn next(&mut self) -> Option<Item<'a>> {
        let item;
        (item, self.0) = postcard::take_from_bytes(self.0).ok()?;
        Some(item)
    }
}
