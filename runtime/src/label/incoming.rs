//! The labels that the writer of one ring has defined.

use super::context::{Context, Contexts};
use super::{MAX_DEFINITION_BYTES, MAX_LABELS, MAX_TABLE_BYTES, split_action};

/// An outbox numbers its labels for all its rings, so one ring may see only a few of thousands. Entries are
/// therefore kept in pages, and only the pages that are needed.
const PAGE_ENTRIES: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct DefinedLabels {
    /// By the label's number over [`PAGE_ENTRIES`]: its page in `entries`. Page 0 has only empty entries.
    pages: Vec<u16>,
    entries: Vec<Entry>,
    /// The actions, each followed by a NUL for C's sake. An empty one comes first.
    texts: String,
    contexts: Contexts,
    epoch: i64,
    /// The length of all actions together.
    action_bytes: usize,
    /// A private copy of the last definition, because the writer could change the bytes once they are checked.
    copy: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    /// Where its action is in `texts`. Zero unless it is defined.
    start: u32,
    action_bytes: u8,
    /// Whether a bridge has told the other host of it.
    is_relayed: bool,
    context: u16,
}

impl DefinedLabels {
    /// Whether the number lies in the range of those that are defined. That is cheaper to check for each message
    /// than whether it is one of them, and any other in the range stands for the empty action.
    #[inline(always)]
    pub(crate) fn covers(&self, number: u32) -> bool {
        (number as usize / PAGE_ENTRIES) < self.pages.len()
    }

    #[inline(always)]
    fn place(&self, number: u32) -> usize {
        let (page, within) = (number as usize / PAGE_ENTRIES, number as usize % PAGE_ENTRIES);
        usize::from(self.pages[page]) * PAGE_ENTRIES + within
    }

    /// This and those below panic unless the number is [covered](Self::covers).
    #[inline(always)]
    pub(crate) fn action(&self, number: u32) -> &str {
        let Entry { start, action_bytes, .. } = self.entries[self.place(number)];
        &self.texts[start as usize..start as usize + usize::from(action_bytes)]
    }

    #[inline(always)]
    pub(crate) fn action_with_nul(&self, number: u32) -> &[u8] {
        let Entry { start, action_bytes, .. } = self.entries[self.place(number)];
        &self.texts.as_bytes()[start as usize..start as usize + usize::from(action_bytes) + 1]
    }

    #[inline(always)]
    pub(crate) fn context(&self, number: u32) -> &Context {
        self.contexts.get(self.entries[self.place(number)].context)
    }

    /// Returns true the first time.
    #[inline]
    pub(crate) fn mark_relayed(&mut self, number: u32) -> bool {
        let place = self.place(number);
        let entry = &mut self.entries[place];
        !std::mem::replace(&mut entry.is_relayed, entry.start != 0)
    }

    /// Takes a definition in. Gives nothing if it is malformed, or more than a sound writer would have us keep.
    pub(crate) fn define(&mut self, number: u32, epoch: i64, definition: &[u8]) -> Option<()> {
        if number as usize >= MAX_LABELS || definition.len() > MAX_DEFINITION_BYTES {
            return None;
        }
        if self.entries.is_empty() || self.epoch != epoch {
            self.start_epoch(epoch);
        }
        let page = number as usize / PAGE_ENTRIES;
        if self.pages.len() <= page {
            self.pages.resize(page + 1, 0);
        }
        if self.pages[page] == 0 {
            self.pages[page] = (self.entries.len() / PAGE_ENTRIES) as u16;
            self.entries.extend([Entry::default(); PAGE_ENTRIES]);
        }
        let place = self.place(number);
        // A shared ring repeats its definitions for each new reader.
        if self.entries[place].start != 0 {
            return Some(());
        }

        definition.clone_into(&mut self.copy);
        let (action, context) = split_action(&self.copy)?;
        let context = self.contexts.number_of(context, Context::parse)?;
        let start = self.texts.len() as u32;
        self.entries[place] =
            Entry { start, action_bytes: action.len() as u8, is_relayed: false, context };
        self.texts.extend([action, "\0"]);
        self.action_bytes += action.len();
        (self.action_bytes + self.contexts.total_bytes <= MAX_TABLE_BYTES).then_some(())
    }

    fn start_epoch(&mut self, epoch: i64) {
        (self.epoch, self.action_bytes) = (epoch, 0);
        self.pages.clear();
        self.entries.clear();
        self.entries.extend([Entry::default(); PAGE_ENTRIES]);
        self.texts.clear();
        self.texts.push('\0');
        self.contexts.clear();
    }
}
