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

// A `System` is a `host`: one plain worker, whose inbox and outbox all its actors share. A message
// to an actor of the same host goes straight to the `mailbox` in its `cell`. Any other leaves by the
// `post` and comes in through `incoming`. The `scheduler` gives each cell with work a `turn`.
mod addr;
mod calls;
mod cell;
mod child_process;
mod context;
mod departure;
mod events;
mod futures;
mod gate;
mod groups;
mod host;
mod idlers;
mod incoming;
mod journey;
mod machine;
mod mailbox;
mod moving;
mod overflow;
mod payload;
mod post;
mod report;
mod routes;
mod scheduler;
mod server;
mod shutdown;
mod spawn;
mod supervisor;
mod sync;
mod system;
mod timers;
mod turn;

pub use addr::{Addr, SendError};
pub use calls::Call;
pub use cell::{Info, Status};
pub use context::Context;
pub use events::{EventHandler, EventManager, HandlerId};
pub use machine::{Machine, StateMachine, Transition};
pub use moving::Movable;
pub use payload::{Checked, Local, Payload, Plain};
pub use server::{Request, Served, Server};
pub use spawn::{ActorBuilder, Handler};
pub use supervisor::{Child, Restart, Strategy, Supervisor};
pub use system::{Counts, System, SystemBuilder};
pub use timers::Timer;

use crate::{Ending, Reason};

/// What a handler returns. An error ends its actor with [`Reason::Failed`].
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// State, with the handlers that alone touch it. They run one at a time, and on a pool they must
/// not block. A panic in one ends this actor alone.
#[expect(unused_variables, reason = "the names are for implementers")]
pub trait Actor: Send + Sized + 'static {
    /// What it receives.
    type Message: Payload;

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

    /// Runs when the time given to [`Context::set_timeout`] is up.
    fn timed_out(&mut self, cx: &mut Context<Self>) -> Outcome {
        Ok(())
    }

    /// Runs last, whatever the reason, even after a panic. What it sends comes before the news of
    /// its end.
    fn terminate(&mut self, reason: &Reason, cx: &mut Context<Self>) {}
}
