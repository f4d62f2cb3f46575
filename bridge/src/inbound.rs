//! From the streams into rings here. What a ring has no room for waits in its flow's queue, which the
//! sender's credit bounds.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use nearwire::limits::{MAX_ACTION_BYTES, MAX_BLOBS, MAX_DEPTH};
use nearwire::relay::{
    self, Feed, FeedKey, Heading, LABELS_PER_RING, Label, Opening, ProcessKey, StandIn,
};
use nearwire::{Error, Priority};
use nearwire_protocol::{BridgeId, End, Item, MAX_INLINE_BYTES, Payload, WINDOW_BYTES, cost_bytes};

use crate::bodies::{Body, Unready};
use crate::bridge::{Bridge, RAREST_LOOK, Violation, reference};

/// The most flows from one host. Each has a ring, and so a mapping.
const MAX_FLOWS: usize = 32_768;

/// The window, and the costliest message.
const MOST_QUEUED_BYTES: u64 =
    WINDOW_BYTES + 64 * (MAX_BLOBS as u64 + 1) + 32 * MAX_INLINE_BYTES as u64;

struct Queued {
    /// Nothing stands for one to an actor that may not be reached.
    label: Option<Arc<Label>>,
    /// Unless the label stands for it.
    action: Box<str>,
    flag: i64,
    tag: u64,
    payload: Arc<Body>,
    blobs: Vec<Arc<Body>>,
    cost_bytes: u64,
}

struct Inflow {
    opening: Opening,
    feed: Feed,
    is_linked: bool,
    /// An earlier flow between the same two, which must be delivered first.
    after: Option<FeedKey>,
    labels: HashMap<u16, Option<Arc<Label>>>,
    attached: Vec<Arc<Body>>,
    queue: VecDeque<Queued>,
    queued_bytes: u64,
    /// How many have left the queue, or never needed it; and how many of those are in the ring.
    delivered: u64,
    written: u64,
    freed_bytes: u64,
    reported: (u64, u64),
    /// Once its sender has closed it: how many last messages were missed.
    closed: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Inflows {
    all: HashMap<FeedKey, Inflow>,
    /// Those with something to deliver or to report, which are looked at until they have not.
    /// Each with when that is next due, and when it last came further.
    unsettled: HashMap<FeedKey, (Instant, Instant)>,
    /// Those whose next message waits for a body.
    awaiting: HashSet<FeedKey>,
    /// Those whose receiver has yet to be told of its messages.
    unannounced: Vec<FeedKey>,
}

/// For each flow, how many messages must have been delivered.
pub(crate) type Backlog = Vec<(FeedKey, u64)>;

impl Inflows {
    /// The processes that send and receive.
    pub(crate) fn parties(&self) -> impl Iterator<Item = ProcessKey> {
        self.all
            .values()
            .flat_map(|it| [&it.opening.sender, &it.opening.receiver])
            .map(relay::process_of)
    }

    /// What may be from a worker, and has yet to reach its ring in a process here.
    pub(crate) fn backlog(&self, from: ProcessKey, worker: u64, to: ProcessKey) -> Backlog {
        let is_chosen = |it: &Opening| {
            relay::carries(&it.sender, from, worker) && relay::process_of(&it.receiver) == to
        };
        let waiting = self.unsettled.keys().filter_map(|key| self.all.get_key_value(key));
        waiting
            .filter(|(_, it)| is_chosen(&it.opening))
            .map(|(&key, it)| (key, it.delivered + it.queue.len() as u64))
            .collect()
    }

