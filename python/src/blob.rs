//! The Python objects that own a blob's memory.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::PathBuf;

use nearwire::{Array, ArrayMut, Backing, numa};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::arguments::amount;
use crate::errors::{OrRaise, failure};
use crate::memory::Memory;
use crate::package::{BLOB_AS_ARRAY, PAGES, VIEW_ARRAY};
use crate::python_code::interned;

/// Memory that messages pass by handle, with no copy.
///
/// It is a buffer: read it with `memoryview`, `bytes` or `numpy.frombuffer`. One from `Pool.allocate` can be written
/// until it is sent. The memory stays valid for as long as the blob or any view of it is held.
#[pyclass(frozen, module = "nearwire")]
pub(crate) struct Blob(pub Memory);

impl Blob {
    pub fn of(blob: nearwire::Blob) -> Self {
        let size_bytes = blob.len();
        Self(Memory::frozen(blob, 0, size_bytes))
    }

    fn of_backing(py: Python<'_>, backing: nearwire::Result<Backing>) -> PyResult<Self> {
        Ok(Self::of(backing.or_raise(py)?.blob()))
    }

    fn frozen(&self, py: Python<'_>) -> PyResult<nearwire::Blob> {
        let problem = "cannot use a blob: it is still writable, so send it or freeze() it first";
        self.0.if_frozen().ok_or_else(|| failure(py, "blob", problem))
    }
}

#[pymethods]
impl Blob {
    /// A blob of a whole file. Receivers read a copy, since the file could change under them.
    #[staticmethod]
    fn from_file(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        Self::of_backing(py, py.detach(|| Backing::file(path)))
    }

    /// A blob of POSIX shared memory, such as that of `multiprocessing.shared_memory`. Receivers read a copy.
    #[staticmethod]
    fn from_shared_memory(py: Python<'_>, name: &str) -> PyResult<Self> {
        Self::of_backing(py, Backing::posix(name))
    }

    /// A blob of a file descriptor, which stays the caller's. Receivers read a sealed memfd or a dma-buf in place.
    #[staticmethod]
    fn from_descriptor(py: Python<'_>, descriptor: c_int) -> PyResult<Self> {
        // SAFETY: the call takes any number. The lowest copy that it may make lies above the standard streams.
        let copy = unsafe { nix::libc::fcntl(descriptor, nix::libc::F_DUPFD_CLOEXEC, 3) };
        if copy < 0 {
            return Err(std::io::Error::last_os_error().into());
        }
        // SAFETY: the copy is open, and no one else knows of it.
        Self::of_backing(py, Backing::descriptor(unsafe { OwnedFd::from_raw_fd(copy) }))
    }

    /// Whether the blob can still be written.
    #[getter]
    fn is_writable(&self) -> bool {
        self.0.is_writable()
    }

    /// Makes the blob read-only, as sending does. It fails while a writable view of the blob is held.
    fn freeze(&self, py: Python<'_>) -> PyResult<()> {
        let problem =
            "cannot freeze a blob while a writable view of it is held: release that first";
        self.0.freeze().map(drop).ok_or_else(|| failure(py, "blob", problem))
    }

    /// The bytes from `start` up to `stop` as a blob, with no copy.
    #[pyo3(signature = (start=0, stop=None))]
    fn slice(&self, py: Python<'_>, start: i64, stop: Option<i64>) -> PyResult<Self> {
        let stop = stop.map_or(Ok(self.0.size_bytes()), |stop| amount(py, "stop", stop))?;
        self.frozen(py)?.slice(amount(py, "start", start)?..stop).map(Self::of).or_raise(py)
    }

