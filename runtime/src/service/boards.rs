//! This process's postings in the rendezvous, and how those who read a board learn of a change.
//!
//! A listener posts itself and then reads the items. Whoever changes an item then reads the
//! listeners, and changes a word of each one's [news]. So one finds the other.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use nearwire_shm::news::{self, News};
use parking_lot::{Condvar, Mutex};
use uuid::Uuid;

use super::{Membership, Process};
use crate::control::{KnownItems, RESTORING, Record};
use crate::rendezvous::{Board, Kind, Posting, posting};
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
    news: OnceLock<Arc<News>>,
    /// The tickets of changes that a process has yet to note. No I/O is done under this lock.
    unnoted: Mutex<HashSet<u64>>,
    noted: Condvar,
}

#[derive(Default)]
struct State {
    /// The body of each, by its owner's number.
    postings: BTreeMap<(u64, Board, Kind), Vec<u8>>,
    listenings: HashMap<Board, Listening>,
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
    /// The word's value when the listeners were last called.
    value_at_call: u64,
}

/// A listener that wants to be called.
struct Called {
    callback: Callback,
    /// Whether it must be called at the next tick, even with no news.
    is_due: bool,
}

/// Follows a board's items.
pub(crate) struct Listener {
    membership: Arc<Membership>,
    news: Arc<News>,
    board: Board,
    word: usize,
    number: u64,
    /// The word's value before the last read.
    seen: u64,
}

impl Listener {
    pub(crate) fn new(membership: &Arc<Membership>, board: Board) -> Result<Self> {
        let process = membership.process()?;
        process.register()?;
        let (boards, number, word) = (&process.boards, process.next_number(), board.word());
        let mut state = boards.state.lock();
        let news = match boards.news.get() {
            Some(news) => news,
            None => {
                let news = News::create(
                    process.id.into_bytes(),
                    Placement::Preferred(numa::current_node()),
                );
                let news = news.map_err(|error| Error::segment("listening for changes", error))?;
                boards.news.get_or_init(|| Arc::new(news))
            }
        };
        if !state.listenings.contains_key(&board) {
            let body = posting::encode(&news.whereabouts());
            process.put_up(&mut state, (0, board, Kind::Listener), body)?;
        }
        state.listenings.entry(board).or_default().listeners.insert(number, None);
        Ok(Self {
            membership: membership.clone(),
            news: news.clone(),
            board,
            word,
            number,
            seen: !news.word(word),
        })
    }

    pub(crate) fn set_callback(&self, callback: Option<Callback>) {
        let mut state = self.membership.process.boards.state.lock();
        let listening = state.listenings.get_mut(&self.board).expect("it is listened to");
        listening
            .listeners
            .insert(self.number, callback.map(|callback| Called { callback, is_due: true }));
    }

    /// A function that has this listener find news, for any thread.
    pub(crate) fn nudger(&self) -> impl Fn() + Send + Sync + use<> {
        let (news, word) = (self.news.clone(), self.word);
        move || news.change(word)
    }

    pub(crate) fn check_origin(&self) -> Result<()> {
        self.membership.process().map(drop)
    }

    /// Whether the items may have changed since the last read.
    #[inline(always)]
    pub(crate) fn has_news(&self) -> bool {
        self.news.word(self.word) != self.seen
    }

    /// Has it find news, whether or not the items have changed.
    pub(crate) fn expect_news(&mut self) {
        self.seen = !self.news.word(self.word);
    }

