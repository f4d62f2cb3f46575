//! What the workers of one process share in one rendezvous.

use std::any::Any;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::boards::Boards;
use super::meter::Meters;
use super::names::Names;
use super::poller::Poller;
use super::unread_rings::UnreadRings;
use super::{Endpoint, Guests, Layer, Peer, Profile, Trouble};
use crate::control::{self, Control, Record, Resident, Signal};
use crate::limits::MAX_WAITING_REQUESTS;
use crate::rendezvous::Rendezvous;
use crate::types::reference::{Incarnation, ProcessId};
use crate::{Error, Reason, Reference, Result};

pub(crate) struct Process {
    pub(crate) id: ProcessId,
    pub(super) profile: Profile,
    pub(crate) rendezvous: Rendezvous,
    pub(crate) meters: Arc<Meters>,
    pub(super) names: Mutex<Names>,
    pub(super) boards: Boards,
    pub(super) unread_rings: Mutex<UnreadRings>,
    pub(super) poller: Poller,
    pub(super) control: control::State<Endpoint>,
    /// The open inboxes, by their worker's number.
    pub(super) endpoints: Mutex<HashMap<u64, Arc<Endpoint>>>,
    /// The *route* to each process: the connection that carries all that is sent there. It is the first, whoever made
    /// it.
    pub(super) routes: Mutex<HashMap<ProcessId, Arc<Peer>>>,
    /// The inboxes that have put a ring aside, and are called back to it at the next tick.
    pub(super) delayed: Mutex<Vec<Weak<Endpoint>>>,
    /// What each peer is told just before this process hangs up.
    pub(super) last_record: OnceLock<Record>,
    /// In the order in which they see records.
    layers: Mutex<Arc<[Arc<dyn Layer>]>>,
    guests: Mutex<Vec<Weak<dyn Guests>>>,
    numbers: AtomicU64,
    /// Whether the program has closed one of our descriptors. Relaxed everywhere: the flag guards no data.
    has_lost_descriptor: AtomicBool,
    this: Weak<Self>,
}

impl Process {
    pub(super) fn new(
        profile: Profile,
        rendezvous: Rendezvous,
        layers: Vec<Arc<dyn Layer>>,
    ) -> Result<Arc<Self>> {
        let id = profile.id;
        let poller = Poller::new()?;
        Ok(Arc::new_cyclic(|this: &Weak<Self>| Self {
            id,
            profile,
            rendezvous,
            meters: Arc::default(),
            names: Mutex::default(),
            boards: Boards::default(),
            unread_rings: Mutex::default(),
            poller,
            control: control::State::default(),
            endpoints: Mutex::default(),
            routes: Mutex::new([(id, Peer::new(this.clone(), None))].into_iter().collect()),
            delayed: Mutex::default(),
            last_record: OnceLock::new(),
            layers: Mutex::new(layers.into()),
            guests: Mutex::default(),
            numbers: AtomicU64::new(1),
            has_lost_descriptor: AtomicBool::new(false),
            this: this.clone(),
        }))
    }

    pub(crate) fn downgrade(&self) -> Weak<Self> {
        self.this.clone()
    }

    pub(super) fn note_closed_descriptor(&self) {
        self.has_lost_descriptor.store(true, Relaxed);
    }

    pub(super) fn has_lost_descriptor(&self) -> bool {
        self.has_lost_descriptor.load(Relaxed)
    }

    pub(crate) fn control(&self) -> Control<'_, Self> {
        Control(self)
    }

    /// A number that this process has not used before, for a worker or a ring. The one after it is
    /// left for the inbox of that worker's replies.
    pub(crate) fn next_number(&self) -> u64 {
        // Relaxed: the numbers need only differ.
        self.numbers.fetch_add(2, Relaxed)
    }

    pub(super) fn layers(&self) -> Arc<[Arc<dyn Layer>]> {
        self.layers.lock().clone()
    }

    /// The layer of this type, which the process must have.
    pub(crate) fn layer<L: Layer>(&self) -> Arc<L> {
        let as_wanted =
            |layer: &Arc<dyn Layer>| (layer.clone() as Arc<dyn Any + Send + Sync>).downcast().ok();
        self.layers().iter().find_map(as_wanted).expect("the process has joined with that layer")
    }

    /// Adds a layer that sees records before all others.
    pub(crate) fn add_layer(&self, layer: Arc<dyn Layer>) {
        let mut layers = self.layers.lock();
        *layers = [layer].into_iter().chain(layers.iter().cloned()).collect();
    }

    /// Says that something is wrong with one of our workers. It may be called under any lock, and often.
    #[cold]
    pub(crate) fn report(&self, origin: &Reference, trouble: Trouble, comment: fmt::Arguments<'_>) {
        for layer in self.layers().iter() {
            layer.trouble(self, origin, trouble, comment);
        }
    }

    /// Has the service thread call `then` once it has handled all that is in our sockets now.
    pub(crate) fn after_sockets(&self, then: impl FnOnce(&Self) + Send + 'static) {
        self.poller.after_sockets(Box::new(then));
    }

    /// Has the service thread call `attempt` now, and then at growing intervals of up to a tick, until it returns true.
    pub(crate) fn repeat_until_done(&self, attempt: impl FnMut() -> bool + Send + 'static) {
        self.poller.repeat_until_done(Box::new(attempt));
    }

    /// Has every peer get a record just before this process hangs up, even one that is still waiting to be accepted.
    pub(crate) fn set_last_record(&self, record: Record) {
        self.last_record.get_or_init(|| record);
    }

    /// The last step, once every socket is closed.
    pub(super) fn leave(&self) {
        for layer in self.layers().iter() {
            layer.leave();
        }
        self.close_boards();
        self.rendezvous.deregister(self.id);
    }
}

