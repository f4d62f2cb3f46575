//! Blobs of files and descriptors.

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;

use nearwire::{Backing, Blob, Release};

use crate::argument::{Text, given, invalid, make};
use crate::blob::make_blob;
use crate::status::{Failure, free, guard, nw_status};

/// Says that no one holds a blob any more. If `is_tainted`, track of it was lost and someone may be
/// reading it still. It runs on a thread that the library keeps for callbacks, where it may block and
/// call the library. Freeing the process's last handle waits for it.
pub type nw_release_fn = Option<unsafe extern "C" fn(data: *mut c_void, is_tainted: bool)>;

/// Opens a file, at its present size, to make blobs of. The caller frees `backing`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_backing_file(path: Text<'_>, backing: Option<&mut *mut Backing>) -> nw_status {
    guard(|| make(backing, "backing", || Ok(Backing::file(given(path.path(), "path")?)?)))
}

/// As `nw_backing_file`, for a memfd, POSIX shared memory, a dma-buf or a file. It makes its own copy
/// of the descriptor. Receivers read a memfd with no copy if it is sealed with `F_SEAL_SHRINK`, and
/// with `F_SEAL_WRITE` or `F_SEAL_FUTURE_WRITE`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_backing_descriptor(
    descriptor: c_int,
    backing: Option<&mut *mut Backing>,
) -> nw_status {
    guard(|| {
        make(backing, "backing", || {
            if descriptor < 0 {
                return Err(invalid("descriptor", "is negative"));
            }
            // SAFETY: it is not -1, and is only duplicated, which fails if it is not open.
            let copy = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
            let unusable = |error| {
                Failure::new(
                    nw_status::NW_SYSTEM,
                    format_args!("cannot copy descriptor {descriptor}: {error}"),
                )
            };
            Ok(Backing::descriptor(copy.map_err(unusable)?)?)
        })
    })
}

/// Makes a blob of the whole backing, which the caller frees. Unless `on_release` is null, it is
/// called once when that blob is gone from every process.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_backing_blob(
    backing: Option<&Backing>,
    on_release: nw_release_fn,
    data: *mut c_void,
    blob: Option<&mut *mut Blob>,
) -> nw_status {
    guard(|| {
        let (backing, data) = (given(backing, "backing")?, data.expose_provenance());
        let Some(callback) = on_release else {
            return make_blob(blob, "blob", || Ok(backing.blob()));
        };
        // SAFETY: the caller gave the two together, for any thread.
        let call = move |release| unsafe {
            callback(std::ptr::with_exposed_provenance_mut(data), release == Release::Tainted)
        };
        make_blob(blob, "blob", || Ok(backing.watched_blob(call)))
    })
}

/// Frees a backing. Its blobs stay.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_backing_free(backing: Option<Box<Backing>>) -> nw_status {
    free(backing)
}
