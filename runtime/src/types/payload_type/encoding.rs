//! The bytes in which a type passes between processes.
//!
//! A label or a lossy message has the *short form*. For a type with only a name, a size and an alignment, that is all
//! of it. For a [described](PayloadType::is_described) type it is the fingerprint, and the *full form* has come before.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::description::Content;
use super::{Field, FieldKind, PayloadType};
use crate::limits::{MAX_FIELD_DEPTH, MAX_FIELDS, MAX_SCHEMA_BYTES, MAX_TYPE_NAME_BYTES};

/// Start the two kinds of short form. No text starts with either.
const TYPED: u8 = 0xfc;
const DESCRIBED: u8 = 0xf8;

const HEAD_BYTES: usize = 11;

/// The longest short form.
pub(crate) const MAX_TYPE_BYTES: usize = HEAD_BYTES + MAX_TYPE_NAME_BYTES;

/// More than the longest full form.
pub(crate) const MAX_ENCODED_BYTES: usize = MAX_SCHEMA_BYTES + 1024;

const _: () = assert!(MAX_FIELDS * (MAX_TYPE_NAME_BYTES + 64) <= MAX_SCHEMA_BYTES);

/// The full form, in the format of `postcard`.
#[derive(Serialize, Deserialize)]
struct Full<'a> {
    name: &'a str,
    is_carrier: bool,
    content: FullContent<'a>,
}

#[derive(Serialize, Deserialize)]
enum FullContent<'a> {
    Struct {
        size_bytes: usize,
        align_bytes: usize,
        #[serde(borrow)]
        fields: Vec<FlatField<'a>>,
    },
    Foreign {
        encoding: &'a str,
        schema: &'a [u8],
    },
}

/// The fields of a nested struct follow its own entry. A flat list keeps a peer from having `serde` recurse.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct FlatField<'a> {
    name: &'a str,
    /// 1 for a field of the type itself.
    depth: usize,
    offset_bytes: usize,
    kind: u8,
    element_bytes: usize,
    array_length: Option<usize>,
}

fn flatten<'a>(fields: &'a [Field], depth: usize, flat: &mut Vec<FlatField<'a>>) {
    for field in fields {
        flat.push(FlatField {
            name: field.name(),
            depth,
            offset_bytes: field.offset_bytes(),
            kind: field.kind() as u8,
            element_bytes: field.element_bytes(),
            array_length: field.array_length(),
        });
        flatten(field.fields(), depth + 1, flat);
    }
}

/// Takes the fields of one struct off the front of the list.
fn nest(flat: &mut &[FlatField<'_>], depth: usize) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while let Some(next) = flat.first().filter(|next| next.depth == depth) {
        let FlatField { name, offset_bytes, element_bytes, array_length, .. } = *next;
        *flat = &flat[1..];
        let field = match *FieldKind::ALL.get(usize::from(next.kind))? {
            FieldKind::Struct if depth == MAX_FIELD_DEPTH => return None,
            FieldKind::Struct => {
                Field::nested(name, offset_bytes, element_bytes, nest(flat, depth + 1)?)
            }
            kind => Field::number(name, offset_bytes, kind, element_bytes),
        };
        fields.push(array_length.into_iter().fold(field, Field::array));
    }
    Some(fields)
}

