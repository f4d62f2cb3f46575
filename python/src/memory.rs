//! A blob's memory as Python's buffers see it: writable until it is sent, and in place for as long as its object lives.
//!
//! Each array and memoryview keeps that object alive, and nothing can release the memory sooner. So Python never reads
//! memory that has been reused.

use std::ffi::c_int;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nearwire::BlobMut;
use nearwire_shm::fork::Origin;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::errors::OrRaise;
use crate::forks::ExposedRange;

/// Its lock is taken only under the GIL, which is not let go meanwhile.
pub(crate) struct Memory {
    state: Mutex<State>,
    /// How many bytes at the blob's start Python does not see: an array's header.
    hidden_bytes: usize,
    size_bytes: usize,
    origin: Origin,
}

struct State {
    /// The address that Python has been given. It comes first, so that its range is dropped before the blob is.
    exposed: Option<(usize, ExposedRange)>,
    writable: Option<BlobMut>,
    /// Set instead of `writable`.
    frozen: Option<nearwire::Blob>,
    /// The buffers through which Python can write just now.
    writable_buffers: usize,
}

impl Memory {
    pub fn writable(blob: BlobMut, hidden_bytes: usize) -> Self {
        let size_bytes = blob.len() - hidden_bytes;
        Self::new(Some(blob), None, hidden_bytes, size_bytes)
    }

    pub fn frozen(blob: nearwire::Blob, hidden_bytes: usize, size_bytes: usize) -> Self {
        assert!(hidden_bytes + size_bytes <= blob.len());
        Self::new(None, Some(blob), hidden_bytes, size_bytes)
    }

    fn new(
        writable: Option<BlobMut>,
        frozen: Option<nearwire::Blob>,
        hidden_bytes: usize,
        size_bytes: usize,
    ) -> Self {
        let state = Mutex::new(State { exposed: None, writable, frozen, writable_buffers: 0 });
        Self { state, hidden_bytes, size_bytes, origin: Origin::here() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn hidden_bytes(&self) -> usize {
        self.hidden_bytes
    }

    pub fn is_writable(&self) -> bool {
        self.state().writable.is_some()
    }

    /// The blob, unless it is still being written.
    pub fn if_frozen(&self) -> Option<nearwire::Blob> {
        self.state().frozen.clone()
    }

    /// Makes the memory read-only, and gives the blob to send. Gives nothing if a copy must be sent instead: because a
    /// buffer could still change what the receivers read, or because the blob is the parent's.
    pub fn freeze(&self) -> Option<nearwire::Blob> {
        let mut state = self.state();
        if self.origin.is_inherited() || state.writable_buffers > 0 {
            return None;
        }
        if let Some(blob) = state.writable.take() {
            state.frozen = Some(blob.freeze());
        }
        state.frozen.clone()
    }

    /// The address of the first byte that Python sees.
    fn address(&self) -> nearwire::Result<usize> {
        let state = &mut *self.state();
        if let Some((address, _)) = state.exposed {
            return Ok(address);
        }
        let start = match (&mut state.writable, &state.frozen) {
            _ if self.origin.is_inherited() => return Err(nearwire::Error::Forked),
            (Some(blob), _) => blob.as_mut_ptr().expose_provenance(),
            (_, Some(blob)) => blob.bytes()?.as_ptr().expose_provenance(),
            (None, None) => unreachable!("a blob is writable or frozen"),
        };
        let address = start + self.hidden_bytes;
        // SAFETY: the range lies in the blob, which does not move when it is frozen, and is dropped after `exposed`.
        let range = unsafe {
            ExposedRange::new(address..address + self.size_bytes, state.writable.is_some())
        };
        state.exposed = Some((address, range));
        Ok(address)
    }

    /// Serves `__getbuffer__`.
    ///
    /// # Safety
    ///
    /// `buffer` is what Python passed to that, and `owner` is the object that has this memory.
    pub unsafe fn get_buffer(
        &self,
        owner: &Bound<'_, PyAny>,
        buffer: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let start = ptr::with_exposed_provenance_mut(self.address().or_raise(owner.py())?);
        let is_writable = self.is_writable();
        let (size_bytes, is_read_only) =
            (self.size_bytes as ffi::Py_ssize_t, c_int::from(!is_writable));
        // SAFETY: the buffer takes a reference to the owner, which keeps the memory in place.
        if unsafe {
            ffi::PyBuffer_FillInfo(buffer, owner.as_ptr(), start, size_bytes, is_read_only, flags)
        } != 0
        {
            return Err(PyErr::fetch(owner.py()));
        }
        self.state().writable_buffers += usize::from(is_writable);
        Ok(())
    }

    /// Serves `__releasebuffer__`. Memory is not frozen while it has a writable buffer, so its buffers are all alike.
    pub fn release_buffer(&self) {
        let mut state = self.state();
        state.writable_buffers -= usize::from(state.writable.is_some());
    }
}
