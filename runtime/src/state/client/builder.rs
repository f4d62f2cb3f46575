//! A client's settings.

use std::time::Duration;

use serde_bytes::ByteBuf;

use super::Client;
use super::tracker::Options;
use crate::limits::{MAX_BROKERS, MAX_NAMED_TOPICS, MAX_PATTERNS, MAX_TOPIC_PATTERN_BYTES};
use crate::state::frame::Topics;
use crate::state::write::check_topic;
use crate::types::wait::CENTURY;
use crate::{Domain, Error, Pattern, Result};

/// The least that a probe interval or a timeout can be.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);

/// A builder's settings but for the domain, once they have been checked.
pub(super) struct Settings {
    pub(super) brokers: Vec<String>,
    pub(super) options: Options,
}

/// Sets a [`Client`] up.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    domain: Option<Domain>,
    brokers: Vec<String>,
    options: Options,
}

impl ClientBuilder {
    pub(super) fn new() -> Self {
        let options = Options {
            topics: Topics::NONE,
            probe_interval: Duration::from_secs(1),
            timeout: Duration::from_secs(3),
            sync_retries: 1,
            auto_sync: true,
        };
        Self { domain: None, brokers: Vec::new(), options }
    }

    /// Where bare names of brokers are. The default is [`Domain::join`].
    pub fn domain(self, domain: &Domain) -> Self {
        Self { domain: Some(domain.clone()), ..self }
    }

    /// Adds a broker. Writes go to all, and each update is reported once. The default is `broker`.
    pub fn broker(mut self, address: impl Into<String>) -> Self {
        self.brokers.push(address.into());
        self
    }

    /// Subscribes to one more topic. A client with none only writes and gets.
    pub fn topic(mut self, topic: impl AsRef<[u8]>) -> Self {
        if let Topics::Chosen { named, .. } = &mut self.options.topics {
            named.push(ByteBuf::from(topic.as_ref()));
        }
        self
    }

    /// Subscribes to the topics that match a pattern too, whenever they appear. The brokers do the matching. A star
    /// also stands for bytes that are not UTF-8.
    pub fn matching(mut self, pattern: impl Into<Pattern>) -> Self {
        if let Topics::Chosen { patterns, .. } = &mut self.options.topics {
            patterns.push(pattern.into().as_str().into());
        }
        self
    }

    /// Subscribes to every topic.
    pub fn all_topics(mut self) -> Self {
        self.options.topics = Topics::All;
        self
    }

    /// How often each broker is probed. The default is each second.
    pub fn probe_interval(mut self, interval: Duration) -> Self {
        self.options.probe_interval = interval.clamp(SHORTEST_INTERVAL, CENTURY);
        self
    }

    /// How long a broker may leave a probe or a sync unanswered. After that the next is asked, and
    /// writes no longer wait for it. The default is three seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout.clamp(SHORTEST_INTERVAL, CENTURY);
        self
    }

    /// How often a sync is tried again, each time with the next broker. The default is once.
    pub fn sync_retries(mut self, retries: u32) -> Self {
        self.options.sync_retries = retries;
        self
    }

    /// Whether the client syncs by itself: when it is first online, and whenever it may have missed
    /// updates. The default is that it does.
    pub fn auto_sync(mut self, auto_sync: bool) -> Self {
        self.options.auto_sync = auto_sync;
        self
    }

    /// Makes the client, and [starts](Client::start) it.
    pub fn start(self) -> Result<Client> {
        let client = self.build()?;
        client.start()?;
        Ok(client)
    }

    /// Makes a client that is stopped.
    pub fn build(self) -> Result<Client> {
        let domain = self.domain.clone().map_or_else(Domain::join, Ok)?;
        Ok(Client::new(domain, self.into_settings()?))
    }

    pub(super) fn into_settings(self) -> Result<Settings> {
        let Self { mut brokers, options, .. } = self;
        Error::check_limit("brokers", brokers.len(), MAX_BROKERS)?;
        if let Topics::Chosen { named, patterns } = &options.topics {
            Error::check_limit("named topics", named.len(), MAX_NAMED_TOPICS)?;
            for topic in named {
                check_topic(topic)?;
            }
            Error::check_limit("patterns", patterns.len(), MAX_PATTERNS)?;
            for pattern in patterns {
                Error::check_limit("bytes of pattern", pattern.len(), MAX_TOPIC_PATTERN_BYTES)?;
            }
        }
        if brokers.is_empty() {
            brokers.push("broker".into());
        }
        Ok(Settings { brokers, options })
    }
}
