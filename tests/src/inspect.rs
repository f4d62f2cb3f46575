use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use nix::unistd::Pid;

/// What the kernel says that a process holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resources {
    /// Open descriptors.
    pub descriptors: usize,
    /// Threads.
    pub threads: usize,
    /// Mappings of nearwire's shared memory.
    pub segments: usize,
    /// The size of those.
    pub segment_bytes: u64,
}

impl Resources {
    /// Reads them from `/proc`.
    pub fn of(pid: Pid) -> Self {
        let count = |folder| fs::read_dir(format!("/proc/{pid}/{folder}")).unwrap().count();
        let segments = Self::mappings(pid, "nearwire-");
        Self {
            descriptors: count("fd"),
            threads: count("task"),
            segments: segments.len(),
            segment_bytes: segments.iter().map(|range| range.end - range.start).sum(),
        }
    }

    /// The addresses of the memfds whose label starts so.
    pub fn mappings(pid: Pid, label: &str) -> Vec<std::ops::Range<u64>> {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let address = |text| u64::from_str_radix(text, 16).unwrap();
        let lines = maps.lines().filter(|line| line.contains(&format!("/memfd:{label}")));
        lines
            .map(|line| line.split_once(' ').unwrap().0.split_once('-').unwrap())
            .map(|(start, end)| address(start)..address(end))
            .collect()
    }
}

/// Overwrites part of each segment of this process that has the label.
pub fn scribble(label: &str, part: std::ops::Range<u64>, mut byte: impl FnMut() -> u8) {
    let memory = File::options().write(true).open("/proc/self/mem").unwrap();
    for range in Resources::mappings(Pid::this(), label) {
        let end = range.end.min(range.start.saturating_add(part.end));
        let bytes: Vec<_> = (range.start + part.start..end).map(|_| byte()).collect();
        memory.write_all_at(&bytes, range.start + part.start).unwrap();
    }
}
