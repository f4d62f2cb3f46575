//! The fields of a struct.

use std::borrow::Cow;

use foldhash::HashSet;

use super::Typed;
use super::description::{Fingerprint, is_name};
use crate::Result;
use crate::limits::{MAX_FIELD_DEPTH, MAX_FIELDS};
use crate::types::address::invalid;

/// One field of a struct: a number, a nested struct, or an array of either.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    name: Cow<'static, str>,
    offset_bytes: usize,
    kind: FieldKind,
    element_bytes: usize,
    array_length: Option<usize>,
    fields: Cow<'static, [Field]>,
}

/// What a field holds, or each element of it if it is an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FieldKind {
    /// An integer of 1, 2, 4, 8 or 16 bytes with no sign.
    Unsigned = 0,
    /// An integer of those sizes, in two's complement.
    Signed = 1,
    /// An IEEE 754 number of 4 or 8 bytes.
    Float = 2,
    /// A struct with [fields](Field::fields) of its own.
    Struct = 3,
}

impl FieldKind {
    /// Indexed by the number that is sent.
    pub(super) const ALL: [Self; 4] = [Self::Unsigned, Self::Signed, Self::Float, Self::Struct];
}

impl Field {
    /// A field that has the Rust type `T`. The derive calls this.
    pub const fn of<T: FieldType>(name: &'static str, offset_bytes: usize) -> Self {
        let FieldShape { kind, element_bytes, array_length, fields } = T::SHAPE;
        let (name, fields) = (Cow::Borrowed(name), Cow::Borrowed(fields));
        Self { name, offset_bytes, kind, element_bytes, array_length, fields }
    }

    /// A number, for a type that is known only at run time.
    pub fn number(name: &str, offset_bytes: usize, kind: FieldKind, size_bytes: usize) -> Self {
        let (name, fields) = (Cow::Owned(name.into()), Cow::Borrowed(&[][..]));
        Self { name, offset_bytes, kind, element_bytes: size_bytes, array_length: None, fields }
    }

    /// A nested struct, for a type that is known only at run time. The offsets of its fields count from its own start.
    pub fn nested(
        name: &str,
        offset_bytes: usize,
        size_bytes: usize,
        fields: impl IntoIterator<Item = Self>,
    ) -> Self {
        let fields = arrange(fields);
        if fields.is_empty() {
            return Self::number(name, offset_bytes, FieldKind::Unsigned, 1).array(size_bytes);
        }
        let fields = Cow::Owned(fields);
        Self { fields, ..Self::number(name, offset_bytes, FieldKind::Struct, size_bytes) }
    }

    /// Makes the field an array. An array of arrays counts as one array of all their elements.
    #[must_use]
    pub fn array(self, length: usize) -> Self {
        Self { array_length: Some(self.count().saturating_mul(length)), ..self }
    }

    /// The field's name. In a tuple struct that is its number.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where the field starts in the struct that has it.
    pub fn offset_bytes(&self) -> usize {
        self.offset_bytes
    }

    /// What the field holds, or each of its elements.
    pub fn kind(&self) -> FieldKind {
        self.kind
    }

    /// The size of the field, or of one element if it is an array.
    pub fn element_bytes(&self) -> usize {
        self.element_bytes
    }

    /// How many elements the field has, if it is an array.
    pub fn array_length(&self) -> Option<usize> {
        self.array_length
    }

    /// The fields of a nested struct. A number has none.
    pub const fn fields(&self) -> &[Self] {
        as_slice(&self.fields)
    }

    const fn is_padding(&self) -> bool {
        matches!(as_str(&self.name).as_bytes(), [b'_', ..])
    }

    const fn count(&self) -> usize {
        match self.array_length {
            Some(length) => length,
            None => 1,
        }
    }

    /// The field's type as Rust would spell it, with `struct` for any struct.
    pub(super) fn type_text(&self) -> String {
        let bits = 8 * self.element_bytes;
        let element = match self.kind {
            FieldKind::Unsigned => format!("u{bits}"),
            FieldKind::Signed => format!("i{bits}"),
            FieldKind::Float => format!("f{bits}"),
            FieldKind::Struct => "struct".into(),
        };
        match self.array_length {
            Some(length) => format!("[{element}; {length}]"),
            None => element,
        }
    }
}

/// A Rust type that a field of a [`Typed`](trait@Typed) struct can have: a number, a `Typed` struct, or an array of those.
#[diagnostic::on_unimplemented(
    message = "nearwire cannot describe a field of the type `{Self}`",
    note = "a field is a number, a struct with `#[derive(nearwire::Typed)]`, or an array of those",
    note = "a field whose name starts with `_` is padding, and may have any type"
)]
pub trait FieldType {
    #[doc(hidden)]
    const SHAPE: FieldShape;
}

/// All of a [`Field`] but its name and its offset.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct FieldShape {
    kind: FieldKind,
    element_bytes: usize,
    array_length: Option<usize>,
    fields: &'static [Field],
}

macro_rules! numbers {
    ($kind:ident: $($number:ty),*) => {$(
        impl FieldType for $number {
            const SHAPE: FieldShape = FieldShape {
                kind: FieldKind::$kind,
                element_bytes: size_of::<Self>(),
                array_length: None,
                fields: &[],
            };
        }
    )*};
}

numbers!(Unsigned: u8, u16, u32, u64, u128, usize);
numbers!(Signed: i8, i16, i32, i64, i128, isize);
numbers!(Float: f32, f64);

