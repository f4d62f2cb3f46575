//! A reader's side of its connection: asking for chunks of stored frames, and telling the journal of its cursor.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::journal::background::Client;
use crate::journal::connection::{Connection, News, RETRY_INTERVAL};
use crate::journal::frame::{Answer, Attempt, Request, Start};
use crate::types::wait::Deadline;
use crate::{Error, Result};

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
    /// Known from the first opening on, with where that began and the journal's end then.
    opened: Option<Opened>,
    fetched: VecDeque<Fetched>,
    spare: Vec<u8>,
    uncredited_bytes: u64,
    cursor: Option<String>,
    finished: Arc<AtomicU64>,
    /// What the journal has been told of the cursor, since the last opening.
    told: Option<u64>,
    /// In which attempt, and for which position, an answer about the cursor has been asked for.
    save_request: Option<(Attempt, u64)>,
    /// The journal's last answer about the cursor.
    saved: Option<(u64, Option<String>)>,
    /// Whether the program may finish more without a further fetch.
    has_unfinished: bool,
    /// Why the reader cannot go on.
    denial: Option<String>,
}

#[derive(Clone, Copy)]
struct Opened {
    journal: [u8; 16],
    position: u64,
    first: u64,
    end: u64,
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
            opened: None,
            fetched: VecDeque::new(),
            spare: Vec::new(),
            uncredited_bytes: 0,
            cursor,
            finished,
            told: None,
            save_request: None,
            saved: None,
            has_unfinished: false,
            denial: None,
        }
    }

    /// Waits for the first opening. Gives where that begins, and the journal's first position and end.
    pub(super) fn open(&mut self, deadline: Deadline) -> Result<(u64, u64, u64)> {
        loop {
            if let Some(Opened { position, first, end, .. }) = self.opened {
                return Ok((position, first, end));
            }
            if !self.advance(Some(deadline))? {
                return Err(self.connection.timed_out("the journal"));
            }
        }
    }

    /// Gives what follows the last chunk. Any new opening begins at `position`. With no deadline it does not wait.
    pub(super) fn fetch(
        &mut self,
        position: u64,
        buffer: Vec<u8>,
        deadline: Option<Deadline>,
    ) -> Result<Option<Fetched>> {
        (self.start, self.spare, self.has_unfinished) = (Start::Position(position), buffer, false);
        while self.fetched.is_empty() && self.advance(deadline)? {}
        let fetched = self.fetched.pop_front();
        if let Some(Fetched::Chunk(chunk)) = &fetched {
            self.uncredited_bytes += chunk.len() as u64;
            self.has_unfinished = true;
        }
        Ok(fetched)
    }

    /// Says whether the cursor is on disk at `wanted` or later, having waited a short while at most. The next call goes
    /// on with the same request.
    pub(super) fn try_save_cursor(&mut self, wanted: u64, most: Duration) -> Result<bool> {
        let Some(name) = self.cursor.clone() else {
            return Ok(true);
        };
        let (attempt, position) = (self.connection.attempt(), self.finished.load(Relaxed));
        let has_asked = self
            .save_request
            .is_some_and(|(asked_in, asked)| asked_in == attempt && asked >= wanted);
        if self.connection.is_open()
            && !has_asked
            && self.connection.request(&Request::Cursor { name, position, is_awaited: true })?
        {
            self.save_request = Some((attempt, position));
            self.saved.take_if(|(_, problem)| problem.is_some());
        }
        if !self.has_answer_for(wanted) {
            self.advance(Some(Deadline::after(most.min(RETRY_INTERVAL))))?;
        }
        while self.advance(None)? {}
        // Receiving has cleared the descriptor, though the program has yet to fetch these.
        if !self.fetched.is_empty() {
            self.connection.signal_descriptor();
        }
        if let Some((_, Some(problem))) = self.saved.take_if(|(_, problem)| problem.is_some()) {
            self.save_request = None;
            return Err(self.connection.denial(&problem));
        }
        Ok(self.has_answer_for(wanted))
    }

    fn has_answer_for(&self, wanted: u64) -> bool {
        self.saved.as_ref().is_some_and(|(position, _)| *position >= wanted)
    }

    pub(super) fn timed_out(&self) -> Error {
        self.connection.timed_out("a message from")
    }

    /// Ends the reading for good, and gives the error that says why.
    pub(super) fn deny(&mut self, problem: String) -> Error {
        self.fetched.clear();
        self.connection.denial(self.denial.insert(problem))
    }

    /// Sends what is due, and takes one piece of news. Returns false if none has come by the deadline.
    fn advance(&mut self, deadline: Option<Deadline>) -> Result<bool> {
        if let Some(problem) = &self.denial {
            return Err(self.connection.denial(problem));
        }
        let remaining = deadline
            .map_or(Duration::ZERO, |deadline| deadline.remaining().unwrap_or(Duration::MAX));
        let has_sent_all = self.send_due()?;
        let most = if has_sent_all { remaining } else { remaining.min(RETRY_INTERVAL) };
        let is_open = self.connection.is_open();
        let answer = match self.connection.receive(most)? {
            News::Nothing => return Ok(!remaining.is_zero()),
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
        match answer {
            Answer::Reading { attempt, journal, position, first, end }
                if self.connection.awaits(attempt) =>
            {
                self.connection.accept();
                self.resume(Opened { journal, position, first, end });
            }
            Answer::Denied { attempt, problem } if attempt == self.connection.attempt() => {
                self.denial = Some(problem)
            }
            Answer::Emptied { attempt, first } if attempt == self.connection.attempt() => {
                self.fetched.push_back(Fetched::Emptied { first });
            }
            Answer::CaughtUp { attempt } if attempt == self.connection.attempt() => {
                self.fetched.push_back(Fetched::CaughtUp);
            }
            Answer::OpenAgain if self.connection.is_open() => self.connection.start_again(),
            Answer::Cursor { position, problem } => self.saved = Some((position, problem)),
            _ => {}
        }
    }

    fn resume(&mut self, opening: Opened) {
        (self.uncredited_bytes, self.told) = (0, None);
        match self.opened {
            None => {
                (self.opened, self.start) = (Some(opening), Start::Position(opening.position));
                self.finished.store(opening.position, Relaxed);
            }
            Some(first) if first.journal != opening.journal => {
                self.denial = Some(
                    "another journal has taken its name, so positions mean other messages".into(),
                );
            }
            Some(_) => {
                self.fetched.clear();
                self.fetched.push_back(Fetched::NewOpening { first: opening.first });
            }
        }
    }

    /// Returns false if something has to be tried again soon.
    fn send_due(&mut self) -> Result<bool> {
        if !self.connection.is_open() {
            // Once the reader has a position of its own, the cursor may lie behind that.
            let cursor = self.cursor.clone().filter(|_| self.opened.is_none());
            self.connection.open_if_due(|attempt| Request::Read {
                attempt,
                start: self.start,
                cursor,
            })?;
            // The answer may wait for the program's next receive, and the cursor must not.
            return self.send_cursor().map(|_| false);
        }
        if self.uncredited_bytes >= BYTES_PER_CREDIT {
            let credit = Request::Credit {
                attempt: self.connection.attempt(),
                bytes: self.uncredited_bytes,
            };
            if !self.connection.request(&credit)? {
                return Ok(false);
            }
            self.uncredited_bytes = 0;
        }
        self.send_cursor()
    }

    /// Returns false if the journal has yet to be told how far the program has come.
    pub(super) fn send_cursor(&mut self) -> Result<bool> {
        let position = self.finished.load(Relaxed);
        let Some(name) =
            self.cursor.as_ref().filter(|_| self.opened.is_some() && self.told != Some(position))
        else {
            return Ok(true);
        };
        let request = Request::Cursor { name: name.clone(), position, is_awaited: false };
        if self.connection.request(&request)? {
            self.told = Some(position);
        }
        Ok(self.told == Some(position))
    }
}

impl Client for Chunks {
    /// It takes nothing from the inbox, since the program may be waiting on that one's descriptor.
    fn go_on(&mut self) -> bool {
        if self.denial.is_some() {
            return false;
        }
        let Ok(has_sent_all) = self.send_due() else {
            // The program's next receive meets the failure again, or gets past it.
            self.connection.signal_descriptor();
            return false;
        };
        !has_sent_all || (self.has_unfinished && self.cursor.is_some())
    }

    fn connection(&mut self) -> &mut Connection {
        &mut self.connection
    }
}
