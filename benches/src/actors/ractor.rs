//! ractor, with native async traits and without tracing spans. Its mailboxes are unbounded.

use anyhow::{Result, anyhow};
use ractor::{Actor, ActorProcessingErr, ActorRef, ActorRuntime};

use super::benchmarks::{BenchActor, BenchMessage, Runtime};

pub struct Ractor;

#[derive(Clone)]
pub struct Addr(ActorRef<BenchMessage<Addr>>);

impl Actor for Ractor {
    type Msg = BenchMessage<Addr>;
    type State = BenchActor<Addr>;
    type Arguments = BenchActor<Addr>;

    async fn pre_start(
        &self,
        _: ActorRef<Self::Msg>,
        actor: Self::State,
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(actor)
    }

    async fn handle(
        &self,
        own: ActorRef<Self::Msg>,
        message: Self::Msg,
        actor: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        if !actor.handle(message, |to, message| self.send(to, message).expect("its partner lives"))
        {
            own.stop(None);
        }
        Ok(())
    }
}

impl Runtime for Ractor {
    type Addr = Addr;

    fn spawn(&self, actor: BenchActor<Addr>) -> Result<Addr> {
        Ok(Addr(ActorRuntime::spawn_instant(None, Self, actor)?.0))
    }

    fn send(&self, to: &Addr, message: BenchMessage<Addr>) -> Result<()> {
        to.0.send_message(message).map_err(|error| anyhow!("{error}"))
    }
}
