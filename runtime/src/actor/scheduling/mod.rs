//! When actors run: the pool of threads, timers, and the futures that actors wait for.

pub(super) mod futures;
pub(super) mod idlers;
pub(super) mod own_threads;
pub(super) mod scheduler;
pub(super) mod timers;
mod watchdog;
