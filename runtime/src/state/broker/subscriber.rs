//! What a broker owes one subscriber: its updates, its snapshot, and the count of what is unacknowledged.
//!
//! A snapshot shows the moment at which it was asked for, and is sent as fast as it is acknowledged. If an
//! entry changes before the snapshot reaches it, the old write is added first. So the table is never copied.

use std::collections::VecDeque;

use super::interest::Interest;
use super::{ClientId, Outgoing};
use crate::state::frame::{Batch, Command, Frame, Purpose};
use crate::state::replica::Replica;
use crate::state::seen::Seen;
use crate::state::table::Table;
use crate::state::write::WriteView;

/// How much of a snapshot may be unacknowledged.
const SNAPSHOT_WINDOW_BYTES: usize = 1 << 20;

/// Enough for a full batch of small writes.
const SNAPSHOT_BATCH_BYTES: usize = 32 << 10;

/// A subscriber whose backlog of blobs passes both of these has fallen behind.
const MOST_BLOBS: usize = 32;
const MOST_BLOB_BYTES: usize = 256 << 20;

#[derive(Default)]
pub(super) struct Subscriber {
    pub(super) interest: Interest,
    pub(super) is_peer: bool,
    /// Whether the subscriber is listed for the next flush.
    pub(super) is_due: bool,
    /// The updates that are being gathered.
    batch: Batch,
    /// Full batches of updates that wait for the snapshot to end.
    waiting: VecDeque<Batch>,
    snapshot: Option<Snapshot>,
    /// The size of each frame that has been sent and not acknowledged, oldest first.
    unacked: VecDeque<Size>,
    unacked_bytes: usize,
    /// The size of the unacknowledged frames, and of all that is yet to be sent.
    backlog: Size,
}

struct Snapshot {
    number: u64,
    /// The table's revision when the snapshot was asked for.
    revision: u64,
    /// The first slot that is yet to be looked at.
    cursor: usize,
    /// For a subscriber to chosen topics: their remaining slots, highest first.
    slots: Option<Vec<usize>>,
    batch: Batch,
}

/// The size of one or more batches.
#[derive(Clone, Copy, Default)]
struct Size {
    bytes: usize,
    blobs: usize,
    blob_bytes: usize,
}

impl Size {
    fn of(batch: &Batch) -> Self {
        Self {
            bytes: batch.bytes.len(),
            blobs: batch.blobs.len(),
            blob_bytes: batch.blobs.iter().map(|blob| blob.len()).sum(),
        }
    }

    /// Adds a write to a batch, and counts it here.
    #[inline]
    fn push_counted(&mut self, batch: &mut Batch, purpose: Purpose, write: WriteView<'_>) {
        let before = batch.bytes.len();
        batch.push(purpose, write);
        self.bytes += batch.bytes.len() - before;
        self.blobs += usize::from(write.blob.is_some());
        self.blob_bytes += write.blob_bytes();
    }

    fn subtract(&mut self, other: Self) {
        self.bytes -= other.bytes;
        self.blobs -= other.blobs;
        self.blob_bytes -= other.blob_bytes;
    }
}

impl Snapshot {
    /// Adds entries until the batch is full. Returns true if the end of the table came first.
    fn fill_batch(&mut self, table: &Table, backlog: &mut Size) -> bool {
        while !self.batch.is_full() {
            let slot = match &mut self.slots {
                Some(slots) => slots.pop().unwrap_or(usize::MAX),
                None => self.cursor,
            };
            self.cursor = slot.saturating_add(1);
            if slot >= table.entries.capacity() {
                return true;
            }
            if let Some(entry) = table.entries.get(slot)
                && entry.revision <= self.revision
            {
                backlog.push_counted(&mut self.batch, Purpose::Element, entry.write.view());
            }
        }
        false
    }
}

/// Takes a batch, and leaves an empty one with room for `capacity_bytes`.
fn take_batch(batch: &mut Batch, capacity_bytes: usize) -> Batch {
    std::mem::replace(batch, Batch::with_capacity(capacity_bytes))
}

impl Subscriber {
    #[inline]
    pub(super) fn has_fallen_behind(&self, most_bytes: usize) -> bool {
        let Size { bytes, blobs, blob_bytes } = self.backlog;
        bytes > most_bytes || (blobs > MOST_BLOBS && blob_bytes > MOST_BLOB_BYTES)
    }

    #[inline]
    pub(super) fn add_update(&mut self, purpose: Purpose, write: WriteView<'_>) {
        self.backlog.push_counted(&mut self.batch, purpose, write);
    }

    #[inline]
    pub(super) fn has_full_batch(&self) -> bool {
        self.batch.is_full()
    }

    pub(super) fn is_syncing(&self) -> bool {
        self.snapshot.is_some()
    }

