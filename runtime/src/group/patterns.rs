//! Subscriptions by pattern.
//!
//! A worker has all of them in one posting, on the [board of patterns](Board::PATTERNS). Every publisher follows that
//! board beside its group's, and reads both before its first message.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::subscription::Terms;
use crate::limits::{MAX_PATTERN_LIST_BYTES, MAX_PATTERNS};
use crate::rendezvous::{Board, Posting, posting};
use crate::service::Process;
use crate::types::address::check_name;
use crate::types::domain_name::LOCAL;
use crate::types::pattern::{escape, matches};
use crate::{Address, Domain, Error, Reference, Result};

/// One worker's subscriptions by pattern, as the body of their posting.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct PatternList<'a> {
    #[serde(borrow)]
    pub(crate) entries: Vec<Entry<'a>>,
    /// For each bridge that the list has crossed, the patterns for what that bridge exports.
    pub(crate) exports: Vec<Vec<&'a str>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry<'a> {
    /// As `group@domain`.
    pub(crate) pattern: &'a str,
    /// Encoded [`Terms`], which only the publishers that the pattern covers spend time on.
    #[serde(borrow, with = "serde_bytes")]
    pub(crate) terms: Cow<'a, [u8]>,
}

impl<'a> PatternList<'a> {
    /// Gives nothing if the body is malformed, or past a limit.
    pub(crate) fn parse(body: &'a [u8]) -> Option<Self> {
        posting::decode(body).filter(|list: &Self| list.entries.len() <= MAX_PATTERNS)
    }

    /// The lists on the board of patterns, without any that is malformed.
    pub(crate) fn parse_all(items: &'a [Posting]) -> Vec<Self> {
        items.iter().filter_map(|item| Self::parse(&item.body)).collect()
    }

    fn encode_within_limits(&self) -> Result<Vec<u8>> {
        Error::check_limit("patterns of one subscriber", self.entries.len(), MAX_PATTERNS)?;
        let body = posting::encode(self);
        let what = "bytes of one subscriber's patterns and their options";
        Error::check_limit(what, body.len(), MAX_PATTERN_LIST_BYTES)?;
        Ok(body)
    }

    /// The subscriptions that cover a group.
    pub(crate) fn covering(&self, group: &Address) -> impl Iterator<Item = Terms<'_>> {
        let covers = |pattern: &str| matches(pattern, group.as_str());
        let is_exported_by = |patterns: &Vec<&str>| {
            group.domain() != LOCAL && patterns.iter().any(|pattern| covers(pattern))
        };
        let entries = if self.exports.iter().all(is_exported_by) { &self.entries[..] } else { &[] };
        let entries = entries.iter().filter(move |entry| covers(entry.pattern));
        entries.filter_map(|entry| Terms::parse(&entry.terms))
    }

    /// Has each subscription name its subscriber as `rename` says.
    pub(crate) fn rename_subscriber(&mut self, rename: impl Fn(&Reference) -> Reference) {
        for entry in &mut self.entries {
            if let Some(terms) = Terms::parse(&entry.terms) {
                let renamed = Terms { subscriber: rename(&terms.subscriber), ..terms };
                entry.terms = posting::encode(&renamed).into();
            }
        }
    }
}

/// Checks `group@domain` or a bare `group`, which is in the given domain, and gives the pattern with both parts.
pub(super) fn whole_pattern(text: &str, domain: &Domain) -> Result<String> {
    let Some((groups, domains)) = text.split_once('@') else {
        check_name("pattern", text)?;
        return Ok(format!("{text}@{}", escape(domain.name())));
    };
    check_name("pattern's group", groups)?;
    check_name("pattern's domain", domains)?;
    Ok(text.into())
}

/// Gives a worker's pattern these encoded terms, or with `None` ends its subscription. Gives the terms that it had.
/// Publishers are yet to be told.
pub(super) fn replace_terms(
    process: &Process,
    worker: u64,
    pattern: &str,
    terms: Option<Vec<u8>>,
) -> Result<Option<Vec<u8>>> {
    let mut former = None;
    process.edit_item(worker, Board::PATTERNS, |body| {
        let mut list = body.and_then(PatternList::parse).unwrap_or_default();
        if let Some(at) = list.entries.iter().position(|entry| entry.pattern == pattern) {
            former = Some(list.entries.remove(at).terms.into_owned());
        }
        let Some(terms) = terms else {
            return Ok((!list.entries.is_empty()).then(|| posting::encode(&list)));
        };
        list.entries.push(Entry { pattern, terms: terms.into() });
        list.encode_within_limits().map(Some)
    })?;
    Ok(former)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_past_a_limit_is_neither_posted_nor_read() {
        let list = |count, terms_bytes| {
            let entry = |_| Entry { pattern: "*@*", terms: vec![0; terms_bytes].into() };
            PatternList { entries: (0..count).map(entry).collect(), exports: Vec::new() }
        };
        let fullest = list(MAX_PATTERNS, 2000).encode_within_limits().unwrap();
        assert!(PatternList::parse(&fullest).is_some());
        assert!(list(MAX_PATTERNS, 2048).encode_within_limits().is_err());
        assert!(PatternList::parse(&posting::encode(&list(MAX_PATTERNS + 1, 0))).is_none());
    }
}
