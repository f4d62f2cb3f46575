//! Calling the listeners in this process that wait for a change, rather than poll.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use super::State;
use crate::control::KnownItems;
use crate::rendezvous::Board;
use crate::service::Process;
use crate::types::reference::ProcessId;

/// Runs on the service thread after a change. It returns false to be called again at the next tick.
pub(crate) type Callback = Arc<dyn Fn() -> bool + Send + Sync>;

/// A listener that wants to be called.
#[derive(Clone)]
pub(super) struct Called {
    pub(super) callback: Callback,
    /// Whether it must be called at the next tick, even with no news.
    pub(super) is_due: bool,
    /// Whether a change has it called at once, rather than at the next tick.
    pub(super) is_prompt: bool,
}

impl State {
    pub(super) fn called(&mut self, board: Board, number: u64) -> Option<&mut Called> {
        self.listenings.get_mut(&board)?.listeners.get_mut(&number)?.as_mut()
    }

    /// If a board's word has changed since the last look, makes its listeners due. Gives those that are due.
    fn due_listeners(&mut self, board: Board) -> impl Iterator<Item = (u64, &mut Called)> {
        let pages = &self.pages;
        self.listenings.get_mut(&board).into_iter().flat_map(move |listening| {
            let value = pages.value(listening.word);
            let has_news = mem::replace(&mut listening.value_at_call, value) != value;
            listening.listeners.iter_mut().filter_map(move |(&number, called)| {
                let called = called.as_mut()?;
                called.is_due |= has_news;
                called.is_due.then_some((number, called))
            })
        })
    }
}

impl Process {
    pub(super) fn callback_of(&self, board: Board, number: u64) -> Option<Callback> {
        Some(self.boards.state.lock().called(board, number)?.callback.clone())
    }

    /// Has our listeners find news, and calls those that want it.
    pub(in crate::service) fn note_change(&self, board: Board) {
        let mut state = self.boards.state.lock();
        if state.listenings.contains_key(&board) {
            self.change_word(&mut state, board);
        }
    }

    fn change_word(&self, state: &mut State, board: Board) {
        state.pages.change(state.listenings[&board].word);
        if state.changed.is_empty() {
            self.after_sockets(Self::call_prompt_listeners);
        }
        state.changed.insert(board);
    }

    fn call_prompt_listeners(&self) {
        let mut state = self.boards.state.lock();
        let mut chosen = Vec::new();
        for board in mem::take(&mut state.changed) {
            let prompt = state.due_listeners(board).filter(|(_, called)| called.is_prompt);
            chosen.extend(prompt.map(|(number, _)| (board, number)));
        }
        drop(state);
        self.call_listeners(chosen);
    }

    /// Calls those whose word has changed since their last call, and those that asked to be.
    pub(super) fn call_due_listeners(&self) {
        // Those that still need room in a socket ask again.
        self.boards.awaiting_socket.lock().clear();
        let mut state = self.boards.state.lock();
        let boards: Vec<Board> = state.listenings.keys().copied().collect();
        let mut chosen = Vec::new();
        for board in boards {
            chosen.extend(state.due_listeners(board).map(|(number, _)| (board, number)));
        }
        drop(state);
        self.call_listeners(chosen);
    }

    /// Calls some of the listeners that wait for room in the socket to `other`, which has taken `count` descriptors.
    pub(in crate::service) fn note_room_in_socket(&self, other: ProcessId, count: u32) {
        let mut awaiting = self.boards.awaiting_socket.lock();
        let Some(listeners) = awaiting.get_mut(&other) else {
            return;
        };
        // Twice as many as there is room for, because some may need no descriptor after all.
        let chosen: Vec<_> =
            std::iter::from_fn(|| listeners.pop_first()).take(2 * count as usize).collect();
        if listeners.is_empty() {
            awaiting.remove(&other);
        }
        self.after_sockets(|process| process.call_listeners(chosen));
    }

    /// Calls listeners, given by their board and number, with no lock held.
    fn call_listeners(&self, chosen: Vec<(Board, u64)>) {
        for (board, number) in chosen {
            let mut state = self.boards.state.lock();
            let Some(called) = state.called(board, number) else {
                continue;
            };
            called.is_due = false;
            let callback = called.callback.clone();
            drop(state);
            if !callback()
                && let Some(called) = self.boards.state.lock().called(board, number)
            {
                called.is_due = true;
            }
        }
    }

    /// Drops a dead process's items from what our listeners read. A process that `is_lost` may be back.
    pub(in crate::service) fn drop_items_of(&self, process: ProcessId, is_lost: bool) {
        self.revise_items(|known| known.note_hang_up(process, is_lost, Instant::now()));
    }

    /// Has the listeners of each board find news for which `revise` returns true.
    pub(super) fn revise_items(&self, revise: impl Fn(&mut KnownItems) -> bool) {
        let mut state = self.boards.state.lock();
        let mut boards = Vec::new();
        for (&board, listening) in &mut state.listenings {
            if revise(&mut listening.known) {
                boards.push(board);
            }
        }
        for board in boards {
            self.change_word(&mut state, board);
        }
    }
}
