//! The processes here that other hosts know of, and the stand-ins for theirs.

use foldhash::{HashMap, HashSet};
use nearwire::relay::{ProcessKey, Relay, StandIn};
use nearwire::{Error, Severity};
use nearwire_protocol::{BridgeId, Item};

use crate::alarms::PASSING;
use crate::common::Common;
use crate::hosts::Hosts;
use crate::memory::{Memory, Purpose};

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
    /// The size of the stand-in's pool when that was last used. It may have shrunk since.
    pooled_bytes: usize,
}

impl Remote {
    /// Looks at the pool's size, and corrects a sum of such sizes.
    fn count_pool(&mut self, sum_bytes: &mut usize) {
        *sum_bytes -= self.pooled_bytes;
        self.pooled_bytes = self.stand_in.pool_usage().pooled_bytes;
        *sum_bytes += self.pooled_bytes;
    }
}

pub(crate) struct Processes {
    /// The processes here that have been announced, each with its PID.
    local: HashMap<ProcessKey, u32>,
    /// Those of them whose death would give no event yet.
    unfollowed: HashSet<ProcessKey>,
    remote: HashMap<ProcessKey, Remote>,
    /// The remote processes whose stand-in could not be started yet.
    unstarted: HashMap<ProcessKey, Announcement>,
    /// The processes, here and elsewhere, that have died. Each stays until nothing of its own is on its way.
    dead: HashSet<ProcessKey>,
    /// Whether something has ended since `dead` was last checked.
    should_check_dead: bool,
    memory: Memory,
    /// The sum of each [`Remote::pooled_bytes`].
    pooled_bytes: usize,
    relay: Relay,
}

impl Processes {
    pub(crate) fn new(relay: Relay, memory: Memory) -> Self {
        relay.set_lossy_budget(memory.blob_budget_bytes);
        Self {
            local: HashMap::default(),
            unfollowed: HashSet::default(),
            remote: HashMap::default(),
            unstarted: HashMap::default(),
            dead: HashSet::default(),
            should_check_dead: false,
            memory,
            pooled_bytes: 0,
            relay,
        }
    }

    pub(crate) fn relay(&self) -> &Relay {
        &self.relay
    }

    pub(crate) fn memory(&self) -> Memory {
        self.memory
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
        let pid = self.relay.pid(process);
        if !self.relay.follow(process) {
            self.unfollowed.insert(process);
            common.schedule.poll_soon();
        }
        self.local.insert(process, pid);
        common.hosts.broadcast(&Item::Process { process, pid });
    }

    pub(crate) fn retry_following(&mut self) {
        self.unfollowed.retain(|&process| !self.relay.follow(process));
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
        self.unfollowed.remove(&process);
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
            StandIn::start(&self.relay, process, pid, host, name).map_err(|error| error.to_string())
        } else {
            Err(format!("it is on this host, or past the limit of {MAX_REMOTES} processes"))
        };
        match started {
            Ok(stand_in) => {
                self.remote.insert(process, Remote { stand_in, host, pooled_bytes: 0 });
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

    /// Puts the entries of all stand-ins back, if the rendezvous has been deleted.
    pub(crate) fn restore_stand_ins(&self) {
        for remote in self.remote.values() {
            // A stand-in that fails tries again at its own tick, and then says why.
            let _ = remote.stand_in.restore();
        }
    }

    /// The processes of a host that have stand-ins.
    pub(crate) fn remotes_of(&self, host: BridgeId) -> Vec<ProcessKey> {
        let remotes = self.remote.iter().filter(|(_, remote)| remote.host == host);
        remotes.map(|(&process, _)| process).collect()
    }

    pub(crate) fn remove_remote(&mut self, process: ProcessKey) -> Option<StandIn> {
        let remote = self.remote.remove(&process)?;
        self.pooled_bytes -= remote.pooled_bytes;
        self.dead.remove(&process);
        self.should_check_dead = true;
        Some(remote.stand_in)
    }

    // The pools of the stand-ins.

    /// Lets `work` use a [stand-in](Self::stand_in) whose pool may grow by what all pools together leave for `purpose`.
    pub(crate) fn with_pool<T>(
        &mut self,
        host: BridgeId,
        process: ProcessKey,
        purpose: Purpose,
        work: impl FnOnce(&StandIn) -> T,
    ) -> Option<T> {
        let remote = self.remote.get_mut(&process).filter(|remote| remote.host == host)?;
        let others_bytes = self.pooled_bytes - remote.pooled_bytes;
        let limit_bytes = (self.memory.all_pools_bytes(purpose).saturating_sub(others_bytes))
            .max(remote.pooled_bytes)
            .min(self.memory.one_pool_bytes());
        // Setting the limit wakes the flows that wait for memory, and so would have one that fails try for ever.
        if remote.stand_in.pool_usage().budget_bytes != limit_bytes {
            remote.stand_in.set_pool_limit(limit_bytes);
        }
        let outcome = work(&remote.stand_in);
        remote.count_pool(&mut self.pooled_bytes);
        Some(outcome)
    }

    /// Whether a failure within [`with_pool`](Self::with_pool) may pass once other pools have shrunk.
    pub(crate) fn is_for_want_of_room(&self, error: &Error) -> bool {
        matches!(error, Error::OverBudget { budget_bytes, .. } if *budget_bytes < self.memory.one_pool_bytes())
    }

    /// Whether the pools have taken some of the room that is kept for delivering.
    pub(crate) fn are_pools_swollen(&self) -> bool {
        self.pooled_bytes > self.memory.all_pools_bytes(Purpose::Fetching)
    }

    /// Gives the unused segments of all pools back to the kernel, so that any pool may grow in their place.
    pub(crate) fn trim_pools(&mut self) {
        for remote in self.remote.values_mut().filter(|remote| remote.pooled_bytes > 0) {
            remote.stand_in.set_pool_limit(0);
            remote.count_pool(&mut self.pooled_bytes);
            remote.stand_in.set_pool_limit(remote.pooled_bytes);
        }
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
