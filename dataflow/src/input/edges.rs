use super::layout::Layout;
use super::span::{Span, Stop};
use crate::{Job, Lines, Result};

const BATCH: usize = 256;

/// The edges of a graph, from lines that each have two ids.
///
/// Ids are any `u64`, bare or in quotes. Spaces, tabs, commas or semicolons part the columns. The ids are in the
/// first two, unless a header names others, as `weight,source,target` does. Blank lines and comments after `#` or
/// `%` are skipped. Any other row is refused with its file and line.
///
/// A file of Matrix Market or KONECT that says it is symmetric gives each edge in both directions.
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
        // The file that this rank is reading, and how.
        let (mut current_file, mut layout) = (None, Layout::default());
        // Apart from the branches of parsing, the function's cache misses overlap.
        let mut batch = Vec::with_capacity(BATCH + 1);
        let mut flush = |batch: &mut Vec<_>| {
            batch.drain(..).for_each(|(source, target)| function(source, target))
        };
        self.0.read(job, |file, span, line| {
            if current_file != Some(file) {
                (current_file, layout) = (Some(file), read_layout(span).map_err(Stop::Job)?);
            }
            if let Some((source, target)) =
                layout.read(line).map_err(|problem| refuse(line, problem))?
            {
                batch.push((source, target));
                if layout.is_symmetric() && source != target {
                    batch.push((target, source));
                }
                if batch.len() >= BATCH {
                    flush(&mut batch);
                }
            }
            Ok(())
        })?;
        flush(&mut batch);
        job.check()
    }
}

/// A rank that starts inside a file first reads the file's start, up to its header or first row.
#[cold]
fn read_layout(span: &Span<'_>) -> Result<Layout> {
    let mut layout = Layout::default();
    span.read_before(&mut |line| {
        layout.read(line).map_err(|problem| refuse(line, problem))?;
        Ok(!layout.is_settled())
    })?;
    Ok(layout)
}

#[cold]
fn refuse(line: &[u8], problem: &str) -> Stop {
    let shown = &line[..line.len().min(60)];
    let more = if shown.len() < line.len() { "..." } else { "" };
    Stop::Line(format!("{:?}{more} {problem}", String::from_utf8_lossy(shown)))
}
