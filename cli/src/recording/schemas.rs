//! Described types, as MCAP's schemas. Users keep such files: every later release must read this form.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::{Context, Result, bail};
use mcap::records::SchemaHeader;
use nearwire::limits::MAX_SCHEMA_BYTES;
use nearwire::{Field, FieldKind, PayloadType};
use serde::{Deserialize, Serialize};

use super::format::Label;

/// The encoding of a schema whose data is a [`Layout`], as JSON.
const FIELDS_ENCODING: &str = "nearwire.fields";

/// The content of a schema's record.
pub(super) struct Schema {
    pub(super) name: String,
    pub(super) encoding: String,
    pub(super) data: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Layout {
    size: usize,
    align: usize,
    fields: Vec<RecordedField>,
}

#[derive(Serialize, Deserialize)]
struct RecordedField {
    name: String,
    offset: usize,
    kind: String,
    /// The size of the field, or of one element.
    size: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    length: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    fields: Vec<RecordedField>,
}

const KINDS: [(FieldKind, &str); 4] = [
    (FieldKind::Unsigned, "unsigned"),
    (FieldKind::Signed, "signed"),
    (FieldKind::Float, "float"),
    (FieldKind::Struct, "struct"),
];

fn record_fields(fields: &[Field]) -> Result<Vec<RecordedField>> {
    let record = |field: &Field| {
        let kind = KINDS.iter().find(|(kind, _)| *kind == field.kind());
        Ok(RecordedField {
            name: field.name().into(),
            offset: field.offset_bytes(),
            kind: kind.context("a recording has no form for a field's kind")?.1.into(),
            size: field.element_bytes(),
            length: field.array_length(),
            fields: record_fields(field.fields())?,
        })
    };
    fields.iter().map(record).collect()
}

fn restore_fields(fields: &[RecordedField]) -> Result<Vec<Field>> {
    let restore = |RecordedField { name, offset, kind, size, length, fields }: &RecordedField| {
        let element = match KINDS.iter().find(|(_, word)| word == kind) {
            Some((FieldKind::Struct, _)) => {
                Field::nested(name, *offset, *size, restore_fields(fields)?)
            }
            Some(&(kind, _)) => Field::number(name, *offset, kind, *size),
            None => bail!("the field {name:?} has the unknown kind {kind:?}"),
        };
        Ok(length.iter().copied().fold(element, Field::array))
    };
    fields.iter().map(restore).collect()
}

impl Schema {
    /// The type must have fields or a foreign schema.
    pub(super) fn of(declared: &PayloadType) -> Result<Self> {
        let name = declared.name().into();
        if let Some(schema) = declared.schema() {
            return Ok(Self {
                name,
                encoding: schema.encoding().into(),
                data: schema.bytes().into(),
            });
        }
        let (size, align) = (declared.size_bytes(), declared.align_bytes());
        let layout = Layout { size, align, fields: record_fields(declared.fields())? };
        Ok(Self { name, encoding: FIELDS_ENCODING.into(), data: serde_json::to_vec(&layout)? })
    }

    /// The struct whose fields the schema lists.
    fn to_struct(&self) -> Result<PayloadType> {
        let Layout { size, align, fields } = serde_json::from_slice(&self.data)?;
        Ok(PayloadType::with_fields(&self.name, size, align, restore_fields(&fields)?)?)
    }

    fn to_foreign(&self) -> Result<PayloadType> {
        Ok(PayloadType::with_schema(&self.name, &self.encoding, &self.data)?)
    }
}

/// The schemas of a file that is being replayed, and the types that have been made of them.
#[derive(Default)]
pub(super) struct Types {
    schemas: HashMap<u16, Schema>,
    /// By the schema's id, and whether it was read as a struct.
    made: HashMap<(u16, bool), PayloadType>,
}

impl Types {
    pub(super) fn add(&mut self, SchemaHeader { id, name, encoding }: SchemaHeader, data: &[u8]) {
        /// No type has a longer schema, even as JSON. What is cut off here is refused later.
        const MOST_BYTES: usize = 4 * MAX_SCHEMA_BYTES;
        let data = data[..data.len().min(MOST_BYTES)].into();
        self.schemas.insert(id, Schema { name, encoding, data });
        for is_struct in [false, true] {
            self.made.remove(&(id, is_struct));
        }
    }

    /// A schema's name, or nothing if there is no such schema.
    pub(super) fn name(&self, id: u16) -> &str {
        self.schemas.get(&id).map_or("", |schema| &schema.name)
    }

    pub(super) fn described(&mut self, id: u16, is_struct: bool) -> Result<&PayloadType> {
        match self.made.entry((id, is_struct)) {
            Entry::Occupied(made) => Ok(made.into_mut()),
            Entry::Vacant(place) => {
                let schema = self.schemas.get(&id).context("a label has no schema")?;
                Ok(place.insert(if is_struct { schema.to_struct() } else { schema.to_foreign() }?))
            }
        }
    }

    /// The type of the messages with this label.
    pub(super) fn of(&mut self, label: &Label) -> Result<Option<PayloadType>> {
        let Some(id) = label.schema else {
            return Ok(label.payload_type.as_ref().map(|it| it.check()).transpose()?);
        };
        let described = self.described(id, label.payload_type.is_some());
        Ok(Some(described.context("it is damaged")?.clone()))
    }
}

/// What MCAP's registry calls the encoding of messages that have this type, so that other tools can show them.
pub(super) fn message_encoding(declared: &PayloadType) -> &'static str {
    match declared.schema().map(|schema| schema.encoding()) {
        Some("protobuf") => "protobuf",
        Some("flatbuffer") => "flatbuffer",
        Some("ros1msg") => "ros1",
        Some("ros2msg" | "ros2idl" | "omgidl") => "cdr",
        Some("jsonschema") => "json",
        _ => "",
    }
}
