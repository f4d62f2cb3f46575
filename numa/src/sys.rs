//! The NUMA system calls, which `nix` lacks.

use std::ffi::{c_int, c_ulong};
use std::ops::Range;
use std::ptr;

use nix::errno::Errno;
use nix::unistd::{SysconfVar, sysconf};

use crate::{Error, Mapping, Result};

/// No kernel has more nodes: `CONFIG_NODES_SHIFT` is at most 10.
pub(crate) const MAX_NODES: u32 = 1024;

/// From `linux/mempolicy.h`.
const MPOL_F_MEMS_ALLOWED: c_ulong = 1 << 2;
/// From `asm-generic/mman-common.h`; `libc` has it for glibc only.
const MADV_COLLAPSE: c_int = 25;

type NodeMask = [c_ulong; (MAX_NODES / c_ulong::BITS) as usize];
/// The kernel takes one bit fewer than it is told.
const MASK_BITS: c_ulong = MAX_NODES as c_ulong + 1;

pub(crate) fn page_bytes() -> usize {
    let size = sysconf(SysconfVar::PAGE_SIZE).ok().flatten();
    size.expect("Linux always has a page size") as usize
}

/// Makes the mapped file prefer `node`. Fails with `EINVAL` unless the node exists, has memory and
/// is allowed.
pub(crate) fn prefer(mapping: &Mapping, node: u32) -> Result<()> {
    let mut mask = NodeMask::default();
    let Some(word) = mask.get_mut((node / c_ulong::BITS) as usize) else {
        return Err(Error::system("set a memory policy (mbind)", Errno::EINVAL));
    };
    *word = 1 << (node % c_ulong::BITS);
    mbind(mapping, libc::MPOL_PREFERRED, &mask)
}

/// Makes the mapped file take its pages from each allowed node in turn.
pub(crate) fn interleave(mapping: &Mapping) -> Result<()> {
    mbind(mapping, libc::MPOL_INTERLEAVE, &allowed_nodes()?)
}

/// Whether this thread may have memory on more than one node.
pub(crate) fn has_choice() -> bool {
    !allowed_nodes().is_ok_and(|mask| mask.iter().map(|word| word.count_ones()).sum::<u32>() == 1)
}

fn allowed_nodes() -> Result<NodeMask> {
    let mut mask = NodeMask::default();
    // SAFETY: the mask holds the bits that the kernel writes, and the other pointers may be null.
    let status = unsafe {
        libc::syscall(
            libc::SYS_get_mempolicy,
            ptr::null_mut::<c_int>(),
            mask.as_mut_ptr(),
            MASK_BITS,
            ptr::null::<u8>(),
            MPOL_F_MEMS_ALLOWED,
        )
    };
    Errno::result(status)
        .map_err(|errno| Error::system("list the allowed nodes (get_mempolicy)", errno))?;
    Ok(mask)
}

fn mbind(mapping: &Mapping, mode: c_int, mask: &NodeMask) -> Result<()> {
    // SAFETY: the mask holds the bits that the kernel reads, and a policy changes no contents.
    let status = unsafe {
        libc::syscall(
            libc::SYS_mbind,
            mapping.as_ptr(),
            mapping.len(),
            mode as c_ulong,
            mask.as_ptr(),
            MASK_BITS,
            0 as c_ulong,
        )
    };
    Errno::result(status).map_err(|errno| Error::system("set a memory policy (mbind)", errno))?;
    Ok(())
}

/// Calls `visit` with the node of each page that is mapped in. Given a `target`, first moves the
/// pages there, as far as they fit.
pub(crate) fn move_pages(
    mapping: &Mapping,
    target: Option<u32>,
    mut visit: impl FnMut(u32),
) -> Result<()> {
    /// Keeps the arrays within 64 KiB, and a gibibyte within 64 calls.
    const BATCH_PAGES: usize = 4096;

    let step = page_bytes();
    let used_bytes = mapping.used_bytes();
    for start in (0..used_bytes).step_by(BATCH_PAGES * step) {
        let offsets = (start..used_bytes).step_by(step).take(BATCH_PAGES);
        let pages: Vec<_> = offsets.map(|at| mapping.as_ptr().wrapping_add(at)).collect();
        let targets = target.map(|node| vec![node; pages.len()]);
        let mut answers: Vec<c_int> = vec![-1; pages.len()];
        // SAFETY: the three arrays are equally long, and moving a page changes no contents.
        let status = unsafe {
            libc::syscall(
                libc::SYS_move_pages,
                0 as c_ulong,
                pages.len(),
                pages.as_ptr(),
                targets.as_ref().map_or(ptr::null(), Vec::as_ptr),
                answers.as_mut_ptr(),
                0 as c_ulong,
            )
        };
        Errno::result(status).map_err(|errno| Error::system("locate pages (move_pages)", errno))?;
        // A negative answer is the errno of a page that is not mapped in.
        let nodes = answers.into_iter().filter_map(|node| node.try_into().ok());
        nodes.for_each(&mut visit);
    }
    Ok(())
}

/// Allocates the pages at these addresses, as a write to each would, but reports a lack of memory.
pub(crate) fn populate_for_writing(addresses: Range<usize>) -> nix::Result<()> {
    let start = ptr::without_provenance_mut(addresses.start);
    // SAFETY: it changes no contents, and fails for addresses that are not mapped.
    let status = unsafe { libc::madvise(start, addresses.len(), libc::MADV_POPULATE_WRITE) };
    Errno::result(status).map(drop)
}

/// Copies each whole, aligned run of pages into a huge page on the node that holds most of them.
pub(crate) fn collapse(mapping: &Mapping) -> nix::Result<()> {
    // SAFETY: the range is mapped, and collapsing changes no contents.
    let status = unsafe { libc::madvise(mapping.as_ptr().cast(), mapping.len(), MADV_COLLAPSE) };
    Errno::result(status).map(drop)
}

/// The node of the CPU that the caller is running on.
pub(crate) fn getcpu_node() -> u32 {
    let mut node = 0_u32;
    let null = ptr::null_mut::<u32>();
    // SAFETY: `node` is writable, and the other pointers may be null.
    unsafe { libc::syscall(libc::SYS_getcpu, null, &raw mut node, null) };
    node
}
