//! Declared types, which let programs in different languages check that they mean the same bytes.

mod comparison;
mod description;
mod encoding;
mod field;

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytemuck::Pod;

pub(crate) use self::comparison::first_difference;
pub use self::description::Schema;
use self::description::{Content, Description};
pub(crate) use self::encoding::{KnownTypes, MAX_ENCODED_BYTES, MAX_TYPE_BYTES};
pub use self::field::{Field, FieldKind, FieldShape, FieldType};
use crate::limits::MAX_SCHEMA_BYTES;
use crate::types::address::invalid;
use crate::{Error, Result};

/// Plain data with a name that its senders and receivers agree on, in Rust, C or C++.
///
/// Derive it, and the type carries its fields. A reader whose fields differ is then refused, and one whose fields are
/// the first of the sender's is served.
///
/// ```no_run
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable, nearwire::Typed)]
/// #[nearwire(name = "market.Quote")]
/// #[repr(C)]
/// struct Quote { bid: f64, ask: f64 }
///
/// # let mut worker = nearwire::Worker::unnamed()?;
/// worker.to("book")?.send_typed("quote", &Quote { bid: 1.0, ask: 1.5 })?;
/// let bid = worker.recv()?.typed::<Quote>()?.bid;
/// # Ok::<(), nearwire::Error>(())
/// ```
pub trait Typed: Pod {
    /// What senders and receivers call the type.
    const NAME: &str;

    /// The fields, in the order of their offsets, each with a name of its own, and with no padding. With none, only the
    /// name, the size and the alignment are compared.
    const FIELDS: &[Field] = &[];
}

/// The declared type of a payload: a name, with the size, alignment and perhaps the fields of a struct, or else with a
/// foreign schema. It is cheap to clone, and crosses each link only once.
///
/// Two types are equal if they say exactly the same. To ask whether one can be read as another, use
/// [`accepts`](Self::accepts).
#[derive(Clone)]
pub struct PayloadType {
    /// A hash of all that the type says. Each process works it out for itself, and takes no peer's word for it.
    fingerprint: u64,
    /// The size that a payload must have, or else [`ANY_SIZE`] or [`CARRIER_SIZE`].
    payload_bytes: u64,
    description: Stored,
}

/// Stand in place of the size for a foreign schema and for a [carrier](PayloadType::carrier). Both fit any payload.
const ANY_SIZE: u64 = u64::MAX - 1;
const CARRIER_SIZE: u64 = u64::MAX;

/// Turns the fingerprint of a type into that of its [carrier](PayloadType::carrier).
const CARRIER_SALT: u64 = 0x243f_6a88_85a3_08d3;

#[derive(Clone)]
enum Stored {
    Static(&'static Description),
    Shared(Arc<Shared>),
}

struct Shared {
    description: Description,
    /// The fingerprint of the last other type that was found to accept this one, or zero. It spares a reader with
    /// fewer fields a comparison for each message.
    accepted_by: AtomicU64,
}

impl PayloadType {
    /// Declares a struct by its name, size and alignment alone, at run time.
    pub fn new(name: &str, size_bytes: usize, align_bytes: usize) -> Result<Self> {
        Self::with_fields(name, size_bytes, align_bytes, [])
    }

    /// Declares a struct with its fields, at run time. They may come in any order. One whose name starts with `_` is
    /// padding, and is left out.
    pub fn with_fields(
        name: &str,
        size_bytes: usize,
        align_bytes: usize,
        fields: impl IntoIterator<Item = Field>,
    ) -> Result<Self> {
        let fields = Cow::Owned(field::arrange(fields));
        Self::checked(name, Content::Struct { size_bytes, align_bytes, fields })
    }

    /// Declares a type of another system, whose payloads have any size. `encoding` says how to understand `schema`, as
    /// `protobuf`, `flatbuffer`, `ros2msg` or `jsonschema` do. nearwire only carries those bytes.
    pub fn with_schema(name: &str, encoding: &str, schema: &[u8]) -> Result<Self> {
        Error::check_limit("bytes of schema", schema.len(), MAX_SCHEMA_BYTES)?;
        Self::checked(name, Content::Foreign { encoding: encoding.into(), schema: schema.into() })
    }

    fn checked(name: &str, content: Content) -> Result<Self> {
        let description = Description { name: Cow::Owned(name.into()), content };
        if let Some(problem) = description.problem() {
            return Err(invalid("payload type", name, problem));
        }
        field::check_names(description.fields())?;
        Ok(Self {
            fingerprint: description.fingerprint(),
            payload_bytes: description.payload_bytes(),
            description: Stored::Shared(Arc::new(Shared {
                description,
                accepted_by: AtomicU64::new(0),
            })),
        })
    }

    /// The type of `T`. This fails to compile where [`with_fields`](Self::with_fields) would fail.
    #[inline(always)]
    pub const fn of<T: Typed>() -> &'static Self {
        const {
            let description = Description::of::<T>();
            if let Some(problem) = description.problem() {
                panic!("{}", problem);
            }
            &Self {
                fingerprint: description.fingerprint(),
                payload_bytes: size_of::<T>() as u64,
                description: Stored::Static(description),
            }
        }
    }

