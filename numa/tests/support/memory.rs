//! Making memfds, and finding their pages without the crate's help.

use std::fs::{self, File};
use std::os::fd::AsFd;

use nearwire_numa::{Mapping, Placement, Result};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{SysconfVar, sysconf};

pub const MIB: u64 = 1 << 20;

pub fn page_bytes() -> u64 {
    sysconf(SysconfVar::PAGE_SIZE).unwrap().unwrap() as u64
}

/// A memfd with no pages yet, and its mapping.
pub fn untouched(len_bytes: u64) -> (File, Mapping) {
    let file = File::from(memfd_create("test", MFdFlags::MFD_CLOEXEC).unwrap());
    file.set_len(len_bytes).unwrap();
    let mapping = Mapping::new(file.as_fd(), len_bytes as usize).unwrap();
    (file, mapping)
}

pub fn allocate(len_bytes: u64, placement: Placement) -> Result<Mapping> {
    let (file, mapping) = untouched(len_bytes);
    mapping.allocate(file.as_fd(), placement, false).map(|()| mapping)
}

pub fn allocate_huge(len_bytes: u64, placement: Placement) -> Result<Mapping> {
    let (file, mapping) = untouched(len_bytes);
    mapping.allocate(file.as_fd(), placement, true).map(|()| mapping)
}

/// The bytes on each node according to `numa_maps`. The crate's own report must agree.
#[track_caller]
pub fn located(mapping: &Mapping) -> Vec<(u32, u64)> {
    let table = fs::read_to_string("/proc/self/numa_maps").expect("a kernel built with NUMA");
    let address = format!("{:08x} ", mapping.as_ptr().addr());
    let line = table.lines().find(|line| line.starts_with(&address)).unwrap();
    let nodes: Vec<_> = (line.split(' '))
        .filter_map(|word| word.strip_prefix('N')?.split_once('='))
        .map(|(node, pages)| (node.parse().unwrap(), pages.parse::<u64>().unwrap() * page_bytes()))
        .collect();
    assert_eq!(mapping.pages().unwrap().nodes().collect::<Vec<_>>(), nodes);
    nodes
}
