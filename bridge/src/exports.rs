//! What other hosts may see and reach.
//!
//! A worker can be reached if its name is exported, if it subscribes to an exported group or to a pattern that may
//! cover one, or if it has itself addressed another host. One whose name is not exported appears there with none.

use std::str::FromStr;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use nearwire::relay::{LOCAL_DOMAIN, Location, Patterns, ProcessKey, without_name};
use nearwire::{Address, Pattern, Reference};

use crate::recent::Recent;

/// So many workers that have addressed other hosts stay within reach, and at most twice as many.
const INTRODUCED_KEPT: usize = 1 << 17;

/// What one `--export` says: `WORKER` or `WORKER@DOMAIN`.
#[derive(Clone, Debug)]
pub(crate) struct Export {
    worker: Pattern,
    domain: Pattern,
}

impl FromStr for Export {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (worker, domain) = text.split_once('@').unwrap_or((text, "*"));
        ensure!(
            !worker.is_empty() && !domain.is_empty() && !domain.contains('@'),
            "write WORKER or WORKER@DOMAIN"
        );
        ensure!(domain != LOCAL_DOMAIN, "the domain {LOCAL_DOMAIN} never crosses a bridge");
        Ok(Self { worker: Pattern::new(worker), domain: Pattern::new(domain) })
    }
}

pub(crate) struct Exports {
    patterns: Vec<Export>,
    /// Whether every worker is exported, in every domain that can cross.
    exports_all: bool,
    /// For each process here, and each domain in its list, whether every worker of that domain is exported.
    whole_domains: HashMap<ProcessKey, Vec<bool>>,
    /// The workers that have addressed another host.
    introduced: Recent<Location, INTRODUCED_KEPT>,
}

impl Exports {
    pub(crate) fn new(patterns: &[Export]) -> Self {
        let is_all =
            |Export { worker, domain }: &Export| worker.as_str() == "*" && domain.as_str() == "*";
        Self {
            patterns: patterns.into(),
            exports_all: patterns.is_empty() || patterns.iter().any(is_all),
            whole_domains: HashMap::default(),
            introduced: Recent::default(),
        }
    }

    /// Takes a process's list of the domains that it has joined.
    pub(crate) fn set_domains(&mut self, process: ProcessKey, domains: &[String]) {
        // A pattern that matches the empty name has only stars, and so matches every name.
        let are_whole = domains.iter().map(|domain| self.matches("", domain)).collect();
        self.whole_domains.insert(process, are_whole);
    }

    pub(crate) fn forget(&mut self, process: ProcessKey) {
        self.whole_domains.remove(&process);
    }

    fn matches(&self, worker: &str, domain: &str) -> bool {
        let matches =
            |export: &Export| export.worker.matches(worker) && export.domain.matches(domain);
        domain != LOCAL_DOMAIN && (self.patterns.is_empty() || self.patterns.iter().any(matches))
    }

    pub(crate) fn has_group(&self, group: &Address) -> bool {
        self.matches(group.worker(), group.domain())
    }

    /// As much of a worker's patterns as may cross this bridge, in either direction.
    pub(crate) fn narrow(&self, patterns: &Patterns) -> Option<Patterns> {
        if self.exports_all {
            return patterns.within(&["*@*".into()]);
        }
        let whole = |Export { worker, domain }: &Export| format!("{worker}@{domain}");
        patterns.within(&self.patterns.iter().map(whole).collect::<Vec<_>>())
    }

    pub(crate) fn has(&self, worker: &Reference) -> bool {
        self.matches(worker.address().map_or("", Address::worker), worker.domain())
    }

    /// Whether a worker's domain alone puts it within reach.
    fn covers(&self, worker: Location) -> bool {
        let Some(index) = worker.domain_index() else {
            return false;
        };
        let is_whole = |are_whole: &Vec<bool>| are_whole.get(index) == Some(&true);
        self.exports_all || self.whole_domains.get(&worker.process).is_some_and(is_whole)
    }

    /// Whether a worker is within reach for its domain, or because it has addressed another host.
    pub(crate) fn admits(&self, worker: Location) -> bool {
        self.covers(worker) || self.introduced.contains(&worker.owner())
    }

    /// Lets answers reach a worker, and gives the worker as other hosts may see it.
    pub(crate) fn introduce(&mut self, worker: &Reference) -> Reference {
        for location in Location::with_inbox(worker) {
            if !self.covers(location) {
                self.introduced.insert(location.owner());
            }
        }
        self.show(worker)
    }

    /// Gives a worker as other hosts may see it.
    pub(crate) fn show(&self, worker: &Reference) -> Reference {
        if self.has(worker) { worker.clone() } else { without_name(worker) }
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
