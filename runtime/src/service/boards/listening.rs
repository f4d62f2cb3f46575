//! What the listeners of one process share for a board: a word, a posting, and the items as they were last read.

use foldhash::{HashMap, HashSet};

use super::pages::Word;
use super::{Called, State};
use crate::Result;
use crate::control::KnownItems;
use crate::rendezvous::{Board, Kind, Posting, PostingCache, Subject, posting};
use crate::service::Process;
use crate::types::reference::ProcessId;

/// All that listens to one board here.
pub(super) struct Listening {
    pub(super) word: Word,
    /// By the listener's number. One that polls has nothing here.
    pub(super) listeners: HashMap<u64, Option<Called>>,
    pub(super) known: KnownItems,
    cache: PostingCache,
    /// The word's value before the items were last read.
    seen: Option<u64>,
    /// Whether an item may have been deleted with the rendezvous before it was ever read here, and is not back yet.
    pub(super) may_lack_items: bool,
    /// The word's value when the listeners were last called.
    pub(super) value_at_call: u64,
}

impl Listening {
    fn new(word: Word) -> Self {
        Self {
            word,
            listeners: HashMap::default(),
            known: KnownItems::default(),
            cache: PostingCache::default(),
            seen: None,
            // Until the first look, all items are news that a deletion may have hidden.
            may_lack_items: true,
            value_at_call: 0,
        }
    }
}

impl State {
    /// Panics unless the board has a listener.
    pub(super) fn listening(&mut self, board: Board) -> &mut Listening {
        self.listenings.get_mut(&board).expect("the board has a listener")
    }

    /// Whether this process follows a board, and so knows its items even if they have been deleted.
    pub(super) fn has_read(&self, board: Board) -> bool {
        self.listenings.get(&board).is_some_and(|listening| listening.seen.is_some())
    }

    /// Whether a board that has a listener may have changed since it was last read.
    pub(super) fn has_news(&self, board: Board) -> bool {
        let listening = &self.listenings[&board];
        listening.seen != Some(self.pages.value(listening.word))
    }

    /// After a deletion: news that is still unread may be of an item that has gone.
    pub(super) fn note_deletion(&mut self) {
        for listening in self.listenings.values_mut() {
            listening.may_lack_items |= listening.seen != Some(self.pages.value(listening.word));
        }
    }
}

impl Process {
    /// Gives the board's word. For the first listener, posts where that word is.
    pub(super) fn add_listener(
        &self,
        state: &mut State,
        board: Board,
        number: u64,
    ) -> Result<Word> {
        if !state.listenings.contains_key(&board) {
            if board != Board::PATTERNS && state.pages.are_full() {
                self.add_page(state)?;
            }
            let word = state.pages.take_word(board);
            self.post_word(state, board, word).inspect_err(|_| state.pages.free_word(word))?;
            state.listenings.insert(board, Listening::new(word));
        }
        let listening = state.listening(board);
        listening.listeners.insert(number, None);
        Ok(listening.word)
    }

    /// Gives the listener's callback, which must not be dropped under the lock.
    pub(super) fn remove_listener(
        &self,
        state: &mut State,
        board: Board,
        number: u64,
    ) -> Option<Called> {
        let Listening { listeners, word, .. } = state.listening(board);
        let (called, word) = (listeners.remove(&number), *word);
        if listeners.is_empty() {
            state.listenings.remove(&board);
            state.pages.free_word(word);
            self.take_down(state, (0, board, Kind::Listener));
        }
        called.flatten()
    }

    fn add_page(&self, state: &mut State) -> Result<()> {
        state.pages.add(self.id)?;
        if state.listenings.contains_key(&Board::PATTERNS) {
            self.post_word(state, Board::PATTERNS, Word::Patterns)
                .inspect_err(|_| state.pages.remove_last())?;
            // A subscriber that has read the earlier posting may yet tell only the earlier pages. Its pattern is on the
            // board by now, so reading that again finds it.
            state.listening(Board::PATTERNS).seen = Some(!state.pages.value(Word::Patterns));
        }
        Ok(())
    }

    fn post_word(&self, state: &mut State, board: Board, word: Word) -> Result<()> {
        let body = posting::encode(&state.pages.places(word));
        self.put_up(state, (0, board, Kind::Listener), body)
    }

    /// Reads a board if it may have changed. Returns false if there was no need.
    pub(super) fn update_items(&self, state: &mut State, board: Board) -> Result<bool> {
        let State { listenings, pages, restored, .. } = state;
        let listening = listenings.get_mut(&board).expect("the board has a listener");
        let seen = pages.value(listening.word);
        if listening.seen == Some(seen) && !listening.may_lack_items {
            return Ok(false);
        }
        let still_lacks_items = listening.may_lack_items
            && self.rendezvous.is_awaited(Subject::Board(board, Kind::Item));
        let awaited = self.awaited_owners(board, listening.known.items());
        let found =
            self.rendezvous.items(board, &mut listening.cache, |owner| self.is_connected(owner))?;
        let is_restoring = restored.is_some()
            || !self.rendezvous.has_posting(board, Kind::Listener, self.owner(0));
        let can_withdraw = |owner| {
            !is_restoring
                && !awaited.contains(&owner)
                && self.rendezvous.is_registered(owner).unwrap_or(true)
        };
        // Connecting to each owner has its hang-up bring the news of its death.
        listening.known.update(found, can_withdraw, |owner| self.may_live(owner));
        listening.seen = Some(seen);
        // Asked after the reading, so that a deletion during it counts too.
        listening.may_lack_items = still_lacks_items || !self.rendezvous.is_in_present_generation();
        Ok(true)
    }

    /// Which of the processes that had these items have yet to put them back after a deletion.
    fn awaited_owners(&self, board: Board, items: &[Posting]) -> HashSet<ProcessId> {
        if items.is_empty() || !self.rendezvous.is_awaited(Subject::Board(board, Kind::Item)) {
            return HashSet::default();
        }
        let owners = items.iter().map(|item| item.owner.process);
        owners.filter(|&owner| self.rendezvous.is_awaited(Subject::Process(owner))).collect()
    }

    /// Whether an open connection shows that a process lives, which is quicker than a look at its lock.
    fn is_connected(&self, id: ProcessId) -> bool {
        let route = self.routes.lock().get(&id).cloned();
        route.is_some_and(|peer| !peer.has_hung_up())
    }

    /// Connects to a process. Returns false if it is gone.
    fn may_live(&self, id: ProcessId) -> bool {
        !matches!(self.route_to(id), Ok(None)) || self.rendezvous.is_alive(id).unwrap_or(true)
    }
}
