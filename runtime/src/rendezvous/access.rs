//! Who may use the rendezvous: opening its folder, checking who owns that, and sharing files with a group.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use nearwire_shm::descriptor::above_standard;
use nix::unistd::{Gid, Uid, getgroups};
use parking_lot::Mutex;

use super::registration::this_program;
use super::{Rendezvous, describe_owner, failed, refused, unless_missing};
use crate::{Result, numa};

// Bits of a folder's mode.
const SETS_GROUP: u32 = 0o2000;
const GROUP_WRITES: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;

impl Rendezvous {
    /// The absolute path for a user's choice.
    pub(crate) fn locate(choice: Option<PathBuf>) -> Result<PathBuf> {
        let path = choice.unwrap_or_else(default_path);
        std::path::absolute(&path).map_err(|error| failed(&path, error))
    }

    /// Makes the folder if it is missing, and checks who owns it.
    pub(crate) fn open(path: PathBuf) -> Result<Self> {
        // A rendezvous that is made inside a group's folder is the group's too, so it is shared again
        // after it has been deleted.
        let parent = path.parent().and_then(|parent| fs::metadata(parent).ok());
        let group = parent
            .filter(|parent| parent.mode() & (SETS_GROUP | OTHERS_WRITE) == SETS_GROUP)
            .and_then(|parent| sharing_group(&parent))
            .filter(|&group| is_member(group));
        let program = this_program().map_err(|error| failed(Path::new("/proc/self"), error))?;
        let rendezvous = Self { path, group: Mutex::new(group), program, locks: Mutex::default() };
        rendezvous.restore()?;
        rendezvous.follow_sharing()?;
        Ok(rendezvous)
    }

    /// Checks which group shares the folder now, and returns true if that has changed.
    pub(crate) fn follow_sharing(&self) -> Result<bool> {
        let Some(folder) = self.check()? else {
            return Ok(false);
        };
        let group = sharing_group(&folder);
        let before = std::mem::replace(&mut *self.group.lock(), group);
        Ok(before != group)
    }

    /// Makes the folder, shared as it was before, unless it is there.
    pub(super) fn restore(&self) -> Result<()> {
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

    /// Refuses a folder that a stranger controls. Gives nothing if the folder is missing. This runs
    /// before each use, because anyone may put a folder in the place of a deleted one.
    pub(super) fn check(&self) -> Result<Option<Metadata>> {
        // Anyone can plant a link or a folder at the default path, so there only our own will do.
        let is_default = self.path == default_path();
        let folder =
            if is_default { fs::symlink_metadata(&self.path) } else { fs::metadata(&self.path) };
        let Some(folder) = unless_missing(folder).map_err(|error| failed(&self.path, error))?
        else {
            return Ok(None);
        };
        check_owner(&folder, is_default).map_err(|problem| refused(&self.path, &problem))?;
        Ok(Some(folder))
    }

    /// Sets a file's mode. A group that shares the rendezvous gets what `owner_mode` gives the owner,
    /// whatever the umask.
    pub(super) fn share(&self, path: &Path, owner_mode: u32) -> io::Result<()> {
        let Some(group) = *self.group.lock() else {
            return fs::set_permissions(path, Permissions::from_mode(owner_mode));
        };
        lchown(path, None, Some(group))?;
        fs::set_permissions(path, Permissions::from_mode(owner_mode | owner_mode >> 3))
    }

    pub(super) fn create_folder(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(path)?;
        self.share(path, 0o700)
    }

    pub(super) fn create_file(&self, path: &Path) -> io::Result<File> {
        let file = above_standard(File::create_new(path)?)?;
        self.share(path, 0o600)?;
        Ok(file)
    }

    /// As [`create_file`](Self::create_file), for a file that holds `bytes`.
    pub(super) fn write_new_file(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        numa::check_file_size(bytes.len())?;
        self.create_file(path)?.write_all(bytes)
    }
}

/// Fails, with what the user should do, unless the folder is this user's or is shared with this user's group.
fn check_owner(folder: &Metadata, is_default: bool) -> Result<(), String> {
    if !folder.is_dir() {
        return Err("it is not a folder".to_owned());
    }
    if folder.mode() & OTHERS_WRITE != 0 {
        return Err(format!(
            "it belongs to {} and every user may write to it: \
             name a folder inside it, or share it with a group instead (chmod 2770)",
            describe_owner(folder)
        ));
    }
    let user = Uid::effective();
    let group = sharing_group(folder);
    if folder.uid() == user.as_raw() {
        if !user.is_root() && group.is_some_and(|group| !is_member(group)) {
            return Err(format!(
                "it is shared with gid {}: add this user to that group",
                folder.gid()
            ));
        }
    } else if is_default || !group.is_some_and(is_member) {
        return Err(format!(
            "it belongs to {}: run as that user, set NEARWIRE_DIR to a folder of your own, \
             or to one that a group of both users may write to (chmod 2770)",
            describe_owner(folder)
        ));
    }
    Ok(())
}

/// Not under `/tmp`, which a service may have to itself, nor `XDG_RUNTIME_DIR`, which cron lacks.
fn default_path() -> PathBuf {
    format!("/dev/shm/nearwire-{}", Uid::effective()).into()
}

/// The folder's group, if that may write to it.
fn sharing_group(folder: &Metadata) -> Option<u32> {
    (folder.mode() & GROUP_WRITES != 0).then_some(folder.gid())
}

fn is_member(group: u32) -> bool {
    let group = Gid::from_raw(group);
    group == Gid::effective() || getgroups().is_ok_and(|groups| groups.contains(&group))
}
