//! Actors whose handlers are C functions.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::{Arc, OnceLock};

use bytemuck::CheckedBitPattern;
use nearwire::actor::{Actor, ActorBuilder, Addr, Context, Outcome as Handled, System};
use nearwire::{Ending, Packet, Priority, Reason, Reference};

use crate::argument::{self, Builder, Terminated, Text, given, invalid, known, offer};
use crate::context::nw_context;
use crate::ending::{EndingView, nw_ending, nw_reason};
use crate::message::{Holder, Origin, nw_message};
use crate::outgoing::nw_priority;
use crate::postmark::nw_postmark;
use crate::status::{Outcome, call_back, guard, nw_status};

/// An actor's handlers. They run one at a time, on any of its system's threads, and on the pool they
/// must not block. All that they are given is lent for the call.
///
/// One that returns anything but `NW_OK` ends the actor with `NW_REASON_FAILED`, and the text of the
/// call that gave that status, such as `nw_fail`. Only `receive` is required.
#[repr(C)]
pub struct nw_actor_callbacks {
    pub struct_size: usize,
    /// Runs first at each start. It may replace `*state` for the handlers of this start.
    pub init: Option<
        unsafe extern "C" fn(
            state: *mut *mut c_void,
            context: *mut nw_context,
        ) -> MaybeUninit<nw_status>,
    >,
    /// A call that is neither answered nor deferred is refused when this returns.
    pub receive: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            context: *mut nw_context,
            message: *const nw_message,
        ) -> MaybeUninit<nw_status>,
    >,
    /// For the end of a monitored worker, or a trapped exit.
    pub notice: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            context: *mut nw_context,
            ending: *const nw_ending,
        ) -> MaybeUninit<nw_status>,
    >,
    /// Runs last at each start, whatever the reason.
    pub terminate: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            context: *mut nw_context,
            reason: nw_reason,
            text: *const c_char,
        ),
    >,
    /// Gets the state that was given to a spawn which succeeded: once, when nothing can use it any more.
    pub destroy: Option<unsafe extern "C" fn(state: *mut c_void)>,
    /// For `count` messages of a group that were missed, and that no later message tells of. `text` names their
    /// publisher and any cause. The text is also logged as a warning.
    pub missed: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            context: *mut nw_context,
            count: u64,
            text: *const c_char,
        ) -> MaybeUninit<nw_status>,
    >,
}

/// Where an actor runs.
#[derive(Clone, Copy, CheckedBitPattern)]
#[repr(i32)]
pub enum nw_run_on {
    /// On the pool, on its parent's node or else each in turn.
    NW_RUN_ON_POOL = 0,
    /// On the pool, on the node `place`.
    NW_RUN_ON_POOL_NODE = 1,
    /// On a thread of its own, where it may block.
    NW_RUN_ON_THREAD = 2,
    /// On a thread of its own, on the node `place`.
    NW_RUN_ON_THREAD_NODE = 3,
    /// On a thread of its own, pinned to the CPU `place`.
    NW_RUN_ON_THREAD_CPU = 4,
}

/// Options of an actor.
#[repr(C)]
pub struct nw_actor_options<'a> {
    pub struct_size: usize,
    /// Without one, it costs no entry in the rendezvous.
    pub name: Text<'a>,
    pub run_on: MaybeUninit<nw_run_on>,
    pub place: u32,
    /// Its turn among the actors of the pool.
    pub priority: MaybeUninit<nw_priority>,
    /// How many messages it handles before it gives way. The default is 128.
    pub messages_per_turn: u32,
    /// How many queued messages pause its senders, and how many make a send fail. Set both or neither.
    /// The defaults are 1,024 and 65,536.
    pub mailbox_threshold: u32,
    pub mailbox_limit: u32,
    /// How long a receiver may pause it at most. The default is one second.
    pub pause_timeout_ns: i64,
    /// Not zero to have each message bring its send time. See `nw_message_postmark`.
    pub send_times: u64,
}

