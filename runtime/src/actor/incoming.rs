//! The system's inbox and timers: what comes in goes to the actor or the call that it is for.

use std::sync::Arc;

use foldhash::HashMap;

use super::cell::{Paused, SenderInfo, Sending, Signal, Task, Undelivered, wake_if};
use super::mail::control::Control;
use super::mail::payload::from_packet;
use super::moves::departure::Departures;
use super::moves::gate::{Gate, Held};
use super::scheduling::timers::Reminder;
use super::system_state::{Resident, SystemState};
use crate::message::label::{Context, PASSED_ON, Role, WANTS_CREDIT};
use crate::service::Event;
use crate::types::warn;
use crate::{Ending, Error, Inbox, Message, Packet, Priority, Reason, Via};

/// How many messages are taken before the actors get to run.
const MESSAGES_PER_DRAIN: usize = 256;

/// Starts the action of messages whose payloads may be joined, if they follow each other from one plain
/// worker and have no flag. A busy actor then pays for one letter in place of hundreds.
const JOINS: &str = "nearwire.join.";
const MOST_JOINED_BYTES: usize = 8 << 10;

pub(crate) struct Incoming {
    pub(crate) inbox: Inbox,
    /// Where each message is copied.
    packet: Packet,
    /// By the number of the actor that has come.
    pub(crate) gates: HashMap<u64, Gate>,
    pub(crate) departures: Departures,
    /// While a listener handles a message: the place for the actor that it is to run.
    runs_next: Option<Option<Arc<dyn Task>>>,
    /// Whether the last wait ended at once, so that more is likely to be there.
    is_busy: bool,
}

/// A message, but for its packet.
pub(crate) struct Arrived {
    role: Role,
    pub(crate) to: u64,
    pub(crate) sender_info: SenderInfo,
    priority: Priority,
    /// The key of its ring, if that leads from a plain worker to one actor.
    pub(crate) own_ring: Option<u64>,
    is_lossy: bool,
}

impl Incoming {
    pub(crate) fn new(inbox: Inbox) -> Self {
        Self {
            inbox,
            packet: Packet::default(),
            gates: HashMap::default(),
            departures: Departures::default(),
            runs_next: None,
            is_busy: false,
        }
    }

    /// Handles what is there and what is due. Returns true if there was anything.
    #[inline]
    pub(crate) fn drain(&mut self, system: &Arc<SystemState>) -> bool {
        let mut count = 0;
        // After a wait, a look at the next line would only delay the actor that has been woken.
        let most = if self.is_busy { MESSAGES_PER_DRAIN } else { 1 };
        while count < most {
            let received = self.inbox.try_recv().transpose();
            let Some(arrived) = received
                .map(|received| received.map(|message| copy(system, message, &mut self.packet)))
            else {
                break;
            };
            self.handle(system, arrived);
            count += 1;
        }
        self.is_busy = count > 0;
        let reminders = system.timers.take_due();
        for &reminder in reminders.iter() {
            self.fire(system, reminder);
        }
        count + reminders.len() > 0
    }

    /// Waits for a message, a timer or an interruption, and calls `woken` before handling it.
    /// Gives the actor that it woke, if the caller may as well run that itself.
    #[inline]
    pub(crate) fn listen(
        &mut self,
        system: &Arc<SystemState>,
        woken: impl FnOnce(),
    ) -> Option<Arc<dyn Task>> {
        let received = match system.timers.next() {
            Some(due) => self.inbox.recv_deadline(due),
            None => self.inbox.recv(),
        };
        let arrived = received.map(|message| copy(system, message, &mut self.packet));
        woken();
        match arrived {
            // Whatever the interruption was for is looked at before the next wait.
            Err(Error::Stopped) => system.endpoint.resume(),
            Err(Error::TimedOut { .. }) => {}
            arrived => {
                self.runs_next = Some(None);
                self.handle(system, arrived);
            }
        }
        self.runs_next.take().flatten()
    }

