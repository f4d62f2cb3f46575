//! Misses of a placement: noted in the mapping, and given as a warning once per process. They take
//! no lock that a fork could leave held.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::sys::MAX_NODES;
use crate::{Error, Mapping};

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

pub(crate) fn substituted(mapping: &Mapping, node: u32, nearest: u32, cause: &Error) {
    static REPORTED: Reported = Reported::new();
    report(
        mapping,
        REPORTED.is_first(node),
        format!("using NUMA node {nearest} instead of node {node}: {cause}"),
    );
}

pub(crate) fn missed(mapping: &Mapping, node: u32, cause: &Error) {
    static REPORTED: Reported = Reported::new();
    report(mapping, REPORTED.is_first(node), format!("using memory on other nodes: {cause}"));
}

pub(crate) fn small_pages(mapping: &Mapping, cause: &Error) {
    static REPORTED: AtomicBool = AtomicBool::new(false);
    // Relaxed: any swap has exactly one winner, and the flag guards no data.
    report(mapping, !REPORTED.swap(true, Relaxed), format!("using small pages: {cause}"));
}

fn report(mapping: &Mapping, is_first: bool, miss: String) {
    if is_first {
        tracing::warn!("{miss}");
    }
    mapping.miss.get_or_init(|| miss);
}
