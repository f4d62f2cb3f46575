use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::span::{Span, Stop, check_start, file_error};
use crate::{Job, Result};

/// The lines of some files, split among the ranks by bytes. Each line goes to exactly one.
///
/// A line comes without its LF or CRLF, and the first without a UTF-8 byte-order mark. Every host must have
/// the same files. A pipe is read by rank 0 alone.
#[must_use]
pub struct Lines<'a> {
    paths: Vec<PathBuf>,
    max_line_bytes: usize,
    progress: Box<dyn FnMut(u64, u64) + 'a>,
}

impl<'a> Lines<'a> {
    /// The lines of these files.
    pub fn new(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let paths = paths.into_iter().map(|path| path.as_ref().into()).collect();
        Self { paths, max_line_bytes: 256 << 20, progress: Box::new(|_, _| {}) }
    }

    /// A longer line is refused. The default is 256 MiB.
    pub fn max_line_bytes(self, max_line_bytes: usize) -> Self {
        Self { max_line_bytes, ..self }
    }

    /// Calls `progress` now and then with the bytes that this rank has read, and about how many it will.
    pub fn progress(self, progress: impl FnMut(u64, u64) + 'a) -> Self {
        Self { progress: Box::new(progress), ..self }
    }

    /// Calls `function` for each of this rank's lines. It first waits for all ranks, and stops as soon as
    /// the job fails.
    #[inline]
    pub fn execute(self, job: &mut Job, mut function: impl FnMut(&[u8])) -> Result<()> {
        self.read(job, |_, _, line| {
            function(line);
            Ok(())
        })
    }

    /// As [`execute`](Self::execute), but the function can refuse a line. That gives an
    /// [`Error::Input`](crate::Error::Input) with its file and number.
    #[inline]
    pub fn try_execute<E: fmt::Display>(
        self,
        job: &mut Job,
        mut function: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<()> {
        self.read(job, |_, _, line| function(line).map_err(|error| Stop::Line(error.to_string())))
    }

    /// `take` also gets the file's number and the span.
    #[inline]
    pub(super) fn read(
        mut self,
        job: &mut Job,
        mut take: impl FnMut(usize, &Span<'_>, &[u8]) -> Result<(), Stop>,
    ) -> Result<()> {
        let is_first = job.rank() == 0;
        let sizes = self.paths.iter().filter(|_| is_first).map(|path| size_bytes(path));
        let sizes = sizes.collect::<Result<Vec<_>>>().map_err(|error| job.fail(error))?;
        let counts = job.all_gather([(self.paths.len(), sizes)])?;
        if let Some(rank) = counts.iter().position(|other| other.0 != counts[0].0) {
            let problem =
                format!("it has {} files, and rank 0 has {}", counts[rank].0, counts[0].0);
            return Err(job.fail(crate::Error::Disagreement { rank, problem }));
        }
        let sizes = &counts[0].1;
        let total: u128 = sizes.iter().flatten().map(|&bytes| u128::from(bytes)).sum();
        let [from, to] =
            [0, 1].map(|it| (total * (job.rank() + it) as u128 / job.size() as u128) as u64);
        let (mut offset, mut done) = (0, 0);
        for (file, (path, &file_bytes)) in self.paths.iter().zip(sizes).enumerate() {
            let bytes = match file_bytes {
                Some(all) => from.saturating_sub(offset)..to.saturating_sub(offset).min(all),
                None => 0..if is_first { u64::MAX } else { 0 },
            };
            offset += file_bytes.unwrap_or(0);
            if bytes.is_empty() {
                continue;
            }
            let span = Span { path, bytes, file_bytes, max_line_bytes: self.max_line_bytes };
            let advance = |bytes| {
                done += bytes;
                (self.progress)(done, done.max(to - from));
            };
            let outcome = span.read(advance, |line| {
                job.check().map_err(Stop::Job)?;
                take(file, &span, line)
            });
            outcome.map_err(|error| job.fail(error))?;
        }
        job.check()
    }
}

/// Gives nothing for what cannot be split: a pipe, a file of `/proc`, which says that it is empty, or one
/// that is only this process's, such as `/dev/stdin`.
fn size_bytes(path: &Path) -> Result<Option<u64>> {
    let failed = |error| file_error(path, error);
    let metadata = fs::metadata(path).map_err(failed)?;
    let is_own = ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|own| path.starts_with(own));
    if !metadata.is_file() || metadata.len() == 0 || is_own {
        return Ok(None);
    }
    // Here, so that no other rank first meets its middle and reports that instead.
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start)).map_err(failed)?;
    check_start(path, &start).map(|()| Some(metadata.len()))
}

impl fmt::Debug for Lines<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lines").field(&self.paths).finish()
    }
}
