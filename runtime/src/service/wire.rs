//! The writing side of a socket. Writing never blocks: records that the socket cannot take wait in a queue.
//!
//! Linux limits how many descriptors one user may have in flight on all sockets. So each side acknowledges the
//! descriptors that it takes, and sends only a few ahead, or one stopped peer could use up the whole limit.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use nearwire_shm::socket::Socket;
use nix::libc::ETOOMANYREFS;

use super::record_queue::RecordQueue;
use super::sockets::has_hung_up;
use crate::control::record::{Greeting, MAX_UNTAKEN, Record};

#[derive(Debug)]
pub(super) struct Wire {
    /// `None` once the peer has hung up.
    socket: Option<Arc<Socket>>,
    /// The first thing to send on the socket. `None` once it has been sent.
    greeting: Option<Greeting>,
    without_descriptors: RecordQueue,
    /// Queued records with a descriptor: at most two for each worker. They may have to wait for the peer's
    /// acknowledgements, so they have their own queue and do not hold up the others.
    with_descriptors: VecDeque<(Record, Arc<OwnedFd>)>,
    /// Descriptors that we sent and the peer has not acknowledged.
    untaken: u64,
    /// Descriptors that the peer sent and we have not acknowledged.
    unacknowledged: u32,
    /// Whether the kernel has refused a descriptor because this user has too many in flight. Each such refusal makes
    /// the socket writable anew, so retrying on that event would spin. The queued descriptors therefore wait for
    /// [`retry`](Self::retry).
    is_over_quota: bool,
}

impl Wire {
    pub(super) fn new(socket: Arc<Socket>, greeting: Greeting) -> Self {
        let (without_descriptors, with_descriptors) = Default::default();
        let (socket, greeting) = (Some(socket), Some(greeting));
        Self {
            socket,
            greeting,
            without_descriptors,
            with_descriptors,
            untaken: 0,
            unacknowledged: 0,
            is_over_quota: false,
        }
    }

    pub(super) fn has_hung_up(&self) -> bool {
        self.socket.as_deref().is_none_or(has_hung_up)
    }

    /// Whether the peer's allowance of unacknowledged descriptors has room for one more.
    pub(super) fn has_allowance(&self) -> bool {
        self.untaken < MAX_UNTAKEN
    }

    /// Whether the peer has less than a quarter of its allowance of descriptors unacknowledged.
    pub(super) fn keeps_up(&self) -> bool {
        self.untaken < MAX_UNTAKEN / 4
    }

    /// As [`RecordQueue::is_stuck`].
    pub(super) fn is_stuck(&self) -> bool {
        self.without_descriptors.is_stuck()
    }

    /// Sends a record now, or queues it. A record with a descriptor is left out if an equal one is queued.
    pub(super) fn post(&mut self, record: Record, fd: Option<Arc<OwnedFd>>) {
        match fd {
            _ if self.socket.is_none() => {}
            Some(_) if self.with_descriptors.iter().any(|(queued, _)| *queued == record) => {}
            Some(fd) => self.with_descriptors.push_back((record, fd)),
            None => self.without_descriptors.push(&record),
        }
        self.flush();
    }

    /// Hands a record and any descriptor to the kernel now, or fails. They then arrive even if this process dies.
    pub(super) fn send_now(&mut self, record: &Record, fd: Option<&OwnedFd>) -> io::Result<()> {
        self.flush_without_descriptors()?;
        let Some(fd) = fd else {
            return self.socket()?.send(&record.encode(), None);
        };
        if self.untaken >= MAX_UNTAKEN {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let sent = self.socket()?.send(&record.encode(), Some(fd.as_fd()));
        self.is_over_quota =
            sent.as_ref().is_err_and(|error| error.raw_os_error() == Some(ETOOMANYREFS));
        if self.is_over_quota {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        sent.map(|()| self.untaken += 1)
    }

    /// Tries the queued descriptors again after a refusal by the kernel. Each sweep calls this.
    pub(super) fn retry(&mut self) {
        self.is_over_quota = false;
        self.flush();
    }

    /// Sends what the socket takes. The rest stays for the next call.
    pub(super) fn flush(&mut self) {
        let _ = self.flush_without_descriptors();
        while let Some((record, fd)) = self.with_descriptors.pop_front_if(|_| !self.is_over_quota) {
            if self.send_now(&record, Some(&fd)).is_err() {
                return self.with_descriptors.push_front((record, fd));
            }
        }
    }

    fn flush_without_descriptors(&mut self) -> io::Result<()> {
        if let Some(greeting) = &self.greeting {
            self.socket()?.send(&greeting.encode(), None)?;
            self.greeting = None;
        }
        let socket = self.socket.as_deref().ok_or(io::ErrorKind::BrokenPipe)?;
        self.without_descriptors.flush(|bytes| socket.send(bytes, None))?;
        // The acknowledgement is a count rather than a queued record, so that a peer that does not read cannot make the
        // queue grow.
        if self.unacknowledged > 0 {
            self.socket()?.send(&Record::Taken { count: self.unacknowledged }.encode(), None)?;
            self.unacknowledged = 0;
        }
        Ok(())
    }

    /// Counts a descriptor from the peer, to be acknowledged. Returns false if the peer has sent more than it may.
    pub(super) fn count_received(&mut self) -> bool {
        self.unacknowledged += 1;
        u64::from(self.unacknowledged) <= MAX_UNTAKEN
    }

    /// Handles the peer's acknowledgement of `count` descriptors.
    pub(super) fn taken(&mut self, count: u32) {
        self.untaken = self.untaken.saturating_sub(count.into());
    }

    pub(super) fn close(&mut self) {
        (self.socket, self.without_descriptors, self.with_descriptors) = Default::default();
    }

    fn socket(&self) -> io::Result<&Socket> {
        self.socket.as_deref().ok_or(io::ErrorKind::BrokenPipe.into())
    }
}
