//! Following a board's items, for one publisher or one watch of alarms.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;

use nearwire_shm::news::News;

use super::{Callback, Called};
use crate::Result;
use crate::rendezvous::{Board, Kind, Posting, Subject};
use crate::service::{Membership, Process};
use crate::types::reference::ProcessId;
use crate::types::warn;

/// Follows a board's items, and for a publisher also the patterns.
pub(crate) struct Listener {
    membership: Arc<Membership>,
    news: Arc<News>,
    /// The index of the board's word in `news`.
    index: usize,
    /// The sum of the board's word and the patterns' word before the last read.
    seen: u64,
    board: Board,
    number: u64,
    /// The items on the board of patterns at the last read. `None` if this listener does not follow that board.
    patterns: Option<Arc<[Posting]>>,
}

struct Look {
    items: Arc<[Posting]>,
    may_lack_items: bool,
}

impl Listener {
    /// Follows one board. An item that a deletion of the rendezvous has hidden comes late.
    pub(crate) fn new(membership: &Arc<Membership>, board: Board) -> Result<Self> {
        let process = membership.process()?;
        process.register()?;
        let number = process.next_number();
        let mut state = process.boards.state.lock();
        let word = process.add_listener(&mut state, board, number)?;
        let (pages, index) = state.pages.locate(word);
        let (membership, news) = (membership.clone(), pages[0].clone());
        let seen = !news.sum_with_first(index);
        Ok(Self { membership, news, index, seen, board, number, patterns: None })
    }

    /// Follows a group's board and the board of patterns. Fails if one may lack an item, because the rendezvous was
    /// deleted under a process that is stopped.
    pub(crate) fn with_patterns(membership: &Arc<Membership>, board: Board) -> Result<Self> {
        let process = membership.process()?;
        for board in [board, Board::PATTERNS] {
            let knows_items = process.boards.state.lock().has_read(board);
            if !knows_items {
                wait_for_items(process, board)?;
            }
        }
        let mut listener = Self::new(membership, board)?;
        process.add_listener(&mut process.boards.state.lock(), Board::PATTERNS, listener.number)?;
        listener.patterns = Some(Arc::default());
        Ok(listener)
    }

    /// The boards that this listener follows.
    fn boards(&self) -> impl Iterator<Item = Board> + use<> {
        [self.board].into_iter().chain(self.patterns.is_some().then_some(Board::PATTERNS))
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
        if self.patterns.is_some() {
            // One call is enough for what is due already.
            let called = called.clone().map(|called| Called { is_due: false, ..called });
            state.listening(Board::PATTERNS).listeners.insert(self.number, called);
        }
        state.listening(self.board).listeners.insert(self.number, called);
    }

    /// Has the present callback called soon after each change from now on.
    pub(crate) fn make_prompt(&self) {
        let callback = self.membership.process.callback_of(self.board, self.number);
        self.set_callback(callback);
    }

    /// A function for any thread that has the callback called soon, even with no news, and again until it succeeds.
    pub(crate) fn prompter(&self) -> impl Fn() + Send + Sync + use<> {
        let (process, board, number) =
            (self.membership.process.downgrade(), self.board, self.number);
        // AcqRel, everywhere: a call that is still to come sees all that came before a prompt which found it so.
        let is_pending = Arc::new(AtomicBool::new(false));
        move || {
            if !is_pending.swap(true, AcqRel)
                && let Some(prompted) = process.upgrade()
            {
                let (process, is_pending) = (process.clone(), is_pending.clone());
                prompted.repeat_until_done(move || {
                    is_pending.swap(false, AcqRel);
                    let callback = process.upgrade().and_then(|it| it.callback_of(board, number));
                    // After a failure, an attempt that has been asked for meanwhile takes this one's place.
                    callback.is_none_or(|callback| callback()) || is_pending.swap(true, AcqRel)
                });
            }
        }
    }

    /// Has the callback called at the next tick, even with no news.
    pub(crate) fn call_at_tick(&self) {
        let mut state = self.membership.process.boards.state.lock();
        if let Some(called) = state.called(self.board, self.number) {
            called.is_due = true;
        }
    }

    /// Has the callback called when `other` takes descriptors out of its socket, if that is before the next tick.
    pub(crate) fn call_when_socket_has_room(&self, other: ProcessId) {
        let mut awaiting = self.membership.process.boards.awaiting_socket.lock();
        awaiting.entry(other).or_default().insert((self.board, self.number));
    }

    /// A function that has this listener find news, for any thread.
    pub(crate) fn nudger(&self) -> impl Fn() + Send + Sync + use<> {
        let (news, index) = (self.news.clone(), self.index);
        move || news.change(index)
    }

    pub(crate) fn check_origin(&self) -> Result<()> {
        self.membership.process().map(drop)
    }

    /// Whether the items or the patterns may have changed since the last read.
    #[inline(always)]
    pub(crate) fn has_news(&self) -> bool {
        self.news.sum_with_first(self.index) != self.seen
    }

    /// Has it find news, whether or not the items have changed.
    pub(crate) fn expect_news(&mut self) {
        self.seen = !self.news.sum_with_first(self.index);
    }

    /// The items on the board of patterns that go with those of the last read.
    pub(crate) fn patterns(&self) -> Arc<[Posting]> {
        self.patterns.clone().unwrap_or_default()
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
            for board in self.boards() {
                let may_lack_items = process.boards.state.lock().listening(board).may_lack_items;
                if may_lack_items && let Err(error) = wait_for_items(process, board) {
                    // The subscribers that are known must not be held up for good.
                    warn(format_args!("a new subscriber may miss messages: {error}"));
                    process.boards.state.lock().listening(board).may_lack_items = false;
                }
            }
        }
    }

    /// Reads the boards that may have changed. Listeners of one process share the work.
    fn look(&mut self) -> Result<Look> {
        let process = self.membership.process()?;
        let state = &mut *process.boards.state.lock();
        let seen = self.news.sum_with_first(self.index);
        process.update_items(state, self.board)?;
        // A worker may have subscribed by name and then ended its pattern, both after the group's board was read. It
        // would seem to be on neither board.
        while self.patterns.is_some()
            && process.update_items(state, Board::PATTERNS)?
            && state.has_news(self.board)
        {
            process.update_items(state, self.board)?;
        }
        if let Some(patterns) = &mut self.patterns {
            *patterns = state.listening(Board::PATTERNS).known.items().clone();
        }
        self.seen = seen;
        Ok(Look {
            items: state.listening(self.board).known.items().clone(),
            may_lack_items: self.boards().any(|board| state.listening(board).may_lack_items),
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let Ok(process) = self.membership.process() else {
            return;
        };
        let mut state = process.boards.state.lock();
        let remove = |board| process.remove_listener(&mut state, board, self.number);
        let callbacks: Vec<_> = self.boards().map(remove).collect();
        drop(state);
        drop(callbacks);
    }
}

/// Waits until the items that were deleted with the rendezvous are back. Fails if their process is stopped.
fn wait_for_items(process: &Process, board: Board) -> Result<()> {
    if process.wait_for_return(Subject::Board(board, Kind::Item))? {
        Ok(())
    } else {
        Err(process.rendezvous.not_restored())
    }
}
