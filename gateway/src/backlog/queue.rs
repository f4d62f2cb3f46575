//! One backlog's events, and what is missing among them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tonic::Status;

/// What an event takes besides its bytes: its place in the queue, its charge, and the allocator's share.
pub(super) const OVERHEAD_BYTES: usize = 160;

/// How many places an empty queue keeps allocated.
const KEPT_PLACES: usize = 256;

/// What a backlog does when its client is too slow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Overflow {
    /// The backlog's writer waits for room.
    Wait,
    /// The backlog drops the oldest events. The reader hears how many, in their place.
    Overwrite,
    /// The backlog drops the newest events, and only counts all later ones. The reader gets the events before, and then
    /// the count as DATA_LOSS.
    Cut,
}

/// What a stream is to say next.
pub(crate) enum Next {
    /// One event or more, encoded.
    Events(Bytes),
    Missed(u64),
    End(Result<(), Status>),
}

pub(super) struct Queue {
    overflow: Overflow,
    events: VecDeque<Bytes>,
    bytes: usize,
    /// How many events were overwritten before the first in `events`.
    missed: u64,
    /// How many events were dropped after the last in `events`, with `Overflow::Cut`.
    cut: u64,
    outcome: Option<Result<(), Status>>,
    /// When the first event came to the front.
    moved_at: Instant,
}

impl Queue {
    pub(super) fn new(overflow: Overflow) -> Self {
        let (events, bytes, missed, cut, outcome) = Default::default();
        Self { overflow, events, bytes, missed, cut, outcome, moved_at: Instant::now() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether more events would reach the client, and it has left none waiting for `patience`.
    pub(super) fn is_read(&self, patience: Duration) -> bool {
        let is_moving = self.events.is_empty() || self.moved_at.elapsed() < patience;
        self.cut == 0 && self.outcome.is_none() && is_moving
    }

    /// Adds an event, or counts one for which there was no memory. The limit is passed by one event at most.
    pub(super) fn push(&mut self, event: Option<Bytes>, limit_bytes: usize) {
        if self.outcome.is_some() {
            return;
        }
        match (self.overflow, event) {
            (Overflow::Cut, Some(event)) if self.cut == 0 && self.bytes < limit_bytes => {
                self.append(event);
            }
            (Overflow::Cut, _) => self.cut += 1,
            (Overflow::Overwrite, Some(event)) => {
                self.shrink_to(limit_bytes);
                self.append(event);
            }
            (Overflow::Overwrite, None) => {
                // A gap can only lie before the first event.
                self.shrink_to(0);
                self.missed += 1;
            }
            (Overflow::Wait, event) => self.append(event.expect("its writer waits for memory")),
        }
    }

    fn append(&mut self, event: Bytes) {
        if self.events.is_empty() {
            self.moved_at = Instant::now();
        }
        self.bytes += event.len() + OVERHEAD_BYTES;
        self.events.push_back(event);
    }

    /// Drops and counts events, in a backlog that may lose them.
    pub(super) fn shrink_to(&mut self, bytes: usize) {
        while self.bytes > bytes {
            let (dropped, count) = match self.overflow {
                Overflow::Overwrite => (self.events.pop_front(), &mut self.missed),
                Overflow::Cut => (self.events.pop_back(), &mut self.cut),
                Overflow::Wait => unreachable!("nothing is dropped from it"),
            };
            *count += 1;
            self.bytes -= dropped.expect("the bytes are those of events").len() + OVERHEAD_BYTES;
        }
    }

    /// Drops and counts the oldest events until `count` are left, in a backlog that overwrites.
    pub(super) fn keep_newest(&mut self, count: usize) {
        for dropped in self.events.drain(..self.events.len().saturating_sub(count)) {
            self.bytes -= dropped.len() + OVERHEAD_BYTES;
            self.missed += 1;
        }
    }

    /// Ends the stream with `outcome`, after the events that wait. Only the first outcome counts.
    pub(super) fn finish(&mut self, outcome: Result<(), Status>) {
        self.outcome.get_or_insert(outcome);
    }

    /// Takes the count of the events that are missing before the first.
    pub(super) fn take_missed(&mut self) -> u64 {
        std::mem::take(&mut self.missed)
    }

    /// Takes the first event, and as many more as fit into `most_bytes` with it.
    pub(super) fn take_events(&mut self, most_bytes: usize) -> Vec<Bytes> {
        let (mut taken, mut taken_bytes) = (Vec::new(), 0);
        while let Some(event) = self
            .events
            .pop_front_if(|event| taken_bytes == 0 || taken_bytes + event.len() <= most_bytes)
        {
            taken_bytes += event.len();
            self.bytes -= event.len() + OVERHEAD_BYTES;
            taken.push(event);
        }
        self.moved_at = Instant::now();
        if self.events.is_empty() {
            self.events.shrink_to(KEPT_PLACES);
        }
        taken
    }

    /// How the stream ends after the events that wait, if that is settled.
    pub(super) fn end(&self) -> Option<Result<(), Status>> {
        if self.cut == 0 {
            return self.outcome.clone();
        }
        let mut loss = Status::data_loss(format!(
            "this stream fell too far behind, and lost the {} events after its last: open another, and sync",
            self.cut
        ));
        loss.metadata_mut().insert("nearwire-missed", self.cut.into());
        Some(Err(loss))
    }
}
