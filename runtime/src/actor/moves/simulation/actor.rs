//! A simulated actor: its mailbox, and its turns as an original or as a copy.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use super::TIMEOUT;
use super::network::{ACTOR_NAMES, Body, Connection, id_of};
use super::process::{GUEST, Process, RINGS};
use super::system::Presence;
use crate::actor::moves::protocol::phase::{
    Acceptance, CopyStep, Facts, Phase, Request, Response, Step,
};
use crate::control::Io;
use crate::types::reference::{Guest, Incarnation, Moves};
use crate::{Address, Ending, Error, Reason, Reference, Result};

pub(super) struct Actor {
    pub(super) reference: Reference,
    pub(super) has_gate: Cell<bool>,
    /// The state that a move carries: how many messages the actor has handled.
    handled: Cell<u64>,
    phase: RefCell<Phase>,
    inputs: RefCell<VecDeque<Input>>,
    events: RefCell<VecDeque<Event>>,
    postponed: RefCell<Vec<Event>>,
    /// A step that the actor's thread has yet to take. A kill or a stop can come just before it.
    next_step: RefCell<Option<Step>>,
    /// The connection that carried the offer.
    connection: RefCell<Option<Rc<Connection>>>,
    unanswered_traces: Cell<usize>,
}

enum Input {
    Number(Reference, usize),
    Notice(Ending),
}

#[derive(Debug)]
pub(super) enum Event {
    Move(Reference),
    Accept {
        attempt: u64,
        copy: Reference,
    },
    Decide {
        is_committed: bool,
    },
    /// The trace to this receiver has ended.
    Answer(Reference, Result<()>),
}

impl Actor {
    pub(super) fn number(&self) -> u64 {
        self.reference.incarnation().worker
    }

    pub(super) fn deliver(&self, from: Reference, number: usize) {
        self.inputs.borrow_mut().push_back(Input::Number(from, number));
    }

    pub(super) fn deliver_notice(&self, ending: Ending) {
        self.inputs.borrow_mut().push_back(Input::Notice(ending));
    }

    pub(super) fn notify(&self, event: Event) {
        self.events.borrow_mut().push_back(event);
    }

    /// Whether a handler may run, such as the one for a reply.
    pub(super) fn may_run(&self) -> bool {
        !self.phase.borrow().may_have_copy()
    }

    pub(super) fn holds_entry(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Settled | Phase::Leaving(_))
    }

    pub(super) fn is_at_rest(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Settled) && !self.has_gate.get()
    }

    fn has_hung_up(&self) -> bool {
        self.connection.borrow().as_ref().is_some_and(|connection| connection.has_hung_up.get())
    }
}

/// Spawning.
impl Process<'_> {
    pub(super) fn spawn(&self, actor: usize) -> Reference {
        let (name, domain) = ACTOR_NAMES[actor].split_once('@').expect("the name has a domain");
        let reference = self.add_actor(Address::unchecked(name, domain), None, 0);
        self.print(format_args!("spawns {reference}"));
        self.world.network.borrow_mut().claim(&reference);
        self.world.promises.borrow_mut().note_spawn(&reference);
        reference
    }

    pub(super) fn make_copy(
        &self,
        original: &Reference,
        handled: u64,
        watches: &[Reference],
    ) -> Reference {
        let copy = self.add_actor(original.entry_name(), Some(original), handled);
        self.world.network.borrow_mut().expect(&copy);
        for target in watches {
            self.watch(copy.incarnation().worker, target);
        }
        copy
    }

    fn add_actor(&self, name: Address, original: Option<&Reference>, handled: u64) -> Reference {
        let incarnation = Incarnation { process: id_of(self.index), worker: self.next_number() };
        let (moves, phase) = match original {
            Some(original) => (
                Moves { origin: original.identity(), count: original.moves() + 1 },
                Phase::Unstarted { is_committed: false },
            ),
            None => (Moves { origin: incarnation, count: 0 }, Phase::Settled),
        };
        let reference =
            Reference::new(incarnation, name, RINGS, Some(Guest { moves: Some(moves), ..GUEST }));
        let (inputs, events, postponed, next_step, connection, unanswered_traces) =
            Default::default();
        let actor = Actor {
            reference: reference.clone(),
            has_gate: Cell::new(original.is_some()),
            handled: Cell::new(handled),
            phase: RefCell::new(phase),
            inputs,
            events,
            postponed,
            next_step,
            connection,
            unanswered_traces,
        };
        self.register(incarnation.worker, Presence::Here(Rc::new(actor)));
        reference
    }
}

