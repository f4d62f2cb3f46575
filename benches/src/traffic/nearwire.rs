//! Traffic through nearwire's public API, with no option set but the way to wait. Each sender and
//! each receiver is a worker, and each action is given as text unless the traffic asks for handles.

use anyhow::{Context, Result};
use nearwire::{Action, Envelope, Message, Outbox, Publisher, Reference, Worker};

use super::checker::Checker;
use super::contents::Contents;
use super::script::Script;
use super::{Received, Receivers, Senders, loops};
use crate::payload::SMALL_BYTES;
use crate::protocol::{Role, TIMEOUT};
use crate::scenario::Traffic;
use crate::scenario::traffic::{MAX_PAYLOAD_BYTES, Receiving, RoundTrip, Sending};
use crate::side::{MAX_BATCH, Side};
use crate::systems::nearwire::{join_domain, with_wait};

const GROUP: &str = "traffic";

pub fn run(side: &mut Side, traffic: Traffic) -> Result<()> {
    let script = Script::new(traffic);
    if traffic.uses_handles == Some(true) {
        let handles: Result<Vec<_>, _> =
            script.actions.iter().map(|text| Action::new(text)).collect();
        run_with_actions(side, &script, &handles?)
    } else {
        run_with_actions(side, &script, &script.actions)
    }
}

/// An action, as text or as a handle.
trait AnyAction {
    /// With handles, the reply to a call is also read in place.
    const IS_HANDLE: bool;

    fn envelope(&self) -> Envelope<'_>;
}

impl AnyAction for String {
    const IS_HANDLE: bool = false;

    #[inline(always)]
    fn envelope(&self) -> Envelope<'_> {
        self.into()
    }
}

impl AnyAction for Action {
    const IS_HANDLE: bool = true;

    #[inline(always)]
    fn envelope(&self) -> Envelope<'_> {
        self.into()
    }
}

/// Turns the ways to send and to receive into constants, so that the timed loops do not test them.
fn run_with_actions(side: &mut Side, script: &Script, actions: &[impl AnyAction]) -> Result<()> {
    match (side.setup.role, script.traffic.sending, script.traffic.receiving) {
        (Role::Lead, Sending::Copy, _) => lead::<_, false>(side, script, actions),
        (Role::Lead, Sending::Reserve, _) => lead::<_, true>(side, script, actions),
        (_, _, Receiving::Batch) => follow::<_, true>(side, script, actions),
        (_, _, Receiving::Single) => follow::<_, false>(side, script, actions),
    }
}

fn lead<A: AnyAction, const RESERVES: bool>(
    side: &mut Side,
    script: &Script,
    actions: &[A],
) -> Result<()> {
    let traffic = script.traffic;
    let mut workers = open_workers(side, traffic.senders)?;
    side.wait_for_other_side()?;
    let buffer = Buffer::new();
    if traffic.is_group {
        let mut publishers = Vec::new();
        for worker in &workers {
            let mut publisher = worker.publisher(GROUP).open()?;
            publisher.wait_for_subscribers(traffic.receivers, TIMEOUT)?;
            publishers.push(publisher);
        }
        return loops::lead(
            side,
            script,
            Publishers::<A, RESERVES> { publishers, workers, actions, buffer },
        );
    }
    let mut targets = Vec::new();
    for receiver in 0..traffic.receivers {
        targets.push(workers[0].wait_for(&worker_name(Role::Follower, receiver), TIMEOUT)?);
    }
    let uses_calls = traffic.round_trip == Some(RoundTrip::Call);
    loops::lead(
        side,
        script,
        DirectSenders::<A, RESERVES> { workers, targets, actions, buffer, uses_calls },
    )
}

fn follow<A: AnyAction, const BATCHES: bool>(
    side: &mut Side,
    script: &Script,
    actions: &[A],
) -> Result<()> {
    let traffic = script.traffic;
    let mut workers = open_workers(side, traffic.receivers)?;
    if traffic.is_group {
        for worker in &workers {
            worker.subscribe(GROUP)?;
        }
    }
    side.wait_for_other_side()?;
    let lead = workers[0].wait_for(&worker_name(Role::Lead, 0), TIMEOUT)?;
    let buffer = Buffer::new();
    loops::follow(side, script, Inboxes::<A, BATCHES> { workers, lead, actions, buffer, traffic })
}

fn worker_name(role: Role, number: usize) -> String {
    format!("{}-{number}", role.name())
}

