//! A client from one start to its stop: a worker, and the tracker that its thread and its user share.
//!
//! This file finds the brokers and delivers the tracker's output. [`thread`] gives the tracker its input,
//! and [`asking`] makes requests for the user.
//!
//! Locks are taken in the order `Session::state`, `Shared::sending`, `Shared::events`.

mod asking;
mod thread;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};

use super::outboxes::Outboxes;
use super::requests::{Answer, Request};
use super::shared::Shared;
use super::tracker::{Options, Tracker};
use crate::send::SendStatus;
use crate::service::Endpoint;
use crate::state::clock::Clock;
use crate::{Domain, Error, Inbox, Reason, Reference, Result, Target, WhenFull};

/// How soon a full ring is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct Session {
    domain: Domain,
    /// The endpoint of the session's worker. Interrupting it wakes the thread.
    endpoint: Arc<Endpoint>,
    /// The brokers' addresses, by number.
    addresses: Vec<String>,
    shared: Arc<Shared>,
    state: Mutex<State>,
    /// When to wake the futures that wait for room.
    room_wake_at: Mutex<Option<Instant>>,
}

struct State {
    tracker: Tracker,
    /// By number.
    brokers: Vec<BrokerStatus>,
    /// The requests that someone waits for.
    answers: HashMap<Request, AwaitedAnswer>,
    /// The number of the last get or proposal.
    last_request: u64,
    is_stopped: bool,
    /// Whether the outboxes need attention soon: frames wait for room in the ring to a broker that answers,
    /// or the tracker has learned of a clock or of who is silent.
    must_flush: bool,
    /// Whether frames wait for room in the ring to a silent broker.
    has_frames_for_silent: bool,
    wakes: Wakes,
}

#[derive(Default)]
struct AwaitedAnswer {
    /// There from when it has come until it is taken.
    answer: Option<Answer>,
    /// Each request has its own, so that an answer wakes none of the many others that may be under way.
    waker: Option<Waker>,
}

/// What is known of the broker at one address.
#[derive(Clone)]
enum BrokerStatus {
    /// No broker has been found yet.
    Missing,
    /// This broker is unreachable, or was not found, and may be found again.
    CutOff(Reference, Reason),
    Connected(Reference),
    /// This incarnation has ended, so only a successor will do.
    Ended(Reference),
}

impl BrokerStatus {
    fn is_connected(&self) -> bool {
        matches!(self, Self::Connected(_))
    }

    fn reference(&self) -> Option<&Reference> {
        match self {
            Self::Missing => None,
            Self::Connected(broker) | Self::CutOff(broker, _) | Self::Ended(broker) => Some(broker),
        }
    }
}

/// Which of the user's futures to wake once the state is unlocked.
#[derive(Default)]
struct Wakes {
    for_events: bool,
    for_answers: Vec<Waker>,
}

/// The locked state. A waker may do anything, so the guard calls wakers only after it has unlocked.
struct StateGuard<'a> {
    /// There until the drop.
    state: Option<MutexGuard<'a, State>>,
    shared: &'a Shared,
}

impl Deref for StateGuard<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.state.as_ref().expect("the lock is held until the drop")
    }
}

impl DerefMut for StateGuard<'_> {
    fn deref_mut(&mut self) -> &mut State {
        self.state.as_mut().expect("the lock is held until the drop")
    }
}

impl Drop for StateGuard<'_> {
    fn drop(&mut self) {
        let wakes = std::mem::take(&mut self.wakes);
        // Unlocks.
        self.state = None;
        if wakes.for_events {
            self.shared.has_events.wake();
        }
        for waker in wakes.for_answers {
            waker.wake();
        }
    }
}

impl Session {
    /// Opens a worker, and connects to the brokers that are there. The inbox is for [`run`](Self::run).
    pub(super) fn open(
        domain: &Domain,
        addresses: Vec<String>,
        options: Options,
        shared: Arc<Shared>,
    ) -> Result<(Arc<Self>, Inbox)> {
        for address in &addresses {
            Target::from(address).parse(domain.name())?;
        }
        let (inbox, outbox) = domain.unnamed().open()?.split();
        let clock = Clock::from_time_of_day();
        let state = Mutex::new(State {
            tracker: Tracker::new(options, addresses.len(), clock),
            brokers: vec![BrokerStatus::Missing; addresses.len()],
            answers: HashMap::default(),
            last_request: 0,
            is_stopped: false,
            must_flush: false,
            has_frames_for_silent: false,
            wakes: Wakes::default(),
        });
        shared.sending.lock().outboxes = Some(Outboxes::new(outbox, addresses.len(), clock));
        let session = Arc::new(Self {
            domain: domain.clone(),
            endpoint: inbox.endpoint().clone(),
            addresses,
            shared,
            state,
            room_wake_at: Mutex::default(),
        });
        // A broker that is missing may yet come.
        let _ = session.find_brokers();
        Ok((session, inbox))
    }

