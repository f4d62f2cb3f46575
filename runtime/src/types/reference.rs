//! References, and the numbers that tell processes and workers apart.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use nearwire_shm::ring;
use uuid::Uuid;

use crate::limits::{MAX_RING_BYTES, MIN_RING_BYTES};
use crate::types::address::{check_name, invalid};
use crate::{Address, Error, LAYOUT_VERSION, Placement, Result};

/// Names a process for as long as it is in one rendezvous. It is random: PIDs repeat, over time and across namespaces.
pub(crate) type ProcessId = Uuid;

/// A process's id, with no dependency's type.
pub type ProcessKey = [u8; 16];

/// One opening of a worker.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub(crate) struct Incarnation {
    pub(crate) process: ProcessId,
    /// Counts the workers of the process.
    pub(crate) worker: u64,
}

impl fmt::Display for Incarnation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.process.simple(), self.worker)
    }
}

impl Incarnation {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (process, worker) = text.split_once('.')?;
        Some(Self { process: process.parse().ok()?, worker: worker.parse().ok()? })
    }
}

/// The worker that has this number, or takes its replies under it.
pub fn owner_of(number: u64) -> u64 {
    number.wrapping_sub(1) | 1
}

/// How a receiver wants the rings to it made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RingSpec {
    /// In the range of [`limits`](crate::limits), and a multiple of the smallest.
    pub(crate) bytes: usize,
    pub(crate) placement: Placement,
    pub(crate) huge_pages: bool,
    /// Whether each message is to have its send time.
    pub(crate) send_times: bool,
}

impl RingSpec {
    pub(crate) fn allows(bytes: usize) -> bool {
        (MIN_RING_BYTES..=MAX_RING_BYTES).contains(&bytes) && bytes.is_multiple_of(MIN_RING_BYTES)
    }
}

/// What marks a worker that has no inbox of its own, such as an actor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Guest {
    /// The worker, in the same process, whose inbox its rings lead to. A system names itself.
    pub(crate) system: u64,
    /// How many queued messages pause its senders, and how many make a send fail.
    pub(crate) threshold: u32,
    pub(crate) limit: u32,
    /// For one that can move.
    pub(crate) moves: Option<Moves>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Moves {
    /// The incarnation as which it began.
    pub(crate) origin: Incarnation,
    pub(crate) count: u64,
}

/// One incarnation of a worker, named or not. It never reaches a successor under the same name.
///
/// It is cheap to clone. It prints and parses as `worker@domain@token`, so it can travel in a
/// message or on a command line.
#[derive(Clone)]
pub struct Reference(Arc<Inner>);

struct Inner {
    /// What stays when it moves.
    identity: Incarnation,
    /// No other in this process has it. By it an outbox finds the link that this reference led to before.
    serial: u64,
    /// Where it is, or was when this was made.
    incarnation: Incarnation,
    guest: Option<Guest>,
    /// Its worker part is empty for an unnamed worker.
    address: Address,
    ring: RingSpec,
}

impl Reference {
    pub(crate) fn new(
        incarnation: Incarnation,
        address: Address,
        ring: RingSpec,
        guest: Option<Guest>,
    ) -> Self {
        let identity =
            guest.and_then(|guest| guest.moves).map_or(incarnation, |moves| moves.origin);
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        // Relaxed: the numbers need only differ.
        let serial = SERIALS.fetch_add(1, Relaxed);
        Self(Arc::new(Inner { identity, serial, incarnation, guest, address, ring }))
    }

    /// A number that no other reference in this process has, but for clones. It is never zero.
    #[inline(always)]
    pub(crate) fn serial(&self) -> u64 {
        self.0.serial
    }

    #[inline]
    pub(crate) fn identity(&self) -> Incarnation {
        self.0.identity
    }

    #[inline]
    pub(crate) fn guest(&self) -> Option<&Guest> {
        self.0.guest.as_ref()
    }

    #[inline]
    pub(crate) fn can_move(&self) -> bool {
        self.guest().is_some_and(|guest| guest.moves.is_some())
    }

    /// How often the worker had moved. Of two references to one worker, this tells the later place.
    pub(crate) fn moves(&self) -> u64 {
        self.guest().and_then(|guest| guest.moves).map_or(0, |moves| moves.count)
    }

