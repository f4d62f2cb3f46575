//! The thread that takes a journal's messages, and **commits** them: it writes and syncs, and only then answers.

use std::time::{Duration, Instant};

use nearwire_shm::clock::now_ns;

use super::JournalBuilder;
use super::answers::Answers;
use super::cursors::{Cursors, check_cursor};
use super::intake::Intake;
use super::reading::{Event, Reading};
use super::writers::{Opening, Writers};
use crate::journal::Info;
use crate::journal::connection::RETRY_INTERVAL;
use crate::journal::frame::{
    self, ACTION, ACTION_PREFIX, APPEND, Answer, Attempt, CONTROL, Request, Start,
};
use crate::journal::info::{failure, make_info};
use crate::journal::store::{Store, StoreError};
use crate::send::SendWait;
use crate::types::wait::after;
use crate::types::warn;
use crate::{Caller, Error, Inbox, Message, Outbox, Reason, Reference, Result, Severity, Worker};

const FULL_ALARM: &str = "nearwire.journal_full";

/// A commit begins once so much has come, even if more is waiting.
const MOST_BYTES_PER_COMMIT: usize = 4 << 20;
const MOST_MESSAGES_PER_COMMIT: usize = 1 << 16;

/// From this size on, a commit is synced by another thread while the next is taken and written. For a smaller one, the
/// change of threads would cost more than that gains.
const LEAST_BYTES_TO_OVERLAP: u64 = 256 << 10;

/// What no one waits for, such as the move of a cursor, is committed after so long, unless something else is sooner.
const LAZY_COMMIT: Duration = Duration::from_millis(100);

/// How often the store removes what is too old.
const TEND_INTERVAL: Duration = Duration::from_secs(1);

/// After a stop, what has come is taken for so long at most, since senders may go on sending.
const LONGEST_DRAIN: Duration = Duration::from_secs(1);

pub(super) struct Appending {
    inbox: Inbox,
    state: State,
}

/// All but the inbox, which a message borrows.
struct State {
    outbox: Outbox,
    store: Store,
    options: JournalBuilder,
    writers: Writers,
    intake: Intake,
    reading: Reading,
    answers: Answers,
    cursors: Cursors,
    /// Those who have asked what the journal holds.
    askers: Vec<Caller>,
    /// Those who have asked for a cursor to be removed.
    removers: Vec<Caller>,
    /// There while a sync is under way: the answers to writers that wait for its end.
    held_answers: Option<Vec<(Reference, Answer)>>,
    lazy_commit: Option<Instant>,
    next_sync: Option<Instant>,
    next_tend: Instant,
    is_full: bool,
}

fn info_of(store: &Store) -> Info {
    make_info(store.first(), store.next(), store.bytes(), store.cursors())
}

impl Appending {
    pub(super) fn new(worker: Worker, store: Store, options: JournalBuilder) -> Result<Self> {
        let reading = Reading::start(worker.domain(), store.files())?;
        let intake = Intake::new([&options.groups[..], &options.patterns[..]].concat(), &store);
        let (inbox, outbox) = worker.split();
        outbox.endpoint().counters.lock().journal = Some(Box::new(info_of(&store)));
        let state = State {
            outbox,
            store,
            options,
            writers: Writers::new(),
            intake,
            reading,
            answers: Answers::default(),
            cursors: Cursors::default(),
            askers: Vec::new(),
            removers: Vec::new(),
            held_answers: None,
            lazy_commit: None,
            next_sync: None,
            next_tend: Instant::now(),
            is_full: false,
        };
        let mut appending = Self { inbox, state };
        appending.state.commit(&mut appending.inbox)?;
        Ok(appending)
    }

    /// Serves until the worker is stopped, or the disk fails.
    pub(super) fn run(mut self) -> Result<()> {
        let outcome = self.serve().and_then(|()| self.drain());
        let State { outbox, store, options, .. } = self.state;
        // The folder is free before the name is, so that whoever hears of the end can start a successor.
        let outcome = match outcome {
            Ok(()) => store.close().map_err(|error| failure(&options.folder, &error)),
            Err(error) => {
                drop(store);
                Err(error)
            }
        };
        if let Err(error) = &outcome {
            outbox.set_reason(Reason::Failed(error.to_string()));
        }
        self.inbox.worker().release_name();
        outcome
    }

