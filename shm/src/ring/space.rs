//! Where a ring's next record goes, and when the ring grows. This is arithmetic: it touches no shared word.
//!
//! A *lap* runs from the ring's start to a jump back there. Within a lap, position and offset rise together, also
//! across a jump forward. So the reader's position tells which of this lap's bytes are free: those that it has
//! passed in the last lap, and those that the last lap did not reach.

use std::time::{Duration, Instant};

use super::CONTROL_BYTES;
use crate::LINE_BYTES;

/// A busy ring grows to this size even if it never fills, because each lap costs a few line transfers.
const BUSY_BYTES: usize = if cfg!(loom) { LINE_BYTES } else { 192 << 10 };

/// A ring is busy if it goes round in less than this.
const BUSY_LAP: Duration = Duration::from_secs(1);

/// What the writer knows of its ring's layout.
#[derive(Debug)]
pub(super) struct Space {
    /// Where the next record starts: a line after the control words, with at least that line allocated.
    pub(super) offset: usize,
    /// What turns an offset in this lap into a position. It wraps.
    base: u64,
    /// The position of this lap's first record.
    lap_start: u64,
    /// The position of the last lap's first record, and the offset after that lap's jump.
    last_lap_start: u64,
    last_lap_end: usize,
    /// When this lap began, while the ring is smaller than [`BUSY_BYTES`].
    lap_began: Instant,
    /// How much of the segment has pages, and how much it may have.
    pub(super) allocated_bytes: usize,
    size_bytes: usize,
    /// Whether the ring is a shared one.
    is_shared: bool,
}

/// What to do so that a record fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Nothing: records may fill all up to this offset.
    Fits(usize),
    /// Go on at this offset.
    Jump(usize),
    /// Allocate up to this offset.
    Grow(usize),
    /// Wait for the reader.
    Wait,
}

impl Space {
    pub(super) fn new(allocated_bytes: usize, size_bytes: usize, is_shared: bool) -> Self {
        Self {
            offset: CONTROL_BYTES,
            base: (CONTROL_BYTES as u64).wrapping_neg(),
            lap_start: 0,
            last_lap_start: 0,
            last_lap_end: CONTROL_BYTES,
            lap_began: Instant::now(),
            allocated_bytes,
            size_bytes,
            is_shared,
        }
    }

    /// The room that is kept after each record, so that a jump never waits, nor in a shared ring a leave before that.
    pub(super) fn spare_bytes(&self) -> usize {
        if self.is_shared { 2 * LINE_BYTES } else { LINE_BYTES }
    }

    /// The position of the next record.
    #[inline(always)]
    pub(super) fn position(&self) -> u64 {
        self.base.wrapping_add(self.offset as u64)
    }

    /// The next step towards room for a record, with the reader at `read`.
    pub(super) fn next_step(&self, record_bytes: usize, read: u64, may_grow: bool) -> Step {
        let spare_bytes = self.spare_bytes();
        let need_bytes = record_bytes + spare_bytes;
        let grown_bytes = (2 * self.allocated_bytes).min(self.size_bytes);
        let grow =
            (may_grow && grown_bytes > self.allocated_bytes).then_some(Step::Grow(grown_bytes));
        // With nowhere to jump to, a ring may fill right up to its reader. So each message that is taken makes room.
        let may_use_spare = !self.is_shared && self.allocated_bytes == self.size_bytes;

        if let Some(reader) = self.reader_ahead(read) {
            // A jump past the last lap's end leaves its unread part unused for a lap, so it must gain as much.
            let beyond_bytes = self.allocated_bytes - self.last_lap_end;
            return if self.offset + need_bytes <= reader {
                Step::Fits(reader - spare_bytes)
            } else if self.offset < reader
                && beyond_bytes >= need_bytes.max(self.last_lap_end - reader)
            {
                Step::Jump(self.last_lap_end)
            } else if may_use_spare && self.offset + record_bytes <= reader {
                Step::Fits(self.offset + record_bytes)
            } else {
                grow.unwrap_or(Step::Wait)
            };
        }
        if self.offset + need_bytes <= self.allocated_bytes {
            return Step::Fits(self.allocated_bytes - spare_bytes);
        }
        let fits_at_start =
            read >= self.lap_start + if may_use_spare { record_bytes } else { need_bytes } as u64;
        let is_filling = self.position() - read > self.allocated_bytes as u64 / 4;
        match grow {
            Some(grow) if !fits_at_start || is_filling || self.is_busy() => grow,
            _ if fits_at_start => Step::Jump(CONTROL_BYTES),
            _ => Step::Wait,
        }
    }

    /// The reader's offset, if it is still in the last lap and so in the writer's way.
    fn reader_ahead(&self, read: u64) -> Option<usize> {
        (read < self.lap_start && self.offset < self.last_lap_end)
            .then(|| CONTROL_BYTES + (read - self.last_lap_start) as usize)
    }

    fn is_busy(&self) -> bool {
        self.is_small() && self.lap_began.elapsed() < BUSY_LAP
    }

    fn is_small(&self) -> bool {
        self.allocated_bytes < BUSY_BYTES.min(self.size_bytes)
    }

    /// Moves on as a [`Step::Jump`] says.
    pub(super) fn jump(&mut self, target: usize) {
        if target <= self.offset {
            let next_lap_start = self.position() + LINE_BYTES as u64;
            (self.last_lap_start, self.last_lap_end) = (self.lap_start, self.offset + LINE_BYTES);
            (self.lap_start, self.base) =
                (next_lap_start, next_lap_start.wrapping_sub(CONTROL_BYTES as u64));
            if self.is_small() {
                self.lap_began = Instant::now();
            }
        }
        self.offset = target;
    }

    /// The read position at which a record that must wait fits, and half the ring is free. Two threads that share a
    /// core would take turns at every message if the writer woke sooner.
    pub(super) fn wake_up_position(&self, record_bytes: usize, read: u64) -> u64 {
        let end = self.offset + record_bytes + self.spare_bytes();
        let fits = if self.reader_ahead(read).is_some() && end <= self.allocated_bytes {
            (self.last_lap_start + (end - CONTROL_BYTES) as u64).min(self.lap_start)
        } else {
            self.lap_start + (record_bytes + self.spare_bytes()) as u64
        };
        let half_bytes = (self.allocated_bytes - CONTROL_BYTES) / 2 / LINE_BYTES * LINE_BYTES;
        fits.max(self.position().saturating_sub(half_bytes as u64)).min(self.position())
    }
}
