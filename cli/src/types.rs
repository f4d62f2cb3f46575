//! Declared types: the flags that give a payload one, and what JSON says of a payload that has one.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nearwire::limits::MAX_SCHEMA_BYTES;
use nearwire::{Field, FieldKind, PayloadType};
use serde::ser::{Error, SerializeMap};
use serde::{Serialize, Serializer};

/// A foreign schema for what is sent.
#[derive(Debug, clap::Args)]
pub(crate) struct TypeFlags {
    /// Declare that the payload is of the type with this name, which --schema describes
    #[arg(long = "type", value_name = "NAME", requires_all = ["encoding", "schema"])]
    type_name: Option<String>,

    /// What kind of schema that is, such as jsonschema or protobuf
    #[arg(long, requires = "type_name")]
    encoding: Option<String>,

    /// The file with the schema, which is passed on as it is
    #[arg(long, value_name = "FILE", requires = "type_name")]
    schema: Option<PathBuf>,
}

impl TypeFlags {
    pub(crate) fn read(&self) -> Result<Option<PayloadType>> {
        let Self { type_name: Some(name), encoding: Some(encoding), schema: Some(path) } = self
        else {
            return Ok(None);
        };
        let read = || crate::blobs::read_within(File::open(path)?, "limit", MAX_SCHEMA_BYTES);
        let schema = read().with_context(|| format!("cannot read the schema {path:?}"))?;
        Ok(Some(PayloadType::with_schema(name, encoding, &schema)?))
    }
}

/// The keys that a declared type adds to a payload's object, to be flattened into that.
#[derive(Serialize)]
pub(crate) struct TypeJson<'a> {
    #[serde(rename = "type")]
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fields: Option<Struct<'a>>,
}

impl<'a> TypeJson<'a> {
    /// The payload must be of that type.
    pub(crate) fn new(declared: &'a PayloadType, payload: &'a [u8]) -> Self {
        let fields = declared.fields();
        Self {
            name: declared.name(),
            encoding: declared.schema().map(|schema| schema.encoding()),
            fields: (!fields.is_empty()).then_some(Struct { fields, bytes: payload }),
        }
    }
}

/// The value of a struct, as an object.
struct Struct<'a> {
    fields: &'a [Field],
    bytes: &'a [u8],
}

/// The value of a field that is an array.
struct Array<'a> {
    field: &'a Field,
    bytes: &'a [u8],
}

/// The value of a field that is no array, or one element of an array.
struct Element<'a> {
    field: &'a Field,
    bytes: &'a [u8],
}

impl Serialize for Struct<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(Some(self.fields.len()))?;
        for field in self.fields {
            let size_bytes = field.element_bytes() * field.array_length().unwrap_or(1);
            let bytes = &self.bytes[field.offset_bytes()..][..size_bytes];
            match field.array_length() {
                Some(_) => object.serialize_entry(field.name(), &Array { field, bytes })?,
                None => object.serialize_entry(field.name(), &Element { field, bytes })?,
            }
        }
        object.end()
    }
}

impl Serialize for Array<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { field, bytes } = *self;
        serializer
            .collect_seq(bytes.chunks(field.element_bytes()).map(|bytes| Element { field, bytes }))
    }
}

impl Serialize for Element<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { field, bytes } = *self;
        if field.kind() == FieldKind::Struct {
            return Struct { fields: field.fields(), bytes }.serialize(serializer);
        }
        let mut widened = [0; 16];
        widened[..bytes.len()].copy_from_slice(bytes);
        let (bits, unused_bits) = (u128::from_le_bytes(widened), 128 - 8 * bytes.len());
        match (field.kind(), bytes.len()) {
            (FieldKind::Unsigned, _) => bits.serialize(serializer),
            (FieldKind::Signed, _) => {
                ((bits << unused_bits) as i128 >> unused_bits).serialize(serializer)
            }
            (FieldKind::Float, 4) => f32::from_bits(bits as u32).serialize(serializer),
            (FieldKind::Float, _) => f64::from_bits(bits as u64).serialize(serializer),
            (kind, _) => Err(S::Error::custom(format_args!("JSON has no form for {kind:?}"))),
        }
    }
}