    fn lock(&self) -> StateGuard<'_> {
        StateGuard { state: Some(self.state.lock()), shared: &self.shared }
    }

    /// Connects to the brokers that have come. Fails, with the first cause, if none at all is connected.
    pub(super) fn find_brokers(&self) -> Result<()> {
        self.find_brokers_locked(&mut self.lock())
    }

    fn find_brokers_locked(&self, state: &mut State) -> Result<()> {
        let mut first_error = None;
        for number in 0..self.addresses.len() {
            if state.is_stopped || state.brokers[number].is_connected() {
                continue;
            }
            if let Err(error) = self.connect(state, number) {
                first_error.get_or_insert(error);
            }
        }
        self.deliver_output(state);
        if state.brokers.iter().any(BrokerStatus::is_connected) {
            Ok(())
        } else {
            Err(first_error.unwrap_or(Error::Stopped))
        }
    }

    fn connect(&self, state: &mut State, number: usize) -> Result<()> {
        let broker = self.domain.find(&self.addresses[number])?;
        // An entry may outlast its worker for a moment, and one broker may be named twice.
        let rules_it_out = |known: &BrokerStatus| {
            !matches!(known, BrokerStatus::CutOff(..)) && known.reference() == Some(&broker)
        };
        if state.brokers.iter().any(rules_it_out) {
            return Err(self.domain.membership.process.rendezvous.not_found(broker.entry_name()));
        }
        let mut sending = self.shared.sending.lock();
        sending.outboxes.as_mut().ok_or(Error::Stopped)?.connect(number, broker.clone())?;
        drop(sending);
        state.brokers[number] = BrokerStatus::Connected(broker);
        state.tracker.connect(number, Instant::now());
        Ok(())
    }

    /// Starts a whole sync.
    pub(super) fn sync(&self) {
        let state = &mut *self.lock();
        if !state.is_stopped {
            state.tracker.sync(Instant::now());
            self.deliver_output(state);
            self.endpoint.interrupt();
        }
    }

    /// Has the thread wake the futures that wait for room, after [`RETRY_INTERVAL`] at most.
    pub(super) fn schedule_room_wake(&self) {
        let mut wake_at = self.room_wake_at.lock();
        if wake_at.is_none() {
            *wake_at = Some(Instant::now() + RETRY_INTERVAL);
            drop(wake_at);
            self.endpoint.interrupt();
        }
    }

    /// Sends the tracker's frames to the brokers, and hands its answers and events to the user.
    fn deliver_output(&self, state: &mut State) {
        if !state.tracker.outgoing.is_empty() || state.must_flush {
            self.send_frames(state);
        }
        let State { tracker, answers, wakes, .. } = state;
        for (request, answer) in tracker.requests.done.drain(..) {
            if let Some(awaited) = answers.get_mut(&request) {
                awaited.answer = Some(answer);
                wakes.for_answers.extend(awaited.waker.take());
            }
        }
        if !tracker.events.is_empty() || tracker.is_congested {
            tracker.is_congested = self.shared.add_events(&mut tracker.events, &self.endpoint);
            wakes.for_events = true;
        }
    }

    /// Sends what the rings take without waiting, and tells the outboxes what the tracker has learned.
    fn send_frames(&self, state: &mut State) {
        let mut sending = self.shared.sending.lock();
        let Some(outboxes) = &mut sending.outboxes else {
            return;
        };
        for (number, frame) in state.tracker.outgoing.drain(..) {
            outboxes.enqueue(number, &frame);
        }
        let (clock, is_checked) = state.tracker.clock();
        outboxes.set_clock(clock, is_checked);
        outboxes.observe_clock(state.tracker.seen_clock());
        state.must_flush = false;
        state.has_frames_for_silent = false;
        for (number, outbox) in outboxes.live() {
            outbox.is_silent = state.tracker.is_silent(number);
            match outbox.flush(WhenFull::Fail) {
                SendStatus::Done => {}
                SendStatus::RetryLater if outbox.is_silent => state.has_frames_for_silent = true,
                SendStatus::RetryLater => state.must_flush = true,
            }
        }
    }

    /// Has the thread end. What has been dispatched is still delivered.
    pub(super) fn stop(&self) {
        let mut state = self.lock();
        state.is_stopped = true;
        let State { answers, wakes, .. } = &mut *state;
        wakes.for_answers.extend(answers.values_mut().filter_map(|awaited| awaited.waker.take()));
        let outboxes = self.shared.sending.lock().outboxes.take();
        state.tracker.stop();
        self.deliver_output(&mut state);
        drop(state);
        drop(outboxes);
        self.endpoint.interrupt();
        self.shared.room_queue.wake_all();
    }
}
