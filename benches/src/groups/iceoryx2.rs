//! iceoryx2 with several subscribers, set up as in its [stream](crate::systems::iceoryx2).

use std::hint::spin_loop;

use anyhow::{Context, Result};
use iceoryx2::port::{publisher, subscriber};
use iceoryx2::prelude::*;

use super::{GroupConnection, Publisher, Subscriber, subscribers_in};
use crate::payload::{CACHE_LINE_BYTES, SMALL_BYTES, Stamp};
use crate::protocol::Role;
use crate::side::Side;
use crate::systems::iceoryx2::{BUFFER_SAMPLES, create_node};

type Payload = [u8; SMALL_BYTES];

pub fn run_group(side: &mut Side, in_follower: usize) -> Result<()> {
    let role = side.setup.role;
    let node = create_node(side)?;
    let service_from = |role: Role| -> Result<_> {
        node.service_builder(&role.name().try_into()?)
            .publish_subscribe::<Payload>()
            .payload_alignment(Alignment::new(CACHE_LINE_BYTES).expect("a power of two"))
            .max_publishers(1)
            .max_subscribers(subscribers_in(role.other(), in_follower))
            .history_size(0)
            .subscriber_max_buffer_size(BUFFER_SAMPLES)
            .enable_safe_overflow(false)
            .open_or_create()
            .context("opening a publish-subscribe service")
    };
    let incoming = service_from(role.other())?;
    let subscribers = (0..subscribers_in(role, in_follower))
        .map(|_| incoming.subscriber_builder().create().context("subscribing"))
        .collect::<Result<_>>()?;
    side.wait_for_other_side()?;
    let publisher = service_from(role)?
        .publisher_builder()
        .backpressure_strategy(BackpressureStrategy::RetryUntilDelivered)
        .create()
        .context("making a publisher")?;
    side.serve(GroupConnection { publisher, subscribers })
}

impl Publisher for publisher::Publisher<ipc::Service, Payload, ()> {
    #[inline(always)]
    fn publish(&mut self, stamp: Stamp) -> Result<()> {
        let sample = self.loan_uninit().context("loaning a sample")?;
        sample.write_payload(stamp.to_bytes()).send().map(drop).context("sending")
    }
}

impl Subscriber for subscriber::Subscriber<ipc::Service, Payload, ()> {
    #[inline(always)]
    fn recv(&mut self, limit: usize, mut read: impl FnMut(&[u8])) -> Result<usize> {
        let mut count = 0;
        while count < limit {
            match self.receive().context("receiving")? {
                Some(sample) => read(sample.payload()),
                None if count > 0 => break,
                None => {
                    spin_loop();
                    continue;
                }
            }
            count += 1;
        }
        Ok(count)
    }
}
