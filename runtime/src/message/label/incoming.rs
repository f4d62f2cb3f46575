//! The labels that the writer of one ring has defined.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::context::{Context, Contexts};
use super::{DEFAULT_LABEL, MAX_DEFINITION_BYTES, MAX_TABLE_BYTES, split_action};
use crate::PayloadType;
use crate::service::descriptions::ReceivedTypes;

/// An outbox numbers its labels for all its rings, so one ring may see only a few of thousands. Entries are
/// therefore kept in pages, and only the pages that are needed.
const PAGE_ENTRIES: usize = 8;

#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct DefinedLabels {
    /// A copy of the context of the label [`DEFAULT_LABEL`], which most messages have. It is the same in every epoch, and is
    /// kept through them: a reader may have it from its own ring, and hear of the next epoch in a shared one.
    default_context: Context,
    /// By the label's number over [`PAGE_ENTRIES`]: where its page starts in `entries`. The first page has only
    /// entries that are not defined.
    pages: Vec<u16>,
    entries: Vec<Entry>,
    /// The actions, each followed by a NUL for C's sake. The first is the empty one.
    texts: String,
    contexts: Contexts,
    epoch: i64,
    /// The length of all actions together.
    action_bytes: usize,
    /// A private copy of the last definition, because the writer could change the bytes once they are checked.
    copy: Vec<u8>,
    /// Made by the first description.
    types: Option<Box<ReceivedTypes>>,
    /// The latest [checks](type_check) that have passed in this epoch, by the low bits of the label's number. They are
    /// atomic only so that threads can share a message. Relaxed everywhere: each word is a whole verdict.
    passed_checks: [AtomicU64; 8],
}

/// Stands for the question whether a payload with this label and size can be read as a type. Two questions get the same
/// number only by as small a chance as two types get one fingerprint.
#[inline(always)]
fn type_check(number: u16, wanted: &PayloadType, payload_bytes: usize) -> u64 {
    wanted.fingerprint() ^ (payload_bytes as u64) << 16 ^ u64::from(number)
}

/// An entry is kept small, because a thread that reads many rings has a table for each in its cache.
#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    /// Where its action starts in `texts`. Unless the label is defined, that is zero.
    start: u32,
    length: u8,
    /// Whether a forwarding inbox has passed its definition on.
    is_forwarded: bool,
    context: u16,
}

impl Entry {
    fn is_defined(&self) -> bool {
        self.start != 0
    }
}

impl DefinedLabels {
    /// A label that is not defined stands for the empty action and the empty context. That is cheaper than to refuse
    /// it, and its sender could have sent the same anyway.
    #[inline(always)]
    fn entry(&self, number: u16) -> Entry {
        let entry = self.place(number).and_then(|place| self.entries.get(place));
        entry.copied().unwrap_or_default()
    }

    #[inline(always)]
    fn place(&self, number: u16) -> Option<usize> {
        let (page, within) =
            (usize::from(number) / PAGE_ENTRIES, usize::from(number) % PAGE_ENTRIES);
        Some(usize::from(*self.pages.get(page)?) + within)
    }

    #[inline(always)]
    pub(crate) fn action(&self, number: u16) -> &str {
        let Entry { start, length, .. } = self.entry(number);
        self.texts.get(start as usize..start as usize + usize::from(length)).unwrap_or_default()
    }

    #[inline(always)]
    pub(crate) fn action_with_nul(&self, number: u16) -> &[u8] {
        let Entry { start, length, .. } = self.entry(number);
        let end = start as usize + usize::from(length);
        let action = self.texts.as_bytes().get(start as usize..=end);
        action.filter(|action| action.ends_with(b"\0")).unwrap_or(b"\0")
    }

    #[inline(always)]
    pub(crate) fn context(&self, number: u16) -> &Context {
        if number == DEFAULT_LABEL {
            &self.default_context
        } else {
            self.contexts.get(self.entry(number).context)
        }
    }

