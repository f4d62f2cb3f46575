//! How a tracker keeps its [clock](crate::state::clock) in step with the brokers.

use std::time::{Duration, Instant};

use super::Tracker;
use crate::state::clock::{Clock, LONGEST_ROUND_TRIP};
use crate::state::frame::Command;

impl Tracker {
    /// The client's clock, and whether a broker has checked it.
    pub(in crate::state) fn clock(&self) -> (Clock, bool) {
        (self.clock, self.tolerance.is_some())
    }

    /// Takes in what a broker's clock read at some moment between `asked` and `now`.
    pub(super) fn check_clock(&mut self, reading_ns: u64, asked: Instant, now: Instant) {
        let is_ahead = self.tolerance.is_none() && self.clock.read(asked) > reading_ns;
        if is_ahead {
            self.clock.set(reading_ns, now);
        }
        let is_behind = !self.clock.advance_to(reading_ns, now).is_zero();
        let was_corrected = self.tolerance.is_some_and(|tolerance| !tolerance.is_zero());
        if is_ahead || is_behind || was_corrected {
            self.set_tolerance((now - asked).clamp(Duration::from_nanos(1), LONGEST_ROUND_TRIP));
        } else {
            self.set_tolerance(Duration::ZERO);
        }
    }

    /// Takes in the news that a broker's clock has jumped. The next probe shows how old such news may be.
    pub(super) fn follow_clock(&mut self, reading_ns: u64, now: Instant) {
        if !self.clock.advance_to(reading_ns, now).is_zero() {
            self.set_tolerance(LONGEST_ROUND_TRIP);
        }
    }

    fn set_tolerance(&mut self, tolerance: Duration) {
        if self.tolerance != Some(tolerance) {
            self.tolerance = Some(tolerance);
            for number in 0..self.brokers.len() {
                self.send_tolerance(number);
            }
        }
    }

    pub(super) fn send_tolerance(&mut self, number: usize) {
        if let (Some(tolerance), Some(_)) = (self.tolerance, &self.brokers[number]) {
            let tolerance_ns = tolerance.as_nanos() as u64;
            self.outgoing.push((number, Command::Tolerance { tolerance_ns }.into()));
        }
    }
}
