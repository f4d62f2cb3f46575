//! The tables of cases: what each case does, which systems take part, and what nearwire must reach.

mod actors;
mod bridge;
mod commands;
mod extras;
mod groups;
mod jobs;
mod links;
mod measurement;
mod messages;
mod python;
mod storage;
mod target;
mod traffic;

pub use self::measurement::{Measurement, Schedule};
use self::target::Target;
use crate::protocol::Wait;
use crate::scenario::storage::Storage;
use crate::scenario::{Scenario, System};

/// Every case, in the order in which they run.
pub fn all() -> impl Iterator<Item = &'static Case> {
    let tables = [
        messages::CASES,
        actors::CASES,
        groups::CASES,
        extras::CASES,
        links::CASES,
        jobs::CASES,
        commands::CASES,
        bridge::CASES,
        traffic::CASES,
        python::CASES,
        storage::CASES,
    ];
    tables.into_iter().flatten()
}

/// One comparison.
#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    /// The line that describes the case in `--help`.
    pub about: &'static str,
    pub measurement: Measurement,
    pub scenario: Scenario,
    /// Rounds run the entries in this order and in its reverse by turns. So put the closest
    /// comparisons side by side.
    pub entries: &'static [Entry],
    pub targets: &'static [Target],
}

impl Case {
    /// Whether this build can run the case. The cases between hosts need the feature `zenoh`.
    pub fn is_built(&self) -> bool {
        cfg!(feature = "zenoh") || !matches!(self.scenario, Scenario::Bridge(_))
    }

    pub fn scenario_of(&self, entry: &Entry) -> Scenario {
        let mut scenario = entry.scenario.unwrap_or(self.scenario);
        if let Scenario::Storage(storage) = &mut scenario {
            (entry.adjust)(storage);
        }
        scenario
    }
}

/// A system, as it is set up for a case.
pub struct Entry {
    /// The `system` of the output.
    pub name: &'static str,
    pub system: System,
    pub wait: Wait,
    /// Further senders that link to the follower, send once and fall silent.
    pub idle_senders: usize,
    /// A scenario in place of the case's, for an entry that serves as a baseline.
    pub scenario: Option<Scenario>,
    /// Changes the case's storage for this entry, after `--vary` has.
    adjust: fn(&mut Storage),
}

impl Entry {
    const fn new(system: System, wait: Wait) -> Self {
        Self { name: system.name(), system, wait, idle_senders: 0, scenario: None, adjust: |_| {} }
    }

    const fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    const fn with_scenario(self, scenario: Scenario) -> Self {
        Self { scenario: Some(scenario), ..self }
    }

    const fn adjusted(self, adjust: fn(&mut Storage)) -> Self {
        Self { adjust, ..self }
    }

    /// Whether `--system name` chooses this entry.
    pub fn is_chosen_by(&self, name: &str) -> bool {
        name == self.name || name == self.system.name()
    }
}

const fn spin(system: System) -> Entry {
    Entry::new(system, Wait::Spin)
}

const fn sleep(system: System) -> Entry {
    Entry::new(system, Wait::Sleep)
}

/// nearwire with no option set.
const NEARWIRE_DEFAULT: Entry = Entry::new(System::Nearwire, Wait::Default);