impl<T: FieldType, const LENGTH: usize> FieldType for [T; LENGTH] {
    const SHAPE: FieldShape = FieldShape {
        array_length: match T::SHAPE.array_length {
            Some(inner) => Some(inner * LENGTH),
            None => Some(LENGTH),
        },
        ..T::SHAPE
    };
}

impl<T: Typed> FieldType for T {
    const SHAPE: FieldShape = match T::FIELDS {
        [] => FieldShape { array_length: Some(size_of::<T>()), ..u8::SHAPE },
        // C has no newtypes, so one counts as what it wraps.
        [only]
            if matches!(as_str(&only.name).as_bytes(), b"0")
                && only.element_bytes * only.count() == size_of::<T>() =>
        {
            FieldShape {
                kind: only.kind,
                element_bytes: only.element_bytes,
                array_length: only.array_length,
                fields: only.fields(),
            }
        }
        fields => FieldShape {
            kind: FieldKind::Struct,
            element_bytes: size_of::<T>(),
            array_length: None,
            fields,
        },
    };
}

#[expect(clippy::ptr_arg, reason = "`Deref` cannot be used at compile time")]
pub(super) const fn as_slice<'a>(fields: &'a Cow<'static, [Field]>) -> &'a [Field] {
    match fields {
        Cow::Borrowed(fields) => fields,
        Cow::Owned(fields) => fields.as_slice(),
    }
}

#[expect(clippy::ptr_arg, reason = "`Deref` cannot be used at compile time")]
pub(super) const fn as_str<'a>(text: &'a Cow<'static, str>) -> &'a str {
    match text {
        Cow::Borrowed(text) => text,
        Cow::Owned(text) => text.as_str(),
    }
}

/// Leaves padding out, and orders the rest by offset.
pub(super) fn arrange(fields: impl IntoIterator<Item = Field>) -> Vec<Field> {
    let mut fields: Vec<_> = fields.into_iter().filter(|field| !field.is_padding()).collect();
    fields.sort_by_key(|field| field.offset_bytes);
    fields
}

/// What is wrong with the fields of a struct of this size. Fields with no problem lie apart and within the struct, and
/// each has at least one byte. So whoever walks them does work in proportion to the payload.
pub(super) const fn problem(fields: &[Field], struct_bytes: usize) -> Option<&'static str> {
    problem_at(1, fields, struct_bytes, &mut 0)
}

/// `seen` counts the fields of the whole type.
const fn problem_at(
    depth: usize,
    mut fields: &[Field],
    struct_bytes: usize,
    seen: &mut usize,
) -> Option<&'static str> {
    const _: () = assert!(MAX_FIELDS == 1024 && MAX_FIELD_DEPTH == 16);
    let mut end = 0;
    while let [field, rest @ ..] = fields {
        *seen += 1;
        let has_sound_size = match field.kind {
            FieldKind::Unsigned | FieldKind::Signed => {
                matches!(field.element_bytes, 1 | 2 | 4 | 8 | 16)
            }
            FieldKind::Float => matches!(field.element_bytes, 4 | 8),
            FieldKind::Struct => !field.fields().is_empty(),
        };
        let size_bytes = field.element_bytes.saturating_mul(field.count());
        if *seen > MAX_FIELDS {
            return Some("has more than 1024 fields, with those of its nested structs");
        } else if depth > MAX_FIELD_DEPTH {
            return Some("has structs nested more than 16 deep");
        } else if !is_name(as_str(&field.name)) {
            return Some("needs a name of 1 to 128 bytes for each field");
        } else if field.is_padding() {
            return Some("lists a field whose name starts with `_`, which is padding");
        } else if !has_sound_size {
            return Some(
                "has a field that is no integer of 1 to 16 bytes, float of 4 or 8, or struct",
            );
        } else if size_bytes == 0 {
            return Some("has a field with no bytes");
        } else if field.offset_bytes < end {
            return Some("has fields that overlap");
        }
        end = field.offset_bytes.saturating_add(size_bytes);
        if end > struct_bytes {
            return Some("has a field that goes past the end of its struct");
        }
        if let Some(problem) = problem_at(depth + 1, field.fields(), field.element_bytes, seen) {
            return Some(problem);
        }
        fields = rest;
    }
    None
}

/// Refuses two fields of one struct with the same name. For a derived type the compiler has done so.
pub(super) fn check_names(fields: &[Field]) -> Result<()> {
    let mut names = HashSet::default();
    for field in fields {
        if !names.insert(field.name()) {
            return Err(invalid("field", field.name(), "comes twice in one struct"));
        }
        check_names(field.fields())?;
    }
    Ok(())
}

pub(super) const fn add_to(hash: Fingerprint, mut fields: &[Field]) -> Fingerprint {
    let mut hash = hash.number(fields.len());
    while let [field, rest @ ..] = fields {
        hash = hash.bytes(as_str(&field.name).as_bytes()).number(field.offset_bytes);
        hash = hash.number(field.kind as usize).number(field.element_bytes);
        hash = hash.number(field.array_length.is_some() as usize).number(field.count());
        (hash, fields) = (add_to(hash, field.fields()), rest);
    }
    hash
}

pub(super) fn memory_bytes(fields: &[Field]) -> usize {
    /// A field, and the allocation of its name.
    const FIELD_BYTES: usize = 112;
    fields.iter().map(|field| FIELD_BYTES + field.name.len() + memory_bytes(field.fields())).sum()
}
