//! A ring of variable-length records from one [`Writer`] to one [`Reader`].
//!
//! # Who touches what
//!
//! A *position* counts the bytes that have passed since the ring was made. The bytes from the
//! reader's position up to the writer's are the reader's to read; all others are the writer's to
//! write. Each control word has one side that writes it. Either side checks what it loads before it
//! forms an offset from it.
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
//! That fence is much of a stream's cost, so a reader that is busy may
//! [waive it](Reader::promise_to_poll).
//!
//! # Growing
//!
//! A ring's segment has its full size from the start, but only its first page is allocated. A **jump** is a record
//! that says where the next one is. The writer jumps back to the start at the end of what it has
//! allocated, and forward to new memory when the reader is in its way. `space.rs` has the rules.

mod chunks;
#[cfg(not(loom))]
mod gauge;
mod quota;
mod reader;
mod reservation;
pub mod shared;
mod space;
mod text;
mod work;
mod writer;

use std::mem::offset_of;

use crossbeam_utils::CachePadded;

pub use chunks::copy_payload;
#[cfg(not(loom))]
pub use gauge::{Gauge, Probe, Reading};
pub use quota::Quota;
pub use reader::Reader;
pub use reservation::{Place, Reservation};
pub use text::{Packed, Spelling};
pub use work::Finisher;
pub use writer::Writer;

use crate::atomic::AtomicU64;
use crate::preamble::Preamble;
use crate::{LINE_BYTES, Segment};

const MAGIC: [u8; 8] = *b"nw-ring\0";

/// The start of a ring's segment. Words that change at different times lie in different lines.
#[repr(C)]
struct Control {
    preamble: CachePadded<Preamble>,
    /// The writer's position. The reader loads it to see how far behind it is, and to tell an empty ring from a
    /// damaged one.
    /// Then come how much it has allocated, and the counters, which only a gauge and a probe read.
    written: CachePadded<[u64; 13]>,
    /// The reader's position here and in the shared ring, then its counts of finished, missed, copied, released
    /// and received messages.
    read: CachePadded<[u64; 7]>,
    /// From the reader: how often it has stopped polling (high 48 bits), and its doorbell bit.
    quiet: CachePadded<u64>,
    /// From the writer: the read position at which it wants to be woken, perhaps with [`IN_SHARED`]. Or else a count
    /// of finished messages, with [`IS_COUNT`].
    wanted: CachePadded<u64>,
}

const WRITTEN: usize = offset_of!(Control, written);
const SENT: usize = WRITTEN + 8;
const BYTES: usize = WRITTEN + 16;
const ALLOCATED: usize = WRITTEN + 24;
/// The shared ring's [`SENT`] and [`BYTES`] when this ring's reader first joined it, and when it left for good.
const SHARED_FROM: usize = WRITTEN + 32;
const SHARED_UNTIL: usize = WRITTEN + 48;
/// The position in the shared ring past which nothing is for this ring's reader.
const SHARED_END: usize = WRITTEN + 88;
const READ: usize = offset_of!(Control, read);
const SHARED_READ: usize = READ + 8;
const FINISHED: usize = READ + 16;
const RELEASED: usize = READ + 40;
const RECEIVED: usize = READ + 48;
const QUIET: usize = offset_of!(Control, quiet);
const WANTED: usize = offset_of!(Control, wanted);

/// The `quiet` word of a reader that has waived the fence. No count of its stops is zero.
const POLLING: u64 = 1;

/// In `wanted`: the position is one in the shared ring.
const IN_SHARED: u64 = 1;

/// In `wanted`: the bits from `COUNT_SHIFT` up are a count of finished messages. A position is whole lines, and so never
/// has this bit.
const IS_COUNT: u64 = 2;
const COUNT_SHIFT: u32 = 2;

/// The bytes of a ring's segment that come before its records.
pub const CONTROL_BYTES: usize = size_of::<Control>();

/// The start of a record, which is the start of a line.
#[repr(C)]
struct Head {
    /// The payload's length (high 32 bits) and the stamp.
    commit: u64,
    flag: u64,
    /// A [`Shape`], and then the start of the action, if the record spells that out.
    shape: u64,
    /// More of that action. Or else a tag, if the label's definition says so.
    tag: u64,
}

const FLAG: usize = offset_of!(Head, flag);
const SHAPE: usize = offset_of!(Head, shape);
const TEXT: usize = SHAPE + size_of::<Shape>();
const TAG: usize = offset_of!(Head, tag);
const HEAD_BYTES: usize = size_of::<Head>();

