//! The host's inbox and timers: what comes in goes to the actor or the call that it is for.

use std::sync::Arc;

use foldhash::HashMap;

use super::cell::{Paused, Postmark, Sending, Signal, Task, Undelivered, wake_if};
use super::departure::Departures;
use super::gate::{Gate, Held};
use super::host::{Host, Resident};
use super::moving::Control;
use super::payload::from_packet;
use super::timers::Alarm;
use crate::label::{Context, PASSED_ON, Role, WANTS_CREDIT};
use crate::process::{Event, warn};
use crate::{Ending, Error, Inbox, Message, Packet, Priority, Via};

/// How many messages are taken before the actors get to run.
const MESSAGES_PER_DRAIN: usize = 256;

/// Starts the action of messages whose payloads may be joined, if they follow each other from one plain
/// worker and have no flag. A busy actor then pays for one letter in place of hundreds.
const JOINS: &str = "nearwire.join.";
const MOST_JOINED_BYTES: usize = 8 << 10;

pub(super) struct Incoming {
    pub(super) inbox: Inbox,
    /// Where each message is copied.
    packet: Packet,
    /// By the number of the actor that has come.
    pub(super) gates: HashMap<u64, Gate>,
    pub(super) departures: Departures,
    /// While a listener handles a message: the place for the actor that it is to run.
    runs_next: Option<Option<Arc<dyn Task>>>,
    /// Whether the last wait ended at once, so that more is likely to be there.
    is_busy: bool,
}

/// A message, but for its packet.
pub(super) struct Arrived {
    role: Role,
    pub(super) to: u64,
    pub(super) postmark: Postmark,
    priority: Priority,
    /// The key of its ring, if that leads from a plain worker to one actor.
    pub(super) own_ring: Option<u64>,
    is_lossy: bool,
}

