//! All deadlines of a system.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;

use crate::actor::system_state::SystemState;
pub(crate) use crate::types::wait::after;

/// A message that an actor will get later. [`Context::cancel`](crate::actor::Context::cancel) calls it off.
/// It can be kept in the state of an actor that moves.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Timer(pub(crate) u64);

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
pub(crate) enum Reminder {
    /// In turn with the actor's messages.
    Timer(u64, Timer),
    /// At once: the actor looks whether its pause is over, or its move can go on.
    Nudge(u64),
    Call(u64),
    /// The system looks who still sends to an actor that has left.
    Departure(u64),
    /// The post tries its backlogs again.
    Flush,
}

#[derive(Default)]
pub(crate) struct Timers {
    state: Mutex<State>,
    /// Spares a system with no deadline the lock and the clock. Relaxed everywhere: a listener that
    /// misses it is interrupted.
    has_any: AtomicBool,
}

#[derive(Default)]
struct State {
    reminders: BTreeSet<(Instant, Reminder)>,
    /// The listener wakes by then of itself. Later deadlines need not interrupt it.
    promised: Option<Instant>,
}

impl Timers {
    pub(crate) fn set(&self, system: &SystemState, due: Instant, reminder: Reminder) {
        let mut state = self.state.lock();
        state.reminders.insert((due, reminder));
        self.has_any.store(true, Relaxed);
        if state.promised.is_none_or(|promised| due < promised) {
            state.promised = Some(due);
            drop(state);
            system.endpoint.interrupt();
        }
    }

    pub(crate) fn cancel(&self, due: Instant, reminder: Reminder) {
        self.state.lock().reminders.remove(&(due, reminder));
    }

    /// When the listener must wake. The deadline for it may have been cancelled since.
    #[inline]
    pub(crate) fn next(&self) -> Option<Instant> {
        self.has_any.load(Relaxed).then(|| self.state.lock().promised).flatten()
    }

    /// Takes those that are due.
    #[inline]
    pub(crate) fn take_due(&self) -> Vec<Reminder> {
        let Some(now) = self.has_any.load(Relaxed).then(Instant::now) else {
            return Vec::new();
        };
        let State { reminders, promised } = &mut *self.state.lock();
        let mut due = Vec::new();
        if promised.is_some_and(|promised| promised <= now) {
            while reminders.first().is_some_and(|&(first, _)| first <= now) {
                due.extend(reminders.pop_first().map(|(_, reminder)| reminder));
            }
            *promised = reminders.first().map(|&(first, _)| first);
            self.has_any.store(promised.is_some(), Relaxed);
        }
        due
    }
}
