//! Making one subscription of all those by which a worker covers a group, so that it gets each message once.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::patterns::PatternList;
use super::subscription::Terms;
use crate::Address;
use crate::rendezvous::Posting;

/// What one worker wants of a group.
pub(crate) struct Merged<'a> {
    /// Its closest subscription: the one by name, or else the one whose pattern has the most text.
    pub(crate) terms: Terms<'a>,
    /// The filter of `terms`, and those of the worker's other subscriptions that differ in no other option.
    pub(crate) filters: Vec<&'a str>,
}

/// Gives each subscriber of a group once, from the items on the group's board and everyone's patterns.
pub(crate) fn merge<'a>(
    group: &Address,
    items: &'a [Posting],
    patterns: &'a [PatternList<'a>],
) -> Vec<Merged<'a>> {
    let by_name = items.iter().filter_map(|item| Terms::parse(&item.body));
    let mut by_pattern: Vec<_> = patterns.iter().flat_map(|list| list.covering(group)).collect();
    by_pattern.sort_by_key(|terms| (Reverse(text_length(terms.group)), terms.group));

    let (mut merged, mut places) = (Vec::<Merged<'a>>::new(), HashMap::default());
    // An actor that moves also comes twice, because both of its systems list it for a while.
    for terms in by_name.chain(by_pattern) {
        match places.entry(terms.subscriber.clone()) {
            Entry::Vacant(place) => {
                place.insert(merged.len());
                merged.push(Merged { filters: vec![terms.filter], terms });
            }
            Entry::Occupied(place) => merged[*place.get()].add(&terms),
        }
    }
    merged
}

impl<'a> Merged<'a> {
    /// Adds the filter of a subscription that is less close, if its other options are the same.
    fn add(&mut self, other: &Terms<'a>) {
        let Terms { group: _, subscriber: _, filter, depth, queue } = other;
        let has_same_options = *depth == self.terms.depth && *queue == self.terms.queue;
        if has_same_options && !self.filters.contains(filter) {
            self.filters.push(filter);
        }
    }
}

/// How many characters of a pattern are not stars.
fn text_length(pattern: &str) -> usize {
    pattern.chars().filter(|&character| character != '*').count()
}
