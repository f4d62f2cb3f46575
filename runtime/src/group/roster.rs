//! One publisher's list of a group's subscribers, which are its [members](Member). The roster follows the group's
//! board, knows which members want which action, and keeps the [history](super::history).

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use regex::RegexSet;

use super::history::{self, Kept, Queue};
use super::latest::LatestMessages;
use super::member::{Member, Source};
use super::member_set::{MemberSet, Verdicts, list_common};
use super::meter::{Counters, DeclaredTypes, PublisherMeters, WeakCounters};
use super::overlap::{self, Merged};
use super::patterns::PatternList;
use super::queues::{Listed, Queues};
use super::subscription::{Terms, compile};
use crate::limits::MAX_DEPTH;
use crate::message::postmark::Postmark;
use crate::rendezvous::Posting;
use crate::send::{OutboxOptions, SendStatus};
use crate::service::{Callback, Listener, QUEUE_STREAM};
use crate::types::warn;
use crate::{Address, Envelope, Error, Outbox, Priority, Reference, Result};

/// The count comes first, in the line of the publisher's lock, which each message writes anyway.
#[repr(C)]
pub(crate) struct Roster {
    /// How many messages have been published, at all priorities.
    pub(crate) published: u64,
    pub(crate) source: Source,
    /// Tells when the subscriptions to the group, by name or by pattern, may have changed.
    pub(crate) listener: Listener,
    /// Whether the clock is read for each message.
    wants_times: bool,
    /// The outbox that has the members' links, and the labels of all that is published.
    pub(crate) outbox: Outbox,
    /// The subscribers that are in no queue.
    pub(crate) members: Vec<Member>,
    /// `None` until the board has listed a member of a queue.
    pub(crate) queues: Option<Box<Queues>>,
    /// The indices in `members` of those that were last [chosen](Self::choose).
    pub(crate) chosen: Vec<usize>,
    /// Subscribers that a send has found to have ended, but that the board still lists. They are not admitted again.
    gone: HashSet<Reference>,
    everyone: MemberSet,
    /// A cache of which members want each action. `None` if no member has a filter.
    pub(super) verdicts: Option<Box<Verdicts>>,
    /// The last `history_length` messages.
    history: Queue,
    history_length: usize,
    /// The latest message of each action, if that is kept for late subscribers.
    latest: Option<Box<LatestMessages>>,
    /// False once no member that is not lossy is owed any of the history, which saves looking at each member.
    may_owe: bool,
    /// Set while the board has changed and cannot be read.
    unread_board: Option<Box<UnreadBoard>>,
    /// For inspection. A type that is new has no label yet, so the quick ways need not note any.
    pub(crate) types: Arc<DeclaredTypes>,
    /// An actor's counters. Those of a plain publisher lie beside its lock.
    pub(crate) actor_counters: Option<Arc<Counters>>,
}

/// Why the board cannot be read, and how many messages have been published since, which a newcomer may have missed.
struct UnreadBoard {
    cause: String,
    published: u64,
}

/// What came of sending one message to the chosen members.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) queued: usize,
    pub(crate) dropped: u64,
    /// The first error that was not about a member's end.
    pub(crate) failure: Option<Error>,
}

type ReadBoard = fn(&mut Listener) -> Result<Arc<[Posting]>>;

/// The number that tells a publisher's rings for this group from its worker's other rings. It is never zero. With over
/// 60 bits of a strong hash, no two groups of one worker share a number.
pub(crate) fn stream_of(group: &Address) -> u64 {
    (u128::from_be_bytes(super::board(group).0) as u64 & !QUEUE_STREAM) | 1
}

impl Roster {
    /// Makes a roster by which `actor`, or else the worker that owns `outbox`, publishes to `group`.
    pub(crate) fn new(outbox: &Outbox, group: Address, actor: Option<Reference>) -> Result<Self> {
        let listener = Listener::with_patterns(&outbox.domain().membership, super::board(&group))?;
        let group = Arc::new(group);
        // A send into a shared ring looks at no link, and so would not notice a link's end. Each end therefore makes
        // the listener report a change, which has the seats checked.
        let on_end = Arc::new(listener.nudger());
        let actor_counters = actor.is_some().then(Arc::<Counters>::default);
        let roster = Self {
            outbox: outbox.sibling(OutboxOptions {
                group: Some(group.clone()),
                stream: stream_of(&group),
                on_end: Some(on_end),
                on_room: None,
            }),
            source: Source { group, actor },
            listener,
            published: 0,
            wants_times: false,
            members: Vec::new(),
            queues: None,
            chosen: Vec::new(),
            gone: HashSet::default(),
            everyone: MemberSet::default(),
            verdicts: None,
            history: Queue::new(),
            history_length: 0,
            latest: None,
            may_owe: false,
            unread_board: None,
            types: Arc::default(),
            actor_counters,
        };
        if let Some(counters) = &roster.actor_counters {
            roster.show_to_inspection(Arc::<Counters>::downgrade(counters));
        }
        Ok(roster)
    }

