//! All that a store asks of a file system, so that a simulation can take the place of the real one.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use redb::{BackendError, Builder, Database, StorageBackend};

use crate::actor::Outcome;
use crate::types::folder::{Lock, has_file, make_folder};

pub(super) const FILE: &str = "state.redb";

/// A database has this name until it is complete, so that a crash leaves no half-made store.
const NEW_FILE: &str = "state.redb.new";

/// A store's folder.
pub(super) trait Disk: Send {
    /// Whether there is a [`FILE`]. It is false too once the folder has been moved or replaced.
    fn has_file(&self) -> io::Result<bool>;
    /// Makes an empty database in [`NEW_FILE`], whatever that held.
    fn create(&self) -> Outcome<Database>;
    /// Renames [`NEW_FILE`] to [`FILE`].
    fn rename(&self) -> io::Result<()>;
    /// Makes the folder's names last through a power cut.
    fn sync_names(&self) -> io::Result<()>;
    /// Makes reads of [`FILE`] give what is on the disk. After a failed sync, Linux goes on showing the pages that it could
    /// not write, and no later sync writes them.
    fn reload(&self) -> io::Result<()>;
    /// Opens the database in [`FILE`].
    fn open(&self, builder: &Builder) -> Outcome<Database>;
}

/// A folder of the real file system, which is locked until the drop.
pub(super) struct RealDisk {
    path: PathBuf,
    folder: File,
    _lock: Lock,
}

impl RealDisk {
    /// Makes the folder if there is none.
    pub(super) fn lock(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        make_folder(&path, FILE)?;
        let lock = Lock::take(|| File::open(&path)).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::Error::other("another broker is using it"),
            _ => error,
        })?;
        Ok(Self { folder: File::open(&path)?, path, _lock: lock })
    }
}

impl Disk for RealDisk {
    fn has_file(&self) -> io::Result<bool> {
        has_file(&self.folder, &self.path, FILE)
    }

    fn create(&self) -> Outcome<Database> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(true);
        let file = options.open(self.path.join(NEW_FILE))?;
        Ok(Database::builder().create_with_backend(UnlockedFile(file))?)
    }

    fn rename(&self) -> io::Result<()> {
        fs::rename(self.path.join(NEW_FILE), self.path.join(FILE))
    }

    fn sync_names(&self) -> io::Result<()> {
        self.folder.sync_all()
    }

    fn reload(&self) -> io::Result<()> {
        let file = File::open(self.path.join(FILE))?;
        // The kernel drops only pages that are clean.
        file.sync_data()?;
        posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        // One pass fills the cache again far sooner than the database's scattered reads would.
        io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut io::sink())?;
        Ok(())
    }

    fn open(&self, builder: &Builder) -> Outcome<Database> {
        let file = File::options().read(true).write(true).open(self.path.join(FILE))?;
        // `redb` would make a new database in it.
        if file.metadata()?.len() == 0 {
            return Err("it is empty".into());
        }
        Ok(builder.create_with_backend(UnlockedFile(file))?)
    }
}

/// A database's file, without the locks that `redb` would take. A forked child would keep those after its parent's end,
/// and no broker could start on the store. The folder's lock keeps a second broker out.
#[derive(Debug)]
struct UnlockedFile(File);

impl StorageBackend for UnlockedFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.metadata()?.len())
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_exact_at(bytes, offset)?)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(self.0.set_len(length)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync_data()?)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_all_at(bytes, offset)?)
    }
}
