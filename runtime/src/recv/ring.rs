//! One ring into an inbox: its records, turned into messages.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nearwire_shm::fork::Origin;
use nearwire_shm::ring::{Header, Kind, Reader};
use nearwire_shm::{LINE_BYTES, cpu};

use super::attachments::Attachments;
use super::held::Held;
use super::postmarks::Postmarks;
#[cfg(feature = "actors")]
use super::work::Reporter;
use crate::Error;
use crate::blob::{Debts, Unready};
use crate::message::label::{DefinedLabels, Role};
use crate::service::Inlet;
use crate::service::lossy::LossyReader;

/// A ring that has brought so many messages without going quiet gets a promise to poll.
const MESSAGES_FOR_PROMISE: u64 = 64;

/// A reader that is fewer lines behind than this has its processor fetch those that are being written.
const CLOSE_LINES: u64 = 128;

/// The most lines of a record that are polled besides its first. More would hold up a writer that is filling them.
const MOST_EXPECTED_LINES: u64 = 5;

/// A thousand times what a store takes to leave its core. No processor bounds that, so the service thread's
/// sweep stands behind it.
pub(super) const STORE_DELAY: Duration = Duration::from_millis(1);

pub(super) const MALFORMED_TYPE: &str = "it described a malformed type";

/// What has become of a [promise to poll](Reader::promise_to_poll).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Promise {
    None,
    Given,
    /// With a time just after that.
    TakenBack(Instant),
}

/// Why a ring has no message to give, though it has a record.
pub(super) enum Setback {
    Broken(Box<str>),
    /// A message was left out.
    Skipped(Error),
    /// The next message must wait.
    Delayed(Error),
}

impl From<&str> for Setback {
    fn from(cause: &str) -> Self {
        Self::Broken(cause.into())
    }
}

/// The fields that each message touches come first.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Ring {
    pub(super) origin: Origin,
    /// Whether `held` has any message. This copy spares the usual path a line of the cache.
    pub(super) has_held: bool,
    /// Whether the writer is told of each message as it is lent. That is so for a queue's messages, unless the inbox
    /// only passes them on.
    pub(super) shows_received: bool,
    /// How many messages have been released.
    pub(super) released: u64,
    /// Set if this ring carries only the tokens of a lossy ring.
    pub(super) lossy: Option<Box<LossyReader>>,
    /// How many lines the next record may have after its first, while messages come one at a time.
    expected_lines: usize,
    pub(super) reader: Reader,
    pub(super) attachments: Attachments,
    pub(super) labels: DefinedLabels,
    pub(super) inlet: Inlet,
    pub(super) held: Held,
    pub(super) postmarks: Postmarks,
    /// What this process has borrowed from the writer's.
    pub(super) debts: Arc<Debts>,
    /// Whether it is polled. If not, its writer rings the doorbell.
    pub(super) is_active: bool,
    /// Whether its last run ended with a postmark, and with the reader at the writer or just behind.
    pub(super) has_short_runs: bool,
    /// Whether it is left alone until its guest has room again.
    pub(super) is_suspended: bool,
    /// The slot and key of the ring that waits for this one to end.
    pub(super) next_ring: Option<(usize, u64)>,
    /// Whether its inbox only passes its messages on, to a receiver elsewhere.
    is_forwarded: bool,
    /// Whether its writer has closed it.
    pub(super) is_retired: bool,
    /// Whether its end is an outage, of which the inbox must tell.
    pub(super) is_cut_off: bool,
    /// `released`, at the last tidying.
    pub(super) released_before: u64,
    /// `released`, when its last run ended and when it last went quiet.
    released_by_runs: u64,
    released_when_quiet: u64,
    /// The reader's position when its last run ended.
    position_after_run: u64,
    /// The value of `released` at which to look how far ahead the writer is.
    next_look: u64,
    promise: Promise,
    /// `released`, before and after the last messages that were [abandoned](Self::abandon) in a row.
    abandoned: Range<u64>,
    /// Set once a message has been [handed out as work](super::Work).
    #[cfg(feature = "actors")]
    pub(super) reporter: Option<Arc<Reporter>>,
}

