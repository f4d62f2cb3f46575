//! A subscription to one broker, as the subscriber sees it. The subscriber is a client or a peer broker.

use std::time::Instant;

use foldhash::HashMap;

use super::frame::{Batch, Command, Purpose};
use super::replica::{OUT_OF_TURN, Offer, WRITERS_KEPT};
use super::seen::SnapshotCheck;
use super::write::{Uuid, WriteView};

/// An eighth of what a broker sends of a snapshot before it waits for an acknowledgement.
const BYTES_PER_ACK: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The subscriber has yet to say `Hello`, or must say it again because it fell behind.
    Closed,
    /// `Hello` has been sent, and `Welcome` is awaited.
    Greeting,
    /// Updates come, but earlier ones may be missing.
    Open,
    /// The snapshot with this number has been asked for.
    Syncing(u64),
    /// Updates come, and the subscriber needs no snapshot.
    Current,
}

pub(super) struct Subscription {
    pub(super) stage: Stage,
    pub(super) broker: Uuid,
    pub(super) last_heard: Instant,
    /// There while a snapshot comes.
    pub(super) check: Option<SnapshotCheck>,
    /// For each writer, the number of the last write that this broker delivered, or named in `Welcome`.
    last_sequences: HashMap<Uuid, u64>,
    /// The frames that have been processed and not acknowledged.
    unacked_frames: u64,
    unacked_bytes: usize,
}

impl Subscription {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            stage: Stage::Closed,
            broker: Uuid::default(),
            last_heard: now,
            check: None,
            last_sequences: HashMap::default(),
            unacked_frames: 0,
            unacked_bytes: 0,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        !matches!(self.stage, Stage::Closed | Stage::Greeting)
    }

    /// Takes in the broker's `Welcome`.
    pub(super) fn open(&mut self, broker: Uuid, last_sequences: &[(Uuid, u64)]) {
        self.stage = Stage::Open;
        self.broker = broker;
        self.last_sequences = last_sequences.iter().copied().collect();
    }

    /// Makes a delivered write into an offer for the replica, by adding which write it follows. A
    /// [`Purpose::Gap`] only advances its writer's number, and gives nothing.
    #[inline(always)]
    pub(super) fn offer<'a>(
        &mut self,
        purpose: Purpose,
        write: WriteView<'a>,
        source: usize,
    ) -> Option<Offer<WriteView<'a>>> {
        let version = write.version();
        if self.last_sequences.len() > WRITERS_KEPT {
            self.last_sequences.clear();
        }
        let follows = match purpose {
            Purpose::InTurn | Purpose::Gap => {
                self.last_sequences.insert(version.writer, version.sequence).unwrap_or(0)
            }
            Purpose::Element => {
                self.note_element(write);
                OUT_OF_TURN
            }
            _ => OUT_OF_TURN,
        };
        (purpose != Purpose::Gap).then_some(Offer { write, follows, source, tolerance_ns: 0 })
    }

    #[inline]
    pub(super) fn note_element(&mut self, write: WriteView<'_>) {
        if let Some(check) = &mut self.check {
            check.note_element(write.topic());
        }
    }

    /// Takes the check of the snapshot with this number, unless a later snapshot has begun.
    pub(super) fn take_check(&mut self, number: u64) -> Option<SnapshotCheck> {
        self.check.take_if(|check| check.number == number)
    }

    /// Counts a frame towards the next acknowledgement. A frame with a blob makes that due at once.
    pub(super) fn count_for_ack(&mut self, batch: &Batch) {
        self.unacked_frames += 1;
        self.unacked_bytes += batch.bytes.len() + batch.blobs.len() * BYTES_PER_ACK;
    }

    /// The acknowledgement that is due. Until the subscription is current, each frame makes one due.
    pub(super) fn take_ack(&mut self) -> Option<Command> {
        let is_urgent = self.stage != Stage::Current && self.unacked_frames > 0;
        if !is_urgent && self.unacked_bytes < BYTES_PER_ACK {
            return None;
        }
        self.unacked_bytes = 0;
        Some(Command::Ack { frames: std::mem::take(&mut self.unacked_frames) })
    }
}
