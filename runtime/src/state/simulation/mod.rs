//! Hubs and trackers on a network that delays and doubles frames, while any of them may restart. A seed
//! replays a run: `NEARWIRE_SEED` picks one, and `NEARWIRE_SEEDS` says how many to try.

mod absences;
mod clocks;
mod counters;
mod overlaps;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::Event;
use super::broker::Hub;
use super::client::requests::{Answer, Request};
use super::client::tracker::{Options, Tracker};
use super::clock::Clock;
use super::frame::{Batch, Frame, Purpose, Topics};
use super::table::Limits;
use super::write::{Draft, Kind, Uuid, Version, Write};
use crate::Packet;

const BROKERS: usize = 3;
const TOPICS: u8 = 12;
const STEP: Duration = Duration::from_millis(1);

/// One incarnation of a broker or a client. A hub uses the same number as the client's id.
type Node = usize;

/// A write's writer and sequence number.
type WriteId = (Uuid, u64);

enum Delivery {
    Frame(Packet),
    /// The notice of its sender's end.
    End,
}

struct Broker {
    node: Node,
    hub: Hub,
    peers: Vec<Node>,
}

struct Client {
    node: Node,
    tracker: Tracker,
    brokers: [Option<Node>; BROKERS],
    /// `None` stands for all.
    topics: Option<Vec<u8>>,
    last: Version,
    unconfirmed: BTreeMap<u64, Write>,
    /// The version of each topic's value, as the events have told the client's user.
    known: BTreeMap<u8, Version>,
    /// The number of the last update from each writer.
    heard: BTreeMap<Uuid, u64>,
    /// Every write that came as an update.
    updates: Vec<(Uuid, u64)>,
    is_syncing: bool,
    /// The answers to its proposals, by request.
    decisions: Vec<(u64, Answer)>,
    /// For each confirmed write, the clock of the value that it lost to.
    losses: Vec<Option<u64>>,
}

struct World {
    rng: Rng,
    start: Instant,
    now: Instant,
    /// When a broker was last started.
    last_start: Instant,
    nodes: usize,
    /// From one node to another, in order, each with when it arrives.
    wires: BTreeMap<(Node, Node), VecDeque<(Instant, Delivery)>>,
    brokers: [Option<Broker>; BROKERS],
    clients: Vec<Client>,
    longest_delay_ms: u64,
    /// What is added to the delay from one node to another.
    slow_links: BTreeMap<(Node, Node), Duration>,
    /// With true, writers share no topic, so that no write loses to another's.
    is_orderly: bool,
    /// How far a node's time of day may be ahead.
    most_skew_ns: u64,
    tombstones_kept: usize,
    stopped: BTreeSet<Node>,
    /// The nodes that an outage keeps from all others.
    beyond_outage: BTreeSet<Node>,
    written: Vec<Write>,
    confirmed: Vec<Write>,
}

impl World {
    fn new(seed: u64, is_orderly: bool) -> Self {
        Self::with_skews(seed, is_orderly, if is_orderly { 0 } else { 200_000_000 })
    }

    fn with_skews(seed: u64, is_orderly: bool, most_skew_ns: u64) -> Self {
        let start = Instant::now();
        let mut world = Self {
            rng: Rng::with_seed(seed),
            start,
            now: start,
            last_start: start,
            nodes: 0,
            wires: BTreeMap::new(),
            brokers: Default::default(),
            clients: Vec::new(),
            longest_delay_ms: 1,
            slow_links: BTreeMap::new(),
            is_orderly,
            most_skew_ns,
            tombstones_kept: usize::MAX,
            stopped: BTreeSet::new(),
            beyond_outage: BTreeSet::new(),
            written: Vec::new(),
            confirmed: Vec::new(),
        };
        for index in 0..BROKERS {
            world.start_broker(index);
        }
        for index in 0..4 {
            let client = world.new_client(index);
            world.clients.push(client);
        }
        world
    }

    fn next_node(&mut self) -> (Node, Uuid) {
        self.nodes += 1;
        (self.nodes, Uuid(self.rng.u128(..).to_le_bytes()))
    }

    fn time_of_day(&mut self) -> Clock {
        Clock::new(1 + self.rng.u64(..=self.most_skew_ns), self.start)
    }

