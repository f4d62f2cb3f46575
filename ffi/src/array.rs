//! Arrays: blobs with a shape and an element type.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use bytemuck::CheckedBitPattern;
use nearwire::{
    Array, ArrayMut, Blob, ElementKind, ElementType, Field, FieldKind, PayloadType, Pool,
};

use self::nw_number::*;
use crate::argument::{self, Text, given, invalid, known};
use crate::blob::make_blob;
use crate::spare::{Spares, unwrap, wrap};
use crate::status::{Outcome, guard, nw_status};

thread_local! {
    static DRAFTS: Spares<ArrayMut> = const { Spares::new() };
    static HOLDERS: Spares<Holder> = const { Spares::new() };
}

/// The numbers that an array can hold, by NumPy's names, in this host's byte order.
#[derive(Clone, Copy, Debug, PartialEq, CheckedBitPattern)]
#[repr(i32)]
pub enum nw_number {
    /// Any other type, such as a struct.
    NW_NUMBER_NONE = 0,
    /// One byte, which is zero for false.
    NW_NUMBER_BOOL = 1,
    NW_NUMBER_UINT8 = 2,
    NW_NUMBER_UINT16 = 3,
    NW_NUMBER_UINT32 = 4,
    NW_NUMBER_UINT64 = 5,
    NW_NUMBER_INT8 = 6,
    NW_NUMBER_INT16 = 7,
    NW_NUMBER_INT32 = 8,
    NW_NUMBER_INT64 = 9,
    NW_NUMBER_FLOAT16 = 10,
    NW_NUMBER_FLOAT32 = 11,
    NW_NUMBER_FLOAT64 = 12,
    /// Two floats: the real part, and then the imaginary one.
    NW_NUMBER_COMPLEX64 = 13,
    /// Two doubles.
    NW_NUMBER_COMPLEX128 = 14,
}

/// Each number, with its kind and its size in bytes.
const NUMBERS: [(nw_number, ElementKind, usize); 14] = [
    (NW_NUMBER_BOOL, ElementKind::Bool, 1),
    (NW_NUMBER_UINT8, ElementKind::Unsigned, 1),
    (NW_NUMBER_UINT16, ElementKind::Unsigned, 2),
    (NW_NUMBER_UINT32, ElementKind::Unsigned, 4),
    (NW_NUMBER_UINT64, ElementKind::Unsigned, 8),
    (NW_NUMBER_INT8, ElementKind::Signed, 1),
    (NW_NUMBER_INT16, ElementKind::Signed, 2),
    (NW_NUMBER_INT32, ElementKind::Signed, 4),
    (NW_NUMBER_INT64, ElementKind::Signed, 8),
    (NW_NUMBER_FLOAT16, ElementKind::Float, 2),
    (NW_NUMBER_FLOAT32, ElementKind::Float, 4),
    (NW_NUMBER_FLOAT64, ElementKind::Float, 8),
    (NW_NUMBER_COMPLEX64, ElementKind::Complex, 8),
    (NW_NUMBER_COMPLEX128, ElementKind::Complex, 16),
];

impl nw_number {
    fn of(element_type: &ElementType) -> Self {
        let wanted = (element_type.kind(), element_type.size_bytes());
        match NUMBERS.iter().find(|&&(_, kind, size_bytes)| (kind, size_bytes) == wanted) {
            Some(&(number, ..)) if !element_type.is_swapped() => number,
            _ => NW_NUMBER_NONE,
        }
    }

    fn element_type(self) -> Option<ElementType> {
        let &(_, kind, size_bytes) = NUMBERS.iter().find(|entry| entry.0 == self)?;
        ElementType::number(kind, size_bytes)
    }
}

/// The alignment of the C type by which a program would read such elements.
fn align_bytes(element_type: &ElementType) -> usize {
    let size_bytes = element_type.size_bytes();
    match element_type.kind() {
        ElementKind::Bytes | ElementKind::Opaque => 1,
        ElementKind::Text => size_of::<u32>(),
        ElementKind::Complex => size_bytes / 2,
        ElementKind::Struct => struct_align_bytes(element_type.fields(), size_bytes),
        _ => size_bytes,
    }
}

/// The largest alignment of a struct's fields, or 1 if their offsets or its size show that it is packed.
fn struct_align_bytes(fields: &[Field], size_bytes: usize) -> usize {
    let mut largest = 1;
    for field in fields {
        let own = match field.kind() {
            FieldKind::Struct => struct_align_bytes(field.fields(), field.element_bytes()),
            _ => field.element_bytes(),
        };
        if !field.offset_bytes().is_multiple_of(own) || !size_bytes.is_multiple_of(own) {
            return 1;
        }
        largest = largest.max(own);
    }
    largest
}

/// The type of an array's elements, from nw_numbers, nw_structs, nw_dtype or nw_any_elements. At
/// most one field is set.
#[repr(C)]
pub struct nw_elements<'a> {
    pub number: MaybeUninit<nw_number>,
    /// A struct. NumPy sees the names and offsets of its fields.
    pub payload_type: Option<&'a PayloadType>,
    /// Any type as a .npy header spells it, with the quotes: "'<M8[ns]'".
    pub dtype: Text<'a>,
}

impl nw_elements<'_> {
    /// Gives nothing if no field is set.
    fn get(&self) -> Outcome<Option<ElementType>> {
        match (known(self.number)?, self.payload_type, self.dtype.optional("dtype")?) {
            (number, None, None) => Ok(number.element_type()),
            (NW_NUMBER_NONE, Some(declared), None) => Ok(Some(ElementType::of_struct(declared)?)),
            (NW_NUMBER_NONE, None, Some(dtype)) => Ok(Some(ElementType::from_numpy(dtype)?)),
            _ => Err(invalid("type", "sets more than one field")),
        }
    }
}

