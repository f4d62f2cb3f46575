//! All that the store asks of a file system, so that a simulation can take the place of the real one.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use nix::libc;

use super::error::{StoreError, is_full, is_out_of_descriptors};
use crate::types::folder::{Lock, has_file, make_folder};

pub const LOCK_FILE: &str = "journal.lock";

/// One folder.
pub trait Disk: Send + Sync {
    /// The folder's path, for errors.
    fn path(&self) -> &Path;
    /// Keeps other stores out until the result is dropped.
    fn lock(&self) -> Result<Box<dyn Send>, StoreError>;
    fn list(&self) -> io::Result<Vec<String>>;
    /// It is false too once the folder has been moved or replaced.
    fn has(&self, name: &str) -> io::Result<bool>;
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
    /// As [`sync`](Self::sync), while the caller goes on. It need not cover what is written after this call.
    fn begin_sync(self: Arc<Self>) -> SyncUnderWay;
}

/// Waits for the end of a sync, and gives its outcome.
pub type SyncUnderWay = Box<dyn FnOnce() -> io::Result<()> + Send>;

/// A folder of the real file system.
pub struct RealDisk {
    path: PathBuf,
    /// Kept open, so that a sync never fails for want of a descriptor.
    folder: fs::File,
}

impl RealDisk {
    pub fn existing(folder: &Path) -> Result<Self, StoreError> {
        let open = || {
            let path = folder.canonicalize()?;
            let folder =
                OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY).open(&path)?;
            Ok(Self { path, folder })
        };
        open().map_err(|error| refusal("open", folder, error))
    }

    /// Makes the folder if there is none.
    pub fn make(folder: &Path) -> Result<Self, StoreError> {
        make_folder(folder, LOCK_FILE).map_err(|error| refusal("make", folder, error))?;
        Self::existing(folder)
    }

    fn create(&self, name: &str) -> io::Result<fs::File> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o640);
        options.open(self.path.join(name)).map_err(naming("write", name))
    }
}

/// Adds the file's name to an error, unless the error has nothing to do with the file.
fn naming(verb: &str, name: &str) -> impl FnOnce(io::Error) -> io::Error {
    move |error| {
        if is_out_of_descriptors(&error) {
            return error;
        }
        io::Error::new(error.kind(), format!("cannot {verb} {name:?}: {error}"))
    }
}

fn refusal(verb: &str, folder: &Path, error: io::Error) -> StoreError {
    if is_full(&error) {
        return StoreError::Full(error);
    }
    StoreError::Refused(format!("cannot {verb} the folder {folder:?}: {error}"))
}

impl Disk for RealDisk {
    fn path(&self) -> &Path {
        &self.path
    }

    fn lock(&self) -> Result<Box<dyn Send>, StoreError> {
        let take = |open: &dyn Fn() -> io::Result<fs::File>| {
            Lock::take(open).map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => StoreError::Locked,
                _ => refusal("lock", &self.path, error),
            })
        };
        // The folder's lock holds even if someone removes the file. The file's also holds between hosts that share it.
        let of_folder = take(&|| fs::File::open(&self.path))?;
        let of_file = take(&|| self.create(LOCK_FILE))?;
        Ok(Box::new([of_file, of_folder]))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?
            .map(|file| Ok(file?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn has(&self, name: &str) -> io::Result<bool> {
        has_file(&self.folder, &self.path, name).map_err(naming("find", name))
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(fs::metadata(self.path.join(name)).map_err(naming("find", name))?.len())
    }

    fn open_to_read(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(fs::File::open(self.path.join(name)).map_err(naming("read", name))?))
    }

    fn open_to_write(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(self.create(name)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to)).map_err(naming("make", to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name)).map_err(naming("remove", name))
    }

    fn sync(&self) -> io::Result<()> {
        self.folder.sync_all()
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

    fn begin_sync(self: Arc<Self>) -> SyncUnderWay {
        let file = self.clone();
        match thread::Builder::new().name("nearwire-sync".into()).spawn(move || file.sync_data()) {
            Ok(thread) => Box::new(|| thread.join().expect("a sync does not panic")),
            // A lack of threads is no reason to end the journal.
            Err(_) => Box::new(move || self.sync_data()),
        }
    }
}
