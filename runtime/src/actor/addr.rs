use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::cell::{Info, Task};
use crate::{Domain, Error, Reference, Result};

/// Where messages of type `M` go: an actor or a plain worker, in this process or another.
///
/// It is cheap to clone, and may itself travel in a message.
pub struct Addr<M> {
    pub(crate) addressee: Destination,
    message: PhantomData<fn(M)>,
}

#[derive(Clone)]
pub(crate) enum Destination {
    /// It was spawned here.
    Cell(Arc<dyn Task>),
    Reference(Reference),
    /// With its holder, once that has been looked up.
    Name(Arc<(Box<str>, Mutex<Option<Reference>>)>),
}

impl<M> Addr<M> {
    pub(crate) fn from_aim(addressee: Destination) -> Self {
        Self { addressee, message: PhantomData }
    }

    /// Whoever holds `worker` or `worker@domain`. It is looked up at first use, and again after the
    /// holder's end has been reported.
    pub fn named(name: &str) -> Self {
        Self::from_aim(Destination::Name(Arc::new((name.into(), Mutex::new(None)))))
    }

    /// The incarnation, unless this is a name.
    pub fn reference(&self) -> Option<&Reference> {
        match &self.addressee {
            Destination::Cell(cell) => Some(&cell.core().reference),
            Destination::Reference(reference) => Some(reference),
            Destination::Name(_) => None,
        }
    }

    /// What the actor is doing, if this came from spawning it. See also
    /// [`System::info`](super::System::info).
    pub fn info(&self) -> Option<Info> {
        match &self.addressee {
            Destination::Cell(cell) => Some(cell.info()),
            _ => None,
        }
    }
}

impl Destination {
    pub(crate) fn resolve(&self, domain: &Domain) -> Result<Reference> {
        match self {
            Self::Cell(cell) => Ok(cell.core().reference.clone()),
            Self::Reference(reference) => Ok(reference.clone()),
            Self::Name(name) => match &mut *name.1.lock() {
                Some(holder) => Ok(holder.clone()),
                holder => Ok(holder.insert(domain.find(&*name.0)?).clone()),
            },
        }
    }

    /// The same, but if it is a name, its present holder alone.
    pub(crate) fn pinned(&self, holder: &Reference) -> Self {
        if let Self::Name(_) = self { Self::Reference(holder.clone()) } else { self.clone() }
    }

    /// Has a name lead to the successor of a holder that has ended.
    pub(crate) fn forget(&self, ended: &Reference) {
        if let Self::Name(name) = self {
            name.1.lock().take_if(|holder| holder == ended);
        }
    }
}

/// So that an actor can be monitored, linked or asked to exit, and plain workers can send to it.
impl<'a, M> From<&'a Addr<M>> for crate::Target<'a> {
    fn from(addr: &'a Addr<M>) -> Self {
        match &addr.addressee {
            Destination::Cell(cell) => (&cell.core().reference).into(),
            Destination::Reference(reference) => reference.into(),
            Destination::Name(name) => (&*name.0).into(),
        }
    }
}

/// The type is not checked: a message of another is refused by the receiver.
impl<M> From<Reference> for Addr<M> {
    fn from(reference: Reference) -> Self {
        Self::from_aim(Destination::Reference(reference))
    }
}

impl<M> Clone for Addr<M> {
    fn clone(&self) -> Self {
        Self::from_aim(self.addressee.clone())
    }
}

/// The name, or the reference.
impl<M> fmt::Display for Addr<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.addressee {
            Destination::Cell(cell) => cell.core().reference.fmt(f),
            Destination::Reference(reference) => reference.fmt(f),
            Destination::Name(name) => name.0.fmt(f),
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
    /// Why.
    pub error: Error,
}

impl<M> From<SendError<M>> for Error {
    fn from(failed: SendError<M>) -> Self {
        failed.error
    }
}

/// So that `?` works in a handler, whether or not the message can be shared between threads.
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
