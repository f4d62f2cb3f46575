//! The system's receiving half: whatever comes from the inbox or the timers goes to the actor or the
//! call that it is for.

use std::sync::Arc;

use foldhash::HashMap;

use super::cell::{Task, wake_if};
use super::delivery::{
    ActorEvent, AnyMessage, PASSED_ON, PausedSender, SenderInfo, Sending, Undelivered, WANTS_CREDIT,
};
use super::mail::mailbox::Order;
use super::mail::payload::from_packet;
use super::mail::system_message::SystemMessage;
use super::moves::gate::GateItem;
use super::moves::holding::hold_if_moving;
use super::moves::protocol::departures::Departures;
use super::moves::protocol::gates::Gates;
use super::registry::Presence;
use super::scheduling::timers::Reminder;
use super::system_state::SystemState;
use crate::message::label::{Context, Role};
use crate::recv::Work;
use crate::service::Peer;
use crate::types::warn;
use crate::{Ending, Error, Inbox, Message, Packet, Priority, Receipt, Reference, Via};

/// How many messages are taken before the actors get to run.
const MESSAGES_PER_DRAIN: usize = 256;

/// Messages whose action starts with this have their payloads joined, if they follow each other from
/// one plain worker and have no flag. A busy actor then pays for one input in place of hundreds.
const JOIN_PREFIX: &str = "nearwire.join.";
const MOST_JOINED_BYTES: usize = 8 << 10;

pub(crate) struct Incoming {
    pub(crate) inbox: Inbox,
    /// The private copy of the message that is being handled.
    packet: Packet,
    pub(crate) gates: Gates<GateItem, Arc<Peer>>,
    pub(crate) departures: Departures,
    /// The messages that are [held](super::moves::holding) for each actor that is leaving.
    pub(crate) receipts: HashMap<u64, Vec<Receipt>>,
    /// The receipt of the message that is being handled, if that is held.
    receipt: Option<Receipt>,
    handoff: Handoff,
    /// Whether the last drain found a message, so that more are likely to be there.
    is_busy: bool,
}

/// Lets the listening thread run the actor that it wakes, without going through a queue.
enum Handoff {
    /// The message that is being handled did not come by [`Incoming::listen`].
    Off,
    Wanted,
    Taken(Arc<dyn Task>),
}

/// All that is known of a message that has arrived, besides its packet.
pub(crate) struct Arrived {
    role: Role,
    /// The number of the receiving actor, or of the system.
    pub(crate) to: u64,
    pub(crate) sender_info: SenderInfo,
    priority: Priority,
    /// The key of the message's ring, if that ring leads from a plain worker to this actor alone.
    pub(crate) direct_ring: Option<u64>,
    is_lossy: bool,
    /// Set if the message is from a queue.
    work: Option<Work>,
}

impl Arrived {
    /// Copies a message out of its ring, into `packet` and the value returned.
    #[inline]
    fn read(system: &SystemState, message: Message<'_>, packet: &mut Packet) -> Self {
        packet.fill(&message);
        let Context { route, group, .. } = message.context();
        let inlet = message.inlet();
        let is_lossy = message.is_lossy();
        // If the message is passed on, it must keep its first sender's time, or go without.
        let postmark = message.postmark().settled();
        let mut arrived = Self {
            role: Role::Message,
            to: inlet.to,
            sender_info: SenderInfo {
                from: None,
                tag: message.missed(),
                group: group.clone(),
                postmark,
            },
            priority: inlet.priority,
            direct_ring: (inlet.to != system.endpoint.number()).then_some(inlet.key),
            is_lossy,
            work: None,
        };
        let mut from = &inlet.sender;
        if let Some(route) = route {
            arrived.role = route.role;
            from = route.from.as_ref().unwrap_or(from);
            if route.to != 0 {
                arrived.to = route.to;
            }
            // A lossy ring's token has no tag.
            if !is_lossy {
                arrived.sender_info.tag = message.raw_tag();
            }
            // A system's one ring carries all priorities.
            if !is_lossy && inlet.sender.guest().is_some() {
                arrived.priority = route.priority;
            }
        }
        arrived.sender_info.from = Some(from.clone());
        if message.is_from_queue() {
            arrived.work = Some(message.into_work());
        }
        arrived
    }