/// Options that have been checked, and can be applied at each start.
pub(crate) type Setup = Box<dyn for<'b> Fn(ActorBuilder<'b>) -> ActorBuilder<'b> + Send>;

/// # Safety
///
/// The contract on options.
pub(crate) unsafe fn setup(options: *const nw_actor_options<'_>) -> Outcome<Setup> {
    // SAFETY: the caller's promise.
    let options = unsafe { argument::options(options) }?;
    let nw_actor_options { place, messages_per_turn, mailbox_threshold, mailbox_limit, .. } =
        options;
    let name = options.name.optional("name")?.map(str::to_owned);
    let (run_on, priority) = (known(options.run_on)?, Priority::from(known(options.priority)?));
    let pause_timeout = argument::timeout(options.pause_timeout_ns, "pause_timeout_ns")?;
    let send_times = options.send_times != 0;
    if place != 0 && matches!(run_on, nw_run_on::NW_RUN_ON_POOL | nw_run_on::NW_RUN_ON_THREAD) {
        return Err(invalid("place", "needs a `run_on` that names a node or a CPU"));
    }
    Ok(Box::new(move |actor| {
        let placed = match run_on {
            nw_run_on::NW_RUN_ON_POOL => actor,
            nw_run_on::NW_RUN_ON_POOL_NODE => actor.node(place),
            nw_run_on::NW_RUN_ON_THREAD => actor.thread(),
            nw_run_on::NW_RUN_ON_THREAD_NODE => actor.thread().node(place),
            nw_run_on::NW_RUN_ON_THREAD_CPU => actor.cpu(place),
        };
        name.iter()
            .fold(placed, |it, name| it.name(name))
            .priority(priority)
            .send_times(send_times)
            .with(messages_per_turn, ActorBuilder::messages_per_turn)
            .with((mailbox_threshold, mailbox_limit), |it, (threshold, limit)| {
                it.mailbox(threshold, limit)
            })
            .with(pause_timeout, ActorBuilder::pause_timeout)
    }))
}

/// What the starts of one actor share.
pub(crate) struct Program {
    callbacks: nw_actor_callbacks,
    /// An exposed address.
    state: usize,
    /// Whether the spawn has succeeded, so that the state is ours to destroy.
    is_adopted: OnceLock<()>,
}

impl Program {
    /// # Safety
    ///
    /// The contract on options.
    pub(crate) unsafe fn new(
        callbacks: *const nw_actor_callbacks,
        state: *mut c_void,
    ) -> Outcome<Arc<Self>> {
        // SAFETY: the caller's promise.
        let callbacks = unsafe { argument::options(callbacks) }?;
        given(callbacks.receive, "callbacks->receive")?;
        Ok(Arc::new(Self {
            callbacks,
            state: state.expose_provenance(),
            is_adopted: Default::default(),
        }))
    }

    pub(crate) fn adopt(&self) {
        self.is_adopted.get_or_init(|| ());
    }

    pub(crate) fn start(
        self: &Arc<Self>,
        builder: ActorBuilder<'_>,
    ) -> nearwire::Result<Addr<Packet>> {
        let state = std::ptr::with_exposed_provenance_mut(self.state);
        builder.spawn(Callbacks { program: self.clone(), state, holder: Holder::new() })
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if let (Some(destroy), Some(())) = (self.callbacks.destroy, self.is_adopted.get()) {
            // SAFETY: the caller gave the two together, and no start is left to use the state.
            unsafe { destroy(std::ptr::with_exposed_provenance_mut(self.state)) };
        }
    }
}

pub(crate) struct Callbacks {
    program: Arc<Program>,
    pub(crate) state: *mut c_void,
    pub(crate) holder: Holder,
}

// SAFETY: the header says that handlers run on any thread, and the holder is empty between them.
unsafe impl Send for Callbacks {}

pub(crate) fn outcome(callback: impl FnOnce() -> MaybeUninit<nw_status>) -> Handled {
    // SAFETY: C has returned an integer of this size.
    Ok(call_back(|| unsafe { std::mem::transmute::<MaybeUninit<nw_status>, i32>(callback()) })?)
}