/// Turns.
impl Process<'_> {
    /// Has one actor do one thing. Returns false if none has anything to do.
    pub(super) fn take_turn(&self) -> bool {
        self.actors().iter().any(|actor| self.take_turn_of(actor))
    }

    fn take_turn_of(&self, actor: &Rc<Actor>) -> bool {
        if let Some(step) = actor.next_step.take() {
            self.take_step(actor, step);
            return true;
        }
        let event = actor.events.borrow_mut().pop_front();
        if let Some(event) = event {
            self.print(format_args!("{} takes {event:?}", actor.number()));
            self.handle_event(actor, event);
            return true;
        }
        if !actor.phase.borrow().takes_inputs() {
            return false;
        }
        let Some(input) = actor.inputs.borrow_mut().pop_front() else {
            return false;
        };
        match input {
            Input::Number(_, number) => {
                self.print(format_args!("{} handles {number}", actor.number()));
                actor.handled.set(actor.handled.get() + 1);
                self.world.promises.borrow_mut().note_handled(
                    &actor.reference,
                    number,
                    actor.handled.get(),
                );
            }
            Input::Notice(ending) => {
                if self.control().claim(&ending) {
                    self.print(format_args!(
                        "{} hears of the end of {}",
                        actor.number(),
                        ending.worker
                    ));
                    self.world.promises.borrow_mut().note_notice(&actor.reference, &ending);
                }
            }
        }
        true
    }

    fn handle_event(&self, actor: &Rc<Actor>, event: Event) {
        match event {
            Event::Move(destination) => self.handle_request(actor, destination),
            Event::Accept { attempt, copy } => {
                let has_hung_up = actor.has_hung_up();
                let acceptance =
                    Acceptance { attempt, copy: Ok(copy), is_exported: true, has_hung_up };
                let step = actor.phase.borrow_mut().handle_acceptance(acceptance);
                if let Step::Commit(copy) = &step {
                    self.world.promises.borrow_mut().note_will_commit(&actor.reference, copy);
                }
                actor.next_step.replace(Some(step));
            }
            Event::Decide { is_committed } => self.start_or_discard(actor, is_committed),
            Event::Answer(receiver, answer) => {
                actor.unanswered_traces.set(actor.unanswered_traces.get() - 1);
                if let Err(error) = answer {
                    self.note_failed_trace(actor, &receiver, &error);
                }
            }
        }
    }
}

