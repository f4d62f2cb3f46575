//! What the workers of one process share: its entry in the rendezvous, its connections, and the
//! thread that tends them.
//!
//! Rings are set up and taken down by [records](record) on sockets. No message passes through here.
//!
//! No lock is held while a record is handled, because one to this process itself is handled at
//! once, on the sending thread.

mod alarms;
mod boards;
mod connection;
pub(crate) mod crossing;
mod dispatch;
mod entry;
mod inlet;
mod mailbox;
mod membership;
mod outlet;
mod peer;
pub(crate) mod record;
mod service;
mod shared_rings;
mod watch;
mod wire;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

pub(crate) use alarms::Trouble;
pub(crate) use boards::Listener;
pub(crate) use inlet::Inlet;
pub(crate) use mailbox::{Attention, Event, Mailbox};
pub(crate) use membership::Membership;
pub(crate) use outlet::{End, Outlet};
pub(crate) use peer::{Offer, Peer};
pub(crate) use record::{Form, Record, Sequel, SharedPart};

use self::alarms::Alarms;
use self::boards::Boards;
use self::crossing::Crossing;
use self::entry::Entry;
use self::service::Switchboard;
use self::watch::Watches;
use crate::blob::{Loans, Store};
use crate::inspect::report::WorkerRow;
use crate::inspect::survey::Survey;
use crate::reference::{Incarnation, ProcessId};
use crate::rendezvous::Rendezvous;
use crate::{Domain, Error, Reference, Result};

/// Logs from any thread, even the service thread, which must outlive a subscriber that panics on a closed pipe.
pub(crate) fn warn(text: fmt::Arguments<'_>) {
    let _ = catch_unwind(AssertUnwindSafe(|| tracing::warn!("{text}")));
}

/// A layer that runs workers with no inbox of their own.
pub(crate) trait Host: Send + Sync {
    /// The mailbox that stands for a guest, and where the guest has moved to, if it has.
    /// `gets_ring` says that a ring to it is being opened.
    fn find(&self, guest: u64, gets_ring: bool) -> Option<(Arc<Mailbox>, Option<Reference>)>;

    /// Adds its guests to the rows of a report, by number. `reached` are those to which rings lead.
    fn inspect(&self, rows: &mut HashMap<u64, WorkerRow>, reached: &HashSet<u64>);
}

/// Work for the service thread. Each is repeated whenever that wakes, until it returns true.
#[derive(Default)]
struct Chores(Vec<Box<dyn FnMut() -> bool + Send>>);

impl fmt::Debug for Chores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Chores").field(&self.0.len()).finish()
    }
}

/// This process, in one rendezvous.
#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) id: ProcessId,
    pub(crate) crossing: Crossing,
    pub(crate) rendezvous: Rendezvous,
    entry: Mutex<Entry>,
    switchboard: Switchboard,
    /// The open inboxes, by their worker's number.
    mailboxes: Mutex<HashMap<u64, Arc<Mailbox>>>,
    /// The connection on which rings to each process are offered: the first, whoever made it.
    routes: Mutex<HashMap<ProcessId, Arc<Peer>>>,
    numbers: AtomicU64,
    pub(crate) store: Arc<Store>,
    pub(crate) loans: Loans,
    /// The inboxes that have put a ring aside, and are called back to it at the next tick.
    delayed: Mutex<Vec<Weak<Mailbox>>>,
    chores: Mutex<Chores>,
    watches: Mutex<Watches>,
    boards: Boards,
    alarms: Alarms,
    pub(crate) survey: Survey,
    hosts: Mutex<Vec<Weak<dyn Host>>>,
    this: Weak<Self>,
}