/// A payload starts on a multiple of this.
const HALF_LINE_BYTES: usize = LINE_BYTES / 2;

const _: () = {
    assert!(cfg!(target_endian = "little"), "a shape must be the first bytes of its word");
    assert!(WRITTEN == 128 && READ == 256 && QUIET == 384 && WANTED == 512 && CONTROL_BYTES == 640);
    assert!(offset_of!(Head, commit) == 0 && FLAG == 8 && SHAPE == 16 && TEXT == 20 && TAG == 24);
    assert!(HEAD_BYTES == HALF_LINE_BYTES);
};

/// The longest action that a record can spell out.
pub const MAX_ACTION_BYTES: usize = u8::MAX as usize;

/// The longest that takes no room beyond the record's head.
pub const SHORT_ACTION_BYTES: usize = text::SHORT_BYTES;

/// How many labels a record can tell apart.
pub const LABELS: usize = 1 << 14;

/// The room that a postmark adds to a record. It is two words, but a payload starts on half a line.
pub const POSTMARK_BYTES: usize = HALF_LINE_BYTES;

/// What a record may say besides its header, which most do not. The ring only carries it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addition {
    /// A small number, which takes no room.
    Skip(u64),
    /// Two words, which lie just before the payload.
    Postmark([u64; 2]),
}

/// Whether the head of a record with this label has the bits for this [skip](Reservation::set_skip).
#[inline(always)]
pub const fn can_skip(label: u16, skip: u64) -> bool {
    label < 1 << Shape::SHORT_LABEL_BITS && skip < 1 << Shape::SKIP_BITS
}

/// From the low end: the action's length (8 bits), the kind (8), the label (14), an unused bit, and whether half a
/// line is left free before the payload.
///
/// The kind's bits 4 and 5 say that the record has an [`Addition`], and so keep it off the reader's quickest path. With
/// a skip, the 17 bits after those are the label (5) and the skip (12).
#[derive(Clone, Copy, Debug, Default)]
struct Shape(u32);

impl Shape {
    const GAP_SHIFT: u32 = 31 - HALF_LINE_BYTES.ilog2();
    const HAS_POSTMARK: u32 = 1 << 12;
    const HAS_SKIP: u32 = 1 << 13;
    const SHORT_LABEL_SHIFT: u32 = 14;
    const SHORT_LABEL_BITS: u32 = 5;
    const SKIP_SHIFT: u32 = Self::SHORT_LABEL_SHIFT + Self::SHORT_LABEL_BITS;
    const SKIP_BITS: u32 = 12;
    /// The bits that a skip shares with the label.
    const LABEL_AND_SKIP: u32 = (1 << 31) - (1 << Self::SHORT_LABEL_SHIFT);

    /// The gap is zero or half a line.
    #[inline(always)]
    fn new(action_bytes: u8, kind: u8, label: u16, gap_bytes: usize) -> Self {
        let low = u32::from(action_bytes) | u32::from(kind) << 8;
        let label = u32::from(label) % LABELS as u32;
        Self(low | label << 16 | (gap_bytes as u32) << Self::GAP_SHIFT)
    }

