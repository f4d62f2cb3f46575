//! From the rings here into the streams. A flow has its ring's number, and goes on in that ring's next rings.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use nearwire::relay::{Closing, Description, Intake, Leaving, Location, Opening, ProcessKey};
use nearwire::{Priority, Reference, Severity};
use nearwire_protocol::{BridgeId, Credit, End, Item, MAX_INLINE_BYTES, Mesh, Payload, cost_bytes};

use crate::alarms::PASSING;
use crate::bodies::{Lender, Lent};
use crate::common::Common;
use crate::hosts::{Hosts, push_start_of};
use crate::local::LocalHost;
use crate::processes::Processes;
use crate::shares::{Load, Receiver, Shares};

/// A published payload of this size is worth sending once for all of a host's subscribers.
const SHARED_BYTES: usize = 128;

/// With more blobs than this, even small ones wait until they are wanted. That bounds the stream.
const MAX_SMALL_BLOBS: usize = 16;

/// How many rings that wait for a stream are read again at a time. Most of thousands would wait again.
const RESUMED_AT_ONCE: usize = 64;

struct Outflow {
    host: BridgeId,
    opening: Opening,
    credit: Credit,
    receiver: Receiver,
    load: Load,
    /// Whether the flow's ring is suspended for want of credit.
    awaits_credit: bool,
    /// Whether the flow's ring has been read to its end.
    has_ended: bool,
    /// Whether the receiver's process measures delays.
    is_measured: bool,
}

impl Outflow {
    /// For a flow that is dropped: nothing of it counts any longer.
    fn leave_shares(&mut self, destinations: &mut BTreeMap<BridgeId, Destination>) {
        let destination = destinations.get_mut(&self.host).expect("a flow ends with its host");
        destination.shares.release(self.opening.flow, self.receiver, &mut self.load, u64::MAX);
    }
}

/// What the flows to one host share.
struct Destination {
    lent: Lent,
    shares: Shares,
    /// What that host allows. This host may allow less.
    its_allowance_bytes: u64,
    /// The flows whose rings are suspended for want of room in the stream, by priority.
    waiting: [VecDeque<u64>; Priority::ALL.len()],
}

#[derive(Default)]
pub(crate) struct Outflows {
    /// A flow stays until the other side has closed it.
    flows: HashMap<u64, Outflow>,
    /// One for each joined host.
    destinations: BTreeMap<BridgeId, Destination>,
    /// What may wait on the way to each host, and from each.
    allowance_bytes: u64,
}

impl Outflows {
    pub(crate) fn add_host(&mut self, host: BridgeId, hosts: &mut Hosts) {
        let destination = Destination {
            lent: Lent::default(),
            shares: Shares::new(self.allowance_bytes),
            its_allowance_bytes: u64::MAX,
            waiting: Default::default(),
        };
        self.destinations.insert(host, destination);
        hosts.push(host, &Item::Allowance { bytes: self.allowance_bytes });
    }

    /// Lets go of the bodies for a host, whose flows must have been dropped.
    pub(crate) fn remove_host(&mut self, host: BridgeId) {
        self.destinations.remove(&host);
    }

    /// Sets what may wait on the way to each host and from each, and tells the hosts of a change.
    pub(crate) fn set_allowance(&mut self, bytes: u64, hosts: &mut Hosts) {
        if std::mem::replace(&mut self.allowance_bytes, bytes) == bytes {
            return;
        }
        for (&host, destination) in &mut self.destinations {
            destination.shares.set_allowance(bytes.min(destination.its_allowance_bytes));
            hosts.push(host, &Item::Allowance { bytes });
        }
    }

    /// Takes a host's word on what may wait for its receivers.
    pub(crate) fn take_allowance(&mut self, host: BridgeId, bytes: u64) {
        let destination =
            self.destinations.get_mut(&host).expect("items come only from joined hosts");
        destination.its_allowance_bytes = bytes;
        destination.shares.set_allowance(bytes.min(self.allowance_bytes));
    }

