//! The reading side of a socket, which the service thread tends. An inbox reads it too, when a
//! message has overtaken the records for its blobs.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nearwire_shm::socket::{Received, Socket};
use parking_lot::Mutex;

use super::crossing::Note;
use super::record::{Greeting, Record};
use super::wire::Wire;
use super::{End, Peer, Process, warn};
use crate::reference::ProcessId;
use crate::{Error, LAYOUT_VERSION, Reason};

/// So that a busy peer holds no other up.
const READS_PER_TURN: usize = 32;

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) socket: Arc<Socket>,
    pub(super) peer: Arc<Peer>,
    /// Who it is, once that is known.
    pub(super) id: Option<ProcessId>,
    /// Whether the peer made it.
    pub(super) was_accepted: bool,
    phase: Phase,
    has_hung_up: bool,
    /// The start of a record, and any descriptor that came with it.
    bytes: Vec<u8>,
    fds: VecDeque<OwnedFd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Greeting,
    /// A stand-in has greeted. Nothing is read until those before it, for the same process, have been.
    Waiting,
    Records,
    /// Nothing is read. The socket stays open, because closing it would say that we died.
    Refused,
}

/// How a turn ended.
#[derive(Debug)]
pub(super) enum Turn {
    /// Nothing is left to read.
    Drained,
    /// More is left.
    Unfinished,
    /// The next record cannot be taken until this process has a descriptor, or memory, to spare.
    Stalled(io::Error),
    /// The peer is gone, and all that it sent has been read.
    Over,
}

impl Connection {
    pub(super) fn new(
        process: &Process,
        socket: Socket,
        id: Option<ProcessId>,
    ) -> Arc<Mutex<Self>> {
        let socket = Arc::new(socket);
        let wire = Wire::new(socket.clone(), Greeting::new(process.id, process.is_stand_in()));
        let peer = Peer::new(process.this.clone(), Some(wire));
        let (bytes, fds) = Default::default();
        Arc::new_cyclic(|this| {
            peer.connection.get_or_init(|| this.clone());
            Mutex::new(Self {
                socket,
                peer,
                id,
                was_accepted: id.is_none(),
                phase: Phase::Greeting,
                has_hung_up: false,
                bytes,
                fds,
            })
        })
    }

    pub(super) fn note_hang_up(&mut self) {
        self.has_hung_up = true;
    }

    /// Whether it is a stand-in's, and gives nothing more until it is [admitted](Self::admit).
    pub(super) fn is_waiting(&self) -> bool {
        self.phase == Phase::Waiting
    }

    pub(super) fn admit(&mut self, process: &Process) {
        if let Some(id) = self.id.filter(|_| self.is_waiting()) {
            self.phase = Phase::Records;
            // When it greeted, one from before an outage may still have been the route.
            process.routes.lock().entry(id).or_insert_with(|| self.peer.clone());
        }
    }

    /// Handles what has come, and sends what is waiting.
    pub(super) fn take_turn(&mut self, process: &Process) -> Turn {
        let turn = self.read(process);
        match turn {
            Turn::Over => {
                self.peer.with_wire(Wire::close);
                self.peer.warn_subscribers();
                self.peer.end_sources(None);
                self.peer.take_debts();
            }
            // Our senders need not wait for the rings that we have yet to adopt.
            Turn::Stalled(_) if self.has_hung_up => self.peer.end_outlets(self.peer.hang_up()),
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
                Phase::Greeting => size_of::<Greeting>() - self.bytes.len(),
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
                    self.forget_ahead();
                    return Turn::Stalled(error);
                }
            }
        }
        Turn::Unfinished
    }

    /// Closes the descriptors that records behind a stalled one would. They may be all that we have.
    fn forget_ahead(&self) {
        let mut bytes = self.bytes.clone();
        let (Ok(debts), Ok(())) = (self.peer.debts(), self.socket.look_ahead(&mut bytes)) else {
            return;
        };
        let mut rest = &bytes[..];
        while let (Phase::Records, Ok(Some((record, bytes)))) = (self.phase, Record::decode(rest)) {
            if let Record::Forget { region } = record {
                debts.forget_whole(region);
            }
            rest = &rest[bytes..];
        }
    }

    fn handle(&mut self, process: &Process, fd: Option<OwnedFd>) -> Result<(), Box<str>> {
        const TOO_MANY: &str = "it sent more descriptors than it may";
        if fd.is_some() && self.peer.with_wire(Wire::owe) == Some(false) {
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
            process.dispatch(&self.peer, record, fd.map(Arc::new))?;
        }
        if self.fds.len() > 1 { Err(TOO_MANY.into()) } else { Ok(()) }
    }

    fn greet(&mut self, process: &Process, greeting: Greeting) {
        let theirs = greeting.version();
        if theirs != LAYOUT_VERSION {
            let peer = format!("process.{}", greeting.process().simple()).into();
            return self.refuse(
                process,
                End::Version(theirs),
                &Error::Version { peer, theirs }.to_string(),
            );
        }
        self.phase = if greeting.is_stand_in() { Phase::Waiting } else { Phase::Records };
        self.peer.set_remote(greeting.is_stand_in());
        self.peer.id.get_or_init(|| self.id.unwrap_or(greeting.process()));
        if self.id.is_none() {
            self.id = Some(greeting.process());
            process.routes.lock().entry(greeting.process()).or_insert_with(|| self.peer.clone());
        }
    }

    fn refuse(&mut self, process: &Process, end: End, cause: &str) {
        warn(format_args!("refused a connection: {cause}"));
        self.phase = Phase::Refused;
        (self.bytes, self.fds) = Default::default();
        self.peer.post(Record::Refuse { cause: cause.to_owned() }, None);
        self.peer.end_outlets(end);
        self.peer.end_sources(Some(cause));
        process.loans.close_account(&self.peer, false);
    }

    /// Whether it may come from that process.
    pub(super) fn may_be_from(&self, id: Option<ProcessId>) -> bool {
        self.phase != Phase::Refused && (self.id.is_none() || self.id == id)
    }

    /// Readies the hang-up of a process that lives on. A stand-in's own may have died.
    pub(super) fn leave(&self, has_died: bool) {
        if has_died {
            self.peer.post(Record::Dying, None);
        }
        self.peer.take_debts().inspect(|debts| debts.leave());
        // Its loans are about to be written off, but the peer may still have them to read.
        self.peer.with_wire(Wire::close);
    }

    /// Tells our senders and watchers of the peer's death, after a turn that was [`Turn::Over`].
    pub(super) fn bury(&self, process: &Process) {
        let is_lost = self.peer.is_remote();
        self.id.inspect(|&id| process.part_with(id, is_lost));
        // Before a publisher can find its link ended, and make a new one.
        self.id.filter(|_| is_lost).inspect(|&id| process.bury_items(id, true));
        self.peer.end_outlets(self.peer.hang_up());
        process.loans.close_account(&self.peer, true);
        let Some(id) = self.id else {
            return;
        };
        let mut routes = process.routes.lock();
        if routes.get(&id).is_some_and(|route| Arc::ptr_eq(route, &self.peer)) {
            routes.remove(&id);
        }
        drop(routes);
        process.pass_report(id, None);
        process.bury_items(id, is_lost);
        process.bury_watched(id, if is_lost { Reason::Unreachable } else { Reason::Died });
        process.end_syncs(|_, bridge| bridge == id);
        let stand_in = process.is_stand_in().then(|| process.id.into_bytes());
        process.note(Note::Died { process: id.into_bytes(), stand_in });
    }
}
