//! What a file on a board holds: the layout version and a *body*, in the format of `postcard`.
//!
//! The body is in that format too, and its type depends on the board.

use serde::{Deserialize, Serialize};

use crate::LAYOUT_VERSION;
use crate::types::reference::Incarnation;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Posting {
    /// The worker that posted. Its number is zero if the posting is the whole process's.
    pub(crate) owner: Incarnation,
    pub(crate) body: Vec<u8>,
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("every posting can be encoded")
}

/// Gives nothing unless the bytes are one value, and no more.
pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
    rest.is_empty().then_some(value)
}

/// The contents of the file for a body.
pub(crate) fn to_file(body: &[u8]) -> Vec<u8> {
    encode(&(LAYOUT_VERSION, serde_bytes::Bytes::new(body)))
}

/// The body in a file, or nothing if the file is damaged or of another version.
pub(crate) fn from_file(contents: &[u8]) -> Option<&[u8]> {
    let (version, body): (u32, _) = decode(contents)?;
    (version == LAYOUT_VERSION).then_some(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_refused_if_it_is_cut_short_or_too_long_or_of_another_version() {
        let file = to_file(b"body");
        assert_eq!(from_file(&file), Some(&b"body"[..]));
        for cut in 0..file.len() {
            assert_eq!(from_file(&file[..cut]), None);
        }
        assert_eq!(from_file(&[&file[..], b"!"].concat()), None);
        assert_eq!(from_file(&encode(&(LAYOUT_VERSION + 1, &b"body"[..]))), None);
        // The text that layout version 1 has.
        assert_eq!(from_file(b"1:14:body"), None);
    }
}
