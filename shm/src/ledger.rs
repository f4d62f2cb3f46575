//! How a borrower tells a lender what became of its loans: a queue that cannot fill.
//!
//! # Who touches what
//!
//! Any thread of the borrower appends an **entry**, with one store, at a position that it takes
//! from a private counter. The lender reads entries in order, and writes only **`wanted`**.
//!
//! A loan has at most two entries, a mark and a return, and the lender uses its number again only
//! after reading the return. With room for two entries a loan, none is overwritten unread, so the
//! borrower never looks how far the lender has come and never waits.
//!
//! A borrower that is killed between taking a position and storing there leaves a gap. Entries
//! bear their position, so [`Lender::drain`] finds those behind it.

use std::mem::offset_of;

use crossbeam_utils::CachePadded;

use crate::atomic::AtomicU64;
use crate::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::preamble::{self, Preamble};
use crate::{Corrupt, Segment};

const MAGIC: [u8; 8] = *b"nw-loan\0";

#[repr(C)]
struct Control {
    preamble: CachePadded<Preamble>,
    /// `wanted`, from the lender: how often it has asked to be told of the next return.
    /// Then `leaving`, from the borrower: not zero if it may go on reading after it hangs up.
    signals: CachePadded<[u64; 2]>,
}

const WANTED: usize = offset_of!(Control, signals);
const LEAVING: usize = WANTED + 8;

/// The bytes of a ledger's segment that come before its entries.
pub const CONTROL_BYTES: usize = size_of::<Control>();
const _: () = assert!(WANTED == 128 && CONTROL_BYTES == 256);

/// The size of the segment for a ledger with room for so many loans, a power of two.
pub const fn segment_bytes(loans: usize) -> usize {
    CONTROL_BYTES + 16 * loans
}

#[inline]
fn entries(segment: &Segment) -> u64 {
    (segment.size_bytes() - CONTROL_BYTES) as u64 / 8
}

#[inline]
fn offset(segment: &Segment, position: u64) -> usize {
    CONTROL_BYTES + 8 * (position & (entries(segment) - 1)) as usize
}

/// What a borrower says of a loan. An entry is the low half of its position, then this (2 bits),
/// then the loan's number (30).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    /// It is being lent on, so others may still read it if the borrower dies.
    Marked = 1,
    /// No one reads it any more.
    Returned = 2,
    /// The borrower is done with it, but someone may still be reading.
    Tainted = 3,
}

/// The lender's side of a ledger.
#[derive(Debug)]
pub struct Lender {
    segment: Segment,
    position: u64,
    wanted: u64,
}

impl Lender {
    /// Lays a ledger out in a fresh segment.
    pub fn create(segment: Segment) -> Self {
        preamble::write(&segment, MAGIC);
        Self { segment, position: 0, wanted: 0 }
    }

    /// The next entry, as a loan's number and its news. The number is not checked.
    #[inline]
    pub fn take(&mut self) -> Option<(u32, News)> {
        self.read(self.position).inspect(|_| self.position += 1)
    }

    /// All entries that a dead borrower left, in order.
    pub fn drain(&self) -> impl Iterator<Item = (u32, News)> {
        (self.position..self.position + entries(&self.segment))
            .filter_map(|position| self.read(position))
    }

    #[inline]
    fn read(&self, position: u64) -> Option<(u32, News)> {
        // Acquire: the borrower's reads of a blob come before our next writes to it.
        let word = self.segment.word(offset(&self.segment, position)).load(Acquire);
        let news = match word as u32 >> 30 {
            0 => return None,
            1 => News::Marked,
            2 => News::Returned,
            _ => News::Tainted,
        };
        (word >> 32 == position & u64::from(u32::MAX)).then_some((word as u32 & !(3 << 30), news))
    }

    /// Asks to be told of the next return. It is a hint: one that races with this may go untold.
    pub fn ask(&mut self) {
        self.wanted += 1;
        // Relaxed: it publishes nothing.
        self.segment.word(WANTED).store(self.wanted, Relaxed);
    }

    /// Whether a borrower that has hung up can be believed to read nothing any more.
    pub fn is_closed_for_good(&self) -> bool {
        // Relaxed: the word was stored before the system call that hung up.
        self.segment.word(LEAVING).load(Relaxed) == 0
            && preamble::check(&self.segment, MAGIC).is_ok()
    }
}

/// The borrower's side of a ledger, for all its threads.
#[derive(Debug)]
pub struct Borrower {
    segment: Segment,
    position: AtomicU64,
    /// The last `wanted` for which the lender was told.
    answered: AtomicU64,
}

impl Borrower {
    /// Opens the ledger that a peer laid out in `segment`.
    pub fn open(segment: Segment) -> Result<Self, Corrupt> {
        preamble::check(&segment, MAGIC)?;
        Ok(Self { segment, position: AtomicU64::new(0), answered: AtomicU64::new(0) })
    }

    /// Appends an entry.
    #[inline]
    pub fn tell(&self, loan: u32, news: News) {
        // Relaxed: positions need only differ, and follow the order in which calls happen.
        let position = self.position.fetch_add(1, Relaxed);
        let word = position << 32 | (news as u64) << 30 | u64::from(loan & !(3 << 30));
        // Release: pairs with `Lender::read`.
        self.segment.word(offset(&self.segment, position)).store(word, Release);
    }

    /// Has this core start taking the line of the next entry from the lender's.
    #[inline]
    pub fn prefetch(&self) {
        // Relaxed: only a hint.
        self.segment.prefetch_to_write(offset(&self.segment, self.position.load(Relaxed)));
    }

    /// Whether the lender wants to be woken; true once for each time it asked.
    #[inline]
    pub fn owes_wake_up(&self) -> bool {
        // Relaxed, all three: only a hint.
        let wanted = self.segment.word(WANTED).load(Relaxed);
        wanted != self.answered.load(Relaxed) && self.answered.swap(wanted, Relaxed) != wanted
    }

    /// Says that the coming hang-up is no death, so loans still out may still be read.
    pub fn leave(&self) {
        // Relaxed: the system call that hangs up comes after it.
        self.segment.word(LEAVING).store(1, Relaxed);
    }
}
