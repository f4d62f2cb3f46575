//! The samples of one entry.

use anyhow::{Context, Result};
use hdrhistogram::Histogram;

use crate::protocol::Sample;

/// What all rounds found for one entry.
pub struct Series {
    pub name: &'static str,
    pub unit: &'static str,
    /// One for each round, in order.
    pub costs: Vec<f64>,
    pub cpu_percents: Vec<f64>,
    /// The 99th percentile of each round whose figure came with latencies, in nanoseconds.
    pub tails: Vec<f64>,
    /// Of all rounds together, in nanoseconds.
    pub latencies: Histogram<u64>,
}

impl Series {
    pub fn new(name: &'static str, unit: &'static str) -> Self {
        let latencies = crate::side::histogram();
        Self {
            name,
            unit,
            costs: Vec::new(),
            cpu_percents: Vec::new(),
            tails: Vec::new(),
            latencies,
        }
    }

    pub fn add(&mut self, sample: Sample) -> Result<()> {
        self.costs.push(sample.cost);
        self.cpu_percents.extend(sample.cpu_percent);
        self.tails.extend(tail(&sample.latencies));
        self.add_latencies(&sample.latencies)
    }

    pub fn add_latencies(&mut self, buckets: &[(u64, u64)]) -> Result<()> {
        buckets
            .iter()
            .try_for_each(|&(latency_ns, count)| self.latencies.record_n(latency_ns, count))
            .context("merging histograms")
    }

    pub fn cpu_percent(&self) -> Option<f64> {
        (!self.cpu_percents.is_empty()).then(|| median(&self.cpu_percents))
    }
}

/// The 99th percentile of a histogram's buckets, which come in rising order.
fn tail(buckets: &[(u64, u64)]) -> Option<f64> {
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
