//! The service thread's listeners and connections.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use nearwire_shm::socket::{BACKLOG, Socket};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;

use super::Process;
use super::connection::Connection;
use super::poller::{Attempt, Task};
use crate::control::{End, Sockets, Status, Turn};
use crate::types::reference::ProcessId;
use crate::types::warn;

/// All that the [poller](super::poller) has handed to the service thread.
pub(super) struct ServiceSockets<'a> {
    process: &'a Process,
    /// Oldest first. There are several only after the rendezvous was deleted.
    listeners: Vec<Socket>,
    /// How many of the listeners were replaced before the last sweep, so that no connect is on its way to them.
    outdated_listeners: usize,
    /// Both are by token.
    open: HashMap<u64, Arc<Mutex<Connection>>>,
    closed: HashMap<u64, Arc<Mutex<Connection>>>,
    pub(super) after_sockets: Vec<Task>,
    pub(super) attempts: Vec<Attempt>,
    pub(super) is_stopping: bool,
}

impl<'a> ServiceSockets<'a> {
    pub(super) fn new(process: &'a Process) -> Self {
        let (listeners, open, closed, after_sockets, attempts) = Default::default();
        Self {
            process,
            listeners,
            outdated_listeners: 0,
            open,
            closed,
            after_sockets,
            attempts,
            is_stopping: false,
        }
    }

    pub(super) fn take_handed(&mut self) {
        let handed = self.process.poller.take_handed();
        self.is_stopping |= handed.is_stopping;
        self.after_sockets.extend(handed.after_sockets);
        self.attempts.extend(handed.attempts);
        self.listeners.extend(handed.listeners);
        self.open.extend(handed.connections);
    }

    pub(super) fn note_hang_up(&self, token: u64) {
        if let Some(connection) = self.open.get(&token) {
            connection.lock().note_hang_up();
        }
    }

    pub(super) fn note_stall(&self) {
        for connection in self.open.values() {
            connection.lock().note_stall();
        }
    }

    pub(super) fn sweep(&mut self) {
        for connection in self.open.values() {
            connection.lock().peer.sweep();
        }
        if !self.listeners[..self.outdated_listeners].iter().any(is_readable) {
            for listener in self.listeners.drain(..self.outdated_listeners) {
                self.process.poller.unwatch(&listener);
            }
            self.outdated_listeners = self.listeners.len().saturating_sub(1);
        }
    }

    /// Whether the program has left all our sockets open.
    pub(super) fn are_intact(&self) -> bool {
        self.listeners.iter().all(|listener| listener.fd().is_ok())
            && self.open.values().all(|connection| connection.lock().socket.fd().is_ok())
    }

    /// Tells the senders of this process that their links are broken.
    pub(super) fn break_links(&mut self, cause: &str) {
        self.take_handed();
        for connection in self.open.values() {
            let peer = connection.lock().peer.clone();
            peer.end_outlets(End::Broken(cause.into()));
        }
    }

    /// Closes all sockets.
    pub(super) fn hang_up(mut self) {
        if self.process.last_record.get().is_some() {
            // Those that are still waiting to be accepted must get that record too.
            let _ = self.accept_all();
        }
        self.take_handed();
        for connection in self.open.values() {
            connection.lock().leave(self.process);
        }
    }
}

impl Sockets for ServiceSockets<'_> {
    fn accept(&mut self) -> Turn {
        // At the descriptor limit `accept` fails even if no one is waiting.
        let Some(listener) = self.listeners.iter().find(|listener| is_readable(listener)) else {
            return Turn::Drained;
        };
        let poller = &self.process.poller;
        // The last descriptor must stay free, or no connection could deliver a ring and finish. And the connection's
        // own must be free before it is accepted: one that gets a standard stream's number is lost if it cannot be
        // moved.
        let spare =
            poller.spare_descriptor().and_then(|spare| poller.spare_descriptor().and(Ok(spare)));
        match spare.and_then(|_spare| listener.accept()) {
            Ok(socket) => {
                if let Err(error) = poller.add_connection(self.process, socket, None) {
                    warn(format_args!("lost a connection: {error}"));
                }
                Turn::Unfinished
            }
            Err(error) => Turn::Stalled(error),
        }
    }

    fn accept_all(&mut self) -> io::Result<()> {
        let last =
            (0..=BACKLOG).map(|_| self.accept()).find(|turn| !matches!(turn, Turn::Unfinished));
        self.take_handed();
        if let Some(Turn::Stalled(error)) = last { Err(error) } else { Ok(()) }
    }

    fn take_own(&mut self) {
        self.take_handed();
    }

    fn tokens(&self) -> Vec<u64> {
        self.open.keys().copied().collect()
    }

    fn status(&self, token: u64) -> Option<Status> {
        Some(self.open.get(&token)?.lock().status())
    }

    fn has_hung_up(&self, token: u64) -> bool {
        has_hung_up(&self.open[&token].lock().socket)
    }

    fn read(&mut self, token: u64) -> Turn {
        self.open[&token].lock().take_turn(self.process)
    }

    fn admit(&mut self, token: u64) {
        if let Some(connection) = self.open.get(&token) {
            connection.lock().admit();
        }
    }

    fn offer_as_route(&mut self, token: u64) {
        if let Some(connection) = self.open.get(&token) {
            connection.lock().offer_as_route(self.process);
        }
    }

    fn close(&mut self, token: u64) {
        if let Some(connection) = self.open.remove(&token) {
            self.process.poller.unwatch(&connection.lock().socket);
            self.closed.insert(token, connection);
        }
    }

    fn end_rings(&mut self, token: u64) {
        if let Some(connection) = self.closed.remove(&token) {
            connection.lock().end_rings(self.process);
        }
    }

    fn report_hang_up(&mut self, other: ProcessId, is_lost: bool) {
        self.process.drop_items_of(other, is_lost);
        self.process.control().tell_of_hang_up(other, is_lost);
        for layer in self.process.layers().iter() {
            layer.process_ended(self.process, other);
        }
    }
}

fn is_readable(socket: &Socket) -> bool {
    shows(socket, PollFlags::POLLIN)
}

/// A hang-up is reported unasked.
pub(super) fn has_hung_up(socket: &Socket) -> bool {
    shows(socket, PollFlags::empty())
}

fn shows(socket: &Socket, events: PollFlags) -> bool {
    socket.fd().is_ok_and(|fd| poll(&mut [PollFd::new(fd, events)], PollTimeout::ZERO) != Ok(0))
}
