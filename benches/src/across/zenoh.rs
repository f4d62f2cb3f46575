//! Zenoh between two peers: reliable, blocking, and unbatched only for round trips. Each side's own thread
//! takes its messages, as a worker's does.

use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::{Bytes, BytesMut};
use serde_json::json;
use zenoh::Wait;
use zenoh::handlers::{FifoChannel, FifoChannelHandler};
use zenoh::pubsub::{Publisher, Subscriber};
use zenoh::qos::CongestionControl;
use zenoh::sample::Sample;

use super::Paths;
use crate::payload::{Across, FRAME_BYTES, FRAMES_IN_FLIGHT, SMALL_BYTES, Stamp};
use crate::protocol::Role;
use crate::side::{Link, Side};

/// Longer than its lease.
const AFTER_CUT: Duration = Duration::from_secs(11);

pub fn run(
    side: &mut Side,
    work: Across,
    endpoints: &[String],
    paths: Option<Paths>,
) -> Result<()> {
    let (role, plain) = (side.setup.role, |error| anyhow!("{error}"));
    let (listen, connect) =
        if role == Role::Lead { (endpoints, &[][..]) } else { (&[][..], endpoints) };
    let config = json!({
        "mode": "peer", "listen": {"endpoints": listen}, "connect": {"endpoints": connect},
        "scouting": {"multicast": {"enabled": false}, "gossip": {"enabled": false}},
        "transport": {"unicast": {"max_links": if work == Across::Failover { 2 } else { 1 }}},
    });
    let config = zenoh::Config::from_json5(&config.to_string()).map_err(plain)?;
    let session = side.start_threads(|| zenoh::open(config).wait().map_err(plain))?;
    let queue = FifoChannel::new(if work == Across::Frames { FRAMES_IN_FLIGHT } else { 1 << 14 });
    let subscriber = session.declare_subscriber(role.name()).with(queue).wait().map_err(plain)?;
    side.meet()?;
    let publisher =
        session.declare_publisher(role.other().name()).congestion_control(CongestionControl::Block);
    let publisher = publisher.express(work == Across::RoundTrip).wait().map_err(plain)?;
    while !publisher.matching_status().wait().map_err(plain)?.matching() {
        std::thread::sleep(Duration::from_millis(1));
    }
    let link = Zenoh { publisher, subscriber, outgoing: Bytes::new(), incoming: Vec::new() };
    match work {
        Across::Frames => side.serve::<FRAME_BYTES>(link),
        Across::Failover => super::fail_over(side, link, paths, AFTER_CUT),
        _ => side.serve::<SMALL_BYTES>(link),
    }
}

struct Zenoh<'a> {
    publisher: Publisher<'a>,
    subscriber: Subscriber<FifoChannelHandler<Sample>>,
    /// A frame's buffers are used again, so that they cost no page fault.
    outgoing: Bytes,
    incoming: Vec<u8>,
}

impl<const BYTES: usize> Link<BYTES> for Zenoh<'_> {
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