    /// The items. Listeners of one process share the work.
    pub(crate) fn read(&mut self) -> Result<Arc<[Posting]>> {
        let process = self.membership.process()?;
        let State { listenings, restored, .. } = &mut *process.boards.state.lock();
        let (listening, seen) = (
            listenings.get_mut(&self.board).expect("it is listened to"),
            self.news.word(self.word),
        );
        if listening.seen != Some(seen) {
            let found = process.rendezvous.postings(self.board, Kind::Item)?;
            let is_restoring = restored.is_some()
                || !process.rendezvous.has_posting(self.board, Kind::Listener, process.owner(0));
            let can_withdraw =
                |owner| !is_restoring && process.rendezvous.is_alive(owner).unwrap_or(true);
            // Connecting to each owner has its hang-up bring the news of its death.
            listening.known.update(found, can_withdraw, |owner| process.may_live(owner));
            listening.seen = Some(seen);
        }
        self.seen = seen;
        Ok(listening.known.items().clone())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let Ok(process) = self.membership.process() else {
            return;
        };
        let mut state = process.boards.state.lock();
        let listeners =
            &mut state.listenings.get_mut(&self.board).expect("it is listened to").listeners;
        let callback = listeners.remove(&self.number);
        if listeners.is_empty() {
            state.listenings.remove(&self.board);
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

    /// Connects to a process. Returns false if it is gone.
    fn may_live(&self, id: ProcessId) -> bool {
        !matches!(self.route_to(id), Ok(None)) || self.rendezvous.is_alive(id).unwrap_or(true)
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
        let (word, fresh_value) = (board.word(), Uuid::new_v4().as_u64_pair().1);
        let mut untold = Vec::new();
        for listener in self.rendezvous.postings(board, Kind::Listener)? {
            let process = listener.owner.process;
            let is_told = process == self.id || change_news_of(&listener, word, fresh_value);
            if !is_told && deadline.is_some() {
                untold.push(process);
            } else {
                // For the listeners that wait, rather than poll.
                self.send_change(process, word, 0);
            }
        }
        Ok(deadline.is_none_or(|deadline| self.wait_until_noted(&untold, word, deadline)))
    }

    /// Returns false if the process cannot take a connection.
    fn send_change(&self, process: ProcessId, word: usize, ticket: u64) -> bool {
        let Ok(Some(peer)) = self.route_to(process) else {
            return false;
        };
        peer.post(Record::Changed { word: word as u16, ticket }, None);
        true
    }

    /// Tells processes of a change by their sockets. Returns false if a live one has not answered by the deadline.
    fn wait_until_noted(&self, processes: &[ProcessId], word: usize, deadline: Deadline) -> bool {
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
                request.is_sent = self.send_change(request.process, word, request.ticket);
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
    pub(super) fn note_change(&self, word: usize) {
        if let Some(news) = self.boards.news.get() {
            news.change(word);
            self.after_sockets(Self::call_listeners);
        }
    }

    pub(super) fn take_noted(&self, ticket: u64) {
        self.boards.unnoted.lock().remove(&ticket);
        self.boards.noted.notify_all();
    }

    /// Calls those whose word has changed since their last call, and those that asked to be.
    fn call_listeners(&self) {
        let Some(news) = self.boards.news.get() else {
            return;
        };
        let mut chosen = Vec::new();
        for (&board, listening) in &mut self.boards.state.lock().listenings {
            let value = news.word(board.word());
            let has_news = std::mem::replace(&mut listening.value_at_call, value) != value;
            for (&number, listener) in &listening.listeners {
                if let Some(Called { callback, is_due }) = listener
                    && (has_news || *is_due)
                {
                    chosen.push((board, number, callback.clone()));
                }
            }
        }
        for (board, number, callback) in chosen {
            let is_done = callback();
            let mut state = self.boards.state.lock();
            let listener = state
                .listenings
                .get_mut(&board)
                .and_then(|listening| listening.listeners.get_mut(&number));
            if let Some(Some(called)) = listener {
                called.is_due = !is_done;
            }
        }
    }

    /// Drops a dead process's items from what our listeners read. A process that `is_lost` may be back.
    pub(super) fn drop_items_of(&self, process: ProcessId, is_lost: bool) {
        self.revise_items(|known| known.note_hang_up(process, is_lost, Instant::now()));
    }

    /// Has the listeners of each board find news for which `revise` returns true.
    fn revise_items(&self, revise: impl Fn(&mut KnownItems) -> bool) {
        let mut words = Vec::new();
        for (board, listening) in &mut self.boards.state.lock().listenings {
            if revise(&mut listening.known) {
                words.push(board.word());
            }
        }
        for word in words {
            self.note_change(word);
        }
    }

    /// Looks at one posting, and makes all anew if that is missing or `must_renew`.
    pub(super) fn tend_boards(&self, must_renew: bool) {
        self.revise_items(|known| known.forget_lost(Instant::now()));
        self.call_listeners();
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
        if is_damaged || has_settled {
            let boards: HashSet<_> = state.postings.keys().map(|&(_, board, _)| board).collect();
            drop(state);
            for board in boards {
                self.tell_listeners_soon(board);
            }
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
fn change_news_of(listener: &Posting, word: usize, value: u64) -> bool {
    let Some(whereabouts) = posting::decode(&listener.body) else {
        return false;
    };
    news::tell(whereabouts, listener.owner.process.into_bytes(), word, value).is_ok()
}
