//! A ring of variable-length records from one [`Writer`] to one [`Reader`].
//!
//! # Who touches what
//!
//! A *position* counts the bytes that have passed since the ring was made. The bytes from the
//! reader's position up to the writer's are the reader's to read; all others are the writer's to
//! write. Each control word has one side that writes it. Either side checks what it loads, and
//! takes offsets only from its own private state.
//!
//! Two release/acquire pairs hand the bytes over:
//!
//! 1. The writer fills a record, then stores its **commit word** (release). The reader loads that
//!    word (acquire), then reads the record. The word shares a line with the record, so a small
//!    message costs one line transfer.
//! 2. The reader is done with a record, then stores **`read`** (release). The writer loads `read`
//!    (acquire) when it runs out of known room, then reuses the bytes.
//!
//! A commit word holds a stamp made from the record's position, so a header from an earlier lap
//! never passes for a new one. Old *payload* bytes could. So before each commit the writer looks
//! at the word that the reader will poll next, and zeroes it if it bears the next stamp. Pair 1
//! publishes that too.
//!
//! # Going quiet
//!
//! A reader that stops polling stores a new `quiet` word, fences, and looks once more. A writer
//! commits, fences, and loads `quiet`. Sequentially consistent fences have one order, so either
//! the reader sees the record, or the writer sees the word and rings the doorbell. A writer that
//! sleeps for room does the same with `wanted` and `read`.
//!
//! That fence is a third of a stream's cost, so a reader that never sleeps may
//! [waive it](Reader::promise_to_poll).

#[cfg(not(loom))]
mod gauge;
mod reader;
mod writer;

use std::mem::offset_of;

use crossbeam_utils::CachePadded;

#[cfg(not(loom))]
pub use gauge::{Gauge, Reading};
pub use reader::{Probe, Reader};
pub use writer::{Reservation, Writer};

use crate::LINE_BYTES;
use crate::preamble::Preamble;

const MAGIC: [u8; 8] = *b"nw-ring\0";

/// The start of a ring's segment. Words that change at different times lie in different lines.
#[repr(C)]
struct Control {
    preamble: CachePadded<Preamble>,
    /// The writer's position. The reader loads it only to tell an empty ring from a damaged one.
    /// Then come the writer's counters and the high mark, which only a gauge reads.
    written: CachePadded<[u64; 6]>,
    /// The reader's position, then its counts of finished, missed and copied messages.
    read: CachePadded<[u64; 4]>,
    /// From the reader: how often it has stopped polling (high 48 bits), and its doorbell bit.
    quiet: CachePadded<u64>,
    /// From the writer: the read position at which it wants to be woken.
    wanted: CachePadded<u64>,
}

const WRITTEN: usize = offset_of!(Control, written);
const SENT: usize = WRITTEN + 8;
const BYTES: usize = WRITTEN + 16;
const READ: usize = offset_of!(Control, read);
const FINISHED: usize = READ + 8;
const QUIET: usize = offset_of!(Control, quiet);
const WANTED: usize = offset_of!(Control, wanted);

/// The `quiet` word of a reader that has waived the fence. No count of its stops is zero.
const POLLING: u64 = 1;

/// The bytes of a ring's segment that come before its records.
pub const CONTROL_BYTES: usize = size_of::<Control>();

/// The start of a record, which is the start of a line.
#[repr(C)]
struct Head {
    /// The stamp (high 32 bits) and the payload's length.
    commit: u64,
    /// From the low end: the gap before the payload (16 bits), the kind (16), the action (32).
    shape: u64,
    flag: u64,
    /// Written and read only if the action's definition says so.
    tag: u64,
}

const SHAPE: usize = offset_of!(Head, shape);
const FLAG: usize = offset_of!(Head, flag);
const TAG: usize = offset_of!(Head, tag);
const HEAD_BYTES: usize = size_of::<Head>();

/// The gap after the head that starts a payload on a line. The only other gap is zero.
const GAP_BYTES: usize = LINE_BYTES - HEAD_BYTES;

const _: () = {
    assert!(GAP_BYTES.is_power_of_two());
    assert!(WRITTEN == 128 && READ == 256 && QUIET == 384 && WANTED == 512 && CONTROL_BYTES == 640);
    assert!(
        offset_of!(Head, commit) == 0 && SHAPE == 8 && FLAG == 16 && TAG == 24 && HEAD_BYTES == 32
    );
};

/// The largest segment for a ring: any length in it fits a commit word.
pub const MAX_SEGMENT_BYTES: usize = 1 << 30;

/// The kind of the record that fills the ring's end when the next would not fit there.
const PADDING: u16 = 3;

/// What a record is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u16)]
pub enum Kind {
    /// A message.
    #[default]
    Message = 1,
    /// From here on, the header's action number stands for the payload's text.
    Action = 2,
    /// A message whose payload is followed by the handles of blobs.
    Parcel = 4,
    /// A message that did not fit: the record's one blob holds it, as a parcel would.
    Spill = 5,
    /// The [lossy](crate::lossy) ring behind this one has news.
    Token = 6,
}

/// What a record says besides its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// What the record is for.
    pub kind: Kind,
    /// The number of an action.
    pub action: u32,
    /// The user's integer.
    pub flag: i64,
}

/// The largest payload for a ring in a segment of this size. Its record takes half the ring, so it
/// fits an empty ring wherever the last record ended.
pub const fn max_payload_bytes(segment_bytes: usize) -> usize {
    (segment_bytes - CONTROL_BYTES) / 2 / LINE_BYTES * LINE_BYTES - HEAD_BYTES
}

/// The writer and the reader rely on this for every offset that they form.
fn assert_fits(segment_bytes: usize) {
    assert!((CONTROL_BYTES + 2 * LINE_BYTES..=MAX_SEGMENT_BYTES).contains(&segment_bytes));
    assert!(segment_bytes.is_multiple_of(LINE_BYTES));
}

#[inline]
const fn whole_lines(bytes: usize) -> usize {
    (bytes + (LINE_BYTES - 1)) & !(LINE_BYTES - 1)
}

/// The stamp for a record at `position`. It is never zero, so fresh memory holds no record.
#[inline]
const fn stamp(position: u64) -> u32 {
    (position / LINE_BYTES as u64) as u32 | 1 << 31
}

#[inline]
const fn bears_stamp(word: u64, position: u64) -> bool {
    (word >> 32) as u32 == stamp(position)
}
