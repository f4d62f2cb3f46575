use super::row::{self, Row};
use super::span::Stop;
use crate::{Job, Lines, Result};

const BATCH: usize = 256;

/// The edges of a graph, from lines that each start with two ids.
///
/// Ids are any `u64`, bare or in quotes. Spaces, tabs, commas or semicolons part them, and further columns
/// are ignored. So are blank lines, `#` comments, and a header as the first row of a file. Any other row is
/// refused with its file and line.
#[derive(Debug)]
#[must_use]
pub struct Edges<'a>(Lines<'a>);

impl<'a> Edges<'a> {
    /// The edges in these lines.
    pub fn new(lines: Lines<'a>) -> Self {
        Self(lines)
    }

    /// Calls `function` with the source and the target of each of this rank's edges. See
    /// [`Lines::execute`].
    #[inline]
    pub fn execute(self, job: &mut Job, mut function: impl FnMut(u64, u64)) -> Result<()> {
        // The last file of which this rank has had a row.
        let mut begun = None;
        // Apart from the branches of parsing, the function's cache misses overlap.
        let mut batch = Vec::with_capacity(BATCH);
        let mut flush = |batch: &mut Vec<_>| {
            batch.drain(..).for_each(|(source, target)| function(source, target))
        };
        self.0.read(job, |file, span, line| {
            match row::parse(line) {
                Row::Nothing => return Ok(()),
                Row::Edge(source, target) => {
                    batch.push((source, target));
                    if batch.len() == BATCH {
                        flush(&mut batch);
                    }
                }
                Row::Bad(problem) => return Err(refuse(line, problem)),
                Row::Header => {
                    let mut is_first = begun != Some(file);
                    if is_first {
                        span.read_before(&mut |line| is_first &= row::parse(line) == Row::Nothing)
                            .map_err(Stop::Job)?;
                    }
                    if !is_first {
                        return Err(refuse(line, row::NO_IDS));
                    }
                }
            }
            begun = Some(file);
            Ok(())
        })?;
        flush(&mut batch);
        job.check()
    }
}

#[cold]
fn refuse(line: &[u8], problem: &str) -> Stop {
    let shown = &line[..line.len().min(60)];
    let more = if shown.len() < line.len() { "..." } else { "" };
    Stop::Line(format!("{:?}{more} {problem}", String::from_utf8_lossy(shown)))
}