    /// Has inspection list this publisher, until the counters are dropped.
    pub(super) fn show_to_inspection(&self, counters: WeakCounters) {
        let meters = self.outbox.domain().membership.process.layer::<PublisherMeters>();
        let worker = self.source.reference(&self.outbox).clone();
        meters.add(self.source.group.clone(), worker, counters, self.types.clone());
    }

    #[inline(always)]
    pub(crate) fn history_length(&self) -> usize {
        self.history_length
    }

    pub(crate) fn set_history_length(&mut self, messages: usize) -> Result<()> {
        Error::check_limit("messages of history", messages, MAX_DEPTH)?;
        self.history_length = messages;
        self.history.drain(..self.history.len().saturating_sub(messages));
        Ok(())
    }

    /// Whether any messages are kept for late subscribers.
    #[inline(always)]
    pub(crate) fn has_history(&self) -> bool {
        self.history_length > 0 || self.keeps_latest()
    }

    #[inline(always)]
    pub(crate) fn keeps_latest(&self) -> bool {
        self.latest.is_some()
    }

    /// Has the history hold the latest message of each action from now on, however old.
    pub(crate) fn keep_latest(&mut self) {
        self.latest.get_or_insert_default();
    }

    /// Refuses a message that could not be kept as the latest of its action.
    #[inline]
    pub(crate) fn check_room_in_history(&mut self, envelope: &Envelope<'_>) -> Result<()> {
        self.latest.as_mut().map_or(Ok(()), |latest| latest.check_room(envelope))
    }

    /// All that is kept for late subscribers, oldest first.
    fn whole_history(&self) -> Vec<Arc<Kept>> {
        let mut whole = self.latest.as_deref().map(LatestMessages::in_order).unwrap_or_default();
        if let Some(oldest) = self.history.front() {
            whole.retain(|kept| kept.postmark.published() < oldest.postmark.published());
        }
        whole.extend(self.history.iter().cloned());
        whole
    }

    /// Has `tend` called on the service thread after a change. Only the history and queues need that at once.
    pub(crate) fn set_callback(&self, tend: Callback) {
        if self.has_history() || self.queues.is_some() {
            self.listener.set_callback(Some(tend));
        } else {
            self.listener.set_tick_callback(tend);
        }
    }

    /// Reads the board again if it has changed, and drops the members that are gone. Returns true if the members may
    /// have changed.
    #[inline]
    pub(crate) fn refresh(&mut self) -> Result<bool> {
        self.refresh_by(Listener::read_for_now)
    }

    #[inline]
    fn refresh_by(&mut self, read: ReadBoard) -> Result<bool> {
        let has_news = self.listener.has_news();
        if has_news {
            self.read(read)?;
        }
        Ok(has_news)
    }

    /// As [`refresh`](Self::refresh), before a message, so it waits for a newcomer whom a deletion of the rendezvous
    /// has hidden. If no descriptor is free to read the board with, the known members go on, and newcomers are told
    /// later what they have missed.
    #[inline]
    pub(crate) fn refresh_or_go_on(&mut self) -> Result<bool> {
        match self.refresh_by(Listener::read_all) {
            Err(error @ Error::OutOfDescriptors { .. }) if self.subscribers() > 0 => {
                if self.unread_board.is_none() {
                    let cause = error.to_string();
                    self.unread_board = Some(Box::new(UnreadBoard { cause, published: 0 }));
                    self.listener.call_at_tick();
                }
                Ok(false)
            }
            refreshed => refreshed,
        }
    }

