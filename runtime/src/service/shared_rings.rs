//! The shared rings of one peer, as this process maps them.
//!
//! A peer sends a shared ring's two parts, then offers the own rings that go with it, and then says that it has
//! offered them all. From then on those rings alone keep it mapped. All readers in this process use one mapping,
//! whenever they came.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use nearwire_shm::ring::shared::{SIGNAL_BYTES, View};
use nearwire_shm::{Error, ReadOnly, Segment};

use crate::control::SharedPart;

/// How many a peer may be offering at once. A sound one has one for each thread at most.
const MOST_OFFERING: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct SharedRings {
    /// By the peer's number for them. An error is why one could not be mapped.
    offering: HashMap<u64, Result<Parts, String>>,
    mapped: HashMap<u64, Weak<View>>,
}

#[derive(Debug)]
enum Parts {
    Records(ReadOnly),
    Both(Arc<View>),
}

impl SharedRings {
    /// Fails if the connection is of no further use.
    pub(super) fn add_part(
        &mut self,
        number: u64,
        part: SharedPart,
        fd: &OwnedFd,
    ) -> Result<(), &'static str> {
        let before = self.offering.remove(&number);
        if self.offering.len() == MOST_OFFERING {
            return Err("it offered too many shared rings at once");
        }
        let parts = match (self.mapped.get(&number).and_then(Weak::upgrade), part, before) {
            (Some(view), ..) => Ok(Parts::Both(view)),
            (None, SharedPart::Records { bytes }, _) => ReadOnly::open(fd.as_fd(), bytes)
                .map(Parts::Records)
                .map_err(|error| error.to_string()),
            (None, SharedPart::Signals, Some(Ok(Parts::Records(records)))) => {
                open_view(records, fd).map(Parts::Both).map_err(|error| error.to_string())
            }
            (None, SharedPart::Signals, Some(Err(cause))) => Err(cause),
            (None, SharedPart::Signals, _) => {
                return Err("it sent the parts of a shared ring out of turn");
            }
        };
        if let Ok(Parts::Both(view)) = &parts {
            self.mapped.insert(number, Arc::downgrade(view));
        }
        self.offering.insert(number, parts);
        Ok(())
    }

    /// The ring for an own ring that is being offered, or why there is none.
    pub(super) fn view(&self, number: u64) -> Result<Arc<View>, String> {
        match self.offering.get(&number) {
            Some(Ok(Parts::Both(view))) => Ok(view.clone()),
            Some(Err(cause)) => Err(cause.clone()),
            _ => Err("it named a shared ring that it had not sent".into()),
        }
    }

    pub(super) fn end_offers(&mut self, number: u64) {
        self.offering.remove(&number);
    }

    /// Forgets those that no ring reads any more.
    pub(super) fn sweep(&mut self) {
        self.mapped.retain(|_, view| view.strong_count() > 0);
    }
}

fn open_view(records: ReadOnly, signals: &OwnedFd) -> Result<Arc<View>, Error> {
    let signals = Segment::open(signals.as_fd(), SIGNAL_BYTES)?;
    Ok(Arc::new(View::open(records, signals)?))
}
