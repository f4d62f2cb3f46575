//! What the runtime notes on a message for its receiver: its publisher's count, its send time, and whether it is history
//! or a redelivery.
//!
//! Few records carry a postmark, because a reader can work most counts out. `send/counting.rs` has the rules.

use nearwire_shm::clock::{last_tick_ns, now_ns};

const HISTORY: u64 = 1;
const REDELIVERED: u64 = 2;
const SETTLED: u64 = 4;
const FLAG_BITS: u32 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Postmark {
    /// The publisher's count above [`FLAG_BITS`] flags. The count is zero for a message that was not published.
    count_and_flags: u64,
    /// Zero if there is no send time.
    sent_ns: u64,
}

impl Postmark {
    /// Its size as [bytes](Self::to_bytes).
    pub(crate) const BYTES: usize = size_of::<Self>();

    /// The postmark of a publisher's message with this count, from 1.
    #[inline(always)]
    pub(crate) fn counted(published: u64) -> Self {
        Self { count_and_flags: published << FLAG_BITS, sent_ns: 0 }
    }

    /// A message of the history needs a time for subscribers that are yet to come. Unless it has one, it gets that of the
    /// kernel's last tick, which costs a fraction of an exact reading.
    #[inline]
    pub(crate) fn as_history(self) -> Self {
        let sent_ns = self.sent_ns().unwrap_or_else(last_tick_ns);
        Self { sent_ns, ..self.with(HISTORY) }
    }

    #[inline]
    pub(crate) fn as_redelivered(self) -> Self {
        self.with(REDELIVERED)
    }

    /// Has the ring write the send time as it is here, even if there is none. This is for a message that is being
    /// passed on, and for a ring that leads to several receivers, of which only some ask for times.
    #[inline]
    pub(crate) fn settled(self) -> Self {
        self.with(SETTLED)
    }

    /// Reads the clock, unless it has a send time.
    #[inline]
    pub(crate) fn with_time(self) -> Self {
        Self { sent_ns: self.sent_ns().unwrap_or_else(now_ns), ..self }
    }

    /// What a ring is to write, if its reader wants send times or not, and whether a time has yet to be added.
    #[inline(always)]
    pub(crate) fn for_ring(self, is_timed: bool) -> (Self, bool) {
        if self.count_and_flags & SETTLED != 0 {
            (Self { count_and_flags: self.count_and_flags & !SETTLED, ..self }, false)
        } else if is_timed {
            (self, self.sent_ns == 0)
        } else {
            (Self { sent_ns: 0, ..self }, false)
        }
    }

    #[inline(always)]
    fn with(self, flag: u64) -> Self {
        Self { count_and_flags: self.count_and_flags | flag, ..self }
    }

    #[inline(always)]
    pub(crate) fn published(self) -> Option<u64> {
        Some(self.count_and_flags >> FLAG_BITS).filter(|&count| count != 0)
    }

    #[inline(always)]
    pub(crate) fn sent_ns(self) -> Option<u64> {
        Some(self.sent_ns).filter(|&time| time != 0)
    }

    #[inline(always)]
    pub(crate) fn is_history(self) -> bool {
        self.count_and_flags & HISTORY != 0
    }

    #[inline(always)]
    pub(crate) fn is_redelivered(self) -> bool {
        self.count_and_flags & REDELIVERED != 0
    }

    #[inline(always)]
    pub(crate) fn unless_empty(&self) -> Option<&Self> {
        (*self != Self::default()).then_some(self)
    }

    /// Whether it says nothing beside the count, if it has one.
    #[inline(always)]
    pub(crate) fn is_count_alone(self) -> bool {
        self == Self::counted(self.count_and_flags >> FLAG_BITS)
    }

    /// How long the message has taken until now. History and redeliveries have none, because their age says nothing of
    /// their link. A clock that is ahead of ours makes it zero.
    pub(crate) fn delay_ns(self) -> Option<u64> {
        let sent_ns = self.sent_ns().filter(|_| !self.is_history() && !self.is_redelivered())?;
        Some(now_ns().saturating_sub(sent_ns))
    }

    #[inline(always)]
    pub(crate) fn to_words(self) -> [u64; 2] {
        [self.count_and_flags, self.sent_ns]
    }

    /// Any two words are a postmark, so a peer's need no checking.
    #[inline(always)]
    pub(crate) fn from_words([count_and_flags, sent_ns]: [u64; 2]) -> Self {
        Self { count_and_flags: count_and_flags & !SETTLED, sent_ns }
    }

    pub(crate) fn to_bytes(self) -> [u8; Self::BYTES] {
        bytemuck::cast(self.to_words())
    }

    pub(crate) fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        Self::from_words(bytemuck::cast(bytes))
    }
}
