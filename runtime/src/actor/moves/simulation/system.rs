//! The receiving half of a simulated system: its inbox, its gates and its departures.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Instant;

use super::TIMEOUT;
use super::actor::{Actor, Event};
use super::network::{Body, Connection, Message, Record, Ring, index_of};
use super::process::{Process, SYSTEM};
use crate::actor::mail::links::inbox_owner;
use crate::actor::mail::routes::Io;
use crate::actor::moves::protocol::departures::{self, Departure, Departures, Next};
use crate::actor::moves::protocol::gates::{self, Gates};
use crate::control::End;
use crate::types::reference::Incarnation;
use crate::{Ending, Error, Reason, Reference};

#[derive(Default)]
pub(super) struct SystemState {
    /// Each with its number.
    registry: RefCell<Vec<(u64, Presence)>>,
    /// In the order of their adoption.
    rings: RefCell<Vec<Rc<Ring>>>,
    endings: RefCell<Vec<WaitingEnding>>,
    gates: RefCell<Gates<Item, Rc<Connection>>>,
    departures: RefCell<Departures>,
    /// The actors whose departure has a timer.
    departing: RefCell<Vec<u64>>,
    /// The copies in doubt, each with when it asks next.
    inquiries: RefCell<Vec<(u64, Instant)>>,
}

#[derive(Clone)]
pub(super) enum Presence {
    Here(Rc<Actor>),
    Moved(Reference),
}

struct WaitingEnding {
    ending: Ending,
    /// The ended worker's rings, each with how far it must be read first.
    marks: Vec<(Rc<Ring>, u64)>,
}

enum Item {
    Message(Message, Rc<Ring>),
    Ending(Ending),
}

impl gates::Item for Item {
    fn worker(&self) -> &Reference {
        match self {
            Self::Message(message, _) => &message.from,
            Self::Ending(ending) => &ending.worker,
        }
    }
}

impl Item {
    /// The item's ring, if that leads from a plain worker to one actor.
    fn direct_ring(&self) -> Option<Rc<Ring>> {
        match self {
            Self::Message(_, ring) if ring.to != SYSTEM => Some(ring.clone()),
            _ => None,
        }
    }
}

/// The registry.
impl Process<'_> {
    pub(super) fn presence(&self, number: u64) -> Option<Presence> {
        let registry = self.system_state.registry.borrow();
        registry.iter().find(|entry| entry.0 == number).map(|entry| entry.1.clone())
    }

    pub(super) fn actor(&self, number: u64) -> Option<Rc<Actor>> {
        if let Presence::Here(actor) = self.presence(number)? { Some(actor) } else { None }
    }

    pub(super) fn actors(&self) -> Vec<Rc<Actor>> {
        let mut actors = Vec::new();
        for (_, presence) in self.system_state.registry.borrow().iter() {
            if let Presence::Here(actor) = presence {
                actors.push(actor.clone());
            }
        }
        actors
    }

    pub(super) fn moved_to(&self, number: u64) -> Option<Reference> {
        match self.presence(number) {
            Some(Presence::Moved(to)) => Some(to),
            _ => self.control().moved_to(number),
        }
    }

    /// The actors for which this system still passes messages on.
    pub(super) fn moved_actors(&self) -> Vec<Reference> {
        let mut actors = Vec::new();
        for (_, presence) in self.system_state.registry.borrow().iter() {
            if let Presence::Moved(to) = presence {
                actors.push(to.clone());
            }
        }
        actors
    }

    pub(super) fn register(&self, number: u64, presence: Presence) {
        let mut registry = self.system_state.registry.borrow_mut();
        registry.retain(|entry| entry.0 != number);
        registry.push((number, presence));
    }

    /// Forgets an actor, and ends the rings that lead to it.
    pub(super) fn unregister(&self, number: u64) {
        self.system_state.registry.borrow_mut().retain(|entry| entry.0 != number);
        let evicted: Vec<_> =
            self.system_state.rings.borrow_mut().extract_if(.., |ring| ring.to == number).collect();
        for ring in evicted {
            ring.unread.take();
            self.post(&ring.connection, Record::RingEnded(ring.clone(), End::Closed));
        }
    }

    pub(super) fn check_no_move_is_left(&self) {
        let index = self.index;
        assert!(self.system_state.gates.borrow().is_empty(), "process {index} keeps a gate");
        let has_forgotten =
            self.system_state.departures.borrow().is_empty() && self.moved_actors().is_empty();
        assert!(has_forgotten, "process {index} keeps a departure");
        for actor in self.actors() {
            assert!(
                actor.is_at_rest() || self.is_in_doubt_for_good(&actor),
                "{} is still in a move",
                actor.reference
            );
        }
    }
}

