//! One actor, as its runner sees it: its turns, and its end.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::cell::{Cell, Letter, SenderInfo, Signal, Status};
use super::mail::calls::Answer;
use super::mail::mailbox::Next;
use super::moves::Codec;
use super::moves::migration::Migration;
use super::scheduling::futures::Awaited;
use super::scheduling::timers::{Reminder, after};
use super::{Actor, Context, Outcome, Timer};
use crate::group::Roster;
use crate::service::{Event, Trouble};
use crate::types::ending::Effect;
use crate::types::reference::Incarnation;
use crate::{Ending, Reason, numa};

pub(crate) struct Body<A: Actor> {
    /// Gone once it has ended.
    pub(crate) actor: Option<Box<A>>,
    pub(crate) state: State<A>,
}

/// What the runtime keeps for an actor, which its [`Context`] changes.
pub(crate) struct State<A: Actor> {
    pub(crate) traps_exits: bool,
    pub(crate) needs_init: bool,
    /// Whether it is yet to run on the node that it has now.
    pub(crate) is_far: bool,
    /// Whether anything of it may have gone by the post.
    pub(crate) has_posted: bool,
    pub(crate) codec: Option<&'static Codec<A>>,
    /// Most actors never need it.
    pub(crate) rare: Option<Box<Rare<A>>>,
}

pub(crate) type Continuation<A> =
    Box<dyn FnOnce(&mut A, Answer, &mut Context<A>) -> Outcome + Send>;

pub(crate) struct Rare<A: Actor> {
    pub(crate) exit: Option<Reason>,
    /// The receivers that have paused it, each with when that lapses. One whose pause has lapsed
    /// stays, with nothing, so that it cannot pause it again before it has had room.
    pub(crate) pauses: HashMap<Incarnation, Option<Instant>>,
    pub(crate) timers: HashMap<Timer, Pending<A::Message>>,
    pub(crate) last_timer: u64,
    pub(crate) calls: HashMap<u64, Continuation<A>>,
    pub(crate) futures: HashMap<u64, Awaited<A>>,
    /// By the text that names their group.
    pub(crate) rosters: HashMap<String, Roster>,
    pub(crate) migration: Option<Migration>,
    /// Why workers that it watched ended while it moved.
    pub(crate) missed: HashMap<Incarnation, Reason>,
}

impl<A: Actor> Rare<A> {
    #[inline]
    fn is_paused(&self) -> bool {
        self.pauses.values().any(Option::is_some)
    }
}

/// The timer behind [`Context::set_timeout`].
pub(crate) const TIMEOUT: Timer = Timer(0);

pub(crate) struct Pending<M> {
    pub(crate) due: Instant,
    /// Nothing for the [`TIMEOUT`].
    pub(crate) message: Option<M>,
    pub(crate) repeat: Option<(Duration, Copier<M>)>,
}

pub(crate) type Copier<M> = fn(&M) -> Option<M>;

impl<A: Actor> State<A> {
    pub(crate) fn new(codec: Option<&'static Codec<A>>) -> Self {
        Self {
            traps_exits: false,
            needs_init: true,
            is_far: true,
            has_posted: false,
            codec,
            rare: None,
        }
    }

    pub(crate) fn rare(&mut self) -> &mut Rare<A> {
        self.rare.get_or_insert_with(|| {
            let (exit, pauses, timers, last_timer, calls, futures, rosters, migration, missed) =
                Default::default();
            Box::new(Rare {
                exit,
                pauses,
                timers,
                last_timer,
                calls,
                futures,
                rosters,
                migration,
                missed,
            })
        })
    }

    #[inline]
    fn takes_letters(&self) -> bool {
        self.rare.as_ref().is_none_or(|rare| {
            rare.migration.as_ref().is_none_or(Migration::is_deferred) && !rare.is_paused()
        })
    }

    #[inline]
    fn take_exit(&mut self) -> Option<Reason> {
        self.rare.as_mut()?.exit.take()
    }
}

impl<A: Actor> Cell<A> {
    /// Takes a turn. Returns true if it is still scheduled.
    #[inline]
    pub(crate) fn run(self: &Arc<Self>) -> bool {
        let Body { actor: place, state } = &mut *self.body.lock();
        if state.is_far {
            // Allocated by a thread of its node.
            *place = place.take().map(|far| Box::new(*far));
        }
        let Some(actor) = place else {
            return false;
        };
        let mut cx = Context { cell: self, state, sender_info: SenderInfo::default() };
        let turn = catch_unwind(AssertUnwindSafe(|| {
            if cx.state.is_far {
                cx.settle(actor)?;
            }
            cx.handle_some(actor)
        }));
        let reason = match turn {
            Ok(Ok(is_scheduled)) => match cx.state.take_exit() {
                Some(reason) => reason,
                None => return is_scheduled,
            },
            Ok(Err(error)) => Reason::Failed(error.to_string()),
            Err(panic) => Reason::Panicked(text_of(&*panic)),
        };
        cx.end(place.take().expect("it has just run"), reason);
        false
    }
}

