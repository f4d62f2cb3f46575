//! A worker's subscriptions by pattern, as they cross between hosts.

use serde::{Deserialize, Serialize};

use super::LOCAL_DOMAIN;
use crate::Reference;
use crate::group::{PatternList, Terms};
use crate::rendezvous::posting::encode;
use crate::types::pattern::overlap;

/// All the patterns to which one worker subscribes, with their options.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patterns {
    /// An encoded [`PatternList`].
    #[serde(with = "serde_bytes")]
    pub(super) body: Vec<u8>,
}

impl Patterns {
    /// Gives nothing if any subscription is malformed.
    pub(super) fn parse(body: &[u8]) -> Option<Self> {
        let list = PatternList::parse(body)?;
        let is_sound = list.entries.iter().all(|entry| Terms::parse(&entry.terms).is_some());
        is_sound.then(|| Self { body: body.into() })
    }

    /// Whom publishers would send to, for each pattern.
    pub fn subscribers(&self) -> Vec<Reference> {
        let entries = PatternList::parse(&self.body).unwrap_or_default().entries;
        entries.iter().filter_map(|entry| Some(Terms::parse(&entry.terms)?.subscriber)).collect()
    }

    /// The same patterns, with the subscriber named as `rename` says.
    pub fn with_subscriber(&self, rename: impl Fn(&Reference) -> Reference) -> Self {
        let mut list = PatternList::parse(&self.body).unwrap_or_default();
        list.rename_subscriber(rename);
        Self { body: encode(&list) }
    }

    /// Has publishers apply the patterns only to groups that match one of `exports`, each of which is
    /// `group@domain`. Leaves out the patterns that can match no such group, and gives nothing if that is all of them.
    pub fn within(&self, exports: &[String]) -> Option<Self> {
        let mut list = PatternList::parse(&self.body)?;
        list.entries
            .retain(|entry| exports.iter().any(|export| share_a_group(entry.pattern, export)));
        list.exports.push(exports.iter().map(String::as_str).collect());
        (!list.entries.is_empty()).then(|| Self { body: encode(&list) })
    }
}

/// Whether some group that can cross matches both patterns.
fn share_a_group(one: &str, other: &str) -> bool {
    let (Some(one), Some(other)) = (one.split_once('@'), other.split_once('@')) else {
        return false;
    };
    one.1 != LOCAL_DOMAIN && overlap(one.0, other.0) && overlap(one.1, other.1)
}
