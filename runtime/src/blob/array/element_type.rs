//! The type of an array's elements.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytemuck::Pod;

use super::descr::{self, Scalar, Struct};
use super::literal::{Problem, Reader};
use crate::limits::MAX_ARRAY_HEADER_BYTES;
use crate::types::Recent;
use crate::types::address::invalid;
use crate::types::payload_type::first_difference;
use crate::{Error, Field, PayloadType, Result, Typed};

/// The type of an [`Array`](crate::Array)'s elements: any NumPy dtype that holds no Python objects. It is cheap to clone.
///
/// Two types are equal if NumPy [spells](Self::numpy) them the same. To ask whether one can be read as another, use
/// [`accepts`](Self::accepts).
#[derive(Clone)]
pub struct ElementType {
    kind: ElementKind,
    size_bytes: usize,
    details: Details,
}

#[derive(Clone)]
enum Details {
    /// One of [`NUMBERS`], which need no allocation.
    Number {
        descr: &'static str,
        name: &'static str,
    },
    Other(Arc<Other>),
}

struct Other {
    descr: Box<str>,
    is_swapped: bool,
    fields: Vec<Field>,
}

/// What each element of an array holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ElementKind {
    /// One byte, which is zero for false.
    Bool,
    /// An integer of 1, 2, 4 or 8 bytes with no sign.
    Unsigned,
    /// An integer of those sizes, in two's complement.
    Signed,
    /// An IEEE 754 number of 2, 4 or 8 bytes, or else the sender's `long double`.
    Float,
    /// Two floats: the real part, and then the imaginary one.
    Complex,
    /// An `i64` that counts some unit of time since 1970.
    DateTime,
    /// An `i64` that counts some unit of time.
    TimeDelta,
    /// A string of bytes, filled up with zeros.
    Bytes,
    /// A string of UTF-32, filled up with zeros.
    Text,
    /// Bytes of which nothing is said.
    Opaque,
    /// A struct with [fields](ElementType::fields).
    Struct,
}

/// A Rust type that an array's elements can have: a number of up to 8 bytes, or a [`Typed`](trait@Typed) struct.
#[diagnostic::on_unimplemented(
    message = "nearwire cannot describe an array of `{Self}`",
    note = "an element is a number of up to 8 bytes, or a struct with `#[derive(nearwire::Typed)]`",
    note = "for another type, give `Pool::allocate_array` an `ElementType` and use `plain_slice`"
)]
pub trait Element: Pod {
    #[doc(hidden)]
    fn element_type() -> ElementType;
}

impl<T: Typed> Element for T {
    fn element_type() -> ElementType {
        ElementType::of_struct(PayloadType::of::<T>())
            .expect("a struct has no foreign schema, and is within the limit of an element")
    }
}

macro_rules! number {
    ($kind:ident, $size_bytes:literal, $code:literal, $name:literal) => {{
        let descr = match ($size_bytes, cfg!(target_endian = "little")) {
            (1, _) => concat!("'|", $code, "'"),
            (_, true) => concat!("'<", $code, "'"),
            (_, false) => concat!("'>", $code, "'"),
        };
        let details = Details::Number { descr, name: $name };
        ElementType { kind: ElementKind::$kind, size_bytes: $size_bytes, details }
    }};
}

static NUMBERS: [ElementType; 14] = [
    number!(Unsigned, 1, "u1", "uint8"),
    number!(Unsigned, 2, "u2", "uint16"),
    number!(Unsigned, 4, "u4", "uint32"),
    number!(Unsigned, 8, "u8", "uint64"),
    number!(Signed, 1, "i1", "int8"),
    number!(Signed, 2, "i2", "int16"),
    number!(Signed, 4, "i4", "int32"),
    number!(Signed, 8, "i8", "int64"),
    number!(Float, 4, "f4", "float32"),
    number!(Float, 8, "f8", "float64"),
    ElementType::BOOL,
    ElementType::FLOAT16,
    ElementType::COMPLEX64,
    ElementType::COMPLEX128,
];

macro_rules! elements {
    ($kind:ident: $($number:ty),*) => {$(
        impl Element for $number {
            #[inline]
            fn element_type() -> ElementType {
                ElementType::number(ElementKind::$kind, size_of::<Self>()).expect("NumPy has it")
            }
        }
    )*};
}

elements!(Unsigned: u8, u16, u32, u64, usize);
elements!(Signed: i8, i16, i32, i64, isize);
elements!(Float: f32, f64);

