//! Writes messages to a recording.
//!
//! It makes no chunks. So a message is safe once it is flushed, however small; a cut costs only the one
//! that it goes through; and no index grows in memory. In place of a chunk's checksum, each record has its own.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Cursor, Seek, SeekFrom, Write};
use std::time::{Instant, SystemTime};

use anyhow::Result;
use binrw::BinWrite;
use mcap::records::{Channel, MessageHeader, SchemaHeader, op};
use mcap::{McapError, WriteOptions};
use nearwire::{Address, Message, PayloadType};
use serde_bytes::Bytes;

use super::format::{CHECKSUM_OPCODE, Checksum, Content, Label, MAX_RECORD_BYTES, Wrapped};
use super::schemas::{Schema, message_encoding};
use super::topics::{MAX_GROUPS, Topics};
use crate::output::name_of;
use crate::stop::Stoppable;

/// Messages with further labels are wrapped, so that senders can come and go without end.
const MOST_PLAIN_CHANNELS: usize = 4096;

/// The memory for described types, each of which is kept until the file ends. Further ones are not recorded.
const MOST_TYPE_BYTES: usize = 32 << 20;

/// A message's record has a header of its own, and a wrapped one its label and lengths.
const MOST_OVERHEAD_BYTES: usize = 16 << 20;

/// A message's channel, sequence number and two times.
const MESSAGE_HEADER_BYTES: usize = 22;

pub(super) struct Writer {
    mcap: mcap::Writer<Sink>,
    /// By topic and, for a plain one, label.
    channels: HashMap<(usize, Option<Label>), u16>,
    /// The id of each described type's schema.
    schemas: HashMap<PayloadType, u16>,
    type_bytes: usize,
    topics: Topics,
    /// Times go by a clock that nobody sets, so that they never run backwards.
    start: (Instant, u64),
    wrapped: Vec<u8>,
    /// How often a message is missing from the file, or not whole there.
    pub(super) incomplete: u64,
}

impl Writer {
    pub(super) fn new(file: File, topics: Topics) -> Result<Self> {
        let sink = Sink {
            file: BufWriter::with_capacity(1 << 18, Stoppable(file)),
            position: 0,
            has_failed: false,
        };
        let library = concat!("nearwire ", env!("CARGO_PKG_VERSION"));
        let options = WriteOptions::new().library(library).use_chunks(false).disable_seeking(true);
        let now_ns = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos().try_into()?;
        let mut writer = Self {
            mcap: options.create(sink).map_err(cause)?,
            channels: HashMap::new(),
            schemas: HashMap::new(),
            type_bytes: 0,
            topics,
            start: (Instant::now(), now_ns),
            wrapped: Vec::new(),
            incomplete: 0,
        };
        writer.flush().map(|()| writer)
    }

    pub(super) fn write(&mut self, group: &Address, message: &Message<'_>) -> Result<()> {
        let Some(topic) = self.topics.number_of(group) else {
            tracing::warn!(
                "not recorded: {group:?}, as a recording has {MAX_GROUPS} groups at most"
            );
            self.incomplete += 1;
            return Ok(());
        };
        let time = self.start.1 + self.start.0.elapsed().as_nanos() as u64;
        let declared = message.payload_type();
        let label = Label {
            from: name_of(message.sender()),
            action: message.action().into(),
            flag: message.flag(),
            priority: message.priority() as u8,
            payload_type: declared.filter(|it| it.schema().is_none()).map(Into::into),
            schema: declared.map(|it| self.schema(it)).transpose()?.flatten(),
        };
        let bytes = message.blobs().iter().fold(message.payload().len(), |sum, it| sum + it.len());
        if bytes > MAX_RECORD_BYTES - MOST_OVERHEAD_BYTES {
            tracing::warn!("not recorded: a message of {bytes} bytes from {:?}", label.from);
            self.incomplete += 1;
            return Ok(());
        }
        let mut key = (topic, Some(label));
        let has_channel =
            |key| self.channels.len() < MOST_PLAIN_CHANNELS || self.channels.contains_key(key);
        let is_plain = message.flag() == 0 && message.blobs().is_empty() && has_channel(&key);
        if let Some(label) = key.1.take_if(|_| !is_plain) {
            self.wrap(&label, message)?;
        }
        let header = MessageHeader {
            channel_id: self.channel(key, declared)?,
            sequence: message.sequence() as u32,
            log_time: time,
            publish_time: time,
        };
        let data = if is_plain { message.payload() } else { &self.wrapped };
        let mut header_bytes = [0; MESSAGE_HEADER_BYTES];
        header.write_le(&mut Cursor::new(&mut header_bytes[..]))?;
        write_checksum(&mut self.mcap, Checksum::of(op::MESSAGE, &[&header_bytes, data]))?;
        self.mcap.write_to_known_channel(&header, data).map_err(cause)
    }

