//! A page of words that tell one process that something has changed in the rendezvous.
//!
//! Only a change of a word's value means anything. Its owner polls the page with one load, and
//! another process can change it even while the owner is stopped, by way of `/proc`. A mapped file
//! in the rendezvous would do that too, but anyone who truncated it would raise SIGBUS.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use nearwire_numa::Placement;

use crate::descriptor::above_standard;
use crate::segment::is_sealed;
use crate::{Error, Segment, preamble};

const MAGIC: [u8; 8] = *b"nw-news\0";
const SEGMENT_BYTES: usize = 4096;

/// After the preamble: 16 bytes that tell this page from all others.
const TOKEN: usize = 16;
const FIRST_WORD: usize = 64;

/// How many words a page has.
pub const WORDS: usize = (SEGMENT_BYTES - FIRST_WORD) / 8;

/// The index of the word that [`News::sum_with_first`] adds to another.
pub const FIRST: usize = 0;

/// A process's own page.
#[derive(Debug)]
pub struct News {
    segment: Segment,
    fd: Arc<OwnedFd>,
}

impl News {
    /// Makes a page that others know by `token`.
    pub fn create(token: [u8; 16], placement: Placement) -> Result<Self, Error> {
        let (segment, fd) = Segment::create(c"nearwire-news", SEGMENT_BYTES, placement, false)?;
        preamble::write(&segment, MAGIC);
        for (at, &half) in token.as_chunks().0.iter().enumerate() {
            // Relaxed: others read it by a system call, after learning of the page by another.
            segment.word(TOKEN + 8 * at).store(u64::from_ne_bytes(half), Relaxed);
        }
        Ok(Self { segment, fd })
    }

    /// What [`tell`] needs to reach it: this process's id, and a descriptor's number.
    pub fn whereabouts(&self) -> (u32, u32) {
        (std::process::id(), self.fd.as_raw_fd() as u32)
    }

    /// The value of a word.
    #[inline(always)]
    pub fn word(&self, index: usize) -> u64 {
        // SAFETY: the offset is that of a word in the page.
        let word = unsafe { self.segment.word_unchecked(offset(index)) };
        // Acquire: what changed is looked at only after this.
        word.load(Acquire)
    }

    /// The sum of a word and the [first](FIRST), which changes when either does.
    #[inline(always)]
    pub fn sum_with_first(&self, index: usize) -> u64 {
        // SAFETY: both offsets are those of words in the page.
        let (word, first) = unsafe {
            (self.segment.word_unchecked(offset(index)), self.segment.word_unchecked(offset(FIRST)))
        };
        // Acquire: as in `word`.
        word.load(Acquire).wrapping_add(first.load(Acquire))
    }

    /// Changes a word.
    pub fn change(&self, index: usize) {
        // Release: pairs with `word`.
        self.segment.word(offset(index)).fetch_add(1, Release);
    }
}

#[inline(always)]
fn offset(index: usize) -> usize {
    FIRST_WORD + 8 * index.min(WORDS - 1)
}

/// Sets a word in another process's page to a value that it has never had. It fails if that process
/// is another user's, or in another PID namespace.
pub fn tell((pid, fd): (u32, u32), token: [u8; 16], index: usize, fresh: u64) -> io::Result<()> {
    // The numbers may stand for any file here, so it is not really opened until it looks right.
    let path = File::options()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(format!("/proc/{pid}/fd/{fd}"))?;
    let found = path.metadata()?;
    if found.is_file() && found.len() == SEGMENT_BYTES as u64 && found.nlink() == 0 {
        let page = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/thread-self/fd/{}", path.as_raw_fd()))
            .and_then(above_standard)?;
        let mut start = [0; TOKEN + 16];
        page.read_exact_at(&mut start, 0)?;
        if start[..8] == MAGIC
            && start[TOKEN..] == token
            && is_sealed(page.as_fd()).unwrap_or(false)
        {
            nearwire_numa::check_file_size(offset(index) + 8)?;
            return page.write_all_at(&fresh.to_ne_bytes(), offset(index) as u64);
        }
    }
    Err(io::ErrorKind::NotFound.into())
}
