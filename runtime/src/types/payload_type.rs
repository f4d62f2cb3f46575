//! Declared types, which let programs in different languages check that they mean the same bytes.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use crate::limits::{MAX_ALIGN_BYTES, MAX_PAYLOAD_BYTES, MAX_TYPE_NAME_BYTES};
use crate::{Error, Result};

/// Plain data with a name that its senders and receivers agree on, in Rust, C or C++.
///
/// ```no_run
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Quote { bid: f64, ask: f64 }
///
/// impl nearwire::Typed for Quote {
///     const NAME: &str = "market.Quote";
/// }
///
/// # let mut worker = nearwire::Worker::unnamed()?;
/// worker.to("book")?.send_typed("quote", &Quote { bid: 1.0, ask: 1.5 })?;
/// let bid = worker.recv()?.typed::<Quote>()?.bid;
/// # Ok::<(), nearwire::Error>(())
/// ```
pub trait Typed: Pod {
    /// Fields are not compared, so change the name when they change.
    const NAME: &str;
}

/// The name, size and alignment of a payload. It crosses each ring only once.
#[derive(Clone, Debug)]
pub struct PayloadType {
    name: Name,
    size_bytes: u64,
    align_bytes: u8,
}

#[derive(Clone, Debug)]
enum Name {
    Static(&'static str),
    Shared(Arc<str>),
}

/// Starts a type's bytes. No text does.
const TYPED: u8 = 0xfc;

const HEAD_BYTES: usize = 11;

/// The most that [`PayloadType::write`] writes.
pub(crate) const MAX_TYPE_BYTES: usize = HEAD_BYTES + MAX_TYPE_NAME_BYTES;

const fn problem(name: &str, size_bytes: usize, align_bytes: usize) -> Option<&'static str> {
    const _: () = assert!(MAX_TYPE_NAME_BYTES == 128 && MAX_ALIGN_BYTES == 64);
    if name.is_empty() || name.len() > MAX_TYPE_NAME_BYTES {
        Some("needs a name of 1 to 128 bytes")
    } else if !align_bytes.is_power_of_two() || align_bytes > MAX_ALIGN_BYTES {
        Some("needs an alignment that is a power of two, up to 64")
    } else if !size_bytes.is_multiple_of(align_bytes) {
        Some("needs a size that is a multiple of its alignment")
    } else if size_bytes > MAX_PAYLOAD_BYTES {
        Some("is larger than a payload may be")
    } else {
        None
    }
}

impl PayloadType {
    /// Declares a type that is known only at run time.
    pub fn new(name: &str, size_bytes: usize, align_bytes: usize) -> Result<Self> {
        match problem(name, size_bytes, align_bytes) {
            Some(problem) => Err(crate::types::address::invalid("payload type", name, problem)),
            None => Ok(Self {
                name: Name::Shared(name.into()),
                size_bytes: size_bytes as u64,
                align_bytes: align_bytes as u8,
            }),
        }
    }

    /// The type of `T`. This fails to compile where [`new`](Self::new) would fail.
    #[inline(always)]
    pub const fn of<T: Typed>() -> &'static Self {
        const {
            if let Some(problem) = problem(T::NAME, size_of::<T>(), align_of::<T>()) {
                panic!("{}", problem);
            }
            &Self {
                name: Name::Static(T::NAME),
                size_bytes: size_of::<T>() as u64,
                align_bytes: align_of::<T>() as u8,
            }
        }
    }

    /// The agreed name.
    #[inline]
    pub fn name(&self) -> &str {
        match &self.name {
            Name::Static(name) => name,
            Name::Shared(name) => name,
        }
    }

    /// The size of a value.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.size_bytes as usize
    }

    /// The alignment of a value.
    #[inline]
    pub fn align_bytes(&self) -> usize {
        self.align_bytes.into()
    }

    /// Fails with [`Error::WrongType`] unless a payload, as its sender `declared` it, is one value
    /// of this type.
    #[inline]
    pub fn check(&self, declared: Option<&Self>, payload_bytes: usize) -> Result<()> {
        if declared == Some(self) && payload_bytes == self.size_bytes() {
            return Ok(());
        }
        Err(self.is_not(declared, payload_bytes))
    }

    #[cold]
    fn is_not(&self, declared: Option<&Self>, payload_bytes: usize) -> Error {
        let found = match declared {
            Some(declared) if declared != self => declared.to_string(),
            Some(_) => format!("{payload_bytes} bytes"),
            None => format!("{payload_bytes} bytes of no declared type"),
        };
        Error::WrongType { wanted: self.clone(), found: found.into() }
    }

    #[inline]
    fn head(&self) -> [u8; HEAD_BYTES] {
        let mut head = [0; HEAD_BYTES];
        head[..3].copy_from_slice(&[TYPED, self.name().len() as u8, self.align_bytes]);
        head[3..].copy_from_slice(&self.size_bytes.to_le_bytes());
        head
    }

    /// Writes a type, or nothing, for [`read`](Self::read).
    #[inline]
    pub(crate) fn write(declared: Option<&Self>, bytes: &mut Vec<u8>) {
        if let Some(declared) = declared {
            bytes.extend(declared.head());
            bytes.extend(declared.name().as_bytes());
        }
    }

    /// What follows this type, if `bytes` start with it.
    #[inline]
    pub(crate) fn strip<'b>(&self, bytes: &'b [u8]) -> Option<&'b [u8]> {
        bytes.strip_prefix(&self.head())?.strip_prefix(self.name().as_bytes())
    }

    /// The type that `bytes` start with, if they do, and the rest. Gives nothing if it is malformed.
    pub(crate) fn read(bytes: &[u8]) -> Option<(Option<Self>, &[u8])> {
        let [TYPED, rest @ ..] = bytes else {
            return Some((None, bytes));
        };
        let (&[name_bytes, align_bytes], rest) = rest.split_first_chunk()?;
        let (size_bytes, rest) = rest.split_first_chunk()?;
        let (name, rest) = rest.split_at_checked(name_bytes.into())?;
        let size_bytes = u64::from_le_bytes(*size_bytes).try_into().ok()?;
        let declared = Self::new(str::from_utf8(name).ok()?, size_bytes, align_bytes.into());
        Some((Some(declared.ok()?), rest))
    }
}

impl PartialEq for PayloadType {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        (self.size_bytes, self.align_bytes) == (other.size_bytes, other.align_bytes)
            && (std::ptr::eq(self.name(), other.name()) || self.name() == other.name())
    }
}

impl Eq for PayloadType {}

impl fmt::Display for PayloadType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({} bytes, aligned to {})", self.name(), self.size_bytes, self.align_bytes)
    }
}
