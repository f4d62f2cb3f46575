//! A message that C has described, for any way of sending it.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use bytemuck::CheckedBitPattern;
use nearwire::limits::MAX_BLOBS;
use nearwire::{Blob, Envelope, Packet, PayloadType, Priority, WhenFull};

use crate::action::ActionArgument;
use crate::argument::{self, Text, array, invalid, known, timeout};
use crate::status::{Failure, Outcome, guard, nw_status};

/// Which messages a receiver takes first. Order holds per sender, receiver and priority.
#[derive(Clone, Copy, Debug, CheckedBitPattern)]
#[repr(i32)]
pub enum nw_priority {
    NW_PRIORITY_URGENT = -2,
    NW_PRIORITY_HIGH = -1,
    NW_PRIORITY_NORMAL = 0,
    NW_PRIORITY_LOW = 1,
}

impl From<nw_priority> for Priority {
    #[inline]
    fn from(priority: nw_priority) -> Self {
        match priority {
            nw_priority::NW_PRIORITY_URGENT => Self::Urgent,
            nw_priority::NW_PRIORITY_HIGH => Self::High,
            nw_priority::NW_PRIORITY_NORMAL => Self::Normal,
            nw_priority::NW_PRIORITY_LOW => Self::Low,
        }
    }
}

impl From<Priority> for nw_priority {
    #[inline]
    fn from(priority: Priority) -> Self {
        match priority {
            Priority::Urgent => Self::NW_PRIORITY_URGENT,
            Priority::High => Self::NW_PRIORITY_HIGH,
            Priority::Normal => Self::NW_PRIORITY_NORMAL,
            Priority::Low => Self::NW_PRIORITY_LOW,
        }
    }
}

/// What happens when a ring is full, or the blob budget is used up.
#[derive(Clone, Copy, Debug, CheckedBitPattern)]
#[repr(i32)]
pub enum nw_when_full {
    /// Wait for room, for the receiver's end, or for `timeout_ns` unless that is zero.
    NW_WHEN_FULL_WAIT = 0,
    /// Fail at once.
    NW_WHEN_FULL_FAIL = 1,
    /// Drop the message, and count it.
    NW_WHEN_FULL_DROP = 2,
}

#[inline(always)]
pub(crate) fn when_full(choice: MaybeUninit<nw_when_full>, timeout_ns: i64) -> Outcome<WhenFull> {
    match (known(choice)?, timeout_ns) {
        (nw_when_full::NW_WHEN_FULL_WAIT, 0) => Ok(WhenFull::Wait),
        (nw_when_full::NW_WHEN_FULL_WAIT, _) => {
            timeout(timeout_ns, "timeout_ns").map(WhenFull::Timeout)
        }
        (nw_when_full::NW_WHEN_FULL_FAIL, 0) => Ok(WhenFull::Fail),
        (nw_when_full::NW_WHEN_FULL_DROP, 0) => Ok(WhenFull::Drop),
        _ => Err(invalid("timeout_ns", "goes only with NW_WHEN_FULL_WAIT")),
    }
}

/// Options of one message.
#[repr(C)]
pub struct nw_send_options<'a> {
    pub struct_size: usize,
    /// An integer that means whatever the two sides agree.
    pub flag: i64,
    /// Declares the payload's type, for the receiver to check.
    pub payload_type: Option<&'a PayloadType>,
    /// These are lent to the receiver with no copy. The caller keeps its own handles.
    pub blobs: *const Option<&'a Blob>,
    pub blob_count: usize,
    pub priority: MaybeUninit<nw_priority>,
    /// This and the next are for a worker's sends and reservations. Other calls refuse them.
    pub when_full: MaybeUninit<nw_when_full>,
    pub timeout_ns: i64,
}

pub(crate) struct Outgoing<'a> {
    pub(crate) envelope: Envelope<'a>,
    pub(crate) payload: &'a [u8],
    pub(crate) priority: Priority,
    pub(crate) when_full: WhenFull,
}

