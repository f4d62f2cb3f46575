//! A broker as an actor: it gives messages and the time to the [`Hub`], and sends the hub's frames.

mod background;
mod blob_reader;
mod grants;
mod hub;
mod interest;
mod locks;
mod notifier;
mod peer_list;
mod rounds;
mod saver;
mod storing;
mod subscriber;
mod subscribers;
mod timekeeper;

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use slab::Slab;

use self::blob_reader::Input;
pub(super) use self::hub::Hub;
use self::peer_list::{NamedPeer, PeerList};
use self::saver::Saver;
use self::storing::{OpenedStore, Storing};
use super::clock::Clock;
use super::frame::{Command, Frame};
use super::table::Limits;
use super::write::Uuid;
use crate::actor::{Actor, Context, Outcome, Payload};
use crate::limits::MAX_BROKERS;
use crate::types::warn;
use crate::{Domain, Ending, Error, Packet, Reason, Reference, Result, Severity};

/// How often a broker looks for missing peers, and ticks a hub that is waiting.
const TICK: Duration = Duration::from_millis(100);

/// With only a peer to look for, ticks slow down to this.
const SLOWEST_TICK: Duration = Duration::from_millis(800);

/// A busy broker sends what it has gathered, and reads the clock, after so many messages.
const MESSAGES_PER_FLUSH: u32 = 32;

/// The alarm that stands while writes are refused, and for [`FULL_ALARM_LINGER`] afterwards.
const FULL_ALARM: &str = "nearwire.broker_full";
const FULL_ALARM_LINGER: Duration = Duration::from_secs(10);

/// The broker's number for a worker that it talks to. A peer subscribes too, and so counts as a client.
type ClientId = usize;

/// An id that no client has.
const NO_CLIENT: ClientId = usize::MAX;

/// Frames to send, each with its receiver.
type Outgoing = Vec<(ClientId, Frame)>;

/// Keeps the latest value of each topic, in memory or also in a [store](Self::store), and delivers writes to subscribers. Spawn it
/// under a name; clients look for `broker` unless told otherwise.
///
/// It never waits for a subscriber. One that has too much unacknowledged is told that it fell behind.
#[must_use]
pub struct Broker {
    limits: Limits,
    backlog_bytes: usize,
    peers: PeerList,
    /// There from `store` until the spawn.
    store: Option<Box<OpenedStore>>,
    /// Always there from `init` until the broker first serves.
    on_ready: Option<Box<dyn FnOnce() + Send>>,
    /// There from the spawn on.
    running: Option<Running>,
}

struct Running {
    hub: Hub,
    /// Indexed by id.
    clients: Slab<Reference>,
    ids: HashMap<Reference, ClientId>,
    /// How many messages have been handled since the last flush.
    unflushed: u32,
    /// The time when the clock was last read.
    now: Instant,
    /// The delay that the last tick was set for.
    tick_delay: Duration,
    /// Whether the last tick that was set is still to come.
    is_tick_set: bool,
    /// When a write was last refused, while [`FULL_ALARM`] stands.
    last_refusal: Option<Instant>,
    /// There if the broker has a store.
    storing: Option<Storing>,
}

/// What a [`Broker`] receives. Only clients and other brokers make these.
#[derive(Debug)]
pub struct BrokerMessage(Frame);

impl Payload for BrokerMessage {
    fn encode(&self, packet: &mut Packet) -> Outcome {
        Ok(self.0.encode(packet)?)
    }

    #[inline]
    fn decode(packet: &Packet) -> Outcome<Self> {
        let Packet { action, flag, payload, blobs, payload_type, .. } = packet;
        Ok(Self(Frame::decode(action, *flag, payload, blobs, payload_type.as_ref())?))
    }
}

impl Broker {
    /// A broker with no peer.
    pub fn new() -> Self {
        let limits = Limits { topics: 1 << 22, bytes: 1 << 30 };
        Self {
            limits,
            backlog_bytes: 32 << 20,
            peers: PeerList::default(),
            store: None,
            on_ready: None,
            running: None,
        }
    }