    /// The read-only NumPy array that the blob holds. It fails if the blob is not laid out as a .npy file.
    fn array<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        view_array(py, &self.frozen(py)?)
    }

    /// The descriptor of the blob's backing, to import into a device. It is open for as long as the blob is held.
    fn fileno(&self, py: Python<'_>) -> PyResult<c_int> {
        let descriptor = self.frozen(py)?.descriptor().map(|descriptor| descriptor.as_raw_fd());
        descriptor.ok_or_else(|| failure(py, "blob", "cannot use a blob: it has no descriptor"))
    }

    /// Where the blob starts in the file of `fileno()`.
    #[getter]
    fn offset(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.frozen(py)?.offset())
    }

    /// Asks the kernel on which NUMA nodes the blob's segment lies.
    fn pages<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let blob = self.frozen(py)?;
        pages_to_python(py, &py.detach(|| blob.pages()).or_raise(py)?)
    }

    fn __len__(&self) -> usize {
        self.0.size_bytes()
    }

    fn __repr__(&self) -> String {
        let access = if self.0.is_writable() { "writable" } else { "read-only" };
        format!("<nearwire.Blob of {} bytes, {access}>", self.0.size_bytes())
    }

    /// Exports the bytes by DLPack. That needs NumPy.
    #[pyo3(signature = (**options))]
    fn __dlpack__<'py>(
        this: &Bound<'py, Self>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        BLOB_AS_ARRAY.call(this.py(), (this,))?.call_method("__dlpack__", (), options)
    }

    /// DLPack's numbers for the CPU.
    fn __dlpack_device__(&self) -> (u32, u32) {
        (1, 0)
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        buffer: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        // SAFETY: the arguments are Python's.
        unsafe { this.get().0.get_buffer(this.as_any(), buffer, flags) }
    }

    unsafe fn __releasebuffer__(&self, _buffer: *mut ffi::Py_buffer) {
        self.0.release_buffer();
    }
}

/// The elements of an array in a blob, without their header. It is the base of each NumPy array in shared memory.
#[pyclass(frozen, module = "nearwire._native")]
pub(crate) struct Elements {
    pub memory: Memory,
    /// The element type, as a .npy header spells it.
    #[pyo3(get)]
    pub descr: Py<PyString>,
    /// The length of each dimension.
    #[pyo3(get)]
    pub shape: Py<PyTuple>,
}

impl Elements {
    pub fn writable(py: Python<'_>, array: ArrayMut) -> PyResult<Self> {
        let descr = PyString::new(py, array.element_type().numpy()).unbind();
        let shape = PyTuple::new(py, array.shape())?.unbind();
        let (blob, header_bytes) = array.into_blob();
        Ok(Self { memory: Memory::writable(blob, header_bytes), descr, shape })
    }

    fn frozen(py: Python<'_>, array: &Array) -> PyResult<Self> {
        let descr = PyString::new(py, array.element_type().numpy()).unbind();
        let shape = PyTuple::new(py, array.shape())?.unbind();
        let size_bytes = array.bytes().or_raise(py)?.len();
        let memory = Memory::frozen(array.blob().clone(), array.header_bytes(), size_bytes);
        Ok(Self { memory, descr, shape })
    }
}

#[pymethods]
impl Elements {
    /// Whether the elements can still be written.
    #[getter]
    fn is_writable(&self) -> bool {
        self.memory.is_writable()
    }

    /// Makes the elements read-only, and gives their blob: with or without its header. Gives None if a copy must be
    /// sent instead.
    fn freeze(&self, py: Python<'_>, with_header: bool) -> PyResult<Option<Blob>> {
        let Some(blob) = self.memory.freeze() else {
            return Ok(None);
        };
        let start = if with_header { 0 } else { self.memory.hidden_bytes() };
        let end = self.memory.hidden_bytes() + self.memory.size_bytes();
        blob.slice(start..end).map(|part| Some(Blob::of(part))).or_raise(py)
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        buffer: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        // SAFETY: the arguments are Python's.
        unsafe { this.get().memory.get_buffer(this.as_any(), buffer, flags) }
    }

    unsafe fn __releasebuffer__(&self, _buffer: *mut ffi::Py_buffer) {
        self.memory.release_buffer();
    }
}

/// The read-only NumPy array in a blob.
pub(crate) fn view_array<'py>(
    py: Python<'py>,
    blob: &nearwire::Blob,
) -> PyResult<Bound<'py, PyAny>> {
    VIEW_ARRAY.call(py, (Elements::frozen(py, &blob.array().or_raise(py)?)?,))
}

/// How many references there are to the base of an array, the array's own among them. Python's own count would depend
/// on its version.
#[pyfunction]
pub(crate) fn count_base_references(array: &Bound<'_, PyAny>) -> PyResult<isize> {
    let base = array.getattr(interned!(array.py(), "base"))?;
    // SAFETY: `base` is a live object.
    Ok(unsafe { ffi::Py_REFCNT(base.as_ptr()) } - 1)
}

/// A `nearwire.Pages`.
pub(crate) fn pages_to_python<'py>(
    py: Python<'py>,
    pages: &numa::Pages,
) -> PyResult<Bound<'py, PyAny>> {
    let bytes_by_node: std::collections::BTreeMap<_, _> = pages.nodes().collect();
    PAGES.call(py, (bytes_by_node, pages.huge_bytes()))
}
