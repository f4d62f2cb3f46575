//! kameo, with unbounded mailboxes and without tracing.

use anyhow::{Result, anyhow};
use kameo::actor::{ActorRef, Spawn};
use kameo::error::Infallible;
use kameo::message::{Context, Message};
use kameo::{Actor, mailbox};

use super::play::{Ball, Player, Runtime};

pub struct Kameo;

#[derive(Clone)]
pub struct Addr(ActorRef<Player<Addr>>);

impl Actor for Player<Addr> {
    type Args = Self;
    type Error = Infallible;

    async fn on_start(player: Self, _: ActorRef<Self>) -> Result<Self, Infallible> {
        Ok(player)
    }
}

impl Message<Ball<Addr>> for Player<Addr> {
    type Reply = ();

    async fn handle(&mut self, ball: Ball<Addr>, cx: &mut Context<Self, ()>) {
        if !Self::handle(self, ball, |to, ball| Kameo.send(to, ball).expect("its partner lives")) {
            cx.stop();
        }
    }
}

impl Runtime for Kameo {
    type Addr = Addr;

    fn spawn(&self, player: Player<Addr>) -> Result<Addr> {
        Ok(Addr(Player::spawn_with_mailbox(player, mailbox::unbounded())))
    }

    fn send(&self, to: &Addr, ball: Ball<Addr>) -> Result<()> {
        to.0.tell(ball).try_send().map_err(|error| anyhow!("{error}"))
    }
}