/// The inbox. It reads its rings in any order that a real one might.
impl Process<'_> {
    pub(super) fn adopt(&self, ring: Rc<Ring>) {
        if ring.to == SYSTEM || self.presence(ring.to).is_some() {
            self.system_state.rings.borrow_mut().push(ring);
        } else {
            self.post(&ring.connection, Record::RingEnded(ring.clone(), End::Closed));
        }
    }

    pub(super) fn retire_rings(&self, connection: &Rc<Connection>) {
        for ring in self.system_state.rings.borrow().iter() {
            if Rc::ptr_eq(&ring.connection, connection) {
                ring.is_retired.set(true);
            }
        }
    }

    /// Has an ending wait for all that its worker has sent.
    pub(super) fn queue_ending(&self, ending: Ending) {
        let owner =
            Incarnation { worker: ending.worker.inbox_number(), ..ending.worker.incarnation() };
        let mut marks = Vec::new();
        for ring in self.system_state.rings.borrow().iter() {
            if ring.sender.incarnation() == owner && [SYSTEM, ending.to].contains(&ring.to) {
                marks.push((ring.clone(), ring.read.get() + ring.unread.borrow().len() as u64));
            }
        }
        self.system_state.endings.borrow_mut().push(WaitingEnding { ending, marks });
    }

    /// Handles one message or ending. Returns false if there is none.
    pub(super) fn receive(&self) -> bool {
        let ring = self.pick_ring();
        if let Some(ending) = self.take_ending(ring.is_some()) {
            self.print(format_args!("receives {ending:?}"));
            self.pass_gate(ending.to, Item::Ending(ending));
        } else if let Some(ring) = ring {
            let message = ring.unread.borrow_mut().pop_front().expect("the ring has a message");
            ring.read.set(ring.read.get() + 1);
            self.print(format_args!("receives {message:?}"));
            self.handle_message(message, ring);
        } else {
            return false;
        }
        true
    }

    fn pick_ring(&self) -> Option<Rc<Ring>> {
        let rings = self.system_state.rings.borrow();
        let mut ready = Vec::new();
        for (place, ring) in rings.iter().enumerate() {
            let comes_first = |earlier: &Rc<Ring>| {
                !earlier.is_empty() && earlier.to == ring.to && earlier.sender == ring.sender
            };
            if !ring.is_empty()
                && !ring.is_held.get()
                && self.slow_sender.get() != Some(index_of(&ring.sender))
                && !rings[..place].iter().any(comes_first)
            {
                ready.push(ring);
            }
        }
        (!ready.is_empty()).then(|| ready[self.world.pick(ready.len())].clone())
    }

    /// News of an outage comes before what was sent after the outage. Other news may wait behind any message.
    fn take_ending(&self, has_message: bool) -> Option<Ending> {
        let mut endings = self.system_state.endings.borrow_mut();
        let is_due = |waiting: &WaitingEnding| {
            waiting.marks.iter().all(|(ring, mark)| ring.is_empty() || ring.read.get() >= *mark)
        };
        let first = endings.iter().position(is_due)?;
        let has_outage = endings.iter().any(|waiting| waiting.ending.reason == Reason::Unreachable);
        (has_outage || !has_message || self.world.one_in(2)).then(|| endings.remove(first).ending)
    }
}

