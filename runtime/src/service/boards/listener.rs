//! Following a board's items.

use std::sync::Arc;

use foldhash::HashSet;
use nearwire_shm::news::{self, News};

use super::{Callback, Called, Listening, State};
use crate::rendezvous::{Board, Kind, Posting, Subject, posting};
use crate::service::{Membership, Process};
use crate::types::reference::ProcessId;
use crate::types::warn;
use crate::{Error, Placement, Result, numa};

/// Follows a board's items.
pub(crate) struct Listener {
    membership: Arc<Membership>,
    news: Arc<News>,
    board: Board,
    /// The index of the board's word in `news`, and the same word counted through all pages.
    index: usize,
    word: usize,
    number: u64,
    /// The word's value before the last read.
    seen: u64,
}

impl Listener {
    /// Fails if the board may lack an item, because the rendezvous was deleted under a process that is stopped.
    pub(crate) fn new(membership: &Arc<Membership>, board: Board) -> Result<Self> {
        let process = membership.process()?;
        let knows_items = process.boards.state.lock().has_read(board);
        if !knows_items && !process.wait_for_return(Subject::Board(board, Kind::Item))? {
            return Err(process.rendezvous.not_restored());
        }
        Self::without_waiting(membership, board)
    }

    /// As [`new`](Self::new), for a listener to which an item may as well come late.
    pub(crate) fn without_waiting(membership: &Arc<Membership>, board: Board) -> Result<Self> {
        let process = membership.process()?;
        process.register()?;
        let number = process.next_number();
        let mut state = process.boards.state.lock();
        let word = match state.words.get(&board) {
            Some(&word) => word,
            None => process.start_listening(&mut state, board)?,
        };
        state.listenings[word].listeners.insert(number, None);
        let (news, index) = (state.pages[word / news::WORDS].clone(), word % news::WORDS);
        let seen = !news.word(index);
        Ok(Self { membership: membership.clone(), news, board, index, word, number, seen })
    }

    /// Has `callback` called soon after each change.
    pub(crate) fn set_callback(&self, callback: Option<Callback>) {
        self.set_called(callback.map(|callback| Called {
            callback,
            is_due: true,
            is_prompt: true,
        }));
    }

    /// Has `callback` called at the tick after a change, which may be one call for many changes.
    pub(crate) fn set_tick_callback(&self, callback: Callback) {
        self.set_called(Some(Called { callback, is_due: false, is_prompt: false }));
    }

    fn set_called(&self, called: Option<Called>) {
        let mut state = self.membership.process.boards.state.lock();
        state.listenings[self.word].listeners.insert(self.number, called);
    }

    /// Has the callback called at the next tick, even with no news.
    pub(crate) fn call_at_tick(&self) {
        let mut state = self.membership.process.boards.state.lock();
        if let Some(called) = state.called(self.word, self.number) {
            called.is_due = true;
        }
    }

    /// Has the callback called when `other` takes descriptors out of its socket, if that is before the next tick.
    pub(crate) fn call_when_socket_has_room(&self, other: ProcessId) {
        let mut awaiting = self.membership.process.boards.awaiting_socket.lock();
        awaiting.entry(other).or_default().insert((self.word, self.number));
    }

    /// A function that has this listener find news, for any thread.
    pub(crate) fn nudger(&self) -> impl Fn() + Send + Sync + use<> {
        let (news, index) = (self.news.clone(), self.index);
        move || news.change(index)
    }

    pub(crate) fn check_origin(&self) -> Result<()> {
        self.membership.process().map(drop)
    }

    /// Whether the items may have changed since the last read.
    #[inline(always)]
    pub(crate) fn has_news(&self) -> bool {
        self.news.word(self.index) != self.seen
    }

    /// Has it find news, whether or not the items have changed.
    pub(crate) fn expect_news(&mut self) {
        self.seen = !self.news.word(self.index);
    }

    /// The items, as far as they are known now.
    pub(crate) fn read(&mut self) -> Result<Arc<[Posting]>> {
        Ok(self.look()?.items)
    }

    /// As [`read`](Self::read), but there is still news afterwards if a deletion may have hidden an item.
    pub(crate) fn read_for_now(&mut self) -> Result<Arc<[Posting]>> {
        let Look { items, may_lack_items } = self.look()?;
        if may_lack_items {
            self.expect_news();
        }
        Ok(items)
    }

