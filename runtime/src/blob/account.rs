//! The loans to one peer. This is book-keeping alone: what comes back is handed to the caller.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use nearwire_shm::Segment;
use nearwire_shm::ledger::{self, Lender, News};
use slab::Slab;

use super::attachments::{Handle, LEDGERS};
use crate::control::BlobRecord;
use crate::limits::MAX_LOANS;
use crate::service::Peer;
use crate::types::warn;
use crate::{Blob, Error, Placement, Result, numa};

/// How many loans a peer's ledger with this number holds.
const fn capacity(number: usize) -> usize {
    256 << number
}

pub(super) const fn ledger_bytes(number: usize) -> usize {
    ledger::segment_bytes(capacity(number))
}

#[derive(Debug)]
pub(super) struct Account {
    pub(super) peer: Arc<Peer>,
    /// By their ledger's number. One that is empty was damaged.
    books: Vec<Option<Book>>,
    /// The next ledger, which the socket could not take yet.
    unsent: Option<(Lender, Arc<OwnedFd>)>,
    /// Loans that are promised to messages not yet committed.
    pub(super) reserved: usize,
    /// Whether it is in the list of those that are reaped.
    pub(super) is_listed: bool,
}

#[derive(Debug)]
struct Book {
    ledger: Lender,
    capacity: usize,
    loans: Slab<Loan>,
}

#[derive(Debug)]
struct Loan {
    /// Gone once it is written off. The number stays taken, since it may yet be handed back.
    blob: Option<Blob>,
    /// The message that carries it.
    ring: u64,
    sequence: u64,
    is_marked: bool,
}

impl Loan {
    fn write_off(&mut self) -> Option<Blob> {
        let blob = self.blob.take()?;
        blob.hold.taint();
        Some(blob)
    }
}

impl Account {
    pub(super) fn new(peer: Arc<Peer>) -> Self {
        Self { peer, books: Vec::new(), unsent: None, reserved: 0, is_listed: false }
    }

    fn books(&mut self) -> impl Iterator<Item = &mut Book> {
        self.books.iter_mut().flatten()
    }

    /// The ring and the size of each loan that is out and not written off.
    pub(super) fn lent(&self) -> impl Iterator<Item = (u64, usize)> {
        let loans = self.books.iter().flatten().flat_map(|book| &book.loans);
        loans.filter_map(|(_, loan)| Some((loan.ring, loan.blob.as_ref()?.len())))
    }

    #[inline]
    pub(super) fn expects_news(&self) -> bool {
        self.books.iter().flatten().any(|book| !book.loans.is_empty())
    }

    #[inline]
    pub(super) fn has_room(&self, count: usize) -> bool {
        let free: usize =
            self.books.iter().flatten().map(|book| book.capacity - book.loans.len()).sum();
        self.reserved + count <= free
    }

    /// Opens a further ledger. Returns false if the socket cannot take it just now.
    pub(super) fn grow(&mut self) -> Result<bool> {
        let number = self.books.len();
        if number == LEDGERS {
            return Err(Error::blob(format!(
                "{MAX_LOANS} at most can be lent to one process: have it drop some"
            )));
        }
        let (ledger, fd) = match self.unsent.take() {
            Some(unsent) => unsent,
            None => {
                let placement = Placement::Preferred(numa::current_node());
                Segment::create(c"nearwire-ledger", ledger_bytes(number), placement, false)
                    .map(|(segment, fd)| (Lender::create(segment), Arc::new(fd)))
                    .map_err(|error| Error::segment("lending a blob", error))?
            }
        };
        if !self.peer.hand_over(BlobRecord::Ledger { number: number as u8 }.into(), Some(&fd))? {
            self.unsent = Some((ledger, fd));
            return Ok(false);
        }
        self.books.push(Some(Book { ledger, capacity: capacity(number), loans: Slab::new() }));
        Ok(true)
    }

