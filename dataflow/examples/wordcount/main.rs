//! Prints each word of some files and how often it occurs, the most frequent first.
//!
//! ```sh
//! cargo run --release --example wordcount -- --processes 4 *.txt
//! ```

mod algorithm;
#[path = "../shared/mod.rs"]
mod shared;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Counts words: runs of bytes between ASCII whitespace.
#[derive(Debug, Parser)]
struct Arguments {
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    ranks: shared::Ranks,
}

fn main() -> ExitCode {
    let Arguments { files, ranks } = Arguments::parse();
    let is_terminal = io::stdout().is_terminal();
    ranks.run(
        |job, bar| {
            let (mut words, mut rows) =
                (algorithm::count(job, shared::lines(&files, bar))?, vec![]);
            words.execute(|word| rows.push((word.key().to_vec(), *word)))?;
            let mut rows = job.gather(rows)?;
            rows.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
            Ok(rows)
        },
        |out, (word, count)| {
            match is_terminal {
                true => String::from_utf8_lossy(&word).chars().try_for_each(|it| {
                    match it.is_ascii_graphic() {
                        true => write!(out, "{it}"),
                        false => write!(out, "{}", it.escape_debug()),
                    }
                })?,
                false => out.write_all(&word)?,
            }
            writeln!(out, "\t{count}")
        },
    )
}