    /// Whether it stands for a system, rather than for one of its actors or a plain worker.
    pub(crate) fn is_system(&self) -> bool {
        self.guest().is_some_and(|guest| guest.system == self.incarnation().worker)
    }

    /// The number of the worker whose inbox its rings lead to.
    #[inline]
    pub(crate) fn inbox_number(&self) -> u64 {
        self.guest().map_or(self.incarnation().worker, |guest| guest.system)
    }

    /// The worker that takes the replies to its calls: a guest's system, or else one that has the
    /// next number.
    pub(crate) fn reply_address(&self) -> Self {
        let guest = self.guest().map(|guest| Guest { moves: None, ..*guest });
        let worker = guest.map_or(self.incarnation().worker.wrapping_add(1), |guest| guest.system);
        let incarnation = Incarnation { worker, ..self.incarnation() };
        let ring = RingSpec { send_times: false, ..self.ring() };
        Self::new(incarnation, Address::unchecked("", self.domain()), ring, guest)
    }

    /// Whether it is the [`reply_address`](Self::reply_address) of a plain worker.
    pub(crate) fn takes_replies(&self) -> bool {
        self.incarnation().worker.is_multiple_of(2)
    }

    /// The name under which the worker opened, if any.
    pub fn address(&self) -> Option<&Address> {
        Some(&self.0.address).filter(|address| !address.worker().is_empty())
    }

    /// The worker's domain.
    pub fn domain(&self) -> &str {
        self.0.address.domain()
    }

    /// Where the worker asks for the rings to it to be placed.
    pub fn placement(&self) -> Placement {
        self.0.ring.placement
    }

    /// The size that each ring to the worker may grow to.
    pub fn ring_bytes(&self) -> usize {
        self.0.ring.bytes
    }

    /// The largest payload that crosses in a ring to the worker: a little under half of it. A
    /// larger one travels as a blob, unseen by either side.
    pub fn max_inline_bytes(&self) -> usize {
        ring::max_postmarked_bytes(self.0.ring.bytes)
    }

    #[inline]
    pub(crate) fn incarnation(&self) -> Incarnation {
        self.0.incarnation
    }

    pub(crate) fn ring(&self) -> RingSpec {
        self.0.ring
    }

    /// The name of its entry in the rendezvous: its address, with its identity in place of a missing name.
    pub(crate) fn entry_name(&self) -> Address {
        match self.address() {
            Some(address) => address.clone(),
            None => Address::unchecked(&self.identity().to_string(), self.domain()),
        }
    }

    /// How errors and logs name the worker: quoted and escaped.
    pub(crate) fn display_name(&self) -> impl fmt::Display + '_ {
        fmt::from_fn(|f| write!(f, "{:?}", self.entry_name()))
    }

    /// Whether a ring from this sender may carry what the worker at `location` has sent.
    pub(crate) fn may_carry(&self, location: Incarnation) -> bool {
        let own = self.incarnation();
        own.process == location.process && (own.worker == location.worker || self.is_system())
    }
}

/// The token is `vVERSION-PROCESS.WORKER-RINGBYTES-PLACEMENT`, then `-huge` for huge pages and `-timed` for send
/// times. The placement is `nNODE` (preferred), `sNODE` (strict) or `i` (interleaved). A guest's goes on
/// with `-gSYSTEM.THRESHOLD.LIMIT`, and if it can move with `.PROCESS.WORKER.MOVES`. Every version
/// starts its token with `vVERSION-`.
impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { incarnation, address, ring, guest, .. } = &*self.0;
        write!(f, "{address}@v{LAYOUT_VERSION}-{incarnation}-{}-", ring.bytes)?;
        match ring.placement {
            Placement::Preferred(node) => write!(f, "n{node}")?,
            Placement::Strict(node) => write!(f, "s{node}")?,
            _ => f.write_str("i")?,
        }
        f.write_str(if ring.huge_pages { "-huge" } else { "" })?;
        f.write_str(if ring.send_times { "-timed" } else { "" })?;
        let Some(Guest { system, threshold, limit, moves }) = guest else {
            return Ok(());
        };
        write!(f, "-g{system}.{threshold}.{limit}")?;
        moves.map_or(Ok(()), |Moves { origin, count }| write!(f, ".{origin}.{count}"))
    }
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || invalid("reference", text, "is not one that a worker printed");
        let (address, token) = text.rsplit_once('@').ok_or_else(malformed)?;
        let (worker, domain) = address.split_once('@').ok_or_else(malformed)?;
        let (version, token) = token
            .strip_prefix('v')
            .and_then(|token| token.split_once('-'))
            .ok_or_else(malformed)?;
        let theirs = version.parse().map_err(|_| malformed())?;
        if theirs != LAYOUT_VERSION {
            return Err(Error::Version { peer: address.into(), theirs });
        }
        if !worker.is_empty() {
            check_name("worker name", worker)?;
        }
        check_name("domain name", domain)?;
        let (token, guest) = match token.split_once("-g") {
            Some((token, guest)) => (token, Some(parse_guest(guest).ok_or_else(malformed)?)),
            None => (token, None),
        };
        let (incarnation, ring) = parse_token(token).ok_or_else(malformed)?;
        Ok(Self::new(incarnation, Address::unchecked(worker, domain), ring, guest))
    }
}

