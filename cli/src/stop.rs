//! Ctrl-C and its kin, for a command that has something to finish.

use std::thread;

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};

pub(crate) struct Stop(SigSet);

impl Stop {
    /// Call it before any thread starts.
    pub(crate) fn catch() -> Result<Self> {
        let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
        signals.thread_block()?;
        Ok(Self(signals))
    }

    /// Acts on the first signal. A second one ends the process.
    pub(crate) fn then(self, act: impl FnOnce() + Send + 'static) {
        thread::spawn(move || {
            if self.0.wait().and_then(|_| self.0.thread_unblock()).is_ok() {
                act();
                loop {
                    thread::park();
                }
            }
        });
    }
}
