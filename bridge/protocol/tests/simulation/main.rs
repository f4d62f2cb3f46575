//! Bridges in a seeded simulation. Each step asserts once-and-in-order delivery and bounded memory.
//! `NEARWIRE_SEED` replays one run.

mod network;

use std::time::Duration;

use nearwire_protocol::*;
use network::{Faults, Network, UNREACHABLE_AFTER};

const SECOND: Duration = Duration::from_secs(1);

fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let chosen = std::env::var("NEARWIRE_SEED").map(|seed| seed.parse().unwrap());
    chosen.map_or(0..count, |seed| seed..seed + 1).inspect(|seed| println!("NEARWIRE_SEED={seed}"))
}

/// Mends everything, stops sending, and waits for what is on its way.
fn settle(network: &mut Network) {
    (network.faults, network.rate) = (Faults::default(), 0);
    network.is_cut.fill(false);
    network.hosts.iter_mut().for_each(|host| host.is_stopped = false);
    network.run(3 * SECOND);
}

fn assert_all_arrived(network: &Network) {
    assert!(network.hosts.iter().all(|host| host.losses == 0));
    for (flow, tally) in &network.tallies {
        assert!(tally.sent > 100 && tally.received == tally.sent, "{flow:?}: {tally:?}");
    }
}

#[test]
fn loss_duplication_reordering_and_short_cuts_lose_nothing() {
    for seed in seeds(6) {
        // 0 and 2 meet only by way of 1.
        let mut network = Network::new(
            seed,
            &[vec![0, 1], vec![0, 1], vec![1, 2]],
            &[(0, 1), (1, 0), (0, 2), (2, 0)],
        );
        network.run(SECOND);
        for _ in 0..6 {
            let random = &mut network.random;
            network.faults = Faults {
                loss: random.f64() / 10.0,
                duplication: random.f64() / 10.0,
                jitter_ms: random.u64(..4),
            };
            let cable = random.usize(..3);
            network.is_cut[cable] = true;
            network.run(SECOND / 2);
            network.is_cut[cable] = false;
            network.run(SECOND);
        }
        settle(&mut network);
        assert_all_arrived(&network);
    }
}

#[test]
fn after_partitions_and_restarts_service_resumes_with_no_gap_in_any_stream() {
    for seed in seeds(6) {
        let mut network = Network::new(
            seed,
            &[vec![0, 1], vec![1, 2], vec![2, 0], vec![2, 3]],
            &[(0, 3), (3, 1), (1, 0)],
        );
        for _ in 0..10 {
            network.faults =
                Faults { loss: 0.02, duplication: 0.02, jitter_ms: network.random.u64(..3) };
            network.is_cut.iter_mut().for_each(|is_cut| *is_cut = network.random.u8(..3) == 0);
            if network.random.u8(..3) == 0 {
                let host = network.random.usize(..4);
                network.restart(host);
            }
            let length = network.random.u64(100..7000);
            network.run(Duration::from_millis(length));
        }
        settle(&mut network);
        network.run(2 * UNREACHABLE_AFTER);
        assert!(network.hosts.iter().all(|host| host.joined.len() == 3));
        let before = network.tallies.clone();
        network.rate = 1;
        network.run(SECOND);
        settle(&mut network);
        for (flow, tally) in &network.tallies {
            assert_eq!(
                (tally.received - before[flow].received, tally.last),
                (1000, tally.sent),
                "{flow:?}"
            );
        }
    }
}

#[test]
fn either_of_two_paths_may_go_silent_with_hardly_a_pause() {
    let mut network = Network::new(1, &[vec![0, 1], vec![0, 1]], &[(0, 1), (1, 0)]);
    network.run(2 * SECOND);
    for cable in [0, 1, 0] {
        network.is_cut[cable] = true;
        network.run(2 * UNREACHABLE_AFTER);
        network.is_cut[cable] = false;
        network.run(SECOND);
    }
    settle(&mut network);
    assert_all_arrived(&network);
    assert!(
        network.tallies.values().all(|tally| tally.longest_pause < Duration::from_millis(60)),
        "{:?}",
        network.tallies
    );
}