    pub(crate) fn sender(&self) -> &Reference {
        self.sender_info.from.as_ref().expect("a ring has a sender")
    }

    /// Whether the message came through the system that its receiver has moved away from.
    #[inline]
    fn is_passed_on(&self) -> bool {
        self.sender_info.tag & PASSED_ON != 0
    }
}

impl Incoming {
    pub(crate) fn new(inbox: Inbox) -> Self {
        Self {
            inbox,
            packet: Packet::default(),
            gates: Gates::default(),
            departures: Departures::default(),
            receipts: HashMap::default(),
            receipt: None,
            handoff: Handoff::Off,
            is_busy: false,
        }
    }

    /// Handles the messages that are there and the timers that are due. Returns whether there were any.
    #[inline]
    pub(crate) fn drain(&mut self, system: &Arc<SystemState>) -> bool {
        // After a wait, polling the next cache line would only delay the actor that has been woken.
        let most = if self.is_busy { MESSAGES_PER_DRAIN } else { 1 };
        let mut count = 0;
        while count < most {
            let received = match self.inbox.try_recv() {
                Ok(Some(mut message)) => {
                    self.receipt = hold_if_moving(system, &self.departures, &mut message);
                    Ok(Arrived::read(system, message, &mut self.packet))
                }
                Ok(None) => break,
                Err(notice) => Err(notice),
            };
            self.handle(system, received);
            count += 1;
        }
        self.is_busy = count > 0;
        let reminders = system.timers.take_due();
        for &reminder in &reminders {
            self.fire(system, reminder);
        }
        count > 0 || !reminders.is_empty()
    }

    /// Waits for a message, a timer or an interruption, and calls `on_wake` before anything is
    /// handled. Gives the actor that the message woke, if the calling thread is to run that actor.
    #[inline]
    pub(crate) fn listen(
        &mut self,
        system: &Arc<SystemState>,
        on_wake: impl FnOnce(),
    ) -> Option<Arc<dyn Task>> {
        let received = match system.timers.next() {
            Some(due) => self.inbox.recv_deadline(due),
            None => self.inbox.recv(),
        };
        let received = received.map(|mut message| {
            self.receipt = hold_if_moving(system, &self.departures, &mut message);
            Arrived::read(system, message, &mut self.packet)
        });
        on_wake();
        match received {
            // An interruption. The thread checks its queues and the timers before it waits again.
            Err(Error::Stopped) => system.endpoint.resume(),
            Err(Error::TimedOut { .. }) => {}
            received => {
                self.handoff = Handoff::Wanted;
                self.handle(system, received);
            }
        }
        match std::mem::replace(&mut self.handoff, Handoff::Off) {
            Handoff::Taken(task) => Some(task),
            Handoff::Off | Handoff::Wanted => None,
        }
    }

    #[inline]
    fn handle(&mut self, system: &Arc<SystemState>, received: Result<Arrived, Error>) {
        match received {
            Ok(arrived) => {
                let actor = arrived.to;
                self.handle_message(system, arrived);
                if let Some(receipt) = self.receipt.take() {
                    self.finish_or_keep(system, actor, receipt);
                }
            }
            Err(Error::Ending(ending)) if ending.via == Via::Request => {
                self.handle_ending(system, ending)
            }
            Err(Error::Ending(ending)) => {
                self.pass_gate(system, ending.to, GateItem::Ending(ending))
            }
            Err(notice @ Error::Missed { to, .. }) => {
                let event = ActorEvent::Missed(Box::new(notice));
                system.notify_or_pass_on(to, system.task(to), event, Order::AfterInputs);
            }
            Err(notice) => warn(format_args!("{notice}")),
        }
    }

    #[inline]
    fn handle_message(&mut self, system: &Arc<SystemState>, arrived: Arrived) {
        if arrived.is_passed_on() && arrived.role == Role::Message {
            let packet = std::mem::take(&mut self.packet);
            self.handle_passed_on(system, arrived, packet);
        } else if !self.gates.is_empty() && self.must_pass_gate(&arrived) {
            let packet = std::mem::take(&mut self.packet);
            self.pass_gate(system, arrived.to, GateItem::Message(arrived, packet));
        } else {
            if let Some(key) = arrived.direct_ring
                && self.packet.action.starts_with(JOIN_PREFIX)
                && arrived.work.is_none()
            {
                self.join_payloads(key, &arrived.sender_info);
            }
            self.dispatch(system, arrived);
        }
    }

