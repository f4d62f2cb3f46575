//! All deadlines of a system, in one ordered set. There is no timer thread: the listener, which is the idle thread that
//! waits on the system's inbox, wakes for the earliest deadline.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;

use crate::actor::system_state::SystemState;
pub(crate) use crate::types::wait::after;

/// A handle to a message that an actor will get later. [`Context::cancel`](crate::actor::Context::cancel) cancels the
/// timer. A timer can be kept in the state of an actor that moves.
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
    /// An actor's timer is due, and joins that actor's messages.
    Timer(u64, Timer),
    /// An actor checks at once whether a pause has timed out, or its move can go on.
    Recheck(u64),
    /// The call with this number times out.
    Call(u64),
    /// The system checks who still sends to an actor that has moved away.
    Departure(u64),
    /// The system finishes the messages that it has held for an actor which was leaving.
    FinishHeld(u64),
    /// The system asks again whether the move to this copy was committed.
    Inquire(u64),
    /// The system looks at the queues of actors that have ended or moved.
    TendClosingRosters,
    /// The system tries its backlogs again.
    Flush,
}

#[derive(Default)]
pub(crate) struct Timers {
    state: Mutex<State>,
    /// False if there is no deadline, which saves taking the lock and reading the clock. Relaxed everywhere: `set`
    /// interrupts the listener, which then looks again.
    has_any: AtomicBool,
}

#[derive(Default)]
struct State {
    reminders: BTreeSet<(Instant, Reminder)>,
    /// When the listener wakes by itself. A later deadline need not interrupt the listener.
    wake_at: Option<Instant>,
}

impl Timers {
    /// Adds a reminder, and interrupts the listener if that thread would otherwise sleep past `due`.
    pub(crate) fn set(&self, system: &SystemState, due: Instant, reminder: Reminder) {
        let mut state = self.state.lock();
        state.reminders.insert((due, reminder));
        self.has_any.store(true, Relaxed);
        if state.wake_at.is_none_or(|wake_at| due < wake_at) {
            state.wake_at = Some(due);
            drop(state);
            system.endpoint.interrupt();
        }
    }

    pub(crate) fn cancel(&self, due: Instant, reminder: Reminder) {
        self.state.lock().reminders.remove(&(due, reminder));
    }

    /// When the listener must wake. The reminder that was due then may have been cancelled since.
    #[inline]
    pub(crate) fn next(&self) -> Option<Instant> {
        if self.has_any.load(Relaxed) { self.state.lock().wake_at } else { None }
    }

    /// Takes the reminders that are due.
    #[inline]
    pub(crate) fn take_due(&self) -> Vec<Reminder> {
        let mut due = Vec::new();
        if !self.has_any.load(Relaxed) {
            return due;
        }
        let now = Instant::now();
        let State { reminders, wake_at } = &mut *self.state.lock();
        if wake_at.is_some_and(|wake_at| wake_at <= now) {
            while let Some(&(deadline, reminder)) = reminders.first()
                && deadline <= now
            {
                reminders.pop_first();
                due.push(reminder);
            }
            *wake_at = reminders.first().map(|&(deadline, _)| deadline);
            self.has_any.store(wake_at.is_some(), Relaxed);
        }
        due
    }
}