    fn keep_tombstones(&mut self, count: usize) {
        self.tombstones_kept = count;
        for broker in self.brokers.iter_mut().flatten() {
            broker.hub.keep_tombstones(count);
        }
        // A client with named topics has too few to forget any.
        for client in self.clients.iter_mut().filter(|client| client.topics.is_none()) {
            client.tracker.keep_tombstones(count);
        }
    }

    /// Starts an outage between these nodes and all others, in place of any other outage.
    fn cut_off(&mut self, nodes: &[Node]) {
        for &node in nodes {
            for other in (1..=self.nodes).filter(|other| !nodes.contains(other)) {
                for ends in [(node, other), (other, node)] {
                    self.wires.insert(ends, [(self.now, Delivery::End)].into());
                }
            }
        }
        self.beyond_outage = nodes.iter().copied().collect();
    }

    fn connect_at_once(&mut self, index: usize) {
        let client = &mut self.clients[index];
        for (number, broker) in self.brokers.iter().enumerate() {
            client.brokers[number] = broker.as_ref().map(|broker| broker.node);
            client.tracker.connect(number, self.now);
        }
    }

    fn start_broker(&mut self, index: usize) {
        let (node, uuid) = self.next_node();
        let mut hub = Hub::new(
            uuid,
            Limits { topics: 1000, bytes: 1 << 30 },
            2 << 20,
            self.time_of_day(),
            self.now,
        );
        hub.keep_tombstones(self.tombstones_kept);
        let mut peers: Vec<_> = self.brokers.iter().flatten().map(|peer| peer.node).collect();
        peers.retain(|peer| !self.beyond_outage.contains(peer));
        for &peer in peers.iter() {
            hub.connect(peer, self.now);
        }
        hub.set_peer_problem(peer_problem(&peers));
        hub.begin(self.now);
        self.last_start = self.now;
        self.brokers[index] = Some(Broker { node, hub, peers });
    }

    fn new_client(&mut self, index: usize) -> Client {
        let (node, writer) = self.next_node();
        let topics: Vec<_> = (0..TOPICS).filter(|topic| topic % 3 == 0).collect();
        // In half of all runs, some of these topics are asked for by pattern.
        let (named, matched) = topics.split_at(if writer.0[0] % 2 == 0 { 2 } else { topics.len() });
        let chosen = Topics::Chosen {
            named: named.iter().map(|&topic| vec![topic].into()).collect(),
            patterns: matched.iter().map(|&topic| format!("{}*", char::from(topic))).collect(),
        };
        let options = Options {
            topics: if index < 3 { Topics::All } else { chosen },
            probe_interval: 100 * STEP,
            timeout: 1000 * STEP,
            sync_retries: 1,
            auto_sync: true,
        };
        Client {
            node,
            tracker: Tracker::new(options, BROKERS, self.time_of_day()),
            brokers: [None; BROKERS],
            topics: (index >= 3).then_some(topics),
            last: Version { writer, ..Version::default() },
            unconfirmed: BTreeMap::new(),
            known: BTreeMap::new(),
            heard: BTreeMap::new(),
            updates: Vec::new(),
            is_syncing: false,
            decisions: Vec::new(),
            losses: Vec::new(),
        }
    }

    fn send(&mut self, from: Node, to: Node, delivery: Delivery) {
        if self.beyond_outage.contains(&from) != self.beyond_outage.contains(&to) {
            return;
        }
        let wire = self.wires.entry((from, to)).or_default();
        let slowness = self.slow_links.get(&(from, to)).copied().unwrap_or_default();
        let arrives = self.now + slowness + STEP * self.rng.u64(..=self.longest_delay_ms) as u32;
        wire.push_back((wire.back().map_or(arrives, |&(last, _)| last.max(arrives)), delivery));
    }

    fn send_frame(&mut self, from: Node, to: Node, frame: &Frame) {
        let mut packet = Packet::default();
        frame.encode(&mut packet).unwrap();
        if matches!(frame, Frame::Writes(_)) && self.rng.u8(..20) == 0 {
            self.send(from, to, Delivery::Frame(packet.clone()));
        }
        self.send(from, to, Delivery::Frame(packet));
    }

    /// Ends a node. What it had sent still arrives, and then the news of its end.
    fn end(&mut self, node: Node) {
        let others = self
            .brokers
            .iter()
            .flatten()
            .map(|broker| broker.node)
            .chain(self.clients.iter().map(|client| client.node));
        for other in others.collect::<Vec<_>>() {
            self.send(node, other, Delivery::End);
        }
    }

