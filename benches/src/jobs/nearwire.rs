//! The examples' own algorithms.

#[path = "../../../dataflow/examples/pagerank/algorithm.rs"]
pub mod pagerank;
#[path = "../../../dataflow/examples/wordcount/algorithm.rs"]
pub mod wordcount;

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use nearwire::Domain;
use nearwire_dataflow::{Edges, Launcher, Lines};

use super::{ITERATIONS, Outcome, Program, weight};

pub(super) fn run(program: Program, path: &Path, rank: usize, folder: &Path) -> Result<Outcome> {
    let domain = Domain::builder().rendezvous(folder.join("rendezvous")).name("local").join()?;
    Ok(Launcher::new(2).domain(&domain).join("bench", rank, |job| {
        job.barrier()?;
        let (start, lines, mut digest) = (Instant::now(), Lines::new([path]), 0.0);
        let took;
        match program {
            Program::Wordcount => {
                let mut words = wordcount::count(job, lines)?;
                took = start.elapsed();
                words.execute(|word| digest += weight(word.key()) * *word as f64)?;
            }
            Program::Pagerank => {
                let mut vertices = pagerank::rank(job, Edges::new(lines), ITERATIONS, drop)?;
                took = start.elapsed();
                vertices.execute(|it| digest += weight(&it.key().to_le_bytes()) * it.rank)?;
            }
        }
        Ok(Outcome { took, digest })
    })?)
}
