//! Names: addresses, and the targets that a send takes.

use std::fmt;
use std::str::FromStr;

use crate::limits::MAX_NAME_BYTES;
use crate::{Error, Reference, Result};

/// A worker's name with its domain: `worker@domain`.
///
/// Both parts are 1 to [`MAX_NAME_BYTES`] bytes of any text without `@` and NUL.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    /// It ends in a NUL, for C's sake.
    text: Box<str>,
    /// Where the `@` is.
    at: usize,
}

impl Address {
    /// Checks and joins the two names.
    pub fn new(worker: &str, domain: &str) -> Result<Self> {
        check_name("worker name", worker)?;
        check_name("domain name", domain)?;
        Ok(Self::unchecked(worker, domain))
    }

    pub(crate) fn unchecked(worker: &str, domain: &str) -> Self {
        Self { text: format!("{worker}@{domain}\0").into(), at: worker.len() }
    }

    /// Reads `worker@domain`, or a bare `worker` in `own_domain`.
    pub(crate) fn relative(text: &str, own_domain: &str) -> Result<Self> {
        let (worker, domain) = text.split_once('@').unwrap_or((text, own_domain));
        Self::new(worker, domain)
    }

    /// The part before the `@`.
    pub fn worker(&self) -> &str {
        &self.text[..self.at]
    }

    /// The part after the `@`.
    pub fn domain(&self) -> &str {
        &self.as_str()[self.at + 1..]
    }

    /// The whole address.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.text[..self.text.len() - 1]
    }

    /// The whole address followed by a NUL, to pass to C with no copy.
    #[inline]
    pub fn as_bytes_with_nul(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('@') {
            Some((worker, domain)) => Self::new(worker, domain),
            None => Err(invalid("address", text, "has no domain: write worker@domain")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

pub(crate) fn check_name(what: &'static str, name: &str) -> Result<()> {
    let problem = if name.is_empty() {
        "is empty".to_owned()
    } else if name.len() > MAX_NAME_BYTES {
        format!("is too long: {} bytes, and the limit is {MAX_NAME_BYTES}", name.len())
    } else if name.contains('@') {
        "holds an '@', which stands between a worker and its domain".to_owned()
    } else if name.contains('\0') {
        "holds a NUL".to_owned()
    } else {
        return Ok(());
    };
    Err(invalid(what, name, &problem))
}

pub(crate) fn invalid(what: &'static str, text: &str, problem: &str) -> Error {
    let shown = &text[..text.floor_char_boundary(80)];
    let cut = if shown.len() < text.len() { "..." } else { "" };
    Error::InvalidName { what, text: format!("{shown}{cut}").into(), problem: problem.into() }
}

/// Whom to send to. Calls take anything that converts to it:
///
/// - text: `worker`, `worker@domain`, or a printed reference;
/// - an [`Address`]. A name reports its holder's end once, and then reaches the successor;
/// - a [`Reference`], which stays with one incarnation.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a>(pub(crate) TargetKind<'a>);

#[derive(Clone, Copy, Debug)]
pub(crate) enum TargetKind<'a> {
    Text(&'a str),
    Reference(&'a Reference),
}

impl<'a> From<&'a str> for Target<'a> {
    #[inline]
    fn from(text: &'a str) -> Self {
        Self(TargetKind::Text(text))
    }
}

impl<'a> From<&'a String> for Target<'a> {
    #[inline]
    fn from(text: &'a String) -> Self {
        Self(TargetKind::Text(text))
    }
}

impl<'a> From<&'a Address> for Target<'a> {
    #[inline]
    fn from(address: &'a Address) -> Self {
        Self(TargetKind::Text(address.as_str()))
    }
}

impl<'a> From<&'a Reference> for Target<'a> {
    #[inline]
    fn from(reference: &'a Reference) -> Self {
        Self(TargetKind::Reference(reference))
    }
}

/// A target whose text has been read.
pub(crate) enum Parsed {
    Name(Address),
    Reference(Reference),
}

impl Target<'_> {
    pub(crate) fn parse(self, own_domain: &str) -> Result<Parsed> {
        match self.0 {
            TargetKind::Reference(reference) => Ok(Parsed::Reference(reference.clone())),
            TargetKind::Text(text) if text.matches('@').count() > 1 => {
                text.parse().map(Parsed::Reference)
            }
            TargetKind::Text(text) => Address::relative(text, own_domain).map(Parsed::Name),
        }
    }
}
