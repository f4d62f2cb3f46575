//! The reading side of a socket, which the service thread tends. An inbox reads it too, when a
//! message has overtaken the records for its blobs.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nearwire_shm::inheritance::withhold;
use nearwire_shm::socket::{Received, Socket};
use parking_lot::Mutex;

use super::wire::Wire;
use super::{Parting, Peer, Process};
use crate::control::record::Greeting;
use crate::control::{End, Phase, Record, Status, Turn};
use crate::types::reference::ProcessId;
use crate::types::warn;
use crate::{Error, LAYOUT_VERSION};

/// So that a busy peer holds no other up.
const READS_PER_TURN: usize = 32;

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) socket: Arc<Socket>,
    pub(super) peer: Arc<Peer>,
    /// The process at the other end, once that is known.
    id: Option<ProcessId>,
    /// Whether the peer made the connection.
    was_accepted: bool,
    phase: Phase,
    /// As in [`Status`].
    started_ns: u64,
    has_hung_up: bool,
    /// The start of a record, and any descriptor that came with it.
    bytes: Vec<u8>,
    fds: VecDeque<OwnedFd>,
}

impl Connection {
    pub(super) fn new(
        process: &Process,
        socket: Socket,
        id: Option<ProcessId>,
    ) -> Arc<Mutex<Self>> {
        let socket = Arc::new(socket);
        let started_ns = process.profile.started_ns;
        let greeting = Greeting { version: LAYOUT_VERSION, process: process.id, started_ns };
        let wire = Wire::new(socket.clone(), greeting);
        let peer = Peer::new(process.downgrade(), Some(wire));
        let (bytes, fds) = Default::default();
        Arc::new_cyclic(|this| {
            peer.connection.get_or_init(|| this.clone());
            Mutex::new(Self {
                socket,
                peer,
                id,
                was_accepted: id.is_none(),
                phase: Phase::Greeting,
                started_ns: 0,
                has_hung_up: false,
                bytes,
                fds,
            })
        })
    }

    pub(super) fn note_hang_up(&mut self) {
        self.has_hung_up = true;
    }

    pub(super) fn status(&self) -> Status {
        let Self { id, phase, was_accepted, started_ns, .. } = *self;
        let hang_up_is_outage = self.peer.hang_up_is_outage();
        Status { id, phase, was_accepted, started_ns, hang_up_is_outage }
    }

    /// After a hang-up: our senders need not wait for the rings that we have yet to adopt.
    fn end_outlets_early(&self) {
        self.peer.end_outlets(self.peer.end_on_hang_up());
    }

    /// For when reading has stalled, which may keep a waiting connection of our own making from having any turn.
    pub(super) fn note_stall(&self) {
        if self.has_hung_up && self.phase == Phase::Waiting && !self.was_accepted {
            self.end_outlets_early();
        }
    }

    pub(super) fn admit(&mut self) {
        if self.phase == Phase::Waiting {
            self.phase = Phase::Records;
        }
    }

    pub(super) fn offer_as_route(&self, process: &Process) {
        if let Some(id) = self.id {
            process.routes.lock().entry(id).or_insert_with(|| self.peer.clone());
        }
    }

    /// Handles what has come, and sends what is waiting.
    pub(super) fn take_turn(&mut self, process: &Process) -> Turn {
        let turn = self.read(process);
        match turn {
            Turn::Over => {
                self.peer.with_wire(Wire::close);
                self.peer.tell_readers_of_outage();
                self.peer.end_sources(None);
                self.peer.drop_data();
            }
            Turn::Stalled(_) if self.has_hung_up => self.end_outlets_early(),
            _ => drop(self.peer.with_wire(Wire::flush)),
        }
        turn
    }

