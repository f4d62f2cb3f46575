//! What a state client reports.

use std::fmt;

use super::write::{Kind, Uuid, Write, WriteView};
use crate::{Blob, PayloadType, Result, Typed};

/// One write to a topic. It is cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Update {
    pub(super) write: Write,
    pub(super) broker: Uuid,
    pub(super) is_latest: bool,
}

impl Update {
    #[inline(always)]
    pub(super) fn new(write: WriteView<'_>, broker: Uuid) -> Self {
        Self { write: write.to_write(), broker, is_latest: true }
    }

    /// The topic's name.
    #[inline]
    pub fn topic(&self) -> &[u8] {
        self.write.view().topic()
    }

    /// What it does to the topic.
    #[inline]
    pub fn kind(&self) -> Kind {
        self.write.view().kind()
    }

    /// The value, unless that is a blob.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        self.write.view().payload()
    }

    /// The value, if that is a blob.
    pub fn blob(&self) -> Option<&Blob> {
        self.write.view().blob
    }

    /// The type that the writer declared, if it did.
    #[inline]
    pub fn payload_type(&self) -> Option<&PayloadType> {
        self.write.view().payload_type
    }

    /// A copy of the value. It fails with [`Error::WrongType`](crate::Error::WrongType) unless `T`
    /// [accepts](PayloadType::accepts) the type that the writer declared.
    pub fn typed<T: Typed>(&self) -> Result<T> {
        let bytes = self.blob().map_or(Ok(self.payload()), Blob::bytes)?;
        PayloadType::of::<T>().check(self.payload_type(), bytes.len())?;
        Ok(bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()]))
    }

    /// The client that wrote it or, for a compare-and-set, the broker that was asked.
    #[inline]
    pub fn writer(&self) -> Uuid {
        self.write.view().version().writer
    }

    /// Its number among that client's writes to all topics, from 1.
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.write.view().version().sequence
    }

    /// Whether it is the topic's latest write so far. Only an event is reported if it is not.
    #[inline]
    pub fn is_latest(&self) -> bool {
        self.is_latest
    }

    /// The broker that it came through.
    pub fn broker(&self) -> Uuid {
        self.broker
    }
}

impl fmt::Debug for Update {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Update")
            .field("topic", &String::from_utf8_lossy(self.topic()))
            .field("kind", &self.kind())
            .field("value_bytes", &(self.payload().len() + self.write.view().blob_bytes()))
            .field("writer", &self.writer())
            .field("sequence", &self.sequence())
            .finish()
    }
}

/// What a [`Client`](super::Client) reports, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The client has started.
    Started,
    /// A probe has made the round trip through a broker.
    Online,
    /// No broker answers any more.
    Offline,
    /// The client has stopped.
    Stopped,
    /// A write. Each comes once, and those of one writer in order. One that has lost to a later write
    /// to its topic is left out, unless it is an event.
    Update(Update),
    /// A topic's latest write, which was missed in its turn and has been learned from another broker.
    CatchUp(Update),
    /// A broker gave up on the client for being too slow, so updates were missed.
    FellBehind,
    /// A snapshot has been asked for. It comes again for each retry.
    SyncRequest,
    /// The snapshot follows. Updates wait until it has ended.
    SyncBegin {
        /// Whether it has every topic with a value, so that a copy of the state starts afresh. If not,
        /// it has what has changed since the client last knew. Both have the deletions since then.
        is_whole: bool,
    },
    /// One topic of the snapshot.
    SyncElement(Update),
    /// The snapshot is complete.
    SyncSuccess,
    /// The retries are used up, or the client was stopped.
    SyncError,
    /// A broker did not take a write that was dispatched, because it is at a limit or its store has failed.
    Refused {
        /// The write's sequence number.
        sequence: u64,
        /// Why.
        problem: String,
    },
}

impl Event {
    /// The write, if it has one. Applying each that [is the latest](Update::is_latest) keeps a copy of
    /// the state.
    #[inline]
    pub fn update(&self) -> Option<&Update> {
        match self {
            Self::Update(update) | Self::CatchUp(update) | Self::SyncElement(update) => {
                Some(update)
            }
            _ => None,
        }
    }
}