    /// Sends a batch as one frame for each run of values that have the same type.
    fn send(&mut self, id: ClientId, mut batch: Batch, outgoing: &mut Outgoing) {
        let later = Vec::from_iter(std::iter::from_fn(|| batch.split_off_last_type()));
        self.send_frame(id, batch, outgoing);
        for batch in later.into_iter().rev() {
            self.send_frame(id, batch, outgoing);
        }
    }

    fn send_frame(&mut self, id: ClientId, batch: Batch, outgoing: &mut Outgoing) {
        if !batch.bytes.is_empty() {
            self.unacked.push_back(Size::of(&batch));
            self.unacked_bytes += batch.bytes.len();
            outgoing.push((id, Frame::Updates(batch)));
        }
    }

    /// Sends the gathered updates, unless they must wait for a snapshot.
    pub(super) fn flush(&mut self, id: ClientId, outgoing: &mut Outgoing) {
        let size_bytes = self.batch.bytes.len();
        if !self.is_syncing() {
            let batch = take_batch(&mut self.batch, size_bytes);
            self.send(id, batch, outgoing);
        } else if self.batch.is_full() {
            self.waiting.push_back(take_batch(&mut self.batch, size_bytes));
        }
    }

    /// Takes the oldest `frames` that were sent off the backlog.
    pub(super) fn acknowledge(&mut self, frames: u64) {
        let count = self.unacked.len().min(frames as usize);
        for size in self.unacked.drain(..count) {
            self.backlog.subtract(size);
            self.unacked_bytes -= size.bytes;
        }
    }

    /// Drops all that has not been sent. What has been sent counts until it is acknowledged.
    pub(super) fn drop_unsent(&mut self) {
        let gathered = std::mem::take(&mut self.batch);
        let of_snapshot = self.snapshot.take().map(|snapshot| snapshot.batch);
        for batch in self.waiting.drain(..).chain([gathered]).chain(of_snapshot) {
            self.backlog.subtract(Size::of(&batch));
        }
    }

    /// Announces a snapshot of the table as it is now, in place of any that is under way.
    pub(super) fn start_snapshot(
        &mut self,
        id: ClientId,
        number: u64,
        replica: &Replica,
        outgoing: &mut Outgoing,
    ) {
        let table = &replica.table;
        self.end_snapshot(id, outgoing);
        let slots = self.interest.slots(table);
        let topics = slots.as_ref().map_or(table.entries.len(), Vec::len) as u64;
        // A subscriber to named topics has too few tombstones to forget any itself.
        let needs_seen = !matches!(self.interest, Interest::Named(_)) || table.forgotten_clock > 0;
        let seen = if needs_seen { replica.seen() } else { Seen::default() };
        outgoing.push((id, Command::SyncBegin { number, topics, seen }.into()));
        let revision = table.revision;
        self.snapshot =
            Some(Snapshot { number, revision, cursor: 0, slots, batch: Batch::default() });
    }

    /// Sends as much of the snapshot as the window allows.
    pub(super) fn continue_snapshot(
        &mut self,
        id: ClientId,
        table: &Table,
        outgoing: &mut Outgoing,
    ) {
        while self.has_snapshot_window()
            && let Some(snapshot) = &mut self.snapshot
        {
            let number = snapshot.number;
            let is_last = snapshot.fill_batch(table, &mut self.backlog);
            let batch =
                take_batch(&mut snapshot.batch, if is_last { 0 } else { SNAPSHOT_BATCH_BYTES });
            self.send(id, batch, outgoing);
            if is_last {
                outgoing.push((
                    id,
                    Command::SyncEnd { number, forgotten_clock: table.forgotten_clock }.into(),
                ));
                self.end_snapshot(id, outgoing);
            }
        }
    }

    /// Whether another frame of a snapshot may be sent. One frame may always be on its way.
    fn has_snapshot_window(&self) -> bool {
        self.unacked.is_empty()
            || (self.unacked_bytes < SNAPSHOT_WINDOW_BYTES && self.backlog.blobs < MOST_BLOBS / 2)
    }

    /// Adds the old write of an entry that has just changed to the snapshot, if that still needs it.
    #[inline]
    pub(super) fn preserve_for_snapshot(
        &mut self,
        slot: usize,
        old: WriteView<'_>,
        old_revision: u64,
    ) {
        if let Some(snapshot) = &mut self.snapshot
            && slot >= snapshot.cursor
            && old_revision <= snapshot.revision
            && self.interest.includes(old.topic())
        {
            self.backlog.push_counted(&mut snapshot.batch, Purpose::Element, old);
        }
    }

    /// Drops what is left of the snapshot, and sends the updates that waited for it.
    fn end_snapshot(&mut self, id: ClientId, outgoing: &mut Outgoing) {
        if let Some(snapshot) = self.snapshot.take() {
            self.backlog.subtract(Size::of(&snapshot.batch));
        }
        while let Some(batch) = self.waiting.pop_front() {
            self.send(id, batch, outgoing);
        }
        self.flush(id, outgoing);
    }
}
