//! Messages and events, between their gRPC form and the runtime's.

use bytes::Bytes;
use nearwire::journal::Entry;
use nearwire::{
    Blob, Caller, Ending, Envelope, Message, Packet, PayloadType, Pool, Priority, Reference,
};
use tonic::Status;

use super::unfinished::Place;
use crate::proto::v1::{self as wire, Event, event::Kind};
use crate::types::Types;
use crate::{limits, status};

impl From<&Reference> for wire::Worker {
    fn from(worker: &Reference) -> Self {
        let address = worker.address().map(ToString::to_string).unwrap_or_default();
        Self { reference: worker.to_string(), address }
    }
}

fn check_size(
    payload_bytes: usize,
    blobs: impl ExactSizeIterator<Item = usize>,
) -> Result<(), Status> {
    limits::check("blobs in a message", blobs.len(), limits::MAX_BLOBS)?;
    let bytes = blobs.fold(payload_bytes, usize::saturating_add);
    limits::check("bytes of payload and blobs", bytes, limits::MAX_MESSAGE_BYTES)
}

impl wire::Message {
    /// Checks a client's message, and gives all of its envelope but the blobs.
    pub(super) fn envelope<'a>(
        &'a self,
        declared: Option<&'a PayloadType>,
    ) -> Result<Envelope<'a>, Status> {
        check_size(self.payload.len(), self.blobs.iter().map(Bytes::len))?;
        let number = self.priority.unwrap_or(Priority::default() as u32);
        let priority = Priority::ALL.get(number as usize).ok_or_else(|| {
            Status::invalid_argument(format!(
                "there is no priority {number}: choose 0 (first) to 3"
            ))
        })?;
        let envelope = Envelope::new(&self.action).flag(self.flag).priority(*priority);
        Ok(declared.into_iter().fold(envelope, Envelope::payload_type))
    }

    /// The type that a client's message declares, for its [envelope](Self::envelope).
    pub(super) fn declared(&self, types: &Types) -> Result<Option<PayloadType>, Status> {
        types.read_optional(self.r#type.as_ref())
    }

    /// Copies its blobs into shared memory. They are cut from one, so that no two messages can each
    /// hold a part of the budget and wait for the rest.
    pub(super) async fn share_blobs(&self, pool: &Pool) -> Result<Vec<Blob>, Status> {
        if self.blobs.is_empty() {
            return Ok(Vec::new());
        }
        let mut end = 0_usize;
        let place = |blob: &Bytes| {
            let start = end.next_multiple_of(nearwire::limits::MAX_ALIGN_BYTES);
            end = start + blob.len();
            start..end
        };
        let places: Vec<_> = self.blobs.iter().map(place).collect();
        let mut whole = pool.allocate_async(end).await.map_err(status::of)?;
        for (place, blob) in places.iter().zip(&self.blobs) {
            whole[place.clone()].copy_from_slice(blob);
        }
        let whole = whole.freeze();
        places.into_iter().map(|place| whole.slice(place).map_err(status::of)).collect()
    }

    fn copy(action: &str, flag: i64, payload: &[u8], blobs: &[Blob]) -> Result<Self, Status> {
        check_size(payload.len(), blobs.iter().map(Blob::len))?;
        let blobs = blobs.iter().map(|blob| blob.bytes().map(Bytes::copy_from_slice));
        let blobs = blobs.collect::<Result<_, _>>().map_err(status::of)?;
        let payload = Bytes::copy_from_slice(payload);
        Ok(Self { action: action.into(), flag, payload, blobs, ..Self::default() })
    }
}

pub(super) fn reply(
    Packet { action, flag, payload, blobs, payload_type, .. }: &Packet,
    types: &Types,
) -> Result<wire::Message, Status> {
    let copy = wire::Message::copy(action, *flag, payload, blobs).map_err(|cause| {
        Status::new(cause.code(), format!("left out the reply: {}", cause.message()))
    })?;
    Ok(wire::Message { r#type: payload_type.as_ref().map(|it| types.summary(it)), ..copy })
}

/// How much memory a message's event takes, but for a few fields.
pub(super) fn size_bytes(message: &Message<'_>) -> usize {
    let bytes =
        message.blobs().iter().map(Blob::len).fold(message.payload().len(), usize::saturating_add);
    // A larger message is not copied.
    if bytes > limits::MAX_MESSAGE_BYTES { 0 } else { bytes }
}

pub(super) fn received(
    message: &Message<'_>,
    place: Place,
    types: &Types,
) -> Result<Event, Status> {
    let copy =
        wire::Message::copy(message.action(), message.flag(), message.payload(), message.blobs())?;
    let (mut caller, (_, number)) = (Vec::new(), place);
    if let Some(waiting) = message.caller() {
        ciborium::into_writer(&(waiting, place), &mut caller).expect("a vector takes any bytes");
    }
    Ok(event(Kind::Message(wire::Message {
        priority: Some(message.priority() as u32),
        sender: Some(message.sender().into()),
        group: message.group().map(ToString::to_string).unwrap_or_default(),
        caller: caller.into(),
        number,
        published: message.published().unwrap_or_default(),
        history: message.is_history(),
        replaced: message.missed(),
        redelivered: message.is_redelivered(),
        sent_ns: message.sent_ns().unwrap_or_default(),
        r#type: message.payload_type().map(|declared| types.summary(declared)),
        ..copy
    })))
}

pub(super) fn entry(entry: &Entry<'_>, types: &Types) -> Result<wire::JournalEntry, Status> {
    let blobs = Vec::from_iter(entry.blobs());
    check_size(entry.payload().len(), blobs.iter().map(|blob| blob.len()))?;
    let by_name = || wire::Worker { reference: String::new(), address: entry.sender_name().into() };
    let message = wire::Message {
        action: entry.action().into(),
        flag: entry.flag(),
        payload: Bytes::copy_from_slice(entry.payload()),
        blobs: blobs.into_iter().map(Bytes::copy_from_slice).collect(),
        r#type: entry.payload_type().map(|declared| types.summary(declared)),
        sender: Some(entry.sender().as_ref().map_or_else(by_name, Into::into)),
        group: entry.group().unwrap_or_default().into(),
        sent_ns: entry.sent_ns(),
        ..wire::Message::default()
    };
    Ok(wire::JournalEntry {
        position: entry.position(),
        message: Some(message),
        number: entry.number().unwrap_or_default(),
        written_ns: entry.written_ns(),
    })
}

pub(super) fn read_caller(bytes: &[u8]) -> Result<(Caller, Place), Status> {
    ciborium::from_reader(bytes)
        .map_err(|_| Status::invalid_argument("the caller is not one that came with a call"))
}

pub(super) fn ready(worker: &Reference, handle: &[u8]) -> Event {
    event(Kind::Ready(wire::Ready {
        worker: Some(worker.into()),
        handle: Bytes::copy_from_slice(handle),
    }))
}

pub(super) fn notice(text: String, missed: u64) -> Event {
    event(Kind::Notice(wire::Notice { text, missed }))
}

pub(super) fn missed(count: u64) -> Event {
    notice(format!("missed {count} messages, because this stream fell too far behind"), count)
}

pub(super) fn ending(Ending { worker, reason, .. }: &Ending) -> Event {
    let (text, reason) = (reason.text().unwrap_or_default().into(), reason.name().into());
    event(Kind::Ending(wire::Ending { worker: Some(worker.into()), reason, text }))
}

fn event(kind: Kind) -> Event {
    Event { kind: Some(kind) }
}
