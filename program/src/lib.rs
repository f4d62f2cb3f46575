//! What nearwire's programs have in common. It is no public API.

#![forbid(unsafe_code)]

mod arguments;
#[cfg(feature = "tls")]
mod certificates;
mod users;

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub use crate::arguments::parse;
#[cfg(feature = "tls")]
pub use crate::certificates::{check_certificates, read_certificates};
pub use crate::users::check_same_user;

/// Writes a line to standard error in one piece, if it can.
pub fn note(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// For a program that holds a descriptor for each of many processes or clients.
pub fn raise_descriptor_limit() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most).context("cannot raise the limit on descriptors")
}
