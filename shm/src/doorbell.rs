//! How quiet rings get their receiver's attention, and wake it.
//!
//! # Who touches what
//!
//! Senders set **bits**, and the receiver takes them. A summary word has a bit for each word of
//! bits, so the receiver polls one word however many rings it has. Only the receiver writes
//! **`sleep`**. Anyone may advance the **futex**.
//!
//! A sender sets its bit, fences, and loads `sleep`. The receiver stores `sleep`, fences, and loads
//! the summary. So either the receiver sees the bit, or the sender sees that it sleeps.
//!
//! A sender never skips a step because another seems to have done it. One that is killed or
//! stopped halfway therefore silences no one else. A broken sender can clear bits, so they are
//! only hints: see [`Probe`](crate::ring::Probe).

use std::mem::offset_of;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::atomic::fence;
use crate::preamble::{self, Preamble};
use crate::{Corrupt, Segment};

/// The size of a doorbell's segment.
pub const SEGMENT_BYTES: usize = size_of::<Layout>();

/// The number of bits. Further rings share them.
pub const BITS: usize = 64 * 64;

const MAGIC: [u8; 8] = *b"nw-bell\0";

#[repr(C)]
struct Layout {
    preamble: CachePadded<Preamble>,
    /// The summary, `sleep` and the futex: all that a wake-up touches but one word of bits.
    signals: CachePadded<[u64; 3]>,
    bits: [u64; BITS / 64],
}

const SUMMARY: usize = offset_of!(Layout, signals);
/// How often the receiver has gone to sleep (high 62 bits), and how it sleeps now.
const SLEEP: usize = SUMMARY + 8;
const FUTEX: usize = SUMMARY + 16;
const WORDS: usize = offset_of!(Layout, bits);
const _: () = assert!(SUMMARY == 128 && WORDS == 256 && SEGMENT_BYTES == 768);

const AWAKE: u64 = 0;
const ON_FUTEX: u64 = 1;
const ON_DESCRIPTOR: u64 = 2;
const HOW: u64 = 3;

/// The receiver's side of a doorbell.
#[derive(Debug)]
pub struct Doorbell {
    segment: Segment,
    epoch: u64,
}

impl Doorbell {
    /// Lays a doorbell out in a fresh segment of [`SEGMENT_BYTES`].
    pub fn create(segment: Segment) -> Self {
        assert_eq!(segment.size_bytes(), SEGMENT_BYTES);
        preamble::write(&segment, MAGIC);
        Self { segment, epoch: 0 }
    }

    /// The senders' side, for use in this process.
    pub fn button(&self) -> Button {
        Button { segment: self.segment.share() }
    }

    /// Whether any bit is set.
    #[inline(always)]
    pub fn is_rung(&self) -> bool {
        // SAFETY: `create` checked the size.
        let summary = unsafe { self.segment.word_unchecked(SUMMARY) };
        // Relaxed: only a hint; `take` acquires.
        summary.load(Relaxed) != 0
    }

    /// Clears the bits, and calls `rung` for each that was set.
    pub fn take(&mut self, mut rung: impl FnMut(u16)) {
        // Acquire, twice: a sender's record comes before its bit, and its bit before the summary.
        for word in set_bits(self.segment.word(SUMMARY).swap(0, Acquire)) {
            for bit in set_bits(self.segment.word(WORDS + 8 * word).swap(0, Acquire)) {
                rung((word * 64 + bit) as u16);
            }
        }
    }

    /// Sleeps unless a bit is set or `has_work`. Whoever makes `has_work` true must then call
    /// [`Button::wake`]. May return early.
    pub fn sleep(&mut self, timeout: Option<Duration>, has_work: impl FnOnce() -> bool) {
        let ticket = self.segment.futex(FUTEX).ticket();
        self.next_epoch(ON_FUTEX);
        if !self.is_rung() && !has_work() {
            self.segment.futex(FUTEX).wait(ticket, timeout);
        }
        // Relaxed: a sender that misses this only makes a needless call.
        self.segment.word(SLEEP).store(self.epoch << 2 | AWAKE, Relaxed);
    }

    /// Has each sender signal the receiver's descriptor once more. Returns false if a bit is set
    /// already, for which no signal may come.
    pub fn arm_descriptor(&mut self) -> bool {
        self.next_epoch(ON_DESCRIPTOR);
        !self.is_rung()
    }

    fn next_epoch(&mut self, how: u64) {
        self.epoch += 1;
        // Release: the ticket is taken before any wake-up for this epoch.
        self.segment.word(SLEEP).store(self.epoch << 2 | how, Release);
        // SeqCst: pairs with the fence in `Button::ring`, and orders the relaxed load after it.
        fence(SeqCst);
    }
}

/// The senders' side of a doorbell.
#[derive(Debug)]
pub struct Button {
    segment: Segment,
}

/// The last sleep that one sender ended, so that it wakes the receiver once for each.
#[derive(Debug, Default)]
pub struct Woken(u64);

impl Button {
    /// Opens the doorbell that a peer laid out in a segment of [`SEGMENT_BYTES`].
    pub fn open(segment: Segment) -> Result<Self, Corrupt> {
        preamble::check(&segment, MAGIC)?;
        Ok(Self { segment })
    }

    /// Sets `bit`, and wakes the receiver if it sleeps on the futex. Returns true if it waits on
    /// its descriptor instead, which the caller must then signal.
    #[must_use]
    pub fn ring(&self, bit: u16, woken: &mut Woken) -> bool {
        let bit = usize::from(bit) % BITS;
        // Release, twice: pairs with the swaps in `Doorbell::take`.
        self.segment.word(WORDS + 8 * (bit / 64)).fetch_or(1 << (bit % 64), Release);
        self.segment.word(SUMMARY).fetch_or(1 << (bit / 64), Release);
        // SeqCst: pairs with the fence in `Doorbell::next_epoch`.
        fence(SeqCst);
        // Acquire: our wake-up then comes after the receiver took its ticket.
        let sleep = self.segment.word(SLEEP).load(Acquire);
        if std::mem::replace(&mut woken.0, sleep) == sleep {
            return false;
        }
        if sleep & HOW == ON_FUTEX {
            self.wake();
        }
        sleep & HOW == ON_DESCRIPTOR
    }

    /// Has the doorbell [seem rung](Doorbell::is_rung) until its bits are next taken, though no ring's is set. Safe in
    /// a signal handler.
    pub fn disturb(&self) {
        // Release: pairs with the swap in `Doorbell::take`.
        self.segment.word(SUMMARY).fetch_or(1, Release);
    }

    /// Ends the receiver's current or next sleep on the futex. Safe in a signal handler.
    pub fn wake(&self) {
        self.segment.futex(FUTEX).wake();
    }
}

fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}
