//! A publisher's queues. A *queue* is a name that subscribers share, and each message goes to one of those members.
//!
//! The publisher keeps a copy of each message until the member's ring shows it as finished. [`assignments`] decides
//! who gets what, [`links`] carries that out, and this file ties both to the group's board and to publishing. While
//! the publisher is idle, its roster's callback [tends](Queues::tend) the queues.

mod assignments;
mod fanout;
mod links;
mod pace;
#[cfg(test)]
mod simulation;
mod terms;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use foldhash::HashMap;
use regex::RegexSet;

use self::assignments::{Choice, MOST_ENDED_MEMBERS};
use self::links::{Attempt, Contact, Links, Members};
use self::pace::Looks;
pub use self::terms::QueueTerms;
pub(super) use self::waiting::{AWAITED_FINISH, AWAITED_MEMBER};
use super::member::Source;
use super::subscription::compile;
use crate::send::OutboxOptions;
use crate::service::{Listener, QUEUE_STREAM, Trouble};
#[cfg(feature = "actors")]
use crate::types::reference::Incarnation;
use crate::types::warn;
use crate::{Address, Envelope, Error, Outbox, Priority, Reference, Result};

/// A member, as the board lists it.
pub(super) struct Listed<'a> {
    pub(super) subscriber: Reference,
    pub(super) filters: Vec<&'a str>,
    pub(super) queue: QueueTerms,
}

struct Queue {
    name: Box<str>,
    members: Members,
    /// The filters of the last members that the queue had. While it has none, they say which messages it waits for.
    last_filters: Vec<Option<RegexSet>>,
    /// One of its last members, for an error to name.
    last_member: Reference,
    /// Whom the message that has been [made ready](Queues::make_ready) is for.
    choice: Choice,
}

/// Every queue that a publisher has seen in its group.
pub(crate) struct Queues {
    queues: Vec<Queue>,
    links: Links,
    looks: Looks,
    group: Arc<Address>,
    /// A number that no worker of this process has.
    #[cfg(feature = "actors")]
    number: u64,
    /// Has the roster's callback called soon.
    prompt: Arc<dyn Fn() + Send + Sync>,
    /// Whether a member's wake-up is to have that effect. SeqCst everywhere: the flag is set before a wake-up is asked
    /// for.
    prompts_on_finish: Arc<AtomicBool>,
    /// Whether any unfinished message may have blobs, which must be let go as soon as it is finished.
    keeps_blobs: bool,
    set_aside: u64,
}

/// How many queues have taken a message, and how many had no room for it.
#[derive(Default)]
pub(crate) struct Taken {
    pub(crate) queued: usize,
    pub(crate) dropped: u64,
}

impl Queues {
    /// `outbox` and `stream` are those of the group's other subscribers.
    pub(super) fn new(outbox: &Outbox, stream: u64, source: &Source, listener: &Listener) -> Self {
        let prompt: Arc<dyn Fn() + Send + Sync> = Arc::new(listener.prompter());
        let prompts_on_finish = Arc::new(AtomicBool::new(false));
        let on_room = {
            let (prompt, is_wanted) = (prompt.clone(), prompts_on_finish.clone());
            move || {
                if is_wanted.load(SeqCst) {
                    prompt();
                }
            }
        };
        let outbox = outbox.sibling(OutboxOptions {
            group: Some(source.group.clone()),
            stream: stream | QUEUE_STREAM,
            on_end: Some(prompt.clone()),
            on_room: Some(Arc::new(on_room)),
        });
        Self {
            queues: Vec::new(),
            #[cfg(feature = "actors")]
            number: outbox.domain().membership.process.next_number(),
            links: Links::new(outbox, source.actor.clone()),
            looks: Looks::new(Instant::now()),
            group: source.group.clone(),
            prompt,
            prompts_on_finish,
            keeps_blobs: false,
            set_aside: 0,
        }
    }

    /// Brings the members up to date with the board.
    pub(super) fn follow_board(&mut self, listed: Vec<Listed<'_>>) {
        let now = Instant::now();
        let mut by_queue: HashMap<String, Vec<Listed<'_>>> = HashMap::default();
        for member in listed {
            by_queue.entry(member.queue.name.clone()).or_default().push(member);
        }
        for queue in &mut self.queues {
            let listed = by_queue.remove(&*queue.name).unwrap_or_default();
            queue.follow_board(listed, &mut self.links.outbox, now);
        }
        for (name, listed) in by_queue {
            let mut queue = Queue {
                name: name.into(),
                members: Members::default(),
                last_filters: Vec::new(),
                last_member: listed[0].subscriber.clone(),
                choice: Choice::Unwanted,
            };
            queue.follow_board(listed, &mut self.links.outbox, now);
            self.queues.push(queue);
        }
    }

    /// What stands for these queues among the receivers that have paused an actor.
    #[cfg(feature = "actors")]
    pub(crate) fn identity(&self) -> Incarnation {
        Incarnation { worker: self.number, ..self.links.outbox.reference().incarnation() }
    }

