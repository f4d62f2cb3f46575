//! What the runtime keeps for one actor. Only the thread that runs the actor's turn changes this.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::mail::calls::Answer;
use super::moves::Codec;
use super::moves::migration::Migration;
use super::scheduling::futures::Awaited;
use super::{Actor, Context, Outcome, Timer};
use crate::Reason;
use crate::group::Roster;
use crate::types::reference::Incarnation;

pub(crate) struct RuntimeState<A: Actor> {
    pub(crate) traps_exits: bool,
    pub(crate) needs_init: bool,
    /// Whether the actor has yet to run on its present node, where its memory should be allocated.
    pub(crate) is_new_to_node: bool,
    /// Whether the actor may have sent anything by the system's outbox, which its ending must follow.
    pub(crate) has_used_outbox: bool,
    /// Set for a movable actor.
    pub(crate) codec: Option<&'static Codec<A>>,
    pub(crate) extras: Option<Box<Extras<A>>>,
}

/// The state that most actors never need, boxed to keep an actor small.
pub(crate) struct Extras<A: Actor> {
    /// Why the actor ends once the present handler returns.
    pub(crate) exit: Option<Reason>,
    /// The receivers that have paused the actor, each with the pause's deadline. After a timeout the
    /// receiver stays here with `None`, so that it cannot pause the actor again before it has had room.
    pub(crate) pauses: HashMap<Incarnation, Option<Instant>>,
    pub(crate) timers: HashMap<Timer, PendingTimer<A::Message>>,
    pub(crate) last_timer: u64,
    /// What to do with the answer to each of the actor's calls, by the call's number.
    pub(crate) calls: HashMap<u64, Continuation<A>>,
    pub(crate) futures: HashMap<u64, Awaited<A>>,
    /// By the name of the group.
    pub(crate) rosters: HashMap<String, Roster>,
    pub(crate) migration: Migration,
    /// The watched workers that ended while the actor moved, with the reasons that its old system heard.
    pub(crate) ended_during_move: HashMap<Incarnation, Reason>,
}

pub(crate) type Continuation<A> =
    Box<dyn FnOnce(&mut A, Answer, &mut Context<A>) -> Outcome + Send>;

/// The timer behind [`Context::set_timeout`].
pub(crate) const TIMEOUT: Timer = Timer(0);

pub(crate) struct PendingTimer<M> {
    pub(crate) due: Instant,
    /// `None` for the [`TIMEOUT`].
    pub(crate) message: Option<M>,
    pub(crate) repeat: Option<Repeat<M>>,
}

pub(crate) struct Repeat<M> {
    pub(crate) period: Duration,
    /// Makes the message for the next tick.
    pub(crate) copy: fn(&M) -> Option<M>,
}

impl<A: Actor> RuntimeState<A> {
    pub(crate) fn new(codec: Option<&'static Codec<A>>) -> Self {
        Self {
            traps_exits: false,
            needs_init: true,
            is_new_to_node: true,
            has_used_outbox: false,
            codec,
            extras: None,
        }
    }

    /// The extras, which are allocated at first use.
    pub(crate) fn extras(&mut self) -> &mut Extras<A> {
        self.extras.get_or_insert_with(|| {
            Box::new(Extras {
                exit: None,
                pauses: HashMap::default(),
                timers: HashMap::default(),
                last_timer: 0,
                calls: HashMap::default(),
                futures: HashMap::default(),
                rosters: HashMap::default(),
                migration: Migration::default(),
                ended_during_move: HashMap::default(),
            })
        })
    }

    /// False while a receiver has paused the actor, or a move has.
    #[inline]
    pub(crate) fn takes_inputs(&self) -> bool {
        let Some(extras) = &self.extras else {
            return true;
        };
        extras.migration.phase.takes_inputs() && !extras.is_paused()
    }

    #[inline]
    pub(crate) fn is_exiting(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.exit.is_some())
    }

    #[inline]
    pub(crate) fn take_exit(&mut self) -> Option<Reason> {
        self.extras.as_mut()?.exit.take()
    }
}

impl<A: Actor> Extras<A> {
    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        self.pauses.values().any(Option::is_some)
    }
}
