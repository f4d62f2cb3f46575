//! The blobs that a process has lent, to all its peers.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::account::Account;
use super::attachments::Handle;
use super::hold::Source;
use crate::control::BlobRecord;
use crate::service::{Outlet, Peer};
use crate::{Blob, Result};

/// How many blobs are taken back under one hold of the lock.
const REAPED_AT_ONCE: usize = 256;

/// A recall asks forwarders to read their own ledgers. It passes through so many at most, and each process
/// sends one at most once in this interval. Both bound a recall where blobs are forwarded in circles. A
/// process that the recall misses finds its returns at its next tick.
const RECALL_HOPS: u8 = 16;
const RECALL_INTERVAL: Duration = Duration::from_micros(250);

#[derive(Debug, Default)]
pub(crate) struct Loans(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// By the peer's number.
    accounts: HashMap<u64, Account>,
    /// The numbers of the peers that may have loans out. Only their ledgers are read.
    listed: Vec<u64>,
    last_recall: Option<Instant>,
}

thread_local! {
    /// Where returned blobs wait until the lock is released. The vector is kept only for its allocation.
    static RETURNED: Cell<Vec<Blob>> = const { Cell::new(Vec::new()) };
}

impl State {
    /// Takes back up to [`REAPED_AT_ONCE`] blobs, and unlists the accounts that have no loan left.
    #[inline(always)]
    fn read_ledgers(&mut self, returned: &mut Vec<Blob>) {
        self.listed.retain(|peer| {
            let Some(account) = self.accounts.get_mut(peer) else {
                return false;
            };
            account.reap(returned, REAPED_AT_ONCE);
            account.is_listed = account.has_loans();
            account.is_listed
        });
    }
}

impl Loans {
    /// Runs `work` under the lock. The blobs that `work` adds to the vector are dropped after the lock.
    #[inline]
    fn with_state<T>(&self, work: impl FnOnce(&mut State, &mut Vec<Blob>) -> T) -> T {
        let mut returned = RETURNED.try_with(Cell::take).unwrap_or_default();
        let outcome = work(&mut self.0.lock(), &mut returned);
        returned.clear();
        if returned.capacity() <= REAPED_AT_ONCE {
            let _ = RETURNED.try_with(|kept| kept.set(returned));
        }
        outcome
    }

    /// Promises `count` loans to the next message on a ring. Returns false if the peer's socket
    /// cannot take a ledger for them just now, or the ring has ended.
    #[inline]
    pub(crate) fn reserve(&self, outlet: &Outlet, count: usize) -> Result<bool> {
        self.with_state(|state, returned| {
            // A ring ends before its loans are taken back, so this check keeps a later loan from being lost.
            if outlet.end().is_some() {
                return Ok(false);
            }
            let peer = &outlet.peer;
            let account =
                state.accounts.entry(peer.number).or_insert_with(|| Account::new(peer.clone()));
            if !account.has_room(count) {
                account.reap(returned, usize::MAX);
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
        let mut are_all_pooled = true;
        for blob in &*blobs {
            if let Source::Lender(debt) = &blob.hold.source {
                debt.mark();
            }
            are_all_pooled &= blob.is_pooled();
        }
        self.with_state(|State { accounts, listed, .. }, returned| {
            let mut account = accounts.get_mut(&outlet.peer.number);
            if let Some(account) = &mut account {
                account.reserved -= blobs.len();
                account.add_to_list(listed);
            }
            let mut account = account.filter(|_| outlet.end().is_none());
            for blob in blobs.drain(..) {
                let lent = match &mut account {
                    Some(account) => account.lend(blob, outlet.ring, sequence),
                    None => Err(blob),
                };
                match lent {
                    Ok(handle) => handles.push(handle),
                    // The ring has ended, or a ledger was damaged. A handle to no region lends nothing.
                    Err(blob) => {
                        returned.push(blob);
                        handles.push(Handle::default());
                    }
                }
            }
        });
        // A pool reads the ledgers when it needs a block. For other blobs, this is the time to read them.
        if !are_all_pooled {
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
        // As in `reserve`, no loan is made once the ring has ended.
        let Some(account) =
            account.filter(|account| account.has_room(blobs.len()) && outlet.end().is_none())
        else {
            return false;
        };
        account.add_to_list(listed);
        for blob in blobs {
            handles.push(
                account.lend(blob.clone(), outlet.ring, sequence).expect("the account has room"),
            );
        }
        true
    }

    /// Reads the ledgers, and drops the blobs that have been handed back.
    #[inline]
    pub(crate) fn reap(&self) {
        loop {
            let may_have_more = self.with_state(|state, returned| {
                state.read_ledgers(returned);
                // Dropping a forwarded blob may hand it back to this process itself.
                returned.len() >= REAPED_AT_ONCE
                    || returned.iter().any(|blob| blob.hold.is_lent_by_self())
            });
            if !may_have_more {
                return;
            }
        }
    }

    /// Has borrowers wake this process at their next return, and idle forwarders look for theirs.
    pub(crate) fn recall(&self) {
        self.pass_recall(RECALL_HOPS);
    }

    /// As [`recall`](Self::recall), for a recall that may pass through `hops` more forwarders.
    pub(crate) fn pass_recall(&self, hops: u8) {
        let mut state = self.0.lock();
        let is_due =
            hops > 0 && state.last_recall.is_none_or(|last| last.elapsed() >= RECALL_INTERVAL);
        let mut forwarders = Vec::new();
        for account in state.accounts.values_mut().filter(|account| account.is_listed) {
            account.ask_for_wake_up();
            if is_due && account.is_forwarder() {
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
        self.with_state(|state, returned| {
            if let Some(account) = state.accounts.get_mut(&peer.number) {
                account.reap(returned, usize::MAX);
                account.close_ring(ring, taken, returned);
            }
        });
    }

    /// As [`Account::revoke`].
    pub(crate) fn revoke(&self, outlet: &Outlet, sequence: u64) {
        self.with_state(|state, returned| {
            if let Some(account) = state.accounts.get_mut(&outlet.peer.number) {
                account.revoke(outlet.ring, sequence, returned);
            }
        });
    }

    /// As [`revoke`](Self::revoke), for a message that is given by the numbers of its peer, its ring and itself. The
    /// caller drops what is `returned`.
    pub(super) fn revoke_into(
        &self,
        (peer, ring, sequence): (u64, u64, u64),
        returned: &mut Vec<Blob>,
    ) {
        if let Some(account) = self.0.lock().accounts.get_mut(&peer) {
            account.revoke(ring, sequence, returned);
        }
    }

    /// Adds the messages whose loans a peer has not handed back, each as for [`revoke_into`](Self::revoke_into). The
    /// caller drops what is `returned`.
    pub(super) fn list_messages(
        &self,
        peer: u64,
        messages: &mut HashSet<(u64, u64, u64)>,
        returned: &mut Vec<Blob>,
    ) {
        if let Some(account) = self.0.lock().accounts.get_mut(&peer) {
            account.reap(returned, usize::MAX);
            messages.extend(account.messages().map(|(ring, sequence)| (peer, ring, sequence)));
        }
    }

    /// Ends the loans to a peer whose rings have all ended.
    pub(crate) fn close_account(&self, peer: &Arc<Peer>, has_hung_up: bool) {
        self.with_state(|state, returned| {
            if let Some(account) = state.accounts.remove(&peer.number) {
                account.close(has_hung_up, returned);
            }
        });
    }

    /// Ends all loans, as this process leaves.
    pub(crate) fn close(&self) {
        self.with_state(|state, returned| {
            for (_, account) in state.accounts.drain() {
                account.close(false, returned);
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
