//! One subscriber, as a publisher knows it, and what happens when a message cannot be sent to it.
//!
//! A member is *left out* while the publisher lacks the memory or the descriptors for its ring. The others go on, and
//! the member is told how many messages it has missed, by a signal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use regex::RegexSet;

use super::history::{self, Kept, Owed};
use crate::blob::Urgency;
use crate::control::{Form, LATEST_DEPTH, Signal};
use crate::message::label::Routing;
use crate::send::{LinkId, SendStatus};
use crate::service::Trouble;
use crate::types::warn;
use crate::{Address, Envelope, Error, Outbox, Priority, Reference, Result, Sender};

/// The ring of a member that is left out is tried for each message at first, and then only this often.
const EAGER_TRIES: u32 = 256;
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// A member that is left out is told at once, and then this often while it misses more.
const TELLING_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Member {
    pub(crate) reference: Reference,
    pub(super) filter: Option<RegexSet>,
    /// The depth of a lossy subscription, which may be [`LATEST_DEPTH`]. `None` if the subscription is not lossy.
    pub(crate) depth: Option<u32>,
    /// `None` if the publisher is an actor that reaches the member through its system's rings.
    pub(crate) link: Option<LinkId>,
    pub(super) owed: Owed,
    /// Whether the member may be owed a message, or the news of a miss.
    pub(super) is_behind: bool,
    /// Whether the roster's callback has been asked for, to send the member what it is owed.
    pub(super) has_call: bool,
    pub(super) left_out: Option<Box<LeftOut>>,
    /// Whether any send to the member has worked.
    pub(super) was_reached: bool,
    /// Whether a send has found the member ended or out of reach. The next reading of the board drops the member.
    pub(super) is_gone: bool,
    /// Whether a member that is gone may be alive after all, and so may be admitted again.
    pub(super) is_cut_off: bool,
}

/// Why a member is left out, and what the member has been told.
pub(super) struct LeftOut {
    cause: String,
    /// How many messages the member has missed since it was last told.
    untold: u64,
    told_at: Option<Instant>,
    tries: u32,
    tried_at: Instant,
}

/// Who publishes, and to which group.
pub(crate) struct Source {
    pub(crate) group: Arc<Address>,
    /// Set if the publisher is an actor, rather than the worker that has the outbox.
    pub(crate) actor: Option<Reference>,
}

impl Member {
    pub(super) fn new(
        reference: Reference,
        filter: Option<RegexSet>,
        depth: Option<u32>,
        link: Option<LinkId>,
    ) -> Self {
        Self {
            reference,
            filter,
            depth,
            link,
            owed: Owed::default(),
            is_behind: false,
            has_call: false,
            left_out: None,
            was_reached: false,
            is_gone: false,
            is_cut_off: false,
        }
    }

    pub(super) fn wants(&self, action: &str) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.is_match(action))
    }

    pub(super) fn has_filter(&self) -> bool {
        self.filter.is_some()
    }

    /// Whether the next message can go to the member with nothing to be done first.
    pub(super) fn is_in_step(&self) -> bool {
        self.owed.is_empty() && self.left_out.is_none()
    }

    /// The sender on the member's link. Panics if the member has no link.
    #[inline(always)]
    pub(crate) fn sender<'a>(&self, outbox: &'a mut Outbox) -> Sender<'a> {
        outbox.sender_of(self.link.expect("it has a link"))
    }

    /// Whether a failed send is worth one more try, which makes a new link. A retry helps if the link was broken or cut
    /// off, or if the member is an actor that may have moved out of a process that has ended.
    pub(super) fn needs_retry(&self, error: &Error) -> bool {
        matches!(error, Error::Broken { .. } | Error::Unreachable { .. })
            || matches!(error, Error::Ended { .. }) && self.reference.can_move()
    }

    /// Marks the member as gone or left out, if the error from a send of `payload_bytes` is about this member alone.
    /// Returns any other error.
    #[cold]
    pub(super) fn take_error(&mut self, error: Error, payload_bytes: usize) -> Result<()> {
        // A large payload goes through the publisher's pool. Members that chose to lose nothing must not lose it
        // because the pool fails.
        let may_be_from_pool = self.was_reached
            && self.depth.is_none()
            && payload_bytes > self.reference.max_inline_bytes();
        match error {
            Error::Unreachable { .. } => self.is_cut_off = true,
            // The member may have moved to a process that an outage keeps this one from reaching.
            Error::Ended { died: true, .. } if self.reference.can_move() => self.is_cut_off = true,
            error if error.is_gone() => {}
            Error::Broken { .. } | Error::Version { .. } => {
                warn(format_args!("left a subscriber out: {error}"))
            }
            Error::System { .. } | Error::Placement(_) | Error::OutOfDescriptors { .. }
                if !may_be_from_pool =>
            {
                self.leave_out(error.to_string());
                return Ok(());
            }
            error => return Err(error),
        }
        self.is_gone = true;
        Ok(())
    }
}

