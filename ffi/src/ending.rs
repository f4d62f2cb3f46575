//! Links, monitors and exits.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::ptr::null;

use bytemuck::CheckedBitPattern;
use nearwire::{Ending, Reason, Reference, Via};

use crate::argument::{Terminated, Text, given, invalid, known, offer};
use crate::reference::nw_target;
use crate::send::outbox;
use crate::status::{Outcome, guard, nw_status};
use crate::worker::nw_worker;

/// Why a worker ended. Later versions may add more.
#[derive(Clone, Copy, CheckedBitPattern)]
#[repr(i32)]
pub enum nw_reason {
    NW_REASON_NORMAL = 0,
    NW_REASON_SHUTDOWN = 1,
    /// As a request, it cannot be trapped.
    NW_REASON_KILLED = 2,
    /// With a text.
    NW_REASON_FAILED = 3,
    /// With a text. This and those below are only reported.
    NW_REASON_PANICKED = 4,
    /// Its process is gone.
    NW_REASON_DIED = 5,
    NW_REASON_NOT_FOUND = 6,
    /// Its host is out of reach. It may be alive.
    NW_REASON_UNREACHABLE = 7,
}

use nw_reason::*;

impl From<&Reason> for nw_reason {
    fn from(reason: &Reason) -> Self {
        match reason {
            Reason::Normal => NW_REASON_NORMAL,
            Reason::Shutdown => NW_REASON_SHUTDOWN,
            Reason::Killed => NW_REASON_KILLED,
            Reason::Panicked(_) => NW_REASON_PANICKED,
            Reason::Died => NW_REASON_DIED,
            Reason::NotFound => NW_REASON_NOT_FOUND,
            Reason::Unreachable => NW_REASON_UNREACHABLE,
            _ => NW_REASON_FAILED,
        }
    }
}

pub(crate) fn reason_of(reason: MaybeUninit<nw_reason>, text: Text<'_>) -> Outcome<Reason> {
    match (known(reason)?, text.optional("text")?.unwrap_or_default()) {
        (NW_REASON_FAILED, text) => Ok(Reason::Failed(text.into())),
        (NW_REASON_NORMAL, "") => Ok(Reason::Normal),
        (NW_REASON_SHUTDOWN, "") => Ok(Reason::Shutdown),
        (NW_REASON_KILLED, "") => Ok(Reason::Killed),
        (NW_REASON_NORMAL | NW_REASON_SHUTDOWN | NW_REASON_KILLED, _) => {
            Err(invalid("text", "goes only with NW_REASON_FAILED"))
        }
        _ => Err(invalid("reason", "is one that only the library gives")),
    }
}

/// How the news of an end came.
#[repr(i32)]
pub enum nw_via {
    NW_VIA_MONITOR = 0,
    NW_VIA_LINK = 1,
    /// The worker has not ended: it asks this one to.
    NW_VIA_REQUEST = 2,
}

/// A view of a worker's end.
#[repr(C)]
pub struct nw_ending {
    pub worker: *const Reference,
    /// The reason's text, which may be empty.
    pub text: *const c_char,
    pub reason: nw_reason,
    pub via: nw_via,
}

pub(crate) struct EndingView {
    pub(crate) view: nw_ending,
    worker: Reference,
    _text: Terminated,
}

impl EndingView {
    pub(crate) fn new(ending: &Ending) -> Box<Self> {
        let via = match ending.via {
            Via::Monitor => nw_via::NW_VIA_MONITOR,
            Via::Link => nw_via::NW_VIA_LINK,
            _ => nw_via::NW_VIA_REQUEST,
        };
        let mut text = Terminated::default();
        let view = nw_ending {
            worker: null(),
            text: text.set(ending.reason.text().unwrap_or_default()),
            reason: (&ending.reason).into(),
            via,
        };
        let mut this = Box::new(Self { view, worker: ending.worker.clone(), _text: text });
        this.view.worker = &this.worker;
        this
    }
}

/// Has a receive give `NW_ENDING` once when `target` ends, after all that it sent here. Unless
/// `monitored` is null, the caller frees it.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_monitor(
    worker: Option<&nw_worker>,
    target: nw_target<'_>,
    monitored: Option<&mut *mut Reference>,
) -> nw_status {
    guard(|| {
        offer(monitored, outbox(worker)?.monitor(target.get()?)?);
        Ok(())
    })
}

/// Ends a monitor. No notice comes of it afterwards.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_unmonitor(
    worker: Option<&nw_worker>,
    monitored: Option<&Reference>,
) -> nw_status {
    guard(|| Ok(outbox(worker)?.unmonitor(given(monitored, "monitored")?)?))
}

/// Ties two workers' fates: if one ends for any reason but normal, the other's receive gives
/// `NW_EXITED`. Unless `linked` is null, the caller frees it.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_link(
    worker: Option<&nw_worker>,
    target: nw_target<'_>,
    linked: Option<&mut *mut Reference>,
) -> nw_status {
    guard(|| {
        offer(linked, outbox(worker)?.link(target.get()?)?);
        Ok(())
    })
}

/// Ends a link, for both sides.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_unlink(worker: Option<&nw_worker>, linked: Option<&Reference>) -> nw_status {
    guard(|| Ok(outbox(worker)?.unlink(given(linked, "linked")?)?))
}

/// Asks a worker to exit. The request overtakes messages. `text` may be null.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_exit(
    worker: Option<&nw_worker>,
    target: nw_target<'_>,
    reason: MaybeUninit<nw_reason>,
    text: Text<'_>,
) -> nw_status {
    guard(|| Ok(outbox(worker)?.exit(target.get()?, reason_of(reason, text)?)?))
}

/// Has the ends of linked workers, and exit requests other than a kill, come as `NW_ENDING`.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_trap_exits(worker: Option<&nw_worker>, traps_exits: bool) -> nw_status {
    guard(|| outbox(worker).map(|outbox| outbox.trap_exits(traps_exits)))
}

/// Chooses what others hear when this worker is closed. `text` may be null.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_set_reason(
    worker: Option<&nw_worker>,
    reason: MaybeUninit<nw_reason>,
    text: Text<'_>,
) -> nw_status {
    guard(|| {
        outbox(worker)?.set_reason(reason_of(reason, text)?);
        Ok(())
    })
}
