//! The text by which NumPy spells a type, which it calls a *descr*.
//!
//! A scalar is a string of a byte order, a letter and a size, as `'<f4'`. A struct is a list of `(name, descr)` and
//! `(name, descr, shape)`, whose entries lie one after another. An entry of bytes with no name is padding.

use std::borrow::Cow;

use foldhash::HashSet;

use super::ElementKind;
use super::literal::{self, Problem, Reader};
use crate::limits::{MAX_ARRAY_FIELDS, MAX_ELEMENT_BYTES, MAX_FIELD_DEPTH};
use crate::{Field, FieldKind};

/// The marks for this host's byte order, and for the other one.
const NATIVE: char = if cfg!(target_endian = "little") { '<' } else { '>' };
const SWAPPED: char = if cfg!(target_endian = "little") { '>' } else { '<' };

const TIME_UNITS: [&str; 13] =
    ["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"];

/// A type that is not a struct.
pub(super) struct Scalar<'a> {
    pub(super) kind: ElementKind,
    pub(super) size_bytes: usize,
    pub(super) is_swapped: bool,
    /// The string without its byte order.
    code: &'a str,
}

impl<'a> Scalar<'a> {
    pub(super) fn parse(string: &'a str) -> Result<Self, Problem> {
        let code = string.strip_prefix(['<', '>', '|', '=']).unwrap_or(string);
        if code.starts_with('O') {
            return Err("Python objects mean nothing in another process".into());
        }
        let Some((kind, size_bytes)) = kind_and_size(code) else {
            let shown = &string[..string.floor_char_boundary(20)];
            return Err(format!("{shown:?} is no type of NumPy's"));
        };
        let size_bytes = within_limit(Some(size_bytes))?;
        let is_swapped = string.starts_with(SWAPPED) && has_byte_order(kind, size_bytes);
        Ok(Self { kind, size_bytes, is_swapped, code })
    }

    /// The descr as NumPy would write it.
    pub(super) fn descr(&self) -> String {
        let order = match (has_byte_order(self.kind, self.size_bytes), self.is_swapped) {
            (false, _) => '|',
            (true, false) => NATIVE,
            (true, true) => SWAPPED,
        };
        format!("'{order}{}'", self.code)
    }

    /// The field that holds such a value. A type that no field can have is given as its parts, or else as its bytes.
    fn field(&self, name: &str, offset_bytes: usize) -> Field {
        let whole = |kind| Field::number(name, offset_bytes, kind, self.size_bytes);
        let parts = |kind, part_bytes| {
            Field::number(name, offset_bytes, kind, part_bytes).array(self.size_bytes / part_bytes)
        };
        match (self.kind, self.size_bytes) {
            _ if self.is_swapped => parts(FieldKind::Unsigned, 1),
            (ElementKind::Bool | ElementKind::Unsigned, _) => whole(FieldKind::Unsigned),
            (ElementKind::Signed | ElementKind::DateTime | ElementKind::TimeDelta, _) => {
                whole(FieldKind::Signed)
            }
            (ElementKind::Float, 4 | 8) => whole(FieldKind::Float),
            (ElementKind::Complex, 8 | 16) => parts(FieldKind::Float, self.size_bytes / 2),
            (ElementKind::Text, _) => parts(FieldKind::Unsigned, 4),
            _ => parts(FieldKind::Unsigned, 1),
        }
    }
}

fn kind_and_size(code: &str) -> Option<(ElementKind, usize)> {
    let (letter, rest) = code.split_at_checked(1)?;
    let (digits, unit) = literal::split_digits(rest);
    let size = literal::number(digits)?;
    let kind = match (letter, size, unit) {
        ("b", 1, "") => ElementKind::Bool,
        ("u", 1 | 2 | 4 | 8, "") => ElementKind::Unsigned,
        ("i", 1 | 2 | 4 | 8, "") => ElementKind::Signed,
        ("f", 2 | 4 | 8 | 16, "") => ElementKind::Float,
        ("c", 8 | 16 | 32, "") => ElementKind::Complex,
        ("M", 8, _) if is_time_unit(unit) => ElementKind::DateTime,
        ("m", 8, _) if is_time_unit(unit) => ElementKind::TimeDelta,
        ("S", _, "") => ElementKind::Bytes,
        ("V", _, "") => ElementKind::Opaque,
        // The size of text counts its characters.
        ("U", _, "") => return Some((ElementKind::Text, size.checked_mul(4)?)),
        _ => return None,
    };
    Some((kind, size))
}

