//! A typed server, whose every call gets a reply.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Reason;
use crate::actor::{Actor, Context, Outcome, Payload};

/// State that answers calls and takes casts. Spawn it as [`Served`].
///
/// ```no_run
/// use std::time::Duration;
///
/// use nearwire::actor::{Context, Outcome, Request, Served, Server, System};
///
/// struct Stack(Vec<u32>);
///
/// impl Server for Stack {
///     type Call = ();
///     type Reply = Option<u32>;
///     type Cast = u32;
///
///     fn call(&mut self, (): (), _: &mut Context<Served<Self>>) -> Outcome<Option<u32>> {
///         Ok(self.0.pop())
///     }
///
///     fn cast(&mut self, value: u32, _: &mut Context<Served<Self>>) -> Outcome {
///         Ok(self.0.push(value))
///     }
/// }
///
/// let system = System::start()?;
/// let stack = system.spawn(Served(Stack(Vec::new())))?;
/// system.send(&stack, Request::Cast(7))?;
/// assert_eq!(system.ask(&stack, (), Duration::from_secs(1))?, Some(7));
/// # Ok::<(), nearwire::Error>(())
/// ```
#[expect(unused_variables, reason = "the names are for implementers")]
pub trait Server: Send + Sized + 'static {
    /// A request that gets a reply.
    type Call: Serialize + DeserializeOwned + Send + 'static;
    /// The reply to a call.
    type Reply: Payload;
    /// A request that gets no reply.
    type Cast: Serialize + DeserializeOwned + Send + 'static;

    /// As [`Actor::init`].
    fn init(&mut self, cx: &mut Context<Served<Self>>) -> Outcome {
        Ok(())
    }

    /// Answers a call.
    fn call(&mut self, call: Self::Call, cx: &mut Context<Served<Self>>) -> Outcome<Self::Reply>;

    /// Handles a cast.
    fn cast(&mut self, cast: Self::Cast, cx: &mut Context<Served<Self>>) -> Outcome;

    /// As [`Actor::notice`].
    fn notice(&mut self, ending: crate::Ending, cx: &mut Context<Served<Self>>) -> Outcome {
        Ok(())
    }

    /// As [`Actor::terminate`].
    fn terminate(&mut self, reason: &Reason, cx: &mut Context<Served<Self>>) {}
}

/// A [`Server`] as an actor.
#[derive(Debug, Serialize, Deserialize)]
pub struct Served<S>(pub S);

/// What a [`Server`] receives.
#[derive(Serialize, Deserialize)]
#[serde(bound = "", rename_all = "lowercase")]
pub enum Request<S: Server> {
    /// A request to send as a call: see [`System::ask`](crate::actor::System::ask).
    Call(S::Call),
    /// A request to send as a plain message.
    Cast(S::Cast),
}

impl<S: Server> std::fmt::Debug for Request<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if let Self::Call(_) = self { "Call" } else { "Cast" })
    }
}

impl crate::actor::System {
    /// As [`call`](Self::call), with the types of a [`Server`].
    pub fn ask<S: Server>(
        &self,
        server: &crate::actor::Addr<Request<S>>,
        call: S::Call,
        timeout: std::time::Duration,
    ) -> crate::Result<S::Reply> {
        self.call(server, Request::Call(call), timeout)
    }
}

impl<S: Server> Actor for Served<S> {
    type Message = Request<S>;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        self.0.init(cx)
    }

    fn receive(&mut self, request: Request<S>, cx: &mut Context<Self>) -> Outcome {
        match request {
            Request::Call(call) => {
                let reply = self.0.call(call, cx)?;
                cx.reply(reply);
                Ok(())
            }
            Request::Cast(cast) => self.0.cast(cast, cx),
        }
    }

    fn notice(&mut self, ending: crate::Ending, cx: &mut Context<Self>) -> Outcome {
        self.0.notice(ending, cx)
    }

    fn terminate(&mut self, reason: &Reason, cx: &mut Context<Self>) {
        self.0.terminate(reason, cx);
    }
}