    #[inline]
    fn handle(&mut self, system: &Arc<SystemState>, arrived: Result<Arrived, Error>) {
        match arrived {
            Ok(arrived)
                if arrived.sender_info.tag & PASSED_ON != 0 && arrived.role == Role::Message =>
            {
                let packet = std::mem::take(&mut self.packet);
                self.take_passed_on(system, arrived, packet);
            }
            Ok(arrived) if !self.gates.is_empty() && self.is_direct(&arrived) => {
                let (to, packet) = (arrived.to, std::mem::take(&mut self.packet));
                self.pass_gate(system, to, Held::Message(arrived, packet));
            }
            Ok(arrived) => {
                if let Some(key) =
                    arrived.own_ring.filter(|_| self.packet.action.starts_with(JOINS))
                {
                    self.join(key, &arrived);
                }
                self.dispatch(system, arrived);
            }
            Err(Error::Ending(ending)) if ending.via != Via::Request => {
                self.pass_gate(system, ending.to, Held::Ending(ending))
            }
            Err(Error::Ending(ending)) => self.take_ending(system, ending),
            Err(notice) => warn(format_args!("{notice}")),
        }
    }

    fn join(&mut self, key: u64, Arrived { sender_info, .. }: &Arrived) {
        let Packet { action, flag, payload, .. } = &mut self.packet;
        self.inbox.take_while(key, |next| {
            let fits = payload.len() < MOST_JOINED_BYTES
                && *flag | next.flag() == 0
                && sender_info.tag | next.tag() == 0
                && next.action() == action
                && next.payload_type().is_none();
            if fits {
                payload.extend_from_slice(next.payload());
            }
            fits
        });
    }

    /// Whether it must keep its order among its sender's messages, and has not come the old way.
    #[cold]
    fn is_direct(&self, Arrived { role, sender_info, .. }: &Arrived) -> bool {
        sender_info.tag & PASSED_ON == 0
            && (*role == Role::Message
                || *role == Role::Control
                    && matches!(from_packet(&self.packet), Ok(Control::Trace)))
    }

    pub(crate) fn admit(&mut self, system: &Arc<SystemState>, item: Held) {
        match item {
            Held::Message(arrived, packet) => {
                self.packet = packet;
                self.dispatch(system, arrived);
            }
            Held::Ending(ending) => self.take_ending(system, ending),
        }
    }

    #[inline]
    fn dispatch(&mut self, system: &Arc<SystemState>, arrived: Arrived) {
        let Arrived { role, to, sender_info, priority, own_ring, is_lossy } = arrived;
        match role {
            Role::Message => self.deliver(system, to, sender_info, priority, (own_ring, is_lossy)),
            Role::Reply => {
                let packet = Box::new(std::mem::take(&mut self.packet));
                system.end_call(sender_info.tag, |callee| Ok((packet, callee)));
            }
            Role::Refusal => system.end_call(sender_info.tag, |callee| {
                Err(Error::refused(&callee, &self.packet.payload))
            }),
            Role::Control => match from_packet::<Control>(&self.packet) {
                Ok(control) => self.take_control(system, to, control, sender_info),
                Err(problem) => warn(format_args!("ignored a peer's request: {problem:?}")),
            },
        }
        self.packet.clear();
    }

    #[inline]
    fn deliver(
        &mut self,
        system: &SystemState,
        to: u64,
        sender_info: SenderInfo,
        priority: Priority,
        (own_ring, is_lossy): (Option<u64>, bool),
    ) {
        // A plain worker is paused by leaving its ring alone, which then fills.
        let mut held = None;
        let mut pause = |_| own_ring.map(|key| Paused::Ring(*held.insert(key)));
        let mut sending = Sending { sender_info, priority, has_credit: true, pause: &mut pause };
        let mut resident = system.resident(to);
        if let Some(Resident::Here(task)) = &resident {
            let owed =
                (sending.sender_info.tag & WANTS_CREDIT != 0).then(|| sending.sender_info.clone());
            match task.deliver(Err(&self.packet), &mut sending) {
                Ok(must_wake) => {
                    // Once all before it have been handled, whatever their priority.
                    owed.map(|owed| task.signal_in_turn(Signal::Owe(owed), true));
                    // What waits in a lossy ring can still be overwritten, so one is taken at a time.
                    let next = own_ring.filter(|_| is_lossy);
                    held = held
                        .or(next
                            .filter(|&key| task.signal_in_turn(Signal::Next(key), true).is_none()));
                    if let Some(key) = held {
                        self.inbox.hold(key);
                    }
                    return match &mut self.runs_next {
                        Some(place @ None)
                            if must_wake && system.scheduler.runs_here(task.core()) =>
                        {
                            *place = resident.and_then(Resident::into_task)
                        }
                        _ => wake_if(must_wake, task),
                    };
                }
                Err(Undelivered::Unfit(problem)) => {
                    system.give_credit(&task.core().reference, &sending.sender_info);
                    return system.turn_down(
                        &task.core().reference,
                        &sending.sender_info,
                        Some(&problem),
                    );
                }
                Err(Undelivered::Refused(_)) => {
                    // If it is moving, this waits until its mailbox has been passed on.
                    drop(system.post.lock());
                    resident = system.resident(to);
                }
            }
        }
        let passed_on = matches!(&resident, Some(Resident::Moved(moved)) if system.pass_on(moved, Role::Message, &sending.sender_info, priority, &self.packet));
        if !passed_on {
            let problem =
                (to == system.endpoint.number()).then_some("a system takes no messages itself");
            system.turn_down(system.reference(), &sending.sender_info, problem);
            if own_ring.is_some() {
                system.endpoint.post(Event::Evict { guest: to });
            }
        }
    }

