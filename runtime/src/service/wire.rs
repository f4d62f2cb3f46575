//! The writing side of a socket. It never blocks: what the socket cannot take waits in a queue.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use nearwire_shm::socket::Socket;
use nix::libc::ETOOMANYREFS;

use super::sockets::has_hung_up;
use crate::control::record::{Greeting, MAX_UNTAKEN, Record};

#[derive(Debug)]
pub(super) struct Wire {
    /// Gone once the peer has hung up.
    socket: Option<Arc<Socket>>,
    /// Until it is sent.
    greeting: Option<Greeting>,
    /// Records without a descriptor: a few for each ring, region or signal at most.
    plain: VecDeque<Record>,
    /// Records with one, two for each worker at most. They must not hold the others up.
    with_descriptors: VecDeque<(Record, Arc<OwnedFd>)>,
    /// Descriptors that we sent and the peer has not acknowledged.
    untaken: u64,
    /// Descriptors that the peer sent and we have not acknowledged.
    owed: u32,
    /// Whether the user has too many descriptors in flight. Each refusal for that makes the socket
    /// writable anew, so only [`retry`](Self::retry) tries to send a descriptor again.
    is_over_quota: bool,
}

impl Wire {
    pub(super) fn new(socket: Arc<Socket>, greeting: Greeting) -> Self {
        let (plain, with_descriptors) = Default::default();
        let (socket, greeting) = (Some(socket), Some(greeting));
        Self {
            socket,
            greeting,
            plain,
            with_descriptors,
            untaken: 0,
            owed: 0,
            is_over_quota: false,
        }
    }

    pub(super) fn has_hung_up(&self) -> bool {
        self.socket.as_deref().is_none_or(has_hung_up)
    }

    pub(super) fn keeps_up(&self) -> bool {
        self.untaken < MAX_UNTAKEN / 4
    }

    /// Sends now or later.
    pub(super) fn post(&mut self, record: Record, fd: Option<Arc<OwnedFd>>) {
        match fd {
            _ if self.socket.is_none() => {}
            Some(_) if self.with_descriptors.iter().any(|(queued, _)| *queued == record) => {}
            Some(fd) => self.with_descriptors.push_back((record, fd)),
            None if record.is_hint() && self.plain.contains(&record) => {}
            None => self.plain.push_back(record),
        }
        self.flush();
    }

    /// Hands a record and any descriptor to the kernel now, where they outlive us, or fails.
    pub(super) fn send_now(&mut self, record: &Record, fd: Option<&OwnedFd>) -> io::Result<()> {
        self.flush_plain()?;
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

    pub(super) fn retry(&mut self) {
        self.is_over_quota = false;
        self.flush();
    }

    /// Sends what the socket takes. The rest stays for the next call.
    pub(super) fn flush(&mut self) {
        let _ = self.flush_plain();
        while let Some((record, fd)) = self.with_descriptors.pop_front_if(|_| !self.is_over_quota) {
            if self.send_now(&record, Some(&fd)).is_err() {
                return self.with_descriptors.push_front((record, fd));
            }
        }
    }

    fn flush_plain(&mut self) -> io::Result<()> {
        if let Some(greeting) = &self.greeting {
            self.socket()?.send(&greeting.encode(), None)?;
            self.greeting = None;
        }
        while let Some(record) = self.plain.front() {
            self.socket()?.send(&record.encode(), None)?;
            self.plain.pop_front();
        }
        // Last, so that a peer that does not read cannot make us queue ever more answers.
        if self.owed > 0 {
            self.socket()?.send(&Record::Taken { count: self.owed }.encode(), None)?;
            self.owed = 0;
        }
        Ok(())
    }

    /// Counts a descriptor from the peer. Returns false if it has sent more than it may.
    pub(super) fn owe(&mut self) -> bool {
        self.owed += 1;
        u64::from(self.owed) <= MAX_UNTAKEN
    }

    pub(super) fn taken(&mut self, count: u32) {
        self.untaken = self.untaken.saturating_sub(count.into());
    }

    pub(super) fn close(&mut self) {
        (self.socket, self.plain, self.with_descriptors) = Default::default();
    }

    fn socket(&self) -> io::Result<&Socket> {
        self.socket.as_deref().ok_or(io::ErrorKind::BrokenPipe.into())
    }
}
