//! The blobs that lossy subscribers keep from being reused, over all publishers of a process.
//!
//! A lossy message with loans is a *pin* until those loans are back. While the message is unread, any thread can take
//! it back, and its subscriber then counts it as missed. Messages are taken back to keep two limits: one for each
//! subscriber, and one for all together. Memory that several pins have in common counts once.
//!
//! Nothing tells a pin that its loans are back. The pins are [checked](State::check) against the loans when a limit
//! seems to be reached, and at each tick.

use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use nearwire_shm::{latest, lossy};
use parking_lot::Mutex;

use super::attachments::Handle;
use super::hold::Source;
use super::{Blob, Blobs};
use crate::service::Outlet;
use crate::types::reference::Incarnation;

/// A whole budget. A *share* is a fraction of that, so forwarded blobs count against the budgets of their owners.
const WHOLE_SHARE: u64 = 1 << 40;

/// One subscriber may pin this much, or else two messages.
const SUBSCRIBER_BYTES: u64 = 64 << 20;
const SUBSCRIBER_SHARE: u64 = WHOLE_SHARE / 8;

/// All subscribers together may pin this much.
const TOTAL_SHARE: u64 = WHOLE_SHARE / 4;

/// Unread messages may always have this much. Otherwise subscribers that keep what they have received could leave
/// nothing for the others.
const UNREAD_SHARE: u64 = WHOLE_SHARE / 16;

/// How long a worker that has unsubscribed has to receive the messages that pin blobs.
const LEAVING_TIME: Duration = Duration::from_secs(2);

/// A subscriber's pins are checked at the latest when they have doubled, and grown by this many.
const UNCHECKED_PINS: usize = 64;

/// Choosing what to take back looks at every pin. So one in this many is taken back beyond need, which spreads that
/// work over many small messages.
const PINS_PER_EXTRA: usize = 64;

/// A subscriber. What it has in lossy rings and in tables of the latest messages has a limit each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Pinner {
    Rings(Incarnation),
    Tables(Incarnation),
}

/// The memory that one message lends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lent {
    /// A hash of where the memory lies.
    id: u64,
    bytes: u64,
    share: u64,
}

impl Lent {
    /// For a message with these blobs, and a block of `spill_bytes` for a payload that is too large for its ring.
    pub(crate) fn of(blobs: &[Blob], spill_bytes: usize, own_budget_bytes: usize) -> Self {
        let mut hasher = FixedState::default().build_hasher();
        let mut lent = Self { id: 0, bytes: 0, share: 0 };
        lent.add(spill_bytes, own_budget_bytes);
        for blob in blobs {
            // A slice keeps its whole block from being reused.
            let range = match &blob.hold.source {
                Source::Pool(block, _) => block.offset()..block.offset() + block.bytes().len(),
                _ => blob.range.clone(),
            };
            lent.add(range.len(), blob.foreign_budget_bytes().unwrap_or(own_budget_bytes));
            (blob.hold.region().number, range).hash(&mut hasher);
        }
        Self { id: hasher.finish(), ..lent }
    }

    fn add(&mut self, bytes: usize, budget_bytes: usize) {
        let share = bytes as u128 * u128::from(WHOLE_SHARE) / budget_bytes.max(1) as u128;
        // Both are capped far beyond the limits, so that no sum overflows.
        self.bytes = (self.bytes + bytes as u64).min(1 << 40);
        self.share = (u128::from(self.share) + share).min(WHOLE_SHARE.into()) as u64;
    }

    /// Exempts it from the subscriber's limit in bytes. That suits messages which later ones stand for, and not the
    /// last of an action.
    pub(crate) fn as_share_alone(self) -> Self {
        Self { bytes: 0, ..self }
    }

    /// Tells the message from others, once it is known which blob its payload has spilled to.
    pub(crate) fn with_spill(self, spill: &Handle) -> Self {
        Self { id: FixedState::default().hash_one((spill.region, spill.range())), ..self }
    }
}

