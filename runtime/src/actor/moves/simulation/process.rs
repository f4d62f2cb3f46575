//! One simulated process, and its service thread.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use parking_lot::Mutex;

use super::ACTORS;
use super::network::{Connection, Record, Ring, id_of, index_of};
use super::senders::{Outgoing, PlainLink};
use super::system::{Presence, SystemState};
use super::world::World;
use crate::control::{Control, Delivery, End, Inbox, Io, Resident, Signal, State};
use crate::limits::DEFAULT_RING_BYTES;
use crate::types::reference::{Guest, Incarnation, ProcessId, RingSpec};
use crate::{Address, Ending, Error, Placement, Reference, Result, Via};

/// The numbers of each process's system and plain worker.
pub(super) const SYSTEM: u64 = 1;
const PLAIN: u64 = 3;

pub(super) const RINGS: RingSpec = RingSpec {
    bytes: DEFAULT_RING_BYTES,
    placement: Placement::Interleaved,
    huge_pages: false,
    send_times: false,
};
pub(super) const GUEST: Guest = Guest { system: SYSTEM, threshold: 1, limit: 1, moves: None };

#[derive(Debug)]
pub(super) struct Endpoint {
    reference: Reference,
    endings: Mutex<Vec<Ending>>,
}

impl Inbox for Endpoint {
    fn reference(&self) -> &Reference {
        &self.reference
    }

    fn tell_in_turn(&self, ending: Ending) {
        self.endings.lock().push(ending);
    }

    fn tell_at_once(&self, _: Ending) {
        unreachable!("no one asks for an exit");
    }
}

/// What the service thread does once it has read its sockets.
enum AfterSockets {
    TellOfAbsence(Reference),
    BeginDeparture(u64),
}

pub(super) struct ProcessState {
    pub(super) index: usize,
    /// For each actor, the reference that the programs here use.
    pub(super) known: RefCell<Vec<Reference>>,
    pub(super) system_state: SystemState,
    pub(super) outgoing: RefCell<Outgoing>,
    pub(super) plain_links: RefCell<[Option<PlainLink>; ACTORS]>,
    pub(super) is_socket_full: Cell<bool>,
    /// The process whose rings the system's inbox does not get round to.
    pub(super) slow_sender: Cell<Option<usize>>,
    control: State<Endpoint>,
    system: Arc<Endpoint>,
    plain: Arc<Endpoint>,
    after_sockets: RefCell<Vec<AfterSockets>>,
    last_number: Cell<u64>,
    is_stopped: Cell<bool>,
    is_dead: Cell<bool>,
}

impl ProcessState {
    pub(super) fn new(index: usize) -> Self {
        let endpoint = |worker, guest| {
            let incarnation = Incarnation { process: id_of(index), worker };
            let reference = Reference::new(incarnation, Address::unchecked("", "d"), RINGS, guest);
            Arc::new(Endpoint { reference, endings: Mutex::default() })
        };
        let (known, system_state, outgoing, plain_links, is_socket_full) = Default::default();
        let (slow_sender, control, after_sockets, is_stopped, is_dead) = Default::default();
        Self {
            index,
            known,
            system_state,
            outgoing,
            plain_links,
            is_socket_full,
            slow_sender,
            control,
            system: endpoint(SYSTEM, Some(GUEST)),
            plain: endpoint(PLAIN, None),
            after_sockets,
            last_number: Cell::new(PLAIN),
            is_stopped,
            is_dead,
        }
    }

    pub(super) fn system(&self) -> &Reference {
        &self.system.reference
    }

    pub(super) fn plain(&self) -> &Reference {
        &self.plain.reference
    }

    pub(super) fn is_alive(&self) -> bool {
        !self.is_dead.get()
    }

    pub(super) fn is_running(&self) -> bool {
        !self.is_dead.get() && !self.is_stopped.get()
    }

    pub(super) fn next_number(&self) -> u64 {
        self.last_number.set(self.last_number.get() + 2);
        self.last_number.get()
    }
}

