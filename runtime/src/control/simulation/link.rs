//! A simulated outbox, which takes the steps that the production table gives it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::process::{NoRoute, Process};
use crate::control::{End, Io, LinkEvent, LinkFacts, LinkState, LinkStep, Naming};
use crate::types::reference::Incarnation;
use crate::{Address, Reference};

#[derive(Debug)]
pub(super) struct Ring {
    pub(super) from: Incarnation,
    pub(super) to: Incarnation,
    pub(super) priority: usize,
    unfinished: Cell<u64>,
    /// What its writer has been told.
    end: RefCell<Option<End>>,
}

impl Ring {
    pub(super) fn finish_all(&self) {
        self.unfinished.set(0);
    }

    pub(super) fn end(&self, end: End) {
        self.end.borrow_mut().get_or_insert(end);
    }
}

#[derive(Debug)]
struct Link {
    receiver: Reference,
    rings: [Option<Rc<Ring>>; 2],
    /// With how many messages it left in doubt.
    end: Option<(End, u64)>,
    has_dropped: bool,
    /// Whether messages were dropped since the sender last heard of an end.
    has_unreported_drops: bool,
}

impl Link {
    fn unfinished(&self) -> u64 {
        self.rings.iter().flatten().map(|ring| ring.unfinished.get()).sum()
    }

    fn told_end(&self) -> Option<End> {
        self.rings.iter().flatten().find_map(|ring| ring.end.borrow().clone())
    }

    fn end(&mut self, end: End) {
        (self.end, self.rings) = (Some((end, self.unfinished())), Default::default());
    }

    fn facts(&self, naming: Naming) -> LinkFacts<'_> {
        let state = match &self.end {
            Some((end, _)) => LinkState::Ended(end.clone()),
            None if self.rings.iter().all(Option::is_none) => LinkState::Opening,
            None => LinkState::Open,
        };
        let has_doubt = self.end.as_ref().is_some_and(|&(_, in_doubt)| in_doubt > 0);
        LinkFacts {
            state,
            receiver: &self.receiver,
            naming,
            has_dropped: self.has_dropped,
            has_doubt,
        }
    }

    /// Nothing is lost in silence: messages that a link leaves behind are passed on, or reported.
    fn check_nothing_is_left_behind(&self) {
        let in_doubt = match self.end {
            Some((End::Moved(_), _)) => 0,
            Some((_, in_doubt)) => in_doubt,
            None => self.unfinished(),
        };
        assert_eq!(
            in_doubt, 0,
            "messages to {} are in doubt, and their sender is not told",
            self.receiver
        );
    }
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// By the receiver's identity.
    links: BTreeMap<Incarnation, Link>,
    names: BTreeMap<Address, Incarnation>,
}

impl Outbox {
    fn link_to(&mut self, receiver: &Reference) -> Incarnation {
        self.links.entry(receiver.identity()).or_insert_with(|| Link {
            receiver: receiver.clone(),
            rings: Default::default(),
            end: None,
            has_dropped: false,
            has_unreported_drops: false,
        });
        receiver.identity()
    }

    fn look_up(&mut self, process: &Process, name: &Address) -> Option<Incarnation> {
        let id = self.link_to(&process.holder(name)?);
        // The entry of an ended worker may stay a moment longer.
        if self.links[&id]
            .end
            .as_ref()
            .is_some_and(|(end, _)| !end.is_cut_off() && !matches!(end, End::Moved(_)))
        {
            return None;
        }
        self.names.insert(name.clone(), id);
        Some(id)
    }
}

/// How a send went on after a step.
enum Next {
    Again,
    LookUp,
    Return { is_sent: bool },
}

impl Process {
    /// Everyone whom its worker has tried to send to.
    pub(super) fn receivers(&self) -> Vec<Reference> {
        self.outbox.borrow().links.values().map(|link| link.receiver.clone()).collect()
    }

