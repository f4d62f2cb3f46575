//! The work for groups and state. Each side publishes under its own name and subscribes to the other's.
//! One thread serves all of the follower's subscribers, so that two cores are enough.

#[cfg(feature = "iceoryx2")]
mod iceoryx2;
mod nearwire;
#[cfg(feature = "zeromq")]
mod zeromq;

use anyhow::{Result, bail};

use crate::payload::{SMALL_BYTES, Size, Stamp};
use crate::protocol::Role;
use crate::side::{BATCH, Link, Side};
use crate::systems::System;

/// How many topics a stream of state goes round.
const TOPICS: u64 = 1000;

/// Plays a side until the process is killed.
pub fn run(side: &mut Side) -> Result<()> {
    let count = match (side.setup.size, side.setup.role) {
        (Size::Published(count), Role::Follower) => count,
        _ => 1,
    };
    match (side.setup.system, side.setup.size) {
        (System::Nearwire, Size::Published(_)) => nearwire::publish(side, count),
        (System::Nearwire, _) => nearwire::share_state(side),
        #[cfg(feature = "iceoryx2")]
        (System::Iceoryx2, Size::Published(most)) => iceoryx2::publish(side, count, most),
        #[cfg(feature = "zeromq")]
        (System::Zeromq, _) => zeromq::publish(side, count),
        (other, _) => bail!("{} has no such case", other.name()),
    }
}

/// The topic of a write: its side's initial, and a number.
#[inline]
fn topic(role: Role, number: u64) -> [u8; 8] {
    (number << 8 | u64::from(role.name().as_bytes()[0])).to_le_bytes()
}

trait Publisher {
    fn publish(&mut self, stamp: Stamp) -> Result<()>;
}

trait Subscriber {
    /// Waits for a message, and shows it and up to `limit - 1` more to `read`. Gives how many.
    fn recv(&mut self, limit: usize, read: impl FnMut(&[u8])) -> Result<usize>;
}

/// A link on which each message is received by all of several subscribers.
struct Fan<P, S> {
    publisher: P,
    subscribers: Vec<S>,
}

impl<P: Publisher, S: Subscriber> Fan<P, S> {
    /// The first subscriber's messages go to `read`. The others' must have the same numbers.
    #[inline(always)]
    fn take(&mut self, limit: usize, mut read: impl FnMut(&[u8])) -> Result<()> {
        let (first, others) = self.subscribers.split_first_mut().expect("there is one");
        if others.is_empty() {
            return first.recv(limit, read).map(drop);
        }
        let (mut start, mut checked) = (None, Ok(()));
        let count = first.recv(limit, |payload| {
            start.get_or_insert(
                payload.first_chunk().map_or(0, |word| u64::from_ne_bytes(*word) >> 1),
            );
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

impl<P: Publisher, S: Subscriber> Link<SMALL_BYTES> for Fan<P, S> {
    #[inline(always)]
    fn send(&mut self, stamp: Stamp) -> Result<()> {
        self.publisher.publish(stamp)
    }

    #[inline(always)]
    fn recv(&mut self, read: impl FnMut(&[u8])) -> Result<()> {
        self.take(1, read)
    }

    #[inline(always)]
    fn recv_batch(&mut self, read: impl FnMut(&[u8])) -> Result<()> {
        self.take(BATCH, read)
    }
}
