//! Bytes that are too many for a socket's record, passed as a descriptor.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{BorrowedFd, OwnedFd};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::fstat;
use nix::sys::uio::pread;

use crate::descriptor::above_standard;
use crate::segment::is_sealed;

/// A sealed memfd that holds the bytes.
pub fn write(bytes: &[u8]) -> io::Result<OwnedFd> {
    nearwire_numa::check_file_size(bytes.len())?;
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let mut file = File::from(above_standard(memfd_create(c"nearwire-note", flags)?)?);
    file.write_all(bytes)?;
    fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW))?;
    Ok(file.into())
}

/// Gives nothing for one that is too long, or for any other kind of file, whose reading might block.
pub fn read(fd: BorrowedFd<'_>, most_bytes: usize) -> Option<Vec<u8>> {
    let size_bytes = is_sealed(fd).ok()?.then(|| fstat(fd))?.ok()?.st_size as usize;
    let mut bytes = (size_bytes <= most_bytes).then(|| vec![0; size_bytes])?;
    (pread(fd, &mut bytes, 0) == Ok(size_bytes)).then_some(bytes)
}
