//! The processes here that other hosts know of, and the stand-ins for theirs.

use foldhash::{HashMap, HashSet};
use nearwire::relay::{self, ProcessKey, StandIn};
use nearwire::{Reference, Severity};
use nearwire_protocol::{BridgeId, Item};

use crate::alarms::PASSING;
use crate::bridge::Bridge;

/// The most processes of other hosts. Each stand-in has a thread.
const MAX_REMOTES: usize = 4096;

struct Remote {
    stand_in: StandIn,
    host: BridgeId,
}

#[derive(Default)]
pub(crate) struct Processes {
    /// Each with its PID.
    local: HashMap<ProcessKey, u32>,
    /// Those of them whose death would not be told to us yet.
    unfollowed: HashSet<ProcessKey>,
    remote: HashMap<ProcessKey, Remote>,
    /// Those here and elsewhere that have died, until nothing of theirs is on its way.
    dead: HashSet<ProcessKey>,
    /// Whether something has ended since those were last looked at.
    pub(crate) may_release: bool,
    /// Those that have no stand-in yet, each with its host and PID.
    unmade: HashMap<ProcessKey, (BridgeId, u32)>,
}

impl Processes {
    pub(crate) fn host_of(&self, process: ProcessKey) -> Option<BridgeId> {
        self.remote.get(&process).map(|remote| remote.host)
    }

    /// A host speaks only for its own.
    pub(crate) fn stand_in(&self, host: BridgeId, process: ProcessKey) -> Option<&StandIn> {
        self.remote
            .get(&process)
            .filter(|remote| remote.host == host)
            .map(|remote| &remote.stand_in)
    }

    pub(crate) fn any_stand_in(&self, process: ProcessKey) -> Option<&StandIn> {
        self.remote.get(&process).map(|remote| &remote.stand_in)
    }

    pub(crate) fn is_local(&self, process: ProcessKey) -> bool {
        self.local.contains_key(&process)
    }

    pub(crate) fn is_dead(&self, process: ProcessKey) -> bool {
        self.dead.contains(&process)
    }
}

impl Bridge {
    /// Tells other hosts of a process here, unless they know it.
    pub(crate) fn announce(&mut self, process: ProcessKey) {
        if !self.processes.is_local(process) {
            let pid = self.directory.pid(process);
            self.processes.local.insert(process, pid);
            self.broadcast(&Item::Process { process, pid });
            if !self.relay.follow(process) {
                self.processes.unfollowed.insert(process);
                self.look_soon();
            }
        }
    }

    pub(crate) fn follow_processes(&mut self) {
        for process in std::mem::take(&mut self.processes.unfollowed) {
            match self.relay.follow(process) {
                true => {}
                false if self.directory.is_alive(process) => {
                    _ = self.processes.unfollowed.insert(process)
                }
                false => self.end_local(process),
            }
        }
    }

    /// Tries one at a time, since the next would fail for the same cause.
    pub(crate) fn retry_stand_ins(&mut self) {
        while let Some((process, (host, pid))) =
            self.processes.unmade.iter().next().map(|(&process, &at)| (process, at))
        {
            self.processes.unmade.remove(&process);
            self.add_remote(host, process, pid);
            if self.processes.host_of(process).is_none() {
                break;
            }
            self.settle_names_of(process);
        }
    }

    pub(crate) fn tell_processes(&mut self, host: BridgeId) {
        for (&process, &pid) in self.processes.local.iter() {
            self.mesh.push(host, &Item::Process { process, pid });
        }
    }

    /// Its names and postings go now. Its stand-ins stay for what it has sent.
    pub(crate) fn end_local(&mut self, process: ProcessKey) {
        self.inspections.forget(process);
        if self.processes.is_local(process) && self.processes.dead.insert(process) {
            self.processes.may_release = true;
            self.signals.drop_syncs(process);
            self.end_names(process);
            self.end_postings(process);
        }
    }

