//! Keeping shared memory from the child of a `fork`.
//!
//! The parent goes on reusing that memory, and frees it when it is done. A child that kept it would read other data
//! than it was lent, could write into the parent's, and would hold it for as long as it lived. Yet the child may have
//! references to the memory and its descriptors. So both stay valid, and lead elsewhere: each mapping becomes private
//! zeros, and each descriptor a placeholder that cannot be read, written or mapped.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, Range};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::{
    Arc, Mutex, MutexGuard, Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak,
};

use memmap2::MmapRaw;
use nearwire_numa::Mapping;
use nix::sys::stat::fstat;

/// Held to write across each fork, and to read while [`WITHHELD`] or a mapping in it changes. Mapping and unmapping can
/// be slow, and so are not done under the mutex. Both locks are the standard library's, which a child can release.
static NO_FORK: RwLock<()> = RwLock::new(());

static WITHHELD: Mutex<Lists> = Mutex::new(Lists::new());

struct Lists {
    /// By the first address: the length, and the access.
    mappings: BTreeMap<usize, (usize, Access)>,
    /// An entry whose descriptor has been closed stays until its number is used again.
    descriptors: BTreeMap<RawFd, (Weak<OwnedFd>, Option<FileId>)>,
}

/// A file's device and inode.
type FileId = (libc::dev_t, libc::ino_t);

thread_local! {
    /// The lock that this thread holds while it forks. The cell has no destructor, so a thread can fork even while it
    /// exits.
    static FORKING: Cell<Option<ManuallyDrop<RwLockWriteGuard<'static, ()>>>> = const { Cell::new(None) };
}

impl Lists {
    const fn new() -> Self {
        Self { mappings: BTreeMap::new(), descriptors: BTreeMap::new() }
    }
}

/// Shares a descriptor of shared memory, which a forked child will not keep.
pub fn withhold(fd: OwnedFd) -> Arc<OwnedFd> {
    let _no_fork = keep_forks_out();
    let fd = Arc::new(fd);
    let entry = (Arc::downgrade(&fd), file_id(&fd));
    lists().descriptors.insert(fd.as_raw_fd(), entry);
    fd
}

/// Whether a mapping can be written.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Something that owns a range of addresses, and unmaps it when dropped.
pub(crate) trait Mapped {
    fn addresses(&self) -> Range<usize>;
}

impl Mapped for Mapping {
    fn addresses(&self) -> Range<usize> {
        self.reserved_addresses()
    }
}

impl Mapped for MmapRaw {
    fn addresses(&self) -> Range<usize> {
        self.as_ptr().addr()..self.as_ptr().addr() + self.len()
    }
}

/// A mapping in whose place a forked child has zeros.
#[derive(Debug)]
pub(crate) struct Withheld<M: Mapped>(ManuallyDrop<M>);

impl<M: Mapped> Withheld<M> {
    /// Runs `map`, and keeps forks out until the mapping is listed.
    pub(crate) fn new<E>(access: Access, map: impl FnOnce() -> Result<M, E>) -> Result<Self, E> {
        let _no_fork = keep_forks_out();
        let mapping = map()?;
        let addresses = mapping.addresses();
        lists().mappings.insert(addresses.start, (addresses.len(), access));
        Ok(Self(ManuallyDrop::new(mapping)))
    }
}

impl<M: Mapped> Deref for Withheld<M> {
    type Target = M;

    #[inline(always)]
    fn deref(&self) -> &M {
        &self.0
    }
}

impl<M: Mapped> Drop for Withheld<M> {
    fn drop(&mut self) {
        let _no_fork = keep_forks_out();
        lists().mappings.remove(&self.addresses().start);
        // SAFETY: nothing uses the field after this.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

/// Has each fork withhold the memory. The first use of any does this too, so call it only to have a handler of your own
/// run after it in the child.
pub fn install_fork_handlers() {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the handlers do not unwind, and the child's is async-signal-safe.
        let status =
            unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child)) };
        assert_eq!(status, 0, "out of memory");
    });
}

fn keep_forks_out() -> RwLockReadGuard<'static, ()> {
    install_fork_handlers();
    NO_FORK.read().unwrap_or_else(PoisonError::into_inner)
}

fn lists() -> MutexGuard<'static, Lists> {
    WITHHELD.lock().unwrap_or_else(PoisonError::into_inner)
}

fn file_id(fd: &OwnedFd) -> Option<FileId> {
    fstat(fd).ok().map(|status| (status.st_dev, status.st_ino))
}

extern "C" fn before_fork() {
    FORKING.set(Some(ManuallyDrop::new(NO_FORK.write().unwrap_or_else(PoisonError::into_inner))));
}

extern "C" fn after_fork() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    // The lists are never dropped, because freeing memory is not async-signal-safe.
    let inherited = ManuallyDrop::new(mem::replace(&mut *lists(), Lists::new()));
    for (&address, &(len, access)) in &inherited.mappings {
        replace_with_zeros(address, len, access);
    }
    let mut placeholder = None;
    for (fd, file) in inherited.descriptors.values() {
        // The reference is kept for good. A daemon closes all that it inherits and uses the numbers again, so dropping
        // an inherited handle must close nothing.
        let Some(fd) = fd.upgrade().map(ManuallyDrop::new) else { continue };
        // The parent too may have closed the descriptor and used its number again.
        if file_id(&fd) == *file {
            replace_with_placeholder(fd.as_raw_fd(), &mut placeholder);
        }
    }
    after_fork();
}

fn replace_with_zeros(address: usize, len: usize, access: Access) {
    let start = ptr::without_provenance_mut(address);
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let protection = match access {
        Access::Read => libc::PROT_READ,
        Access::Write => libc::PROT_READ | libc::PROT_WRITE,
    };
    // SAFETY: a live `Withheld` owns the range, which stays mapped. Zeros are valid for all that is lent from it.
    unsafe {
        if libc::mmap(start, len, protection, flags, -1, 0) == libc::MAP_FAILED {
            // At a limit on memory, a fault is better than a write into the parent's data.
            libc::mprotect(start, len, libc::PROT_NONE);
        }
    }
}

/// `placeholder` is the first descriptor that was replaced, of which the others become copies.
fn replace_with_placeholder(fd: RawFd, placeholder: &mut Option<RawFd>) {
    // SAFETY: the descriptor is ours, and the child has one thread, so no one sees it closed in between.
    unsafe {
        if let Some(first) = *placeholder {
            libc::dup3(first, fd, libc::O_CLOEXEC);
            return;
        }
        // Closing it first makes room, even at the limit on descriptors.
        libc::close(fd);
        let opened = libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC);
        if opened >= 0 && opened != fd {
            libc::dup3(opened, fd, libc::O_CLOEXEC);
            libc::close(opened);
        }
        *placeholder = (opened >= 0).then_some(fd);
    }
}
