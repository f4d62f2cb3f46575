//! Prints each vertex of a directed graph and its PageRank.
//!
//! ```sh
//! cargo run --release --example pagerank -- --processes 4 edges.csv --iterations 20
//! ```

mod algorithm;
#[path = "../shared/mod.rs"]
mod shared;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use nearwire_dataflow::Edges;

/// Ranks vertices, with a damping of 0.85. An edge that is listed twice counts twice.
#[derive(Debug, Parser)]
struct Arguments {
    /// A file with a source and a target on each line
    edges: PathBuf,
    /// How many times rank is passed along the edges
    #[arg(long, value_name = "N", default_value_t = 20)]
    iterations: u64,
    #[command(flatten)]
    ranks: shared::Ranks,
}

fn main() -> ExitCode {
    let Arguments { edges, iterations, ranks } = Arguments::parse();
    ranks.run(
        |job, bar| {
            let edges = Edges::new(shared::lines(&[edges], bar));
            let progress = |done| shared::show(bar, "ranking", done, iterations);
            let (mut vertices, mut rows) =
                (algorithm::rank(job, edges, iterations, progress)?, vec![]);
            vertices.execute(|vertex| rows.push((*vertex.key(), vertex.rank)))?;
            let mut rows = job.gather(rows)?;
            rows.sort_unstable_by_key(|row| row.0);
            Ok(rows)
        },
        |out, (vertex, rank)| writeln!(out, "{vertex}\t{rank}"),
    )
}
