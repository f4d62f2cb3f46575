//! Actors: handlers with state and a mailbox, in this process or another.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use nearwire::actor::{Actor, Context, Outcome, System};
//!
//! struct Total(u64);
//!
//! impl Actor for Total {
//!     type Message = u64;
//!
//!     fn receive(&mut self, term: u64, cx: &mut Context<Self>) -> Outcome {
//!         self.0 += term;
//!         cx.reply(self.0);
//!         Ok(())
//!     }
//! }
//!
//! let system = System::start()?;
//! let total = system.actor().name("total").spawn(Total(0))?;
//! system.send(&total, 2)?;
//! let sum: u64 = system.call(&total, 3, Duration::from_secs(1))?;
//! # Ok::<(), nearwire::Error>(())
//! ```
//!
//! Another process reaches it with the same calls, through [`Addr::named`]. An actor is a worker
//! too, so plain workers can send to it, call it, monitor it and link to it.

// A `System` is one plain worker, whose inbox and outbox all its actors share. Each actor is a `cell`,
// listed in the system's `registry`.
//
// A message to an actor of the same system goes straight to the mailbox in that actor's cell. Any other
// leaves by `mail::outgoing`, and comes in through the other system's `incoming`. `scheduling` gives each
// cell that has work a `turn`, in which the actor's handlers run with a `context`.

mod addr;
mod behaviours;
mod cell;
mod context;
mod delivery;
mod event_handling;
mod groups;
mod incoming;
mod mail;
mod moves;
mod queues;
mod registry;
mod report;
mod runtime_state;
mod scheduling;
mod shutdown;
mod spawn;
mod supervision;
mod sync;
mod system;
mod system_state;
mod termination;
mod turn;

pub use addr::{Addr, SendError};
pub use behaviours::events::{EventHandler, EventManager, HandlerId};
pub use behaviours::machine::{Machine, StateMachine, Transition};
pub use behaviours::server::{Request, Served, Server};
pub use cell::{Info, Status};
pub use context::Context;
pub use mail::call_handle::Call;
pub use mail::payload::{Checked, Local, Payload, Plain};
pub use moves::Movable;
pub use scheduling::timers::Timer;
pub use spawn::{ActorBuilder, Handler};
pub use supervision::supervisor::{Child, Restart, Strategy, Supervisor};
pub use system::{Counts, System, SystemBuilder};

use crate::{Ending, Reason};

/// What a handler returns. An error ends its actor with [`Reason::Failed`].
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// State, with the handlers that alone touch it. They run one at a time, and on a pool they must
/// not block. A panic in one ends this actor alone.
#[expect(unused_variables, reason = "the names are for implementers")]
pub trait Actor: Send + Sized + 'static {
    /// The type of message that the actor receives.
    type Message: Payload;

    /// For the actors of this crate: runs within `spawn`, which fails with its error.
    #[doc(hidden)]
    fn before_spawn(&mut self, domain: &crate::Domain) -> crate::Result<()> {
        Ok(())
    }

    /// Runs first, on the actor's own thread or node.
    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        Ok(())
    }

    /// Handles a message.
    fn receive(&mut self, message: Self::Message, cx: &mut Context<Self>) -> Outcome;

    /// Handles the end of a monitored worker, or a [trapped](Context::trap_exits) exit.
    fn notice(&mut self, ending: Ending, cx: &mut Context<Self>) -> Outcome {
        Ok(())
    }

    /// Handles an [`Error::Missed`](crate::Error::Missed): as a subscriber, this actor has missed messages that no
    /// later one [tells of](Context::missed). The default logs a warning.
    fn missed(&mut self, notice: crate::Error, cx: &mut Context<Self>) -> Outcome {
        crate::types::warn(format_args!("{notice}"));
        Ok(())
    }

    /// Runs when the time given to [`Context::set_timeout`] is up.
    fn timed_out(&mut self, cx: &mut Context<Self>) -> Outcome {
        Ok(())
    }

    /// Runs last, whatever the reason, even after a panic. What this handler sends comes before
    /// the news of the actor's end.
    fn terminate(&mut self, reason: &Reason, cx: &mut Context<Self>) {}
}