/// How many structs a thread remembers in each of its two tables.
const REMEMBERED_STRUCTS: usize = 16;

// A stream of arrays repeats its few types, and reading or writing a struct's descr takes many allocations.
thread_local! {
    /// The structs whose descr this thread has read, newest first.
    static READ: RefCell<VecDeque<ElementType>> = RefCell::default();
    /// What [`ElementType::of_struct`] has given, by the declared type's fingerprint and size.
    static DECLARED: RefCell<Recent<(u64, usize), ElementType, REMEMBERED_STRUCTS>> = RefCell::default();
}

impl ElementType {
    /// NumPy's `bool`. Read and write it as `u8`, with `plain_slice`.
    pub const BOOL: Self = number!(Bool, 1, "b1", "bool");

    /// NumPy's `float16`. Read and write it as the `f16` of the crate `half`, or as the bits in a `u16`.
    pub const FLOAT16: Self = number!(Float, 2, "f2", "float16");

    /// NumPy's `complex64`. Read and write it as `[f32; 2]`, or as the `Complex32` of the crate `num-complex`.
    pub const COMPLEX64: Self = number!(Complex, 8, "c8", "complex64");

    /// NumPy's `complex128`, which is as [`COMPLEX64`](Self::COMPLEX64) with `f64`.
    pub const COMPLEX128: Self = number!(Complex, 16, "c16", "complex128");

    /// The type of `T`. A struct keeps the names and offsets of its fields.
    #[inline]
    pub fn of<T: Element>() -> Self {
        T::element_type()
    }

    /// A bool, an integer, a float or a complex number in this host's byte order, if every NumPy has one of that size.
    #[inline]
    pub fn number(kind: ElementKind, size_bytes: usize) -> Option<Self> {
        NUMBERS.iter().find(|it| (it.kind, it.size_bytes) == (kind, size_bytes)).cloned()
    }

    /// The type of a declared struct, without its name. One that lists no fields is [opaque](ElementKind::Opaque), and
    /// so is an integer of 16 bytes within one. A type with a foreign schema is refused, because it has no one size.
    pub fn of_struct(declared: &PayloadType) -> Result<Self> {
        if declared.schema().is_some() {
            let problem = "has a foreign schema, so it cannot be the type of an array's elements";
            return Err(invalid("payload type", declared.name(), problem));
        }
        let key = (declared.fingerprint(), declared.size_bytes());
        if let Ok(Some(known)) = DECLARED.try_with(|known| known.borrow().get(&key).cloned()) {
            return Ok(known);
        }
        let mut descr = String::new();
        descr::write_struct(&mut descr, declared.fields(), declared.size_bytes());
        let made = Self::from_numpy(&descr)?;
        // A thread that is ending has no table any more.
        let _ = DECLARED.try_with(|known| known.borrow_mut().insert(key, made.clone()));
        Ok(made)
    }

    /// Reads a type as a `.npy` header spells it, with the quotes: `'<f4'`, or `[('x', '<f4'), ('id', '<u4')]`. That is
    /// the `repr` of what `numpy.lib.format.dtype_to_descr` gives.
    pub fn from_numpy(descr: &str) -> Result<Self> {
        Error::check_limit("bytes of an element type", descr.len(), MAX_ARRAY_HEADER_BYTES)?;
        let mut reader = Reader::new(descr);
        let read = Self::read(&mut reader).and_then(|read| reader.expect_end().map(|()| read));
        read.map_err(|problem| invalid("element type", descr, &format!("is refused: {problem}")))
    }

    /// Takes a descr off the front of a text.
    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Problem> {
        if reader.rest().starts_with('[') {
            return Self::read_struct(reader);
        }
        let string = reader.string()?;
        let scalar = Scalar::parse(&string)?;
        let Scalar { kind, size_bytes, is_swapped, .. } = scalar;
        if !is_swapped && let Some(number) = Self::number(kind, size_bytes) {
            return Ok(number);
        }
        let other = Other { descr: scalar.descr().into(), is_swapped, fields: Vec::new() };
        Ok(Self { kind, size_bytes, details: Details::Other(Arc::new(other)) })
    }

