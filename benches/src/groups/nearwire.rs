//! nearwire's groups. Subscribers spin, and no other option is set.

use anyhow::Result;
use nearwire::{Message, Subscription, Wait, Worker};

use super::queue::{self, Members};
use super::{GroupConnection, Publisher, Subscriber, subscribers_in};
use crate::payload::{SMALL_BYTES, Stamp};
use crate::protocol::Role;
use crate::side::{MAX_BATCH, Side};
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

/// The lead is as in a group.
pub fn run_queue(side: &mut Side, count: usize) -> Result<()> {
    if side.setup.role == Role::Lead {
        return run_group(side, count);
    }
    let domain = join_domain(&side.setup)?;
    let mut members = Vec::new();
    for _ in 0..count {
        let member = domain.unnamed().wait(Wait::Spin).open()?;
        member.subscribe(Subscription::new(Role::Lead.name()).queue("work"))?;
        members.push(member);
    }
    side.wait_for_other_side()?;
    let acknowledger = members[0].publisher(Role::Follower.name()).open()?;
    queue::follow(side, members, acknowledger)
}

impl Members for Vec<Worker> {
    #[inline(always)]
    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        for member in self {
            member.inbox().try_recv_batch(MAX_BATCH, |message| read(message.payload()))?;
        }
        Ok(())
    }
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
