//! The writing end of a table.

use std::hint::select_unpredictable;
use std::sync::Arc;
use std::sync::atomic::compiler_fence;

use super::*;
use crate::atomic::Ordering::{Release, SeqCst};
use crate::atomic::fence;
use crate::{Error, preamble};

/// An action has a cell with its latest message, one to write the next in, and one that the reader may have named.
const CELLS: usize = 3;

/// The writing end of a table. It never acts on an offset that it reads from the segment.
#[derive(Debug)]
pub struct Writer {
    segment: Arc<Segment>,
    limits: Limits,
    sequence: u64,
    refused: u64,
    /// How much of the segment has been handed out.
    used_bytes: usize,
    /// By the action's number.
    actions: Vec<Action>,
}

/// Where the parts of one action are.
#[derive(Clone, Copy, Debug)]
struct Action {
    count: u64,
    entry: u32,
    /// The first of its cells, which follow each other.
    cells: u32,
    /// Zero until it has cells.
    cell_bytes: u32,
    /// The cell with its latest message, which may be among cells that it has outgrown. Zero if it has had none.
    latest_cell: u32,
}

/// Why a table has no room.
#[derive(Debug)]
pub enum Full {
    /// It has as many actions as it may.
    Actions,
    /// Its segment is used up.
    Segment,
    /// Further pages could not be had.
    Memory(Error),
}

/// A message that has been written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId {
    /// Its number among all of the table's.
    pub sequence: u64,
    cell: usize,
}

impl Writer {
    /// Lays a table out in a fresh segment of under 4 GiB, whose pages are then allocated as they are needed.
    pub fn create(segment: Segment, limits: Limits) -> Result<Self, Error> {
        assert!(u32::try_from(segment.size_bytes()).is_ok());
        segment.allocate_up_to(CONTROL_BYTES)?;
        preamble::write(&segment, MAGIC);
        // Relaxed: the system call that hands the segment over comes after it.
        segment.word(ATTENTION).store(ARMED, Relaxed);
        let (segment, actions) = (Arc::new(segment), Vec::new());
        Ok(Self { segment, limits, sequence: 0, refused: 0, used_bytes: CONTROL_BYTES, actions })
    }

    /// The number of the last message.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Hands out whole lines, and gives where they start.
    fn allocate(&mut self, bytes: usize) -> Result<usize, Full> {
        let end = self.used_bytes + bytes.next_multiple_of(LINE_BYTES);
        if end > self.segment.size_bytes() {
            return Err(Full::Segment);
        }
        if end > self.segment.allocated_bytes() {
            // A quarter more than is needed, so that growing takes few system calls.
            self.segment.allocate_up_to(end + end / 4).map_err(Full::Memory)?;
        }
        Ok(std::mem::replace(&mut self.used_bytes, end))
    }

    /// Keeps bytes that many messages refer to, and gives the place by which [`Reader::text`] finds them. A place is a
    /// multiple of a line, and not zero.
    pub fn add_text(&mut self, text: &[u8]) -> Result<u32, Full> {
        let place = self.allocate(8 + text.len())?;
        self.write_text(place, text);
        Ok(place as u32)
    }

    fn write_text(&self, place: usize, text: &[u8]) {
        // Relaxed: whatever leads the reader here is stored later, with release.
        self.segment.word(place).store(text.len() as u64, Relaxed);
        store_bytes(&self.segment, place + 8, text);
    }

    /// Adds an action, and gives its number. They count from zero.
    pub fn add_action(&mut self, action: &str) -> Result<u32, Full> {
        let number = self.actions.len();
        if number == self.limits.actions {
            return Err(Full::Actions);
        }
        let entry = self.allocate(ACTION + 8 + action.len())?;
        self.write_text(entry + ACTION, action.as_bytes());
        let link = self.actions.last().map_or(FIRST_ENTRY, |last| last.entry as usize + NEXT_ENTRY);
        // Relaxed, then release: the entry and the way there come before the count.
        self.segment.word(link).store(entry as u64, Relaxed);
        self.segment.word(ACTIONS).store(number as u64 + 1, Release);
        let entry = entry as u32;
        self.actions.push(Action { count: 0, entry, cells: 0, cell_bytes: 0, latest_cell: 0 });
        Ok(number as u32)
    }

