//! The shell's actor, which prints all that comes to it.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use nearwire::actor::{Actor, Addr, Context, Outcome, Payload, System};
use nearwire::{DomainBuilder, Ending, Packet, Priority, Reason, Via};

use crate::output::{name_of, one_line, one_line_of};

/// Prints a line that has no controls.
type Print = Box<dyn FnMut(String) + Send>;

type Errand = Box<dyn FnOnce(&mut Context<Listener>) + Send>;

/// The handle of the thread that reads commands.
pub(super) struct Shell {
    pub(super) system: System,
    pub(super) domain: DomainBuilder,
    pub(super) is_on_terminal: bool,
    actor: Addr<Input>,
    events: Arc<Events>,
}

/// How many messages and endings have been printed that no `wait` has counted yet.
#[derive(Default)]
struct Events {
    count: Mutex<u64>,
    changed: Condvar,
}

pub(super) struct Listener {
    print: Print,
    events: Arc<Events>,
}

pub(super) enum Input {
    Packet(Packet),
    Errand(Errand),
}

impl Payload for Input {
    fn encode(&self, _: &mut Packet) -> Outcome {
        Err("an errand stays in its process".into())
    }

    fn decode(packet: &Packet) -> Outcome<Self> {
        Ok(Self::Packet(packet.clone()))
    }
}

impl Shell {
    pub(super) fn start(
        name: Option<&str>,
        domain: DomainBuilder,
        is_on_terminal: bool,
        print: Print,
    ) -> Result<Self> {
        let (bare, joined) = crate::join_for(name.unwrap_or_default(), domain.clone())?;
        let system = System::builder().domain(&joined).threads(1).start()?;
        let (events, builder) = (Arc::<Events>::default(), system.actor().thread());
        let builder = if name.is_some() { builder.name(bare) } else { builder };
        let actor = builder.spawn(Listener { print, events: events.clone() })?;
        Ok(Self { system, domain: domain.name(joined.name()), is_on_terminal, actor, events })
    }

    /// Has the actor do something, ahead of its messages, and gives where the answer will come.
    pub(super) fn begin<T: Send + 'static>(
        &self,
        errand: impl FnOnce(&mut Context<Listener>, SyncSender<T>) + Send + 'static,
    ) -> Receiver<T> {
        let (answer, answered) = mpsc::sync_channel(1);
        let errand = Input::Errand(Box::new(|cx| errand(cx, answer)));
        // If it has ended, the errand is dropped, and no answer comes.
        let _ = self.system.send_with(&self.actor, errand, Priority::Urgent);
        answered
    }

    pub(super) fn act<T: Send + 'static>(
        &self,
        errand: impl FnOnce(&mut Context<Listener>) -> nearwire::Result<T> + Send + 'static,
    ) -> Result<T> {
        answer(&self.begin(|cx, answer| _ = answer.send(errand(cx))))
    }

    /// Waits until so many more messages and endings have come than earlier waits have counted.
    pub(super) fn wait(&self, count: u64, timeout: Duration) -> Result<()> {
        let come = self.events.count.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.events.changed.wait_timeout_while(come, timeout, |come| *come < count);
        let (mut come, _) = waited.unwrap_or_else(PoisonError::into_inner);
        ensure!(*come >= count, "timed out: only {come} of {count} have come");
        *come -= count;
        Ok(())
    }
}

pub(super) fn answer<T>(answered: &Receiver<nearwire::Result<T>>) -> Result<T> {
    Ok(answered.recv().context("the shell's actor has been killed")??)
}

/// Ends the shell's actor when it is dropped. Any other reason would end those that it is linked to.
pub(super) struct Leaving<'a>(pub(super) &'a Shell);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        let _ = self.0.begin(|cx, _: SyncSender<()>| cx.stop(Reason::Normal));
        self.0.system.wait_timeout(Duration::from_secs(5));
    }
}

impl Listener {
    fn tell(&mut self, line: String) {
        (self.print)(line);
        *self.events.count.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.events.changed.notify_all();
    }
}

impl Actor for Listener {
    type Message = Input;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        cx.trap_exits(true);
        Ok(())
    }

    fn receive(&mut self, input: Input, cx: &mut Context<Self>) -> Outcome {
        let Packet { action, payload, blobs, .. } = match input {
            Input::Packet(packet) => packet,
            Input::Errand(errand) => {
                errand(cx);
                return Ok(());
            }
        };
        let sender = cx.sender().filter(|sender| sender.address().is_some());
        let facts = [
            cx.group().map(|group| format!(" in {group}")),
            sender.map(|sender| format!(" from {}", name_of(sender))),
            (!action.is_empty()).then(|| format!(" [{action}]")),
            (!blobs.is_empty()).then(|| format!(" with {} blobs", blobs.len())),
            (cx.missed() > 0).then(|| format!(" after {} missed", cx.missed())),
        ];
        let facts = one_line(&String::from_iter(facts.into_iter().flatten()));
        self.tell(format!("message{facts}: {}", one_line_of(&payload)));
        if let Some(caller) = cx.defer() {
            cx.refuse(&caller, "a shell answers no calls");
        }
        Ok(())
    }

    fn notice(&mut self, ending: Ending, _: &mut Context<Self>) -> Outcome {
        let what = if ending.via == Via::Request { "asks the shell to exit" } else { "ended" };
        self.tell(one_line(&format!("{} {what}: {}", name_of(&ending.worker), ending.reason)));
        Ok(())
    }
}