    /// Returns true if the message was written to a ring. With no room, it is dropped if the sender `drops`.
    pub(super) fn send(
        &self,
        target: &Reference,
        by_name: bool,
        priority: usize,
        drops: bool,
    ) -> bool {
        let (outbox, name) = (&mut *self.outbox.borrow_mut(), target.entry_name());
        let mut found = match (by_name, outbox.names.get(&name)) {
            (false, _) => Some(outbox.link_to(target)),
            (true, Some(&id)) => Some(id),
            (true, None) => outbox.look_up(self, &name),
        };
        for _ in 0..20 {
            let Some(id) = found else {
                return false;
            };
            let is_named = outbox.names.get(&name) == Some(&id);
            let naming = match (by_name, is_named) {
                (false, _) => Naming::Reference,
                (true, true) => Naming::Name,
                (true, false) => Naming::FormerName,
            };
            let link = outbox.links.get_mut(&id).expect("links are kept");
            let (step, is_blocked) = self.try_to_write(link, naming, priority);
            let Some(step) = step else {
                link.has_dropped |= is_blocked && drops;
                link.has_unreported_drops |= is_blocked && drops;
                return !is_blocked;
            };
            let forgets_name = match step {
                LinkStep::FollowName | LinkStep::Reopen { .. } => true,
                LinkStep::Report => by_name,
                _ => false,
            };
            let next = self.take(link, naming, step);
            if forgets_name && is_named {
                outbox.names.remove(&name);
            }
            match next {
                Next::Again => {}
                Next::LookUp => found = outbox.look_up(self, &name),
                Next::Return { is_sent } => return is_sent,
            }
        }
        panic!("a send to {target} goes round in circles");
    }

    /// Gives the step to take, if the send is not over; and whether the socket was full.
    fn try_to_write(
        &self,
        link: &mut Link,
        naming: Naming,
        priority: usize,
    ) -> (Option<LinkStep>, bool) {
        if let Some(end) = link.told_end() {
            link.end(end);
        }
        match self.control().next_step(&link.facts(naming), LinkEvent::Send) {
            LinkStep::GoOn => {}
            step => return (Some(step), false),
        }
        // A message within one process needs no connection.
        if link.receiver.incarnation().process == self.id {
            return (None, !self.network.promises.borrow().lives(&link.receiver));
        }
        if link.rings[priority].is_none() {
            let (from, to) = (self.worker().incarnation(), link.receiver.incarnation());
            let ring = Rc::new(Ring {
                from,
                to,
                priority,
                unfinished: Cell::new(0),
                end: RefCell::new(None),
            });
            self.serve_sometimes();
            let offered = self.offer(&ring);
            let event = match offered {
                Ok(()) | Err(NoRoute::Busy) => LinkEvent::Offered,
                Err(NoRoute::NotFound) => LinkEvent::NotFound,
                Err(NoRoute::Unreachable) => LinkEvent::Unreachable,
            };
            link.rings[priority] = offered.is_ok().then_some(ring);
            match self.control().next_step(&link.facts(naming), event) {
                LinkStep::GoOn => {}
                step => return (Some(step), false),
            }
        }
        match &link.rings[priority] {
            Some(ring) => ring.unfinished.set(ring.unfinished.get() + 1),
            None => return (None, true),
        }
        (None, false)
    }

    fn take(&self, link: &mut Link, naming: Naming, step: LinkStep) -> Next {
        let (receiver, reports) = match step {
            LinkStep::GoOn => unreachable!("that is no step to take"),
            LinkStep::Fail => {
                // The error says that nothing was sent.
                link.check_nothing_is_left_behind();
                return Next::Return { is_sent: false };
            }
            LinkStep::End(end) => {
                link.end(link.told_end().filter(|_| !matches!(end, End::Moved(_))).unwrap_or(end));
                return Next::Again;
            }
            LinkStep::FollowName => {
                if naming == Naming::Name {
                    link.check_nothing_is_left_behind();
                    let has_ended = !self.network.promises.borrow().lives(&link.receiver);
                    let is_lost = self.control().is_lost(link.receiver.incarnation().process);
                    let is_silent = link.has_unreported_drops && has_ended && !is_lost;
                    assert!(
                        !is_silent,
                        "messages to {} were dropped, and its end is not reported",
                        link.receiver
                    );
                }
                return Next::LookUp;
            }
            LinkStep::Report => {
                link.has_unreported_drops = false;
                return Next::Return { is_sent: false };
            }
            LinkStep::FollowMove { to, reports } => (to, reports),
            LinkStep::Reopen { reports } => (link.receiver.clone(), reports),
        };
        if !reports {
            link.check_nothing_is_left_behind();
        }
        (link.receiver, link.end) = (receiver, None);
        link.has_unreported_drops &= !reports;
        if reports { Next::Return { is_sent: false } } else { Next::Again }
    }
}