impl Ring {
    pub(super) fn new(inlet: Inlet, reader: Reader, lossy: Option<Box<LossyReader>>) -> Self {
        Self {
            reader,
            lossy,
            has_held: false,
            shows_received: inlet.is_from_queue() && inlet.is_for_its_inbox(),
            #[cfg(feature = "actors")]
            reporter: None,
            held: Held::default(),
            postmarks: Postmarks::default(),
            abandoned: 0..0,
            attachments: Attachments::default(),
            released: inlet.taken,
            labels: DefinedLabels::default(),
            origin: Origin::here(),
            next_ring: None,
            is_active: false,
            has_short_runs: false,
            is_suspended: false,
            is_forwarded: inlet.opening.is_some(),
            is_retired: false,
            is_cut_off: false,
            released_before: inlet.taken,
            released_by_runs: inlet.taken,
            released_when_quiet: inlet.taken,
            expected_lines: 0,
            position_after_run: 0,
            next_look: inlet.taken,
            promise: Promise::None,
            debts: Debts::of(&inlet.peer, &inlet.peer_data),
            inlet,
        }
    }

    /// Whether it has a record.
    #[inline(always)]
    pub(super) fn poll(&self) -> bool {
        self.reader.prefetch(self.expected_lines);
        self.reader.is_ready()
    }

    /// Whether the next record is a sound message. Gives nothing if there is no record.
    #[inline(always)]
    pub(super) fn find_message_at_once(&mut self) -> Option<bool> {
        self.reader.peek_message().map(|is_usual| is_usual || self.find_message_with_addition())
    }

    /// Whether a message is next.
    #[inline(always)]
    pub(super) fn find_message(&mut self) -> Result<bool, Setback> {
        match self.find_message_at_once() {
            Some(false) => self.find_other_message(),
            found => Ok(found.is_some()),
        }
    }

    /// The usual case of a message with blobs: says whether one is next, and all of them known.
    #[inline(never)]
    pub(super) fn load_at_once(&mut self) -> bool {
        if !self.attachments.is_loaded
            && let Ok(Some(Header { kind: Kind::Attachments, .. })) = self.reader.peek()
            && !self.is_control()
            && self.attachments.try_load(self.reader.payload(), false, &self.debts).is_ok()
        {
            self.inlet.taken = self.released + 1;
            self.take_addition();
        }
        self.attachments.is_loaded
    }

    /// Sees to records that define labels, and to messages with blobs.
    #[inline(never)]
    fn find_other_message(&mut self) -> Result<bool, Setback> {
        if self.attachments.is_loaded {
            return Ok(true);
        }
        // One lap at most, or a writer that defines labels for ever would keep us here.
        for _ in 0..self.reader.segment().size_bytes() / LINE_BYTES {
            match self
                .reader
                .peek()
                .map_err(|corrupt| Setback::Broken(corrupt.to_string().into()))?
            {
                None => break,
                Some(Header { kind: Kind::Message, .. }) => {
                    self.take_addition();
                    return Ok(true);
                }
                Some(Header { kind: Kind::Definition, label, flag: epoch }) => {
                    let defined = self.labels.define(label, epoch, self.reader.payload());
                    defined.ok_or("it defined a malformed action")?;
                    self.reader.release();
                }
                Some(header @ Header { kind: Kind::Description, .. }) => {
                    let taken = self.labels.types().take_part(header, self.reader.payload());
                    taken.ok_or(MALFORMED_TYPE)?;
                    self.reader.release();
                    // A description may be larger than the ring, and then no message comes to wake the writer.
                    if self.reader.is_wanted() {
                        self.wake_writer();
                    }
                }
                Some(Header { kind: Kind::Token, .. }) => {
                    if self.take_lossy()? {
                        return Ok(true);
                    }
                }
                // This is a barrier, whose sender only wants to see it finished.
                Some(Header { kind: Kind::Attachments, .. })
                    if self.is_control() && !self.is_forwarded =>
                {
                    self.load(false)?;
                    self.release();
                }
                Some(Header { kind, .. }) => return self.load(kind == Kind::Spill).map(|()| true),
            }
        }
        Ok(false)
    }