/// A lossy member.
impl Member {
    /// Whether it takes only the latest message of each action.
    #[inline]
    pub(super) fn takes_latest(&self) -> bool {
        self.depth == Some(LATEST_DEPTH)
    }

    /// Sends a message after those that are owed. If the socket cannot take what that needs, keeps the message.
    #[inline]
    pub(crate) fn overwrite(
        &mut self,
        outbox: &mut Outbox,
        source: &Source,
        envelope: Envelope<'_>,
        payload: &[u8],
    ) -> Result<()> {
        if self.is_behind && self.overwrite_owed(outbox, source)? == SendStatus::RetryLater
            || self.write(outbox, source, envelope, payload, Urgency::Now)?
                == SendStatus::RetryLater
        {
            if self.takes_latest() {
                self.keep_waiting(outbox, source, &envelope, payload);
            } else {
                self.keep(outbox, &envelope, payload);
            }
        }
        Ok(())
    }

    #[cold]
    fn overwrite_owed(&mut self, outbox: &mut Outbox, source: &Source) -> Result<SendStatus> {
        while let Some(kept) = self.owed.first() {
            let (envelope, payload) = (kept.envelope(), &kept.packet.payload);
            match self.write(outbox, source, envelope, payload, Urgency::Now) {
                Ok(SendStatus::Done) => {}
                // A message that can never fit must not fail those behind it.
                Err(Error::OverBudget { .. }) => {
                    self.sender(outbox).add_unwritten(kept.priority, 1)
                }
                waits_or_fails => return waits_or_fails,
            }
            self.owed.at(kept.priority).pop_front();
        }
        Ok(SendStatus::Done)
    }

    /// Sends a message that is owed, if that pushes no other out.
    pub(super) fn overwrite_kept(
        &self,
        outbox: &mut Outbox,
        source: &Source,
        kept: &Kept,
    ) -> Result<SendStatus> {
        self.write(outbox, source, kept.envelope(), &kept.packet.payload, Urgency::CanWait)
    }

    #[inline]
    fn write(
        &self,
        outbox: &mut Outbox,
        source: &Source,
        envelope: Envelope<'_>,
        payload: &[u8],
        urgency: Urgency,
    ) -> Result<SendStatus> {
        let (from, priority) = (source.actor.as_ref(), envelope.priority);
        let routing = Routing { from, priority, ..Routing::default() };
        let envelope = if from.is_some() { envelope.routed(&routing) } else { envelope };
        if let Some(link) = self.link.filter(|_| self.takes_latest())
            && outbox.replace_on(link, &envelope, payload).is_some()
        {
            return Ok(SendStatus::Done);
        }
        self.sender(outbox).overwrite(envelope, payload, urgency)
    }

    /// Keeps what the member's ring would hold. A message that would lend memory is missed instead, and so are all
    /// before it, since no limit on [pins](crate::blob::Pins) would cover such a message here.
    #[cold]
    fn keep(&mut self, outbox: &mut Outbox, envelope: &Envelope<'_>, payload: &[u8]) {
        let depth = self.depth.expect("it is lossy");
        let layout = Form::Lossy(depth).lossy_layout(self.reference.ring_bytes());
        let fits = layout.is_some_and(|layout| payload.len() <= layout.max_body_bytes());
        let queue = self.owed.at(envelope.priority);
        let missed = if fits && envelope.blobs.is_empty() {
            history::push(queue, depth as usize, envelope, payload)
        } else {
            queue.drain(..).count() as u64 + 1
        };
        self.sender(outbox).add_unwritten(envelope.priority, missed);
        self.is_behind = true;
    }

