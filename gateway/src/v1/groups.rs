//! Listing groups.

use std::time::Duration;

use nearwire::{Domain, Pattern, Reference};

use crate::proto::v1 as wire;

/// How long a listing waits for a process that is frozen, or stopped on another host.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) fn list(domain: &Domain, pattern: &str) -> nearwire::Result<wire::ListGroupsResponse> {
    let pattern = Pattern::new(if pattern.is_empty() { "*" } else { pattern });
    let (snapshot, own_host) = (domain.inspect(PATIENCE)?, domain.host()?);
    let host_of = |worker: &Reference| match snapshot.process_of(worker) {
        Some(process) => process.host.as_ref().unwrap_or(&own_host).clone(),
        None => String::new(),
    };
    let mut groups = Vec::new();
    for group in snapshot.groups.iter().filter(|group| group.matches(&pattern)) {
        let publishers = group.publishers.iter().map(|publisher| wire::group::Publisher {
            worker: Some((&publisher.worker).into()),
            name: snapshot.display_name(&publisher.worker),
            host: host_of(&publisher.worker),
            messages: publisher.messages,
            bytes: publisher.bytes,
            rate: publisher.rate,
            bytes_rate: publisher.bytes_rate,
        });
        let subscribers = group.subscribers.iter().map(|subscriber| wire::group::Subscriber {
            worker: Some((&subscriber.worker).into()),
            name: snapshot.display_name(&subscriber.worker),
            host: host_of(&subscriber.worker),
            filter: subscriber.filter.clone().unwrap_or_default(),
            depth: subscriber.depth.unwrap_or(0) as u64,
            latest: subscriber.is_latest,
            queue: subscriber.queue.clone().unwrap_or_default(),
            pattern: subscriber.pattern.as_ref().map(Pattern::to_string).unwrap_or_default(),
        });
        groups.push(wire::Group {
            group: group.group.to_string(),
            publishers: publishers.collect(),
            subscribers: subscribers.collect(),
            types: group.types.clone(),
            messages: group.messages,
            bytes: group.bytes,
            rate: group.rate,
            bytes_rate: group.bytes_rate,
            message_bytes: group.message_bytes(),
        });
    }
    Ok(wire::ListGroupsResponse { groups })
}
