//! A client from its start to its stop: a worker, and a thread that runs its tracker.
//!
//! Locks are taken in the order `Connection::state`, `Shared::sending`, `Shared::events`.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};

use serde_bytes::ByteBuf;

use super::Event;
use super::frame::{Control, Frame};
use super::outlets::{Outlets, Written};
use super::record::{Draft, Version};
use super::requests::{Answer, Request};
use super::tracker::{Options, Tracker};
use crate::service::Endpoint;
use crate::types::wakeup::Wakeup;
use crate::types::warn;
use crate::{Domain, Ending, Error, Inbox, Reason, Reference, Result, WhenFull};

/// How often it looks for a broker that is missing, at first and in the end. The second is also how
/// often it tries the full ring of one that is silent.
const FIRST_SEARCH: Duration = Duration::from_millis(10);
const SLOWEST_SEARCH: Duration = Duration::from_millis(250);

/// How soon it tries a full ring again.
const RETRY: Duration = Duration::from_millis(1);

/// With more than this of events waiting for the user, nothing is acknowledged until half are taken.
const MOST_WAITING_BYTES: usize = 4 << 20;

/// What lasts from start to start.
pub(super) struct Shared {
    pub(super) sending: Mutex<Sending>,
    pub(super) events: Mutex<Events>,
    /// For those that wait for an event, for an answer, and for room.
    pub(super) has_events: Wakeup,
    pub(super) has_answers: Wakeup,
    pub(super) may_have_room: Wakeup,
}

pub(super) struct Sending {
    /// That of the last write.
    pub(super) last: Version,
    /// While it is started.
    pub(super) outlets: Option<Outlets>,
}

#[derive(Default)]
pub(super) struct Events {
    queue: VecDeque<Event>,
    bytes: usize,
    /// The thread's, while it waits for the queue to shrink.
    congested: Option<Arc<Endpoint>>,
}

#[inline]
fn size_bytes(event: &Event) -> usize {
    size_of::<Event>() + event.update().map_or(0, |update| update.record.view().size_bytes())
}

impl Events {
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Event> {
        let event = self.queue.pop_front()?;
        self.bytes -= size_bytes(&event);
        if let Some(thread) = self.congested.take_if(|_| self.bytes <= MOST_WAITING_BYTES / 2) {
            thread.interrupt();
        }
        Some(event)
    }
}

pub(super) struct Connection {
    domain: Domain,
    pub(super) endpoint: Arc<Endpoint>,
    addresses: Vec<String>,
    pub(super) shared: Arc<Shared>,
    state: Mutex<State>,
    /// When to wake the futures that wait for room.
    room_due: Mutex<Option<Instant>>,
}

pub(super) struct State {
    pub(super) tracker: Tracker,
    /// The last incarnation found under each name, and whether it is still there.
    brokers: Vec<Option<(Reference, bool)>>,
    /// For each request that someone waits for: its answer, once there is one.
    answers: HashMap<Request, Option<Answer>>,
    last_get: u64,
    pub(super) is_stopped: bool,
    /// Whether frames wait for room in a ring.
    has_pending: bool,
    /// Whether any do for a broker that is silent.
    is_blocked: bool,
    /// Whom to wake once the lock is released: those that wait for events, and for answers.
    wakes: [bool; 2],
}

/// A waker may do anything, so none is called under the lock.
pub(super) struct Locked<'a>(Option<MutexGuard<'a, State>>, &'a Shared);

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.0.as_ref().expect("it is there until the drop")
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        self.0.as_mut().expect("it is there until the drop")
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let wakes =
            self.0.take().map(|mut state| std::mem::take(&mut state.wakes)).unwrap_or_default();
        for (wakeup, _) in [&self.1.has_events, &self.1.has_answers]
            .into_iter()
            .zip(wakes)
            .filter(|(_, is_due)| *is_due)
        {
            wakeup.wake();
        }
    }
}

