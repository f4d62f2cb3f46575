//! What a payload holds. Its first word tells a receiver what to expect of the others.
//!
//! | Word | Holds |
//! |---|---|
//! | the first | from the lowest bit: whether the message is the last, its number in the pass, its [`Step`] |
//! | the others | values that follow from the first, and from the message's sequence number |

use super::Received;
use super::script::{Script, Step};
use crate::payload::{SMALL_BYTES, WORD_INCREMENT};
use crate::scenario::traffic::{MAX_RECEIVERS, MAX_SENDERS};

/// The highest number that fits in a header. Later messages count from zero again.
pub const MAX_NUMBER: u32 = u32::MAX >> 1;

/// The first word of a payload.
#[derive(Clone, Copy, Debug)]
pub struct Header(pub u64);

impl Header {
    #[inline(always)]
    pub fn new(step: Step, number: u64, is_last: bool) -> Self {
        Self(u64::from(step.0) << 32 | u64::from((number as u32) << 1) | u64::from(is_last))
    }

    #[inline(always)]
    pub fn step(self) -> Step {
        Step((self.0 >> 32) as u32)
    }

    /// Counts the messages of all senders together, from zero in each pass.
    #[inline(always)]
    pub fn number(self) -> u32 {
        self.0 as u32 >> 1
    }

    /// Whether the message is the last of the pass from its sender to its receiver.
    #[inline(always)]
    pub fn is_last(self) -> bool {
        self.0 & 1 == 1
    }
}

/// All that is needed to write or check one payload. If `IS_SMALL`, its size is a constant.
#[derive(Clone, Copy, Debug)]
pub struct Contents<const IS_SMALL: bool> {
    pub header: Header,
    /// How many messages the sender has sent to this receiver before.
    pub sequence: u32,
    bytes: usize,
}

impl<const IS_SMALL: bool> Contents<IS_SMALL> {
    #[inline(always)]
    pub fn step(self) -> Step {
        self.header.step()
    }

    #[inline(always)]
    pub fn bytes(self) -> usize {
        if IS_SMALL { SMALL_BYTES } else { self.bytes }
    }

    /// Fills the start of `buffer`, and gives that part.
    #[inline(always)]
    pub fn write(self, buffer: &mut [u8]) -> &[u8] {
        let payload = &mut buffer[..self.bytes()];
        let (first, others) = payload.as_chunks_mut().0.split_first_mut().expect("it has words");
        *first = self.header.0.to_ne_bytes();
        let mut value = self.seed();
        for word in others {
            value = value.wrapping_add(WORD_INCREMENT);
            *word = value.to_ne_bytes();
        }
        payload
    }

    /// Whether a message has every word of these contents, and the action of their step.
    #[inline(always)]
    pub fn matches(self, received: Received<'_>, script: &Script) -> bool {
        if received.payload.len() != self.bytes() {
            return false;
        }
        let Some((first, others)) = received.payload.as_chunks().0.split_first() else {
            return false;
        };
        let mut difference = u64::from_ne_bytes(*first) ^ self.header.0;
        let mut value = self.seed();
        for word in others {
            value = value.wrapping_add(WORD_INCREMENT);
            difference |= u64::from_ne_bytes(*word) ^ value;
        }
        difference == 0
            && received.action.is_none_or(|action| script.has_action(self.step(), action))
    }

    #[inline(always)]
    fn seed(self) -> u64 {
        self.header.0.wrapping_add(self.sequence.into())
    }
}

/// How many messages have gone from each sender to each receiver. Both sides keep the count.
pub struct Sequences(Box<[[u32; MAX_SENDERS]; MAX_RECEIVERS]>);

impl Sequences {
    pub fn new() -> Self {
        Self(Box::new([[0; MAX_SENDERS]; MAX_RECEIVERS]))
    }

    /// Counts a message from the sender in `header` to `receiver`, and gives what it must hold.
    #[inline(always)]
    pub fn next<const IS_SMALL: bool>(
        &mut self,
        header: Header,
        receiver: usize,
        script: &Script,
    ) -> Contents<IS_SMALL> {
        let count = &mut self.0[receiver][header.step().sender()];
        let sequence = *count;
        *count = sequence.wrapping_add(1);
        Contents { header, sequence, bytes: script.payload_bytes(header.step()) }
    }
}
