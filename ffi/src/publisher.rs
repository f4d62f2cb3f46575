//! Publishing.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null;

use nearwire::{Action, Blob, Publication, Publisher, PublisherBatch};

use crate::action::ActionArgument;
use crate::argument::{self, Builder, Text, given, invalid, known, make, timeout};
use crate::outgoing::{
    Outgoing, guard_options, nw_priority, nw_send_options, nw_when_full, when_full,
};
use crate::owner::Owner;
use crate::send::outbox;
use crate::status::nw_status::NW_MISUSE;
use crate::status::{Failure, Outcome, free, guard, nw_status};
use crate::worker::nw_worker;

/// Options of a publisher.
#[repr(C)]
pub struct nw_publisher_options {
    pub struct_size: usize,
    /// How many of its last messages each later subscriber gets first.
    pub history: u32,
    /// For the ring to a subscriber that is not lossy, and for a queue that has no member with room.
    pub when_full: MaybeUninit<nw_when_full>,
    pub timeout_ns: i64,
    /// Not zero to give each later subscriber the newest message of each action first.
    pub keep_latest: u64,
}

/// Sends each message to all who subscribe to one group.
pub struct nw_publisher {
    // Each of these three borrows from the next that is there, and so is dropped before it.
    reserved: Option<Publication<'static>>,
    batch: Option<PublisherBatch<'static>>,
    owner: Owner<Publisher>,
    /// For [`Outgoing::with`].
    spare: Vec<Blob>,
}

impl nw_publisher {
    /// Each function asks once at most.
    #[inline(always)]
    fn get<'p>(&mut self) -> Outcome<&'p mut Publisher> {
        if self.reserved.is_some() {
            return Err(Failure::new(
                NW_MISUSE,
                "the publisher has a reservation: commit or cancel it first",
            ));
        }
        // SAFETY: no reservation borrows it, and a batch that does is gone through.
        unsafe {
            Ok(match &mut self.batch {
                Some(batch) => &mut *std::ptr::from_mut::<Publisher>(batch),
                None => self.owner.lend(),
            })
        }
    }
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
            let builder = outbox(worker)?
                .publisher(group.get("group")?)
                .history(options.history as usize)
                .with(options.keep_latest, |it, _| it.keep_latest());
            let publisher =
                builder.when_full(when_full(options.when_full, options.timeout_ns)?).open()?;
            Ok(nw_publisher {
                reserved: None,
                batch: None,
                owner: Owner::new(publisher),
                spare: Vec::new(),
            })
        })
    })
}

/// Closes a publisher. What it published is still delivered. A reservation is cancelled, and a batch
/// ended. If the group has queues, call `nw_publisher_wait_for_queues` first.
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
    // SAFETY: the contract on buffers and options.
    unsafe { publish(publisher, action, (payload, payload_bytes), options, reached) }
}

/// As `nw_publish`, with a handle.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_publish_action(
    publisher: Option<&mut nw_publisher>,
    action: Option<&Action>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    reached: Option<&mut usize>,
) -> nw_status {
    // SAFETY: the contract on buffers and options.
    unsafe { publish(publisher, action, (payload, payload_bytes), options, reached) }
}

/// # Safety
///
/// The contract on buffers and options.
#[inline(always)]
unsafe fn publish<'a>(
    handle: Option<&mut nw_publisher>,
    action: impl ActionArgument<'a>,
    payload: (*const c_void, usize),
    options: *const nw_send_options<'_>,
    reached: Option<&mut usize>,
) -> nw_status {
    guard_options(
        options,
        #[inline(always)]
        move |options| {
            let handle = given(handle, "publisher")?;
            let publisher = handle.get()?;
            // SAFETY: the caller's promise.
            let count = unsafe {
                Outgoing::with(
                    action,
                    payload,
                    options,
                    &mut handle.spare,
                    #[inline(always)]
                    |message| {
                        message.refuse_when_full()?;
                        Ok(publisher.publish(message.envelope, message.payload)?)
                    },
                )
            }?;
            if let Some(reached) = reached {
                *reached = count;
            }
            Ok(())
        },
    )
}

/// Waits for room as `nw_publish` does, and lends the place of a payload, to write and then
/// `nw_publisher_commit` or `nw_publisher_cancel`. Until then the publisher does nothing else. The
/// place is aligned as any type of that size needs, up to 64, and holds leftovers.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_publisher_reserve(
    publisher: Option<&mut nw_publisher>,
    action: Text<'_>,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    payload: Option<&mut *mut c_void>,
) -> nw_status {
    // SAFETY: the contract on options.
    unsafe { reserve(publisher, action, payload_bytes, options, payload) }
}

/// As `nw_publisher_reserve`, with a handle.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_publisher_reserve_action(
    publisher: Option<&mut nw_publisher>,
    action: Option<&Action>,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    payload: Option<&mut *mut c_void>,
) -> nw_status {
    // SAFETY: the contract on options.
    unsafe { reserve(publisher, action, payload_bytes, options, payload) }
}