    pub(crate) fn has_delivered(&self, backlog: &Backlog) -> bool {
        backlog
            .iter()
            .all(|(key, count)| self.all.get(key).is_none_or(|inflow| inflow.delivered >= *count))
    }
}

impl Inflow {
    /// Delivers what it can.
    fn pump(&mut self, stand_in: &StandIn) -> Result<(), Unready> {
        self.is_linked = self.feed.link()?;
        while let Some(Queued { label, action, flag, tag, payload, blobs, cost_bytes }) =
            self.queue.front().filter(|_| self.is_linked)
        {
            if let Some(label) = label {
                let blobs =
                    blobs.iter().map(|body| body.blob(stand_in)).collect::<Result<Vec<_>, _>>()?;
                if !self.feed.send(
                    Heading { label, action, flag: *flag, tag: *tag },
                    payload.bytes()?,
                    &blobs,
                )? {
                    break;
                }
                self.written += 1;
            }
            (self.delivered, self.freed_bytes, self.queued_bytes) =
                (self.delivered + 1, self.freed_bytes + cost_bytes, self.queued_bytes - cost_bytes);
            self.queue.pop_front();
        }
        Ok(())
    }

    /// What was left out, or is in a lossy ring, counts once all that is in the ring does.
    fn finished(&mut self) -> u64 {
        let finished = if self.opening.depth > 0 { self.written } else { self.feed.finished() };
        if finished == self.written { self.delivered } else { finished }
    }
}

impl Bridge {
    pub(crate) fn open_inflow(
        &mut self,
        key: FeedKey,
        [sender, receiver]: [&str; 2],
        priority: u8,
        stream: u32,
        depth: u32,
    ) -> Result<(), Violation> {
        let (sender, receiver, (host, flow)) = (reference(sender)?, reference(receiver)?, key);
        let priority = Priority::try_from(priority)
            .ok()
            .filter(|_| depth as usize <= MAX_DEPTH && stream < 1 << 24);
        let priority = priority
            .filter(|_| !self.inflows.all.contains_key(&key))
            .ok_or("it opened a malformed flow")?;
        let is_reachable =
            self.may_reach(relay::process_of(&receiver), relay::numbers_of(&receiver)[0]);
        let end = match self.processes.stand_in(host, relay::process_of(&sender)) {
            _ if !is_reachable && !self.directory.is_alive(relay::process_of(&receiver)) => {
                End::Died
            }
            _ if !is_reachable => End::Closed,
            None => End::Broken("the other bridge cannot stand in for the sender's process"),
            _ if self.hosts[&host].inflow_count >= MAX_FLOWS => {
                End::Broken("the other bridge has its limit of 32768 links from this host")
            }
            Some(stand_in) => {
                let opening = Opening {
                    ring: flow,
                    sender,
                    receiver,
                    priority,
                    stream,
                    depth,
                    sent_before: 0,
                };
                let is_before = |other: &Inflow| {
                    let same = |it: &Opening| {
                        (it.sender.clone(), it.receiver.clone(), it.priority, it.stream)
                    };
                    other.closed.is_some() && same(&other.opening) == same(&opening)
                };
                let earlier = self
                    .inflows
                    .unsettled
                    .keys()
                    .filter(|key| self.inflows.all.get(key).is_some_and(is_before));
                let (labels, attached, queue) = Default::default();
                let inflow = Inflow {
                    feed: stand_in.feed(key, &opening),
                    after: earlier.max().copied(),
                    opening,
                    is_linked: false,
                    labels,
                    attached,
                    queue,
                    queued_bytes: 0,
                    delivered: 0,
                    written: 0,
                    freed_bytes: 0,
                    reported: (0, 0),
                    closed: None,
                };
                self.inflows.all.insert(key, inflow);
                self.host(host).inflow_count += 1;
                self.tend_inflow(key);
                return Ok(());
            }
        };
        self.mesh.push(host, &Item::Closed { flow, finished: 0, end });
        Ok(())
    }

    pub(crate) fn define(
        &mut self,
        key: FeedKey,
        number: u16,
        definition: &[u8],
    ) -> Result<(), Violation> {
        let label = Label::parse(definition)
            .filter(|_| usize::from(number) < LABELS_PER_RING)
            .ok_or("it sent a malformed label")?;
        if let Some(process) =
            self.inflows.all.get(&key).map(|inflow| relay::process_of(&inflow.opening.receiver))
        {
            let label =
                label.to().is_none_or(|to| self.may_reach(process, to)).then(|| Arc::new(label));
            self.inflows.all.get_mut(&key).map(|inflow| inflow.labels.insert(number, label));
        }
        Ok(())
    }

