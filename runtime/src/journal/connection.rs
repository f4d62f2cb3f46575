//! How a writer or a reader keeps in touch with its journal, through the journal's restarts and outages.

use std::time::{Duration, Instant};

use super::delivery::{self, Delivery};
use super::frame::{self, ACTION, ACTION_PREFIX, Answer, Attempt, CONTROL, Request};
use crate::{Domain, Envelope, Error, Message, Reference, Result, Worker};

/// How often a journal that is away is looked for, and a full ring tried again.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// An opening that has had no answer for so long is tried again, with twice the patience each time.
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);

/// A worker that talks only to the journal.
#[derive(Debug)]
pub(super) struct Connection {
    pub(super) worker: Worker,
    address: String,
    state: State,
    attempt: Attempt,
    patience: Duration,
}

#[derive(Debug)]
enum State {
    Away { next_look: Instant },
    Opening { journal: Reference, give_up: Instant },
    Open { journal: Reference },
}

/// What a receive has brought.
pub(super) enum News<'a> {
    Answer(Answer),
    /// Stored frames for the reader's present attempt.
    Chunk(Message<'a>),
    /// Something that may have cost a frame, after which the connection must be opened again.
    Break,
    Nothing,
    /// Something of no more use, such as a chunk for an earlier attempt.
    Stale,
}

impl Connection {
    pub(super) fn new(domain: &Domain, address: &str, ring_bytes: usize) -> Result<Self> {
        let worker = domain.unnamed().ring_bytes(ring_bytes).open()?;
        let state = State::Away { next_look: Instant::now() };
        Ok(Self { worker, address: address.into(), state, attempt: 0, patience: ANSWER_PATIENCE })
    }

    pub(super) fn attempt(&self) -> Attempt {
        self.attempt
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        matches!(self.state, State::Open { .. })
    }

    /// The journal's worker, unless that is away.
    pub(super) fn journal(&self) -> Option<&Reference> {
        match &self.state {
            State::Away { .. } => None,
            State::Opening { journal, .. } | State::Open { journal } => Some(journal),
        }
    }

    /// Sends the request that opens a writer or a reader, if the journal is there and that is due.
    pub(super) fn open_if_due(&mut self, request: impl FnOnce(Attempt) -> Request) -> Result<()> {
        let now = Instant::now();
        let is_due = match self.state {
            State::Away { next_look } => next_look <= now,
            State::Opening { give_up, .. } => give_up <= now,
            State::Open { .. } => false,
        };
        if !is_due {
            return Ok(());
        }
        match self.worker.monitor(self.address.as_str()) {
            Ok(journal) => {
                let was_unanswered = matches!(self.state, State::Opening { .. });
                self.patience = if was_unanswered { 2 * self.patience } else { ANSWER_PATIENCE };
                self.attempt += 1;
                self.state = State::Opening { journal, give_up: now + self.patience };
                if !self.request(&request(self.attempt))? {
                    self.start_again();
                }
            }
            Err(error) if error.is_gone() => {
                self.state = State::Away { next_look: now + RETRY_INTERVAL };
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Whether an answer to this attempt is the one that opens the connection.
    pub(super) fn awaits(&self, attempt: Attempt) -> bool {
        matches!(self.state, State::Opening { .. }) && attempt == self.attempt
    }

    /// Counts the connection as open, once the [awaited](Self::awaits) answer has come.
    pub(super) fn accept(&mut self) {
        if let Some(journal) = self.journal() {
            self.state = State::Open { journal: journal.clone() };
        }
    }

    /// Has the connection opened anew.
    pub(super) fn start_again(&mut self) {
        self.state = State::Away { next_look: Instant::now() + RETRY_INTERVAL };
    }

    /// As [`send`](Self::send), for a request.
    pub(super) fn request(&mut self, request: &Request) -> Result<bool> {
        self.send(frame::envelope(CONTROL), &frame::encode(request))
    }

    /// Sends a frame without waiting, and says whether it has gone.
    #[inline]
    pub(super) fn send(&mut self, envelope: Envelope<'_>, payload: &[u8]) -> Result<bool> {
        let (State::Opening { journal, .. } | State::Open { journal }) = &self.state else {
            return Ok(false);
        };
        match delivery::send(&mut self.worker, journal, envelope, payload) {
            Delivery::Sent => Ok(true),
            Delivery::Later => Ok(false),
            Delivery::Lost => {
                self.start_again();
                Ok(false)
            }
            Delivery::Impossible(error) => Err(error),
        }
    }

    /// Receives, for `most` at most. With zero it does not wait, and a stop does not fail it.
    #[inline]
    pub(super) fn receive(&mut self, most: Duration) -> Result<News<'_>> {
        let Self { worker, state, attempt, .. } = self;
        let received =
            if most.is_zero() { worker.try_recv() } else { worker.recv_timeout(most).map(Some) };
        match received {
            Ok(None) | Err(Error::TimedOut { .. }) => Ok(News::Nothing),
            Ok(Some(message)) => read(message, *attempt),
            Err(Error::Ending(ending)) => Ok(match state {
                State::Opening { journal, .. } | State::Open { journal }
                    if *journal == ending.worker =>
                {
                    News::Break
                }
                _ => News::Stale,
            }),
            Err(Error::Delayed { .. } | Error::OutOfDescriptors { .. }) => Ok(News::Stale),
            Err(error) if error.is_notice() => Ok(News::Break),
            Err(error) => Err(error),
        }
    }

    /// Makes the worker's descriptor readable, if it has one, for news that is no longer in the inbox.
    pub(super) fn signal_descriptor(&mut self) {
        self.worker.inbox().endpoint().signal_descriptor();
    }

    /// The error for what the journal has denied.
    pub(super) fn denial(&self, problem: &str) -> Error {
        Error::refused(self.journal().unwrap_or(self.worker.reference()), problem.as_bytes())
    }

    /// The error for a wait whose time is up: that the journal is not there, or else that it has not answered.
    pub(super) fn timed_out(&self, awaited: &'static str) -> Error {
        match self.worker.domain().find(self.address.as_str()) {
            Ok(worker) => Error::TimedOut { awaited, worker },
            Err(error) => error,
        }
    }
}

fn read(message: Message<'_>, attempt: Attempt) -> Result<News<'_>> {
    if message.action() != ACTION {
        let Some(version) = message.action().strip_prefix(ACTION_PREFIX) else {
            return Ok(News::Stale);
        };
        let problem = format!(
            "it has version {version} of the journal's protocol, and this process has {ACTION}"
        );
        return Err(Error::refused(message.sender(), problem.as_bytes()));
    }
    Ok(match message.flag() {
        CONTROL => frame::decode(message.payload()).map_or(News::Break, News::Answer),
        flag if flag == attempt.into() => News::Chunk(message),
        _ => News::Stale,
    })
}
