//! What nearwire must reach, and whether it did.

use crate::scenario::System;
use crate::statistics::{Series, median};

/// A bound on the entry `nearwire` of a case, unless the target names another.
pub enum Target {
    /// At most so many times the cheapest of the named entries. The ratio is taken round by round,
    /// between passes that met the same state of the machine, and its median is judged.
    Ratio(f64, &'static [&'static str]),
    /// As `Ratio`, for the entry that is named first.
    RatioOf(&'static str, f64, &'static [&'static str]),
    /// At most so many times the named entry, at the 99th percentile of all rounds.
    P99Ratio(f64, &'static str),
    /// As `P99Ratio`, with each round's own percentile. The median of the rounds' ratios is judged,
    /// so a few rounds that the machine disturbs do not decide.
    P99RatioByRound(f64, &'static str),
    /// At most so much, in the unit of the case.
    AtMost(f64),
    /// As `AtMost`, for the named entry.
    AtMostOf(&'static str, f64),
    /// The receiver takes at most so much of a core.
    ReceiverCpuPercent(f64),
    /// At least one of two targets.
    Either(&'static Target, &'static Target),
}

/// The end of a verdict on a target that is reached.
const HOLDS: &str = "holds";
const MISSED: &str = "MISSED";

impl Target {
    /// The verdict as a line of text, or none if an entry that it needs did not run.
    pub fn judge(&self, results: &[Series]) -> Option<String> {
        let find = |name: &str| results.iter().find(|series| series.name == name);
        let (ours, prefix) = match *self {
            Self::RatioOf(name, ..) | Self::AtMostOf(name, _) => {
                (find(name)?, format!("{name} at "))
            }
            _ => (find(System::Nearwire.name())?, String::new()),
        };
        let (value, limit, unit) = match *self {
            Self::Ratio(limit, rivals) | Self::RatioOf(_, limit, rivals) => {
                let mut missing = rivals.to_vec();
                missing.retain(|name| find(name).is_none());
                let missing = missing.join(", ");
                let Some(rival) = cheapest(results, rivals) else {
                    return Some(format!("not judged, {missing} did not run"));
                };
                let mut unit = format!("x {}", rival.name);
                if !missing.is_empty() {
                    unit += &format!(" (no {missing})");
                }
                (median_ratio(&ours.costs, &rival.costs), limit, unit)
            }
            Self::P99Ratio(limit, rival) => {
                let p99 = |series: &Series| series.latencies.value_at_quantile(0.99) as f64;
                (p99(ours) / p99(find(rival)?), limit, format!("x {rival} at p99"))
            }
            Self::P99RatioByRound(limit, rival) => {
                let ratio = median_ratio(&ours.round_p99s, &find(rival)?.round_p99s);
                (ratio, limit, format!("x {rival} at p99"))
            }
            Self::AtMost(limit) | Self::AtMostOf(_, limit) => {
                (median(&ours.costs), limit, ours.unit.to_owned())
            }
            Self::ReceiverCpuPercent(limit) => (ours.cpu_percent()?, limit, "% of a core".into()),
            Self::Either(first, second) => {
                return Some(either(&first.judge(results)?, &second.judge(results)?));
            }
        };
        let verdict = if value <= limit { HOLDS } else { MISSED };
        let decimals = if value < 1000.0 { 3 } else { 0 };
        Some(format!("{prefix}{value:.decimals$} {unit}, at most {limit}: {verdict}"))
    }
}

/// Joins the verdicts on two targets, of which one is enough.
fn either(first: &str, second: &str) -> String {
    let verdict = if first.ends_with(HOLDS) || second.ends_with(HOLDS) {
        HOLDS
    } else if first.ends_with(MISSED) && second.ends_with(MISSED) {
        MISSED
    } else {
        "not judged"
    };
    format!("either ({first}) or ({second}): {verdict}")
}

/// Of the named entries that ran, the one with the lowest median.
fn cheapest<'a>(results: &'a [Series], names: &[&str]) -> Option<&'a Series> {
    let named = results.iter().filter(|series| names.contains(&series.name));
    named.min_by(|a, b| median(&a.costs).total_cmp(&median(&b.costs)))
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
    fn either_of_two_targets_is_enough() {
        const REACHED: Target = Target::Ratio(2.0, &["peer"]);
        const TOO_HARD: Target = Target::Ratio(0.5, &["peer"]);
        const ABSENT: Target = Target::Ratio(2.0, &["gone"]);
        let all = [series("nearwire", [100.0; 3]), series("peer", [100.0; 3])];
        let judge = |first, second| Target::Either(first, second).judge(&all).unwrap();
        assert!(judge(&TOO_HARD, &REACHED).ends_with("): holds"));
        assert!(judge(&REACHED, &ABSENT).ends_with("): holds"));
        assert!(judge(&TOO_HARD, &TOO_HARD).ends_with("): MISSED"));
        assert!(judge(&ABSENT, &TOO_HARD).ends_with("): not judged"));
    }

    #[test]
    fn one_disturbed_round_does_not_decide_a_tail_that_is_judged_by_round() {
        let series = |name, round_p99s: [u64; 3]| {
            let mut series = Series::new(name, "ns");
            for tail in round_p99s {
                let latencies = vec![(100, 98), (tail, 1), (1_000_000, 1)];
                series.add(Sample { latencies, ..Sample::default() }).unwrap();
            }
            series
        };
        let all = [series("nearwire", [220, 90_000, 330]), series("aeron", [200, 200, 300])];
        let verdict = Target::P99RatioByRound(1.2, "aeron").judge(&all).unwrap();
        assert_eq!(verdict, "1.100 x aeron at p99, at most 1.2: holds");
    }
}
