//! The kernel's text formats, and sizes for people.

use std::path::Path;
use std::{fmt, fs, io};

use crate::{Error, Result};

/// Reads and parses a file, or gives `None` if it does not exist.
pub(crate) fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
    let cause = match fs::read(path) {
        // A process's name, which some of these files hold, need not be UTF-8.
        Ok(bytes) => match parse(&String::from_utf8_lossy(&bytes)) {
            Some(value) => return Ok(Some(value)),
            None => io::Error::new(io::ErrorKind::InvalidData, "unexpected contents"),
        },
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(cause) => cause,
    };
    let path = path.to_owned();
    Err(Error::Read { path, cause })
}

/// Reads and parses a file that must exist.
pub(crate) fn require<T>(path: &Path, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
    read(path, parse)?.ok_or_else(|| Error::Read {
        path: path.to_owned(),
        cause: io::Error::from_raw_os_error(libc::ENOENT),
    })
}

/// Parses a list such as `0-3,8`, which may be empty.
pub(crate) fn parse_list(text: &str) -> Option<Vec<u32>> {
    let mut ids = Vec::new();
    for range in text.trim().split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        // Sixteen bits hold every id that a kernel gives, and bound the list.
        let (first, last): (u16, u16) = (first.parse().ok()?, last.parse().ok()?);
        ids.extend((first..=last).map(u32::from));
    }
    Some(ids)
}

/// The rest of the first line that holds `key`.
pub(crate) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.split_once(key)?.1))
}

/// Parses a size such as `  64 kB` into bytes.
pub(crate) fn parse_size(text: &str) -> Option<u64> {
    let kib: u64 = text.trim().strip_suffix(" kB")?.parse().ok()?;
    kib.checked_mul(1024)
}

/// Shows ascending ids as the kernel does: `0-3,8`.
#[derive(Clone, Copy, Debug)]
pub struct List<'a>(pub &'a [u32]);

impl fmt::Display for List<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("none");
        }
        for (index, run) in self.0.chunk_by(|a, b| a + 1 == *b).enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "," }, run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

/// Shows a size exactly, in the largest unit that divides it.
pub(crate) struct Bytes(pub(crate) u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shift, unit) = [(30, "GiB"), (20, "MiB"), (10, "KiB")]
            .into_iter()
            .find(|&(shift, _)| self.0 != 0 && self.0.trailing_zeros() >= shift)
            .unwrap_or((0, "B"));
        write!(f, "{} {unit}", self.0 >> shift)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_round_trip() {
        let ids = parse_list("0-2,5,8-9\n").unwrap();
        assert_eq!(ids, [0, 1, 2, 5, 8, 9]);
        assert_eq!(List(&ids).to_string(), "0-2,5,8-9");
        assert_eq!(parse_list("\n"), Some(vec![]));
        assert_eq!(List(&[]).to_string(), "none");
    }

    #[test]
    fn malformed_lists_are_refused() {
        for text in ["x", "1-", "1,,2", "0-4000000000"] {
            assert_eq!(parse_list(text), None, "{text}");
        }
    }

    #[test]
    fn sizes_are_exact() {
        let shown = [0, 100, 192 << 10, 2052 << 10, 2 << 20, 1 << 30].map(|n| Bytes(n).to_string());
        assert_eq!(shown, ["0 B", "100 B", "192 KiB", "2052 KiB", "2 MiB", "1 GiB"]);
    }
}