/// Whether the text is nothing, or like `[ns]` or `[25us]`.
fn is_time_unit(text: &str) -> bool {
    match text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
        Some(inner) => {
            let (multiple, unit) = literal::split_digits(inner);
            let is_positive = multiple.parse::<i32>().is_ok_and(|multiple| multiple > 0);
            TIME_UNITS.contains(&unit) && (multiple.is_empty() || is_positive)
        }
        None => text.is_empty(),
    }
}

fn has_byte_order(kind: ElementKind, size_bytes: usize) -> bool {
    size_bytes != 1 && !matches!(kind, ElementKind::Bytes | ElementKind::Opaque)
}

/// The size of an array, unless that is more than memory could hold. As in NumPy, a zero excuses no other length.
pub(super) fn array_bytes(element_bytes: usize, shape: &[usize]) -> Option<usize> {
    let mut bound = element_bytes.max(1);
    for &length in shape {
        bound = bound.checked_mul(length.max(1))?;
    }
    isize::try_from(bound).ok()?;
    Some(if element_bytes == 0 || shape.contains(&0) { 0 } else { bound })
}

/// What a struct's list says.
pub(super) struct Struct {
    pub(super) size_bytes: usize,
    pub(super) fields: Vec<Field>,
}

/// One entry of a struct's list.
struct Entry {
    field: Field,
    size_bytes: usize,
    /// Whether NumPy takes the entry for padding if it has no name.
    is_opaque: bool,
    is_struct: bool,
}

/// Checks a size or a length within one element. `None` stands for one that has overflowed.
fn within_limit(size: Option<usize>) -> Result<usize, Problem> {
    size.filter(|&size| size <= MAX_ELEMENT_BYTES)
        .ok_or_else(|| format!("an element is past the limit of {MAX_ELEMENT_BYTES} bytes"))
}

/// Reads the list of a struct that is an element type.
pub(super) fn read_struct(reader: &mut Reader<'_>) -> Result<Struct, Problem> {
    read_list(reader, 1, &mut 0)
}

/// Reads a struct's list. `depth` is 1 for the type itself, and `entry_count` counts the entries at all depths.
fn read_list(
    reader: &mut Reader<'_>,
    depth: usize,
    entry_count: &mut usize,
) -> Result<Struct, Problem> {
    let mut read = Struct { size_bytes: 0, fields: Vec::new() };
    // NumPy finds a field by its name or its title, so no two of those may be the same.
    let mut keys = HashSet::default();
    reader.expect("[")?;
    let mut is_closed = reader.take("]");
    while !is_closed {
        *entry_count += 1;
        if *entry_count > MAX_ARRAY_FIELDS {
            return Err(format!("its structs have more than {MAX_ARRAY_FIELDS} fields in all"));
        }
        reader.expect("(")?;
        let (title, name) = read_title_and_name(reader)?;
        reader.expect(",")?;
        let mut entry = read_entry(reader, &name, read.size_bytes, depth, entry_count)?;
        if !reader.end_item(")")? {
            entry = read_shape_of(entry, reader)?;
        }
        read.size_bytes = within_limit(read.size_bytes.checked_add(entry.size_bytes))?;
        let is_padding = title.is_none() && name.is_empty() && entry.is_opaque;
        if !is_padding {
            if entry.size_bytes > 0 && !name.starts_with('_') {
                read.fields.push(entry.field);
            }
            for key in title.into_iter().chain([name]) {
                if let Some(key) = keys.replace(key) {
                    let shown = &key[..key.floor_char_boundary(80)];
                    return Err(format!("the name or title {shown:?} comes twice in one struct"));
                }
            }
        }
        is_closed = reader.end_item("]")?;
    }
    Ok(read)
}

/// Reads a name, or a pair of a title and a name.
fn read_title_and_name<'a>(
    reader: &mut Reader<'a>,
) -> Result<(Option<Cow<'a, str>>, Cow<'a, str>), Problem> {
    if !reader.take("(") {
        return Ok((None, reader.string()?));
    }
    let title = reader.string()?;
    reader.expect(",")?;
    let name = reader.string()?;
    reader.take(",");
    reader.expect(")")?;
    Ok((Some(title), name))
}

