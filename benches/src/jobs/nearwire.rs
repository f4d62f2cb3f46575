//! nearwire's dataflow, with the very algorithms of its examples.

#[path = "../../../dataflow/examples/pagerank/algorithm.rs"]
pub mod pagerank;
#[path = "../../../dataflow/examples/wordcount/algorithm.rs"]
pub mod wordcount;

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use nearwire::Domain;
use nearwire_dataflow::{Edges, Launcher, Lines};

use super::{ITERATIONS, RankResult, key_weight};
use crate::scenario::Program;

pub(super) fn run(
    program: Program,
    path: &Path,
    rank: usize,
    rendezvous: &Path,
) -> Result<RankResult> {
    let domain = Domain::builder().rendezvous(rendezvous).name("local").join()?;
    Ok(Launcher::new(2).domain(&domain).join("bench", rank, |job| {
        job.barrier()?;
        let (start, lines, mut checksum) = (Instant::now(), Lines::new([path]), 0.0);
        let elapsed;
        match program {
            Program::Wordcount => {
                let mut words = wordcount::count(job, lines)?;
                elapsed = start.elapsed();
                words.execute(|word| checksum += key_weight(word.key()) * *word as f64)?;
            }
            Program::Pagerank => {
                let mut vertices = pagerank::rank(job, Edges::new(lines), ITERATIONS, drop)?;
                elapsed = start.elapsed();
                vertices.execute(|vertex| {
                    checksum += key_weight(&vertex.key().to_le_bytes()) * vertex.rank
                })?;
            }
        }
        Ok(RankResult { elapsed, checksum })
    })?)
}
