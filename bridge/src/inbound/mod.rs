//! From the streams into rings here: opens and ends the flows from other hosts, decides when each delivers, and
//! reports their progress to their senders.

mod flow;

use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use nearwire::limits::MAX_ACTION_BYTES;
use nearwire::relay::{Label, Location, Opening, ProcessKey, Quota};
use nearwire::{Error, Priority};
use nearwire_protocol::{BridgeId, End, Item, WINDOW_BYTES};

pub(crate) use self::flow::Incoming;
use self::flow::{Inflow, Progress};
use crate::bodies::{Borrowed, Unready};
use crate::common::Common;
use crate::local::LocalHost;
use crate::memory::{Memory, Purpose};
use crate::processes::Processes;
use crate::registry::Registry;
use crate::schedule::LONGEST_POLL_WAIT;
use crate::violation::{Violation, parse_reference};

/// The most flows from one host. Each has a ring, and so a mapping.
const MAX_FLOWS: usize = 32_768;

/// The most that a sender is told of why its flow is broken.
const MAX_CAUSE_BYTES: usize = 1024;

const MALFORMED_FLOW: Violation = "it opened a malformed flow";

/// Identifies a flow from another host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FlowKey {
    pub(crate) host: BridgeId,
    /// That host's number for the flow.
    pub(crate) flow: u64,
}

pub(crate) struct Inflows {
    ring_quota: Arc<Quota>,
    flows: HashMap<FlowKey, Inflow>,
    /// How many flows each host has.
    counts: HashMap<BridgeId, usize>,
    /// The flows with something to deliver or to report, which are polled until they have not.
    unsettled: HashMap<FlowKey, Backoff>,
    /// The flows whose next message waits for a body.
    awaiting_body: HashSet<FlowKey>,
    /// The flows whose receivers have yet to be told of their latest messages.
    unannounced: Vec<FlowKey>,
}

/// When to poll a flow. The longer a flow has stood still, the more seldom it is polled.
struct Backoff {
    due: Instant,
    still_since: Instant,
}

impl Backoff {
    fn new(now: Instant) -> Self {
        Self { due: now, still_since: now }
    }

    fn postpone(&mut self, now: Instant) {
        self.due = now + ((now - self.still_since) / 4).min(LONGEST_POLL_WAIT);
    }
}

/// Why a flow is asked to deliver.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    /// Messages have come. More are likely to, so the sender gets a report only if it frees much credit.
    Messages,
    /// Anything else. The sender gets a report of any progress.
    Poll,
}

/// For some flows, how many messages each must have delivered.
pub(crate) struct Backlog(Vec<(FlowKey, u64)>);

/// Checks the fields of an [`Item::Open`].
pub(crate) fn parse_opening(
    flow: u64,
    sender: &str,
    receiver: &str,
    priority: u8,
    stream: u64,
    depth: u32,
) -> Result<Opening, Violation> {
    let sender = parse_reference(sender)?;
    let receiver = parse_reference(receiver)?;
    let priority = Priority::try_from(priority).map_err(|_| MALFORMED_FLOW)?;
    if depth != 0 && !nearwire::relay::is_sound_depth(depth) {
        return Err(MALFORMED_FLOW);
    }
    Ok(Opening { flow, sender, receiver, priority, stream, depth, sent_before: 0 })
}

impl Inflows {
    pub(crate) fn new(memory: Memory) -> Self {
        Self {
            ring_quota: Quota::new(memory.all_rings_bytes()),
            flows: HashMap::default(),
            counts: HashMap::default(),
            unsettled: HashMap::default(),
            awaiting_body: HashSet::default(),
            unannounced: Vec::new(),
        }
    }

    /// The processes that send or receive on any flow.
    pub(crate) fn processes(&self) -> impl Iterator<Item = ProcessKey> {
        self.flows.values().flat_map(|inflow| [inflow.sender_process(), inflow.receiver_process()])
    }

    /// The messages that may be from a worker, and have yet to reach their rings in a process here.
    pub(crate) fn backlog(&self, from: Location, to: ProcessKey) -> Backlog {
        let chosen = self.unsettled_flows().filter(|(_, inflow)| inflow.may_carry(from, to));
        Backlog(chosen.map(|(key, inflow)| (key, inflow.received())).collect())
    }

    pub(crate) fn has_delivered(&self, backlog: &Backlog) -> bool {
        backlog.0.iter().all(|(key, count)| {
            self.flows.get(key).is_none_or(|inflow| inflow.delivered() >= *count)
        })
    }

    fn unsettled_flows(&self) -> impl Iterator<Item = (FlowKey, &Inflow)> {
        self.unsettled.keys().filter_map(|&key| Some((key, self.flows.get(&key)?)))
    }

