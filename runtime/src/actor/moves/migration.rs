//! An actor's own side of a [move](super): leaving, and arriving as a copy.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Codec, Movable, NOT_EXPORTED, is_exported};
use crate::actor::addr::Destination;
use crate::actor::cell::{Core, Letter, SenderInfo, Signal, Task};
use crate::actor::mail::calls::Waiter;
use crate::actor::mail::control::{Changes, Control, Offer, OfferedPacket, OfferedTimer};
use crate::actor::mail::payload::{from_packet, to_packet};
use crate::actor::mail::post::{Post, link_to};
use crate::actor::scheduling::timers::{Reminder, after};
use crate::actor::system_state::{Resident, SystemState};
use crate::actor::turn::{Pending, State};
use crate::actor::{Actor, ActorBuilder, Context, Outcome};
use crate::alarm;
use crate::message::label::{PASSED_ON, Routing};
use crate::service::Peer;
use crate::types::cbor;
use crate::types::warn;
use crate::{Caller, Error, Priority, Reason, Reference, Via};

/// How often an actor that is leaving looks whether it can go on.
const POLL: Duration = Duration::from_millis(1);

const NO_DESTINATION: &str = "the destination has ended, or is unreachable";

/// A move that an actor is in.
pub(crate) struct Migration {
    stage: Stage,
    /// Endings that came while its state was in two places.
    set_aside: Vec<Signal>,
    /// The watches in its offer.
    offered: HashSet<(Reference, Via)>,
}

enum Stage {
    Leaving {
        destination: Reference,
        caller: Option<Caller>,
        deadline: Instant,
        /// Its number, and the connection that carried its offer.
        attempt: Option<(u64, Arc<Peer>)>,
        /// Whether it runs on meanwhile, because its last move is not over or it waits for a future.
        is_deferred: bool,
    },
    /// With what it takes up once it runs here.
    Arriving { histories: Vec<(String, usize)>, alarms: Vec<crate::Alarm> },
}

impl Migration {
    pub(crate) fn is_deferred(&self) -> bool {
        matches!(self.stage, Stage::Leaving { is_deferred: true, .. })
    }
}

pub(crate) type Arrival = fn(&Arc<SystemState>, &Offer) -> Outcome<Arc<dyn Task>>;

/// Makes the copy of an actor.
pub(crate) fn arrive<A: Movable>(
    system: &Arc<SystemState>,
    offer: &Offer,
) -> Outcome<Arc<dyn Task>> {
    let mut state = State::<A> {
        needs_init: false,
        is_far: false,
        traps_exits: offer.traps_exits,
        ..State::new(Some(Codec::of()))
    };
    let rare = state.rare();
    (rare.last_timer, rare.migration) = (
        offer.last_timer,
        Some(Migration {
            stage: Stage::Arriving {
                histories: offer.histories.clone(),
                alarms: offer.alarms.clone(),
            },
            set_aside: Vec::new(),
            offered: HashSet::new(),
        }),
    );
    for OfferedTimer { timer, delay, period, message } in &offer.timers {
        let message = message.as_ref().map(|message| from_packet(&message.packet())).transpose()?;
        let copy: fn(&A::Message) -> _ = |message| from_packet(&to_packet(message).ok()?).ok();
        rare.timers.insert(
            *timer,
            Pending { due: after(*delay), message, repeat: period.map(|period| (period, copy)) },
        );
    }
    let mut builder = ActorBuilder::new(system, None);
    (builder.options, builder.handled) = (offer.options, offer.handled);
    let task = builder.start(cbor::decode::<A>(&offer.state)?, state, Some(&offer.actor))?;

    for (target, via) in &offer.watches {
        system.process().control().watch(&system.endpoint, task.core().number(), target, *via);
    }
    // They name its old reference, which publishers follow. So they need not be told.
    for (board, fields) in &offer.subscriptions {
        if let Err(error) = system.process().post_item(task.core().number(), *board, fields.clone())
        {
            task.signal(Signal::Control(Box::new((Control::Decide(None), SenderInfo::default()))));
            return Err(error.into());
        }
    }
    Ok(task)
}

