//! A reader's side of its connection: it opens that, again after each break, and queues the chunks that come.
//!
//! The program and the background thread use this in turn, under one lock. Decoding the chunks is left to the
//! [`Reader`](super::Reader), which needs no lock for that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::cursor::Cursor;
use crate::journal::background::Client;
use crate::journal::connection::{Connection, News, RETRY_INTERVAL};
use crate::journal::frame::{Answer, Opened, Request, Start};
use crate::types::wait::Deadline;
use crate::{Error, Reference, Result};

/// The journal is told of the bytes that have been taken once they are so many, which is well within its window.
const BYTES_PER_CREDIT: u64 = 256 << 10;

pub(super) enum Fetched {
    Chunk(Vec<u8>),
    /// The chunks that follow have nothing to do with those before. The journal has nothing before `first`.
    NewOpening {
        first: u64,
    },
    /// The journal has sent all that it had.
    CaughtUp,
    /// The journal has nothing before `first`.
    Emptied {
        first: u64,
    },
}

pub(super) struct Chunks {
    connection: Connection,
    /// Where the next opening begins.
    start: Start,
    first_opening: Option<Opened>,
    /// The journal's worker at the last opening. Another one means that the journal has restarted.
    last_journal: Option<Reference>,
    /// The end of what the journal has kept through a restart, until the reader has taken the news of that restart.
    /// Any later position that the reader has from before has been lost, and may now be another message's.
    kept_end: Option<u64>,
    /// What has come, and the reader has yet to fetch.
    fetched: VecDeque<Fetched>,
    /// A buffer for the next chunk.
    spare: Vec<u8>,
    /// Whether the last fetch gave a chunk, so that the program may receive and finish more without another.
    is_within_chunk: bool,
    uncredited_bytes: u64,
    cursor: Option<Cursor>,
    /// The position of the first message that the program has not finished.
    finished: Arc<AtomicU64>,
    /// Why the reader cannot go on.
    denial: Option<String>,
    /// Whether the reader's positions mean other messages to the journal. A move of the cursor would skip those.
    has_diverged: bool,
}

impl Chunks {
    pub(super) fn new(
        connection: Connection,
        start: Start,
        cursor: Option<String>,
        finished: Arc<AtomicU64>,
    ) -> Self {
        Self {
            connection,
            start,
            first_opening: None,
            last_journal: None,
            kept_end: None,
            fetched: VecDeque::new(),
            spare: Vec::new(),
            is_within_chunk: false,
            uncredited_bytes: 0,
            cursor: cursor.map(Cursor::new),
            finished,
            denial: None,
            has_diverged: false,
        }
    }

    /// Waits for the first opening.
    pub(super) fn open(&mut self, deadline: Deadline) -> Result<Opened> {
        self.exchange_until(Some(deadline), |chunks| chunks.first_opening.is_some())?;
        self.first_opening.ok_or_else(|| self.connection.timed_out("the journal"))
    }

    /// Gives what follows the last chunk. With no deadline it does not wait.
    ///
    /// `position` is that of the reader's next message. Any new opening begins at `resume_at`.
    pub(super) fn fetch(
        &mut self,
        position: u64,
        resume_at: u64,
        buffer: Vec<u8>,
        deadline: Option<Deadline>,
    ) -> Result<Option<Fetched>> {
        self.start = Start::Position(resume_at);
        self.spare = buffer;
        self.is_within_chunk = false;
        self.exchange_until(deadline, |chunks| !chunks.fetched.is_empty())?;
        let fetched = self.fetched.pop_front();
        match &fetched {
            Some(Fetched::Chunk(chunk)) => {
                self.uncredited_bytes += chunk.len() as u64;
                self.is_within_chunk = true;
            }
            Some(Fetched::NewOpening { .. }) => {
                self.check_kept_up_to(position)?;
                self.kept_end = None;
            }
            _ => {}
        }
        Ok(fetched)
    }

