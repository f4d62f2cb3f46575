//! A broker as an actor.

use std::fmt;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use slab::Slab;

use super::frame::{Control, Frame};
use super::hub::Hub;
use super::record::Uuid;
use super::table::Limits;
use crate::actor::{Actor, Context, Outcome, Payload};
use crate::limits::MAX_BROKERS;
use crate::types::warn;
use crate::{Ending, Error, Packet, Reference, Severity};

/// How often it looks for a peer that is missing, and at what it holds back.
const TICK: Duration = Duration::from_millis(100);

/// With only a peer to look for, ticks slow down to this.
const SLOWEST_TICK: Duration = Duration::from_millis(800);

/// A busy broker sends what it has gathered, and reads the clock, after so many messages.
const MESSAGES_PER_FLUSH: u32 = 32;

/// Keeps the latest value of each topic in memory, and delivers writes to subscribers. Spawn it
/// under a name; clients look for `broker` unless told otherwise.
///
/// It never waits for a subscriber. One that has too much unacknowledged is told that it fell behind.
#[must_use]
pub struct Broker {
    limits: Limits,
    backlog_bytes: usize,
    /// Each with its contact, while it has one.
    peers: Vec<(String, Option<usize>)>,
    on_ready: Option<Box<dyn FnOnce() + Send>>,
    /// From `init` on.
    running: Option<Running>,
}

struct Running {
    hub: Hub,
    contacts: Slab<Reference>,
    numbers: HashMap<Reference, usize>,
    unflushed: u32,
    now: Instant,
    /// How long the last tick was set for, and whether it is still to come.
    tick: (Duration, bool),
    /// When it last refused a write, while that alarm stands.
    last_refusal: Option<Instant>,
}

/// What a [`Broker`] receives. Only clients and other brokers make these.
#[derive(Debug)]
pub struct BrokerMessage(Frame);

impl Payload for BrokerMessage {
    fn encode(&self, packet: &mut Packet) -> Outcome {
        Ok(self.0.write(packet)?)
    }

    #[inline]
    fn decode(packet: &Packet) -> Outcome<Self> {
        Ok(Self(Frame::read(&packet.action, packet.flag, &packet.payload, &packet.blobs)?))
    }
}

impl Broker {
    /// A broker with no peer.
    pub fn new() -> Self {
        let limits = Limits { topics: 1 << 22, bytes: 1 << 30 };
        Self { limits, backlog_bytes: 32 << 20, peers: Vec::new(), on_ready: None, running: None }
    }

    /// Adds a broker to replicate with, both ways. This one serves only once it has caught up from
    /// the peers that answer. It keeps looking for those that are missing.
    pub fn peer(mut self, address: impl Into<String>) -> Self {
        self.peers.push((address.into(), None));
        self
    }

    /// How many topics may have a value. The default is 4,194,304. A write past that is refused.
    pub fn max_topics(mut self, topics: usize) -> Self {
        self.limits.topics = topics.min(1 << 31);
        self
    }