    fn serve(&mut self) -> Result<()> {
        loop {
            match self.inbox.recv_deadline(self.state.next_duty()) {
                Ok(mut message) => self.state.take(&mut message),
                Err(Error::TimedOut { .. }) => {}
                Err(Error::Stopped | Error::Exited(_)) => return Ok(()),
                Err(error) => self.state.take_notice(error)?,
            }
            self.take_waiting()?;
            self.state.do_duties(&mut self.inbox)?;
        }
    }

    /// Takes the messages that are there, up to what one commit holds. Returns true if more may be.
    fn take_waiting(&mut self) -> Result<bool> {
        for _ in 0..MOST_MESSAGES_PER_COMMIT {
            let store = &self.state.store;
            if store.buffered_bytes() >= MOST_BYTES_PER_COMMIT
                || (store.buffered_bytes() > 0 && store.is_write_due())
            {
                break;
            }
            match self.inbox.try_recv() {
                Ok(Some(mut message)) => self.state.take(&mut message),
                // An exit has stopped the worker, which the next wait finds.
                Ok(None) | Err(Error::Exited(_)) => return Ok(false),
                Err(error) => self.state.take_notice(error)?,
            }
        }
        Ok(true)
    }

    /// Stores all that was published before the stop.
    fn drain(&mut self) -> Result<()> {
        for group in &self.state.options.groups {
            self.inbox.unsubscribe(group)?;
        }
        for pattern in &self.state.options.patterns {
            self.inbox.unsubscribe_matching(pattern)?;
        }
        let end = after(LONGEST_DRAIN);
        loop {
            let may_have_more = self.take_waiting()?;
            self.state.commit(&mut self.inbox)?;
            if !may_have_more || Instant::now() > end {
                return self.state.sync(&mut self.inbox);
            }
        }
    }
}

impl State {
    #[inline]
    fn take(&mut self, message: &mut Message<'_>) {
        let is_frame = message.group().is_none() && message.action().starts_with(ACTION_PREFIX);
        if !is_frame {
            self.intake.append(&mut self.store, message);
        } else if message.flag() == APPEND && message.action() == ACTION {
            self.writers.append(&mut self.store, message);
        } else {
            self.take_request(message);
        }
    }

    fn take_request(&mut self, message: &Message<'_>) {
        let from = message.sender();
        let is_known = message.flag() == CONTROL && message.action() == ACTION;
        let Some(request) = is_known.then(|| frame::decode(message.payload())).flatten() else {
            // A client of another release sees the version in the action of any answer.
            return self.answers.send(&mut self.outbox, from, Answer::OpenAgain);
        };
        match request {
            Request::Write { attempt, name, sender, token, claim } => {
                if self.outbox.domain().find(from).is_ok() && self.outbox.monitor(from).is_ok() {
                    self.writers.open(
                        &mut self.store,
                        from,
                        Opening { attempt, name, sender, token, claim },
                    );
                }
            }
            Request::Read { attempt, start, cursor } => {
                self.open_reader(from, attempt, start, cursor.as_deref())
            }
            Request::Credit { attempt, bytes } => {
                self.reading.tell(Event::Credit { reader: from.clone(), attempt, bytes })
            }
            Request::Cursor { name, position, is_awaited } => {
                self.move_cursor(from, &name, position, is_awaited)
            }
            Request::Info => self.askers.extend(message.caller()),
            Request::RemoveCursor { name } => {
                // A cursor that is not allowed does not exist either.
                let _ = self.cursors.set(&self.store, &name, None);
                self.removers.extend(message.caller());
            }
        }
    }

    fn open_reader(
        &mut self,
        reader: &Reference,
        attempt: Attempt,
        start: Start,
        cursor: Option<&str>,
    ) {
        if let Some(Err(problem)) = cursor.map(|name| check_cursor(&self.store, name)) {
            self.answers.send(&mut self.outbox, reader, Answer::Denied { attempt, problem });
        } else if self.outbox.monitor(reader).is_ok() {
            let kept = cursor.and_then(|name| self.cursors.position(&self.store, name));
            let (start, journal) = (kept.map_or(start, Start::Position), self.store.id());
            self.reading.tell(Event::Open { reader: reader.clone(), attempt, start, journal });
        }
    }

