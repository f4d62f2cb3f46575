//! What a send does about a full ring: fail, drop its message, or wait.

use std::sync::Arc;
use std::time::Duration;

use crate::service::Trouble;
use crate::service::meter::Meter;
use crate::service::waits::Blocked;
use crate::types::Cause;
use crate::types::wait::{Backoff, Deadline, PAUSES_PER_ROUND, Spin, pause};
use crate::{Envelope, Error, Outbox, Priority, Reference, Result, Sender, WhenFull};

pub(crate) const LONG_THROTTLING: Duration = Duration::from_secs(1);

/// Why a message cannot be written yet.
#[derive(Clone, Copy, Debug)]
pub(super) enum Obstacle {
    /// The ring has no room for a payload of this size.
    Room(usize),
    /// The socket cannot take a new ring, or what the message's blobs need.
    Socket,
    /// The budget has no room for a spilled message of this size.
    Budget(usize),
}

/// A send that is waiting.
#[derive(Debug)]
pub(super) struct Waiting {
    deadline: Deadline,
    backoff: Backoff,
    /// When it will have taken long, once it has slept.
    is_long: Option<Deadline>,
    _blocked: Option<Blocked>,
}

impl Waiting {
    /// For a caller that keeps the time itself, and shows itself as blocked.
    pub(super) fn unbounded(is_long: Deadline) -> Self {
        Self {
            deadline: Deadline::NEVER,
            backoff: Backoff::new(),
            is_long: Some(is_long),
            _blocked: None,
        }
    }
}

impl Outbox {
    /// Begins a wait for `receiver`, or fails if the send must not wait. `meter` is that of the ring to it.
    pub(super) fn start_waiting(
        &self,
        when_full: WhenFull,
        obstacle: Obstacle,
        receiver: &Reference,
        meter: Option<Arc<Meter>>,
    ) -> Result<Waiting> {
        let Some(deadline) = when_full.deadline() else {
            return Err(self
                .over_budget(obstacle)
                .unwrap_or_else(|| Error::Full { to: receiver.clone(), queue: None }));
        };
        if receiver == self.reference() {
            return Err(self
                .over_budget(obstacle)
                .unwrap_or_else(|| Error::OwnRingFull { worker: receiver.clone() }));
        }
        let blocked = match obstacle {
            Obstacle::Budget(_) => Blocked::new(self.endpoint().clone(), Cause::Budget, None, None),
            _ => self.block(receiver, meter),
        };
        Ok(Waiting { deadline, backoff: Backoff::new(), is_long: None, _blocked: Some(blocked) })
    }

    /// Shows its worker as waiting for room.
    pub(super) fn block(&self, receiver: &Reference, meter: Option<Arc<Meter>>) -> Blocked {
        Blocked::new(self.endpoint().clone(), Cause::Room, Some(receiver.identity()), meter)
    }

    /// Pauses between two looks for room. Returns false instead if it is time to sleep, or to give up.
    pub(super) fn spin_on(&mut self, waiting: &Waiting, spin: &mut Spin) -> bool {
        let goes_on = !self.endpoint().is_stopped()
            && !waiting.deadline.has_passed()
            && self.spinner.goes_on(spin);
        if goes_on {
            // Each look takes a line from the reader, who has a whole ring to get on with.
            pause(PAUSES_PER_ROUND / 2);
        }
        goes_on
    }

    /// How long to sleep at most before the next look. It fails if the wait is over.
    pub(super) fn interval(
        &self,
        waiting: &mut Waiting,
        obstacle: Obstacle,
        receiver: &Reference,
    ) -> Result<Duration> {
        if self.endpoint().is_stopped() {
            return Err(Error::Stopped);
        }
        if waiting.is_long.get_or_insert_with(|| Deadline::after(LONG_THROTTLING)).has_passed() {
            self.report(Trouble::Throttled, "has waited for over a second to send to", receiver);
        }
        waiting.backoff.next(waiting.deadline).ok_or_else(|| {
            let timed_out =
                || Error::TimedOut { awaited: "room in the ring to", worker: receiver.clone() };
            self.over_budget(obstacle).unwrap_or_else(timed_out)
        })
    }

    fn report(&self, trouble: Trouble, what: &str, receiver: &Reference) {
        let comment = format_args!("it {what} {}", receiver.display_name());
        self.worker.domain.membership.process.report(self.reference(), trouble, comment);
    }

    fn over_budget(&self, obstacle: Obstacle) -> Option<Error> {
        let Obstacle::Budget(need_bytes) = obstacle else {
            return None;
        };
        Some(self.worker.domain.blobs.store.over_budget(need_bytes))
    }
}

