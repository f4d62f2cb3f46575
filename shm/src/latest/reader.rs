//! The reading end of a table. It checks each offset and count that it finds there.

use std::cmp::Reverse;

use super::*;
use crate::atomic::Ordering::{Acquire, SeqCst};
use crate::atomic::fence;
use crate::ring::MAX_ACTION_BYTES;
use crate::{Corrupt, preamble};

/// How often a copy is tried before the action is left to the next round. The writer sees `reading` much sooner.
const COPY_TRIES: usize = if cfg!(loom) { 2 } else { 32 };

/// More messages than a writer can count in centuries.
const MAX_COUNT: u64 = 1 << 62;

/// The reading end of a table.
#[derive(Debug)]
pub struct Reader {
    segment: Segment,
    limits: Limits,
    /// By the action's number.
    actions: Vec<Action>,
    /// The actions that are left of this round, the next one last, each with its sequence number at the round's start.
    round: Vec<(u64, u32)>,
    /// How many rounds have begun.
    rounds: u64,
    /// The head when this round began.
    passed: u64,
    /// How many of the writer's refusals have been told of.
    refused: u64,
    /// How many messages have been taken, missed or lost.
    counted: u64,
}

/// What the reader knows of one action.
#[derive(Debug)]
struct Action {
    text: Box<str>,
    entry: usize,
    /// The sequence number and the count of the last message that was taken or lost.
    sequence: u64,
    count: u64,
    /// The last round that has looked at it.
    round: u64,
}

/// What a [`Reader`] has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// The latest message of an action.
    Message(Taken),
    /// So many messages were refused or taken back, and no later one stands for them.
    Lost(u64),
}

/// A message that a [`Reader`] has taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Taken {
    /// Its number among all of the table's.
    pub sequence: u64,
    /// The number of its [action](Reader::action).
    pub action: u32,
    /// How many of that action have come since the last that was taken.
    pub missed: u64,
    /// As written.
    pub note: u32,
    /// As written.
    pub words: Words,
    /// How much of the buffer it fills.
    pub body_bytes: usize,
}

/// A whole copy of a cell, but for its body.
struct Copied {
    state: u64,
    count: u64,
    note: u32,
    words: Words,
    body_bytes: usize,
}

impl Reader {
    /// Starts reading the table that a peer laid out in a segment of at least [`CONTROL_BYTES`].
    pub fn open(segment: Segment, limits: Limits) -> Result<Self, Corrupt> {
        preamble::check(&segment, MAGIC)?;
        segment.note_part_allocated(CONTROL_BYTES);
        let (actions, round) = Default::default();
        Ok(Self { segment, limits, actions, round, rounds: 0, passed: 0, refused: 0, counted: 0 })
    }

    /// The action with this number.
    pub fn action(&self, number: u32) -> &str {
        &self.actions[number as usize].text
    }

    /// How many actions it has found.
    pub fn action_count(&self) -> usize {
        self.actions.len()
    }

    /// How many rounds have begun, and how many are over. A round has all that was written before it began.
    pub fn rounds(&self) -> (u64, u64) {
        (self.rounds, self.rounds - u64::from(!self.round.is_empty()))
    }

