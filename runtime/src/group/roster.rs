//! What one publisher knows: who subscribes, who wants which action, and what late ones are owed.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use regex::Regex;

use super::subscription::{Terms, compile};
use crate::limits::MAX_DEPTH;
use crate::process::{Listener, warn};
use crate::send::Publishing;
use crate::{Address, Domain, Envelope, Error, Outbox, Packet, Priority, Reference, Result};

/// For how many actions the filters' verdicts are remembered.
const ACTIONS_KEPT: usize = 1 << 16;

pub(crate) struct Roster {
    pub(crate) group: Arc<Address>,
    pub(crate) listener: Listener,
    pub(crate) members: Vec<Member>,
    /// Subscribers whose end a send has found before the board showed it.
    gone: HashSet<Reference>,
    has_filters: bool,
    /// The members that want the last action, and those that want each earlier one.
    chosen: (String, Arc<[usize]>),
    verdicts: HashMap<String, Arc<[usize]>>,
    /// Oldest first.
    history: VecDeque<Arc<Kept>>,
    history_length: usize,
}

pub(crate) struct Member {
    pub(crate) reference: Reference,
    filter: Option<Regex>,
    pub(crate) depth: Option<u32>,
    /// Its own rings, unless the publisher reaches it by other means.
    pub(crate) outbox: Option<Outbox>,
    /// What it must get of the history, before anything else.
    pub(crate) owed: VecDeque<Arc<Kept>>,
    pub(crate) is_gone: bool,
    /// Whether it may be back all the same.
    is_cut_off: bool,
}

/// A message in the history.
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

    /// Runs a send to it. Its end is no error, and gives false.
    #[inline]
    pub(crate) fn reach(&mut self, mut send: impl FnMut(&mut Self) -> Result<()>) -> Result<bool> {
        if self.is_gone {
            return Ok(false);
        }
        let sent = send(self);
        match self.needs_retry(&sent) {
            true => send(self),
            false => sent,
        }
        .map(|()| true)
        .or_else(|error| self.absorb(error))
    }

    /// After a broken link, or the end of a process that it has left, the next send makes a new link.
    #[inline]
    pub(crate) fn needs_retry(&self, sent: &Result<()>) -> bool {
        matches!(sent, Err(Error::Broken { .. } | Error::Unreachable { .. }))
            || matches!(sent, Err(Error::Ended { .. })) && self.reference.can_move()
    }

    #[cold]
    pub(crate) fn absorb(&mut self, error: Error) -> Result<bool> {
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
        Ok(false)
    }
}

impl Roster {
    pub(crate) fn new(domain: &Domain, group: Address) -> Result<Self> {
        let listener = Listener::new(&domain.membership, super::board(&group))?;
        let (members, gone, chosen, verdicts, history) = Default::default();
        Ok(Self {
            group: Arc::new(group),
            listener,
            members,
            gone,
            has_filters: false,
            chosen,
            verdicts,
            history,
            history_length: 0,
        })
    }

    pub(crate) fn history_length(&self) -> usize {
        self.history_length
    }

    pub(crate) fn set_history_length(&mut self, messages: usize) -> Result<()> {
        Error::check_limit("messages of history", messages, MAX_DEPTH)?;
        self.history_length = messages;
        self.history.drain(..self.history.len().saturating_sub(messages));
        Ok(())
    }

    /// Whether each message goes to one ordinary ring, and nothing else is to be done.
    pub(crate) fn is_simple(&self) -> bool {
        matches!(self.members[..], [Member { depth: None, filter: None, .. }])
            && self.history_length == 0
    }

    /// Follows the board, and drops the members that are gone. `open` gives a new one's outbox.
    #[inline]
    pub(crate) fn refresh(
        &mut self,
        open: impl FnMut(Publishing, &Reference) -> Option<Outbox>,
    ) -> Result<()> {
        if self.listener.has_news() || self.members.iter().any(|member| member.is_gone) {
            self.read(open)
        } else {
            Ok(())
        }
    }

    #[cold]
    fn read(
        &mut self,
        mut open: impl FnMut(Publishing, &Reference) -> Option<Outbox>,
    ) -> Result<()> {
        let items = self.listener.read()?;
        let mut old: HashMap<_, _> =
            self.members.drain(..).map(|member| (member.reference.clone(), member)).collect();
        let gone = old.extract_if(|_, member| member.is_gone);
        self.gone
            .extend(gone.filter(|(_, member)| !member.is_cut_off).map(|(reference, _)| reference));
        let mut listed = HashSet::default();
        for Terms { subscriber, depth, filter, .. } in
            items.iter().filter_map(|item| Terms::parse(&item.fields))
        {
            // An actor that moves is listed by both of its hosts for a while.
            if !listed.insert(subscriber.clone()) || self.gone.contains(&subscriber) {
                continue;
            }
            let known = old.remove(&subscriber);
            let same_filter = known
                .as_ref()
                .map(|known| &known.filter)
                .filter(|known| known.as_ref().map_or("", Regex::as_str) == filter);
            let Ok(filter) = same_filter.cloned().map_or_else(|| compile(filter), Ok) else {
                continue;
            };
            let mut member = Member {
                reference: subscriber,
                filter,
                depth,
                outbox: None,
                owed: VecDeque::new(),
                is_gone: false,
                is_cut_off: false,
            };
            match known {
                Some(known) => {
                    (member.owed, member.outbox) =
                        (known.owed, known.outbox.filter(|_| known.depth == depth))
                }
                None => {
                    member.owed = self
                        .history
                        .iter()
                        .filter(|kept| member.wants(&kept.packet.action))
                        .cloned()
                        .collect()
                }
            }
            if member.outbox.is_none() {
                member.outbox = open(
                    Publishing { group: Some(self.group.clone()), depth, stream: 0 },
                    &member.reference,
                );
            }
            self.members.push(member);
        }
        self.gone.retain(|gone| listed.contains(gone));
        self.has_filters = self.members.iter().any(|member| member.filter.is_some());
        self.verdicts.clear();
        self.chosen = (String::new(), self.ask_filters(""));
        Ok(())
    }

    fn ask_filters(&self, action: &str) -> Arc<[usize]> {
        (0..self.members.len()).filter(|&at| self.members[at].wants(action)).collect()
    }

    /// Has [`chosen`](Self::chosen) give the members that want an action.
    #[inline]
    pub(crate) fn choose(&mut self, action: &str) {
        if self.has_filters && self.chosen.0 != action {
            action.clone_into(&mut self.chosen.0);
            self.chosen.1 = self.verdicts.get(action).cloned().unwrap_or_else(|| {
                if self.verdicts.len() == ACTIONS_KEPT {
                    self.verdicts.clear();
                }
                let verdict = self.ask_filters(action);
                self.verdicts.insert(action.into(), verdict.clone());
                verdict
            });
        }
    }

    #[inline]
    pub(crate) fn chosen(&mut self) -> impl Iterator<Item = &mut Member> {
        let (mut rest, mut next) = (self.members.iter_mut(), 0);
        self.chosen
            .1
            .iter()
            .filter_map(move |&at| rest.nth(at - std::mem::replace(&mut next, at + 1)))
    }

    #[inline]
    pub(crate) fn remember(&mut self, envelope: Envelope<'_>, payload: &[u8]) {
        if self.history_length > 0 {
            self.history.drain(..usize::from(self.history.len() == self.history_length));
            let packet = envelope.copy(payload);
            self.history.push_back(Arc::new(Kept { packet, priority: envelope.priority }));
        }
    }
}
