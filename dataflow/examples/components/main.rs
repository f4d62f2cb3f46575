//! Prints each vertex of a graph and the smallest id in its connected component.
//!
//! ```sh
//! cargo run --release --example components -- --processes 4 edges.csv
//! ```

mod algorithm;
#[path = "../shared/mod.rs"]
mod shared;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use nearwire_dataflow::Edges;

/// Finds connected components. The direction of an edge does not matter.
#[derive(Debug, Parser)]
struct Arguments {
    /// A file with two vertices on each line
    edges: PathBuf,
    #[command(flatten)]
    ranks: shared::Ranks,
}

fn main() -> ExitCode {
    let Arguments { edges, ranks } = Arguments::parse();
    ranks.run(
        |job, bar| {
            let edges = Edges::new(shared::lines(&[edges], bar));
            let progress = |done, all| shared::show(bar, "linking", done, all);
            let (mut vertices, mut rows) = (algorithm::label(job, edges, progress)?, vec![]);
            vertices.execute(|vertex| rows.push((*vertex.key(), *vertex)))?;
            let mut rows = job.gather(rows)?;
            rows.sort_unstable();
            Ok(rows)
        },
        |out, (vertex, smallest)| writeln!(out, "{vertex}\t{smallest}"),
    )
}