    fn take_ending(&mut self, system: &Arc<SystemState>, ending: Box<Ending>) {
        if ending.to != system.endpoint.number() {
            // What may end the actor does not wait its turn. The actor puts back what it traps.
            let is_notice = ending.via == Via::Monitor;
            let to = ending.to;
            let unheard = match system.task(to) {
                Some(task) => task.signal_in_turn(Signal::Ending(ending), is_notice),
                None => Some(Signal::Ending(ending)),
            };
            if let Some(signal) = unheard {
                drop(system.post.lock());
                system.pass_signal_on(to, signal);
            }
        } else if ending.via == Via::Monitor && system.process().control().claim(&ending) {
            self.take_own_ending(system, &ending);
        }
    }

    /// Handles the news of a worker that the system itself monitors.
    fn take_own_ending(&mut self, system: &Arc<SystemState>, ending: &Ending) {
        let worker = &ending.worker;
        let was_route_cut = system.process().control().is_lost(worker.incarnation().process)
            && system.post.lock().routes.leads_to(worker);
        if system.reroute(ending) {
            system.end_calls_to(worker, &ending.reason);
            if worker.is_system() {
                self.departures.note_end(worker);
                self.outlive(system, worker);
            }
        } else if was_route_cut {
            // The worker has moved and lives on, but the calls that went to its old place may never be passed on.
            system.end_calls_to(worker, &Reason::Unreachable);
        }
    }

    fn fire(&mut self, system: &SystemState, reminder: Reminder) {
        match reminder {
            Reminder::Timer(actor, timer) => {
                if let Some(task) = system.task(actor) {
                    wake_if(task.add_timer(timer), &task);
                }
            }
            Reminder::Nudge(actor) => {
                drop(system.task(actor).map(|task| task.signal(Signal::Nudge)))
            }
            Reminder::Call(number) => system.end_call(number, |worker| {
                Err(Error::TimedOut { awaited: "a reply from", worker })
            }),
            Reminder::Departure(actor) => self.departures.go_on(system, &mut self.inbox, actor),
            Reminder::Flush => system.flush(),
        }
    }
}

#[inline]
fn copy(system: &SystemState, message: Message<'_>, packet: &mut Packet) -> Arrived {
    packet.fill(&message);
    let (Context { route, group, .. }, inlet) = (message.context(), message.inlet());
    let is_lossy = message.is_lossy();
    let mut arrived = Arrived {
        role: Role::Message,
        to: inlet.to,
        sender_info: SenderInfo { from: None, tag: message.missed(), group: group.clone() },
        priority: inlet.priority,
        own_ring: (inlet.to != system.endpoint.number()).then_some(inlet.key),
        is_lossy,
    };
    let mut from = &inlet.sender;
    if let Some(route) = route {
        (arrived.role, from) = (route.role, route.from.as_ref().unwrap_or(from));
        if route.to != 0 {
            arrived.to = route.to;
        }
        // A lossy ring's token has no tag, and a system's one ring carries all priorities.
        if !is_lossy {
            arrived.sender_info.tag = message.raw_tag();
        }
        if !is_lossy && inlet.sender.guest().is_some() {
            arrived.priority = route.priority;
        }
    }
    arrived.sender_info.from = Some(from.clone());
    arrived
}