    /// Copies the next message of this round to `buffer`, which holds the largest body. If the round is over, it begins
    /// one more. It may give nothing while the writer keeps overtaking it.
    pub fn take(&mut self, buffer: &mut [u8]) -> Result<Option<Found>, Corrupt> {
        if self.round.is_empty() {
            self.begin_round()?;
            // Relaxed: the count guards no data.
            let refused = self.segment.word(REFUSED).load(Relaxed);
            if refused != self.refused {
                let count = self.count(self.refused, refused)?;
                self.refused = refused;
                return Ok(Some(Found::Lost(count)));
            }
        }
        while let Some((_, number)) = self.round.pop() {
            if let Some(found) = self.take_latest(number, buffer)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// How many messages the writer says that it has written.
    pub fn written(&self) -> u64 {
        // Relaxed: only a hint.
        self.segment.word(HEAD).load(Relaxed)
    }

    /// How many messages the writer has refused that [`take`](Self::take) has yet to tell of.
    pub fn untold_refusals(&self) -> u64 {
        // Relaxed: the count guards no data.
        self.segment.word(REFUSED).load(Relaxed).saturating_sub(self.refused).min(MAX_COUNT)
    }

    /// Counts the messages by which a count of the writer's has risen.
    fn count(&mut self, before: u64, now: u64) -> Result<u64, Corrupt> {
        let is_sound = now > before && now - before <= MAX_COUNT - self.counted;
        if !is_sound {
            return Err(Corrupt::Table);
        }
        self.counted += now - before;
        Ok(now - before)
    }

    fn begin_round(&mut self) -> Result<(), Corrupt> {
        self.rounds += 1;
        // Acquire: the log and the entries come before the head.
        let head = self.segment.word(HEAD).load(Acquire);
        let passed = std::mem::replace(&mut self.passed, head);
        if head == passed {
            return Ok(());
        }
        if head < passed || head > MAX_COUNT {
            return Err(Corrupt::Table);
        }
        self.read_new_entries()?;
        if !self.read_log(passed, head) {
            for number in 0..self.actions.len() {
                self.add_to_round(number);
            }
        }
        self.round.sort_unstable_by_key(|&(sequence, _)| Reverse(sequence));
        Ok(())
    }

    /// Adds the actions of the messages after `passed` to the round. Returns false if that may have left some out, or
    /// if it is less work to look at all actions.
    fn read_log(&mut self, passed: u64, head: u64) -> bool {
        if head - passed >= LOG_LENGTH.min(self.actions.len() as u64) {
            return false;
        }
        for sequence in passed + 1..=head {
            // Relaxed: it may be a later message's, until the head says that it was not.
            let number = self.segment.word(log_place(sequence)).load(Relaxed);
            self.add_to_round(number as usize);
        }
        // Acquire: pairs with the fence in `Writer::write`. The message after the head may be in the log already.
        fence(Acquire);
        self.segment.word(HEAD).load(Relaxed).wrapping_sub(passed) < LOG_LENGTH
    }

    /// Adds an action, if there is one with this number, it has changed, and the round does not have it.
    fn add_to_round(&mut self, number: usize) {
        let Some(action) = self.actions.get_mut(number) else {
            return;
        };
        if std::mem::replace(&mut action.round, self.rounds) == self.rounds {
            return;
        }
        // Acquire: the entry's cell comes before its sequence number.
        let sequence = self.segment.word(action.entry + LATEST_SEQUENCE).load(Acquire);
        if sequence > action.sequence {
            self.round.push((sequence, number as u32));
        }
    }

    fn read_new_entries(&mut self) -> Result<(), Corrupt> {
        // Acquire: the entries come before their count, so the loads below are relaxed.
        let count = self.segment.word(ACTIONS).load(Acquire);
        if count > self.limits.actions as u64 {
            return Err(Corrupt::Table);
        }
        while self.actions.len() < count as usize {
            let link = self.actions.last().map_or(FIRST_ENTRY, |last| last.entry + NEXT_ENTRY);
            let entry = self.check_place(self.segment.word(link).load(Relaxed), ACTION)?;
            let text = self.text((entry + ACTION) as u64, MAX_ACTION_BYTES)?;
            let text = String::from_utf8(text).map_err(|_| Corrupt::Table)?.into();
            self.actions.push(Action { text, entry, sequence: 0, count: 0, round: 0 });
        }
        Ok(())
    }

    /// What the writer has [kept](Writer::add_text) at a place that a message has named.
    pub fn text(&self, place: u64, max_bytes: usize) -> Result<Vec<u8>, Corrupt> {
        let place = self.check_place(place, 8)?;
        // Relaxed: a text never changes, and comes before whatever names it.
        let length = self.segment.word(place).load(Relaxed);
        if length > max_bytes as u64 {
            return Err(Corrupt::Table);
        }
        let mut text = vec![0; (length as usize).next_multiple_of(8)];
        self.load_bytes(place + 8, &mut text)?;
        text.truncate(length as usize);
        Ok(text)
    }

    /// Checks that so many bytes at a place are in the segment, and start with a word.
    fn check_place(&self, place: u64, bytes: usize) -> Result<usize, Corrupt> {
        let is_inside = place.saturating_add(bytes as u64) <= self.segment.size_bytes() as u64;
        (is_inside && place.is_multiple_of(8)).then_some(place as usize).ok_or(Corrupt::Table)
    }

    /// Fills a buffer of whole words.
    fn load_bytes(&self, place: usize, buffer: &mut [u8]) -> Result<(), Corrupt> {
        self.check_place(place as u64, buffer.len())?;
        for (at, word) in buffer.as_chunks_mut().0.iter_mut().enumerate() {
            // Relaxed: the caller knows, or finds out, whether they are whole.
            *word = self.segment.word(place + 8 * at).load(Relaxed).to_le_bytes();
        }
        Ok(())
    }

    /// Gives nothing if the writer has overtaken each try. The action is then in the next round.
    fn take_latest(&mut self, number: u32, buffer: &mut [u8]) -> Result<Option<Found>, Corrupt> {
        let Some(copied) = self.copy_latest(self.actions[number as usize].entry, buffer)? else {
            return Ok(None);
        };
        let Copied { state, count, note, words, body_bytes } = copied;
        let messages = self.count(self.actions[number as usize].count, count)?;
        let (action, sequence) = (&mut self.actions[number as usize], state >> 2);
        (action.sequence, action.count) = (sequence, count);
        if state & 3 == TAKEN {
            return Ok(Some(Found::Lost(messages)));
        }
        let missed = messages - 1;
        let taken = Taken { sequence, action: number, missed, note, words, body_bytes };
        Ok(Some(Found::Message(taken)))
    }

    /// Copies a message that was an entry's latest during this call, or a later one. It is one that has been taken
    /// back only if nothing has replaced that.
    fn copy_latest(&self, entry: usize, buffer: &mut [u8]) -> Result<Option<Copied>, Corrupt> {
        // Acquire: the cell comes before the entry's word for it.
        let latest_cell = || self.segment.word(entry + LATEST_CELL).load(Acquire);
        let mut named_cell = None;
        for _ in 0..COPY_TRIES {
            if let Some(cell) = named_cell
                && let Some(copied) = self.copy(cell, buffer)?
                && copied.state & 3 != TAKEN
            {
                return Ok(Some(copied));
            }
            let cell = latest_cell();
            if let Some(copied) = self.copy(cell, buffer)?
                && (copied.state & 3 != TAKEN || self.is_latest(entry, copied.state >> 2))
            {
                return Ok(Some(copied));
            }
            if named_cell.is_none() {
                // Relaxed: only a hint.
                self.segment.word(READING).store(cell, Relaxed);
                named_cell = Some(cell);
            }
        }
        Ok(None)
    }

    fn is_latest(&self, entry: usize, sequence: u64) -> bool {
        // Relaxed: the caller has acquired the state that a revoker released.
        self.segment.word(entry + LATEST_SEQUENCE).load(Relaxed) == sequence
    }

    /// Copies a cell, and takes its loans. Gives nothing if the cell was being written, or has changed meanwhile.
    fn copy(&self, cell: u64, buffer: &mut [u8]) -> Result<Option<Copied>, Corrupt> {
        let cell = self.check_place(cell, BODY)?;
        let word = |offset| self.segment.word(cell + offset);
        // Acquire: the message comes before its state.
        let state = word(0).load(Acquire);
        if state & 3 == WRITING {
            return Ok(None);
        }
        // Relaxed, these and the body: they may be of several messages, until the state says that they were not.
        let (count, shape) = (word(COUNT).load(Relaxed), word(SHAPE).load(Relaxed));
        let words = std::array::from_fn(|at| word(WORDS + 8 * at).load(Relaxed));
        let body_bytes = shape as u32 as usize;
        if body_bytes > self.limits.body_bytes {
            return Err(Corrupt::Table);
        }
        self.load_bytes(cell + BODY, &mut buffer[..body_bytes.next_multiple_of(8)])?;
        // Acquire: pairs with the fence in `Writer::write`. What follows is relaxed, and has one winner in any order.
        fence(Acquire);
        let is_whole = match state & 3 {
            LENDING => {
                word(0).compare_exchange(state, state & !3 | TAKEN, Relaxed, Relaxed).is_ok()
            }
            _ => word(0).load(Relaxed) == state,
        };
        let note = (shape >> 32) as u32;
        Ok(is_whole.then_some(Copied { state, count, note, words, body_bytes }))
    }

    /// Asks to be told of the next message. Returns false if the caller must look again instead.
    pub fn rest(&mut self) -> bool {
        if !self.round.is_empty() {
            return false;
        }
        // Relaxed, then SeqCst: the fence pairs with the one in `Writer::announce`, and orders the loads after it.
        self.segment.word(ATTENTION).store(ARMED, Relaxed);
        fence(SeqCst);
        let has_news = self.segment.word(HEAD).load(Relaxed) != self.passed
            || self.segment.word(REFUSED).load(Relaxed) != self.refused;
        !(has_news && disarm(&self.segment))
    }

    /// For a reader that is not at [rest](Self::rest): tells the writer that it need not fence after its messages.
    pub fn promise_to_poll(&mut self) {
        // Relaxed: a writer that has yet to see it only fences in vain.
        self.segment.word(ATTENTION).store(POLLING, Relaxed);
    }

    /// A message that is being written just now may show late, so the reader must wait a while before it rests.
    pub fn take_promise_back(&mut self) {
        // Relaxed, then SeqCst: the caller's wait starts once the writer can see the word.
        self.segment.word(ATTENTION).store(AWAKE, Relaxed);
        fence(SeqCst);
    }

    /// Tells [revokers](Revoker::is_closed) that nothing more will be taken.
    pub fn close(&mut self) {
        // Relaxed: only a hint.
        self.segment.word(CLOSED).store(1, Relaxed);
    }
}
