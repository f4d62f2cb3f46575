//! The descriptions of types on a [lossy](super::lossy) link.
//!
//! A lossy message may be overwritten, and its writer never waits, so neither it nor the small ring of tokens can carry
//! a description. Those go in a third ring, at the end of the link's segment. That ring has no memory until the first
//! described type is sent, and then grows as any ring does.
//!
//! The writer commits a description before the message that names it. The reader reads descriptions only until it has
//! the one that it needs, so it never forgets a type, at the start of an epoch, that an unread message has.

use nearwire_shm::Segment;
use nearwire_shm::ring::{Kind, Reader, Writer};

use super::descriptions::{ReceivedTypes, SentTypes};
use crate::PayloadType;
use crate::types::payload_type::{KnownTypes, MAX_ENCODED_BYTES};

/// It holds the largest description, even while its reader is stopped.
pub(crate) const DESCRIPTION_RING_BYTES: usize = 512 << 10;

const _: () = assert!(3 * MAX_ENCODED_BYTES < 2 * DESCRIPTION_RING_BYTES);

#[derive(Debug)]
pub(crate) struct TypeWriter {
    /// Until the ring is laid out in it.
    segment: Option<Segment>,
    writer: Option<Box<Writer>>,
    epoch: u64,
    known: KnownTypes,
    sent: SentTypes,
    /// The fingerprint of the last type that the reader was found to have.
    recent: Option<u64>,
}

impl TypeWriter {
    pub(crate) fn new(segment: Segment) -> Self {
        let (known, sent) = Default::default();
        Self { segment: Some(segment), writer: None, epoch: 0, known, sent, recent: None }
    }

    /// Whether any description has been written.
    pub(crate) fn is_in_use(&self) -> bool {
        self.writer.is_some()
    }

    /// Sees to it that a message can name its type. Returns false if the reader must make room first.
    #[inline]
    pub(crate) fn describe(
        &mut self,
        declared: Option<&PayloadType>,
    ) -> Result<bool, nearwire_shm::Error> {
        match declared {
            Some(declared)
                if self.recent != Some(declared.fingerprint()) && declared.is_described() =>
            {
                self.send(declared)
            }
            _ => Ok(true),
        }
    }

    fn send(&mut self, declared: &PayloadType) -> Result<bool, nearwire_shm::Error> {
        if let Some(segment) = &self.segment {
            segment.allocate_first_page()?;
            self.writer = self.segment.take().map(|segment| Box::new(Writer::create(segment)));
        }
        let writer = self.writer.as_mut().expect("it has been laid out");
        while !self.known.add(declared) {
            self.known.clear();
            self.epoch += 1;
        }
        self.recent = None;
        let is_sent = self.sent.send(declared, self.epoch, writer)?.is_none();
        self.recent = is_sent.then_some(declared.fingerprint());
        Ok(is_sent)
    }
}

#[derive(Debug)]
pub(crate) struct TypeReader {
    /// Until the ring in it is opened.
    segment: Option<Segment>,
    reader: Option<Box<Reader>>,
    pub(crate) received: ReceivedTypes,
}

impl TypeReader {
    pub(crate) fn new(segment: Segment) -> Self {
        Self { segment: Some(segment), reader: None, received: ReceivedTypes::default() }
    }

    /// The type that a message names. Gives nothing if the writer has not described it, or has done so wrongly.
    pub(crate) fn find(&mut self, fingerprint: u64) -> Option<PayloadType> {
        if let Some(declared) = self.received.find(fingerprint) {
            return Some(declared);
        }
        self.read_while(|received| received.find(fingerprint).is_none())?;
        self.received.find(fingerprint)
    }

    /// Makes room for the writer, by reading the descriptions whose messages were all missed. `has_message` is asked
    /// after each part is seen, and so knows of every message that was written before that part.
    pub(crate) fn catch_up(&mut self, has_message: impl Fn() -> bool) -> Option<()> {
        self.read_while(|_| !has_message())
    }

    fn read_while(&mut self, wants_more: impl Fn(&ReceivedTypes) -> bool) -> Option<()> {
        if let Some(segment) = self.segment.take() {
            self.reader = Some(Box::new(Reader::open(segment, None).ok()?));
        }
        let reader = self.reader.as_mut()?;
        // One lap at most, or a writer that describes types for ever would keep us here.
        for _ in 0..DESCRIPTION_RING_BYTES / nearwire_shm::LINE_BYTES {
            match reader.peek().ok()? {
                Some(header) if header.kind != Kind::Description => return None,
                Some(header) if wants_more(&self.received) => {
                    self.received.take_part(header, reader.payload())?;
                    reader.release();
                }
                _ => break,
            }
        }
        Some(())
    }
}