impl<'a> Outgoing<'a> {
    /// Several blobs are gathered in `spare`, but only if it succeeds.
    ///
    /// # Safety
    ///
    /// The contract on buffers and options.
    #[inline(always)]
    unsafe fn read(
        envelope: Envelope<'a>,
        (payload, payload_bytes): (*const c_void, usize),
        options: *const nw_send_options<'a>,
        spare: &'a mut Vec<Blob>,
    ) -> Outcome<Self> {
        // SAFETY: the caller's promise.
        let payload = unsafe { array(payload.cast(), payload_bytes, "payload") }?;
        if options.is_null() {
            return Ok(Self {
                envelope,
                payload,
                priority: Priority::Normal,
                when_full: WhenFull::Wait,
            });
        }
        // SAFETY: likewise.
        let options = unsafe { argument::options(options) }?;
        let priority = known(options.priority)?.into();
        let when_full = when_full(options.when_full, options.timeout_ns)?;
        // SAFETY: likewise.
        let blobs = match unsafe { array(options.blobs, options.blob_count, "blobs") }? {
            [] => &[],
            [Some(blob)] => std::slice::from_ref(*blob),
            several => gather(several, spare)?,
        };
        let plain = envelope.flag(options.flag).priority(priority).blobs(blobs);
        let envelope = options.payload_type.map_or(plain, |declared| plain.payload_type(declared));
        Ok(Self { envelope, payload, priority, when_full })
    }

    /// Checks what C has described, and gives it to `send`.
    ///
    /// # Safety
    ///
    /// The contract on buffers and options.
    #[inline(always)]
    pub(crate) unsafe fn with<T>(
        action: impl ActionArgument<'a>,
        payload: (*const c_void, usize),
        options: *const nw_send_options<'_>,
        spare: &mut Vec<Blob>,
        send: impl FnOnce(Outgoing<'_>) -> Outcome<T>,
    ) -> Outcome<T> {
        // SAFETY: the caller's promise.
        let outcome = send(unsafe { Outgoing::read(action.envelope()?, payload, options, spare) }?);
        if !options.is_null() {
            spare.clear();
        }
        outcome
    }

    /// For a call that has its own rule for a full ring.
    #[inline(always)]
    pub(crate) fn refuse_when_full(&self) -> Outcome {
        match self.when_full {
            WhenFull::Wait => Ok(()),
            _ => Err(invalid("when_full", "is only for nw_send and nw_reserve, as is timeout_ns")),
        }
    }
}

/// As [`guard`], for a function that takes the options of a message. `work` is compiled twice, so that with no
/// options it has nothing to read and needs few registers.
#[inline(always)]
pub(crate) fn guard_options<'a>(
    options: *const nw_send_options<'a>,
    work: impl FnOnce(*const nw_send_options<'a>) -> Outcome,
) -> nw_status {
    #[inline(never)]
    fn apart(work: impl FnOnce() -> Outcome) -> nw_status {
        guard(work)
    }
    if options.is_null() {
        guard(
            #[inline(always)]
            move || work(std::ptr::null()),
        )
    } else {
        apart(
            #[inline(always)]
            move || work(options),
        )
    }
}

/// A message for an actor to send.
///
/// # Safety
///
/// The contract on buffers and options.
pub(crate) unsafe fn packet(
    action: Text<'_>,
    payload: (*const c_void, usize),
    options: *const nw_send_options<'_>,
) -> Outcome<(Packet, Priority)> {
    let copy = |message: Outgoing<'_>| {
        message.refuse_when_full()?;
        Ok((message.envelope.to_packet(message.payload)?, message.priority))
    };
    // SAFETY: the caller's promise.
    unsafe { Outgoing::with(action, payload, options, &mut Vec::new(), copy) }
}

#[inline(never)]
fn gather<'a>(blobs: &[Option<&Blob>], spare: &'a mut Vec<Blob>) -> Outcome<&'a [Blob]> {
    if blobs.len() > MAX_BLOBS {
        let text =
            format_args!("{} blobs in a message are past the limit of {MAX_BLOBS}", blobs.len());
        return Err(Failure::new(nw_status::NW_TOO_LARGE, text));
    }
    if blobs.iter().any(Option::is_none) {
        return Err(invalid("blobs", "holds a null"));
    }
    spare.extend(blobs.iter().copied().flatten().cloned());
    Ok(spare)
}