/// The workers of this process.
impl Process {
    /// Lets rings reach a worker.
    pub(crate) fn add_endpoint(&self, endpoint: Arc<Endpoint>) {
        self.control().add_living(&endpoint);
        self.endpoints.lock().insert(endpoint.number(), endpoint);
    }

    pub(crate) fn remove_endpoint(&self, endpoint: &Endpoint) {
        self.endpoints.lock().remove(&endpoint.number());
    }

    pub(crate) fn add_guests(&self, guests: Weak<dyn Guests>) {
        let mut all = self.guests.lock();
        all.retain(|guests| guests.strong_count() > 0);
        all.push(guests);
    }

    /// Once this returns, the service thread does not hold `guests`, and so cannot be the one that drops the process's
    /// last handle. It would outlive that handle then, since no one could join it.
    pub(crate) fn remove_guests(&self, guests: &dyn Guests) {
        /// In case the service thread has ended.
        const PATIENCE: Duration = Duration::from_secs(1);
        self.guests.lock().retain(|other| !std::ptr::addr_eq(other.as_ptr(), guests));
        let (passed, wait) = mpsc::channel();
        self.repeat_until_done(move || {
            let _ = passed.send(());
            true
        });
        let _ = wait.recv_timeout(PATIENCE);
    }

    /// Gives a function that finds a guest by its number.
    pub(super) fn guest_finder(
        &self,
        gets_ring: bool,
    ) -> impl Fn(u64) -> Option<Resident<Endpoint>> + use<> {
        let all: Vec<_> = self.guests.lock().iter().filter_map(Weak::upgrade).collect();
        move |guest| all.iter().find_map(|guests| guests.find(guest, gets_ring))
    }

    /// The inbox that the rings to a worker lead to. `gets_ring` says that one is being opened.
    pub(super) fn inbox_of(&self, worker: u64, gets_ring: bool) -> Option<Arc<Endpoint>> {
        let own = self.endpoints.lock().get(&worker).cloned();
        own.or_else(|| Some(self.guest_finder(gets_ring)(worker)?.inbox))
            .or_else(|| self.layers().iter().find_map(|layer| layer.inbox_for_all(self)))
    }

    /// Takes down all that one of our workers has posted, and tells its watchers of its end. The processes in `later`
    /// are left for the caller to [tell](Control::tell_end).
    pub(crate) fn announce_end(&self, worker: u64, reason: &Reason, later: &[ProcessId]) {
        self.withdraw_items_of(worker);
        for layer in self.layers().iter() {
            layer.own_worker_ends(self, worker);
        }
        self.control().announce_end(worker, reason, later);
    }
}

/// The ways to other processes.
impl Process {
    /// Fails if the worker's process is gone.
    pub(crate) fn check_lives(&self, worker: &Reference) -> Result<()> {
        let Incarnation { process, worker: number } = worker.incarnation();
        let lives = if process == self.id {
            self.inbox_of(number, false).is_some()
        } else {
            self.routes.lock().contains_key(&process) || self.rendezvous.is_alive(process)?
        };
        if lives {
            Ok(())
        } else if self.control().is_lost(process) {
            Err(Error::Unreachable { peer: worker.clone(), progress: Some(Box::default()) })
        } else {
            Err(self.rendezvous.not_found(worker.entry_name()))
        }
    }

    /// Fails if no further monitor, exit link or exit request may wait for a worker's process.
    pub(crate) fn check_takes_requests(&self, worker: &Reference) -> Result<()> {
        let id = worker.incarnation().process;
        let route = self.routes.lock().get(&id).cloned();
        let is_stuck = match route {
            Some(peer) => peer.with_wire(|wire| wire.is_stuck()).unwrap_or(false),
            None => self.control().unsent_signals(id) >= MAX_WAITING_REQUESTS,
        };
        if is_stuck { Err(Error::NotReading { to: worker.clone() }) } else { Ok(()) }
    }

    /// The route to a worker's process, or nothing if that cannot take a connection just now.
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
        // Before connecting and after: the folder of another host's process may come or go at any moment.
        let was_remote = self.rendezvous.is_remote(id);
        let Some(socket) = self.rendezvous.connect(id)? else {
            return Ok(None);
        };
        let forwards_rings = was_remote || self.rendezvous.is_remote(id);
        let peer = self.poller.add_connection(self, socket, Some((id, forwards_rings)))?;
        routes.insert(id, peer.clone());
        Ok(Some(peer))
    }

    /// Has a worker's process know of this one as an asker by the time that it has read its sockets. Returns false if
    /// that cannot be done just now.
    pub(crate) fn ask_about_now(&self, worker: &Reference) -> Result<bool> {
        let record = Record::Signal { worker: worker.incarnation().worker, signal: Signal::Watch };
        self.route(worker)?.map_or(Ok(false), |peer| peer.hand_over(record, None))
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process")
            .field("id", &self.id)
            .field("rendezvous", &self.rendezvous)
            .finish_non_exhaustive()
    }
}
