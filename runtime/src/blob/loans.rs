//! The blobs that a process has lent, to all its peers.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::account::Account;
use super::attachments::Handle;
use super::hold::Source;
use crate::control::BlobRecord;
use crate::service::{Outlet, Peer};
use crate::{Blob, Result};

/// How many blobs are taken back under one hold of the lock.
const REAPED_AT_ONCE: usize = 256;

/// A recall goes along so many forwarders, and from each at most once in so long. Both bound it
/// where blobs are forwarded in circles. Whom it misses finds the returns at its next sweep.
const RECALL_HOPS: u8 = 16;
const RECALL_INTERVAL: Duration = Duration::from_micros(250);

#[derive(Debug, Default)]
pub(crate) struct Loans(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// By the peer's number.
    accounts: HashMap<u64, Account>,
    /// The peers that may have loans out.
    listed: Vec<u64>,
    last_recall: Option<Instant>,
}

thread_local! {
    /// Where blobs wait for the lock to be released. It is kept only for its allocation.
    static BACK: Cell<Vec<Blob>> = const { Cell::new(Vec::new()) };
}

impl Loans {
    /// Runs `work`, and then drops the blobs that it took back.
    #[inline]
    fn settle<T>(&self, work: impl FnOnce(&mut State, &mut Vec<Blob>) -> T) -> T {
        let mut back = BACK.try_with(Cell::take).unwrap_or_default();
        let outcome = work(&mut self.0.lock(), &mut back);
        back.clear();
        if back.capacity() <= REAPED_AT_ONCE {
            let _ = BACK.try_with(|kept| kept.set(back));
        }
        outcome
    }

    /// Promises `count` loans to the next message on a ring. Returns false if the peer's socket
    /// cannot take a ledger for them just now, or the ring has ended.
    #[inline]
    pub(crate) fn reserve(&self, outlet: &Outlet, count: usize) -> Result<bool> {
        self.settle(|state, back| {
            // A ring ends before its loans are settled, so none is made after that.
            if outlet.end().is_some() {
                return Ok(false);
            }
            let peer = &outlet.peer;
            let account =
                state.accounts.entry(peer.number).or_insert_with(|| Account::new(peer.clone()));
            if !account.has_room(count) {
                account.reap(back, usize::MAX);
                while !account.has_room(count) {
                    if !account.grow()? {
                        return Ok(false);
                    }
                }
            }
            account.reserved += count;
            Ok(true)
        })
    }

    /// Gives up loans that were promised to a message.
    pub(crate) fn cancel(&self, outlet: &Outlet, count: usize) {
        if let Some(account) = self.0.lock().accounts.get_mut(&outlet.peer.number) {
            account.reserved -= count;
        }
    }

    /// Makes the loans that were promised to a message, and adds their handles.
    #[inline]
    pub(crate) fn lend(
        &self,
        outlet: &Outlet,
        sequence: u64,
        blobs: &mut Vec<Blob>,
        handles: &mut Vec<Handle>,
    ) {
        let mut is_own = true;
        for blob in &*blobs {
            if let Source::Lender(debt) = &blob.hold.source {
                debt.mark();
            }
            is_own &= matches!(blob.hold.source, Source::Pool(..));
        }
        self.settle(|State { accounts, listed, .. }, back| {
            let mut account = accounts.get_mut(&outlet.peer.number);
            if let Some(account) = &mut account {
                account.reserved -= blobs.len();
                if !std::mem::replace(&mut account.is_listed, true) {
                    listed.push(outlet.peer.number);
                }
            }
            let mut account = account.filter(|_| outlet.end().is_none());
            for blob in blobs.drain(..) {
                let lent = match &mut account {
                    Some(account) => account.lend(blob, outlet.ring, sequence),
                    None => Err(blob),
                };
                // The ring has ended, or a ledger was damaged. A handle to no region lends nothing.
                handles.push(lent.unwrap_or_else(|blob| {
                    back.push(blob);
                    Handle::default()
                }));
            }
        });
        // A pool reaps when it needs a block. Other blobs have only this moment.
        if !is_own {
            self.reap();
        }
    }