    /// Says whether the cursor is on disk at `wanted` or later, having waited a short while at most. The next call goes
    /// on with the same request.
    pub(super) fn try_save_cursor(&mut self, wanted: u64, most: Duration) -> Result<bool> {
        if self.cursor.is_none() {
            return Ok(true);
        }
        let exchanged = self.exchange_for_save(wanted, most.min(RETRY_INTERVAL));
        self.signal_unread();
        exchanged?;
        if let Some(problem) = self.cursor.as_mut().and_then(Cursor::take_refusal) {
            return Err(self.connection.denial(&problem));
        }
        Ok(self.is_cursor_saved(wanted))
    }

    fn exchange_for_save(&mut self, wanted: u64, most: Duration) -> Result<()> {
        if let Some(position) = self.position_to_tell()?
            && let Some(cursor) = &mut self.cursor
            && !cursor.has_asked(wanted)
        {
            cursor.ask_to_save(&mut self.connection, position)?;
        }
        if !self.is_cursor_saved(wanted) {
            self.exchange(most)?;
        }
        self.exchange_until(None, |_| false)
    }

    fn is_cursor_saved(&self, wanted: u64) -> bool {
        self.cursor.as_ref().is_none_or(|cursor| cursor.is_saved(wanted))
    }

    /// Tells the journal how far the program has come, if that can be sent just now.
    pub(super) fn send_cursor(&mut self) -> Result<()> {
        if let Some(position) = self.position_to_tell()?
            && let Some(cursor) = &mut self.cursor
        {
            cursor.tell(&mut self.connection, position)?;
        }
        Ok(())
    }

    /// Where the cursor belongs. There is nothing to tell until an opening has shown that the journal is the same.
    fn position_to_tell(&mut self) -> Result<Option<u64>> {
        if !self.connection.is_open() || self.has_diverged {
            return Ok(None);
        }
        let position = self.finished.load(Relaxed);
        self.check_kept_up_to(position)?;
        Ok(Some(position))
    }

    /// Ends the reading if a restart has lost any message before `position`.
    fn check_kept_up_to(&mut self, position: u64) -> Result<()> {
        match self.kept_end {
            Some(end) if end < position => Err(self.deny_as_lost(end)),
            _ => Ok(()),
        }
    }

    pub(super) fn timed_out(&self) -> Error {
        self.connection.timed_out("a message from")
    }

    /// Ends the reading for good, and gives the error that says why.
    pub(super) fn deny(&mut self, problem: String) -> Error {
        self.fetched.clear();
        self.connection.denial(self.denial.insert(problem))
    }

    /// As [`deny`](Self::deny), because the journal has lost the message that the reader had at `position`.
    pub(super) fn deny_as_lost(&mut self, position: u64) -> Error {
        self.has_diverged = true;
        self.deny(format!(
            "it has lost messages that this reader had passed, and position {position} may now be another's"
        ))
    }

    /// Taking all news clears the descriptor. This makes it readable again if the program's next receive has a result.
    fn signal_unread(&mut self) {
        if self.is_within_chunk
            || !self.fetched.is_empty()
            || self.denial.is_some()
            || self.connection.worker.stop_handle().is_stopped()
        {
            self.connection.signal_descriptor();
        }
    }

