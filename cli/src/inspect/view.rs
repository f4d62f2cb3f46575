//! One look at the system, as the commands need it.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use nearwire::inspect::{ProcessStats, Snapshot, WorkerStats};
use nearwire::{Domain, DomainBuilder, Placement, Reference};

use crate::output::one_line;

#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct Patience {
    /// Show a process as silent if it has not answered after so long
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = humantime::parse_duration)]
    pub(super) timeout: Duration,
}

/// Joins as one who will talk to every process.
pub(super) fn join(domain: DomainBuilder) -> Result<Domain> {
    nearwire_program::raise_descriptor_limit()?;
    Ok(domain.join()?)
}

pub(super) struct View {
    pub(super) snapshot: Snapshot,
    own_host: String,
    /// Each worker's place in the snapshot.
    places: HashMap<Reference, usize>,
}

impl View {
    pub(super) fn take(domain: &Domain, timeout: Duration) -> Result<Self> {
        let snapshot = domain.inspect(timeout)?;
        let places = (snapshot.workers.iter().map(|it| it.reference.clone()).zip(0..)).collect();
        Ok(Self { own_host: domain.host()?, snapshot, places })
    }

    pub(super) fn place_of(&self, worker: &Reference) -> Option<usize> {
        self.places.get(worker).copied()
    }

    pub(super) fn worker(&self, worker: &Reference) -> Option<&WorkerStats> {
        self.place_of(worker).map(|place| &self.snapshot.workers[place])
    }

    pub(super) fn process_of(&self, worker: &WorkerStats) -> &ProcessStats {
        &self.snapshot.processes[worker.process]
    }

    /// All but the command's own.
    pub(super) fn processes(&self) -> impl Iterator<Item = &ProcessStats> {
        let is_own = |it: &ProcessStats| it.host.is_none() && it.pid == Some(std::process::id());
        self.snapshot.processes.iter().filter(move |process| !is_own(process))
    }

    pub(super) fn host<'a>(&'a self, process: &'a ProcessStats) -> &'a str {
        process.host.as_deref().unwrap_or(&self.own_host)
    }

    /// Empty if the worker's process has ended.
    pub(super) fn host_of(&self, worker: &Reference) -> &str {
        self.snapshot.process_of(worker).map_or("", |process| self.host(process))
    }

    /// A worker's address, or else its program and pid. It is not escaped.
    pub(super) fn name(&self, worker: &Reference) -> String {
        self.snapshot.display_name(worker)
    }

    /// The same, escaped.
    pub(super) fn label(&self, worker: &Reference) -> String {
        one_line(&self.name(worker))
    }
}

/// Such as `camera[4711]`. It is escaped.
pub(super) fn process_label(process: &ProcessStats) -> String {
    let pid = process.pid.map_or("?".into(), |pid| pid.to_string());
    format!("{}[{pid}]", one_line(&process.program))
}

/// The node on which a worker has asked for its rings to be, unless they are interleaved.
pub(super) fn asked_node(worker: &Reference) -> Option<u32> {
    match worker.placement() {
        Placement::Preferred(node) | Placement::Strict(node) => Some(node),
        _ => None,
    }
}

/// Such as `0,2`.
pub(super) fn node_list(nodes: &[u32]) -> String {
    Vec::from_iter(nodes.iter().map(u32::to_string)).join(",")
}
