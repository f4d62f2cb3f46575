//! What a handler can do.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use nearwire::actor::{Context, Timer};
use nearwire::{Caller, Error, Packet, Reference, Subscription};

use crate::actor::{Callbacks, nw_actor_callbacks, nw_actor_options, outcome, spawn};
use crate::alarm::nw_severity;
use crate::argument::{Text, given, invalid, known, make, offer, timeout};
use crate::ending::{nw_reason, reason_of};
use crate::group::{nw_subscribe_options, with_options};
use crate::message::{Origin, nw_message};
use crate::outgoing::{nw_send_options, packet};
use crate::reference::nw_target;
use crate::status::{Failure, Outcome, guard, nw_status};

/// What a handler can do, lent for its call. Nothing on it blocks.
pub struct nw_context<'a, 'b> {
    pub(crate) cx: &'a mut Context<'b, Callbacks>,
    /// The caller of the message being handled, until that is answered or deferred.
    pub(crate) unanswered: Option<&'a Caller>,
}

impl<'a, 'b> nw_context<'a, 'b> {
    pub(crate) fn new(cx: &'a mut Context<'b, Callbacks>, caller: Option<&'a Caller>) -> Self {
        Self { cx, unanswered: caller }
    }

    fn answering(&mut self, caller: &Caller) -> &mut Context<'b, Callbacks> {
        self.unanswered.take_if(|unanswered| *unanswered == caller);
        self.cx
    }
}

fn cx<'c, 'b>(
    context: Option<&'c mut nw_context<'_, 'b>>,
) -> Outcome<&'c mut Context<'b, Callbacks>> {
    Ok(given(context, "context")?.cx)
}

/// Takes the outcome of `nw_context_call`, as a handler does. If `status` is not `NW_OK`, `reply` is
/// null and `nw_last_error` says why.
pub type nw_reply_fn = Option<
    unsafe extern "C" fn(
        state: *mut c_void,
        context: *mut nw_context,
        token: u64,
        status: nw_status,
        reply: *const nw_message,
    ) -> MaybeUninit<nw_status>,
>;

/// Lends the actor's own reference for the handler's call.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_reference(
    context: Option<&mut nw_context>,
    reference: Option<&mut *const Reference>,
) -> nw_status {
    guard(|| {
        *given(reference, "reference")? = cx(context)?.reference();
        Ok(())
    })
}

/// As `nw_actor_spawn`, in this actor's system. A child that `is_linked` is so before it starts.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_context_spawn(
    context: Option<&mut nw_context>,
    callbacks: *const nw_actor_callbacks,
    state: *mut c_void,
    options: *const nw_actor_options<'_>,
    is_linked: bool,
    actor: Option<&mut *mut Reference>,
) -> nw_status {
    guard(|| {
        let builder = cx(context)?.actor();
        // SAFETY: the contract on options.
        unsafe {
            spawn(
                if is_linked { builder.linked() } else { builder },
                (callbacks, state),
                options,
                actor,
            )
        }
    })
}

/// Sends a copy of a message. Past the receiver's threshold this actor is paused once the handler
/// returns, and at its limit this fails with `NW_FULL`.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_context_send(
    context: Option<&mut nw_context>,
    to: nw_target<'_>,
    action: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on buffers and options.
        let (packet, priority) = unsafe { packet(action, (payload, payload_bytes), options) }?;
        Ok(cx(context)?.send_with(&to.addr()?, packet, priority).map_err(Error::from)?)
    })
}

/// Makes a call, at normal priority, without waiting for it. `then` runs once with `token`, unless this
/// fails or the actor ends first. Other messages are handled meanwhile.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_context_call(
    context: Option<&mut nw_context>,
    to: nw_target<'_>,
    action: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    timeout_ns: i64,
    then: nw_reply_fn,
    token: u64,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on buffers and options.
        let (packet, _) = unsafe { packet(action, (payload, payload_bytes), options) }?;
        let (then, timeout) = (given(then, "then")?, timeout(timeout_ns, "timeout_ns")?);
        let take = move |actor: &mut Callbacks,
                         reply: nearwire::Result<Packet>,
                         cx: &mut Context<Callbacks>| {
            let (state, mut context) = (actor.state, nw_context::new(cx, None));
            // SAFETY: it gets what the header says.
            let mut take = |status, view| unsafe { then(state, &mut context, token, status, view) };
            outcome(|| match reply {
                Ok(reply) => {
                    actor.holder.show(reply, Origin::default(), |view| take(nw_status::NW_OK, view))
                }
                Err(error) => take(Failure::from(error).status(), std::ptr::null()),
            })
        };
        Ok(cx(context)?.call(&to.addr()?, packet, timeout, take)?)
    })
}

