//! The thread that serves a journal's readers from its files.
//!
//! A reader that is catching up and one that follows are served alike: each gets the stored frames after the last that it
//! was sent, for as long as it has credit.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use foldhash::HashMap;

use crate::journal::connection::RETRY_INTERVAL;
use crate::journal::delivery::{Delivery, send_to_client};
use crate::journal::frame::{self, Answer, Attempt, CONTROL, Opened, Start};
use crate::journal::store::{Files, Scan};
use crate::types::threads::join;
use crate::types::warn;
use crate::{Domain, Reference, Result, Worker, numa};

/// How much a reader may have been sent and not taken.
const WINDOW_BYTES: u64 = 2 << 20;

const CHUNK_BYTES: usize = 256 << 10;

pub(super) enum Event {
    Open {
        reader: Reference,
        attempt: Attempt,
        start: Start,
        journal: [u8; 16],
    },
    Credit {
        reader: Reference,
        attempt: Attempt,
        bytes: u64,
    },
    Close {
        reader: Reference,
    },
    /// More can be read.
    More,
}

/// The appending thread's handle on the reading one.
pub(super) struct Reading {
    /// Gone only in the drop.
    running: Option<(Sender<Event>, JoinHandle<()>)>,
    /// Whether a reader has caught up. SeqCst: the reading thread sets it and then looks at the files, and the other adds
    /// to the files and then looks at this, so one sees the other.
    wants_more: Arc<AtomicBool>,
}

impl Reading {
    pub(super) fn start(domain: &Domain, files: Files) -> Result<Self> {
        let (sender, events) = mpsc::channel();
        let wants_more = Arc::<AtomicBool>::default();
        let readers = Readers {
            worker: domain.unnamed().open()?,
            kept_end: files.end(),
            files,
            open: HashMap::default(),
            wants_more: wants_more.clone(),
        };
        let thread = numa::spawn_background("nearwire-reads", move || readers.serve(&events))?;
        Ok(Self { running: Some((sender, thread)), wants_more })
    }

    pub(super) fn tell(&self, event: Event) {
        if let Some((sender, _)) = &self.running {
            sender.send(event).expect("the reading thread has not panicked");
        }
    }

    pub(super) fn tell_of_more(&self) {
        if self.wants_more.swap(false, SeqCst) {
            self.tell(Event::More);
        }
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.running.take() {
            drop(sender);
            join(thread);
        }
    }
}

struct Readers {
    worker: Worker,
    files: Files,
    /// The end of the files when the journal started.
    kept_end: u64,
    open: HashMap<Reference, Open>,
    wants_more: Arc<AtomicBool>,
}

struct Open {
    attempt: Attempt,
    /// Gone once the reader is to be denied.
    scan: Option<Scan>,
    /// The latest frame, with its flag. It is not cleared once it is sent, or the next read would have to zero it again.
    frame: Vec<u8>,
    has_unsent: bool,
    flag: i64,
    uncredited_bytes: u64,
    /// The oldest position that the reader has been told of.
    first: u64,
    has_caught_up: bool,
}

/// What came of a reader's turn. Of all readers' turns, the one listed first here decides how long the thread waits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Served,
    NoRoom,
    Idle,
    Over,
}

