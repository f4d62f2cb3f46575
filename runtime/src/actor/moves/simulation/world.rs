//! All the processes of one history, and what the history can do to them.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::actor::{Actor, Event};
use super::network::{Network, id_of, index_of};
use super::process::{Process, ProcessState};
use super::promises::Promises;
use super::senders::Sender;
use super::{ACTORS, PROCESSES, TIMEOUT};
use crate::Reference;
use crate::actor::mail::in_flight::LONGEST_OUTAGE;

pub(super) struct World {
    pub(super) network: RefCell<Network>,
    pub(super) promises: RefCell<Promises>,
    pub(super) now: Cell<Instant>,
    processes: Vec<ProcessState>,
    random: RefCell<Rng>,
    is_printed: bool,
}

impl World {
    pub(super) fn new(seed: u64, is_printed: bool) -> Self {
        let world = Self {
            network: RefCell::new(Network::new()),
            promises: RefCell::default(),
            now: Cell::new(Instant::now()),
            processes: (0..PROCESSES).map(ProcessState::new).collect(),
            random: RefCell::new(Rng::with_seed(seed)),
            is_printed,
        };
        for process in world.live_processes() {
            process.open_workers();
        }
        world
    }

    pub(super) fn pick(&self, count: usize) -> usize {
        self.random.borrow_mut().u32(..) as usize % count
    }

    pub(super) fn one_in(&self, count: usize) -> bool {
        self.pick(count) == 0
    }

    pub(super) fn print(&self, step: fmt::Arguments<'_>) {
        if self.is_printed {
            println!("{step}");
        }
    }

    pub(super) fn process(&self, index: usize) -> Process<'_> {
        Process { world: self, state: &self.processes[index] }
    }

    fn live_processes(&self) -> impl Iterator<Item = Process<'_>> {
        (0..PROCESSES).map(|index| self.process(index)).filter(|process| process.is_alive())
    }

    /// Where an actor runs, or is about to. Gives nothing if the actor has ended.
    pub(super) fn find(&self, actor: usize) -> Option<(Process<'_>, Rc<Actor>)> {
        let place = self.promises.borrow().place(actor).clone();
        let process = self.process(index_of(&place));
        let actor = process.actor(place.incarnation().worker)?;
        (process.is_alive() && !process.is_in_doubt_for_good(&actor)).then_some((process, actor))
    }
}

/// What programs do.
impl World {
    /// Spawns the next actor, and gives every process its reference.
    pub(super) fn spawn(&self, actor: usize, index: usize) {
        let reference = self.process(index).spawn(actor);
        for process in &self.processes {
            process.known.borrow_mut().push(reference.clone());
        }
    }

    pub(super) fn request_move(&self, actor: usize, to: usize) {
        if let Some((_, actor)) = self.find(actor) {
            actor.notify(Event::Move(self.process(to).system().clone()));
        }
    }

    /// Where one of an actor's handlers could run now.
    fn find_handler(&self, actor: usize) -> Option<(Process<'_>, Rc<Actor>)> {
        self.find(actor).filter(|(process, actor)| process.is_running() && actor.may_run())
    }

    pub(super) fn send_between_actors(&self, from: usize, to: usize) {
        if let Some((process, actor)) = self.find_handler(from) {
            self.promises.borrow().check_runs(&actor.reference);
            process.send(Sender::Actor(&actor.reference), to);
        }
    }

    pub(super) fn have_actor_watch(&self, actor: usize, worker: &Reference) {
        if let Some((process, actor)) = self.find_handler(actor) {
            self.print(format_args!("{} watches {worker}", actor.reference));
            self.promises.borrow_mut().note_watch(&actor.reference, worker);
            process.watch(actor.number(), worker);
        }
    }
}

/// Faults.
impl World {
    pub(super) fn let_time_pass(&self, time: Duration) {
        self.print(format_args!("{time:?} pass"));
        self.now.set(self.now.get() + time);
    }

    pub(super) fn set_outage(&self, is_out: bool) {
        if self.network.borrow().is_out() == is_out {
            return;
        }
        self.print(format_args!("outage: {is_out}"));
        if is_out {
            self.promises.borrow_mut().note_outage();
            self.network.borrow_mut().begin_outage();
        } else {
            self.network.borrow_mut().end_outage();
        }
    }

    pub(super) fn delete_entries(&self) {
        self.print(format_args!("the entries are deleted"));
        self.promises.borrow_mut().note_deletion();
        self.network.borrow_mut().delete_entries();
    }

    /// Has each running process restore the entries that it holds, as at a tick.
    pub(super) fn restore_entries(&self) {
        self.print(format_args!("the entries are restored"));
        for process in self.live_processes().filter(|process| process.is_running()) {
            for actor in process.actors().iter().filter(|actor| actor.holds_entry()) {
                self.network.borrow_mut().claim(&actor.reference);
            }
        }
    }
}

