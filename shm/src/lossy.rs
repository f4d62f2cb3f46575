//! A ring whose writer never waits: it overwrites, and the reader copies out and validates.
//!
//! # Who touches what
//!
//! Messages are numbered from 1, and take the slots in turn. Each slot starts with a **state**: a
//! sequence number, and whether it is being written, ready or taken. Every access is atomic.
//!
//! The writer marks a slot, fills it, and makes it ready. The reader copies it out, and then changes
//! the state from ready to taken in one step. That succeeds only if no write has begun meanwhile, so
//! it proves the copy whole. It also settles who has the message's loans, because the writer
//! [revokes](Writer::revoke) by the same step.
//!
//! A reader with nothing to take sets **`armed`**, fences and looks again. The writer fences after
//! each message and looks at `armed`. Whichever of them clears it sees to the reader's next look.

use std::mem::offset_of;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::atomic::fence;
use crate::preamble::{self, Preamble};
use crate::{Corrupt, LINE_BYTES, Segment};

const MAGIC: [u8; 8] = *b"nw-lossy";

#[repr(C)]
struct Control {
    preamble: CachePadded<Preamble>,
    /// From the writer: the last sequence number.
    head: CachePadded<u64>,
    armed: CachePadded<u64>,
}

/// The start of a slot. The body follows.
#[repr(C)]
struct Head {
    /// The sequence number, then two bits.
    state: u64,
    flag: u64,
    /// The writer's own word (high 32 bits), and the body's length.
    shape: u64,
}

const HEAD: usize = offset_of!(Control, head);
const ARMED: usize = offset_of!(Control, armed);
const SLOTS: usize = size_of::<Control>();
const FLAG: usize = offset_of!(Head, flag);
const SHAPE: usize = offset_of!(Head, shape);
const BODY: usize = size_of::<Head>();
const _: () =
    assert!(HEAD == 128 && ARMED == 256 && SLOTS == 384 && FLAG == 8 && SHAPE == 16 && BODY == 24);

const WRITING: u64 = 0;
const READY: u64 = 1;
const TAKEN: u64 = 2;

/// Slots beyond the depth, so that a copy usually ends before its slot is written again.
const SPARE_SLOTS: usize = if cfg!(loom) { 0 } else { 3 };

/// What both sides agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    depth: usize,
    slot_bytes: usize,
}

impl Layout {
    /// For the last `depth` messages, in about `total_bytes`, with bodies of `least_body_bytes`.
    ///
    /// # Panics
    ///
    /// If `depth` is zero.
    pub fn new(depth: usize, total_bytes: usize, least_body_bytes: usize) -> Self {
        assert!(depth > 0);
        let share_bytes = total_bytes / (depth + SPARE_SLOTS) / LINE_BYTES * LINE_BYTES;
        Self {
            depth,
            slot_bytes: share_bytes.max((BODY + least_body_bytes).next_multiple_of(LINE_BYTES)),
        }
    }

    /// How many of the latest messages are kept.
    pub fn depth(self) -> u64 {
        self.depth as u64
    }

    /// The size of the segment.
    pub fn segment_bytes(self) -> usize {
        SLOTS + (self.depth + SPARE_SLOTS) * self.slot_bytes
    }

    /// The largest body.
    pub fn max_body_bytes(self) -> usize {
        self.slot_bytes - BODY
    }

    fn slot(self, sequence: u64) -> usize {
        SLOTS + (sequence % (self.depth + SPARE_SLOTS) as u64) as usize * self.slot_bytes
    }
}

/// Changes a message from ready to taken. Only one such call can succeed.
fn take(segment: &Segment, slot: usize, sequence: u64) -> bool {
    // Relaxed: there is one winner in any order, and the fences around the copy do the rest.
    segment
        .word(slot)
        .compare_exchange(sequence << 2 | READY, sequence << 2 | TAKEN, Relaxed, Relaxed)
        .is_ok()
}

/// Clears `armed`. Returns false if the other side has.
fn disarm(segment: &Segment) -> bool {
    // Relaxed, both: the caller's fence orders the load, and a swap has one winner.
    segment.word(ARMED).load(Relaxed) != 0 && segment.word(ARMED).swap(0, Relaxed) != 0
}

/// The writing end of a lossy ring.
#[derive(Debug)]
pub struct Writer {
    segment: Arc<Segment>,
    layout: Layout,
    sequence: u64,
}

impl Writer {
    /// Lays a ring out in a fresh segment of the layout's size or more.
    pub fn create(segment: Segment, layout: Layout) -> Self {
        preamble::write(&segment, MAGIC);
        // Relaxed: the system call that hands the segment over comes after it.
        segment.word(ARMED).store(1, Relaxed);
        Self { segment: Arc::new(segment), layout, sequence: 0 }
    }

