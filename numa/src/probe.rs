//! What the kernel permits this process, found by trying on scratch memory.
//!
//! Each error says why not, and what to do.

use std::fs::File;
use std::os::fd::AsFd;

use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::{Error, Mapping, Result, allocate, check_file_size, huge_page_bytes, sys};

/// Whether `mbind` works. Without it, pages are placed by a thread that runs on their node.
pub fn mbind() -> Result<()> {
    sys::interleave(&scratch(sys::page_bytes())?)
}

/// Whether `move_pages` works. Without it, placement is read from `/proc/self/numa_maps`, which is
/// slower in a large process.
pub fn move_pages() -> Result<()> {
    sys::move_pages(&scratch(sys::page_bytes())?, None, |_| {})
}

/// Whether shared memory can have a huge page just now.
pub fn huge_pages() -> Result<()> {
    let mapping = scratch(huge_page_bytes())?;
    mapping.populate()?;
    allocate::make_huge(&mapping)
}

fn scratch(len: usize) -> Result<Mapping> {
    let fd = memfd_create("nearwire-probe", MFdFlags::MFD_CLOEXEC);
    let file = File::from(fd.map_err(|errno| Error::system("create a memfd", errno))?);
    let sized = check_file_size(len).and_then(|()| file.set_len(len as u64));
    sized.map_err(|cause| Error::system("size a memfd", cause))?;
    Mapping::new(file.as_fd(), len)
}