    /// A flow, if it leads to `host`: a host speaks only of its own flows.
    fn flow_to(&mut self, host: BridgeId, flow: u64) -> Option<&mut Outflow> {
        self.flows.get_mut(&flow).filter(|outflow| outflow.host == host)
    }

    /// The processes whose rings are still read.
    pub(crate) fn senders(&self) -> impl Iterator<Item = ProcessKey> {
        let unended = self.flows.values().filter(|outflow| !outflow.has_ended);
        unended.map(|outflow| Location::of(&outflow.opening.sender).process)
    }

    /// Whether all that has been taken from the rings is with the other hosts.
    pub(crate) fn is_drained(&self, mesh: &Mesh) -> bool {
        self.destinations
            .iter()
            .all(|(&host, destination)| mesh.queued_bytes(host) == 0 && destination.lent.is_empty())
    }

    pub(crate) fn open(
        &mut self,
        opening: Opening,
        intake: &mut Intake,
        local: &mut LocalHost,
        common: &mut Common,
    ) {
        let Opening { flow, priority, stream, depth, .. } = opening;
        let Some(host) = local.processes.host_of(Location::of(&opening.receiver).process) else {
            intake.close(flow, Closing::Silently);
            return;
        };
        local.processes.announce(Location::of(&opening.sender).process, common);
        let sender = &local.exports.introduce(&opening.sender).to_string();
        let receiver = &opening.receiver.to_string();
        let priority = priority as u8;
        common.hosts.push(host, &Item::Open { flow, sender, receiver, priority, stream, depth });
        let [_, inbox] = Location::with_inbox(&opening.receiver);
        let outflow = Outflow {
            host,
            credit: Credit::default(),
            receiver: (inbox, opening.priority),
            load: Load::default(),
            opening,
            awaits_credit: false,
            has_ended: false,
            is_measured: false,
        };
        self.flows.insert(flow, outflow);
    }

    /// Sends the message that the intake has just found, or suspends its flow until there is credit, room and a share.
    #[inline]
    pub(crate) fn forward(
        &mut self,
        flow: u64,
        intake: &mut Intake,
        local: &mut LocalHost,
        mesh: &mut Mesh,
    ) {
        let Some(outflow) = self.flows.get_mut(&flow) else {
            intake.close(flow, Closing::Broken("the bridge has no flow for it"));
            return;
        };
        let host = outflow.host;
        let destination = self.destinations.get_mut(&host).expect("a flow ends with its host");
        if !outflow.credit.has_room() || !mesh.has_room(host, false) {
            outflow.awaits_credit = !outflow.credit.has_room();
            if !outflow.awaits_credit {
                destination.waiting[outflow.opening.priority as usize].push_back(flow);
            }
            intake.suspend(flow);
            return;
        }
        let next_bytes = || intake.found_bytes() as u64;
        if !destination.shares.admit(flow, outflow.receiver, &outflow.load, next_bytes) {
            intake.suspend(flow);
            return;
        }

        // An actor's old host passes on what others have sent, who may be on this host or not.
        let show = |from: &Reference| match local.processes.host_of(Location::of(from).process) {
            Some(_) => from.clone(),
            None => local.exports.introduce(from),
        };
        intake.pass_on(show, |leaving| {
            let mut description_bytes = 0;
            if let Some(Description { bytes, starts_afresh }) = &leaving.description {
                description_bytes = bytes.len();
                let (bytes, starts_afresh) = (push_start_of(mesh, host, bytes), *starts_afresh);
                mesh.push(host, &Item::Description { flow, starts_afresh, bytes });
            }
            if let Some(definition) = &leaving.definition {
                mesh.push(host, &Item::Label { flow, label: leaving.label, definition });
            }
            let process = Location::of(&outflow.opening.sender).process;
            let lender = destination.lent.lender(mesh, host, flow, process);
            let bytes = push_message(leaving, description_bytes, flow, lender, &mut outflow.credit);
            destination.shares.charge(outflow.receiver, &mut outflow.load, bytes);
        });
    }

