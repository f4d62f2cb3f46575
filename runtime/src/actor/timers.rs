//! All deadlines of a host.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;

use super::host::Host;
pub(super) use crate::wait::after;

/// A message that an actor will get later. [`Context::cancel`](super::Context::cancel) calls it off.
/// It can be kept in the state of an actor that moves.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Timer(pub(super) u64);

impl From<Timer> for u64 {
    fn from(timer: Timer) -> Self {
        timer.0
    }
}

/// Cancelling a number that no timer of the actor has does nothing.
impl From<u64> for Timer {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

/// What a deadline is for. Actors are given by number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    /// In turn with the actor's messages.
    Timer(u64, Timer),
    /// At once: the actor looks whether its pause is over, or its move can go on.
    Nudge(u64),
    Call(u64),
    /// The host looks who still sends to an actor that has left.
    Departure(u64),
    /// The post tries its backlogs again.
    Flush,
}

#[derive(Default)]
pub(super) struct Timers {
    state: Mutex<State>,
    /// Spares a host with no deadline the lock and the clock. Relaxed everywhere: a listener that
    /// misses it is interrupted.
    has_any: AtomicBool,
}

#[derive(Default)]
struct State {
    alarms: BTreeSet<(Instant, Alarm)>,
    /// The listener wakes by then of itself. Later deadlines need not interrupt it.
    promised: Option<Instant>,
}

impl Timers {
    pub(super) fn set(&self, host: &Host, due: Instant, alarm: Alarm) {
        let mut state = self.state.lock();
        state.alarms.insert((due, alarm));
        self.has_any.store(true, Relaxed);
        if state.promised.is_none_or(|promised| due < promised) {
            state.promised = Some(due);
            drop(state);
            host.mailbox.interrupt();
        }
    }

    pub(super) fn cancel(&self, due: Instant, alarm: Alarm) {
        self.state.lock().alarms.remove(&(due, alarm));
    }

    /// When the listener must wake. The deadline for it may have been cancelled since.
    #[inline]
    pub(super) fn next(&self) -> Option<Instant> {
        self.has_any.load(Relaxed).then(|| self.state.lock().promised).flatten()
    }

    /// Takes those that are due.
    #[inline]
    pub(super) fn take_due(&self) -> Vec<Alarm> {
        let Some(now) = self.has_any.load(Relaxed).then(Instant::now) else {
            return Vec::new();
        };
        let State { alarms, promised } = &mut *self.state.lock();
        let mut due = Vec::new();
        if promised.is_some_and(|promised| promised <= now) {
            while alarms.first().is_some_and(|&(first, _)| first <= now) {
                due.extend(alarms.pop_first().map(|(_, alarm)| alarm));
            }
            *promised = alarms.first().map(|&(first, _)| first);
            self.has_any.store(promised.is_some(), Relaxed);
        }
        due
    }
}
