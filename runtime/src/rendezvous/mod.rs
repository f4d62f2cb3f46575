//! The folder in which processes find each other.
//!
//! ```text
//! generation                 a link, whose text changes when the rendezvous is deleted
//! process.ID/lock            under a POSIX lock while the process lives
//! process.ID/socket
//! process.ID/program         a link, whose text stands for the running program that holds the lock
//! process.ID/full[.WORKER]   an empty sign that the process, or one worker, takes no new link for now
//! process.ID/host            if it is on another host: its PID and that host
//! process.ID/HASH.WORKER     an empty marker for each name that the process may hold
//! name.HASH/ID.WORKER        the holder's reference, as text
//! board.HASH/KIND.ID.WORKER  a posting, such as a subscription
//! board.HASH/listening/listening.ID.WORKER  the posting of a process that follows the board
//! process.ID/board.HASH.KIND.WORKER  an empty marker for each posting
//! dead.ID.WORKER.KIND.HASH   for a moment: the news that a name or a posting was withdrawn
//! joining.*, dead.*          a process's folder before it is complete, and after it is given up
//! ```
//!
//! `HASH` stands for an address, so a name never becomes a path. Each folder is prepared out of
//! sight and appears by a rename, so a process that is killed or stopped at any step holds no one
//! up. The file names that a sweep needs are the same in every layout version.
//!
//! A marker lets whoever sweeps up after a dead process find its names and postings.
//!
//! A change within a name's or a board's folder ends by touching that folder, so that one inotify watch
//! on the rendezvous shows every change.

mod access;
mod boards;
mod generation;
mod names;
pub(crate) mod posting;
mod posting_cache;
mod registration;
mod withdrawal;

use std::fs::{self, DirEntry, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use nix::libc;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Uid, User};
use parking_lot::Mutex;
use uuid::Uuid;

pub(crate) use boards::{Board, Kind};
#[cfg(feature = "relay")]
pub(crate) use generation::GENERATION_LINK;
use generation::Locks;
pub(crate) use generation::Subject;
#[cfg(feature = "relay")]
pub(crate) use names::name_key;
pub(crate) use posting::Posting;
pub(crate) use posting_cache::PostingCache;
pub(crate) use registration::Registration;
pub(crate) use withdrawal::NameOrItem;

use crate::types::error::is_out_of_descriptors;
use crate::{Error, Result};

/// A rendezvous that this user may use.
#[derive(Debug)]
pub(crate) struct Rendezvous {
    path: PathBuf,
    /// The id of the group that shared the folder at the last check, if any did.
    group: Mutex<Option<u32>>,
    /// What stands for this running program in its process folders.
    program: PathBuf,
    /// `None` until this process has registered.
    locks: Mutex<Option<Locks>>,
}

impl Rendezvous {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The hash or id in the name of each folder whose name starts with `prefix`.
    fn keys(&self, prefix: &str) -> Result<Vec<Uuid>> {
        self.check()?;
        let key = |entry: DirEntry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok();
        Ok(list(&self.path)?.filter_map(key).collect())
    }
}

/// The files in a folder. A missing folder has none, and a file that cannot be listed is left out.
fn list(folder: &Path) -> Result<impl Iterator<Item = DirEntry> + use<>> {
    let entries = unless_missing(fs::read_dir(folder)).map_err(|error| failed(folder, error))?;
    Ok(entries.into_iter().flatten().flatten())
}

/// As [`list`], for a sweep, which leaves what it cannot read to the next one.
fn list_or_skip(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn describe_owner(file: &Metadata) -> String {
    match User::from_uid(Uid::from_raw(file.uid())) {
        Ok(Some(user)) => format!("the user {} (uid {})", user.name, file.uid()),
        _ => format!("uid {}", file.uid()),
    }
}

fn refused(path: &Path, problem: &str) -> Error {
    Error::Rendezvous { path: path.to_owned(), problem: problem.into() }
}

/// The error for a failed use of `path`. If permission was denied, it says who owns the nearest folder.
fn failed(path: &Path, error: io::Error) -> Error {
    if is_out_of_descriptors(error.raw_os_error()) {
        return Error::OutOfDescriptors { doing: "using the rendezvous" };
    }
    let nearest = path.ancestors().find_map(|path| Some((path, fs::metadata(path).ok()?)));
    if error.kind() == io::ErrorKind::PermissionDenied
        && let Some((nearest, file)) = nearest
    {
        return refused(
            path,
            &format!("{error}; {nearest:?} belongs to {}", describe_owner(&file)),
        );
    }
    refused(path, &error.to_string())
}

/// Updates a folder's times, so that a watch on the rendezvous shows the change. Failing is harmless: the folder may
/// have gone.
fn touch(folder: &Path) {
    let now = TimeSpec::UTIME_NOW;
    let _ = utimensat(AT_FDCWD, folder, &now, &now, UtimensatFlags::NoFollowSymlink);
}

/// Turns "no such file" into `None`: anything here may be swept at any moment.
fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Opens another process's file to read, without following a link or blocking on a pipe.
fn open_entry(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}