impl Incoming {
    pub(super) fn new(inbox: Inbox) -> Self {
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
    pub(super) fn drain(&mut self, host: &Arc<Host>) -> bool {
        let mut count = 0;
        // After a wait, a look at the next line would only delay the actor that has been woken.
        let most = if self.is_busy { MESSAGES_PER_DRAIN } else { 1 };
        while count < most {
            let received = self.inbox.try_recv().transpose();
            let Some(arrived) = received
                .map(|received| received.map(|message| copy(host, message, &mut self.packet)))
            else {
                break;
            };
            self.handle(host, arrived);
            count += 1;
        }
        self.is_busy = count > 0;
        let alarms = host.timers.take_due();
        alarms.iter().for_each(|&alarm| self.fire(host, alarm));
        count + alarms.len() > 0
    }

    /// Waits for a message, a timer or an interruption, and calls `woken` before handling it.
    /// Gives the actor that it woke, if the caller may as well run that itself.
    #[inline]
    pub(super) fn listen(
        &mut self,
        host: &Arc<Host>,
        woken: impl FnOnce(),
    ) -> Option<Arc<dyn Task>> {
        let received = match host.timers.next() {
            Some(due) => self.inbox.recv_deadline(due),
            None => self.inbox.recv(),
        };
        let arrived = received.map(|message| copy(host, message, &mut self.packet));
        woken();
        match arrived {
            // Whatever the interruption was for is looked at before the next wait.
            Err(Error::Stopped) => host.mailbox.resume(),
            Err(Error::TimedOut { .. }) => {}
            arrived => {
                self.runs_next = Some(None);
                self.handle(host, arrived);
            }
        }
        self.runs_next.take().flatten()
    }

    #[inline]
    fn handle(&mut self, host: &Arc<Host>, arrived: Result<Arrived, Error>) {
        match arrived {
            Ok(arrived)
                if arrived.postmark.tag & PASSED_ON != 0 && arrived.role == Role::Message =>
            {
                let packet = std::mem::take(&mut self.packet);
                self.take_passed_on(host, arrived, packet);
            }
            Ok(arrived) if !self.gates.is_empty() && self.is_direct(&arrived) => {
                let (to, packet) = (arrived.to, std::mem::take(&mut self.packet));
                self.pass_gate(host, to, Held::Message(arrived, packet));
            }
            Ok(arrived) => {
                if let Some(key) =
                    arrived.own_ring.filter(|_| self.packet.action.starts_with(JOINS))
                {
                    self.join(key, &arrived);
                }
                self.dispatch(host, arrived);
            }
            Err(Error::Ending(ending)) if ending.via != Via::Request => {
                self.pass_gate(host, ending.to, Held::Ending(ending))
            }
            Err(Error::Ending(ending)) => self.take_ending(host, ending),
            Err(notice) => warn(format_args!("{notice}")),
        }
    }

    fn join(&mut self, key: u64, Arrived { postmark, .. }: &Arrived) {
        let Packet { action, flag, payload, .. } = &mut self.packet;
        self.inbox.take_while(key, |next| {
            let fits = payload.len() < MOST_JOINED_BYTES
                && *flag | next.flag() == 0
                && postmark.tag | next.tag() == 0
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
    fn is_direct(&self, Arrived { role, postmark, .. }: &Arrived) -> bool {
        postmark.tag & PASSED_ON == 0
            && (*role == Role::Message
                || *role == Role::Control
                    && matches!(from_packet(&self.packet), Ok(Control::Trace)))
    }

    pub(super) fn admit(&mut self, host: &Arc<Host>, item: Held) {
        match item {
            Held::Message(arrived, packet) => {
                self.packet = packet;
                self.dispatch(host, arrived);
            }
            Held::Ending(ending) => self.take_ending(host, ending),
        }
    }

    #[inline]
    fn dispatch(&mut self, host: &Arc<Host>, arrived: Arrived) {
        let Arrived { role, to, postmark, priority, own_ring, is_lossy } = arrived;
        match role {
            Role::Message => self.deliver(host, to, postmark, priority, (own_ring, is_lossy)),
            Role::Reply => {
                let packet = Box::new(std::mem::take(&mut self.packet));
                host.end_call(postmark.tag, |callee| Ok((packet, callee)));
            }
            Role::Refusal => host.end_call(postmark.tag, |callee| {
                Err(Error::refused(&callee, &self.packet.payload))
            }),
            Role::Control => match from_packet::<Control>(&self.packet) {
                Ok(control) => self.take_control(host, to, control, postmark),
                Err(problem) => warn(format_args!("ignored a peer's request: {problem:?}")),
            },
        }
        self.packet.clear();
    }

    #[inline]
    fn deliver(
        &mut self,
        host: &Host,
        to: u64,
        postmark: Postmark,
        priority: Priority,
        (own_ring, is_lossy): (Option<u64>, bool),
    ) {
        // A plain worker is paused by leaving its ring alone, which then fills.
        let mut held = None;
        let mut pause = |_| own_ring.map(|key| Paused::Ring(*held.insert(key)));
        let mut sending = Sending { postmark, priority, has_credit: true, pause: &mut pause };
        let mut resident = host.resident(to);
        if let Some(Resident::Here(task)) = &resident {
            let owed = (sending.postmark.tag & WANTS_CREDIT != 0).then(|| sending.postmark.clone());
            match task.deliver(Err(&self.packet), &mut sending) {
                Ok(must_wake) => {
                    // Once all before it have been handled, whatever their priority.
                    owed.map(|owed| task.signal_in_turn(Signal::Owe(owed), true));
                    // What waits in a lossy ring can still be overwritten, so one is taken at a time.
                    let next = own_ring.filter(|_| is_lossy);
                    held = held
                        .or(next
                            .filter(|&key| task.signal_in_turn(Signal::Next(key), true).is_none()));
                    held.inspect(|&key| self.inbox.hold(key));
                    return match &mut self.runs_next {
                        Some(place @ None)
                            if must_wake && host.scheduler.runs_here(task.core()) =>
                        {
                            *place = resident.and_then(Resident::into_task)
                        }
                        _ => wake_if(must_wake, task),
                    };
                }
                Err(Undelivered::Unfit(problem)) => {
                    host.give_credit(&task.core().reference, &sending.postmark);
                    return host.turn_down(
                        &task.core().reference,
                        &sending.postmark,
                        Some(&problem),
                    );
                }
                Err(Undelivered::Refused(_)) => {
                    // If it is moving, this waits until its mailbox has been passed on.
                    drop(host.post.lock());
                    resident = host.resident(to);
                }
            }
        }
        let passed_on = matches!(&resident, Some(Resident::Moved(moved)) if host.pass_on(moved, Role::Message, &sending.postmark, priority, &self.packet));
        if !passed_on {
            let problem =
                (to == host.mailbox.number()).then_some("a system takes no messages itself");
            host.turn_down(host.reference(), &sending.postmark, problem);
            if own_ring.is_some() {
                host.mailbox.post(Event::Evict { guest: to });
            }
        }
    }

    fn take_ending(&mut self, host: &Arc<Host>, ending: Box<Ending>) {
        if ending.to != host.mailbox.number() {
            // What may end the actor does not wait its turn. The actor puts back what it traps.
            let is_notice = ending.via == Via::Monitor;
            let to = ending.to;
            let unheard = match host.task(to) {
                Some(task) => task.signal_in_turn(Signal::Ending(ending), is_notice),
                None => Some(Signal::Ending(ending)),
            };
            if let Some(signal) = unheard {
                drop(host.post.lock());
                host.pass_signal_on(to, signal);
            }
        } else if ending.via == Via::Monitor
            && host.process().claim(&ending)
            && host.reroute(&ending)
        {
            host.end_calls_to(&ending.worker, &ending.reason);
            if ending.worker.is_host() {
                self.departures.note_end(&ending.worker);
                self.outlive(host, &ending.worker);
            }
        }
    }

    fn fire(&mut self, host: &Host, alarm: Alarm) {
        match alarm {
            Alarm::Timer(actor, timer) => {
                host.task(actor).into_iter().for_each(|task| wake_if(task.add_timer(timer), &task))
            }
            Alarm::Nudge(actor) => drop(host.task(actor).map(|task| task.signal(Signal::Nudge))),
            Alarm::Call(number) => host.end_call(number, |worker| {
                Err(Error::TimedOut { awaited: "a reply from", worker })
            }),
            Alarm::Departure(actor) => self.departures.go_on(host, &mut self.inbox, actor),
            Alarm::Flush => host.flush(),
        }
    }
}

#[inline]
fn copy(host: &Host, message: Message<'_>, packet: &mut Packet) -> Arrived {
    packet.fill(&message);
    let (Context { route, group, .. }, inlet) = (message.context(), message.inlet());
    let is_lossy = message.is_lossy();
    let mut arrived = Arrived {
        role: Role::Message,
        to: inlet.to,
        postmark: Postmark { from: None, tag: message.missed(), group: group.clone() },
        priority: inlet.priority,
        own_ring: (inlet.to != host.mailbox.number()).then_some(inlet.key),
        is_lossy,
    };
    let mut from = &inlet.sender;
    if let Some(route) = route {
        (arrived.role, from) = (route.role, route.from.as_ref().unwrap_or(from));
        if route.to != 0 {
            arrived.to = route.to;
        }
        // A lossy ring's token has no tag, and a host's one ring carries all priorities.
        if !is_lossy {
            arrived.postmark.tag = message.raw_tag();
        }
        if !is_lossy && inlet.sender.guest().is_some() {
            arrived.priority = route.priority;
        }
    }
    arrived.postmark.from = Some(from.clone());
    arrived
}