    fn read_struct(reader: &mut Reader<'_>) -> Result<Self, Problem> {
        // A list ends at its closing bracket, so a text that starts with a known list has just that list next.
        let known = READ.try_with(|read| {
            for known in read.borrow().iter() {
                if reader.take(known.numpy()) {
                    return Some(known.clone());
                }
            }
            None
        });
        if let Ok(Some(known)) = known {
            return Ok(known);
        }
        let text = reader.rest();
        let Struct { size_bytes, fields } = descr::read_struct(reader)?;
        let descr = text[..text.len() - reader.rest().len()].trim_ascii_end().into();
        let details = Details::Other(Arc::new(Other { descr, is_swapped: false, fields }));
        let made = Self { kind: ElementKind::Struct, size_bytes, details };
        // The bound on the size keeps a peer from filling each thread's memory.
        if made.numpy().len() <= MAX_ARRAY_HEADER_BYTES / REMEMBERED_STRUCTS {
            let _ = READ.try_with(|read| {
                let mut read = read.borrow_mut();
                read.truncate(REMEMBERED_STRUCTS - 1);
                read.push_front(made.clone());
            });
        }
        Ok(made)
    }

    /// The type as a `.npy` header spells it. See [`from_numpy`](Self::from_numpy).
    #[inline]
    pub fn numpy(&self) -> &str {
        match &self.details {
            Details::Number { descr, .. } => descr,
            Details::Other(other) => &other.descr,
        }
    }

    /// What each element holds.
    #[inline]
    pub fn kind(&self) -> ElementKind {
        self.kind
    }

    /// The size of one element, which may be zero.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Whether the bytes of an element are in the opposite order to this host's. It is false for a struct.
    pub fn is_swapped(&self) -> bool {
        matches!(&self.details, Details::Other(other) if other.is_swapped)
    }

    /// The fields of a struct, as a [`Typed`](trait@Typed) struct must declare them to read it. Fields with no bytes
    /// are left out, and so is padding: that includes each field whose name starts with `_`.
    ///
    /// | NumPy's | Is given as |
    /// |---|---|
    /// | `bool` | `u8` |
    /// | `datetime64`, `timedelta64` | `i64` |
    /// | `complex64`, `complex128` | `[f32; 2]`, `[f64; 2]` |
    /// | text | an array of `u32` |
    /// | any other type that a field cannot have, or a swapped one | an array of `u8` |
    pub fn fields(&self) -> &[Field] {
        match &self.details {
            Details::Number { .. } => &[],
            Details::Other(other) => &other.fields,
        }
    }

    /// Whether elements of the type that was `sent` can be read as this one. The two must be equal, or be structs with
    /// the same size and [fields](Self::fields).
    #[inline]
    pub fn accepts(&self, sent: &Self) -> bool {
        self == sent || self.is_like(sent) && self.fields() == sent.fields()
    }

    /// Whether both are structs of one size that have fields to compare.
    fn is_like(&self, other: &Self) -> bool {
        self.size_bytes == other.size_bytes && !self.fields().is_empty()
    }

    /// Fails with [`Error::WrongElementType`], which names both types, unless this one [`accepts`](Self::accepts) the other.
    #[inline]
    pub fn check(&self, sent: &Self) -> Result<()> {
        if self.accepts(sent) { Ok(()) } else { Err(self.refusal(sent)) }
    }

    #[cold]
    fn refusal(&self, sent: &Self) -> Error {
        let mut found = sent.brief();
        if (self.kind, sent.kind) == (ElementKind::Struct, ElementKind::Struct) {
            let difference = first_difference(self.fields(), sent.fields()).unwrap_or_else(|| {
                format!("has {} bytes rather than {}", sent.size_bytes, self.size_bytes)
            });
            found = format!("{found}, which {difference},");
        }
        Error::WrongElementType { wanted: self.brief().into(), found: found.into() }
    }

    /// The type's text, cut to a length that suits an error.
    pub(super) fn brief(&self) -> String {
        let text = self.to_string();
        let shown = &text[..text.floor_char_boundary(200)];
        if shown.len() < text.len() { format!("{shown}...") } else { text }
    }
}

impl PartialEq for ElementType {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.numpy() == other.numpy()
    }
}

impl Eq for ElementType {}

impl Hash for ElementType {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.numpy().hash(state);
    }
}

/// Shows the type much as NumPy does: `float32`, `>i8` or `[('x', '<f4')]`. What is not printable is escaped.
impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Details::Number { name, .. } = self.details {
            return f.write_str(name);
        }
        for character in self.numpy().trim_matches('\'').chars() {
            match character {
                '\'' | '"' | '\\' => f.write_char(character)?,
                _ => write!(f, "{}", character.escape_debug())?,
            }
        }
        Ok(())
    }
}

impl fmt::Debug for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ElementType({self})")
    }
}