fn parse_guest(text: &str) -> Option<Guest> {
    let mut parts = text.splitn(4, '.');
    let system = parts.next()?.parse().ok()?;
    let (threshold, limit) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    let moves = match parts.next() {
        Some(moves) => {
            let (origin, count) = moves.rsplit_once('.')?;
            Some(Moves { origin: Incarnation::parse(origin)?, count: count.parse().ok()? })
        }
        None => None,
    };
    (1..=limit).contains(&threshold).then_some(Guest { system, threshold, limit, moves })
}

impl serde::Serialize for Reference {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Reference {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

fn parse_token(token: &str) -> Option<(Incarnation, RingSpec)> {
    let (token, send_times) =
        token.strip_suffix("-timed").map_or((token, false), |rest| (rest, true));
    let (token, huge_pages) =
        token.strip_suffix("-huge").map_or((token, false), |rest| (rest, true));
    let (incarnation, token) = token.split_once('-')?;
    let (bytes, placement) = token.split_once('-')?;
    let bytes = bytes.parse().ok().filter(|&bytes| RingSpec::allows(bytes))?;
    let placement = match placement.split_at_checked(1)? {
        ("n", node) => Placement::Preferred(node.parse().ok()?),
        ("s", node) => Placement::Strict(node.parse().ok()?),
        ("i", "") => Placement::Interleaved,
        _ => return None,
    };
    Some((Incarnation::parse(incarnation)?, RingSpec { bytes, placement, huge_pages, send_times }))
}

impl fmt::Debug for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

impl PartialEq for Reference {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.identity() == other.identity()
    }
}

impl Eq for Reference {}

impl Hash for Reference {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const SAMPLE: &str = "a b/c@local@v2-0123456789abcdef0123456789abcdef.7-8192-s3-huge-timed-g1.2.3.0123456789abcdef0123456789abcdef.5.4";

    #[test]
    fn a_reference_prints_as_it_was_parsed() {
        let reference: Reference = SAMPLE.parse().unwrap();
        assert_eq!(reference.to_string(), SAMPLE);
        assert_eq!(reference.address().unwrap().worker(), "a b/c");
        let ring = RingSpec {
            bytes: 8192,
            placement: Placement::Strict(3),
            huge_pages: true,
            send_times: true,
        };
        assert_eq!(reference.ring(), ring);
    }

    #[test]
    fn a_ring_size_that_no_worker_could_have_is_refused() {
        for bytes in ["0", "4097", "2147483648"] {
            let error = SAMPLE.replace("8192", bytes).parse::<Reference>().unwrap_err();
            assert!(matches!(error, Error::InvalidName { .. }), "{error}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 4096, ..Config::default() })]

        #[test]
        fn a_damaged_reference_is_refused_or_prints_as_an_equal_one(
            at in 0..SAMPLE.len(), cut in 0..4usize, insert in ".{0,3}",
        ) {
            let text = format!("{}{insert}{}", &SAMPLE[..at], &SAMPLE[(at + cut).min(SAMPLE.len())..]);
            if let Ok(reference) = text.parse::<Reference>() {
                let again: Reference = reference.to_string().parse().unwrap();
                prop_assert_eq!(again.ring(), reference.ring());
                prop_assert_eq!(again, reference);
            }
        }
    }
}