    /// Whether the record last found is from an actor system itself, rather than from a program.
    #[inline(always)]
    fn is_control(&self) -> bool {
        let route = &self.labels.context(self.reader.label()).route;
        route.as_ref().is_some_and(|route| route.role == Role::Control)
    }

    #[inline]
    fn load(&mut self, is_spilled: bool) -> Result<(), Setback> {
        self.take_addition();
        let (from, sequence) = (&self.inlet.sender, self.released + 1);
        let cause = match self.attachments.load(
            self.reader.payload(),
            is_spilled,
            &self.inlet,
            &self.debts,
        ) {
            Ok(()) => {
                self.inlet.taken = sequence;
                return Ok(());
            }
            Err(Unready::Short(cause)) => {
                return Err(Setback::Delayed(Error::Delayed {
                    from: from.clone(),
                    cause: cause.into(),
                }));
            }
            Err(Unready::Unknown) => "a blob's segment was never sent".into(),
            Err(Unready::Unsound(cause)) => cause,
        };
        let notice = Error::Skipped { from: from.clone(), sequence, cause };
        self.inlet.taken = sequence;
        self.abandon();
        Err(Setback::Skipped(notice))
    }

    /// The payload of a message that is more than an inline record.
    #[cold]
    pub(super) fn loaded_payload(&self) -> &[u8] {
        let copy = self.lossy.as_ref().filter(|_| self.attachments.is_copy);
        self.attachments.payload(copy.map_or(self.reader.payload(), |lossy| lossy.copy()))
    }

    /// Gives the message last found back to the writer.
    #[inline(always)]
    pub(super) fn release(&mut self) {
        if !self.is_usual() || std::thread::panicking() {
            return self.release_unusual();
        }
        self.release_record();
    }

    /// Whether the message last found is an inline record, no message is held, and this is no forked child.
    #[inline(always)]
    pub(super) fn is_usual(&self) -> bool {
        !self.attachments.is_loaded && !self.has_held && !self.origin.is_inherited()
    }

    /// Releases a [usual](Self::is_usual) message whose handler has returned, and says whether an inline one is next.
    #[inline(always)]
    pub(super) fn go_on_to_message(&mut self) -> bool {
        self.released += 1;
        let found = self.reader.go_on_to_message(self.released);
        if self.reader.is_wanted() {
            self.wake_writer();
        }
        found.is_some_and(|is_usual| is_usual || self.find_message_with_addition())
    }

    #[inline(always)]
    fn release_record(&mut self) {
        self.released += 1;
        self.reader.finish(self.released);
        self.reader.release();
        if self.reader.is_wanted() {
            self.wake_writer();
        }
    }

    #[cold]
    #[inline(never)]
    fn release_unusual(&mut self) {
        let is_copy = self.attachments.is_copy;
        if self.attachments.is_loaded {
            self.attachments.unload();
        }
        if is_copy {
            // Its token stays, for those that may follow.
            self.released += 1;
            if !self.origin.is_inherited() {
                self.reader.finish(self.released);
            }
        } else if self.origin.is_inherited() || std::thread::panicking() {
            self.abandon();
        } else if !self.has_held {
            self.release_record();
        } else {
            self.free_record();
            self.show_counts();
        }
    }

    /// For a forwarding inbox: frees the message's room, and leaves it to count as finished later.
    #[inline]
    pub(super) fn pass_on(&mut self) {
        let is_copy = self.attachments.is_copy;
        if self.attachments.is_loaded {
            self.attachments.unload();
        }
        if is_copy {
            self.released += 1;
        } else {
            self.free_record();
            self.reader.show_released(self.released);
        }
    }

    /// Gives a message's room back to the writer, and does not tell that it is finished.
    #[inline]
    fn free_record(&mut self) {
        self.released += 1;
        self.reader.release();
        if self.reader.is_wanted() {
            self.wake_writer();
        }
    }