/// A process, with the world that it is in.
#[derive(Clone, Copy)]
pub(super) struct Process<'a> {
    pub(super) world: &'a World,
    pub(super) state: &'a ProcessState,
}

impl Deref for Process<'_> {
    type Target = ProcessState;

    fn deref(&self) -> &ProcessState {
        self.state
    }
}

/// What the history does to a process.
impl Process<'_> {
    pub(super) fn print(&self, step: fmt::Arguments<'_>) {
        self.world.print(format_args!("process {}: {step}", self.index));
    }

    pub(super) fn open_workers(&self) {
        self.control().add_living(&self.state.system);
        self.control().add_living(&self.state.plain);
    }

    pub(super) fn kill(&self) {
        if !self.is_dead.replace(true) {
            self.print(format_args!("is killed"));
            self.world.promises.borrow_mut().note_kill(self.index, &self.moved_actors());
            self.world.network.borrow_mut().kill(self.index);
        }
    }

    pub(super) fn set_stopped(&self, is_stopped: bool) {
        self.print(format_args!("is stopped: {is_stopped}"));
        self.is_stopped.set(is_stopped);
    }

    pub(super) fn set_socket_full(&self, is_full: bool) {
        self.print(format_args!("finds its sockets full: {is_full}"));
        self.is_socket_full.set(is_full);
    }

    pub(super) fn set_slow_sender(&self, sender: Option<usize>) {
        self.print(format_args!("is slow to read the rings from: {sender:?}"));
        self.slow_sender.set(sender);
    }

    /// A thread can lose its CPU between two system calls, for as long as others take to finish a move.
    pub(super) fn let_others_run_sometimes(&self) {
        if self.world.one_in(8) {
            self.is_stopped.set(true);
            for _ in 0..self.world.pick(30) {
                self.world.step();
            }
            self.is_stopped.set(false);
        }
    }

    /// Has one of the threads take one step. Returns false if none has anything to do.
    pub(super) fn work(&self) -> bool {
        self.collect_endings();
        match self.world.pick(3) {
            0 => self.serve() || self.receive() || self.take_turn(),
            1 => self.receive() || self.take_turn() || self.serve(),
            _ => self.take_turn() || self.serve() || self.receive(),
        }
    }

    /// Has the plain worker monitor an actor.
    pub(super) fn watch_actor(&self, actor: usize) {
        let actor = self.known.borrow()[actor].clone();
        self.print(format_args!("watches {actor}"));
        self.world.promises.borrow_mut().note_watch(self.plain(), &actor);
        self.control().watch(&self.state.plain, PLAIN, &actor, Via::Monitor);
    }
}

