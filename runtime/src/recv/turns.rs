//! Whose turn it is: the active rings of an inbox, by priority, and in rotation within one.

use crate::Priority;
use crate::types::priority::PRIORITIES;

#[derive(Debug, Default)]
pub(super) struct Turns {
    /// A bit for each priority that has active rings.
    busy_levels: u8,
    count: usize,
    levels: [Level; PRIORITIES],
}

/// The active rings of one priority.
#[derive(Debug, Default)]
struct Level {
    slots: Vec<usize>,
    /// Where the next search starts. It may be the end.
    cursor: usize,
}

impl Turns {
    /// How many rings are active.
    #[inline(always)]
    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// Whether no active ring has a higher priority.
    #[inline(always)]
    pub(super) fn is_first(&self, priority: Priority) -> bool {
        self.busy_levels.trailing_zeros() == priority as u32
    }

    /// Gives the turn to the first ring that wants it, and gives that ring's slot.
    #[inline(always)]
    pub(super) fn next(&mut self, mut wants_turn: impl FnMut(usize) -> bool) -> Option<usize> {
        let mut busy_levels = self.busy_levels;
        while busy_levels != 0 {
            let level = &mut self.levels[busy_levels.trailing_zeros() as usize % PRIORITIES];
            let mut at = level.cursor;
            for _ in 0..level.slots.len() {
                at = if at < level.slots.len() { at } else { 0 };
                let slot = level.slots[at];
                at += 1;
                if wants_turn(slot) {
                    level.cursor = at;
                    return Some(slot);
                }
            }
            busy_levels &= busy_levels - 1;
        }
        None
    }

    /// The slots of the active rings of one priority.
    #[inline]
    pub(super) fn slots(&self, priority: Priority) -> &[usize] {
        &self.levels[priority as usize].slots
    }

    /// A new ring's turn comes last, or a run of newcomers would starve the others.
    pub(super) fn add(&mut self, priority: Priority, slot: usize) {
        let Level { slots, cursor } = &mut self.levels[priority as usize];
        slots.insert(*cursor, slot);
        *cursor += 1;
        self.busy_levels |= 1 << priority as u8;
        self.count += 1;
    }

    /// Takes out the ring at this place among those of its priority. The others keep their order, and so their turns.
    pub(super) fn remove(&mut self, priority: Priority, at: usize) {
        let Level { slots, cursor } = &mut self.levels[priority as usize];
        slots.remove(at);
        *cursor -= usize::from(at < *cursor);
        self.busy_levels &= !(u8::from(slots.is_empty()) << priority as u8);
        self.count -= 1;
    }
}
