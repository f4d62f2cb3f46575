//! The scenarios of groups and shared state. Each side publishes under its own name and subscribes
//! to the other's. One thread serves all of the follower's subscribers, so that two cores are
//! enough.

pub mod extras;
#[cfg(feature = "iceoryx2")]
mod iceoryx2;
pub mod latest;
mod nearwire;
mod queue;
mod state;
#[cfg(feature = "zeromq")]
mod zeromq;

use anyhow::{Result, bail};

use crate::payload::{SMALL_BYTES, Stamp};
use crate::protocol::Role;
use crate::scenario::System;
use crate::side::{Connection, MAX_BATCH, Side};

/// A stream of state updates writes to so many topics in turn.
const TOPICS: u64 = 1000;

/// Runs one side of a stream to so many subscribers, until the controller kills this process.
pub fn run_group(side: &mut Side, subscribers: usize) -> Result<()> {
    match side.setup.system {
        System::Nearwire => nearwire::run_group(side, subscribers),
        #[cfg(feature = "iceoryx2")]
        System::Iceoryx2 => iceoryx2::run_group(side, subscribers),
        #[cfg(feature = "zeromq")]
        System::Zeromq => zeromq::run_group(side, subscribers),
        other => bail!("{} has no groups", other.name()),
    }
}

/// As [`run_group`], with each message going to one of so many members.
pub fn run_queue(side: &mut Side, members: usize) -> Result<()> {
    match side.setup.system {
        System::Nearwire => nearwire::run_queue(side, members),
        #[cfg(feature = "zeromq")]
        System::Zeromq => zeromq::run_queue(side, members),
        other => bail!("{} has no queues", other.name()),
    }
}

/// As [`run_group`], for a stream of writes through a broker.
pub fn run_state_updates(side: &mut Side) -> Result<()> {
    match side.setup.system {
        System::Nearwire => state::run_updates(side),
        #[cfg(feature = "zeromq")]
        System::Zeromq => zeromq::run_state_updates(side),
        other => bail!("{} has no broker", other.name()),
    }
}

/// As [`run_group`], for snapshots of so many topics.
pub fn run_state_snapshot(side: &mut Side, topics: usize) -> Result<()> {
    match side.setup.system {
        System::Nearwire => state::run_snapshot(side, topics),
        other => bail!("{} has no snapshots", other.name()),
    }
}

/// How many subscribers a side has. The lead needs only one, for the follower's acknowledgements.
fn subscribers_in(role: Role, in_follower: usize) -> usize {
    if role == Role::Follower { in_follower } else { 1 }
}

/// A topic's name: the first letter of the role that writes it, and then a number.
#[inline]
fn topic(role: Role, number: u64) -> [u8; 8] {
    (number << 8 | u64::from(role.name().as_bytes()[0])).to_le_bytes()
}

trait Publisher {
    fn publish(&mut self, stamp: Stamp) -> Result<()>;
}

trait Subscriber {
    /// Waits for a message, and shows it and up to `limit - 1` more to `read`. Returns how many.
    fn recv(&mut self, limit: usize, read: impl FnMut(&[u8])) -> Result<usize>;
}

/// A connection on which each message is received by every one of several subscribers.
struct GroupConnection<P, S> {
    publisher: P,
    subscribers: Vec<S>,
}

impl<P: Publisher, S: Subscriber> GroupConnection<P, S> {
    /// Shows up to `limit` of the first subscriber's messages to `read`. Then it receives the same
    /// messages on each other subscriber, and checks those itself.
    #[inline(always)]
    fn receive_on_all(&mut self, limit: usize, mut read: impl FnMut(&[u8])) -> Result<()> {
        let (first, others) = self.subscribers.split_first_mut().expect("there is one");
        if others.is_empty() {
            return first.recv(limit, read).map(drop);
        }
        let (mut start, mut checked) = (None, Ok(()));
        let count = first.recv(limit, |payload| {
            start.get_or_insert(Stamp::sequence_in(payload).unwrap_or(0));
            read(payload);
        })? as u64;
        let start = start.unwrap_or_default();
        for other in others {
            let mut next = start;
            while next < start + count {
                other.recv((start + count - next) as usize, |payload| {
                    if let Err(error) = Stamp::check::<SMALL_BYTES>(payload, next) {
                        checked = Err(error);
                    }
                    next += 1;
                })?;
            }
        }
        checked
    }
}

impl<P: Publisher, S: Subscriber> Connection<SMALL_BYTES> for GroupConnection<P, S> {
    #[inline(always)]
    fn send(&mut self, stamp: Stamp) -> Result<()> {
        self.publisher.publish(stamp)
    }

    #[inline(always)]
    fn recv(&mut self, read: impl FnMut(&[u8])) -> Result<()> {
        self.receive_on_all(1, read)
    }

    #[inline(always)]
    fn recv_batch(&mut self, read: impl FnMut(&[u8])) -> Result<()> {
        self.receive_on_all(MAX_BATCH, read)
    }
}