    /// Sends the bodies that the streams have room for, and reads again the rings that waited for such room.
    /// Returns true if there were any such rings.
    pub(crate) fn fill_streams(&mut self, intake: &mut Intake, mesh: &mut Mesh) -> bool {
        let mut has_resumed = false;
        for (&host, destination) in &mut self.destinations {
            destination.lent.send(mesh, host);
            let Destination { shares, waiting, .. } = destination;
            shares.wake(|flow, priority| waiting[priority as usize].push_back(flow));
            if !mesh.has_room(host, false) {
                continue;
            }
            for _ in 0..RESUMED_AT_ONCE {
                let Some(flow) = destination.waiting.iter_mut().find_map(VecDeque::pop_front)
                else {
                    break;
                };
                intake.resume(flow);
                has_resumed = true;
            }
        }
        has_resumed
    }

    /// Tells the other side that a flow's ring has ended.
    pub(crate) fn end(
        &mut self,
        flow: u64,
        missed: u64,
        processes: &mut Processes,
        hosts: &mut Hosts,
    ) {
        if let Some(outflow) = self.flows.get_mut(&flow) {
            outflow.has_ended = true;
            processes.request_dead_check();
            hosts.push(outflow.host, &Item::Close { flow, missed });
        }
    }

    /// Takes a host's answer to the offer of a body.
    pub(crate) fn take_want(&mut self, host: BridgeId, body: u64, is_wanted: bool) {
        let destination =
            self.destinations.get_mut(&host).expect("items come only from joined hosts");
        destination.lent.take_answer(body, is_wanted);
    }

    pub(crate) fn take_report(
        &mut self,
        host: BridgeId,
        flow: u64,
        freed_bytes: u64,
        released: u64,
        finished: u64,
        intake: &mut Intake,
    ) {
        let Some(outflow) = self.flows.get_mut(&flow).filter(|outflow| outflow.host == host) else {
            return;
        };
        let destination = self.destinations.get_mut(&host).expect("a flow ends with its host");
        if destination.shares.release(flow, outflow.receiver, &mut outflow.load, released) {
            destination.waiting[outflow.opening.priority as usize].push_back(flow);
        }
        if outflow.is_measured {
            // The flow may have gone on in a next ring.
            intake.set_measured(flow, true);
        }
        let Outflow { opening, credit, awaits_credit, .. } = outflow;
        credit.report(freed_bytes, released, finished);
        // Only a finished message of this flow shows that those of the ring before it are finished.
        if credit.finished() > 0 {
            intake.finish(flow, opening.sent_before + credit.finished());
        }
        if *awaits_credit && credit.has_room() {
            *awaits_credit = false;
            intake.resume(flow);
            intake.wake();
        }
    }

    /// Tells a publisher which messages a member of its queue had begun, as the member's flow ends.
    pub(crate) fn take_received(
        &mut self,
        host: BridgeId,
        flow: u64,
        received: u64,
        intake: &mut Intake,
    ) {
        if let Some(outflow) = self.flow_to(host, flow) {
            intake.show_received(flow, outflow.opening.sent_before.saturating_add(received));
        }
    }

    /// Drops a flow that the other side has closed, and tells its sender why.
    pub(crate) fn take_closed(
        &mut self,
        host: BridgeId,
        flow: u64,
        end: End<'_>,
        intake: &mut Intake,
        processes: &mut Processes,
        common: &mut Common,
    ) {
        if self.flow_to(host, flow).is_none() {
            return;
        }
        let mut outflow = self.flows.remove(&flow).expect("the flow was just found");
        outflow.leave_shares(&mut self.destinations);
        let closing = match end {
            End::Delivered | End::Closed => Closing::Closed,
            End::Died => Closing::Died,
            End::Broken(cause) => Closing::Broken(cause),
        };
        let sender_hears = intake.close(flow, closing);
        processes.request_dead_check();
        common.schedule.wake_now(intake);
        // As on one host, it is no fault if a receiver ends with messages unread.
        if !sender_hears && let End::Broken(cause) = end {
            let (count, to) = (outflow.credit.unfinished(), &outflow.opening.receiver);
            let comment = format!(
                "{count} messages or more to {to:?}, whose sender has gone, may not have been handled: {cause:?}"
            );
            common.alarms.raise("dropped", Severity::Error, PASSING, comment);
        }
    }