    /// Whether an action's cells can take a body of this size.
    #[inline(always)]
    pub fn has_room(&self, action: u32, body_bytes: usize) -> bool {
        BODY + body_bytes <= self.actions[action as usize].cell_bytes as usize
    }

    /// Gives an action larger cells, if it needs them. They at least double, so all those that it has outgrown take less
    /// than twice as much again.
    ///
    /// # Panics
    ///
    /// If the body is past the limit.
    pub fn make_room(&mut self, action: u32, body_bytes: usize) -> Result<(), Full> {
        assert!(body_bytes <= self.limits.body_bytes);
        if self.has_room(action, body_bytes) {
            return Ok(());
        }
        let doubled_bytes = 2 * self.actions[action as usize].cell_bytes as usize;
        let cell_bytes = doubled_bytes
            .clamp(BODY + body_bytes, BODY + self.limits.body_bytes)
            .next_multiple_of(LINE_BYTES);
        let cells = self.allocate(CELLS * cell_bytes)?;
        let action = &mut self.actions[action as usize];
        (action.cells, action.cell_bytes) = (cells as u32, cell_bytes as u32);
        Ok(())
    }

    /// Has the reader count so many more as missed before an action's next message.
    pub fn skip(&mut self, action: u32, count: u64) {
        self.actions[action as usize].count += count;
    }

    /// Makes a message the latest of its action. If it `has_loans`, it must be [revoked](Revoker::revoke) as soon as the
    /// next of that action has been written.
    ///
    /// # Panics
    ///
    /// Unless the action [has room](Self::has_room) for the body.
    #[inline(always)]
    pub fn write(
        &mut self,
        number: u32,
        (note, words): (u32, Words),
        body: &[u8],
        has_loans: bool,
    ) -> MessageId {
        assert!(self.has_room(number, body.len()));
        let (segment, action) = (&*self.segment, &mut self.actions[number as usize]);
        // Relaxed: only a hint, which the cell's state does not rely on.
        let reading = segment.word(READING).load(Relaxed);
        let mut cell = action.cells;
        // With actions at random, a branch on the cell would be mispredicted for every other message.
        for _ in 1..CELLS {
            let is_in_use = (cell == action.latest_cell) | (u64::from(cell) == reading);
            cell += select_unpredictable(is_in_use, action.cell_bytes, 0);
        }
        action.latest_cell = cell;
        action.count += 1;
        self.sequence += 1;
        let (cell, entry, sequence) = (cell as usize, action.entry as usize, self.sequence);
        // Stores leave the core in order, so without these each line that the reader has had would be fetched in turn.
        segment.prefetch_to_write(cell + BODY + body.len().saturating_sub(1));
        segment.prefetch_to_write(entry);

        // SAFETY: every offset below is that of a word in the control part, or in an entry or a cell, which `allocate`
        // has found to lie in the segment. The loop above has passed two of the three cells at most.
        let word = |offset| unsafe { segment.word_unchecked(offset) };
        // Relaxed, then release: a reader that sees any word below also sees this state and the head before, after its
        // own fence.
        word(cell).store(sequence << 2 | WRITING, Relaxed);
        fence(Release);
        word(cell + COUNT).store(action.count, Relaxed);
        word(cell + SHAPE).store(u64::from(note) << 32 | body.len() as u64, Relaxed);
        for (at, value) in words.into_iter().enumerate() {
            word(cell + WORDS + 8 * at).store(value, Relaxed);
        }
        store_bytes(segment, cell + BODY, body);
        word(log_place(sequence)).store(number.into(), Relaxed);
        // Release, all four: the reader follows them from the last to the first, and then reads the message.
        word(cell).store(sequence << 2 | if has_loans { LENDING } else { READY }, Release);
        word(entry + LATEST_CELL).store(cell as u64, Release);
        word(entry + LATEST_SEQUENCE).store(sequence, Release);
        word(HEAD).store(sequence, Release);
        MessageId { sequence, cell }
    }

