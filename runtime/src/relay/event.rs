//! What the bridge is told, and how that reaches it.

use std::sync::Arc;

use super::{Intake, Opening, ProcessKey, Signal};
use crate::recv::forwarding::FlowEvent;
use crate::service::{self, Endpoint};
use crate::{Error, Reference};

/// Something for the bridge to see to. A `host` is the number that a [`StandIn`](super::StandIn) was started with.
#[derive(Debug)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Event {
    /// A flow to another host is read from now on.
    Opened(Box<Opening>),
    /// A flow has a message, which stays its next until it is [passed on](Intake::pass_on). One that `is_control` is
    /// from one actor system to another, and so may speak of a change in the rendezvous.
    Message { flow: u64, is_control: bool },
    /// A flow has been read to its end, or is broken. For a lossy flow, `missed` counts the messages that were lost at
    /// its end.
    Ended { flow: u64, missed: u64 },

    /// The feed of a flow from another host has room, or has ended.
    FeedReady { host: u64, flow: u64 },
    /// The receiver of a flow from another host has moved.
    FeedMoved { host: u64, flow: u64, to: Reference },

    /// A signal about a worker, from a process here to one elsewhere.
    Signal { from: ProcessKey, to: ProcessKey, worker: u64, signal: Signal },
    /// A process here has died, as the bridge itself or else a stand-in has found.
    Died { process: ProcessKey, stand_in: Option<ProcessKey> },
    /// A process here waits for an [answer](super::Relay::answer_sync) once other hosts have all its changes.
    Sync { process: ProcessKey, ticket: u64 },
    /// Answers [`StandIn::catch_up`](super::StandIn::catch_up).
    CaughtUp { host: u64, ticket: u64 },
    /// A process here asks for the [report](super::StandIn::report) of one elsewhere.
    Inspect { asker: ProcessKey, process: ProcessKey },
    /// A process here asks one elsewhere to [measure delays](super::Relay::measure_delays).
    MeasureDelays { process: ProcessKey },
    /// A process here has sent its report, which is unchecked and has yet to be [redacted](super::redact_report).
    Report { process: ProcessKey, bytes: Vec<u8> },
    /// Something to log.
    Notice(Error),
}

impl Intake {
    /// The next event. An event that is not a message comes before the messages that were sent after that event.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        if let Some(event) = self.next_flow_event() {
            return Some(convert(event));
        }
        let has_message = match self.find_message() {
            Ok(has_message) => has_message,
            Err(notice) => return Some(Event::Notice(notice)),
        };
        // Looking for a message may have brought other events, which come first.
        if let Some(event) = self.next_flow_event() {
            return Some(convert(event));
        }
        let (flow, is_control) = has_message.then(|| self.found_flow())?;
        Some(Event::Message { flow, is_control })
    }
}

fn convert(event: FlowEvent) -> Event {
    match event {
        FlowEvent::Opened(opening) => Event::Opened(opening),
        FlowEvent::Ended { ring, missed } => Event::Ended { flow: ring, missed },
        FlowEvent::Note(note) => *note.downcast().expect("only `ToBridge` posts notes"),
    }
}

/// The way to the bridge's intake, for any thread.
#[derive(Clone, Debug)]
pub(super) struct ToBridge(pub(super) Arc<Endpoint>);

impl ToBridge {
    pub(super) fn post(&self, event: Event) {
        self.0.post(service::Event::Note(Box::new(event)));
    }
}