    #[inline(always)]
    fn action_bytes(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    fn kind(self) -> u8 {
        (self.0 >> 8) as u8
    }

    #[inline(always)]
    fn has(self, bits: u32) -> bool {
        self.0 & bits != 0
    }

    /// The label and the skip [fit](can_skip).
    #[inline(always)]
    fn with_skip(self, skip: u32) -> Self {
        let bits = u32::from(self.label()) << Self::SHORT_LABEL_SHIFT | skip << Self::SKIP_SHIFT;
        Self(self.0 & !Self::LABEL_AND_SKIP | bits & Self::LABEL_AND_SKIP | Self::HAS_SKIP)
    }

    /// The shape that its record would have with no addition, and its skip.
    #[inline(always)]
    fn split_off_addition(self) -> (Self, u16) {
        let rest = self.0 & !(Self::HAS_POSTMARK | Self::HAS_SKIP);
        if !self.has(Self::HAS_SKIP) {
            return (Self(rest), 0);
        }
        let label = (rest >> Self::SHORT_LABEL_SHIFT) % (1 << Self::SHORT_LABEL_BITS);
        let skip = (rest >> Self::SKIP_SHIFT) % (1 << Self::SKIP_BITS);
        (Self(rest & !Self::LABEL_AND_SKIP | label << 16), skip as u16)
    }

    /// Whether it is that of a [`Kind::Message`] with a short action or none.
    #[inline(always)]
    fn is_short_message(self) -> bool {
        const { assert!(Kind::Message as u8 == 0) };
        self.0 as u16 <= SHORT_ACTION_BYTES as u16
    }

    #[inline(always)]
    fn label(self) -> u16 {
        (self.0 >> 16) as u16 % LABELS as u16
    }

    #[inline(always)]
    fn gap_bytes(self) -> usize {
        (self.0 >> Self::GAP_SHIFT) as usize & HALF_LINE_BYTES
    }
}

/// Where a payload can start after an action of this length.
#[inline(always)]
const fn action_end(action_bytes: usize) -> usize {
    (TEXT + action_bytes + (HALF_LINE_BYTES - 1)) & !(HALF_LINE_BYTES - 1)
}

/// The room that a payload takes together with an action that is spelt out. Each function that asks for room takes it
/// in place of the payload's size.
#[inline(always)]
pub const fn room_bytes(action: &str, payload_bytes: usize) -> usize {
    if action.len() <= SHORT_ACTION_BYTES {
        payload_bytes
    } else {
        payload_bytes.saturating_add(action_end(action.len()) - HEAD_BYTES)
    }
}

/// The largest segment for a ring: any length in it fits a commit word.
pub const MAX_SEGMENT_BYTES: usize = 1 << 30;

/// The kinds of the records that say where the next one is. They take a line each, and no reader shows them.
///
/// The next is at the offset that stands in place of the tag.
const JUMP: u8 = 3;
/// The next is in the shared ring, at the offset in place of the tag and the position in place of the flag.
const JOIN: u8 = 7;
/// In a shared ring: the next is in the reader's own.
const LEAVE: u8 = 8;

/// The most room that a writer keeps after a record: for a `LEAVE` and a `JUMP`.
const SPARE_BYTES: usize = 2 * LINE_BYTES;

/// What a record is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// A message.
    #[default]
    Message = 0,
    /// From here on, the header's label stands for what the payload says.
    Definition = 2,
    /// A message whose payload is followed by the handles of blobs.
    Attachments = 4,
    /// A message that did not fit: the record's one blob holds it, as a record with attachments would.
    Spill = 5,
    /// The [lossy](crate::lossy) ring behind this one has news.
    Token = 6,
    /// A part of the description of a type, which later records name.
    Description = 12,
}

/// What a record says besides its payload and the text of its action.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// What the record is for.
    pub kind: Kind,
    /// The number, below [`LABELS`], that stands for what goes with its action, and for the action itself unless
    /// the record spells that out.
    pub label: u16,
    /// The user's integer.
    pub flag: i64,
}

/// The largest payload for a ring in a segment of this size. Its record takes just under half the ring, so it
/// fits an empty ring wherever the last record ended.
pub const fn max_payload_bytes(segment_bytes: usize) -> usize {
    (segment_bytes - CONTROL_BYTES - SPARE_BYTES - 1) / 2 / LINE_BYTES * LINE_BYTES - HEAD_BYTES
}

/// The largest payload that leaves room for a postmark.
pub const fn max_postmarked_bytes(segment_bytes: usize) -> usize {
    max_payload_bytes(segment_bytes) - POSTMARK_BYTES
}

/// The writer and the reader rely on this for every offset that they form.
fn assert_fits(segment_bytes: usize) {
    let least_bytes = CONTROL_BYTES + SPARE_BYTES + 3 * LINE_BYTES;
    assert!((least_bytes..=MAX_SEGMENT_BYTES).contains(&segment_bytes));
    assert!(segment_bytes.is_multiple_of(LINE_BYTES));
}

/// A control word.
///
/// # Safety
///
/// The segment has passed [`assert_fits`].
#[inline(always)]
unsafe fn control<const OFFSET: usize>(segment: &Segment) -> &AtomicU64 {
    const { assert!(OFFSET.is_multiple_of(8) && OFFSET < CONTROL_BYTES) };
    // SAFETY: such a segment holds the control words.
    unsafe { segment.word_unchecked(OFFSET) }
}

#[inline]
const fn whole_lines(bytes: usize) -> usize {
    (bytes + (LINE_BYTES - 1)) & !(LINE_BYTES - 1)
}

/// The stamp for a record at `position`. A position is whole lines, so the stamp is never zero, and fresh memory
/// holds no record.
#[inline]
const fn stamp(position: u64) -> u32 {
    (position as u32).wrapping_add(1)
}

#[inline]
const fn bears_stamp(word: u64, position: u64) -> bool {
    word as u32 == stamp(position)
}
