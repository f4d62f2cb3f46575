//! NATS JetStream on loopback: one stream in files, with a sync before each acknowledgement.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context as _, Result};
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use async_nats::jetstream::context::{ContextBuilder, PublishAckFuture};
use async_nats::jetstream::{Context, stream};
use bytes::Bytes;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::runtime::{self, Runtime};

use super::messages::Source;
use super::{Log, Writers, passes, server};
use crate::protocol::{Role, TIMEOUT};
use crate::scenario::storage::{Storage, Task};
use crate::side::Side;

const STREAM: &str = "log";

/// A subject is this and the action.
const SUBJECT_PREFIX: &str = "log.";

/// The client's own limit is 5,000. The server syncs each message alone, so a deeper window would
/// only take longer to drain.
const MAX_DEPTH: usize = 4096;

const MESSAGES_PER_PULL: usize = 8192;

pub fn run(side: &mut Side, storage: Storage) -> Result<()> {
    if side.setup.role == Role::Daemon {
        return run_server(side, storage.task);
    }
    side.wait_for_other_side()?;
    // A side has one CPU, so more threads would only add switches.
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let address = server::connect(|| read_address(&side.setup.folder))?;
    let connect = || {
        runtime.block_on(async {
            let client = async_nats::connect(&address).await?;
            anyhow::Ok(ContextBuilder::new().timeout(TIMEOUT).build(client))
        })
    };
    if side.setup.role == Role::Follower {
        let context = connect()?;
        return passes::serve_reads(side, storage, NatsReader { context, runtime });
    }
    let contexts: Vec<_> = (0..storage.writers).map(|_| connect()).collect::<Result<_>>()?;
    runtime.block_on(contexts[0].create_stream(stream::Config {
        name: STREAM.into(),
        subjects: vec![format!("{SUBJECT_PREFIX}>")],
        storage: stream::StorageType::File,
        ..Default::default()
    }))?;
    let storage = Storage { depth: storage.depth.min(MAX_DEPTH), ..storage };
    passes::serve_appends(side, storage, NatsWriters { contexts, runtime })
}

fn run_server(side: &mut Side, task: Task) -> Result<()> {
    let folder = &side.setup.folder;
    let mut jetstream = json!({ "store_dir": side.setup.data_folder()? });
    // Syncs would only slow the making of a backlog, which is not timed.
    if task != Task::CatchUp {
        jetstream["sync_interval"] = "always".into();
    }
    let settings = json!({
        "host": "127.0.0.1",
        // Any free port, which the server then writes to a file.
        "port": -1,
        "ports_file_dir": folder,
        "log_file": folder.join("nats.log"),
        // Room for a whole pull of the largest messages.
        "max_pending": 1 << 30,
        "jetstream": jetstream,
    });
    let path = folder.join("nats.conf");
    fs::write(&path, serde_json::to_string_pretty(&settings)?)?;
    server::become_server(side, |command| {
        command.arg("--config").arg(path);
    })
}

/// The address in the server's ports file.
fn read_address(folder: &Path) -> Result<String> {
    let mut paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    let path = paths.find(|path| path.extension().is_some_and(|extension| extension == "ports"));
    let ports: Value = serde_json::from_slice(&fs::read(path.context("it has no ports file")?)?)?;
    Ok(ports["nats"][0].as_str().context("its ports file has no address")?.into())
}

/// A connection for each writer.
struct NatsWriters {
    contexts: Vec<Context>,
    runtime: Runtime,
}

impl Writers for NatsWriters {
    type Batch = Vec<PublishAckFuture>;

    fn send(&mut self, source: &mut Source, count: usize) -> Result<Self::Batch> {
        self.runtime.block_on(async {
            let mut batch = Vec::with_capacity(count);
            for _ in 0..count {
                let message = source.next_message();
                let subject = [SUBJECT_PREFIX, message.action].concat();
                let payload = Bytes::copy_from_slice(message.payload);
                batch.push(self.contexts[message.writer].publish(subject, payload).await?);
            }
            // Lets the connections' tasks write the batch.
            tokio::task::yield_now().await;
            Ok(batch)
        })
    }

    fn wait(&mut self, batch: Self::Batch) -> Result<()> {
        self.runtime.block_on(async {
            for acknowledgement in batch {
                acknowledgement.await?;
            }
            Ok(())
        })
    }
}

struct NatsReader {
    context: Context,
    runtime: Runtime,
}

/// The consumer is of the cheapest kind: it takes no acknowledgements, and stores nothing.
impl Log for NatsReader {
    fn read(
        &mut self,
        position: u64,
        mut take: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let settings = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: position + 1 },
            ack_policy: AckPolicy::None,
            memory_storage: true,
            ..Default::default()
        };
        self.runtime.block_on(async {
            let consumer = self.context.create_consumer_on_stream(settings, STREAM).await?;
            let mut messages =
                consumer.stream().max_messages_per_batch(MESSAGES_PER_PULL).messages().await?;
            loop {
                let message = messages.next().await.context("the consumer has ended")??;
                let action = message.subject.strip_prefix(SUBJECT_PREFIX).unwrap_or_default();
                if take(action.as_bytes(), &message.payload)?.is_break() {
                    break;
                }
            }
            // Otherwise the server would go on delivering to it during the next pass.
            self.context.delete_consumer_from_stream(&consumer.cached_info().name, STREAM).await?;
            Ok(())
        })
    }
}
