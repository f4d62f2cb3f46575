//! The groups that `sub` and `record` subscribe to: some by name, and some by pattern.

use std::fmt;

use nearwire::{Subscription, Worker};

#[derive(Debug, clap::Args)]
#[group(required = true)]
pub(crate) struct Subscriptions {
    /// Each NAME or NAME@DOMAIN
    #[arg(value_name = "GROUP")]
    pub(crate) groups: Vec<String>,

    /// Take every group that matches, also those that appear later. A * is any text: 'camera/*', or '*@*' for all
    /// domains. It may be repeated
    #[arg(long = "match", value_name = "PATTERN")]
    patterns: Vec<String>,
}

impl Subscriptions {
    /// Each subscription, with no option set.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Subscription<'_>> {
        let by_name = self.groups.iter().map(|group| Subscription::new(group));
        by_name.chain(self.patterns.iter().map(|pattern| Subscription::matching(pattern)))
    }

    /// Ends them all. Afterwards `try_recv` finds all that was published before.
    pub(crate) fn end(&self, worker: &Worker) -> nearwire::Result<()> {
        for group in &self.groups {
            worker.unsubscribe(group)?;
        }
        for pattern in &self.patterns {
            worker.unsubscribe_matching(pattern)?;
        }
        Ok(())
    }

    /// The domain that every one of them names, if there is such a domain.
    pub(crate) fn common_domain(&self) -> Option<&str> {
        let mut domains = self.groups.iter().chain(&self.patterns).map(|text| domain_of(text));
        let first = domains.next()??;
        let is_pattern = !self.patterns.is_empty() && first.contains(['*', '\\']);
        (!is_pattern && domains.all(|domain| domain == Some(first))).then_some(first)
    }

    /// For the `ready` line: a hint if a name looks as if it was meant as a pattern, and otherwise nothing.
    pub(crate) fn hint(&self) -> &'static str {
        if self.groups.iter().any(|group| group.contains('*')) {
            " (a * in a name is only a character: say --match for a pattern)"
        } else {
            ""
        }
    }
}

fn domain_of(text: &str) -> Option<&str> {
    text.split_once('@').map(|(_, domain)| domain)
}

impl fmt::Display for Subscriptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = self.groups.iter().map(|group| format!("{group:?}"));
        let patterns = self.patterns.iter().map(|pattern| format!("all that matches {pattern:?}"));
        f.write_str(&groups.chain(patterns).collect::<Vec<_>>().join(" and "))
    }
}
