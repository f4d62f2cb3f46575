//! Keeping our descriptors clear of the standard streams.
//!
//! A daemon may run with 0, 1 or 2 closed, and the kernel gives out the lowest free number. A descriptor of ours there
//! would take what the program prints, and be closed by its next `freopen`.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::inotify::{InitFlags, Inotify};

/// Gives a new descriptor a number above 2, unless it has one. Every descriptor that is kept or written to passes
/// through here.
pub fn above_standard<F: Into<OwnedFd> + From<OwnedFd>>(new: F) -> io::Result<F> {
    let fd: OwnedFd = new.into();
    // The standard library's copies are never below 3.
    Ok(if fd.as_raw_fd() > libc::STDERR_FILENO { fd } else { fd.try_clone()? }.into())
}

/// An eventfd that does not block and is not yet readable, with a number above 2.
pub fn open_eventfd() -> io::Result<OwnedFd> {
    let eventfd = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
    above_standard(OwnedFd::from(eventfd))
}

/// An inotify instance that does not block, with a number above 2.
pub fn open_inotify() -> io::Result<Inotify> {
    let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
    let fd = above_standard(OwnedFd::from(inotify))?;
    // SAFETY: the descriptor is that instance's, or a copy of it.
    Ok(unsafe { Inotify::from_owned_fd(fd) })
}