impl Sender<'_> {
    /// Makes the ring ready for a message, as [`try_prepare`](Self::try_prepare) leaves it. Returns false if the
    /// message is dropped instead.
    pub(super) fn make_ready(
        &mut self,
        envelope: Envelope<'_>,
        payload_bytes: usize,
    ) -> Result<bool> {
        let Some(obstacle) = self.try_prepare(envelope, payload_bytes)? else {
            return Ok(true);
        };
        let Some(mut waiting) = self.start_waiting(envelope.priority, obstacle)? else {
            return Ok(false);
        };
        let mut spin = Spin::default();
        let mut obstacle = Some(obstacle);
        while let Some(Obstacle::Room(_)) = obstacle
            && self.outbox.spin_on(&waiting, &mut spin)
        {
            obstacle = self.try_prepare(envelope, payload_bytes)?;
        }
        if obstacle.is_none() {
            return Ok(true);
        }
        loop {
            let ticket = self.outbox.endpoint().room.ticket();
            let Some(interval) = self.next_interval(&mut waiting, envelope, payload_bytes)? else {
                return Ok(true);
            };
            self.outbox.endpoint().room.wait(ticket, Some(interval));
        }
    }

    pub(super) fn full(&self) -> Error {
        Error::Full { to: self.receiver().clone(), queue: None }
    }

    /// Applies [`WhenFull`]. Gives nothing if the message is dropped.
    pub(super) fn start_waiting(
        &mut self,
        priority: Priority,
        obstacle: Obstacle,
    ) -> Result<Option<Waiting>> {
        // A batch may have filled the ring while the receiver sleeps.
        self.announce();
        if self.when_full == WhenFull::Drop {
            self.count_dropped(priority);
            return Ok(None);
        }
        let meter = self.meter(priority);
        self.outbox.start_waiting(self.when_full, obstacle, self.receiver(), meter).map(Some)
    }

    /// Counts a dropped message in its ring, where the service thread finds it and raises the alarm.
    pub(crate) fn count_dropped(&mut self, priority: Priority) {
        self.link().dropped += 1;
        if let Some(ring) = self.link().ring(priority) {
            return ring.metered.meter.gauge.add_dropped();
        }
        self.outbox.endpoint().counters.lock().count_dropped();
        if !std::mem::replace(&mut self.link().has_dropped_without_ring, true) {
            let what = "drops messages, because it cannot hand a ring over to";
            self.outbox.report(Trouble::Dropped, what, self.receiver());
        }
    }

    fn meter(&mut self, priority: Priority) -> Option<Arc<Meter>> {
        Some(self.link().ring(priority)?.metered.meter.clone())
    }

    /// Asks to be woken, and says how long to sleep at most. Gives nothing once the ring is ready.
    pub(super) fn next_interval(
        &mut self,
        waiting: &mut Waiting,
        envelope: Envelope<'_>,
        payload_bytes: usize,
    ) -> Result<Option<Duration>> {
        while let Some(obstacle) = self.try_prepare(envelope, payload_bytes)? {
            if let Obstacle::Room(bytes) = obstacle
                && !self.ask_reader_for_room(envelope.priority, bytes)
            {
                continue;
            }
            return self.outbox.interval(waiting, obstacle, self.receiver()).map(Some);
        }
        Ok(None)
    }

    /// Returns false if there is no need to wait for the wake-up: there is room, or the ring has ended.
    pub(super) fn ask_reader_for_room(&mut self, priority: Priority, bytes: usize) -> bool {
        // The record that defines the label may be what fills the ring.
        self.announce();
        self.link()
            .ring(priority)
            .is_some_and(|mut ring| matches!(ring.writer.ask_for_room(bytes), Ok(false)))
    }

    /// For a caller that found the ring full and waits by itself: has it woken when there is room, and shows it
    /// as blocked.
    pub(crate) fn ask_for_room(
        &mut self,
        envelope: Envelope<'_>,
        payload_bytes: usize,
        is_long: Deadline,
    ) -> Blocked {
        match self.next_interval(&mut Waiting::unbounded(is_long), envelope, payload_bytes) {
            Ok(Some(_)) => {}
            outcome => {
                if outcome.is_ok() {
                    // Dropping a slot undoes what was prepared.
                    drop(self.prepared_slot(envelope, payload_bytes));
                }
                self.outbox.endpoint().wake_outbox();
            }
        }
        let meter = self.meter(envelope.priority);
        self.outbox.block(self.receiver(), meter)
    }
}
