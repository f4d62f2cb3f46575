//! nearwire's groups. Subscribers spin, and no other option is set.

use anyhow::Result;
use nearwire::{Message, Wait, Worker};

use super::{GroupConnection, Publisher, Subscriber, subscribers_in};
use crate::payload::{SMALL_BYTES, Stamp};
use crate::side::Side;
use crate::systems::nearwire::join_domain;

pub fn run_group(side: &mut Side, in_follower: usize) -> Result<()> {
    let role = side.setup.role;
    let domain = join_domain(&side.setup)?;
    let mut subscribers = Vec::new();
    for _ in 0..subscribers_in(role, in_follower) {
        let worker = domain.unnamed().wait(Wait::Spin).open()?;
        worker.subscribe(role.other().name())?;
        subscribers.push(worker);
    }
    side.wait_for_other_side()?;
    let publisher = subscribers[0].publisher(role.name()).open()?;
    side.serve(GroupConnection { publisher, subscribers })
}

impl Publisher for nearwire::Publisher {
    #[inline(always)]
    fn publish(&mut self, stamp: Stamp) -> Result<()> {
        Self::publish(self, "measure", &stamp.to_bytes::<SMALL_BYTES>())?;
        Ok(())
    }
}

impl Subscriber for Worker {
    #[inline(always)]
    fn recv(&mut self, limit: usize, mut read: impl FnMut(&[u8])) -> Result<usize> {
        Ok(self.inbox().recv_batch(limit, |message: &Message| read(message.payload()))?)
    }
}
