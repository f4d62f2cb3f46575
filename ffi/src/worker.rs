//! Opening, stopping and closing a worker.

use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;

use bytemuck::CheckedBitPattern;
use nearwire::{Domain, Reference, Wait, Worker};

use crate::argument::{self, Builder, Text, given, known, make};
use crate::message::Holder;
use crate::numa::{nw_placement, placement};
use crate::owner::Owner;
use crate::receive::Receiving;
use crate::send::Sending;
use crate::status::{free, guard, nw_status};
use crate::stop::{self, Stopper};

/// How a thread waits.
#[derive(Clone, Copy, Debug, CheckedBitPattern)]
#[repr(i32)]
pub enum nw_wait {
    NW_WAIT_SPIN_THEN_SLEEP = 0,
    NW_WAIT_SPIN = 1,
    NW_WAIT_SLEEP = 2,
}

impl From<nw_wait> for Wait {
    fn from(wait: nw_wait) -> Self {
        match wait {
            nw_wait::NW_WAIT_SPIN_THEN_SLEEP => Self::SpinThenSleep,
            nw_wait::NW_WAIT_SPIN => Self::Spin,
            nw_wait::NW_WAIT_SLEEP => Self::Sleep,
        }
    }
}

/// Options of a worker. Those for rings are for the rings to it.
#[repr(C)]
pub struct nw_worker_options<'a> {
    pub struct_size: usize,
    /// The default is the environment's.
    pub domain: Option<&'a Domain>,
    /// The size that each ring may grow to. The default is 192 KiB.
    /// A payload of half of it or more travels as a blob, unseen.
    pub ring_bytes: usize,
    pub placement: MaybeUninit<nw_placement>,
    pub node: u32,
    pub wait: MaybeUninit<nw_wait>,
    /// Not zero to back rings with huge pages.
    pub huge_pages: u32,
    /// Not zero to have each message bring its send time. See `nw_message_postmark`.
    pub send_times: u64,
}

/// One party to messages. It has a *receiving half* and a *sending half*. Each may be used by one
/// thread at a time, and the two at once.
pub struct nw_worker {
    // These borrow from `_owner`, so they are dropped first.
    pub(crate) receiving: Receiving,
    /// The reply that `nw_call_in_place` has lent. It belongs to the sending half, which is dropped after it.
    pub(crate) reply: UnsafeCell<Holder>,
    pub(crate) sending: UnsafeCell<Sending>,
    /// The sequence number of the last message sent. It belongs to the sending half, and `nw_worker_sequence` lends it.
    pub(crate) sequence: Cell<u64>,
    reference: Reference,
    stopper: Stopper,
    _owner: Owner<Worker>,
}

impl nw_worker {
    fn new(worker: Worker) -> Self {
        let (reference, stopper) = (worker.reference().clone(), Stopper::new(worker.stop_handle()));
        let owner = Owner::new(worker);
        // SAFETY: nothing else reaches the worker until the owner drops it, after both halves.
        let (inbox, outbox) = unsafe { owner.lend() }.halves();
        let (receiving, sending) = (Receiving::new(inbox), Sending::new(outbox).into());
        let reply = Holder::new().into();
        Self {
            receiving,
            sending,
            reply,
            sequence: Cell::new(0),
            reference,
            stopper,
            _owner: owner,
        }
    }
}

/// Opens a worker under a name, or with none if `name` is null. The caller closes `worker`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_worker_open(
    name: Text<'_>,
    options: *const nw_worker_options<'_>,
    worker: Option<&mut *mut nw_worker>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on options.
        let options = unsafe { argument::options(options) }?;
        make(worker, "worker", || {
            let (name, domain) =
                (name.optional("name")?, crate::domain::or_default(options.domain)?);
            let builder = name
                .map_or_else(|| domain.unnamed(), |name| domain.worker(name))
                .wait(known(options.wait)?.into())
                .huge_pages(options.huge_pages != 0)
                .send_times(options.send_times != 0)
                .with(options.ring_bytes, |it, bytes| it.ring_bytes(bytes));
            let placed = placement(options.placement, options.node)?.into_iter();
            Ok(nw_worker::new(placed.fold(builder, |it, place| it.placement(place)).open()?))
        })
    })
}

/// Closes a worker and frees its name. What it sent is still delivered. A message that it has lent
/// is released, a reservation cancelled, and a batch ended.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_worker_close(worker: *mut nw_worker) -> nw_status {
    // SAFETY: the contract on handles.
    free(unsafe { stop::take(worker, |worker| &worker.stopper) })
}

/// Lends the worker's reference until it is closed.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_worker_reference(
    worker: Option<&nw_worker>,
    reference: Option<&mut *const Reference>,
) -> nw_status {
    guard(|| {
        *given(reference, "reference")? = &given(worker, "worker")?.reference;
        Ok(())
    })
}

/// Ends the worker's waits with `NW_STOPPED`, now and until it resumes. Nothing is lost or half sent.
///
/// Threads: any, and signal handlers. The thread whose wait it ends may close the worker at once.
#[unsafe(no_mangle)]
pub extern "C" fn nw_worker_stop(worker: Option<&nw_worker>) -> nw_status {
    Stopper::stop(worker.map(|worker| &worker.stopper))
}

/// Lets a stopped worker wait again.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_worker_resume(worker: Option<&nw_worker>) -> nw_status {
    guard(|| given(worker, "worker").map(|worker| worker.stopper.resume()))
}
