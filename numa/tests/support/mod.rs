//! What the host's tests and the guest's have in common.

mod isolate;
pub mod memory;
pub mod seccomp;
pub mod thread;
mod warnings;

pub use isolate::in_own_process;
pub use warnings::warnings_of;
