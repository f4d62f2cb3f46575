//! The events that wait for one stream, whose client may stop reading at any time.
//!
//! They are kept encoded, so that their size is known and streams can share them. The writer chooses
//! what happens at the limit: it waits for [`room`](Writer::room), [overwrites](Writer::overwrite) or
//! [cuts](Writer::push_or_cut). Either way, the limit is passed by one event at most.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;

/// What an event takes besides its bytes: its place in the queue, and the allocator's share.
const OVERHEAD_BYTES: usize = 96;

/// A writer that waits for room does so from this size on. It is below any `--backlog`.
const PACE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Writer(Arc<Shared>);

pub(crate) struct Reader {
    shared: Arc<Shared>,
    _abandons: DropGuard,
}

struct Shared {
    queue: Mutex<Queue>,
    limit_bytes: usize,
    has_news: Notify,
    has_room: Notify,
    abandoned: CancellationToken,
}

struct Queue {
    events: VecDeque<Bytes>,
    bytes: usize,
    /// How many were overwritten before the first.
    missed: u64,
    /// How many came after the last, since the cut.
    cut: u64,
    outcome: Option<Result<(), Status>>,
    /// Since when the first has been the first.
    moved_at: Instant,
}

/// What a stream is to say next.
pub(crate) enum Next<T> {
    Event(T),
    Missed(u64),
    End(Result<(), Status>),
}

pub(crate) fn open(limit_bytes: usize) -> (Writer, Reader) {
    let (events, bytes, missed, cut, outcome) = Default::default();
    let queue = Mutex::new(Queue { events, bytes, missed, cut, outcome, moved_at: Instant::now() });
    let (has_news, has_room, abandoned) = Default::default();
    let shared = Arc::new(Shared { queue, limit_bytes, has_news, has_room, abandoned });
    (Writer(shared.clone()), Reader { _abandons: shared.abandoned.clone().drop_guard(), shared })
}

pub(crate) fn encode(event: &impl Message) -> Bytes {
    event.encode_to_vec().into()
}

impl Queue {
    fn push(&mut self, event: Bytes) {
        if self.events.is_empty() {
            self.moved_at = Instant::now();
        }
        self.bytes += event.len() + OVERHEAD_BYTES;
        self.events.push_back(event);
    }

    fn pop(&mut self) -> Option<Bytes> {
        let event = self.events.pop_front()?;
        self.bytes -= event.len() + OVERHEAD_BYTES;
        self.moved_at = Instant::now();
        Some(event)
    }

    fn next(&mut self) -> Option<Next<Bytes>> {
        if self.missed > 0 {
            return Some(Next::Missed(std::mem::take(&mut self.missed)));
        }
        self.pop().map(Next::Event).or_else(|| match self.cut {
            0 => self.outcome.clone().map(Next::End),
            count => Some(Next::End(Err(loss(count)))),
        })
    }
}

fn loss(count: u64) -> Status {
    let mut status = Status::data_loss(format!(
        "this stream fell too far behind, and lost the {count} events after its last: open another, and sync"
    ));
    status.metadata_mut().insert("nearwire-missed", count.into());
    status
}

impl Writer {
    /// Nothing changes once it is finished.
    fn change(&self, change: impl FnOnce(&mut Queue)) {
        let queue = &mut *self.0.queue.lock();
        if queue.outcome.is_none() {
            change(queue);
            self.0.has_news.notify_one();
        }
    }

    /// For a writer that has waited for room.
    pub(crate) fn push(&self, event: &impl Message) {
        let event = encode(event);
        self.change(|queue| queue.push(event));
    }

    /// Drops the oldest events to make room. The reader hears how many, in their place.
    pub(crate) fn overwrite(&self, event: &impl Message) {
        let event = encode(event);
        self.change(|queue| {
            while queue.bytes >= self.0.limit_bytes && queue.pop().is_some() {
                queue.missed += 1;
            }
            queue.push(event);
        });
    }

    /// From the first event that finds no room, only counts them. The reader gets those before, and then
    /// the count as DATA_LOSS.
    pub(crate) fn push_or_cut(&self, event: &Bytes) {
        self.change(|queue| match queue.cut > 0 || queue.bytes >= self.0.limit_bytes {
            true => queue.cut += 1,
            false => queue.push(event.clone()),
        });
    }

    /// Ends the stream so, after the events that wait.
    pub(crate) fn finish(&self, outcome: Result<(), Status>) {
        self.change(|queue| queue.outcome = Some(outcome));
    }

    pub(crate) fn has_room(&self) -> bool {
        self.0.queue.lock().bytes < PACE_BYTES
    }

    /// One task at most may wait.
    pub(crate) async fn room(&self) {
        while !self.has_room() {
            self.0.has_room.notified().await;
        }
    }

    /// Whether more events would reach the client, and it has left none waiting for `patience`.
    pub(crate) fn is_read(&self, patience: Duration) -> bool {
        let Queue { events, cut, outcome, moved_at, .. } = &*self.0.queue.lock();
        *cut == 0 && outcome.is_none() && (events.is_empty() || moved_at.elapsed() < patience)
    }

    /// Returns once the stream has ended, or its client has gone.
    pub(crate) async fn abandoned(&self) {
        self.0.abandoned.cancelled().await;
    }
}

impl Reader {
    pub(crate) async fn next<T: Message + Default>(&mut self) -> Next<T> {
        loop {
            let next = self.shared.queue.lock().next();
            match next {
                Some(Next::Event(event)) => {
                    self.shared.has_room.notify_one();
                    return Next::Event(T::decode(event).expect("the writer has encoded it"));
                }
                Some(Next::Missed(count)) => return Next::Missed(count),
                Some(Next::End(outcome)) => return Next::End(outcome),
                None => self.shared.has_news.notified().await,
            }
        }
    }
}
