//! A table of the latest message of each action. Its writer never waits, and its reader copies out and validates.
//!
//! # Who touches what
//!
//! The writer hands the segment out from its start, and takes nothing back. Each action has an **entry**, which says
//! which of its three **cells** holds its latest message. Every access is atomic.
//!
//! A message is written to another cell than the latest, and only then does the entry point there. So a writer that is
//! killed halfway leaves the message before whole. Each cell starts with a **state**: a sequence number, and whether the
//! cell is being written, ready or taken. The reader copies a cell out, and then checks that the state is what it was.
//! If the message has loans, the reader changes the state to taken in the same step. That settles who has the loans,
//! because the writer [revokes](Revoker::revoke) by the same step.
//!
//! A writer that is busy with one action could overtake each copy. A reader that has been overtaken therefore names
//! the cell in **`reading`**, and the writer keeps to the other two.
//!
//! The **log** has the actions of the last few messages, so the reader need not look at every entry. It does so only if
//! the log has been overwritten. Either way it gets a **round**: the actions that have changed, oldest first. Each then
//! gives what is its latest message when its turn comes, so a busy action neither starves others nor is starved.
//!
//! A reader with nothing to take sets **`attention`** to armed, fences and looks again. The writer fences after each
//! message and looks at `attention`. Whichever of them clears it sees to the reader's next look.

mod reader;
mod writer;

use std::mem::offset_of;

use crossbeam_utils::CachePadded;
pub use reader::{Found, Reader, Taken};
pub use writer::{Full, MessageId, Revoker, Writer};

use crate::atomic::Ordering::Relaxed;
use crate::preamble::Preamble;
use crate::{LINE_BYTES, Segment};

const MAGIC: [u8; 8] = *b"nw-table";

/// How many messages the log remembers.
const LOG_LENGTH: u64 = if cfg!(loom) { 2 } else { 1024 };

#[repr(C)]
struct Control {
    preamble: CachePadded<Preamble>,
    from_writer: CachePadded<FromWriter>,
    from_reader: CachePadded<FromReader>,
    /// The number of each message's action, at its sequence number modulo the length.
    log: [u64; LOG_LENGTH as usize],
}

#[repr(C)]
struct FromWriter {
    /// The last sequence number. Messages are numbered from 1.
    head: u64,
    /// How many entries there are.
    actions: u64,
    /// Where the first entry is.
    first_entry: u64,
    /// How many messages could not be written.
    refused: u64,
}

#[repr(C)]
struct FromReader {
    /// [`AWAKE`], [`ARMED`] or [`POLLING`].
    attention: u64,
    /// Where a cell is that the writer is asked to leave alone.
    reading: u64,
    /// Not zero once the reader has gone.
    closed: u64,
}

/// The start of an entry. Its action follows, as a text: a word for the length, and then the bytes.
#[repr(C)]
struct Entry {
    /// Where the cell with the latest message is.
    cell: u64,
    /// That message's sequence number, or zero.
    sequence: u64,
    next_entry: u64,
}

/// The start of a cell. The body follows.
#[repr(C)]
struct Cell {
    /// The sequence number, then two bits.
    state: u64,
    /// How many messages its action has had, with this one.
    count: u64,
    /// The writer's own note (high 32 bits), and the body's length.
    shape: u64,
    words: Words,
}

/// What the writer says of a message besides its note and its body.
pub type Words = [u64; 3];

const HEAD: usize = offset_of!(Control, from_writer) + offset_of!(FromWriter, head);
const ACTIONS: usize = offset_of!(Control, from_writer) + offset_of!(FromWriter, actions);
const FIRST_ENTRY: usize = offset_of!(Control, from_writer) + offset_of!(FromWriter, first_entry);
const REFUSED: usize = offset_of!(Control, from_writer) + offset_of!(FromWriter, refused);
const ATTENTION: usize = offset_of!(Control, from_reader) + offset_of!(FromReader, attention);
const READING: usize = offset_of!(Control, from_reader) + offset_of!(FromReader, reading);
const CLOSED: usize = offset_of!(Control, from_reader) + offset_of!(FromReader, closed);
const LOG: usize = offset_of!(Control, log);

/// The size of what comes before the entries and the cells.
pub const CONTROL_BYTES: usize = size_of::<Control>();

const LATEST_CELL: usize = offset_of!(Entry, cell);
const LATEST_SEQUENCE: usize = offset_of!(Entry, sequence);
const NEXT_ENTRY: usize = offset_of!(Entry, next_entry);
const ACTION: usize = size_of::<Entry>();

const COUNT: usize = offset_of!(Cell, count);
const SHAPE: usize = offset_of!(Cell, shape);
const WORDS: usize = offset_of!(Cell, words);
const BODY: usize = size_of::<Cell>();

const _: () = assert!(HEAD == 128 && ATTENTION == 256 && LOG == 384 && ACTION == 24 && BODY == 48);
const _: () = assert!(CONTROL_BYTES.is_multiple_of(LINE_BYTES));

/// The low two bits of a cell's state.
const WRITING: u64 = 0;
const READY: u64 = 1;
const TAKEN: u64 = 2;
/// Ready, and with loans.
const LENDING: u64 = 3;

/// The reader will look again, or has been told to.
const AWAKE: u64 = 0;
/// The reader must be told of the next message.
const ARMED: u64 = 1;
/// The reader has [promised to poll](Reader::promise_to_poll).
const POLLING: u64 = 2;

/// What both sides agree on, besides the segment's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// How many actions there may be.
    pub actions: usize,
    /// The largest body. It is a multiple of 8.
    pub body_bytes: usize,
}

/// Where the log has the action of a message.
#[inline(always)]
fn log_place(sequence: u64) -> usize {
    LOG + 8 * (sequence % LOG_LENGTH) as usize
}

/// Changes `attention` from armed to awake. Returns false if the other side has.
#[inline(always)]
fn disarm(segment: &Segment) -> bool {
    let attention = segment.word(ATTENTION);
    // Relaxed, both: the caller's fence orders the load, and the exchange has one winner.
    attention.load(Relaxed) == ARMED
        && attention.compare_exchange(ARMED, AWAKE, Relaxed, Relaxed).is_ok()
}
