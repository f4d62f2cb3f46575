//! A state machine, with a timeout for each state.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Reason;
use crate::actor::{Actor, Context, Outcome, Payload};

/// Data, and what each event does in each state. Spawn it as a [`Machine`].
#[expect(unused_variables, reason = "the names are for implementers")]
pub trait StateMachine: Send + Sized + 'static {
    /// Usually an enum.
    type State: Send + 'static;
    /// What the machine receives.
    type Event: Payload;

    /// Runs on entering a state, the first included. Gives how long the machine may stay there.
    fn enter(
        &mut self,
        state: &Self::State,
        cx: &mut Context<Machine<Self>>,
    ) -> Outcome<Option<Duration>> {
        Ok(None)
    }

    /// Handles an event.
    fn event(
        &mut self,
        state: &Self::State,
        event: Self::Event,
        cx: &mut Context<Machine<Self>>,
    ) -> Outcome<Transition<Self::State>>;

    /// Runs when the machine has stayed in a state for as long as [`enter`](Self::enter) allowed.
    fn timed_out(
        &mut self,
        state: &Self::State,
        cx: &mut Context<Machine<Self>>,
    ) -> Outcome<Transition<Self::State>> {
        Ok(Transition::Stay)
    }

    /// As [`Actor::terminate`].
    fn terminate(&mut self, state: &Self::State, reason: &Reason, cx: &mut Context<Machine<Self>>) {
    }
}

/// What follows an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transition<S> {
    /// The state stays, and its timeout runs on.
    Stay,
    /// A state is entered, even if it is the same, and its timeout starts.
    To(S),
}

/// A [`StateMachine`] as an actor.
#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(
    serialize = "M: Serialize, M::State: Serialize",
    deserialize = "M: Deserialize<'de>, M::State: Deserialize<'de>"
))]
pub struct Machine<M: StateMachine> {
    data: M,
    state: M::State,
}

impl<M: StateMachine> Machine<M> {
    /// A machine that starts in `state`.
    pub fn new(data: M, state: M::State) -> Self {
        Self { data, state }
    }

    fn follow(&mut self, transition: Transition<M::State>, cx: &mut Context<Self>) -> Outcome {
        let Transition::To(state) = transition else {
            return Ok(());
        };
        self.state = state;
        self.enter_state(cx)
    }

    fn enter_state(&mut self, cx: &mut Context<Self>) -> Outcome {
        let timeout = self.data.enter(&self.state, cx)?;
        cx.set_timeout(timeout);
        Ok(())
    }
}

impl<M: StateMachine> Actor for Machine<M> {
    type Message = M::Event;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        self.enter_state(cx)
    }

    fn receive(&mut self, event: M::Event, cx: &mut Context<Self>) -> Outcome {
        let transition = self.data.event(&self.state, event, cx)?;
        self.follow(transition, cx)
    }

    fn timed_out(&mut self, cx: &mut Context<Self>) -> Outcome {
        let transition = self.data.timed_out(&self.state, cx)?;
        self.follow(transition, cx)
    }

    fn terminate(&mut self, reason: &Reason, cx: &mut Context<Self>) {
        self.data.terminate(&self.state, reason, cx);
    }
}
