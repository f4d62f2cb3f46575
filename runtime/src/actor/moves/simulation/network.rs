//! The kernel, the rendezvous of two hosts, and the bridge between them.
//!
//! Whatever crosses between the hosts goes in one order, and takes any time. An outage loses all that is on its way,
//! and hangs up each connection between the hosts.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use super::{ACTORS, PROCESSES};
use crate::control::{End, Signal};
use crate::types::reference::{Incarnation, ProcessId};
use crate::{Address, Reference};

pub(super) const ACTOR_NAMES: [&str; ACTORS] = ["first@d", "second@d"];

pub(super) fn id_of(index: usize) -> ProcessId {
    ProcessId::from_u128(index as u128)
}

/// The index of the process that a worker is in.
pub(super) fn index_of(worker: &Reference) -> usize {
    worker.incarnation().process.as_bytes()[15].into()
}

/// The first two processes are on one host, and the others on another.
pub(super) fn host_of(index: usize) -> usize {
    index / 2
}

fn actor_named(name: &Address) -> usize {
    usize::from(name.as_str() != ACTOR_NAMES[0])
}

/// Which of the actors a reference names.
pub(super) fn actor_of(actor: &Reference) -> usize {
    actor_named(actor.address().expect("an actor has a name"))
}

#[derive(Debug)]
pub(super) struct Message {
    pub(super) from: Reference,
    /// The number of the receiving actor, or of the system.
    pub(super) to: u64,
    pub(super) is_passed_on: bool,
    pub(super) body: Body,
}

/// A program's message, the reply to a trace, or what a `SystemMessage` of the same name says.
#[derive(Debug)]
pub(super) enum Body {
    /// The place of a program's message among all that the history has sent.
    Number(usize),
    Trace {
        call: u64,
    },
    Reply {
        call: u64,
    },
    Offer {
        attempt: u64,
        handled: u64,
        watches: Vec<Reference>,
    },
    Accept {
        attempt: u64,
        copy: Reference,
    },
    Decide {
        is_committed: bool,
    },
    Left {
        actor: u64,
        to: Reference,
    },
    Marker {
        actor: u64,
    },
    PassedOn {
        actor: Reference,
    },
    Behind(Vec<Reference>),
    Barrier,
}

#[derive(Debug)]
pub(super) struct Connection {
    ends: [usize; 2],
    pub(super) has_hung_up: Cell<bool>,
    /// Whether an outage was why it hung up.
    pub(super) is_lost: Cell<bool>,
}

impl Connection {
    fn other_end(&self, index: usize) -> usize {
        self.ends[usize::from(self.ends[0] == index)]
    }

    fn crosses_hosts(&self) -> bool {
        host_of(self.ends[0]) != host_of(self.ends[1])
    }
}

#[derive(Debug)]
pub(super) struct Ring {
    pub(super) sender: Reference,
    /// The number of the actor that the ring leads to, or of the system.
    pub(super) to: u64,
    pub(super) connection: Rc<Connection>,
    /// The messages that have reached the reader's host.
    pub(super) unread: RefCell<VecDeque<Message>>,
    pub(super) written: Cell<u64>,
    pub(super) read: Cell<u64>,
    /// What the writer knows of the ring's end.
    pub(super) end: RefCell<Option<End>>,
    pub(super) is_held: Cell<bool>,
    pub(super) is_diverted: Cell<bool>,
    pub(super) is_retired: Cell<bool>,
}

impl Ring {
    pub(super) fn new(sender: Reference, to: u64, connection: Rc<Connection>) -> Rc<Self> {
        let (unread, written, read, end, is_held, is_diverted, is_retired) = Default::default();
        Rc::new(Self {
            sender,
            to,
            connection,
            unread,
            written,
            read,
            end,
            is_held,
            is_diverted,
            is_retired,
        })
    }

    pub(super) fn reader(&self) -> usize {
        self.connection.other_end(index_of(&self.sender))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unread.borrow().is_empty()
    }
}

/// What a socket carries.
pub(super) enum Record {
    Ring(Rc<Ring>),
    /// To a ring's writer.
    RingEnded(Rc<Ring>, End),
    /// To a ring's reader.
    RingRetired(Rc<Ring>),
    Signal(u64, Signal),
    HangUp(Rc<Connection>),
    /// From the bridge: the other host has the entry of the actor that had this number.
    Synced(u64),
}

/// What is on its way to a host.
enum Crossing {
    Record { from: usize, to: usize, record: Record },
    Message(Rc<Ring>, Message),
    Entry(Reference),
    Death(usize),
    Sync { asker: usize, actor: u64 },
    Synced { asker: usize, actor: u64 },
}

#[derive(Default)]
struct Host {
    /// Which processes the rendezvous here shows.
    shows: [bool; PROCESSES],
    entries: [Option<Reference>; ACTORS],
    incoming: VecDeque<Crossing>,
}

