//! The `main` of a child process, which runs the code for its scenario.

use anyhow::Result;

use crate::payload::{PAGE_BYTES, SMALL_BYTES};
use crate::protocol::Role;
use crate::scenario::{Scenario, System};
use crate::side::Side;
use crate::{actors, commands, groups, jobs, python, storage, systems, traffic};

/// Serves the controller on stdin until the controller kills this process.
pub fn main() -> Result<()> {
    let mut side = Side::from_stdin()?;
    match run_scenario(&mut side) {
        Ok(()) => Ok(()),
        Err(error) => side.report_failure(&error),
    }
}

fn run_scenario(side: &mut Side) -> Result<()> {
    side.pin()?;
    if let System::Python(package) = side.setup.system {
        return python::run(side, package);
    }
    match side.setup.scenario {
        Scenario::SmallWithTop if side.setup.role == Role::Daemon => commands::run_top(side),
        Scenario::Small | Scenario::SmallWithTop => systems::run::<SMALL_BYTES>(side),
        Scenario::Page => systems::run::<PAGE_BYTES>(side),
        Scenario::Blob(bytes) => systems::run_blobs(side, bytes),
        Scenario::Frames => systems::run_frames(side),
        Scenario::NewSenders(kind) => systems::run_new_senders(side, kind),
        Scenario::Numa(ring_node) => systems::nearwire::run_numa(side, ring_node),
        Scenario::Traffic(description) => traffic::run(side, description),
        Scenario::Arrays(_) => anyhow::bail!("arrays are sent only from Python"),
        Scenario::Group(subscribers) => groups::run_group(side, subscribers),
        Scenario::StreamWith(route, extra) => groups::extras::run(side, route, extra),
        Scenario::Queue(members) => groups::run_queue(side, members),
        Scenario::Symbols(symbols) => groups::latest::run(side, symbols),
        Scenario::StateUpdates => groups::run_state_updates(side),
        Scenario::StateSnapshot(topics) => groups::run_state_snapshot(side, topics),
        Scenario::Storage(description) => storage::run(side, description),
        Scenario::Actors => actors::run(side),
        Scenario::Job(job) => jobs::run(side, job),
        Scenario::Command(command) => commands::run(side, command),
        #[cfg(feature = "zenoh")]
        Scenario::Bridge(scenario) => crate::bridge::run(side, scenario),
        #[cfg(not(feature = "zenoh"))]
        Scenario::Bridge(_) => anyhow::bail!("the bridge is not in this build"),
    }
}