    /// Tells the member of the misses that its next message would have told of, and of `more`.
    pub(super) fn tell_unwritten(&self, outbox: &mut Outbox, source: &Source, more: u64) {
        let count = more + self.link.map_or(0, |link| outbox.sender_of(link).take_unwritten());
        if count > 0 {
            self.signal_misses(outbox, source, count, None);
        }
    }
}

/// A member that is left out.
impl Member {
    pub(super) fn leave_out(&mut self, cause: String) {
        let tried_at = Instant::now();
        let new = || LeftOut { cause: String::new(), untold: 0, told_at: None, tries: 0, tried_at };
        let left_out = self.left_out.get_or_insert_with(|| Box::new(new()));
        (left_out.cause, left_out.tried_at) = (cause, tried_at);
        left_out.tries = left_out.tries.saturating_add(1);
        self.is_behind = true;
    }

    /// Whether a send is worth trying. If a new ring can be made, the member is told of its misses first.
    #[cold]
    pub(super) fn may_be_back(
        &mut self,
        outbox: &mut Outbox,
        source: &Source,
        priority: Priority,
    ) -> bool {
        if self.link.is_some() && self.sender(outbox).ring_bytes(priority).is_some() {
            return true;
        }
        let is_too_soon = |left_out: &LeftOut| {
            left_out.tries >= EAGER_TRIES && left_out.tried_at.elapsed() < RETRY_INTERVAL
        };
        if self.left_out.as_deref().is_some_and(is_too_soon) {
            return false;
        }
        if let Err(error) = crate::send::try_making_ring(&self.reference, self.depth) {
            self.leave_out(error.to_string());
            return false;
        }
        self.tell_misses(outbox, source);
        true
    }

    /// Counts messages that the member has missed, and tells it if that is due.
    #[cold]
    pub(super) fn miss(&mut self, outbox: &Outbox, source: &Source, count: u64) {
        let left_out = self.left_out.as_mut().expect("it is left out");
        left_out.untold += count;
        self.is_behind = true;
        if left_out.told_at.is_none_or(|at| at.elapsed() >= TELLING_INTERVAL) {
            self.tell_misses(outbox, source);
        }
    }

    /// Tells a member that is left out of the cause and its misses, unless it knows of both.
    #[cold]
    pub(super) fn tell_misses(&mut self, outbox: &Outbox, source: &Source) {
        let has_news = |left_out: &&mut LeftOut| left_out.untold > 0 || left_out.told_at.is_none();
        let Some(left_out) = self.left_out.as_deref_mut().filter(has_news) else {
            return;
        };
        let cause =
            format!("it cannot publish {} to this subscriber: {}", source.group, left_out.cause);
        let comment =
            format!("it leaves {} out: {}", self.reference.display_name(), left_out.cause);
        let count = std::mem::take(&mut left_out.untold);
        if left_out.told_at.replace(Instant::now()).is_none() {
            warn(format_args!("a publisher to {}: {comment}", source.group));
        }
        let process = &outbox.domain().membership.process;
        process.report(source.reference(outbox), Trouble::Dropped, format_args!("{comment}"));
        self.signal_misses(outbox, source, count, Some(cause));
    }

    /// Tells the member of messages that no ring will count as missed.
    pub(super) fn signal_misses(
        &self,
        outbox: &Outbox,
        source: &Source,
        count: u64,
        cause: Option<String>,
    ) {
        let signal = Signal::Missed { from: source.reference(outbox).clone(), count, cause };
        outbox.domain().membership.process.control().signal(&self.reference, signal);
    }
}

impl Source {
    pub(super) fn reference<'a>(&'a self, outbox: &'a Outbox) -> &'a Reference {
        self.actor.as_ref().unwrap_or(outbox.reference())
    }
}
