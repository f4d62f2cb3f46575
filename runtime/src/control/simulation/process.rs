//! One simulated process: its service thread, one plain worker, and perhaps an actor that can move.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use parking_lot::Mutex;

use super::link::{Outbox, Ring};
use super::network::{Item, Network, Socket};
use crate::control::{
    Connections, Control, Delivery, End, Inbox, Io, Phase, Resident, Signal, Sockets, State,
    Status, Turn,
};
use crate::limits::DEFAULT_RING_BYTES;
use crate::types::reference::{Guest, Incarnation, Moves, ProcessId, RingSpec};
use crate::{Address, Ending, Placement, Reason, Reference, Via};

const RINGS: RingSpec = RingSpec {
    bytes: DEFAULT_RING_BYTES,
    placement: Placement::Interleaved,
    huge_pages: false,
    send_times: false,
};

#[derive(Debug)]
pub(super) struct Worker {
    reference: Reference,
    /// What it has been told, and has yet to claim.
    endings: Mutex<Vec<Ending>>,
}

impl Inbox for Worker {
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

/// With where it went, if it has moved.
type Actor = (Arc<Worker>, Option<Reference>);

struct Connection {
    socket: Socket,
    status: Status,
    is_open: bool,
    /// The rings that were offered on it.
    rings: Vec<Rc<Ring>>,
}

/// Why there is no route to a process.
pub(super) enum NoRoute {
    Busy,
    NotFound,
    Unreachable,
}

pub(super) struct Process {
    pub(super) id: ProcessId,
    pub(super) network: Rc<Network>,
    pub(super) outbox: RefCell<Outbox>,
    state: State<Worker>,
    schedule: RefCell<Connections>,
    /// By token.
    connections: RefCell<BTreeMap<u64, Connection>>,
    routes: RefCell<BTreeMap<ProcessId, u64>>,
    after_sockets: RefCell<Vec<Reference>>,
    has_unsent_signals: Cell<bool>,
    worker: RefCell<Option<Arc<Worker>>>,
    /// By number: the actors that are here, and those that were.
    actors: RefCell<BTreeMap<u64, Actor>>,
    /// The rings that its workers read, each with the way back to its writer.
    rings: RefCell<Vec<(Rc<Ring>, Socket)>>,
    numbers: Cell<u64>,
    is_stopped: Cell<bool>,
    is_short_of_descriptors: Cell<bool>,
    random: RefCell<Rng>,
    /// Time stands still, so no patience runs out.
    now: Instant,
}

/// What the history does to a process.
impl Process {
    pub(super) fn start(network: Rc<Network>, host: usize, random: Rng) -> Self {
        let (outbox, state, schedule, connections, routes, after_sockets) = Default::default();
        let (has_unsent_signals, worker, actors, rings, is_stopped, is_short_of_descriptors) =
            Default::default();
        Self {
            id: network.register(host),
            network,
            outbox,
            state,
            schedule,
            connections,
            routes,
            after_sockets,
            has_unsent_signals,
            worker,
            actors,
            rings,
            numbers: Cell::new(1),
            is_stopped,
            is_short_of_descriptors,
            random: RefCell::new(random),
            now: Instant::now(),
        }
    }

    pub(super) fn kill(&self) {
        self.network.kill(self.id);
    }

    pub(super) fn is_running(&self) -> bool {
        !self.is_stopped.get()
    }

    pub(super) fn set_stopped(&self, is_stopped: bool) {
        self.is_stopped.set(is_stopped);
    }

    pub(super) fn set_short_of_descriptors(&self, is_short: bool) {
        self.is_short_of_descriptors.set(is_short);
    }

    fn next_number(&self) -> u64 {
        self.numbers.replace(self.numbers.get() + 2)
    }

    pub(super) fn control(&self) -> Control<'_, Self> {
        Control(self)
    }
}

/// Its workers.
impl Process {
    pub(super) fn worker(&self) -> Reference {
        self.worker.borrow().as_ref().expect("it has a worker").reference.clone()
    }

    fn admit_worker(&self, reference: Reference) -> Arc<Worker> {
        self.network.set_name(&reference);
        self.network.promises.borrow_mut().note_place(&reference);
        Arc::new(Worker { reference, endings: Mutex::default() })
    }

    pub(super) fn open_worker(&self, name: &str) -> Reference {
        let incarnation = Incarnation { process: self.id, worker: self.next_number() };
        let worker = self.admit_worker(Reference::new(
            incarnation,
            Address::unchecked(name, "d"),
            RINGS,
            None,
        ));
        self.control().add_living(&worker);
        self.worker.replace(Some(worker));
        self.worker()
    }

