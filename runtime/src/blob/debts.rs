//! What a process knows of one peer's regions, and how it hands that peer's blobs back.

use std::cell::Cell;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use nearwire_shm::Segment;
use nearwire_shm::ledger::{Borrower, News};
use parking_lot::{Mutex, Once};

use super::account::ledger_bytes;
use super::attachments::{self, Handle, LEDGERS};
use super::crowding::{self, Cost, SharedRegion};
use super::hold::{Hold, Source};
use super::region::Region;
use super::store::Store;
use crate::control::{BlobRecord, Outline};
use crate::limits::MAX_PAYLOAD_BYTES;
use crate::service::{Peer, PeerData};
use crate::{Blob, Error, Release};

/// What this process has from one peer. It lasts while the connection does, or a ring from the peer is unread.
#[derive(Debug)]
pub(crate) struct Debts {
    peer: Weak<Peer>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// By the number that the peer gave each region.
    regions: HashMap<u64, SharedRegion>,
    /// The regions whose descriptors are still coming.
    partial: HashMap<u64, PartialRegion>,
    /// By number.
    ledgers: Vec<LedgerSlot>,
}

#[derive(Debug)]
struct PartialRegion {
    outline: Outline,
    descriptors: Vec<Arc<OwnedFd>>,
}

/// A ledger is mapped on first use, when there is a receiver to report a failure to.
#[derive(Debug)]
enum LedgerSlot {
    Unmapped(Arc<OwnedFd>),
    Mapped(Arc<Ledger>),
}

#[derive(Debug)]
struct Ledger {
    borrower: Borrower,
    peer: Weak<Peer>,
    /// Whether the peer is this process itself.
    is_local: bool,
    /// Whether this is the peer's first ledger, which is the smallest.
    is_first: bool,
}

thread_local! {
    /// The small ledger that this thread wrote to last. Letting go of it at once would take a locked
    /// instruction, which waits until the entry's line has come from the lender's core.
    static LAST_LEDGER: Cell<Option<Arc<Ledger>>> = const { Cell::new(None) };
}

/// One loan from the peer.
pub(super) struct Debt {
    ledger: Arc<Ledger>,
    loan: u32,
    /// Tells the lender, once, that the blob is lent on.
    mark: Once,
    /// Whether the lender wants to be woken when the blob is handed back.
    pub(super) is_urgent: bool,
}

/// Why a message's blobs cannot be had.
#[derive(Debug)]
pub(crate) enum Unready {
    /// A region or a ledger is unknown. Its record may still be in the socket.
    Unknown,
    /// This process is short of something. Nothing has been taken.
    Short(Error),
    /// The peer is at fault.
    Unsound(Box<str>),
}

impl From<nearwire_shm::Error> for Unready {
    fn from(error: nearwire_shm::Error) -> Self {
        match Error::segment("receiving a blob", error) {
            error if error.is_shortage() => Self::Short(error),
            error => Self::Unsound(error.to_string().into()),
        }
    }
}

impl From<&str> for Unready {
    fn from(cause: &str) -> Self {
        Self::Unsound(cause.into())
    }
}

impl Debts {
    /// Our debts to a peer, which are kept in that peer's `data`.
    pub(crate) fn of(peer: &Arc<Peer>, data: &PeerData) -> Arc<Self> {
        data.get_or_init(|| Self { peer: Arc::downgrade(peer), state: Mutex::default() })
    }

    pub(crate) fn add_region(
        &self,
        region: u64,
        outline: Outline,
        store: &Arc<Store>,
    ) -> Result<(), &'static str> {
        let mut state = self.state.lock();
        if state.regions.contains_key(&region) || state.partial.contains_key(&region) {
            return Err("it gave two regions one number");
        }
        state.insert(region, PartialRegion { outline, descriptors: Vec::new() }, store);
        Ok(())
    }

    /// Adds the next descriptor of a region.
    pub(crate) fn add_part(
        &self,
        region: u64,
        fd: Arc<OwnedFd>,
        store: &Arc<Store>,
    ) -> Result<(), &'static str> {
        let mut state = self.state.lock();
        let mut partial =
            state.partial.remove(&region).ok_or("it sent a descriptor for no region")?;
        partial.descriptors.push(fd);
        state.insert(region, partial, store);
        Ok(())
    }

    pub(crate) fn forget(&self, region: u64) {
        self.state.lock().partial.remove(&region);
        self.forget_whole(region);
    }

    /// Forgets a region unless some of its descriptors are still to come.
    pub(crate) fn forget_whole(&self, region: u64) {
        let _gone = self.state.lock().regions.remove(&region);
    }

    pub(crate) fn add_ledger(&self, number: u8, fd: Arc<OwnedFd>) -> Result<(), &'static str> {
        let ledgers = &mut self.state.lock().ledgers;
        if usize::from(number) != ledgers.len() || ledgers.len() == LEDGERS {
            return Err("it sent a ledger out of turn");
        }
        ledgers.push(LedgerSlot::Unmapped(fd));
        Ok(())
    }

    /// Tells the peer that this process will hang up and live on.
    pub(crate) fn leave(&self) {
        for slot in &self.state.lock().ledgers {
            if let LedgerSlot::Mapped(ledger) = slot {
                ledger.borrower.leave();
            }
        }
    }

    /// For a spilled message, whose one handle names the blob with its body: adds the handles that the body
    /// lists, and gives the payload's length.
    pub(crate) fn unspill(&self, handles: &mut Vec<Handle>) -> Result<usize, Unready> {
        let [handle] = handles[..] else {
            return Err("its payload is not one blob".into());
        };
        let region = self.state.lock().region(&handle)?.clone();
        // Without this check, the failure to map a huge region would pass for a shortage in this process.
        if region.outline.size_bytes > 2 * MAX_PAYLOAD_BYTES {
            return Err("its payload is in an impossibly large segment".into());
        }
        let view = region.view()?.filter(|view| !view.is_device());
        let view = view.ok_or("its payload is not in sealed memory")?;
        Ok(attachments::read(view.bytes(handle.range()), handles)?)
    }

    /// Takes all the loans, or none. `is_spilled` says that the first is the message's payload.
    #[inline]
    pub(crate) fn take(
        &self,
        handles: &[Handle],
        is_spilled: bool,
        blobs: &mut Vec<Blob>,
    ) -> Result<(), Unready> {
        let mut state = self.state.lock();
        // The first handle is checked below, before anything is taken.
        for handle in handles.iter().skip(1) {
            state.region(handle)?;
            state.ledger(handle, &self.peer)?;
        }
        let mut may_copy = false;
        for handle in handles {
            let region = state.region(handle)?;
            may_copy |= region.cost.as_ref().is_some_and(Cost::may_copy);
            region.prefetch(handle.range().start);
            let region = region.clone();
            let ledger = state.ledger(handle, &self.peer)?;
            ledger.borrower.prefetch();
            let hold = Hold::new(region, Source::Lender(Debt::new(ledger.clone(), handle)));
            blobs.push(Blob::new(hold, handle.range()));
        }
        drop(state);
        if may_copy {
            for blob in blobs.iter_mut().skip(is_spilled.into()) {
                crowding::copy_if_crowded(blob);
            }
        }
        Ok(())
    }

    /// Hands back the loans of a message that will not be delivered.
    pub(crate) fn decline(&self, handles: &[Handle]) {
        // Region 0 stands for no loan.
        for handle in handles.iter().filter(|handle| handle.region != 0) {
            let ledger = self.state.lock().ledger(handle, &self.peer).cloned();
            if let Ok(ledger) = ledger {
                Debt::new(ledger, handle).hand_back(Release::Returned);
            }
        }
    }
}

