//! A private copy of a blob whose file could shrink or change. Such a file must not be mapped: reading past its new end
//! would kill this process with `SIGBUS`, and a write would change bytes that have been lent.

use std::ops::Range;
use std::os::fd::BorrowedFd;

use nearwire_shm::LINE_BYTES;
use nix::errno::Errno;
use nix::sys::uio::pread;

use crate::{Error, Result, numa};

/// The buffer is filled in steps, so that a size that a peer made up touches no more memory than the file has.
const STEP_BYTES: usize = 1 << 20;

/// Only a larger copy is worth a look at how much memory this process may use.
const LARGE_BYTES: usize = 16 << 20;

pub(super) struct FileCopy {
    /// Where the copied range starts in the file.
    file_offset: usize,
    buffer: Vec<u8>,
    /// How many bytes at the start of `buffer` are unused, so that the copy is aligned to a line.
    padding: usize,
}

impl FileCopy {
    pub(super) fn read(fd: BorrowedFd<'_>, range: Range<usize>) -> Result<Self> {
        let size = range.len();
        let mut buffer = Vec::<u8>::new();
        // The allocator knows nothing of a cgroup's limit, and passing that kills.
        let is_too_large = size > LARGE_BYTES && size > numa::usable_memory_bytes();
        if is_too_large || buffer.try_reserve_exact(size + LINE_BYTES).is_err() {
            return Err(Error::blob(format!("there is no memory for a copy of its {size} bytes")));
        }
        let padding = buffer.as_ptr().addr().wrapping_neg() % LINE_BYTES;
        buffer.resize(padding, 0);
        let mut done = 0;
        while done < size {
            buffer.resize(padding + size.min(done + STEP_BYTES), 0);
            match pread(fd, &mut buffer[padding + done..], (range.start + done) as _) {
                Ok(0) => {
                    let problem = format!("its file has been cut to less than {} bytes", range.end);
                    return Err(Error::blob(problem));
                }
                Ok(count) => done += count,
                Err(Errno::EINTR) => {}
                Err(errno) => return Err(Error::system("reading a blob's file", errno)),
            }
        }
        Ok(Self { file_offset: range.start, buffer, padding })
    }

    /// The bytes at a range of the file, which must lie within the range that was copied.
    pub(super) fn bytes(&self, range: &Range<usize>) -> &[u8] {
        &self.buffer[self.padding + range.start - self.file_offset..][..range.len()]
    }
}
