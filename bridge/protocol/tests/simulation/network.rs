//! Hosts on simulated cables, with a clock of their own. Each streams numbers to some others.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nearwire_protocol::*;

pub const UNREACHABLE_AFTER: Duration = Duration::from_secs(5);
const STEP: Duration = Duration::from_millis(1);
const PAYLOAD: [u8; 3000] = [7; 3000];

/// The flow whose receiver takes everything, and the one whose receiver can be stopped.
pub const FLOWS: usize = 2;

#[derive(Default)]
pub struct Faults {
    pub loss: f64,
    pub duplication: f64,
    /// The most by which a frame is late, which reorders them.
    pub jitter_ms: u64,
}

/// What a host keeps while it is joined with another.
#[derive(Default)]
pub struct Joined {
    credits: [Credit; FLOWS],
    /// For each flow: the last number that came, those short of the receiver, and the cost of the rest.
    last: [Option<i64>; FLOWS],
    waiting: [Vec<u64>; FLOWS],
    freed_bytes: [u64; FLOWS],
}

pub struct Host {
    pub mesh: Mesh,
    /// For each port: its cable and its id.
    ports: Vec<(usize, PortId)>,
    pub joined: BTreeMap<BridgeId, Joined>,
    pub is_stopped: bool,
    pub losses: usize,
}

/// Of one flow from one host to another, over all their runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub sent: i64,
    pub last: i64,
    pub received: i64,
    pub longest_pause: Duration,
    heard: Option<Instant>,
}

pub struct Network {
    pub random: fastrand::Rng,
    pub now: Instant,
    pub hosts: Vec<Host>,
    pub faults: Faults,
    pub is_cut: Vec<bool>,
    /// How many messages each flow tries to send at each step.
    pub rate: usize,
    pub tallies: BTreeMap<(usize, usize, usize), Tally>,
    /// What each cable has delivered.
    pub bytes: Vec<usize>,
    /// By when it is due, and a count: to which host and port.
    frames: BTreeMap<(Instant, u64), (usize, usize, Vec<u8>)>,
    count: u64,
}

impl Network {
    /// Each cable joins some hosts. Flows run between each of `pairs`, one way.
    pub fn new(seed: u64, cables: &[Vec<usize>], pairs: &[(usize, usize)]) -> Self {
        let flows =
            pairs.iter().flat_map(|&(from, to)| (0..FLOWS).map(move |flow| (from, to, flow)));
        let mut network = Self {
            random: fastrand::Rng::with_seed(seed),
            now: Instant::now(),
            hosts: Vec::new(),
            faults: Faults::default(),
            is_cut: vec![false; cables.len()],
            rate: 1,
            tallies: flows.map(|key| (key, Tally::default())).collect(),
            bytes: vec![0; cables.len()],
            frames: BTreeMap::new(),
            count: 0,
        };
        for index in 0..=*cables.iter().flatten().max().unwrap() {
            let host = network.start(
                index,
                (0..cables.len()).filter(|&cable| cables[cable].contains(&index)).collect(),
            );
            network.hosts.push(host);
        }
        network
    }

    fn start(&mut self, index: usize, cables: Vec<usize>) -> Host {
        let ports: Vec<_> = cables.into_iter().map(|cable| (cable, self.random.u64(..))).collect();
        // The low bits say which host it is.
        let id = self.random.u64(..) << 16 | index as u64;
        let ids = ports.iter().map(|port| port.1).collect();
        let mesh = Mesh::new(id, &format!("host-{index}"), ids, UNREACHABLE_AFTER, self.now);
        Host { mesh, ports, joined: BTreeMap::new(), is_stopped: false, losses: 0 }
    }

    pub fn restart(&mut self, index: usize) {
        let cables = self.hosts[index].ports.iter().map(|port| port.0).collect();
        self.hosts[index] = self.start(index, cables);
    }

    pub fn run(&mut self, length: Duration) {
        let end = self.now + length;
        while self.now < end {
            self.now += STEP;
            while let Some(frame) =
                self.frames.first_entry().filter(|frame| frame.key().0 <= self.now)
            {
                let (index, port, bytes) = frame.remove();
                self.receive(index, port, &bytes);
            }
            (0..self.hosts.len()).for_each(|index| self.act(index));
        }
    }

