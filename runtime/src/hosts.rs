//! What any process knows of other hosts: how it shows itself to a bridge, and waits for one.

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use foldhash::HashMap;
use nix::unistd::gethostname;
use parking_lot::Mutex;

use crate::control::Record;
use crate::rendezvous::{Board, Kind, Subject, posting};
use crate::service::{Layer, Peer, Process};
use crate::types::domain_name::{LOCAL, with_domain_names};
use crate::types::reference::ProcessId;
use crate::{Address, Domain, Error, Result};

/// The bridge's own worker, in [`LOCAL`]. So a rendezvous has one bridge at most.
pub(crate) const BRIDGE_NAME: &str = "nearwire-bridge";

/// The board on which a process posts once it has joined a domain that other hosts may reach.
pub(crate) fn members_board() -> Board {
    Board::new("members", "")
}

/// Where a bridge posts what it calls this host.
pub(crate) fn host_board() -> Board {
    Board::new("host", "")
}

impl Domain {
    /// What this host is called: by its bridge if it has one, and else by the kernel.
    pub fn host(&self) -> Result<String> {
        let process = self.membership.process()?;
        process.wait_for_return(Subject::Board(host_board(), Kind::Item))?;
        let posted = process.rendezvous.postings(host_board(), Kind::Item)?;
        match posted.iter().find_map(|item| posting::decode(&item.body)) {
            Some(name) => Ok(name),
            None => gethostname()
                .map(|name| name.to_string_lossy().into())
                .map_err(|errno| Error::system("reading the host name", errno)),
        }
    }
}

/// Has a bridge tell other hosts of this process, so that its references work there. It also tells the bridge which
/// domain each [domain number](crate::types::domain_name) stands for.
pub(crate) fn show_to_bridge(process: &Process) -> Result<()> {
    with_domain_names(|domains| {
        let body = posting::encode(&domains);
        // A posting of the process as a whole goes under the worker number 0.
        if process.item(0, members_board()).as_ref() == Some(&body) {
            return Ok(());
        }
        process.post_item(0, members_board(), body)
    })
}

/// Calls `then` once every host in reach has what this process has changed in the rendezvous, and all
/// that they sent here before they had it is in our sockets. With no bridge, that is now.
pub(crate) fn after_bridge(process: &Process, then: impl FnOnce(&Process) + Send + 'static) {
    let name = Address::unchecked(BRIDGE_NAME, LOCAL);
    if process.rendezvous.is_awaited(Subject::Name(&name)) {
        // The rendezvous has been deleted, and the bridge is not back yet.
        let (own, mut then) = (process.downgrade(), Some(then));
        return process.repeat_until_done(move || {
            if let Some(own) = own.upgrade()
                && let Some(then) =
                    then.take_if(|_| !own.rendezvous.is_awaited(Subject::Name(&name)))
            {
                after_bridge(&own, then);
            }
            then.is_none()
        });
    }
    let Ok(bridge) = process.rendezvous.find(&name) else {
        return then(process);
    };
    let bridge = bridge.incarnation().process;
    let Ok(Some(peer)) = process.route_to(bridge) else {
        return then(process);
    };
    let (syncs, ticket) = (process.layer::<Syncs>(), process.next_number());
    syncs.0.lock().insert(ticket, PendingSync { bridge, then: Box::new(then) });
    peer.post(Record::Sync { ticket }, None);
    // The bridge's death may have been dealt with just before.
    if peer.is_dead_or_unreachable() {
        syncs.finish(process, ticket);
    }
}

/// As [`after_bridge`], but blocks for `patience` at most.
pub(crate) fn wait_for_bridge(process: &Process, patience: Duration) {
    let (done, wait) = mpsc::channel();
    after_bridge(process, move |_| _ = done.send(()));
    let _ = wait.recv_timeout(patience);
}

/// The waits for a bridge, by ticket.
#[derive(Default)]
pub(crate) struct Syncs(Mutex<HashMap<u64, PendingSync>>);

struct PendingSync {
    bridge: ProcessId,
    then: Box<dyn FnOnce(&Process) + Send>,
}

impl Syncs {
    /// Returns false if no one waits for that ticket.
    fn finish(&self, process: &Process, ticket: u64) -> bool {
        let Some(sync) = self.0.lock().remove(&ticket) else {
            return false;
        };
        (sync.then)(process);
        true
    }
}

impl Layer for Syncs {
    fn take_record(
        &self,
        process: &Process,
        _: &Arc<Peer>,
        record: &Record,
        _: Option<&Arc<OwnedFd>>,
    ) -> Result<bool, &'static str> {
        match *record {
            Record::Noted { ticket } => Ok(self.finish(process, ticket)),
            _ => Ok(false),
        }
    }

    fn process_ended(&self, process: &Process, other: ProcessId) {
        let unanswered: Vec<_> = self.0.lock().extract_if(|_, sync| sync.bridge == other).collect();
        for (_, sync) in unanswered {
            (sync.then)(process);
        }
    }
}
