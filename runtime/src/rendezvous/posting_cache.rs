//! Reading a board again without reading the files that have not changed.
//!
//! A posting is replaced by a new file, but a file system may give that the inode of an earlier one, and the kernel
//! dates files only to some milliseconds. So the owner dates each file itself, to the nanosecond.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use foldhash::HashMap;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;

use super::Posting;
use crate::Result;
use crate::types::reference::Incarnation;

/// The bodies that were last read from one board, by owner.
#[derive(Default)]
pub(crate) struct PostingCache(HashMap<Incarnation, (Version, Vec<u8>)>);

/// Tells a file from all others that have had its name.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Version {
    inode: u64,
    modified: SystemTime,
}

impl Version {
    /// Gives nothing if the file is missing, or its file system keeps only whole milliseconds or less.
    fn of(path: &Path) -> Option<Self> {
        let file = fs::symlink_metadata(path).ok()?;
        let is_precise = file.mtime_nsec() % 1_000_000 != 0;
        is_precise.then_some(Self { inode: file.ino(), modified: file.modified().ok()? })
    }
}

/// Dates a posting's file, before it is put in place.
pub(super) fn set_date(path: &Path) -> std::io::Result<()> {
    let now = TimeSpec::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    Ok(utimensat(AT_FDCWD, path, &now, &now, UtimensatFlags::NoFollowSymlink)?)
}

impl PostingCache {
    /// The body of an owner's posting, for which `read` is called only if the file is new.
    pub(super) fn body(
        &mut self,
        owner: Incarnation,
        path: &Path,
        read: impl FnOnce(&Path) -> Result<Option<Vec<u8>>>,
    ) -> Result<Option<Vec<u8>>> {
        // Before the reading: a file that is replaced in between is then read again next time.
        let version = Version::of(path);
        if let Some((known, body)) = self.0.get(&owner)
            && Some(*known) == version
        {
            return Ok(Some(body.clone()));
        }
        let body = read(path)?;
        if let (Some(version), Some(body)) = (version, &body) {
            self.0.insert(owner, (version, body.clone()));
        }
        Ok(body)
    }

    /// Forgets all but these postings, which are sorted by owner.
    pub(super) fn keep_only(&mut self, postings: &[Posting]) {
        self.0.retain(|owner, _| postings.binary_search_by_key(owner, |kept| kept.owner).is_ok());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::reference::ProcessId;

    #[test]
    fn a_file_is_read_once_and_again_whenever_it_is_replaced() {
        let folder = std::env::temp_dir().join(format!("nearwire-{}", uuid::Uuid::new_v4()));
        fs::create_dir(&folder).unwrap();
        let path = folder.join("item");
        let owner = Incarnation { process: ProcessId::from_u128(1), worker: 1 };
        let (mut cache, mut reads) = (PostingCache::default(), 0);
        for content in 0..100 {
            let _ = fs::remove_file(&path);
            fs::write(&path, [content]).unwrap();
            set_date(&path).unwrap();
            for _ in 0..10 {
                let read = |path: &Path| {
                    reads += 1;
                    Ok(fs::read(path).ok())
                };
                assert_eq!(cache.body(owner, &path, read).unwrap(), Some(vec![content]));
            }
        }
        fs::remove_dir_all(folder).unwrap();
        // A date that falls on a whole millisecond has its file read each time.
        assert!((100..200).contains(&reads), "{reads} reads");
    }
}
