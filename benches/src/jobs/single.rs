//! One plain thread, as one would write it with no framework. The follower does nothing.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;

use super::input::{parse_edge, read_part};
use super::nearwire::pagerank::DAMPING;
use super::nearwire::wordcount::split;
use super::{ITERATIONS, RankResult, key_weight};
use crate::scenario::Program;

pub(super) type Counts = HashMap<Vec<u8>, u64>;

pub(super) fn run(program: Program, path: &Path, rank: usize) -> Result<RankResult> {
    if rank > 0 {
        return Ok(RankResult { elapsed: Duration::ZERO, checksum: 0.0 });
    }
    let start = Instant::now();
    Ok(match program {
        Program::Wordcount => {
            let counts = count_words(path, (0, 1))?;
            RankResult { elapsed: start.elapsed(), checksum: checksum_of_counts(&counts) }
        }
        Program::Pagerank => {
            let (numbers, ranks) = pagerank(path)?;
            RankResult { elapsed: start.elapsed(), checksum: checksum_of_ranks(&numbers, &ranks) }
        }
    })
}

/// Counts the words in one part of the file. It allocates only for a new word.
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

pub(super) fn checksum_of_counts(counts: &Counts) -> f64 {
    counts.iter().map(|(word, &count)| key_weight(word) * count as f64).sum()
}

pub(super) fn checksum_of_ranks(numbers: &HashMap<u64, usize>, ranks: &[f64]) -> f64 {
    numbers.iter().map(|(id, &number)| key_weight(&id.to_le_bytes()) * ranks[number]).sum()
}

/// Returns each vertex's index by its id, and the ranks by index. It numbers the vertices once and
/// then works on arrays alone, which a job that is spread over processes cannot do.
fn pagerank(path: &Path) -> Result<(HashMap<u64, usize>, Vec<f64>)> {
    let (mut numbers, mut edges) = (HashMap::default(), Vec::new());
    read_part(path, (0, 1), |line| {
        edges.push(<[u64; 2]>::from(parse_edge(line)).map(|id| {
            let next = numbers.len();
            *numbers.entry(id).or_insert(next)
        }));
    })?;
    let (count, mut degrees) = (numbers.len() as f64, vec![0.0; numbers.len()]);
    edges.iter().for_each(|&[source, _]| degrees[source] += 1.0);
    let mut ranks = vec![1.0 / count; numbers.len()];
    for _ in 0..ITERATIONS {
        let ranks_and_degrees = || ranks.iter().zip(&degrees);
        let dangling: f64 =
            ranks_and_degrees().filter(|(_, degree)| **degree == 0.0).map(|pair| pair.0).sum();
        let shares: Vec<_> =
            ranks_and_degrees().map(|(rank, degree)| DAMPING * rank / degree).collect();
        ranks.fill((1.0 - DAMPING + DAMPING * dangling) / count);
        edges.iter().for_each(|&[source, target]| ranks[target] += shares[source]);
    }
    Ok((numbers, ranks))
}
