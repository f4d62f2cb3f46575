//! How a ring's reader learns each message's [`Postmark`], at the least cost.
//!
//! The reader takes a message's count to be one more than that of the message before. A record says more only if that
//! would be wrong, or if there is more to say:
//!
//! | The message | Its record has | Which takes |
//! |---|---|---|
//! | has the next count, or none | nothing | nothing |
//! | follows a few that its publisher sent elsewhere | a *skip*: their number | spare bits of the head |
//! | is any other | the whole postmark | half a line |

use nearwire_shm::ring::{self, Header, Place, Reservation, Spelling};

use crate::message::postmark::Postmark;

/// An offset that makes no count seem near, since counts stay far below it.
const UNKNOWN_OFFSET: u64 = 1 << 63;

/// The counts of one ring, as its reader works them out.
#[derive(Debug, Default)]
pub(super) struct Counting {
    /// What the reader adds to a message's sequence number to get its count. It wraps.
    offset: u64,
    /// The postmark of the record that has been begun, and whether that is to get its time as it is committed.
    begun: (Postmark, bool),
    /// Whether that record has the room for a whole postmark.
    has_whole: bool,
}

/// A ring of either kind, with room for a record and [its postmark](ring::POSTMARK_BYTES).
pub(super) trait Reserve {
    fn reserve_with(
        &mut self,
        header: Header,
        action: Spelling<'_>,
        payload_bytes: usize,
        has_postmark: bool,
    ) -> Reservation<'_>;
}

impl Counting {
    /// Whether the reader would give the message with this sequence number this count by itself.
    #[inline(always)]
    pub(super) fn is_implied(&self, sequence: u64, published: u64) -> bool {
        sequence.wrapping_add(self.offset) == published
    }

    /// Has the next count written in full. Call it when the reader has had messages from another ring.
    pub(super) fn forget(&mut self) {
        self.offset = UNKNOWN_OFFSET;
    }

    /// Begins the record of the message with this sequence number. It must be [completed](Self::complete) before its
    /// commit. `is_timed` says whether the reader wants send times.
    #[inline(always)]
    pub(super) fn begin(
        &mut self,
        writer: &mut impl Reserve,
        (header, action, payload_bytes): (Header, Spelling<'_>, usize),
        (sequence, postmark): (u64, Postmark),
        is_timed: bool,
    ) -> Place {
        let (postmark, needs_time) = postmark.for_ring(is_timed);
        let implied = sequence.wrapping_add(self.offset);
        let skip = postmark.published().map_or(0, |published| published.wrapping_sub(implied));
        let fits_head = skip == 0 || ring::can_skip(header.label, skip);
        self.begun = (postmark, needs_time);
        self.has_whole = needs_time || !postmark.is_count_alone() || !fits_head;
        let mut reservation = writer.reserve_with(header, action, payload_bytes, self.has_whole);
        if !self.has_whole && skip > 0 {
            reservation.set_skip(skip);
        }
        reservation.place()
    }

    /// Writes the postmark of the record that is about to be committed. A record that is abandoned changes no count.
    #[inline(always)]
    pub(super) fn complete(&mut self, reservation: &mut Reservation<'_>, sequence: u64) {
        let (postmark, needs_time) = self.begun;
        if self.has_whole {
            let postmark = if needs_time { postmark.with_time() } else { postmark };
            reservation.set_postmark(postmark.to_words());
        }
        if let Some(published) = postmark.published() {
            self.offset = published.wrapping_sub(sequence);
        }
    }
}

impl Reserve for ring::Writer {
    #[inline(always)]
    fn reserve_with(
        &mut self,
        header: Header,
        action: Spelling<'_>,
        payload_bytes: usize,
        has_postmark: bool,
    ) -> Reservation<'_> {
        if has_postmark {
            self.reserve_postmarked(header, action, payload_bytes)
        } else {
            self.reserve(header, action, payload_bytes)
        }
    }
}

impl Reserve for ring::shared::Writer {
    #[inline(always)]
    fn reserve_with(
        &mut self,
        header: Header,
        action: Spelling<'_>,
        payload_bytes: usize,
        has_postmark: bool,
    ) -> Reservation<'_> {
        if has_postmark {
            self.reserve_postmarked(header, action, payload_bytes)
        } else {
            self.reserve(header, action, payload_bytes)
        }
    }
}