    fn wrap(&mut self, label: &Label, message: &Message<'_>) -> Result<()> {
        let mut is_whole = true;
        let blobs = Vec::from_iter(message.blobs().iter().map(|blob| {
            Bytes::new(blob.bytes().unwrap_or_else(|error| {
                tracing::warn!("a blob from {:?} is recorded as empty: {error}", label.from);
                is_whole = false;
                &[]
            }))
        }));
        self.incomplete += u64::from(!is_whole);
        self.wrapped.clear();
        let (label, payload) = (Cow::Borrowed(label), Bytes::new(message.payload()));
        Ok(ciborium::into_writer(&Wrapped { label, payload, blobs }, &mut self.wrapped)?)
    }

    /// The id of the schema that describes a type, which is written the first time.
    fn schema(&mut self, declared: &PayloadType) -> Result<Option<u16>> {
        if declared.fields().is_empty() && declared.schema().is_none() {
            return Ok(None);
        }
        if let Some(&id) = self.schemas.get(declared) {
            return Ok(Some(id));
        }
        let has_room = self.type_bytes + declared.memory_bytes() <= MOST_TYPE_BYTES;
        let Some(id) = u16::try_from(self.schemas.len() + 1).ok().filter(|_| has_room) else {
            tracing::warn!("not recorded: the description of {declared}, as there are too many");
            self.incomplete += 1;
            return Ok(None);
        };
        let Schema { name, encoding, data } = Schema::of(declared)?;
        let (header, mut header_bytes) =
            (SchemaHeader { id, name, encoding }, Cursor::new(Vec::new()));
        header.write_le(&mut header_bytes)?;
        let parts = [header_bytes.get_ref(), &u32::try_from(data.len())?.to_le_bytes()[..], &data];
        write_checksum(&mut self.mcap, Checksum::of(op::SCHEMA, &parts))?;
        self.mcap.add_schema_with_id(id, &header.name, &header.encoding, &data).map_err(cause)?;
        self.schemas.insert(declared.clone(), id);
        self.type_bytes += declared.memory_bytes();
        Ok(Some(id))
    }

    fn channel(
        &mut self,
        key: (usize, Option<Label>),
        declared: Option<&PayloadType>,
    ) -> Result<u16> {
        if let Some(&id) = self.channels.get(&key) {
            return Ok(id);
        }
        let (encoding, metadata) =
            key.1.clone().map_or(Content::Wrapped, Content::Plain).describe()?;
        let schema_id = key.1.as_ref().and_then(|label| label.schema).unwrap_or(0);
        let encoding = declared.filter(|_| schema_id != 0).map_or(encoding, message_encoding);
        let (id, topic) = (u16::try_from(self.channels.len() + 1)?, self.topics.name(key.0).into());
        let channel = Channel { id, schema_id, topic, message_encoding: encoding.into(), metadata };
        let mut content = Cursor::new(Vec::new());
        channel.write_le(&mut content)?;
        write_checksum(&mut self.mcap, Checksum::of(op::CHANNEL, &[content.get_ref()]))?;
        (self.mcap.add_channel_with_id(id, schema_id, &channel.topic, encoding, &channel.metadata))
            .map_err(cause)?;
        self.channels.insert(key, id);
        Ok(id)
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.mcap.flush().map_err(cause)
    }

    /// Ends the file, and waits until the disk has it.
    pub(super) fn finish(mut self) -> Result<()> {
        self.mcap.finish().map_err(cause)?;
        let buffered = self.mcap.into_inner().file;
        let Stoppable(file) = buffered.into_inner().map_err(|error| error.into_error())?;
        Ok(if file.metadata()?.is_file() { file.sync_all() } else { Ok(()) }?)
    }
}

fn write_checksum(mcap: &mut mcap::Writer<Sink>, checksum: Checksum) -> Result<()> {
    mcap.write_private_record(CHECKSUM_OPCODE, &checksum.0, Default::default()).map_err(cause)
}

/// The crate wraps the system's error in two of its own, which speak of parsing and compression.
fn cause(error: McapError) -> anyhow::Error {
    match error {
        McapError::Io(error) => error.into(),
        McapError::Parse(error) => match error.root_cause() {
            binrw::Error::Io(error) => io::Error::new(error.kind(), error.to_string()).into(),
            other => anyhow::anyhow!("{other}"),
        },
        other => other.into(),
    }
}

/// A file or a pipe. After a failure it takes nothing more, so that the file ends at the cut.
struct Sink {
    file: BufWriter<Stoppable<File>>,
    position: u64,
    has_failed: bool,
}

impl Sink {
    fn guard(
        &mut self,
        act: impl FnOnce(&mut BufWriter<Stoppable<File>>) -> io::Result<()>,
    ) -> io::Result<()> {
        let done =
            if self.has_failed { Err(io::ErrorKind::Other.into()) } else { act(&mut self.file) };
        done.inspect_err(|_| self.has_failed = true)
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.guard(|file| file.write_all(bytes))?;
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.guard(Write::flush)
    }
}

impl Seek for Sink {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        (to == SeekFrom::Current(0))
            .then_some(self.position)
            .ok_or(io::ErrorKind::NotSeekable.into())
    }
}