    /// Adds a broker to replicate with, both ways. This one serves only once it has caught up from
    /// the peers that answer. It keeps looking for those that are missing.
    pub fn peer(mut self, address: impl Into<String>) -> Self {
        self.peers.named.push(NamedPeer { address: address.into(), id: None });
        self
    }

    /// Keeps values, deletions and clocks in a folder too, which is made if need be. A write is then confirmed only once
    /// it is on disk.
    ///
    /// This call opens the store and reads it, and fails if another broker has the folder. Spawning fails if the store holds
    /// more than the broker's limits allow. While the disk fails or is full, the broker refuses all writes.
    pub fn store(self, folder: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { store: Some(Box::new(OpenedStore::open(folder.as_ref())?)), ..self })
    }

    /// How many topics may have a value. The default is 4,194,304. A write past that is refused.
    pub fn max_topics(mut self, topics: usize) -> Self {
        self.limits.topics = topics.min(1 << 31);
        self
    }

    /// How much the values may take, with their names, their blobs and 34 bytes each, and each of their types once. The
    /// default is 1 GiB.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.limits.bytes = bytes;
        self
    }

    /// How far one subscriber may be behind before it must sync again. The default is 32 MiB, and the
    /// least 2 MiB.
    pub fn backlog_bytes(self, bytes: usize) -> Self {
        Self { backlog_bytes: bytes.max(2 << 20), ..self }
    }

    /// Sets a function to call once the broker serves.
    pub fn on_ready(self, call: impl FnOnce() + Send + 'static) -> Self {
        Self { on_ready: Some(Box::new(call)), ..self }
    }

    /// Connects to the missing peers that can be found now.
    fn find_peers(&mut self, cx: &mut Context<Self>) -> Outcome {
        let running = self.running.as_mut().expect(STARTED);
        let is_starting = self.on_ready.is_some();
        for number in 0..self.peers.named.len() {
            let peer = &mut self.peers.named[number];
            if peer.id.is_some() {
                continue;
            }
            match cx.domain().find(&peer.address) {
                // All brokers may be given the same list of peers.
                Ok(found) if found == *cx.reference() => peer.id = Some(NO_CLIENT),
                Ok(found) => {
                    let id = running.find_or_add_client(&found, cx);
                    self.peers.mark_found(number, id, &found);
                    running.hub.connect(id, running.now);
                }
                Err(error @ (Error::InvalidName { .. } | Error::Version { .. })) if is_starting => {
                    return Err(error.into());
                }
                Err(_) => {}
            }
        }
        running.hub.set_peer_problem(self.peers.problem());
        Ok(())
    }

    /// Takes note of the sender of a peer's `Hello`, which may come before this broker has found that peer.
    #[cold]
    fn meet_peer(&mut self, peer: ClientId, cx: &mut Context<Self>) -> Outcome {
        self.find_peers(cx)?;
        let running = self.running.as_mut().expect(STARTED);
        self.peers.meet(peer, &running.clients[peer]);
        running.hub.set_peer_problem(self.peers.problem());
        Ok(())
    }

    #[inline(always)]
    fn handle_frame(&mut self, client: ClientId, frame: Frame, cx: &mut Context<Self>) -> Outcome {
        let running = self.running.as_mut().expect(STARTED);
        if running.unflushed == 0 || matches!(frame, Frame::Command(_) | Frame::Proposal(_)) {
            running.now = Instant::now();
        }
        if let Frame::Command(command) = &frame
            && let Command::Hello { is_peer: true, .. } = **command
        {
            self.meet_peer(client, cx)?;
        }
        let running = self.running.as_mut().expect(STARTED);
        running.hub.handle(client, frame, running.now);
        running.unflushed += 1;
        // With a store, what keeps the actor from being idle may be a mere poll of a future, which would not flush.
        if running.unflushed == MESSAGES_PER_FLUSH || running.storing.is_some() || cx.is_idle() {
            running.flush();
        }
        if running.unflushed == 0 || !running.hub.outgoing().is_empty() {
            self.finish_turn(cx);
        }
        Ok(())
    }

    fn handle_end(&mut self, worker: &Reference, cx: &mut Context<Self>) {
        let running = self.running.as_mut().expect(STARTED);
        if let Some(client) = running.ids.remove(worker) {
            running.clients.remove(client);
            self.peers.mark_gone(client);
            running.hub.set_peer_problem(self.peers.problem());
            running.hub.disconnect(client, Instant::now());
        }
        running.flush();
        self.finish_turn(cx);
    }

    /// Ends a callback: sends the hub's frames, calls `on_ready` if that is due, and sets the next tick.
    fn finish_turn(&mut self, cx: &mut Context<Self>) {
        let running = self.running.as_mut().expect(STARTED);
        running.send_outgoing(cx);
        if running.storing.is_some() {
            running.save(cx);
        }
        if running.hub.is_serving()
            && let Some(on_ready) = self.on_ready.take()
        {
            on_ready();
        }
        let is_peer_missing = self.peers.first_missing().is_some();
        if let Some(delay) = running.next_tick_delay(is_peer_missing) {
            running.tick_delay = delay;
            running.is_tick_set = true;
            cx.set_timeout(Some(delay));
        }
    }
}