fn open_workers(side: &Side, count: usize) -> Result<Vec<Worker>> {
    let domain = join_domain(&side.setup)?;
    let mut workers = Vec::new();
    for number in 0..count {
        let builder = domain.worker(&worker_name(side.setup.role, number));
        workers.push(with_wait(builder, side.setup.wait).open()?);
    }
    Ok(workers)
}

#[inline(always)]
fn received<'a>(message: &'a Message<'_>) -> Received<'a> {
    Received { payload: message.payload(), action: Some(message.action()) }
}

/// Where a payload is written before it is sent by copy.
#[repr(align(64))]
struct Buffer([u8; MAX_PAYLOAD_BYTES]);

impl Buffer {
    fn new() -> Box<Self> {
        Box::new(Self([0; MAX_PAYLOAD_BYTES]))
    }

    /// Writes a payload. A small one goes to `local`, which the compiler can keep in registers.
    #[inline(always)]
    fn fill<'a, const IS_SMALL: bool>(
        &'a mut self,
        local: &'a mut [u8; SMALL_BYTES],
        contents: Contents<IS_SMALL>,
    ) -> &'a [u8] {
        contents.write(if IS_SMALL { local } else { &mut self.0 })
    }
}

#[inline(always)]
fn send_by_copy<const IS_SMALL: bool>(
    outbox: &mut Outbox,
    target: &Reference,
    action: Envelope<'_>,
    contents: Contents<IS_SMALL>,
    buffer: &mut Buffer,
) -> Result<()> {
    outbox.send(target, action, buffer.fill(&mut [0; SMALL_BYTES], contents))?;
    Ok(())
}

#[inline(always)]
fn send_in_place<const IS_SMALL: bool>(
    outbox: &mut Outbox,
    target: &Reference,
    action: Envelope<'_>,
    contents: Contents<IS_SMALL>,
) -> Result<()> {
    let mut sender = outbox.to(target)?;
    let mut slot = sender.reserve(action, contents.bytes())?;
    contents.write(&mut slot);
    slot.commit();
    Ok(())
}

/// Workers that send to workers: in place if `RESERVES`, or else by copy.
struct DirectSenders<'a, A, const RESERVES: bool> {
    workers: Vec<Worker>,
    targets: Vec<Reference>,
    actions: &'a [A],
    buffer: Box<Buffer>,
    /// Whether a round trip is a call.
    uses_calls: bool,
}

impl<A: AnyAction, const RESERVES: bool> Senders for DirectSenders<'_, A, RESERVES> {
    #[inline(always)]
    fn send<const IS_SMALL: bool>(&mut self, contents: Contents<IS_SMALL>) -> Result<()> {
        let step = contents.step();
        let outbox = self.workers[step.sender()].outbox();
        let (target, action) =
            (&self.targets[step.receiver()], self.actions[step.action()].envelope());
        if RESERVES {
            send_in_place(outbox, target, action, contents)
        } else {
            send_by_copy(outbox, target, action, contents, &mut self.buffer)
        }
    }

    #[inline(always)]
    fn round_trip<const IS_SMALL: bool>(
        &mut self,
        contents: Contents<IS_SMALL>,
        check: impl Fn(Received<'_>) -> bool,
    ) -> Result<bool> {
        let step = contents.step();
        if !self.uses_calls {
            self.send(contents)?;
            return Ok(check(received(&self.workers[step.sender()].recv()?)));
        }
        let (target, action) =
            (&self.targets[step.receiver()], self.actions[step.action()].envelope());
        let mut local = [0; SMALL_BYTES];
        let payload = self.buffer.fill(&mut local, contents);
        let outbox = self.workers[step.sender()].outbox();
        if A::IS_HANDLE {
            return Ok(check(received(&outbox.call_in_place(target, action, payload, TIMEOUT)?)));
        }
        let reply = outbox.call(target, action, payload, TIMEOUT)?;
        Ok(check(Received { payload: &reply.payload, action: Some(&reply.action) }))
    }

    fn wait_for_follower(&mut self) -> Result<()> {
        self.workers[0].recv()?;
        Ok(())
    }
}

/// A publisher for each worker, which publishes in place if `RESERVES`.
struct Publishers<'a, A, const RESERVES: bool> {
    publishers: Vec<Publisher>,
    workers: Vec<Worker>,
    actions: &'a [A],
    buffer: Box<Buffer>,
}