/// A lossy ring, as its pins know it. It outlives its writer while a pin is left.
#[derive(Debug)]
pub(crate) struct PinningRing {
    lender: Weak<Blobs>,
    /// The numbers of the reader's peer, and of the ring.
    peer: u64,
    ring: u64,
    /// When its subscriber was found to have unsubscribed.
    left_at: OnceLock<Instant>,
}

impl PinningRing {
    pub(crate) fn new(lender: &Arc<Blobs>, outlet: &Outlet) -> Arc<Self> {
        let (peer, ring) = (outlet.peer.number, outlet.ring);
        Arc::new(Self { lender: Arc::downgrade(lender), peer, ring, left_at: OnceLock::new() })
    }

    /// Has the ring's unread pins taken back in a while.
    pub(crate) fn note_unsubscribed(&self) {
        self.left_at.get_or_init(Instant::now);
    }
}

/// A lossy message whose loans may still be out.
#[derive(Debug)]
pub(crate) struct Pin {
    pub(crate) ring: Arc<PinningRing>,
    pub(crate) message: PinnedMessage,
    pub(crate) lent: Lent,
    /// When its ring's reader was last seen to make progress, as of this message's writing.
    pub(crate) read_at: Instant,
}

/// Where a pin's message is, with the means to take it back.
#[derive(Debug)]
pub(crate) enum PinnedMessage {
    /// With its sequence number.
    InRing(lossy::Revoker, u64),
    InTable(latest::Revoker, latest::MessageId),
}

impl Pin {
    fn sequence(&self) -> u64 {
        match self.message {
            PinnedMessage::InRing(_, sequence) => sequence,
            PinnedMessage::InTable(_, message) => message.sequence,
        }
    }

    fn is_unread(&self) -> bool {
        match &self.message {
            PinnedMessage::InRing(revoker, sequence) => revoker.is_unread(*sequence),
            PinnedMessage::InTable(revoker, message) => revoker.is_unread(*message),
        }
    }

    /// Whether no later message stands for this one, if it is unread.
    fn is_latest(&self) -> bool {
        match &self.message {
            PinnedMessage::InRing(revoker, sequence) => *sequence == revoker.head(),
            PinnedMessage::InTable(..) => true,
        }
    }

    /// Whether its subscriber has had its last chance to receive it.
    fn is_left_behind(&self) -> bool {
        // A table is not read in order, so its end does not bring back all that is unread.
        matches!(&self.message, PinnedMessage::InTable(revoker, _) if revoker.is_closed())
            || self.ring.left_at.get().is_some_and(|at| at.elapsed() >= LEAVING_TIME)
    }

    /// Returns false if the reader has the message.
    fn take_back(&self, returned: &mut Vec<Blob>) -> bool {
        let PinningRing { lender, peer, ring, .. } = &*self.ring;
        let is_revoked = match &self.message {
            PinnedMessage::InRing(revoker, sequence) => revoker.revoke(*sequence),
            PinnedMessage::InTable(revoker, message) => revoker.revoke(*message),
        };
        if is_revoked && let Some(lender) = lender.upgrade() {
            lender.loans.revoke_into((*peer, *ring, self.sequence()), returned);
        }
        is_revoked
    }
}

impl Blobs {
    /// What the limits on pins are fractions of.
    pub(crate) fn budget_for_pins_bytes(&self) -> usize {
        self.pins.fixed_budget_bytes.get().copied().unwrap_or_else(|| self.store.budget_bytes())
    }
}

/// A sum over pins, in which memory that several have in common counts once.
#[derive(Debug, Default)]
struct Sum {
    /// By [`Lent::id`], with the number of pins.
    parts: HashMap<u64, (Lent, usize)>,
    bytes: u64,
    share: u64,
}

impl Sum {
    /// Returns false if the memory was counted already.
    fn add(&mut self, lent: Lent) -> bool {
        let (_, count) = self.parts.entry(lent.id).or_insert((lent, 0));
        *count += 1;
        if *count == 1 {
            self.bytes += lent.bytes;
            self.share += lent.share;
        }
        *count == 1
    }

    fn remove(&mut self, lent: Lent) {
        if let Entry::Occupied(mut part) = self.parts.entry(lent.id) {
            part.get_mut().1 -= 1;
            if part.get().1 == 0 {
                let (counted, _) = part.remove();
                self.bytes -= counted.bytes;
                self.share -= counted.share;
            }
        }
    }

