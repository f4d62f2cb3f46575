//! Calls and replies.

use std::ffi::c_void;

use nearwire::Caller;

use crate::argument::{Text, given, make, timeout};
use crate::message::{Holder, nw_message};
use crate::outgoing::{Outgoing, nw_send_options};
use crate::reference::nw_target;
use crate::send::{outbox, parts};
use crate::status::{free, guard, nw_status};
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
        let ((outbox, spare), place) = (parts(worker)?, given(reply, "reply")?);
        let (to, timeout) = (to.get()?, timeout(timeout_ns, "timeout_ns")?);
        let call =
            |message: Outgoing<'_>| outbox.call(to, message.envelope, message.payload, timeout);
        // SAFETY: the contract on buffers and options.
        *place = Holder::give(unsafe {
            Outgoing::with(action, (payload, payload_bytes), options, spare, call)
        }?);
        Ok(())
    })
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
    guard(|| {
        let ((outbox, spare), caller) = (parts(worker)?, given(caller, "caller")?);
        let reply = |message: Outgoing<'_>| outbox.reply(caller, message.envelope, message.payload);
        // SAFETY: the contract on buffers and options.
        unsafe { Outgoing::with(action, (payload, payload_bytes), options, spare, reply) }
    })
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
