//! A broker's [clock](crate::state::clock), and what the broker knows of its clients' clocks.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::ClientId;
use crate::state::clock::{Clock, LONGEST_ROUND_TRIP};

/// Subscribers are told at once of a jump that is this large. They learn of smaller ones by their probes.
const LEAST_JUMP_TOLD: Duration = Duration::from_millis(1);

pub(super) struct Timekeeper {
    clock: Clock,
    /// The tolerance of each client whose clock has been checked.
    tolerances_ns: HashMap<ClientId, u64>,
    /// A time at which the broker was reading its rings, so long ago that all which was sent before it has been read.
    /// The present would not do, since writes pile up while a broker is stopped.
    read_up_to: Instant,
    /// When the present period of [`LONGEST_ROUND_TRIP`] ends. Each period begins with a frame.
    period_end: Instant,
    last_frame: Instant,
}

impl Timekeeper {
    pub(super) fn new(clock: Clock, now: Instant) -> Self {
        Self {
            clock,
            tolerances_ns: HashMap::default(),
            read_up_to: now,
            period_end: now + LONGEST_ROUND_TRIP,
            last_frame: now,
        }
    }

    #[inline]
    pub(super) fn note_frame(&mut self, now: Instant) {
        if now >= self.period_end {
            let was_quiet = now - self.last_frame >= LONGEST_ROUND_TRIP;
            self.read_up_to =
                if was_quiet { self.last_frame } else { self.period_end - LONGEST_ROUND_TRIP };
            self.period_end = now + LONGEST_ROUND_TRIP;
        }
        self.last_frame = now;
    }

    pub(super) fn read(&self, now: Instant) -> u64 {
        self.clock.read(now)
    }

    /// Whether a reading may be so far ahead that subscribers must be told.
    #[inline]
    pub(super) fn is_far_behind(&self, reading_ns: u64, now: Instant) -> bool {
        reading_ns.saturating_sub(self.clock.read(now)) >= LEAST_JUMP_TOLD.as_nanos() as u64
    }

    /// Jumps forward to a reading, if that is later. Returns true if subscribers must be told.
    pub(super) fn advance_to(&mut self, reading_ns: u64, now: Instant) -> bool {
        self.clock.advance_to(reading_ns, now) >= LEAST_JUMP_TOLD
    }

    /// Whether a write that arrives now cannot have been made at the time that it bears.
    pub(super) fn is_too_early(&self, clock: u64) -> bool {
        clock < self.clock.read(self.read_up_to)
    }

    /// Gives nothing if the client has yet to learn the time from any broker.
    #[inline]
    pub(super) fn tolerance_ns(&self, client: ClientId) -> Option<u64> {
        self.tolerances_ns.get(&client).copied()
    }

    pub(super) fn set_tolerance(&mut self, client: ClientId, tolerance_ns: u64) {
        self.tolerances_ns.insert(client, tolerance_ns.min(LONGEST_ROUND_TRIP.as_nanos() as u64));
    }

    pub(super) fn forget(&mut self, client: ClientId) {
        self.tolerances_ns.remove(&client);
    }
}
