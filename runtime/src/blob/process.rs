//! The blobs of one process, and their part in the control plane.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::{Debts, Loans, Pins, Requirements, Store};
use crate::control::{BlobRecord, Record};
use crate::service::{Endpoint, Layer, Parting, Peer, Process, Trouble};
use crate::types::Callbacks;
use crate::{Blob, BlobMut, Result};

#[derive(Debug)]
pub(crate) struct Blobs {
    pub(crate) store: Arc<Store>,
    pub(crate) loans: Loans,
    pub(crate) pins: Arc<Pins>,
    /// Kept here so that the service thread never drops it.
    pub(crate) callbacks: Arc<Callbacks>,
}

impl Blobs {
    pub(crate) fn new() -> Self {
        Self {
            store: Store::new(),
            loans: Loans::default(),
            pins: Arc::default(),
            callbacks: Callbacks::get(),
        }
    }

    /// Readies the block for the next blob like these, which have just been sent. Their receiver is at work
    /// meanwhile, so doing this now often delays nothing, unlike doing it in the next allocation.
    #[inline]
    pub(crate) fn stock_up_after(&self, blobs: &[Blob]) {
        if !self.store.has_recent() {
            self.loans.reap();
        }
        if let [blob] = blobs {
            self.store.stock_up(blob);
        }
    }

    /// Gives nothing if the budget is used up for now, having asked borrowers to wake `waiter`.
    #[inline]
    pub(crate) fn try_allocate(
        &self,
        process: &Process,
        requirements: Requirements,
        size_bytes: usize,
        waiter: &Arc<Endpoint>,
    ) -> Result<Option<BlobMut>> {
        if self.store.look_ahead()
            && let Some(blob) = self.store.take_recent(requirements, size_bytes)
        {
            return Ok(Some(blob));
        }
        // A borrower may have handed a fitting block back.
        self.loans.reap();
        if let Some(blob) = self.store.take_recent(requirements, size_bytes) {
            return Ok(Some(blob));
        }
        let report = |miss: &str| {
            process.report(&waiter.reference, Trouble::Placement, format_args!("{miss}"))
        };
        let blob = self.store.cut(requirements, size_bytes, Some(waiter), report)?;
        if blob.is_none() {
            self.loans.recall();
        }
        Ok(blob)
    }
}

impl Layer for Blobs {
    fn take_record(
        &self,
        _: &Process,
        from: &Arc<Peer>,
        record: &Record,
        fd: Option<&Arc<OwnedFd>>,
    ) -> Result<bool, &'static str> {
        let Record::Blob(record) = record else {
            return Ok(false);
        };
        let debts = || from.data().map(|data| Debts::of(from, &data));
        let fd = || fd.expect("a record that needs a descriptor has one").clone();
        match *record {
            BlobRecord::Region { region, ref outline } => {
                debts()?.add_region(region, outline.clone(), &self.store)?
            }
            BlobRecord::Part { region } => debts()?.add_part(region, fd(), &self.store)?,
            BlobRecord::Forget { region } => debts()?.forget(region),
            BlobRecord::Ledger { number } => debts()?.add_ledger(number, fd())?,
            BlobRecord::Recall { hops } => self.loans.pass_recall(hops),
            BlobRecord::Returned => self.loans.reap(),
        }
        Ok(true)
    }

    fn look_ahead(&self, from: &Arc<Peer>, record: &Record) {
        if let (&Record::Blob(BlobRecord::Forget { region }), Ok(data)) = (record, from.data()) {
            Debts::of(from, &data).forget_whole(region);
        }
    }

    fn ring_closed(&self, peer: &Peer, ring: u64, taken: Option<u64>) {
        self.loans.close_ring(peer, ring, taken);
    }

    fn connection_ended(&self, peer: &Arc<Peer>, parting: Parting) {
        match parting {
            Parting::Refused => self.loans.close_account(peer, false),
            Parting::HungUp => self.loans.close_account(peer, true),
            Parting::Leaving => {
                if let Ok(data) = peer.data() {
                    Debts::of(peer, &data).leave();
                }
            }
        }
    }

    fn tick(&self, _: &Process) {
        self.pins.tick();
        self.loans.reap();
        self.callbacks.check();
    }

    fn sweep(&self) {
        self.store.sweep();
    }

    fn leave(&self) {
        self.loans.close();
        self.store.close();
    }
}