    /// Starts again, with those of `pins` that have been received.
    fn set_to_received<'a>(&mut self, pins: impl Iterator<Item = &'a Pin>) {
        self.parts.clear();
        (self.bytes, self.share) = (0, 0);
        for pin in pins.filter(|pin| !pin.is_unread()) {
            self.add(pin.lent);
        }
    }

    /// Whether one subscriber may pin this and a further message.
    fn has_room(&self, lent: Lent) -> bool {
        self.parts.len() < 2
            || self.parts.contains_key(&lent.id)
            || self.bytes + lent.bytes <= SUBSCRIBER_BYTES
                && self.share + lent.share <= SUBSCRIBER_SHARE
    }
}

#[derive(Debug, Default)]
struct Subscriber {
    /// A pin that has been taken back leaves `None` here, until the next check.
    pins: Vec<Option<Pin>>,
    sum: Sum,
    /// How many pins the last check left.
    checked: usize,
}

/// An unread pin. The least is taken back first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// Each ring keeps its latest message for as long as any has an older one.
    is_latest: bool,
    /// A subscriber that is stopped loses its messages before one that runs.
    read_at: Instant,
    subscriber: Pinner,
    place: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Pins {
    state: Mutex<State>,
    /// What the limits are fractions of, in a bridge. The budgets of its pools change all the time.
    pub(crate) fixed_budget_bytes: OnceLock<usize>,
}

#[derive(Debug, Default)]
struct State {
    subscribers: HashMap<Pinner, Subscriber>,
    total: Sum,
    /// What had been received and not handed back, at the last check of all pins.
    received_share: u64,
    /// The blobs that have come back. They are dropped once the lock is released.
    returned: Vec<Blob>,
    /// This field and those below are scratch space, kept only for their allocations.
    received: Sum,
    candidates: Vec<Candidate>,
    asked_peers: HashSet<u64>,
    messages_out: HashSet<(u64, u64, u64)>,
}

/// Whether a message may push others of its subscriber out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// The message is being published now.
    Now,
    /// The message has been kept for the subscriber, and can be kept longer.
    CanWait,
}

impl Pins {
    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = work(&mut state);
        if !state.returned.is_empty() {
            let mut returned = std::mem::take(&mut state.returned);
            drop(state);
            returned.clear();
            self.state.lock().returned = returned;
        }
        outcome
    }

    /// Makes room for a message within its subscriber's limit. Returns false if there is none.
    pub(crate) fn admit(&self, subscriber: Pinner, lent: Lent, urgency: Urgency) -> bool {
        self.with_state(|state| state.admit(subscriber, lent, urgency))
    }

    /// Counts a message that has been written, and takes others back if all together are then past their limit.
    pub(crate) fn add(&self, subscriber: Pinner, pin: Pin) {
        self.with_state(|state| {
            let (lent, own) = (pin.lent, state.subscribers.entry(subscriber).or_default());
            own.sum.add(lent);
            own.pins.push(Some(pin));
            if state.total.add(lent) && state.total.share > TOTAL_SHARE {
                state.check(None);
                let most = TOTAL_SHARE.max(state.received_share + UNREAD_SHARE);
                state.take_back(None, Some(lent.id), |state| state.total.share <= most);
            }
        });
    }

    /// For a message that finds the budget used up: takes another back. Returns false if that frees nothing.
    pub(crate) fn free_some(&self) -> bool {
        self.with_state(|state| {
            state.check(None);
            let before = state.total.parts.len();
            state.take_back(None, None, |state| state.total.parts.len() < before);
            state.total.parts.len() < before
        })
    }

    /// Forgets the pins whose loans are back, and takes back what former subscribers have left unread.
    pub(super) fn tick(&self) {
        self.with_state(|state| {
            for pin in state.subscribers.values().flat_map(|own| own.pins.iter().flatten()) {
                if pin.is_left_behind() {
                    pin.take_back(&mut state.returned);
                }
            }
            state.check(None);
            state.subscribers.retain(|_, own| !own.pins.is_empty());
        });
    }
}

