//! What a bridge says is wrong: on standard error, and as alarms on its own host.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nearwire::Severity;
use nearwire::limits::{MAX_COMMENT_BYTES, MAX_NAME_BYTES};
use nearwire::relay::LOCAL_DOMAIN;

use crate::bridge::Bridge;

/// How long an alarm stands after its cause was last seen, unless it is lowered.
pub(crate) const PASSING: Duration = Duration::from_secs(60);
pub(crate) const LASTING: Duration = Duration::from_hours(24);

/// How often one alarm's comment changes at most.
const UPDATE_INTERVAL: Duration = Duration::from_secs(1);

/// Each alarm is raised in so many of the domains that have crossed, and so many stand.
const MOST_DOMAINS: usize = 16;
const MOST_ALARMS: usize = 256;

#[derive(Default)]
pub(crate) struct Alarms {
    domains: BTreeSet<String>,
    standing: HashMap<String, Standing>,
}

struct Standing {
    severity: Severity,
    /// Until it is said.
    comment: Option<String>,
    said: Option<Instant>,
    lapse: Instant,
}

impl Alarms {
    pub(crate) fn note_domain(&mut self, domain: &str) {
        if self.domains.len() < MOST_DOMAINS && !self.domains.contains(domain) {
            self.domains.insert(domain.into());
        }
    }
}

fn cut(mut text: String, bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(bytes));
    text
}

impl Bridge {
    pub(crate) fn alarm(
        &mut self,
        name: &str,
        severity: Severity,
        stands: Duration,
        comment: impl Display,
    ) {
        let (name, now) = (cut(format!("nearwire.{name}"), MAX_NAME_BYTES), Instant::now());
        let (standing, comment) =
            (&mut self.alarms.standing, cut(comment.to_string(), MAX_COMMENT_BYTES));
        if standing.len() >= MOST_ALARMS && !standing.contains_key(&name) {
            return tracing::warn!("{comment}");
        }
        let said = standing.get(&name).and_then(|old| old.said);
        standing
            .insert(name, Standing { severity, comment: Some(comment), said, lapse: now + stands });
        self.tend_alarms(now);
    }

    pub(crate) fn lower_alarm(&mut self, name: &str) {
        let now = Instant::now();
        if let Some(it) = self.alarms.standing.get_mut(&format!("nearwire.{name}")) {
            it.lapse = now;
        }
        self.tend_alarms(now);
    }

    pub(crate) fn tend_alarms(&mut self, now: Instant) {
        let Alarms { domains, standing } = &mut self.alarms;
        // Whatever fails here has been said on standard error.
        standing.retain(|name, Standing { severity, comment, said, lapse }| {
            if let Some(comment) =
                comment.take_if(|_| said.is_none_or(|said| now - said >= UPDATE_INTERVAL))
            {
                *said = Some(now);
                tracing::warn!("{comment}");
                for domain in domains.iter().map(String::as_str).chain([LOCAL_DOMAIN]) {
                    let _ = self.relay.raise_alarm(domain, name, *severity, &comment);
                }
            }
            if now >= *lapse {
                let _ = self.relay.lower_alarm(name);
            }
            now < *lapse
        });
    }
}