    fn move_cursor(&mut self, reader: &Reference, name: &str, position: u64, is_awaited: bool) {
        if let Err(problem) = self.cursors.set(&self.store, name, Some(position)) {
            let refusal = Answer::Cursor { position, problem: Some(problem) };
            self.answers.send(&mut self.outbox, reader, refusal);
        } else if is_awaited {
            self.cursors.add_waiter(reader, position);
        } else if self.cursors.has_changes() {
            self.lazy_commit.get_or_insert_with(|| after(LAZY_COMMIT));
        }
    }

    fn take_notice(&mut self, error: Error) -> Result<()> {
        match &error {
            Error::Ending(ending) => {
                let is_cut_off = ending.reason == Reason::Unreachable;
                self.writers.end(&mut self.store, &ending.worker, is_cut_off);
                self.reading.tell(Event::Close { reader: ending.worker.clone() });
                // Held answers are to an opening that is over, and must not take the place of the answer below.
                if let Some(held) = &mut self.held_answers {
                    held.retain(|(to, _)| *to != ending.worker);
                }
                if is_cut_off {
                    // The client may have opened again already, after the outage that this tells of.
                    self.answers.send(&mut self.outbox, &ending.worker, Answer::OpenAgain);
                }
                return Ok(());
            }
            Error::Missed { from, count, .. } => self.intake.note_missed(from, Some(*count)),
            Error::Skipped { from, cause, .. } => self.note_loss(from, Some(cause)),
            Error::Unreachable { peer, .. } | Error::Broken { peer, .. } => {
                self.note_loss(peer, None)
            }
            _ if error.is_notice() => {}
            _ => return Err(error),
        }
        self.lazy_commit.get_or_insert_with(|| after(LAZY_COMMIT));
        warn(format_args!("{error}"));
        Ok(())
    }

    /// With a `problem`, one message has been left out for that. Without, any number have not arrived.
    fn note_loss(&mut self, from: &Reference, problem: Option<&str>) {
        if !self.writers.note_loss(from, problem.map(Into::into)) {
            self.intake.note_missed(from, problem.map(|_| 1));
        }
    }

    fn next_duty(&self) -> Instant {
        let retry = self.answers.has_unsent().then(|| after(RETRY_INTERVAL));
        let end_of_sync = self.held_answers.is_some().then(Instant::now);
        [self.lazy_commit, self.next_sync, retry, end_of_sync]
            .into_iter()
            .flatten()
            .fold(self.next_tend, Instant::min)
    }

    fn do_duties(&mut self, inbox: &mut Inbox) -> Result<()> {
        let now = Instant::now();
        let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        self.answers.send_unsent(&mut self.outbox);
        let is_awaited = self.writers.owes_answers()
            || self.intake.needs_commit()
            || self.is_cursor_awaited()
            || !self.askers.is_empty();
        if is_awaited || is_due(self.lazy_commit) {
            self.commit(inbox)?;
        } else {
            self.finish_sync(inbox)?;
        }
        if is_due(self.next_sync) {
            self.sync(inbox)?;
        }
        if self.next_tend <= now {
            self.next_tend = now + TEND_INTERVAL;
            self.tend()?;
        }
        Ok(())
    }

    fn is_cursor_awaited(&self) -> bool {
        self.cursors.has_waiters() || !self.removers.is_empty()
    }

    /// Writes all that has come, then syncs, and only then answers. With a sync interval, writers are answered before the
    /// sync. On a full disk the store undoes all that has come, and the answers are refusals.
    fn commit(&mut self, inbox: &mut Inbox) -> Result<()> {
        self.intake.before_commit(&mut self.store);
        self.cursors.before_commit(&mut self.store);
        let has_messages = self.store.has_buffered_messages();
        let problem = match self.store.write(now_ns()) {
            Ok(()) => None,
            Err(error @ StoreError::Full(_)) => Some(error.to_string()),
            Err(error) => return Err(failure(&self.options.folder, &error)),
        };
        self.finish_sync(inbox)?;
        if let Some(problem) = &problem {
            self.writers.refuse_uncommitted(&self.store, problem);
            self.intake.refuse_uncommitted(&self.store, problem);
        } else {
            let mut counters = self.outbox.endpoint().counters.lock();
            self.cursors.after_write(&self.store, counters.journal.get_or_insert_default());
        }
        self.intake.after_commit(&self.outbox, problem.is_none());
        self.lazy_commit = problem.is_some().then(|| after(TEND_INTERVAL));
        match self.options.sync_interval {
            Some(interval) if !self.is_cursor_awaited() && problem.is_none() => {
                self.store.show_written();
                self.next_sync.get_or_insert_with(|| after(interval));
                self.reading.tell_of_more();
            }
            None if self.may_overlap() => self.begin_sync()?,
            _ => self.sync(inbox)?,
        }
        self.show_positions();
        self.answer(problem.as_deref());
        if problem.is_some() || has_messages {
            self.show_fullness(problem.as_deref());
            self.tend()?;
        }
        Ok(())
    }