    pub(super) fn close_worker(&self) {
        let reference = self.worker();
        self.network.release_name(&reference);
        self.worker.take();
        self.outbox.take();
        self.end_rings_to(reference.incarnation(), &End::Closed);
        self.network.promises.borrow_mut().note_close(&reference);
        self.control().announce_end(reference.incarnation().worker, &Reason::Normal, &[]);
    }

    pub(super) fn spawn_actor(&self) -> Reference {
        self.take_actor(None)
    }

    /// Makes a new actor, or the one that comes from elsewhere.
    fn take_actor(&self, before: Option<&Reference>) -> Reference {
        let incarnation = Incarnation { process: self.id, worker: self.next_number() };
        let moves = match before {
            Some(before) => Moves { origin: before.identity(), count: before.moves() + 1 },
            None => Moves { origin: incarnation, count: 0 },
        };
        let guest = Guest { system: 0, threshold: 1, limit: 1, moves: Some(moves) };
        let name = Address::unchecked(&format!("actor-{}", moves.origin.process.as_u128()), "d");
        let reference = Reference::new(incarnation, name, RINGS, Some(guest));
        self.actors
            .borrow_mut()
            .insert(incarnation.worker, (self.admit_worker(reference.clone()), None));
        reference
    }

    /// Gives the actor's new reference, if this process has an actor and can move it there.
    pub(super) fn move_actor(&self, to: &Self) -> Option<Reference> {
        let here = |(actor, moved_to): &(Arc<Worker>, Option<_>)| {
            moved_to.is_none().then(|| actor.reference.clone())
        };
        let actor = self.actors.borrow().values().find_map(here)?;
        if to.id == self.id || !to.is_running() || !self.network.shows(self.id, to.id) {
            return None;
        }
        let (moved, number) = (to.take_actor(Some(&actor)), actor.incarnation().worker);
        self.actors.borrow_mut().get_mut(&number)?.1 = Some(moved.clone());
        // What the rings hold is passed on.
        self.finish_messages();
        self.end_rings_to(actor.incarnation(), &End::Moved(moved.clone()));
        self.control().announce_end(number, &Reason::Moved(moved.clone()), &[]);
        Some(moved)
    }

    pub(super) fn watch(&self, target: &Reference, via: Via) {
        let worker = self.worker.borrow().clone().expect("it has a worker");
        if *target == worker.reference {
            return;
        }
        self.network.promises.borrow_mut().note_watch(&worker.reference, target, via);
        match via {
            Via::Link => self.control().link(&worker, &worker.reference, target),
            _ => self.control().watch(&worker, worker.reference.incarnation().worker, target, via),
        }
        self.claim_endings();
    }

    pub(super) fn finish_messages(&self) {
        for (ring, _) in self.rings.borrow().iter() {
            ring.finish_all();
        }
    }

    fn claim_endings(&self) {
        let Some(worker) = self.worker.borrow().clone() else {
            return;
        };
        let endings = std::mem::take(&mut *worker.endings.lock());
        for ending in endings.iter().filter(|ending| self.control().claim(ending)) {
            self.network.promises.borrow_mut().check_ending(&worker.reference, ending);
        }
    }

    fn end_rings_to(&self, location: Incarnation, end: &End) {
        for (ring, socket) in
            self.rings.borrow_mut().extract_if(.., |(ring, _)| ring.to == location)
        {
            socket.send(Item::RingEnded(ring, end.clone()));
        }
    }

    fn adopt(&self, ring: Rc<Ring>, socket: &Socket) {
        self.network.promises.borrow_mut().check_adoption(&ring);
        let is_plain = self
            .worker
            .borrow()
            .as_ref()
            .is_some_and(|worker| worker.reference.incarnation() == ring.to);
        match self.guests()(ring.to.worker).map(|actor| actor.moved_to) {
            Some(Some(moved)) => socket.send(Item::RingEnded(ring, End::Moved(moved))),
            None if !is_plain => socket.send(Item::RingEnded(ring, End::Closed)),
            _ => self.rings.borrow_mut().push((ring, socket.clone())),
        }
    }
}

/// Its service thread.
impl Process {
    fn has_work_in_sockets(&self) -> bool {
        let is_readable =
            |connection: &Connection| connection.is_open && connection.socket.is_readable();
        self.network.has_caller(self.id) || self.connections.borrow().values().any(is_readable)
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.has_work_in_sockets()
            && self.schedule.borrow().is_idle()
            && self.after_sockets.borrow().is_empty()
            && !self.has_unsent_signals.get()
    }