#[derive(Default)]
pub(super) struct Network {
    hosts: [Host; 2],
    /// Those that have not hung up.
    connections: Vec<Rc<Connection>>,
    /// What each process has yet to read, and from which process.
    sockets: [Vec<(usize, Record)>; PROCESSES],
    /// The copies that may be given their entry.
    expected: Vec<Incarnation>,
    is_out: bool,
}

/// Connections.
impl Network {
    pub(super) fn new() -> Self {
        let mut network = Self::default();
        for host in &mut network.hosts {
            host.shows = [true; PROCESSES];
        }
        network
    }

    pub(super) fn shows(&self, seer: usize, other: usize) -> bool {
        self.hosts[host_of(seer)].shows[other]
    }

    /// The connection that a process uses for another. It keeps to one until it has read the hang-up.
    pub(super) fn connection(&self, from: usize, to: usize) -> Option<Rc<Connection>> {
        for (peer, record) in &self.sockets[from] {
            if let (Record::HangUp(connection), true) = (record, *peer == to) {
                return Some(connection.clone());
            }
        }
        let joins = |ends: [usize; 2]| {
            (ends[0] == from && ends[1] == to) || (ends[0] == to && ends[1] == from)
        };
        self.connections.iter().find(|connection| joins(connection.ends)).cloned()
    }

    pub(super) fn connect(&mut self, from: usize, to: usize) -> Option<Rc<Connection>> {
        let known = self.connection(from, to);
        if known.is_some() || !self.shows(from, to) {
            return known;
        }
        let (has_hung_up, is_lost) = Default::default();
        self.connections.push(Rc::new(Connection { ends: [from, to], has_hung_up, is_lost }));
        self.connections.last().cloned()
    }

    /// Sends a record to another process. Gives back one that is for the sender itself.
    pub(super) fn post(
        &mut self,
        from: usize,
        connection: &Connection,
        record: Record,
    ) -> Option<Record> {
        let to = connection.other_end(from);
        if to == from {
            return Some(record);
        }
        if connection.has_hung_up.get() {
            return None;
        }
        if connection.crosses_hosts() {
            self.hosts[host_of(to)].incoming.push_back(Crossing::Record { from, to, record });
        } else {
            self.sockets[to].push((from, record));
        }
        None
    }

    pub(super) fn write(&mut self, ring: &Rc<Ring>, message: Message) {
        ring.written.set(ring.written.get() + 1);
        if ring.connection.has_hung_up.get() {
            return;
        }
        if ring.connection.crosses_hosts() {
            let host = host_of(ring.reader());
            self.hosts[host].incoming.push_back(Crossing::Message(ring.clone(), message));
        } else {
            ring.unread.borrow_mut().push_back(message);
        }
    }

    pub(super) fn unread_records(&self, index: usize) -> usize {
        self.sockets[index].len()
    }

    /// Takes the first record of the socket that the unread record at `place` is in.
    pub(super) fn read(&mut self, index: usize, place: usize) -> (usize, Record) {
        let unread = &mut self.sockets[index];
        let first = unread.iter().position(|(peer, _)| *peer == unread[place].0);
        unread.remove(first.expect("the socket has a record"))
    }

    /// Hangs the chosen connections up.
    fn hang_up(&mut self, is_lost: bool, is_chosen: impl Fn(&Connection) -> bool) {
        for connection in self.connections.extract_if(.., |connection| is_chosen(connection)) {
            connection.has_hung_up.set(true);
            connection.is_lost.set(is_lost);
            for end in connection.ends {
                let record = Record::HangUp(connection.clone());
                self.sockets[end].push((connection.other_end(end), record));
            }
        }
    }

    pub(super) fn kill(&mut self, index: usize) {
        self.hosts[host_of(index)].shows[index] = false;
        self.hang_up(false, |connection| {
            connection.ends.contains(&index) && !connection.crosses_hosts()
        });
        self.send_across(index, Crossing::Death(index));
    }
}

/// The bridge.
impl Network {
    pub(super) fn is_out(&self) -> bool {
        self.is_out
    }

    fn send_across(&mut self, from: usize, crossing: Crossing) {
        if !self.is_out {
            self.hosts[1 - host_of(from)].incoming.push_back(crossing);
        }
    }

    /// Has a process told once the other host has its entries, and all that was sent before that is in its sockets.
    pub(super) fn sync(&mut self, asker: usize, actor: u64) {
        if self.is_out {
            self.sockets[asker].push((asker, Record::Synced(actor)));
        } else {
            self.send_across(asker, Crossing::Sync { asker, actor });
        }
    }