    /// Opens a flow, or tells its host why not.
    pub(crate) fn open(
        &mut self,
        host: BridgeId,
        opening: Opening,
        registry: &mut Registry,
        local: &mut LocalHost,
        common: &mut Common,
    ) -> Result<(), Violation> {
        let key = FlowKey { host, flow: opening.flow };
        if self.flows.contains_key(&key) {
            return Err(MALFORMED_FLOW);
        }
        let receiver = Location::of(&opening.receiver);
        let added = if registry.may_reach(receiver, local, common) {
            self.add(key, opening, &local.processes)
        } else if local.processes.relay().is_alive(receiver.process) {
            Err(End::Closed)
        } else {
            Err(End::Died)
        };
        match added {
            Ok(()) => {
                if let Some(earlier) = self.flows[&key].after() {
                    self.hurry(earlier, &mut local.processes, common);
                }
                self.poll_flow(key, &mut local.processes, common);
            }
            Err(end) => common.hosts.push(host, &Item::Closed { flow: key.flow, finished: 0, end }),
        }
        Ok(())
    }

    fn add(
        &mut self,
        key: FlowKey,
        opening: Opening,
        processes: &Processes,
    ) -> Result<(), End<'static>> {
        let Some(stand_in) = processes.stand_in(key.host, Location::of(&opening.sender).process)
        else {
            return Err(End::Broken("the other bridge cannot stand in for the sender's process"));
        };
        let count = self.counts.entry(key.host).or_default();
        if *count >= MAX_FLOWS {
            return Err(End::Broken(
                "the other bridge has its limit of 32768 links from this host",
            ));
        }
        *count += 1;
        let earlier = self.unsettled_flows().filter(|(_, inflow)| inflow.is_followed_by(&opening));
        let after = earlier.map(|(key, _)| key).max();
        let feed = stand_in.feed(&opening);
        self.flows.insert(key, Inflow::new(opening, feed, after));
        Ok(())
    }

    // An item for a flow that is not open is no violation, because this side may have just ended the flow.

    pub(crate) fn describe_type(
        &mut self,
        key: FlowKey,
        description: &[u8],
        starts_afresh: bool,
    ) -> Result<(), Violation> {
        match self.flows.get_mut(&key) {
            Some(inflow) => inflow.describe_type(description, starts_afresh),
            None => Ok(()),
        }
    }

    pub(crate) fn define_label(
        &mut self,
        key: FlowKey,
        number: u16,
        definition: &[u8],
        registry: &mut Registry,
        local: &mut LocalHost,
        common: &mut Common,
    ) -> Result<(), Violation> {
        if let Some(inflow) = self.flows.get_mut(&key) {
            let label = Label::parse(number, definition, &inflow.types)
                .ok_or("it sent a malformed label")?;
            let process = inflow.receiver_process();
            let is_reachable = match label.to {
                Some(worker) => registry.may_reach(Location { process, worker }, local, common),
                None => true,
            };
            inflow.define(number, is_reachable.then_some(label));
        }
        Ok(())
    }

    pub(crate) fn attach(
        &mut self,
        key: FlowKey,
        body: u64,
        borrowed: &Borrowed,
    ) -> Result<(), Violation> {
        let body = borrowed.get(key.host, body)?;
        match self.flows.get_mut(&key) {
            Some(inflow) => inflow.attach(body),
            None => Ok(()),
        }
    }

    /// The receiver may not see the message before [`announce`](Self::announce).
    #[inline]
    pub(crate) fn take_message(
        &mut self,
        key: FlowKey,
        message: Incoming<'_>,
        borrowed: &Borrowed,
        processes: &Processes,
    ) -> Result<(), Violation> {
        if message.action.len() > MAX_ACTION_BYTES {
            return Err("it sent an action that is too long");
        }
        let Some(inflow) = self.flows.get_mut(&key) else {
            return Ok(());
        };
        if self.unannounced.last() != Some(&key) {
            self.unannounced.push(key);
        }
        inflow.take_message(message, key.host, borrowed, processes)
    }

    pub(crate) fn note_diverted(&mut self, key: FlowKey) {
        if let Some(inflow) = self.flows.get_mut(&key) {
            inflow.is_diverted = true;
        }
    }

    pub(crate) fn take_close(
        &mut self,
        key: FlowKey,
        missed: u64,
        processes: &mut Processes,
        common: &mut Common,
    ) {
        if let Some(inflow) = self.flows.get_mut(&key) {
            inflow.mark_closed(missed);
            self.poll_flow(key, processes, common);
        }
    }

    /// Has a flow end as soon as it can, because another flow waits for that.
    pub(crate) fn hurry(&mut self, key: FlowKey, processes: &mut Processes, common: &mut Common) {
        if let Some(inflow) = self.flows.get_mut(&key) {
            inflow.hurry();
            self.poll_flow(key, processes, common);
        }
    }

    /// Delivers the messages that have come since the last call, and tells their receivers.
    pub(crate) fn announce(&mut self, processes: &mut Processes, common: &mut Common) {
        let mut keys = std::mem::take(&mut self.unannounced);
        keys.sort_unstable();
        keys.dedup();
        for key in keys.drain(..) {
            self.advance(key, Occasion::Messages, processes, common);
        }
        // Keeps the allocation.
        self.unannounced = keys;
    }

    /// Polls the flows that are due, in order, so that each comes after any that it waits for.
    pub(crate) fn poll(&mut self, now: Instant, processes: &mut Processes, common: &mut Common) {
        let due = self.unsettled.iter().filter(|(_, backoff)| backoff.due <= now);
        let mut keys: Vec<_> = due.map(|(&key, _)| key).collect();
        keys.sort_unstable();
        for key in keys {
            self.poll_flow(key, processes, common);
        }
    }

    /// Polls the flows that wait for a body, after one has come or failed.
    pub(crate) fn poll_awaiting_body(&mut self, processes: &mut Processes, common: &mut Common) {
        for key in std::mem::take(&mut self.awaiting_body) {
            self.poll_flow(key, processes, common);
        }
    }

    pub(crate) fn poll_flow(
        &mut self,
        key: FlowKey,
        processes: &mut Processes,
        common: &mut Common,
    ) {
        self.advance(key, Occasion::Poll, processes, common);
    }

    /// Delivers what a flow can, and then ends the flow or reports its progress.
    fn advance(
        &mut self,
        key: FlowKey,
        occasion: Occasion,
        processes: &mut Processes,
        common: &mut Common,
    ) {
        let earlier = self.flows.get(&key).and_then(Inflow::after);
        let must_wait = earlier.is_some_and(|earlier| self.flows.contains_key(&earlier));
        let Some(inflow) = self.flows.get_mut(&key) else {
            return;
        };
        let now = Instant::now();
        let backoff = self.unsettled.entry(key).or_insert(Backoff::new(now));
        match occasion {
            Occasion::Messages => *backoff = Backoff::new(now),
            Occasion::Poll => backoff.postpone(now),
        }

        let (sender, quota) = (inflow.sender_process(), &self.ring_quota);
        let outcome = if must_wait {
            None
        } else if inflow.has_queue() {
            processes.with_pool(key.host, sender, Purpose::Delivering, |stand_in| {
                inflow.deliver(stand_in, quota)
            })
        } else {
            processes.stand_in(key.host, sender).map(|stand_in| inflow.deliver(stand_in, quota))
        };
        let outcome = outcome.unwrap_or(Err(Unready::NotYet));
        inflow.announce();
        match outcome {
            Ok(()) if inflow.is_complete() => {
                return self.end(key, End::Delivered, processes, common);
            }
            Ok(()) => {}
            Err(Unready::NotYet) => {
                self.awaiting_body.insert(key);
            }
            Err(Unready::Failed(error)) if processes.is_for_want_of_room(&error) => {}
            Err(Unready::Never(cause)) => {
                let cause = &cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)];
                return self.end(key, End::Broken(cause), processes, common);
            }
            Err(Unready::Failed(error)) => {
                let end = match error {
                    Error::Ended { died: false, .. } => End::Closed,
                    _ if error.is_gone() => End::Died,
                    _ => End::Broken(&error.to_string()),
                };
                return self.end(key, end, processes, common);
            }
        }

        inflow.ask_for_finish();
        if occasion == Occasion::Messages && inflow.unreported_bytes() < WINDOW_BYTES / 4 {
            common.schedule.poll_soon();
            return;
        }
        if let Some(Progress { freed_bytes, released, finished }) = inflow.next_report() {
            *backoff = Backoff::new(now);
            common
                .hosts
                .push(key.host, &Item::Report { flow: key.flow, freed_bytes, released, finished });
            common.schedule.poll_soon();
        }
        if let Some(is_on) = inflow.next_measuring() {
            common.hosts.push(key.host, &Item::Measuring { flow: key.flow, is_on });
            common.schedule.poll_soon();
        }
        if inflow.is_settled() {
            self.unsettled.remove(&key);
        }
    }

    fn end(&mut self, key: FlowKey, end: End<'_>, processes: &mut Processes, common: &mut Common) {
        let mut inflow = self.flows.remove(&key).expect("only an open flow is ended");
        self.unsettled.remove(&key);
        self.awaiting_body.remove(&key);
        *self.counts.get_mut(&key.host).expect("every flow is counted") -= 1;
        processes.request_dead_check();
        let finished = inflow.finished_at(end);
        if let received @ 1.. = inflow.begun() {
            common.hosts.push(key.host, &Item::Received { flow: key.flow, received });
        }
        common.hosts.push(key.host, &Item::Closed { flow: key.flow, finished, end });
        inflow.close_ring();
        common.schedule.poll_soon();
    }

    /// Drops the flows from a host that is lost. Their receivers hear of that by the stand-ins' hang-ups.
    pub(crate) fn drop_host(&mut self, host: BridgeId) {
        self.counts.remove(&host);
        self.unsettled.retain(|key, _| key.host != host);
        self.awaiting_body.retain(|key| key.host != host);
        self.flows.retain(|key, _| key.host != host);
    }
}