/// As `Incoming`, `dispatch`, `gate` and `forwarding`.
impl Process<'_> {
    fn handle_message(&self, message: Message, ring: Rc<Ring>) {
        if let Body::Number(number) = message.body {
            let mut promises = self.world.promises.borrow_mut();
            promises.note_received(number);
            if message.is_passed_on {
                promises.note_passed_on(number);
            }
        }
        match (&message.body, message.is_passed_on) {
            (&Body::Number(number), true)
                if self.system_state.gates.borrow().is_late(message.to, &message.from) =>
            {
                self.count_dropped(number)
            }
            (Body::Number(_) | Body::Trace { .. }, false) => {
                self.pass_gate(message.to, Item::Message(message, ring))
            }
            _ => self.dispatch(message),
        }
    }

    fn pass_gate(&self, actor: u64, item: Item) {
        let direct_ring = item.direct_ring();
        let passed = self.system_state.gates.borrow_mut().pass(actor, item);
        if let Some(item) = passed {
            self.admit(item);
        } else if let Some(ring) = direct_ring {
            ring.is_held.set(true);
        }
    }

    fn admit(&self, item: Item) {
        match item {
            Item::Message(message, _) => self.dispatch(message),
            Item::Ending(ending) if ending.to == SYSTEM => self.handle_own_ending(&ending),
            Item::Ending(ending) => {
                if let Some(actor) = self.actor(ending.to) {
                    actor.deliver_notice(ending);
                }
            }
        }
    }

    fn dispatch(&self, Message { from, to, body, .. }: Message) {
        let SystemState { gates, departures, .. } = &self.system_state;
        match body {
            Body::Number(number) => match self.presence(to) {
                Some(Presence::Here(actor)) => actor.deliver(from, number),
                Some(Presence::Moved(moved)) => self.pass_on(&moved, from, body),
                None => self.count_dropped(number),
            },
            Body::Trace { call } => match self.presence(to) {
                Some(Presence::Here(_)) => self.tell(self.system(), &from, Body::Reply { call }),
                Some(Presence::Moved(moved)) => self.pass_on(&moved, from, body),
                None => {
                    if let Some(moved) = self.control().moved_to(to) {
                        self.pass_on(&moved, from, body);
                    }
                }
            },
            Body::Reply { call } => {
                self.end_calls(|pending| (pending.number == call).then_some(Ok(())))
            }
            Body::Offer { attempt, handled, watches } => {
                let copy = self.make_copy(&from, handled, &watches);
                let old_system = inbox_owner(&from);
                let connection = self.connect(&old_system).ok();
                self.monitor(&old_system);
                gates.borrow_mut().add(
                    copy.incarnation().worker,
                    from.clone(),
                    attempt,
                    connection,
                );
                self.tell(self.system(), &from, Body::Accept { attempt, copy });
            }
            Body::Accept { attempt, copy } => match self.actor(to) {
                Some(actor) => actor.notify(Event::Accept { attempt, copy }),
                None => self.answer_late_acceptance(to, &copy),
            },
            Body::Decide { is_committed } => {
                let steps = gates.borrow_mut().handle_decide(to, is_committed);
                self.take_gate_steps(steps);
                if let Some(copy) = self.actor(to) {
                    copy.notify(Event::Decide { is_committed });
                }
            }
            Body::Left { actor, to: moved } => {
                self.outgoing.borrow_mut().routes.change_over(self, &moved);
                self.tell(self.system(), &from, Body::Marker { actor });
            }
            Body::Marker { actor } => {
                if let Some(moved) = self.moved_to(actor) {
                    self.tell(self.system(), &from, Body::PassedOn { actor: moved });
                }
                departures.borrow_mut().handle_marker(actor, &from);
            }
            Body::PassedOn { actor } => {
                self.outgoing.borrow_mut().routes.handle_passed_on(&actor, &from)
            }
            Body::Barrier => {}
            Body::Behind(senders) => {
                let steps = gates.borrow_mut().handle_behind(to, &senders);
                self.take_gate_steps(steps);
            }
        }
    }

    pub(super) fn count_dropped(&self, number: usize) {
        self.print(format_args!("drops and counts {number}"));
        self.world.promises.borrow_mut().note_dropped(number);
    }

    fn handle_own_ending(&self, ending: &Ending) {
        if !self.control().claim(ending) {
            return;
        }
        let worker = &ending.worker;
        let call_failure = self.outgoing.borrow_mut().routes.handle_ending(self, ending);
        if let Some(reason) = call_failure {
            self.world.promises.borrow_mut().note_system_told(self.index, worker);
            let error = || Error::Unanswered { callee: worker.clone(), reason: reason.clone() };
            self.end_calls(|call| (call.callee == *worker).then(|| Err(error())));
        }
        if worker.is_system() {
            self.review_unconfirmed(worker, &ending.reason);
            for actor in self.outgoing.borrow_mut().routes.handle_system_end(worker) {
                self.world.promises.borrow_mut().note_loss_counted(self.index, &actor);
            }
            self.system_state.departures.borrow_mut().handle_system_end(worker);
            let is_up = |connection: &Rc<Connection>| !connection.has_hung_up.get();
            let steps = self.system_state.gates.borrow_mut().handle_system_end(
                worker,
                &ending.reason,
                is_up,
            );
            self.take_gate_steps(steps);
        }
    }

    fn take_gate_steps(&self, steps: Vec<gates::Step<Item>>) {
        for step in steps {
            match step {
                gates::Step::Release(item) => {
                    if let Some(ring) = item.direct_ring() {
                        ring.is_held.set(false);
                    }
                    self.admit(item);
                }
                gates::Step::Open(actor) => {
                    if let Some(actor) = self.actor(actor) {
                        actor.has_gate.set(false);
                    }
                }
                gates::Step::Decide(copy) => {
                    if let Some(copy) = self.actor(copy) {
                        copy.notify(Event::Decide { is_committed: false });
                    }
                }
                gates::Step::Inquire(copy) => {
                    self.system_state.inquiries.borrow_mut().push((copy, self.world.now.get()))
                }
                gates::Step::Monitor(old_system) => {
                    self.monitor(&old_system);
                }
                gates::Step::CountBroken(actor) => {
                    if let Some(actor) = self.actor(actor) {
                        self.print(format_args!(
                            "counts the move of {} as broken",
                            actor.reference
                        ));
                        self.world.promises.borrow_mut().note_broken_move(&actor.reference);
                    }
                }
            }
        }
    }
}

