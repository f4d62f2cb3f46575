//! Declaring the types of payloads.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use bytemuck::CheckedBitPattern;
use nearwire::limits::{MAX_FIELD_DEPTH, MAX_FIELDS};
use nearwire::{Field, FieldKind, PayloadType};

use crate::argument::{Text, array, given, invalid, known, make};
use crate::status::{Outcome, free, guard, nw_status};

/// What a field holds, or each element of it if it is an array.
#[derive(Clone, Copy, Debug, CheckedBitPattern)]
#[repr(i32)]
pub enum nw_field_kind {
    /// An integer with no sign, a `char` or a `bool`.
    NW_FIELD_UNSIGNED = 0,
    NW_FIELD_SIGNED = 1,
    NW_FIELD_FLOAT = 2,
    NW_FIELD_STRUCT = 3,
}

/// One field of a struct. NW_FIELD and its kin fill it in.
#[repr(C)]
pub struct nw_field {
    pub name: Text<'static>,
    pub offset_bytes: usize,
    /// The size of the whole field.
    pub size_bytes: usize,
    /// For a number, or an array of them: the size of one.
    pub number_bytes: usize,
    /// For a struct, or an array of them: gives its description.
    pub nested: Option<extern "C" fn() -> *const nw_struct>,
    pub kind: MaybeUninit<nw_field_kind>,
    /// Not zero for an array.
    pub is_array: u32,
}

/// The description of a struct. NW_DESCRIBE fills it in.
#[repr(C)]
pub struct nw_struct {
    pub name: Text<'static>,
    pub size_bytes: usize,
    pub align_bytes: usize,
    pub fields: *const nw_field,
    pub field_count: usize,
}

impl nw_struct {
    /// `depth` is 1 for the type itself, and `seen` counts the fields of the whole type. Their limits also end the walk
    /// of a description that leads back to itself.
    ///
    /// # Safety
    ///
    /// The contract on buffers, here and in each nested description.
    unsafe fn read_fields(&self, depth: usize, seen: &mut usize) -> Outcome<Vec<Field>> {
        *seen = seen.saturating_add(self.field_count);
        if *seen > MAX_FIELDS {
            return Err(invalid("description", &format!("has more than {MAX_FIELDS} fields")));
        }
        if depth > MAX_FIELD_DEPTH && self.field_count > 0 {
            let problem = format!("has structs nested more than {MAX_FIELD_DEPTH} deep");
            return Err(invalid("description", &problem));
        }
        // SAFETY: the caller's promise.
        let fields = unsafe { array(self.fields, self.field_count, "fields") }?;
        // SAFETY: likewise.
        fields.iter().map(|field| unsafe { field.read(depth, seen) }).collect()
    }
}

impl nw_field {
    /// # Safety
    ///
    /// As for [`nw_struct::read_fields`].
    unsafe fn read(&self, depth: usize, seen: &mut usize) -> Outcome<Field> {
        let (name, offset_bytes) = (self.name.get("name")?, self.offset_bytes);
        let number =
            |kind| (Field::number(name, offset_bytes, kind, self.number_bytes), self.number_bytes);
        let (element, element_bytes) = match known(self.kind)? {
            nw_field_kind::NW_FIELD_UNSIGNED => number(FieldKind::Unsigned),
            nw_field_kind::NW_FIELD_SIGNED => number(FieldKind::Signed),
            nw_field_kind::NW_FIELD_FLOAT => number(FieldKind::Float),
            nw_field_kind::NW_FIELD_STRUCT => {
                // SAFETY: by the contract, a pointer that is not null is live and aligned.
                let nested = given(unsafe { given(self.nested, "nested")?().as_ref() }, "nested")?;
                // SAFETY: the caller's promise.
                let fields = unsafe { nested.read_fields(depth + 1, seen) }?;
                (Field::nested(name, offset_bytes, nested.size_bytes, fields), nested.size_bytes)
            }
        };
        let length = self.size_bytes.checked_div(element_bytes).unwrap_or(0);
        if length * element_bytes != self.size_bytes || (self.is_array == 0 && length != 1) {
            let problem = format!(
                "has the field {name:?} with {} bytes, and a type for it with {element_bytes}",
                self.size_bytes
            );
            return Err(invalid("description", &problem));
        }
        Ok(if self.is_array == 0 { element } else { element.array(length) })
    }
}

/// Copies bytes into the caller's value, if the type that it wants accepts the one that was declared for them.
///
/// # Safety
///
/// The contract on buffers.
pub(crate) unsafe fn copy_value(
    (bytes, declared): (&[u8], Option<&PayloadType>),
    wanted: Option<&PayloadType>,
    value: *mut c_void,
    value_bytes: usize,
) -> Outcome {
    let wanted = given(wanted, "payload_type")?;
    if value_bytes != wanted.size_bytes() {
        return Err(invalid("value_bytes", &format!("is not the size of {wanted}")));
    }
    wanted.check(declared, bytes.len())?;
    if value_bytes > 0 {
        let place = given(NonNull::new(value.cast::<u8>()), "value")?;
        // SAFETY: by the contract the buffer has its stated size, and is the caller's own.
        unsafe {
            place.as_ptr().copy_from_nonoverlapping(bytes[..value_bytes].as_ptr(), value_bytes)
        };
    }
    Ok(())
}

/// Declares a payload type, by a name of up to 128 bytes that senders and receivers agree on. It
/// lists no fields, so change the name when they change. The caller frees `payload_type`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_payload_type_new(
    name: Text<'_>,
    size_bytes: usize,
    align_bytes: usize,
    payload_type: Option<&mut *mut PayloadType>,
) -> nw_status {
    guard(|| {
        make(payload_type, "payload_type", || {
            Ok(PayloadType::new(name.get("name")?, size_bytes, align_bytes)?)
        })
    })
}

/// Declares a payload type with its fields, from what NW_DESCRIBE has defined. A receiver whose
/// fields differ is refused, and one whose fields are the first of the sender's is served. The
/// caller frees `payload_type`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_payload_type_with_fields(
    description: Option<&nw_struct>,
    payload_type: Option<&mut *mut PayloadType>,
) -> nw_status {
    guard(|| {
        make(payload_type, "payload_type", || {
            let description = given(description, "description")?;
            // SAFETY: the contract on buffers.
            let fields = unsafe { description.read_fields(1, &mut 0) }?;
            let nw_struct { name, size_bytes, align_bytes, .. } = *description;
            Ok(PayloadType::with_fields(name.get("name")?, size_bytes, align_bytes, fields)?)
        })
    })
}

/// Declares a type of another system, whose payloads have any size. `encoding`, such as "protobuf",
/// says how to understand the `schema` of up to 256 KiB. The caller frees `payload_type`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_payload_type_with_schema(
    name: Text<'_>,
    encoding: Text<'_>,
    schema: *const c_void,
    schema_bytes: usize,
    payload_type: Option<&mut *mut PayloadType>,
) -> nw_status {
    guard(|| {
        make(payload_type, "payload_type", || {
            // SAFETY: the contract on buffers.
            let schema = unsafe { array(schema.cast(), schema_bytes, "schema") }?;
            Ok(PayloadType::with_schema(name.get("name")?, encoding.get("encoding")?, schema)?)
        })
    })
}

/// Frees a payload type.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_payload_type_free(payload_type: Option<Box<PayloadType>>) -> nw_status {
    free(payload_type)
}
