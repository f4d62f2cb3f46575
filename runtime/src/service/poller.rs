//! Where the service thread waits, and where any thread hands it sockets and work.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use nearwire_shm::socket::Socket;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::Mutex;

use super::connection::Connection;
use super::{Peer, Process};
use crate::types::reference::ProcessId;
use crate::{Error, Result};

/// Tokens for epoll. Any other is a connection's number.
pub(super) const WAKE_UP: u64 = u64::MAX;
pub(super) const LISTENERS: u64 = u64::MAX - 1;

pub(super) struct Poller {
    epoll: Epoll,
    wake_up: EventFd,
    /// Locked while a socket is added to `epoll`, so that the socket is here before its first event is.
    handed: Mutex<Handed>,
}

pub(super) type Task = Box<dyn FnOnce(&Process) + Send>;

/// It returns true once it need not be repeated.
pub(super) type Attempt = Box<dyn FnMut() -> bool + Send>;

/// What the service thread has been handed since it last looked.
#[derive(Default)]
pub(super) struct Handed {
    pub(super) is_stopping: bool,
    pub(super) after_sockets: Vec<Task>,
    pub(super) attempts: Vec<Attempt>,
    pub(super) listeners: Vec<Socket>,
    pub(super) connections: Vec<(u64, Arc<Mutex<Connection>>)>,
}

impl Poller {
    pub(super) fn new() -> Result<Self> {
        let open = || {
            let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            let wake_up = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
            // Each write is an edge, so the eventfd need never be read.
            epoll.add(
                &wake_up,
                EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, WAKE_UP),
            )?;
            nix::Result::Ok(Self { epoll, wake_up, handed: Mutex::default() })
        };
        open().map_err(|errno| Error::system("joining", errno))
    }

    pub(super) fn add_listener(&self, listener: Socket) -> Result<()> {
        let mut handed = self.handed.lock();
        self.watch(&listener, LISTENERS).map_err(|error| Error::system("joining", error))?;
        handed.listeners.push(listener);
        Ok(())
    }

    /// If we made the connection, `called` is its process, and whether that [forwards rings](Peer::forwards_rings).
    pub(super) fn add_connection(
        &self,
        process: &Process,
        socket: Socket,
        called: Option<(ProcessId, bool)>,
    ) -> Result<Arc<Peer>> {
        let connection = Connection::new(process, socket, called.map(|(id, _)| id));
        let peer = connection.lock().peer.clone();
        peer.set_forwards_rings(called.is_some_and(|(_, forwards_rings)| forwards_rings));
        let token = peer.number;
        let mut handed = self.handed.lock();
        self.watch(&connection.lock().socket, token)
            .map_err(|error| Error::system("linking", error))?;
        handed.connections.push((token, connection));
        Ok(peer)
    }

    fn watch(&self, socket: &Socket, token: u64) -> io::Result<()> {
        let events = EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLET;
        Ok(self.epoll.add(socket.fd()?, EpollEvent::new(events, token))?)
    }

    /// Closing would not be enough while a child between `vfork` and `exec` holds the socket.
    pub(super) fn unwatch(&self, socket: &Socket) {
        if let Ok(fd) = socket.fd() {
            let _ = self.epoll.delete(fd);
        }
    }

    pub(super) fn after_sockets(&self, task: Task) {
        self.handed.lock().after_sockets.push(task);
        self.wake();
    }

    pub(super) fn repeat_until_done(&self, attempt: Attempt) {
        self.handed.lock().attempts.push(attempt);
        self.wake();
    }

    pub(super) fn stop(&self) {
        self.handed.lock().is_stopping = true;
        self.wake();
    }

    fn wake(&self) {
        self.wake_up.write(1).expect("an eventfd counts to 2^64");
    }

    /// Gives the part of `events` that it has filled.
    pub(super) fn wait<'e>(
        &self,
        events: &'e mut [EpollEvent],
        timeout: Duration,
    ) -> &'e [EpollEvent] {
        let timeout_ms = timeout.as_micros().div_ceil(1000) as u16;
        // The call fails only with EINTR, after the process was stopped.
        let count = self.epoll.wait(events, timeout_ms).unwrap_or(0);
        &events[..count]
    }

    pub(super) fn take_handed(&self) -> Handed {
        mem::take(&mut *self.handed.lock())
    }

    /// Takes up one of the process's descriptors, until the result is dropped.
    pub(super) fn spare_descriptor(&self) -> io::Result<OwnedFd> {
        self.wake_up.as_fd().try_clone_to_owned()
    }
}