    fn read(&mut self, process: &Process) -> Turn {
        let mut buffer = [0; 4096];
        for _ in 0..READS_PER_TURN {
            let most_bytes = match self.phase {
                Phase::Refused if self.has_hung_up => return Turn::Over,
                Phase::Refused => return Turn::Drained,
                Phase::Waiting => return Turn::Unfinished,
                // So one that must wait holds no descriptor, which those before it may need.
                Phase::Greeting => Greeting::missing_bytes(&self.bytes),
                Phase::Records => buffer.len(),
            };
            match self.socket.receive(&mut buffer[..most_bytes]) {
                Ok(Received { bytes: 0, .. }) => return Turn::Over,
                Ok(Received { bytes, fd }) => {
                    self.bytes.extend(&buffer[..bytes]);
                    if let Err(cause) = self.handle(process, fd) {
                        self.refuse(process, End::Broken(cause.clone()), &cause);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Turn::Drained,
                // The peer died with records of ours unread. This comes after its own.
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Turn::Over,
                Err(error) => {
                    self.look_ahead(process);
                    return Turn::Stalled(error);
                }
            }
        }
        Turn::Unfinished
    }

    /// Lets the layers close the descriptors that records behind a stalled one would. Those may be all that we have.
    fn look_ahead(&self, process: &Process) {
        let mut bytes = self.bytes.clone();
        if self.phase != Phase::Records || self.socket.look_ahead(&mut bytes).is_err() {
            return;
        }
        let (mut rest, layers) = (&bytes[..], process.layers());
        while let Ok(Some((record, record_bytes))) = Record::decode(rest) {
            for layer in layers.iter() {
                layer.look_ahead(&self.peer, &record);
            }
            rest = &rest[record_bytes..];
        }
    }

    fn handle(&mut self, process: &Process, fd: Option<OwnedFd>) -> Result<(), Box<str>> {
        const TOO_MANY: &str = "it sent more descriptors than it may";
        if fd.is_some() && self.peer.with_wire(Wire::count_received) == Some(false) {
            return Err(TOO_MANY.into());
        }
        self.fds.extend(fd);
        if self.phase == Phase::Greeting
            && let Some((greeting, bytes)) = Greeting::decode(&self.bytes)?
        {
            self.bytes.drain(..bytes);
            self.greet(process, greeting);
        }
        while self.phase == Phase::Records
            && let Some((record, bytes)) = Record::decode(&self.bytes)?
        {
            self.bytes.drain(..bytes);
            let fd = self.fds.pop_front_if(|_| record.has_descriptor());
            process.dispatch(&self.peer, record, fd.map(withhold))?;
        }
        if self.fds.len() > 1 { Err(TOO_MANY.into()) } else { Ok(()) }
    }

    fn greet(&mut self, process: &Process, greeting: Greeting) {
        let theirs = greeting.version;
        if theirs != LAYOUT_VERSION {
            let peer = format!("process.{}", greeting.process.simple()).into();
            return self.refuse(
                process,
                End::Version(theirs),
                &Error::Version { peer, theirs }.to_string(),
            );
        }
        self.phase = if greeting.started_ns.is_some() { Phase::Waiting } else { Phase::Records };
        self.started_ns = greeting.started_ns.unwrap_or(0);
        self.peer.set_forwards_rings(greeting.started_ns.is_some());
        self.peer.id.get_or_init(|| self.id.unwrap_or(greeting.process));
        if self.id.is_none() {
            self.id = Some(greeting.process);
            self.offer_as_route(process);
        }
    }

    fn refuse(&mut self, process: &Process, end: End, cause: &str) {
        warn(format_args!("refused a connection: {cause}"));
        self.phase = Phase::Refused;
        (self.bytes, self.fds) = Default::default();
        self.peer.post(Record::Refuse { cause: cause.to_owned() }, None);
        self.peer.end_outlets(end);
        self.peer.end_sources(Some(cause));
        self.tell_layers(process, Parting::Refused);
    }

    fn tell_layers(&self, process: &Process, parting: Parting) {
        for layer in process.layers().iter() {
            layer.connection_ended(&self.peer, parting);
        }
    }

    /// Readies the hang-up of a process that lives on.
    pub(super) fn leave(&self, process: &Process) {
        if let Some(record) = process.last_record.get() {
            self.peer.post(record.clone(), None);
        }
        self.tell_layers(process, Parting::Leaving);
        self.peer.drop_data();
        // Our loans are about to be written off, but the peer may still have them to read.
        self.peer.with_wire(Wire::close);
    }

    /// Tells our senders that the peer is dead or unreachable, after a turn that was [`Turn::Over`].
    pub(super) fn end_rings(&self, process: &Process) {
        let is_lost = self.peer.hang_up_is_outage();
        if let Some(id) = self.id {
            process.control().note_hang_up(id, is_lost);
            if is_lost {
                // Before a sender that follows a board can find its link ended, and make a new one.
                process.drop_items_of(id, true);
            }
        }
        self.peer.end_outlets(self.peer.end_on_hang_up());
        self.tell_layers(process, Parting::HungUp);
        let mut routes = process.routes.lock();
        if let Some(id) = self.id
            && routes.get(&id).is_some_and(|route| Arc::ptr_eq(route, &self.peer))
        {
            routes.remove(&id);
        }
    }
}
