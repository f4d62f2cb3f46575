//! Groups, as a snapshot shows them. No process knows a whole group: each reports its own publishers and
//! subscriptions, and the asker puts them together.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::PublisherStats;
use super::report::LinkRow;
use crate::control::LATEST_DEPTH;
use crate::group::overlap::{self, Merged};
use crate::group::{PatternList, Terms, stream_of};
use crate::service::QUEUE_STREAM;
use crate::types::reference::ProcessId;
use crate::{Address, Pattern, Reference};

/// A group that has a publisher or a subscriber. See [`Domain::groups`](crate::Domain::groups).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupStats {
    /// Its name and domain.
    pub group: Address,
    /// One whose process has not answered is known only from its links, and has no counts.
    pub publishers: Vec<PublisherStats>,
    /// Those by name and those by pattern. Each once, even if its process is stopped.
    pub subscribers: Vec<SubscriberStats>,
    /// The names of the types that its publishers have declared, sorted.
    pub types: Vec<String>,
    /// How many messages its present publishers have published.
    pub messages: u64,
    /// Their size, with their blobs.
    pub bytes: u64,
    /// Messages a second, over the last one to two seconds.
    pub rate: f64,
    /// Bytes a second, over the same time.
    pub bytes_rate: f64,
}

impl GroupStats {
    fn new(group: Address) -> Self {
        Self {
            group,
            publishers: Vec::new(),
            subscribers: Vec::new(),
            types: Vec::new(),
            messages: 0,
            bytes: 0,
            rate: 0.0,
            bytes_rate: 0.0,
        }
    }

    /// Whether a pattern stands for this group. A pattern with no `@` is for every domain.
    pub fn matches(&self, pattern: &Pattern) -> bool {
        let has_domain = pattern.as_str().contains('@');
        pattern.matches(if has_domain { self.group.as_str() } else { self.group.worker() })
    }

    /// The mean size of a message with its blobs: of the recent ones, or with none of all. Zero before the first.
    pub fn message_bytes(&self) -> u64 {
        if self.rate > 0.0 {
            (self.bytes_rate / self.rate).round() as u64
        } else {
            self.bytes.checked_div(self.messages).unwrap_or(0)
        }
    }

    /// The name of each of its queues, in order, with the number of members.
    pub fn queues(&self) -> Vec<(&str, usize)> {
        let mut queues = BTreeMap::new();
        for name in self.subscribers.iter().filter_map(|subscriber| subscriber.queue.as_deref()) {
            *queues.entry(name).or_default() += 1;
        }
        queues.into_iter().collect()
    }

    fn add_publisher(&mut self, publisher: PublisherStats) {
        self.messages = self.messages.wrapping_add(publisher.messages);
        self.bytes = self.bytes.wrapping_add(publisher.bytes);
        self.rate += publisher.rate;
        self.bytes_rate += publisher.bytes_rate;
        self.types.extend_from_slice(&publisher.types);
        self.publishers.push(publisher);
    }

    /// A worker that also subscribes by name stays listed as that.
    pub(super) fn add_subscribers_by_pattern(&mut self, lists: &[PatternList<'_>]) {
        for Merged { terms, .. } in overlap::merge(&self.group, &[], lists) {
            let pattern = Some(Pattern::new(terms.group));
            self.subscribers.push(SubscriberStats { pattern, ..SubscriberStats::new(terms) });
        }
        self.tidy();
    }

    /// Sorts the lists, and leaves one of each type and subscriber. An actor that moves is listed by both of its
    /// systems for a while.
    fn tidy(&mut self) {
        self.types.sort_unstable();
        self.types.dedup();
        self.publishers.sort_by_key(|publisher| publisher.worker.identity());
        self.subscribers.sort_by_key(|subscriber| subscriber.worker.identity());
        self.subscribers.dedup_by_key(|subscriber| subscriber.worker.identity());
    }
}

/// A subscriber of a group, and how it subscribes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SubscriberStats {
    /// The worker or actor.
    pub worker: Reference,
    /// Its [filter](crate::Subscription::filter), if it has one.
    pub filter: Option<String>,
    /// Its depth, if it is [lossy](crate::Subscription::lossy).
    pub depth: Option<usize>,
    /// Whether it takes only the [latest](crate::Subscription::latest) of each action. It then has no depth.
    pub is_latest: bool,
    /// The [queue](crate::Subscription::queue) that it is a member of, if any.
    pub queue: Option<String>,
    /// The [pattern](crate::Subscription::matching) by which it subscribes, unless it does so by name.
    pub pattern: Option<Pattern>,
}

impl SubscriberStats {
    fn new(terms: Terms<'_>) -> Self {
        Self {
            worker: terms.subscriber,
            filter: (!terms.filter.is_empty()).then(|| terms.filter.into()),
            depth: terms.depth.filter(|&depth| depth != LATEST_DEPTH).map(|depth| depth as usize),
            is_latest: terms.depth == Some(LATEST_DEPTH),
            queue: terms.queue.map(|queue| queue.name),
            pattern: None,
        }
    }
}

/// The publishers and subscriptions of one process, or of many. Each comes with its group.
#[derive(Clone, Debug, Default)]
pub(crate) struct GroupRows {
    pub(crate) publishers: Vec<(Address, PublisherStats)>,
    pub(crate) subscribers: Vec<(Address, SubscriberStats)>,
}

impl GroupRows {
    pub(crate) fn is_empty(&self) -> bool {
        self.publishers.is_empty() && self.subscribers.is_empty()
    }

    pub(super) fn append(&mut self, mut other: Self) {
        self.publishers.append(&mut other.publishers);
        self.subscribers.append(&mut other.subscribers);
    }

    /// Adds a posting's body, if that is a subscription.
    pub(super) fn add_posting(&mut self, body: &[u8]) {
        if let Some(terms) = Terms::parse(body)
            && let Ok(group) = terms.group.parse()
        {
            self.subscribers.push((group, SubscriberStats::new(terms)));
        }
    }

    /// Adds the publishers of processes that have not answered, as far as their subscribers have rings from them.
    /// Such a ring says its group only by its stream's number, which has one more bit for a member of a queue.
    pub(super) fn add_unanswered_publishers(
        &mut self,
        ring_ends: &[LinkRow],
        is_unanswered: impl Fn(ProcessId) -> bool,
    ) {
        let mut senders = HashMap::<_, Vec<&Reference>>::default();
        for LinkRow { stats, stream, .. } in ring_ends {
            if is_unanswered(stats.from.incarnation().process) {
                senders.entry((&stats.to, stream & !QUEUE_STREAM)).or_default().push(&stats.from);
            }
        }
        if senders.is_empty() {
            return;
        }
        let mut found = HashSet::default();
        for (group, subscriber) in &self.subscribers {
            for &sender in
                senders.get(&(&subscriber.worker, stream_of(group))).into_iter().flatten()
            {
                if found.insert((group, sender)) {
                    self.publishers.push((group.clone(), PublisherStats::new(sender.clone())));
                }
            }
        }
    }

    /// The groups, by address.
    pub(super) fn into_groups(self) -> Vec<GroupStats> {
        let mut groups = BTreeMap::new();
        let new = |group: &Address| GroupStats::new(group.clone());
        for (group, publisher) in self.publishers {
            groups.entry(group).or_insert_with_key(new).add_publisher(publisher);
        }
        for (group, subscriber) in self.subscribers {
            groups.entry(group).or_insert_with_key(new).subscribers.push(subscriber);
        }
        let mut groups = Vec::from_iter(groups.into_values());
        for group in &mut groups {
            group.tidy();
        }
        groups
    }
}
