//! The labels that the writer of one ring has defined.

use super::context::{Context, Contexts};
use super::{MAX_DEFINITION_BYTES, MAX_LABELS, MAX_TABLE_BYTES, split_action};

/// An outbox numbers its labels for all its rings, so one ring may see only a few of thousands. Entries are
/// therefore kept in pages, and only the pages that are needed.
const PAGE_ENTRIES: usize = 8;

#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct DefinedLabels {
    /// By the label's number over [`PAGE_ENTRIES`]: where its page starts in `entries`. The first page has only
    /// entries that are not defined.
    pages: Vec<u16>,
    /// Those past `used_entries` are left from an earlier epoch, for the sake of their memory.
    entries: Vec<Entry>,
    contexts: Contexts,
    used_entries: usize,
    epoch: i64,
    /// The length of all actions together.
    action_bytes: usize,
    /// A private copy of the last definition, because the writer could change the bytes once they are checked.
    copy: Vec<u8>,
}

#[derive(Clone, Debug, Default)]
struct Entry {
    /// It is followed by a NUL, for C's sake. Unless the label is defined, it is empty.
    action: String,
    /// Whether a bridge has told the other host of it.
    is_relayed: bool,
    context: u16,
}

impl Entry {
    fn set_action(&mut self, action: &str) {
        self.action.clear();
        self.action.reserve_exact(action.len() + 1);
        self.action.extend([action, "\0"]);
    }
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
        usize::from(self.pages[page]) + within
    }

    /// This and those below panic unless the number is [covered](Self::covers).
    #[inline(always)]
    pub(crate) fn action(&self, number: u32) -> &str {
        self.entries[self.place(number)].action.strip_suffix('\0').unwrap_or_default()
    }

    #[inline(always)]
    pub(crate) fn action_with_nul(&self, number: u32) -> &[u8] {
        let action = &self.entries[self.place(number)].action;
        if action.is_empty() { b"\0" } else { action.as_bytes() }
    }

    /// For a lossy ring, whose messages each bring their own action.
    pub(crate) fn set_action(&mut self, number: u32, action: &str) {
        let place = self.place(number);
        self.entries[place].set_action(action);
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
        !std::mem::replace(&mut entry.is_relayed, !entry.action.is_empty())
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
            self.pages[page] = self.add_page();
        }
        let place = self.place(number);
        // A shared ring repeats its definitions for each new reader.
        if !self.entries[place].action.is_empty() {
            return Some(());
        }

        definition.clone_into(&mut self.copy);
        let (action, context) = split_action(&self.copy)?;
        let context = self.contexts.number_of(context, Context::parse)?;
        let entry = &mut self.entries[place];
        entry.set_action(action);
        entry.context = context;
        self.action_bytes += action.len();
        (self.action_bytes + self.contexts.total_bytes <= MAX_TABLE_BYTES).then_some(())
    }

    fn start_epoch(&mut self, epoch: i64) {
        (self.epoch, self.action_bytes) = (epoch, 0);
        self.pages.clear();
        self.contexts.clear();
        self.used_entries = 0;
        self.add_page();
    }

    /// Gives where it starts.
    fn add_page(&mut self) -> u16 {
        let start = self.used_entries;
        self.used_entries += PAGE_ENTRIES;
        self.entries.resize(self.entries.len().max(self.used_entries), Entry::default());
        for entry in &mut self.entries[start..self.used_entries] {
            entry.action.clear();
            (entry.is_relayed, entry.context) = (false, 0);
        }
        start as u16
    }
}