    /// What it was made with.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The number of the last message.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Writes the next message over the oldest. Loans in that must have been revoked.
    ///
    /// # Panics
    ///
    /// If the body is larger than the layout allows.
    pub fn write(&mut self, flag: i64, note: u32, body: &[u8]) {
        assert!(body.len() <= self.layout.max_body_bytes());
        let sequence = self.sequence + 1;
        let slot = self.layout.slot(sequence);
        let word = |offset| self.segment.word(slot + offset);
        // Release: a reader that sees any word below also sees this state, after its own fence.
        word(0).store(sequence << 2 | WRITING, Relaxed);
        fence(Release);
        word(FLAG).store(flag as u64, Relaxed);
        word(SHAPE).store(u64::from(note) << 32 | body.len() as u64, Relaxed);
        let (words, rest) = body.as_chunks::<8>();
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        for (at, &bytes) in words.iter().chain((!rest.is_empty()).then_some(&last)).enumerate() {
            word(BODY + 8 * at).store(u64::from_ne_bytes(bytes), Relaxed);
        }
        // Release: the message comes before its state.
        word(0).store(sequence << 2 | READY, Release);
        self.skip(1);
    }

    /// Uses sequence numbers up, so that the reader counts so many messages as missed.
    pub fn skip(&mut self, count: u64) {
        self.sequence += count;
        // Release: whoever sees this number sees the state of its slot.
        self.segment.word(HEAD).store(self.sequence, Release);
    }

    /// Takes a message back. Returns false if the reader has it.
    pub fn revoke(&mut self, sequence: u64) -> bool {
        take(&self.segment, self.layout.slot(sequence), sequence)
    }

    /// The means to take messages back on any thread, even after the writer has gone.
    pub fn revoker(&self) -> Revoker {
        Revoker { segment: self.segment.clone(), layout: self.layout }
    }

    /// Call after writing. Returns true if the reader must be told.
    pub fn announce(&mut self) -> bool {
        // SeqCst: pairs with the fence in `Reader::rest`.
        fence(SeqCst);
        disarm(&self.segment)
    }
}

/// Takes a [`Writer`]'s messages back. Of the writer, the reader and all revokers, only one gets each message.
#[derive(Clone, Debug)]
pub struct Revoker {
    segment: Arc<Segment>,
    layout: Layout,
}

impl Revoker {
    /// As [`Writer::revoke`].
    pub fn revoke(&self, sequence: u64) -> bool {
        take(&self.segment, self.layout.slot(sequence), sequence)
    }

    /// Whether a message could be taken back a moment ago.
    pub fn is_unread(&self, sequence: u64) -> bool {
        // Relaxed: only a hint.
        self.segment.word(self.layout.slot(sequence)).load(Relaxed) == sequence << 2 | READY
    }

    /// The number of the last message, a moment ago.
    pub fn head(&self) -> u64 {
        // Relaxed: only a hint.
        self.segment.word(HEAD).load(Relaxed)
    }
}

/// A message that a [`Reader`] has taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Taken {
    /// Its number. Those since the last one taken were missed.
    pub sequence: u64,
    /// As written.
    pub flag: i64,
    /// As written.
    pub note: u32,
    /// How much of the buffer it fills.
    pub body_bytes: usize,
}

/// The reading end of a lossy ring.
#[derive(Debug)]
pub struct Reader {
    segment: Segment,
    layout: Layout,
    /// The last sequence number that was taken or missed.
    passed: u64,
}

impl Reader {
    /// Starts reading the ring that a peer laid out in a segment of the layout's size or more.
    pub fn open(segment: Segment, layout: Layout) -> Result<Self, Corrupt> {
        preamble::check(&segment, MAGIC)?;
        Ok(Self { segment, layout, passed: 0 })
    }

    /// The last sequence number that was taken or missed.
    pub fn passed(&self) -> u64 {
        self.passed
    }

    /// Copies the oldest message within the depth to `buffer`, which holds the largest body. It may
    /// give nothing while the writer keeps overtaking it.
    pub fn take(&mut self, buffer: &mut [u8]) -> Option<Taken> {
        for _ in 0..self.layout.depth + 64 {
            let head = Some(self.head()).filter(|&head| head > self.passed)?;
            let sequence = self.passed.max(head.saturating_sub(self.layout.depth())) + 1;
            self.passed = sequence;
            let slot = self.layout.slot(sequence);
            let word = |offset| self.segment.word(slot + offset);
            // Acquire: the message comes before its state.
            if word(0).load(Acquire) != sequence << 2 | READY {
                continue;
            }
            // Relaxed, these and the body: they may be torn, until the state says that they were not.
            let (flag, shape) = (word(FLAG).load(Relaxed) as i64, word(SHAPE).load(Relaxed));
            let body_bytes = (shape as u32 as usize).min(self.layout.max_body_bytes());
            for (at, place) in
                buffer[..body_bytes.next_multiple_of(8)].as_chunks_mut().0.iter_mut().enumerate()
            {
                *place = word(BODY + 8 * at).load(Relaxed).to_ne_bytes();
            }
            // Acquire: pairs with the fence in `Writer::write`.
            fence(Acquire);
            if take(&self.segment, slot, sequence) {
                return Some(Taken { sequence, flag, note: (shape >> 32) as u32, body_bytes });
            }
        }
        None
    }

    /// Asks to be told of the next message. Returns false if the caller must look again instead.
    pub fn rest(&mut self) -> bool {
        // Relaxed, then SeqCst: the fence pairs with the one in `Writer::announce`.
        self.segment.word(ARMED).store(1, Relaxed);
        fence(SeqCst);
        !(self.head() > self.passed && disarm(&self.segment))
    }

    /// The number of the last message that has been written.
    pub fn head(&self) -> u64 {
        // Acquire: pairs with `Writer::skip`.
        self.segment.word(HEAD).load(Acquire).min(u64::MAX >> 2)
    }
}