impl State {
    /// Files a region as whole or as partial, by whether all its descriptors have come.
    fn insert(&mut self, number: u64, region: PartialRegion, store: &Arc<Store>) {
        if region.descriptors.len() == region.outline.descriptors {
            self.regions.insert(number, Region::of_peer(region.outline, region.descriptors, store));
        } else {
            self.partial.insert(number, region);
        }
    }

    #[inline(always)]
    fn region(&self, handle: &Handle) -> Result<&Arc<Region>, Unready> {
        let Some(region) = self.regions.get(&handle.region) else {
            return Err(Unready::Unknown);
        };
        let (range, size_bytes) = (handle.range(), region.outline.size_bytes);
        if range.end > size_bytes {
            return Err(outside(range, size_bytes));
        }
        Ok(&region.0)
    }

    #[inline]
    fn ledger(&mut self, handle: &Handle, peer: &Weak<Peer>) -> Result<&Arc<Ledger>, Unready> {
        let Some(slot) = self.ledgers.get_mut(handle.ledger()) else {
            return Err(Unready::Unknown);
        };
        if let LedgerSlot::Unmapped(fd) = slot {
            *slot = LedgerSlot::Mapped(Arc::new(Ledger::map(fd, handle.ledger(), peer)?));
        }
        match slot {
            LedgerSlot::Mapped(ledger) => Ok(ledger),
            LedgerSlot::Unmapped(_) => unreachable!("the ledger was just mapped"),
        }
    }
}

impl Ledger {
    fn map(fd: &OwnedFd, number: usize, peer: &Weak<Peer>) -> Result<Self, nearwire_shm::Error> {
        let segment = Segment::open(fd.as_fd(), ledger_bytes(number))?;
        let borrower = Borrower::open(segment)?;
        let is_local = peer.upgrade().is_some_and(|peer| peer.is_local());
        Ok(Self { borrower, peer: peer.clone(), is_local, is_first: number == 0 })
    }
}

#[cold]
fn outside(range: std::ops::Range<usize>, size_bytes: usize) -> Unready {
    Unready::Unsound(
        format!("a blob's range {range:?} is outside its segment of {size_bytes} bytes").into(),
    )
}

impl Debt {
    #[inline]
    fn new(ledger: Arc<Ledger>, handle: &Handle) -> Self {
        Self { ledger, loan: handle.loan(), mark: Once::new(), is_urgent: handle.is_urgent() }
    }

    #[inline]
    pub(super) fn is_local(&self) -> bool {
        self.ledger.is_local
    }

    /// Must come before the blob is lent on. No thread returns before the mark is stored.
    #[inline]
    pub(super) fn mark(&self) {
        self.mark.call_once(|| self.ledger.borrower.tell(self.loan, News::Marked));
    }

    #[inline]
    pub(super) fn hand_back(self, release: Release) {
        // The previous ledger is let go of before the write below, whose line it would otherwise wait for.
        let _ = LAST_LEDGER.try_with(|last| last.set(None));
        let Ledger { borrower, peer, is_first, .. } = &*self.ledger;
        let news = match release {
            Release::Returned => News::Returned,
            Release::Tainted => News::Tainted,
        };
        borrower.tell(self.loan, news);
        if (borrower.owes_wake_up() || self.is_urgent)
            && let Some(peer) = peer.upgrade()
        {
            peer.post(BlobRecord::Returned.into(), None);
        }
        if *is_first {
            let _ = LAST_LEDGER.try_with(|last| last.set(Some(self.ledger)));
        }
    }
}
