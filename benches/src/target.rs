//! What nearwire must reach, and whether it did.

use crate::control::{Series, median};
use crate::systems::System;

/// A bound on the `nearwire` entry of a case.
pub enum Target {
    /// At most so many times the cheapest of the named entries. The ratio is taken round by round,
    /// between passes that met the same state of the machine, and its median is judged.
    Ratio(f64, &'static [&'static str]),
    /// The same for another entry.
    RatioOf(&'static str, f64, &'static [&'static str]),
    /// At most so many times the named entry, at the 99th percentile of all rounds.
    TailRatio(f64, &'static str),
    /// The same with each round's own 99th percentile. The median of the rounds' ratios is judged,
    /// so a few rounds that the machine disturbs do not decide.
    TailRatioByRound(f64, &'static str),
    /// At most so much, in the unit of the case.
    AtMost(f64),
    /// The same for another entry.
    AtMostOf(&'static str, f64),
    /// The receiver takes at most so much of a core.
    ReceiverCpuPercent(f64),
}

impl Target {
    /// The verdict as a line of text, or none if its entry did not run.
    pub fn judge(&self, all: &[Series]) -> Option<String> {
        let (name, subject) = match *self {
            Self::RatioOf(name, ..) | Self::AtMostOf(name, _) => (name, format!("{name} at ")),
            _ => (System::Nearwire.name(), String::new()),
        };
        let ours = all.iter().find(|series| series.name == name)?;
        let (value, limit, what) = match *self {
            Self::Ratio(limit, names) | Self::RatioOf(_, limit, names) => {
                let rivals = all.iter().filter(|series| names.contains(&series.name));
                let cheapest = rivals.min_by(|a, b| median(&a.costs).total_cmp(&median(&b.costs)));
                let missing = names.iter().filter(|name| all.iter().all(|run| run.name != **name));
                let missing = missing.copied().collect::<Vec<_>>().join(", ");
                let Some(rival) = cheapest else {
                    return Some(format!("not judged, {missing} did not run"));
                };
                let caveat = if missing.is_empty() { missing } else { format!(" (no {missing})") };
                (
                    median_ratio(&ours.costs, &rival.costs),
                    limit,
                    format!("x {}{caveat}", rival.name),
                )
            }
            Self::TailRatio(limit, name) => {
                let tail = |series: &Series| series.latencies.value_at_quantile(0.99) as f64;
                let rival = all.iter().find(|series| series.name == name)?;
                (tail(ours) / tail(rival), limit, format!("x {name} at p99"))
            }
            Self::TailRatioByRound(limit, name) => {
                let rival = all.iter().find(|series| series.name == name)?;
                (median_ratio(&ours.tails, &rival.tails), limit, format!("x {name} at p99"))
            }
            Self::AtMost(limit) | Self::AtMostOf(_, limit) => {
                (median(&ours.costs), limit, ours.unit.to_owned())
            }
            Self::ReceiverCpuPercent(limit) => (ours.cpu_percent()?, limit, "% of a core".into()),
        };
        let verdict = if value <= limit { "holds" } else { "MISSED" };
        let decimals = if value < 1000.0 { 3 } else { 0 };
        Some(format!("{subject}{value:.decimals$} {what}, at most {limit}: {verdict}"))
    }
}

/// The median over the rounds of our figure divided by theirs.
fn median_ratio(ours: &[f64], theirs: &[f64]) -> f64 {
    let ratios: Vec<_> = ours.iter().zip(theirs).map(|(a, b)| a / b).collect();
    median(&ratios)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Sample;

    fn series(name: &'static str, costs: [f64; 3]) -> Series {
        Series { costs: costs.into(), ..Series::new(name, "ns") }
    }

    #[test]
    fn a_ratio_is_taken_round_by_round_against_the_cheapest_rival() {
        // The ratio of the medians is 4.
        let all = [
            series("nearwire", [110.0, 400.0, 440.0]),
            series("slow", [900.0, 900.0, 900.0]),
            series("fast", [100.0, 100.0, 400.0]),
        ];
        let judge = |limit, names| Target::Ratio(limit, names).judge(&all).unwrap();
        assert_eq!(judge(1.2, &["slow", "fast"]), "1.100 x fast, at most 1.2: holds");
        assert_eq!(judge(1.0, &["fast", "gone"]), "1.100 x fast (no gone), at most 1: MISSED");
        assert_eq!(judge(1.0, &["gone"]), "not judged, gone did not run");
    }

    #[test]
    fn one_disturbed_round_does_not_decide_a_tail_that_is_judged_by_round() {
        let series = |name, tails: [u64; 3]| {
            let mut series = Series::new(name, "ns");
            for tail in tails {
                let latencies = vec![(100, 98), (tail, 1), (1_000_000, 1)];
                series.add(Sample { latencies, ..Sample::default() }).unwrap();
            }
            series
        };
        let all = [series("nearwire", [220, 90_000, 330]), series("aeron", [200, 200, 300])];
        let verdict = Target::TailRatioByRound(1.2, "aeron").judge(&all).unwrap();
        assert_eq!(verdict, "1.100 x aeron at p99, at most 1.2: holds");
    }
}