    /// Appends to the present packet the payloads that follow in its ring. See [`JOIN_PREFIX`].
    fn join_payloads(&mut self, ring_key: u64, sender_info: &SenderInfo) {
        let Packet { action, flag, payload, payload_type, .. } = &mut self.packet;
        let carrier = payload_type.as_ref().filter(|declared| declared.is_carrier());
        self.inbox.take_while(ring_key, |next| {
            let can_join = payload.len() < MOST_JOINED_BYTES
                && (*flag == 0 && next.flag() == 0)
                && (sender_info.tag == 0 && next.tag() == 0)
                && next.action() == action
                && next.payload_type().is_none_or(|declared| Some(declared) == carrier);
            if can_join {
                payload.extend_from_slice(next.payload());
            }
            can_join
        });
    }

    /// Whether a message has come directly, and must not overtake what its sender sent the old way.
    #[cold]
    fn must_pass_gate(&self, arrived: &Arrived) -> bool {
        if arrived.is_passed_on() {
            return false;
        }
        match arrived.role {
            Role::Message => true,
            Role::Control => matches!(from_packet(&self.packet), Ok(SystemMessage::Trace)),
            Role::Reply | Role::Refusal => false,
        }
    }

    /// Handles what a gate has let through.
    pub(crate) fn admit(&mut self, system: &Arc<SystemState>, item: GateItem) {
        match item {
            GateItem::Message(arrived, packet) => {
                self.packet = packet;
                self.dispatch(system, arrived);
            }
            GateItem::Ending(ending) => self.handle_ending(system, ending),
        }
    }

    #[inline]
    fn dispatch(&mut self, system: &Arc<SystemState>, arrived: Arrived) {
        match arrived.role {
            Role::Message => self.deliver(system, arrived),
            Role::Reply => {
                let packet = Box::new(std::mem::take(&mut self.packet));
                system.end_call(arrived.sender_info.tag, |callee| Ok((packet, callee)));
            }
            Role::Refusal => system.end_call(arrived.sender_info.tag, |callee| {
                Err(Error::refused(&callee, &self.packet.payload))
            }),
            Role::Control => match from_packet(&self.packet) {
                Ok(message) => {
                    self.handle_system_message(system, arrived.to, message, arrived.sender_info)
                }
                Err(problem) => warn(format_args!("ignored a peer's request: {problem:?}")),
            },
        }
        self.packet.clear();
    }

    /// Puts a message in its receiver's mailbox.
    #[inline]
    fn deliver(&mut self, system: &SystemState, mut arrived: Arrived) {
        let task = match system.presence(arrived.to) {
            Some(Presence::Here(task)) => task,
            presence => return self.pass_on_or_drop(system, presence, &arrived),
        };
        let sender_info = arrived.sender_info;
        let credit_for = (sender_info.tag & WANTS_CREDIT != 0).then(|| sender_info.clone());
        let mut is_past_threshold = false;
        let mut pause = |_| {
            is_past_threshold = true;
            arrived.direct_ring.map(PausedSender::Ring)
        };
        let priority = arrived.priority;
        let mut sending = Sending { sender_info, priority, ignores_limit: true, pause: &mut pause };
        let message = match &arrived.work {
            None => AnyMessage::Encoded(&self.packet),
            Some(work) => AnyMessage::Work(&self.packet, work),
        };
        match task.deliver(message, &mut sending) {
            Ok(must_wake) => {
                if let Some(sender_info) = credit_for {
                    let _ =
                        task.try_notify(ActorEvent::GiveCredit(sender_info), Order::AfterInputs);
                }
                if let Some(key) = arrived.direct_ring {
                    // What waits in a lossy ring can still be overwritten, so the actor is given one
                    // message at a time.
                    let waits_for_handler = arrived.is_lossy
                        && task.try_notify(ActorEvent::ResumeRing(key), Order::AfterInputs).is_ok();
                    // A plain worker is paused by leaving its ring unread, which then fills.
                    if is_past_threshold || waits_for_handler {
                        self.inbox.suspend(key);
                    }
                }
                if must_wake {
                    self.wake_or_hand_off(system, task);
                }
            }
            Err(Undelivered::WrongType(problem)) => {
                let actor = &task.header().reference;
                system.give_credit(actor, &sending.sender_info);
                system.reject(actor, &sending.sender_info, &problem);
                if let Some(work) = arrived.work {
                    let _ = task.try_notify(ActorEvent::FinishWork(work), Order::AfterInputs);
                }
            }
            Err(Undelivered::Refused(_)) => {
                arrived.sender_info = sending.sender_info;
                system.wait_for_mailbox_transfer();
                self.pass_on_or_drop(system, system.presence(arrived.to), &arrived);
            }
        }
    }

