//! Folders for users' data, which must outlast a power cut and have one owner at a time.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use nearwire_shm::fork::PrivateFd;
use nix::fcntl::AtFlags;
use nix::unistd::{AccessFlags, faccessat};

/// Makes a folder and those above it, for this user alone, and syncs their names.
///
/// The caller goes on to make `first_file` in the folder. Until that is there the folder counts as new, because an earlier
/// start may have died between making the folder and syncing it.
pub(crate) fn make_folder(folder: &Path, first_file: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    if folder.join(first_file).exists() {
        return Ok(());
    }
    let device = fs::metadata(folder)?.dev();
    // A folder that we may not read, or that is on another device, is not of our making.
    for above in folder.canonicalize()?.ancestors().skip(1).flat_map(File::open) {
        if above.metadata()?.dev() == device {
            above.sync_all()?;
        }
    }
    Ok(())
}

/// Whether `path` still leads to the open `folder`, and that has a file of this name.
///
/// It does not ask for the file's times as `stat` does, after which Linux would give the next write a finer time, and the
/// sync that follows would have to store that too.
pub(crate) fn has_file(folder: &File, path: &Path, name: &str) -> io::Result<bool> {
    let look = || {
        faccessat(folder, name, AccessFlags::F_OK, AtFlags::AT_EACCESS)?;
        let (opened, found) = (folder.metadata()?, path.metadata()?);
        io::Result::Ok((opened.dev(), opened.ino()) == (found.dev(), found.ino()))
    };
    match look() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        outcome => outcome,
    }
}

/// A `flock`, on a descriptor that a forked child closes so that the child does not keep the lock alive.
pub(crate) struct Lock(PrivateFd);

impl Lock {
    /// Fails with `WouldBlock` if another has the lock.
    pub(crate) fn take(open: impl FnOnce() -> io::Result<File>) -> io::Result<Self> {
        let open_and_lock = || {
            let file = open()?;
            file.try_lock()?;
            io::Result::Ok(file)
        };
        PrivateFd::open(open_and_lock).map(Self)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a program that is being spawned has a copy of the descriptor. If this fails, the
        // lock goes when that copy does.
        if let Ok(copy) = self.0.get().and_then(|descriptor| descriptor.try_clone_to_owned()) {
            let _ = File::from(copy).unlock();
        }
    }
}