const STARTED: &str = "the broker has started";

impl Running {
    #[inline]
    fn find_or_add_client(&mut self, worker: &Reference, cx: &mut Context<Broker>) -> ClientId {
        if let Some(&id) = self.ids.get(worker) {
            return id;
        }
        // Monitoring fails only in the child of a fork.
        let _ = cx.monitor(worker);
        let id = self.clients.insert(worker.clone());
        self.ids.insert(worker.clone(), id);
        id
    }

    fn flush(&mut self) {
        if self.hub.is_clock_behind(self.now) {
            self.now = Instant::now();
            self.hub.tick(self.now);
        }
        self.hub.flush();
        self.unflushed = 0;
    }

    fn send_outgoing(&mut self, cx: &mut Context<Broker>) {
        let mut outgoing = std::mem::take(self.hub.outgoing());
        let mut failures: Vec<(ClientId, bool)> = Vec::new();
        for (client, frame) in outgoing.drain(..) {
            if let Frame::Command(command) = &frame
                && let Command::Refused { problem, .. } = &**command
            {
                self.raise_full_alarm(problem, cx);
            }
            let was_updates = matches!(frame, Frame::Updates(_));
            let Some(receiver) = self.clients.get(client) else { continue };
            let frame = match (frame, &mut self.storing) {
                (Frame::Command(answer), Some(storing)) if Saver::must_hold(&answer) => {
                    storing.saver.hold(receiver, *answer);
                    continue;
                }
                (frame, _) => frame,
            };
            // A snapshot that has lost a frame must not seem complete, or its gaps would pass for deletions.
            let is_end = matches!(&frame, Frame::Command(command) if matches!(**command, Command::SyncEnd { .. }));
            if is_end && failures.iter().any(|&(failed, _)| failed == client) {
                continue;
            }
            // If the client has ended, `notice` will hear of that.
            if let Err(failed) = cx.send_freely(receiver, BrokerMessage(frame))
                && !failed.error.is_gone()
            {
                warn(format_args!("a broker could not send: {failed}"));
                failures.push((client, was_updates));
            }
        }
        // The hub gets its empty vector back, for the allocation.
        *self.hub.outgoing() = outgoing;
        for (client, was_updates) in failures {
            self.hub.handle_failed_send(client, was_updates);
        }
    }

    fn raise_full_alarm(&mut self, problem: &str, cx: &mut Context<Broker>) {
        if self.last_refusal.is_none() {
            // The writer hears of the refusal even if the alarm fails.
            let _ = cx.raise_alarm(FULL_ALARM, Severity::Error, problem);
        }
        self.last_refusal = Some(self.now);
    }

