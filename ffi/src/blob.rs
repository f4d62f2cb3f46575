//! Pools and blobs.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

use nearwire::{Blob, BlobMut, Pool};

use crate::argument::{self, Builder, given, invalid, make};
use crate::numa::{nw_placement, only_node, placement};
use crate::outgoing::{nw_when_full, when_full};
use crate::send::outbox;
use crate::spare::{Spares, unwrap, wrap};
use crate::status::{Outcome, free, guard, nw_status};
use crate::worker::nw_worker;

thread_local! {
    static BLOBS: Spares<Blob> = const { Spares::new() };
    static DRAFTS: Spares<BlobMut> = const { Spares::new() };
}

/// As [`make`], with no allocation in the steady state.
#[inline]
pub(crate) fn make_blob(
    place: Option<&mut *mut Blob>,
    what: &str,
    blob: impl FnOnce() -> Outcome<Blob>,
) -> Outcome {
    let place = given(place, what)?;
    *place = wrap(&BLOBS, blob()?);
    Ok(())
}

/// Options of a pool.
#[repr(C)]
pub struct nw_pool_options {
    pub struct_size: usize,
    /// A power of two. The default, and the least, is 64.
    pub align_bytes: usize,
    pub placement: MaybeUninit<nw_placement>,
    pub node: u32,
    /// Not zero to use huge pages.
    pub huge_pages: u32,
    /// When the budget is used up. All but a wait without end fail with `NW_OVER_BUDGET`.
    pub when_full: MaybeUninit<nw_when_full>,
    pub timeout_ns: i64,
}

/// Opens a way to allocate blobs, whose waits `nw_worker_stop` ends. The caller frees `pool`.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_pool_open(
    worker: Option<&nw_worker>,
    options: *const nw_pool_options,
    pool: Option<&mut *mut Pool>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on options.
        let options = unsafe { argument::options(options) }?;
        make(pool, "pool", || {
            let pool = outbox(worker)?
                .pool()
                .with(options.align_bytes, Pool::align)
                .with(options.huge_pages != 0, Pool::huge_pages)
                .when_full(when_full(options.when_full, options.timeout_ns)?);
            Ok(placement(options.placement, options.node)?.into_iter().fold(pool, Pool::placement))
        })
    })
}

/// Frees a pool. Its blobs stay.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_pool_free(pool: Option<Box<Pool>>) -> nw_status {
    free(pool)
}

/// Allocates a blob to write, which holds leftovers. `bytes` is lent until the caller freezes or
/// frees `blob`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_pool_allocate(
    pool: Option<&Pool>,
    size_bytes: usize,
    blob: Option<&mut *mut BlobMut>,
    bytes: Option<&mut *mut c_void>,
) -> nw_status {
    guard(|| {
        let (blob, bytes) = (given(blob, "blob")?, given(bytes, "bytes")?);
        let mut draft = given(pool, "pool")?.allocate(size_bytes)?;
        *bytes = draft.as_mut_ptr().cast();
        *blob = wrap(&DRAFTS, draft);
        Ok(())
    })
}

/// Makes the first `size_bytes` of `written` a read-only blob, which the caller frees. If it succeeds,
/// `written` is gone.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_blob_mut_freeze(
    written: *mut BlobMut,
    size_bytes: usize,
    blob: Option<&mut *mut Blob>,
) -> nw_status {
    guard(|| {
        make_blob(blob, "blob", || {
            // SAFETY: by the contract, a handle that is not null is live.
            if size_bytes > given(unsafe { written.as_ref() }, "written")?.len() {
                return Err(invalid("size_bytes", "is more than was allocated"));
            }
            // SAFETY: it is a box, which the caller now gives up.
            let mut draft = unwrap(&DRAFTS, unsafe { Box::from_raw(written) });
            draft.truncate(size_bytes);
            Ok(draft.freeze())
        })
    })
}

/// Frees a blob that was not frozen.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_blob_mut_free(blob: Option<Box<BlobMut>>) -> nw_status {
    guard(|| {
        drop(blob.map(|blob| unwrap(&DRAFTS, blob)));
        Ok(())
    })
}

/// Lends a blob's bytes for as long as this handle. Never write to them.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_blob_bytes(
    blob: Option<&Blob>,
    bytes: Option<&mut *const c_void>,
    size_bytes: Option<&mut usize>,
) -> nw_status {
    guard(|| {
        let (start, size) = (given(bytes, "bytes")?, given(size_bytes, "size_bytes")?);
        let bytes = given(blob, "blob")?.bytes()?;
        (*start, *size) = (bytes.as_ptr().cast(), bytes.len());
        Ok(())
    })
}

/// Makes another handle to the same bytes, which the caller frees.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_blob_clone(blob: Option<&Blob>, clone: Option<&mut *mut Blob>) -> nw_status {
    guard(|| make_blob(clone, "clone", || given(blob.cloned(), "blob")))
}

/// As `nw_blob_clone`, for a part of the bytes.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_blob_slice(
    blob: Option<&Blob>,
    offset: usize,
    size_bytes: usize,
    slice: Option<&mut *mut Blob>,
) -> nw_status {
    guard(|| {
        make_blob(slice, "slice", || {
            Ok(given(blob, "blob")?.slice(offset..offset.saturating_add(size_bytes))?)
        })
    })
}

/// Lends the descriptor behind a blob, or gives -1 for a pooled one, and where in that the blob lies.
/// It maps and copies nothing.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_blob_descriptor(
    blob: Option<&Blob>,
    descriptor: Option<&mut c_int>,
    offset: Option<&mut usize>,
    size_bytes: Option<&mut usize>,
) -> nw_status {
    guard(|| {
        let (blob, descriptor) = (given(blob, "blob")?, given(descriptor, "descriptor")?);
        let (offset, size) = (given(offset, "offset")?, given(size_bytes, "size_bytes")?);
        (*descriptor, *offset, *size) =
            (blob.descriptor().map_or(-1, |fd| fd.as_raw_fd()), blob.offset(), blob.len());
        Ok(())
    })
}

/// Asks the kernel which node holds a blob's pages. It is -1 for several, or none.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_blob_node(blob: Option<&Blob>, node: Option<&mut i64>) -> nw_status {
    guard(|| {
        *given(node, "node")? = only_node(&given(blob, "blob")?.pages()?);
        Ok(())
    })
}

/// Frees a handle. The memory goes back with the last one in any process.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_blob_free(blob: Option<Box<Blob>>) -> nw_status {
    guard(|| {
        drop(blob.map(|blob| unwrap(&BLOBS, blob)));
        Ok(())
    })
}
