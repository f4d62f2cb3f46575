//! This host, as the bridge sees it.

use nearwire::Reference;
use nearwire::relay::{Directory, Location};

use crate::common::Common;
use crate::exports::Exports;
use crate::processes::Processes;

/// The rendezvous here, the processes and stand-ins in it, and the rules for what other hosts may see of it.
pub(crate) struct LocalHost {
    pub(crate) processes: Processes,
    pub(crate) directory: Directory,
    pub(crate) exports: Exports,
}

impl LocalHost {
    /// Gives a worker as other hosts may see it. If the worker is here, they can reach it from now on.
    pub(crate) fn introduce(&mut self, worker: Reference, common: &mut Common) -> Reference {
        let process = Location::of(&worker).process;
        if !self.processes.lives_here(process) {
            return worker;
        }
        self.processes.announce(process, common);
        self.exports.introduce(&worker)
    }
}
