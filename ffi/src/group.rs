//! Publishing and subscribing.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use nearwire::{Blob, Publisher, Subscription};

use crate::argument::{self, Builder, Text, given, make, timeout};
use crate::outgoing::{Outgoing, nw_send_options, nw_when_full, when_full};
use crate::receive::Receiving;
use crate::send::outbox;
use crate::status::{Outcome, free, guard, nw_status};
use crate::worker::nw_worker;

/// Options of a subscription.
#[repr(C)]
pub struct nw_subscribe_options<'a> {
    pub struct_size: usize,
    /// A regular expression that actions must match. Publishers apply it.
    pub filter: Text<'a>,
    /// Not zero to keep only so many of each publisher's latest messages, and never hold it up.
    pub lossy_depth: usize,
    /// How long to wait for a publisher of another user or container. The default is ten seconds.
    pub timeout_ns: i64,
}

/// # Safety
///
/// The contract on options.
pub(crate) unsafe fn subscription<'a>(
    group: Text<'a>,
    options: *const nw_subscribe_options<'a>,
) -> Outcome<Subscription<'a>> {
    // SAFETY: the caller's promise.
    let options = unsafe { argument::options(options) }?;
    Subscription::new(group.get("group")?)
        .with(options.filter.optional("filter")?.unwrap_or_default(), Subscription::filter)
        .with(options.lossy_depth, Subscription::lossy)
        .with_time(options.timeout_ns, "timeout_ns", Subscription::timeout)
}

/// Subscribes to `group` or `group@domain`. It is in force when this returns.
///
/// Threads: the receiving half.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_subscribe(
    worker: Option<&nw_worker>,
    group: Text<'_>,
    options: *const nw_subscribe_options<'_>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on options.
        let subscription = unsafe { subscription(group, options) }?;
        Ok(Receiving::of(worker)?.inbox()?.subscribe(subscription)?)
    })
}

/// Ends a subscription, if there is one.
///
/// Threads: the receiving half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_unsubscribe(worker: Option<&nw_worker>, group: Text<'_>) -> nw_status {
    guard(|| Ok(Receiving::of(worker)?.inbox()?.unsubscribe(group.get("group")?).map(drop)?))
}

/// Options of a publisher.
#[repr(C)]
pub struct nw_publisher_options {
    pub struct_size: usize,
    /// How many of its last messages each later subscriber gets first.
    pub history: u32,
    /// For the ring to a subscriber that is not lossy.
    pub when_full: MaybeUninit<nw_when_full>,
    pub timeout_ns: i64,
}

/// Sends each message to all who subscribe to one group.
pub struct nw_publisher {
    publisher: Publisher,
    /// For [`Outgoing::with`].
    spare: Vec<Blob>,
}

/// Opens a publisher, which the caller closes. Others hear of the worker's end only after that.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_publisher_open(
    worker: Option<&nw_worker>,
    group: Text<'_>,
    options: *const nw_publisher_options,
    publisher: Option<&mut *mut nw_publisher>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on options.
        let options = unsafe { argument::options(options) }?;
        make(publisher, "publisher", || {
            let builder =
                outbox(worker)?.publisher(group.get("group")?).history(options.history as usize);
            let publisher =
                builder.when_full(when_full(options.when_full, options.timeout_ns)?).open()?;
            Ok(nw_publisher { publisher, spare: Vec::new() })
        })
    })
}

/// Closes a publisher. What it published is still delivered.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_publisher_close(publisher: Option<Box<nw_publisher>>) -> nw_status {
    free(publisher)
}

/// Sends a message to each subscriber that wants its action. Unless `reached` is null, it is set to how
/// many that were.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_publish(
    publisher: Option<&mut nw_publisher>,
    action: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    reached: Option<&mut usize>,
) -> nw_status {
    guard(|| {
        let nw_publisher { publisher, spare } = given(publisher, "publisher")?;
        let publish = |message: Outgoing<'_>| publisher.publish(message.envelope, message.payload);
        // SAFETY: the contract on buffers and options.
        *reached.unwrap_or(&mut 0) =
            unsafe { Outgoing::with(action, (payload, payload_bytes), options, spare, publish) }?;
        Ok(())
    })
}

/// Waits until at least `least` subscribe, which may be zero. Unless `subscribers` is null, it is set to
/// how many do.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_publisher_wait(
    publisher: Option<&mut nw_publisher>,
    least: usize,
    timeout_ns: i64,
    subscribers: Option<&mut usize>,
) -> nw_status {
    guard(|| {
        let publisher = &mut given(publisher, "publisher")?.publisher;
        *subscribers.unwrap_or(&mut 0) =
            publisher.wait_for_subscribers(least, timeout(timeout_ns, "timeout_ns")?)?;
        Ok(())
    })
}

/// How many messages were dropped under `NW_WHEN_FULL_DROP`, counted for each subscriber.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_publisher_dropped(
    publisher: Option<&mut nw_publisher>,
    dropped: Option<&mut u64>,
) -> nw_status {
    guard(|| {
        *given(dropped, "dropped")? = given(publisher, "publisher")?.publisher.dropped();
        Ok(())
    })
}
