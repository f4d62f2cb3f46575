//! What a state client reports.

use std::ffi::{c_char, c_void};
use std::ptr::{from_ref, null, null_mut};

use bytemuck::CheckedBitPattern;
use nearwire::state::{Event, Kind};
use nearwire::{Blob, PayloadType};

use crate::argument::{Terminated, given, invalid};
use crate::payload_type::copy_value;
use crate::status::{free, guard, nw_status};

/// What a write does to its topic.
#[derive(Clone, Copy, Debug, CheckedBitPattern)]
#[repr(i32)]
pub enum nw_kind {
    /// Its value is kept, and delivered.
    NW_KIND_STATE = 0,
    /// Its value is only delivered.
    NW_KIND_EVENT = 1,
    NW_KIND_DELETE = 2,
}

impl From<nw_kind> for Kind {
    fn from(kind: nw_kind) -> Self {
        match kind {
            nw_kind::NW_KIND_STATE => Self::State,
            nw_kind::NW_KIND_EVENT => Self::Event,
            nw_kind::NW_KIND_DELETE => Self::Delete,
        }
    }
}

/// What has happened to a state client. Later versions may add more.
#[repr(i32)]
pub enum nw_event_type {
    NW_EVENT_STARTED = 0,
    /// A probe has made the round trip through a broker.
    NW_EVENT_ONLINE = 1,
    NW_EVENT_OFFLINE = 2,
    NW_EVENT_STOPPED = 3,
    /// A write. Each comes once, and those of one writer in order.
    NW_EVENT_UPDATE = 4,
    /// A topic's latest write, which was missed in its turn.
    NW_EVENT_CATCH_UP = 5,
    /// Updates were missed, because the client was too slow.
    NW_EVENT_FELL_BEHIND = 6,
    NW_EVENT_SYNC_REQUEST = 7,
    /// A snapshot follows. See `is_whole`.
    NW_EVENT_SYNC_BEGIN = 8,
    /// A write that is part of the snapshot.
    NW_EVENT_SYNC_ELEMENT = 9,
    NW_EVENT_SYNC_SUCCESS = 10,
    NW_EVENT_SYNC_ERROR = 11,
    /// A broker did not take the write with this `sequence`. See `problem`.
    NW_EVENT_REFUSED = 12,
}

/// A view of an event. A field that does not apply is zero.
#[repr(C)]
pub struct nw_event {
    pub event_type: nw_event_type,
    pub kind: nw_kind,
    /// Not null if the event holds a write.
    pub topic: *const c_char,
    pub topic_bytes: usize,
    /// The value, unless that is a blob. It has no particular alignment.
    pub payload: *const c_void,
    pub payload_bytes: usize,
    pub blob: *const Blob,
    /// Its number among its writer's writes.
    pub sequence: u64,
    pub writer: [u8; 16],
    pub broker: [u8; 16],
    pub problem: *const c_char,
    /// The library's own.
    pub internal: *mut c_void,
    /// Whether it is the topic's latest write. Applying each that is keeps a copy of the state.
    pub is_latest: bool,
    /// Whether the snapshot has every topic, so that such a copy starts afresh.
    pub is_whole: bool,
    /// The type that the writer declared, if it did.
    pub payload_type: *const PayloadType,
}

struct Holder {
    view: nw_event,
    event: Event,
    text: Terminated,
}

/// A view for the caller to free.
pub(crate) fn give(event: Event) -> *const nw_event {
    use nw_event_type::*;
    let view = nw_event {
        event_type: match event {
            Event::Started => NW_EVENT_STARTED,
            Event::Online => NW_EVENT_ONLINE,
            Event::Offline => NW_EVENT_OFFLINE,
            Event::Stopped => NW_EVENT_STOPPED,
            Event::Update(_) => NW_EVENT_UPDATE,
            Event::CatchUp(_) => NW_EVENT_CATCH_UP,
            Event::FellBehind => NW_EVENT_FELL_BEHIND,
            Event::SyncRequest => NW_EVENT_SYNC_REQUEST,
            Event::SyncBegin { .. } => NW_EVENT_SYNC_BEGIN,
            Event::SyncElement(_) => NW_EVENT_SYNC_ELEMENT,
            Event::SyncSuccess => NW_EVENT_SYNC_SUCCESS,
            Event::SyncError => NW_EVENT_SYNC_ERROR,
            Event::Refused { .. } => NW_EVENT_REFUSED,
            _ => unreachable!("C has no name for {event:?}"),
        },
        kind: nw_kind::NW_KIND_STATE,
        topic: null(),
        topic_bytes: 0,
        payload: null(),
        payload_bytes: 0,
        blob: null(),
        sequence: 0,
        writer: [0; 16],
        broker: [0; 16],
        problem: null(),
        internal: null_mut(),
        is_latest: false,
        payload_type: null(),
        is_whole: matches!(event, Event::SyncBegin { is_whole: true, .. }),
    };
    let holder = Box::into_raw(Box::new(Holder { view, event, text: Terminated::default() }));
    // SAFETY: the box is new.
    let Holder { view, event, text } = unsafe { &mut *holder };
    view.internal = holder.cast();
    if let Event::Refused { sequence, problem, .. } = event {
        (view.sequence, view.problem) = (*sequence, text.set(problem));
    } else if let Some(update) = event.update() {
        view.kind = match update.kind() {
            Kind::Event => nw_kind::NW_KIND_EVENT,
            Kind::Delete => nw_kind::NW_KIND_DELETE,
            _ => nw_kind::NW_KIND_STATE,
        };
        (view.topic, view.topic_bytes) = (text.set(update.topic()), update.topic().len());
        (view.payload, view.payload_bytes) =
            (update.payload().as_ptr().cast(), update.payload().len());
        (view.blob, view.is_latest) = (update.blob().map_or(null(), from_ref), update.is_latest());
        view.payload_type = update.payload_type().map_or(null(), from_ref);
        (view.sequence, view.writer, view.broker) =
            (update.sequence(), update.writer().0, update.broker().0);
    }
    view
}

/// Checks the type of an event's value as `nw_message_check` does, and copies one such struct into
/// the caller's buffer, whose size must be the type's. For a foreign schema that is zero.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_event_read(
    event: Option<&nw_event>,
    payload_type: Option<&PayloadType>,
    value: *mut c_void,
    value_bytes: usize,
) -> nw_status {
    guard(|| {
        // SAFETY: by the contract the view is live, and so its holder is where it was.
        let holder = unsafe { given(event, "event")?.internal.cast::<Holder>().as_ref() };
        let update = holder.and_then(|holder| holder.event.update());
        let update = update.ok_or_else(|| invalid("event", "holds no write"))?;
        let bytes = update.blob().map_or(Ok(update.payload()), Blob::bytes)?;
        // SAFETY: the contract on buffers.
        unsafe { copy_value((bytes, update.payload_type()), payload_type, value, value_bytes) }
    })
}

/// Frees an event, with all that it points to.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_event_free(event: *const nw_event) -> nw_status {
    // SAFETY: by the contract the view is live, so `give` made its box, which the caller gives up.
    free(unsafe {
        event
            .as_ref()
            .map(|view| view.internal.cast::<Holder>())
            .map(|holder| Box::from_raw(holder))
    })
}
