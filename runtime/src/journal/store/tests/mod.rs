//! Tests of the store, and what they share.

mod damage;
mod folders;
mod limits;
mod simulation;

use std::sync::Arc;

use super::simulated_disk::SimulatedDisk;
use super::{Decoder, Files, Gap, NewMessage, Next, Retention, Scan, Source, Store, StoreError};
use crate::PayloadType;

/// That of every publication here.
const PRIORITY: u8 = 2;

const SECOND_NS: u64 = 1_000_000_000;

/// A message as a reader gets it, which owns its parts.
#[derive(Clone, Debug, Default, PartialEq)]
struct Message {
    position: u64,
    appended_ns: u64,
    sender: String,
    group: Option<String>,
    declared: Option<PayloadType>,
    number: u64,
    sent_ns: u64,
    flag: i64,
    action: String,
    payload: Vec<u8>,
    blobs: Vec<Vec<u8>>,
}

impl Message {
    fn numbered(number: u64, payload_bytes: usize) -> Self {
        Self { number, payload: vec![7; payload_bytes], ..Self::default() }
    }

    fn append_to(&self, store: &mut Store, writer: Option<&str>) -> u64 {
        let Self { number, sent_ns, flag, ref action, ref payload, .. } = *self;
        let source = Source {
            sender: &self.sender,
            group: self.group.as_deref(),
            priority: if self.group.is_some() { PRIORITY } else { 0 },
            writer,
            declared: self.declared.as_ref(),
        };
        let blobs: Vec<&[u8]> = self.blobs.iter().map(Vec::as_slice).collect();
        store.append(&source, &NewMessage { number, sent_ns, flag, action, payload, blobs: &blobs })
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Item {
    Message(Box<Message>),
    Gap(Gap),
}

impl Item {
    fn message(&self) -> Option<&Message> {
        match self {
            Self::Message(message) => Some(message),
            Self::Gap(_) => None,
        }
    }
}

struct Reader {
    scan: Scan,
    decoder: Decoder,
    from: u64,
    items: Vec<Item>,
}

impl Reader {
    fn open(files: &Files, from: u64) -> Result<Self, StoreError> {
        Ok(Self { scan: files.open_at(from)?, decoder: Decoder::new(), from, items: Vec::new() })
    }

    /// The position of its next item. The scan's first frame may begin before `from`.
    fn position(&self) -> u64 {
        self.scan.position().max(self.from)
    }

    /// Adds one chunk to the items, and gives whether there was one.
    fn read(&mut self, most_bytes: usize) -> Result<bool, Box<dyn std::error::Error>> {
        let mut chunk = self.decoder.take_spare();
        let has_read = self.scan.read(most_bytes, &mut chunk)?;
        self.decoder.feed(chunk);
        loop {
            match self.decoder.advance()? {
                Next::Empty => return Ok(has_read),
                Next::Gap(gap) => self.items.push(Item::Gap(gap)),
                Next::Message if self.decoder.message().position < self.from => {}
                Next::Message => {
                    let stored = self.decoder.message();
                    self.items.push(Item::Message(Box::new(Message {
                        position: stored.position,
                        appended_ns: stored.appended_ns,
                        sender: stored.sender.into(),
                        group: stored.group.map(Into::into),
                        declared: stored.declared.cloned(),
                        number: stored.number,
                        sent_ns: stored.sent_ns,
                        flag: stored.flag,
                        action: stored.action.into(),
                        payload: stored.payload.into(),
                        blobs: stored.blobs().map(Into::into).collect(),
                    })));
                }
            }
        }
    }
}

fn read_from(store: &Store, position: u64, most_bytes: usize) -> Vec<Item> {
    let mut reader = Reader::open(&store.files(), position).unwrap();
    while reader.read(most_bytes).unwrap() {}
    assert_eq!(reader.position(), store.files().end());
    reader.items
}

fn open(disk: &SimulatedDisk, retention: Retention, now_ns: u64) -> Result<Store, StoreError> {
    Store::open_on(Arc::new(disk.clone()), retention, retention.segment_bytes(), now_ns)
}

fn commit(store: &mut Store, now_ns: u64) {
    store.write(now_ns).unwrap();
    store.sync().unwrap();
    store.tend(now_ns).unwrap();
}