    /// Brings the next thing to a host. Returns false if nothing is on its way.
    pub(super) fn carry_to(&mut self, host: usize) -> bool {
        let Some(crossing) = self.hosts[host].incoming.pop_front() else {
            return false;
        };
        match crossing {
            Crossing::Record { from, to, record } => self.sockets[to].push((from, record)),
            Crossing::Message(ring, message) => ring.unread.borrow_mut().push_back(message),
            Crossing::Entry(holder) => self.place_entry(host, holder),
            Crossing::Death(index) => {
                self.hosts[host].shows[index] = false;
                self.hang_up(false, |connection| connection.ends.contains(&index));
            }
            Crossing::Sync { asker, actor } => {
                self.hosts[1 - host].incoming.push_back(Crossing::Synced { asker, actor })
            }
            Crossing::Synced { asker, actor } => {
                self.sockets[asker].push((asker, Record::Synced(actor)))
            }
        }
        true
    }

    fn place_entry(&mut self, host: usize, holder: Reference) {
        if host_of(index_of(&holder)) == host && !self.expected.contains(&holder.incarnation()) {
            // No entry is given to a copy that has gone.
            return self.release(&holder);
        }
        let entry = &mut self.hosts[host].entries[actor_of(&holder)];
        if entry.as_ref().is_none_or(|before| before.moves() < holder.moves()) {
            *entry = Some(holder);
        }
    }

    pub(super) fn begin_outage(&mut self) {
        self.is_out = true;
        self.hang_up(true, Connection::crosses_hosts);
        for (number, host) in self.hosts.iter_mut().enumerate() {
            for index in (0..PROCESSES).filter(|&index| host_of(index) != number) {
                host.shows[index] = false;
            }
            for entry in &mut host.entries {
                entry.take_if(|holder| host_of(index_of(holder)) != number);
            }
            // A bridge stops waiting for a host that is lost.
            for crossing in host.incoming.drain(..) {
                if let Crossing::Sync { asker, actor } | Crossing::Synced { asker, actor } =
                    crossing
                {
                    self.sockets[asker].push((asker, Record::Synced(actor)));
                }
            }
        }
    }

    pub(super) fn end_outage(&mut self) {
        self.is_out = false;
        for index in 0..PROCESSES {
            self.hosts[1 - host_of(index)].shows[index] = self.shows(index, index);
        }
        let holders: Vec<_> =
            self.hosts.iter().flat_map(|host| host.entries.clone()).flatten().collect();
        for holder in holders {
            self.place_entry(1 - host_of(index_of(&holder)), holder);
        }
    }
}

/// Entries.
impl Network {
    /// The live holder of a name, as a process finds it.
    pub(super) fn holder(&self, seer: usize, name: &Address) -> Option<Reference> {
        let entry = self.hosts[host_of(seer)].entries[actor_named(name)].clone();
        entry.filter(|holder| self.shows(seer, index_of(holder)))
    }

    /// Whether the entry on an actor's own host names this very location.
    pub(super) fn holds(&self, actor: &Reference) -> bool {
        let entry = &self.hosts[host_of(index_of(actor))].entries[actor_of(actor)];
        entry.as_ref().is_some_and(|holder| holder.incarnation() == actor.incarnation())
    }

    /// Makes an actor's entry. Returns false if another live worker has the name.
    pub(super) fn claim(&mut self, actor: &Reference) -> bool {
        let is_free =
            self.holds(actor) || self.holder(index_of(actor), &actor.entry_name()).is_none();
        if is_free {
            self.set_entry(index_of(actor), actor);
        }
        is_free
    }

    /// Makes a copy's entry, in place of any that names an earlier place.
    pub(super) fn claim_for_copy(&mut self, copy: &Reference) {
        self.set_entry(index_of(copy), copy);
    }

    fn set_entry(&mut self, writer: usize, holder: &Reference) {
        self.hosts[host_of(writer)].entries[actor_of(holder)] = Some(holder.clone());
        self.send_across(writer, Crossing::Entry(holder.clone()));
    }

    pub(super) fn expect(&mut self, copy: &Reference) {
        self.expected.push(copy.incarnation());
    }

    /// Commits a move. Whether a copy on another host still exists cannot be seen from here.
    pub(super) fn switch(&mut self, original: &Reference, copy: &Reference) -> Result<(), String> {
        let (old, new) = (index_of(original), index_of(copy));
        let has_copy = host_of(old) != host_of(new) || self.expected.contains(&copy.incarnation());
        if !has_copy || !self.shows(old, new) {
            return Err("the copy has ended".into());
        }
        if !self.holds(original) {
            return Err("the entry is missing".into());
        }
        self.set_entry(old, copy);
        Ok(())
    }

    pub(super) fn release(&mut self, actor: &Reference) {
        self.expected.retain(|&copy| copy != actor.incarnation());
        for host in &mut self.hosts {
            host.entries[actor_of(actor)]
                .take_if(|holder| holder.incarnation() == actor.incarnation());
        }
    }

    pub(super) fn delete_entries(&mut self) {
        for host in &mut self.hosts {
            host.entries = Default::default();
        }
        self.expected.clear();
    }
}