    fn write(&mut self, index: usize) {
        let topic = if self.is_orderly {
            index as u8 + 4 * self.rng.u8(..TOPICS / 4)
        } else {
            self.rng.u8(..TOPICS)
        };
        let kind =
            [Kind::State, Kind::State, Kind::State, Kind::Event, Kind::Delete][self.rng.usize(..5)];
        self.write_to(index, topic, kind);
    }

    fn write_to(&mut self, index: usize, topic: u8, kind: Kind) {
        let client = &mut self.clients[index];
        let brokers: Vec<_> =
            (0..BROKERS).filter_map(|number| Some((number, client.brokers[number]?))).collect();
        if brokers.is_empty() {
            return;
        }
        client.last =
            client.last.next(client.tracker.clock().0.read(self.now), client.tracker.seen_clock());
        let write = Draft::new(kind, &[topic], (&[7; 3000][..self.rng.usize(..3000)]).into())
            .unwrap()
            .to_write(client.last);
        let (node, wants_confirmation) = (client.node, self.rng.u8(..4) == 0);
        if wants_confirmation {
            client.tracker.requests.add(
                Request::Write(client.last.sequence),
                brokers.iter().map(|&(number, _)| number).collect::<Vec<_>>(),
                self.now + 5000 * STEP,
            );
            client.unconfirmed.insert(client.last.sequence, write.clone());
        }
        self.written.push(write.clone());
        let mut batch = Batch::default();
        batch.push(
            if wants_confirmation { Purpose::ToConfirm } else { Purpose::InTurn },
            write.view(),
        );
        let frame = Frame::Writes(batch);
        for (_, broker) in brokers {
            self.send_frame(node, broker, &frame);
        }
    }

    fn step(&mut self) {
        self.now += STEP;
        self.deliver_arrivals();
        let nodes = self.brokers.each_ref().map(|broker| broker.as_ref().map(|broker| broker.node));
        let mut outgoing = Vec::new();
        self.tick_brokers(nodes, &mut outgoing);
        self.tick_clients(nodes, &mut outgoing);
        for (from, to, frame) in outgoing {
            self.send_frame(from, to, &frame);
        }
    }

    fn deliver_arrivals(&mut self) {
        let now = self.now;
        for (&(from, to), wire) in &mut self.wires {
            if self.stopped.contains(&to) {
                continue;
            }
            while let Some((_, delivery)) = wire.pop_front_if(|(arrives, _)| *arrives <= now) {
                let frame = match delivery {
                    Delivery::Frame(packet) => Some(
                        Frame::decode(&packet.action, packet.flag, &packet.payload, &[], None)
                            .unwrap(),
                    ),
                    Delivery::End => None,
                };
                if let Some(Broker { hub, peers, .. }) =
                    self.brokers.iter_mut().flatten().find(|broker| broker.node == to)
                {
                    match frame {
                        Some(frame) => hub.handle(from, frame, now),
                        None => {
                            peers.retain(|&peer| peer != from);
                            hub.set_peer_problem(peer_problem(peers));
                            hub.disconnect(from, now);
                        }
                    }
                } else if let Some(client) =
                    self.clients.iter_mut().find(|client| client.node == to)
                    && let Some(number) =
                        client.brokers.iter().position(|&broker| broker == Some(from))
                {
                    match frame {
                        Some(frame) => client.tracker.handle(number, frame, now),
                        None => {
                            client.brokers[number] = None;
                            client.tracker.disconnect(number, now);
                        }
                    }
                }
            }
        }
        self.wires.retain(|_, wire| !wire.is_empty());
    }

    /// `nodes` are the brokers that run. Each broker finds those that it lacks after a random time.
    fn tick_brokers(
        &mut self,
        nodes: [Option<Node>; BROKERS],
        outgoing: &mut Vec<(Node, Node, Frame)>,
    ) {
        let now = self.now;
        for Broker { node, hub, peers } in self.brokers.iter_mut().flatten() {
            if self.stopped.contains(node) {
                continue;
            }
            let nodes = in_reach(nodes, *node, &self.beyond_outage);
            for peer in
                nodes.into_iter().flatten().filter(|peer| peer != node && self.rng.u8(..50) == 0)
            {
                if !peers.contains(&peer) {
                    peers.push(peer);
                    hub.connect(peer, now);
                    hub.set_peer_problem(peer_problem(peers));
                }
            }
            hub.tick(now);
            hub.flush();
            outgoing.extend(hub.outgoing().drain(..).map(|(to, frame)| (*node, to, frame)));
        }
    }

