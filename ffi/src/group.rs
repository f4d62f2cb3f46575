//! Subscribing.

use nearwire::Subscription;

use crate::argument::{self, Builder, Text};
use crate::receive::Receiving;
use crate::status::{Outcome, guard, nw_status};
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
    /// Makes the subscriber a member of the group's queue with this name. Each message goes to one member, and to
    /// another if that one ends before it has finished the message.
    pub queue: Text<'a>,
    /// How many unfinished messages a member may have from each publisher. The default is what it finishes in 10 ms,
    /// from 8 to 1024.
    pub prefetch: usize,
    /// Not zero to keep only the newest message of each action waiting, and never hold a publisher up.
    pub latest: u64,
}

/// # Safety
///
/// The contract on options.
pub(crate) unsafe fn with_options<'a>(
    subscription: Subscription<'a>,
    options: *const nw_subscribe_options<'a>,
) -> Outcome<Subscription<'a>> {
    // SAFETY: the caller's promise.
    let options = unsafe { argument::options(options) }?;
    let subscription = match options.queue.optional("queue")? {
        Some(queue) => subscription.queue(queue),
        None => subscription,
    };
    subscription
        .with(options.prefetch, Subscription::prefetch)
        .with(options.filter.optional("filter")?.unwrap_or_default(), Subscription::filter)
        .with(options.lossy_depth, Subscription::lossy)
        .with(options.latest, |it, _| it.latest())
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
        let subscription = Subscription::new(group.get("group")?);
        // SAFETY: the contract on options.
        let subscription = unsafe { with_options(subscription, options) }?;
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

/// As `nw_subscribe`, to every group that matches a pattern, in which `*` is any text. That covers groups which appear
/// later, from their first message. A message comes once, however many of the worker's subscriptions cover it.
///
/// Threads: the receiving half.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_subscribe_matching(
    worker: Option<&nw_worker>,
    pattern: Text<'_>,
    options: *const nw_subscribe_options<'_>,
) -> nw_status {
    guard(|| {
        let subscription = Subscription::matching(pattern.get("pattern")?);
        // SAFETY: the contract on options.
        let subscription = unsafe { with_options(subscription, options) }?;
        Ok(Receiving::of(worker)?.inbox()?.subscribe(subscription)?)
    })
}

/// Ends the subscription to this very pattern, if there is one.
///
/// Threads: the receiving half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_unsubscribe_matching(
    worker: Option<&nw_worker>,
    pattern: Text<'_>,
) -> nw_status {
    guard(|| {
        Receiving::of(worker)?.inbox()?.unsubscribe_matching(pattern.get("pattern")?)?;
        Ok(())
    })
}