/// Running.
impl World {
    /// Has the bridge or one process do a little.
    pub(super) fn step(&self) {
        let index = self.pick(PROCESSES + 1);
        let burst = 1 + self.pick(8);
        if index == PROCESSES {
            let host = self.pick(2);
            for _ in 0..burst {
                self.network.borrow_mut().carry_to(host);
                self.network.borrow_mut().carry_to(1 - host);
            }
            return;
        }
        let process = self.process(index);
        if process.is_running() {
            if self.one_in(2) {
                process.fire_timers();
            }
            for _ in 0..burst {
                if !process.work() {
                    break;
                }
            }
        }
    }

    /// Has the bridge or one thread do one thing, if any has something to do. Every process must be running.
    pub(super) fn take_one_step(&self) {
        let first = self.pick(PROCESSES + 2);
        for turn in first..first + PROCESSES + 2 {
            let has_worked = match turn % (PROCESSES + 2) {
                host @ 0..2 => self.network.borrow_mut().carry_to(host),
                party => {
                    let process = self.process(party - 2);
                    process.fire_timers();
                    process.work()
                }
            };
            if has_worked {
                return;
            }
        }
    }

    /// Brings all that is on its way between the hosts. Returns whether there was anything.
    pub(super) fn run_bridge(&self) -> bool {
        let mut network = self.network.borrow_mut();
        let mut has_carried = false;
        while network.carry_to(0) || network.carry_to(1) {
            has_carried = true;
        }
        has_carried
    }

    /// Runs the bridge and all running processes until only timers are left. Returns whether anything was done.
    fn work_until_idle(&self) -> bool {
        for round in 0..1000 {
            let mut has_worked = self.run_bridge();
            for index in 0..PROCESSES {
                let process = self.process(index);
                while process.is_running() && process.work() {
                    has_worked = true;
                }
            }
            if !has_worked {
                return round > 0;
            }
        }
        panic!("the processes never come to rest");
    }

    /// Runs until nothing more can happen without time passing or a fault ending.
    pub(super) fn run(&self) {
        self.work_until_idle();
        for round in 0..100 {
            for process in self.live_processes().filter(|process| process.is_running()) {
                process.fire_timers();
            }
            // An actor that waits for an outage to end keeps trying to reach its receivers.
            if !self.work_until_idle() || (round == 10 && self.has_lost_process()) {
                return;
            }
        }
        panic!("the timers never come to rest");
    }

    /// Whether any process takes another to be unreachable. One that was killed in an outage stays so for good.
    fn has_lost_process(&self) -> bool {
        let is_lost = |seer: Process<'_>, other| {
            seer.control().is_lost(id_of(other)) && !self.network.borrow().shows(seer.index, other)
        };
        self.live_processes().any(|seer| (0..PROCESSES).any(|other| is_lost(seer, other)))
    }

    /// Ends all faults, and runs.
    pub(super) fn recover(&self) {
        self.set_outage(false);
        for process in self.live_processes() {
            process.set_stopped(false);
            process.set_socket_full(false);
            process.set_slow_sender(None);
        }
        self.run();
    }

    /// Ends all faults, and runs until every move is over.
    pub(super) fn settle(&self) {
        self.recover();
        self.restore_entries();
        // A trace that was lost ends only at its deadline, and so does the move that waits for it.
        self.let_time_pass(TIMEOUT);
        self.run();
        for process in self.live_processes() {
            process.check_no_move_is_left();
        }
    }

    /// Once the faults are over, nothing is left in the way of a move.
    pub(super) fn check_that_it_can_move(&self, actor: usize) {
        let Some((home, _)) = self.find(actor) else {
            return;
        };
        if let Some(other) = self.live_processes().find(|other| other.index != home.index) {
            self.request_move(actor, other.index);
            self.run();
            if self.has_lost_process() {
                self.let_time_pass(LONGEST_OUTAGE);
                self.run();
                self.request_move(actor, other.index);
                self.run();
            }
            assert_eq!(self.promises.borrow().last_outcome(actor), Some(Ok(())));
        }
    }

    /// Once the faults are over, a system reaches an actor again by whichever reference it has.
    pub(super) fn check_that_it_is_reached(&self, actor: usize, index: usize) {
        let process = self.process(index);
        if self.find(actor).is_none() || !process.is_alive() {
            return;
        }
        let before = self.promises.borrow().handled(actor);
        process.send(Sender::System, actor);
        self.run();
        assert_eq!(
            self.promises.borrow().handled(actor),
            before + 1,
            "a live actor is not reached"
        );
    }

    pub(super) fn check_at_rest(&self) {
        let lives = std::array::from_fn::<_, ACTORS, _>(|actor| self.find(actor).is_some());
        self.promises.borrow().check_at_rest(lives);
    }
}