    pub(crate) fn attach(&mut self, key: FeedKey, body: u64) -> Result<(), Violation> {
        let body = self.host(key.0).borrowed.get(body)?;
        match self.inflows.all.get_mut(&key) {
            Some(inflow) if inflow.attached.len() == MAX_BLOBS => {
                return Err("it attached too many blobs");
            }
            Some(inflow) => inflow.attached.push(body),
            None => {}
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn take_message(
        &mut self,
        key: FeedKey,
        label: u16,
        action: &str,
        flag: i64,
        tag: u64,
        payload: Payload<'_>,
    ) -> Result<(), Violation> {
        if action.len() > MAX_ACTION_BYTES {
            return Err("it sent an action that is too long");
        }
        // This side may have closed it.
        let Some(inflow) = self.inflows.all.get_mut(&key) else {
            return Ok(());
        };
        if self.inflows.unannounced.last() != Some(&key) {
            self.inflows.unannounced.push(key);
        }
        let label = inflow.labels.get(&label).ok_or("it used a label that it had not defined")?;
        // An error is met again when the queue is pumped.
        if let (Some(label), Payload::Inline(bytes)) = (label, payload)
            && inflow.is_linked
            && inflow.queue.is_empty()
            && inflow.attached.is_empty()
            && matches!(
                inflow.feed.send(Heading { label, action, flag, tag }, bytes, &[]),
                Ok(true)
            )
        {
            (inflow.delivered, inflow.written) = (inflow.delivered + 1, inflow.written + 1);
            inflow.freed_bytes += cost_bytes(action.len() + bytes.len(), 0);
            return Ok(());
        }
        let payload = match payload {
            Payload::Inline(bytes) => Body::small(bytes),
            Payload::Body(body) => self.hosts[&key.0].borrowed.get(body)?,
        };
        let blobs = std::mem::take(&mut inflow.attached);
        let small_bytes: usize =
            blobs.iter().chain([&payload]).map(|body| body.small_bytes()).sum();
        let cost_bytes = cost_bytes(action.len() + small_bytes, blobs.len());
        inflow.queued_bytes += cost_bytes;
        if inflow.queued_bytes > MOST_QUEUED_BYTES {
            return Err("it sent more than its credit");
        }

        let bodies: HashMap<_, _> =
            blobs.iter().map(|body| (Arc::as_ptr(body), body.size_bytes)).collect();
        let need_bytes = bodies.into_values().fold(payload.size_bytes, usize::saturating_add);
        let budget_bytes = self
            .processes
            .stand_in(key.0, relay::process_of(&inflow.opening.sender))
            .map_or(0, StandIn::budget_bytes);
        inflow.queue.push_back(Queued {
            label: label.clone(),
            action: action.into(),
            flag,
            tag,
            payload,
            blobs,
            cost_bytes,
        });
        if need_bytes > budget_bytes.max(MAX_INLINE_BYTES) {
            let cause = format!(
                "a message needs {need_bytes} bytes, and the other bridge's --blob-budget is {budget_bytes}"
            );
            inflow.queue.back_mut().expect("it was just added").payload = Body::failed(cause);
        }
        Ok(())
    }

    /// Ends a frame.
    pub(crate) fn announce_deliveries(&mut self) {
        let mut keys = std::mem::take(&mut self.inflows.unannounced);
        keys.sort_unstable();
        keys.dedup();
        for key in keys.drain(..) {
            self.deliver(key, false);
        }
        self.inflows.unannounced = keys;
    }

    pub(crate) fn close_inflow(&mut self, key: FeedKey, missed: u64) {
        if let Some(inflow) = self.inflows.all.get_mut(&key) {
            inflow.closed = Some(missed);
        }
        self.tend_inflow(key);
    }

    pub(crate) fn tend_inflow(&mut self, key: FeedKey) {
        self.deliver(key, true);
    }

    /// In order, so that a flow comes after the one that it waits for.
    pub(crate) fn tend_inflows(&mut self, now: Instant) {
        let due = self.inflows.unsettled.iter().filter(|(_, (due, _))| *due <= now);
        let mut keys: Vec<_> = due.map(|(&key, _)| key).collect();
        keys.sort_unstable();
        for key in keys {
            self.tend_inflow(key);
        }
    }

    /// For when a body has come, or never will.
    pub(crate) fn tend_awaiting(&mut self) {
        for key in std::mem::take(&mut self.inflows.awaiting) {
            self.tend_inflow(key);
        }
    }

    /// Delivers what a flow can. Its sender is told once that is much, or if it `reports_all`.
    fn deliver(&mut self, key: FeedKey, reports_all: bool) {
        let Inflows { all, unsettled, awaiting, .. } = &mut self.inflows;
        let is_waiting = all
            .get(&key)
            .and_then(|inflow| inflow.after)
            .is_some_and(|after| all.contains_key(&after));
        let Some(inflow) = all.get_mut(&key) else {
            return;
        };
        // The longer it has stood still, the more seldom it is looked at.
        let now = Instant::now();
        let (due, since) = unsettled.entry(key).or_insert((now, now));
        *since = if reports_all { *since } else { now };
        *due = now + ((now - *since) / 4).min(RAREST_LOOK);
        let stand_in = self.processes.stand_in(key.0, relay::process_of(&inflow.opening.sender));
        let pumped = stand_in
            .filter(|_| !is_waiting)
            .map_or(Err(Unready::NotYet), |stand_in| inflow.pump(stand_in));
        inflow.feed.announce();
        match pumped {
            Ok(()) if inflow.closed.is_some() && inflow.queue.is_empty() => {
                return self.end_inflow(key, End::Delivered);
            }
            Ok(()) => {}
            Err(Unready::NotYet) => _ = awaiting.insert(key),
            Err(Unready::Never(cause)) => {
                return self
                    .end_inflow(key, End::Broken(&cause[..cause.floor_char_boundary(1024)]));
            }
            Err(Unready::Failed(Error::Ended { died: false, .. })) => {
                return self.end_inflow(key, End::Closed);
            }
            Err(Unready::Failed(error)) if error.is_gone() => {
                return self.end_inflow(key, End::Died);
            }
            Err(Unready::Failed(error)) => {
                return self.end_inflow(key, End::Broken(&error.to_string()));
            }
        }
        if !reports_all && inflow.freed_bytes - inflow.reported.0 < WINDOW_BYTES / 4 {
            return self.look_soon();
        }
        let (freed_bytes, finished) = (inflow.freed_bytes, inflow.finished());
        if inflow.is_linked && inflow.queue.is_empty() && finished == inflow.delivered {
            unsettled.remove(&key);
        }
        if std::mem::replace(&mut inflow.reported, (freed_bytes, finished))
            != (freed_bytes, finished)
        {
            unsettled.entry(key).and_modify(|times| *times = (now, now));
            self.mesh.push(key.0, &Item::Report { flow: key.1, freed_bytes, finished });
            self.look_soon();
        }
    }

    fn end_inflow(&mut self, key @ (host, flow): FeedKey, end: End<'_>) {
        let mut inflow = self.inflows.all.remove(&key).expect("it is open");
        self.inflows.unsettled.remove(&key);
        self.inflows.awaiting.remove(&key);
        self.processes.may_release = true;
        self.host(host).inflow_count -= 1;
        // A broken ring's count is gone with it.
        let finished = if let End::Broken(_) = end { inflow.reported.1 } else { inflow.finished() };
        self.mesh.push(host, &Item::Closed { flow, finished, end });
        inflow.feed.close(inflow.closed.unwrap_or(0));
        self.look_soon();
    }

    pub(crate) fn drop_inflows(&mut self, host: BridgeId) {
        self.inflows.unsettled.retain(|key, _| key.0 != host);
        self.inflows.awaiting.retain(|key| key.0 != host);
        for (_, inflow) in self.inflows.all.extract_if(|key, _| key.0 == host) {
            inflow.feed.abandon();
        }
    }
}