impl Actor for Callbacks {
    type Message = Packet;

    fn init(&mut self, cx: &mut Context<Self>) -> Handled {
        self.program.callbacks.init.map_or(Ok(()), |init| {
            // SAFETY: it gets what the header says.
            outcome(|| unsafe { init(&mut self.state, &mut nw_context::new(cx, None)) })
        })
    }

    fn receive(&mut self, message: Packet, cx: &mut Context<Self>) -> Handled {
        let receive = self.program.callbacks.receive.expect("it was checked");
        let (caller, sender, group) = (cx.defer(), cx.sender().cloned(), cx.group().cloned());
        let origin = Origin {
            sender: sender.as_ref(),
            caller: caller.as_ref(),
            group: group.as_ref(),
            missed: cx.missed(),
            postmark: nw_postmark::of_context(cx),
        };
        let mut context = nw_context::new(cx, caller.as_ref());
        self.holder.show(message, origin, |view| {
            // SAFETY: it gets what the header says.
            outcome(|| unsafe { receive(self.state, &mut context, view) })
        })?;
        if let Some(caller) = context.unanswered {
            context.cx.refuse(caller, "it handled the message without a reply");
        }
        Ok(())
    }

    fn notice(&mut self, ending: Ending, cx: &mut Context<Self>) -> Handled {
        self.program.callbacks.notice.map_or(Ok(()), |notice| {
            // SAFETY: it gets what the header says.
            outcome(|| unsafe {
                notice(self.state, &mut nw_context::new(cx, None), &EndingView::new(&ending).view)
            })
        })
    }

    fn missed(&mut self, notice: nearwire::Error, cx: &mut Context<Self>) -> Handled {
        tracing::warn!("{notice}");
        let (Some(missed), nearwire::Error::Missed { count, .. }) =
            (self.program.callbacks.missed, &notice)
        else {
            return Ok(());
        };
        let (mut text, mut context) = (Terminated::default(), nw_context::new(cx, None));
        // SAFETY: it gets what the header says.
        outcome(|| unsafe {
            missed(self.state, &mut context, *count, text.set(notice.to_string()))
        })
    }

    fn terminate(&mut self, reason: &Reason, cx: &mut Context<Self>) {
        if let Some(terminate) = self.program.callbacks.terminate {
            let (mut text, mut context) = (Terminated::default(), nw_context::new(cx, None));
            // SAFETY: it gets what the header says.
            unsafe {
                terminate(
                    self.state,
                    &mut context,
                    reason.into(),
                    text.set(reason.text().unwrap_or_default()),
                )
            };
        }
    }
}

pub(crate) fn offer_addr<M>(place: Option<&mut *mut Reference>, addr: &Addr<M>) {
    offer(place, addr.reference().expect("a spawn gives a reference").clone());
}

/// # Safety
///
/// The contract on options.
pub(crate) unsafe fn spawn(
    builder: ActorBuilder<'_>,
    (callbacks, state): (*const nw_actor_callbacks, *mut c_void),
    options: *const nw_actor_options<'_>,
    actor: Option<&mut *mut Reference>,
) -> Outcome {
    // SAFETY: the caller's promise.
    let (program, setup) = unsafe { (Program::new(callbacks, state)?, setup(options)?) };
    offer_addr(actor, &program.start(setup(builder))?);
    program.adopt();
    Ok(())
}

/// Starts an actor, which others can reach once this returns. `callbacks` is copied. If it fails, no
/// callback runs and `state` stays the caller's. Unless `actor` is null, the caller frees it.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_actor_spawn(
    system: Option<&System>,
    callbacks: *const nw_actor_callbacks,
    state: *mut c_void,
    options: *const nw_actor_options<'_>,
    actor: Option<&mut *mut Reference>,
) -> nw_status {
    // SAFETY: the contract on options.
    guard(|| unsafe { spawn(given(system, "system")?.actor(), (callbacks, state), options, actor) })
}
