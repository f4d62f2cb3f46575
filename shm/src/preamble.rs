//! The first two words of every segment. They stay where they are in all layout versions, so that
//! any two releases can tell each other apart.

use std::mem::offset_of;

use crate::atomic::Ordering::Relaxed;
use crate::{Corrupt, LAYOUT_VERSION, Segment};

#[repr(C)]
pub(crate) struct Preamble {
    magic: u64,
    version: u64,
}

const MAGIC: usize = offset_of!(Preamble, magic);
const VERSION: usize = offset_of!(Preamble, version);
const _: () = assert!(MAGIC == 0 && VERSION == 8 && size_of::<Preamble>() == 16);

// Relaxed throughout: the words are written once, before the system call that hands the segment
// to another process.
pub(crate) fn write(segment: &Segment, magic: [u8; 8]) {
    segment.word(MAGIC).store(u64::from_le_bytes(magic), Relaxed);
    segment.word(VERSION).store(LAYOUT_VERSION.into(), Relaxed);
}

pub(crate) fn check(segment: &Segment, magic: [u8; 8]) -> Result<(), Corrupt> {
    if segment.word(MAGIC).load(Relaxed) != u64::from_le_bytes(magic) {
        return Err(Corrupt::Preamble);
    }
    match segment.word(VERSION).load(Relaxed) {
        version if version == u64::from(LAYOUT_VERSION) => Ok(()),
        version => Err(Corrupt::Version(version)),
    }
}
