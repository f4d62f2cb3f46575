//! kameo, with unbounded mailboxes and without tracing.

use anyhow::{Result, anyhow};
use kameo::actor::{ActorRef, Spawn};
use kameo::error::Infallible;
use kameo::message::{Context, Message};
use kameo::{Actor, mailbox};

use super::benchmarks::{BenchActor, BenchMessage, Runtime};

pub struct Kameo;

#[derive(Clone)]
pub struct Addr(ActorRef<BenchActor<Addr>>);

impl Actor for BenchActor<Addr> {
    type Args = Self;
    type Error = Infallible;

    async fn on_start(actor: Self, _: ActorRef<Self>) -> Result<Self, Infallible> {
        Ok(actor)
    }
}

impl Message<BenchMessage<Addr>> for BenchActor<Addr> {
    type Reply = ();

    async fn handle(&mut self, message: BenchMessage<Addr>, cx: &mut Context<Self, ()>) {
        if !Self::handle(self, message, |to, message| {
            Kameo.send(to, message).expect("its partner lives")
        }) {
            cx.stop();
        }
    }
}

impl Runtime for Kameo {
    type Addr = Addr;

    fn spawn(&self, actor: BenchActor<Addr>) -> Result<Addr> {
        Ok(Addr(BenchActor::spawn_with_mailbox(actor, mailbox::unbounded())))
    }

    fn send(&self, to: &Addr, message: BenchMessage<Addr>) -> Result<()> {
        to.0.tell(message).try_send().map_err(|error| anyhow!("{error}"))
    }
}
