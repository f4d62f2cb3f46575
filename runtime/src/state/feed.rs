//! A subscription to one broker, as its subscriber sees it. That is a client, or a peer.

use std::time::Instant;

use foldhash::HashMap;

use super::frame::{Batch, Control, Place};
use super::record::{Uuid, View};
use super::replica::{OUT_OF_TURN, Offer, WRITERS_KEPT};

/// An eighth of what a broker sends of a snapshot before it waits.
const BYTES_PER_ACK: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// It has yet to be asked for, or has fallen behind.
    Closed,
    Greeting,
    /// Updates come, but earlier ones may be missing.
    Open,
    /// The snapshot with this number has been asked for.
    Syncing(u64),
    Current,
}

pub(super) struct Feed {
    pub(super) stage: Stage,
    pub(super) broker: Uuid,
    pub(super) last_heard: Instant,
    /// The number of the last write that it brought from each writer, or that it began after.
    last: HashMap<Uuid, u64>,
    /// Frames that are done with and not acknowledged, and their size.
    unacked: (u64, usize),
}

impl Feed {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            stage: Stage::Closed,
            broker: Uuid::default(),
            last_heard: now,
            last: HashMap::default(),
            unacked: (0, 0),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        !matches!(self.stage, Stage::Closed | Stage::Greeting)
    }

    pub(super) fn open(&mut self, broker: Uuid, marks: &[(Uuid, u64)]) {
        (self.stage, self.broker, self.last) =
            (Stage::Open, broker, marks.iter().copied().collect());
    }

    /// Gives nothing for a mark.
    #[inline(always)]
    pub(super) fn offer<'a>(
        &mut self,
        place: Place,
        record: View<'a>,
        source: usize,
    ) -> Option<Offer<View<'a>>> {
        let version = record.version();
        if self.last.len() > WRITERS_KEPT {
            self.last.clear();
        }
        let follows = match place {
            Place::InTurn | Place::Mark => {
                self.last.insert(version.writer, version.sequence).unwrap_or(0)
            }
            _ => OUT_OF_TURN,
        };
        (place != Place::Mark).then_some(Offer { record, follows, source })
    }

    pub(super) fn finish(&mut self, batch: &Batch) {
        let bytes = batch.bytes.len() + batch.blobs.len() * BYTES_PER_ACK;
        self.unacked = (self.unacked.0 + 1, self.unacked.1 + bytes);
    }

    /// The acknowledgement that is due, or with `is_urgent` any that is owed.
    pub(super) fn ack(&mut self, is_urgent: bool) -> Option<Control> {
        let is_due = self.unacked.1 >= BYTES_PER_ACK || is_urgent && self.unacked.0 > 0;
        is_due.then(|| Control::Ack { frames: std::mem::take(&mut self.unacked).0 })
    }
}
