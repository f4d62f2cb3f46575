//! The host's inbox and timers: what comes in goes to the actor or the call that it is for.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;

use super::cell::{Paused, Postmark, Sending, Signal, Task, Undelivered, wake_if};
use super::host::{Host, Resident};
use super::moving::{Control, Expected};
use super::payload::from_packet;
use super::post::link_to;
use super::timers::Alarm;
use crate::label::{Role, Routing, WANTS_CREDIT};
use crate::process::{Event, warn};
use crate::{Ending, Error, Inbox, Message, Packet, Priority, Reason, Reference, Via};

/// How many messages are taken before the actors get to run.
const MESSAGES_PER_DRAIN: usize = 256;

pub(super) struct Incoming {
    inbox: Inbox,
    /// Where each message is copied.
    packet: Packet,
    /// What waits for the end of another host.
    pub(super) expected: Vec<(Reference, Expected)>,
    /// The host that each actor came from, by number, until that has ended and all from it is read.
    pub(super) came_from: HashMap<u64, Reference>,
    /// The first messages of new rings to those actors, each with its host.
    early: Vec<(Reference, Arrived, Packet)>,
    /// While a listener handles a message: the place for the actor that it is to run.
    runs_next: Option<Option<Arc<dyn Task>>>,
    /// Whether the last wait ended at once, so that more is likely to be there.
    is_busy: bool,
}

/// A message, but for its packet.
struct Arrived {
    role: Role,
    to: u64,
    postmark: Postmark,
    priority: Priority,
    /// The key of its ring, if that leads from a plain worker to one actor.
    own_ring: Option<u64>,
    is_first: bool,
}

impl Incoming {
    pub(super) fn new(inbox: Inbox) -> Self {
        Self {
            inbox,
            packet: Packet::default(),
            expected: Vec::new(),
            came_from: HashMap::default(),
            early: Vec::new(),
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
        alarms.iter().for_each(|&alarm| fire(host, alarm));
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
            Ok(arrived) => {
                self.dispatch(host, arrived);
                self.packet.clear();
            }
            Err(Error::Ending(ending)) => self.take_ending(host, ending),
            Err(notice) => warn(format_args!("{notice}")),
        }
    }

    #[inline]
    fn dispatch(&mut self, host: &Arc<Host>, arrived: Arrived) {
        if let (true, Some(key)) = (arrived.is_first, arrived.own_ring)
            && let Some(old_host) = self.came_from.get(&arrived.to)
        {
            // Its sender's earlier messages may be in the old host's ring. News from ourselves
            // follows those, as that of an end would.
            let (worker, to) = (old_host.clone(), host.mailbox.number());
            self.early.push((
                worker.clone(),
                Arrived { is_first: false, ..arrived },
                std::mem::take(&mut self.packet),
            ));
            host.mailbox.post(Event::Ending(
                Box::new(Ending { worker, reason: Reason::Normal, via: Via::Request, to }),
                to,
            ));
            return self.inbox.hold(key);
        }
        let Arrived { role, to, postmark, priority, own_ring, .. } = arrived;
        match role {
            Role::Message => self.deliver(host, to, postmark, priority, own_ring),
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
    }

    #[inline]
    fn deliver(
        &mut self,
        host: &Host,
        to: u64,
        postmark: Postmark,
        priority: Priority,
        own_ring: Option<u64>,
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
        let passed_on = match (&resident, own_ring) {
            (Some(Resident::Moved(moved)), Some(_)) => {
                host.post_message(moved, &self.packet, &mut sending).is_ok()
            }
            (Some(Resident::Moved(moved)), None) => {
                host.pass_on(moved, Role::Message, &sending.postmark, priority, &self.packet)
            }
            _ => false,
        };
        if !passed_on {
            let problem =
                (to == host.mailbox.number()).then_some("a system takes no messages itself");
            host.turn_down(host.reference(), &sending.postmark, problem);
            if own_ring.is_some() {
                host.mailbox.post(Event::Evict { guest: to });
            }
        }
        held.inspect(|&key| self.inbox.hold(key));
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
        } else if ending.via == Via::Request {
            let early: Vec<_> =
                self.early.extract_if(.., |(old_host, ..)| *old_host == ending.worker).collect();
            for (_, arrived, packet) in early {
                arrived.own_ring.map(|key| host.mailbox.post(Event::Resume { key }));
                self.packet = packet;
                self.handle(host, Ok(arrived));
            }
        } else if ending.via == Via::Monitor
            && host.process().claim(&ending)
            && host.reroute(&ending)
        {
            host.end_calls_to(&ending.worker, &ending.reason);
            self.host_has_ended(host, &ending.worker);
            if ending.worker.can_move() {
                host.forget_moved(&ending.worker);
            }
        }
    }

    pub(super) fn packet(&self) -> &Packet {
        &self.packet
    }
}

#[inline]
fn copy(host: &Host, message: Message<'_>, packet: &mut Packet) -> Arrived {
    packet.fill(&message);
    let (route, inlet) = (message.route(), message.inlet());
    let is_shared = inlet.sender.guest().is_some();
    let mut postmark = Postmark { from: Some(message.sender().clone()), tag: message.tag() };
    if postmark.tag & WANTS_CREDIT != 0 && message.sender().guest().is_none() {
        // A plain worker's message, passed on by the host that its receiver has left.
        postmark.tag &= !WANTS_CREDIT;
        host.owe_forwarder(route.map_or(0, |route| route.to), &inlet.sender);
    }
    Arrived {
        role: message.role(),
        to: route.map(|route| route.to).filter(|&to| to != 0).unwrap_or(inlet.to),
        postmark,
        priority: route.filter(|_| is_shared).map_or(inlet.priority, |route| route.priority),
        own_ring: (inlet.to != host.mailbox.number()).then_some(inlet.key),
        is_first: message.sequence() == 1,
    }
}

fn fire(host: &Host, alarm: Alarm) {
    match alarm {
        Alarm::Timer(actor, timer) => {
            host.task(actor).into_iter().for_each(|task| wake_if(task.add_timer(timer), &task))
        }
        Alarm::Nudge(actor) => drop(host.task(actor).map(|task| task.signal(Signal::Nudge))),
        Alarm::Call(number) => {
            host.end_call(number, |worker| Err(Error::TimedOut { awaited: "a reply from", worker }))
        }
        Alarm::Flush => host.flush(),
    }
}

impl Host {
    /// Sends what came for an actor that has moved to where it went. Returns false if that is gone.
    pub(super) fn pass_on(
        &self,
        moved: &Reference,
        role: Role,
        postmark: &Postmark,
        priority: Priority,
        packet: &Packet,
    ) -> bool {
        self.passed_on.fetch_add(1, Relaxed);
        let routing = Routing {
            role,
            from: postmark.from.as_ref(),
            to: moved.incarnation().worker,
            priority,
            tag: postmark.tag,
        };
        let is_sent =
            self.post.lock().lines.transmit(self, &link_to(moved), &routing, packet).is_ok();
        // It may have moved on from a host that has ended since.
        is_sent
            || self
                .process()
                .relocate(moved)
                .is_some_and(|further| self.pass_on(&further, role, postmark, priority, packet))
    }

    /// Has credit go to a forwarder once the actor has come to this point in its mailbox.
    fn owe_forwarder(&self, actor: u64, forwarder: &Reference) {
        let postmark = Postmark { from: Some(forwarder.clone()), tag: WANTS_CREDIT };
        if let Some(task) = self.task(actor) {
            task.signal_in_turn(Signal::Owe(postmark), true);
        }
    }
}