    /// As [`read`](Self::read), but waits for any item that was deleted with the rendezvous before it could be read.
    pub(crate) fn read_all(&mut self) -> Result<Arc<[Posting]>> {
        loop {
            let Look { items, may_lack_items } = self.look()?;
            if !may_lack_items {
                return Ok(items);
            }
            self.expect_news();
            let process = self.membership.process()?;
            let error = match process.wait_for_return(Subject::Board(self.board, Kind::Item)) {
                Ok(true) => continue,
                Ok(false) => process.rendezvous.not_restored(),
                Err(error) => error,
            };
            // The subscribers that are known must not be held up for good.
            warn(format_args!("a new subscriber may miss messages: {error}"));
            let listening = &mut process.boards.state.lock().listenings[self.word];
            listening.may_lack_items = false;
        }
    }

    /// Reads the board if it may have changed. Listeners of one process share the work.
    fn look(&mut self) -> Result<Look> {
        let process = self.membership.process()?;
        let State { listenings, restored, .. } = &mut *process.boards.state.lock();
        let (listening, seen) = (&mut listenings[self.word], self.news.word(self.index));
        if listening.seen != Some(seen) || listening.may_lack_items {
            let still_lacks_items = listening.may_lack_items
                && process.rendezvous.is_awaited(Subject::Board(self.board, Kind::Item));
            let awaited = process.awaited_owners(self.board, listening.known.items());
            let found = process.rendezvous.postings(self.board, Kind::Item)?;
            let is_restoring = restored.is_some()
                || !process.rendezvous.has_posting(self.board, Kind::Listener, process.owner(0));
            let can_withdraw = |owner| {
                !is_restoring
                    && !awaited.contains(&owner)
                    && process.rendezvous.is_registered(owner).unwrap_or(true)
            };
            // Connecting to each owner has its hang-up bring the news of its death.
            listening.known.update(found, can_withdraw, |owner| process.may_live(owner));
            listening.seen = Some(seen);
            // Asked after the reading, so that a deletion during it counts too.
            listening.may_lack_items =
                still_lacks_items || !process.rendezvous.is_in_present_generation();
        }
        self.seen = seen;
        Ok(Look {
            items: listening.known.items().clone(),
            may_lack_items: listening.may_lack_items,
        })
    }
}

struct Look {
    items: Arc<[Posting]>,
    may_lack_items: bool,
}

impl Drop for Listener {
    fn drop(&mut self) {
        let Ok(process) = self.membership.process() else {
            return;
        };
        let mut state = process.boards.state.lock();
        let listeners = &mut state.listenings[self.word].listeners;
        let callback = listeners.remove(&self.number);
        if listeners.is_empty() {
            state.listenings.remove(self.word);
            state.words.remove(&self.board);
            process.take_down(&mut state, (0, self.board, Kind::Listener));
        }
        drop(state);
        drop(callback);
    }
}

impl Process {
    /// Which of the processes that had these items have yet to put them back after a deletion.
    fn awaited_owners(&self, board: Board, items: &[Posting]) -> HashSet<ProcessId> {
        if items.is_empty() || !self.rendezvous.is_awaited(Subject::Board(board, Kind::Item)) {
            return HashSet::default();
        }
        let owners = items.iter().map(|item| item.owner.process);
        owners.filter(|&owner| self.rendezvous.is_awaited(Subject::Process(owner))).collect()
    }

    /// Connects to a process. Returns false if it is gone.
    fn may_live(&self, id: ProcessId) -> bool {
        !matches!(self.route_to(id), Ok(None)) || self.rendezvous.is_alive(id).unwrap_or(true)
    }

    /// Gives a board a word, and posts where that word is.
    fn start_listening(&self, state: &mut State, board: Board) -> Result<usize> {
        let word = state.listenings.vacant_key();
        if word / news::WORDS == state.pages.len() {
            let placement = Placement::Preferred(numa::current_node());
            let page = News::create(self.id.into_bytes(), placement)
                .map_err(|error| Error::segment("listening for changes", error))?;
            state.pages.push(Arc::new(page));
        }
        let whereabouts = state.pages[word / news::WORDS].whereabouts();
        let body = posting::encode(&(whereabouts, word % news::WORDS));
        self.put_up(state, (0, board, Kind::Listener), body)?;
        state.words.insert(board, word);
        // Until the first look, all items are news that a deletion may have hidden.
        Ok(state.listenings.insert(Listening { may_lack_items: true, ..Listening::default() }))
    }
}
