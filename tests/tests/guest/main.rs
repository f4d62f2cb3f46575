//! What takes several NUMA nodes, or root on a machine that may be spoiled. `.ci/numa-tests` boots
//! one and runs these tests in it, one at a time.
//!
//! Node `i` has CPUs `2i` and `2i + 1`, and nodes are nearer the closer their ids are.

mod actors;
mod blobs;
#[path = "../../../numa/tests/guest/machine.rs"]
mod machine;
mod placement;
mod privileges;
#[path = "../../../numa/tests/support/seccomp.rs"]
mod seccomp;
mod users;

use nearwire::{Domain, Error, Placement, Worker, numa};
use nearwire_tests::{LONG, Stage, argument, assert_says, eventually, hear, open, park, say};

/// A stage, once this is known to be the guest.
fn stage() -> Stage {
    machine::last_node();
    Stage::new()
}