/// The service thread.
impl Process<'_> {
    pub(super) fn control(&self) -> Control<'_, Self> {
        Control(self)
    }

    /// Has an actor, or the system itself, monitor a worker.
    pub(super) fn watch(&self, watcher: u64, target: &Reference) {
        self.control().watch(&self.state.system, watcher, target, Via::Monitor);
    }

    pub(super) fn connect(&self, to: &Reference) -> Result<Rc<Connection>> {
        let connection = self.world.network.borrow_mut().connect(self.index, index_of(to));
        connection.ok_or_else(|| {
            if self.control().is_lost(to.incarnation().process) {
                Error::Unreachable { peer: to.clone(), progress: None }
            } else {
                Error::Gone { to: to.clone() }
            }
        })
    }

    pub(super) fn post(&self, connection: &Connection, record: Record) {
        let own_record = self.world.network.borrow_mut().post(self.index, connection, record);
        if let Some(record) = own_record {
            self.handle_record(self.index, record);
        }
    }

    pub(super) fn offer_ring(&self, sender: &Reference, to: &Reference) -> Result<Rc<Ring>> {
        let ring = Ring::new(sender.clone(), to.incarnation().worker, self.connect(to)?);
        self.post(&ring.connection, Record::Ring(ring.clone()));
        Ok(ring)
    }

    fn serve(&self) -> bool {
        let unread = self.world.network.borrow().unread_records(self.index);
        if unread > 0 {
            let place = self.world.pick(unread);
            let (from, record) = self.world.network.borrow_mut().read(self.index, place);
            self.handle_record(from, record);
            return true;
        }
        if self.after_sockets.borrow().is_empty() {
            return false;
        }
        for task in self.after_sockets.take() {
            match task {
                AfterSockets::TellOfAbsence(worker) => {
                    self.control().tell_of_absence(&worker);
                }
                AfterSockets::BeginDeparture(actor) => self.begin_departure(actor),
            }
        }
        true
    }

    fn handle_record(&self, from: usize, record: Record) {
        match record {
            Record::Ring(ring) => {
                self.print(format_args!("adopts a ring from {} to {}", ring.sender, ring.to));
                self.adopt(ring);
            }
            Record::RingEnded(ring, end) => {
                self.print(format_args!("hears that its ring to {from} has ended: {end:?}"));
                ring.end.borrow_mut().get_or_insert(end);
                self.post(&ring.connection, Record::RingRetired(ring.clone()));
            }
            Record::RingRetired(ring) => ring.is_retired.set(true),
            Record::Signal(worker, signal) => {
                self.print(format_args!("hears from {from} about {worker}: {signal:?}"));
                self.control().take_signal(id_of(from), worker, signal);
            }
            Record::HangUp(connection) => {
                let is_lost = connection.is_lost.get();
                self.print(format_args!("finds that {from} has hung up, by an outage: {is_lost}"));
                self.end_rings(&connection, if is_lost { &End::Unreachable } else { &End::Died });
                self.retire_rings(&connection);
                self.control().note_hang_up(id_of(from), is_lost);
                self.control().tell_of_hang_up(id_of(from), is_lost);
            }
            Record::Synced(actor) => {
                self.after_sockets.borrow_mut().push(AfterSockets::BeginDeparture(actor))
            }
        }
    }

    /// Gives the system's inbox the news that has been posted to it, and has the plain worker read its own.
    fn collect_endings(&self) {
        let mut endings = std::mem::take(&mut *self.state.system.endings.lock());
        if !endings.is_empty() {
            // The control plane tells the watchers of one worker in the order of a hash table, which no seed sets.
            endings.sort_by_key(|ending| (ending.worker.incarnation(), ending.to));
            for ending in endings {
                self.queue_ending(ending);
            }
        }
        while let Some(ending) = self.state.plain.endings.lock().pop() {
            if self.control().claim(&ending) {
                self.world.promises.borrow_mut().note_notice(self.plain(), &ending);
            }
        }
    }
}

impl Io for Process<'_> {
    type Inbox = Endpoint;

    fn state(&self) -> &State<Endpoint> {
        &self.state.control
    }

    fn holder(&self, name: &Address) -> Option<Reference> {
        self.world.network.borrow().holder(self.index, name)
    }

    fn is_in_reach(&self, worker: &Reference) -> bool {
        let (network, other) = (self.world.network.borrow(), index_of(worker));
        network.shows(self.index, other) || network.connection(self.index, other).is_some()
    }

    fn send(&self, worker: &Reference, signal: Signal) -> Delivery {
        let Ok(connection) = self.connect(worker) else {
            return Delivery::Missing;
        };
        self.post(&connection, Record::Signal(worker.incarnation().worker, signal));
        Delivery::Sent
    }

    fn send_if_connected(&self, process: ProcessId, worker: u64, signal: Signal) {
        let connection =
            self.world.network.borrow().connection(self.index, process.as_u128() as usize);
        if let Some(connection) = connection {
            self.post(&connection, Record::Signal(worker, signal));
        }
    }

    fn tell_of_absence_after_sockets(&self, worker: Reference) {
        self.after_sockets.borrow_mut().push(AfterSockets::TellOfAbsence(worker));
    }

    fn guests(&self) -> impl Fn(u64) -> Option<Resident<Endpoint>> {
        |number| {
            let moved_to = match self.presence(number)? {
                Presence::Here(_) => None,
                Presence::Moved(to) => Some(to),
            };
            Some(Resident { inbox: self.state.system.clone(), moved_to })
        }
    }
}