impl Readers {
    fn serve(mut self, events: &Receiver<Event>) {
        let mut most = Duration::MAX;
        loop {
            match events.recv_timeout(most) {
                Ok(event) => self.take(event),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            for event in events.try_iter() {
                self.take(event);
            }
            let mut most_urgent = Turn::Idle;
            self.open.retain(|reader, open| {
                let turn = open.take_turn(&mut self.worker, reader, &self.files, &self.wants_more);
                most_urgent = most_urgent.min(turn);
                turn != Turn::Over
            });
            most = match most_urgent {
                Turn::Served => Duration::ZERO,
                Turn::NoRoom => RETRY_INTERVAL,
                Turn::Idle | Turn::Over => Duration::MAX,
            };
        }
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Open { reader, attempt, start, journal } => {
                let mut open = Open {
                    attempt,
                    scan: None,
                    frame: Vec::new(),
                    has_unsent: false,
                    flag: CONTROL,
                    uncredited_bytes: 0,
                    first: self.files.first(),
                    has_caught_up: false,
                };
                match self.find(start) {
                    Ok((position, scan)) => {
                        let opened = Opened {
                            journal_id: journal,
                            position,
                            first: open.first,
                            end: self.files.end(),
                            kept_end: self.kept_end,
                        };
                        open.answer(&Answer::Reading { attempt, opened });
                        open.scan = Some(scan);
                    }
                    Err(problem) => open.deny(problem),
                }
                self.open.insert(reader, open);
            }
            Event::Credit { reader, attempt, bytes } => {
                if let Some(open) =
                    self.open.get_mut(&reader).filter(|open| open.attempt == attempt)
                {
                    open.uncredited_bytes = open.uncredited_bytes.saturating_sub(bytes);
                }
            }
            Event::Close { reader } => drop(self.open.remove(&reader)),
            Event::More => {}
        }
    }

    fn find(&self, start: Start) -> Result<(u64, Scan), String> {
        let end = self.files.end();
        let position = match start {
            Start::Beginning => self.files.first(),
            Start::End => end,
            Start::Position(position) if position <= end => position,
            Start::Position(position) => {
                return Err(format!("the position {position} is past its end, at {end}"));
            }
            Start::Time { since_1970_ns } => {
                self.files.position_at(since_1970_ns).map_err(|error| error.to_string())?
            }
        };
        Ok((position, self.files.open_at(position).map_err(|error| error.to_string())?))
    }
}

impl Open {
    /// Makes an answer the next frame to send.
    fn answer(&mut self, answer: &Answer) {
        self.frame = frame::encode(answer);
        self.flag = CONTROL;
        self.has_unsent = true;
    }

    fn deny(&mut self, problem: String) {
        self.answer(&Answer::Denied { attempt: self.attempt, problem });
        self.scan = None;
    }

    /// Sends one frame at most, so that readers take turns.
    fn take_turn(
        &mut self,
        worker: &mut Worker,
        reader: &Reference,
        files: &Files,
        wants_more: &AtomicBool,
    ) -> Turn {
        if !self.has_unsent {
            let Some(scan) = &mut self.scan else { return Turn::Over };
            if self.uncredited_bytes >= WINDOW_BYTES {
                return Turn::Idle;
            }
            self.flag = self.attempt.into();
            let first = files.first();
            let mut has_read = scan.read(CHUNK_BYTES, &mut self.frame);
            if matches!(has_read, Ok(false)) {
                wants_more.store(true, SeqCst);
                has_read = scan.read(CHUNK_BYTES, &mut self.frame);
            }
            match has_read {
                Ok(true) => {
                    self.uncredited_bytes += self.frame.len() as u64;
                    self.has_unsent = true;
                }
                // No later message shows the reader what it has missed.
                Ok(false) if first > self.first && first == files.end() => {
                    self.first = first;
                    self.answer(&Answer::Emptied { attempt: self.attempt, first });
                }
                Ok(false) if !self.has_caught_up => {
                    self.has_caught_up = true;
                    self.answer(&Answer::CaughtUp { attempt: self.attempt });
                }
                Ok(false) => return Turn::Idle,
                Err(error) => self.deny(error.to_string()),
            }
        }
        match send_to_client(worker, reader, self.flag, &self.frame) {
            Delivery::Sent => {
                self.has_unsent = false;
                self.frame.truncate(2 * CHUNK_BYTES);
                self.frame.shrink_to(2 * CHUNK_BYTES);
                Turn::Served
            }
            Delivery::Later => Turn::NoRoom,
            Delivery::Impossible(error) if self.flag != CONTROL => {
                self.deny(error.to_string());
                Turn::Served
            }
            // Not even a denial can reach the reader, so only the journal can name the cause.
            Delivery::Impossible(error) => {
                warn(format_args!("the journal cannot answer a reader: {error}"));
                Turn::Over
            }
            Delivery::Lost => Turn::Over,
        }
    }
}