    #[cold]
    fn read(&mut self, read: ReadBoard) -> Result<()> {
        let items = read(&mut self.listener)?;
        let mut former = HashMap::default();
        for member in std::mem::take(&mut self.members) {
            if !member.is_gone {
                former.insert(member.reference.clone(), member);
                continue;
            }
            if let Some(link) = member.link {
                self.outbox.close_link(link);
            }
            if !member.is_cut_off {
                self.gone.insert(member.reference);
            }
        }
        let (mut listed, mut in_queues) = (HashSet::default(), Vec::new());
        let patterns = self.listener.patterns();
        let lists = PatternList::parse_all(&patterns);
        for Merged { mut terms, filters } in overlap::merge(&self.source.group, &items, &lists) {
            if let Some(queue) = terms.queue.take() {
                in_queues.push(Listed { subscriber: terms.subscriber, filters, queue });
                continue;
            }
            listed.insert(terms.subscriber.clone());
            if !self.gone.contains(&terms.subscriber) {
                let known = former.remove(&terms.subscriber);
                self.admit(terms, &filters, known);
            }
        }
        for mut member in former.into_values() {
            self.tell_last_misses(&mut member);
            self.close_link(&mut member);
        }
        self.gone.retain(|gone| listed.contains(gone));
        // One who asked may come back, and then wants the history's times to be exact.
        self.wants_times &= self.has_history();
        self.wants_times |= self.members.iter().any(|member| member.reference.ring().send_times);
        self.update_queues(in_queues);
        self.everyone = MemberSet::of(self.members.len(), |_| true);
        self.verdicts = self.members.iter().any(Member::has_filter).then(|| Verdicts::new().into());
        self.chosen.clear();
        (self.may_owe, self.unread_board) = (true, None);
        Ok(())
    }

    fn update_queues(&mut self, listed: Vec<Listed<'_>>) {
        if self.queues.is_none() && !listed.is_empty() {
            let stream = stream_of(&self.source.group);
            let queues = Queues::new(&self.outbox, stream, &self.source, &self.listener);
            self.queues = Some(Box::new(queues));
            self.listener.make_prompt();
        }
        if let Some(queues) = &mut self.queues {
            queues.follow_board(listed);
            self.wants_times |= queues.wants_times();
        }
    }

    /// How many subscribe, in queues or not.
    pub(crate) fn subscribers(&self) -> usize {
        self.members.len() + self.queues.as_ref().map_or(0, |queues| queues.subscribers())
    }

    /// How many messages the queues have yet to finish, as of now.
    pub(crate) fn unfinished(&mut self) -> usize {
        self.queues.as_mut().map_or(0, |queues| {
            queues.look();
            queues.unfinished()
        })
    }

    /// Adds a member. `known` is the same subscriber's earlier entry, which is kept as far as it still fits.
    fn admit(&mut self, terms: Terms<'_>, filters: &[&str], known: Option<Member>) {
        let Terms { subscriber, depth, .. } = terms;
        let is_new = known.is_none();
        let mut member =
            known.unwrap_or_else(|| Member::new(subscriber.clone(), None, depth, None));
        member.reference = subscriber;
        if member.filter.as_ref().map(RegexSet::patterns).is_none_or(|known| known != filters) {
            match compile(filters) {
                Ok(filter) => member.filter = filter,
                Err(_) => return self.close_link(&mut member),
            }
        }
        if member.depth != depth {
            member.tell_unwritten(&mut self.outbox, &self.source, 0);
            self.close_link(&mut member);
            member.depth = depth;
        }
        // An actor sends to the members that are not lossy through its system's rings.
        if member.link.is_none() && (depth.is_some() || self.source.actor.is_none()) {
            member.link = Some(self.outbox.open_link(&member.reference, depth));
        }
        if is_new {
            self.welcome(&mut member);
        }
        self.members.push(member);
    }

    /// Has a new member owed the history, and tells it of what was published while the board could not be read.
    fn welcome(&mut self, member: &mut Member) {
        let wanted =
            self.whole_history().into_iter().filter(|kept| member.wants(&kept.packet.action));
        member.owed = wanted.collect();
        member.is_behind = !member.owed.is_empty();
        if member.is_behind {
            // The owner of the roster may have read the board, and then go idle.
            self.listener.call_at_tick();
        }
        if let Some(UnreadBoard { cause, published }) = self.unread_board.as_deref()
            && let count @ 1.. = published.saturating_sub(self.history.len() as u64)
        {
            let cause =
                format!("it could not read who subscribes to {}: {cause}", self.source.group);
            member.signal_misses(&self.outbox, &self.source, count, Some(cause));
        }
    }