    /// For the queues of an actor that has ended or moved, and so can have no alarm here.
    #[cfg(feature = "actors")]
    pub(crate) fn report_as_system(&mut self) {
        self.links.reporter = self.links.outbox.reference().clone();
    }

    /// Whether any member asks for send times.
    pub(super) fn wants_times(&self) -> bool {
        let mut contacts = self.queues.iter().flat_map(|queue| queue.members.subscribers());
        contacts.any(|contact| contact.reference.ring().send_times)
    }

    /// Makes the rings to the present members for a priority, at their full size.
    pub(super) fn prepare(&mut self, priority: Priority) -> Result<()> {
        self.queues
            .iter_mut()
            .try_for_each(|queue| self.links.prepare(&mut queue.members, priority))
    }

    pub(crate) fn subscribers(&self) -> usize {
        self.queues.iter().map(|queue| queue.members.subscribers().count()).sum()
    }

    /// How many messages were unfinished at the last [look](Self::look), counted for each queue.
    pub(crate) fn unfinished(&self) -> usize {
        self.queues.iter().map(|queue| queue.members.unfinished()).sum()
    }

    pub(crate) fn set_aside(&self) -> u64 {
        self.set_aside
    }

    /// Finds what has been finished, and sends what waits.
    pub(crate) fn look(&mut self) {
        let now = Instant::now();
        self.looks.note_look(now);
        for at in 0..self.queues.len() {
            let members = &mut self.queues[at].members;
            self.links.look(members, now);
            self.links.send_waiting(members);
            self.report_set_aside(at);
        }
    }

    fn report_set_aside(&mut self, at: usize) {
        let Queue { name, members, .. } = &mut self.queues[at];
        while let Some(kept) = members.poll_set_aside() {
            self.set_aside += 1;
            let comment = format_args!(
                "set aside message {} to {}, with the action {:?}: it cannot be sent, or \
                 {MOST_ENDED_MEMBERS} members of the queue {name:?} have ended while they had it",
                kept.postmark.published().unwrap_or_default(),
                self.group,
                kept.packet.action,
            );
            warn(comment);
            self.links.report(Trouble::SetAside, comment);
        }
    }

    /// For the roster's callback. Returns true if that must be called again at the next tick.
    pub(crate) fn tend(&mut self) -> bool {
        self.look();
        self.keeps_blobs &= self.unfinished() > 0;
        let must_follow = self.keeps_blobs || self.most_waiting() > 0;
        self.prompts_on_finish.store(must_follow, SeqCst);
        if must_follow && self.ask_for_finish() {
            (self.prompt)();
        }
        must_follow || self.queues.iter().any(|queue| queue.members.awaits_time())
    }

    /// Asks each member for a wake-up once it has finished some more. Returns true if one has done so already.
    pub(super) fn ask_for_finish(&mut self) -> bool {
        let mut has_finished = false;
        for Queue { members, .. } in &self.queues {
            for at in 0..members.members.len() {
                has_finished |= self.links.ask_for_finish(members, at);
            }
        }
        has_finished
    }

    /// Sees to it that every member will find all that has been sent.
    pub(super) fn announce(&mut self) {
        for member in self.queues.iter().flat_map(|queue| &queue.members.members) {
            self.links.outbox.sender_of(member.contact.link).announce();
        }
    }

    /// The most messages that wait for a member of one queue.
    pub(crate) fn most_waiting(&self) -> usize {
        self.queues.iter().map(|queue| queue.members.waiting()).max().unwrap_or(0)
    }
}

/// Publishing.
impl Queues {
    /// Publishes an inline message to the only queue, if that needs no preparing. Returns false if it has not.
    #[inline(always)]
    pub(super) fn publish_at_once(
        &mut self,
        envelope: &Envelope<'_>,
        payload: &[u8],
        is_batch: bool,
    ) -> bool {
        let [Queue { members, .. }] = &mut self.queues[..] else {
            return false;
        };
        if self.looks.is_due() || members.waiting() > 0 {
            return false;
        }
        let Choice::Member(at) = members.choose(|contact| contact.wants(envelope.action)) else {
            return false;
        };
        let (outbox, link) = (&mut self.links.outbox, members.members[at].contact.link);
        let Some(caption) = outbox.labels.caption_if_inline(envelope, payload.len()) else {
            return false;
        };
        if outbox.send_postmarked_on(link, caption, envelope, payload, is_batch).is_none() {
            return false;
        }
        members.assign(at, self.links.keep(envelope, payload));
        self.looks.count_message();
        true
    }

    /// The first half of a publication: chooses a member in each queue, and makes its ring ready. Returns false if a
    /// queue that wants the message has no room for it.
    pub(crate) fn make_ready(
        &mut self,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
    ) -> Result<bool> {
        if !self.looks.is_due() && self.choose(envelope, payload_bytes)? {
            return Ok(true);
        }
        self.look();
        self.choose(envelope, payload_bytes)
    }

