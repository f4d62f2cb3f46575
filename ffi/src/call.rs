//! Calls and replies.

use std::ffi::c_void;

use nearwire::{Action, Caller, Message, Reference};

use crate::action::ActionArgument;
use crate::argument::{Text, given, make, timeout};
use crate::message::{Holder, nw_message};
use crate::outgoing::{Outgoing, guard_options, nw_send_options};
use crate::reference::{TargetArgument, nw_target};
use crate::send::{outbox, parts};
use crate::status::{Outcome, free, guard, nw_status};
use crate::worker::nw_worker;

/// Sends a message and waits for its reply, which the caller releases. It fails at once with
/// `NW_ENDED` if the callee ends first. The worker's other messages stay as they are.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_call(
    worker: Option<&nw_worker>,
    to: nw_target<'_>,
    action: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    timeout_ns: i64,
    reply: Option<&mut *const nw_message>,
) -> nw_status {
    guard(|| {
        let place = given(reply, "reply")?;
        // SAFETY: the contract on buffers and options.
        let message =
            unsafe { call(worker, to, action, (payload, payload_bytes), options, timeout_ns) }?;
        *place = Holder::give_copy(&message);
        Ok(())
    })
}

/// As `nw_call`, but lends the reply where it lies, until `nw_message_release`. Until then the
/// sending half does nothing else.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_call_in_place(
    worker: Option<&nw_worker>,
    to: nw_target<'_>,
    action: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    timeout_ns: i64,
    reply: Option<&mut *const nw_message>,
) -> nw_status {
    // SAFETY: the contract on buffers and options.
    unsafe {
        call_in_place(worker, to, action, (payload, payload_bytes), options, timeout_ns, reply)
    }
}

/// As `nw_call_in_place`, with handles.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_call_in_place_action(
    worker: Option<&nw_worker>,
    to: Option<&Reference>,
    action: Option<&Action>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    timeout_ns: i64,
    reply: Option<&mut *const nw_message>,
) -> nw_status {
    // SAFETY: the contract on buffers and options.
    unsafe {
        call_in_place(worker, to, action, (payload, payload_bytes), options, timeout_ns, reply)
    }
}

/// # Safety
///
/// The contract on buffers and options.
#[inline(always)]
unsafe fn call_in_place<'a>(
    worker: Option<&nw_worker>,
    to: impl TargetArgument<'a>,
    action: impl ActionArgument<'a>,
    payload: (*const c_void, usize),
    options: *const nw_send_options<'_>,
    timeout_ns: i64,
    reply: Option<&mut *const nw_message>,
) -> nw_status {
    guard(|| {
        let place = given(reply, "reply")?;
        // SAFETY: the caller's promise.
        let message = unsafe { call(worker, to, action, payload, options, timeout_ns) }?;
        // SAFETY: the outbox was free, so the holder is empty. It is left alone while that has the message.
        *place = unsafe { Holder::lend_reply(given(worker, "worker")?.reply.get(), message) };
        Ok(())
    })
}

/// # Safety
///
/// The contract on buffers and options. The reply borrows the worker's outbox.
#[inline(always)]
unsafe fn call<'a>(
    worker: Option<&nw_worker>,
    to: impl TargetArgument<'a>,
    action: impl ActionArgument<'a>,
    payload: (*const c_void, usize),
    options: *const nw_send_options<'_>,
    timeout_ns: i64,
) -> Outcome<Message<'static>> {
    let (outbox, sending) = parts(worker)?;
    let (to, timeout) = (to.target()?, timeout(timeout_ns, "timeout_ns")?);
    // SAFETY: the caller's promise.
    unsafe {
        Outgoing::with(
            action,
            payload,
            options,
            &mut sending.spare,
            #[inline(always)]
            move |message| {
                message.refuse_when_full()?;
                Ok(outbox.call_in_place(to, message.envelope, message.payload, timeout)?)
            },
        )
    }
}

/// Answers a call.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_reply(
    worker: Option<&nw_worker>,
    caller: Option<&Caller>,
    action: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
) -> nw_status {
    // SAFETY: the contract on buffers and options.
    unsafe { reply(worker, caller, action, (payload, payload_bytes), options) }
}

/// As `nw_reply`, with a handle.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_reply_action(
    worker: Option<&nw_worker>,
    caller: Option<&Caller>,
    action: Option<&Action>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
) -> nw_status {
    // SAFETY: the contract on buffers and options.
    unsafe { reply(worker, caller, action, (payload, payload_bytes), options) }
}

/// # Safety
///
/// The contract on buffers and options.
#[inline(always)]
unsafe fn reply<'a>(
    worker: Option<&nw_worker>,
    caller: Option<&Caller>,
    action: impl ActionArgument<'a>,
    payload: (*const c_void, usize),
    options: *const nw_send_options<'_>,
) -> nw_status {
    guard_options(
        options,
        #[inline(always)]
        move |options| {
            let ((outbox, sending), caller) = (parts(worker)?, given(caller, "caller")?);
            // SAFETY: the caller's promise.
            unsafe {
                Outgoing::with(
                    action,
                    payload,
                    options,
                    &mut sending.spare,
                    #[inline(always)]
                    |message| {
                        message.refuse_when_full()?;
                        Ok(outbox.reply(caller, message.envelope, message.payload)?)
                    },
                )
            }
        },
    )
}

/// Has a call fail with `NW_REFUSED` and this text.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_refuse(
    worker: Option<&nw_worker>,
    caller: Option<&Caller>,
    problem: Text<'_>,
) -> nw_status {
    guard(|| Ok(outbox(worker)?.refuse(given(caller, "caller")?, problem.get("problem")?)?))
}

/// Keeps a message's caller, to answer later. Whoever calls this frees `clone`. An actor uses
/// `nw_context_defer` instead.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_caller_clone(
    caller: Option<&Caller>,
    clone: Option<&mut *mut Caller>,
) -> nw_status {
    guard(|| make(clone, "clone", || given(caller.cloned(), "caller")))
}

/// Frees a caller. That does not answer it.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_caller_free(caller: Option<Box<Caller>>) -> nw_status {
    free(caller)
}
