//! Giving a memfd its pages: bind, allocate, prefault, verify.
//!
//! The order matters, because a policy governs only the pages allocated after it. The policy is
//! never `MPOL_BIND`, which answers a full node with the OOM killer: strict placement prefers the
//! node and then checks.

use std::io::IoSlice;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::uio::pwritev;

use crate::{Error, Mapping, Placement, Result, Topology};
use crate::{background, huge_page_bytes, pages, report, sys};

/// The machine's node, once it is known to have only one. That spares a container that refuses
/// `mbind` from reading sysfs for every segment.
static SOLE_NODE: AtomicU32 = AtomicU32::new(UNKNOWN);
const UNKNOWN: u32 = u32::MAX;

/// Allocates from `start` to the end of the part in use: through `fd`, or else through the mapping.
pub(crate) fn allocate(
    mapping: &Mapping,
    fd: Option<BorrowedFd<'_>>,
    start: usize,
    placement: Placement,
    huge_pages: bool,
) -> Result<()> {
    let strict = matches!(placement, Placement::Strict(_));
    let file = File { fd, address: mapping.as_ptr().addr() };
    let range = start..mapping.used_bytes();
    let target = match placement {
        Placement::Preferred(node) | Placement::Strict(node) => {
            fill_node(mapping, file, range, node, strict)?
        }
        Placement::Interleaved => {
            fill_interleaved(mapping, file, range, huge_pages)?;
            None
        }
    };
    mapping.populate()?;

    if let Some(node) = target {
        match settle(mapping, node) {
            Err(miss @ Error::Missed { .. }) if !strict => report::missed(mapping, node, &miss),
            outcome => outcome?,
        }
    }
    if huge_pages {
        match make_huge(mapping) {
            Err(error) if strict => return Err(error),
            Err(error) => report::small_pages(mapping, &error),
            Ok(()) => {}
        }
        // A collapse that failed halfway leaves pages unmapped, and any collapse reallocates them.
        mapping.populate()?;
        if let (true, Some(node)) = (strict, target) {
            verify(mapping, node)?;
        }
    }
    Ok(())
}

/// The ways to a memfd's pages.
#[derive(Clone, Copy)]
struct File<'a> {
    fd: Option<BorrowedFd<'a>>,
    /// Where it is mapped.
    address: usize,
}

/// Allocates on `node` or its substitute. Returns the node to verify, unless there is no need.
fn fill_node(
    mapping: &Mapping,
    file: File<'_>,
    range: Range<usize>,
    node: u32,
    strict: bool,
) -> Result<Option<u32>> {
    if sole_node() == Some(node) {
        return reserve(file, range).map(|()| None);
    }
    match sys::prefer(mapping, node) {
        // The kernel has just accepted that node, so if it allows only one, there is nothing to verify.
        Ok(()) => return reserve(file, range).map(|()| sys::has_choice().then_some(node)),
        Err(error) if error.is_refusal() || error.os_error() == Some(libc::EINVAL) => {}
        Err(error) => return Err(error),
    }

    let topology = read_topology()?;
    let node = match (topology.check_memory(node), topology.nearest_memory_node(node)) {
        (Ok(()), _) => node,
        (Err(cause), Some(nearest)) if !strict => {
            report::substituted(mapping, node, nearest, &cause);
            nearest
        }
        (Err(cause), _) => return Err(cause),
    };
    if sole_node() == Some(node) {
        return reserve(file, range).map(|()| None);
    }
    match reserve_on(mapping, file, &topology, node, vec![range.clone()]) {
        Err(cause @ Error::Unreachable { .. }) if !strict => {
            report::missed(mapping, node, &cause);
            reserve(file, range).map(|()| None)
        }
        outcome => outcome.map(|()| Some(node)),
    }
}

fn fill_interleaved(
    mapping: &Mapping,
    file: File<'_>,
    range: Range<usize>,
    huge_pages: bool,
) -> Result<()> {
    /// Bounds the system calls made for one node when the kernel is not doing the interleaving.
    const STRIPES_PER_NODE: usize = 256;

    let (len, end) = (range.len(), range.end);
    if sole_node().is_some() {
        return reserve(file, range);
    }
    // A huge page goes where most of its small pages were, so the kernel's page-by-page interleaving
    // would collapse onto a single node.
    let huge_pages = huge_pages && len >= huge_page_bytes();
    if !huge_pages {
        match sys::interleave(mapping) {
            Err(error) if error.is_refusal() => {}
            outcome => return outcome.and_then(|()| reserve(file, range)),
        }
    }

    let topology = read_topology()?;
    let nodes = topology.allowed_memory_nodes();
    let unit = if huge_pages { huge_page_bytes() } else { sys::page_bytes() };
    for (turn, &node) in nodes.iter().enumerate() {
        let stripe = len.div_ceil(nodes.len() * STRIPES_PER_NODE).next_multiple_of(unit);
        let starts = (range.start + turn * stripe..end).step_by(nodes.len() * stripe);
        let stripes = starts.map(|start| start..end.min(start + stripe)).collect();
        match reserve_on(mapping, file, &topology, node, stripes) {
            Err(cause @ Error::Unreachable { .. }) => report::missed(mapping, node, &cause),
            outcome => outcome?,
        }
    }
    // This allocates only the stripes of nodes that could not be reached.
    reserve(file, range)
}

