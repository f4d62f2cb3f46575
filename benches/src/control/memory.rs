//! The memory that processes take, as the kernel tells it.

use std::collections::HashMap;
use std::fs;

use anyhow::{Context, Result};
use nix::unistd::Pid;

/// Private pages, page tables, and every shared mapping once. A mapping counts at its full size,
/// touched or not. The kernel's own small objects, such as inodes, are left out.
pub fn footprint_bytes(processes: &[Pid]) -> Result<u64> {
    let mut private_bytes = 0;
    let mut shared = HashMap::new();
    for &process in processes {
        // `status` has an estimate of the private pages; `smaps_rollup` counts them.
        private_bytes += field_bytes(process, "smaps_rollup", "Anonymous:")?;
        private_bytes += field_bytes(process, "status", "VmPTE:")?;
        shared.extend(read(process, "maps")?.lines().filter_map(shared_mapping));
    }
    Ok(private_bytes + shared.values().sum::<u64>())
}

/// The identity and size of a mapping, if it is shared.
fn shared_mapping(line: &str) -> Option<(String, u64)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [range, permissions, offset, device, inode] = *fields.first_chunk()?;
    let (start, end) = range.split_once('-')?;
    let size_bytes = u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?;
    permissions.ends_with('s').then(|| (format!("{device} {inode} {offset}"), size_bytes))
}

fn field_bytes(process: Pid, file: &str, key: &str) -> Result<u64> {
    let kib: Option<u64> = read(process, file)?
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_suffix("kB")?.trim().parse().ok());
    Ok(1024 * kib.with_context(|| format!("/proc/{process}/{file} has no `{key}`"))?)
}

fn read(process: Pid, file: &str) -> Result<String> {
    let path = format!("/proc/{process}/{file}");
    fs::read_to_string(&path).with_context(|| format!("reading {path}"))
}
