//! The receiving half.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::time::Duration;

use nearwire::{Error, Inbox, Message};
use nix::time::ClockId;

use crate::argument::{NW_FOREVER, given, invalid, timeout};
use crate::ending::{EndingView, nw_ending};
use crate::message::{Holder, nw_message};
use crate::status::nw_status::{NW_MISUSE, NW_NOTICE, NW_SYSTEM, NW_TIMED_OUT};
use crate::status::{Failure, Outcome, guard, nw_status};
use crate::worker::nw_worker;

pub(crate) struct Receiving {
    /// Its message borrows the inbox.
    holder: UnsafeCell<Holder>,
    inbox: NonNull<Inbox>,
    ending: UnsafeCell<Option<Box<EndingView>>>,
}

impl Receiving {
    pub(crate) fn new(inbox: &mut Inbox) -> Self {
        Self { holder: Holder::new().into(), inbox: inbox.into(), ending: None.into() }
    }

    /// For a function of the receiving half.
    #[inline(always)]
    pub(crate) fn of(worker: Option<&nw_worker>) -> Outcome<&Self> {
        given(worker, "worker").map(|worker| &worker.receiving)
    }

    /// Each function asks once at most.
    #[inline(always)]
    pub(crate) fn inbox<'i>(&self) -> Outcome<&'i mut Inbox> {
        // SAFETY: by the contract no other call is using this half.
        if unsafe { &(*self.holder.get()).message }.is_some() {
            return Err(Failure::new(NW_MISUSE, "the worker has lent a message: release it first"));
        }
        // SAFETY: the worker keeps it alive, and no message borrows it.
        Ok(unsafe { &mut *self.inbox.as_ptr() })
    }

    #[inline(always)]
    fn lend(
        &self,
        received: nearwire::Result<Message<'static>>,
        place: &mut *const nw_message,
    ) -> Outcome {
        let message = received.map_err(|error| self.fail(error))?;
        // SAFETY: the inbox was free, so the holder is empty and none of its views is lent.
        *place = unsafe { Holder::lend(self.holder.get(), message) };
        Ok(())
    }

    #[cold]
    fn fail(&self, error: Error) -> Failure {
        match &error {
            Error::Ending(ending) | Error::Exited(ending) => {
                // SAFETY: no other call is using this half, and the last view was lent until now.
                unsafe { *self.ending.get() = Some(EndingView::new(ending)) };
                error.into()
            }
            _ if error.is_notice() => Failure::new(NW_NOTICE, error),
            _ => error.into(),
        }
    }
}

/// Waits for the next message, and lends it where it lies until `nw_message_release`. Until then the
/// receiving half does nothing else. A timeout of zero only looks, and works on a stopped worker.
///
/// After `NW_TIMED_OUT`, `NW_NOTICE` or `NW_ENDING`, receive again.
///
/// Threads: the receiving half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_recv(
    worker: Option<&nw_worker>,
    timeout_ns: i64,
    message: Option<&mut *const nw_message>,
) -> nw_status {
    guard(|| {
        let (receiving, place) = (Receiving::of(worker)?, given(message, "message")?);
        match timeout_ns {
            NW_FOREVER => receiving.lend(receiving.inbox()?.recv(), place),
            0 => look(receiving, place),
            _ => wait(receiving, timeout(timeout_ns, "timeout_ns")?, place),
        }
    })
}

/// Each way has a function of its own, which then needs few registers.
#[inline(never)]
fn look(receiving: &Receiving, place: &mut *const nw_message) -> Outcome {
    let received = receiving.inbox()?.try_recv().transpose();
    receiving.lend(
        received.ok_or_else(|| Failure::constant(NW_TIMED_OUT, c"no message is there"))?,
        place,
    )
}

#[inline(never)]
fn wait(receiving: &Receiving, timeout: Duration, place: &mut *const nw_message) -> Outcome {
    receiving.lend(receiving.inbox()?.recv_timeout(timeout), place)
}

