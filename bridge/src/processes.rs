//! The processes here that other hosts know of, and the stand-ins for theirs.

use foldhash::{HashMap, HashSet};
use nearwire::Severity;
use nearwire::relay::{ProcessKey, Relay, StandIn};
use nearwire_protocol::{BridgeId, Item};

use crate::alarms::PASSING;
use crate::common::Common;
use crate::hosts::Hosts;

/// The most processes of other hosts. Each stand-in has a thread.
const MAX_REMOTES: usize = 4096;

/// A process of another host, as that host has announced it.
#[derive(Clone, Copy)]
pub(crate) struct Announcement {
    pub(crate) host: BridgeId,
    pub(crate) process: ProcessKey,
    pub(crate) pid: u32,
}

struct Remote {
    stand_in: StandIn,
    host: BridgeId,
}

pub(crate) struct Processes {
    /// The processes here that have been announced, each with its PID.
    local: HashMap<ProcessKey, u32>,
    remote: HashMap<ProcessKey, Remote>,
    /// The remote processes whose stand-in could not be started yet.
    unstarted: HashMap<ProcessKey, Announcement>,
    /// The processes, here and elsewhere, that have died. Each stays until nothing of its own is on its way.
    dead: HashSet<ProcessKey>,
    /// Whether something has ended since `dead` was last checked.
    should_check_dead: bool,
    /// What each stand-in may use for the blobs that have yet to come.
    blob_budget_bytes: usize,
    relay: Relay,
}

impl Processes {
    pub(crate) fn new(relay: Relay, blob_budget_bytes: usize) -> Self {
        Self {
            local: HashMap::default(),
            remote: HashMap::default(),
            unstarted: HashMap::default(),
            dead: HashSet::default(),
            should_check_dead: false,
            blob_budget_bytes,
            relay,
        }
    }

    pub(crate) fn relay(&self) -> &Relay {
        &self.relay
    }

    pub(crate) fn blob_budget_bytes(&self) -> usize {
        self.blob_budget_bytes
    }

    /// The other host that a process is on, if it has a stand-in.
    pub(crate) fn host_of(&self, process: ProcessKey) -> Option<BridgeId> {
        self.remote.get(&process).map(|remote| remote.host)
    }

    /// The stand-in for a process, if that is on `host`: a host speaks only for its own processes.
    pub(crate) fn stand_in(&self, host: BridgeId, process: ProcessKey) -> Option<&StandIn> {
        let remote = self.remote.get(&process)?;
        (remote.host == host).then_some(&remote.stand_in)
    }

    /// The stand-in for a process, whichever host that is on.
    pub(crate) fn any_stand_in(&self, process: ProcessKey) -> Option<&StandIn> {
        self.remote.get(&process).map(|remote| &remote.stand_in)
    }

    /// Whether a process is here, and has been announced.
    pub(crate) fn is_local(&self, process: ProcessKey) -> bool {
        self.local.contains_key(&process)
    }

    /// Whether a process is here and lives, announced or not.
    pub(crate) fn lives_here(&self, process: ProcessKey) -> bool {
        self.host_of(process).is_none() && self.relay.is_alive(process)
    }

    pub(crate) fn is_dead(&self, process: ProcessKey) -> bool {
        self.dead.contains(&process)
    }

    // The processes here.

    /// Tells other hosts of a process here, unless they know it.
    pub(crate) fn announce(&mut self, process: ProcessKey, common: &mut Common) {
        if self.is_local(process) {
            return;
        }
        let pid = self.relay.follow(process);
        self.local.insert(process, pid);
        common.hosts.broadcast(&Item::Process { process, pid });
    }

    pub(crate) fn send_all(&self, host: BridgeId, hosts: &mut Hosts) {
        for (&process, &pid) in &self.local {
            hosts.push(host, &Item::Process { process, pid });
        }
    }

    /// Returns false if the process was never announced, or is known to be dead already.
    pub(crate) fn mark_local_dead(&mut self, process: ProcessKey) -> bool {
        let is_news = self.is_local(process) && self.dead.insert(process);
        self.should_check_dead |= is_news;
        is_news
    }

    /// Tells other hosts that a dead process here has nothing more on its way.
    pub(crate) fn remove_local(&mut self, process: ProcessKey, hosts: &mut Hosts) {
        self.local.remove(&process);
        hosts.broadcast(&Item::Gone { process });
    }

    // The processes of other hosts.

    /// Starts a stand-in, unless the process has one. It must have none for another host.
    pub(crate) fn add_remote(&mut self, announcement: Announcement, common: &mut Common) {
        let Announcement { host, process, pid } = announcement;
        if self.host_of(process) == Some(host) {
            self.dead.remove(&process);
            return;
        }
        let name = common.hosts.name(host);
        let started = if self.remote.len() < MAX_REMOTES && !self.is_local(process) {
            // What waits in a queue must leave room to deliver its head: for a payload's copy, and for gaps.
            let max_blob_bytes = self.blob_budget_bytes.saturating_mul(3);
            StandIn::start(&self.relay, process, pid, host, name, max_blob_bytes)
                .map_err(|error| error.to_string())
        } else {
            Err(format!("it is on this host, or past the limit of {MAX_REMOTES} processes"))
        };
        match started {
            Ok(stand_in) => {
                self.remote.insert(process, Remote { stand_in, host });
            }
            Err(cause) => {
                if self.unstarted.len() < MAX_REMOTES {
                    self.unstarted.insert(process, announcement);
                }
                let comment =
                    format!("process {pid} of the host {name:?} cannot be reached: {cause}");
                common.alarms.raise("unseen_process", Severity::Error, PASSING, comment);
            }
        }
    }

    /// Gives a process to try [`add_remote`](Self::add_remote) for again.
    pub(crate) fn pop_unstarted(&mut self) -> Option<Announcement> {
        let process = *self.unstarted.keys().next()?;
        self.unstarted.remove(&process)
    }

    pub(crate) fn forget_unstarted(&mut self, host: BridgeId) {
        self.unstarted.retain(|_, announcement| announcement.host != host);
    }

    pub(crate) fn mark_remote_dead(&mut self, host: BridgeId, process: ProcessKey) {
        self.unstarted.remove(&process);
        if self.host_of(process) == Some(host) {
            self.dead.insert(process);
            self.should_check_dead = true;
        }
    }

    /// The processes of a host that have stand-ins.
    pub(crate) fn remotes_of(&self, host: BridgeId) -> Vec<ProcessKey> {
        let remotes = self.remote.iter().filter(|(_, remote)| remote.host == host);
        remotes.map(|(&process, _)| process).collect()
    }

    pub(crate) fn remove_remote(&mut self, process: ProcessKey) -> Option<StandIn> {
        let remote = self.remote.remove(&process)?;
        self.dead.remove(&process);
        self.should_check_dead = true;
        Some(remote.stand_in)
    }

    // The dead, here and elsewhere.

    /// Says that something has ended which a dead process may have been kept for.
    pub(crate) fn request_dead_check(&mut self) {
        self.should_check_dead = true;
    }

    /// Whether [`extract_dead`](Self::extract_dead) may give more than last time. Asking clears the request.
    pub(crate) fn take_dead_check(&mut self) -> bool {
        std::mem::take(&mut self.should_check_dead) && !self.dead.is_empty()
    }

    /// Takes out the dead processes that nothing waits for.
    pub(crate) fn extract_dead(
        &mut self,
        is_awaited: impl Fn(ProcessKey) -> bool,
    ) -> Vec<ProcessKey> {
        self.dead.extract_if(|&process| !is_awaited(process)).collect()
    }
}
