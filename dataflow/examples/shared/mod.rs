//! What the examples share: how they are started, their progress, and their output.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nearwire_dataflow::{Job, Launcher, Lines, Result};

#[derive(Debug, clap::Args)]
pub struct Ranks {
    /// How many ranks to run
    #[arg(long, value_name = "N", default_value_t = 1)]
    processes: usize,
    /// Be one of those ranks, and meet the others by this name; rank 0 prints the rows
    #[arg(long, value_name = "NAME", requires = "rank")]
    job: Option<String>,
    /// Which rank to be, from 0
    #[arg(long, value_name = "R", requires = "job")]
    rank: Option<usize>,
}

impl Ranks {
    /// Prints the rows of all ranks, once every one of them has succeeded.
    pub fn run<Row: Send>(
        &self,
        program: impl FnOnce(&mut Job, &ProgressBar) -> Result<Vec<Row>> + Send,
        print: impl Fn(&mut dyn Write, Row) -> io::Result<()>,
    ) -> ExitCode {
        let launcher = Launcher::new(self.processes);
        let program = |job: &mut Job| program(job, &progress_bar(job));
        let rows = match self.job.as_ref().zip(self.rank) {
            Some((job, rank)) => launcher.join(job, rank, program),
            None => launcher.processes(program),
        };
        let printed = rows.map_err(io::Error::other).and_then(|rows| {
            let mut stdout = BufWriter::new(io::stdout().lock());
            rows.into_iter().try_for_each(|row| print(&mut stdout, row))?;
            stdout.flush()
        });
        match printed {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                eprintln!("{}: {error}", env!("CARGO_CRATE_NAME"));
                ExitCode::FAILURE
            }
            _ => ExitCode::SUCCESS,
        }
    }
}

/// Rank 0 draws it, and only on a terminal.
fn progress_bar(job: &Job) -> ProgressBar {
    let bar = if job.rank() == 0 { ProgressBar::new(1) } else { ProgressBar::hidden() };
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%");
    bar.with_style(style.expect("the template is right")).with_finish(ProgressFinish::AndClear)
}

pub fn lines<'a>(paths: &[impl AsRef<Path>], bar: &'a ProgressBar) -> Lines<'a> {
    Lines::new(paths).progress(|done, all| show(bar, "reading", done, all))
}

pub fn show(bar: &ProgressBar, doing: &'static str, done: u64, all: u64) {
    bar.set_length(all);
    bar.set_position(done);
    bar.set_message(doing);
}