/// Answers the message's caller, or one that was deferred.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_context_reply(
    context: Option<&mut nw_context>,
    caller: Option<&Caller>,
    action: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on buffers and options.
        let (packet, _) = unsafe { packet(action, (payload, payload_bytes), options) }?;
        let caller = given(caller, "caller")?;
        given(context, "context")?.answering(caller).reply_to(caller, packet);
        Ok(())
    })
}

/// As `nw_refuse`.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_refuse(
    context: Option<&mut nw_context>,
    caller: Option<&Caller>,
    problem: Text<'_>,
) -> nw_status {
    guard(|| {
        let (caller, problem) = (given(caller, "caller")?, problem.get("problem")?);
        given(context, "context")?.answering(caller).refuse(caller, problem);
        Ok(())
    })
}

/// Takes the duty to answer the call being handled, later. Whoever calls this frees `caller`.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_defer(
    context: Option<&mut nw_context>,
    caller: Option<&mut *mut Caller>,
) -> nw_status {
    let none = || Failure::new(nw_status::NW_MISUSE, "no call is waiting for an answer");
    guard(|| {
        make(caller, "caller", || {
            given(context, "context")?.unanswered.take().cloned().ok_or_else(none)
        })
    })
}

/// Ends this actor once the handler returns. `text` may be null.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_stop(
    context: Option<&mut nw_context>,
    reason: MaybeUninit<nw_reason>,
    text: Text<'_>,
) -> nw_status {
    guard(|| {
        cx(context)?.stop(reason_of(reason, text)?);
        Ok(())
    })
}

/// Has this actor receive a copy of a message after a delay, or at each such period if it `repeats`.
/// Unless `timer` is null, it is set for `nw_context_cancel`.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_context_timer(
    context: Option<&mut nw_context>,
    delay_ns: i64,
    repeats: bool,
    action: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    timer: Option<&mut u64>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on buffers and options.
        let (packet, _) = unsafe { packet(action, (payload, payload_bytes), options) }?;
        let (cx, delay) = (cx(context)?, timeout(delay_ns, "delay_ns")?);
        let set = match repeats {
            true if delay.is_zero() => {
                return Err(invalid("delay_ns", "is zero, and the timer repeats"));
            }
            true => cx.every(delay, packet),
            false => cx.after(delay, packet),
        };
        *timer.unwrap_or(&mut 0) = set.into();
        Ok(())
    })
}

/// Calls a timer off. Its message is not received afterwards, even if it was due.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_cancel(context: Option<&mut nw_context>, timer: u64) -> nw_status {
    guard(|| cx(context).map(|cx| cx.cancel(Timer::from(timer))))
}

/// As `nw_monitor`, for the `notice` handler.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_monitor(
    context: Option<&mut nw_context>,
    target: nw_target<'_>,
    monitored: Option<&mut *mut Reference>,
) -> nw_status {
    guard(|| {
        offer(monitored, cx(context)?.monitor(target.get()?)?);
        Ok(())
    })
}

/// As `nw_unmonitor`.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_unmonitor(
    context: Option<&mut nw_context>,
    monitored: Option<&Reference>,
) -> nw_status {
    guard(|| {
        cx(context)?.unmonitor(given(monitored, "monitored")?);
        Ok(())
    })
}

/// As `nw_link`.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_link(
    context: Option<&mut nw_context>,
    target: nw_target<'_>,
    linked: Option<&mut *mut Reference>,
) -> nw_status {
    guard(|| {
        offer(linked, cx(context)?.link(target.get()?)?);
        Ok(())
    })
}

/// As `nw_unlink`.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_unlink(
    context: Option<&mut nw_context>,
    linked: Option<&Reference>,
) -> nw_status {
    guard(|| {
        cx(context)?.unlink(given(linked, "linked")?);
        Ok(())
    })
}