    /// Closes the link to a member that may live on.
    fn close_link(&mut self, member: &mut Member) {
        if let Some(link) = member.link.take() {
            self.outbox.sender_of(link).note_unsubscribed();
            self.outbox.close_link(link);
        }
    }

    /// Tells a member that is sent nothing more of all that it has missed, or was still owed.
    fn tell_last_misses(&mut self, member: &mut Member) {
        if !member.is_behind || member.is_gone {
            return;
        }
        member.tell_misses(&self.outbox, &self.source);
        let owed = member.owed.give_up();
        member.tell_unwritten(&mut self.outbox, &self.source, owed);
    }

    /// Whether a member that is not lossy has yet to get some of the history.
    #[inline]
    pub(crate) fn is_anyone_owed(&mut self) -> bool {
        let is_owed = |member: &Member| member.depth.is_none() && !member.owed.is_empty();
        self.may_owe = self.may_owe && self.members.iter().any(is_owed);
        self.may_owe
    }

    /// Sets `chosen` to the members that want a message, from all members or only from those in `among`.
    #[inline]
    pub(crate) fn choose(&mut self, envelope: &Envelope<'_>, among: Option<&MemberSet>) {
        let wanting = match &mut self.verdicts {
            Some(verdicts) => verdicts
                .of(envelope, self.members.len(), |at| self.members[at].wants(envelope.action)),
            None => self.everyone.words(),
        };
        list_common(wanting, among.unwrap_or(&self.everyone).words(), &mut self.chosen);
    }

    /// Has `send` take a message to each chosen member, and say whether it was queued. A failure for one member does
    /// not keep the message from the others.
    #[inline]
    pub(crate) fn fan_out(
        &mut self,
        (priority, payload_bytes): (Priority, usize),
        mut send: impl FnMut(&mut Member, &mut Outbox, &Source) -> Result<bool>,
    ) -> Tally {
        let mut tally = Tally::default();
        self.outbox.spills.begin();
        for turn in 0..self.chosen.len() {
            let at = self.chosen[turn];
            match self.reach(at, (priority, payload_bytes), &mut send) {
                Ok(Some(true)) => tally.queued += 1,
                Ok(Some(false)) => tally.dropped += 1,
                Ok(None) => {
                    let member = &self.members[at];
                    tally.dropped += u64::from(!member.is_gone && member.depth.is_none());
                    self.count_miss(at);
                }
                Err(error) => _ = tally.failure.get_or_insert(error),
            }
            if self.members[at].is_behind {
                self.ask_for_call(at);
            }
        }
        self.outbox.spills.end();
        if let Some(unread) = &mut self.unread_board {
            unread.published += 1;
        }
        tally
    }

    /// Counts a message that has not reached a member. What the member was owed is older, and is given up too.
    #[cold]
    fn count_miss(&mut self, at: usize) {
        let member = &mut self.members[at];
        if !member.is_gone {
            let count = member.owed.give_up() + 1;
            member.miss(&self.outbox, &self.source, count);
        }
    }

    /// Has the callback called when it may be able to help a member that is behind.
    #[cold]
    fn ask_for_call(&mut self, at: usize) {
        let member = &mut self.members[at];
        if !std::mem::replace(&mut member.has_call, true) {
            self.listener.call_at_tick();
            self.listener.call_when_socket_has_room(member.reference.incarnation().process);
        }
    }

    /// For the callback: tends the queues, sends each member what it is owed, and tells it of its misses. `send` takes a message to a
    /// member that is not lossy, and must not wait. What cannot be done now has the callback called again.
    pub(crate) fn catch_up(
        &mut self,
        mut send: impl FnMut(&Member, &mut Outbox, &Kept) -> Result<()>,
    ) {
        if self.queues.as_mut().is_some_and(|queues| queues.tend()) {
            self.listener.call_at_tick();
        }
        for at in 0..self.members.len() {
            if !self.members[at].is_behind {
                continue;
            }
            // After an error the message is still owed.
            let _ = self.send_owed(at, &mut send);
            let member = &mut self.members[at];
            member.tell_misses(&self.outbox, &self.source);
            member.has_call = false;
            // While a lossy subscriber is stopped its misses are only summed, so that no signals pile up.
            let is_stopped =
                member.depth.is_some() && !member.sender(&mut self.outbox).has_room_in_socket();
            member.is_behind = !member.is_gone && (!member.owed.is_empty() || is_stopped);
            if member.is_behind {
                self.ask_for_call(at);
            } else {
                member.tell_unwritten(&mut self.outbox, &self.source, 0);
            }
        }
    }

