//! Reading a journal.

#[cfg(feature = "tokio")]
mod asynchronous;
mod chunks;
mod cursor;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use self::chunks::{Chunks, Fetched};
use super::Entry;
use super::background::{Client, WithThread};
use super::connection::Connection;
use super::frame::{self, check_own_name};
use super::store::{Decoder, Gap, Next};
use crate::types::wait::Deadline;
use crate::{Domain, Error, Result, StopHandle};

/// A ring of this size holds all the chunks that may be under way, and one of the usual size needs no blob there.
const RING_BYTES: usize = 4 << 20;

/// Where a [`Reader`] begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest message that the journal has.
    #[default]
    Beginning,
    /// At the next message to be appended.
    End,
    /// At the message with this position.
    Position(u64),
    /// At the first message that the journal has [written](Entry::written_ns) at this time or later.
    Time(SystemTime),
}

/// Reads a journal's messages at its own pace, and then follows it. It goes on by itself after a restart of the journal,
/// with nothing missed or repeated.
pub struct Reader {
    chunks: WithThread<Chunks>,
    decoder: Decoder,
    /// The position of the next message to lend.
    position: u64,
    /// When the journal wrote the message before that, if the reader has lent it.
    last_written_ns: Option<u64>,
    /// Whether the journal has once had nothing more to send.
    has_caught_up: bool,
    /// Whether the decoder's message has yet to be lent, because a notice came first.
    is_message_next: bool,
    /// The journal's oldest position, as far as it has said.
    first: u64,
    end_at_opening: u64,
    /// The gaps just before `position` that the program has been told of, since a new opening brings them again.
    gaps: Vec<Gap>,
    finished: Finished,
    stop: StopHandle,
}

/// How far a reader's program has come.
#[derive(Debug)]
pub(super) struct Finished {
    /// The position of the first message that is not finished. Relaxed: it is a number alone, which the background
    /// thread passes on sooner or later.
    shared: Arc<AtomicU64>,
    pub(super) is_held: bool,
}

impl Finished {
    #[inline]
    pub(super) fn advance_to(&mut self, position: u64) {
        if !self.is_held {
            self.shared.store(position, Relaxed);
        }
    }
}

/// Sets a [`Reader`] up.
#[derive(Debug)]
#[must_use]
pub struct ReaderBuilder {
    domain: Domain,
    journal: String,
    start: Start,
    cursor: Option<String>,
}

impl ReaderBuilder {
    /// Where to begin, unless a cursor says so. The default is the beginning.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Has the journal keep the reader's position under this name. If it has one already, the reader begins there.
    pub fn cursor(self, name: impl Into<String>) -> Self {
        Self { cursor: Some(name.into()), ..self }
    }

    /// Opens the reader. It waits for `timeout` for a journal that is not there.
    pub fn open(self, timeout: Duration) -> Result<Reader> {
        let (_, open) = self.prepare()?;
        open(timeout)
    }

    /// Gives the rest of [`open`](Self::open), with a handle that ends its wait.
    #[doc(hidden)]
    pub fn prepare(self) -> Result<(StopHandle, impl FnOnce(Duration) -> Result<Reader> + Send)> {
        if let Some(name) = &self.cursor {
            check_own_name("name of a cursor", name)?;
        }
        let start = match self.start {
            Start::Beginning => frame::Start::Beginning,
            Start::End => frame::Start::End,
            Start::Position(position) => frame::Start::Position(position),
            Start::Time(time) => {
                let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
                frame::Start::Time {
                    since_1970_ns: since_1970.as_nanos().try_into().unwrap_or(u64::MAX),
                }
            }
        };
        let connection = Connection::new(&self.domain, &self.journal, RING_BYTES)?;
        let stop = connection.worker.stop_handle();
        let shared = Arc::<AtomicU64>::default();
        let mut chunks = Chunks::new(connection, start, self.cursor, shared.clone());
        Ok((stop.clone(), move |timeout| {
            let opened = chunks.open(Deadline::after(timeout))?;
            Ok(Reader {
                chunks: WithThread::start(chunks)?,
                decoder: Decoder::new(),
                position: opened.position,
                last_written_ns: None,
                has_caught_up: false,
                is_message_next: false,
                first: opened.first,
                end_at_opening: opened.end,
                gaps: Vec::new(),
                finished: Finished { shared, is_held: false },
                stop,
            })
        }))
    }
}

