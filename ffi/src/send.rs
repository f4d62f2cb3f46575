//! The sending half.

use std::ffi::c_void;
use std::mem::{MaybeUninit, transmute};
use std::ptr::{NonNull, null};

use nearwire::{Action, Blob, Outbox, Reference, Sender, Sent, Slot};

use crate::action::ActionArgument;
use crate::argument::{Text, given, invalid, known, offer, timeout};
use crate::outgoing::{Outgoing, guard_options, nw_priority, nw_send_options};
use crate::reference::{TargetArgument, nw_target};
use crate::status::nw_status::{NW_DROPPED, NW_FORKED, NW_MISUSE};
use crate::status::{Failure, Outcome, counts, guard, nw_status};
use crate::worker::nw_worker;

pub(crate) struct Sending {
    /// It borrows the outbox.
    reserved: Option<Slot<'static>>,
    outbox: NonNull<Outbox>,
    /// The receiver of the batch that has begun.
    batched: Option<Reference>,
    /// For [`Outgoing::with`].
    pub(crate) spare: Vec<Blob>,
}

impl Sending {
    pub(crate) fn new(outbox: &mut Outbox) -> Self {
        Self { reserved: None, outbox: outbox.into(), batched: None, spare: Vec::new() }
    }

    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the contract gives a half to one call at a time")]
    fn of(worker: Option<&nw_worker>) -> Outcome<&mut Self> {
        // SAFETY: by the contract no other call is using this half, and each asks for it once.
        Ok(unsafe { &mut *given(worker, "worker")?.sending.get() })
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        self.reserved = None;
        if let Some(receiver) = self.batched.take() {
            // SAFETY: the worker keeps it alive, and has dropped all that borrowed it.
            let _ = announce(unsafe { self.outbox.as_mut() }, &receiver);
        }
    }
}

/// For a function of the sending half. It fails while a reservation or a reply borrows the outbox.
#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "the contract gives a half to one call at a time")]
pub(crate) fn parts<'o>(worker: Option<&nw_worker>) -> Outcome<(&'o mut Outbox, &mut Sending)> {
    let sending = Sending::of(worker)?;
    if sending.reserved.is_some() {
        return Err(Failure::new(
            NW_MISUSE,
            "the worker has a reservation: commit or cancel it first",
        ));
    }
    // SAFETY: by the contract no other call is using this half.
    if unsafe { &(*given(worker, "worker")?.reply.get()).message }.is_some() {
        return Err(Failure::new(NW_MISUSE, "the worker has lent a reply: release it first"));
    }
    // SAFETY: the worker keeps it alive, and nothing borrows it.
    Ok((unsafe { sending.outbox.as_mut() }, sending))
}

#[inline(always)]
pub(crate) fn outbox(worker: Option<&nw_worker>) -> Outcome<&mut Outbox> {
    parts(worker).map(|(outbox, _)| outbox)
}

#[inline(always)]
fn sender<'o, 't>(
    outbox: &'o mut Outbox,
    to: impl TargetArgument<'t>,
    message: &Outgoing<'_>,
    batched: &Option<Reference>,
) -> Outcome<Sender<'o>> {
    let sender = outbox.to(to.target()?)?.when_full(message.when_full);
    let is_batch = batched.as_ref().is_some_and(|batched| {
        std::hint::cold_path();
        batched == sender.receiver()
    });
    Ok(sender.batched_if(is_batch))
}

/// Has a receiver find all that a batch has sent it.
fn announce(outbox: &mut Outbox, receiver: &Reference) -> Outcome {
    drop(outbox.to(receiver)?.batch());
    Ok(())
}

/// Leaves a message's sequence number where `nw_worker_sequence` points.
#[inline(always)]
fn note_sequence(worker: Option<&nw_worker>, sent: Sent) {
    if let Some(worker) = worker {
        worker.sequence.set(sent.sequence());
    }
}

#[inline(always)]
fn unless_dropped(sent: Sent) -> Outcome {
    match sent.is_dropped() {
        true => Err(Failure::constant(NW_DROPPED, c"the ring is full, so the message was dropped")),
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
    // SAFETY: the contract on buffers and options.
    unsafe { send(worker, to, action, (payload, payload_bytes), options) }
}

/// As `nw_send`, with handles. With no options, this is the fastest way to send a copy.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_send_action(
    worker: Option<&nw_worker>,
    to: Option<&Reference>,
    action: Option<&Action>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
) -> nw_status {
    // SAFETY: the contract on buffers and options.
    unsafe { send(worker, to, action, (payload, payload_bytes), options) }
}