/// Allocates `ranges` on `node`: by policy, or failing that from a thread that runs there.
fn reserve_on(
    mapping: &Mapping,
    file: File<'_>,
    topology: &Topology,
    node: u32,
    ranges: Vec<Range<usize>>,
) -> Result<()> {
    let reserve_all =
        |file: File<'_>| ranges.into_iter().try_for_each(|range| reserve(file, range));
    match sys::prefer(mapping, node) {
        Err(error) if error.is_refusal() => {}
        outcome => return outcome.and_then(|()| reserve_all(file)),
    }
    let fd = file.fd.map(|fd| fd.try_clone_to_owned()).transpose();
    let (fd, address) =
        (fd.map_err(|cause| Error::system("duplicate a memfd", cause))?, file.address);
    let work = move || reserve_all(File { fd: fd.as_ref().map(AsFd::as_fd), address });
    background::run_on(topology.node(node)?.cpus(), work)?
        .unwrap_or(Err(Error::Unreachable { node }))
}

/// Allocates the pages of `range`. Unlike a page fault, this can report a lack of memory.
fn reserve(file: File<'_>, mut range: Range<usize>) -> Result<()> {
    let Some(fd) = file.fd else {
        return sys::populate_for_writing(file.address + range.start..file.address + range.end)
            // The kernel says EFAULT where a write would have raised SIGBUS.
            .map_err(|errno| if errno == Errno::EFAULT { Errno::ENOMEM } else { errno })
            .map_err(|errno| Error::system("allocate shared memory", errno));
    };
    // A small one that is written has been cleared too, and can then be mapped in one sweep.
    static ZEROS: [u8; 4096] = [0; _];
    let pieces = [IoSlice::new(&ZEROS); 64];
    if let Some(pieces) = pieces.get(..range.len() / ZEROS.len()).filter(|it| !it.is_empty()) {
        range.start += pwritev(fd, pieces, range.start as _).unwrap_or(0);
    }
    let mut step = range.len();
    while !range.is_empty() {
        let len = step.min(range.len());
        match fallocate(fd, FallocateFlags::FALLOC_FL_KEEP_SIZE, range.start as _, len as _) {
            Ok(()) => range.start += len,
            // A signal undoes the whole call, so under a fast timer only a shorter one ever ends.
            Err(Errno::EINTR) => step = (step / 2).max(sys::page_bytes()),
            Err(errno) => return Err(Error::system("allocate shared memory", errno)),
        }
    }
    Ok(())
}

/// Checks that every page is on `node`, after one attempt to move any that are not.
///
/// A preference gives way as soon as the node is short of free pages, even if it is full of file
/// cache. Moving reclaims cache, and fails rather than call the OOM killer.
fn settle(mapping: &Mapping, node: u32) -> Result<()> {
    match verify(mapping, node) {
        Err(Error::Missed { .. }) => {
            // Whatever stops the move, the count that follows is the answer.
            let _ = sys::move_pages(mapping, Some(node), |_| {});
            verify(mapping, node)
        }
        outcome => outcome,
    }
}

fn verify(mapping: &Mapping, node: u32) -> Result<()> {
    let placed_bytes = pages::locate(mapping)?.get(&node).copied().unwrap_or(0);
    let total_bytes = mapping.used_bytes().next_multiple_of(sys::page_bytes()) as u64;
    if placed_bytes < total_bytes {
        return Err(Error::Missed { node, placed_bytes, total_bytes });
    }
    Ok(())
}

/// Turns a populated mapping into huge pages, all but a shorter tail.
pub(crate) fn make_huge(mapping: &Mapping) -> Result<()> {
    /// `EAGAIN` means that the kernel had a page locked or on a list just then.
    const ATTEMPTS: usize = 4;

    if mapping.len() < huge_page_bytes() {
        return Err(Error::TooSmallForHugePages { len_bytes: mapping.len() as u64 });
    }
    (0..ATTEMPTS)
        .map(|_| sys::collapse(mapping))
        .find(|answer| *answer != Err(Errno::EAGAIN))
        .unwrap_or(Err(Errno::EAGAIN))
        .map_err(|errno| Error::NoHugePages { cause: errno.into() })
}

fn sole_node() -> Option<u32> {
    // Relaxed: the id is all that is shared, and missing it costs only a second look at sysfs.
    Some(SOLE_NODE.load(Relaxed)).filter(|&node| node != UNKNOWN)
}

fn read_topology() -> Result<Topology> {
    let topology = Topology::read()?;
    if let [node] = topology.nodes() {
        // Relaxed: every thread stores the same id, and it publishes nothing else.
        SOLE_NODE.store(node.id(), Relaxed);
    }
    Ok(topology)
}
