//! Histograms of latencies, medians, and the samples that the rounds of a case gather.

use anyhow::{Context, Result};
use hdrhistogram::Histogram;

use crate::protocol::Sample;

/// What all rounds found for one entry.
pub struct Series {
    pub name: &'static str,
    pub unit: &'static str,
    /// Each round's figure, in order.
    pub costs: Vec<f64>,
    /// The receiver's share of a core in each round, if the case measures that.
    pub cpu_percents: Vec<f64>,
    /// The 99th percentile of each round whose figure came with latencies, in nanoseconds.
    pub round_p99s: Vec<f64>,
    /// The latencies of all rounds together, in nanoseconds.
    pub latencies: Histogram<u64>,
}

impl Series {
    pub fn new(name: &'static str, unit: &'static str) -> Self {
        Self {
            name,
            unit,
            costs: Vec::new(),
            cpu_percents: Vec::new(),
            round_p99s: Vec::new(),
            latencies: new_histogram(),
        }
    }

    pub fn add(&mut self, sample: Sample) -> Result<()> {
        self.costs.push(sample.cost);
        self.cpu_percents.extend(sample.cpu_percent);
        self.round_p99s.extend(p99(&sample.latencies));
        self.add_latencies(&sample.latencies)
    }

    pub fn add_latencies(&mut self, buckets: &[(u64, u64)]) -> Result<()> {
        for &(latency_ns, count) in buckets {
            self.latencies.record_n(latency_ns, count).context("merging histograms")?;
        }
        Ok(())
    }

    pub fn cpu_percent(&self) -> Option<f64> {
        (!self.cpu_percents.is_empty()).then(|| median(&self.cpu_percents))
    }
}

/// An empty histogram of nanoseconds, to three digits, that never grows during a pass.
pub fn new_histogram() -> Histogram<u64> {
    const HOUR_NS: u64 = 3_600_000_000_000;
    Histogram::new_with_max(HOUR_NS, 3).expect("the bounds are valid")
}

/// A histogram as a [`Sample`] carries it.
pub fn buckets(histogram: &Histogram<u64>) -> Vec<(u64, u64)> {
    let buckets = histogram.iter_recorded();
    buckets.map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value())).collect()
}

/// The 99th percentile of a histogram's buckets, which come in rising order.
fn p99(buckets: &[(u64, u64)]) -> Option<f64> {
    let total: u64 = buckets.iter().map(|&(_, count)| count).sum();
    let mut seen = 0;
    for &(latency_ns, count) in buckets {
        seen += count;
        if 100 * seen >= 99 * total {
            return Some(latency_ns as f64);
        }
    }
    None
}

/// The median of at least one value.
pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
