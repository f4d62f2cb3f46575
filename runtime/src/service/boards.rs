//! This process's postings in the rendezvous, and how those who read a board learn of a change.
//!
//! A listener posts itself and then reads the items. Whoever changes an item then reads the
//! listeners, and changes a word of each one's [news]. So one finds the other. Each board that a process listens to
//! has a word to itself there, so a change costs the same however many other boards the process listens to.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use nearwire_shm::news::{self, News};
use parking_lot::{Condvar, Mutex};
use slab::Slab;
use uuid::Uuid;

use super::{Membership, Process};
use crate::control::{KnownItems, RESTORING, Record};
use crate::rendezvous::{Board, Kind, NameOrItem, Posting, Subject, posting};
use crate::types::reference::{Incarnation, ProcessId};
use crate::types::wait::{Backoff, Deadline};
use crate::types::warn;
use crate::{Error, Placement, Result, numa};

/// Runs on the service thread after a change. It returns false to be called again at the next tick.
pub(crate) type Callback = Arc<dyn Fn() -> bool + Send + Sync>;

#[derive(Default)]
pub(super) struct Boards {
    state: Mutex<State>,
    /// Spares the end of each worker the lock. Relaxed everywhere: a worker's own posts come before
    /// its end.
    has_posted: AtomicBool,
    /// For each process, the listeners to call once its socket has room, by their word and number. No I/O is done
    /// under this lock.
    awaiting_socket: Mutex<HashMap<ProcessId, BTreeSet<(usize, u64)>>>,
    /// The tickets of changes that a process has yet to note. No I/O is done under this lock.
    unnoted: Mutex<HashSet<u64>>,
    noted: Condvar,
}

#[derive(Default)]
struct State {
    /// The body of each, by its owner's number.
    postings: BTreeMap<(u64, Board, Kind), Vec<u8>>,
    /// Indexed by the board's word, counted through all of `pages`.
    listenings: Slab<Listening>,
    words: HashMap<Board, usize>,
    pages: Vec<Arc<News>>,
    /// The words whose listeners the service thread is about to call.
    changed: BTreeSet<usize>,
    /// How many looks there have been at the postings, which take turns.
    looks: usize,
    restored: Option<Instant>,
}

/// All that listens to one board here.
#[derive(Default)]
struct Listening {
    /// By the listener's number. One that polls has nothing here.
    listeners: HashMap<u64, Option<Called>>,
    known: KnownItems,
    /// The word's value before the items were last read.
    seen: Option<u64>,
    /// Whether an item may have been deleted with the rendezvous before it was ever read here, and is not back yet.
    may_lack_items: bool,
    /// The word's value when the listeners were last called.
    value_at_call: u64,
}

/// A listener that wants to be called.
struct Called {
    callback: Callback,
    /// Whether it must be called at the next tick, even with no news.
    is_due: bool,
    /// Whether a change has it called at once, rather than at the next tick.
    is_prompt: bool,
}

impl State {
    /// Whether this process follows a board, and so knows its items even if they have been deleted.
    fn has_read(&self, board: Board) -> bool {
        self.words.get(&board).is_some_and(|&word| self.listenings[word].seen.is_some())
    }

    /// After a deletion: news that is still unread may be of an item that has gone.
    fn note_deletion(&mut self) {
        for (word, listening) in &mut self.listenings {
            let value = self.pages[word / news::WORDS].word(word % news::WORDS);
            listening.may_lack_items |= listening.seen != Some(value);
        }
    }

    fn called(&mut self, word: usize, number: u64) -> Option<&mut Called> {
        self.listenings.get_mut(word)?.listeners.get_mut(&number)?.as_mut()
    }

