//! What one publisher knows: who subscribes, who wants which action, and what late ones are owed.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use regex::Regex;

use super::members::{MemberSet, Verdicts, list_common};
use super::subscription::{Terms, compile};
use crate::limits::MAX_DEPTH;
use crate::send::{LinkId, Publishing};
use crate::service::Listener;
use crate::types::warn;
use crate::{Address, Envelope, Error, Outbox, Packet, Priority, Reference, Result, Sender};

pub(crate) struct Roster {
    pub(crate) group: Arc<Address>,
    pub(crate) listener: Listener,
    /// The outbox that has the members' links, and the labels of all that is published.
    pub(crate) outbox: Outbox,
    pub(crate) members: Vec<Member>,
    /// The places of the members that were last [chosen](Self::choose).
    pub(crate) chosen: Vec<usize>,
    /// Subscribers whose end a send has found, which the board may not show yet. They are members no more.
    gone: HashSet<Reference>,
    everyone: MemberSet,
    /// Unless no member has a filter.
    pub(super) verdicts: Option<Box<Verdicts>>,
    /// Oldest first.
    history: VecDeque<Arc<Kept>>,
    history_length: usize,
    /// False once no member is owed any of it.
    may_owe: bool,
}

pub(crate) struct Member {
    pub(crate) reference: Reference,
    filter: Option<Regex>,
    pub(crate) depth: Option<u32>,
    /// Unless the publisher reaches it by other means.
    pub(crate) link: Option<LinkId>,
    /// What it must get of the history, before anything else.
    pub(crate) owed: VecDeque<Arc<Kept>>,
    pub(super) is_gone: bool,
    /// Whether it may be back all the same.
    is_cut_off: bool,
}

/// A message in the history.
#[derive(Default)]
pub(crate) struct Kept {
    pub(crate) packet: Packet,
    pub(crate) priority: Priority,
}

impl Kept {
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

    /// The sender on its link, which it must have.
    #[inline(always)]
    pub(crate) fn sender<'a>(&self, outbox: &'a mut Outbox) -> Sender<'a> {
        outbox.sender_of(self.link.expect("it has a link"))
    }

    /// After a broken link, or the end of a process that it has left, the next send makes a new link.
    #[inline]
    fn needs_retry(&self, sent: &Result<()>) -> bool {
        matches!(sent, Err(Error::Broken { .. } | Error::Unreachable { .. }))
            || matches!(sent, Err(Error::Ended { .. })) && self.reference.can_move()
    }

    /// Takes an error that tells of its end for no error.
    #[cold]
    fn absorb(&mut self, error: Error) -> Result<()> {
        match error {
            Error::Unreachable { .. } => self.is_cut_off = true,
            // It may have moved to a process that an outage keeps us from meeting.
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

impl Roster {
    /// For the worker that has this outbox.
    pub(crate) fn new(outbox: &Outbox, group: Address) -> Result<Self> {
        let listener = Listener::new(&outbox.domain().membership, super::board(&group))?;
        let group = Arc::new(group);
        // A message that goes into a shared ring looks at no link, so a link's end must make news.
        let on_end = Arc::new(listener.nudger());
        Ok(Self {
            outbox: outbox.twin(Publishing {
                group: Some(group.clone()),
                stream: 0,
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

    /// Follows the board, and drops the members that are gone. `needs_link` says by its depth whether a member gets
    /// a link. Returns true if the members may have changed.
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
        for terms in items.iter().filter_map(|item| Terms::parse(&item.fields)) {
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

    /// Adds a member, which takes over from the one that it was, if it was `known`.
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
            owed: VecDeque::new(),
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

    /// Chooses the members that want a message, from all or from those in a set.
    #[inline]
    pub(crate) fn choose(&mut self, envelope: &Envelope<'_>, among: Option<&MemberSet>) {
        let wanting = match &mut self.verdicts {
            Some(verdicts) => verdicts
                .of(envelope, self.members.len(), |at| self.members[at].wants(envelope.action)),
            None => self.everyone.words(),
        };
        list_common(wanting, among.unwrap_or(&self.everyone).words(), &mut self.chosen);
    }

    /// Runs a send to the member at this place. Its end is no error, and gives false.
    #[inline]
    pub(crate) fn reach(
        &mut self,
        at: usize,
        mut send: impl FnMut(&mut Member, &mut Outbox) -> Result<()>,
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
        member.absorb(error)?;
        self.listener.expect_news();
        Ok(false)
    }

    /// Adds a message to the history, in the memory of the one that it pushes out.
    #[inline(never)]
    pub(crate) fn remember(&mut self, envelope: &Envelope<'_>, payload: &[u8]) {
        if self.history_length == 0 {
            return;
        }
        let is_full = self.history.len() == self.history_length;
        let oldest = self.history.pop_front_if(|_| is_full);
        // A member may still be owed the oldest, and the memory of a far larger one is better freed.
        let is_reusable = |kept: &Arc<Kept>| {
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
