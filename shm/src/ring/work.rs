//! For a ring whose messages are work that its writer keeps account of: how many the reader has begun, and a wake-up
//! once it has finished so many.

use super::*;
use crate::atomic::Ordering::{Relaxed, Release, SeqCst};
use crate::atomic::fence;

/// The count of finished messages at which a `wanted` word asks for a wake-up, unless the word holds a position.
pub(super) fn wanted_count(wanted: u64) -> Option<u64> {
    (wanted & IS_COUNT != 0).then_some(wanted >> COUNT_SHIFT)
}

impl Writer {
    /// Asks the reader for a wake-up once it has finished `count` messages, then says whether it has already. This
    /// takes the place of any [request for room](Self::ask_for_room).
    pub fn ask_for_finish(&mut self, count: u64) -> bool {
        // Relaxed, then SeqCst: the fence pairs with those in `Reader::go_quiet` and `Finisher::finish`.
        self.control::<WANTED>().store(count << COUNT_SHIFT | IS_COUNT, Relaxed);
        fence(SeqCst);
        self.finished() >= count
    }

    /// The last message that the reader says it has [begun](Reader::show_received).
    pub fn received(&self) -> u64 {
        // Relaxed: nothing is read on the strength of the count.
        self.control::<RECEIVED>().load(Relaxed)
    }
}

impl Reader {
    /// Tells a writer that outlives us that work on the message `sequence` has begun.
    #[inline(always)]
    pub fn show_received(&mut self, sequence: u64) {
        // Relaxed: the writer looks only after this reader's end, which the kernel orders after the store.
        self.control::<RECEIVED>().store(sequence, Relaxed);
    }

    /// Tells the writer that no work has begun after the message `sequence`, whatever it has been shown.
    pub fn take_received_back(&mut self, sequence: u64) {
        // Relaxed: the count is this side's own.
        let shown = self.control::<RECEIVED>().load(Relaxed);
        self.show_received(shown.min(sequence));
    }

    /// Lets another thread say what is received and finished. This reader must then say neither.
    pub fn finisher(&self) -> Finisher {
        Finisher(self.own.share())
    }
}

/// Tells a ring's writer how far the work on its messages has come, from any thread.
#[derive(Debug)]
pub struct Finisher(Segment);

impl Finisher {
    /// As [`Reader::show_received`].
    pub fn show_received(&self, sequence: u64) {
        // Relaxed: as in `Reader::show_received`.
        self.0.word(RECEIVED).store(sequence, Relaxed);
    }

    /// As [`Reader::finish`]. Returns true if the writer must be woken.
    pub fn finish(&self, sequence: u64) -> bool {
        // Release: the work for those messages comes before the count.
        let before = self.0.word(FINISHED).fetch_max(sequence, Release);
        // SeqCst: pairs with the fence in `Writer::ask_for_finish`, and orders the relaxed load.
        fence(SeqCst);
        let wanted = wanted_count(self.0.word(WANTED).load(Relaxed));
        wanted.is_some_and(|count| before < count && count <= sequence)
    }
}
