//! Where the service thread waits, and where any thread hands it sockets and work.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use nearwire_shm::descriptor::above_standard;
use nearwire_shm::fork::PrivateFd;
use nearwire_shm::socket::Socket;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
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
    /// A socket that is always writable, so that each change of its entry in `epoll` gives an event. A write to an
    /// eventfd would land in a file of the program's, if the program has closed the descriptor and used its number
    /// again.
    wake_up: PrivateFd,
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
            let epoll = Epoll(above_standard(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?.0)?);
            let wake_up = PrivateFd::open(UnixDatagram::unbound)?;
            epoll.add(wake_up.get()?, wake_up_event())?;
            io::Result::Ok(Self { epoll, wake_up, handed: Mutex::default() })
        };
        open().map_err(|error| Error::system("joining", error))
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
        // If a descriptor has been closed, the service thread finds that out at its next tick.
        if let Ok(wake_up) = self.wake_up.get() {
            let _ = self.epoll.modify(wake_up, &mut wake_up_event());
        }
    }

    /// Whether both descriptors are still ours: only our own `epoll` has that socket.
    pub(super) fn is_intact(&self) -> bool {
        let Ok(wake_up) = self.wake_up.get() else {
            return false;
        };
        let added = self.epoll.add(wake_up, wake_up_event());
        if added.is_ok() {
            let _ = self.epoll.delete(wake_up);
        }
        added == Err(Errno::EEXIST)
    }

    /// Gives the part of `events` that it has filled.
    pub(super) fn wait<'e>(
        &self,
        events: &'e mut [EpollEvent],
        timeout: Duration,
    ) -> &'e [EpollEvent] {
        let timeout_ms = timeout.as_micros().div_ceil(1000) as u16;
        // The call fails with EINTR after the process was stopped. Any other failure shows in `is_intact`.
        let count = self.epoll.wait(events, timeout_ms).unwrap_or(0);
        &events[..count]
    }

    pub(super) fn take_handed(&self) -> Handed {
        mem::take(&mut *self.handed.lock())
    }

    /// Takes up one of the process's descriptors, until the result is dropped.
    pub(super) fn spare_descriptor(&self) -> io::Result<OwnedFd> {
        self.wake_up.get()?.try_clone_to_owned()
    }
}

fn wake_up_event() -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLOUT | EpollFlags::EPOLLET, WAKE_UP)
}