    /// Has the reader count so many messages as lost.
    pub fn refuse(&mut self, count: u64) {
        self.refused += count;
        // Relaxed: the count guards no data.
        self.segment.word(REFUSED).store(self.refused, Relaxed);
    }

    /// Call after writing or refusing. Returns true if the reader must be told.
    #[inline(always)]
    pub fn announce(&mut self) -> bool {
        // SeqCst: the load must not come first, or a preemption could part it from the message.
        compiler_fence(SeqCst);
        // Relaxed: a reader that takes its promise back goes on looking for a while.
        if self.segment.word(ATTENTION).load(Relaxed) == POLLING {
            return false;
        }
        // SeqCst: pairs with the fence in `Reader::rest`.
        fence(SeqCst);
        disarm(&self.segment)
    }

    /// The latest message of each action that has had one.
    pub fn messages(&self) -> impl Iterator<Item = MessageId> {
        self.actions.iter().filter(|action| action.latest_cell != 0).map(|action| {
            // Relaxed: this end has stored it.
            let sequence = self.segment.word(action.entry as usize + LATEST_SEQUENCE).load(Relaxed);
            MessageId { sequence, cell: action.latest_cell as usize }
        })
    }

    /// The means to take messages back on any thread, even after the writer has gone.
    pub fn revoker(&self) -> Revoker {
        Revoker(self.segment.clone())
    }
}

/// Stores bytes as words, of which the last is filled up with zeros.
#[inline(always)]
fn store_bytes(segment: &Segment, place: usize, bytes: &[u8]) {
    assert!(place.is_multiple_of(8));
    assert!(place + bytes.len().next_multiple_of(8) <= segment.size_bytes());
    // SAFETY: just checked, for each word that the bytes fill. Relaxed: the caller publishes them.
    let store =
        |at: usize, value| unsafe { segment.word_unchecked(place + 8 * at) }.store(value, Relaxed);
    let (words, rest) = bytes.as_chunks::<8>();
    for (at, &word) in words.iter().enumerate() {
        store(at, u64::from_le_bytes(word));
    }
    if !rest.is_empty() {
        let last = match bytes.last_chunk() {
            Some(&last) => u64::from_le_bytes(last) >> (64 - 8 * rest.len()),
            None => rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        store(words.len(), last);
    }
}

/// Takes a [`Writer`]'s messages back. Of the reader and all revokers, only one gets a message with loans.
#[derive(Clone, Debug)]
pub struct Revoker(Arc<Segment>);

impl Revoker {
    /// Takes a message back. If it is still the latest of its action, the reader counts it as lost. Returns false if the
    /// message has gone, or has loans that the reader has taken.
    pub fn revoke(&self, MessageId { sequence, cell }: MessageId) -> bool {
        let take = |state| {
            let is_ready = state == sequence << 2 | READY || state == sequence << 2 | LENDING;
            is_ready.then_some(sequence << 2 | TAKEN)
        };
        // Release: a reader that finds the message taken also finds the message that has replaced it.
        self.0.word(cell).fetch_update(Release, Relaxed, take).is_ok()
    }

    /// Whether a message with loans could be taken back a moment ago.
    pub fn is_unread(&self, MessageId { sequence, cell }: MessageId) -> bool {
        // Relaxed: only a hint.
        self.0.word(cell).load(Relaxed) == sequence << 2 | LENDING
    }

    /// Whether the reader has gone, so that what is unread will stay so.
    pub fn is_closed(&self) -> bool {
        // Relaxed: only a hint.
        self.0.word(CLOSED).load(Relaxed) != 0
    }
}
