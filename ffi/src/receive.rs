//! The receiving half.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::time::Duration;

use nearwire::{Error, Inbox, Message, Receipt};
use nix::time::ClockId;

use crate::argument::{NW_FOREVER, given, invalid, timeout};
use crate::ending::{EndingView, nw_ending};
use crate::message::{Holder, nw_message};
use crate::status::nw_status::{NW_MISUSE, NW_NOTICE, NW_SYSTEM, NW_TIMED_OUT};
use crate::status::{Failure, Outcome, free, guard, nw_status};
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
        if unsafe { &*self.holder.get() }.message_in_ring().is_some() {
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
        let (holder, mut view) = (receiving.holder.get(), std::ptr::null());
        match timeout_ns {
            0 => look(receiving, &mut view),
            _ => wait(receiving, timeout(timeout_ns, "timeout_ns")?, &mut view),
        }?;
        // SAFETY: by the contract no other call is using this half, and the callback returns. The holder points to the
        // first message only while that is here.
        unsafe {
            let mut first = (*holder).message.take();
            (*holder).of_batch = first.as_mut().map(NonNull::from);
            handle(data, view);
            (*holder).of_batch = None;
            if let Some(first) = first {
                first.release();
            }
        }
        let handled = receiving.inbox()?.drain(
            rest,
            #[inline(always)]
            |message, is_like_last| {
                // SAFETY: likewise, and the holder has no message any more.
                unsafe {
                    Holder::lend_for_call(holder, message, is_like_last, |view| handle(data, view))
                }
            },
        );
        *count.unwrap_or(&mut 0) = 1 + handled;
        Ok(())
    })
}

/// Counts a message that `nw_message_hold` has kept as finished. Receipts may come in any order: the
/// sender's count goes up to the oldest message that is still held. Like a receive, this fails while
/// the worker has lent a message. The receipt stays the caller's.
///
/// Threads: the receiving half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_finish(worker: Option<&nw_worker>, receipt: Option<&Receipt>) -> nw_status {
    guard(|| Ok(Receiving::of(worker)?.inbox()?.finish(given(receipt, "receipt")?)?))
}

/// For a member of a queue that is about to end: says that no work has begun on a held message, nor on
/// those that its publisher sent after it at that priority. The end then does not count against them.
///
/// Threads: the receiving half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_note_not_begun(
    worker: Option<&nw_worker>,
    receipt: Option<&Receipt>,
) -> nw_status {
    guard(|| Ok(Receiving::of(worker)?.inbox()?.note_not_begun(given(receipt, "receipt")?)?))
}

/// Frees a receipt. That does not finish its message.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_receipt_free(receipt: Option<Box<Receipt>>) -> nw_status {
    free(receipt)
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