impl State {
    fn admit(&mut self, subscriber: Pinner, lent: Lent, urgency: Urgency) -> bool {
        let is_hoarded = self.received_share > TOTAL_SHARE;
        let is_clear = |own: &Subscriber| {
            !is_hoarded
                && own.sum.has_room(lent)
                && own.pins.len() < 2 * own.checked + UNCHECKED_PINS
        };
        if self.subscribers.get(&subscriber).is_none_or(is_clear) {
            return true;
        }
        self.check(Some(subscriber));
        // What a subscriber has received cannot be taken back, so one that keeps too much of that gets no more.
        self.received.set_to_received(self.subscribers[&subscriber].pins.iter().flatten());
        if !self.received.has_room(lent) || is_hoarded && self.received.parts.len() >= 2 {
            return false;
        }
        let has_room = |state: &Self| state.subscribers[&subscriber].sum.has_room(lent);
        if urgency == Urgency::Now {
            self.take_back(Some(subscriber), None, has_room);
        }
        has_room(self)
    }

    /// Forgets the pins whose loans are back: those of one subscriber, or of all.
    fn check(&mut self, only: Option<Pinner>) {
        let Self { subscribers, total, returned, asked_peers, messages_out, .. } = self;
        asked_peers.clear();
        messages_out.clear();
        for_each_chosen(subscribers, only, |_, Subscriber { pins, sum, checked }| {
            pins.retain(|pin| {
                let Some(pin) = pin else {
                    return false;
                };
                let PinningRing { lender, peer, ring, .. } = &*pin.ring;
                if asked_peers.insert(*peer)
                    && let Some(lender) = lender.upgrade()
                {
                    lender.loans.list_messages(*peer, messages_out, returned);
                }
                let is_out = messages_out.contains(&(*peer, *ring, pin.sequence()));
                if !is_out {
                    sum.remove(pin.lent);
                    total.remove(pin.lent);
                }
                is_out
            });
            *checked = pins.len();
        });
        if only.is_none() {
            let all = self.subscribers.values().flat_map(|own| own.pins.iter().flatten());
            self.received.set_to_received(all);
            self.received_share = self.received.share;
        }
    }

    /// Takes unread messages back, from one subscriber or from all, until `is_enough` says so. Those that lend the
    /// memory with the id `spared` stay.
    fn take_back(
        &mut self,
        only: Option<Pinner>,
        spared: Option<u64>,
        is_enough: impl Fn(&Self) -> bool,
    ) {
        if is_enough(self) {
            return;
        }
        let mut candidates = std::mem::take(&mut self.candidates);
        for_each_chosen(&mut self.subscribers, only, |subscriber, own| {
            for (place, pin) in own.pins.iter().enumerate() {
                if let Some(pin) = pin
                    && Some(pin.lent.id) != spared
                    && pin.is_unread()
                {
                    candidates.push(Candidate {
                        is_latest: pin.is_latest(),
                        read_at: pin.read_at,
                        subscriber,
                        place,
                    });
                }
            }
        });
        candidates.sort_unstable();
        let mut extra = candidates.len() / PINS_PER_EXTRA;
        for Candidate { is_latest, subscriber, place, .. } in candidates.drain(..) {
            if is_enough(self) {
                if extra == 0 || is_latest {
                    break;
                }
                extra -= 1;
            }
            let own = self.subscribers.get_mut(&subscriber).expect("it has a candidate");
            if let Some(pin) = own.pins[place].take_if(|pin| pin.take_back(&mut self.returned)) {
                own.sum.remove(pin.lent);
                self.total.remove(pin.lent);
            }
        }
        self.candidates = candidates;
    }
}

/// Visits one subscriber, or else all.
fn for_each_chosen(
    subscribers: &mut HashMap<Pinner, Subscriber>,
    only: Option<Pinner>,
    mut visit: impl FnMut(Pinner, &mut Subscriber),
) {
    match only {
        Some(id) => visit(id, subscribers.get_mut(&id).expect("the caller has found it")),
        None => {
            for (&id, subscriber) in subscribers {
                visit(id, subscriber);
            }
        }
    }
}
