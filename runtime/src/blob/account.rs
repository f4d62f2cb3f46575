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
use crate::types::{queueing_warnings, warn};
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
    /// By number. A ledger that the peer has damaged leaves nothing here.
    ledgers: Vec<Option<OpenLedger>>,
    /// The next ledger, which the socket could not take yet.
    unsent: Option<(Lender, Arc<OwnedFd>)>,
    /// Loans that are promised to messages not yet committed.
    pub(super) reserved: usize,
    /// Whether the account is in the list of those whose ledgers are read.
    pub(super) is_listed: bool,
}

/// A ledger, with the loans that are to come back through it.
#[derive(Debug)]
struct OpenLedger {
    lender: Lender,
    capacity: usize,
    /// Indexed by the loan's number.
    loans: Slab<Loan>,
}

#[derive(Debug)]
struct Loan {
    /// Gone once the loan is written off. Its number stays taken, since the peer may yet hand it back.
    blob: Option<Blob>,
    /// The ring and the number of the message that carries the loan.
    ring: u64,
    sequence: u64,
    /// Whether the borrower has said that it lends the blob on.
    is_marked: bool,
}

impl Loan {
    /// Gives up on the loan: taints its blob, and takes that out.
    fn write_off(&mut self) -> Option<Blob> {
        let blob = self.blob.take()?;
        blob.hold.taint();
        Some(blob)
    }
}

impl Account {
    pub(super) fn new(peer: Arc<Peer>) -> Self {
        Self { peer, ledgers: Vec::new(), unsent: None, reserved: 0, is_listed: false }
    }

    fn ledgers_mut(&mut self) -> impl Iterator<Item = &mut OpenLedger> {
        self.ledgers.iter_mut().flatten()
    }

    fn loans(&self) -> impl Iterator<Item = &Loan> {
        self.ledgers.iter().flatten().flat_map(|ledger| &ledger.loans).map(|(_, loan)| loan)
    }

    /// The ring and the size of each loan that is out and not written off.
    pub(super) fn lent(&self) -> impl Iterator<Item = (u64, usize)> {
        self.loans().filter_map(|loan| Some((loan.ring, loan.blob.as_ref()?.len())))
    }

    #[inline]
    pub(super) fn has_loans(&self) -> bool {
        self.ledgers.iter().flatten().any(|ledger| !ledger.loans.is_empty())
    }

    /// Whether the ledgers can take `count` more loans, besides those that are promised.
    #[inline]
    pub(super) fn has_room(&self, count: usize) -> bool {
        let free: usize =
            self.ledgers.iter().flatten().map(|ledger| ledger.capacity - ledger.loans.len()).sum();
        self.reserved + count <= free
    }

    /// Puts the account in the list of those whose ledgers are read, unless it is there.
    #[inline(always)]
    pub(super) fn add_to_list(&mut self, listed: &mut Vec<u64>) {
        if !self.is_listed {
            self.is_listed = true;
            listed.push(self.peer.number);
        }
    }

    /// Opens a further ledger. Returns false if the socket cannot take it just now.
    pub(super) fn grow(&mut self) -> Result<bool> {
        let number = self.ledgers.len();
        if number == LEDGERS {
            return Err(Error::blob(format!(
                "{MAX_LOANS} at most can be lent to one process: have it drop some"
            )));
        }
        let (lender, fd) = match self.unsent.take() {
            Some(unsent) => unsent,
            None => {
                let placement = Placement::Preferred(numa::current_node());
                Segment::create(c"nearwire-ledger", ledger_bytes(number), placement, false)
                    .map(|(segment, fd)| (Lender::create(segment), fd))
                    .map_err(|error| Error::segment("lending a blob", error))?
            }
        };
        if !self.peer.hand_over(BlobRecord::Ledger { number: number as u8 }.into(), Some(&fd))? {
            self.unsent = Some((lender, fd));
            return Ok(false);
        }
        self.ledgers.push(Some(OpenLedger {
            lender,
            capacity: capacity(number),
            loans: Slab::new(),
        }));
        Ok(true)
    }

