//! Follows each wait to the worker that it comes down to.

/// Where a chain of waits ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Culprit {
    /// With one who waits for no one.
    Worker(usize),
    /// In a circle through this one.
    Circle(usize),
}

/// `next` has, for each worker, the one that it waits for. One who does not wait is its own culprit.
pub(super) fn culprits(next: &[Option<usize>]) -> Vec<Culprit> {
    let mut found = vec![None; next.len()];
    for start in 0..next.len() {
        let (mut chain, mut at) = (Vec::new(), start);
        let culprit = loop {
            // To come here again within this chain is to have gone round.
            if let Some(known) = found[at].replace(Culprit::Circle(at)) {
                found[at] = Some(known);
                break known;
            }
            chain.push(at);
            match next[at] {
                Some(worker) => at = worker,
                None => break Culprit::Worker(at),
            }
        };
        chain.into_iter().for_each(|worker| found[worker] = Some(culprit));
    }
    found.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::Culprit::{Circle, Worker};
    use super::*;

    #[test]
    fn chains_end_at_one_who_does_not_wait_or_in_a_circle() {
        let next = [Some(1), Some(2), None, Some(1), Some(5), Some(6), Some(5), None, Some(8)];
        let (a, b) = (Worker(2), Circle(5));
        assert_eq!(culprits(&next), [a, a, a, a, b, b, b, Worker(7), Circle(8)]);
    }
}
