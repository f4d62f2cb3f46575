//! nearwire's shared state, with its broker in the daemon and no option set.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use nearwire::Domain;
use nearwire::actor::System;
use nearwire::state::{Broker, Client, Event, Kind};

use super::{GroupConnection, Publisher, Subscriber, TOPICS, topic};
use crate::payload::{SMALL_BYTES, Stamp};
use crate::protocol::{Request, Role, Sample, TIMEOUT};
use crate::side::Side;
use crate::systems::nearwire::join_domain;

/// Each side writes topics of its own, and watches the other's.
pub fn run_updates(side: &mut Side) -> Result<()> {
    let role = side.setup.role;
    let domain = join_domain(&side.setup)?;
    if role == Role::Daemon {
        return run_broker(side, &domain);
    }
    side.wait_for_other_side()?;
    let mut builder = Client::builder().domain(&domain);
    for number in 0..TOPICS {
        builder = builder.topic(topic(role.other(), number));
    }
    let client = builder.start()?;
    take_snapshot(&client)?;
    side.serve(GroupConnection { publisher: (client.clone(), role), subscribers: vec![client] })
}

/// The lead fills the broker once. In each pass it starts a new client, and times its snapshot.
pub fn run_snapshot(side: &mut Side, topics: usize) -> Result<()> {
    let role = side.setup.role;
    let domain = join_domain(&side.setup)?;
    if role == Role::Daemon {
        return run_broker(side, &domain);
    }
    side.wait_for_other_side()?;
    let builder = Client::builder().domain(&domain);
    let writer = builder.clone().start()?;
    if role == Role::Lead {
        for sequence in 0..topics as u64 {
            let value = Stamp { sequence, is_last: false }.to_bytes::<SMALL_BYTES>();
            writer.dispatch(Kind::State, topic(role, sequence), &value)?;
        }
        // The broker answers this only after it has taken all the writes before it.
        writer.get("none", TIMEOUT)?;
    }
    side.serve_requests(|request| match request {
        Request::Stream(_) => {
            let start = Instant::now();
            let client = builder.clone().all_topics().start()?;
            ensure!(take_snapshot(&client)? == topics, "the snapshot is not whole");
            Ok(Sample::of(start.elapsed().as_nanos() as f64 / topics as f64))
        }
        _ => Ok(Sample::default()),
    })
}

fn run_broker(side: &mut Side, domain: &Domain) -> Result<()> {
    let system = System::builder().domain(domain).threads(1).start()?;
    system.actor().name("broker").spawn(Broker::new())?;
    side.serve_requests(|_| Ok(Sample::default()))
}

/// A client, with the role whose topics it writes.
impl Publisher for (Client, Role) {
    #[inline(always)]
    fn publish(&mut self, stamp: Stamp) -> Result<()> {
        self.0.dispatch(
            Kind::State,
            topic(self.1, stamp.sequence % TOPICS),
            &stamp.to_bytes::<SMALL_BYTES>(),
        )?;
        Ok(())
    }
}

/// Receives a new client's snapshot, checks each value against its topic, and returns their count.
fn take_snapshot(client: &Client) -> Result<usize> {
    let mut count = 0;
    loop {
        match client.recv_timeout(TIMEOUT).context("the snapshot did not end")? {
            Event::SyncElement(update) => {
                Stamp::check::<SMALL_BYTES>(
                    update.payload(),
                    u64::from_le_bytes(update.topic().try_into()?) >> 8,
                )?;
                count += 1;
            }
            Event::SyncSuccess => return Ok(count),
            _ => {}
        }
    }
}

impl Subscriber for Client {
    #[inline(always)]
    fn recv(&mut self, _: usize, mut read: impl FnMut(&[u8])) -> Result<usize> {
        loop {
            match self.recv_timeout(TIMEOUT).context("no update came")? {
                Event::Update(update) => {
                    read(update.payload());
                    return Ok(1);
                }
                // The broker is stopped between passes.
                Event::Online | Event::Offline => {}
                other => bail!("got {other:?}"),
            }
        }
    }
}