impl PayloadType {
    /// The full form.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let content = match &self.description().content {
            Content::Foreign { encoding, schema } => FullContent::Foreign { encoding, schema },
            &Content::Struct { size_bytes, align_bytes, ref fields } => {
                let mut flat = Vec::new();
                flatten(fields, 1, &mut flat);
                FullContent::Struct { size_bytes, align_bytes, fields: flat }
            }
        };
        let full = Full { name: self.name(), is_carrier: self.is_carrier(), content };
        postcard::to_allocvec(&full).expect("a vector takes any bytes")
    }

    /// Reads the full form, from private memory. Gives nothing if that is malformed, or past a limit.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        if bytes.len() > MAX_ENCODED_BYTES {
            return None;
        }
        let (Full { name, is_carrier, content }, []) = postcard::take_from_bytes(bytes).ok()?
        else {
            return None;
        };
        let declared = match content {
            FullContent::Foreign { encoding, schema } => Self::with_schema(name, encoding, schema),
            FullContent::Struct { size_bytes, align_bytes, fields } => {
                let mut flat = Some(&fields[..]).filter(|flat| flat.len() <= MAX_FIELDS)?;
                let fields = nest(&mut flat, 1).filter(|_| flat.is_empty())?;
                Self::with_fields(name, size_bytes, align_bytes, fields)
            }
        };
        declared.ok().map(|declared| if is_carrier { declared.carrier() } else { declared })
    }

    #[inline]
    fn head(&self) -> [u8; HEAD_BYTES] {
        let mut head = [0; HEAD_BYTES];
        head[..3].copy_from_slice(&[TYPED, self.name().len() as u8, self.align_bytes() as u8]);
        head[3..].copy_from_slice(&self.payload_bytes.to_le_bytes());
        head
    }

    /// Writes the short form of a type, or nothing, for [`read`](Self::read).
    #[inline]
    pub(crate) fn write(declared: Option<&Self>, bytes: &mut Vec<u8>) {
        match declared {
            None => {}
            Some(declared) if declared.is_described() => {
                bytes.push(DESCRIBED);
                bytes.extend(declared.fingerprint.to_le_bytes());
            }
            Some(declared) => {
                bytes.extend(declared.head());
                bytes.extend(declared.name().as_bytes());
            }
        }
    }

    /// What follows the short form of this type, if `bytes` start with that.
    #[inline]
    pub(crate) fn strip<'b>(&self, bytes: &'b [u8]) -> Option<&'b [u8]> {
        if self.is_described() {
            bytes.strip_prefix(&[DESCRIBED])?.strip_prefix(&self.fingerprint.to_le_bytes())
        } else {
            bytes.strip_prefix(&self.head())?.strip_prefix(self.name().as_bytes())
        }
    }

    /// The type whose short form `bytes` start with, if they do, and the rest. `find` gives the described type that has
    /// a fingerprint. Gives nothing if the form is malformed, or the type is not found.
    pub(crate) fn read(
        bytes: &[u8],
        find: impl FnOnce(u64) -> Option<Self>,
    ) -> Option<(Option<Self>, &[u8])> {
        match bytes {
            [DESCRIBED, rest @ ..] => {
                let (&fingerprint, rest) = rest.split_first_chunk()?;
                Some((Some(find(u64::from_le_bytes(fingerprint))?), rest))
            }
            [TYPED, rest @ ..] => {
                let (&[name_bytes, align_bytes], rest) = rest.split_first_chunk()?;
                let (size_bytes, rest) = rest.split_first_chunk()?;
                let (name, rest) = rest.split_at_checked(name_bytes.into())?;
                let size_bytes = u64::from_le_bytes(*size_bytes).try_into().ok()?;
                let declared =
                    Self::new(str::from_utf8(name).ok()?, size_bytes, align_bytes.into());
                Some((Some(declared.ok()?), rest))
            }
            _ => Some((None, bytes)),
        }
    }
}

/// The described types that have crossed a link in one epoch. A writer starts the next epoch rather than pass the
/// limit, so a reader that keeps the same set never passes it either.
#[derive(Debug, Default)]
pub(crate) struct KnownTypes {
    by_fingerprint: HashMap<u64, PayloadType>,
    memory_bytes: usize,
}

impl KnownTypes {
    const MOST_BYTES: usize = 16 << 20;

    pub(crate) fn find(&self, fingerprint: u64) -> Option<PayloadType> {
        self.by_fingerprint.get(&fingerprint).cloned()
    }

    pub(crate) fn contains(&self, declared: &PayloadType) -> bool {
        self.by_fingerprint.contains_key(&declared.fingerprint)
    }

    /// Adds a type unless it is there. Returns false if that would pass the limit.
    #[must_use]
    pub(crate) fn add(&mut self, declared: &PayloadType) -> bool {
        if self.contains(declared) {
            return true;
        }
        let memory_bytes = self.memory_bytes + declared.memory_bytes();
        if memory_bytes > Self::MOST_BYTES {
            return false;
        }
        self.by_fingerprint.insert(declared.fingerprint, declared.clone());
        self.memory_bytes = memory_bytes;
        true
    }

    pub(crate) fn clear(&mut self) {
        self.by_fingerprint.clear();
        self.memory_bytes = 0;
    }
}
