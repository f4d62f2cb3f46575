//! How the receivers on one host share what may wait for them.
//!
//! A flow's [credit](nearwire_protocol::Credit) bounds that flow. The host's *allowance* bounds all flows together. No
//! one knows beforehand which receiver will stall, so each may have only a part of what is still free. Those that stall
//! then always leave some for the others.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;
use nearwire::Priority;
use nearwire::relay::Location;

/// Messages are counted in runs of at least this size, which a ring's first page holds anyway.
pub(crate) const RUN_BYTES: u64 = 4096;

/// A receiver's share is this fraction of what is free.
const FRACTION_OF_FREE: u64 = 4;

/// A share is never less than this fraction of the allowance, so that a receiver which keeps up is not held to one
/// message for each round trip.
const LEAST_FRACTION: u64 = 256;

/// Who has a share: a receiver at one priority, so that one priority does not wait for another.
pub(crate) type Receiver = (Location, Priority);

/// What one flow has sent, and its receiver has yet to release.
#[derive(Default)]
pub(crate) struct Load {
    sent: u64,
    /// The bytes since the last run.
    loose_bytes: u64,
    /// The unreleased runs: for each, the number of its last message and its size in bytes.
    runs: VecDeque<(u64, u64)>,
}

impl Load {
    /// Whether the flow has too little unreleased to be counted.
    fn is_light(&self) -> bool {
        self.runs.is_empty()
    }
}

/// The flows that wait for a receiver's share.
#[derive(Default)]
struct Waiting {
    light: BTreeSet<u64>,
    heavy: BTreeSet<u64>,
}

pub(crate) struct Shares {
    allowance_bytes: u64,
    /// The size of the unreleased runs, in all and for each receiver that has any.
    total_bytes: u64,
    bytes: HashMap<Receiver, u64>,
    waiting: HashMap<Receiver, Waiting>,
    /// Whether a share may have grown since the waiting flows were last looked at.
    has_eased: bool,
}

impl Shares {
    pub(crate) fn new(allowance_bytes: u64) -> Self {
        Self {
            allowance_bytes,
            total_bytes: 0,
            bytes: HashMap::default(),
            waiting: HashMap::default(),
            has_eased: false,
        }
    }

    pub(crate) fn set_allowance(&mut self, allowance_bytes: u64) {
        self.allowance_bytes = allowance_bytes;
        self.has_eased = true;
    }

    /// Whether a flow may send its next message. If not, [`wake`](Self::wake) tells when to ask again.
    #[inline]
    pub(crate) fn admit(
        &mut self,
        flow: u64,
        receiver: Receiver,
        load: &Load,
        next_bytes: impl FnOnce() -> u64,
    ) -> bool {
        // No receiver can be past its share while all together are not.
        if self.total_bytes <= self.allowance_bytes / (FRACTION_OF_FREE + 1)
            || self.has_room(receiver, load.is_light())
            || load.is_light() && load.loose_bytes + next_bytes() < RUN_BYTES
        {
            return true;
        }
        let Waiting { light, heavy } = self.waiting.entry(receiver).or_default();
        if load.is_light() { light } else { heavy }.insert(flow);
        false
    }

    /// A light flow may use more, since its receiver may be waiting for just that flow.
    fn has_room(&self, receiver: Receiver, is_light: bool) -> bool {
        let free_bytes = self.allowance_bytes.saturating_sub(self.total_bytes);
        let share_bytes = if is_light { free_bytes } else { free_bytes / FRACTION_OF_FREE };
        let own_bytes = self.bytes.get(&receiver).copied().unwrap_or(0);
        own_bytes <= share_bytes.max(self.allowance_bytes / LEAST_FRACTION)
    }