    /// Makes loans of pooled blobs that were not promised, and adds their handles. Returns false, having done
    /// nothing, if the peer's ledgers have no room for them or the ring has ended.
    #[inline(always)]
    pub(crate) fn lend_at_once(
        &self,
        outlet: &Outlet,
        sequence: u64,
        blobs: &[Blob],
        handles: &mut Vec<Handle>,
    ) -> bool {
        let State { accounts, listed, .. } = &mut *self.0.lock();
        let account = accounts.get_mut(&outlet.peer.number);
        // A ring ends before its loans are settled, so none is made after that.
        let Some(account) =
            account.filter(|account| account.has_room(blobs.len()) && outlet.end().is_none())
        else {
            return false;
        };
        if !std::mem::replace(&mut account.is_listed, true) {
            listed.push(outlet.peer.number);
        }
        for blob in blobs {
            handles.push(account.lend(blob.clone(), outlet.ring, sequence).expect("it has room"));
        }
        true
    }

    /// Drops the blobs that have been handed back.
    #[inline]
    pub(crate) fn reap(&self) {
        while self.settle(|State { accounts, listed, .. }, back| {
            listed.retain(|peer| {
                accounts.get_mut(peer).is_some_and(|account| {
                    account.reap(back, REAPED_AT_ONCE);
                    account.is_listed = account.expects_news();
                    account.is_listed
                })
            });
            // A forwarded blob may be handed back to this process itself.
            back.len() >= REAPED_AT_ONCE || back.iter().any(|blob| blob.hold.is_lent_by_self())
        }) {}
    }

    /// Has borrowers wake this process at their next return, and idle forwarders look for theirs.
    pub(crate) fn recall(&self) {
        self.pass_recall(RECALL_HOPS);
    }

    pub(crate) fn pass_recall(&self, hops: u8) {
        let mut state = self.0.lock();
        let is_due =
            hops > 0 && state.last_recall.is_none_or(|last| last.elapsed() >= RECALL_INTERVAL);
        let mut forwarders = Vec::new();
        for account in state.accounts.values_mut().filter(|account| account.is_listed) {
            if account.ask() && is_due {
                forwarders.push(account.peer.clone());
            }
        }
        if !forwarders.is_empty() {
            state.last_recall = Some(Instant::now());
        }
        drop(state);
        for peer in forwarders {
            peer.post(BlobRecord::Recall { hops: hops.min(RECALL_HOPS) - 1 }.into(), None);
        }
        // What came back before the borrowers saw the request wakes no one.
        self.reap();
    }

    /// As [`Account::close_ring`].
    pub(crate) fn close_ring(&self, peer: &Peer, ring: u64, taken: Option<u64>) {
        self.settle(|state, back| {
            if let Some(account) = state.accounts.get_mut(&peer.number) {
                account.reap(back, usize::MAX);
                account.close_ring(ring, taken, back);
            }
        });
    }

    /// As [`Account::revoke`].
    pub(crate) fn revoke(&self, outlet: &Outlet, sequence: u64) {
        self.settle(|state, back| {
            if let Some(account) = state.accounts.get_mut(&outlet.peer.number) {
                account.revoke(outlet.ring, sequence, back);
            }
        });
    }

    /// Whether a ring has loans out for two messages or more, and of more bytes than this.
    pub(crate) fn exceed(&self, outlet: &Outlet, most_bytes: usize) -> bool {
        self.settle(|state, back| {
            state.accounts.get_mut(&outlet.peer.number).is_some_and(|account| {
                account.reap(back, usize::MAX);
                let (mut first, mut is_several, mut total_bytes) = (None, false, 0_usize);
                for (sequence, bytes) in account.lent_by(outlet.ring) {
                    is_several |= *first.get_or_insert(sequence) != sequence;
                    total_bytes = total_bytes.saturating_add(bytes);
                }
                is_several && total_bytes > most_bytes
            })
        })
    }

    /// Ends the loans to a peer whose rings have all ended.
    pub(crate) fn close_account(&self, peer: &Arc<Peer>, has_hung_up: bool) {
        self.settle(|state, back| {
            if let Some(account) = state.accounts.remove(&peer.number) {
                account.close(has_hung_up, back);
            }
        });
    }

    /// Ends all loans, as this process leaves.
    pub(crate) fn close(&self) {
        self.settle(|state, back| {
            for (_, account) in state.accounts.drain() {
                account.close(false, back);
            }
        });
    }

    /// The size of the loans that are out, by the ring that carried them.
    pub(crate) fn bytes_by_ring(&self) -> HashMap<u64, u64> {
        let mut sums = HashMap::default();
        for (ring, bytes) in self.0.lock().accounts.values().flat_map(Account::lent) {
            *sums.entry(ring).or_default() += bytes as u64;
        }
        sums
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().accounts.values().flat_map(Account::lent).count()
    }
}