impl Process {
    fn new(
        id: ProcessId,
        crossing: Crossing,
        rendezvous: Rendezvous,
        switchboard: Switchboard,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| Self {
            id,
            crossing,
            rendezvous,
            entry: Mutex::default(),
            switchboard,
            mailboxes: Mutex::default(),
            routes: Mutex::new([(id, Peer::new(this.clone(), None))].into_iter().collect()),
            numbers: AtomicU64::new(1),
            store: Store::new(),
            loans: Loans::default(),
            delayed: Mutex::default(),
            chores: Mutex::default(),
            watches: Mutex::default(),
            boards: Boards::default(),
            alarms: Alarms::default(),
            survey: Survey::default(),
            hosts: Mutex::default(),
            this: this.clone(),
        })
    }

    /// A number that this process has not used before, for a worker or a ring. The one after it is
    /// left for the inbox of that worker's replies.
    pub(crate) fn next_number(&self) -> u64 {
        // Relaxed: the numbers need only differ.
        self.numbers.fetch_add(2, Relaxed)
    }

    pub(crate) fn next_incarnation(&self, domain: &Domain) -> Incarnation {
        Incarnation { process: self.id, worker: self.next_number() | domain.bits }
    }

    /// The last step, once every socket is closed.
    fn leave(&self) {
        self.loans.close();
        self.store.close();
        self.close_boards();
        self.rendezvous.deregister(self.id);
    }

    /// Lets rings reach a worker.
    pub(crate) fn add_mailbox(&self, mailbox: Arc<Mailbox>) {
        self.watches.lock().add_living(&mailbox);
        self.mailboxes.lock().insert(mailbox.number(), mailbox);
    }

    pub(crate) fn add_host(&self, host: Weak<dyn Host>) {
        let mut hosts = self.hosts.lock();
        hosts.retain(|host| host.strong_count() > 0);
        hosts.push(host);
    }

    fn find_guest(&self, guest: u64, gets_ring: bool) -> Option<(Arc<Mailbox>, Option<Reference>)> {
        self.hosts().iter().find_map(|host| host.find(guest, gets_ring))
    }

    pub(crate) fn hosts(&self) -> Vec<Arc<dyn Host>> {
        self.hosts.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn remove_mailbox(&self, mailbox: &Mailbox) {
        self.mailboxes.lock().remove(&mailbox.reference.incarnation().worker);
    }

    fn mailbox(&self, worker: u64) -> Option<Arc<Mailbox>> {
        self.mailboxes.lock().get(&worker).cloned()
    }

    /// Has the service thread call `then` once it has handled all that is in our sockets now.
    pub(crate) fn after_sockets(&self, then: impl FnOnce(&Self) + Send + 'static) {
        self.switchboard.add_errand(Box::new(then));
    }

    /// Has the service thread call `chore` now, and at least at each tick, until it returns true.
    pub(crate) fn add_chore(&self, chore: impl FnMut() -> bool + Send + 'static) {
        self.chores.lock().0.push(Box::new(chore));
        self.switchboard.call();
    }

    fn do_chores(&self) {
        let Chores(mut chores) = std::mem::take(&mut *self.chores.lock());
        chores.retain_mut(|chore| !chore());
        self.chores.lock().0.append(&mut chores);
    }

    pub(crate) fn downgrade(&self) -> Weak<Self> {
        self.this.clone()
    }

    /// Fails if the worker's process is gone.
    pub(crate) fn check_lives(&self, worker: &Reference) -> Result<()> {
        let Incarnation { process, worker: number } = worker.incarnation();
        let lives = match process == self.id {
            true => self.mailbox(number).is_some() || self.find_guest(number, false).is_some(),
            false => {
                self.routes.lock().contains_key(&process) || self.rendezvous.is_alive(process)?
            }
        };
        lives.then_some(()).ok_or_else(|| match self.is_lost(process) {
            true => Error::Unreachable { peer: worker.clone(), progress: Some(Box::default()) },
            false => self.rendezvous.not_found(worker.label().0),
        })
    }

    /// The connection to a worker's process, or nothing if that cannot take one just now.
    pub(crate) fn route(&self, worker: &Reference) -> Result<Option<Arc<Peer>>> {
        match self.route_to(worker.incarnation().process)? {
            None => self.check_lives(worker).map(|()| None),
            peer => Ok(peer),
        }
    }

    /// As `route`, but also gives nothing if the process is gone.
    pub(crate) fn route_to(&self, id: ProcessId) -> Result<Option<Arc<Peer>>> {
        let mut routes = self.routes.lock();
        if let Some(peer) = routes.get(&id) {
            return Ok(Some(peer.clone()));
        }
        // Before connecting and after: a stand-in's folder may come or go at any moment.
        let was_remote = self.rendezvous.is_remote(id);
        let Some(socket) = self.rendezvous.connect(id)? else {
            return Ok(None);
        };
        let is_remote = was_remote || self.rendezvous.is_remote(id);
        let peer = self.switchboard.add_connection(self, socket, Some((id, is_remote)))?;
        routes.insert(id, peer.clone());
        Ok(Some(peer))
    }
}
