//! nearwire's journal, and its broker with a store, with no option set.

use std::ops::ControlFlow;

use anyhow::{Context, Result, bail};
use futures::executor::block_on;
use futures::future::try_join_all;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use nearwire::actor::System;
use nearwire::journal::{Appended, Journal, Reader, Start, Writer};
use nearwire::state::{Broker, Client, Pending};
use nearwire::{Domain, Worker};

use super::messages::Source;
use super::{Log, Values, Writers, passes};
use crate::protocol::{Role, Sample, TIMEOUT};
use crate::scenario::storage::Storage;
use crate::side::Side;
use crate::systems::nearwire::join_domain;

/// The name of the journal.
pub const JOURNAL: &str = "journal";

pub fn run_journal(side: &mut Side, storage: Storage) -> Result<()> {
    let domain = join_domain(&side.setup)?;
    if side.setup.role == Role::Daemon {
        let journal =
            Journal::builder(JOURNAL, side.setup.data_folder()?).domain(&domain).start()?;
        side.report_ready()?;
        journal.wait()?;
        bail!("the journal has ended");
    }
    side.wait_for_other_side()?;
    if side.setup.role == Role::Lead {
        passes::serve_appends(side, storage, JournalWriters::open(&domain, storage.writers)?)
    } else {
        passes::serve_reads(side, storage, domain)
    }
}

pub fn run_state(side: &mut Side, storage: Storage) -> Result<()> {
    let domain = join_domain(&side.setup)?;
    if side.setup.role == Role::Daemon {
        let system = System::builder().domain(&domain).threads(1).start()?;
        system.actor().name("broker").spawn(Broker::new().store(side.setup.data_folder()?)?)?;
        return side.serve_requests(|_| Ok(Sample::default()));
    }
    side.wait_for_other_side()?;
    if side.setup.role == Role::Follower {
        return side.serve_requests(|_| Ok(Sample::default()));
    }
    let clients = (0..storage.writers).map(|_| Client::builder().domain(&domain).start());
    let clients = clients.collect::<Result<_, _>>()?;
    let writers = StateWriters { clients, under_way: FuturesOrdered::new(), confirmed: 0 };
    passes::serve_sets(side, storage, writers)
}

pub struct JournalWriters {
    writers: Vec<Writer>,
    /// The sender of the messages.
    _worker: Worker,
}

impl JournalWriters {
    pub fn open(domain: &Domain, count: usize) -> Result<Self> {
        let worker = domain.unnamed().open()?;
        let writers = (0..count).map(|_| Writer::builder(&worker, JOURNAL).open(TIMEOUT));
        Ok(Self { writers: writers.collect::<Result<_, _>>()?, _worker: worker })
    }
}

impl Writers for JournalWriters {
    /// Each writer's last append in the batch.
    type Batch = Vec<Option<Appended>>;

    fn send(&mut self, source: &mut Source, count: usize) -> Result<Self::Batch> {
        let mut batch = vec![None; self.writers.len()];
        for _ in 0..count {
            let message = source.next_message();
            let appended = self.writers[message.writer].append(message.action, message.payload)?;
            batch[message.writer] = Some(appended);
        }
        Ok(batch)
    }

    fn wait(&mut self, batch: Self::Batch) -> Result<()> {
        for (writer, last) in self.writers.iter_mut().zip(batch) {
            if let Some(appended) = last {
                writer.wait(appended, TIMEOUT)?;
            }
        }
        Ok(())
    }
}

impl Log for Domain {
    fn read(
        &mut self,
        position: u64,
        mut take: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let start = Start::Position(position);
        let mut reader = Reader::builder(self, JOURNAL).start(start).open(TIMEOUT)?;
        loop {
            let entry = reader.recv()?;
            if take(entry.action().as_bytes(), entry.payload())?.is_break() {
                return Ok(());
            }
        }
    }
}

struct StateWriters {
    clients: Vec<Client>,
    under_way: FuturesOrdered<Pending<()>>,
    /// How many writes have left `under_way` before their batch was waited for.
    confirmed: usize,
}

impl Writers for StateWriters {
    /// How many writes it has.
    type Batch = usize;

    fn send(&mut self, source: &mut Source, count: usize) -> Result<usize> {
        for _ in 0..count {
            let message = source.next_message();
            let client = &self.clients[message.writer];
            self.under_way.push_back(client.set_async(message.action, message.payload, TIMEOUT));
        }
        // A write is sent when its future is first polled.
        while let Some(Some(result)) = self.under_way.next().now_or_never() {
            result?;
            self.confirmed += 1;
        }
        Ok(count)
    }

    fn wait(&mut self, count: usize) -> Result<()> {
        block_on(async {
            while self.confirmed < count {
                self.under_way.next().await.context("no write is under way")??;
                self.confirmed += 1;
            }
            self.confirmed -= count;
            Ok(())
        })
    }
}

impl Values for StateWriters {
    fn get(&mut self, topics: &[&str]) -> Result<Vec<Option<Vec<u8>>>> {
        let gets = topics.iter().map(|topic| self.clients[0].get_async(topic, TIMEOUT));
        let updates = block_on(try_join_all(gets))?;
        Ok(updates.into_iter().map(|update| Some(update?.payload().to_vec())).collect())
    }
}
