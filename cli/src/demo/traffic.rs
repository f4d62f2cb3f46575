//! The demo's messages: each has an action and a size that are chosen at random.

use nearwire::Message;

pub(super) const ACTIONS: usize = 64;
pub(super) const SIZES: [usize; 8] = [16, 24, 32, 48, 64, 96, 128, 256];
pub(super) const MOST_BYTES: usize = SIZES[SIZES.len() - 1];

/// What both processes know of every message from its number.
pub(super) struct Traffic {
    actions: [String; ACTIONS],
}

impl Traffic {
    pub(super) fn new() -> Self {
        // Ticker symbols of three to five letters.
        let symbol = |number: usize| {
            let letters = [number / 8, number % 8, number % 26, number % 7, number % 5];
            letters[..3 + number % 3]
                .iter()
                .map(|&letter| char::from(b'A' + letter as u8))
                .collect()
        };
        Self { actions: std::array::from_fn(symbol) }
    }

    /// A message's action, and the size of its payload.
    #[inline(always)]
    pub(super) fn outline(&self, number: u64) -> (&str, usize) {
        // Scrambled, so that the processor cannot predict either.
        let choice = (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32)
            .wrapping_mul(0x2545_f491_4f6c_dd1d)
            >> 48;
        (
            &self.actions[choice as usize / SIZES.len() % ACTIONS],
            SIZES[choice as usize % SIZES.len()],
        )
    }

    #[inline(always)]
    pub(super) fn write(number: u64, payload: &mut [u8]) {
        payload.as_chunks_mut().0.fill(number.to_le_bytes());
    }

    /// Whether a message is the one with this number, in every word.
    #[inline(always)]
    pub(super) fn is_right(&self, number: u64, message: &Message<'_>) -> bool {
        let ((action, bytes), payload) = (self.outline(number), message.payload());
        let difference = payload
            .as_chunks()
            .0
            .iter()
            .fold(0, |sum, &word| sum | u64::from_le_bytes(word) ^ number);
        difference == 0 && payload.len() == bytes && message.action() == action
    }
}