    /// `nodes` are the brokers that run. Each client finds those that it lacks after a random time.
    fn tick_clients(
        &mut self,
        nodes: [Option<Node>; BROKERS],
        outgoing: &mut Vec<(Node, Node, Frame)>,
    ) {
        let now = self.now;
        for client in &mut self.clients {
            if self.stopped.contains(&client.node) {
                continue;
            }
            let nodes = in_reach(nodes, client.node, &self.beyond_outage);
            for (number, node) in nodes.into_iter().enumerate() {
                if client.brokers[number].is_none() && node.is_some() && self.rng.u8(..25) == 0 {
                    client.brokers[number] = node;
                    client.tracker.connect(number, now);
                }
            }
            client.tracker.tick(now);
            for (number, frame) in client.tracker.outgoing.drain(..) {
                outgoing.push((client.node, client.brokers[number].unwrap(), frame));
            }
            for event in std::mem::take(&mut client.tracker.events) {
                client.check_event(event, now);
            }
            for (request, answer) in client.tracker.requests.done.drain(..) {
                match (request, answer) {
                    (Request::Write(sequence), Answer::Confirmed { lost_to }) => {
                        client.losses.push(lost_to);
                        self.confirmed.extend(client.unconfirmed.remove(&sequence));
                    }
                    (Request::Proposal(number), answer) => client.decisions.push((number, answer)),
                    _ => {}
                }
            }
        }
    }

    fn run(&mut self, steps: usize) {
        for _ in 0..steps {
            self.step();
        }
    }

    /// Whether all brokers serve and, if no update may be missed, all clients have had time to subscribe.
    fn may_kill(&self) -> bool {
        self.brokers
            .iter()
            .all(|broker| broker.as_ref().is_some_and(|broker| broker.hub.is_serving()))
            && (!self.is_orderly || self.now - self.last_start > 500 * STEP)
    }

    /// Perhaps kills, starts or syncs a node, changes the network's delay, or writes.
    fn act_at_random(&mut self) {
        let index = self.rng.usize(..BROKERS);
        match self.rng.u32(..1500) {
            0..=4 if self.may_kill() => {
                let node = self.brokers[index].take().unwrap().node;
                self.end(node);
            }
            5..=40 if self.brokers[index].is_none() => self.start_broker(index),
            41 if !self.is_orderly => {
                self.end(self.clients[index + 1].node);
                self.clients[index + 1] = self.new_client(index + 1);
            }
            42..=44 if !self.is_orderly => self.clients[index + 1].tracker.sync(self.now),
            45..=50 => {
                self.longest_delay_ms =
                    [0, 3, 30, if self.is_orderly { 60 } else { 700 }][self.rng.usize(..4)]
            }
            1000.. => {
                let writer = self.rng.usize(..self.clients.len());
                self.write(writer);
            }
            _ => {}
        }
    }

    fn play(&mut self) {
        self.run(500);
        for _ in 0..4000 {
            self.act_at_random();
            self.step();
        }
        self.longest_delay_ms = 1;
        for index in (0..BROKERS).filter(|&index| self.brokers[index].is_none()).collect::<Vec<_>>()
        {
            self.start_broker(index);
        }
        self.run(6000);
    }

    /// Checks that all brokers and clients have the same values, and gives those.
    fn check_agreement(&self) -> BTreeMap<u8, WriteId> {
        let brokers: Vec<_> = self.brokers.iter().flatten().collect();
        let state = Self::state(brokers[0]);
        for broker in brokers {
            assert_eq!(Self::state(broker), state);
        }
        for client in &self.clients {
            let mut wanted = state.clone();
            wanted.retain(|&topic, _| client.wants(topic));
            let known = client.known.iter().map(|(&topic, &version)| (topic, id_of(version)));
            assert_eq!(known.collect::<BTreeMap<_, _>>(), wanted, "client {}", client.node);
        }
        state
    }

