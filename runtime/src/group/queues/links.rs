//! Carries out what [`Assignments`] decides for one queue: sends on its members' links, and reads from those how far
//! each member has come.

use std::time::Instant;

use regex::RegexSet;

use super::assignments::{Assignments, Choice, Job};
use crate::control::End;
use crate::group::history::Kept;
use crate::limits::DEFAULT_RING_BYTES;
use crate::message::label::Routing;
use crate::message::postmark::Postmark;
use crate::send::LinkId;
use crate::service::Trouble;
use crate::types::priority::PRIORITIES;
use crate::{Envelope, Error, Outbox, Priority, Progress, Reference, Result, WhenFull};

/// How a publisher reaches one member.
#[derive(Debug)]
pub(super) struct Contact {
    pub(super) reference: Reference,
    pub(super) filter: Option<RegexSet>,
    pub(super) link: LinkId,
}

impl Contact {
    #[inline(always)]
    pub(super) fn wants(&self, action: &str) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.is_match(action))
    }
}

pub(super) type Members = Assignments<Contact, Kept>;

/// The links to the members of all of a publisher's queues.
pub(super) struct Links {
    pub(super) outbox: Outbox,
    /// Set if the publisher is an actor, rather than the worker that has the outbox.
    actor: Option<Reference>,
    /// Whose alarms tell of troubles: the publisher's, or its system's once an actor has left that.
    pub(super) reporter: Reference,
    /// The copies of finished messages, whose memory is used again.
    #[expect(clippy::vec_box, reason = "a copy moves between lists, and is large")]
    spare: Vec<Box<Job<Kept>>>,
}

/// What came of a try to reach a member.
pub(super) enum Attempt {
    Worked,
    /// The member cannot take the message now, and its [`Assignments`] know.
    Refused,
}

impl Links {
    pub(super) fn new(outbox: Outbox, actor: Option<Reference>) -> Self {
        let reporter = actor.as_ref().unwrap_or(outbox.reference()).clone();
        Self { outbox, actor, reporter, spare: Vec::new() }
    }

    pub(super) fn publisher(&self) -> &Reference {
        self.actor.as_ref().unwrap_or(self.outbox.reference())
    }

    pub(super) fn report(&self, trouble: Trouble, comment: std::fmt::Arguments<'_>) {
        self.outbox.domain().membership.process.report(&self.reporter, trouble, comment);
    }

    /// Copies a message, so that it can be sent again.
    #[inline(always)]
    pub(super) fn keep(&mut self, envelope: &Envelope<'_>, payload: &[u8]) -> Box<Job<Kept>> {
        let new = || Job::new(Kept::default(), Priority::default());
        let mut job = self.spare.pop().unwrap_or_else(new);
        job.renew(envelope.priority);
        job.message.set(envelope, payload);
        job
    }

    /// Chooses a member for a new message, and makes its ring ready.
    pub(super) fn make_ready(
        &mut self,
        members: &mut Members,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
    ) -> Result<Choice> {
        loop {
            let choice = members.choose(|contact| contact.wants(envelope.action));
            let Choice::Member(at) = choice else {
                return Ok(choice);
            };
            if members.waiting() > 0 {
                return Ok(Choice::Full);
            }
            let routing = routing(self.actor.as_ref(), envelope.priority);
            // The ring needs room for a postmark, whose contents are not known yet.
            let postmark = Postmark::default();
            let envelope = Envelope { routing: routing.as_ref(), ..envelope.postmarked(&postmark) };
            let mut sender = self.outbox.sender_of(members.members[at].contact.link);
            if sender.is_ready(&envelope, payload_bytes) {
                return Ok(choice);
            }
            let reserved =
                sender.when_full(WhenFull::Fail).reserve(envelope, payload_bytes).map(drop);
            match reserved {
                Ok(()) if self.check(members, at) => return Ok(choice),
                Ok(()) => {}
                Err(error) => self.take_error(members, at, error)?,
            }
        }
    }

    /// Makes each member's ring for a priority, at its full size.
    pub(super) fn prepare(&mut self, members: &mut Members, priority: Priority) -> Result<()> {
        for at in 0..members.members.len() {
            let sender = self.outbox.sender_of(members.members[at].contact.link);
            match sender.when_full(WhenFull::Fail).prepare(priority) {
                Ok(()) => _ = self.check(members, at),
                Err(error) => self.take_error(members, at, error)?,
            }
        }
        Ok(())
    }

    /// Sends a job to a member, or else has the job wait. A job that can never be sent is set aside.
    pub(super) fn send(
        &mut self,
        members: &mut Members,
        at: usize,
        job: Box<Job<Kept>>,
        is_batch: bool,
    ) -> Attempt {
        let (kept, member) = (&job.message, &members.members[at]);
        let postmark =
            if job.is_redelivered { kept.postmark.as_redelivered() } else { kept.postmark };
        let routing = routing(self.actor.as_ref(), job.priority);
        let envelope = Envelope { routing: routing.as_ref(), ..kept.envelope() };
        let expected = member.sent(job.priority) + 1;
        let sender = self.outbox.sender_of(member.contact.link).when_full(WhenFull::Fail);
        match sender.batched_if(is_batch).send(envelope.postmarked(&postmark), &kept.packet.payload)
        {
            Ok(sent) => {
                members.assign(at, job);
                if sent.sequence() != expected {
                    self.replace_link(members, at, None, false);
                }
                return Attempt::Worked;
            }
            Err(error) => match self.take_error(members, at, error) {
                Ok(()) => members.put_back(job),
                Err(_) => members.set_aside(job.message),
            },
        }
        Attempt::Refused
    }

