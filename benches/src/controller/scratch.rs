//! The files of one launch.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// A mapped file anywhere else could be written back to a disk in the middle of a pass.
const MEMORY: &str = "/dev/shm";

/// A temporary folder in memory. POSIX shared memory cannot be put in a folder, so objects whose
/// names start with the folder's are removed with it.
pub struct ScratchFolder(TempDir);

impl ScratchFolder {
    pub fn new() -> Result<Self> {
        let folder = TempDir::with_prefix_in("nearwire-bench-", MEMORY);
        folder.map(Self).with_context(|| format!("making a folder in {MEMORY}"))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    fn remove_shared_memory(&self) -> io::Result<()> {
        let prefix = self.path().as_os_str().as_bytes();
        for entry in fs::read_dir(MEMORY)? {
            let path = entry?.path();
            if path != self.path() && path.as_os_str().as_bytes().starts_with(prefix) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        if let Err(error) = self.remove_shared_memory() {
            eprintln!("nearwire-bench: removing {}*: {error}", self.path().display());
        }
    }
}