impl Connection {
    /// Links to the brokers that are there. The inbox is for [`run`](Self::run).
    pub(super) fn open(
        domain: &Domain,
        addresses: Vec<String>,
        options: Options,
        shared: Arc<Shared>,
    ) -> Result<(Arc<Self>, Inbox)> {
        for address in &addresses {
            crate::Target::from(address).parse(domain.name())?;
        }
        let (inbox, outbox) = domain.unnamed().open()?.split();
        let (tracker, brokers) =
            (Tracker::new(options, addresses.len()), vec![None; addresses.len()]);
        shared.sending.lock().outlets = Some(Outlets::new(outbox, addresses.len()));
        let state = Mutex::new(State {
            tracker,
            brokers,
            answers: HashMap::default(),
            last_get: 0,
            is_stopped: false,
            has_pending: false,
            is_blocked: false,
            wakes: [false; 2],
        });
        let connection = Arc::new(Self {
            domain: domain.clone(),
            endpoint: inbox.endpoint().clone(),
            addresses,
            shared,
            state,
            room_due: Mutex::default(),
        });
        // A broker that is missing may yet come.
        let _ = connection.find_brokers(&mut connection.lock());
        Ok((connection, inbox))
    }

    pub(super) fn lock(&self) -> Locked<'_> {
        Locked(Some(self.state.lock()), &self.shared)
    }

    /// Whether the write with this number is still the client's last to a topic that it confirms.
    pub(super) fn is_last_write(&self, topic: &[u8], sequence: u64) -> bool {
        self.shared
            .sending
            .lock()
            .outlets
            .as_ref()
            .is_some_and(|outlets| outlets.unconfirmed.get(topic) == Some(&sequence))
    }

    /// Links to those that have come. Fails, with the cause, if there is none at all.
    pub(super) fn find_brokers(&self, state: &mut State) -> Result<()> {
        let mut cause = None;
        for (number, address) in self.addresses.iter().enumerate() {
            if state.is_stopped || matches!(state.brokers[number], Some((_, true))) {
                continue;
            }
            let linked = self.domain.find(address).and_then(|broker| {
                // An entry may outlast its worker for a moment, and one broker may be named twice.
                if state.brokers.iter().flatten().any(|(known, _)| *known == broker) {
                    return Err(self
                        .domain
                        .membership
                        .process
                        .rendezvous
                        .not_found(broker.entry_name()));
                }
                self.shared
                    .sending
                    .lock()
                    .outlets
                    .as_mut()
                    .ok_or(Error::Stopped)?
                    .connect(number, broker.clone())
                    .map(|()| broker)
            });
            match linked {
                Ok(broker) => {
                    state.brokers[number] = Some((broker, true));
                    state.tracker.connect(number, Instant::now());
                }
                Err(error) => _ = cause.get_or_insert(error),
            }
        }
        self.pass_on(state);
        let has_any = state.brokers.iter().any(|broker| matches!(broker, Some((_, true))));
        if has_any { Ok(()) } else { Err(cause.unwrap_or(Error::Stopped)) }
    }

    /// Has those that wait for room woken soon. Returns true if the thread must be told.
    pub(super) fn want_room(&self) -> bool {
        let mut due = self.room_due.lock();
        let is_new = due.is_none();
        due.get_or_insert_with(|| Instant::now() + RETRY);
        is_new
    }

    pub(super) fn get(self: &Arc<Self>, topic: ByteBuf, deadline: Instant) -> Result<Asked> {
        let state = &mut *self.lock();
        self.find_brokers(state)?;
        state.last_get += 1;
        let awaited: Vec<_> = (0..state.brokers.len())
            .filter(|&number| matches!(state.brokers[number], Some((_, true))))
            .collect();
        let get = Frame::from(Control::Get { request: state.last_get, topic });
        state.tracker.out.extend(awaited.iter().map(|&number| (number, get.clone())));
        Ok(self.ask(state, Request::Get(state.last_get), awaited, deadline))
    }

    /// Makes a write with a clock past `seen`. Or else gives the broker that has no room, if any is left.
    pub(super) fn write_and_confirm(
        self: &Arc<Self>,
        draft: Draft<'_>,
        seen: Option<u64>,
        deadline: Instant,
    ) -> Result<Result<Asked, Option<Reference>>> {
        let state = &mut *self.lock();
        self.find_brokers(state)?;
        let (mut sending, mut awaited) = (self.shared.sending.lock(), Vec::new());
        let Sending { last, outlets } = &mut *sending;
        let outlets = outlets.as_mut().ok_or(Error::Stopped)?;
        outlets.seen = outlets.seen.max(state.tracker.clock()).max(seen.unwrap_or(0));
        let request = match outlets
            .write(last, (draft, true), Duration::ZERO, |number| awaited.push(number))?
        {
            Written::Yes => Request::Write(last.sequence),
            Written::NotYet(full) => return Ok(Err(Some(full))),
            Written::NoBroker => return Ok(Err(None)),
        };
        drop(sending);
        Ok(Ok(self.ask(state, request, awaited, deadline)))
    }

    fn ask(
        self: &Arc<Self>,
        state: &mut State,
        request: Request,
        awaited: Vec<usize>,
        deadline: Instant,
    ) -> Asked {
        // The thread keeps the deadline.
        if state.tracker.requests.is_empty() {
            self.endpoint.interrupt();
        }
        state.tracker.requests.add(request, awaited, deadline);
        state.answers.insert(request, None);
        self.pass_on(state);
        Asked { connection: self.clone(), request }
    }

    /// The error for a write that keeps losing to another's.
    pub(super) fn defeat(&self) -> Error {
        let number = self.lock().brokers.iter().position(Option::is_some).unwrap_or_default();
        self.failure(Answer::Refused(
            number,
            "each time, a value with a later clock was there first".into(),
        ))
    }

    /// The error for an answer that is none.
    pub(super) fn failure(&self, answer: Answer) -> Error {
        let broker = |number: usize| self.lock().brokers[number].clone().expect("it was asked").0;
        match answer {
            Answer::Refused(number, problem) => Error::refused(&broker(number), problem.as_bytes()),
            Answer::Ended(number) => {
                Error::Unanswered { callee: broker(number), reason: Reason::Died }
            }
            Answer::TimedOut(number) => {
                Error::TimedOut { awaited: "an answer from", worker: broker(number) }
            }
            Answer::Confirmed(_) | Answer::Value(_) => {
                unreachable!("each request gets its own kind of answer")
            }
        }
    }

    /// Hands on all that the tracker has given out.
    pub(super) fn pass_on(&self, state: &mut State) {
        if !state.tracker.out.is_empty() || state.has_pending {
            self.send_frames(state);
        }
        let State { tracker, answers, wakes, .. } = state;
        if !tracker.requests.done.is_empty() {
            for (request, answer) in tracker.requests.done.drain(..) {
                answers.entry(request).and_modify(|place| *place = Some(answer));
            }
            wakes[1] = true;
        }
        if !tracker.events.is_empty() || tracker.is_congested {
            let bytes: usize = tracker.events.iter().map(size_bytes).sum();
            let mut events = self.shared.events.lock();
            match events.queue.is_empty() {
                true => {
                    tracker.events = std::mem::replace(
                        &mut events.queue,
                        std::mem::take(&mut tracker.events).into(),
                    )
                    .into()
                }
                false => events.queue.extend(tracker.events.drain(..)),
            }
            events.bytes += bytes;
            if events.bytes > MOST_WAITING_BYTES {
                events.congested = Some(self.endpoint.clone());
            }
            tracker.is_congested = events.congested.is_some();
            wakes[0] = true;
        }
    }

    fn send_frames(&self, State { tracker, has_pending, is_blocked, .. }: &mut State) {
        let Some(outlets) = &mut self.shared.sending.lock().outlets else {
            return;
        };
        for (number, frame) in tracker.out.drain(..) {
            outlets.post(number, &frame);
        }
        (outlets.seen, *has_pending, *is_blocked) =
            (outlets.seen.max(tracker.clock()), false, false);
        for (number, outlet) in outlets.live() {
            outlet.is_silent = tracker.is_silent(number);
            *(if outlet.is_silent { &mut *is_blocked } else { &mut *has_pending }) |=
                !outlet.flush(WhenFull::Fail);
        }
    }

    /// The thread's life.
    pub(super) fn run(&self, mut inbox: Inbox) {
        let (mut wake_at, mut search) = (Instant::now(), (Instant::now(), FIRST_SEARCH));
        loop {
            let mut received = inbox.recv_deadline(wake_at).map(|message| Some(read(&message)));
            // All that has come, before anything is taken to be late.
            for left in (0..64).rev() {
                let state = &mut *self.lock();
                match received {
                    _ if state.is_stopped => return,
                    Ok(Some((sender, frame))) => self.take_frame(state, &sender, frame),
                    Ok(None) | Err(Error::TimedOut { .. }) => break,
                    Err(Error::Stopped) => self.endpoint.resume(),
                    Err(Error::Ending(ending)) => self.take_ending(state, &ending),
                    Err(notice) => warn(format_args!("{notice}")),
                }
                self.pass_on(state);
                if left == 0 {
                    break;
                }
                received = inbox.try_recv().map(|message| message.map(|message| read(&message)));
            }
            if self.room_due.lock().take_if(|due| *due <= Instant::now()).is_some() {
                self.shared.may_have_room.wake();
            }
            let state = &mut *self.lock();
            if state.is_stopped {
                return;
            }
            wake_at = self.tick(state, &mut search);
        }
    }

    /// Gives when it is due again. `search` is when to look for brokers, and the pause after that.
    fn tick(&self, state: &mut State, search: &mut (Instant, Duration)) -> Instant {
        let silent = |state: &State| {
            (0..self.addresses.len()).filter(|&number| state.tracker.is_silent(number)).count()
        };
        let (now, were_silent) = (Instant::now(), silent(state));
        self.pass_on(state);
        state.tracker.tick(now);
        state.has_pending |= state.is_blocked || were_silent != silent(state);
        let is_searching = state.brokers.iter().any(|broker| !matches!(broker, Some((_, true))));
        if !is_searching {
            search.1 = FIRST_SEARCH;
        } else if now >= search.0 {
            *search = (now + search.1, (search.1 * 5 / 4).min(SLOWEST_SEARCH));
            let _ = self.find_brokers(state);
        }
        self.pass_on(state);
        let times = [
            *self.room_due.lock(),
            state.has_pending.then(|| now + RETRY),
            state.is_blocked.then(|| now + SLOWEST_SEARCH),
            is_searching.then_some(search.0),
        ];
        times.into_iter().flatten().fold(state.tracker.next_tick(now), Instant::min)
    }

    fn number_of(state: &State, worker: &Reference) -> Option<usize> {
        state
            .brokers
            .iter()
            .position(|broker| matches!(broker, Some((broker, true)) if broker == worker))
    }

    fn take_frame(&self, state: &mut State, sender: &Reference, frame: Result<Frame, String>) {
        match (Self::number_of(state, sender), frame) {
            (Some(number), Ok(frame)) => {
                // The sending side must learn that the broker answers, and its clock.
                state.has_pending |= matches!(frame, Frame::Control(_));
                state.tracker.handle(number, frame, Instant::now());
            }
            (_, Err(problem)) => warn(format_args!(
                "a state client ignored a message from {}: {problem}",
                sender.display_name()
            )),
            _ => {}
        }
    }

    fn take_ending(&self, state: &mut State, Ending { worker, reason, .. }: &Ending) {
        if let Some(number) = Self::number_of(state, worker) {
            // One that is unreachable may be found again. So may one that an outage kept us from meeting.
            let has_ended = !matches!(reason, Reason::Unreachable | Reason::NotFound);
            state.brokers[number] = has_ended.then(|| (worker.clone(), false));
            let _outlet = self
                .shared
                .sending
                .lock()
                .outlets
                .as_mut()
                .map(|outlets| outlets.outlets[number].take());
            state.tracker.disconnect(number, Instant::now());
        }
    }

    /// Has the thread end. What has been dispatched is still delivered.
    pub(super) fn stop(&self) {
        let mut state = self.lock();
        (state.is_stopped, state.wakes[1]) = (true, true);
        let outlets = self.shared.sending.lock().outlets.take();
        state.tracker.stop();
        self.pass_on(&mut state);
        drop((state, outlets));
        self.endpoint.interrupt();
        self.shared.may_have_room.wake();
    }
}

fn read(message: &crate::Message<'_>) -> (Reference, Result<Frame, String>) {
    (
        message.sender().clone(),
        Frame::read(message.action(), message.flag(), message.payload(), message.blobs()),
    )
}

/// A request, until it has its answer.
pub(super) struct Asked {
    connection: Arc<Connection>,
    pub(super) request: Request,
}

impl Future for Asked {
    type Output = Result<Answer>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<Answer>> {
        self.connection.shared.has_answers.register(cx.waker());
        let mut state = self.connection.lock();
        match state.answers.get_mut(&self.request).and_then(Option::take) {
            Some(answer) => Poll::Ready(Ok(answer)),
            None if state.is_stopped => Poll::Ready(Err(Error::Stopped)),
            None => Poll::Pending,
        }
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        if !self.connection.endpoint.origin.is_inherited() {
            let mut state = self.connection.lock();
            state.answers.remove(&self.request);
            if state.answers.is_empty() && !state.is_stopped {
                for outlets in self.connection.shared.sending.lock().outlets.iter_mut() {
                    outlets.unconfirmed.clear();
                }
            }
        }
    }
}
