//! Sets of a roster's members, and which of them want each action.

use crate::Envelope;
use crate::message::label::{Label, LabelSet, Labels};

/// Members, by their place in the roster.
#[derive(Debug, Default)]
pub(crate) struct MemberSet(Vec<u64>);

impl MemberSet {
    /// Of the first `count` members, those that are chosen.
    pub(super) fn of(count: usize, mut is_chosen: impl FnMut(usize) -> bool) -> Self {
        let mut words = vec![0; count.div_ceil(64)];
        for member in (0..count).filter(|&member| is_chosen(member)) {
            words[member / 64] |= 1 << (member % 64);
        }
        Self(words)
    }

    pub(super) fn contains(&self, member: usize) -> bool {
        self.0.get(member / 64).is_some_and(|word| word >> (member % 64) & 1 != 0)
    }

    pub(super) fn words(&self) -> &[u64] {
        &self.0
    }
}

/// For each action that has been asked about, the members whose filters let it through. So a member that does not want
/// a message costs it a bit.
#[derive(Debug)]
pub(super) struct Verdicts {
    /// They only number the actions, and no ring has them.
    labels: Labels,
    known: LabelSet,
    /// The words of a [`MemberSet`] for each label, by its number.
    words: Vec<u64>,
}

impl Verdicts {
    pub(super) fn new() -> Self {
        Self { labels: Labels::new(None), known: LabelSet::default(), words: Vec::new() }
    }

    /// The label of a message's action, if that has been asked about.
    #[inline(always)]
    pub(super) fn label_of(&mut self, envelope: &Envelope<'_>) -> Option<Label> {
        self.labels.find(&envelope.action_alone())
    }

    /// The words of the set for a message, of `count` members. `wants` is asked the first time.
    #[inline]
    pub(super) fn of(
        &mut self,
        envelope: &Envelope<'_>,
        count: usize,
        wants: impl Fn(usize) -> bool,
    ) -> &[u64] {
        let label = self.labels.find_or_add(&envelope.action_alone());
        let length = count.div_ceil(64);
        let range = usize::from(label.number) * length..(usize::from(label.number) + 1) * length;
        if !self.known.contains(label) {
            if self.words.len() < range.end {
                self.words.resize(range.end, 0);
            }
            let words = &mut self.words[range.clone()];
            words.fill(0);
            for member in (0..count).filter(|&member| wants(member)) {
                words[member / 64] |= 1 << (member % 64);
            }
            self.known.insert(label);
        }
        &self.words[range]
    }
}

/// Lists the members that are in both sets.
#[inline]
pub(super) fn list_common(first: &[u64], second: &[u64], list: &mut Vec<usize>) {
    list.clear();
    for (at, (first, second)) in first.iter().zip(second).enumerate() {
        let mut word = first & second;
        while word != 0 {
            list.push(64 * at + word.trailing_zeros() as usize);
            word &= word - 1;
        }
    }
}
