//! Declared types, between their gRPC form and the runtime's.
//!
//! A stream may leave any event out, so no event can be the one that describes a type. Each names a described type by
//! its id instead, and the gateway remembers the types that it has seen lately for clients to ask about.

use std::collections::HashMap;

use bytes::Bytes;
use nearwire::{Field, FieldKind, PayloadType};
use parking_lot::Mutex;
use tonic::Status;

use crate::limits::REMEMBERED_TYPE_BYTES;
use crate::proto::v1::{self as wire, field::Kind};
use crate::status;

#[derive(Default)]
pub(crate) struct Types(Mutex<Remembered>);

/// Described types by id. When the recent ones reach the limit they become the older ones, and those are forgotten.
#[derive(Default)]
struct Remembered {
    recent: HashMap<u64, PayloadType>,
    recent_bytes: usize,
    older: HashMap<u64, PayloadType>,
}

impl Remembered {
    fn keep(&mut self, declared: &PayloadType) {
        if self.recent.contains_key(&declared.fingerprint()) {
            return;
        }
        if self.recent_bytes >= REMEMBERED_TYPE_BYTES {
            (self.older, self.recent_bytes) = (std::mem::take(&mut self.recent), 0);
        }
        self.recent_bytes += declared.memory_bytes();
        self.recent.insert(declared.fingerprint(), declared.clone());
    }
}

impl Types {
    /// What an event says of a type: all but its fields and its schema.
    pub(crate) fn summary(&self, declared: &PayloadType) -> wire::PayloadType {
        let is_described = !declared.fields().is_empty() || declared.schema().is_some();
        if is_described {
            self.0.lock().keep(declared);
        }
        wire::PayloadType {
            name: declared.name().into(),
            id: if is_described { declared.fingerprint() } else { 0 },
            size: declared.size_bytes() as u64,
            align: declared.align_bytes() as u32,
            encoding: declared.schema().map_or("", |schema| schema.encoding()).into(),
            ..wire::PayloadType::default()
        }
    }

    /// All of the type that has this id.
    pub(crate) fn describe(&self, id: u64) -> Result<wire::PayloadType, Status> {
        let declared = self.find(id)?;
        Ok(wire::PayloadType {
            fields: write_fields(declared.fields()),
            schema: Bytes::copy_from_slice(declared.schema().map_or(&[], |schema| schema.bytes())),
            ..self.summary(&declared)
        })
    }

    fn find(&self, id: u64) -> Result<PayloadType, Status> {
        let mut remembered = self.0.lock();
        let found = remembered.recent.get(&id).or(remembered.older.get(&id)).cloned();
        let declared = found.ok_or_else(|| {
            Status::not_found(format!(
                "the gateway knows no type with the id {id}, or has forgotten it: use DeclareType"
            ))
        })?;
        remembered.keep(&declared);
        Ok(declared)
    }

    /// The type that a request names by its id, or gives in full.
    pub(crate) fn read(&self, given: &wire::PayloadType) -> Result<PayloadType, Status> {
        let wire::PayloadType { name, id, size, align, fields, encoding, schema } = given;
        if *id != 0 && fields.is_empty() && schema.is_empty() {
            return self.find(*id);
        }
        let declared = if encoding.is_empty() && schema.is_empty() {
            PayloadType::with_fields(name, *size as usize, *align as usize, read_fields(fields)?)
        } else if fields.is_empty() {
            PayloadType::with_schema(name, encoding, schema)
        } else {
            return Err(Status::invalid_argument("a type has fields or a schema, and not both"));
        };
        declared.map_err(status::of)
    }

    /// As [`read`](Self::read), for a type that a request may lack.
    pub(crate) fn read_optional(
        &self,
        given: Option<&wire::PayloadType>,
    ) -> Result<Option<PayloadType>, Status> {
        given.map(|given| self.read(given)).transpose()
    }
}

fn write_fields(fields: &[Field]) -> Vec<wire::Field> {
    let write = |field: &Field| wire::Field {
        name: field.name().into(),
        offset: field.offset_bytes() as u64,
        kind: match field.kind() {
            FieldKind::Unsigned => Kind::Unsigned,
            FieldKind::Signed => Kind::Signed,
            FieldKind::Float => Kind::Float,
            FieldKind::Struct => Kind::Struct,
            _ => Kind::Unspecified,
        }
        .into(),
        size: field.element_bytes() as u64,
        length: field.array_length().map(|length| length as u64),
        fields: write_fields(field.fields()),
    };
    fields.iter().map(write).collect()
}

/// The decoder of requests has bounded how deep they are nested.
fn read_fields(fields: &[wire::Field]) -> Result<Vec<Field>, Status> {
    let read = |field: &wire::Field| {
        let (name, offset_bytes, size_bytes) =
            (&field.name, field.offset as usize, field.size as usize);
        let number = |kind| Field::number(name, offset_bytes, kind, size_bytes);
        let element = match field.kind() {
            Kind::Unsigned => number(FieldKind::Unsigned),
            Kind::Signed => number(FieldKind::Signed),
            Kind::Float => number(FieldKind::Float),
            Kind::Struct => {
                Field::nested(name, offset_bytes, size_bytes, read_fields(&field.fields)?)
            }
            Kind::Unspecified => {
                return Err(Status::invalid_argument("each field of a type needs a kind"));
            }
        };
        Ok(field.length.iter().fold(element, |element, &length| element.array(length as usize)))
    };
    fields.iter().map(read).collect()
}
