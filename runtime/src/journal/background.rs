//! The thread by which a writer or a reader goes on by itself, while its program does not call it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nearwire_shm::fork::Origin;
use parking_lot::{Mutex, MutexGuard};

use super::connection::Connection;
use crate::recv::Descriptor;
use crate::types::threads::join;
use crate::{Error, Result, numa};

/// The time from one turn of the thread to the next.
const INTERVAL: Duration = Duration::from_millis(20);

/// After so many turns with nothing to do, the thread sleeps until it is woken. Until then a call need not wake it.
const IDLE_TURNS: u32 = 50;

/// What the thread keeps going.
pub(super) trait Client: Send + 'static {
    /// Does what is due, without waiting. Returns true if more may become due without a call from the program.
    fn go_on(&mut self) -> bool;

    fn connection(&mut self) -> &mut Connection;
}

/// A client under a lock, with its thread.
#[derive(Debug)]
pub(super) struct WithThread<C> {
    shared: Arc<Shared<C>>,
    thread: Option<JoinHandle<()>>,
    origin: Origin,
    /// A copy of the connection's descriptor, which the program waits on without the lock.
    descriptor: Option<Descriptor>,
}

/// The flags are relaxed: the lock orders `is_asleep`, and waking the thread orders `is_closed`.
#[derive(Debug)]
struct Shared<C> {
    client: Mutex<C>,
    is_asleep: AtomicBool,
    is_closed: AtomicBool,
}

impl<C: Client> WithThread<C> {
    pub(super) fn start(client: C) -> Result<Self> {
        let shared = Arc::new(Shared {
            client: Mutex::new(client),
            is_asleep: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        });
        let for_thread = shared.clone();
        let thread = numa::spawn_background("nearwire-resume", move || for_thread.serve())?;
        Ok(Self { shared, thread: Some(thread), origin: Origin::here(), descriptor: None })
    }

    /// Takes the client for a call of the program. The thread looks at it again afterwards.
    #[inline]
    pub(super) fn lock(&self) -> Result<MutexGuard<'_, C>> {
        if self.origin.is_inherited() {
            return Err(Error::Forked);
        }
        let client = self.shared.client.lock();
        if self.shared.is_asleep.load(Relaxed) {
            self.shared.is_asleep.store(false, Relaxed);
            self.thread.as_ref().expect("only the drop takes it").thread().unpark();
        }
        Ok(client)
    }

    pub(super) fn descriptor(&mut self) -> Result<&mut Descriptor> {
        if self.origin.is_inherited() {
            return Err(Error::Forked);
        }
        let descriptor = match self.descriptor.take() {
            Some(descriptor) => descriptor,
            None => self.lock()?.connection().worker.inbox().copy_descriptor()?,
        };
        Ok(self.descriptor.insert(descriptor))
    }
}

impl<C: Client> Shared<C> {
    fn serve(&self) {
        let mut idle_turns = 0;
        while !self.is_closed.load(Relaxed) {
            // While a call waits, it has the lock and does all that is due.
            let mut client = self.client.lock();
            idle_turns = if client.go_on() { 0 } else { idle_turns + 1 };
            if idle_turns < IDLE_TURNS {
                drop(client);
                thread::park_timeout(INTERVAL);
            } else {
                self.is_asleep.store(true, Relaxed);
                drop(client);
                thread::park();
                idle_turns = 0;
            }
        }
    }
}

impl<C> Drop for WithThread<C> {
    fn drop(&mut self) {
        let thread = self.thread.take().expect("only the drop takes it");
        if self.origin.is_inherited() {
            // The thread does not exist here. Its reference keeps the client from being dropped. Dropping the
            // descriptor could take it out of an epoll set that the parent shares.
            return std::mem::forget((thread, self.descriptor.take()));
        }
        self.shared.is_closed.store(true, Relaxed);
        thread.thread().unpark();
        join(thread);
    }
}
