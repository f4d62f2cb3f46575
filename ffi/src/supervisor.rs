//! Supervisors of C actors and of processes.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::CheckedBitPattern;
use nearwire::Reference;
use nearwire::actor::{Child, Restart, Strategy, Supervisor, System};

use crate::actor::{Program, nw_actor_callbacks, nw_actor_options, offer_addr, setup};
use crate::argument::{self, Builder, Text, array, given, invalid, known, timeout};
use crate::status::{Outcome, guard, nw_status};

/// Which children start again when one must.
#[derive(Clone, Copy, CheckedBitPattern)]
#[repr(i32)]
pub enum nw_strategy {
    NW_ONE_FOR_ONE = 0,
    NW_ONE_FOR_ALL = 1,
    /// That one, and those after it.
    NW_REST_FOR_ONE = 2,
}

/// When a child's end calls for a restart.
#[derive(Clone, Copy, CheckedBitPattern)]
#[repr(i32)]
pub enum nw_restart {
    NW_RESTART_PERMANENT = 0,
    /// Unless it ended normally, or was shut down.
    NW_RESTART_TRANSIENT = 1,
    /// Never.
    NW_RESTART_TEMPORARY = 2,
}

/// How to start a child: an actor if it has `callbacks`, or else a process.
#[repr(C)]
pub struct nw_child_options<'a> {
    pub struct_size: usize,
    /// These three are as for `nw_actor_spawn`.
    pub callbacks: *const nw_actor_callbacks,
    pub state: *mut c_void,
    pub actor: *const nw_actor_options<'a>,
    /// A program, which is looked for in `PATH`, and its arguments.
    pub arguments: *const Text<'a>,
    pub argument_count: u32,
    pub restart: MaybeUninit<nw_restart>,
    /// How long it has to shut down before it is killed. The default is five seconds.
    pub grace_ns: i64,
}

/// Options of a supervisor.
#[repr(C)]
pub struct nw_supervisor_options<'a> {
    pub struct_size: usize,
    /// Those of the supervisor itself.
    pub actor: *const nw_actor_options<'a>,
    pub strategy: MaybeUninit<nw_strategy>,
    /// With more restarts than this in the window, it stops its children and fails. The defaults are 5
    /// and ten seconds.
    pub restart_limit: u32,
    pub restart_window_ns: i64,
    /// The wait before a restart doubles from the first to the longest. The defaults are 10 ms
    /// and 5 s.
    pub first_backoff_ns: i64,
    pub longest_backoff_ns: i64,
}

/// # Safety
///
/// The contract on buffers and options.
unsafe fn child(
    options: *const nw_child_options<'_>,
    programs: &mut Vec<Arc<Program>>,
) -> Outcome<Child> {
    // SAFETY: the caller's promise.
    let options = unsafe { argument::options(options) }?;
    // SAFETY: likewise.
    let arguments =
        unsafe { array(options.arguments, options.argument_count as usize, "arguments") }?;
    let child = match (options.callbacks.is_null(), arguments) {
        (false, []) => {
            // SAFETY: likewise.
            let (program, setup) =
                unsafe { (Program::new(options.callbacks, options.state)?, setup(options.actor)?) };
            programs.push(program.clone());
            Child::actor(move |actor| program.start(setup(actor)))
        }
        (true, [_, ..]) => {
            let words =
                arguments.iter().map(|word| given(word.path(), "arguments").map(PathBuf::from));
            let words = words.collect::<Outcome<Vec<_>>>()?;
            Child::process(move || {
                let mut command = Command::new(&words[0]);
                command.args(&words[1..]);
                command
            })
        }
        _ => {
            return Err(invalid(
                "children",
                "has one with both callbacks and arguments, or neither",
            ));
        }
    };
    let restart = match known(options.restart)? {
        nw_restart::NW_RESTART_PERMANENT => Restart::Permanent,
        nw_restart::NW_RESTART_TRANSIENT => Restart::Transient,
        nw_restart::NW_RESTART_TEMPORARY => Restart::Temporary,
    };
    child.restart(restart).with_time(options.grace_ns, "grace_ns", Child::grace)
}

/// Starts an actor that spawns its children in order, restarts them, and stops them in reverse order.
/// It does not wait for a child's `init`, and takes a spawn that fails for that child's failure.
///
/// All options are copied. If this fails, each child's state stays the caller's. Unless `supervisor`
/// is null, the caller frees it.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_supervisor_spawn(
    system: Option<&System>,
    children: *const *const nw_child_options<'_>,
    child_count: usize,
    options: *const nw_supervisor_options<'_>,
    supervisor: Option<&mut *mut Reference>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on buffers and options.
        let (options, children) =
            unsafe { (argument::options(options)?, array(children, child_count, "children")?) };
        let strategy = match known(options.strategy)? {
            nw_strategy::NW_ONE_FOR_ONE => Strategy::OneForOne,
            nw_strategy::NW_ONE_FOR_ALL => Strategy::OneForAll,
            nw_strategy::NW_REST_FOR_ONE => Strategy::RestForOne,
        };
        let time = |nanoseconds, what, default_ms| {
            Outcome::Ok(
                Duration::from_millis(default_ms).with(timeout(nanoseconds, what)?, |_, set| set),
            )
        };
        let first = time(options.first_backoff_ns, "first_backoff_ns", 10)?;
        let longest = time(options.longest_backoff_ns, "longest_backoff_ns", 5_000)?;
        let window = time(options.restart_window_ns, "restart_window_ns", 10_000)?;
        let limit = if options.restart_limit == 0 { 5 } else { options.restart_limit as usize };
        let mut actor = Supervisor::new(strategy)
            .backoff(first, longest.max(first))
            .restart_limit(limit, window);
        let mut programs = Vec::new();
        for &options in children {
            // SAFETY: likewise.
            actor = actor.child(unsafe { child(options, &mut programs) }?);
        }
        // SAFETY: likewise.
        let setup = unsafe { setup(options.actor) }?;
        offer_addr(supervisor, &setup(given(system, "system")?.actor()).spawn(actor)?);
        programs.iter().for_each(|program| program.adopt());
        Ok(())
    })
}
