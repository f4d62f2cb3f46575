//! A message of a journal, as its reader sees it.

use std::any::type_name;
use std::fmt;

use super::reader::Finished;
use super::store::Stored;
use crate::{Error, PayloadType, Reference, Result, Typed};

/// A message that a [`Reader`](super::Reader) lends. Dropping it counts it as finished, which moves the reader's
/// cursor past it, unless it is [held](Self::hold) or the thread panics.
pub struct Entry<'a> {
    pub(super) stored: Stored<'a>,
    pub(super) finished: &'a mut Finished,
}

impl Entry<'_> {
    /// Its place in the journal, from 0.
    #[inline]
    pub fn position(&self) -> u64 {
        self.stored.position
    }

    /// What it is for, in the sender's words.
    #[inline]
    pub fn action(&self) -> &str {
        self.stored.action
    }

    /// The sender's integer.
    #[inline]
    pub fn flag(&self) -> i64 {
        self.stored.flag
    }

    /// The payload. It has no alignment.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        self.stored.payload
    }

    /// The bytes of each of its blobs.
    pub fn blobs(&self) -> impl Iterator<Item = &[u8]> {
        self.stored.blobs()
    }

    /// The type that the sender declared, if it did.
    #[inline]
    pub fn payload_type(&self) -> Option<&PayloadType> {
        self.stored.declared
    }

    /// A copy of the payload as a value. It fails with [`Error::WrongType`] unless `T`
    /// [accepts](PayloadType::accepts) the type that the sender declared.
    #[inline]
    pub fn typed<T: Typed>(&self) -> Result<T> {
        let wanted = PayloadType::of::<T>();
        wanted.check(self.payload_type(), self.payload().len())?;
        let too_short =
            || Error::WrongType { wanted: wanted.clone(), found: type_name::<[u8]>().into() };
        self.payload().get(..size_of::<T>()).map(bytemuck::pod_read_unaligned).ok_or_else(too_short)
    }

    /// The address of the worker that sent it, or its printed reference if it had no name.
    pub fn sender_name(&self) -> &str {
        match self.stored.sender.rsplit_once('@') {
            Some((address, _)) if !address.starts_with('@') => address,
            _ => self.stored.sender,
        }
    }

    /// The worker that sent it, unless that ran a release with another layout.
    pub fn sender(&self) -> Option<Reference> {
        self.stored.sender.parse().ok()
    }

    /// The address of the group that it was published to, if it was.
    pub fn group(&self) -> Option<&str> {
        self.stored.group
    }

    /// Its [number](super::Appended::number) among those of its writer, or its publisher's count.
    pub fn number(&self) -> Option<u64> {
        Some(self.stored.number).filter(|&number| number > 0)
    }

    /// When it was appended or published, in nanoseconds since 1970 by its sender's clock.
    #[inline]
    pub fn sent_ns(&self) -> u64 {
        self.stored.sent_ns
    }

    /// When the journal wrote it, by the journal's clock. That never goes back from one message to the next.
    #[inline]
    pub fn written_ns(&self) -> u64 {
        self.stored.appended_ns
    }

    /// Keeps this message and the later ones unfinished, until [`Reader::finish_held`](super::Reader::finish_held).
    pub fn hold(&mut self) {
        self.finished.is_held = true;
    }
}

impl Drop for Entry<'_> {
    #[inline]
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.finished.is_held = true;
        }
        self.finished.advance_to(self.stored.position + 1);
    }
}

impl fmt::Debug for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("position", &self.position())
            .field("action", &self.action())
            .field("payload_bytes", &self.payload().len())
            .finish_non_exhaustive()
    }
}