#[test]
fn a_third_host_stands_in_for_a_cut_cable_until_that_is_mended() {
    let mut network = Network::new(1, &[vec![0, 1], vec![1, 2], vec![2, 0]], &[(0, 1)]);
    network.run(2 * SECOND);
    network.is_cut[0] = true;
    network.run(2 * UNREACHABLE_AFTER);
    network.is_cut[0] = false;
    network.run(2 * SECOND);
    let relayed = network.bytes[1];
    network.run(SECOND);
    assert!(relayed > 10 << 20 && network.bytes[1] - relayed < 1000);
    settle(&mut network);
    assert_all_arrived(&network);
}

#[test]
fn a_stopped_receiver_holds_up_only_its_own_flow() {
    let mut network = Network::new(1, &[vec![0, 1]], &[(0, 1)]);
    (network.hosts[1].is_stopped, network.rate) = (true, 5);
    network.run(2 * UNREACHABLE_AFTER);
    let [free, stopped] = [0, 1].map(|flow| network.tallies[&(0, 1, flow)].sent);
    assert!(free > 45_000 && stopped < 500, "{free} and {stopped}");
    settle(&mut network);
    assert_all_arrived(&network);
}

#[test]
fn both_sides_give_up_on_time() {
    let mut network = Network::new(1, &[vec![0, 1]], &[(0, 1)]);
    network.run(SECOND);
    network.is_cut[0] = true;
    network.run(UNREACHABLE_AFTER - BEACON_INTERVAL);
    assert!(network.hosts.iter().all(|host| host.losses == 0));
    network.run(2 * BEACON_INTERVAL);
    assert!(network.hosts.iter().all(|host| host.losses == 1 && host.mesh.route_count() == 0));
}

/// `--nocapture` shows the figures.
#[test]
fn idle_traffic_and_tables_grow_in_step_with_the_hosts() {
    println!("hosts  layout        bytes/s into a host  routes in a host");
    for hosts in [10, 100] {
        let all: Vec<_> = (0..hosts).collect();
        let star = (1..hosts).map(|spoke| vec![0, spoke]).collect();
        for (layout, cables) in [
            ("one network", vec![all.clone()]),
            ("two networks", vec![all.clone(), all]),
            ("star", star),
        ] {
            let mut network = Network::new(1, &cables, &[]);
            network.run(SECOND);
            network.bytes.fill(0);
            network.run(SECOND);
            let rate = network.bytes.iter().sum::<usize>() / hosts;
            let routes = network.hosts.iter().map(|host| host.mesh.route_count()).max().unwrap();
            println!("{hosts:5}  {layout:12}  {rate:19}  {routes:16}");
            assert!(network.hosts.iter().all(|host| host.joined.len() == hosts - 1));
            assert!(rate < 200 * hosts && routes < 3 * hosts);
        }
    }
}

#[test]
fn a_damaged_frame_is_refused_with_its_cause_or_else_taken_without_harm() {
    let now = std::time::Instant::now();
    let [mut one, mut other] =
        [1, 2].map(|id| Mesh::new(id, "host", vec![id], UNREACHABLE_AFTER, now));
    let mut frames = Vec::new();
    for step in 0..20 {
        let now = now + step * BEACON_INTERVAL / 10;
        one.push(2, &Item::Signal { from: [1; 16], to: [2; 16], worker: 3, signal: b"why" });
        one.handle_timeout(now);
        while let Some(Transmit { head, body, .. }) = one.poll_transmit(now) {
            frames.push([&head[..], &body].concat());
            other.handle_frame(now, 0, Frame::decode(frames.last().unwrap()).unwrap()).unwrap();
        }
        std::mem::swap(&mut one, &mut other);
    }
    assert!(frames.iter().any(|frame| Frame::decode(frame).unwrap().items.count() > 0));
    assert_eq!(Frame::decode(b"nw\x01\x00").unwrap_err(), Refusal::Version(1));
    assert_eq!(
        Frame::decode(&[0; MAX_FRAME_BYTES + 1]).unwrap_err(),
        Refusal::Oversized(MAX_FRAME_BYTES + 1)
    );
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..100_000 {
        let mut bytes = random.choice(&frames).unwrap().clone();
        let at = random.usize(..bytes.len());
        bytes.splice(
            at..bytes.len().min(at + random.usize(..3)),
            vec![random.u8(..); random.usize(..10)],
        );
        refused += usize::from(
            Frame::decode(&bytes)
                .and_then(|frame| one.handle_frame(now + SECOND, 0, frame))
                .is_err(),
        );
    }
    assert!(refused > 50_000);
}