    /// Exchanges until `is_done` holds, or the deadline has passed and no news is left. With none it does not wait.
    fn exchange_until(
        &mut self,
        deadline: Option<Deadline>,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<()> {
        while !is_done(self) {
            let most = match deadline {
                Some(deadline) => deadline.remaining().unwrap_or(Duration::MAX),
                None => Duration::ZERO,
            };
            let has_taken_news = self.exchange(most)?;
            if !has_taken_news && most.is_zero() {
                break;
            }
        }
        Ok(())
    }

    /// Sends what is due, and takes one piece of news, having waited up to `most` for that. Says whether there was any.
    fn exchange(&mut self, most: Duration) -> Result<bool> {
        if let Some(problem) = &self.denial {
            return Err(self.connection.denial(problem));
        }
        self.send_due()?;
        let most = if self.has_unsent() { most.min(RETRY_INTERVAL) } else { most };
        let is_open = self.connection.is_open();
        // News borrows the connection, so what needs that is done after the match.
        let answer = match self.connection.receive(most)? {
            News::Nothing => return Ok(false),
            News::Chunk(message) if is_open => {
                let mut chunk = std::mem::take(&mut self.spare);
                message.payload().clone_into(&mut chunk);
                self.fetched.push_back(Fetched::Chunk(chunk));
                return Ok(true);
            }
            News::Chunk(_) | News::Stale => return Ok(true),
            News::Answer(answer) => Some(answer),
            News::Break => None,
        };
        match answer {
            Some(answer) => self.take_answer(answer),
            None => self.connection.start_again(),
        }
        Ok(true)
    }

    fn take_answer(&mut self, answer: Answer) {
        let this_attempt = self.connection.attempt();
        match answer {
            Answer::Reading { attempt, opened } if self.connection.awaits(attempt) => {
                self.take_opening(opened);
            }
            Answer::Denied { attempt, problem } if attempt == this_attempt => {
                self.denial = Some(problem);
            }
            Answer::Emptied { attempt, first } if attempt == this_attempt => {
                self.fetched.push_back(Fetched::Emptied { first });
            }
            Answer::CaughtUp { attempt } if attempt == this_attempt => {
                self.fetched.push_back(Fetched::CaughtUp);
            }
            Answer::OpenAgain if self.connection.is_open() => self.connection.start_again(),
            Answer::Cursor { position, problem } => {
                if let Some(cursor) = &mut self.cursor {
                    cursor.take_answer(position, problem);
                }
            }
            _ => {}
        }
    }

    fn take_opening(&mut self, opened: Opened) {
        self.connection.accept();
        self.uncredited_bytes = 0;
        if let Some(cursor) = &mut self.cursor {
            cursor.forget_requests();
        }
        let has_restarted = self.last_journal.as_ref() != self.connection.journal();
        self.last_journal = self.connection.journal().cloned();
        match self.first_opening {
            None => {
                self.first_opening = Some(opened);
                self.start = Start::Position(opened.position);
                self.finished.store(opened.position, Relaxed);
            }
            Some(first_opening) if first_opening.journal_id != opened.journal_id => {
                self.has_diverged = true;
                self.denial = Some(
                    "another journal has taken its name, so positions mean other messages".into(),
                );
            }
            Some(_) => {
                if has_restarted {
                    self.kept_end = Some(self.kept_end.unwrap_or(u64::MAX).min(opened.kept_end));
                }
                self.fetched.clear();
                self.fetched.push_back(Fetched::NewOpening { first: opened.first });
            }
        }
    }

    /// Sends as much as can be sent just now: the request for an opening, or else credit and the cursor.
    fn send_due(&mut self) -> Result<()> {
        if !self.connection.is_open() {
            // Only the first opening starts at the cursor, which afterwards may lie behind the reader.
            let cursor = self.cursor.as_ref().filter(|_| self.first_opening.is_none());
            return self.connection.open_if_due(|attempt| Request::Read {
                attempt,
                start: self.start,
                cursor: cursor.map(|cursor| cursor.name().into()),
            });
        }
        if self.uncredited_bytes >= BYTES_PER_CREDIT {
            let attempt = self.connection.attempt();
            let credit = Request::Credit { attempt, bytes: self.uncredited_bytes };
            if self.connection.request(&credit)? {
                self.uncredited_bytes = 0;
            }
        }
        self.send_cursor()
    }

    /// Whether [`send_due`](Self::send_due) has more to do soon.
    fn has_unsent(&self) -> bool {
        let finished = self.finished.load(Relaxed);
        !self.connection.is_open()
            || self.uncredited_bytes >= BYTES_PER_CREDIT
            || self.cursor.as_ref().is_some_and(|cursor| !cursor.has_told(finished))
    }
}

impl Client for Chunks {
    fn go_on(&mut self) -> bool {
        if self.denial.is_some() {
            return false;
        }
        let outcome = if self.connection.is_open() {
            self.send_due()
        } else {
            // The cursor must not wait for the program's next receive to take the answer to an opening.
            let outcome = self.exchange_until(None, |chunks| chunks.connection.is_open());
            self.signal_unread();
            outcome
        };
        if outcome.is_err() {
            // The program's next receive meets the failure again, or gets past it.
            self.connection.signal_descriptor();
            return false;
        }
        self.has_unsent() || (self.is_within_chunk && self.cursor.is_some())
    }

    fn connection(&mut self) -> &mut Connection {
        &mut self.connection
    }
}