    /// If a word has changed since the last look, makes its listeners due. Gives those that are due.
    fn due_listeners(&mut self, word: usize) -> impl Iterator<Item = (u64, &mut Called)> {
        let value = self.pages[word / news::WORDS].word(word % news::WORDS);
        self.listenings.get_mut(word).into_iter().flat_map(move |listening| {
            let has_news = mem::replace(&mut listening.value_at_call, value) != value;
            listening.listeners.iter_mut().filter_map(move |(&number, called)| {
                let called = called.as_mut()?;
                called.is_due |= has_news;
                called.is_due.then_some((number, called))
            })
        })
    }
}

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
    fn owner(&self, worker: u64) -> Incarnation {
        Incarnation { process: self.id, worker }
    }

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

    fn put_up(&self, state: &mut State, key: (u64, Board, Kind), body: Vec<u8>) -> Result<()> {
        self.rendezvous.post(key.1, key.2, self.owner(key.0), &body)?;
        state.postings.insert(key, body);
        self.boards.has_posted.store(true, Relaxed);
        Ok(())
    }

    fn take_down(&self, state: &mut State, key: (u64, Board, Kind)) -> bool {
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

    pub(crate) fn withdraw_items_of(&self, worker: u64) {
        for (board, _) in self.items_of(worker) {
            let _ = self.withdraw_item(worker, board);
        }
    }

    /// As [`tell_listeners`](Self::tell_listeners), but waits for none.
    pub(crate) fn tell_listeners_soon(&self, board: Board) {
        if let Err(error) = self.tell_listeners(board, None) {
            warn(format_args!("others may not hear of a change: {error}"));
        }
    }

    /// Has each listener find news from now on. One that cannot be reached through `/proc` must take note
    /// itself. Returns false if one has not by the deadline.
    pub(crate) fn tell_listeners(&self, board: Board, deadline: Option<Deadline>) -> Result<bool> {
        if let Some(deadline) = deadline
            && !self
                .rendezvous
                .wait_for_return_until(Subject::Board(board, Kind::Listener), deadline)
        {
            return Ok(false);
        }
        let fresh_value = Uuid::new_v4().as_u64_pair().1;
        let mut untold = Vec::new();
        for listener in self.rendezvous.postings(board, Kind::Listener)? {
            let process = listener.owner.process;
            if process == self.id {
                self.note_change(board);
            } else if change_news_of(&listener, fresh_value) {
                // For the listeners that wait, rather than poll. If the socket is full, their next tick finds the news.
                if let Ok(Some(peer)) = self.route_to(process) {
                    let _ = peer.hand_over(Record::Changed { board, ticket: 0 }, None);
                }
            } else if deadline.is_some() {
                untold.push(process);
            } else {
                self.send_change(process, board, 0);
            }
        }
        Ok(deadline.is_none_or(|deadline| self.wait_until_noted(&untold, board, deadline)))
    }

    /// Returns false if the process cannot take a connection.
    fn send_change(&self, process: ProcessId, board: Board, ticket: u64) -> bool {
        let Ok(Some(peer)) = self.route_to(process) else {
            return false;
        };
        peer.post(Record::Changed { board, ticket }, None);
        true
    }

    /// Tells processes of a change by their sockets. Returns false if a live one has not answered by the deadline.
    fn wait_until_noted(&self, processes: &[ProcessId], board: Board, deadline: Deadline) -> bool {
        struct Request {
            process: ProcessId,
            ticket: u64,
            is_sent: bool,
        }
        let request = |&process| Request { process, ticket: self.next_number(), is_sent: false };
        let mut awaited: Vec<_> = processes.iter().map(request).collect();
        let tickets: Vec<_> = awaited.iter().map(|request| request.ticket).collect();
        self.boards.unnoted.lock().extend(&tickets);
        let mut backoff = Backoff::new();
        while !awaited.is_empty()
            && let Some(interval) = backoff.next(deadline)
        {
            for request in awaited.iter_mut().filter(|request| !request.is_sent) {
                request.is_sent = self.send_change(request.process, board, request.ticket);
            }
            awaited.retain(|request| self.rendezvous.is_alive(request.process).unwrap_or(true));
            let mut unnoted = self.boards.unnoted.lock();
            let is_any_awaited = |unnoted: &mut HashSet<u64>| {
                awaited.iter().any(|request| unnoted.contains(&request.ticket))
            };
            self.boards.noted.wait_while_for(&mut unnoted, is_any_awaited, interval);
            awaited.retain(|request| unnoted.contains(&request.ticket));
        }
        let mut unnoted = self.boards.unnoted.lock();
        for ticket in tickets {
            unnoted.remove(&ticket);
        }
        awaited.is_empty()
    }

    /// Has our listeners find news, and calls those that want it.
    pub(super) fn note_change(&self, board: Board) {
        let mut state = self.boards.state.lock();
        if let Some(&word) = state.words.get(&board) {
            self.change_word(&mut state, word);
        }
    }

    fn change_word(&self, state: &mut State, word: usize) {
        state.pages[word / news::WORDS].change(word % news::WORDS);
        if state.changed.is_empty() {
            self.after_sockets(Self::call_prompt_listeners);
        }
        state.changed.insert(word);
    }

    pub(super) fn take_noted(&self, ticket: u64) {
        self.boards.unnoted.lock().remove(&ticket);
        self.boards.noted.notify_all();
    }

    fn call_prompt_listeners(&self) {
        let mut state = self.boards.state.lock();
        let mut chosen = Vec::new();
        for word in mem::take(&mut state.changed) {
            let prompt = state.due_listeners(word).filter(|(_, called)| called.is_prompt);
            chosen.extend(prompt.map(|(number, _)| (word, number)));
        }
        drop(state);
        self.call_listeners(chosen);
    }

    /// Calls those whose word has changed since their last call, and those that asked to be.
    fn call_due_listeners(&self) {
        // Those that still need room in a socket ask again.
        self.boards.awaiting_socket.lock().clear();
        let mut state = self.boards.state.lock();
        let words: Vec<usize> = state.words.values().copied().collect();
        let mut chosen = Vec::new();
        for word in words {
            chosen.extend(state.due_listeners(word).map(|(number, _)| (word, number)));
        }
        drop(state);
        self.call_listeners(chosen);
    }

    /// Calls some of the listeners that wait for room in the socket to `other`, which has taken `count` descriptors.
    pub(super) fn note_room_in_socket(&self, other: ProcessId, count: u32) {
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

    /// Calls listeners, given by their word and number, with no lock held.
    fn call_listeners(&self, chosen: Vec<(usize, u64)>) {
        for (word, number) in chosen {
            let mut state = self.boards.state.lock();
            let Some(called) = state.called(word, number) else {
                continue;
            };
            called.is_due = false;
            let callback = called.callback.clone();
            drop(state);
            if !callback()
                && let Some(called) = self.boards.state.lock().called(word, number)
            {
                called.is_due = true;
            }
        }
    }

    /// Drops a dead process's items from what our listeners read. A process that `is_lost` may be back.
    pub(super) fn drop_items_of(&self, process: ProcessId, is_lost: bool) {
        self.revise_items(|known| known.note_hang_up(process, is_lost, Instant::now()));
    }

    /// Has the listeners of each board find news for which `revise` returns true.
    fn revise_items(&self, revise: impl Fn(&mut KnownItems) -> bool) {
        let mut state = self.boards.state.lock();
        let mut words = Vec::new();
        for (word, listening) in &mut state.listenings {
            if revise(&mut listening.known) {
                words.push(word);
            }
        }
        for word in words {
            self.change_word(&mut state, word);
        }
    }

    /// Looks at one posting, and makes all anew if that is missing or `must_renew`.
    pub(super) fn tend_boards(&self, must_renew: bool) {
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
    pub(super) fn restore_postings(&self, then: impl FnOnce(Vec<Subject<'static>>)) -> Result<()> {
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
    pub(super) fn close_boards(&self) {
        let mut state = self.boards.state.lock();
        while let Some((&key, _)) = state.postings.first_key_value() {
            self.take_down(&mut state, key);
        }
    }
}

/// Changes a word of a listener's news page through `/proc`. Returns false if that is refused.
fn change_news_of(listener: &Posting, value: u64) -> bool {
    let Some((whereabouts, index)) = posting::decode(&listener.body) else {
        return false;
    };
    news::tell(whereabouts, listener.owner.process.into_bytes(), index, value).is_ok()
}