    /// Tells a flow's sender whether its receiver's process measures delays.
    pub(crate) fn set_measured(
        &mut self,
        host: BridgeId,
        flow: u64,
        is_on: bool,
        intake: &mut Intake,
    ) {
        if let Some(outflow) = self.flow_to(host, flow) {
            outflow.is_measured = is_on;
            intake.set_measured(flow, is_on);
        }
    }

    /// Tells a flow's sender where its receiver has moved to.
    pub(crate) fn divert(
        &mut self,
        host: BridgeId,
        flow: u64,
        to: &Reference,
        intake: &mut Intake,
    ) {
        if self.flow_to(host, flow).is_some() {
            intake.divert(flow, to);
        }
    }

    /// Drops the flows to a host that is lost. Gives how many of their messages are not known to be finished.
    pub(crate) fn drop_to_host(&mut self, host: BridgeId, intake: &mut Intake) -> u64 {
        self.drop_flows(intake, |outflow| outflow.host == host)
    }

    /// Drops the flows to a process whose stand-in is about to go.
    pub(crate) fn drop_to_process(&mut self, process: ProcessKey, intake: &mut Intake) {
        self.drop_flows(intake, |outflow| {
            Location::of(&outflow.opening.receiver).process == process
        });
    }

    /// The senders are not told here, but by a stand-in's hang-up.
    fn drop_flows(&mut self, intake: &mut Intake, is_chosen: impl Fn(&Outflow) -> bool) -> u64 {
        let mut unfinished = 0;
        for (flow, mut outflow) in self.flows.extract_if(|_, outflow| is_chosen(outflow)) {
            outflow.leave_shares(&mut self.destinations);
            intake.close(flow, Closing::Silently);
            unfinished += outflow.credit.unfinished();
        }
        unfinished
    }
}

/// Adds a message to the stream after its bodies, and charges the flow's credit for them all. Gives the memory that
/// the message takes.
#[inline]
fn push_message(
    leaving: Leaving<'_>,
    description_bytes: usize,
    flow: u64,
    mut lender: Lender<'_>,
    credit: &mut Credit,
) -> u64 {
    let Leaving { message, label, action, tag, postmark, spill, .. } = leaving;
    let mut small_bytes = action.len() + description_bytes;
    let mut held_bytes = 0;
    let mut large_bytes = 0;

    let blobs = message.blobs();
    for blob in blobs {
        let body = lender.lend_blob(blob, blobs.len() <= MAX_SMALL_BLOBS);
        lender.push(&Item::Attach { flow, body: body.number });
        if body.is_small {
            small_bytes += blob.len();
        } else {
            large_bytes += blob.len();
        }
        held_bytes += blob.len();
    }

    let bytes = message.payload();
    let is_small = bytes.len() <= MAX_INLINE_BYTES;
    let is_shared = bytes.len() >= SHARED_BYTES && message.group().is_some();
    let payload = if is_small && !is_shared {
        Payload::Inline(bytes)
    } else {
        Payload::Body(lender.lend_payload(bytes, spill, is_shared))
    };
    if is_small {
        small_bytes += bytes.len();
    } else {
        held_bytes += bytes.len();
        large_bytes += bytes.len();
    }

    lender.push(&Item::Message {
        flow,
        label,
        action,
        flag: message.flag(),
        tag,
        postmark,
        payload,
    });
    lender.finish();
    let cost_bytes = cost_bytes(small_bytes, blobs.len());
    credit.spend(cost_bytes, held_bytes as u64);
    cost_bytes + large_bytes as u64
}
