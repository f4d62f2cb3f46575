//! The [`Postmark`] of each message of a ring. Most records have none, and imply their count: see `send/counting.rs`.

use nearwire_shm::ring::Addition;

use super::ring::Ring;
use crate::Message;
use crate::message::postmark::Postmark;

#[derive(Debug, Default)]
pub(super) struct Postmarks {
    /// What turns a message's sequence number into its count. It wraps.
    offset: u64,
    /// The last postmark that a record has stated, and the sequence number of its message.
    stated: Postmark,
    stated_for: u64,
}

impl Ring {
    /// Says whether an inline message with a skip or a postmark is next.
    #[inline(never)]
    pub(super) fn find_message_with_addition(&mut self) -> bool {
        let is_found = self.reader.peek_message_with_addition();
        if is_found {
            self.take_addition();
        }
        is_found
    }

    /// Takes in the skip or the postmark of the message that has been peeked at, if it has one. A message may be found
    /// several times before it is released.
    #[inline(always)]
    pub(super) fn take_addition(&mut self) {
        let sequence = self.released + 1;
        match self.reader.addition() {
            None => {}
            Some(_) if self.postmarks.stated_for == sequence => {}
            Some(Addition::Skip(skip)) => {
                let implied = sequence.wrapping_add(self.postmarks.offset);
                self.set_postmark(Postmark::counted(implied.wrapping_add(skip)));
            }
            Some(Addition::Postmark(words)) => self.set_postmark(Postmark::from_words(words)),
        }
    }

    /// Whether the last message that was released had a skip or a postmark.
    #[inline(always)]
    pub(super) fn was_last_postmarked(&self) -> bool {
        self.postmarks.stated_for >= self.released
    }

    /// Gives the next message its postmark. Call it once for each message at most.
    #[inline]
    pub(super) fn set_postmark(&mut self, postmark: Postmark) {
        let sequence = self.released + 1;
        (self.postmarks.stated, self.postmarks.stated_for) = (postmark, sequence);
        if let Some(published) = postmark.published() {
            self.postmarks.offset = published.wrapping_sub(sequence);
        }
        if postmark.sent_ns().is_some()
            && self.inlet.metered.measures_delays()
            && let Some(delay_ns) = postmark.delay_ns()
        {
            self.inlet.metered.meter.note_delay(delay_ns);
        }
    }
}

impl Message<'_> {
    /// It may have a send time that the receiver has not asked for.
    #[inline]
    pub(crate) fn postmark(&self) -> Postmark {
        let Postmarks { offset, stated, stated_for } = self.ring.postmarks;
        if stated_for == self.sequence() {
            stated
        } else if self.group().is_some() {
            Postmark::counted(self.sequence().wrapping_add(offset))
        } else {
            Postmark::default()
        }
    }

    /// If it was published: its number among all that its publisher has published to the group, from 1.
    ///
    /// A gap shows messages that this subscriber did not get, or that have another priority. A publisher that restarts
    /// counts from 1 again.
    #[inline]
    pub fn published(&self) -> Option<u64> {
        self.postmark().published()
    }

    /// Whether it was published before the subscription began, and kept by its publisher for late subscribers.
    #[inline]
    pub fn is_history(&self) -> bool {
        self.postmark().is_history()
    }

    /// Whether a member of its queue was sent it before, and ended without having finished it.
    #[inline]
    pub fn is_redelivered(&self) -> bool {
        self.postmark().is_redelivered()
    }

    /// When it was sent, in nanoseconds since 1970 by the clock of its sender's host. There is a time only for a worker
    /// that [asks](crate::WorkerBuilder::send_times).
    #[inline]
    pub fn sent_ns(&self) -> Option<u64> {
        self.postmark().sent_ns().filter(|_| self.ring.inlet.wants_send_times)
    }
}
