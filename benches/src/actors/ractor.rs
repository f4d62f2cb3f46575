//! ractor, with native async traits and without tracing spans. Its mailboxes are unbounded.

use anyhow::{Result, anyhow};
use ractor::{Actor, ActorProcessingErr, ActorRef, ActorRuntime};

use super::play::{Ball, Player, Runtime};

pub struct Ractor;

#[derive(Clone)]
pub struct Addr(ActorRef<Ball<Addr>>);

impl Actor for Ractor {
    type Msg = Ball<Addr>;
    type State = Player<Addr>;
    type Arguments = Player<Addr>;

    async fn pre_start(
        &self,
        _: ActorRef<Self::Msg>,
        player: Self::State,
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(player)
    }

    async fn handle(
        &self,
        own: ActorRef<Self::Msg>,
        ball: Self::Msg,
        player: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        if !player.handle(ball, |to, ball| self.send(to, ball).expect("its partner lives")) {
            own.stop(None);
        }
        Ok(())
    }
}

impl Runtime for Ractor {
    type Addr = Addr;

    fn spawn(&self, player: Player<Addr>) -> Result<Addr> {
        Ok(Addr(ActorRuntime::spawn_instant(None, Self, player)?.0))
    }

    fn send(&self, to: &Addr, ball: Ball<Addr>) -> Result<()> {
        to.0.send_message(ball).map_err(|error| anyhow!("{error}"))
    }
}
