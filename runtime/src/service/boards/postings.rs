//! This process's own postings: making them, withdrawing them, and putting them back after a deletion.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use foldhash::HashSet;

use super::State;
use crate::Result;
use crate::control::RESTORING;
use crate::rendezvous::{Board, Kind, NameOrItem, Subject};
use crate::service::Process;
use crate::types::reference::Incarnation;

impl Process {
    pub(super) fn owner(&self, worker: u64) -> Incarnation {
        Incarnation { process: self.id, worker }
    }

    pub(super) fn put_up(
        &self,
        state: &mut State,
        key: (u64, Board, Kind),
        body: Vec<u8>,
    ) -> Result<()> {
        self.rendezvous.post(key.1, key.2, self.owner(key.0), &body)?;
        state.postings.insert(key, body);
        self.boards.has_posted.store(true, Relaxed);
        Ok(())
    }

    pub(super) fn take_down(&self, state: &mut State, key: (u64, Board, Kind)) -> bool {
        let was_there = state.postings.remove(&key).is_some();
        if was_there {
            self.rendezvous.remove_posting(key.1, key.2, self.owner(key.0));
            if key.2 == Kind::Item {
                self.rendezvous.note_withdrawal(NameOrItem::Item(key.1, self.owner(key.0)));
            }
        }
        was_there
    }

    /// Posts an item for a worker, in place of any that it has there. Listeners are yet to be told.
    pub(crate) fn post_item(&self, worker: u64, board: Board, body: Vec<u8>) -> Result<()> {
        self.register()?;
        self.put_up(&mut self.boards.state.lock(), (worker, board, Kind::Item), body)
    }

    /// Replaces a worker's item by what `edit` makes of it, with no other change in between. `None` stands for no
    /// item. Listeners are yet to be told.
    pub(crate) fn edit_item(
        &self,
        worker: u64,
        board: Board,
        edit: impl FnOnce(Option<&[u8]>) -> Result<Option<Vec<u8>>>,
    ) -> Result<()> {
        self.register()?;
        let (mut state, key) = (self.boards.state.lock(), (worker, board, Kind::Item));
        match edit(state.postings.get(&key).map(Vec::as_slice))? {
            Some(body) => self.put_up(&mut state, key, body)?,
            None => _ = self.take_down(&mut state, key),
        }
        Ok(())
    }

    /// Returns false if the worker has no item there.
    pub(crate) fn withdraw_item(&self, worker: u64, board: Board) -> bool {
        let was_there = self.take_down(&mut self.boards.state.lock(), (worker, board, Kind::Item));
        if was_there {
            self.tell_listeners_soon(board);
        }
        was_there
    }

    /// The body of a worker's item on one board.
    pub(crate) fn item(&self, worker: u64, board: Board) -> Option<Vec<u8>> {
        self.boards.state.lock().postings.get(&(worker, board, Kind::Item)).cloned()
    }

    pub(crate) fn items_of(&self, worker: u64) -> Vec<(Board, Vec<u8>)> {
        if !self.boards.has_posted.load(Relaxed) {
            return Vec::new();
        }
        let state = self.boards.state.lock();
        let items = state
            .postings
            .range((worker, Board::FIRST, Kind::Item)..)
            .take_while(|(key, _)| key.0 == worker);
        items.map(|(key, body)| (key.1, body.clone())).collect()
    }

    /// The bodies of all this process's items.
    pub(crate) fn all_items(&self) -> Vec<Vec<u8>> {
        let state = self.boards.state.lock();
        let items = state.postings.iter().filter(|(key, _)| key.2 == Kind::Item);
        items.map(|(_, body)| body.clone()).collect()
    }

    pub(crate) fn withdraw_items_of(&self, worker: u64) {
        for (board, _) in self.items_of(worker) {
            let _ = self.withdraw_item(worker, board);
        }
    }

    /// Looks at one posting, and makes all anew if that is missing or `must_renew`.
    pub(in crate::service) fn tend_boards(&self, must_renew: bool) {
        self.revise_items(|known| known.forget_lost(Instant::now()));
        self.call_due_listeners();
        let mut state = self.boards.state.lock();
        state.looks += 1;
        let next = state.postings.iter().nth(state.looks % state.postings.len().max(1));
        let is_damaged = next.is_some_and(|(&(worker, board, kind), body)| {
            must_renew || !self.rendezvous.is_intact(board, kind, self.owner(worker), body)
        });
        let has_settled =
            state.restored.take_if(|restored| restored.elapsed() >= RESTORING).is_some();
        if is_damaged {
            state.restored = Some(Instant::now());
            for (&(worker, board, kind), body) in &state.postings {
                // A failure is found again at a later look.
                let _ = self.rendezvous.post(board, kind, self.owner(worker), body);
                self.rendezvous.share_board(board);
            }
        }
        drop(state);
        if is_damaged || has_settled {
            self.tell_of_all_postings();
        }
    }

    /// Makes all postings anew after a deletion, and calls `then` with their boards before any other is made.
    pub(in crate::service) fn restore_postings(
        &self,
        then: impl FnOnce(Vec<Subject<'static>>),
    ) -> Result<()> {
        let mut state = self.boards.state.lock();
        state.note_deletion();
        for (&(worker, board, kind), body) in &state.postings {
            self.rendezvous.post(board, kind, self.owner(worker), body)?;
        }
        then(state.postings.keys().map(|&(_, board, kind)| Subject::Board(board, kind)).collect());
        if !state.postings.is_empty() {
            state.restored = Some(Instant::now());
            self.after_sockets(Self::tell_of_all_postings);
        }
        Ok(())
    }

    fn tell_of_all_postings(&self) {
        let boards: HashSet<_> =
            self.boards.state.lock().postings.keys().map(|&(_, board, _)| board).collect();
        for board in boards {
            self.tell_listeners_soon(board);
        }
    }

    /// Takes all postings down, as this process leaves.
    pub(in crate::service) fn close_boards(&self) {
        let mut state = self.boards.state.lock();
        while let Some((&key, _)) = state.postings.first_key_value() {
            self.take_down(&mut state, key);
        }
    }
}