    /// A full disk leaves nothing unsynced, so no refusal is ever held back by this.
    fn may_overlap(&self) -> bool {
        self.store.unsynced_bytes() >= LEAST_BYTES_TO_OVERLAP
            && !self.is_cursor_awaited()
            && self.askers.is_empty()
    }

    fn begin_sync(&mut self) -> Result<()> {
        let held = self.held_answers.insert(Vec::new());
        self.writers.answer(&self.store, |to, answer| held.push((to.clone(), answer)));
        self.store.begin_sync().map_err(|error| failure(&self.options.folder, &error))
    }

    /// Waits for any sync that is under way, and gives the answers of its commit.
    fn finish_sync(&mut self, inbox: &mut Inbox) -> Result<()> {
        let Some(held) = self.held_answers.take() else { return Ok(()) };
        self.store.finish_sync().map_err(|error| failure(&self.options.folder, &error))?;
        self.reading.tell_of_more();
        for (to, answer) in held {
            self.answers.send(&mut self.outbox, &to, answer);
        }
        self.intake.answer(inbox, &mut self.outbox)
    }

    /// What has come from no writer is finished only after a sync, even if writers are confirmed sooner.
    fn sync(&mut self, inbox: &mut Inbox) -> Result<()> {
        self.finish_sync(inbox)?;
        self.next_sync = None;
        if self.store.has_unsynced() {
            self.store.sync().map_err(|error| failure(&self.options.folder, &error))?;
            self.reading.tell_of_more();
        }
        self.intake.answer(inbox, &mut self.outbox)
    }

    /// `problem` is why the last commit was undone, if it was.
    fn answer(&mut self, problem: Option<&str>) {
        let Self { outbox, store, answers, .. } = self;
        self.writers.answer(store, |to, answer| answers.send(outbox, to, answer));
        self.cursors.answer(problem, |to, answer| answers.send(outbox, to, answer));
        // A caller that has ended, or does not read its replies, goes without.
        if let Some(problem) = problem {
            for remover in self.removers.drain(..) {
                let _ = outbox.refuse_step(&remover, problem.as_bytes(), &mut SendWait::default());
            }
        }
        for caller in self.askers.drain(..).chain(self.removers.drain(..)) {
            let (envelope, info) = (frame::envelope(CONTROL), Answer::Info(info_of(store)));
            let _ = outbox.reply_step(
                &caller,
                envelope,
                &frame::encode(&info),
                &mut SendWait::default(),
            );
        }
    }

    /// Updates what a look at the system shows of the journal.
    fn show_positions(&self) {
        let mut counters = self.outbox.endpoint().counters.lock();
        let info = counters.journal.get_or_insert_default();
        (info.first, info.next, info.bytes) =
            (self.store.first(), self.store.next(), self.store.bytes());
    }

    fn show_fullness(&mut self, problem: Option<&str>) {
        if self.is_full == problem.is_some() {
            return;
        }
        self.is_full = problem.is_some();
        // Without the alarm, each refusal still has the cause.
        let _ = match problem {
            Some(problem) => self.outbox.raise_alarm(FULL_ALARM, Severity::Error, problem),
            None => self.outbox.lower_alarm(FULL_ALARM).map(drop),
        };
    }

    fn tend(&mut self) -> Result<()> {
        match self.store.tend(now_ns()) {
            Ok(()) | Err(StoreError::Full(_)) => {}
            Err(error) => return Err(failure(&self.options.folder, &error)),
        }
        self.show_positions();
        if self.store.first() == self.store.next() {
            // A reader that has just caught up may have missed what was removed.
            self.reading.tell_of_more();
        }
        Ok(())
    }
}
