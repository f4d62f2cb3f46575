//! The delays of one link, as a snapshot shows them.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::service::histogram::{BUCKETS, Histogram, middle_ns};
use crate::service::meter::add;

/// How long messages have taken from their send until their receiver found them. It is empty unless someone
/// [measures delays](crate::Domain::measure_delays).
///
/// Between hosts, the difference of their clocks is part of each delay.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delays {
    /// The count of each of a histogram's buckets that is not empty.
    counts: BTreeMap<u16, u64>,
    sum_ns: u64,
}

/// [`Delays`] within a report's bytes: the buckets with their counts, and the sum.
pub(super) type EncodedDelays = (Vec<(u16, u64)>, u64);

impl Delays {
    /// How many messages were measured.
    pub fn count(&self) -> u64 {
        self.counts.values().fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// The sum of their delays.
    pub fn sum(&self) -> Duration {
        Duration::from_nanos(self.sum_ns)
    }

    /// The delay that so many percent of the messages did not exceed, to within about 3%. So 50 gives the median, and
    /// 100 the longest. Gives nothing if none was measured.
    pub fn percentile(&self, percent: f64) -> Option<Duration> {
        let count = self.count();
        let wanted = ((count as f64 * percent / 100.0).ceil() as u64).min(count);
        let mut seen = 0u64;
        for (&bucket, &in_bucket) in &self.counts {
            seen = seen.saturating_add(in_bucket);
            if seen >= wanted {
                return Some(Duration::from_nanos(middle_ns(bucket)));
            }
        }
        None
    }

    /// The delays that were measured after an earlier look at the same link. If the link's counts have started again
    /// since, that is all of them.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let mut later = self.clone();
        for (bucket, &before) in &earlier.counts {
            match later.counts.get_mut(bucket) {
                Some(count) if *count >= before => *count -= before,
                _ => return self.clone(),
            }
        }
        later.counts.retain(|_, count| *count > 0);
        later.sum_ns = self.sum_ns.saturating_sub(earlier.sum_ns);
        later
    }

    /// Adds the delays of another link.
    pub fn add(&mut self, other: &Self) {
        for (&bucket, &count) in &other.counts {
            add(self.counts.entry(bucket).or_default(), count);
        }
        add(&mut self.sum_ns, other.sum_ns);
    }

    pub(super) fn read(histogram: &Histogram) -> Self {
        Self { counts: histogram.buckets().collect(), sum_ns: histogram.sum_ns() }
    }

    pub(super) fn encode(self) -> EncodedDelays {
        (self.counts.into_iter().collect(), self.sum_ns)
    }

    /// Gives nothing if a bucket is empty, or is none of a histogram's.
    pub(super) fn decode((counts, sum_ns): EncodedDelays) -> Option<Self> {
        let is_sound = counts.iter().all(|&(bucket, count)| bucket < BUCKETS && count > 0);
        is_sound.then(|| Self { counts: counts.into_iter().collect(), sum_ns })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Below 32 ns, each delay has a bucket to itself.
    fn delays(counts: &[(u16, u64)]) -> Delays {
        let sum_ns = counts.iter().map(|&(ns, count)| u64::from(ns) * count).sum();
        Delays::decode((counts.into(), sum_ns)).unwrap()
    }

    #[test]
    fn a_percentile_is_the_least_delay_that_covers_so_many_messages() {
        let all = delays(&[(3, 50), (10, 49), (30, 1)]);
        let found = [0.0, 50.0, 50.5, 99.0, 99.9, 100.0, 200.0]
            .map(|percent| all.percentile(percent).unwrap().as_nanos());
        assert_eq!(found, [3, 3, 10, 10, 30, 30, 30]);
        assert_eq!(Delays::default().percentile(50.0), None);
    }

    #[test]
    fn an_earlier_look_is_taken_away_unless_the_counts_have_started_again() {
        let now = delays(&[(3, 5), (10, 2)]);
        assert_eq!(now.since(&delays(&[(3, 5), (10, 1)])), delays(&[(10, 1)]));
        assert_eq!(now.since(&delays(&[(3, 6)])), now);
        assert_eq!(now.since(&delays(&[(3, 1), (4, 1)])), now);
    }
}
