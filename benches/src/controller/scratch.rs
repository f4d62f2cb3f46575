//! The files of one launch.

use std::fs::Permissions;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use tempfile::{Builder, TempDir};

/// A mapped file anywhere else could be written back to a disk in the middle of a pass.
const MEMORY: &str = "/dev/shm";

/// A temporary folder that only this user can enter.
pub fn private_folder(parent: &Path) -> Result<TempDir> {
    let mut builder = Builder::new();
    builder.prefix("nearwire-bench-").permissions(Permissions::from_mode(0o700));
    builder.tempdir_in(parent).with_context(|| format!("making a folder in {}", parent.display()))
}

/// A temporary folder in memory. POSIX shared memory cannot be put in a folder, so objects whose
/// names start with the folder's are removed with it.
pub struct ScratchFolder(TempDir);

impl ScratchFolder {
    pub fn new() -> Result<Self> {
        private_folder(Path::new(MEMORY)).map(Self)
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
