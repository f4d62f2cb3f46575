//! An inbox as a descriptor, for `poll`, `epoll` and event loops.
//!
//! The descriptor is one end of a socket pair, and senders write to the other. Bytes are taken out
//! only in [`Descriptor::arm`], so it is unreadable only while every sender would signal it.

use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use nearwire_shm::descriptor::above_standard;
use nix::poll::{PollFd, PollFlags, ppoll};

use super::queue::Queue;
use super::rings::SleepLimit;
use crate::{Error, Inbox, Result};

#[derive(Debug)]
pub(crate) struct Descriptor {
    pub(crate) socket: UnixStream,
    /// A copy of the socket, in the reactor of the runtime that last waited on it.
    #[cfg(feature = "tokio")]
    pub(super) registered: Option<(tokio::runtime::Id, tokio::net::UnixStream)>,
}

impl Inbox {
    /// A descriptor that is readable whenever there may be something to receive.
    ///
    /// When it is, call [`try_recv`](Self::try_recv) until that gives `None`, which is what clears
    /// it. This serves level- and edge-triggered polling alike. Never read or close it.
    ///
    /// It is made by the first call. From then on a `try_recv` that finds nothing costs a system
    /// call.
    pub fn descriptor(&mut self) -> Result<BorrowedFd<'_>> {
        Ok(self.open_descriptor()?.socket.as_fd())
    }

    /// A copy of the descriptor, to wait on without borrowing the inbox.
    #[cfg(feature = "journal")]
    pub(crate) fn copy_descriptor(&mut self) -> Result<Descriptor> {
        let copy = self.open_descriptor()?.socket.try_clone();
        Ok(Descriptor::new(
            copy.map_err(|error| Error::system("making a pollable descriptor", error))?,
        ))
    }

    pub(super) fn open_descriptor(&mut self) -> Result<&mut Descriptor> {
        let endpoint = &self.queue.endpoint;
        if endpoint.origin.is_inherited() {
            return Err(Error::Forked);
        }
        if let Some(descriptor) = self.descriptor.take() {
            return Ok(self.descriptor.insert(descriptor));
        }
        let (socket, other) = UnixStream::pair()
            .and_then(|(socket, other)| Ok((above_standard(socket)?, above_standard(other)?)))
            .and_then(|pair| pair.0.set_nonblocking(true).map(|()| pair))
            .map_err(|error| Error::system("making a pollable descriptor", error))?;
        endpoint.descriptor.get_or_init(|| Arc::new(other.into()));
        endpoint.signal_descriptor();
        self.queue.rings.may_promise = false;
        Ok(self.descriptor.insert(Descriptor::new(socket)))
    }
}

impl Descriptor {
    fn new(socket: UnixStream) -> Self {
        Self {
            socket,
            #[cfg(feature = "tokio")]
            registered: None,
        }
    }

    /// Makes the descriptor unreadable until there is work.
    pub(super) fn arm(&self, queue: &mut Queue) {
        // The socket holds fewer signals than this, and one left over only ends a wait early.
        let _ = (&self.socket).read(&mut [0; 1024]);
        let is_idle = queue.rings.go_quiet() == SleepLimit::UntilWoken
            && queue.doorbell.arm_descriptor()
            && !queue.endpoint.needs_attention();
        if !is_idle {
            queue.endpoint.signal_descriptor();
        }
    }

    /// Sleeps unless there is work. May return early.
    pub(super) fn sleep(&self, queue: &mut Queue, timeout: Option<Duration>) {
        self.arm(queue);
        if !queue.endpoint.is_stopped() {
            let mut fds = [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)];
            // Each outcome means "look again".
            let _ = ppoll(&mut fds, timeout.map(Into::into), None);
        }
    }
}