/// # Safety
///
/// The contract on options.
#[inline(always)]
unsafe fn reserve<'a>(
    handle: Option<&mut nw_publisher>,
    action: impl ActionArgument<'a>,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    payload: Option<&mut *mut c_void>,
) -> nw_status {
    guard_options(
        options,
        #[inline(always)]
        move |options| {
            let (handle, place) = (given(handle, "publisher")?, given(payload, "payload")?);
            let publisher = handle.get()?;
            let nw_publisher { reserved, spare, .. } = handle;
            // SAFETY: the caller's promise. There was no reservation before, so none is leaked.
            unsafe {
                Outgoing::with(
                    action,
                    (null(), 0),
                    options,
                    spare,
                    #[inline(always)]
                    move |message| {
                        message.refuse_when_full()?;
                        let mut publication = publisher.reserve(message.envelope, payload_bytes)?;
                        *place = publication.as_mut_ptr().cast();
                        std::ptr::write(reserved, Some(publication));
                        Ok(())
                    },
                )
            }
        },
    )
}

/// Publishes the first `payload_bytes` of the reservation. Unless `reached` is null, it is set to how
/// many subscribers get them. A message that goes into several rings is copied now, and so can wait or
/// fail as `nw_publish` does, which ends the reservation too.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_publisher_commit(
    publisher: Option<&mut nw_publisher>,
    payload_bytes: usize,
    reached: Option<&mut usize>,
) -> nw_status {
    guard(|| {
        let reserved = &mut given(publisher, "publisher")?.reserved;
        let Some(mut publication) = reserved.take_if(|it| payload_bytes <= it.len()) else {
            return Err(match reserved {
                Some(_) => invalid("payload_bytes", "is more than was reserved"),
                None => Failure::new(NW_MISUSE, "the publisher has no reservation"),
            });
        };
        publication.truncate(payload_bytes);
        let count = publication.commit()?;
        if let Some(reached) = reached {
            *reached = count;
        }
        Ok(())
    })
}

/// Ends the reservation, if there is one, and publishes nothing.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_publisher_cancel(publisher: Option<&mut nw_publisher>) -> nw_status {
    guard(|| given(publisher, "publisher").map(|handle| handle.reserved = None))
}

/// Begins a batch: until `nw_publisher_batch_end`, publications do not call the subscribers'
/// attention, unless a ring fills. They may not see them until then, so keep a batch short-lived.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_publisher_batch_begin(publisher: Option<&mut nw_publisher>) -> nw_status {
    guard(|| {
        let handle = given(publisher, "publisher")?;
        if handle.batch.is_some() {
            return Err(Failure::new(NW_MISUSE, "the publisher has a batch: end it first"));
        }
        handle.batch = Some(handle.get()?.batch());
        Ok(())
    })
}

/// Ends the batch, if there is one, and calls the subscribers' attention.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_publisher_batch_end(publisher: Option<&mut nw_publisher>) -> nw_status {
    guard(|| {
        let handle = given(publisher, "publisher")?;
        // A reservation borrows from the batch.
        handle.get()?;
        handle.batch = None;
        Ok(())
    })
}

/// Makes the rings to those who subscribe now, for a priority and at their full size. That spares the
/// first message some work, and later ones the system calls by which a ring grows.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_publisher_prepare(
    publisher: Option<&mut nw_publisher>,
    priority: MaybeUninit<nw_priority>,
) -> nw_status {
    guard(|| Ok(given(publisher, "publisher")?.get()?.prepare(known(priority)?.into())?))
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
        let publisher = given(publisher, "publisher")?.get()?;
        *subscribers.unwrap_or(&mut 0) =
            publisher.wait_for_subscribers(least, timeout(timeout_ns, "timeout_ns")?)?;
        Ok(())
    })
}

/// How many messages were dropped under `NW_WHEN_FULL_DROP` or for want of a ring, counted for each subscriber.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_publisher_dropped(
    publisher: Option<&mut nw_publisher>,
    dropped: Option<&mut u64>,
) -> nw_status {
    guard(|| {
        *given(dropped, "dropped")? = given(publisher, "publisher")?.get()?.dropped();
        Ok(())
    })
}

/// Waits until the publisher's queues have finished each message, unless that is set aside.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_publisher_wait_for_queues(
    publisher: Option<&mut nw_publisher>,
    timeout_ns: i64,
) -> nw_status {
    guard(|| {
        let publisher = given(publisher, "publisher")?.get()?;
        Ok(publisher.wait_for_queues(timeout(timeout_ns, "timeout_ns")?)?)
    })
}

/// How many messages the publisher's queues have yet to finish, counted for each queue.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_publisher_unfinished(
    publisher: Option<&mut nw_publisher>,
    unfinished: Option<&mut usize>,
) -> nw_status {
    guard(|| {
        *given(unfinished, "unfinished")? = given(publisher, "publisher")?.get()?.unfinished()?;
        Ok(())
    })
}

/// How many messages were set aside, because three members of a queue ended while they worked on each.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_publisher_set_aside(
    publisher: Option<&mut nw_publisher>,
    set_aside: Option<&mut u64>,
) -> nw_status {
    guard(|| {
        *given(set_aside, "set_aside")? = given(publisher, "publisher")?.get()?.set_aside();
        Ok(())
    })
}
