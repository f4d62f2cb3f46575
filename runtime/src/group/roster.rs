//! One publisher's list of a group's subscribers, which are its *members*. The roster follows the group's board, and
//! knows which members want which action. It also keeps the *history*: the last few messages, which a new member is
//! *owed* before any other.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use regex::Regex;

use super::members::{MemberSet, Verdicts, list_common};
use super::subscription::{Terms, compile};
use crate::limits::MAX_DEPTH;
use crate::send::{Backlog, LinkId, OutboxOptions, SendStatus};
use crate::service::{Callback, Listener};
use crate::types::warn;
use crate::{Address, Envelope, Error, Outbox, Packet, Priority, Reference, Result, Sender};

pub(crate) struct Roster {
    pub(crate) group: Arc<Address>,
    /// Tells when the subscriptions on the group's board may have changed.
    pub(crate) listener: Listener,
    /// The outbox that has the members' links, and the labels of all that is published.
    pub(crate) outbox: Outbox,
    pub(crate) members: Vec<Member>,
    /// The indices in `members` of those that were last [chosen](Self::choose).
    pub(crate) chosen: Vec<usize>,
    /// Subscribers that a send has found to have ended, but that the board still lists. They are not admitted again.
    gone: HashSet<Reference>,
    everyone: MemberSet,
    /// A cache of which members want each action. `None` if no member has a filter.
    pub(super) verdicts: Option<Box<Verdicts>>,
    /// The last `history_length` messages, oldest first.
    history: VecDeque<Arc<HistoryEntry>>,
    history_length: usize,
    /// False once no member is owed any of the history, which saves looking at each member.
    may_owe: bool,
}

pub(crate) struct Member {
    pub(crate) reference: Reference,
    filter: Option<Regex>,
    /// The depth of a lossy subscription. `None` if the subscription is not lossy.
    pub(crate) depth: Option<u32>,
    /// `None` if the publisher is an actor that reaches the member through its system's rings.
    pub(crate) link: Option<LinkId>,
    /// The messages of the history that the member must get before any other.
    pub(super) owed: Backlog<Arc<HistoryEntry>>,
    /// Whether a send has found the member ended or out of reach. The next reading of the board drops the member.
    pub(super) is_gone: bool,
    /// Whether a member that is gone may be alive after all, and so may be admitted again.
    is_cut_off: bool,
}

/// A message in the history.
#[derive(Default)]
pub(crate) struct HistoryEntry {
    pub(crate) packet: Packet,
    pub(crate) priority: Priority,
}

impl HistoryEntry {
    pub(crate) fn envelope(&self) -> Envelope<'_> {
        self.packet.envelope().priority(self.priority)
    }
}

impl Member {
    fn wants(&self, action: &str) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.is_match(action))
    }

    pub(super) fn has_filter(&self) -> bool {
        self.filter.is_some()
    }

    /// The sender on the member's link. Panics if the member has no link.
    #[inline(always)]
    pub(crate) fn sender<'a>(&self, outbox: &'a mut Outbox) -> Sender<'a> {
        outbox.sender_of(self.link.expect("it has a link"))
    }

    /// Whether a failed send is worth one more try, which makes a new link. So it is if the link was broken or cut off,
    /// or if the member is an actor that may have moved out of a process that has ended.
    #[inline]
    fn needs_retry(&self, sent: &Result<()>) -> bool {
        matches!(sent, Err(Error::Broken { .. } | Error::Unreachable { .. }))
            || matches!(sent, Err(Error::Ended { .. })) && self.reference.can_move()
    }

    /// Marks the member as gone if the error says that it has ended or cannot be sent to. Returns any other error.
    #[cold]
    fn mark_gone_or_fail(&mut self, error: Error) -> Result<()> {
        match error {
            Error::Unreachable { .. } => self.is_cut_off = true,
            // The member may have moved to a process that an outage keeps this one from reaching.
            Error::Ended { died: true, .. } if self.reference.can_move() => self.is_cut_off = true,
            error if error.is_gone() => {}
            Error::Broken { .. } | Error::Version { .. } => {
                warn(format_args!("left a subscriber out: {error}"))
            }
            error => return Err(error),
        }
        self.is_gone = true;
        Ok(())
    }
}

