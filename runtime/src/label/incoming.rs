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
    entries: Vec<Entry>,
    /// The actions, each followed by a NUL for C's sake. The first is the empty one.
    texts: String,
    contexts: Contexts,
    /// Where the defined actions end in `texts`. That of a lossy message may follow.
    defined_end: usize,
    epoch: i64,
    /// The length of all actions together.
    action_bytes: usize,
    /// A private copy of the last definition, because the writer could change the bytes once they are checked.
    copy: Vec<u8>,
}

/// It is small, because a thread that reads many rings has a table for each in its cache.
#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    /// Where its action starts in `texts`. Unless the label is defined, that is zero.
    start: u32,
    length: u8,
    /// Whether a bridge has told the other host of it.
    is_relayed: bool,
    context: u16,
}

impl Entry {
    fn is_defined(&self) -> bool {
        self.start != 0
    }

    /// An action has at most 255 bytes.
    fn add_action(&mut self, texts: &mut String, action: &str) {
        (self.start, self.length) = (texts.len() as u32, action.len() as u8);
        texts.extend([action, "\0"]);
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
        let Entry { start, length, .. } = self.entries[self.place(number)];
        self.texts.get(start as usize..start as usize + usize::from(length)).unwrap_or_default()
    }

    #[inline(always)]
    pub(crate) fn action_with_nul(&self, number: u32) -> &[u8] {
        let Entry { start, length, .. } = self.entries[self.place(number)];
        let end = start as usize + usize::from(length);
        let action = self.texts.as_bytes().get(start as usize..=end);
        action.filter(|action| action.ends_with(b"\0")).unwrap_or(b"\0")
    }

    /// For a lossy ring, whose messages each bring their own action. It lasts until the next is set or defined.
    pub(crate) fn set_action(&mut self, number: u32, action: &str) {
        let place = self.place(number);
        self.texts.truncate(self.defined_end);
        self.entries[place].add_action(&mut self.texts, action);
    }

    #[inline(always)]
    pub(crate) fn context(&self, number: u32) -> &Context {
        self.contexts.get(self.entries[self.place(number)].context)
    }

    /// Returns true if the other host has yet to be told of this label, as is always so for an undefined one.
    #[inline]
    pub(crate) fn mark_relayed(&mut self, number: u32) -> bool {
        let place = self.place(number);
        let entry = &mut self.entries[place];
        let is_defined = entry.is_defined();
        !std::mem::replace(&mut entry.is_relayed, is_defined)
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
        if self.entries[place].is_defined() {
            return Some(());
        }

        definition.clone_into(&mut self.copy);
        let (action, context) = split_action(&self.copy)?;
        let context = self.contexts.number_of(context, Context::parse)?;
        let entry = &mut self.entries[place];
        self.texts.truncate(self.defined_end);
        entry.add_action(&mut self.texts, action);
        self.defined_end = self.texts.len();
        entry.context = context;
        self.action_bytes += action.len();
        (self.action_bytes + self.contexts.total_bytes <= MAX_TABLE_BYTES).then_some(())
    }

    fn start_epoch(&mut self, epoch: i64) {
        (self.epoch, self.action_bytes) = (epoch, 0);
        self.pages.clear();
        self.contexts.clear();
        self.entries.clear();
        "\0".clone_into(&mut self.texts);
        self.defined_end = self.texts.len();
        self.add_page();
    }

    /// Gives where it starts.
    fn add_page(&mut self) -> u16 {
        let start = self.entries.len();
        self.entries.resize(start + PAGE_ENTRIES, Entry::default());
        start as u16
    }
}
