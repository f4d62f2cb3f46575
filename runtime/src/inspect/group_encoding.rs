//! A process's publishers and subscriptions, as a part of its report's bytes.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::groups::GroupRows;
use super::{PublisherStats, SubscriberStats};
use crate::Reference;
use crate::limits::{MAX_FILTER_BYTES, MAX_LISTED_TYPES, MAX_NAME_BYTES, MAX_TYPE_NAME_BYTES};

/// More than any counter can gain in a second, and so little that sums of rates stay finite.
const MAX_RATE: f64 = 1e24;

/// [`GroupRows`] within a report's bytes. One worker may be in thousands of groups, so a row names its worker by an
/// index in `workers`.
#[derive(Serialize, Deserialize)]
pub(super) struct EncodedGroups {
    workers: Vec<Reference>,
    publishers: Vec<EncodedPublisher>,
    subscribers: Vec<EncodedSubscriber>,
}

#[derive(Serialize, Deserialize)]
struct EncodedPublisher {
    group: String,
    worker: usize,
    messages: u64,
    bytes: u64,
    rate: f64,
    bytes_rate: f64,
    types: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct EncodedSubscriber {
    group: String,
    worker: usize,
    filter: Option<String>,
    depth: Option<usize>,
    is_latest: bool,
    queue: Option<String>,
}

impl GroupRows {
    pub(super) fn encode(self) -> EncodedGroups {
        let (mut workers, mut indices) = (Vec::new(), HashMap::default());
        let mut index_of = |worker: Reference| {
            *indices.entry(worker.incarnation()).or_insert_with(|| {
                workers.push(worker);
                workers.len() - 1
            })
        };
        let mut publishers = Vec::new();
        for (group, stats) in self.publishers {
            let PublisherStats { worker, messages, bytes, rate, bytes_rate, types } = stats;
            let (group, worker) = (group.to_string(), index_of(worker));
            publishers.push(EncodedPublisher {
                group,
                worker,
                messages,
                bytes,
                rate,
                bytes_rate,
                types,
            });
        }
        let mut subscribers = Vec::new();
        for (group, stats) in self.subscribers {
            // A report has only subscriptions by name.
            let SubscriberStats { worker, filter, depth, is_latest, queue, pattern: _ } = stats;
            let (group, worker) = (group.to_string(), index_of(worker));
            subscribers.push(EncodedSubscriber { group, worker, filter, depth, is_latest, queue });
        }
        EncodedGroups { workers, publishers, subscribers }
    }

    /// Gives nothing if a row is malformed, or past a limit.
    pub(super) fn decode(encoded: EncodedGroups) -> Option<Self> {
        let EncodedGroups { workers, publishers, subscribers } = encoded;
        let mut rows = Self::default();
        for publisher in publishers {
            let EncodedPublisher { group, worker, messages, bytes, rate, bytes_rate, types } =
                publisher;
            let is_sound = [rate, bytes_rate].iter().all(|rate| (0.0..=MAX_RATE).contains(rate))
                && types.len() <= MAX_LISTED_TYPES
                && types.iter().all(|name| name.len() <= MAX_TYPE_NAME_BYTES);
            let worker = workers.get(worker).filter(|_| is_sound)?.clone();
            let stats = PublisherStats { worker, messages, bytes, rate, bytes_rate, types };
            rows.publishers.push((group.parse().ok()?, stats));
        }
        for EncodedSubscriber { group, worker, filter, depth, is_latest, queue } in subscribers {
            let is_sound = filter.as_ref().is_none_or(|filter| filter.len() <= MAX_FILTER_BYTES)
                && queue.as_ref().is_none_or(|queue| queue.len() <= MAX_NAME_BYTES);
            let worker = workers.get(worker).filter(|_| is_sound)?.clone();
            let stats = SubscriberStats { worker, filter, depth, is_latest, queue, pattern: None };
            rows.subscribers.push((group.parse().ok()?, stats));
        }
        Some(rows)
    }
}
