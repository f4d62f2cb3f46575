//! Which of a reader's entries are unfinished, and so where its cursor stands.
//!
//! Entries are [finished as messages are](crate::finishing), in any order. The runtime holds them all, and is told the
//! position of the first that is unfinished.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use nearwire::journal::Reader;
use nearwire::{Error, PayloadType, Reference, Result};

use super::shared::Client;
use crate::finishing::{Owner, Owners, Work, with_thread};

pub(super) struct Reading {
    pub reader: Reader,
    has_cursor: bool,
    follows: bool,
    is_stopped: bool,
    /// Whether those who sleep have yet to be woken for a stop, or for the end.
    has_change: bool,
    /// The positions that a later receive finishes, in order.
    in_hand: Vec<(u64, Owners)>,
    /// The positions that only a call of `finish` finishes.
    held: BTreeSet<u64>,
}

/// An entry's contents. They are copied under the reader's lock, which a thread may have without the GIL.
pub(super) struct Copied {
    pub facts: Facts,
    pub payload: Vec<u8>,
    pub blobs: Vec<Vec<u8>>,
}

/// All that an entry has besides its payload and its blobs.
pub(super) struct Facts {
    pub position: u64,
    pub action: String,
    pub flag: i64,
    pub number: Option<u64>,
    pub sent_ns: u64,
    pub written_ns: u64,
    pub sender: Option<Reference>,
    pub sender_name: String,
    pub group: Option<String>,
    pub declared: Option<PayloadType>,
}

/// What a receive has found.
pub(super) enum Next {
    Entry(Box<Copied>),
    /// The end that the journal had at the opening, for a reader that does not follow.
    End,
}

impl Client for Reading {
    const WHAT: &str = "journal's reader";

    fn descriptor(&mut self) -> Result<BorrowedFd<'_>> {
        self.reader.descriptor()
    }

    /// A receive clears the descriptor only if no entry is left for the others, so only a stop and the end are changes.
    #[inline]
    fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_change)
    }
}

impl Reading {
    pub fn new(reader: Reader, has_cursor: bool, follows: bool) -> Self {
        Self {
            reader,
            has_cursor,
            follows,
            is_stopped: false,
            has_change: false,
            in_hand: Vec::new(),
            held: BTreeSet::new(),
        }
    }

    pub fn stop(&mut self) {
        self.is_stopped = true;
        self.has_change = true;
    }

    pub fn resume(&mut self) {
        self.is_stopped = false;
    }

    /// A look of a receive that may wait. With `is_last`, its deadline has passed, so finding nothing is an error.
    pub fn look(&mut self, task: Option<&Owner>, is_last: bool) -> Result<Option<Next>> {
        if self.is_stopped {
            return Err(Error::Stopped);
        }
        self.take(task, is_last)
    }

    /// Gives this thread or task the next entry, and leaves that unfinished.
    pub fn take(&mut self, task: Option<&Owner>, is_last: bool) -> Result<Option<Next>> {
        let found = if !self.follows {
            match self.reader.recv_until_end(Duration::ZERO) {
                Ok(None) => {
                    self.has_change = true;
                    return Ok(Some(Next::End));
                }
                Err(Error::TimedOut { .. } | Error::NotFound { .. }) if !is_last => None,
                found => found?,
            }
        } else if is_last {
            Some(self.reader.recv_timeout(Duration::ZERO)?)
        } else {
            self.reader.try_recv()?
        };
        let Some(mut entry) = found else { return Ok(None) };
        entry.hold();
        self.in_hand.push((entry.position(), Owners::of_caller(task)));
        let facts = Facts {
            position: entry.position(),
            action: entry.action().into(),
            flag: entry.flag(),
            number: entry.number(),
            sent_ns: entry.sent_ns(),
            written_ns: entry.written_ns(),
            sender: entry.sender(),
            sender_name: entry.sender_name().into(),
            group: entry.group().map(String::from),
            declared: entry.payload_type().cloned(),
        };
        let (payload, blobs) = (entry.payload().into(), entry.blobs().map(Vec::from).collect());
        Ok(Some(Next::Entry(Box::new(Copied { facts, payload, blobs }))))
    }

    /// For a receive: finishes the entries of this thread or task, and of those that have returned.
    pub fn finish_earlier(&mut self, task: Option<&Owner>) -> Result<()> {
        with_thread(|thread| {
            self.in_hand.retain(|(position, owners)| match owners.work(thread, task) {
                Work::GoesOn => true,
                Work::Done => false,
                Work::Failed => {
                    self.held.insert(*position);
                    if self.has_cursor {
                        tracing::warn!(
                            "a thread or a task failed, or was cancelled, while it worked on a journal's entry: \
                             the cursor stays at position {position} until that entry is finished"
                        );
                    }
                    false
                }
            });
        });
        self.move_cursor()
    }

    /// For the end of a `with` block: finishes only the entries of this thread and task, and of those that have returned.
    pub fn finish_own(&mut self, task: Option<&Owner>) -> Result<()> {
        with_thread(|thread| {
            self.in_hand
                .retain(|(_, owners)| !owners.include(thread, task) && !owners.have_returned());
        });
        self.move_cursor()
    }

    /// Returns false if the entry is finished already.
    pub fn hold(&mut self, position: u64) -> bool {
        if let Some(at) = self.in_hand.iter().position(|(other, _)| *other == position) {
            self.in_hand.remove(at);
            self.held.insert(position);
        }
        self.held.contains(&position)
    }

    pub fn finish(&mut self, position: u64) -> Result<()> {
        self.in_hand.retain(|(other, _)| *other != position);
        self.held.remove(&position);
        self.move_cursor()
    }

    fn move_cursor(&mut self) -> Result<()> {
        if !self.has_cursor {
            return Ok(());
        }
        let first_in_hand = self.in_hand.first().map(|(position, _)| position);
        let first_unfinished = first_in_hand.into_iter().chain(self.held.first()).min();
        self.reader.finish_before(first_unfinished.copied().unwrap_or(self.reader.position()))
    }
}
