//! The kernel, the rendezvous and the bridge: who can reach whom, and what lies in their sockets.
//!
//! A connection between two hosts behaves as one to a stand-in does. It hangs up at an outage, and says so first if its
//! process has died.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use super::link::Ring;
use super::promises::Promises;
use crate::control::{End, Signal};
use crate::types::reference::ProcessId;
use crate::{Address, Reference};

/// How many connections may wait to be accepted.
const BACKLOG: usize = 3;

/// What a socket carries.
#[derive(Debug)]
pub(super) enum Item {
    Greeting(ProcessId),
    Ring(Rc<Ring>),
    RingEnded(Rc<Ring>, End),
    Signal(u64, Signal),
    Dying,
}

/// Both directions of a connection.
#[derive(Debug)]
pub(super) struct Pipe {
    /// The process that made the connection, and then the one that it called.
    processes: [ProcessId; 2],
    /// What each has yet to read.
    unread: [RefCell<VecDeque<Item>>; 2],
    crosses_hosts: bool,
    /// How many outages had begun when it was made.
    outages: u64,
    is_closed: Cell<bool>,
}

/// One end of a [`Pipe`].
#[derive(Clone, Debug)]
pub(super) struct Socket(Rc<Pipe>, usize);

impl Socket {
    pub(super) fn send(&self, item: Item) {
        if !self.has_hung_up() {
            self.0.unread[1 - self.1].borrow_mut().push_back(item);
        }
    }

    pub(super) fn receive(&self) -> Option<Item> {
        self.0.unread[self.1].borrow_mut().pop_front()
    }

    pub(super) fn needs_descriptor(&self) -> bool {
        matches!(self.0.unread[self.1].borrow().front(), Some(Item::Ring(_)))
    }

    /// Whether it can take no further ring just now.
    pub(super) fn is_full(&self) -> bool {
        !self.has_hung_up() && self.0.unread[1 - self.1].borrow().len() >= 5
    }

    pub(super) fn is_readable(&self) -> bool {
        self.has_hung_up() || !self.0.unread[self.1].borrow().is_empty()
    }

    pub(super) fn has_hung_up(&self) -> bool {
        self.0.is_closed.get()
    }

    /// When the stand-in at the other end started, if there is one.
    pub(super) fn started_ns(&self) -> u64 {
        if self.crosses_hosts() { 1 + self.0.outages } else { 0 }
    }

    pub(super) fn crosses_hosts(&self) -> bool {
        self.0.crosses_hosts
    }
}

#[derive(Debug)]
struct Registration {
    host: usize,
    backlog: VecDeque<Socket>,
}

#[derive(Debug, Default)]
pub(super) struct Network {
    pub(super) promises: RefCell<Promises>,
    /// One for each live process.
    registrations: RefCell<BTreeMap<ProcessId, Registration>>,
    names: RefCell<BTreeMap<Address, Reference>>,
    pipes: RefCell<Vec<Rc<Pipe>>>,
    started: Cell<u128>,
    outages: Cell<u64>,
    is_out: Cell<bool>,
    is_deleted: Cell<bool>,
}

impl Network {
    pub(super) fn register(&self, host: usize) -> ProcessId {
        self.started.set(self.started.get() + 1);
        let id = ProcessId::from_u128(self.started.get());
        self.registrations.borrow_mut().insert(id, Registration { host, backlog: VecDeque::new() });
        id
    }

    /// Whether `seer` finds a process in its rendezvous.
    pub(super) fn shows(&self, seer: ProcessId, other: ProcessId) -> bool {
        !self.is_deleted.get()
            && self
                .are_apart(seer, other)
                .is_some_and(|are_apart| !(are_apart && self.is_out.get()))
    }

    /// Whether two processes are on different hosts. Gives nothing if one is dead.
    fn are_apart(&self, one: ProcessId, other: ProcessId) -> Option<bool> {
        let registrations = self.registrations.borrow();
        Some(registrations.get(&one)?.host != registrations.get(&other)?.host)
    }

    pub(super) fn set_name(&self, worker: &Reference) {
        self.names.borrow_mut().insert(worker.entry_name(), worker.clone());
    }

    pub(super) fn release_name(&self, worker: &Reference) {
        self.names.borrow_mut().remove(&worker.entry_name());
    }

    pub(super) fn holder(&self, seer: ProcessId, name: &Address) -> Option<Reference> {
        self.names
            .borrow()
            .get(name)
            .filter(|holder| self.shows(seer, holder.incarnation().process))
            .cloned()
    }

    /// Gives nothing if the other process is not there, or has too many connections waiting.
    pub(super) fn connect(&self, from: ProcessId, to: ProcessId) -> Option<Socket> {
        let crosses_hosts = self.are_apart(from, to).filter(|_| self.shows(from, to))?;
        let mut registrations = self.registrations.borrow_mut();
        let backlog = &mut registrations.get_mut(&to)?.backlog;
        if backlog.len() == BACKLOG {
            return None;
        }
        let (unread, is_closed) = Default::default();
        let pipe = Rc::new(Pipe {
            processes: [from, to],
            unread,
            crosses_hosts,
            outages: self.outages.get(),
            is_closed,
        });
        self.pipes.borrow_mut().push(pipe.clone());
        let (socket, accepted) = (Socket(pipe.clone(), 0), Socket(pipe, 1));
        socket.send(Item::Greeting(from));
        // A stand-in accepts and greets, even if its process is stopped.
        if crosses_hosts {
            accepted.send(Item::Greeting(to));
        }
        backlog.push_back(accepted);
        Some(socket)
    }

    pub(super) fn has_caller(&self, id: ProcessId) -> bool {
        !self.registrations.borrow()[&id].backlog.is_empty()
    }

    pub(super) fn accept(&self, id: ProcessId) -> Option<Socket> {
        let socket = self.registrations.borrow_mut().get_mut(&id)?.backlog.pop_front()?;
        if !socket.crosses_hosts() {
            socket.send(Item::Greeting(id));
        }
        Some(socket)
    }

    pub(super) fn kill(&self, id: ProcessId) {
        self.registrations.borrow_mut().remove(&id);
        self.promises.borrow_mut().note_death(id);
        for pipe in self.pipes.borrow_mut().extract_if(.., |pipe| pipe.processes.contains(&id)) {
            if pipe.crosses_hosts {
                Socket(pipe.clone(), usize::from(pipe.processes[1] == id)).send(Item::Dying);
            }
            pipe.is_closed.set(true);
        }
    }

    pub(super) fn set_outage(&self, is_out: bool) {
        self.is_out.set(is_out);
        if is_out {
            self.outages.set(self.outages.get() + 1);
            self.promises.borrow_mut().note_outage();
            for pipe in self.pipes.borrow_mut().extract_if(.., |pipe| pipe.crosses_hosts) {
                pipe.is_closed.set(true);
            }
        }
    }

    /// Live processes restore a deleted rendezvous, so the deletion ends.
    pub(super) fn set_deleted(&self, is_deleted: bool) {
        self.is_deleted.set(is_deleted);
    }
}
