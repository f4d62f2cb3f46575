//! What the bridge's process and its stand-ins pass on to the bridge, rather than handle themselves.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::{ProcessKey, RawReport};
use crate::control::{Record, Signal};
use crate::inspect::exchange::read_report;
use crate::service::{Endpoint, Event, Layer, Peer, Process, Proxy};
use crate::types::reference::{Incarnation, ProcessId};
use crate::{Reason, Reference};

/// Identifies a feed, in the bridge's own numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FeedKey {
    /// The bridge of the sender's host.
    pub host: u64,
    /// That bridge's number for the flow.
    pub flow: u64,
}

/// News for the bridge, in order with the rings' messages.
#[derive(Debug)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Note {
    /// A signal from a process here to one elsewhere.
    Signal { from: ProcessKey, to: ProcessKey, worker: u64, signal: Signal },
    /// A process here has died, as the bridge itself or else a stand-in has found.
    Died { process: ProcessKey, stand_in: Option<ProcessKey> },
    /// A feed has room, or has ended.
    Look(FeedKey),
    /// A feed's receiver has moved.
    Moved(FeedKey, Reference),
    /// A process here waits until other hosts have all its changes.
    Sync { process: ProcessKey, ticket: u64 },
    /// Answers [`StandIn::catch_up`](super::StandIn::catch_up).
    CaughtUp { host: u64, ticket: u64 },
    /// A process here asks for the report of one elsewhere.
    Inspect { asker: ProcessKey, process: ProcessKey },
    /// A process here has sent its report.
    Report(RawReport),
}

/// The way to the bridge's inbox.
#[derive(Clone, Debug)]
pub(super) struct ToBridge(pub(super) Arc<Endpoint>);

impl ToBridge {
    pub(super) fn post(&self, note: Note) {
        self.0.post(Event::Note(Box::new(note)));
    }
}

/// The layer in the bridge's own process.
pub(super) struct OwnLayer(pub(super) ToBridge);

impl Layer for OwnLayer {
    fn take_record(
        &self,
        _: &Process,
        from: &Arc<Peer>,
        record: &Record,
        fd: Option<&Arc<OwnedFd>>,
    ) -> Result<bool, &'static str> {
        let Some(process) = from.process_id().map(ProcessId::into_bytes) else {
            return Ok(false);
        };
        self.0.post(match *record {
            Record::Sync { ticket } => Note::Sync { process, ticket },
            Record::Report { .. } => Note::Report(RawReport { process, bytes: read_report(fd) }),
            _ => return Ok(false),
        });
        Ok(true)
    }

    fn process_ended(&self, _: &Process, other: ProcessId) {
        self.0.post(Note::Died { process: other.into_bytes(), stand_in: None });
    }
}

/// The layer in each stand-in. It gives the bridge all that is meant for the workers of the other host.
pub(super) struct StandInLayer(pub(super) ToBridge);

impl Layer for StandInLayer {
    fn take_record(
        &self,
        process: &Process,
        peer: &Arc<Peer>,
        record: &Record,
        fd: Option<&Arc<OwnedFd>>,
    ) -> Result<bool, &'static str> {
        let from = peer.process_id().unwrap_or(process.id).into_bytes();
        let to = process.id.into_bytes();
        match record {
            Record::Ring(offer) if offer.receiver.is_none() => {
                return Err("it did not name the receiver of a ring to another host");
            }
            Record::Ring(offer) => {
                let segment = fd.expect("a record that needs a descriptor has one");
                process.adopt(peer, offer.clone(), segment)?;
            }
            Record::Signal { worker, signal } => {
                self.0.post(Note::Signal { from, to, worker: *worker, signal: signal.clone() });
            }
            Record::Inspect => self.0.post(Note::Inspect { asker: from, process: to }),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn inbox_for_all(&self, _: &Process) -> Option<Arc<Endpoint>> {
        Some(self.0.0.clone())
    }

    fn process_ended(&self, process: &Process, other: ProcessId) {
        let stand_in = Some(process.id.into_bytes());
        self.0.post(Note::Died { process: other.into_bytes(), stand_in });
    }

    fn worker_missing(&self, process: &Process, location: Incarnation, reason: &Reason) {
        self.0.post(Note::Signal {
            from: location.process.into_bytes(),
            to: process.id.into_bytes(),
            worker: location.worker,
            signal: Signal::Down(reason.clone()),
        });
    }
}

/// Tells the bridge what a feed's sender would be woken for.
#[derive(Debug)]
pub(super) struct FeedProxy {
    pub(super) bridge: ToBridge,
    pub(super) key: FeedKey,
}

impl Proxy for FeedProxy {
    fn wake(&self) {
        self.bridge.post(Note::Look(self.key));
    }

    fn note_move(&self, to: Reference) {
        self.bridge.post(Note::Moved(self.key, to));
    }
}
