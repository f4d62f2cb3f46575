//! Waits that a stop can end, though they have no worker's stop handle.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::{self, Runtime};
use tokio::sync::Notify;
use tokio::time;

use super::Stopped;

pub(crate) struct Waiter {
    runtime: Runtime,
    signalled: Arc<Notify>,
}

impl Waiter {
    /// From now on the command is left to end by itself, as with [`on_signal`](super::on_signal).
    pub(crate) fn new() -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let signalled = Arc::new(Notify::new());
        let for_hook = signalled.clone();
        super::on_signal(move || for_hook.notify_one());
        Ok(Self { runtime, signalled })
    }

    pub(crate) fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T, Stopped> {
        super::check()?;
        self.runtime.block_on(async {
            tokio::select! {
                value = future => Ok(value),
                () = self.signalled.notified() => Err(Stopped),
            }
        })
    }

    /// Gives nothing after `timeout`.
    pub(crate) fn wait_timeout<T>(
        &self,
        future: impl Future<Output = T>,
        timeout: Duration,
    ) -> Result<Option<T>, Stopped> {
        self.wait(async { time::timeout(timeout, future).await.ok() })
    }
}