    /// Each value that a broker has.
    fn state(broker: &Broker) -> BTreeMap<u8, WriteId> {
        let live = broker
            .hub
            .table()
            .entries
            .iter()
            .map(|(_, entry)| &entry.write)
            .filter(|write| write.view().has_value());
        live.map(|write| (write.view().topic()[0], id_of(write.view().version()))).collect()
    }
}

/// Each broker names all the others.
fn peer_problem(peers: &[Node]) -> Option<String> {
    (peers.len() < BROKERS - 1).then(|| "a peer is missing".into())
}

fn id_of(version: Version) -> WriteId {
    (version.writer, version.sequence)
}

/// Those of the brokers that no outage keeps from a node.
fn in_reach(
    brokers: [Option<Node>; BROKERS],
    node: Node,
    beyond_outage: &BTreeSet<Node>,
) -> [Option<Node>; BROKERS] {
    let is_near = |broker: &Node| beyond_outage.contains(broker) == beyond_outage.contains(&node);
    brokers.map(|broker| broker.filter(is_near))
}

impl Client {
    fn wants(&self, topic: u8) -> bool {
        self.topics.as_ref().is_none_or(|topics| topics.contains(&topic))
    }

    /// Checks that an event keeps the client's promises, and applies it to what the user knows.
    fn check_event(&mut self, event: Event, now: Instant) {
        match &event {
            Event::SyncBegin { is_whole } => {
                assert!(!std::mem::replace(&mut self.is_syncing, true));
                if *is_whole {
                    self.known.clear();
                }
            }
            // The user has thrown its copy away, so it asks again.
            Event::SyncError if self.is_syncing => {
                self.is_syncing = false;
                self.tracker.sync(now);
            }
            Event::SyncSuccess => assert!(std::mem::take(&mut self.is_syncing)),
            Event::Update(update) => {
                let before = self.heard.insert(update.writer(), update.sequence());
                assert!(
                    before < Some(update.sequence()) && !self.is_syncing,
                    "{update:?} after {before:?}"
                );
                self.updates.push((update.writer(), update.sequence()));
            }
            _ => {}
        }
        if let Some(update) = event.update() {
            let (topic, version) = (update.topic()[0], update.write.view().version());
            assert!(self.wants(topic));
            let is_newer = self.known.get(&topic).is_none_or(|&known| known < version);
            assert!(is_newer || update.kind() == Kind::Event, "{event:?} is no news");
            match update.kind() {
                Kind::State => _ = self.known.insert(topic, version),
                _ if update.is_latest() => _ = self.known.remove(&topic),
                _ => {}
            }
        }
    }
}

pub(super) fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let number = |name| std::env::var(name).ok().map(|number| number.parse().unwrap());
    number("NEARWIRE_SEED")
        .map_or(0..number("NEARWIRE_SEEDS").unwrap_or(count), |seed| seed..seed + 1)
        .inspect(|seed| println!("NEARWIRE_SEED={seed}"))
}

#[test]
fn through_restarts_duplicates_and_delays_all_converge_and_keep_each_writers_order() {
    for seed in seeds(40) {
        let mut world = World::new(seed, false);
        world.play();
        world.check_agreement();
        let brokers: Vec<_> = world.brokers.iter().flatten().collect();
        assert!(world.confirmed.len() > 100);
        for write in &world.confirmed {
            assert!(
                brokers[0].hub.table().get(write.view().topic()).unwrap().version()
                    >= write.view().version()
            );
        }
    }
}

#[test]
fn while_brokers_restart_in_turn_a_client_gets_every_write_once_and_in_order() {
    for seed in seeds(40) {
        let mut world = World::new(seed, true);
        world.play();
        for client in &world.clients {
            let wanted = world.written.iter().filter(|write| client.wants(write.view().topic()[0]));
            let mut wanted: Vec<_> = wanted
                .map(|write| (write.view().version().writer, write.view().version().sequence))
                .collect();
            let mut updates = client.updates.clone();
            for list in [&mut wanted, &mut updates] {
                list.sort_unstable();
            }
            let missing: Vec<_> =
                wanted.iter().filter(|write| updates.binary_search(write).is_err()).collect();
            assert!(
                missing.is_empty() && wanted.len() == updates.len(),
                "client {} missed {missing:?}",
                client.node
            );
        }
    }
}
