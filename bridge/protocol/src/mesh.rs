//! One bridge's view of all others.
//!
//! **Eras.** Each side proposes a number above all that it has used, and takes the other's if that is
//! higher, starting its stream afresh. The two are joined once each has heard the other use its own. So
//! a side that gives up need remember nothing: its next proposal ends the old era for both.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::frame::{Head, MAX_HOPS, Segment, Sighting};
use crate::routes::{Route, Routes};
use crate::stream::Stream;
use crate::{BEACON_INTERVAL, BridgeId, Frame, Hop, Item, Items, PortId, Refusal};

/// The most other bridges that one knows.
pub const MAX_HOSTS: usize = 1024;

/// More joinings than any bridge has had. So one bad frame cannot use up the numbers.
const MOST_ERAS: u64 = 1 << 32;

/// So many of the longest fit a frame.
const SIGHTINGS_PER_BEACON: usize = 512;

/// How soon a beacon follows the news of a bridge, and how often one that is alone sends them.
const EAGER_INTERVAL: Duration = Duration::from_millis(50);

/// What the owner of a [`Mesh`] must see to, in order.
#[derive(Debug)]
pub enum Event<'a> {
    /// A stream begins with this bridge, whose host has this name.
    Joined(BridgeId, String),
    /// These came from it.
    Items(BridgeId, Items<'a>),
    /// The stream has ended. What was not answered may or may not have arrived.
    Lost(BridgeId),
}

/// A frame to send, in two parts.
#[derive(Debug)]
pub struct Transmit {
    /// Which of our ports.
    pub port: usize,
    /// The port there to send to, or all.
    pub next: Option<PortId>,
    /// The start.
    pub head: Vec<u8>,
    /// The rest.
    pub body: Bytes,
    /// Whether few are ahead of it, so that it should not wait for more.
    pub is_urgent: bool,
}

#[derive(Debug)]
struct Peer {
    host: String,
    routes: Routes,
    era: u64,
    is_joined: bool,
    stream: Stream,
    heard: Instant,
    /// Where bodies go, and since when.
    active: Hop,
    active_since: Instant,
    /// Where its last frame came from.
    back: Hop,
}

/// Routes and streams to every other bridge.
#[derive(Debug)]
pub struct Mesh {
    id: BridgeId,
    host: String,
    ports: Vec<PortId>,
    unreachable_after: Duration,
    peers: BTreeMap<BridgeId, Peer>,
    /// The highest era that has been used with any peer.
    era: u64,
    beacon_count: u64,
    beacon_due: Instant,
    outgoing: VecDeque<Transmit>,
}

impl Mesh {
    /// A bridge that knows no other yet. It gives one up that is silent for `unreachable_after`.
    pub fn new(
        id: BridgeId,
        host: &str,
        ports: Vec<PortId>,
        unreachable_after: Duration,
        now: Instant,
    ) -> Self {
        Self {
            id,
            host: host.into(),
            ports,
            unreachable_after,
            peers: BTreeMap::new(),
            era: 0,
            beacon_count: 0,
            beacon_due: now,
            outgoing: VecDeque::new(),
        }
    }

