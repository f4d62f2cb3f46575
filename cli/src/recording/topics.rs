//! What a recording calls each of its groups.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use nearwire::Address;

/// The most groups in one recording. Each may need a wrapped channel, and MCAP has 65,535.
pub(super) const MAX_GROUPS: usize = 32_768;

pub(super) struct Topics {
    own_domain: String,
    names: Vec<String>,
    /// Each group's place in `names`.
    numbers: HashMap<Address, usize>,
}

impl Topics {
    /// Starts with the groups that the user has named, which are called as they were written.
    pub(super) fn new(groups: &[String], own_domain: &str) -> Result<Self> {
        ensure!(groups.len() <= MAX_GROUPS, "a recording has {MAX_GROUPS} groups at most");
        let mut numbers = HashMap::new();
        for (number, group) in groups.iter().enumerate() {
            let (name, domain) = group.split_once('@').unwrap_or((group, own_domain));
            // The subscribing refuses a bad name, and calls it a group's.
            if let Ok(address) = Address::new(name, domain) {
                numbers.insert(address, number);
            }
        }
        Ok(Self { own_domain: own_domain.into(), names: groups.into(), numbers })
    }

    /// The number of a group's topic. A group that a pattern has brought is added, under its bare name if it is in the
    /// recorder's domain. Gives nothing if there is no room for it.
    pub(super) fn number_of(&mut self, group: &Address) -> Option<usize> {
        if let Some(&number) = self.numbers.get(group) {
            return Some(number);
        }
        let number = self.names.len();
        if number == MAX_GROUPS {
            return None;
        }
        let name = if group.domain() == self.own_domain { group.worker() } else { group.as_str() };
        self.names.push(name.into());
        self.numbers.insert(group.clone(), number);
        Some(number)
    }

    pub(super) fn name(&self, number: usize) -> &str {
        &self.names[number]
    }
}
