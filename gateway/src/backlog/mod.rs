//! The events that wait for each stream, whose client may stop reading at any time.
//!
//! Events are kept encoded, so that their size is known and streams can share them. An event counts against
//! a budget until the last stream has dropped it or written it to its socket.

mod queue;

use std::num::NonZeroU32;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;

pub(crate) use self::queue::{Next, Overflow};
use self::queue::{OVERHEAD_BYTES, Queue};
use crate::memory::{self, Budget, Shares};
use crate::streaming;

/// A writer that waits for room does so once its backlog has this size, which is below any `--backlog`.
const PACE_BYTES: usize = 1 << 20;

/// An event of up to this size gets through to a client that reads, even when others have used the budget up.
const SMALL_EVENT_BYTES: usize = 16 << 10;

/// Small events go to HTTP/2 together, up to this size.
const BATCH_BYTES: usize = 32 << 10;

/// While HTTP/2 has this much of a stream to write, events stay in the backlog, where they can be dropped.
const UNWRITTEN_BYTES: usize = 64 << 10;

/// What all backlogs share.
pub(crate) struct Backlogs {
    /// The limit of each single backlog.
    limit_bytes: usize,
    lossless_budget: Arc<Budget>,
    lossy_budget: Arc<Budget>,
    lossy: Mutex<Vec<Weak<Backlog>>>,
}

struct Backlog {
    all: Arc<Backlogs>,
    overflow: Overflow,
    queue: Mutex<Queue>,
    has_news: Notify,
    has_room: Notify,
    abandoned: CancellationToken,
}

#[derive(Clone)]
pub(crate) struct Writer(Arc<Backlog>);

pub(crate) struct Reader {
    backlog: Arc<Backlog>,
    unwritten: Arc<Budget>,
    _abandons: DropGuard,
}

impl Backlogs {
    pub(crate) fn new(limit_bytes: usize, shares: &Shares) -> Arc<Self> {
        Arc::new(Self {
            limit_bytes,
            lossless_budget: Budget::new(shares.lossless_bytes),
            lossy_budget: Budget::new(shares.lossy_bytes),
            lossy: Mutex::default(),
        })
    }

    pub(crate) fn open(self: &Arc<Self>, overflow: Overflow) -> (Writer, Reader) {
        let (has_news, has_room, abandoned) = Default::default();
        let (all, queue) = (self.clone(), Mutex::new(Queue::new(overflow)));
        let backlog = Arc::new(Backlog { all, overflow, queue, has_news, has_room, abandoned });
        if overflow != Overflow::Wait {
            let mut lossy = self.lossy.lock();
            lossy.retain(|other| other.strong_count() > 0);
            lossy.push(Arc::downgrade(&backlog));
        }
        let _abandons = backlog.abandoned.clone().drop_guard();
        let unwritten = Budget::new(UNWRITTEN_BYTES);
        (Writer(backlog.clone()), Reader { backlog, unwritten, _abandons })
    }

    /// Encodes an event for backlogs that may lose it. Gives nothing if no memory can be found.
    pub(crate) fn encode_lossy(&self, event: &impl Message) -> Option<Bytes> {
        let bytes = event.encoded_len();
        (self.make_room(bytes) || bytes <= SMALL_EVENT_BYTES)
            .then(|| charged(streaming::encode(event), &self.lossy_budget))
    }

    /// Drops events from the longest lossy backlogs, so that those who read are not the ones to lose.
    fn make_room(&self, bytes: usize) -> bool {
        while !self.lossy_budget.has_room(bytes) {
            let backlogs: Vec<_> = self.lossy.lock().iter().filter_map(Weak::upgrade).collect();
            let sizes: Vec<_> = backlogs.iter().map(|it| it.queue.lock().bytes()).collect();
            // The rest of the budget is in events that are partly written, which cannot be dropped.
            if sizes.iter().sum::<usize>() < self.lossy_budget.lack_bytes(bytes) {
                return false;
            }
            if let Some((longest, size)) = backlogs.iter().zip(sizes).max_by_key(|&(_, size)| size)
            {
                // Dropping an eighth at once makes this search rare.
                longest.change(|queue| queue.shrink_to(size / 8 * 7));
            }
        }
        true
    }
}