    /// Takes one round. As with epoll, a socket's event may come a round late.
    pub(super) fn serve(&self) {
        let mut schedule = self.schedule.borrow_mut();
        let is_seen = || self.random.borrow_mut().u8(..4) > 0;
        for (&token, connection) in self.connections.borrow().iter() {
            if connection.is_open && connection.socket.is_readable() && is_seen() {
                schedule.note_readable(token);
            }
        }
        if self.network.has_caller(self.id) && is_seen() {
            schedule.note_caller();
        }
        schedule.take_turns(&mut &*self, self.now);
        if !self.has_work_in_sockets() && schedule.is_idle() {
            for worker in self.after_sockets.take() {
                self.control().tell_of_absence(&worker);
            }
        }
        if self.has_unsent_signals.take() {
            self.control().retry_signals();
        }
        self.claim_endings();
    }

    /// The service thread may take a round between two steps of a send.
    pub(super) fn serve_sometimes(&self) {
        if self.random.borrow_mut().u8(..3) == 0 {
            self.serve();
        }
    }

    fn add_connection(&self, socket: Socket, called: Option<ProcessId>) -> u64 {
        let hang_up_is_outage = called.is_some() && socket.crosses_hosts();
        let status = Status {
            id: called,
            phase: Phase::Greeting,
            was_accepted: called.is_none(),
            started_ns: 0,
            hang_up_is_outage,
        };
        let token = self.next_number();
        self.connections
            .borrow_mut()
            .insert(token, Connection { socket, status, is_open: true, rings: Vec::new() });
        token
    }

    fn with_connection<T>(&self, token: u64, work: impl FnOnce(&mut Connection) -> T) -> T {
        work(self.connections.borrow_mut().get_mut(&token).expect("the token is known"))
    }

    /// The token of the route to another process.
    fn route(&self, to: ProcessId) -> Result<u64, NoRoute> {
        if let Some(&token) = self.routes.borrow().get(&to) {
            return Ok(token);
        }
        match self.network.connect(self.id, to) {
            Some(socket) => {
                let token = self.add_connection(socket, Some(to));
                self.routes.borrow_mut().insert(to, token);
                Ok(token)
            }
            None if self.network.shows(self.id, to) => Err(NoRoute::Busy),
            None if self.control().is_lost(to) => Err(NoRoute::Unreachable),
            None => Err(NoRoute::NotFound),
        }
    }

    pub(super) fn offer(&self, ring: &Rc<Ring>) -> Result<(), NoRoute> {
        self.with_connection(self.route(ring.to.process)?, |connection| {
            if connection.socket.is_full() {
                return Err(NoRoute::Busy);
            }
            if !connection.socket.has_hung_up() {
                self.network.promises.borrow_mut().note_offer(ring);
            }
            connection.socket.send(Item::Ring(ring.clone()));
            connection.rings.push(ring.clone());
            Ok(())
        })
    }

    fn handle(&self, token: u64, socket: &Socket, item: Item) {
        match item {
            Item::Greeting(id) => {
                let was_unknown = self.with_connection(token, |Connection { status, .. }| {
                    (status.hang_up_is_outage, status.started_ns) =
                        (socket.crosses_hosts(), socket.started_ns());
                    status.phase =
                        if status.hang_up_is_outage { Phase::Waiting } else { Phase::Records };
                    status.id.replace(id).is_none()
                });
                if was_unknown {
                    (&mut &*self).offer_as_route(token);
                }
            }
            Item::Ring(ring) => self.adopt(ring, socket),
            Item::RingEnded(ring, end) => ring.end(end),
            Item::Signal(worker, signal) => {
                let from = self
                    .with_connection(token, |connection| connection.status.id)
                    .expect("it has greeted");
                if let (Signal::Link { from: other, .. }, false) = (&signal, socket.has_hung_up()) {
                    let location = Incarnation { process: self.id, worker };
                    self.network
                        .promises
                        .borrow_mut()
                        .note_link_on_live_connection(location, from, other);
                }
                self.control().take_signal(from, worker, signal);
            }
            Item::Dying => self
                .with_connection(token, |connection| connection.status.hang_up_is_outage = false),
        }
        self.claim_endings();
    }
}

fn stall() -> Turn {
    Turn::Stalled(io::ErrorKind::OutOfMemory.into())
}

impl Sockets for &Process {
    fn accept(&mut self) -> Turn {
        if self.is_short_of_descriptors.get() && self.network.has_caller(self.id) {
            return stall();
        }
        let Some(socket) = self.network.accept(self.id) else {
            return Turn::Drained;
        };
        self.add_connection(socket, None);
        Turn::Unfinished
    }

