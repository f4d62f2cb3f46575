//! The typed address of a receiver, and the error of a send to one.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::cell::{Info, Task};
use crate::{Domain, Error, Reference, Result};

/// Where messages of type `M` go: an actor or a plain worker, in this process or another.
///
/// An address is cheap to clone, and may itself travel in a message.
pub struct Addr<M> {
    pub(crate) destination: Destination,
    message: PhantomData<fn(M)>,
}

#[derive(Clone)]
pub(crate) enum Destination {
    /// An actor that was spawned in this process.
    Cell(Arc<dyn Task>),
    Reference(Reference),
    Name(Arc<CachedName>),
}

pub(crate) struct CachedName {
    text: Box<str>,
    /// The worker that holds the name, from the first look-up until that worker's end is reported.
    holder: Mutex<Option<Reference>>,
}

impl<M> Addr<M> {
    pub(crate) fn from_destination(destination: Destination) -> Self {
        Self { destination, message: PhantomData }
    }

    /// Whoever holds `worker` or `worker@domain`. The name is looked up at first use, and again after
    /// the holder's end has been reported.
    pub fn named(name: &str) -> Self {
        let name = CachedName { text: name.into(), holder: Mutex::new(None) };
        Self::from_destination(Destination::Name(Arc::new(name)))
    }

    /// The incarnation, unless this is a name.
    pub fn reference(&self) -> Option<&Reference> {
        match &self.destination {
            Destination::Cell(cell) => Some(&cell.header().reference),
            Destination::Reference(reference) => Some(reference),
            Destination::Name(_) => None,
        }
    }

    /// What the actor is doing, if this address came from spawning the actor. See also
    /// [`System::info`](super::System::info).
    pub fn info(&self) -> Option<Info> {
        match &self.destination {
            Destination::Cell(cell) => Some(cell.info()),
            _ => None,
        }
    }
}

impl CachedName {
    fn resolve(&self, domain: &Domain) -> Result<Reference> {
        let mut cached = self.holder.lock();
        if let Some(holder) = &*cached {
            return Ok(holder.clone());
        }
        let holder = domain.find(&*self.text)?;
        *cached = Some(holder.clone());
        Ok(holder)
    }
}

impl Destination {
    pub(crate) fn resolve(&self, domain: &Domain) -> Result<Reference> {
        match self {
            Self::Cell(cell) => Ok(cell.header().reference.clone()),
            Self::Reference(reference) => Ok(reference.clone()),
            Self::Name(name) => name.resolve(domain),
        }
    }

    /// A destination that reaches only `holder`, which this one has just resolved to, and no successor.
    pub(crate) fn pinned(&self, holder: &Reference) -> Self {
        if let Self::Name(_) = self { Self::Reference(holder.clone()) } else { self.clone() }
    }

    /// Has a name lead to the successor of a holder that has ended.
    pub(crate) fn forget(&self, ended: &Reference) {
        if let Self::Name(name) = self {
            name.holder.lock().take_if(|holder| holder == ended);
        }
    }
}

/// Lets an actor be monitored, linked or asked to exit, and lets plain workers send to the actor.
impl<'a, M> From<&'a Addr<M>> for crate::Target<'a> {
    fn from(addr: &'a Addr<M>) -> Self {
        match &addr.destination {
            Destination::Cell(cell) => (&cell.header().reference).into(),
            Destination::Reference(reference) => reference.into(),
            Destination::Name(name) => (&*name.text).into(),
        }
    }
}

/// The type is not checked: a message of another type is refused by the receiver.
impl<M> From<Reference> for Addr<M> {
    fn from(reference: Reference) -> Self {
        Self::from_destination(Destination::Reference(reference))
    }
}

impl<M> Clone for Addr<M> {
    fn clone(&self) -> Self {
        Self::from_destination(self.destination.clone())
    }
}

/// The name, or the reference.
impl<M> fmt::Display for Addr<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.destination {
            Destination::Cell(cell) => cell.header().reference.fmt(f),
            Destination::Reference(reference) => reference.fmt(f),
            Destination::Name(name) => name.text.fmt(f),
        }
    }
}

impl<M> fmt::Debug for Addr<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

impl<M> Serialize for Addr<M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, M> Deserialize<'de> for Addr<M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Ok(text.parse::<Reference>().map_or_else(|_| Self::named(&text), Self::from))
    }
}

/// A send that failed, with its message given back.
#[non_exhaustive]
pub struct SendError<M> {
    /// What was not sent.
    pub message: M,
    /// Why the send failed.
    pub error: Error,
}

impl<M> From<SendError<M>> for Error {
    fn from(failed: SendError<M>) -> Self {
        failed.error
    }
}

/// Lets `?` work in a handler, whether or not the message can be shared between threads.
impl<M> From<SendError<M>> for Box<dyn std::error::Error + Send + Sync> {
    fn from(failed: SendError<M>) -> Self {
        failed.error.into()
    }
}

impl<M> From<SendError<M>> for Box<dyn std::error::Error> {
    fn from(failed: SendError<M>) -> Self {
        failed.error.into()
    }
}

impl<M> fmt::Display for SendError<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<M> fmt::Debug for SendError<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}