/// As `nw_recv`, until a time on `CLOCK_MONOTONIC`.
///
/// Threads: the receiving half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_recv_until(
    worker: Option<&nw_worker>,
    deadline_ns: i64,
    message: Option<&mut *const nw_message>,
) -> nw_status {
    guard(|| {
        let (receiving, place) = (Receiving::of(worker)?, given(message, "message")?);
        let now = ClockId::CLOCK_MONOTONIC.now().map_err(|error| Failure::new(NW_SYSTEM, error))?;
        let remaining = timeout(deadline_ns, "deadline_ns")?.saturating_sub(Duration::from(now));
        wait(receiving, remaining, place)
    })
}

/// Takes one message of a batch, which is lent for the call. It must not release it, or use the
/// receiving half.
pub type nw_message_fn =
    Option<unsafe extern "C" fn(data: *mut c_void, message: *const nw_message)>;

/// Waits as `nw_recv` does, and then hands that message and those behind it to `handle`, up to `limit`
/// in all. This is the fastest way to take a stream. Unless `count` is null, it is set to how many
/// there were.
///
/// Threads: the receiving half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_recv_batch(
    worker: Option<&nw_worker>,
    timeout_ns: i64,
    limit: usize,
    handle: nw_message_fn,
    data: *mut c_void,
    count: Option<&mut usize>,
) -> nw_status {
    guard(|| {
        let (receiving, handle) = (Receiving::of(worker)?, given(handle, "handle")?);
        let rest = limit.checked_sub(1).ok_or_else(|| invalid("limit", "is zero"))?;
        let (holder, mut first) = (receiving.holder.get(), std::ptr::null());
        match timeout_ns {
            0 => look(receiving, &mut first),
            _ => wait(receiving, timeout(timeout_ns, "timeout_ns")?, &mut first),
        }?;
        // SAFETY: by the contract no other call is using this half.
        let _batch = unsafe { InBatch::begin(holder) };
        // SAFETY: the holder has the message for each call, and nothing else refers to it between them.
        unsafe {
            handle(data, first);
            drop((*holder).message.take());
        }
        let handled = receiving.inbox()?.drain(
            rest,
            #[inline(always)]
            |message, starts_run| {
                // SAFETY: likewise. The holder's message borrows the inbox only until it is forgotten here.
                unsafe {
                    let view = if starts_run {
                        Holder::lend(holder, message.reborrow())
                    } else {
                        Holder::lend_next(holder, message.reborrow())
                    };
                    handle(data, view);
                    std::mem::forget((*holder).message.take());
                }
            },
        );
        *count.unwrap_or(&mut 0) = 1 + handled;
        Ok(())
    })
}

/// While it lives, the holder's messages are released by their batch, and by no one else.
struct InBatch(*mut Holder);

impl InBatch {
    /// # Safety
    ///
    /// The holder outlives it, and nothing else refers to the holder now or when it is dropped.
    unsafe fn begin(holder: *mut Holder) -> Self {
        // SAFETY: the caller's promise.
        unsafe { (*holder).is_in_batch = true };
        Self(holder)
    }
}

impl Drop for InBatch {
    fn drop(&mut self) {
        // SAFETY: the promise of `begin`.
        unsafe { (*self.0).is_in_batch = false };
    }
}

/// Lends a descriptor that is readable whenever there may be something to receive. When it is, call
/// `nw_recv` with a timeout of zero until that gives `NW_TIMED_OUT`. Never read or close it.
///
/// Threads: the receiving half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_worker_descriptor(
    worker: Option<&nw_worker>,
    descriptor: Option<&mut c_int>,
) -> nw_status {
    guard(|| {
        let place = given(descriptor, "descriptor")?;
        *place = Receiving::of(worker)?.inbox()?.descriptor()?.as_raw_fd();
        Ok(())
    })
}

/// Lends what the last `NW_ENDING` or `NW_EXITED` was about, until the next receive.
///
/// Threads: the receiving half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_last_ending(
    worker: Option<&nw_worker>,
    ending: Option<&mut *const nw_ending>,
) -> nw_status {
    guard(|| {
        // SAFETY: by the contract no other call is using this half.
        let last = unsafe { &*Receiving::of(worker)?.ending.get() }.as_ref();
        *given(ending, "ending")? =
            &last.ok_or_else(|| Failure::new(NW_MISUSE, "no ending has been received"))?.view;
        Ok(())
    })
}