    fn accept_all(&mut self) -> io::Result<()> {
        loop {
            match self.accept() {
                Turn::Unfinished => {}
                Turn::Stalled(error) => return Err(error),
                Turn::Drained | Turn::Over => return Ok(()),
            }
        }
    }

    fn tokens(&self) -> Vec<u64> {
        let connections = self.connections.borrow();
        connections
            .iter()
            .filter(|(_, connection)| connection.is_open)
            .map(|(&token, _)| token)
            .collect()
    }

    fn status(&self, token: u64) -> Option<Status> {
        Some(self.connections.borrow().get(&token).filter(|connection| connection.is_open)?.status)
    }

    fn has_hung_up(&self, token: u64) -> bool {
        self.with_connection(token, |connection| connection.socket.has_hung_up())
    }

    /// A slow socket gives only a record or two in a turn.
    fn read(&mut self, token: u64) -> Turn {
        let socket = self.with_connection(token, |connection| connection.socket.clone());
        let records = self.random.borrow_mut().usize(1..6);
        for _ in 0..records {
            if self.with_connection(token, |connection| connection.status.phase == Phase::Waiting) {
                break;
            }
            if socket.needs_descriptor() && self.is_short_of_descriptors.get() {
                return stall();
            }
            match socket.receive() {
                Some(item) => self.handle(token, &socket, item),
                None if socket.has_hung_up() => return Turn::Over,
                None => return Turn::Drained,
            }
        }
        Turn::Unfinished
    }

    fn admit(&mut self, token: u64) {
        if self.status(token).is_some() {
            self.with_connection(token, |connection| connection.status.phase = Phase::Records);
        }
    }

    fn offer_as_route(&mut self, token: u64) {
        if let Some(Status { id: Some(id), .. }) = self.status(token) {
            self.routes.borrow_mut().entry(id).or_insert(token);
        }
    }

    fn close(&mut self, token: u64) {
        self.with_connection(token, |connection| connection.is_open = false);
    }

    fn end_rings(&mut self, token: u64) {
        let Connection { status, rings, .. } =
            self.connections.borrow_mut().remove(&token).expect("it is closed");
        for ring in rings {
            ring.end(if status.hang_up_is_outage { End::Unreachable } else { End::Died });
        }
        if let Some(id) = status.id {
            self.control().note_hang_up(id, status.hang_up_is_outage);
            self.routes.borrow_mut().retain(|_, route| *route != token);
        }
    }

    fn report_hang_up(&mut self, process: ProcessId, is_lost: bool) {
        self.control().tell_of_hang_up(process, is_lost);
        self.claim_endings();
    }
}

impl Io for Process {
    type Inbox = Worker;

    fn state(&self) -> &State<Worker> {
        &self.state
    }

    fn holder(&self, name: &Address) -> Option<Reference> {
        let holder = self.network.holder(self.id, name);
        if holder.is_none() {
            self.network.promises.borrow_mut().note_failed_look_up(self.id, name);
        }
        holder
    }

    fn is_in_reach(&self, worker: &Reference) -> bool {
        let process = worker.incarnation().process;
        self.routes.borrow().contains_key(&process) || self.network.shows(self.id, process)
    }

    fn send(&self, worker: &Reference, signal: Signal) -> Delivery {
        let Incarnation { process, worker } = worker.incarnation();
        match if process == self.id { Ok(0) } else { self.route(process) } {
            Ok(_) => {
                self.send_if_connected(process, worker, signal);
                Delivery::Sent
            }
            Err(NoRoute::Busy) => {
                self.has_unsent_signals.set(true);
                Delivery::Busy
            }
            Err(NoRoute::NotFound | NoRoute::Unreachable) => {
                self.network.promises.borrow_mut().note_missing(self.id, process);
                Delivery::Missing
            }
        }
    }

    fn send_if_connected(&self, process: ProcessId, worker: u64, signal: Signal) {
        if process == self.id {
            return self.control().take_signal(process, worker, signal);
        }
        if let Some(&token) = self.routes.borrow().get(&process) {
            self.with_connection(token, |connection| {
                connection.socket.send(Item::Signal(worker, signal))
            });
        }
    }

    fn tell_of_absence_after_sockets(&self, worker: Reference) {
        self.after_sockets.borrow_mut().push(worker);
    }

    fn guests(&self) -> impl Fn(u64) -> Option<Resident<Worker>> {
        |number| {
            self.actors
                .borrow()
                .get(&number)
                .cloned()
                .map(|(inbox, moved_to)| Resident { inbox, moved_to })
        }
    }
}
