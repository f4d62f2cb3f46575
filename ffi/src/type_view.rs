//! What a declared type says, for C to read.

use std::ffi::{c_char, c_void};
use std::ptr::null;

use nearwire::{Field, FieldKind, PayloadType};

use crate::argument::given;
use crate::kept::Kept;
use crate::payload_type::nw_field_kind;
use crate::status::{free, guard, nw_status};

/// One field of a struct, in a `nw_type_view`.
#[repr(C)]
pub struct nw_field_view {
    pub name: *const c_char,
    /// From the start of the struct that has the field.
    pub offset_bytes: usize,
    /// The size of the field, or of one element if it is an array.
    pub element_bytes: usize,
    /// Zero unless it is an array.
    pub array_length: usize,
    /// Those of a nested struct.
    pub fields: *const nw_field_view,
    pub field_count: usize,
    pub kind: nw_field_kind,
}

/// A view of a declared type. A field that does not apply is zero.
#[repr(C)]
pub struct nw_type_view {
    pub name: *const c_char,
    pub size_bytes: usize,
    pub align_bytes: usize,
    /// In the order of their offsets.
    pub fields: *const nw_field_view,
    pub field_count: usize,
    /// Not null if the type has a foreign schema.
    pub encoding: *const c_char,
    pub schema: *const c_void,
    pub schema_bytes: usize,
    /// The same for equal types, so it can be the key of what a program has made of one.
    pub fingerprint: u64,
    /// The library's own.
    pub internal: *mut c_void,
}

struct Holder {
    view: nw_type_view,
    /// It keeps the schema alive.
    _payload_type: PayloadType,
    _kept: Kept,
}

impl Kept {
    fn fields(&mut self, fields: &[Field]) -> *const nw_field_view {
        if fields.is_empty() {
            return null();
        }
        let view = |field: &Field| nw_field_view {
            name: self.text(field.name()),
            offset_bytes: field.offset_bytes(),
            element_bytes: field.element_bytes(),
            array_length: field.array_length().unwrap_or(0),
            fields: self.fields(field.fields()),
            field_count: field.fields().len(),
            kind: match field.kind() {
                FieldKind::Unsigned => nw_field_kind::NW_FIELD_UNSIGNED,
                FieldKind::Signed => nw_field_kind::NW_FIELD_SIGNED,
                FieldKind::Float => nw_field_kind::NW_FIELD_FLOAT,
                FieldKind::Struct => nw_field_kind::NW_FIELD_STRUCT,
                other => unreachable!("C has no name for {other:?}"),
            },
        };
        let list = fields.iter().map(view).collect();
        self.list(list)
    }
}

/// Gives all that a type says, such as one from `nw_message_type`. The caller frees `view`, which
/// may outlive the type.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_payload_type_view(
    payload_type: Option<&PayloadType>,
    view: Option<&mut *const nw_type_view>,
) -> nw_status {
    guard(|| {
        let (declared, place) =
            (given(payload_type, "payload_type")?.clone(), given(view, "view")?);
        let (mut kept, schema) = (Kept::default(), declared.schema());
        let view = nw_type_view {
            name: kept.text(declared.name()),
            size_bytes: declared.size_bytes(),
            align_bytes: declared.align_bytes(),
            fields: kept.fields(declared.fields()),
            field_count: declared.fields().len(),
            encoding: schema.map_or(null(), |schema| kept.text(schema.encoding())),
            schema: schema.map_or(null(), |schema| schema.bytes().as_ptr().cast()),
            schema_bytes: schema.map_or(0, |schema| schema.bytes().len()),
            fingerprint: declared.fingerprint(),
            internal: std::ptr::null_mut(),
        };
        let holder = Holder { view, _payload_type: declared, _kept: kept };
        let holder = Box::into_raw(Box::new(holder));
        // SAFETY: the box is new.
        let view = unsafe { &mut (*holder).view };
        view.internal = holder.cast();
        *place = view;
        Ok(())
    })
}

/// Frees the view of a type, with all that it points to.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_type_view_free(view: *const nw_type_view) -> nw_status {
    // SAFETY: by the contract the view is live, so `nw_payload_type_view` made its box, which the caller gives up.
    free(unsafe { view.as_ref().map(|view| Box::from_raw(view.internal.cast::<Holder>())) })
}
