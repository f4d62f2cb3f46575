//! The folder in which processes find each other.
//!
//! ```text
//! process.ID/lock            under a POSIX lock while the process lives
//! process.ID/socket
//! process.ID/host            if a bridge stands in for it: its PID and its host
//! process.ID/HASH.WORKER     an empty note for each name that the process may hold
//! name.HASH/ID.WORKER        the holder's reference, as text
//! board.HASH/KIND.ID.WORKER  a posting, such as a subscription
//! process.ID/board.HASH.KIND.WORKER  an empty note for each posting
//! joining.*, dead.*          a process's folder before it is complete, and after it is given up
//! ```
//!
//! `HASH` stands for an address, so a name never becomes a path. Each folder is prepared out of
//! sight and appears by a rename, so a process that is killed or stopped at any step holds no one
//! up. These file names are the same in every layout version.
//!
//! A change within a name's or a board's folder ends by touching that folder, so a bridge needs only
//! one inotify watch.

mod boards;
mod names;
mod registration;

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use nix::libc;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Gid, Uid, User, getgroups};
use parking_lot::Mutex;
use uuid::Uuid;

pub(crate) use boards::{Board, Kind, Posting};
#[cfg(feature = "relay")]
pub(crate) use names::name_key;
pub(crate) use registration::Registration;

use crate::types::error::is_out_of_descriptors;
use crate::{Error, Result};

const SETS_GROUP: u32 = 0o2000;
const GROUP_WRITES: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;

/// A rendezvous that this user may use.
#[derive(Debug)]
pub(crate) struct Rendezvous {
    path: PathBuf,
    /// The group that shared it when it was last seen, if any.
    group: Mutex<Option<u32>>,
}

impl Rendezvous {
    /// The absolute path for a user's choice.
    pub(crate) fn locate(choice: Option<PathBuf>) -> Result<PathBuf> {
        let path = choice.unwrap_or_else(default_path);
        std::path::absolute(&path).map_err(|error| failed(&path, error))
    }

    /// Makes the folder if it is missing, and checks who owns it.
    pub(crate) fn open(path: PathBuf) -> Result<Self> {
        // Made inside a group's folder, it is the group's: so it comes back shared if deleted.
        let parent = path.parent().and_then(|parent| fs::metadata(parent).ok());
        let group = parent
            .filter(|parent| parent.mode() & (SETS_GROUP | OTHERS_WRITE) == SETS_GROUP)
            .and_then(|parent| sharing_group(&parent))
            .filter(|&group| is_member(group));
        let rendezvous = Self { path, group: Mutex::new(group) };
        rendezvous.restore()?;
        rendezvous.follow_sharing()?;
        Ok(rendezvous)
    }

    /// Looks who shares the folder now, and says whether that has changed.
    pub(crate) fn follow_sharing(&self) -> Result<bool> {
        let group = self.check()?.map(|folder| sharing_group(&folder));
        Ok(group.is_some_and(|group| std::mem::replace(&mut *self.group.lock(), group) != group))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the folder, shared as it was before, unless it is there.
    fn restore(&self) -> Result<()> {
        if self.check()?.is_none() {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.path);
            made.map_err(|error| failed(&self.path, error))?;
            // Another user may have been first.
            if self.check()?.is_some_and(|folder| folder.uid() == Uid::effective().as_raw()) {
                self.share(&self.path, 0o700).map_err(|error| failed(&self.path, error))?;
            }
        }
        Ok(())
    }

    /// Refuses a folder that a stranger controls. Gives nothing if the folder is missing. It runs
    /// before each use, because anyone may put a folder in the place of a deleted one.
    fn check(&self) -> Result<Option<Metadata>> {
        // Anyone can plant a link or a folder at the default path, so there only our own will do.
        let is_default = self.path == default_path();
        let folder = match if is_default {
            fs::symlink_metadata(&self.path)
        } else {
            fs::metadata(&self.path)
        } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.map_err(|error| failed(&self.path, error))?,
        };
        let is_ours = folder.uid() == Uid::effective().as_raw();
        let group = sharing_group(&folder);
        let problem = if !folder.is_dir() {
            "it is not a folder".to_owned()
        } else if folder.mode() & OTHERS_WRITE != 0 {
            format!(
                "it belongs to {} and every user may write to it: \
                 name a folder inside it, or share it with a group instead (chmod 2770)",
                owner(&folder)
            )
        } else if is_ours
            && !Uid::effective().is_root()
            && group.is_some_and(|group| !is_member(group))
        {
            format!("it is shared with gid {}: add this user to that group", folder.gid())
        } else if is_ours || !is_default && group.is_some_and(is_member) {
            return Ok(Some(folder));
        } else {
            format!(
                "it belongs to {}: run as that user, set NEARWIRE_DIR to a folder of your own, \
                 or to one that a group of both users may write to (chmod 2770)",
                owner(&folder)
            )
        };
        Err(refused(&self.path, &problem))
    }

    /// Gives the group what `owner_mode` gives the owner, whatever the umask.
    fn share(&self, path: &Path, owner_mode: u32) -> io::Result<()> {
        let Some(group) = *self.group.lock() else {
            return fs::set_permissions(path, Permissions::from_mode(owner_mode));
        };
        lchown(path, None, Some(group))?;
        fs::set_permissions(path, Permissions::from_mode(owner_mode | owner_mode >> 3))
    }

    /// The hashes in the names of its entries of one kind.
    fn keys(&self, prefix: &str) -> Result<Vec<Uuid>> {
        self.check()?;
        let entries =
            unless_missing(fs::read_dir(&self.path)).map_err(|error| failed(&self.path, error))?;
        let key =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok();
        Ok(entries.into_iter().flatten().flatten().filter_map(key).collect())
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(path)?;
        self.share(path, 0o700)
    }

    fn create_file(&self, path: &Path) -> io::Result<File> {
        let file = File::create_new(path)?;
        self.share(path, 0o600)?;
        Ok(file)
    }
}

/// Not under `/tmp`, which a service may have to itself, nor `XDG_RUNTIME_DIR`, which cron lacks.
fn default_path() -> PathBuf {
    format!("/dev/shm/nearwire-{}", Uid::effective()).into()
}

fn sharing_group(folder: &Metadata) -> Option<u32> {
    (folder.mode() & GROUP_WRITES != 0).then_some(folder.gid())
}

fn is_member(group: u32) -> bool {
    let group = Gid::from_raw(group);
    group == Gid::effective() || getgroups().is_ok_and(|groups| groups.contains(&group))
}

fn owner(file: &Metadata) -> String {
    match User::from_uid(Uid::from_raw(file.uid())) {
        Ok(Some(user)) => format!("the user {} (uid {})", user.name, file.uid()),
        _ => format!("uid {}", file.uid()),
    }
}

fn refused(path: &Path, problem: &str) -> Error {
    Error::Rendezvous { path: path.to_owned(), problem: problem.into() }
}

fn failed(path: &Path, error: io::Error) -> Error {
    if is_out_of_descriptors(error.raw_os_error()) {
        return Error::OutOfDescriptors { doing: "using the rendezvous" };
    }
    let nearest = path.ancestors().find_map(|path| Some((path, fs::metadata(path).ok()?)));
    match nearest.filter(|_| error.kind() == io::ErrorKind::PermissionDenied) {
        Some((nearest, file)) => {
            refused(path, &format!("{error}; {nearest:?} belongs to {}", owner(&file)))
        }
        None => refused(path, &error.to_string()),
    }
}

/// Only a bridge cares, and the folder may have gone.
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