/// As `leaving`.
impl Process<'_> {
    fn handle_request(&self, actor: &Rc<Actor>, destination: Reference) {
        let request = Request {
            destination: destination.clone(),
            deadline: self.world.now.get() + TIMEOUT,
            is_movable: true,
            is_there_already: destination == *self.system(),
        };
        let response = actor.phase.borrow_mut().handle_request(request);
        match response {
            Response::Begin => self.recheck(actor),
            Response::Postpone => actor.postponed.borrow_mut().push(Event::Move(destination)),
            Response::Confirm | Response::Refuse(_) => {}
        }
    }

    pub(super) fn recheck(&self, actor: &Rc<Actor>) {
        let mut phase = actor.phase.borrow_mut();
        let (Some(plan), None) = (phase.plan(), &*actor.next_step.borrow()) else {
            return;
        };
        let facts = Facts {
            has_gate: actor.has_gate.get(),
            awaits_future: false,
            is_destination_found: self.is_in_reach(&plan.destination),
            is_destination_barred: false,
            has_hung_up: actor.has_hung_up(),
        };
        let step = phase.handle_check(&facts, self.world.now.get());
        drop(phase);
        self.take_step(actor, step);
    }

    fn take_step(&self, actor: &Rc<Actor>, step: Step) {
        let reference = &actor.reference;
        if !matches!(step, Step::Wait) {
            self.print(format_args!("{} takes the step {step:?}", actor.number()));
        }
        match step {
            Step::Wait => {}
            Step::Trace => {
                let has_calls = !self.trace_receivers(actor) || actor.unanswered_traces.get() > 0;
                let step =
                    actor.phase.borrow().handle_traces(has_calls, self.has_delivered(reference));
                self.take_step(actor, step);
            }
            Step::Offer => {
                let sent = self.send_offer(actor).map_err(|error| error.to_string());
                let step = actor.phase.borrow_mut().handle_offer(sent);
                self.take_step(actor, step);
            }
            Step::Commit(copy) => {
                let switched = self.world.network.borrow_mut().switch(reference, &copy);
                if switched.is_ok() {
                    self.world.promises.borrow_mut().note_commit(reference, &copy);
                }
                match actor.phase.borrow_mut().handle_commit(copy, switched) {
                    step @ Step::HandOver(_) => *actor.next_step.borrow_mut() = Some(step),
                    step => self.take_step(actor, step),
                }
            }
            Step::HandOver(copy) => self.hand_over(actor, copy),
            Step::Dismiss(copy) => self.dismiss(&copy),
            Step::GiveUp { problem, copy } => {
                if let Some(copy) = copy {
                    self.dismiss(&copy);
                }
                actor.connection.take();
                self.world.promises.borrow_mut().note_failed_move(reference, problem);
            }
        }
    }

    /// Returns whether each trace could be sent.
    fn trace_receivers(&self, actor: &Rc<Actor>) -> bool {
        let deadline = actor.phase.borrow().plan().expect("the actor is leaving").deadline;
        // There is only one other actor, so the order of the set does not matter.
        let receivers =
            self.outgoing.borrow_mut().links.in_flight.take_movable_receivers(&actor.reference);
        let mut has_sent_all = true;
        for receiver in receivers {
            match self.send_trace(actor, &receiver, deadline) {
                Ok(()) => actor.unanswered_traces.set(actor.unanswered_traces.get() + 1),
                Err(error) => {
                    has_sent_all = false;
                    self.note_failed_trace(actor, &receiver, &error);
                }
            }
        }
        has_sent_all
    }

    fn note_failed_trace(&self, actor: &Actor, receiver: &Reference, error: &Error) {
        let links = &mut self.outgoing.borrow_mut().links;
        links.in_flight.note_failed_trace(&actor.reference, receiver, error, self.world.now.get());
    }

    fn send_offer(&self, actor: &Actor) -> Result<u64> {
        let destination =
            actor.phase.borrow().plan().expect("the actor is leaving").destination.clone();
        actor.connection.replace(Some(self.connect(&destination)?));
        let mut watches: Vec<_> = self
            .control()
            .watches_of(actor.number())
            .into_iter()
            .map(|watch| watch.target)
            .collect();
        watches.sort_by_key(Reference::identity);
        let attempt = self.next_number();
        self.tell(
            &actor.reference,
            &destination,
            Body::Offer { attempt, handled: actor.handled.get(), watches },
        );
        Ok(attempt)
    }

    /// Answers an acceptance that comes after the original has left.
    pub(super) fn answer_late_acceptance(&self, original: u64, copy: &Reference) {
        let is_committed =
            self.moved_to(original).is_some_and(|to| to.incarnation() == copy.incarnation());
        self.tell(self.system(), copy, Body::Decide { is_committed });
    }

    fn dismiss(&self, copy: &Reference) {
        self.tell(self.system(), copy, Body::Decide { is_committed: false });
    }

    fn hand_over(&self, actor: &Actor, copy: Reference) {
        self.register(actor.number(), Presence::Moved(copy.clone()));
        for input in actor.inputs.take() {
            if let Input::Number(from, number) = input {
                self.pass_on(&copy, from, Body::Number(number));
            }
        }
        self.tell(self.system(), &copy, Body::Decide { is_committed: true });
        self.outgoing.borrow_mut().routes.follow_own_actor(self, &copy);
        for event in actor.events.take() {
            if let Event::Accept { copy, .. } = event {
                self.answer_late_acceptance(actor.number(), &copy);
            }
        }
        self.outgoing.borrow_mut().links.in_flight.forget(&actor.reference);
        self.control().announce_end(actor.number(), &Reason::Moved(copy), &[]);
        self.world.network.borrow_mut().sync(self.index, actor.number());
    }
}

/// As `arriving`.
impl Process<'_> {
    fn start_or_discard(&self, copy: &Actor, is_committed: bool) {
        let mut phase = copy.phase.borrow_mut();
        let mut step = phase.handle_decide(is_committed);
        loop {
            self.print(format_args!("{} takes the step {step:?}", copy.number()));
            step = match step {
                CopyStep::Ignore => return,
                CopyStep::ReadEntry => {
                    phase.handle_entry(self.world.network.borrow().holds(&copy.reference))
                }
                CopyStep::ClaimEntry => {
                    self.world.network.borrow_mut().claim_for_copy(&copy.reference);
                    phase.handle_entry(true)
                }
                CopyStep::Start { is_broken } => {
                    let mut promises = self.world.promises.borrow_mut();
                    if is_broken {
                        promises.note_broken_move(&copy.reference);
                    }
                    copy.events.borrow_mut().extend(copy.postponed.take());
                    return promises.note_start(&copy.reference, copy.handled.get());
                }
                CopyStep::Discard => return self.discard(copy),
            };
        }
    }

    fn discard(&self, copy: &Actor) {
        for input in copy.inputs.take() {
            if let Input::Number(_, number) = input {
                self.count_dropped(number);
            }
        }
        self.world.network.borrow_mut().release(&copy.reference);
        self.control().announce_end(copy.number(), &Reason::NotFound, &[]);
        self.unregister(copy.number());
    }
}
