use std::hint::cold_path;

use super::*;
use crate::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::atomic::{AtomicU64, fence};
use crate::{Corrupt, Segment, preamble};

/// A record of this size is evicted once it is read. For a smaller one, the wait for that at the next fence
/// would cost more than its writer gains.
const EVICTED_BYTES: usize = 2048;

/// The reading end of a ring.
///
/// A payload cannot be borrowed past its release:
///
/// ```compile_fail,E0502
/// fn late(reader: &mut nearwire_shm::ring::Reader) -> u8 {
///     let payload = reader.payload();
///     reader.release();
///     payload[0]
/// }
/// ```
#[derive(Debug)]
pub struct Reader {
    segment: Segment,
    position: u64,
    /// Where `position` falls in the segment: the start of a line after the control words.
    offset: usize,
    /// The payload of the record at `offset`, checked to end inside the segment. Both are zero
    /// when no record has been peeked at.
    payload_offset: usize,
    payload_bytes: usize,
    /// How often polling has stopped.
    quiet_epoch: u64,
    /// The last `wanted` word for which the writer was woken.
    answered: u64,
}

impl Reader {
    /// Starts reading the ring that a peer laid out in `segment`.
    ///
    /// # Panics
    ///
    /// On a size for which [`Writer::create`] would.
    pub fn open(segment: Segment) -> Result<Self, Corrupt> {
        assert_fits(segment.size_bytes());
        preamble::check(&segment, MAGIC)?;
        Ok(Self {
            segment,
            position: 0,
            offset: CONTROL_BYTES,
            payload_offset: 0,
            payload_bytes: 0,
            quiet_epoch: 0,
            answered: 0,
        })
    }

    /// The ring's memory.
    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// A view for another thread to notice that this ring is stuck.
    pub fn probe(&self) -> Probe {
        Probe { segment: self.segment.share(), stuck_at: None }
    }

    /// Whether [`peek`](Self::peek) has something to look at.
    #[inline]
    pub fn is_ready(&self) -> bool {
        // Relaxed: only a hint; `peek` loads the word again.
        bears_stamp(self.head::<0>().load(Relaxed), self.position)
    }

    /// Copies and checks the next record's header. The record stays until it is released.
    pub fn peek(&mut self) -> Result<Option<Header>, Corrupt> {
        while let Some(head) = self.load_head() {
            let mut kinds =
                [Kind::Message, Kind::Parcel, Kind::Action, Kind::Spill, Kind::Token].into_iter();
            if let Some(header) = kinds.find_map(|kind| self.accept(head, kind)) {
                return Ok(Some(header));
            }
            // Padding never starts the ring, so this loop runs twice at most.
            if head.1 != u64::from(PADDING) << 16 || self.offset == CONTROL_BYTES {
                return Err(Corrupt::Record(self.position));
            }
            self.advance(self.segment.size_bytes() - self.offset);
        }
        Ok(None)
    }

    /// The usual case of [`peek`](Self::peek), in few instructions. It gives nothing if there is no
    /// record, and no header for any record but a sound message.
    #[inline(always)]
    pub fn peek_message(&mut self) -> Option<Option<Header>> {
        self.load_head().map(|head| self.accept(head, Kind::Message))
    }

    /// The next record's commit word and shape.
    #[inline(always)]
    fn load_head(&self) -> Option<(u64, u64)> {
        // Acquire: the record comes before its commit word.
        let commit = self.head::<0>().load(Acquire);
        // Relaxed, here and for the flag: the commit word has published them.
        bears_stamp(commit, self.position).then(|| (commit, self.head::<SHAPE>().load(Relaxed)))
    }

    /// Takes the record for the next, if it is of this kind and ends inside the segment.
    #[inline(always)]
    fn accept(&mut self, (commit, shape): (u64, u64), kind: Kind) -> Option<Header> {
        let payload_offset = HEAD_BYTES + (shape as usize & GAP_BYTES);
        let payload_bytes = commit as u32 as usize;
        if shape as u32 & !(GAP_BYTES as u32) != (kind as u32) << 16
            || payload_bytes > self.segment.size_bytes() - self.offset - payload_offset
        {
            cold_path();
            return None;
        }
        (self.payload_offset, self.payload_bytes) = (payload_offset, payload_bytes);
        let flag = self.head::<FLAG>().load(Relaxed) as i64;
        Some(Header { kind, action: (shape >> 32) as u32, flag })
    }