    /// Sends the jobs that wait, as far as members have room.
    pub(super) fn send_waiting(&mut self, members: &mut Members) {
        while let Some((at, job)) =
            members.poll_waiting(|contact, kept| contact.wants(&kept.packet.action))
        {
            self.send(members, at, job, false);
        }
    }

    /// Takes note of an error that is about one member, or will pass. Returns any other.
    #[cold]
    fn take_error(&mut self, members: &mut Members, at: usize, error: Error) -> Result<()> {
        match error {
            Error::Full { .. } => self.take_lack_of_room(members, at),
            Error::OverBudget { need_bytes, budget_bytes, .. } if need_bytes <= budget_bytes => {
                self.take_lack_of_room(members, at)
            }
            Error::Ended { progress, .. } => self.replace_link(members, at, Some(&progress), true),
            Error::Unreachable { progress, .. } | Error::Broken { progress, .. } => {
                self.replace_link(members, at, progress.as_deref(), false)
            }
            Error::NotFound { .. } => {
                self.check(members, at);
                members.handle_failure(at, Instant::now());
            }
            Error::Version { .. }
            | Error::System { .. }
            | Error::Rendezvous { .. }
            | Error::Placement(_)
            | Error::OutOfDescriptors { .. } => {
                self.check(members, at);
                members.handle_failure(at, Instant::now());
                let member = members.members[at].contact.reference.display_name();
                let comment = format_args!("it cannot send to {member} of a queue: {error}");
                self.report(Trouble::BrokenLink, comment);
            }
            error => return Err(error),
        }
        Ok(())
    }

    fn take_lack_of_room(&mut self, members: &mut Members, at: usize) {
        // Even a send that fails may have started the link anew, and so its counts.
        if self.check(members, at) {
            members.handle_full_ring(at, Instant::now());
        }
    }

    /// Finds what each member has finished, and which have ended or left.
    pub(super) fn look(&mut self, members: &mut Members, now: Instant) {
        for at in 0..members.members.len() {
            for priority in Priority::ALL {
                let member = &members.members[at];
                if member.unfinished(priority) == 0 {
                    continue;
                }
                match self.outbox.finished_on(member.contact.link, priority) {
                    Some(count) => self.note_finished(members, at, (priority, count), now),
                    None => _ = self.check(members, at),
                }
            }
        }
        members.handle_time(now, |contact| self.outbox.close_link(contact.link));
    }

    fn note_finished(
        &mut self,
        members: &mut Members,
        at: usize,
        finished: (Priority, u64),
        now: Instant,
    ) {
        members.handle_finished(at, finished, now, |mut job| {
            let packet = &mut job.message.packet;
            if !packet.blobs.is_empty() {
                packet.blobs.clear();
            }
            if packet.payload.capacity() <= DEFAULT_RING_BYTES / 2 {
                self.spare.push(job);
            }
        });
    }

    /// Returns true if a member's link stands. If not, replaces the link.
    fn check(&mut self, members: &mut Members, at: usize) -> bool {
        let member = &members.members[at];
        let (progress, end) = self.outbox.standing_of(member.contact.link);
        // A send that finds its receiver moved, or back after an outage, starts the link anew and says nothing.
        let is_same_link = Priority::ALL.into_iter().all(|it| progress.sent(it) == member.sent(it));
        if is_same_link && end.is_none() {
            return true;
        }
        let has_member_ended = matches!(end, Some(End::Closed | End::Died));
        self.replace_link(members, at, is_same_link.then_some(&progress), has_member_ended);
        false
    }

    /// Takes back all that a member has not finished, by the last `progress` of its link if that is known.
    #[cold]
    fn replace_link(
        &mut self,
        members: &mut Members,
        at: usize,
        progress: Option<&Progress>,
        has_member_ended: bool,
    ) {
        let now = Instant::now();
        let mut received = [0; PRIORITIES];
        if let Some(progress) = progress {
            for priority in Priority::ALL {
                self.note_finished(members, at, (priority, progress.finished(priority)), now);
            }
            if has_member_ended {
                received = progress.received;
            }
        }
        members.handle_end(at, received, now);
        let contact = &mut members.members[at].contact;
        self.outbox.close_link(contact.link);
        contact.link = self.outbox.open_link(&contact.reference, None);
    }

    /// Asks a member for a wake-up once it has finished half of what it has. Returns true if it has done so already.
    pub(super) fn ask_for_finish(&mut self, members: &Members, at: usize) -> bool {
        let member = &members.members[at];
        let mut has_finished = false;
        for priority in Priority::ALL {
            if let unfinished @ 1.. = member.unfinished(priority) {
                let count = member.finished(priority) + unfinished.div_ceil(2);
                has_finished |= self.outbox.ask_for_finish(member.contact.link, priority, count);
            }
        }
        has_finished
    }
}

/// What says that a message is from an actor, rather than from its system.
fn routing(actor: Option<&Reference>, priority: Priority) -> Option<Routing<'_>> {
    actor.map(|actor| Routing { from: Some(actor), priority, ..Routing::default() })
}