    fn receive(&mut self, index: usize, port: usize, bytes: &[u8]) {
        let host = &mut self.hosts[index];
        for event in host.mesh.handle_frame(self.now, port, Frame::decode(bytes).unwrap()).unwrap()
        {
            let (from, items) = match event {
                Event::Joined(bridge, name) => {
                    assert_eq!(name, format!("host-{}", bridge as u16));
                    assert!(host.joined.insert(bridge, Joined::default()).is_none());
                    continue;
                }
                Event::Lost(bridge) => {
                    host.lose(bridge);
                    continue;
                }
                Event::Items(from, items) => (from, items),
            };
            let joined = host.joined.get_mut(&from).expect("items come only while joined");
            for item in items {
                match item {
                    Item::Report { flow, freed_bytes, released, finished } => {
                        joined.credits[flow as usize].report(freed_bytes, released, finished)
                    }
                    Item::Message {
                        flow, flag, tag, payload: Payload::Inline(payload), ..
                    } => {
                        let flow = flow as usize;
                        // `tag` counts within the stream, so not even a first message may be missing.
                        let expected = joined.last[flow].map_or(0, |last| last + 1);
                        assert_eq!(tag as i64, expected, "a gap, a duplicate, or out of order");
                        joined.last[flow] = Some(expected);
                        joined.waiting[flow].push(cost_bytes(payload.len(), 0));
                        let tally =
                            self.tallies.get_mut(&(from as u16 as usize, index, flow)).unwrap();
                        let pause = tally.heard.replace(self.now).map(|heard| self.now - heard);
                        tally.longest_pause = tally.longest_pause.max(pause.unwrap_or_default());
                        (tally.last, tally.received) = (tally.last.max(flag), tally.received + 1);
                    }
                    other => panic!("{other:?} was never sent"),
                }
            }
        }
    }

    fn act(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        if self.now >= host.mesh.next_timeout() {
            host.mesh.handle_timeout(self.now).into_iter().for_each(|bridge| host.lose(bridge));
        }
        let has_flows = !self.tallies.is_empty();
        for (&to, joined) in host.joined.iter_mut().filter(|_| has_flows) {
            for flow in 0..FLOWS {
                let waiting = &mut joined.waiting[flow];
                assert!(waiting.iter().sum::<u64>() < WINDOW_BYTES + cost_bytes(PAYLOAD.len(), 0));
                if !(waiting.is_empty() || host.is_stopped && flow == 1) {
                    joined.freed_bytes[flow] += waiting.drain(..).sum::<u64>();
                    let (freed_bytes, finished) =
                        (joined.freed_bytes[flow], joined.last[flow].unwrap() as u64 + 1);
                    let (flow, released) = (flow as u64, finished);
                    host.mesh.push(to, &Item::Report { flow, freed_bytes, released, finished });
                }
                let (Some(tally), credit) = (
                    self.tallies.get_mut(&(index, to as u16 as usize, flow)),
                    &mut joined.credits[flow],
                ) else {
                    continue;
                };
                for _ in 0..self.rate {
                    if credit.has_room() && host.mesh.has_room(to, false) {
                        tally.sent += 1;
                        let (payload, tag) = (
                            &PAYLOAD[..self.random.usize(..=PAYLOAD.len())],
                            credit.finished() + credit.unfinished(),
                        );
                        host.mesh.push(
                            to,
                            &Item::Message {
                                flow: flow as u64,
                                label: 0,
                                action: "",
                                flag: tally.sent,
                                tag,
                                postmark: None,
                                payload: Payload::Inline(payload),
                            },
                        );
                        credit.spend(cost_bytes(payload.len(), 0), 0);
                    }
                }
            }
            assert!(host.mesh.queued_bytes(to) < 5 << 18, "the stream keeps too much");
        }
        while let Some(transmit) = self.hosts[index].mesh.poll_transmit(self.now) {
            self.carry(index, &transmit);
        }
    }

    fn carry(&mut self, from: usize, Transmit { port, next, head, body, .. }: &Transmit) {
        let cable = self.hosts[from].ports[*port].0;
        for (index, host) in
            self.hosts.iter().enumerate().filter(|&(index, _)| index != from && !self.is_cut[cable])
        {
            let is_for = |&(other, id): &(usize, PortId)| {
                other == cable && next.is_none_or(|next| next == id)
            };
            let Some(port) = host.ports.iter().position(is_for) else {
                continue;
            };
            let copies = usize::from(self.random.f64() >= self.faults.loss)
                + usize::from(self.random.f64() < self.faults.duplication);
            for _ in 0..copies {
                let due =
                    self.now + Duration::from_millis(1 + self.random.u64(..=self.faults.jitter_ms));
                (self.count, self.bytes[cable]) =
                    (self.count + 1, self.bytes[cable] + head.len() + body.len());
                self.frames.insert((due, self.count), (index, port, [&head[..], body].concat()));
            }
        }
    }
}

impl Host {
    fn lose(&mut self, bridge: BridgeId) {
        self.joined.remove(&bridge).expect("only what was joined is lost");
        self.losses += 1;
    }
}
