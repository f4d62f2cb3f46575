//! Which of a client's dispatched writes its brokers have refused.

use std::collections::VecDeque;

/// Past this many runs, the two oldest runs become one, which then also covers the writes between them.
const MOST_RUNS: usize = 1024;

#[derive(Default)]
pub(super) struct Refusals(VecDeque<Run>);

/// Writes with consecutive sequence numbers, and why the first was refused.
struct Run {
    first: u64,
    last: u64,
    problem: String,
}

impl Refusals {
    pub(super) fn add(&mut self, sequence: u64, problem: &str) {
        if let Some(run) = self.0.back_mut()
            && (run.first..=run.last + 1).contains(&sequence)
        {
            run.last = run.last.max(sequence);
            return;
        }
        self.0.push_back(Run { first: sequence, last: sequence, problem: problem.into() });
        if self.0.len() > MOST_RUNS
            && let Some(oldest) = self.0.pop_front()
        {
            let next = &mut self.0[0];
            (next.first, next.last) = (next.first.min(oldest.first), next.last.max(oldest.last));
        }
    }

    pub(super) fn find(&self, sequence: u64) -> Option<&str> {
        let run = self.0.iter().find(|run| (run.first..=run.last).contains(&sequence))?;
        Some(&run.problem)
    }
}
