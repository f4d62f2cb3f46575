//! One plain thread, as one would write it with no framework. The follower does nothing.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;

use super::input::{edge, read_part};
use super::nearwire::pagerank::DAMPING;
use super::nearwire::wordcount::split;
use super::{ITERATIONS, Outcome, Program, weight};

pub(super) type Counts = HashMap<Vec<u8>, u64>;

pub(super) fn run(program: Program, path: &Path, rank: usize, _: &Path) -> Result<Outcome> {
    let start = Instant::now();
    Ok(match program {
        _ if rank > 0 => Outcome { took: Duration::ZERO, digest: 0.0 },
        Program::Wordcount => {
            let counts = count_words(path, (0, 1))?;
            Outcome { took: start.elapsed(), digest: digest_of_counts(&counts) }
        }
        Program::Pagerank => {
            let (numbers, ranks) = pagerank(path)?;
            Outcome { took: start.elapsed(), digest: digest_of_ranks(&numbers, &ranks) }
        }
    })
}

/// It allocates only for a new word.
pub(super) fn count_words(path: &Path, part: (u64, u64)) -> Result<Counts> {
    let mut counts = Counts::default();
    read_part(path, part, |line| {
        split(line, |word| match counts.get_mut(word) {
            Some(count) => *count += 1,
            None => _ = counts.insert(word.to_vec(), 1),
        })
    })?;
    Ok(counts)
}

pub(super) fn digest_of_counts(counts: &Counts) -> f64 {
    counts.iter().map(|(word, &count)| weight(word) * count as f64).sum()
}

pub(super) fn digest_of_ranks(numbers: &HashMap<u64, usize>, ranks: &[f64]) -> f64 {
    numbers.iter().map(|(id, &number)| weight(&id.to_le_bytes()) * ranks[number]).sum()
}

/// It numbers the vertices once, and then works on arrays alone, which no rank of a job can.
fn pagerank(path: &Path) -> Result<(HashMap<u64, usize>, Vec<f64>)> {
    let (mut numbers, mut edges) = (HashMap::default(), Vec::new());
    read_part(path, (0, 1), |line| {
        edges.push(<[u64; 2]>::from(edge(line)).map(|id| {
            let next = numbers.len();
            *numbers.entry(id).or_insert(next)
        }));
    })?;
    let (count, mut degrees) = (numbers.len() as f64, vec![0.0; numbers.len()]);
    edges.iter().for_each(|&[source, _]| degrees[source] += 1.0);
    let mut ranks = vec![1.0 / count; numbers.len()];
    for _ in 0..ITERATIONS {
        let both = || ranks.iter().zip(&degrees);
        let dangling: f64 = both().filter(|(_, degree)| **degree == 0.0).map(|it| it.0).sum();
        let shares: Vec<_> = both().map(|(rank, degree)| DAMPING * rank / degree).collect();
        ranks.fill((1.0 - DAMPING + DAMPING * dangling) / count);
        edges.iter().for_each(|&[source, target]| ranks[target] += shares[source]);
    }
    Ok((numbers, ranks))
}