    #[inline]
    fn wake_or_hand_off(&mut self, system: &SystemState, task: Arc<dyn Task>) {
        if matches!(self.handoff, Handoff::Wanted) && system.scheduler.runs_here(task.header()) {
            self.handoff = Handoff::Taken(task);
        } else {
            task.wake();
        }
    }

    /// Handles a message whose receiver has moved or ended.
    fn pass_on_or_drop(&self, system: &SystemState, presence: Option<Presence>, arrived: &Arrived) {
        let Arrived { to, ref sender_info, priority, direct_ring, .. } = *arrived;
        // A queue's message stays unfinished, so its publisher sends it again once the ring has ended.
        if arrived.work.is_some() {
            if !matches!(presence, Some(Presence::Moved(_))) {
                system.evict_rings(to);
            }
            return;
        }
        if let Some(Presence::Moved(moved)) = &presence
            && system.pass_on(moved, Role::Message, sender_info, priority, &self.packet).is_ok()
        {
            return;
        }
        if to == system.endpoint.number() {
            system.reject(system.reference(), sender_info, "a system takes no messages itself");
        } else {
            system.count_unhandled(system.reference(), sender_info);
        }
        if direct_ring.is_some() {
            system.evict_rings(to);
        }
    }

    fn handle_ending(&mut self, system: &Arc<SystemState>, ending: Box<Ending>) {
        let watcher = ending.to;
        if watcher != system.endpoint.number() {
            // An ending that may end the actor overtakes messages. An actor that traps such an
            // ending queues the ending again.
            let order =
                if ending.via == Via::Monitor { Order::AfterInputs } else { Order::Overtaking };
            let task = system.task(watcher);
            system.notify_or_pass_on(watcher, task, ActorEvent::Ending(ending), order);
        } else if ending.via == Via::Monitor && system.process().control().claim(&ending) {
            self.handle_own_ending(system, &ending);
        }
    }

    /// Handles the news of a worker that the system itself monitors.
    fn handle_own_ending(&mut self, system: &Arc<SystemState>, ending: &Ending) {
        let worker = &ending.worker;
        let call_failure = system.outgoing.lock().routes.handle_ending(&**system, ending);
        if let Some(reason) = call_failure {
            system.end_calls_to(worker, &reason);
        }
        if worker.is_system() {
            system.handle_system_end(worker, &ending.reason);
            self.departures.handle_system_end(worker);
            let steps =
                self.gates.handle_system_end(worker, &ending.reason, |peer| !peer.has_hung_up());
            self.take_gate_steps(system, steps);
        }
    }

    fn fire(&mut self, system: &Arc<SystemState>, reminder: Reminder) {
        match reminder {
            Reminder::Timer(actor, timer) => {
                if let Some(task) = system.task(actor) {
                    wake_if(task.add_timer(timer), &task);
                }
            }
            Reminder::Recheck(actor) => {
                if let Some(task) = system.task(actor) {
                    task.notify(ActorEvent::Recheck);
                }
            }
            Reminder::Call(number) => system.end_call(number, |worker| {
                Err(Error::TimedOut { awaited: "a reply from", worker })
            }),
            Reminder::Departure(actor) => self.advance_departure(system, actor),
            Reminder::FinishHeld(actor) => self.finish_held(actor),
            Reminder::Inquire(copy) => self.inquire(system, copy),
            Reminder::TendClosingRosters => system.tend_closing_rosters(),
            Reminder::Flush => system.flush(),
        }
    }
}
