//! A session's thread, which gives the tracker the brokers' frames, their endings and the time.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::{BrokerStatus, RETRY_INTERVAL, Session, State};
use crate::state::frame::Frame;
use crate::types::warn;
use crate::{Ending, Error, Inbox, Message, Reason, Reference};

/// How long the thread pauses between searches for a missing broker, at first and in the end.
const FIRST_SEARCH_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_SEARCH_PAUSE: Duration = Duration::from_millis(250);

/// How soon the full ring to a silent broker is tried again.
const SILENT_RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// All futures that wait for room are woken now and then, so that each notices its deadline wherever it is in the queue.
/// The time between is so much for each, which is about ten times what its attempt takes.
const WAKE_ALL_INTERVAL_PER_FUTURE: Duration = Duration::from_micros(10);

/// How many messages the thread handles at most between two ticks.
const MESSAGES_PER_TICK: usize = 64;

/// The schedule of the search for missing brokers.
struct Search {
    due: Instant,
    /// How long to pause after the next search.
    pause: Duration,
}

/// A message, copied out of its ring.
struct Incoming {
    sender: Reference,
    frame: Result<Frame, String>,
}

impl Incoming {
    fn read(message: Message<'_>) -> Self {
        Self {
            sender: message.sender().clone(),
            frame: Frame::decode(
                message.action(),
                message.flag(),
                message.payload(),
                message.blobs(),
                message.payload_type(),
            ),
        }
    }
}

impl Session {
    /// Runs until the session is stopped.
    pub(in crate::state::client) fn run(&self, mut inbox: Inbox) {
        let mut next_tick = Instant::now();
        let mut search = Search { due: Instant::now(), pause: FIRST_SEARCH_PAUSE };
        let mut last_wake_of_all = Instant::now();
        // Messages come before the tick, so that no broker seems late whose answer is in the ring.
        while self.handle_messages(&mut inbox, next_tick).is_continue() {
            self.wake_room_waiters(&mut last_wake_of_all);
            let state = &mut *self.lock();
            if state.is_stopped {
                return;
            }
            next_tick = self.tick(state, &mut search);
        }
    }

    /// Waits until `deadline` for a message, and handles those that have come. Breaks if the session is stopped.
    fn handle_messages(&self, inbox: &mut Inbox, deadline: Instant) -> ControlFlow<()> {
        let mut received =
            inbox.recv_deadline(deadline).map(|message| Some(Incoming::read(message)));
        for count in 1.. {
            let state = &mut *self.lock();
            if state.is_stopped {
                return ControlFlow::Break(());
            }
            match received {
                Ok(Some(incoming)) => state.handle_frame(incoming),
                Ok(None) | Err(Error::TimedOut { .. }) => break,
                // Another thread has interrupted the wait.
                Err(Error::Stopped) => self.endpoint.resume(),
                Err(Error::Ending(ending)) => self.handle_ending(state, &ending),
                Err(notice) => warn(format_args!("{notice}")),
            }
            self.deliver_output(state);
            if count == MESSAGES_PER_TICK {
                break;
            }
            received = inbox.try_recv().map(|message| message.map(Incoming::read));
        }
        ControlFlow::Continue(())
    }

    fn handle_ending(&self, state: &mut State, Ending { worker, reason, .. }: &Ending) {
        let Some(number) = state.number_of(worker) else {
            return;
        };
        state.brokers[number] = match reason {
            // An unreachable broker may be found again. So may one that an outage kept us from meeting.
            Reason::Unreachable | Reason::NotFound => {
                BrokerStatus::CutOff(worker.clone(), reason.clone())
            }
            _ => BrokerStatus::Ended(worker.clone()),
        };
        // The outbox is dropped at the end, outside the lock of the sending side.
        let _outbox = self
            .shared
            .sending
            .lock()
            .outboxes
            .as_mut()
            .and_then(|outboxes| outboxes.remove(number));
        state.tracker.disconnect(number, Instant::now());
    }

    /// Whatever has ended the thread's wait may mean that a broker has read its ring, so the first waiter tries again.
    fn wake_room_waiters(&self, last_wake_of_all: &mut Instant) {
        let (queue, now) = (&self.shared.room_queue, Instant::now());
        // This comes first, so that a future which joins the queue from here on sets a time itself.
        *self.room_wake_at.lock() = None;
        let count = queue.len();
        if count == 0 {
            *last_wake_of_all = now;
            return;
        }
        *self.room_wake_at.lock() = Some(now + RETRY_INTERVAL);
        if now < *last_wake_of_all + WAKE_ALL_INTERVAL_PER_FUTURE * count as u32 {
            queue.wake_first();
        } else {
            *last_wake_of_all = now;
            queue.wake_all();
        }
    }

    /// Ticks the tracker and looks for missing brokers. Returns when the next tick is due.
    fn tick(&self, state: &mut State, search: &mut Search) -> Instant {
        let now = Instant::now();
        let silent_before = state.tracker.silent_count();
        self.deliver_output(state);
        state.tracker.tick(now);
        if state.has_frames_for_silent || state.tracker.silent_count() != silent_before {
            state.must_flush = true;
        }

        let is_any_missing = !state.brokers.iter().all(BrokerStatus::is_connected);
        if !is_any_missing {
            search.pause = FIRST_SEARCH_PAUSE;
        } else if now >= search.due {
            search.due = now + search.pause;
            search.pause = (search.pause * 5 / 4).min(LONGEST_SEARCH_PAUSE);
            let _ = self.find_brokers_locked(state);
        }
        self.deliver_output(state);

        let deadlines = [
            *self.room_wake_at.lock(),
            state.must_flush.then(|| now + RETRY_INTERVAL),
            state.has_frames_for_silent.then(|| now + SILENT_RETRY_INTERVAL),
            is_any_missing.then_some(search.due),
        ];
        deadlines.into_iter().flatten().fold(state.tracker.next_tick(now), Instant::min)
    }
}

impl State {
    /// The number of the connected broker that is this worker.
    pub(super) fn number_of(&self, worker: &Reference) -> Option<usize> {
        self.brokers.iter().position(
            |status| matches!(status, BrokerStatus::Connected(broker) if broker == worker),
        )
    }

    fn handle_frame(&mut self, Incoming { sender, frame }: Incoming) {
        match frame {
            Ok(frame) => {
                let Some(number) = self.number_of(&sender) else {
                    return;
                };
                // A command may show that the broker answers, and its clock. The outboxes must learn both.
                self.must_flush |= matches!(frame, Frame::Command(_));
                self.tracker.handle(number, frame, Instant::now());
            }
            Err(problem) => warn(format_args!(
                "a state client ignored a message from {}: {problem}",
                sender.display_name()
            )),
        }
    }
}