/// Allocates an array to write, as `nw_pool_allocate` does a blob. `shape` has the length of each
/// dimension, of which the last varies fastest. `elements` is lent until the caller freezes or frees
/// `array`. Their size goes to `size_bytes`, which may be null.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_pool_array(
    pool: Option<&Pool>,
    r#type: nw_elements<'_>,
    shape: *const usize,
    dimensions: usize,
    array: Option<&mut *mut ArrayMut>,
    elements: Option<&mut *mut c_void>,
    size_bytes: Option<&mut usize>,
) -> nw_status {
    guard(|| {
        let (array, elements) = (given(array, "array")?, given(elements, "elements")?);
        let element_type = r#type.get()?.ok_or_else(|| invalid("type", "sets no field"))?;
        // SAFETY: the contract on buffers.
        let shape = unsafe { argument::array(shape, dimensions, "shape") }?;
        let mut draft = given(pool, "pool")?.allocate_array(&element_type, shape)?;
        if let Some(size_bytes) = size_bytes {
            *size_bytes = draft.len();
        }
        *elements = draft.as_mut_ptr().cast();
        *array = wrap(&DRAFTS, draft);
        Ok(())
    })
}

/// Makes `written` a read-only blob, which the caller frees. If it succeeds, `written` is gone.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_array_mut_freeze(
    written: *mut ArrayMut,
    blob: Option<&mut *mut Blob>,
) -> nw_status {
    guard(|| {
        make_blob(blob, "blob", || {
            if written.is_null() {
                return Err(invalid("written", "is null"));
            }
            // SAFETY: by the contract it is a live box, which the caller now gives up.
            Ok(unwrap(&DRAFTS, unsafe { Box::from_raw(written) }).freeze().into())
        })
    })
}

/// Frees an array that was not frozen.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_array_mut_free(array: Option<Box<ArrayMut>>) -> nw_status {
    guard(|| {
        drop(array.map(|array| unwrap(&DRAFTS, array)));
        Ok(())
    })
}

/// A view of an array, which keeps its blob alive.
#[repr(C)]
pub struct nw_array {
    /// In C order. Never write to them.
    pub elements: *const c_void,
    pub element_count: usize,
    /// The size of one element.
    pub element_bytes: usize,
    /// The length of each dimension. With no dimensions there is one element.
    pub shape: *const usize,
    pub dimensions: usize,
    pub number: nw_number,
    /// The library's own.
    pub internal: *mut c_void,
}

struct Holder {
    view: nw_array,
    array: Array,
    /// Made on request, so that a view costs no allocation.
    dtype: OnceLock<CString>,
}

/// Says whether a blob starts as an array does. It reads only the first bytes.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_blob_is_array(blob: Option<&Blob>, is_array: Option<&mut bool>) -> nw_status {
    guard(|| {
        *given(is_array, "is_array")? = given(blob, "blob")?.is_array();
        Ok(())
    })
}

/// Reads a blob as an array. Elements of another `type` give `NW_WRONG_TYPE`, and a blob that is no
/// array gives `NW_INVALID`. The caller frees `array`, which may outlive `blob` and its message.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_blob_array(
    blob: Option<&Blob>,
    r#type: nw_elements<'_>,
    array: Option<&mut *const nw_array>,
) -> nw_status {
    guard(|| {
        let (place, array) = (given(array, "array")?, given(blob, "blob")?.array()?);
        let element_type = array.element_type();
        if let Some(wanted) = r#type.get()? {
            wanted.check(element_type)?;
        }
        let number = nw_number::of(element_type);
        let align_bytes = match r#type.payload_type {
            Some(declared) => declared.align_bytes(),
            None => align_bytes(element_type),
        };
        let elements = array.bytes()?.as_ptr();
        if !elements.addr().is_multiple_of(align_bytes) {
            let problem = format!("has elements that are not aligned to {align_bytes}");
            return Err(invalid("blob", &problem));
        }
        let view = nw_array {
            elements: elements.cast(),
            element_count: array.shape().iter().product(),
            element_bytes: element_type.size_bytes(),
            shape: null(),
            dimensions: array.shape().len(),
            number,
            internal: null_mut(),
        };
        let holder = wrap(&HOLDERS, Holder { view, array, dtype: OnceLock::new() });
        // SAFETY: the box is new. A short shape lies within it, so only now has its place.
        let (view, shape) = unsafe { (&mut (*holder).view, (*holder).array.shape()) };
        (view.shape, view.internal) = (shape.as_ptr(), holder.cast());
        *place = view;
        Ok(())
    })
}

/// Lends the type of an array's elements as nw_dtype takes it, for as long as the view.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_array_dtype(
    array: Option<&nw_array>,
    dtype: Option<&mut *const c_char>,
) -> nw_status {
    guard(|| {
        // SAFETY: by the contract the view is live, so `nw_blob_array` made its box.
        let holder = unsafe { &*given(array, "array")?.internal.cast::<Holder>() };
        let terminate =
            || CString::new(holder.array.element_type().numpy()).expect("it has no NUL");
        *given(dtype, "dtype")? = holder.dtype.get_or_init(terminate).as_ptr();
        Ok(())
    })
}

/// Frees the view of an array.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_array_free(array: *const nw_array) -> nw_status {
    guard(|| {
        // SAFETY: by the contract the view is live, so `nw_blob_array` made its box, which the caller gives up.
        let holder = unsafe { array.as_ref().map(|view| Box::from_raw(view.internal.cast())) };
        drop(holder.map(|holder| unwrap(&HOLDERS, holder)));
        Ok(())
    })
}
