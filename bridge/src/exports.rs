//! What other hosts may see and reach.
//!
//! A worker can be reached if its name is exported, if it subscribes to an exported group, or if it has
//! itself addressed another host. One whose name is not exported appears there with none.

use std::str::FromStr;

use anyhow::{Result, ensure};
use foldhash::HashSet;
use nearwire::relay::{self, LOCAL_DOMAIN, ProcessKey};
use nearwire::{Address, Reference};
use wildcard::{Wildcard, WildcardBuilder};

/// So many workers that have addressed other hosts stay within reach, and at most twice as many.
const INTRODUCED_KEPT: usize = 1 << 17;

/// `WORKER` or `WORKER@DOMAIN`. A `*` is any text, unless a `\` comes before it.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    worker: Wildcard<'static>,
    domain: Wildcard<'static>,
}

impl FromStr for Pattern {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (worker, domain) = text.split_once('@').unwrap_or((text, "*"));
        ensure!(
            !worker.is_empty() && !domain.is_empty() && !domain.contains('@'),
            "write WORKER or WORKER@DOMAIN"
        );
        ensure!(domain != LOCAL_DOMAIN, "the domain {LOCAL_DOMAIN} never crosses a bridge");
        let compile =
            |part: &str| WildcardBuilder::from_owned(part.into()).without_one_metasymbol().build();
        Ok(Self { worker: compile(worker)?, domain: compile(domain)? })
    }
}

pub(crate) struct Exports {
    patterns: Vec<Pattern>,
    /// Whether all workers of all domains that can cross are exported, and else of which.
    is_all: bool,
    whole_domains: Vec<u64>,
    /// The later and the earlier half.
    introduced: [HashSet<(ProcessKey, u64)>; 2],
}

impl Exports {
    pub(crate) fn new(patterns: &[Pattern]) -> Self {
        let whole = patterns
            .iter()
            .filter(|pattern| pattern.worker.pattern() == b"*")
            .map(|pattern| &pattern.domain);
        let plain = whole.clone().filter(|domain| domain.metasymbol_count() == 0);
        Self {
            is_all: patterns.is_empty() || whole.clone().any(|domain| domain.pattern() == b"*"),
            whole_domains: plain
                .map(|domain| relay::mark_of_domain(&String::from_utf8_lossy(domain.pattern())))
                .collect(),
            patterns: patterns.into(),
            introduced: Default::default(),
        }
    }

    fn matches(&self, worker: &str, domain: &str) -> bool {
        let matches = |it: &Pattern| {
            it.worker.is_match(worker.as_bytes()) && it.domain.is_match(domain.as_bytes())
        };
        domain != LOCAL_DOMAIN && (self.patterns.is_empty() || self.patterns.iter().any(matches))
    }

    pub(crate) fn has_group(&self, group: &Address) -> bool {
        self.matches(group.worker(), group.domain())
    }

    pub(crate) fn has(&self, worker: &Reference) -> bool {
        self.matches(worker.address().map_or("", Address::worker), worker.domain())
    }

    /// Whether a worker's number alone puts it within reach.
    fn covers(&self, number: u64) -> bool {
        let mark = relay::domain_mark(number);
        mark != 0 && (self.is_all || self.whole_domains.contains(&mark))
    }

    /// Whether it is within reach for its domain, or because it has addressed another host.
    pub(crate) fn admits(&self, process: ProcessKey, number: u64) -> bool {
        self.covers(number)
            || self.introduced.iter().any(|half| half.contains(&(process, relay::owner_of(number))))
    }

    /// Lets answers reach a worker, and gives it as others may see it.
    pub(crate) fn introduce(&mut self, worker: &Reference) -> Reference {
        if self.introduced[0].len() >= INTRODUCED_KEPT {
            self.introduced[1] = std::mem::take(&mut self.introduced[0]);
        }
        for number in relay::numbers_of(worker) {
            if !self.covers(number) {
                self.introduced[0].insert((relay::process_of(worker), relay::owner_of(number)));
            }
        }
        self.show(worker)
    }

    pub(crate) fn show(&self, worker: &Reference) -> Reference {
        if self.has(worker) { worker.clone() } else { relay::unnamed(worker) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_star_in_a_pattern_is_more_than_text() {
        for (pattern, worker, domain, is_match) in [
            ("feed*@market", "feed/1", "market", true),
            ("feed*@market", "feed/1", "plant", false),
            ("feed", "feed", "plant", true),
            ("*", "feed", "local", false),
            ("a?c", "abc", "d", false),
            ("a?c$#", "a?c$#", "d", true),
            ("abc", "*", "d", false),
            (r"a\*", "a*", "d", true),
            (r"a\*", "ab", "d", false),
        ] {
            let exports = Exports::new(&[pattern.parse().unwrap()]);
            assert_eq!(
                exports.matches(worker, domain),
                is_match,
                "{pattern} and {worker}@{domain}"
            );
        }
    }
}
