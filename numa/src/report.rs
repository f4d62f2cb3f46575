//! Warnings that are given once per process. They take no lock, which a fork could leave held.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Error;
use crate::sys::MAX_NODES;

/// One flag for each node.
struct Reported([AtomicBool; MAX_NODES as usize]);

impl Reported {
    const fn new() -> Self {
        Self([const { AtomicBool::new(false) }; _])
    }

    fn is_first(&self, node: u32) -> bool {
        // Relaxed: any swap has exactly one winner, and the flag guards no data.
        self.0.get(node as usize).is_none_or(|flag| !flag.swap(true, Relaxed))
    }
}

pub(crate) fn substituted(node: u32, nearest: u32, cause: &Error) {
    static REPORTED: Reported = Reported::new();
    if REPORTED.is_first(node) {
        tracing::warn!("using NUMA node {nearest} instead of node {node}: {cause}");
    }
}

pub(crate) fn missed(node: u32, cause: &Error) {
    static REPORTED: Reported = Reported::new();
    if REPORTED.is_first(node) {
        tracing::warn!("using memory on other nodes: {cause}");
    }
}

pub(crate) fn small_pages(cause: &Error) {
    static REPORTED: AtomicBool = AtomicBool::new(false);
    // Relaxed: any swap has exactly one winner, and the flag guards no data.
    if !REPORTED.swap(true, Relaxed) {
        tracing::warn!("using small pages: {cause}");
    }
}
