//! The bare disk: payloads alone, appended to a file with `write` and `fdatasync`.

use std::fs::File;
use std::io::{BufReader, Read, Seek, Write};
use std::ops::ControlFlow;

use anyhow::Result;

use super::messages::Source;
use super::{Log, Writers, passes};
use crate::protocol::Role;
use crate::scenario::storage::Storage;
use crate::side::Side;
use crate::traffic::script::Script;

pub fn run(side: &mut Side, storage: Storage) -> Result<()> {
    let path = side.setup.data_folder()?.join("payloads");
    let file = File::options().read(true).append(true).create(true).open(path)?;
    side.wait_for_other_side()?;
    if side.setup.role == Role::Lead {
        let writer = FileWriter { file, buffer: Vec::new(), written: 0, synced: 0 };
        passes::serve_appends(side, storage, writer)
    } else {
        let script = Script::new(storage.traffic());
        passes::serve_reads(side, storage, FileReader { file, script })
    }
}

struct FileWriter {
    file: File,
    buffer: Vec<u8>,
    /// How many batches have been written, and how many of those are synced.
    written: u64,
    synced: u64,
}

/// One sync serves all that is under way, so the case's depth is the number of messages for each.
impl Writers for FileWriter {
    /// The batch's number, from 1.
    type Batch = u64;

    fn send(&mut self, source: &mut Source, count: usize) -> Result<u64> {
        self.buffer.clear();
        for _ in 0..count {
            self.buffer.extend_from_slice(source.next_message().payload);
        }
        self.file.write_all(&self.buffer)?;
        self.written += 1;
        Ok(self.written)
    }

    fn wait(&mut self, batch: u64) -> Result<()> {
        if batch > self.synced {
            self.file.sync_data()?;
            self.synced = self.written;
        }
        Ok(())
    }
}

struct FileReader {
    file: File,
    /// Gives the sizes and the actions, which the file lacks.
    script: Script,
}

/// The file is emptied once it has been read, to spare the disk. So it begins at `position`.
impl Log for FileReader {
    fn read(
        &mut self,
        position: u64,
        mut take: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.file.rewind()?;
        let mut reader = BufReader::with_capacity(1 << 18, &self.file);
        let mut payload = Vec::new();
        for number in position.. {
            let step = self.script.step(number);
            payload.resize(self.script.payload_bytes(step), 0);
            reader.read_exact(&mut payload)?;
            if take(self.script.actions[step.action()].as_bytes(), &payload)?.is_break() {
                break;
            }
        }
        self.file.set_len(0)?;
        Ok(self.file.sync_all()?)
    }
}
