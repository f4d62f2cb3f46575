//! Finding the number that an action has been given. Unlike a [label](super::label), such a number lasts.

use super::action::Digest;
use crate::Envelope;
use crate::types::sparse_table::{self, SparseTable};
use crate::types::text_key::{NO_OUTLINE, TextKey, is_short, long_texts_are_equal};

#[derive(Debug, Default)]
pub(crate) struct ActionNumbers {
    entries: SparseTable<Entry>,
    /// The long actions, one after another.
    texts: Vec<u8>,
    /// For [`Action`](crate::Action)s: the handle's serial and the action's number, found by the serial's low bits. Its
    /// length is a power of two, or zero.
    handles: Vec<(u64, u32)>,
}

/// The parts of a [`TextKey`], laid out so that two entries fill a line.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(32))]
struct Entry {
    /// For a long action: where that starts and ends in `texts`.
    words: [u64; 2],
    hash: u64,
    outline: u32,
    number: u32,
}

impl sparse_table::Entry for Entry {
    const EMPTY: Self = Self { words: [0; 2], hash: 0, outline: NO_OUTLINE, number: 0 };

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.outline == NO_OUTLINE
    }

    fn hash(&self) -> u64 {
        self.hash
    }
}

impl ActionNumbers {
    /// The number of an envelope's action, if that has been added.
    #[inline(always)]
    pub(crate) fn find(&mut self, envelope: &Envelope<'_>) -> Option<u32> {
        let Some(&Digest { serial, .. }) = envelope.handle else {
            return self.find_text(envelope.action.as_bytes());
        };
        match self.handles.get(serial as usize & self.handles.len().wrapping_sub(1)) {
            Some(&(known, number)) if known == serial => Some(number),
            _ => self.find_and_keep_for_handle(envelope.action.as_bytes(), serial),
        }
    }

    #[inline(always)]
    fn find_text(&self, action: &[u8]) -> Option<u32> {
        let key = TextKey::of(action);
        let entry = self.entries.find(
            key.hash,
            #[inline(always)]
            |entry| {
                entry.outline == key.outline
                    && if is_short(action) {
                        entry.words[0] == key.words[0] && entry.words[1] == key.words[1]
                    } else {
                        let text = self.texts.get(entry.words[0] as usize..entry.words[1] as usize);
                        text.is_some_and(|text| long_texts_are_equal(action, text))
                    }
            },
        );
        Some(entry?.number)
    }

    #[cold]
    #[inline(never)]
    fn find_and_keep_for_handle(&mut self, action: &[u8], serial: u64) -> Option<u32> {
        let number = self.find_text(action)?;
        let places = (2 * self.entries.len()).next_power_of_two().max(16);
        if self.handles.len() < places {
            self.handles = vec![(0, 0); places];
        }
        let place = serial as usize & (self.handles.len() - 1);
        self.handles[place] = (serial, number);
        Some(number)
    }

    /// Adds an action that it does not have.
    pub(crate) fn add(&mut self, action: &str, number: u32) {
        let TextKey { mut words, outline, hash } = TextKey::of(action.as_bytes());
        if !is_short(action.as_bytes()) {
            words = [self.texts.len(), self.texts.len() + action.len()].map(|offset| offset as u64);
            self.texts.extend(action.as_bytes());
        }
        self.entries.insert(Entry { words, hash, outline, number });
    }
}
