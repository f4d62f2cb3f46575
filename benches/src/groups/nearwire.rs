//! nearwire's groups and state, with no option set but the way to wait.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use nearwire::actor::System;
use nearwire::state::{Broker, Client, Event, Kind};
use nearwire::{Domain, Message, Wait, Worker};

use super::{Fan, Publisher, Subscriber, TOPICS, topic};
use crate::payload::{SMALL_BYTES, Size, Stamp};
use crate::protocol::{Order, PATIENCE, Role, Sample};
use crate::side::Side;

fn join(side: &Side) -> Result<Domain> {
    Ok(Domain::builder().rendezvous(side.setup.folder.join("rendezvous")).join()?)
}

pub fn publish(side: &mut Side, count: usize) -> Result<()> {
    let (role, domain) = (side.setup.role, join(side)?);
    let subscribe = |_| {
        let worker = domain.unnamed().wait(Wait::Spin).open()?;
        worker.subscribe(role.other().name()).map(|()| worker)
    };
    let subscribers: Vec<_> = (0..count).map(subscribe).collect::<Result<_, _>>()?;
    side.meet()?;
    side.serve(Fan { publisher: subscribers[0].publisher(role.name()).open()?, subscribers })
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

pub fn share_state(side: &mut Side) -> Result<()> {
    let (role, domain) = (side.setup.role, join(side)?);
    if role == Role::Service {
        let system = System::builder().domain(&domain).threads(1).start()?;
        system.actor().name("broker").spawn(Broker::new())?;
        return side.obey(|_| Ok(Sample::default()));
    }
    side.meet()?;
    let builder = Client::builder().domain(&domain);
    if let Size::Snapshot(topics) = side.setup.size {
        let writer = builder.clone().start()?;
        if role == Role::Lead {
            for sequence in 0..topics as u64 {
                writer.dispatch(
                    Kind::State,
                    topic(role, sequence),
                    &Stamp { sequence, is_last: false }.to_bytes::<SMALL_BYTES>(),
                )?;
            }
            writer.get("none", PATIENCE)?;
        }
        return side.obey(|order| match order {
            Order::Stream(_) => {
                let start = Instant::now();
                let client = builder.clone().all_topics().start()?;
                ensure!(take_snapshot(&client)? == topics, "the snapshot is not whole");
                Ok(Sample::of(start.elapsed().as_nanos() as f64 / topics as f64))
            }
            _ => Ok(Sample::default()),
        });
    }
    let client = (0..TOPICS)
        .fold(builder, |builder, number| builder.topic(topic(role.other(), number)))
        .start()?;
    take_snapshot(&client)?;
    side.serve(Fan { publisher: (client.clone(), role), subscribers: vec![client] })
}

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

/// Checks each value against its topic, and gives how many there were.
fn take_snapshot(client: &Client) -> Result<usize> {
    let mut count = 0;
    loop {
        match client.recv_timeout(PATIENCE).context("the snapshot did not end")? {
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
            match self.recv_timeout(PATIENCE).context("no update came")? {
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