impl<A: Actor> Context<'_, A> {
    /// Whether there may be a copy of its state elsewhere, so that no handler may run.
    pub(crate) fn is_travelling(&self) -> bool {
        let stage = self
            .state
            .rare
            .as_ref()
            .and_then(|rare| rare.migration.as_ref())
            .map(|migration| &migration.stage);
        matches!(stage, Some(Stage::Arriving { .. } | Stage::Leaving { attempt: Some(_), .. }))
    }

    pub(crate) fn set_aside(&mut self, signal: Signal) {
        self.state.rare().migration.as_mut().expect("it is travelling").set_aside.push(signal);
    }

    pub(crate) fn take_control(
        &mut self,
        actor: &mut A,
        control: Control,
        sender_info: SenderInfo,
    ) {
        let system = &self.cell.core.system;
        match (control, self.state.rare().migration.as_ref().map(|migration| &migration.stage)) {
            (Control::Move { destination, timeout }, stage) => {
                let (caller, is_moving) = (sender_info.caller(system), stage.is_some());
                if !is_moving && self.state.codec.is_some() && destination != *system.reference() {
                    let stage = Stage::Leaving {
                        destination,
                        caller,
                        deadline: after(timeout),
                        attempt: None,
                        is_deferred: true,
                    };
                    self.state.rare().migration =
                        Some(Migration { stage, set_aside: Vec::new(), offered: HashSet::new() });
                    self.travel_on(actor);
                } else if let Some(Stage::Arriving { .. }) =
                    self.state.rare().migration.as_ref().map(|migration| &migration.stage)
                {
                    self.set_aside(Signal::Control(Box::new((
                        Control::Move { destination, timeout },
                        sender_info,
                    ))));
                } else if let Some(caller) = caller {
                    match (is_moving, self.state.codec) {
                        (false, Some(_)) => self.reply_to(&caller, ()),
                        _ => self.refuse(&caller, "it is moving already, or cannot move"),
                    }
                }
            }
            (
                Control::Accept { attempt, copy },
                Some(Stage::Leaving { attempt: Some((own, peer)), .. }),
            ) if attempt == *own => match copy {
                // The destination drops its copy when it loses sight of us.
                Ok(copy) if peer.has_hung_up() => self.call_off(&copy, NO_DESTINATION),
                Ok(copy) if is_exported(&copy, &sender_info) => self.commit(copy),
                Ok(copy) => self.call_off(&copy, NOT_EXPORTED),
                Err(problem) => self.give_up_move(&problem),
            },
            (Control::Accept { copy: Ok(copy), .. }, _) => {
                system.control(&copy, &Control::Decide(None));
            }
            (Control::Decide(changes), Some(Stage::Arriving { .. })) => {
                self.decide(changes.unwrap_or_default())
            }
            _ => {}
        }
    }

    /// Takes the next step of leaving, if it can.
    pub(crate) fn travel_on(&mut self, actor: &A) {
        let core = &self.cell.core;
        let (system, rare) = (&core.system, self.state.rare());
        let Some(Migration {
            stage: Stage::Leaving { destination, deadline, attempt, is_deferred, .. },
            ..
        }) = &mut rare.migration
        else {
            return;
        };
        *is_deferred = core.has_gate() || !rare.futures.is_empty();
        if Instant::now() >= *deadline {
            let problem = match attempt {
                Some(_) => "the destination did not answer in time",
                None if !rare.futures.is_empty() => {
                    "a future that it waits for did not end in time"
                }
                None if *is_deferred => {
                    "a sender has not followed its last move in time: is it stopped?"
                }
                None => "its calls did not end, or its messages were not received, in time",
            };
            return self.give_up_move(problem);
        }
        // The offer, or its answer, may have been lost in an outage that is over by now.
        let is_void = attempt.as_ref().is_some_and(|(_, peer)| peer.has_hung_up());
        if is_void || system.domain.find(&*destination).is_err() {
            return self.give_up_move(NO_DESTINATION);
        }
        if !system.domain.can_cross()
            && system.process().rendezvous.is_remote(destination.incarnation().process)
        {
            return self.give_up_move("an actor in the domain local stays on its host");
        }
        system.timers.set(system, after(POLL), Reminder::Nudge(core.number()));
        if attempt.is_some() || *is_deferred {
            return;
        }
        let movers = system.post.lock().lines.take_movers(&core.reference);
        let mut is_traced = true;
        for mover in movers {
            let task: Arc<dyn Task> = self.cell.clone();
            let (addressee, waiter) =
                (Destination::Reference(mover.clone()), Waiter::Actor(Arc::downgrade(&task)));
            let send = |mover: &Reference, tag| system.post_control(mover, &Control::Trace, tag);
            let patience = deadline.saturating_duration_since(Instant::now());
            let traced = system.call(&addressee, patience, waiter, send);
            // It may be lost with a system that its receiver has left, and is then due again.
            let retry = move |core: &Core, error: Option<&Error>| {
                if error.is_some_and(|error| !error.is_gone()) {
                    let Post { lines, routes, .. } = &mut *core.system.post.lock();
                    lines.note_mover(&core.reference, &mover, routes);
                }
            };
            is_traced &= traced.is_ok();
            match traced {
                Ok(number) => drop(rare.calls.insert(
                    number,
                    Box::new(move |_, answer, cx| {
                        retry(&cx.cell.core, answer.as_ref().err());
                        Ok(())
                    }),
                )),
                Err(error) => retry(core, Some(&error)),
            }
        }
        if !is_traced
            || !rare.calls.is_empty()
            || !rare.futures.is_empty()
            || !system.post.lock().lines.has_delivered(&core.reference)
        {
            return;
        }
        let peer = match system.process().route(destination) {
            Ok(Some(peer)) => peer,
            Ok(None) => return,
            Err(error) => return self.give_up_move(&error.to_string()),
        };
        let (destination, attempt) =
            (destination.clone(), attempt.insert((system.process().next_number(), peer)).0);
        let offered = self.offer(actor, attempt).and_then(|offer| {
            Ok(system.post.lock().lines.control_from(
                system,
                &core.reference,
                &destination,
                &offer,
            )?)
        });
        if let Err(problem) = offered {
            self.give_up_move(&problem.to_string());
        }
    }

    fn offer(&mut self, actor: &A, attempt: u64) -> Outcome<Control> {
        let (core, codec, now) =
            (&self.cell.core, self.state.codec.expect("it can move"), Instant::now());
        let mut timers = Vec::new();
        for (&timer, Pending { due, message, repeat }) in &self.state.rare().timers {
            let message = match message.as_ref().map(|message| to_packet(message)).transpose()? {
                Some(packet) if !packet.blobs.is_empty() => {
                    return Err("a timer's message holds a blob".into());
                }
                packet => packet.map(OfferedPacket::new),
            };
            timers.push(OfferedTimer {
                timer,
                delay: due.saturating_duration_since(now),
                period: repeat.map(|(period, _)| period),
                message,
            });
        }
        let watches = core.system.process().control().watches_of(core.number());
        let watches: Vec<_> = watches.into_iter().map(|watch| (watch.target, watch.via)).collect();
        self.state.rare().migration.as_mut().expect("it is leaving").offered =
            watches.iter().cloned().collect();
        Ok(Control::Offer(Box::new(Offer {
            actor: core.reference.clone(),
            attempt,
            kind: codec.kind.into(),
            state: (codec.save)(actor)?,
            options: core.options(),
            traps_exits: self.state.traps_exits,
            handled: self.cell.handled.load(Relaxed),
            last_timer: self.state.rare().last_timer,
            timers,
            watches,
            subscriptions: core.system.process().items_of(core.number()),
            histories: self
                .state
                .rare()
                .rosters
                .iter()
                .map(|(group, roster)| (group.clone(), roster.history_length()))
                .collect(),
            alarms: alarm::raised_by(core.system.process(), &core.reference),
        })))
    }

    /// Ends the migration, and gives who waits to hear of it.
    fn end_migration(&mut self) -> Option<Caller> {
        let Migration { stage, set_aside, .. } = self.state.rare.as_mut()?.migration.take()?;
        for signal in set_aside {
            let is_notice = matches!(&signal, Signal::Trapped(_))
                || matches!(&signal, Signal::Ending(ending) if ending.via == Via::Monitor);
            let _ = self.cell.mailbox.signal(signal, is_notice);
        }
        if let Stage::Leaving { caller, .. } = stage { caller } else { None }
    }

    /// A copy that is still to come is told when it is accepted.
    fn give_up_move(&mut self, problem: &str) {
        if let Some(caller) = self.end_migration() {
            self.refuse(&caller, problem);
        }
    }

    fn call_off(&mut self, copy: &Reference, problem: &str) {
        self.cell.core.system.control(copy, &Control::Decide(None));
        self.give_up_move(problem);
    }

    /// For an actor that is ending. Returns true if it is a copy that never ran.
    pub(crate) fn abandon_migration(&mut self) -> bool {
        let migration = self.state.rare.as_mut().and_then(|rare| rare.migration.take());
        matches!(migration, Some(Migration { stage: Stage::Arriving { .. }, .. }))
    }

    fn commit(&mut self, copy: Reference) {
        let core = &self.cell.core;
        let (system, own) = (&core.system, &core.reference);
        let switched = match copy == *own {
            true => system.process().give_name(own, &system.endpoint, &copy),
            false => Err(system.ended(&copy)),
        };
        if let Err(error) = switched {
            return self.call_off(&copy, &error.to_string());
        }
        let mut offered = std::mem::take(
            &mut self.state.rare().migration.as_mut().expect("it is leaving").offered,
        );
        let caller = self.end_migration();
        self.revoke_lossy();

        // Whoever finds the mailbox closed takes this lock next, and so sends after all of this.
        let mut post = system.post.lock();
        let Post { lines, routes, .. } = &mut *post;
        let leftovers = self.cell.mailbox.close();
        let _here =
            system.registry.lock().residents.insert(core.number(), Resident::Moved(copy.clone()));
        let (link, mut lost) = (link_to(&copy), Vec::new());
        for &(priority, ref letter) in &leftovers.letters {
            if let Letter::Message(message, sender_info) = letter {
                let from = sender_info.from.as_ref();
                let routing = Routing {
                    from,
                    to: copy.incarnation().worker,
                    priority: Priority::ALL[priority],
                    tag: sender_info.tag | PASSED_ON,
                    group: sender_info.group.as_deref(),
                    ..Routing::default()
                };
                // The move is committed, so a panic must not end the actor here.
                let sent = catch_unwind(AssertUnwindSafe(|| to_packet(message))).map(|packet| {
                    packet.and_then(|packet| lines.transmit(system, &link, &routing, &packet))
                });
                match sent {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => lost.push((sender_info, error.to_string())),
                    Err(_) => lost.push((sender_info, "encoding it panicked".into())),
                }
            }
        }
        let mut changes = Changes::default();
        for watch in system.process().control().watches_of(core.number()) {
            changes.ended.extend(watch.ended.map(|reason| (watch.target.clone(), reason)));
            changes
                .added
                .extend(Some((watch.target, watch.via)).filter(|watch| !offered.remove(watch)));
        }
        changes.removed.extend(offered);
        let _ = lines.control(system, &copy, &Control::Decide(Some(changes)));
        // Its end is what ends the calls that were made here.
        routes.follow(system, &copy);
        drop(post);

        for (sender_info, problem) in lost.iter() {
            system.turn_down(own, sender_info, Some(problem));
        }
        for signal in leftovers.signals {
            system.pass_signal_on(core.number(), signal);
        }
        for paused in leftovers.paused {
            paused.release(system, own.identity());
        }
        if let Some(caller) = caller {
            self.reply_to(&caller, ());
        }
        self.state.rare().exit = Some(Reason::Moved(copy));
        let _ = catch_unwind(AssertUnwindSafe(|| drop(leftovers.letters)));
    }

    fn decide(&mut self, Changes { added, removed, ended }: Changes) {
        let core = &self.cell.core;
        if !core.system.process().take_name(&core.reference, &core.system.endpoint) {
            return self.stop(Reason::NotFound);
        }
        let process = core.system.process();
        for (target, via) in added.iter() {
            process.control().watch(&core.system.endpoint, core.number(), target, *via)
        }
        for (target, via) in removed.iter() {
            drop(process.control().unwatch(core.number(), target, *via));
        }

        if core.system.domain.can_cross() {
            crate::group::renew_subscriptions(process, &core.reference);
        }

        if let Some(Migration { stage: Stage::Arriving { histories, alarms }, .. }) =
            &mut self.state.rare().migration
        {
            let (histories, alarms) = (std::mem::take(histories), std::mem::take(alarms));
            let kept = histories
                .iter()
                .filter(|(_, length)| *length > 0)
                .map(|(group, length)| self.keep_history(group, *length));
            let raised = alarms.into_iter().map(|alarm| {
                alarm::raise(process, crate::Alarm { origin: core.reference.clone(), ..alarm })
            });
            for error in kept.chain(raised).filter_map(Result::err) {
                warn(format_args!("lost in a move: {error}"));
            }
        }
        self.end_migration();
        self.state.is_far = true;
        let rare = self.state.rare();
        rare.missed =
            ended.into_iter().map(|(worker, reason)| (worker.identity(), reason)).collect();
        for (&timer, pending) in &rare.timers {
            core.system.timers.set(
                &core.system,
                pending.due,
                Reminder::Timer(core.number(), timer),
            );
        }
    }
}
