//! Holds the facts about one counter against the promises of compare-and-set and of a store.
//!
//! An increment whose outcome is unknown may or may not count. So the counter matches the successes if each value comes
//! from just one increment, no failed increment is among those, and the counter never falls behind a success.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};

use crate::fact::{Count, CounterFact, Life};

#[derive(Default)]
pub struct CounterChecker {
    /// By value: the increments that have succeeded, and those on which a success was built.
    counted: HashMap<u64, Count>,
    failed: HashSet<Count>,
    highest_success: u64,
    /// `highest_success`, when the calm began.
    before_calm: u64,
    /// `highest_success`, when each player last asked for the value.
    least_answers: HashMap<Life, u64>,
}

impl CounterChecker {
    pub fn judge(&mut self, by: Life, fact: CounterFact) -> Result<()> {
        match fact {
            CounterFact::Asking => _ = self.least_answers.insert(by, self.highest_success),
            CounterFact::Seen(count) => {
                let least = self.least_answers.remove(&by).unwrap_or(0);
                ensure!(count.value >= least, "loss: the counter had come to {least}");
            }
            CounterFact::Won { from, to } => {
                self.count(from)?;
                self.count(to)?;
                self.highest_success = self.highest_success.max(to.value);
            }
            CounterFact::Lost(count) => {
                ensure!(
                    self.counted.get(&count.value) != Some(&count),
                    "a failed increment has counted"
                );
                self.failed.insert(count);
            }
        }
        Ok(())
    }

    pub fn begin_calm(&mut self) {
        self.before_calm = self.highest_success;
    }

    /// Whether an increment has succeeded in this calm.
    pub fn has_risen(&self) -> bool {
        self.highest_success > self.before_calm
    }

    fn count(&mut self, count: Count) -> Result<()> {
        ensure!(!self.failed.contains(&count), "a failed increment has counted");
        let known = *self.counted.entry(count.value).or_insert(count);
        ensure!(known == count, "two increments have made one value: also {known:?}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use nearwire_tests::assert_says;

    use super::CounterFact::*;
    use super::*;

    #[test]
    fn each_broken_promise_of_a_counter_is_found() {
        let [ours, theirs, second] =
            [(1, 1), (1, 2), (2, 3)].map(|(value, by)| Count { value, by, attempt: 1 });
        let first = Won { from: Count::ZERO, to: ours };
        for (facts, cause) in [
            (&[first, Won { from: Count::ZERO, to: theirs }][..], "two increments"),
            (&[first, Won { from: theirs, to: second }], "two increments"),
            (&[first, Asking, Seen(Count::ZERO)], "loss"),
            (&[Lost(ours), Won { from: ours, to: second }], "a failed increment"),
            (&[Won { from: ours, to: second }, Lost(ours)], "a failed increment"),
        ] {
            let mut checker = CounterChecker::default();
            let outcome = facts.iter().try_for_each(|fact| checker.judge(1, *fact));
            assert_says(outcome.unwrap_err(), &[cause]);
        }
    }
}
