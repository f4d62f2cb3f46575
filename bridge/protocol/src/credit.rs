//! How far one flow may be ahead of its receiver. This is all that a stopped receiver makes the two
//! bridges keep, so the stream never has to wait for it.

use std::collections::VecDeque;

/// The cost of the messages that may be short of the receiver's ring.
pub const WINDOW_BYTES: u64 = 512 << 10;

/// The blobs and large payloads that the receiver may have yet to release. They take memory even in its ring.
pub const HELD_WINDOW_BYTES: u64 = 32 << 20;

/// What a message counts for. `small_bytes` are the action that it spells out, any description that it brings, and its
/// payload and its blobs as far as they are small.
pub fn cost_bytes(small_bytes: usize, blobs: usize) -> u64 {
    (small_bytes + 64 * (1 + blobs)) as u64
}

/// The sending side's account of a flow. One message may pass either window, so any size gets through.
#[derive(Debug, Default)]
pub struct Credit {
    sent: u64,
    finished: u64,
    sent_bytes: u64,
    freed_bytes: u64,
    /// The messages that hold memory until they are released, each by its number.
    held: VecDeque<(u64, u64)>,
    held_bytes: u64,
}

impl Credit {
    /// Whether another message may be sent.
    pub fn has_room(&self) -> bool {
        self.sent_bytes - self.freed_bytes < WINDOW_BYTES && self.held_bytes < HELD_WINDOW_BYTES
    }

    /// Counts a message.
    pub fn spend(&mut self, cost_bytes: u64, held_bytes: u64) {
        self.sent += 1;
        self.sent_bytes += cost_bytes;
        if held_bytes > 0 {
            self.held.push_back((self.sent, held_bytes));
            self.held_bytes += held_bytes;
        }
    }

    /// Takes a report, as far as that can be believed.
    pub fn report(&mut self, freed_bytes: u64, released: u64, finished: u64) {
        self.freed_bytes = freed_bytes.clamp(self.freed_bytes, self.sent_bytes);
        self.finished = finished.clamp(self.finished, self.sent);
        while let Some((_, bytes)) = self.held.pop_front_if(|(number, _)| *number <= released) {
            self.held_bytes -= bytes;
        }
    }

    /// How many messages the receiver has finished for certain.
    pub fn finished(&self) -> u64 {
        self.finished
    }

    /// How many more were sent.
    pub fn unfinished(&self) -> u64 {
        self.sent - self.finished
    }
}
