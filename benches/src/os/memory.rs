//! The memory that processes take, as the kernel tells it.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use nix::unistd::Pid;

/// The unit of `st_blocks`, on every file system.
const BLOCK_BYTES: u64 = 512;

/// The memory that the processes take together: private pages, page tables, and the allocated part
/// of each shared file, counted once. The kernel's own small objects, such as inodes, are left out.
pub fn footprint_bytes(processes: &[Pid]) -> Result<u64> {
    let mut private_bytes = 0;
    let mut shared = HashMap::new();
    for &process in processes {
        // `status` has an estimate of the private pages; `smaps_rollup` counts them.
        private_bytes += field_bytes(process, "smaps_rollup", "Anonymous:")?;
        private_bytes += field_bytes(process, "status", "VmPTE:")?;
        for mapping in shared_mappings(&read(process, "smaps")?) {
            // Resident pages are second best: they leave out those that no process has touched,
            // and they tell only of the part of the file that is mapped.
            let (part, bytes) = match mapping.allocated_bytes(process) {
                Some(bytes) => (None, bytes),
                None => (Some(mapping.offset), mapping.resident_bytes),
            };
            let most_bytes = shared.entry((mapping.file, part)).or_insert(0);
            *most_bytes = bytes.max(*most_bytes);
        }
    }
    Ok(private_bytes + shared.values().sum::<u64>())
}

/// The most memory that this process has had resident.
pub fn peak_resident_bytes() -> Result<u64> {
    peak_resident_bytes_of(Pid::this())
}

pub fn peak_resident_bytes_of(process: Pid) -> Result<u64> {
    field_bytes(process, "status", "VmHWM:")
}

/// A shared mapping, as `smaps` describes it.
struct Mapping {
    start: u64,
    end: u64,
    offset: u64,
    /// The device and the inode.
    file: String,
    path: String,
    resident_bytes: u64,
}

impl Mapping {
    /// Parses a line of `smaps`, if it is the first line of a shared mapping's entry.
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (&[range, permissions, offset, device, inode], path) = fields.split_first_chunk()?;
        if !permissions.ends_with('s') {
            return None;
        }
        let (start, end) = range.split_once('-')?;
        Some(Self {
            start: u64::from_str_radix(start, 16).ok()?,
            end: u64::from_str_radix(end, 16).ok()?,
            offset: u64::from_str_radix(offset, 16).ok()?,
            file: format!("{device} {inode}"),
            path: path.join(" "),
            resident_bytes: 0,
        })
    }

    /// What the whole file takes. A memfd has no path, so only a privileged user can ask about one.
    fn allocated_bytes(&self, process: Pid) -> Option<u64> {
        let link = format!("/proc/{process}/map_files/{:x}-{:x}", self.start, self.end);
        let metadata = fs::metadata(link).or_else(|_| fs::metadata(&self.path)).ok()?;
        Some(metadata.blocks() * BLOCK_BYTES)
    }
}

fn shared_mappings(smaps: &str) -> Vec<Mapping> {
    let mut mappings = Vec::new();
    let mut current = None;
    for line in smaps.lines() {
        if let Some(mapping) = Mapping::parse(line) {
            current = Some(mapping);
        } else if let Some(resident_bytes) = parse_field(line, "Rss:")
            && let Some(mapping) = current.take()
        {
            mappings.push(Mapping { resident_bytes, ..mapping });
        }
    }
    mappings
}

fn field_bytes(process: Pid, file: &str, key: &str) -> Result<u64> {
    let bytes = read(process, file)?.lines().find_map(|line| parse_field(line, key));
    bytes.with_context(|| format!("/proc/{process}/{file} has no `{key}`"))
}

/// The bytes in a line such as `Rss: 4 kB`, if it has this key.
fn parse_field(line: &str, key: &str) -> Option<u64> {
    let kib: u64 = line.strip_prefix(key)?.strip_suffix("kB")?.trim().parse().ok()?;
    Some(1024 * kib)
}

fn read(process: Pid, file: &str) -> Result<String> {
    let path = format!("/proc/{process}/{file}");
    fs::read_to_string(&path).with_context(|| format!("reading {path}"))
}

#[cfg(test)]
mod tests {
    use memmap2::MmapMut;

    use super::*;

    #[test]
    fn a_sparse_file_counts_for_what_is_allocated_however_often_it_is_mapped() {
        const MIB: u64 = 1 << 20;
        let file = tempfile::tempfile_in("/dev/shm").unwrap();
        file.set_len(1024 * MIB).unwrap();
        let before_bytes = footprint_bytes(&[Pid::this()]).unwrap();
        // SAFETY: the file has no name, so nothing else can change or shorten it.
        let mut mappings = [(); 2].map(|()| unsafe { MmapMut::map_mut(&file) }.unwrap());
        for mapping in &mut mappings {
            mapping[..64 * MIB as usize].fill(1);
        }
        let bytes = footprint_bytes(&[Pid::this()]).unwrap() - before_bytes;
        // Other tests use the heap meanwhile.
        assert!((48 * MIB..96 * MIB).contains(&bytes), "{bytes}");
    }
}
