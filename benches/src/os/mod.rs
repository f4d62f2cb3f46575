//! What the benchmark asks of Linux: clocks, CPU affinity and the memory of processes.

pub mod clock;
pub mod cpus;
pub mod disk;
pub mod memory;
