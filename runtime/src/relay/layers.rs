//! The relay's implementations of `Layer` and `Proxy`, which turn socket records, deaths and wake-ups into events for
//! the bridge.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::event::{Event, ToBridge};
use crate::control::{Record, Signal};
use crate::inspect::exchange::read_report;
use crate::service::{Endpoint, Layer, Peer, Process, Proxy};
use crate::types::reference::{Incarnation, ProcessId};
use crate::{Reason, Reference};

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
            Record::Sync { ticket } => Event::Sync { process, ticket },
            Record::Report { .. } => Event::Report { process, bytes: read_report(fd) },
            _ => return Ok(false),
        });
        Ok(true)
    }

    fn process_ended(&self, _: &Process, other: ProcessId) {
        self.0.post(Event::Died { process: other.into_bytes(), stand_in: None });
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
                self.0.post(Event::Signal { from, to, worker: *worker, signal: signal.clone() });
            }
            Record::Inspect => self.0.post(Event::Inspect { asker: from, process: to }),
            Record::MeasureDelays => self.0.post(Event::MeasureDelays { process: to }),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn inbox_for_all(&self, _: &Process) -> Option<Arc<Endpoint>> {
        Some(self.0.0.clone())
    }

    fn process_ended(&self, process: &Process, other: ProcessId) {
        let stand_in = Some(process.id.into_bytes());
        self.0.post(Event::Died { process: other.into_bytes(), stand_in });
    }

    fn worker_missing(&self, process: &Process, location: Incarnation, reason: &Reason) {
        self.0.post(Event::Signal {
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
    pub(super) host: u64,
    pub(super) flow: u64,
}

impl Proxy for FeedProxy {
    fn wake(&self) {
        self.bridge.post(Event::FeedReady { host: self.host, flow: self.flow });
    }

    fn note_move(&self, to: Reference) {
        self.bridge.post(Event::FeedMoved { host: self.host, flow: self.flow, to });
    }
}
