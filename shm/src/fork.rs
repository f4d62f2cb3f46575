//! What a `fork` without `exec` does to nearwire.
//!
//! A child that kept its parent's sockets open would hide the parent's death, so the child closes
//! them. It has none of the parent's threads, and a lock may have been held by one, so it touches
//! nothing that it inherited and starts afresh.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use crate::descriptor::above_standard;

/// How many forks lie between the first process that used this crate and this one.
///
/// Relaxed everywhere: it changes only in a new child, which has one thread.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The descriptors to close in a child. The lock is held across each fork. It is the standard
/// library's, whose state is one word, so the child can release it.
static PRIVATE: Mutex<BTreeSet<(RawFd, FileId)>> = Mutex::new(BTreeSet::new());

type Private = MutexGuard<'static, BTreeSet<(RawFd, FileId)>>;

thread_local! {
    /// It has no destructor, so a thread can fork even while it exits.
    static HELD: Cell<Option<ManuallyDrop<Private>>> = const { Cell::new(None) };
}

fn private() -> Private {
    PRIVATE.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    HELD.set(Some(ManuallyDrop::new(private())));
}

extern "C" fn in_parent() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    if let Some(mut private) = HELD.take().map(ManuallyDrop::into_inner) {
        for &(fd, _) in private.iter().filter(|&&(fd, file)| file_id(fd) == Some(file)) {
            // SAFETY: the `PrivateFd` that owns it is now inherited, and never uses it again.
            unsafe { libc::close(fd) };
        }
        // Freeing memory is not async-signal-safe.
        std::mem::forget(std::mem::take(&mut *private));
    }
}

/// The process in which something was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin(u32);

impl Origin {
    /// This process.
    pub fn here() -> Self {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the handlers do not unwind, and the child's is async-signal-safe.
            let status =
                unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
            assert_eq!(status, 0, "out of memory");
        });
        Self(FORKS.load(Relaxed))
    }

    /// What tells it from its forked descendants.
    pub(crate) fn number(self) -> u32 {
        self.0
    }

    /// That of this process, once [`here`](Self::here) has been called in it or in an ancestor.
    #[inline(always)]
    pub(crate) fn number_here() -> u32 {
        FORKS.load(Relaxed)
    }

    /// Whether the calling process is a forked descendant of the origin.
    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

/// A descriptor that a forked child closes.
///
/// The program may close it too, as a daemon does with `closefrom`, and open another file under its number. So each use
/// first checks that the number still stands for the same file.
#[derive(Debug)]
pub struct PrivateFd {
    fd: RawFd,
    file: FileId,
    origin: Origin,
}

/// A file's device and inode.
type FileId = (u64, u64);

/// Async-signal-safe.
fn file_id(fd: RawFd) -> Option<FileId> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: the call takes any number, and has filled `status` if it returns zero.
    let status =
        unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init()) };
    status.map(|status| (status.st_dev, status.st_ino))
}

impl PrivateFd {
    /// Runs `open`, which must not block, with no fork in between it and the book-keeping.
    pub fn open<F: Into<OwnedFd>, E: Into<io::Error>>(
        open: impl FnOnce() -> Result<F, E>,
    ) -> io::Result<Self> {
        let origin = Origin::here();
        let mut private = private();
        let fd: OwnedFd = above_standard(open().map_err(Into::into)?.into())?;
        let file = file_id(fd.as_raw_fd()).ok_or_else(io::Error::last_os_error)?;
        let fd = fd.into_raw_fd();
        private.insert((fd, file));
        Ok(Self { fd, file, origin })
    }

    /// Fails with `EBADF` in a forked child, or if the program has closed the descriptor.
    pub fn get(&self) -> io::Result<BorrowedFd<'_>> {
        if self.origin.is_inherited() || file_id(self.fd) != Some(self.file) {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        // SAFETY: the descriptor is open, and only `drop` may close it.
        Ok(unsafe { BorrowedFd::borrow_raw(self.fd) })
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            let mut private = private();
            private.remove(&(self.fd, self.file));
            if file_id(self.fd) == Some(self.file) {
                // SAFETY: we own the descriptor. The lock keeps a fork out until it is closed.
                unsafe { libc::close(self.fd) };
            }
        }
    }
}

/// A static of which a forked child gets a new default, leaving the parent's untouched.
#[derive(Debug)]
pub struct PerProcess<T> {
    /// Null, or a box that is never freed.
    current: AtomicPtr<(Origin, T)>,
    shared: PhantomData<T>,
}

impl<T: Default + Send + Sync> PerProcess<T> {
    /// A static with no value yet.
    #[expect(clippy::new_without_default, reason = "only a static is of use")]
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), shared: PhantomData }
    }

    /// This process's value.
    pub fn get(&'static self) -> &'static T {
        loop {
            // Acquire: pairs with the exchange that published the box.
            let current = self.current.load(Acquire);
            // SAFETY: the pointer is null or a box that is never freed.
            match unsafe { current.as_ref() } {
                Some((origin, value)) if !origin.is_inherited() => return value,
                _ => {}
            }
            let fresh = Box::into_raw(Box::new((Origin::here(), T::default())));
            // AcqRel: publishes the box. Relaxed on failure: the loop loads again.
            if self.current.compare_exchange(current, fresh, AcqRel, Relaxed).is_err() {
                // SAFETY: the box was never shared.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
