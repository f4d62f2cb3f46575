//! Asking the kernel where a mapping's pages are.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

use crate::text::{Bytes, parse_size};
use crate::{Error, Mapping, Result, huge_page_bytes, sys};

/// Where a mapping's pages were when the kernel was asked. Shown as `192 KiB on node 1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pages {
    bytes_by_node: BTreeMap<u32, u64>,
    huge_bytes: u64,
}

impl Pages {
    pub(crate) fn read(mapping: &Mapping) -> Result<Self> {
        let may_be_huge = mapping.len() >= huge_page_bytes();
        Ok(Self {
            bytes_by_node: locate(mapping)?,
            huge_bytes: if may_be_huge { smaps(mapping, "ShmemPmdMapped:")? } else { 0 },
        })
    }

    /// Each node that holds any pages, in ascending order, with how many bytes.
    pub fn nodes(&self) -> impl Iterator<Item = (u32, u64)> + '_ {
        self.bytes_by_node.iter().map(|(&node, &bytes)| (node, bytes))
    }

    /// The node that holds all the pages, if one does.
    pub fn only_node(&self) -> Option<u32> {
        let &node = self.bytes_by_node.keys().next()?;
        (self.bytes_by_node.len() == 1).then_some(node)
    }

    /// How many bytes this process has mapped as huge pages.
    pub fn huge_bytes(&self) -> u64 {
        self.huge_bytes
    }
}

impl fmt::Display for Pages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.bytes_by_node.is_empty() {
            return f.write_str("no pages");
        }
        for (index, (node, bytes)) in self.nodes().enumerate() {
            let separator = if index == 0 { "" } else { ", " };
            write!(f, "{separator}{} on node {node}", Bytes(bytes))?;
        }
        if self.huge_bytes > 0 {
            write!(f, " ({} in huge pages)", Bytes(self.huge_bytes))?;
        }
        Ok(())
    }
}

/// The bytes on each node.
pub(crate) fn locate(mapping: &Mapping) -> Result<BTreeMap<u32, u64>> {
    let page_bytes = sys::page_bytes() as u64;
    let mut bytes_by_node = BTreeMap::new();
    let mut add = |node, pages: u64| *bytes_by_node.entry(node).or_default() += pages * page_bytes;

    match sys::move_pages(mapping, None, |node| add(node, 1)) {
        Err(error) if error.is_refusal() => {}
        answer => return answer.map(|()| bytes_by_node),
    }
    let counted = scan("/proc/self/numa_maps", mapping, |line| {
        for (node, pages) in line.split(' ').filter_map(parse_node_count) {
            add(node, pages);
        }
    });
    match counted {
        // A kernel without NUMA has no such file, and all its memory is node 0.
        Err(error) if error.os_error() == Some(libc::ENOENT) => match smaps(mapping, "Rss:")? {
            0 => {}
            bytes => add(0, bytes / page_bytes),
        },
        answer => answer?,
    }
    Ok(bytes_by_node)
}

/// Parses `N1=48`: 48 pages on node 1.
fn parse_node_count(word: &str) -> Option<(u32, u64)> {
    let (node, pages) = word.strip_prefix('N')?.split_once('=')?;
    Some((node.parse().ok()?, pages.parse().ok()?))
}

/// One of the mapping's sizes in `smaps`.
fn smaps(mapping: &Mapping, key: &str) -> Result<u64> {
    let mut bytes = 0;
    scan("/proc/self/smaps", mapping, |line| {
        bytes += line.strip_prefix(key).and_then(parse_size).unwrap_or(0);
    })?;
    Ok(bytes)
}

/// Visits the lines about `mapping` in one of the kernel's tables of this process's memory.
fn scan(path: &str, mapping: &Mapping, visit: impl FnMut(&str)) -> Result<()> {
    let start = mapping.as_ptr().addr();
    File::open(path)
        .and_then(|file| scan_range(BufReader::new(file), start..start + mapping.len(), visit))
        .map_err(|cause| Error::Read { path: path.into(), cause })
}

/// Each entry opens with its address, in ascending order. The kernel walks page tables for every
/// entry that is read, so this stops as early as it can.
fn scan_range(
    table: impl BufRead,
    range: Range<usize>,
    mut visit: impl FnMut(&str),
) -> io::Result<()> {
    let mut inside = false;
    for line in table.split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        let first_word = line.split([' ', '-']).next().unwrap_or_default();
        match usize::from_str_radix(first_word, 16) {
            Ok(address) if address >= range.end => break,
            Ok(address) => inside = address >= range.start,
            Err(_) => {}
        }
        if inside {
            visit(&line);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_sees_every_part_of_a_split_mapping_and_no_neighbour() {
        let table = b"1000-2000 r--p /lib/\xff\nRss: 1\n2000-3000 rw-s\nRss: 2\n3000 default\n4000 x\nRss: 3\n";
        let mut seen = Vec::new();
        scan_range(&table[..], 0x2000..0x4000, |line| seen.push(line.to_owned())).unwrap();
        assert_eq!(seen, ["2000-3000 rw-s", "Rss: 2", "3000 default"]);
    }

    #[test]
    fn pages_are_shown_by_node() {
        let show = |nodes: &[(u32, u64)], huge_bytes| {
            let bytes_by_node = nodes.iter().copied().collect();
            Pages { bytes_by_node, huge_bytes }.to_string()
        };
        assert_eq!(show(&[], 0), "no pages");
        assert_eq!(show(&[(1, 192 << 10)], 0), "192 KiB on node 1");
        assert_eq!(
            show(&[(0, 2 << 20), (3, 4096)], 2 << 20),
            "2 MiB on node 0, 4 KiB on node 3 (2 MiB in huge pages)"
        );
    }
}