/// As `nw_exit`.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_exit(
    context: Option<&mut nw_context>,
    target: nw_target<'_>,
    reason: MaybeUninit<nw_reason>,
    text: Text<'_>,
) -> nw_status {
    guard(|| Ok(cx(context)?.exit(target.get()?, reason_of(reason, text)?)?))
}

/// As `nw_trap_exits`, for the `notice` handler.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_trap_exits(
    context: Option<&mut nw_context>,
    traps_exits: bool,
) -> nw_status {
    guard(|| cx(context).map(|cx| cx.trap_exits(traps_exits)))
}

/// As `nw_raise_alarm`.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_raise_alarm(
    context: Option<&mut nw_context>,
    name: Text<'_>,
    severity: MaybeUninit<nw_severity>,
    comment: Text<'_>,
) -> nw_status {
    guard(|| {
        let comment = comment.optional("comment")?.unwrap_or_default();
        Ok(cx(context)?.raise_alarm(name.get("name")?, known(severity)?.into(), comment)?)
    })
}

/// As `nw_lower_alarm`.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_lower_alarm(
    context: Option<&mut nw_context>,
    name: Text<'_>,
) -> nw_status {
    guard(|| Ok(cx(context)?.lower_alarm(name.get("name")?).map(drop)?))
}

/// As `nw_unsubscribe`.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_unsubscribe(
    context: Option<&mut nw_context>,
    group: Text<'_>,
) -> nw_status {
    guard(|| Ok(cx(context)?.unsubscribe(group.get("group")?).map(drop)?))
}

/// Keeps the last messages that this actor publishes to a group, for each later subscriber.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_keep_history(
    context: Option<&mut nw_context>,
    group: Text<'_>,
    messages: usize,
) -> nw_status {
    guard(|| Ok(cx(context)?.keep_history(group.get("group")?, messages)?))
}

/// As `nw_publisher_unfinished`, for what this actor has published to a group.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_unfinished(
    context: Option<&mut nw_context>,
    group: Text<'_>,
    unfinished: Option<&mut usize>,
) -> nw_status {
    guard(|| {
        *given(unfinished, "unfinished")? = cx(context)?.unfinished(group.get("group")?)?;
        Ok(())
    })
}

/// Keeps the newest message of each action that this actor publishes to a group, for each later subscriber.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_keep_latest(
    context: Option<&mut nw_context>,
    group: Text<'_>,
) -> nw_status {
    guard(|| Ok(cx(context)?.keep_latest(group.get("group")?)?))
}

/// As `nw_subscribe`.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_context_subscribe(
    context: Option<&mut nw_context>,
    group: Text<'_>,
    options: *const nw_subscribe_options<'_>,
) -> nw_status {
    guard(|| {
        let (context, subscription) = (cx(context)?, Subscription::new(group.get("group")?));
        // SAFETY: the contract on options.
        Ok(context.subscribe(unsafe { with_options(subscription, options) }?)?)
    })
}

/// As `nw_subscribe_matching`.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_context_subscribe_matching(
    context: Option<&mut nw_context>,
    pattern: Text<'_>,
    options: *const nw_subscribe_options<'_>,
) -> nw_status {
    guard(|| {
        let context = cx(context)?;
        let subscription = Subscription::matching(pattern.get("pattern")?);
        // SAFETY: the contract on options.
        Ok(context.subscribe(unsafe { with_options(subscription, options) }?)?)
    })
}

/// As `nw_unsubscribe_matching`.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_context_unsubscribe_matching(
    context: Option<&mut nw_context>,
    pattern: Text<'_>,
) -> nw_status {
    guard(|| Ok(cx(context)?.unsubscribe_matching(pattern.get("pattern")?).map(drop)?))
}

/// As `nw_publish`. Subscribers throttle this actor as any receiver does.
///
/// Threads: the handler's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_context_publish(
    context: Option<&mut nw_context>,
    group: Text<'_>,
    action: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    reached: Option<&mut usize>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on buffers and options.
        let (packet, priority) = unsafe { packet(action, (payload, payload_bytes), options) }?;
        *reached.unwrap_or(&mut 0) =
            cx(context)?.publish_with(group.get("group")?, &packet, priority)?;
        Ok(())
    })
}