    /// Takes a frame that came on a port.
    pub fn handle_frame<'a>(
        &mut self,
        now: Instant,
        port: usize,
        frame: Frame<'a>,
    ) -> Result<Vec<Event<'a>>, Refusal> {
        match frame.head {
            Head::Beacon { port: next, .. } if self.ports.contains(&next) => {}
            Head::Beacon { port: next, bridges } => {
                // A sighting that is refused does not keep the later ones from counting.
                let mut outcome = Ok(());
                for sighting in bridges {
                    outcome = outcome.and(self.take_sighting(now, Hop { port, next }, sighting));
                }
                outcome?;
            }
            Head::Segment(segment) if segment.to == self.id => {
                if segment.era > self.era + MOST_ERAS {
                    return Err(Refusal::Malformed);
                }
                return Ok(self.take_segment(
                    now,
                    Hop { port, next: segment.port },
                    &segment,
                    frame,
                ));
            }
            Head::Segment(segment) => {
                let route = self.peers.get(&segment.to).and_then(|peer| peer.routes.best(now));
                if let Some(route) = route.filter(|_| segment.hops < MAX_HOPS) {
                    let segment = Segment { hops: segment.hops + 1, ..segment };
                    let body = Bytes::copy_from_slice(frame.body);
                    self.outgoing.push_back(transmit(&self.ports, route.hop, segment, body, false));
                }
            }
        }
        Ok(Vec::new())
    }

    fn take_sighting(
        &mut self,
        now: Instant,
        hop: Hop,
        Sighting { bridge, host, count, hops }: Sighting<'_>,
    ) -> Result<(), Refusal> {
        if bridge == self.id {
            return Ok(());
        }
        if !self.peers.contains_key(&bridge) {
            if self.peers.len() == MAX_HOSTS {
                return Err(Refusal::TooManyHosts);
            }
            self.era += 1;
            self.beacon_due = self.beacon_due.min(now + EAGER_INTERVAL);
            let mut stream = Stream::default();
            stream.await_answer(now);
            let peer = Peer {
                host: host.into(),
                routes: Routes::default(),
                era: self.era,
                is_joined: false,
                stream,
                heard: now,
                active: hop,
                active_since: now,
                back: hop,
            };
            self.peers.insert(bridge, peer);
        }
        let peer = self.peers.get_mut(&bridge).expect("it is there by now");
        if peer.routes.note(Route { hop, hops, count, heard: now }) {
            peer.heard = now;
            if let Some(shorter) = peer.routes.shorter(peer.active, peer.active_since, now) {
                peer.switch_to(shorter, now);
            }
        }
        Ok(())
    }

    fn take_segment<'a>(
        &mut self,
        now: Instant,
        back: Hop,
        segment: &Segment,
        frame: Frame<'a>,
    ) -> Vec<Event<'a>> {
        let (bridge, mut events) = (segment.from, Vec::new());
        let Some(peer) = self.peers.get_mut(&bridge) else {
            return events;
        };
        peer.back = back;
        if segment.era < peer.era {
            peer.stream.answer_at_once(now);
            return events;
        }
        if segment.era > peer.era {
            if peer.is_joined {
                peer.is_joined = false;
                events.push(Event::Lost(bridge));
            }
            peer.era = segment.era;
            peer.stream = Stream::default();
            self.era = self.era.max(segment.era);
        }
        peer.heard = now;
        if peer.stream.take_answer(segment, now) || !peer.is_joined {
            peer.switch_to(back, now);
        }
        if !peer.is_joined {
            peer.is_joined = true;
            peer.stream.answer_at_once(now);
            events.push(Event::Joined(bridge, peer.host.clone()));
        }
        if peer.stream.take(segment, frame.body.len(), now) {
            events.push(Event::Items(bridge, frame.items));
        }
        events
    }

    /// Does what is due, and gives the bridges that are [lost](Event::Lost).
    pub fn handle_timeout(&mut self, now: Instant) -> Vec<BridgeId> {
        let is_over = |_: &BridgeId, peer: &mut Peer| now >= peer.deadline(self.unreachable_after);
        let lost = self.peers.extract_if(.., is_over).filter(|(_, peer)| peer.is_joined);
        let lost = lost.map(|(bridge, _)| bridge).collect();
        if now >= self.beacon_due {
            self.send_beacons(now);
        }
        for (&to, peer) in &mut self.peers {
            if peer.stream.probe_due().is_some_and(|due| now >= due) {
                let probe = Segment { from: self.id, to, era: peer.era, ..peer.stream.probe(now) };
                let others =
                    peer.routes.fresh(now).map(|route| route.hop).filter(|&hop| hop != peer.active);
                let hops = [peer.active].into_iter().chain(others);
                self.outgoing
                    .extend(hops.map(|hop| transmit(&self.ports, hop, probe, Bytes::new(), true)));
            }
        }
        lost
    }

    /// A port's beacon leaves out the bridges that show themselves there, and those reached through that port.
    fn send_beacons(&mut self, now: Instant) {
        self.beacon_count += 1;
        self.beacon_due =
            now + if self.peers.is_empty() { 4 * EAGER_INTERVAL } else { BEACON_INTERVAL };
        for (port, &id) in self.ports.iter().enumerate() {
            let mut all = vec![Sighting {
                bridge: self.id,
                host: &self.host,
                count: self.beacon_count,
                hops: 0,
            }];
            all.extend(self.peers.iter().filter_map(|(&bridge, Peer { host, routes, .. })| {
                let best = routes
                    .best(now)
                    .filter(|best| best.hop.port != port && best.hops < MAX_HOPS)?;
                let is_there =
                    routes.fresh(now).any(|route| route.hop.port == port && route.hops == 0);
                (!is_there).then_some(Sighting {
                    bridge,
                    host,
                    count: best.count,
                    hops: best.hops + 1,
                })
            }));
            for bridges in all.chunks(SIGHTINGS_PER_BEACON) {
                let head = Head::Beacon { port: id, bridges: bridges.into() }.encode();
                self.outgoing.push_back(Transmit {
                    port,
                    next: None,
                    head,
                    body: Bytes::new(),
                    is_urgent: false,
                });
            }
        }
    }

    /// When to call [`handle_timeout`](Self::handle_timeout), and then [`poll_transmit`](Self::poll_transmit).
    pub fn next_timeout(&self) -> Instant {
        let each = self.peers.values().flat_map(|peer| {
            [
                Some(peer.deadline(self.unreachable_after)),
                peer.stream.probe_due(),
                peer.stream.answer_due(),
            ]
        });
        each.flatten().fold(self.beacon_due, Instant::min)
    }

    /// The next frame to send. It need not arrive.
    pub fn poll_transmit(&mut self, now: Instant) -> Option<Transmit> {
        if self.outgoing.is_empty() {
            for (&to, Peer { stream, era, active, back, .. }) in &mut self.peers {
                let address = |segment| Segment { from: self.id, to, era: *era, ..segment };
                // The other side may be asking on this route because the active one is cut.
                let is_due = |stream: &Stream| stream.answer_due().is_some_and(|due| now >= due);
                if *back != *active && is_due(stream) {
                    self.outgoing.push_back(transmit(
                        &self.ports,
                        *back,
                        address(stream.answer()),
                        Bytes::new(),
                        true,
                    ));
                }
                while let Some((segment, body)) = stream.poll_body(now) {
                    self.outgoing.push_back(transmit(
                        &self.ports,
                        *active,
                        address(segment),
                        body,
                        stream.is_quiet(),
                    ));
                }
                if is_due(stream) {
                    self.outgoing.push_back(transmit(
                        &self.ports,
                        *back,
                        address(stream.answer()),
                        Bytes::new(),
                        true,
                    ));
                }
            }
        }
        self.outgoing.pop_front()
    }

    /// Adds an item to the stream to a bridge, if that is joined.
    #[inline]
    pub fn push(&mut self, to: BridgeId, item: &Item<'_>) {
        if let Some(peer) = self.peers.get_mut(&to).filter(|peer| peer.is_joined) {
            peer.stream.push(item);
        }
    }

    /// Whether the stream to a bridge should take more messages, or with `is_bulk` more pieces.
    #[inline]
    pub fn has_room(&self, to: BridgeId, is_bulk: bool) -> bool {
        self.peers.get(&to).is_some_and(|peer| peer.stream.has_room(is_bulk))
    }

    /// What the stream to a bridge keeps.
    pub fn queued_bytes(&self, to: BridgeId) -> usize {
        self.peers.get(&to).map_or(0, |peer| peer.stream.queued_bytes())
    }

    /// The position of the last item in the stream to a bridge.
    pub fn pushed_position(&self, to: BridgeId) -> u64 {
        self.peers.get(&to).map_or(0, |peer| peer.stream.pushed_position())
    }

    /// The position up to which the stream to a bridge has arrived.
    pub fn arrived_position(&self, to: BridgeId) -> u64 {
        self.peers.get(&to).map_or(0, |peer| peer.stream.arrived_position())
    }

    /// Ends the stream with a bridge. A new one begins if that still shows itself.
    pub fn give_up(&mut self, bridge: BridgeId) {
        self.peers.remove(&bridge);
    }

    /// How many routes it keeps.
    pub fn route_count(&self) -> usize {
        self.peers.values().map(|peer| peer.routes.len()).sum()
    }
}

impl Peer {
    fn switch_to(&mut self, hop: Hop, now: Instant) {
        self.active = hop;
        self.active_since = now;
    }

    /// When to give the peer up. Beacons do not save a peer that takes nothing of ours.
    fn deadline(&self, after: Duration) -> Instant {
        self.stream.waiting_since().map_or(self.heard, |since| since.min(self.heard)) + after
    }
}

fn transmit(
    ports: &[PortId],
    hop: Hop,
    segment: Segment,
    body: Bytes,
    is_urgent: bool,
) -> Transmit {
    let head = Head::Segment(Segment { port: ports[hop.port], ..segment }).encode();
    Transmit { port: hop.port, next: Some(hop.next), head, body, is_urgent }
}
