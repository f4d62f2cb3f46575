//! This process's postings in the rendezvous, and how those who read a board learn of a change.
//!
//! A listener posts itself and then reads the items. Whoever changes an item then reads the
//! listeners, and changes a word of each one's [news](nearwire_shm::news). So one finds the other.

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
use crate::rendezvous::{Board, Kind, Posting};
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
    /// By their owner's number.
    postings: BTreeMap<(u64, Board, Kind), Vec<String>>,
    listenings: HashMap<Board, Listening>,
    /// How many looks there have been at the postings, which take turns.
    looks: usize,
    restored: Option<Instant>,
}

/// All that listens to one board here.
#[derive(Default)]
struct Listening {
    /// By the listener's number, each with whether it must be called at the next tick.
    listeners: HashMap<u64, Option<(Callback, bool)>>,
    known: KnownItems,
    /// The word's value before the items were last read.
    seen: Option<u64>,
    /// The word's value when the listeners were last called.
    called: u64,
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
            let (pid, fd) = news.whereabouts();
            process.put_up(
                &mut state,
                (0, board, Kind::Listener),
                vec![pid.to_string(), fd.to_string()],
            )?;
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
        listening.listeners.insert(self.number, callback.map(|callback| (callback, true)));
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

    fn put_up(
        &self,
        state: &mut State,
        key: (u64, Board, Kind),
        fields: Vec<String>,
    ) -> Result<()> {
        self.rendezvous.post(key.1, key.2, self.owner(key.0), &fields)?;
        state.postings.insert(key, fields);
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
    pub(crate) fn post_item(&self, worker: u64, board: Board, fields: Vec<String>) -> Result<()> {
        self.register()?;
        self.put_up(&mut self.boards.state.lock(), (worker, board, Kind::Item), fields)
    }

    /// Returns false if the worker has no item there.
    pub(crate) fn withdraw_item(&self, worker: u64, board: Board) -> bool {
        let was_there = self.take_down(&mut self.boards.state.lock(), (worker, board, Kind::Item));
        if was_there {
            self.tell_listeners_soon(board);
        }
        was_there
    }

    pub(crate) fn items_of(&self, worker: u64) -> Vec<(Board, Vec<String>)> {
        if !self.boards.has_posted.load(Relaxed) {
            return Vec::new();
        }
        let state = self.boards.state.lock();
        let items = state
            .postings
            .range((worker, Board::FIRST, Kind::Item)..)
            .take_while(|(key, _)| key.0 == worker);
        items.map(|(key, fields)| (key.1, fields.clone())).collect()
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

    /// Has each listener find news from now on. One that cannot be reached through `/proc` must note
    /// it itself. Returns false if one has not by the deadline.
    pub(crate) fn tell_listeners(&self, board: Board, deadline: Option<Deadline>) -> Result<bool> {
        let (word, fresh, mut awaited) = (board.word(), Uuid::new_v4().as_u64_pair().1, Vec::new());
        for Posting { owner: Incarnation { process, .. }, fields } in
            self.rendezvous.postings(board, Kind::Listener)?
        {
            let whereabouts = <[_; 2]>::try_from(fields)
                .ok()
                .and_then(|[pid, fd]| pid.parse().ok().zip(fd.parse().ok()));
            let is_told = process == self.id
                || whereabouts
                    .is_some_and(|at| news::tell(at, process.into_bytes(), word, fresh).is_ok());
            if !is_told && deadline.is_some() {
                awaited.push((process, self.next_number(), false));
            } else if let Ok(Some(peer)) = self.route_to(process) {
                // For those that wait, rather than poll.
                peer.post(Record::Changed { word: word as u16, ticket: 0 }, None);
            }
        }
        self.boards.unnoted.lock().extend(awaited.iter().map(|&(_, ticket, _)| ticket));
        let (tickets, mut backoff) = (awaited.clone(), Backoff::new());
        while !awaited.is_empty()
            && let Some(interval) = deadline.and_then(|deadline| backoff.next(deadline))
        {
            for (process, ticket, is_sent) in awaited.iter_mut().filter(|(.., is_sent)| !*is_sent) {
                if let Ok(Some(peer)) = self.route_to(*process) {
                    peer.post(Record::Changed { word: word as u16, ticket: *ticket }, None);
                    *is_sent = true;
                }
            }
            awaited.retain(|&(process, ..)| self.rendezvous.is_alive(process).unwrap_or(true));
            let mut unnoted = self.boards.unnoted.lock();
            self.boards.noted.wait_while_for(
                &mut unnoted,
                |unnoted| awaited.iter().any(|(_, ticket, _)| unnoted.contains(ticket)),
                interval,
            );
            awaited.retain(|(_, ticket, _)| unnoted.contains(ticket));
        }
        let mut unnoted = self.boards.unnoted.lock();
        for (_, ticket, _) in tickets.iter() {
            let _ = unnoted.remove(ticket);
        }
        Ok(awaited.is_empty())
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
        let (Some(news), mut chosen) = (self.boards.news.get(), Vec::new()) else {
            return;
        };
        for (&board, Listening { listeners, called, .. }) in
            &mut self.boards.state.lock().listenings
        {
            let has_news = std::mem::replace(called, news.word(board.word())) != *called;
            for (&number, listener) in listeners {
                chosen.extend(
                    listener
                        .iter()
                        .filter(|(_, is_due)| has_news || *is_due)
                        .map(|(callback, _)| (board, number, callback.clone())),
                );
            }
        }
        for (board, number, callback) in chosen {
            let is_done = callback();
            let mut state = self.boards.state.lock();
            if let Some(Some((_, is_due))) = state
                .listenings
                .get_mut(&board)
                .and_then(|listening| listening.listeners.get_mut(&number))
            {
                *is_due = !is_done;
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
        let is_damaged = next.is_some_and(|(&(worker, board, kind), fields)| {
            must_renew || !self.rendezvous.is_intact(board, kind, self.owner(worker), fields)
        });
        let has_settled =
            state.restored.take_if(|restored| restored.elapsed() >= RESTORING).is_some();
        if is_damaged {
            state.restored = Some(Instant::now());
            for (&(worker, board, kind), fields) in &state.postings {
                // A failure is found again at a later look.
                let _ = self.rendezvous.post(board, kind, self.owner(worker), fields);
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