impl<A: AnyAction, const RESERVES: bool> Senders for Publishers<'_, A, RESERVES> {
    #[inline(always)]
    fn send<const IS_SMALL: bool>(&mut self, contents: Contents<IS_SMALL>) -> Result<()> {
        let step = contents.step();
        let (publisher, action) =
            (&mut self.publishers[step.sender()], self.actions[step.action()].envelope());
        if RESERVES {
            let mut publication = publisher.reserve(action, contents.bytes())?;
            contents.write(&mut publication);
            publication.commit()?;
        } else {
            publisher.publish(action, self.buffer.fill(&mut [0; SMALL_BYTES], contents))?;
        }
        Ok(())
    }

    fn wait_for_follower(&mut self) -> Result<()> {
        self.workers[0].recv()?;
        Ok(())
    }
}

/// Workers that receive: many messages at a time if `BATCHES`, or else one.
struct Inboxes<'a, A, const BATCHES: bool> {
    workers: Vec<Worker>,
    /// The first sender.
    lead: Reference,
    actions: &'a [A],
    buffer: Box<Buffer>,
    traffic: Traffic,
}

impl<A: AnyAction, const BATCHES: bool> Inboxes<'_, A, BATCHES> {
    /// Gives each worker a turn to receive. A worker that is alone waits for a message. Several
    /// share this thread, so none of them may wait.
    #[inline(always)]
    fn receive_on_each(
        workers: &mut [Worker],
        mut handle: impl FnMut(usize, &Message<'_>, &mut Outbox),
    ) -> Result<()> {
        if let [worker] = workers {
            let (inbox, outbox) = worker.halves();
            if BATCHES {
                inbox.recv_batch(
                    MAX_BATCH,
                    #[inline(always)]
                    |message| handle(0, message, outbox),
                )?;
            } else {
                handle(0, &inbox.recv()?, outbox);
            }
            return Ok(());
        }
        for (receiver, worker) in workers.iter_mut().enumerate() {
            let (inbox, outbox) = worker.halves();
            if BATCHES {
                inbox.try_recv_batch(
                    MAX_BATCH,
                    #[inline(always)]
                    |message| handle(receiver, message, outbox),
                )?;
            } else if let Some(message) = inbox.try_recv()? {
                handle(receiver, &message, outbox);
            }
        }
        Ok(())
    }
}

impl<A: AnyAction, const BATCHES: bool> Receivers for Inboxes<'_, A, BATCHES> {
    #[inline(always)]
    fn receive(&mut self, mut read: impl FnMut(usize, Received<'_>)) -> Result<()> {
        Self::receive_on_each(
            &mut self.workers,
            #[inline(always)]
            |receiver, message, _| read(receiver, received(message)),
        )
    }

    #[inline(always)]
    fn echo<const IS_SMALL: bool>(&mut self, checker: &mut Checker<'_, IS_SMALL>) -> Result<()> {
        let Self { workers, actions, buffer, traffic, .. } = self;
        Self::receive_on_each(
            workers,
            #[inline(always)]
            |receiver, message, outbox| {
                if let Some(contents) = checker.check(receiver, received(message))
                    && let Err(error) =
                        send_back(outbox, message, actions, contents, buffer, traffic)
                {
                    checker.fail(error);
                }
            },
        )
    }

    fn notify_lead(&mut self) -> Result<()> {
        self.workers[0].send(&self.lead, "signal", b"")?;
        Ok(())
    }
}

/// Answers a message in the way that it came, with its action and its contents written afresh.
#[inline(always)]
fn send_back<A: AnyAction, const IS_SMALL: bool>(
    outbox: &mut Outbox,
    message: &Message<'_>,
    actions: &[A],
    contents: Contents<IS_SMALL>,
    buffer: &mut Buffer,
    traffic: &Traffic,
) -> Result<()> {
    let action = if A::IS_HANDLE {
        actions[contents.step().action()].envelope()
    } else {
        message.action().into()
    };
    if traffic.round_trip == Some(RoundTrip::Call) {
        let caller = message.caller().context("a call came as a plain message")?;
        outbox.reply(&caller, action, buffer.fill(&mut [0; SMALL_BYTES], contents))?;
        return Ok(());
    }
    match traffic.sending {
        Sending::Copy => send_by_copy(outbox, message.sender(), action, contents, buffer),
        Sending::Reserve => send_in_place(outbox, message.sender(), action, contents),
    }
}
