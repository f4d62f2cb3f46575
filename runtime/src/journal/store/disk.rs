//! All that the store asks of a file system, so that a simulation can take the place of the real one.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use parking_lot::Mutex;

use super::error::StoreError;

pub const LOCK_FILE: &str = "journal.lock";

/// One folder.
pub trait Disk: Send + Sync {
    /// The folder's path, for errors.
    fn path(&self) -> &Path;
    /// Keeps other stores out until the result is dropped.
    fn lock(&self) -> Result<Box<dyn Send>, StoreError>;
    fn list(&self) -> io::Result<Vec<String>>;
    fn size(&self, name: &str) -> io::Result<u64>;
    fn open_to_read(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Makes the file if there is none.
    fn open_to_write(&self, name: &str) -> io::Result<Arc<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the folder's names last through a power cut.
    fn sync(&self) -> io::Result<()>;
}

/// An open file.
pub trait File: Send + Sync {
    /// Gives the count of bytes read, which is short only at the end of the file.
    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<usize>;
    /// If this fails, it may have written a part.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn truncate(&self, size_bytes: u64) -> io::Result<()>;
    /// Makes the file's bytes and size last through a power cut.
    fn sync(&self) -> io::Result<()>;
}

/// A folder of the real file system.
pub struct RealDisk(PathBuf);

impl RealDisk {
    pub fn existing(folder: &Path) -> Result<Self, StoreError> {
        let path = folder.canonicalize().and_then(|path| fs::read_dir(&path).map(|_| path));
        path.map(Self).map_err(|error| refusal("open", folder, error))
    }

    /// Makes the folder if there is none.
    pub fn make(folder: &Path) -> Result<Self, StoreError> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.map_err(|error| refusal("make", folder, error))?;
        let disk = Self::existing(folder)?;
        if !disk.0.join(LOCK_FILE).exists() {
            // The folder is new, and so may be those above it. One that we may not read is not of our making.
            let device = fs::metadata(&disk.0)?.dev();
            for above in disk.0.ancestors().skip(1).flat_map(fs::File::open) {
                if above.metadata()?.dev() == device {
                    above.sync_all().map_err(StoreError::Failed)?;
                }
            }
        }
        Ok(disk)
    }

    fn create(&self, name: &str) -> io::Result<fs::File> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o640).open(self.0.join(name))
    }
}

fn refusal(verb: &str, folder: &Path, error: io::Error) -> StoreError {
    match error.into() {
        StoreError::Failed(error) => {
            StoreError::Refused(format!("cannot {verb} the folder {folder:?}: {error}"))
        }
        full => full,
    }
}

/// A process id, and the device and inode of a folder. The id keeps a forked child from taking these for its own.
type LockKey = (u32, u64, u64);

/// The folders that this process has locked.
///
/// The lock is a POSIX one, because a forked child would keep any other kind alive. Such a lock does not keep out
/// its own process, and closing any descriptor of the file frees it. So a second store must not even open the file.
static LOCKED: Mutex<Vec<LockKey>> = Mutex::new(Vec::new());

struct Lock {
    key: LockKey,
    file: Option<fs::File>,
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closed any later, the file would free the lock of the next store.
        self.file = None;
        LOCKED.lock().retain(|key| *key != self.key);
    }
}

impl Disk for RealDisk {
    fn path(&self) -> &Path {
        &self.0
    }

    fn lock(&self) -> Result<Box<dyn Send>, StoreError> {
        let folder = fs::metadata(&self.0)?;
        let key = (std::process::id(), folder.dev(), folder.ino());
        {
            let mut locked = LOCKED.lock();
            if locked.contains(&key) {
                return Err(StoreError::Locked);
            }
            locked.push(key);
        }
        let mut lock = Lock { key, file: None };
        let file = self.create(LOCK_FILE).map_err(|error| refusal("write in", &self.0, error))?;
        let whole_file = libc::flock {
            l_type: libc::F_WRLCK as _,
            l_whence: libc::SEEK_SET as _,
            l_start: 0,
            l_len: 0,
            l_pid: 0,
        };
        match fcntl(lock.file.insert(file), FcntlArg::F_SETLK(&whole_file)) {
            Ok(_) => Ok(Box::new(lock)),
            Err(Errno::EAGAIN | Errno::EACCES) => Err(StoreError::Locked),
            Err(error) => Err(refusal("lock", &self.0, error.into())),
        }
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.0)?
            .map(|file| Ok(file?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(fs::metadata(self.0.join(name))?.len())
    }

    fn open_to_read(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(fs::File::open(self.0.join(name))?))
    }

    fn open_to_write(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(self.create(name)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        fs::File::open(&self.0)?.sync_all()
    }
}

impl File for fs::File {
    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < bytes.len() {
            match self.read_at(&mut bytes[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn truncate(&self, size_bytes: u64) -> io::Result<()> {
        self.set_len(size_bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