pub(crate) fn text_of(panic: &dyn Any) -> String {
    let text = panic
        .downcast_ref::<&str>()
        .copied()
        .or(panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or_default().to_owned()
}

impl<A: Actor> Context<'_, A> {
    /// Starts the actor, or has this thread allocate what its state points to anew, if that can be done.
    #[cold]
    fn settle(&mut self, actor: &mut A) -> Outcome {
        self.state.is_far = false;
        if std::mem::take(&mut self.state.needs_init) {
            actor.init(self)?;
        } else if let Some(codec) = self.state.codec {
            *actor = (codec.load)(&(codec.save)(actor)?)?;
        }
        self.cell.core.phase.store(Status::Running as u8, Relaxed);
        Ok(())
    }

    /// Returns false once the mailbox is idle.
    #[inline]
    fn handle_some(&mut self, actor: &mut A) -> Outcome<bool> {
        let (cell, mut released) = (self.cell, Vec::new());
        let core = &cell.core;
        for _ in 0..core.messages_per_turn {
            if self.state.is_far || self.state.rare.as_ref().is_some_and(|rare| rare.exit.is_some())
            {
                break;
            }
            let next = cell.mailbox.pop(self.state.takes_letters(), core.limits().0, &mut released);
            while let Some(paused) = released.pop() {
                paused.release(&core.system, core.reference.identity());
            }
            match next {
                None => return Ok(false),
                Some(Next::Letter(Letter::Message(message, sender_info))) => {
                    self.receive(actor, message, sender_info)?
                }
                Some(Next::Letter(Letter::Timer(timer))) => self.fire(actor, timer)?,
                Some(Next::Letter(Letter::Errand(errand))) => errand(actor, self)?,
                Some(Next::Letter(Letter::Poll(number))) => self.poll(actor, number)?,
                Some(Next::Signal(signal)) => self.take_signal(actor, signal)?,
            }
        }
        Ok(true)
    }

    #[inline]
    fn receive(&mut self, actor: &mut A, message: A::Message, sender_info: SenderInfo) -> Outcome {
        self.sender_info = sender_info;
        actor.receive(message, self)?;
        self.cell.handled.store(self.cell.handled.load(Relaxed) + 1, Relaxed);
        // If it is about to end, that is the answer.
        if let Some(caller) =
            self.defer().filter(|_| self.state.rare.as_ref().is_none_or(|rare| rare.exit.is_none()))
        {
            self.refuse(&caller, "it handled the message without a reply");
        }
        self.sender_info = SenderInfo::default();
        Ok(())
    }

    fn fire(&mut self, actor: &mut A, timer: Timer) -> Outcome {
        // It may have been cancelled, or set anew, while its letter waited.
        let now = Instant::now();
        let timers = &mut self.state.rare().timers;
        let Some(Pending { due, message, repeat }) = timers
            .get(&timer)
            .is_some_and(|pending| pending.due <= now)
            .then(|| timers.remove(&timer))
            .flatten()
        else {
            return Ok(());
        };
        let Some(message) = message else {
            return actor.timed_out(self);
        };
        if let Some((period, copy)) = repeat {
            // Ticks that are overdue are left out.
            let due =
                due.checked_add(period).filter(|&next| next > now).unwrap_or_else(|| after(period));
            self.arm(
                timer,
                Pending {
                    due,
                    message: Some(copy(&message).ok_or("a timer's message cannot be copied")?),
                    repeat,
                },
            );
        }
        self.receive(actor, message, SenderInfo::default())
    }

    pub(crate) fn arm(&mut self, timer: Timer, pending: Pending<A::Message>) {
        let (core, due) = (&self.cell.core, pending.due);
        self.state.rare().timers.insert(timer, pending);
        core.system.timers.set(&core.system, due, Reminder::Timer(core.number(), timer));
    }

    #[cold]
    fn take_signal(&mut self, actor: &mut A, signal: Signal) -> Outcome {
        let core = &self.cell.core;
        match signal {
            Signal::Ending(ending) if self.is_travelling() => {
                self.set_aside(Signal::Ending(ending))
            }
            Signal::Trapped(ending) if self.is_travelling() => {
                self.set_aside(Signal::Trapped(ending))
            }
            Signal::Ending(ending) => return self.take_ending(actor, ending, false),
            Signal::Trapped(ending) => return self.take_ending(actor, ending, true),
            Signal::Resume(receiver) => {
                if let Some(Some(lapse)) = self.state.rare().pauses.remove(&receiver) {
                    core.system.timers.cancel(lapse, Reminder::Nudge(core.number()));
                }
                core.throttled.set_running(self.state.rare().is_paused());
            }
            Signal::Nudge => {
                let now = Instant::now();
                let lapses = self.state.rare().pauses.values_mut();
                if lapses.filter_map(|lapse| lapse.take_if(|lapse| *lapse <= now)).count() > 0 {
                    let comment =
                        format_args!("a receiver has paused it for its whole pause timeout");
                    core.system.process().report(&core.reference, Trouble::Throttled, comment);
                }
                core.throttled.set_running(self.state.rare().is_paused());
                self.travel_on(actor);
            }
            Signal::Answer(number, answer) => {
                if let Some(continuation) = self.state.rare().calls.remove(&number) {
                    return continuation(actor, *answer, self);
                }
            }
            Signal::Control(control) => self.take_control(actor, control.0, control.1),
            Signal::Rehome(node) => {
                if core.thread.is_some() {
                    numa::pin_to_node(node)?;
                }
                core.node.store(node, Relaxed);
                self.state.is_far = true;
            }
            Signal::Next(key) => drop(core.system.endpoint.post(Event::Resume { key })),
            Signal::Roster if self.is_travelling() => self.set_aside(Signal::Roster),
            Signal::Roster => self.serve_histories(),
            Signal::Owe(sender_info) => core.system.give_credit(&core.reference, &sender_info),
        }
        Ok(())
    }

    fn take_ending(&mut self, actor: &mut A, mut ending: Box<Ending>, has_waited: bool) -> Outcome {
        if ending.reason == Reason::NotFound
            && let Some(reason) = self.state.rare().missed.get(&ending.worker.identity())
        {
            ending.reason = reason.clone();
        }
        let effect = ending.effect(self.state.traps_exits);
        if effect == Effect::Notice && ending.via == crate::Via::Link && !has_waited {
            // Trapped, it is news like a monitor's, and follows the dead worker's messages.
            let _ = self.cell.mailbox.signal(Signal::Trapped(ending), true);
        } else if self.cell.core.system.process().control().claim(&ending) {
            match effect {
                Effect::None => {}
                Effect::Notice => return actor.notice(*ending, self),
                Effect::Exit => self.stop(ending.reason),
            }
        }
        Ok(())
    }

    /// Ends the actor here, which may be because it has moved.
    #[cold]
    fn end(&mut self, mut actor: Box<A>, reason: Reason) {
        let core = &self.cell.core;
        let (system, reference) = (&*core.system, &core.reference);
        let has_left = matches!(reason, Reason::Moved(_)) || self.abandon_migration();
        core.phase.store(Status::Exiting as u8, Relaxed);
        let leftovers = self.cell.mailbox.close();
        // A panic has been reported by its hook, and the reason stands.
        if !has_left {
            let _ = catch_unwind(AssertUnwindSafe(|| actor.terminate(&reason, self)));
        }
        for (_, letter) in &leftovers.letters {
            if let Letter::Message(_, sender_info) = letter {
                system.turn_down(reference, sender_info, None);
            }
        }
        // A copy that was made for it must be told to go.
        for signal in leftovers.signals {
            system.pass_signal_on(core.number(), signal);
        }
        let rare = self.state.rare.take();
        if let Some(rare) = &rare {
            for (&timer, pending) in rare.timers.iter() {
                system.timers.cancel(pending.due, Reminder::Timer(core.number(), timer))
            }
            for &number in rare.calls.keys() {
                system.abandon_call(number);
            }
        }
        // Whoever hears of its end can rely on its state being gone.
        let _ = catch_unwind(AssertUnwindSafe(|| drop((actor, rare, leftovers.letters))));

        if !matches!(reason, Reason::Moved(_)) {
            if reference.address().is_some() || reference.can_move() {
                system.process().release_name(reference);
            }

            if !has_left {
                system.end_calls_to(reference, &reason);
            }
        }
        match self.state.has_posted || reference.can_move() {
            true => system.post.lock().lines.announce_end(system, reference, &reason),
            false => system.process().announce_end(core.number(), &reason, &[]),
        }
        // Only now, so that a watch finds either the actor or why it ended.
        if let Reason::Moved(_) = reason {
            core.system.begin_departure(core.number());
        } else {
            let _gone = system.remove(core.number());
            if core.has_rings.load(Relaxed) {
                system.endpoint.post(Event::Evict { guest: core.number() });
            }
        }
        for paused in leftovers.paused {
            paused.release(system, reference.identity());
        }
        system.count_end();
    }
}