    /// How much they may take, with their names, their blobs and 34 bytes each. The default is 1 GiB.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.limits.bytes = bytes;
        self
    }

    /// How far one subscriber may be behind before it must sync again. The default is 32 MiB, and the
    /// least 2 MiB.
    pub fn backlog_bytes(self, bytes: usize) -> Self {
        Self { backlog_bytes: bytes.max(2 << 20), ..self }
    }

    /// Has it call this once it serves.
    pub fn on_ready(self, call: impl FnOnce() + Send + 'static) -> Self {
        Self { on_ready: Some(Box::new(call)), ..self }
    }

    /// Connects to the peers that have come.
    fn find_peers(&mut self, cx: &mut Context<Self>) -> Outcome {
        let running = self.running.as_mut().expect("it has started");
        for (address, contact) in self.peers.iter_mut().filter(|(_, contact)| contact.is_none()) {
            match cx.domain().find(&*address) {
                // Brokers may all be given one list.
                Ok(peer) if peer == *cx.reference() => *contact = Some(usize::MAX),
                Ok(peer) => {
                    let number = *contact.insert(running.contact(&peer, cx));
                    running.hub.connect(number, running.now);
                }
                Err(error @ (Error::InvalidName { .. } | Error::Version { .. }))
                    if self.on_ready.is_some() =>
                {
                    return Err(error.into());
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// Sends what is due, and sees to the next tick.
    fn finish(&mut self, cx: &mut Context<Self>) {
        let running = self.running.as_mut().expect("it has started");
        let (mut out, mut failures) = (std::mem::take(running.hub.out()), Vec::new());
        for (contact, frame) in out.drain(..) {
            if let Frame::Control(control) = &frame
                && let Control::Refused { problem, .. } = &**control
                && running.last_refusal.replace(running.now).is_none()
            {
                // The writer hears of it either way.
                let _ = cx.raise_alarm(FULL, Severity::Error, problem);
            }
            let is_records = matches!(frame, Frame::Records(_));
            // An end comes as a notice.
            if let Some(to) = running.contacts.get(contact)
                && let Err(failed) = cx.send_freely(to, BrokerMessage(frame))
                && !failed.error.is_gone()
            {
                warn(format_args!("a broker could not send: {failed}"));
                failures.push((contact, is_records));
            }
        }
        *running.hub.out() = out;
        for (contact, is_records) in failures {
            running.hub.note_loss(contact, is_records);
        }
        if running.hub.is_serving()
            && let Some(call) = self.on_ready.take()
        {
            call();
        }
        let needs_tick = running.last_refusal.is_some()
            || self.peers.iter().any(|(_, contact)| contact.is_none());
        let delay = match (running.hub.is_waiting(), running.tick) {
            (true, (delay, is_set)) if !is_set || delay > TICK => TICK,
            (false, (delay, false)) if needs_tick => (2 * delay).min(SLOWEST_TICK),
            _ => return,
        };
        running.tick = (delay, true);
        cx.set_timeout(Some(delay));
    }
}

/// The alarm that stands while writes are refused, and for a while after.
const FULL: &str = "nearwire.broker_full";
const FULL_LINGER: Duration = Duration::from_secs(10);

impl Running {
    #[inline]
    fn contact(&mut self, worker: &Reference, cx: &mut Context<Broker>) -> usize {
        self.numbers.get(worker).copied().unwrap_or_else(|| {
            // It fails only in the child of a fork.
            let _ = cx.monitor(worker);
            let number = self.contacts.insert(worker.clone());
            self.numbers.insert(worker.clone(), number);
            number
        })
    }

    fn flush(&mut self) {
        self.hub.flush();
        self.unflushed = 0;
    }
}

impl Actor for Broker {
    type Message = BrokerMessage;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        Error::check_limit("peers", self.peers.len(), MAX_BROKERS)?;
        let (hub, now) =
            (Hub::new(Uuid::random(), self.limits, self.backlog_bytes), Instant::now());
        self.running = Some(Running {
            hub,
            contacts: Slab::new(),
            numbers: HashMap::default(),
            unflushed: 0,
            now,
            tick: (TICK, false),
            last_refusal: None,
        });
        self.on_ready.get_or_insert_with(|| Box::new(|| ()));
        self.find_peers(cx)?;
        self.running.as_mut().expect("it has started").hub.begin(now);
        self.finish(cx);
        Ok(())
    }

    #[inline]
    fn receive(&mut self, BrokerMessage(frame): BrokerMessage, cx: &mut Context<Self>) -> Outcome {
        let running = self.running.as_mut().expect("it has started");
        let contact = match cx.sender().map(|sender| running.numbers.get(sender).ok_or(sender)) {
            Some(Ok(&contact)) => contact,
            Some(Err(stranger)) => running.contact(&stranger.clone(), cx),
            None => return Ok(()),
        };
        if running.unflushed == 0 {
            running.now = Instant::now();
        }
        running.hub.handle(contact, frame, running.now);
        running.unflushed += 1;
        if running.unflushed == MESSAGES_PER_FLUSH || cx.is_idle() {
            running.flush();
        }
        if running.unflushed == 0 || !running.hub.out().is_empty() {
            self.finish(cx);
        }
        Ok(())
    }

    fn notice(&mut self, Ending { worker, .. }: Ending, cx: &mut Context<Self>) -> Outcome {
        let running = self.running.as_mut().expect("it has started");
        if let Some(contact) = running.numbers.remove(&worker) {
            running.contacts.remove(contact);
            running.hub.disconnect(contact, Instant::now());
            for (_, peer) in self.peers.iter_mut() {
                let _ = peer.take_if(|peer| *peer == contact);
            }
        }
        running.flush();
        self.finish(cx);
        Ok(())
    }

    fn timed_out(&mut self, cx: &mut Context<Self>) -> Outcome {
        let running = self.running.as_mut().expect("it has started");
        (running.tick.1, running.now) = (false, Instant::now());
        running.hub.tick(running.now);
        running.flush();
        if running.last_refusal.take_if(|last| running.now - *last >= FULL_LINGER).is_some() {
            let _ = cx.lower_alarm(FULL);
        }
        self.find_peers(cx)?;
        self.finish(cx);
        Ok(())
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
            .field("peers", &self.peers)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
