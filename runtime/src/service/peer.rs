//! One connection to a process, and the rings that were set up on it in either direction.
//!
//! A process is also a peer of itself, so that its own workers link in the same way as any others. That *local* peer
//! has no socket, and handles each record on the thread that posts it.

use std::io::ErrorKind::{BrokenPipe, ConnectionReset, QuotaExceeded, WouldBlock};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use std::{fmt, mem};

use foldhash::HashMap;
use nearwire_shm::fork::Origin;
use nearwire_shm::ring::Probe;
use parking_lot::Mutex;

use super::connection::Connection;
use super::outlet::{Bell, Conditions};
use super::shared_rings::SharedRings;
use super::unread_rings::RingCount;
use super::wire::Wire;
use super::{Attention, Endpoint, Event, Outlet, PeerData, Process};
use crate::control::{BlobRecord, End, Form, Record, RingOffer, Turn};
use crate::types::reference::ProcessId;
use crate::types::warn;
use crate::{Error, Priority, Reference, Result};

/// How many unusable rings a peer may offer before its connection is refused. Each bad offer queues a notice, and a
/// worker that only sends never takes its notices.
const MAX_BAD_OFFERS: u32 = 64;

pub(crate) struct Peer {
    /// Tells whether this is a forked child, which must not use the connection.
    pub(super) origin: Origin,
    /// Unique among this process's peers, in all rendezvous: a blob may outlive one rendezvous, and be sent in the
    /// next.
    pub(crate) number: u64,
    /// For the local peer: blob records that wait while an earlier one is being handled. `None` if none is being
    /// handled.
    local_queue: Mutex<Option<Vec<Record>>>,
    /// The process at the other end, once known. Never set for the local peer.
    pub(super) id: OnceLock<ProcessId>,
    pub(super) process: Weak<Process>,
    /// The writing side of the socket. `connection` is the reading side. The local peer has neither.
    wire: Option<Mutex<Wire>>,
    pub(super) connection: OnceLock<Weak<Mutex<Connection>>>,
    rings: Mutex<Rings>,
    pub(super) shared_rings: Mutex<SharedRings>,
    /// Whether the peer has been told that this process [measures delays](super::delays).
    pub(super) is_asked_for_times: Mutex<bool>,
}

#[derive(Default)]
struct Rings {
    /// The rings that this process writes to the peer, by their number.
    outlets: HashMap<u64, Arc<Outlet>>,
    /// The rings that the peer writes to this process, by the peer's number for each.
    sources: HashMap<u64, Source>,
    /// The means to wake each of the peer's workers, by the worker's number.
    bells: HashMap<u64, Weak<Bell>>,
    /// What a layer keeps about the peer. `None` once the connection has ended.
    data: Option<Arc<PeerData>>,
    /// How many of the peer's rings could not be opened.
    bad_offers: u32,
    /// Whether the peer has died, or has become unreachable.
    is_dead_or_unreachable: bool,
    /// As [`Peer::forwards_rings`].
    forwards_rings: bool,
    /// Whether the peer has said that its hang-up will be a death.
    is_dying: bool,
    /// Why no further ring can be offered.
    end: Option<End>,
}

/// A ring that the peer writes.
pub(super) struct Source {
    pub(super) key: u64,
    pub(super) receiver: Arc<Endpoint>,
    pub(super) probe: Probe,
    /// The ring's inlet keeps it.
    pub(super) count: Weak<RingCount>,
    /// As in [`RingOffer`].
    pub(super) tells_of_outage: bool,
}

impl Source {
    /// Tells the inbox that no more records will come, or that the ring is broken.
    pub(super) fn finish(self, broken: Option<Box<str>>) {
        if let Some(count) = self.count.upgrade() {
            count.note_left(self.probe.allocated_bytes());
        }
        let key = self.key;
        let event = broken.map_or(Event::Retired { key }, |cause| Event::Broken { key, cause });
        self.receiver.post(event);
    }
}