    /// Whether another host may reach a worker here.
    pub(crate) fn may_reach(&mut self, process: ProcessKey, number: u64) -> bool {
        let is_known = |this: &Self| {
            this.processes.is_local(process)
                && (this.exports.admits(process, number)
                    || this.names.shows(process, number)
                    || this.postings.shows(process, number))
        };
        is_known(self) || {
            self.read_directory();
            is_known(self)
        }
    }

    /// Whether a worker that another host names is here, and out of its reach.
    pub(crate) fn is_hidden(&mut self, worker: &Reference) -> bool {
        let process = relay::process_of(worker);
        self.processes.host_of(process).is_none()
            && self.directory.is_alive(process)
            && !relay::numbers_of(worker).into_iter().all(|number| self.may_reach(process, number))
    }

    /// Gives a worker here as others may see it, and lets them reach it.
    pub(crate) fn introduce(&mut self, worker: Reference) -> Reference {
        if self.processes.host_of(relay::process_of(&worker)).is_some()
            || !self.directory.is_alive(relay::process_of(&worker))
        {
            return worker;
        }
        self.announce(relay::process_of(&worker));
        self.exports.introduce(&worker)
    }

    pub(crate) fn add_remote(&mut self, host: BridgeId, process: ProcessKey, pid: u32) {
        match self.processes.host_of(process) {
            Some(known) if known == host => {
                self.processes.dead.remove(&process);
                return;
            }
            Some(before) => self.give_up(before, "its bridge has started again"),
            None => {}
        }
        let made =
            match self.processes.remote.len() < MAX_REMOTES && !self.processes.is_local(process) {
                true => self
                    .relay
                    .stand_in(process, &self.hosts[&host].name, pid, self.blob_budget)
                    .map_err(|error| error.to_string()),
                false => {
                    Err(format!("it is on this host, or past the limit of {MAX_REMOTES} processes"))
                }
            };
        match made {
            Ok(stand_in) => drop(self.processes.remote.insert(process, Remote { stand_in, host })),
            Err(cause) => {
                if self.processes.unmade.len() < MAX_REMOTES {
                    self.processes.unmade.insert(process, (host, pid));
                }
                let name = self.hosts[&host].name.clone();
                self.alarm(
                    "unseen_process",
                    Severity::Error,
                    PASSING,
                    format_args!("process {pid} of the host {name:?} cannot be reached: {cause}"),
                );
            }
        }
    }

    pub(crate) fn note_gone(&mut self, host: BridgeId, process: ProcessKey) {
        self.processes.unmade.remove(&process);
        if self.processes.host_of(process) == Some(host) {
            self.processes.dead.insert(process);
            self.processes.may_release = true;
        }
    }

    /// Forgets the dead that nothing waits for.
    pub(crate) fn release_processes(&mut self) {
        if !std::mem::take(&mut self.processes.may_release) || self.processes.dead.is_empty() {
            return;
        }
        let busy: HashSet<_> = self.outflows.senders().chain(self.inflows.parties()).collect();
        let is_over =
            |process: &ProcessKey| !busy.contains(process) && !self.signals.awaits(*process);
        for process in self.processes.dead.extract_if(is_over).collect::<Vec<_>>() {
            match self.remove_remote(process) {
                Some(stand_in) => stand_in.end_as_dead(),
                None => {
                    self.processes.local.remove(&process);
                    self.broadcast(&Item::Gone { process });
                }
            }
        }
    }

    fn remove_remote(&mut self, process: ProcessKey) -> Option<StandIn> {
        self.inspections.forget(process);
        let Remote { stand_in, .. } = self.processes.remote.remove(&process)?;
        self.processes.dead.remove(&process);
        self.processes.may_release = true;
        self.signals.forget(process);
        self.drop_outflows(|outflow| relay::process_of(&outflow.opening.receiver) == process);
        Some(stand_in)
    }

    pub(crate) fn drop_remotes(&mut self, host: BridgeId) {
        self.processes.unmade.retain(|_, at| at.0 != host);
        let all = self.processes.remote.iter().filter(|(_, remote)| remote.host == host);
        for process in all.map(|(&process, _)| process).collect::<Vec<_>>() {
            drop(self.remove_remote(process));
        }
    }
}