/// What came of sending one message to the chosen members.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) queued: usize,
    pub(crate) dropped: u64,
    /// The first error that was not about a member's end.
    pub(crate) failure: Option<Error>,
}

/// The number that tells a publisher's rings for this group from its worker's other rings. It is never zero.
fn stream_of(group: &Address) -> u32 {
    FixedState::default().hash_one(group) as u32 >> 8 | 1
}

impl Roster {
    /// Makes a roster by which the worker that owns `outbox` publishes to `group`.
    pub(crate) fn new(outbox: &Outbox, group: Address) -> Result<Self> {
        let listener = Listener::new(&outbox.domain().membership, super::board(&group))?;
        let group = Arc::new(group);
        // A send into a shared ring looks at no link, and so would not notice a link's end. Each end therefore makes
        // the listener report a change, which has the seats checked.
        let on_end = Arc::new(listener.nudger());
        Ok(Self {
            outbox: outbox.sibling(OutboxOptions {
                group: Some(group.clone()),
                stream: stream_of(&group),
                on_end: Some(on_end),
            }),
            group,
            listener,
            members: Vec::new(),
            chosen: Vec::new(),
            gone: HashSet::default(),
            everyone: MemberSet::default(),
            verdicts: None,
            history: VecDeque::new(),
            history_length: 0,
            may_owe: false,
        })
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

    /// Has `tend` called on the service thread after a change. Only the history needs that at once.
    pub(crate) fn set_callback(&self, tend: Callback) {
        if self.history_length > 0 {
            self.listener.set_callback(Some(tend));
        } else {
            self.listener.set_tick_callback(tend);
        }
    }

    /// Reads the board again if it has changed, and drops the members that are gone. `needs_link` is given a
    /// subscription's depth, and says whether that member gets a link. Returns true if the members may have changed.
    #[inline]
    pub(crate) fn refresh(&mut self, needs_link: fn(Option<u32>) -> bool) -> Result<bool> {
        let has_news = self.listener.has_news();
        if has_news {
            self.read(needs_link)?;
        }
        Ok(has_news)
    }

    #[cold]
    fn read(&mut self, needs_link: fn(Option<u32>) -> bool) -> Result<()> {
        let items = self.listener.read()?;
        let mut former = HashMap::default();
        for member in std::mem::take(&mut self.members) {
            if !member.is_gone {
                former.insert(member.reference.clone(), member);
                continue;
            }
            self.close_link(member.link);
            if !member.is_cut_off {
                self.gone.insert(member.reference);
            }
        }
        let mut listed = HashSet::default();
        for terms in items.iter().filter_map(|item| Terms::parse(&item.body)) {
            // An actor that moves is listed by both of its systems for a while.
            if listed.insert(terms.subscriber.clone()) && !self.gone.contains(&terms.subscriber) {
                let known = former.remove(&terms.subscriber);
                self.admit(terms, known, needs_link);
            }
        }
        for member in former.into_values() {
            self.close_link(member.link);
        }
        self.gone.retain(|gone| listed.contains(gone));
        self.everyone = MemberSet::of(self.members.len(), |_| true);
        self.verdicts = self.members.iter().any(Member::has_filter).then(|| Verdicts::new().into());
        self.chosen.clear();
        self.may_owe = true;
        Ok(())
    }

    /// Adds a member. `known` is the same subscriber's earlier entry, whose filter, link and owed history are kept
    /// where they still fit.
    fn admit(
        &mut self,
        terms: Terms<'_>,
        mut known: Option<Member>,
        needs_link: fn(Option<u32>) -> bool,
    ) {
        let Terms { subscriber, depth, filter, .. } = terms;
        let filter = match known.as_mut().map(|known| known.filter.take()) {
            Some(same) if same.as_ref().map_or("", Regex::as_str) == filter => Ok(same),
            _ => compile(filter),
        };
        let link = known
            .as_mut()
            .filter(|known| known.depth == depth && filter.is_ok())
            .and_then(|known| known.link.take());
        self.close_link(known.as_ref().and_then(|known| known.link));
        let Ok(filter) = filter else {
            return;
        };
        let link =
            link.or_else(|| needs_link(depth).then(|| self.outbox.open_link(&subscriber, depth)));
        let mut member = Member {
            reference: subscriber,
            filter,
            depth,
            link,
            owed: Backlog::default(),
            is_gone: false,
            is_cut_off: false,
        };
        member.owed = match known {
            Some(known) => known.owed,
            None => self
                .history
                .iter()
                .filter(|kept| member.wants(&kept.packet.action))
                .cloned()
                .collect(),
        };
        self.members.push(member);
    }

    fn close_link(&mut self, link: Option<LinkId>) {
        if let Some(link) = link {
            self.outbox.close_link(link);
        }
    }

    /// Whether a member has yet to get some of the history.
    #[inline]
    pub(crate) fn is_anyone_owed(&mut self) -> bool {
        self.may_owe = self.may_owe && self.members.iter().any(|member| !member.owed.is_empty());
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
        mut send: impl FnMut(&Member, &mut Outbox) -> Result<bool>,
    ) -> Tally {
        let mut tally = Tally::default();
        for turn in 0..self.chosen.len() {
            let mut is_queued = false;
            let reached = self.reach(self.chosen[turn], |member, outbox| {
                is_queued = send(member, outbox)?;
                Ok(())
            });
            match reached {
                Ok(true) if is_queued => tally.queued += 1,
                Ok(true) => tally.dropped += 1,
                Ok(false) => {}
                Err(error) => _ = tally.failure.get_or_insert(error),
            }
        }
        tally
    }

    /// Has `send` take the member with this index what it is owed of the history, up to the first failure.
    pub(crate) fn send_owed(
        &mut self,
        at: usize,
        mut send: impl FnMut(&Member, &mut Outbox, &HistoryEntry) -> Result<()>,
    ) -> Result<()> {
        let mut owed = std::mem::take(&mut self.members[at].owed);
        let flushed = owed.flush(|entry| {
            self.reach(at, |member, outbox| send(member, outbox, entry))?;
            Ok(SendStatus::Done)
        });
        self.members[at].owed = owed;
        flushed.map(drop)
    }

    /// Runs a send to the member with this index. Gives false, rather than an error, if the member is gone.
    #[inline]
    pub(super) fn reach(
        &mut self,
        at: usize,
        mut send: impl FnMut(&Member, &mut Outbox) -> Result<()>,
    ) -> Result<bool> {
        let member = &mut self.members[at];
        if member.is_gone {
            return Ok(false);
        }
        let mut sent = send(member, &mut self.outbox);
        if member.needs_retry(&sent) {
            sent = send(member, &mut self.outbox);
        }
        let Err(error) = sent else {
            return Ok(true);
        };
        member.mark_gone_or_fail(error)?;
        self.listener.expect_news();
        Ok(false)
    }

    /// Adds a message to the history, reusing the memory of the oldest message if that is pushed out.
    #[inline(never)]
    pub(crate) fn remember(&mut self, envelope: &Envelope<'_>, payload: &[u8]) {
        if self.history_length == 0 {
            return;
        }
        let is_full = self.history.len() == self.history_length;
        let oldest = self.history.pop_front_if(|_| is_full);
        // The oldest message is not reused if a member is still owed it, or if its buffer is far too large.
        let is_reusable = |kept: &Arc<HistoryEntry>| {
            Arc::strong_count(kept) == 1
                && kept.packet.payload.capacity() <= 4096.max(4 * payload.len())
        };
        let mut newest = oldest.filter(is_reusable).unwrap_or_default();
        let kept = Arc::get_mut(&mut newest).expect("no one else has it");
        kept.packet.set(envelope, payload);
        kept.priority = envelope.priority;
        self.history.push_back(newest);
    }
}
