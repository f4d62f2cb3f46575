//! A count of delays by their length, which one thread adds to while any other reads it.
//!
//! Each power of two is split into 16 equal *buckets*, so the middle of a bucket is within about 3% of all its delays.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// So many bits after a delay's highest one choose its bucket.
const PRECISION_BITS: u32 = 4;

/// About 73 minutes. A longer delay counts as this one.
const LONGEST_NS: u64 = (1 << 42) - 1;

pub(crate) const BUCKETS: u16 = bucket_of(LONGEST_NS) + 1;

const fn bucket_of(delay_ns: u64) -> u16 {
    let dropped_bits = (delay_ns | 1).ilog2().saturating_sub(PRECISION_BITS);
    (dropped_bits << PRECISION_BITS) as u16 + (delay_ns >> dropped_bits) as u16
}

/// The delay in the middle of a bucket, which must be below [`BUCKETS`].
pub(crate) fn middle_ns(bucket: u16) -> u64 {
    let dropped_bits = (bucket >> PRECISION_BITS).saturating_sub(1);
    let kept = u64::from(bucket - (dropped_bits << PRECISION_BITS));
    (kept << dropped_bits) + (1 << dropped_bits) / 2
}

/// Relaxed everywhere: the counts are only reports.
#[derive(Debug)]
pub(crate) struct Histogram {
    sum_ns: AtomicU64,
    counts: [AtomicU64; BUCKETS as usize],
}

impl Default for Histogram {
    fn default() -> Self {
        Self { sum_ns: AtomicU64::new(0), counts: [const { AtomicU64::new(0) }; _] }
    }
}

impl Histogram {
    /// Only one thread may call this at a time, which spares it a locked instruction.
    pub(super) fn add(&self, delay_ns: u64) {
        let delay_ns = delay_ns.min(LONGEST_NS);
        let count = &self.counts[usize::from(bucket_of(delay_ns))];
        count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
        self.sum_ns.store(self.sum_ns.load(Relaxed).wrapping_add(delay_ns), Relaxed);
    }

    /// Call this only while nothing is being added.
    pub(super) fn clear(&self) {
        for word in self.counts.iter().chain([&self.sum_ns]) {
            word.store(0, Relaxed);
        }
    }

    /// The sum of all delays.
    pub(crate) fn sum_ns(&self) -> u64 {
        self.sum_ns.load(Relaxed)
    }

    /// The buckets that are not empty, in order, each with its count.
    pub(crate) fn buckets(&self) -> impl Iterator<Item = (u16, u64)> {
        let counts = self.counts.iter().map(|count| count.load(Relaxed));
        (0..).zip(counts).filter(|&(_, count)| count > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_delay_is_within_a_32nd_of_the_middle_of_its_bucket() {
        let mut random = fastrand::Rng::with_seed(1);
        let large = (0..10_000).map(|_| random.u64(..=LONGEST_NS) >> random.u32(..42));
        for delay_ns in (0..1000).chain(large).chain([LONGEST_NS]) {
            let middle_ns = middle_ns(bucket_of(delay_ns));
            assert!(middle_ns.abs_diff(delay_ns) <= delay_ns / 32, "{delay_ns} as {middle_ns}");
        }
        assert!((0..BUCKETS).all(|bucket| bucket_of(middle_ns(bucket)) == bucket));
    }
}