fn charged(events: Bytes, budget: &Arc<Budget>) -> Bytes {
    let charge = budget.charge(events.len() + OVERHEAD_BYTES);
    memory::attach(events, charge)
}

impl Backlog {
    fn change(&self, change: impl FnOnce(&mut Queue)) {
        change(&mut self.queue.lock());
        self.has_news.notify_one();
    }

    fn budget(&self) -> &Arc<Budget> {
        match self.overflow {
            Overflow::Wait => &self.all.lossless_budget,
            Overflow::Overwrite | Overflow::Cut => &self.all.lossy_budget,
        }
    }
}

impl Writer {
    /// With [`Overflow::Wait`], the caller must have waited for [`room`](Self::room) and
    /// [memory](Self::memory_for).
    pub(crate) fn push(&self, event: &impl Message) {
        self.push_encoded(match self.0.overflow {
            Overflow::Wait => Some(charged(streaming::encode(event), self.0.budget())),
            Overflow::Overwrite | Overflow::Cut => self.0.all.encode_lossy(event),
        });
    }

    /// Adds an event to a backlog that overwrites, and leaves only the newest `depth` there.
    pub(crate) fn push_within(&self, event: &impl Message, depth: NonZeroU32) {
        let event = self.0.all.encode_lossy(event);
        self.0.change(|queue| {
            queue.push(event, self.0.all.limit_bytes);
            queue.keep_newest(depth.get() as usize);
        });
    }

    /// Takes what [`Backlogs::encode_lossy`] gave.
    pub(crate) fn push_encoded(&self, event: Option<Bytes>) {
        self.0.change(|queue| queue.push(event, self.0.all.limit_bytes));
    }

    /// Ends the stream with `outcome`, after the events that wait. Later events are ignored.
    pub(crate) fn finish(&self, outcome: Result<(), Status>) {
        self.0.change(|queue| queue.finish(outcome));
    }

    pub(crate) fn has_room(&self) -> bool {
        self.0.queue.lock().bytes() < PACE_BYTES
    }

    /// Waits until the backlog is short, unless it may lose events. One task at most may wait.
    pub(crate) async fn room(&self) {
        while self.0.overflow == Overflow::Wait && !self.has_room() {
            self.0.has_room.notified().await;
        }
    }

    /// Waits until the stream has taken all events. One task at most may wait.
    pub(crate) async fn emptied(&self) {
        while self.0.queue.lock().bytes() > 0 {
            self.0.has_room.notified().await;
        }
    }

    /// Waits until there is memory for an event of this size, unless the backlog may lose events.
    pub(crate) async fn memory_for(&self, bytes: usize) {
        let is_excused = || bytes <= SMALL_EVENT_BYTES && self.0.queue.lock().bytes() == 0;
        if self.0.overflow == Overflow::Wait {
            let budget = self.0.budget();
            budget.wait_until(|| budget.has_room(bytes) || is_excused()).await;
        }
    }

    /// Whether more events would reach the client, and it has left none waiting for `patience`.
    pub(crate) fn is_read(&self, patience: Duration) -> bool {
        self.0.queue.lock().is_read(patience)
    }

    /// Returns once the stream has ended, or its client has gone.
    pub(crate) async fn abandoned(&self) {
        self.0.abandoned.cancelled().await;
    }
}

impl Reader {
    /// Has events stay in the backlog, where newer ones can replace them, until HTTP/2 has written all earlier ones.
    pub(crate) fn write_nothing_ahead(&mut self) {
        self.unwritten = Budget::new(0);
    }

    pub(crate) async fn next(&mut self) -> Next {
        self.unwritten.wait_until(|| self.unwritten.has_room(1)).await;
        loop {
            if let Some(next) = self.try_next() {
                return next;
            }
            self.backlog.has_news.notified().await;
        }
    }

    fn try_next(&self) -> Option<Next> {
        let mut queue = self.backlog.queue.lock();
        if let count @ 1.. = queue.take_missed() {
            return Some(Next::Missed(count));
        }
        let events = match &queue.take_events(BATCH_BYTES)[..] {
            [] => return queue.end().map(Next::End),
            [only] => only.clone(),
            several => charged(several.concat().into(), self.backlog.budget()),
        };
        self.backlog.has_room.notify_one();
        Some(Next::Events(charged(events, &self.unwritten)))
    }
}
