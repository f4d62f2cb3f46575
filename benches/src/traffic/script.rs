//! The choices for each message, made ahead of time from a seed, so that they cost the loops one
//! load and are the same in every process.

use std::collections::HashSet;

use fastrand::Rng;

use crate::payload::WORD_BYTES;
use crate::scenario::Traffic;
use crate::scenario::traffic::{ByteRange, MAX_ACTIONS, MAX_RECEIVERS, MAX_SENDERS, SYMBOL_BYTES};

const SEED: u64 = 1;

/// How many steps a script has before it repeats: more than a branch predictor can learn. At four
/// bytes a step, they fill half of a small L2 cache.
pub const STEPS: usize = 1 << 16;

/// How many payload sizes a script chooses among.
pub const SIZES: usize = 1 << 3;

// The four choices of a step fill its 32 bits.
const _: () = assert!((MAX_ACTIONS * SIZES * MAX_SENDERS).ilog2() + MAX_RECEIVERS.ilog2() == 32);

/// What long actions start with and end with. Each is repeated if it is too short.
const PREFIX: &str = "market.equities.europe.orders.";
const SUFFIX: &str = ".book.level.price.was.updated";

/// The choices for one message. From the lowest bit: action, size, sender, receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step(pub u32);

impl Step {
    const SIZE_SHIFT: u32 = MAX_ACTIONS.ilog2();
    const SENDER_SHIFT: u32 = Self::SIZE_SHIFT + SIZES.ilog2();
    const RECEIVER_SHIFT: u32 = Self::SENDER_SHIFT + MAX_SENDERS.ilog2();

    pub fn new(sender: usize, receiver: usize, action: usize, size: usize) -> Self {
        let bits = receiver << Self::RECEIVER_SHIFT
            | sender << Self::SENDER_SHIFT
            | size << Self::SIZE_SHIFT
            | action;
        Self(bits as u32)
    }

    #[inline(always)]
    pub fn action(self) -> usize {
        self.0 as usize % MAX_ACTIONS
    }

    #[inline(always)]
    fn size(self) -> usize {
        (self.0 >> Self::SIZE_SHIFT) as usize % SIZES
    }

    #[inline(always)]
    pub fn sender(self) -> usize {
        (self.0 >> Self::SENDER_SHIFT) as usize % MAX_SENDERS
    }

    /// Zero for a publication.
    #[inline(always)]
    pub fn receiver(self) -> usize {
        (self.0 >> Self::RECEIVER_SHIFT) as usize
    }
}

/// The steps of a [`Traffic`], and what their numbers stand for.
pub struct Script {
    pub traffic: Traffic,
    pub actions: Vec<String>,
    /// The [`fingerprint`] of each action.
    fingerprints: Vec<u16>,
    sizes: [usize; SIZES],
    steps: Box<[Step; STEPS]>,
}

impl Script {
    pub fn new(traffic: Traffic) -> Self {
        let mut rng = Rng::with_seed(SEED);
        let actions = make_actions(&traffic, &mut rng);
        let fingerprints = actions.iter().map(|action| fingerprint(action)).collect();
        let mut steps = Vec::new();
        for index in 0..STEPS {
            let sender = rng.usize(..traffic.senders);
            let receiver = rng.usize(..traffic.destinations());
            // Dealt in turn and then shuffled, so that every action occurs.
            steps.push(Step::new(sender, receiver, index % traffic.actions, rng.usize(..SIZES)));
        }
        rng.shuffle(&mut steps);
        let steps = steps.try_into().expect("so many were made");
        Self { traffic, actions, fingerprints, sizes: make_sizes(traffic.payload_bytes), steps }
    }

    /// The step of a message. The script repeats.
    #[inline(always)]
    pub fn step(&self, number: u64) -> Step {
        self.steps[number as usize % STEPS]
    }

    #[inline(always)]
    pub fn payload_bytes(&self, step: Step) -> usize {
        self.sizes[step.size()]
    }

    pub fn mean_payload_bytes(&self) -> f64 {
        self.sizes.iter().sum::<usize>() as f64 / SIZES as f64
    }

    /// Whether `action` has the length and the first byte of the step's action.
    #[inline(always)]
    pub fn has_action(&self, step: Step, action: &str) -> bool {
        self.fingerprints.get(step.action()) == Some(&fingerprint(action))
    }
}

/// An action's length and first byte. Checking these costs a receiver far less than comparing the
/// text.
#[inline(always)]
fn fingerprint(action: &str) -> u16 {
    u16::from_le_bytes([action.len() as u8, action.bytes().next().unwrap_or(0)])
}

fn make_actions(traffic: &Traffic, rng: &mut Rng) -> Vec<String> {
    let (mut actions, mut taken) = (Vec::new(), HashSet::new());
    while actions.len() < traffic.actions {
        let bytes = rng.usize(traffic.action_bytes.min..=traffic.action_bytes.max);
        let action = make_action(bytes, rng);
        if taken.insert(action.clone()) {
            actions.push(action);
        }
    }
    actions
}

/// Long actions differ only in the middle, which is the worst for a lookup by their ends.
fn make_action(bytes: usize, rng: &mut Rng) -> String {
    let symbol_bytes = bytes.min(SYMBOL_BYTES);
    let suffix_bytes = (bytes - symbol_bytes) / 2;
    let prefix_bytes = bytes - symbol_bytes - suffix_bytes;
    let mut action: String = PREFIX.chars().cycle().take(prefix_bytes).collect();
    action.extend((0..symbol_bytes).map(|_| rng.uppercase()));
    let suffixes = SUFFIX.repeat(suffix_bytes.div_ceil(SUFFIX.len()));
    action + &suffixes[suffixes.len() - suffix_bytes..]
}

/// Each size is the same multiple of the one before, rounded to whole words.
fn make_sizes(range: ByteRange) -> [usize; SIZES] {
    let growth = range.max as f64 / range.min as f64;
    std::array::from_fn(|index| {
        let bytes = range.min as f64 * growth.powf(index as f64 / (SIZES - 1) as f64);
        (bytes / WORD_BYTES as f64).round() as usize * WORD_BYTES
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_makes_every_choice_that_its_traffic_allows_and_no_other() {
        let script = Script::new(Traffic {
            senders: MAX_SENDERS,
            receivers: MAX_RECEIVERS,
            actions: 4096,
            action_bytes: ByteRange { min: 3, max: 60 },
            payload_bytes: ByteRange { min: 16, max: 256 },
            ..Traffic::SIMPLEST
        });
        let choices = |choice: &dyn Fn(Step) -> usize| -> HashSet<_> {
            script.steps.iter().copied().map(choice).collect()
        };
        assert_eq!(choices(&Step::sender), (0..MAX_SENDERS).collect());
        assert_eq!(choices(&Step::receiver), (0..MAX_RECEIVERS).collect());
        assert_eq!(choices(&Step::action), (0..4096).collect());
        assert_eq!(choices(&|step| script.actions[step.action()].len()), (3..=60).collect());
        assert_eq!(
            choices(&|step| script.payload_bytes(step)),
            [16, 24, 32, 56, 80, 112, 176, 256].into()
        );
        assert_eq!(HashSet::<&String>::from_iter(&script.actions).len(), 4096);
    }
}