    fn choose(&mut self, envelope: &Envelope<'_>, payload_bytes: usize) -> Result<bool> {
        let mut has_room = true;
        for queue in &mut self.queues {
            queue.choice = self.links.make_ready(&mut queue.members, envelope, payload_bytes)?;
            if queue.choice == Choice::Full && !queue.has_wanted(envelope.action) {
                queue.choice = Choice::Unwanted;
            }
            has_room &= queue.choice != Choice::Full;
        }
        Ok(has_room)
    }

    /// The second half of a publication. A queue with no room drops the message, unless it is to wait there.
    pub(crate) fn send(
        &mut self,
        envelope: &Envelope<'_>,
        payload: &[u8],
        when_no_room: NoRoom,
        is_batch: bool,
    ) -> Taken {
        let (mut taken, mut needs_tending) = (Taken::default(), false);
        if !envelope.blobs.is_empty() {
            self.keeps_blobs = true;
            self.prompts_on_finish.store(true, SeqCst);
        }
        for Queue { name, members, choice, .. } in &mut self.queues {
            match (std::mem::take(choice), when_no_room) {
                (Choice::Unwanted, _) => continue,
                (Choice::Full, NoRoom::Drop) => {
                    let comment = format_args!(
                        "it drops messages, because the queue {name:?} of {} has no free member",
                        self.group
                    );
                    self.links.report(Trouble::Dropped, comment);
                    taken.dropped += 1;
                    continue;
                }
                (Choice::Full, NoRoom::Keep) => {
                    needs_tending |= members.waiting() == 0;
                    members.postpone(self.links.keep(envelope, payload));
                }
                (Choice::Member(at), _) => {
                    let job = self.links.keep(envelope, payload);
                    needs_tending |= match self.links.send(members, at, job, is_batch) {
                        Attempt::Worked if envelope.blobs.is_empty() => false,
                        Attempt::Worked => self.links.ask_for_finish(members, at),
                        Attempt::Refused => true,
                    };
                }
            }
            taken.queued += 1;
        }
        self.looks.count_message();
        if needs_tending {
            (self.prompt)();
        }
        taken
    }

    /// The error for a message that a queue has had no room for.
    pub(crate) fn full(&self) -> Error {
        let queue = self.full_queue();
        Error::Full { to: queue.last_member.clone(), queue: Some(queue.name.clone()) }
    }

    /// Panics unless [`make_ready`](Self::make_ready) has just returned false.
    fn full_queue(&self) -> &Queue {
        self.queues.iter().find(|queue| queue.choice == Choice::Full).expect("a queue is full")
    }
}

/// What becomes of a message in a queue that has no room for it.
#[derive(Clone, Copy)]
pub(crate) enum NoRoom {
    Drop,
    /// It waits in the publisher's memory.
    #[cfg_attr(not(feature = "actors"), expect(dead_code, reason = "only an actor cannot wait"))]
    Keep,
}

impl Queue {
    fn follow_board(&mut self, listed: Vec<Listed<'_>>, outbox: &mut Outbox, now: Instant) {
        let known = self.members.members.iter().enumerate();
        let mut unlisted: HashMap<_, _> =
            known.map(|(at, member)| (member.contact.reference.clone(), at)).collect();
        for Listed { subscriber: reference, filters, queue } in listed {
            let known = unlisted.get(&reference).map(|&at| &self.members.members[at].contact);
            let compiled = match known.and_then(|known| known.filter.as_ref()) {
                Some(known) if known.patterns() == filters => Ok(Some(known.clone())),
                _ => compile(&filters),
            };
            let Ok(filter) = compiled else {
                continue;
            };
            self.last_member = reference.clone();
            if let Some(at) = unlisted.remove(&reference) {
                let contact = &mut self.members.members[at].contact;
                (contact.reference, contact.filter) = (reference, filter);
                self.members.handle_listed(at, queue.prefetch, now);
            } else {
                let link = outbox.open_link(&reference, None);
                let contact = Contact { reference, filter, link };
                self.members.handle_new_member(contact, queue.prefetch, now);
            }
        }
        for at in unlisted.into_values() {
            self.members.handle_unlisted(at, now);
        }
        if self.members.subscribers().next().is_some() {
            self.last_filters =
                self.members.subscribers().map(|contact| contact.filter.clone()).collect();
        }
    }

    /// Whether its present members, or else its last, let an action through.
    fn has_wanted(&self, action: &str) -> bool {
        let wants =
            |filter: &Option<RegexSet>| filter.as_ref().is_none_or(|it| it.is_match(action));
        self.last_filters.iter().any(wants)
    }
}

impl Drop for Queues {
    /// The members keep what is in their rings, but no one is left to send it again.
    fn drop(&mut self) {
        if self.links.outbox.endpoint().origin.is_inherited() {
            return;
        }
        self.look();
        for Queue { name, members, .. } in &self.queues {
            if let unfinished @ 1.. = members.unfinished() {
                let comment = format_args!(
                    "a publisher to {} has gone while the queue {name:?} had {unfinished} messages \
                     unfinished, of which {} had no member and are lost",
                    self.group,
                    members.unassigned(),
                );
                warn(comment);
                self.links.report(Trouble::Unfinished, comment);
            }
        }
    }
}
