//! What a bridge says is wrong: on standard error, and as alarms on its own host.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nearwire::limits::{MAX_COMMENT_BYTES, MAX_NAME_BYTES};
use nearwire::relay::{LOCAL_DOMAIN, raise_alarm};
use nearwire::{Outbox, Severity};

/// How long an alarm stands after its cause was last seen, unless it is lowered.
pub(crate) const PASSING: Duration = Duration::from_secs(60);
pub(crate) const LASTING: Duration = Duration::from_hours(24);

/// How often one alarm's comment changes at most.
const UPDATE_INTERVAL: Duration = Duration::from_secs(1);

/// Each alarm is raised in at most this many of the domains that have crossed.
const MAX_DOMAINS: usize = 16;

/// While this many alarms stand, further ones are only logged.
const MAX_ALARMS: usize = 256;

pub(crate) struct Alarms {
    /// That of the bridge's own worker, which is the origin of every alarm.
    outbox: Outbox,
    domains: BTreeSet<String>,
    standing: HashMap<String, Alarm>,
}

struct Alarm {
    severity: Severity,
    /// The latest comment, until it is published.
    new_comment: Option<String>,
    published_at: Option<Instant>,
    expires_at: Instant,
}

impl Alarms {
    pub(crate) fn new(outbox: Outbox) -> Self {
        Self { outbox, domains: BTreeSet::new(), standing: HashMap::default() }
    }

    /// Has later alarms raised in this domain too.
    pub(crate) fn add_domain(&mut self, domain: &str) {
        if self.domains.len() < MAX_DOMAINS && !self.domains.contains(domain) {
            self.domains.insert(domain.into());
        }
    }

    pub(crate) fn raise(
        &mut self,
        name: &str,
        severity: Severity,
        lifetime: Duration,
        comment: impl Display,
    ) {
        let now = Instant::now();
        let name = truncated(format!("nearwire.{name}"), MAX_NAME_BYTES);
        let comment = truncated(comment.to_string(), MAX_COMMENT_BYTES);
        if self.standing.len() >= MAX_ALARMS && !self.standing.contains_key(&name) {
            tracing::warn!("{comment}");
            return;
        }
        let alarm = Alarm {
            severity,
            new_comment: Some(comment),
            published_at: self.standing.get(&name).and_then(|old| old.published_at),
            expires_at: now + lifetime,
        };
        self.standing.insert(name, alarm);
        self.poll(now);
    }

    pub(crate) fn lower(&mut self, name: &str) {
        let now = Instant::now();
        if let Some(alarm) = self.standing.get_mut(&format!("nearwire.{name}")) {
            alarm.expires_at = now;
        }
        self.poll(now);
    }

    /// Publishes the comments that are due, and lowers the alarms that have expired.
    pub(crate) fn poll(&mut self, now: Instant) {
        // Errors are ignored, because the comment is on standard error by then.
        self.standing.retain(|name, alarm| {
            if alarm.published_at.is_none_or(|at| now - at >= UPDATE_INTERVAL)
                && let Some(comment) = alarm.new_comment.take()
            {
                alarm.published_at = Some(now);
                tracing::warn!("{comment}");
                for domain in self.domains.iter().map(String::as_str).chain([LOCAL_DOMAIN]) {
                    let _ = raise_alarm(&self.outbox, domain, name, alarm.severity, &comment);
                }
            }
            let has_expired = now >= alarm.expires_at;
            if has_expired {
                let _ = self.outbox.lower_alarm(name);
            }
            !has_expired
        });
    }
}

fn truncated(mut text: String, max_bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(max_bytes));
    text
}
