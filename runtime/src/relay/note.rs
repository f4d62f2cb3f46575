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

/// The way to the bridge's inbox. As a layer, it is in the bridge's own process and in each stand-in.
#[derive(Clone, Debug)]
pub(super) struct ToBridge(pub(super) Arc<Endpoint>);

impl ToBridge {
    pub(super) fn post(&self, note: Note) {
        self.0.post(Event::Note(Box::new(note)));
    }
}

impl Layer for ToBridge {
    fn take_record(
        &self,
        process: &Process,
        from: &Arc<Peer>,
        record: &Record,
        fd: Option<&Arc<OwnedFd>>,
    ) -> Result<bool, &'static str> {
        let own = process.id.into_bytes();
        let other = from.process_id().unwrap_or(process.id).into_bytes();
        let is_stand_in = process.stands_in.is_some();
        self.post(match *record {
            Record::Sync { ticket } if !from.is_local() => Note::Sync { process: other, ticket },
            Record::Report { .. } => {
                Note::Report(RawReport { process: other, bytes: read_report(fd) })
            }
            Record::Inspect if is_stand_in => Note::Inspect { asker: other, process: own },
            Record::Signal { worker, ref signal } if is_stand_in => {
                Note::Signal { from: other, to: own, worker, signal: signal.clone() }
            }
            _ => return Ok(false),
        });
        Ok(true)
    }

    fn inbox_for_all(&self, process: &Process) -> Option<Arc<Endpoint>> {
        process.stands_in.is_some().then(|| self.0.clone())
    }

    fn process_ended(&self, process: &Process, other: ProcessId) {
        let stand_in = process.stands_in.is_some().then(|| process.id.into_bytes());
        self.post(Note::Died { process: other.into_bytes(), stand_in });
    }

    fn worker_missing(&self, process: &Process, location: Incarnation, reason: &Reason) {
        if process.stands_in.is_some() {
            let (from, to) = (location.process.into_bytes(), process.id.into_bytes());
            self.post(Note::Signal {
                from,
                to,
                worker: location.worker,
                signal: Signal::Down(reason.clone()),
            });
        }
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