    /// Counts a message that has been sent.
    #[inline]
    pub(crate) fn charge(&mut self, receiver: Receiver, load: &mut Load, bytes: u64) {
        load.sent += 1;
        load.loose_bytes += bytes;
        if load.loose_bytes >= RUN_BYTES {
            let run_bytes = std::mem::take(&mut load.loose_bytes);
            load.runs.push_back((load.sent, run_bytes));
            self.total_bytes += run_bytes;
            *self.bytes.entry(receiver).or_default() += run_bytes;
        }
    }

    /// Takes the news that a flow's first `count` messages are released. Returns true if the flow was waiting, and
    /// should ask again.
    pub(crate) fn release(
        &mut self,
        flow: u64,
        receiver: Receiver,
        load: &mut Load,
        count: u64,
    ) -> bool {
        while let Some((_, run_bytes)) = load.runs.pop_front_if(|(last, _)| *last <= count) {
            self.total_bytes -= run_bytes;
            let own_bytes = self.bytes.get_mut(&receiver).expect("every run is counted");
            *own_bytes -= run_bytes;
            if *own_bytes == 0 {
                self.bytes.remove(&receiver);
            }
            self.has_eased = true;
        }
        if count >= load.sent {
            load.loose_bytes = 0;
        }
        load.is_light()
            && self
                .waiting
                .get_mut(&receiver)
                .is_some_and(|Waiting { light, heavy }| light.remove(&flow) || heavy.remove(&flow))
    }

    /// Calls `resume` with each waiting flow that now has room.
    #[inline]
    pub(crate) fn wake(&mut self, mut resume: impl FnMut(u64, Priority)) {
        if !std::mem::take(&mut self.has_eased) {
            return;
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|&receiver, Waiting { light, heavy }| {
            for (flows, is_light) in [(&mut *light, true), (&mut *heavy, false)] {
                if self.has_room(receiver, is_light) {
                    for flow in std::mem::take(flows) {
                        resume(flow, receiver.1);
                    }
                }
            }
            !light.is_empty() || !heavy.is_empty()
        });
        self.waiting = waiting;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOWANCE_BYTES: u64 = 64 << 20;
    const MESSAGE_BYTES: u64 = 64 << 10;

    fn receiver(worker: u64) -> Receiver {
        (Location { worker, ..Location::default() }, Priority::Normal)
    }

    /// Sends until the flow must wait.
    fn fill(shares: &mut Shares, flow: u64, receiver: Receiver) -> Load {
        let mut load = Load::default();
        while shares.admit(flow, receiver, &load, || MESSAGE_BYTES) {
            shares.charge(receiver, &mut load, MESSAGE_BYTES);
        }
        load
    }

    #[test]
    fn any_number_of_senders_to_a_stalled_receiver_leave_half_for_others() {
        let mut shares = Shares::new(ALLOWANCE_BYTES);
        let mut loads: Vec<_> =
            (0..2000).map(|flow| fill(&mut shares, flow, receiver(1))).collect();
        assert!(shares.total_bytes <= ALLOWANCE_BYTES / 2 + MESSAGE_BYTES);
        assert!(shares.admit(2000, receiver(1), &Load::default(), || 100));
        assert!(fill(&mut shares, 2001, receiver(3)).sent >= 100);

        let mut woken = BTreeSet::new();
        for (flow, load) in (0..).zip(&mut loads) {
            if load.sent > 0 && shares.release(flow, receiver(1), load, load.sent) {
                woken.insert(flow);
            }
        }
        shares.wake(|flow, _| _ = woken.insert(flow));
        assert!((0..2000).all(|flow| woken.contains(&flow)));
    }

    #[test]
    fn a_receiver_that_keeps_up_goes_on_beside_a_hundred_that_stall() {
        let mut shares = Shares::new(ALLOWANCE_BYTES);
        for stalled in 0..100 {
            fill(&mut shares, stalled, receiver(stalled));
        }
        assert!(shares.total_bytes < ALLOWANCE_BYTES * 3 / 2);
        assert!(fill(&mut shares, 100, receiver(100)).sent > 1);
    }
}