    /// Gives the blob back if there is no room for the loan.
    #[inline]
    pub(super) fn lend(&mut self, blob: Blob, ring: u64, sequence: u64) -> Result<Handle, Blob> {
        let mut books = self.books.iter_mut().enumerate();
        let Some((ledger, book)) = books.find_map(|(number, book)| {
            Some((number, book.as_mut().filter(|book| book.loans.len() < book.capacity)?))
        }) else {
            return Err(blob);
        };
        let (range, loan) = ((blob.offset(), blob.len()), (ledger, book.loans.vacant_key()));
        let handle = Handle::new(blob.hold.region().number, range, loan, blob.hold.is_urgent());
        book.loans.insert(Loan { blob: Some(blob), ring, sequence, is_marked: false });
        Ok(handle)
    }

    /// Reads the ledgers, until they have no more news or `back` has `limit` blobs.
    #[inline]
    pub(super) fn reap(&mut self, back: &mut Vec<Blob>, limit: usize) {
        for place in &mut self.books {
            while let Some(book) = place.as_mut().filter(|book| !book.loans.is_empty())
                && back.len() < limit
                && let Some(entry) = book.ledger.take()
            {
                if !book.apply(entry, back) {
                    back.extend(book.loans.iter_mut().filter_map(|(_, loan)| loan.write_off()));
                    *place = None;
                    warn(format_args!("retired blob memory: a peer has damaged its ledger"));
                }
            }
        }
    }

    /// Asks to be told of the next return, and says whether any loan has been lent on.
    pub(super) fn ask(&mut self) -> bool {
        for book in self.books() {
            book.ledger.ask();
        }
        self.books().any(|book| book.loans.iter().any(|(_, loan)| loan.is_marked))
    }

    /// Takes back what a closed ring carried after the message `taken`. Of a broken ring, all is
    /// written off.
    pub(super) fn close_ring(&mut self, ring: u64, taken: Option<u64>, back: &mut Vec<Blob>) {
        for book in self.books() {
            book.loans.retain(|_, loan| {
                let is_unread =
                    loan.ring == ring && taken.is_some_and(|taken| loan.sequence > taken);
                if is_unread {
                    back.extend(loan.blob.take());
                } else if loan.ring == ring && taken.is_none() {
                    back.extend(loan.write_off());
                }
                !is_unread
            });
        }
    }

    /// Takes back what one message carried, which will never be read.
    pub(super) fn revoke(&mut self, ring: u64, sequence: u64, back: &mut Vec<Blob>) {
        for book in self.books() {
            book.loans.retain(|_, loan| {
                let is_its = (loan.ring, loan.sequence) == (ring, sequence);
                back.extend(loan.blob.take_if(|_| is_its));
                !is_its
            });
        }
    }

    /// The sequence number and size of each loan that a ring has out.
    pub(super) fn lent_by(&self, ring: u64) -> impl Iterator<Item = (u64, usize)> {
        let loans = self
            .books
            .iter()
            .flatten()
            .flat_map(|book| &book.loans)
            .filter(move |(_, loan)| loan.ring == ring);
        loans.filter_map(|(_, loan)| Some((loan.sequence, loan.blob.as_ref()?.len())))
    }

    /// Ends every loan. Those that a dead borrower had not lent on are simply back.
    pub(super) fn close(self, has_hung_up: bool, back: &mut Vec<Blob>) {
        for mut book in self.books.into_iter().flatten() {
            let is_dead = has_hung_up && book.ledger.is_closed_for_good();
            let entries: Vec<_> = book.ledger.drain().collect();
            let is_sound = entries.into_iter().all(|entry| book.apply(entry, back));
            back.extend(book.loans.drain().filter_map(|mut loan| {
                match is_dead && is_sound && !loan.is_marked {
                    true => loan.blob,
                    false => loan.write_off(),
                }
            }));
        }
    }
}

impl Book {
    /// Returns false for news that no sound borrower would give.
    #[inline]
    fn apply(&mut self, (number, news): (u32, News), back: &mut Vec<Blob>) -> bool {
        let Some(loan) = self.loans.get_mut(number as usize) else {
            return false;
        };
        match news {
            News::Marked => return !std::mem::replace(&mut loan.is_marked, true),
            News::Returned => back.extend(loan.blob.take()),
            News::Tainted => back.extend(loan.write_off()),
        }
        self.loans.remove(number as usize);
        true
    }
}