    fn lower_full_alarm_if_due(&mut self, cx: &mut Context<Broker>) {
        if self.last_refusal.is_some_and(|last| self.now - last >= FULL_ALARM_LINGER) {
            self.last_refusal = None;
            let _ = cx.lower_alarm(FULL_ALARM);
        }
    }

    /// Gives nothing if no tick is needed, or one is set that comes soon enough.
    fn next_tick_delay(&self, is_peer_missing: bool) -> Option<Duration> {
        if self.hub.is_waiting() {
            (!self.is_tick_set || self.tick_delay > TICK).then_some(TICK)
        } else if !self.is_tick_set && (is_peer_missing || self.last_refusal.is_some()) {
            Some((2 * self.tick_delay).min(SLOWEST_TICK))
        } else {
            None
        }
    }
}

impl Actor for Broker {
    type Message = BrokerMessage;

    fn before_spawn(&mut self, domain: &Domain) -> Result<()> {
        let now = Instant::now();
        let mut hub = Hub::new(
            Uuid::random(),
            self.limits,
            self.backlog_bytes,
            Clock::from_time_of_day(),
            now,
        );
        let storing = self.store.take().map(|store| store.start(&mut hub, self.limits, domain));
        self.running = Some(Running {
            storing: storing.transpose()?,
            hub,
            clients: Slab::new(),
            ids: HashMap::default(),
            unflushed: 0,
            now,
            tick_delay: TICK,
            is_tick_set: false,
            last_refusal: None,
        });
        Ok(())
    }

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        Error::check_limit("peers", self.peers.named.len(), MAX_BROKERS)?;
        let running = self.running.as_mut().expect(STARTED);
        running.now = Instant::now();
        if running.storing.is_some() {
            self.follow_saver(cx);
            self.follow_blob_reader(cx);
        }
        self.on_ready.get_or_insert_with(|| Box::new(|| ()));
        self.find_peers(cx)?;
        self.running.as_mut().expect(STARTED).hub.begin(Instant::now());
        self.finish_turn(cx);
        Ok(())
    }

    #[inline]
    fn receive(&mut self, BrokerMessage(frame): BrokerMessage, cx: &mut Context<Self>) -> Outcome {
        let running = self.running.as_mut().expect(STARTED);
        let Some(sender) = cx.sender() else {
            return Ok(());
        };
        if let Some(storing) = &running.storing
            && storing.blob_reader.must_put_aside(sender, &frame)
        {
            return self.put_aside(sender.clone(), Input::Frame(frame), cx);
        }
        let client = match running.ids.get(sender) {
            Some(&client) => client,
            None => running.find_or_add_client(&sender.clone(), cx),
        };
        self.handle_frame(client, frame, cx)
    }

    fn notice(&mut self, Ending { worker, .. }: Ending, cx: &mut Context<Self>) -> Outcome {
        let running = self.running.as_mut().expect(STARTED);
        if let Some(storing) = &running.storing
            && storing.blob_reader.has_any_from(&worker)
        {
            return self.put_aside(worker, Input::End, cx);
        }
        self.handle_end(&worker, cx);
        Ok(())
    }

    fn timed_out(&mut self, cx: &mut Context<Self>) -> Outcome {
        let running = self.running.as_mut().expect(STARTED);
        running.is_tick_set = false;
        running.now = Instant::now();
        running.hub.tick(running.now);
        running.flush();
        running.lower_full_alarm_if_due(cx);
        self.find_peers(cx)?;
        self.finish_turn(cx);
        Ok(())
    }

    fn terminate(&mut self, _: &Reason, cx: &mut Context<Self>) {
        if self.running.as_ref().is_some_and(|running| running.storing.is_some()) {
            self.close_store(cx);
        }
    }
}

impl Default for Broker {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker")
            .field("peers", &self.peers.named)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
