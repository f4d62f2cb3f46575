//! Actors that start others, and start them again.

pub(super) mod child_process;
pub(super) mod supervisor;
