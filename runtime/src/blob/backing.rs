//! Blobs whose memory is not a pool's.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use nearwire_shm::descriptor::above_standard;
use nearwire_shm::inheritance::withhold;
use nearwire_shm::view::is_dma_buf;
use nix::fcntl::OFlag;
use nix::sys::mman::shm_open;
use nix::sys::stat::Mode;

use super::hold::{Hold, Source};
use super::region::Region;
use crate::control::Outline;
use crate::limits::{MAX_BACKING_BYTES, MAX_CUSTOM_DATA_BYTES, MAX_CUSTOM_DESCRIPTORS};
use crate::types::Callbacks;
use crate::types::address::check_name;
use crate::types::error::is_out_of_descriptors;
use crate::{Blob, Error, Release, Result};

/// Memory or storage that is not a [`Pool`](crate::Pool)'s, to make blobs of.
///
/// Its descriptors go to each process once, however many blobs are made of it, and stay open there
/// until the backing and those blobs are gone. It does not count against the budget.
///
/// ```no_run
/// use nearwire::{Backing, Envelope};
/// # let mut worker = nearwire::Worker::unnamed()?;
/// let chapter = Backing::file("film.mkv")?.blob().slice(4096..8192)?;
/// worker.send("player", Envelope::new("play").blobs(&[chapter]), b"")?;
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Backing(Arc<Region>);

impl Backing {
    /// A file, at its present size. Receivers need no access to its path, and see what it holds
    /// when they read it.
    pub fn file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // Not blocking, or a pipe would be waited for rather than refused.
        let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path);
        file.and_then(Self::of).map_err(|error| unusable(&format!("{path:?}"), error))
    }

    /// A POSIX shared memory object, by the name that `shm_open` takes.
    pub fn posix(name: &str) -> Result<Self> {
        let fd = shm_open(name, OFlag::O_RDONLY | OFlag::O_NONBLOCK, Mode::empty());
        let file = fd.map(File::from).map_err(io::Error::from);
        file.and_then(Self::of)
            .map_err(|error| unusable(&format!("the shared memory {name:?}"), error))
    }

    /// A memfd, a dma-buf or any regular file. Receivers get the descriptor with all its access.
    ///
    /// They read a memfd with no copy if it is sealed with `F_SEAL_SHRINK`, and with `F_SEAL_WRITE` or
    /// `F_SEAL_FUTURE_WRITE`. The last lets you go on writing through a mapping that you made before.
    pub fn descriptor(fd: impl Into<OwnedFd>) -> Result<Self> {
        Self::of(fd.into().into()).map_err(|error| unusable("the descriptor", error))
    }

    fn of(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() && !is_dma_buf(file.as_fd()) {
            return Err(io::Error::other("it is neither a regular file nor a dma-buf"));
        }
        let size_bytes = metadata.len().try_into().unwrap_or(usize::MAX);
        if size_bytes > MAX_BACKING_BYTES {
            return Err(io::Error::other(format!("it is larger than {MAX_BACKING_BYTES} bytes")));
        }
        Ok(Self(Region::of_descriptor(withhold(above_standard(file)?.into()), size_bytes)))
    }

    /// Something of your own kind, which travels as `data` and `descriptors`. A receiver opens it
    /// with the code that it has [registered](Self::register) for `kind`.
    pub fn custom(
        kind: &str,
        size_bytes: usize,
        data: &[u8],
        descriptors: impl IntoIterator<Item = OwnedFd>,
    ) -> Result<Self> {
        check_name("blob kind", kind)?;
        let descriptors: Vec<_> = (descriptors.into_iter())
            .map(|fd| above_standard(fd).map(withhold))
            .collect::<io::Result<_>>()
            .map_err(|error| unusable("a descriptor", error))?;
        for (what, amount, limit) in [
            ("bytes in a backing", size_bytes, MAX_BACKING_BYTES),
            ("bytes of data for a custom backing", data.len(), MAX_CUSTOM_DATA_BYTES),
            ("descriptors for a custom backing", descriptors.len(), MAX_CUSTOM_DESCRIPTORS),
        ] {
            Error::check_limit(what, amount, limit)?;
        }
        let outline = Outline {
            size_bytes,
            descriptors: descriptors.len(),
            kind: kind.into(),
            data: data.into(),
        };
        Ok(Self(Region::new(outline, descriptors)))
    }

    /// A blob of all of it. Do not write to it while someone may be reading.
    pub fn blob(&self) -> Blob {
        self.blob_from(Source::Backing(None))
    }

    /// As [`blob`](Self::blob), and calls `on_release` once that blob, its clones and its loans are
    /// all gone: the moment to give a buffer back to its device.
    ///
    /// Each process that hands it back makes a system call, so that the news comes at once.
    ///
    /// `on_release` runs on a thread that is kept for callbacks, where it may block and use nearwire. Dropping the
    /// process's last handle waits for it.
    pub fn watched_blob(&self, on_release: impl FnOnce(Release) + Send + Sync + 'static) -> Blob {
        self.blob_from(Source::Backing(Some((Box::new(on_release), Callbacks::get()))))
    }

    fn blob_from(&self, source: Source) -> Blob {
        Blob::new(Hold::new(self.0.clone(), source), 0..self.0.outline.size_bytes)
    }
}

fn unusable(what: &str, error: io::Error) -> Error {
    if is_out_of_descriptors(error.raw_os_error()) {
        Error::system("opening a blob's backing", error)
    } else {
        Error::Backing { what: what.into(), cause: error }
    }
}