/// Reads the descr of one entry of a struct at this `depth`.
fn read_entry(
    reader: &mut Reader<'_>,
    name: &str,
    offset_bytes: usize,
    depth: usize,
    entry_count: &mut usize,
) -> Result<Entry, Problem> {
    if !reader.rest().starts_with(['[', '(']) {
        let string = reader.string()?;
        let scalar = Scalar::parse(&string)?;
        let (field, size_bytes) = (scalar.field(name, offset_bytes), scalar.size_bytes);
        let is_opaque = scalar.kind == ElementKind::Opaque;
        return Ok(Entry { field, size_bytes, is_opaque, is_struct: false });
    }
    if depth == MAX_FIELD_DEPTH {
        return Err(format!("structs are nested more than {MAX_FIELD_DEPTH} deep"));
    }
    // An array whose elements are arrays has a pair of a descr and a shape as its own descr.
    if reader.take("(") {
        let element = read_entry(reader, name, offset_bytes, depth + 1, entry_count)?;
        reader.expect(",")?;
        return read_shape_of(element, reader);
    }
    let Struct { size_bytes, fields } = read_list(reader, depth + 1, entry_count)?;
    let field = Field::nested(name, offset_bytes, size_bytes, fields);
    Ok(Entry { field, size_bytes, is_opaque: false, is_struct: true })
}

/// Reads the shape that ends a tuple, and gives an array of that shape.
fn read_shape_of(element: Entry, reader: &mut Reader<'_>) -> Result<Entry, Problem> {
    let shape = reader.shape(None)?;
    reader.take(",");
    reader.expect(")")?;
    // NumPy would take the shape for the size of a string or of opaque bytes.
    if element.size_bytes == 0 && !element.is_struct {
        return Err("a field with a shape has elements of no size".into());
    }
    if shape.is_empty() {
        return Ok(element);
    }
    let size_bytes = within_limit(array_bytes(element.size_bytes, &shape))?;
    // The lengths are bounded even if the field has no bytes.
    within_limit(shape.iter().copied().max())?;
    let length = within_limit(array_bytes(1, &shape))?;
    Ok(Entry { field: element.field.array(length), size_bytes, is_opaque: true, is_struct: false })
}

/// Appends the descr of a struct, whose fields lie apart and in order. One with no fields is opaque bytes.
pub(super) fn write_struct(text: &mut String, fields: &[Field], size_bytes: usize) {
    if fields.is_empty() {
        return text.push_str(&format!("'|V{size_bytes}'"));
    }
    let padding = |size_bytes| format!("('', '|V{size_bytes}')");
    let mut entries = Vec::new();
    let mut end = 0;
    for field in fields {
        if field.offset_bytes() > end {
            entries.push(padding(field.offset_bytes() - end));
        }
        entries.push(entry_text(field));
        end = field.offset_bytes() + field.element_bytes() * field.array_length().unwrap_or(1);
    }
    if size_bytes > end {
        entries.push(padding(size_bytes - end));
    }
    text.push_str(&format!("[{}]", entries.join(", ")));
}

fn entry_text(field: &Field) -> String {
    let mut text = String::from("(");
    literal::write_string(&mut text, field.name());
    text.push_str(", ");
    let size_bytes = field.element_bytes();
    let order = if size_bytes == 1 { '|' } else { NATIVE };
    match field.kind() {
        // NumPy has no integers of 16 bytes.
        FieldKind::Unsigned | FieldKind::Signed if size_bytes == 16 => text.push_str("'|V16'"),
        FieldKind::Unsigned => text.push_str(&format!("'{order}u{size_bytes}'")),
        FieldKind::Signed => text.push_str(&format!("'{order}i{size_bytes}'")),
        FieldKind::Float => text.push_str(&format!("'{order}f{size_bytes}'")),
        FieldKind::Struct => write_struct(&mut text, field.fields(), size_bytes),
    }
    if let Some(length) = field.array_length() {
        text.push_str(&format!(", ({length},)"));
    }
    text + ")"
}
