//! The pool that runs actors.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use nearwire::actor::{Status, System, SystemBuilder};
use nearwire::{Domain, Error};

use crate::argument::{self, Builder, Text, given, known, make, timeout};
use crate::ending::{nw_reason, reason_of};
use crate::message::{Holder, nw_message};
use crate::outgoing::{nw_send_options, packet};
use crate::reference::nw_target;
use crate::status::{Failure, free, guard, nw_status};
use crate::worker::nw_wait;

/// Options of a system.
#[repr(C)]
pub struct nw_system_options<'a> {
    pub struct_size: usize,
    /// The default is the environment's.
    pub domain: Option<&'a Domain>,
    /// The default is one for each CPU that the calling thread may use.
    pub threads: u32,
    /// For the idle thread that listens for other processes.
    pub wait: MaybeUninit<nw_wait>,
    /// How long closing waits before it kills actors. The default is ten seconds.
    pub grace_ns: i64,
}

/// What an actor is doing.
#[repr(i32)]
pub enum nw_actor_status {
    NW_ACTOR_STARTING = 0,
    NW_ACTOR_RUNNING = 1,
    NW_ACTOR_WAITING = 2,
    NW_ACTOR_PAUSED = 3,
    NW_ACTOR_EXITING = 4,
}

/// Starts a pool of threads for actors. The caller closes `system`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_system_start(
    options: *const nw_system_options<'_>,
    system: Option<&mut *mut System>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on options.
        let options = unsafe { argument::options(options) }?;
        make(system, "system", || {
            let builder = System::builder()
                .domain(&crate::domain::or_default(options.domain)?)
                .with(options.threads as usize, SystemBuilder::threads)
                .wait(known(options.wait)?.into())
                .with_time(options.grace_ns, "grace_ns", SystemBuilder::grace)?;
            Ok(builder.start()?)
        })
    })
}

/// Asks the actors to exit with `NW_REASON_SHUTDOWN`, kills those that are left after the grace, ends
/// the threads and frees the handle. A handler that is stuck is left running.
///
/// Threads: any but a handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_system_close(system: Option<Box<System>>) -> nw_status {
    free(system)
}

/// Waits until all of the system's actors have ended.
///
/// Threads: any but a handler's.
#[unsafe(no_mangle)]
pub extern "C" fn nw_system_wait(system: Option<&System>, timeout_ns: i64) -> nw_status {
    guard(|| {
        let system = given(system, "system")?;
        system.domain().check_process()?;
        match system.wait_timeout(timeout(timeout_ns, "timeout_ns")?) {
            true => Ok(()),
            false => Err(Failure::new(nw_status::NW_TIMED_OUT, "some actors have not ended")),
        }
    })
}

/// Sends a copy of a message, from no worker. Past the receiver's threshold it waits for room, a
/// second at most, and at its limit it fails with `NW_FULL`.
///
/// Threads: any but a handler's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_system_send(
    system: Option<&System>,
    to: nw_target<'_>,
    action: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on buffers and options.
        let (packet, priority) = unsafe { packet(action, (payload, payload_bytes), options) }?;
        Ok(given(system, "system")?
            .send_with(&to.addr()?, packet, priority)
            .map_err(Error::from)?)
    })
}

/// As `nw_call`, from no worker and at normal priority. The caller releases `reply`.
///
/// Threads: any but a handler's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_system_call(
    system: Option<&System>,
    to: nw_target<'_>,
    action: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    timeout_ns: i64,
    reply: Option<&mut *const nw_message>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on buffers and options.
        let (packet, _) = unsafe { packet(action, (payload, payload_bytes), options) }?;
        let (system, place) = (given(system, "system")?, given(reply, "reply")?);
        *place =
            Holder::give(system.call(&to.addr()?, packet, timeout(timeout_ns, "timeout_ns")?)?);
        Ok(())
    })
}

/// As `nw_exit`, from no worker.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_system_exit(
    system: Option<&System>,
    target: nw_target<'_>,
    reason: MaybeUninit<nw_reason>,
    text: Text<'_>,
) -> nw_status {
    guard(|| Ok(given(system, "system")?.exit(target.get()?, reason_of(reason, text)?)?))
}

/// What one of the system's actors is doing, how many messages it has handled and has queued, and
/// its node. Each of those may be null.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_actor_info(
    system: Option<&System>,
    actor: nw_target<'_>,
    status: Option<&mut MaybeUninit<nw_actor_status>>,
    handled: Option<&mut u64>,
    queued: Option<&mut usize>,
    node: Option<&mut u32>,
) -> nw_status {
    guard(|| {
        let info = given(system, "system")?.info(actor.get()?)?;
        status.unwrap_or(&mut MaybeUninit::uninit()).write(match info.status {
            Status::Starting => nw_actor_status::NW_ACTOR_STARTING,
            Status::Waiting => nw_actor_status::NW_ACTOR_WAITING,
            Status::Paused => nw_actor_status::NW_ACTOR_PAUSED,
            Status::Exiting => nw_actor_status::NW_ACTOR_EXITING,
            _ => nw_actor_status::NW_ACTOR_RUNNING,
        });
        *handled.unwrap_or(&mut 0) = info.handled;
        *queued.unwrap_or(&mut 0) = info.queued;
        *node.unwrap_or(&mut 0) = info.node;
        Ok(())
    })
}

/// Has one of the system's actors run on another node from its next turn on.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_actor_move_to_node(
    system: Option<&System>,
    actor: nw_target<'_>,
    node: u32,
) -> nw_status {
    guard(|| Ok(given(system, "system")?.move_to_node(actor.get()?, node)?))
}