/// # Safety
///
/// The contract on buffers and options.
#[inline(always)]
unsafe fn send<'a>(
    worker: Option<&nw_worker>,
    to: impl TargetArgument<'a>,
    action: impl ActionArgument<'a>,
    payload: (*const c_void, usize),
    options: *const nw_send_options<'_>,
) -> nw_status {
    guard_options(
        options,
        #[inline(always)]
        move |options| {
            let (outbox, Sending { batched, spare, .. }) = parts(worker)?;
            // SAFETY: the caller's promise.
            unsafe {
                Outgoing::with(
                    action,
                    payload,
                    options,
                    spare,
                    #[inline(always)]
                    |message| {
                        let mut sender = sender(outbox, to, &message, batched)?;
                        let sent = sender.send(message.envelope, message.payload)?;
                        note_sequence(worker, sent);
                        unless_dropped(sent)
                    },
                )
            }
        },
    )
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
    // SAFETY: the contract on options.
    unsafe { reserve(worker, to, action, payload_bytes, options, payload) }
}

/// As `nw_reserve`, with handles.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_reserve_action(
    worker: Option<&nw_worker>,
    to: Option<&Reference>,
    action: Option<&Action>,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    payload: Option<&mut *mut c_void>,
) -> nw_status {
    // SAFETY: the contract on options.
    unsafe { reserve(worker, to, action, payload_bytes, options, payload) }
}

/// # Safety
///
/// The contract on options.
#[inline(always)]
unsafe fn reserve<'a>(
    worker: Option<&nw_worker>,
    to: impl TargetArgument<'a>,
    action: impl ActionArgument<'a>,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    payload: Option<&mut *mut c_void>,
) -> nw_status {
    guard_options(
        options,
        #[inline(always)]
        move |options| {
            let (outbox, Sending { reserved, batched, spare, .. }) = parts(worker)?;
            let place = given(payload, "payload")?;
            // SAFETY: the caller's promise. A slot points into the outbox alone, which is left alone while the slot is
            // kept. There was none before, so none is leaked.
            unsafe {
                Outgoing::with(
                    action,
                    (null(), 0),
                    options,
                    spare,
                    #[inline(always)]
                    |message| {
                        let mut sender = sender(outbox, to, &message, batched)?;
                        let mut slot = sender.reserve(message.envelope, payload_bytes)?;
                        *place = slot.as_mut_ptr().cast();
                        std::ptr::write(reserved, Some(transmute::<Slot<'_>, Slot<'static>>(slot)));
                        Ok(())
                    },
                )
            }
        },
    )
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
        let sent = slot.commit();
        note_sequence(worker, sent);
        match sent.is_dropped() {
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

/// Begins a batch: until `nw_batch_end`, sends and commits to `to` do not call that receiver's
/// attention, unless a ring fills. It may not see them until then, so keep a batch short-lived.
/// Messages to others go as usual. A worker has one batch at a time.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_batch_begin(worker: Option<&nw_worker>, to: nw_target<'_>) -> nw_status {
    guard(|| {
        let (outbox, sending) = parts(worker)?;
        if sending.batched.is_some() {
            return Err(Failure::new(NW_MISUSE, "the worker has a batch: end it first"));
        }
        sending.batched = Some(outbox.to(to.get()?)?.receiver().clone());
        Ok(())
    })
}

/// Ends the batch, if there is one, and calls its receiver's attention.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_batch_end(worker: Option<&nw_worker>) -> nw_status {
    guard(|| {
        let (outbox, sending) = parts(worker)?;
        sending.batched.take().map_or(Ok(()), |receiver| announce(outbox, &receiver))
    })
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

/// Makes the ring to `to` for a priority now and at its full size, to spare the messages that work.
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

/// Lends, until the worker is closed, the place where each send and commit leaves its message's sequence number. That
/// counts the messages to one receiver at one priority, from 1, and is 0 for a dropped message. Compare it with what
/// `nw_progress` and `nw_last_progress` give as finished.
///
/// Threads: any. Only the sending half may read the place.
#[unsafe(no_mangle)]
pub extern "C" fn nw_worker_sequence(
    worker: Option<&nw_worker>,
    sequence: Option<&mut *const u64>,
) -> nw_status {
    guard(|| {
        *given(sequence, "sequence")? = given(worker, "worker")?.sequence.as_ptr();
        Ok(())
    })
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