    #[inline]
    fn description(&self) -> &Description {
        match &self.description {
            Stored::Static(description) => description,
            Stored::Shared(shared) => &shared.description,
        }
    }

    /// The agreed name.
    #[inline]
    pub fn name(&self) -> &str {
        &self.description().name
    }

    /// The size of a value. It is zero if payloads may have any size, as with a foreign schema.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        if self.payload_bytes >= ANY_SIZE { 0 } else { self.payload_bytes as usize }
    }

    /// The alignment of a value. It is 1 for a type with a foreign schema.
    #[inline]
    pub fn align_bytes(&self) -> usize {
        match self.description().content {
            Content::Struct { align_bytes, .. } => align_bytes,
            Content::Foreign { .. } => 1,
        }
    }

    /// The fields in the order of their offsets, or none if the type does not list them. They lie within any payload
    /// that comes with this type.
    pub fn fields(&self) -> &[Field] {
        if self.is_carrier() { &[] } else { self.description().fields() }
    }

    /// The foreign schema, if the type has one.
    pub fn schema(&self) -> Option<Schema<'_>> {
        self.description().schema()
    }

    /// A hash of all that the type says, by which equal types are known. It is the same in each language and on each
    /// host, but may change with the [layout version](crate::LAYOUT_VERSION).
    #[inline(always)]
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// About how much memory the type takes, with its fields or its schema.
    pub fn memory_bytes(&self) -> usize {
        self.description().memory_bytes()
    }

    /// Whether a payload of this size can have this type.
    #[inline(always)]
    pub(crate) fn fits(&self, payload_bytes: usize) -> bool {
        self.payload_bytes == payload_bytes as u64 || self.payload_bytes >= ANY_SIZE
    }

    /// Whether the type says more than a name, a size and an alignment. Its description then crosses a link apart from
    /// the messages, which name it by its fingerprint.
    #[inline]
    pub(crate) fn is_described(&self) -> bool {
        self.payload_bytes >= ANY_SIZE || !self.fields().is_empty()
    }

    /// The type of a payload of any size that holds values of this type among other things, as a batch of writes to
    /// shared state does. It takes this type's description across a link, but shows neither its size nor its fields.
    pub(crate) fn carrier(&self) -> Self {
        let fingerprint = self.fingerprint ^ CARRIER_SALT;
        Self { fingerprint, payload_bytes: CARRIER_SIZE, description: self.description.clone() }
    }

    pub(crate) fn is_carrier(&self) -> bool {
        self.payload_bytes == CARRIER_SIZE
    }

    /// The type that this one is the [carrier](Self::carrier) of, if it is a carrier.
    pub(crate) fn carried(&self) -> Option<Self> {
        self.is_carrier().then(|| Self {
            fingerprint: self.fingerprint ^ CARRIER_SALT,
            payload_bytes: self.description().payload_bytes(),
            description: self.description.clone(),
        })
    }
}

impl PartialEq for PayloadType {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (self.fingerprint, self.payload_bytes) == (other.fingerprint, other.payload_bytes)
    }
}

impl Eq for PayloadType {}

impl Hash for PayloadType {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.fingerprint);
    }
}

impl fmt::Display for PayloadType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, size_bytes, align_bytes) = (self.name(), self.size_bytes(), self.align_bytes());
        match self.schema() {
            Some(schema) => write!(f, "{name:?} (encoded as {:?})", schema.encoding()),
            None => write!(f, "{name:?} ({size_bytes} bytes, aligned to {align_bytes})"),
        }
    }
}

impl fmt::Debug for PayloadType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PayloadType")
            .field("name", &self.name())
            .field("size_bytes", &self.size_bytes())
            .field("align_bytes", &self.align_bytes())
            .field("fields", &self.fields())
            .field("schema", &self.schema())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A peer can declare a carrier for any message, and a program walks the fields of whatever type fits its payload.
    #[test]
    fn a_carrier_promises_nothing_of_its_payload_and_still_takes_its_type_across() {
        let fields = [Field::number("price", 8, FieldKind::Float, 8)];
        let declared = PayloadType::with_fields("Quote", 16, 8, fields).unwrap();
        let carrier = PayloadType::decode(&declared.carrier().encode()).unwrap();
        assert!(carrier.fits(1));
        assert_eq!((carrier.size_bytes(), carrier.fields()), (0, &[][..]));
        assert!(!declared.accepts(Some(&carrier), 16));
        let carried = carrier.carried().unwrap();
        assert_eq!((&carried, carried.fields()), (&declared, declared.fields()));
    }

    /// A receiver leaves padding out, and so would come to another fingerprint and break the link off.
    #[test]
    fn padding_among_fields_that_are_listed_by_hand_is_a_problem() {
        const FIELDS: &[Field] = &[Field::of::<u32>("size", 0), Field::of::<u32>("_gap", 4)];
        assert!(field::problem(FIELDS, 8).is_some_and(|problem| problem.contains("padding")));
        assert_eq!(field::problem(&FIELDS[..1], 8), None);
    }
}