    /// Sends the member with this index what it is owed, up to the first message that must wait or fails. `send` takes
    /// a message to a member that is not lossy.
    pub(crate) fn send_owed(
        &mut self,
        at: usize,
        mut send: impl FnMut(&Member, &mut Outbox, &Kept) -> Result<()>,
    ) -> Result<()> {
        while let Some(kept) = self.members[at].owed.first() {
            let message = (kept.priority, kept.packet.payload.len());
            let reached = self.reach(at, message, |member, outbox, source| match member.depth {
                Some(_) => member.overwrite_kept(outbox, source, &kept),
                None => send(member, outbox, &kept).map(|()| SendStatus::Done),
            });
            let member = &mut self.members[at];
            match reached {
                Ok(Some(SendStatus::Done)) => {}
                Ok(Some(SendStatus::RetryLater) | None) => break,
                // No wait would help, so the message must not hold up those behind it.
                Err(error @ Error::OverBudget { need_bytes, budget_bytes, .. })
                    if need_bytes > budget_bytes =>
                {
                    member.signal_misses(&self.outbox, &self.source, 1, Some(error.to_string()))
                }
                Err(error) => return Err(error),
            }
            member.owed.at(kept.priority).pop_front();
        }
        Ok(())
    }

    /// Runs a send of a message with this priority and size to the member with this index. Gives nothing, rather than
    /// an error, if the member is gone or left out.
    #[inline]
    pub(super) fn reach<T>(
        &mut self,
        at: usize,
        (priority, payload_bytes): (Priority, usize),
        mut send: impl FnMut(&mut Member, &mut Outbox, &Source) -> Result<T>,
    ) -> Result<Option<T>> {
        let Self { members, outbox, source, .. } = self;
        let member = &mut members[at];
        if member.is_gone
            || member.left_out.is_some() && !member.may_be_back(outbox, source, priority)
        {
            return Ok(None);
        }
        let mut sent = send(member, outbox, source);
        if sent.as_ref().is_err_and(|error| member.needs_retry(error)) {
            sent = send(member, outbox, source);
        }
        match sent {
            Ok(outcome) => {
                member.was_reached = true;
                if member.left_out.is_some() {
                    member.tell_misses(outbox, source);
                    member.left_out = None;
                }
                return Ok(Some(outcome));
            }
            Err(error) => member.take_error(error, payload_bytes)?,
        }
        if member.is_gone {
            self.listener.expect_news();
        }
        Ok(None)
    }

    /// The postmark of the message that is published next. Reading the clock here serves all members at once.
    #[inline(always)]
    pub(crate) fn next_postmark(&self) -> Postmark {
        let postmark = Postmark::counted(self.published + 1);
        if self.wants_times { postmark.with_time() } else { postmark }
    }

    /// Counts a message that is being published, and gives its postmark.
    #[inline(always)]
    pub(crate) fn count_message(&mut self) -> Postmark {
        let postmark = self.next_postmark();
        self.published += 1;
        postmark
    }

    /// Adds a message to the history. Its envelope has its postmark.
    #[inline(never)]
    pub(crate) fn remember(&mut self, envelope: &Envelope<'_>, payload: &[u8]) {
        if !self.has_history() {
            return;
        }
        let postmark = envelope.postmark().as_history();
        let envelope = envelope.postmarked(&postmark);
        if self.history_length > 0 {
            history::push(&mut self.history, self.history_length, &envelope, payload);
        }
        if let Some(latest) = &mut self.latest {
            latest.set(&envelope, payload);
        }
    }
}

impl Drop for Roster {
    fn drop(&mut self) {
        if self.listener.check_origin().is_err() {
            return;
        }
        if self.unread_board.as_ref().is_some_and(|unread| unread.published > 0)
            && let Err(error) = self.read(Listener::read_for_now)
        {
            let group = &self.source.group;
            warn(format_args!("new subscribers to {group} may have missed messages: {error}"));
        }
        for mut member in std::mem::take(&mut self.members) {
            self.tell_last_misses(&mut member);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_many_groups_has_a_stream_of_its_own() {
        let group = |number| Address::unchecked(&format!("camera/{number}"), "default");
        let streams: HashSet<_> = (0..20_000).map(|number| stream_of(&group(number))).collect();
        assert_eq!(streams.len(), 20_000);
    }
}
