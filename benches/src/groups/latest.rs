//! A stream of many actions at random, to a subscriber that takes every message or only the latest of each action.

use anyhow::{Result, bail, ensure};
use nearwire::{Subscription, Wait, Worker};

use super::{GroupConnection, Publisher};
use crate::payload::{SMALL_BYTES, Stamp, WORD_INCREMENT};
use crate::protocol::{Request, Role, Sample};
use crate::scenario::Symbols;
use crate::side::{MAX_BATCH, Side};
use crate::systems::nearwire::join_domain;

pub fn run(side: &mut Side, symbols: Symbols) -> Result<()> {
    let role = side.setup.role;
    let mut worker = join_domain(&side.setup)?.unnamed().wait(Wait::Spin).open()?;
    let subscription = Subscription::new(role.other().name());
    let is_latest = symbols.is_latest && role == Role::Follower;
    worker.subscribe(if is_latest { subscription.latest() } else { subscription })?;
    side.wait_for_other_side()?;
    let mut publisher = worker.publisher(role.name()).open()?;
    if role == Role::Lead {
        let actions = (0..symbols.count).map(|number| format!("S{number}")).collect();
        let publisher = Feed { publisher, actions };
        return side.serve(GroupConnection { publisher, subscribers: vec![worker] });
    }
    side.serve_requests(|request| {
        let Request::Drain = request else { bail!("{request:?} is not a request for a stream") };
        // The round trip that opens a pass, and then the pass.
        for _ in 0..2 {
            Publisher::publish(&mut publisher, receive_to_last(&mut worker, symbols.count)?)?;
        }
        Ok(Sample::default())
    })
}

/// Which of so many actions a message has.
#[inline(always)]
fn action_of(sequence: u64, count: usize) -> usize {
    let mixed = sequence.wrapping_mul(WORD_INCREMENT);
    let random = (mixed ^ mixed >> 32).wrapping_mul(WORD_INCREMENT) >> 32;
    ((random * count as u64) >> 32) as usize
}

struct Feed {
    publisher: nearwire::Publisher,
    actions: Vec<String>,
}

impl Publisher for Feed {
    #[inline(always)]
    fn publish(&mut self, stamp: Stamp) -> Result<()> {
        let action = self.actions[action_of(stamp.sequence, self.actions.len())].as_str();
        self.publisher.publish(action, &stamp.to_bytes::<SMALL_BYTES>())?;
        Ok(())
    }
}

/// Checks each message that comes, and that each action's last one does. Returns the last of all.
#[inline(never)]
fn receive_to_last(worker: &mut Worker, actions: usize) -> Result<Stamp> {
    let (mut newest, mut last, mut checked) = (vec![None; actions], None, Ok(()));
    let last = loop {
        let last_before = last;
        let count = worker.inbox().try_recv_batch(MAX_BATCH, |message| {
            match Stamp::check_any::<SMALL_BYTES>(message.payload()) {
                Ok(stamp) => {
                    newest[action_of(stamp.sequence, actions)] = Some(stamp.sequence);
                    if stamp.is_last {
                        last = Some(stamp);
                    }
                }
                Err(error) => checked = Err(error),
            }
        })?;
        std::mem::replace(&mut checked, Ok(()))?;
        if let (0, Some(last)) = (count, last_before) {
            break last;
        }
    };
    // Nearly every action is among so many messages, and this check is short beside a pass.
    for sequence in (0..=last.sequence).rev().take(8 * actions) {
        let found = newest[action_of(sequence, actions)];
        ensure!(found >= Some(sequence), "message {sequence} was missed, and not replaced");
    }
    Ok(last)
}
