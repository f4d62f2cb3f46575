//! Redis over a Unix socket, with a sync before each reply: a stream for messages, keys for state.

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Result, ensure};
use redis::{Client, Connection, ConnectionAddr, Pipeline, cmd, from_redis_value};

use super::messages::Source;
use super::{Log, Values, Writers, passes, server};
use crate::protocol::{Role, Sample};
use crate::scenario::storage::{Storage, Task};
use crate::side::Side;

const STREAM: &str = "log";

/// Has Redis number the entries `0-1`, `0-2` and so on. A reader can then ask for a range before
/// it has the one before.
const NEXT_ID: &str = "0-*";

const ENTRIES_PER_RANGE: u64 = 512;
const RANGES_UNDER_WAY: usize = 8;

/// An id, and one field with its value. The field is the action.
type StreamEntry = (redis::Value, (Vec<u8>, Vec<u8>));

pub fn run(side: &mut Side, storage: Storage) -> Result<()> {
    let socket = side.setup.folder.join("redis.socket");
    if side.setup.role == Role::Daemon {
        return run_server(side, &socket, storage.task);
    }
    side.wait_for_other_side()?;
    let client = Client::open(ConnectionAddr::Unix(socket))?;
    let connect = || server::connect(|| Ok(client.get_connection()?));
    let is_state = storage.task == Task::SetState;
    if side.setup.role == Role::Follower {
        return if is_state {
            side.serve_requests(|_| Ok(Sample::default()))
        } else {
            passes::serve_reads(side, storage, client)
        };
    }
    let connections = (0..storage.writers).map(|_| connect()).collect::<Result<_>>()?;
    let pipelines = vec![Pipeline::new(); storage.writers];
    let writers = RedisWriters { connections, pipelines, is_state };
    if is_state {
        passes::serve_sets(side, storage, writers)
    } else {
        passes::serve_appends(side, storage, writers)
    }
}

fn run_server(side: &mut Side, socket: &Path, task: Task) -> Result<()> {
    let data = side.setup.data_folder()?.to_owned();
    let log = side.setup.folder.join("redis.log");
    // Syncs would only slow the making of a backlog, which is not timed.
    let sync = if task == Task::CatchUp { "no" } else { "always" };
    server::become_server(side, |command| {
        command.args(["--port", "0", "--unixsocketperm", "700", "--unixsocket"]).arg(socket);
        command.arg("--dir").arg(data).arg("--logfile").arg(log);
        command.args(["--appendonly", "yes", "--appendfsync", sync]);
        // Snapshots and rewrites would cost Redis time, in processes that could outlive it.
        command.args(["--save", "", "--auto-aof-rewrite-percentage", "0"]);
    })
}

/// A connection for each writer.
struct RedisWriters {
    connections: Vec<Connection>,
    pipelines: Vec<Pipeline>,
    is_state: bool,
}

impl Writers for RedisWriters {
    /// How many replies each connection owes.
    type Batch = Vec<usize>;

    fn send(&mut self, source: &mut Source, count: usize) -> Result<Self::Batch> {
        for _ in 0..count {
            let message = source.next_message();
            let pipeline = &mut self.pipelines[message.writer];
            if self.is_state {
                pipeline.cmd("SET");
            } else {
                pipeline.cmd("XADD").arg(STREAM).arg(NEXT_ID);
            }
            pipeline.arg(message.action).arg(message.payload);
        }
        let batch = self.pipelines.iter().map(Pipeline::len).collect();
        // `Pipeline::query` would wait for the replies, and leave the server idle between batches.
        for (connection, pipeline) in self.connections.iter_mut().zip(&mut self.pipelines) {
            if !pipeline.is_empty() {
                connection.send_packed_command(&pipeline.get_packed_pipeline())?;
                pipeline.clear();
            }
        }
        Ok(batch)
    }

    fn wait(&mut self, batch: Self::Batch) -> Result<()> {
        for (connection, replies) in self.connections.iter_mut().zip(batch) {
            for _ in 0..replies {
                connection.recv_response()?.extract_error()?;
            }
        }
        Ok(())
    }
}

impl Values for RedisWriters {
    fn get(&mut self, topics: &[&str]) -> Result<Vec<Option<Vec<u8>>>> {
        Ok(cmd("MGET").arg(topics).query(&mut self.connections[0])?)
    }
}

impl Log for Client {
    fn read(
        &mut self,
        mut position: u64,
        mut take: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut connection = self.get_connection()?;
        loop {
            let end = wait_for_entries(&mut connection, position)?;
            let mut requested = position;
            while position < end {
                let ahead = position + ENTRIES_PER_RANGE * RANGES_UNDER_WAY as u64;
                while requested < end.min(ahead) {
                    let range_end = end.min(requested + ENTRIES_PER_RANGE);
                    let mut range = cmd("XRANGE");
                    range.arg(STREAM).arg(id(requested + 1)).arg(id(range_end));
                    connection.send_packed_command(&range.get_packed_command())?;
                    requested = range_end;
                }
                let entries: Vec<StreamEntry> = from_redis_value(connection.recv_response()?)?;
                ensure!(!entries.is_empty(), "the stream has no entry at position {position}");
                position += entries.len() as u64;
                for (_, (action, payload)) in entries {
                    if take(&action, &payload)?.is_break() {
                        return Ok(());
                    }
                }
            }
        }
    }
}

/// Waits until the stream has more than `count` entries, and returns how many it has.
fn wait_for_entries(connection: &mut Connection, count: u64) -> Result<u64> {
    let mut pipeline = Pipeline::new();
    pipeline.cmd("XREAD").arg(&["COUNT", "1", "BLOCK", "0", "STREAMS", STREAM]).arg(id(count));
    let (length,) = pipeline.ignore().cmd("XLEN").arg(STREAM).query(connection)?;
    Ok(length)
}

/// The id of the entry with this number, counted from 1.
fn id(number: u64) -> String {
    format!("0-{number}")
}