/// A ring for [`Peer::offer`].
pub(crate) struct Offer {
    pub(crate) ring: u64,
    pub(crate) sender: Arc<Endpoint>,
    pub(crate) receiver: Reference,
    pub(crate) priority: Priority,
    pub(crate) segment: Arc<OwnedFd>,
    pub(crate) form: Form,
    /// The number of the shared ring that the reader is to join.
    pub(crate) shared: Option<u64>,
    pub(crate) stream: u64,
    /// As in [`RingOffer`].
    pub(crate) tells_of_outage: bool,
    /// Called when the ring ends, on any thread and with no lock held.
    pub(crate) on_end: Box<dyn Fn() + Send + Sync>,
    /// Called in the same way when the reader wakes the writer.
    pub(crate) on_room: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl Peer {
    /// With no wire, the peer is the process itself.
    pub(super) fn new(process: Weak<Process>, wire: Option<Wire>) -> Arc<Self> {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            origin: Origin::here(),
            // Relaxed: the numbers need only differ.
            number: NUMBERS.fetch_add(1, Relaxed),
            local_queue: Mutex::default(),
            id: OnceLock::new(),
            process,
            wire: wire.map(Mutex::new),
            connection: OnceLock::new(),
            rings: Mutex::new(Rings { data: Some(Arc::default()), ..Rings::default() }),
            shared_rings: Mutex::default(),
            is_asked_for_times: Mutex::default(),
        })
    }

    /// Sends a ring's segment to the peer, and gives the ring's outlet. Gives `None` if the socket cannot take the
    /// segment just now. If the connection has ended, the outlet is one that has ended already.
    pub(crate) fn offer(self: &Arc<Self>, offer: Offer) -> Result<Option<Arc<Outlet>>> {
        let Offer {
            ring,
            sender,
            receiver,
            priority,
            segment,
            form,
            shared,
            stream,
            tells_of_outage,
            on_end,
            on_room,
        } = offer;
        let conditions = Conditions::of(&receiver);
        let mut rings = self.rings.lock();
        let (receiver, final_receiver) =
            (receiver.incarnation().worker, rings.forwards_rings.then_some(receiver));
        let bell = rings.bells.get(&receiver).and_then(Weak::upgrade).unwrap_or_default();
        rings.bells.insert(receiver, Arc::downgrade(&bell));
        let (peer, (end, fault, diversion)) = (self.clone(), Default::default());
        let outlet = Arc::new(Outlet {
            peer,
            ring,
            receiver,
            bell,
            sender,
            end,
            fault,
            conditions,
            diversion,
            on_end,
            on_room,
        });
        if let Some(end) = &rings.end {
            outlet.set_end(end.clone());
            return Ok(Some(outlet));
        }
        // The outlet is listed before the offer is sent, because the peer's answer may come at once.
        rings.outlets.insert(ring, outlet.clone());
        drop(rings);

        // Relaxed, here and below: at worst the doorbell is sent twice.
        let wants_doorbell = !outlet.bell.is_requested.load(Relaxed);
        let sender = outlet.sender.reference.clone();
        let record = Record::Ring(RingOffer {
            ring,
            worker: receiver,
            priority,
            sender,
            wants_doorbell,
            form,
            shared,
            stream,
            tells_of_outage,
            receiver: final_receiver,
        });
        let sent = self.hand_over(record, Some(&segment));
        if let Ok(true) = sent {
            outlet.bell.is_requested.store(true, Relaxed);
            return Ok(Some(outlet));
        }
        self.take_outlet(ring);
        sent.map(|_| None)
    }

    /// Puts a record into the kernel's socket buffer now, so that the record arrives even if this process dies. Returns
    /// false if the socket cannot take the record just now.
    pub(crate) fn hand_over(
        self: &Arc<Self>,
        record: Record,
        fd: Option<&Arc<OwnedFd>>,
    ) -> Result<bool> {
        let Some(sent) = self.with_wire(|wire| wire.send_now(&record, fd.map(Arc::as_ref))) else {
            self.post(record, fd.cloned());
            return Ok(true);
        };
        sent.map(|()| true).or_else(|error| match error.kind() {
            // The service thread reports a death, once it has read all that the peer sent.
            BrokenPipe | ConnectionReset => Ok(true),
            WouldBlock => Ok(false),
            QuotaExceeded => {
                warn_of_quota();
                Ok(false)
            }
            _ => Err(Error::system("passing a descriptor", error)),
        })
    }

    /// Returns false if a ring could not be offered now, because the peer has yet to take earlier descriptors.
    pub(crate) fn can_take_descriptor(&self) -> bool {
        self.with_wire(|wire| wire.has_allowance()).unwrap_or(true)
            || self.rings.lock().end.is_some()
    }

    /// Whether few of the descriptors that were sent to the peer are still unacknowledged.
    pub(crate) fn keeps_up(&self) -> bool {
        self.with_wire(|wire| wire.keeps_up()).unwrap_or(true)
    }

    /// Reads the socket on the calling thread, rather than wait for the service thread to.
    pub(super) fn take_turn(&self) -> Turn {
        match (self.connection.get().and_then(Weak::upgrade), self.process.upgrade()) {
            (Some(connection), Some(process)) => connection.lock().take_turn(&process),
            _ => Turn::Drained,
        }
    }

    pub(crate) fn data(&self) -> Result<Arc<PeerData>, &'static str> {
        self.rings.lock().data.clone().ok_or("it has hung up")
    }

    /// Drops this reference to the layer's data about the peer. Rings that are still unread keep the data alive.
    pub(super) fn drop_data(&self) {
        // The binding has the data dropped after the lock is released.
        let _data = self.rings.lock().data.take();
    }

    /// Sends a record now, or queues it until the socket has room. The local peer handles the record itself.
    pub(crate) fn post(self: &Arc<Self>, record: Record, fd: Option<Arc<OwnedFd>>) {
        match &self.wire {
            Some(wire) => wire.lock().post(record, fd),
            // Handling one of these records may post another, along a chain of blob forwarders. A loop handles them,
            // because recursion could overflow the stack.
            None if matches!(
                record,
                Record::Blob(BlobRecord::Forget { .. } | BlobRecord::Returned)
            ) =>
            {
                match &mut *self.local_queue.lock() {
                    Some(local_queue) => return local_queue.push(record),
                    idle => *idle = Some(vec![record]),
                }
                while let Some(record) = self.next_in_local_queue() {
                    self.dispatch(record, None);
                }
            }
            None => self.dispatch(record, fd),
        }
    }

    /// Takes a waiting record. If there is none, marks the backlog as idle.
    fn next_in_local_queue(&self) -> Option<Record> {
        let mut local_queue = self.local_queue.lock();
        local_queue.as_mut()?.pop().or_else(|| local_queue.take().and(None))
    }

    fn dispatch(self: &Arc<Self>, record: Record, fd: Option<Arc<OwnedFd>>) {
        if let Some(process) = self.process.upgrade() {
            process.dispatch(self, record, fd).expect("our own records are well formed");
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.wire.is_none()
    }

    /// Runs `work` on the writing side of the socket. Gives `None` for the local peer.
    pub(super) fn with_wire<T>(&self, work: impl FnOnce(&mut Wire) -> T) -> Option<T> {
        self.wire.as_ref().map(|wire| work(&mut wire.lock()))
    }

    pub(super) fn outlet(&self, ring: u64) -> Option<Arc<Outlet>> {
        self.rings.lock().outlets.get(&ring).cloned()
    }

    pub(super) fn take_outlet(&self, ring: u64) -> Option<Arc<Outlet>> {
        self.rings.lock().outlets.remove(&ring)
    }

    pub(super) fn bell(&self, receiver: u64) -> Option<Arc<Bell>> {
        self.rings.lock().bells.get(&receiver)?.upgrade()
    }

    /// Returns false if the peer has a ring with that number already.
    pub(super) fn add_source(&self, ring: u64, source: Source) -> bool {
        let sources = &mut self.rings.lock().sources;
        !sources.contains_key(&ring) && sources.insert(ring, source).is_none()
    }

    /// Counts an unusable ring. Returns false once another process has offered too many for mere bad luck.
    pub(super) fn count_bad_offer(&self) -> bool {
        let bad_offers = &mut self.rings.lock().bad_offers;
        *bad_offers = bad_offers.saturating_add(1);
        *bad_offers <= MAX_BAD_OFFERS || self.is_local()
    }

    pub(super) fn set_forwards_rings(&self, forwards_rings: bool) {
        self.rings.lock().forwards_rings = forwards_rings;
    }

    /// Whether the peer's workers are elsewhere, so that it only passes on what the rings to them hold.
    pub(crate) fn forwards_rings(&self) -> bool {
        self.rings.lock().forwards_rings
    }

    pub(super) fn note_dying(&self) {
        self.rings.lock().is_dying = true;
    }

    /// Whether a hang-up means that the peer's workers are unreachable, rather than dead.
    pub(super) fn hang_up_is_outage(&self) -> bool {
        let rings = self.rings.lock();
        rings.forwards_rings && !rings.is_dying
    }

    /// What a hang-up by this peer means for the rings to it.
    pub(super) fn end_on_hang_up(&self) -> End {
        if self.hang_up_is_outage() { End::Unreachable } else { End::Died }
    }

    /// If the peer's hang-up is an outage, says so to the reader of each ring that asks for that.
    pub(super) fn tell_readers_of_outage(&self) {
        if !self.hang_up_is_outage() {
            return;
        }
        let cut_off: Vec<_> = (self.rings.lock().sources.values())
            .filter(|source| source.tells_of_outage)
            .map(|source| (source.receiver.clone(), source.key))
            .collect();
        for (reader, key) in cut_off {
            reader.post(Event::CutOff { key });
        }
    }

    /// The peer's process. `None` for the local peer, or while the process is not yet known.
    pub(crate) fn process_id(&self) -> Option<ProcessId> {
        self.id.get().copied()
    }

    pub(crate) fn is_dead_or_unreachable(&self) -> bool {
        self.rings.lock().is_dead_or_unreachable
    }

    /// Asks the kernel whether the peer has hung up. The kernel knows before the service thread does.
    pub(crate) fn has_hung_up(&self) -> bool {
        self.with_wire(|wire| wire.has_hung_up()).unwrap_or(false)
    }

    pub(super) fn key_of(&self, ring: u64) -> Option<u64> {
        Some(self.rings.lock().sources.get(&ring)?.key)
    }

    /// The numbers of the rings that the peer writes.
    pub(super) fn source_numbers(&self) -> Vec<u64> {
        self.rings.lock().sources.keys().copied().collect()
    }

    pub(super) fn take_source(&self, ring: u64) -> Option<Source> {
        self.rings.lock().sources.remove(&ring)
    }

    /// Ends the rings to the peer, and refuses further ones.
    pub(super) fn end_outlets(&self, end: End) {
        let mut rings = self.rings.lock();
        rings.is_dead_or_unreachable |= matches!(end, End::Died | End::Unreachable);
        rings.end.get_or_insert_with(|| end.clone());
        let outlets = match end {
            // The peer may live on, so the outlets stay listed, to be told if the peer dies later.
            End::Broken(_) => rings.outlets.clone(),
            _ => mem::take(&mut rings.outlets),
        };
        drop(rings);
        for outlet in outlets.into_values() {
            outlet.finish(end.clone());
        }
    }

    /// Ends the rings from the peer.
    pub(super) fn end_sources(&self, broken: Option<&str>) {
        *self.shared_rings.lock() = SharedRings::default();
        let sources = mem::take(&mut self.rings.lock().sources);
        for source in sources.into_values() {
            source.finish(broken.map(Box::from));
        }
    }

    /// Makes up for wake-ups that may have been lost: tries the queued descriptors again, and has each inbox with a
    /// stuck ring look at all its rings.
    pub(super) fn sweep(self: &Arc<Self>) {
        // A second connection from the same process is no route, and so hears of the switch only now.
        if let Some(process) = self.process.upgrade() {
            process.ask_for_times(self, None);
        }
        self.with_wire(Wire::retry);
        self.shared_rings.lock().sweep();
        let mut rings = self.rings.lock();
        rings.bells.retain(|_, bell| bell.strong_count() > 0);
        let stuck: Vec<_> = (rings.sources.values_mut())
            .filter_map(|source| source.probe.is_stuck().then(|| source.receiver.clone()))
            .collect();
        drop(rings);
        // An inbox that has ignored an earlier request for attention is not receiving, so it is not asked again.
        for receiver in stuck.iter().filter(|receiver| !receiver.needs_attention()) {
            receiver.call(Attention::Audit);
        }
    }
}

fn warn_of_quota() {
    static IS_SAID: AtomicBool = AtomicBool::new(false);
    // Relaxed: any swap has exactly one winner, and the flag guards no data.
    if !IS_SAID.swap(true, Relaxed) {
        warn(format_args!(
            "new links wait, because this user has too many descriptors in flight: \
             continue its stopped processes, or raise the limit (ulimit -n)"
        ));
    }
}

/// Leaves out the rings, which point back here.
impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peer").finish_non_exhaustive()
    }
}