    /// Gives the blob back if there is no room for the loan.
    #[inline]
    pub(super) fn lend(&mut self, blob: Blob, ring: u64, sequence: u64) -> Result<Handle, Blob> {
        let with_room = self.ledgers.iter_mut().enumerate().find_map(|(number, ledger)| {
            Some((number, ledger.as_mut().filter(|ledger| ledger.loans.len() < ledger.capacity)?))
        });
        let Some((number, ledger)) = with_room else {
            return Err(blob);
        };
        let region = blob.hold.region().number;
        let range = blob.offset()..blob.offset() + blob.len();
        let handle =
            Handle::new(region, range, number, ledger.loans.vacant_key(), blob.hold.is_urgent());
        ledger.loans.insert(Loan { blob: Some(blob), ring, sequence, is_marked: false });
        Ok(handle)
    }

    /// Reads the ledgers, until they have no more news or `returned` has `limit` blobs.
    #[inline]
    pub(super) fn reap(&mut self, returned: &mut Vec<Blob>, limit: usize) {
        for place in &mut self.ledgers {
            while let Some(ledger) = place.as_mut().filter(|ledger| !ledger.loans.is_empty())
                && returned.len() < limit
                && let Some(entry) = ledger.lender.take()
            {
                if !ledger.apply(entry, returned) {
                    returned
                        .extend(ledger.loans.iter_mut().filter_map(|(_, loan)| loan.write_off()));
                    *place = None;
                    queueing_warnings(|| {
                        warn(format_args!("retired blob memory: a peer has damaged its ledger"))
                    });
                }
            }
        }
    }

    /// Asks the peer to wake this process at its next return.
    pub(super) fn ask_for_wake_up(&mut self) {
        for ledger in self.ledgers_mut() {
            ledger.lender.ask();
        }
    }

    /// Whether the peer has lent any of these blobs on.
    pub(super) fn is_forwarder(&self) -> bool {
        self.loans().any(|loan| loan.is_marked)
    }

    /// Takes back the loans that a closed ring carried after the message numbered `taken`, the last that was
    /// read. A broken ring has no such number, and all its loans are written off.
    pub(super) fn close_ring(&mut self, ring: u64, taken: Option<u64>, returned: &mut Vec<Blob>) {
        for ledger in self.ledgers_mut() {
            ledger.loans.retain(|_, loan| match taken {
                _ if loan.ring != ring => true,
                Some(taken) if loan.sequence <= taken => true,
                Some(_) => {
                    returned.extend(loan.blob.take());
                    false
                }
                None => {
                    returned.extend(loan.write_off());
                    true
                }
            });
        }
    }

    /// Takes back what one message carried, which will never be read.
    pub(super) fn revoke(&mut self, ring: u64, sequence: u64, returned: &mut Vec<Blob>) {
        for ledger in self.ledgers_mut() {
            ledger.loans.retain(|_, loan| {
                let is_revoked = loan.ring == ring && loan.sequence == sequence;
                if is_revoked {
                    returned.extend(loan.blob.take());
                }
                !is_revoked
            });
        }
    }

    /// The ring and the message of each loan that is out and not written off.
    pub(super) fn messages(&self) -> impl Iterator<Item = (u64, u64)> {
        self.loans().filter(|loan| loan.blob.is_some()).map(|loan| (loan.ring, loan.sequence))
    }

    /// Ends every loan. Those that a dead borrower had not lent on are simply back.
    pub(super) fn close(self, has_hung_up: bool, returned: &mut Vec<Blob>) {
        for mut ledger in self.ledgers.into_iter().flatten() {
            let is_dead = has_hung_up && ledger.lender.is_closed_for_good();
            let entries: Vec<_> = ledger.lender.drain().collect();
            let is_sound = entries.into_iter().all(|entry| ledger.apply(entry, returned));
            for mut loan in ledger.loans.drain() {
                let has_no_reader = is_dead && is_sound && !loan.is_marked;
                returned.extend(if has_no_reader { loan.blob } else { loan.write_off() });
            }
        }
    }
}

impl OpenLedger {
    /// Applies one entry of the ledger. Returns false for an entry that no sound borrower would give.
    #[inline]
    fn apply(&mut self, (number, news): (u32, News), returned: &mut Vec<Blob>) -> bool {
        let Some(loan) = self.loans.get_mut(number as usize) else {
            return false;
        };
        match news {
            News::Marked if loan.is_marked => return false,
            News::Marked => {
                loan.is_marked = true;
                return true;
            }
            News::Returned => returned.extend(loan.blob.take()),
            News::Tainted => returned.extend(loan.write_off()),
        }
        self.loans.remove(number as usize);
        true
    }
}
