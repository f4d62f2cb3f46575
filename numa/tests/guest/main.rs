//! What only a kernel with several nodes can show. `.ci/numa-tests` boots one and runs these tests
//! in it, as root and one at a time.
//!
//! Node `i` has CPUs `2i` and `2i + 1`, and nodes are nearer the closer their ids are.

mod cpuset;
mod full_node;
mod huge_pages;
mod machine;
mod memoryless;
mod placement;
mod refused;
#[path = "../support/mod.rs"]
mod support;
mod threads;