/// Timers. Any but a deadline may fire at any time.
impl Process<'_> {
    pub(super) fn fire_timers(&self) {
        let now = self.world.now.get();
        self.end_calls(|call| {
            let timed_out =
                || Error::TimedOut { awaited: "a reply from", worker: call.callee.clone() };
            (now >= call.deadline).then(|| Err(timed_out()))
        });
        self.retry_kept_messages();
        for actor in self.system_state.departing.take() {
            self.advance_departure(actor);
        }
        for actor in self.actors() {
            self.recheck(&actor);
        }
        let due: Vec<_> = self
            .system_state
            .inquiries
            .borrow_mut()
            .extract_if(.., |(_, due)| *due <= now)
            .collect();
        for (copy, _) in due {
            self.inquire(copy);
        }
    }

    /// As `Incoming::inquire`.
    fn inquire(&self, number: u64) {
        let source = self.system_state.gates.borrow().doubt(number).cloned();
        let (Some(source), Some(copy)) = (source, self.actor(number)) else {
            return;
        };
        let copy = &copy.reference;
        if self.world.network.borrow().holds(copy) {
            let steps = self.system_state.gates.borrow_mut().end_doubt(number);
            return self.take_gate_steps(steps);
        }
        if self.monitor(&source.system()) {
            self.tell(
                copy,
                &source.original,
                Body::Accept { attempt: source.attempt, copy: copy.clone() },
            );
        }
        self.system_state.inquiries.borrow_mut().push((number, self.world.now.get() + TIMEOUT));
    }

    /// Whether a copy is in doubt, and its old process has been killed without this one knowing.
    pub(super) fn is_in_doubt_for_good(&self, copy: &Actor) -> bool {
        let gates = self.system_state.gates.borrow();
        gates
            .doubt(copy.number())
            .is_some_and(|source| !self.world.process(index_of(&source.original)).is_alive())
    }

    pub(super) fn begin_departure(&self, actor: u64) {
        self.system_state.departing.borrow_mut().push(actor);
    }

    /// As `Incoming::advance_departure`.
    fn advance_departure(&self, actor: u64) {
        let Some(Presence::Moved(moved)) = self.presence(actor) else {
            unreachable!("only a departure forgets an actor that has moved");
        };
        self.system_state
            .rings
            .borrow_mut()
            .retain(|ring| !ring.is_retired.get() || !ring.is_empty());
        let rings = self.system_state.rings.borrow().clone();
        let mut all_departures = self.system_state.departures.borrow_mut();
        let departure = all_departures.get_or_begin(actor, || {
            let rings = rings.iter().map(|ring| departures::Ring {
                sender: &ring.sender,
                to: ring.to,
                is_retired: ring.is_retired.get(),
            });
            Departure::new(actor, &self.control().take_askers(actor), rings)
        });
        let mut writers = BTreeSet::new();
        for ring in rings.iter().filter(|ring| ring.to == actor) {
            if !ring.is_diverted.replace(true) {
                self.post(
                    &ring.connection,
                    Record::RingEnded(ring.clone(), End::Moved(moved.clone())),
                );
            }
            writers.insert(ring.sender.identity());
        }
        let steps = departure.begin_round(&writers);
        // A send can fail for want of descriptors or memory.
        for step in steps.iter().filter(|_| !self.is_socket_full.get()) {
            match step {
                departures::Step::Ask(system) => {
                    self.monitor(system);
                    self.tell(self.system(), system, Body::Left { actor, to: moved.clone() });
                }
                departures::Step::Report(senders) => {
                    self.tell(self.system(), &moved, Body::Behind(senders.clone()))
                }
            }
            departure.note_sent(step);
        }
        match all_departures.end_round(actor) {
            Next::RoundAfter(_) => self.begin_departure(actor),
            Next::Forget => {
                self.print(format_args!("forgets {actor}"));
                self.control().take_askers(actor);
                self.unregister(actor);
            }
        }
    }
}