    /// Frees a message without counting it as finished. The next that is released covers it too. A forked child
    /// touches nothing.
    #[cold]
    #[inline(never)]
    fn abandon(&mut self) {
        if self.origin.is_inherited() {
            return;
        }
        if self.abandoned.end != self.released {
            self.abandoned.start = self.released;
        }
        self.free_record();
        self.abandoned.end = self.released;
    }

    /// Tells the writer how many messages are released, and how many finished. The second count stops before the oldest
    /// held message.
    pub(super) fn show_counts(&mut self) {
        self.has_held = !self.held.is_empty();
        let is_last_abandoned = self.abandoned.end == self.released;
        let handled = if is_last_abandoned { self.abandoned.start } else { self.released };
        self.reader.finish(self.held.oldest().map_or(handled, |oldest| handled.min(oldest - 1)));
        self.reader.show_released(self.released);
        if self.reader.is_wanted() {
            self.wake_writer();
        }
    }

    /// For a forwarding inbox: tells the writer that the true receiver has finished so many messages.
    pub(super) fn finish_passed_on(&mut self, sequence: u64) {
        self.reader.finish(sequence);
        if self.reader.is_wanted() {
            self.wake_writer();
        }
    }

    /// Gives how many messages its run has brought.
    #[inline(always)]
    pub(super) fn end_run(&mut self, may_promise: bool) -> u64 {
        if self.promise != Promise::Given
            && may_promise
            && self.is_active
            && self.released - self.released_when_quiet >= MESSAGES_FOR_PROMISE
        {
            self.reader.promise_to_poll();
            self.promise = Promise::Given;
        }
        let messages = self.released - std::mem::replace(&mut self.released_by_runs, self.released);
        if messages > 0 {
            self.note_size(messages);
        }
        messages
    }

    /// Expects the next record to be like the last few. In a stream, polling its lines would only slow the writer.
    #[inline(always)]
    fn note_size(&mut self, messages: u64) {
        let before = std::mem::replace(&mut self.position_after_run, self.reader.position());
        let lines = self.position_after_run.wrapping_sub(before) / LINE_BYTES as u64;
        let is_alone = messages == 1 && lines <= 1 + MOST_EXPECTED_LINES;
        self.expected_lines = if is_alone && cpu::polls_further_lines() {
            (lines as usize).max(self.expected_lines).saturating_sub(1)
        } else {
            0
        };
    }

    /// After a whole run: whether the writer is only just ahead. A reader can slow its writer so much that it keeps
    /// step with it, and never finds the ring empty.
    pub(super) fn is_close_behind(&mut self) -> bool {
        if self.released < self.next_look {
            return false;
        }
        let lead_lines = self.reader.lead_bytes() / LINE_BYTES as u64;
        // A look takes a line from the writer, so a long lead puts the next one off.
        self.next_look = self.released + lead_lines / 2;
        lead_lines < CLOSE_LINES
    }

    /// Asks the writer to ring the doorbell from now on. Returns false if polling must go on all the same, because a
    /// record is there or may be about to show.
    pub(super) fn go_quiet(&mut self, bit: u16) -> bool {
        // The clock comes first, so that the last look at the ring follows the wait.
        if matches!(self.promise, Promise::TakenBack(at) if at.elapsed() >= STORE_DELAY) {
            self.promise = Promise::None;
        }
        // A member that waits for more has got over its panic. No later message may come to cover the abandoned one,
        // since that one counts against the prefetch.
        if self.shows_received && !self.abandoned.is_empty() {
            self.abandoned = 0..0;
            self.show_counts();
        }
        let is_empty = self.reader.go_quiet(bit);
        if self.promise == Promise::Given {
            self.promise = Promise::TakenBack(Instant::now());
        }
        self.released_when_quiet = self.released;
        self.wake_writer();
        is_empty && self.promise == Promise::None
    }

    #[cold]
    #[inline(never)]
    fn wake_writer(&mut self) {
        if self.reader.owes_wake_up() {
            self.inlet.offer_room();
        }
    }
}
