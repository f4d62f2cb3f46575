//! An actor's own side of a [move](super::moving): leaving, and arriving as a copy.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::addr::Aim;
use super::calls::Waiter;
use super::cell::{Core, Letter, Postmark, Signal, Task};
use super::host::{Host, Resident};
use super::moving::{
    Changes, Codec, Control, Movable, NOT_EXPORTED, Offer, OfferedPacket, OfferedTimer, is_exported,
};
use super::payload::{from_packet, to_packet};
use super::post::{Post, link_to};
use super::timers::{Alarm, after};
use super::turn::{Pending, State};
use super::{Actor, ActorBuilder, Context, Outcome};
use crate::label::{PASSED_ON, Routing};
use crate::process::{Peer, warn};
use crate::{Caller, Error, Priority, Reason, Reference, Via, cbor};

/// How often an actor that is leaving looks whether it can go on.
const POLL: Duration = Duration::from_millis(1);

const NO_DESTINATION: &str = "the destination has ended, or is unreachable";

/// A move that an actor is in.
pub(super) struct Journey {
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

impl Journey {
    pub(super) fn is_deferred(&self) -> bool {
        matches!(self.stage, Stage::Leaving { is_deferred: true, .. })
    }
}

pub(super) type Arrival = fn(&Arc<Host>, &Offer) -> Outcome<Arc<dyn Task>>;

/// Makes the copy of an actor.
pub(super) fn arrive<A: Movable>(host: &Arc<Host>, offer: &Offer) -> Outcome<Arc<dyn Task>> {
    let mut state = State::<A> {
        needs_init: false,
        is_far: false,
        traps_exits: offer.traps_exits,
        ..State::new(Some(Codec::of()))
    };
    let rare = state.rare();
    (rare.last_timer, rare.journey) = (
        offer.last_timer,
        Some(Journey {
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
    let mut builder = ActorBuilder::new(host, None);
    (builder.options, builder.handled) = (offer.options, offer.handled);
    let task = builder.start(cbor::decode::<A>(&offer.state)?, state, Some(&offer.actor))?;

    for (target, via) in &offer.watches {
        host.process().watch(&host.mailbox, task.core().number(), target, *via);
    }
    // They name its old reference, which publishers follow. So they need not be told.
    for (board, fields) in &offer.subscriptions {
        if let Err(error) = host.process().post_item(task.core().number(), *board, fields.clone()) {
            task.signal(Signal::Control(Box::new((Control::Decide(None), Postmark::default()))));
            return Err(error.into());
        }
    }
    Ok(task)
}

impl<A: Actor> Context<'_, A> {
    /// Whether there may be a copy of its state elsewhere, so that no handler may run.
    pub(super) fn is_travelling(&self) -> bool {
        let stage = self
            .state
            .rare
            .as_ref()
            .and_then(|rare| rare.journey.as_ref())
            .map(|journey| &journey.stage);
        matches!(stage, Some(Stage::Arriving { .. } | Stage::Leaving { attempt: Some(_), .. }))
    }

    pub(super) fn set_aside(&mut self, signal: Signal) {
        self.state.rare().journey.as_mut().expect("it is travelling").set_aside.push(signal);
    }

    pub(super) fn take_control(&mut self, actor: &mut A, control: Control, postmark: Postmark) {
        let host = &self.cell.core.host;
        match (control, self.state.rare().journey.as_ref().map(|journey| &journey.stage)) {
            (Control::Move { destination, timeout }, stage) => {
                let (caller, is_moving) = (postmark.caller(host), stage.is_some());
                if !is_moving && self.state.codec.is_some() && destination != *host.reference() {
                    let stage = Stage::Leaving {
                        destination,
                        caller,
                        deadline: after(timeout),
                        attempt: None,
                        is_deferred: true,
                    };
                    self.state.rare().journey =
                        Some(Journey { stage, set_aside: Vec::new(), offered: HashSet::new() });
                    self.travel_on(actor);
                } else if let Some(Stage::Arriving { .. }) =
                    self.state.rare().journey.as_ref().map(|journey| &journey.stage)
                {
                    self.set_aside(Signal::Control(Box::new((
                        Control::Move { destination, timeout },
                        postmark,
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
                Ok(copy) if is_exported(&copy, &postmark) => self.commit(copy),
                Ok(copy) => self.call_off(&copy, NOT_EXPORTED),
                Err(problem) => self.stay(&problem),
            },
            (Control::Accept { copy: Ok(copy), .. }, _) => {
                host.control(&copy, &Control::Decide(None));
            }
            (Control::Decide(changes), Some(Stage::Arriving { .. })) => {
                self.decide(changes.unwrap_or_default())
            }
            _ => {}
        }
    }

    /// Takes the next step of leaving, if it can.
    pub(super) fn travel_on(&mut self, actor: &A) {
        let core = &self.cell.core;
        let (host, rare) = (&core.host, self.state.rare());
        let Some(Journey {
            stage: Stage::Leaving { destination, deadline, attempt, is_deferred, .. },
            ..
        }) = &mut rare.journey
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
            return self.stay(problem);
        }
        if host.domain.find(&*destination).is_err() {
            return self.stay(NO_DESTINATION);
        }
        if !host.domain.can_cross()
            && host.process().rendezvous.is_remote(destination.incarnation().process)
        {
            return self.stay("an actor in the domain local stays on its host");
        }
        host.timers.set(host, after(POLL), Alarm::Nudge(core.number()));
        if attempt.is_some() || *is_deferred {
            return;
        }
        let movers = host.post.lock().lines.take_movers(&core.reference);
        let mut is_traced = true;
        for mover in movers {
            let task: Arc<dyn Task> = self.cell.clone();
            let (aim, waiter) =
                (Aim::Reference(mover.clone()), Waiter::Actor(Arc::downgrade(&task)));
            let send = |mover: &Reference, tag| host.post_control(mover, &Control::Trace, tag);
            let patience = deadline.saturating_duration_since(Instant::now());
            let traced = host.call(&aim, patience, waiter, send);
            // It may be lost with a host that its receiver has left, and is then due again.
            let retry = move |core: &Core, error: Option<&Error>| {
                if error.is_some_and(|error| !error.is_gone()) {
                    let Post { lines, routes, .. } = &mut *core.host.post.lock();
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
            || !host.post.lock().lines.has_delivered(&core.reference)
        {
            return;
        }
        let peer = match host.process().route(destination) {
            Ok(Some(peer)) => peer,
            Ok(None) => return,
            Err(error) => return self.stay(&error.to_string()),
        };
        let (destination, attempt) =
            (destination.clone(), attempt.insert((host.process().next_number(), peer)).0);
        let offered = self.offer(actor, attempt).and_then(|offer| {
            Ok(host.post.lock().lines.control_from(host, &core.reference, &destination, &offer)?)
        });
        if let Err(problem) = offered {
            self.stay(&problem.to_string());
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
        let watches = core.host.process().watches_of(core.number());
        let watches: Vec<_> = watches.into_iter().map(|watch| (watch.target, watch.via)).collect();
        self.state.rare().journey.as_mut().expect("it is leaving").offered =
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
            subscriptions: core.host.process().items_of(core.number()),
            histories: self
                .state
                .rare()
                .rosters
                .iter()
                .map(|(group, roster)| (group.clone(), roster.history_length()))
                .collect(),
            alarms: core.host.process().alarms_of(&core.reference),
        })))
    }

    /// Ends the journey, and gives who waits to hear of it.
    fn end_journey(&mut self) -> Option<Caller> {
        let Journey { stage, set_aside, .. } = self.state.rare.as_mut()?.journey.take()?;
        for signal in set_aside {
            let is_notice = matches!(&signal, Signal::Trapped(_))
                || matches!(&signal, Signal::Ending(ending) if ending.via == Via::Monitor);
            let _ = self.cell.mailbox.signal(signal, is_notice);
        }
        if let Stage::Leaving { caller, .. } = stage { caller } else { None }
    }

    /// A copy that is still to come is told when it is accepted.
    fn stay(&mut self, problem: &str) {
        if let Some(caller) = self.end_journey() {
            self.refuse(&caller, problem);
        }
    }

    fn call_off(&mut self, copy: &Reference, problem: &str) {
        self.cell.core.host.control(copy, &Control::Decide(None));
        self.stay(problem);
    }

    /// For an actor that is ending. Returns true if it is a copy that never ran.
    pub(super) fn abandon_journey(&mut self) -> bool {
        let journey = self.state.rare.as_mut().and_then(|rare| rare.journey.take());
        matches!(journey, Some(Journey { stage: Stage::Arriving { .. }, .. }))
    }

    fn commit(&mut self, copy: Reference) {
        let core = &self.cell.core;
        let (host, own) = (&core.host, &core.reference);
        let switched = match copy == *own {
            true => host.process().give_name(own, &host.mailbox, &copy),
            false => Err(host.ended(&copy)),
        };
        if let Err(error) = switched {
            return self.call_off(&copy, &error.to_string());
        }
        let mut offered =
            std::mem::take(&mut self.state.rare().journey.as_mut().expect("it is leaving").offered);
        let caller = self.end_journey();
        self.revoke_lossy();

        // Whoever finds the mailbox closed takes this lock next, and so sends after all of this.
        let mut post = host.post.lock();
        let Post { lines, routes, .. } = &mut *post;
        let leftovers = self.cell.mailbox.close();
        let _here =
            host.registry.lock().residents.insert(core.number(), Resident::Moved(copy.clone()));
        let (link, mut lost) = (link_to(&copy), Vec::new());
        for &(priority, ref letter) in &leftovers.letters {
            if let Letter::Message(message, postmark) = letter {
                let from = postmark.from.as_ref();
                let routing = Routing {
                    from,
                    to: copy.incarnation().worker,
                    priority: Priority::ALL[priority],
                    tag: postmark.tag | PASSED_ON,
                    group: postmark.group.as_deref(),
                    ..Routing::default()
                };
                // The move is committed, so a panic must not end the actor here.
                let sent = catch_unwind(AssertUnwindSafe(|| to_packet(message))).map(|packet| {
                    packet.and_then(|packet| lines.transmit(host, &link, &routing, &packet))
                });
                match sent {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => lost.push((postmark, error.to_string())),
                    Err(_) => lost.push((postmark, "encoding it panicked".into())),
                }
            }
        }
        let mut changes = Changes::default();
        for watch in host.process().watches_of(core.number()) {
            changes.ended.extend(watch.ended.map(|reason| (watch.target.clone(), reason)));
            changes
                .added
                .extend(Some((watch.target, watch.via)).filter(|watch| !offered.remove(watch)));
        }
        changes.removed.extend(offered);
        let _ = lines.control(host, &copy, &Control::Decide(Some(changes)));
        // Its end is what ends the calls that were made here.
        routes.follow(host, &copy);
        drop(post);

        lost.iter().for_each(|(postmark, problem)| host.turn_down(own, postmark, Some(problem)));
        leftovers.signals.into_iter().for_each(|signal| host.pass_signal_on(core.number(), signal));
        leftovers.paused.into_iter().for_each(|paused| paused.release(host, own.identity()));
        if let Some(caller) = caller {
            self.reply_to(&caller, ());
        }
        self.state.rare().exit = Some(Reason::Moved(copy));
        let _ = catch_unwind(AssertUnwindSafe(|| drop(leftovers.letters)));
    }

    fn decide(&mut self, Changes { added, removed, ended }: Changes) {
        let core = &self.cell.core;
        if !core.host.process().take_name(&core.reference, &core.host.mailbox) {
            return self.stop(Reason::NotFound);
        }
        let process = core.host.process();
        added.iter().for_each(|(target, via)| {
            process.watch(&core.host.mailbox, core.number(), target, *via)
        });
        removed.iter().for_each(|(target, via)| drop(process.unwatch(core.number(), target, *via)));

        if core.host.domain.can_cross() {
            crate::group::renew_subscriptions(process, &core.reference);
        }

        if let Some(Journey { stage: Stage::Arriving { histories, alarms }, .. }) =
            &mut self.state.rare().journey
        {
            let (histories, alarms) = (std::mem::take(histories), std::mem::take(alarms));
            let kept = histories
                .iter()
                .filter(|(_, length)| *length > 0)
                .map(|(group, length)| self.keep_history(group, *length));
            let raised = alarms.into_iter().map(|alarm| {
                process.raise_alarm(crate::Alarm { origin: core.reference.clone(), ..alarm })
            });
            kept.chain(raised)
                .filter_map(Result::err)
                .for_each(|error| warn(format_args!("lost in a move: {error}")));
        }
        self.end_journey();
        self.state.is_far = true;
        let rare = self.state.rare();
        rare.missed =
            ended.into_iter().map(|(worker, reason)| (worker.identity(), reason)).collect();
        for (&timer, pending) in &rare.timers {
            core.host.timers.set(&core.host, pending.due, Alarm::Timer(core.number(), timer));
        }
    }
}