impl Reader {
    /// Starts setting up a reader of the journal of that name.
    pub fn builder(domain: &Domain, journal: &str) -> ReaderBuilder {
        ReaderBuilder {
            domain: domain.clone(),
            journal: journal.into(),
            start: Start::default(),
            cursor: None,
        }
    }

    /// Waits for the next message, also while the journal is away.
    ///
    /// It fails with the [notices](Error::is_notice) [`Error::Removed`] and [`Error::Gap`], after which it goes on.
    #[inline]
    pub fn recv(&mut self) -> Result<Entry<'_>> {
        self.recv_timeout(Duration::MAX)
    }

    /// As [`recv`](Self::recv), but after `timeout` fails with [`Error::TimedOut`], or with [`Error::NotFound`] if the
    /// journal is away.
    #[inline]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Entry<'_>> {
        if !self.find(Some(timeout))? {
            return Err(self.chunks.lock()?.timed_out());
        }
        Ok(self.lend())
    }

    /// As [`recv_timeout`](Self::recv_timeout), but gives `None` at the [end](Self::end_at_opening) that the journal had
    /// when the reader opened, and after the notices of any gaps there. The other ways to receive go on from that place.
    #[inline]
    pub fn recv_until_end(&mut self, timeout: Duration) -> Result<Option<Entry<'_>>> {
        if self.position < self.end_at_opening {
            return self.recv_timeout(timeout).map(Some);
        }
        // A gap may still come, until a later message has, or the journal has said that it has no more.
        let deadline = Deadline::after(timeout);
        while !self.find(None)? && !self.has_caught_up {
            if !self.fetch(Some(deadline))? {
                return Err(self.chunks.lock()?.timed_out());
            }
        }
        Ok(None)
    }

    /// The next message, if one has come.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Entry<'_>>> {
        Ok(if self.find(None)? { Some(self.lend()) } else { None })
    }

    /// The position of the next message.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The position that the journal's next message was to have when the reader opened. A reader that has come so far
    /// has caught up.
    pub fn end_at_opening(&self) -> u64 {
        self.end_at_opening
    }

    /// [Holds](Entry::hold) all messages from the next on. The cursor then does not pass those that were removed either.
    pub fn hold(&mut self) {
        self.finished.is_held = true;
    }

    /// Finishes the messages that are [held](Entry::hold), and all that have been received since.
    pub fn finish_held(&mut self) -> Result<()> {
        self.finished.is_held = false;
        self.finished.advance_to(self.position);
        // Taking the lock wakes the background thread, which tells the journal.
        self.chunks.lock().map(drop)
    }

    /// Finishes the [held](Entry::hold) messages before a position. Those from there on stay held.
    pub fn finish_before(&mut self, position: u64) -> Result<()> {
        self.finished.shared.fetch_max(position.min(self.position), Relaxed);
        self.chunks.lock().map(drop)
    }

    /// Waits until the cursor is on disk, past all that is finished. Without this, it gets there within about 200 ms.
    pub fn save_cursor(&mut self, timeout: Duration) -> Result<()> {
        let wanted = self.cursor_position();
        let deadline = Deadline::after(timeout);
        loop {
            let most = deadline.remaining().unwrap_or(Duration::MAX);
            if self.save_cursor_step(wanted, most, most.is_zero())? {
                return Ok(());
            }
        }
    }

    /// The position of the first message that is not finished.
    #[doc(hidden)]
    pub fn cursor_position(&self) -> u64 {
        self.finished.shared.load(Relaxed)
    }

    /// A [step](crate::binding): says whether the cursor is on disk at `wanted` or later, having waited for `most` at
    /// most. If not, the last step fails.
    #[doc(hidden)]
    pub fn save_cursor_step(&mut self, wanted: u64, most: Duration, is_last: bool) -> Result<bool> {
        let mut chunks = self.chunks.lock()?;
        let is_saved = chunks.try_save_cursor(wanted, most)?;
        if !is_saved && is_last {
            return Err(chunks.connection().timed_out("a confirmation from"));
        }
        Ok(is_saved)
    }

    /// A descriptor that is readable whenever there may be something to receive, to wait on it and on an inbox together.
    ///
    /// Before each wait, call [`try_recv`](Self::try_recv) until that gives `None`. Never read or close it.
    pub fn descriptor(&mut self) -> Result<BorrowedFd<'_>> {
        Ok(self.chunks.descriptor()?.socket.as_fd())
    }

    /// A handle that ends the reader's waits.
    pub fn stop_handle(&self) -> StopHandle {
        self.stop.clone()
    }

    #[inline(always)]
    fn lend(&mut self) -> Entry<'_> {
        self.is_message_next = false;
        self.position += 1;
        self.gaps.clear();
        let stored = self.decoder.message();
        self.last_written_ns = Some(stored.appended_ns);
        Entry { stored, finished: &mut self.finished }
    }

    /// Brings the decoder to the message at `position`, and says whether that has come. With no timeout it does not wait.
    #[inline]
    fn find(&mut self, timeout: Option<Duration>) -> Result<bool> {
        // The clock is read only once a fetch is needed.
        let mut deadline = None;
        while !self.is_message_next {
            if self.position < self.first {
                return Err(self.skip_to(self.first));
            }
            match self.decoder.advance() {
                Ok(Next::Message) => {
                    let found = self.decoder.position() - 1;
                    self.is_message_next = found >= self.position;
                    if found > self.position {
                        return Err(self.skip_to(found));
                    }
                    if found + 1 == self.position {
                        self.check_last_is_unchanged()?;
                    }
                }
                Ok(Next::Gap(gap)) => self.tell_of(gap)?,
                Ok(Next::Empty) => {
                    if deadline.is_none() {
                        deadline = timeout.map(Deadline::after);
                    }
                    if !self.fetch(deadline)? {
                        return Ok(false);
                    }
                }
                Err(damage) => return Err(self.chunks.lock()?.deny(format!("{damage}"))),
            }
        }
        Ok(true)
    }

    /// A new opening brings the last message again. If that has changed, the journal has lost its end and used those
    /// positions again, and to go on would skip messages. The opening itself shows only a loss at the last restart.
    #[cold]
    fn check_last_is_unchanged(&mut self) -> Result<()> {
        let written_ns = self.decoder.message().appended_ns;
        if self.last_written_ns.is_none_or(|last_ns| last_ns == written_ns) {
            return Ok(());
        }
        self.decoder = Decoder::new();
        Err(self.chunks.lock()?.deny_as_lost(self.position - 1))
    }

    /// Gives the notice of messages that have been removed.
    #[cold]
    fn skip_to(&mut self, next: u64) -> Error {
        let first = std::mem::replace(&mut self.position, next);
        self.last_written_ns = None;
        self.finished.advance_to(next);
        Error::Removed { first, next }
    }

    /// Fails with the notice of a gap, unless the program has passed that or has been told of it.
    #[cold]
    fn tell_of(&mut self, gap: Gap) -> Result<()> {
        if self.decoder.position() < self.position || self.gaps.contains(&gap) {
            return Ok(());
        }
        self.gaps.push(gap.clone());
        let Gap { group, count, from_ns, to_ns, .. } = gap;
        Err(Error::Gap { group: group.into(), count, from_ns, to_ns })
    }

    /// Gives the decoder more. Returns false if there is none by the deadline.
    #[inline(never)]
    fn fetch(&mut self, deadline: Option<Deadline>) -> Result<bool> {
        let buffer = self.decoder.take_spare();
        // A new opening is to bring the last message again, so that it can be checked.
        let resume_at = match self.last_written_ns {
            Some(_) => self.position - 1,
            None => self.position,
        };
        match self.chunks.lock()?.fetch(self.position, resume_at, buffer, deadline)? {
            None => return Ok(false),
            Some(Fetched::Chunk(chunk)) => self.decoder.feed(chunk),
            Some(Fetched::CaughtUp) => self.has_caught_up = true,
            Some(Fetched::Emptied { first }) => self.first = first,
            Some(Fetched::NewOpening { first }) => {
                self.decoder = Decoder::new();
                self.first = first;
            }
        }
        Ok(true)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if let Ok(mut chunks) = self.chunks.lock() {
            // A cursor that stays behind only has some messages read again.
            let _ = chunks.send_cursor();
        }
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reader").field("position", &self.position).finish_non_exhaustive()
    }
}
