//! The sending half.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null};

use nearwire::{Blob, Outbox, Reference, Sent, Slot};

use crate::argument::{Text, array, given, invalid, known, offer, timeout};
use crate::outgoing::{Outgoing, nw_priority, nw_send_options};
use crate::reference::nw_target;
use crate::status::nw_status::{NW_DROPPED, NW_FORKED, NW_MISUSE};
use crate::status::{Failure, Outcome, counts, guard, nw_status};
use crate::worker::nw_worker;

pub(crate) struct Sending {
    /// It borrows the outbox.
    reserved: Option<Slot<'static>>,
    outbox: NonNull<Outbox>,
    /// For [`Outgoing::read`].
    spare: Vec<Blob>,
}

impl Sending {
    pub(crate) fn new(outbox: &mut Outbox) -> Self {
        Self { reserved: None, outbox: outbox.into(), spare: Vec::new() }
    }

    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the contract gives a half to one call at a time")]
    fn of(worker: Option<&nw_worker>) -> Outcome<&mut Self> {
        // SAFETY: by the contract no other call is using this half, and each asks for it once.
        Ok(unsafe { &mut *given(worker, "worker")?.sending.get() })
    }

    #[inline(always)]
    fn parts<'o>(&mut self) -> Outcome<(&'o mut Outbox, &mut Vec<Blob>)> {
        if self.reserved.is_some() {
            return Err(Failure::new(
                NW_MISUSE,
                "the worker has a reservation: commit or cancel it first",
            ));
        }
        // SAFETY: the worker keeps it alive, and no reservation borrows it.
        Ok((unsafe { self.outbox.as_mut() }, &mut self.spare))
    }
}

/// For a function of the sending half.
#[inline(always)]
pub(crate) fn parts(worker: Option<&nw_worker>) -> Outcome<(&mut Outbox, &mut Vec<Blob>)> {
    Sending::of(worker)?.parts()
}

#[inline(always)]
pub(crate) fn outbox(worker: Option<&nw_worker>) -> Outcome<&mut Outbox> {
    parts(worker).map(|(outbox, _)| outbox)
}

#[inline(always)]
fn unless_dropped(sent: Sent) -> Outcome {
    match sent.is_dropped() {
        true => Err(Failure::new(NW_DROPPED, "the ring is full, so the message was dropped")),
        false => Ok(()),
    }
}

/// Copies a message into the ring to `to`. Once this returns, it outlives this process. `action` is
/// any text of up to 255 bytes.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_send(
    worker: Option<&nw_worker>,
    to: nw_target<'_>,
    action: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
) -> nw_status {
    guard(|| {
        let (outbox, spare) = parts(worker)?;
        // SAFETY: the contract on buffers and options.
        let message = unsafe { Outgoing::read(action, (payload, payload_bytes), options, spare) };
        let outcome = message.and_then(|message| {
            let mut sender = outbox.to(to.get()?)?.when_full(message.when_full);
            unless_dropped(sender.send(message.envelope, message.payload)?)
        });
        spare.clear();
        outcome
    })
}

/// Lends the place of a payload in the ring, to write and then `nw_commit` or `nw_cancel`. Until
/// then the sending half does nothing else. The place is aligned as any type of that size needs, up
/// to 64, and holds leftovers. A reservation that would be dropped fails with `NW_FULL`.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_reserve(
    worker: Option<&nw_worker>,
    to: nw_target<'_>,
    action: Text<'_>,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    payload: Option<&mut *mut c_void>,
) -> nw_status {
    guard(|| {
        let (sending, place) = (Sending::of(worker)?, given(payload, "payload")?);
        let (outbox, spare) = sending.parts()?;
        // SAFETY: the contract on options.
        let slot =
            unsafe { Outgoing::read(action, (null(), 0), options, spare) }.and_then(|message| {
                let mut sender = outbox.to(to.get()?)?.when_full(message.when_full);
                let slot = sender.reserve(message.envelope, payload_bytes)?;
                // SAFETY: a slot points into the outbox alone, which is left alone while it is kept.
                Ok(unsafe { std::mem::transmute::<Slot<'_>, Slot<'static>>(slot) })
            });
        spare.clear();
        *place = sending.reserved.insert(slot?).as_mut_ptr().cast();
        Ok(())
    })
}

/// Sends the first `payload_bytes` of the reservation.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_commit(worker: Option<&nw_worker>, payload_bytes: usize) -> nw_status {
    guard(|| {
        let reserved = &mut Sending::of(worker)?.reserved;
        let Some(mut slot) = reserved.take_if(|slot| payload_bytes <= slot.len()) else {
            return Err(match reserved {
                Some(_) => invalid("payload_bytes", "is more than was reserved"),
                None => Failure::new(NW_MISUSE, "the worker has no reservation"),
            });
        };
        slot.truncate(payload_bytes);
        match slot.commit().is_dropped() {
            true => Err(Failure::new(NW_FORKED, nearwire::Error::Forked)),
            false => Ok(()),
        }
    })
}

/// Ends the reservation, if there is one, and sends nothing.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_cancel(worker: Option<&nw_worker>) -> nw_status {
    guard(|| Sending::of(worker).map(|sending| sending.reserved = None))
}

/// Waits until a worker holds the name or a reference is within reach, or fails with `NW_NOT_FOUND`
/// or `NW_UNREACHABLE`. Unless `found` is null, the caller frees it.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_wait_for(
    worker: Option<&nw_worker>,
    target: nw_target<'_>,
    timeout_ns: i64,
    found: Option<&mut *mut Reference>,
) -> nw_status {
    guard(|| {
        offer(found, outbox(worker)?.wait_for(target.get()?, timeout(timeout_ns, "timeout_ns")?)?);
        Ok(())
    })
}

/// Makes the ring to `to` for a priority now, to spare the first message that work.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_prepare(
    worker: Option<&nw_worker>,
    to: nw_target<'_>,
    priority: MaybeUninit<nw_priority>,
) -> nw_status {
    guard(|| Ok(outbox(worker)?.to(to.get()?)?.prepare(known(priority)?.into())?))
}

/// How many messages of a priority were sent to `to`, which is the last one's sequence number; how
/// many of those it has finished; and how many of any priority were dropped.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_progress(
    worker: Option<&nw_worker>,
    to: nw_target<'_>,
    priority: MaybeUninit<nw_priority>,
    sent: Option<&mut u64>,
    finished: Option<&mut u64>,
    dropped: Option<&mut u64>,
) -> nw_status {
    guard(|| {
        let (sent, finished) = (given(sent, "sent")?, given(finished, "finished")?);
        let (dropped, sender) = (given(dropped, "dropped")?, outbox(worker)?.to(to.get()?)?);
        (*sent, *finished) = counts(&sender.progress(), known(priority)?.into());
        *dropped = sender.dropped();
        Ok(())
    })
}
