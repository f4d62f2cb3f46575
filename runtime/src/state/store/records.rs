//! The bytes of a store's records. They share no code with the frames, so that either can change alone.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::actor::Outcome;
use crate::state::seen::Runs;
use crate::state::write::{Uuid, Version, WriteView};
use crate::types::cbor;
use crate::{Field, FieldKind, PayloadType};

/// A hash of a type's record.
pub(super) type TypeKey = [u8; 16];

// What a topic holds.
const DELETED: u8 = 0;
const BYTES: u8 = 1;
const BLOB: u8 = 2;

const NO_TYPE: TypeKey = [0; 16];

pub(super) struct StoredWrite {
    pub(super) version: Version,
    /// `None` for a tombstone.
    pub(super) bytes: Option<Box<[u8]>>,
    pub(super) is_blob: bool,
    pub(super) type_key: Option<TypeKey>,
}

/// Replaces the content of `record`.
pub(super) fn encode_write(
    write: WriteView<'_>,
    type_key: Option<TypeKey>,
    record: &mut Vec<u8>,
) -> crate::Result<()> {
    let (form, bytes) = match write.blob {
        _ if !write.has_value() => (DELETED, &[][..]),
        Some(blob) => (BLOB, blob.bytes()?),
        None => (BYTES, write.payload()),
    };
    let Version { clock, writer, sequence } = write.version();
    record.clear();
    record.extend_from_slice(&clock.to_le_bytes());
    record.extend_from_slice(&writer.0);
    record.extend_from_slice(&sequence.to_le_bytes());
    record.extend_from_slice(&type_key.unwrap_or(NO_TYPE));
    record.push(form);
    record.extend_from_slice(bytes);
    Ok(())
}

pub(super) fn decode_write(mut record: &[u8]) -> Option<StoredWrite> {
    let clock = u64::from_le_bytes(take(&mut record)?);
    let writer = Uuid(take(&mut record)?);
    let sequence = u64::from_le_bytes(take(&mut record)?);
    let type_key = Some(take(&mut record)?).filter(|&key| key != NO_TYPE);
    let [form] = take(&mut record)?;
    let bytes = match form {
        DELETED => None,
        BYTES | BLOB => Some(record.into()),
        _ => return None,
    };
    let version = Version { clock, writer, sequence };
    Some(StoredWrite { version, bytes, is_blob: form == BLOB, type_key })
}

pub(super) fn encode_runs(runs: &Runs) -> Vec<u8> {
    let pairs = runs.pairs().iter().flat_map(|&(start, end)| [start, end]);
    [runs.clock].into_iter().chain(pairs).flat_map(u64::to_le_bytes).collect()
}

pub(super) fn decode_runs(mut record: &[u8]) -> Option<Runs> {
    let clock = u64::from_le_bytes(take(&mut record)?);
    let mut pairs = Vec::new();
    while !record.is_empty() {
        let start = u64::from_le_bytes(take(&mut record)?);
        pairs.push((start, u64::from_le_bytes(take(&mut record)?)));
    }
    Some(Runs::new(clock, pairs))
}

pub(super) fn take<const COUNT: usize>(record: &mut &[u8]) -> Option<[u8; COUNT]> {
    let (first, rest) = record.split_first_chunk()?;
    *record = rest;
    Some(*first)
}

/// It is stored as CBOR, so the names here and below are part of the format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredType {
    Struct { name: String, size: usize, align: usize, fields: Vec<StoredField> },
    Foreign { name: String, encoding: String, schema: ByteBuf },
}

#[derive(Serialize, Deserialize)]
struct StoredField {
    name: String,
    offset: usize,
    size: usize,
    length: Option<usize>,
    kind: StoredKind,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredKind {
    Unsigned,
    Signed,
    Float,
    Struct(Vec<StoredField>),
}

impl StoredField {
    fn new(field: &Field) -> Self {
        let kind = match field.kind() {
            FieldKind::Unsigned => StoredKind::Unsigned,
            FieldKind::Signed => StoredKind::Signed,
            FieldKind::Float => StoredKind::Float,
            FieldKind::Struct => StoredKind::Struct(field.fields().iter().map(Self::new).collect()),
        };
        Self {
            name: field.name().into(),
            offset: field.offset_bytes(),
            size: field.element_bytes(),
            length: field.array_length(),
            kind,
        }
    }

    fn into_field(self) -> Field {
        let Self { name, offset, size, length, kind } = self;
        let field = match kind {
            StoredKind::Unsigned => Field::number(&name, offset, FieldKind::Unsigned, size),
            StoredKind::Signed => Field::number(&name, offset, FieldKind::Signed, size),
            StoredKind::Float => Field::number(&name, offset, FieldKind::Float, size),
            StoredKind::Struct(fields) => {
                Field::nested(&name, offset, size, fields.into_iter().map(Self::into_field))
            }
        };
        match length {
            Some(length) => field.array(length),
            None => field,
        }
    }
}

pub(super) fn encode_type(declared: &PayloadType) -> Outcome<(TypeKey, Vec<u8>)> {
    let name = declared.name().into();
    let stored = match declared.schema() {
        Some(schema) => StoredType::Foreign {
            name,
            encoding: schema.encoding().into(),
            schema: ByteBuf::from(schema.bytes()),
        },
        None => StoredType::Struct {
            name,
            size: declared.size_bytes(),
            align: declared.align_bytes(),
            fields: declared.fields().iter().map(StoredField::new).collect(),
        },
    };
    let mut record = Vec::new();
    cbor::encode(&stored, &mut record)?;
    Ok((uuid::Uuid::new_v5(&uuid::Uuid::nil(), &record).into_bytes(), record))
}

pub(super) fn decode_type(record: &[u8]) -> Outcome<PayloadType> {
    Ok(match cbor::decode(record)? {
        StoredType::Struct { name, size, align, fields } => {
            let fields = fields.into_iter().map(StoredField::into_field);
            PayloadType::with_fields(&name, size, align, fields)?
        }
        StoredType::Foreign { name, encoding, schema } => {
            PayloadType::with_schema(&name, &encoding, &schema)?
        }
    })
}

/// Reads the bytes as a row of the log, and both them and that row's records as each kind of record.
#[cfg(any(fuzzing, test))]
pub fn fuzz(bytes: &[u8]) {
    let rows = [[&[0; 24], bytes].concat()];
    let logged = super::log::Summary::of(&rows).unwrap_or_default();
    for &record in logged.topics.values().chain(logged.writers.values()).chain([&bytes]) {
        if let Some(write) = decode_write(record) {
            assert!(write.bytes.is_none_or(|value| record.ends_with(&value)));
        }
        if let Some(runs) = decode_runs(record) {
            assert!(
                decode_runs(&encode_runs(&runs)).is_some_and(|again| again.clock == runs.clock)
            );
        }
        if let Ok(declared) = decode_type(record) {
            let (_, again) = encode_type(&declared).expect("the type was just decoded");
            assert_eq!(decode_type(&again).expect("the type was just encoded"), declared);
        }
    }
}
