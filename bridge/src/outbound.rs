//! From the rings here into the streams. A flow has its ring's number, and goes on in that ring's next rings.

use foldhash::HashMap;
use nearwire::relay::{self, Arrival, Closing, Opening, ProcessKey};
use nearwire::{Reference, Severity};
use nearwire_protocol::{BridgeId, Credit, End, Item, MAX_INLINE_BYTES, Payload, cost_bytes};

use crate::alarms::PASSING;
use crate::bridge::Bridge;

/// A published payload of this size is worth sending once for all of a host's subscribers.
const SHARED_BYTES: usize = 128;

/// With more blobs than this, even small ones wait until they are wanted. That bounds the stream.
const MOST_SMALL_BLOBS: usize = 16;

pub(crate) struct Outflow {
    pub(crate) host: BridgeId,
    pub(crate) opening: Opening,
    credit: Credit,
    /// Whether its ring is held for want of credit.
    is_held: bool,
    /// Whether its ring has ended, so that its sender hears of nothing more.
    has_ended: bool,
}

/// Each stays until the other side has closed it.
#[derive(Default)]
pub(crate) struct Outflows(HashMap<u64, Outflow>);

impl Outflows {
    fn of(&mut self, host: BridgeId, flow: u64) -> Option<&mut Outflow> {
        self.0.get_mut(&flow).filter(|outflow| outflow.host == host)
    }

    /// The processes whose rings are still read.
    pub(crate) fn senders(&self) -> impl Iterator<Item = ProcessKey> {
        self.0.values().filter(|it| !it.has_ended).map(|it| relay::process_of(&it.opening.sender))
    }
}

impl Bridge {
    pub(crate) fn open_outflow(&mut self, opening: Opening) {
        let Opening { ring: flow, priority, stream, depth, .. } = opening;
        let Some(host) = self.processes.host_of(relay::process_of(&opening.receiver)) else {
            self.intake.close(flow, Closing::Silently);
            return;
        };
        self.announce(relay::process_of(&opening.sender));
        let (sender, receiver) =
            (&self.exports.introduce(&opening.sender).to_string(), &opening.receiver.to_string());
        self.mesh.push(
            host,
            &Item::Open { flow, sender, receiver, priority: priority as u8, stream, depth },
        );

        self.outflows.0.insert(
            flow,
            Outflow { host, opening, credit: Credit::default(), is_held: false, has_ended: false },
        );
    }

    #[inline]
    pub(crate) fn forward(&mut self, arrival: Arrival) {
        if arrival.is_control {
            // A move is committed in the rendezvous, which must cross first.
            self.read_directory();
        }
        let flow = arrival.ring;
        let Some(Outflow { host: to, opening, credit, is_held, .. }) =
            self.outflows.0.get_mut(&flow)
        else {
            self.intake.close(flow, Closing::Broken("the bridge has no flow for it"));
            return;
        };
        let (to, process) = (*to, relay::process_of(&opening.sender));
        let host = self.hosts.get_mut(&to).expect("a flow ends with its host");
        if !credit.has_room() || !self.mesh.has_room(to, false) {
            *is_held = !credit.has_room();
            host.waiting[opening.priority as usize].extend((!*is_held).then_some(flow));
            return self.intake.hold(flow);
        }
        let mut message = self.intake.message();
        let label = message.label_number();
        // An actor's old host passes on what others have sent, who may be on this host or not.
        let show = |from: &Reference| match self.processes.host_of(relay::process_of(from)) {
            Some(_) => from.clone(),
            None => self.exports.introduce(from),
        };
        if let Some(definition) = &message.fresh_label(show) {
            self.mesh.push(to, &Item::Label { flow, label, definition });
        }

        let (bytes, blobs, mut lender) = (
            message.payload(),
            message.blobs(),
            host.lent.lender(&mut self.mesh, to, flow, process),
        );
        let action = message.spelt_action();
        let (mut small_bytes, mut held_bytes) = (action.len(), 0);
        for blob in blobs {
            let (body, is_small) = lender.lend_blob(blob, blobs.len() <= MOST_SMALL_BLOBS);
            lender.push(&Item::Attach { flow, body });
            small_bytes += if is_small { blob.len() } else { 0 };
            held_bytes += blob.len();
        }
        let (is_small, is_shared) = (
            bytes.len() <= MAX_INLINE_BYTES,
            bytes.len() >= SHARED_BYTES && message.group().is_some(),
        );
        let payload = match is_small && !is_shared {
            true => Payload::Inline(bytes),
            false => Payload::Body(lender.lend_payload(bytes, message.spill(), is_shared)),
        };
        *(if is_small { &mut small_bytes } else { &mut held_bytes }) += bytes.len();
        lender.push(&Item::Message {
            flow,
            label,
            action,
            flag: message.flag(),
            tag: message.tag_or_missed(),
            payload,
        });
        credit.spend(cost_bytes(small_bytes, blobs.len()), held_bytes as u64);
        message.pass_on();
    }

    pub(crate) fn end_outflow(&mut self, flow: u64, missed: u64) {
        if let Some(outflow) = self.outflows.0.get_mut(&flow) {
            (outflow.has_ended, self.processes.may_release) = (true, true);
            self.mesh.push(outflow.host, &Item::Close { flow, missed });
        }
    }

    pub(crate) fn take_report(
        &mut self,
        host: BridgeId,
        flow: u64,
        freed_bytes: u64,
        finished: u64,
    ) {
        let Some(Outflow { opening, credit, is_held, .. }) = self.outflows.of(host, flow) else {
            return;
        };
        credit.report(freed_bytes, finished);
        // Only a message of its own shows that those of the ring before it are finished.
        if credit.finished() > 0 {
            self.intake.finish(flow, opening.sent_before + credit.finished());
        }
        if *is_held && credit.has_room() {
            *is_held = false;
            self.intake.resume(flow);
            self.intake.wake();
        }
    }

    pub(crate) fn take_closed(&mut self, host: BridgeId, flow: u64, finished: u64, end: End<'_>) {
        self.take_report(host, flow, 0, finished);
        let Some(Outflow { opening, credit, .. }) =
            self.outflows.of(host, flow).is_some().then(|| self.outflows.0.remove(&flow)).flatten()
        else {
            return;
        };
        let closing = match end {
            End::Delivered | End::Closed => Closing::Closed,
            End::Died => Closing::Died,
            End::Broken(cause) => Closing::Broken(cause),
        };
        let is_heard = self.intake.close(flow, closing);
        self.processes.may_release = true;
        self.wake_soon();
        // As on one host, it is no fault if a receiver ends with messages unread.
        if let (End::Broken(cause), false) = (end, is_heard) {
            let (count, to) = (credit.unfinished(), &opening.receiver);
            let comment = format_args!(
                "{count} messages or more to {to:?}, whose sender has gone, may not have been handled: {cause:?}"
            );
            self.alarm("dropped", Severity::Error, PASSING, comment);
        }
    }

    pub(crate) fn divert(&mut self, host: BridgeId, flow: u64, to: &Reference) {
        if self.outflows.of(host, flow).is_some() {
            self.intake.divert(flow, to);
        }
    }

    /// Leaves their senders to a stand-in's hang-up. Gives how many of their messages are not finished.
    pub(crate) fn drop_outflows(&mut self, is_chosen: impl Fn(&Outflow) -> bool) -> u64 {
        let mut uncertain = 0;
        for (flow, outflow) in self.outflows.0.extract_if(|_, outflow| is_chosen(outflow)) {
            self.intake.close(flow, Closing::Silently);
            uncertain += outflow.credit.unfinished();
        }
        uncertain
    }
}
