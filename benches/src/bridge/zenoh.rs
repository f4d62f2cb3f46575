//! Zenoh between two peers: reliable, blocking, and unbatched only for round trips. Each side's own
//! thread takes its messages, as a worker's does.

use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::{Bytes, BytesMut};
use serde_json::json;
use zenoh::Wait;
use zenoh::handlers::{FifoChannel, FifoChannelHandler};
use zenoh::pubsub::{Publisher, Subscriber};
use zenoh::qos::CongestionControl;
use zenoh::sample::Sample;

use super::{Network, failover};
use crate::payload::{FRAME_BYTES, FRAMES_IN_FLIGHT, SMALL_BYTES, Stamp};
use crate::protocol::Role;
use crate::scenario::BridgeScenario;
use crate::side::{Connection, Side};

/// Longer than Zenoh's lease, which must run out before Zenoh gives up a silent path.
const AFTER_SILENCE: Duration = Duration::from_secs(11);

pub fn run(side: &mut Side, scenario: BridgeScenario, network: Network) -> Result<()> {
    let role = side.setup.role;
    let to_anyhow = |error| anyhow!("{error}");
    let (listen, connect) = match role {
        Role::Lead => (network.endpoints, Vec::new()),
        _ => (Vec::new(), network.endpoints),
    };
    let config = json!({
        "mode": "peer", "listen": {"endpoints": listen}, "connect": {"endpoints": connect},
        "scouting": {"multicast": {"enabled": false}, "gossip": {"enabled": false}},
        "transport": {"unicast": {"max_links": if scenario == BridgeScenario::Failover { 2 } else { 1 }}},
    });
    let config = zenoh::Config::from_json5(&config.to_string()).map_err(to_anyhow)?;
    let session = side.start_threads(|| zenoh::open(config).wait().map_err(to_anyhow))?;
    let queue = FifoChannel::new(if scenario == BridgeScenario::Frames {
        FRAMES_IN_FLIGHT
    } else {
        1 << 14
    });
    let subscriber =
        session.declare_subscriber(role.name()).with(queue).wait().map_err(to_anyhow)?;
    side.wait_for_other_side()?;
    let publisher =
        session.declare_publisher(role.other().name()).congestion_control(CongestionControl::Block);
    let publisher =
        publisher.express(scenario == BridgeScenario::RoundTrip).wait().map_err(to_anyhow)?;
    while !publisher.matching_status().wait().map_err(to_anyhow)?.matching() {
        std::thread::sleep(Duration::from_millis(1));
    }
    let connection = Zenoh { publisher, subscriber, outgoing: Bytes::new(), incoming: Vec::new() };
    match scenario {
        BridgeScenario::Frames => side.serve::<FRAME_BYTES>(connection),
        BridgeScenario::Failover => {
            failover::serve(side, connection, network.proxies, AFTER_SILENCE)
        }
        _ => side.serve::<SMALL_BYTES>(connection),
    }
}

struct Zenoh<'a> {
    publisher: Publisher<'a>,
    subscriber: Subscriber<FifoChannelHandler<Sample>>,
    /// The buffers of frames are kept for the next one, so that they cost no page faults.
    outgoing: Bytes,
    incoming: Vec<u8>,
}

impl<const BYTES: usize> Connection<BYTES> for Zenoh<'_> {
    fn send(&mut self, stamp: Stamp) -> Result<()> {
        let put = if BYTES == SMALL_BYTES {
            self.publisher.put(stamp.to_bytes::<SMALL_BYTES>())
        } else {
            let mut frame = BytesMut::from(std::mem::take(&mut self.outgoing));
            frame.resize(BYTES, 0);
            stamp.write(&mut frame);
            self.outgoing = frame.freeze();
            self.publisher.put(self.outgoing.clone())
        };
        put.wait().map_err(|error| anyhow!("{error}"))
    }

    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        let sample = self.subscriber.recv().map_err(|error| anyhow!("{error}"))?;
        if BYTES == SMALL_BYTES {
            read(&sample.payload().to_bytes());
        } else {
            self.incoming.clear();
            sample.payload().slices().for_each(|slice| self.incoming.extend_from_slice(slice));
            read(&self.incoming);
        }
        Ok(())
    }
}
