//! What ends the stream with a bridge that misbehaves.

use nearwire::{Error, Reference};

/// Another bridge has done what no sound one does. The text ends "the host is unreachable: ...".
pub(crate) type Violation = &'static str;

/// Parses a reference that another bridge has sent.
pub(crate) fn parse_reference(text: &str) -> Result<Reference, Violation> {
    text.parse().map_err(|error| match error {
        Error::Version { .. } => {
            "its processes have another layout version: run one release on every host"
        }
        _ => "it sent a malformed reference",
    })
}
