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
use super::hold::{Hold, Source};
use super::region::Region;
use crate::control::{BlobRecord, Outline};
use crate::limits::MAX_PAYLOAD_BYTES;
use crate::service::{Peer, PeerData};
use crate::{Blob, Error, Release};

/// It lasts while the connection does, or a ring from it is unread.
#[derive(Debug)]
pub(crate) struct Debts {
    peer: Weak<Peer>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// By the peer's number for them.
    regions: HashMap<u64, Arc<Region>>,
    /// Those whose descriptors are still coming.
    partial: HashMap<u64, (Outline, Vec<Arc<OwnedFd>>)>,
    /// By number. Each is mapped on first use, when a failure has someone to go to.
    ledgers: Vec<Result<Arc<Ledger>, Arc<OwnedFd>>>,
}

#[derive(Debug)]
struct Ledger {
    borrower: Borrower,
    peer: Weak<Peer>,
    is_local: bool,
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
    mark: Once,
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

    pub(crate) fn add_region(&self, region: u64, outline: Outline) -> Result<(), &'static str> {
        let mut state = self.state.lock();
        if state.regions.contains_key(&region) || state.partial.contains_key(&region) {
            return Err("it gave two regions one number");
        }
        state.gather(region, (outline, Vec::new()));
        Ok(())
    }

    pub(crate) fn add_part(&self, region: u64, fd: Arc<OwnedFd>) -> Result<(), &'static str> {
        let mut state = self.state.lock();
        let mut partial =
            state.partial.remove(&region).ok_or("it sent a descriptor for no region")?;
        partial.1.push(fd);
        state.gather(region, partial);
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
        ledgers.push(Err(fd));
        Ok(())
    }

    /// Tells the peer that this process will hang up and live on.
    pub(crate) fn leave(&self) {
        for ledger in self.state.lock().ledgers.iter().flatten() {
            ledger.borrower.leave();
        }
    }

    /// Adds the handles in the blob that holds a spilled message, and gives the payload's length.
    pub(crate) fn unspill(&self, handles: &mut Vec<Handle>) -> Result<usize, Unready> {
        let [handle] = handles[..] else {
            return Err("its payload is not one blob".into());
        };
        let region = self.state.lock().region(&handle)?.clone();
        // Or the failure to map it would pass for a shortage of ours.
        if region.outline.size_bytes > 2 * MAX_PAYLOAD_BYTES {
            return Err("its payload is in an impossibly large segment".into());
        }
        let view = region.view()?.filter(|view| !view.is_device());
        let view = view.ok_or("its payload is not in sealed memory")?;
        Ok(attachments::read(view.bytes(handle.range()), handles)?)
    }

    /// Takes all the loans, or none.
    #[inline]
    pub(crate) fn take(&self, handles: &[Handle], blobs: &mut Vec<Blob>) -> Result<(), Unready> {
        let mut state = self.state.lock();
        // The first is checked below, before anything is taken.
        for handle in handles.iter().skip(1) {
            state.region(handle)?;
            state.ledger(handle, &self.peer)?;
        }
        for handle in handles {
            let region = state.region(handle)?;
            region.prefetch(handle.range().start);
            let region = region.clone();
            let ledger = state.ledger(handle, &self.peer)?;
            ledger.borrower.prefetch();
            let hold = Hold::new(region, Source::Lender(Debt::new(ledger.clone(), handle)));
            blobs.push(Blob::new(hold, handle.range()));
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
    fn gather(&mut self, region: u64, (outline, descriptors): (Outline, Vec<Arc<OwnedFd>>)) {
        if descriptors.len() == outline.descriptors {
            self.regions.insert(region, Region::new(outline, descriptors));
        } else {
            self.partial.insert(region, (outline, descriptors));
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
        Ok(region)
    }

    #[inline]
    fn ledger(&mut self, handle: &Handle, peer: &Weak<Peer>) -> Result<&Arc<Ledger>, Unready> {
        let Some(place) = self.ledgers.get_mut(handle.ledger()) else {
            return Err(Unready::Unknown);
        };
        if let Err(fd) = place {
            let segment = Segment::open(fd.as_fd(), ledger_bytes(handle.ledger()))?;
            let borrower = Borrower::open(segment).map_err(nearwire_shm::Error::from)?;
            let is_local = peer.upgrade().is_some_and(|peer| peer.is_local());
            *place = Ok(Arc::new(Ledger {
                borrower,
                peer: peer.clone(),
                is_local,
                is_first: handle.ledger() == 0,
            }));
        }
        Ok(place.as_ref().expect("it was just opened"))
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
        drop(LAST_LEDGER.try_with(Cell::take));
        let Ledger { borrower, peer, is_first, .. } = &*self.ledger;
        borrower.tell(
            self.loan,
            if release == Release::Tainted { News::Tainted } else { News::Returned },
        );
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
