//! Which topics a subscriber wants.

use foldhash::HashSet;

use crate::Pattern;
use crate::limits::{MAX_NAMED_TOPICS, MAX_PATTERNS, MAX_TOPIC_PATTERN_BYTES};
use crate::state::frame::Topics;
use crate::state::table::Table;

#[derive(Default)]
pub(super) enum Interest {
    #[default]
    Unsubscribed,
    All,
    Named(HashSet<Box<[u8]>>),
    /// There is at least one pattern.
    Matching {
        named: HashSet<Box<[u8]>>,
        patterns: Vec<Pattern>,
    },
}

impl Interest {
    /// What a client has asked for, as far as that is within the limits.
    pub(super) fn new(topics: Topics) -> Self {
        let Topics::Chosen { named, patterns } = topics else {
            return Self::All;
        };
        let named = named.into_iter().take(MAX_NAMED_TOPICS);
        let named = named.map(|topic| topic.into_vec().into()).collect();
        let patterns = patterns.iter().filter(|text| text.len() <= MAX_TOPIC_PATTERN_BYTES);
        let patterns: Vec<_> = patterns.take(MAX_PATTERNS).map(|text| Pattern::new(text)).collect();
        if patterns.is_empty() { Self::Named(named) } else { Self::Matching { named, patterns } }
    }

    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Unsubscribed => true,
            Self::All | Self::Matching { .. } => false,
            Self::Named(topics) => topics.is_empty(),
        }
    }

    #[inline]
    pub(super) fn includes(&self, topic: &[u8]) -> bool {
        match self {
            Self::Unsubscribed => false,
            Self::All => true,
            Self::Named(topics) => topics.contains(topic),
            Self::Matching { named, patterns } => {
                let text = String::from_utf8_lossy(topic);
                named.contains(topic) || patterns.iter().any(|pattern| pattern.matches(&text))
            }
        }
    }

    /// The slots of the wanted topics, highest first. Gives nothing if all topics are wanted.
    pub(super) fn slots(&self, table: &Table) -> Option<Vec<usize>> {
        let mut slots: Vec<_> = match self {
            Self::All => return None,
            Self::Named(topics) => topics.iter().filter_map(|topic| table.slot(topic)).collect(),
            Self::Unsubscribed | Self::Matching { .. } => {
                let entries = table.entries.iter();
                let wanted = entries.filter(|(_, entry)| self.includes(entry.write.view().topic()));
                wanted.map(|(slot, _)| slot).collect()
            }
        };
        slots.sort_unstable_by(|one, other| other.cmp(one));
        Some(slots)
    }
}