    /// The payload of the record last peeked at; empty once that is released.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        // SAFETY: `peek` checked the range, and the writer leaves it alone until `advance`, which
        // needs `&mut self`.
        unsafe { self.segment.bytes(self.offset + self.payload_offset, self.payload_bytes) }
    }

    /// The tag of the record last peeked at. Unless its writer set one, it is any number.
    #[inline]
    pub fn tag(&self) -> u64 {
        // Relaxed: the commit word has published it.
        self.head::<TAG>().load(Relaxed)
    }

    /// How many bytes have been released.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// A position past the start of each record that is in the ring now.
    pub fn end(&self) -> u64 {
        // Acquire: the commit words before this position are then visible.
        let written = self.control::<WRITTEN>().load(Acquire);
        // A writer that was killed may have committed one record more, which starts there.
        written
            .saturating_add(1)
            .clamp(self.position, self.position + self.segment.size_bytes() as u64)
    }

    /// Gives the record last peeked at back to the writer.
    #[inline]
    pub fn release(&mut self) {
        let record_bytes = whole_lines(self.payload_offset + self.payload_bytes);
        if record_bytes >= EVICTED_BYTES {
            cold_path();
            self.segment.evict(self.offset, record_bytes);
        }
        self.advance(record_bytes);
    }

    /// Tells a writer that outlives us that the messages up to `sequence` are done with.
    #[inline]
    pub fn finish(&mut self, sequence: u64) {
        // Release: the work for those messages comes before the count.
        self.control::<FINISHED>().store(sequence, Release);
    }

    /// Whether the writer has asked for a wake-up, which may not be due yet.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        // Relaxed: only a hint.
        self.control::<WANTED>().load(Relaxed) != self.answered
    }

    /// Whether the writer must be woken now; true once for each time it asked.
    ///
    /// Without a fence this can miss a writer that is just falling asleep. The next call sees it,
    /// and a call after [`go_quiet`](Self::go_quiet) misses nothing.
    #[inline]
    pub fn owes_wake_up(&mut self) -> bool {
        // Relaxed: the word publishes nothing else.
        let wanted = self.control::<WANTED>().load(Relaxed);
        if wanted == self.answered || wanted > self.position {
            return false;
        }
        self.answered = wanted;
        true
    }

    /// Tells the writer to ring doorbell `bit` for its next record. Returns false if a record is
    /// there already, and polling must go on.
    pub fn go_quiet(&mut self, bit: u16) -> bool {
        self.quiet_epoch += 1;
        // Relaxed, then SeqCst: the fence pairs with those in `Writer::announce` and
        // `Writer::ask_for_room`, and orders the relaxed loads after it.
        self.control::<QUIET>().store(self.quiet_epoch << 16 | u64::from(bit), Relaxed);
        fence(SeqCst);
        !self.is_ready()
    }

    /// Tells the writer that it need not fence after its commits. One that it makes just as the promise is taken
    /// back by [`go_quiet`](Self::go_quiet) is not announced, so polling must then go on for a while.
    pub fn promise_to_poll(&mut self) {
        // Relaxed: a writer that has yet to see it only fences in vain.
        self.control::<QUIET>().store(POLLING, Relaxed);
    }

    /// Tells an empty ring from one whose next record was overwritten, as `peek` cannot.
    pub fn audit(&self) -> Result<(), Corrupt> {
        preamble::check(&self.segment, MAGIC)?;
        // Acquire: the commit words before this position are then visible.
        if self.control::<WRITTEN>().load(Acquire) > self.position && !self.is_ready() {
            return Err(Corrupt::Record(self.position));
        }
        Ok(())
    }

    /// Moves on by whole lines, at most to the segment's end.
    #[inline]
    fn advance(&mut self, bytes: usize) {
        (self.payload_offset, self.payload_bytes) = (0, 0);
        self.position += bytes as u64;
        self.offset += bytes;
        if self.offset == self.segment.size_bytes() {
            cold_path();
            self.offset = CONTROL_BYTES;
        }
        // Release: our reads of the record come before the writer's next writes there.
        self.control::<READ>().store(self.position, Release);
    }

    #[inline]
    fn head<const OFFSET: usize>(&self) -> &AtomicU64 {
        const { assert!(OFFSET.is_multiple_of(8) && OFFSET < HEAD_BYTES) };
        // SAFETY: `offset` is the start of a line in the segment.
        unsafe { self.segment.word_unchecked(self.offset + OFFSET) }
    }

    #[inline]
    fn control<const OFFSET: usize>(&self) -> &AtomicU64 {
        const { assert!(OFFSET.is_multiple_of(8) && OFFSET < CONTROL_BYTES) };
        // SAFETY: `open` checked that the segment holds the control words.
        unsafe { self.segment.word_unchecked(OFFSET) }
    }
}

/// Watches a ring's control words from outside. It writes nothing.
#[derive(Debug)]
pub struct Probe {
    segment: Segment,
    /// The read position at the last look, if records were waiting then.
    stuck_at: Option<u64>,
}

impl Probe {
    /// Whether the ring is damaged, or a record has waited in it since the previous call.
    pub fn is_stuck(&mut self) -> bool {
        // Relaxed: the answer only prompts the reader to look for itself.
        let read = self.segment.word(READ).load(Relaxed);
        let waiting = (self.segment.word(WRITTEN).load(Relaxed) != read).then_some(read);
        let before = std::mem::replace(&mut self.stuck_at, waiting);
        waiting.is_some() && waiting == before || preamble::check(&self.segment, MAGIC).is_err()
    }
}