    /// Whether such a payload has [been found](Self::note_accepted) to be of this type. That takes no look at the label.
    #[inline(always)]
    pub(crate) fn was_accepted(
        &self,
        number: u16,
        wanted: &PayloadType,
        payload_bytes: usize,
    ) -> bool {
        self.passed_check(number).load(Relaxed) == type_check(number, wanted, payload_bytes)
    }

    pub(crate) fn note_accepted(&self, number: u16, wanted: &PayloadType, payload_bytes: usize) {
        self.passed_check(number).store(type_check(number, wanted, payload_bytes), Relaxed);
    }

    #[inline(always)]
    fn passed_check(&self, number: u16) -> &AtomicU64 {
        &self.passed_checks[usize::from(number) % self.passed_checks.len()]
    }

    /// The types that the writer has described.
    pub(crate) fn types(&mut self) -> &mut ReceivedTypes {
        self.types.get_or_insert_default()
    }

    /// Returns true if this label's definition has yet to be passed on, as is always so for an undefined one.
    #[inline]
    pub(crate) fn mark_forwarded(&mut self, number: u16) -> bool {
        match self.place(number).filter(|_| self.entry(number).is_defined()) {
            Some(place) => !std::mem::replace(&mut self.entries[place].is_forwarded, true),
            None => true,
        }
    }

    /// Takes a definition in. Gives nothing if it is malformed, or more than a sound writer would have us keep.
    pub(crate) fn define(&mut self, number: u16, epoch: i64, definition: &[u8]) -> Option<()> {
        if definition.len() > MAX_DEFINITION_BYTES {
            return None;
        }
        if self.entries.is_empty() || self.epoch != epoch {
            self.start_epoch(epoch);
        }
        let page = usize::from(number) / PAGE_ENTRIES;
        if self.pages.len() <= page {
            self.pages.resize(page + 1, 0);
        }
        if self.pages[page] == 0 {
            self.pages[page] = self.add_page();
        }
        let place = self.place(number)?;
        // A shared ring repeats its definitions for each new reader.
        if self.entries[place].is_defined() {
            return Some(());
        }

        definition.clone_into(&mut self.copy);
        let (action, context) = split_action(&self.copy)?;
        let context = self.contexts.number_of(context, |bytes| {
            Context::parse(bytes, |fingerprint| self.types.as_ref()?.find(fingerprint))
        })?;
        if number == DEFAULT_LABEL {
            self.default_context = self.contexts.get(context).clone();
        }
        let entry = &mut self.entries[place];
        // An action has at most 255 bytes.
        (entry.start, entry.length) = (self.texts.len() as u32, action.len() as u8);
        entry.context = context;
        self.texts.extend([action, "\0"]);
        self.action_bytes += action.len();
        (self.action_bytes + self.contexts.total_bytes <= MAX_TABLE_BYTES).then_some(())
    }

    fn start_epoch(&mut self, epoch: i64) {
        (self.epoch, self.action_bytes) = (epoch, 0);
        self.passed_checks = Default::default();
        self.pages.clear();
        self.contexts.clear();
        self.entries.clear();
        "\0".clone_into(&mut self.texts);
        self.add_page();
    }

    /// Gives where it starts.
    fn add_page(&mut self) -> u16 {
        let start = self.entries.len();
        self.entries.resize(start + PAGE_ENTRIES, Entry::default());
        start as u16
    }
}

#[cfg(test)]
mod tests {
    use super::super::Definition;
    use super::*;
    use crate::Address;

    #[test]
    fn the_default_label_keeps_its_group_in_the_next_epoch_and_no_other_label_lasts() {
        let group: Address = "news@local".parse().unwrap();
        let definition = |action| Definition::encode(action, None, None, Some(&group));
        let mut labels = DefinedLabels::default();
        labels.define(DEFAULT_LABEL, 1, &definition("")).unwrap();
        labels.define(1, 1, &definition("old")).unwrap();
        labels.define(2, 2, &definition("new")).unwrap();
        assert_eq!(labels.context(DEFAULT_LABEL).group.as_deref(), Some(&group));
        assert_eq!([DEFAULT_LABEL, 1, 2].map(|number| labels.action(number)), ["", "", "new"]);
    }
}
