//! A state client as a descriptor, for `poll`, `epoll` and event loops.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nearwire_shm::descriptor::open_eventfd;
use nearwire_shm::fork::Origin;
use nix::unistd::{read, write};

use crate::{Error, Result};

pub(super) struct Descriptor {
    counter: OwnedFd,
    origin: Origin,
}

impl Descriptor {
    /// Opens one that is not readable.
    pub(super) fn open() -> Result<Self> {
        let counter =
            open_eventfd().map_err(|error| Error::system("making a pollable descriptor", error))?;
        Ok(Self { counter, origin: Origin::here() })
    }

    pub(super) fn borrow(&self) -> BorrowedFd<'_> {
        self.counter.as_fd()
    }

    pub(super) fn set_readable(&self, is_readable: bool) {
        // The child of a fork shares the counter, and would take its parent's signal.
        if self.origin.is_inherited() {
            return;
        }
        // Either call fails only if the counter already is as wanted.
        let _ = if is_readable {
            write(&self.counter, &1_u64.to_ne_bytes())
        } else {
            read(&self.counter, &mut [0; 8])
        };
    }
}
