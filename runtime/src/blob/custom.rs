//! Backings of a user's own kind.

use std::any::Any;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::{fmt, io};

use foldhash::HashMap;
use nearwire_shm::fork::PerProcess;
use parking_lot::Mutex;

use crate::types::address::check_name;
use crate::{Backing, Error, Result};

/// What a receiver makes of a [custom backing](Backing::custom), such as device memory or an object
/// on shared storage. [`Blob::custom`](crate::Blob::custom) lends it.
///
/// It is dropped on the same thread as a [release callback](Backing::watched_blob) runs on.
pub trait Custom: Any + Send + Sync {
    /// All of the backing, if the processor can read it: what [`Blob::bytes`](crate::Blob::bytes)
    /// then gives a range of.
    fn bytes(&self) -> Option<&[u8]> {
        None
    }
}

impl fmt::Debug for dyn Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Custom")
    }
}

/// What was given to [`Backing::custom`]. It comes from a peer, so check it.
#[derive(Debug)]
pub struct CustomParts<'a> {
    pub(super) size_bytes: usize,
    pub(super) data: &'a [u8],
    pub(super) descriptors: &'a [Arc<OwnedFd>],
}

impl CustomParts<'_> {
    /// The size that the sender stated.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// The bytes that describe it.
    pub fn data(&self) -> &[u8] {
        self.data
    }

    /// The descriptors, in the sender's order.
    pub fn descriptors(&self) -> impl ExactSizeIterator<Item = BorrowedFd<'_>> {
        self.descriptors.iter().map(|fd| fd.as_fd())
    }
}

type Opener = dyn Fn(&CustomParts<'_>) -> io::Result<Box<dyn Custom>> + Send + Sync;

static OPENERS: PerProcess<Mutex<HashMap<String, Arc<Opener>>>> = PerProcess::new();

impl Backing {
    /// Says how this process opens backings of a [custom](Self::custom) kind, in place of any
    /// earlier way. `open` runs on the thread that first reads one. Forwarding needs no opener.
    pub fn register<T: Custom>(
        kind: &str,
        open: impl Fn(&CustomParts<'_>) -> io::Result<T> + Send + Sync + 'static,
    ) -> Result<()> {
        check_name("blob kind", kind)?;
        let opener: Arc<Opener> = Arc::new(move |parts| Ok(Box::new(open(parts)?)));
        let _earlier = OPENERS.get().lock().insert(kind.to_owned(), opener);
        Ok(())
    }
}

pub(super) fn open(kind: &str, parts: &CustomParts<'_>) -> Result<Box<dyn Custom>> {
    let opener = OPENERS.get().lock().get(kind).cloned();
    let opener = opener.ok_or_else(|| {
        Error::blob(format!("its kind {kind:?} is unknown here: call Backing::register"))
    })?;
    opener(parts).map_err(|error| {
        Error::blob(format!("opening its kind {kind:?} failed: {:?}", error.to_string()))
    })
}
