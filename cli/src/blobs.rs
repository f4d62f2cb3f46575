//! Files into blobs, and blobs into files.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nearwire::{Blob, Pool};

use crate::stop::Stoppable;

/// Reads all of `input`, unless that is more than what the error calls `limit`.
pub(crate) fn read_within(input: impl Read, limit: &str, most_bytes: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(most_bytes as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= most_bytes, "it is larger than the {limit} of {most_bytes} bytes");
    Ok(bytes)
}

/// Copies a file into pooled memory, where no later change to it shows.
pub(crate) fn load(file: File, pool: &Pool, budget_bytes: usize) -> Result<Blob> {
    let mut blob = pool.allocate(file.metadata()?.len().try_into()?)?;
    let (mut file, mut filled) = (Stoppable(file), 0);
    while let count @ 1.. = file.read(&mut blob[filled..])? {
        filled += count;
    }
    blob.truncate(filled);
    // A pipe, a file in /proc and a growing log all hold more than their size says.
    let rest = read_within(file, "budget", budget_bytes)?;
    if rest.is_empty() {
        return Ok(blob.freeze());
    }
    let mut whole = pool.allocate(filled + rest.len())?;
    whole[..filled].copy_from_slice(&blob);
    whole[filled..].copy_from_slice(&rest);
    Ok(whole.freeze())
}

/// A folder in which blobs are saved as `blob-000001` and so on, past the names that are taken.
pub(crate) struct Shelf {
    folder: PathBuf,
    last_number: u64,
}

/// A blob of a file is read by copy, so in pieces.
const PIECE_BYTES: usize = 8 << 20;

impl Shelf {
    /// Makes the folder, and checks that it can be written to.
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        (fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)))
            .with_context(|| format!("cannot save blobs in {folder:?}"))?;
        Ok(Self { folder: folder.into(), last_number: 0 })
    }

    /// A file gets its name only once it is whole. The inner error is the blob's fault.
    pub(crate) fn save(&mut self, blob: &Blob) -> Result<nearwire::Result<PathBuf>> {
        let failed = || format!("cannot save a blob in {:?}", self.folder);
        let mut builder = tempfile::Builder::new();
        let mut file = builder
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&self.folder)
            .with_context(failed)?;
        for start in (0..blob.len()).step_by(PIECE_BYTES) {
            match blob.slice(start..blob.len().min(start + PIECE_BYTES))?.bytes() {
                Ok(piece) => file.as_file().write_all(piece).with_context(failed)?,
                Err(error) => return Ok(Err(error)),
            }
        }
        loop {
            self.last_number += 1;
            let path = self.folder.join(format!("blob-{:06}", self.last_number));
            match file.persist_noclobber(&path) {
                Ok(_) => return Ok(Ok(path)),
                Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => file = taken.file,
                Err(other) => return Err(other.error).with_context(failed),
            }
        }
    }
}
