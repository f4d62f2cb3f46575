//! A state client as its user holds it: starting, stopping, and receiving events.
//!
//! [`dispatch`] and [`round_trips`] have the methods that write and get. Each start opens a [`session`],
//! whose thread runs the [`tracker`]. Writes bypass that thread, and go straight to the [`outboxes`].

mod builder;
mod descriptor;
mod dispatch;
mod outboxes;
mod pending;
mod refusals;
pub(super) mod requests;
mod room;
mod round_trips;
mod session;
mod shared;
pub(super) mod tracker;

use std::fmt;
use std::future::poll_fn;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::Poll;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

pub use self::builder::ClientBuilder;
use self::builder::Settings;
pub use self::pending::Pending;
use self::session::Session;
use self::shared::Shared;
use super::{Event, Uuid};
use crate::types::wakeup::block_on;
use crate::{Domain, Error, Result, numa};

/// Writes topics to its brokers, and reports those that it subscribes to as [`Event`]s.
///
/// It is cheap to clone, and any thread may use it. A thread of its own probes, reconnects and catches
/// up. Its futures need no particular runtime, so an actor can [wait](crate::actor::Context::when_ready)
/// for them. Dropping the last clone stops it.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    lifecycle: Mutex<Lifecycle>,
    domain: Domain,
}

/// What `start`, `stop` and `configure` change.
struct Lifecycle {
    /// For the next start.
    settings: Settings,
    running: Option<Running>,
}

struct Running {
    session: Arc<Session>,
    thread: JoinHandle<()>,
}

impl Client {
    /// Starts setting a client up.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::new()
    }

    fn new(domain: Domain, settings: Settings) -> Self {
        let lifecycle = Mutex::new(Lifecycle { settings, running: None });
        Self(Arc::new(Inner { shared: Arc::new(Shared::new()), lifecycle, domain }))
    }

    /// The UUID that marks this client's writes. It stays the same from start to start.
    pub fn uuid(&self) -> Uuid {
        self.0.shared.sending.lock().last.writer
    }

    /// The number of its last write, or zero.
    pub fn sequence(&self) -> u64 {
        self.0.shared.sending.lock().last.sequence
    }

    /// Takes all of a builder's settings but its domain, from the next start on.
    pub fn configure(&self, settings: ClientBuilder) -> Result<()> {
        let mut lifecycle = self.0.lifecycle.lock();
        lifecycle.settings = settings.into_settings()?;
        Ok(())
    }

    /// Starts the client, unless it is started. No broker need be there yet.
    pub fn start(&self) -> Result<()> {
        self.0.check_not_forked()?;
        let mut lifecycle = self.0.lifecycle.lock();
        if lifecycle.running.is_some() {
            return Ok(());
        }
        let Settings { brokers, options } = &lifecycle.settings;
        let (session, inbox) =
            Session::open(&self.0.domain, brokers.clone(), options.clone(), self.0.shared.clone())?;
        let for_thread = session.clone();
        match numa::spawn_background("nearwire-state", move || for_thread.run(inbox)) {
            Ok(thread) => {
                lifecycle.running = Some(Running { session, thread });
                Ok(())
            }
            Err(error) => {
                session.stop();
                Err(Error::numa("starting a state client", error))
            }
        }
    }

    /// Stops the client, unless it is stopped. What it has dispatched is still delivered, and the events so far
    /// can still be received.
    pub fn stop(&self) {
        self.0.stop();
    }

    fn session(&self) -> Result<Arc<Session>> {
        self.0.check_not_forked()?;
        let lifecycle = self.0.lifecycle.lock();
        Ok(lifecycle.running.as_ref().ok_or(Error::Stopped)?.session.clone())
    }

    /// Has the whole of what the client subscribes to reported, from [`Event::SyncRequest`] to
    /// [`Event::SyncSuccess`] or [`Event::SyncError`]. Updates then go on from there.
    pub fn sync(&self) -> Result<()> {
        self.session()?.sync();
        Ok(())
    }

    /// Why a broker refused the write with this sequence number, if one has since the client's start. The answer is
    /// final once a later [`get`](Self::get) has returned, since a broker takes a client's requests in order.
    ///
    /// Unlike [`Event::Refused`], this does not depend on events being received. After a thousand separate runs of
    /// refusals, the writes between the oldest runs count as refused too.
    pub fn refusal(&self, sequence: u64) -> Result<Option<String>> {
        Ok(self.session()?.refusal(sequence))
    }

    /// The next event, if there is one.
    #[inline]
    pub fn try_recv(&self) -> Option<Event> {
        self.0.shared.take_event()
    }

    /// A descriptor that is readable whenever there may be an event, to wait on beside an
    /// [inbox's](crate::Inbox::descriptor).
    ///
    /// When it is, call [`try_recv`](Self::try_recv) until that gives `None`, which is what clears it. This serves
    /// level- and edge-triggered polling alike. It stays the same from start to start. Never read or close it.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.0.check_not_forked()?;
        self.0.shared.descriptor()
    }

    /// Waits for the next event. Gives nothing after `timeout`.
    #[inline]
    pub fn recv_timeout(&self, timeout: Duration) -> Option<Event> {
        self.try_recv().or_else(|| block_on(self.recv_async(), timeout))
    }

    /// Waits for the next event.
    ///
    /// # Cancelling
    ///
    /// Takes nothing.
    pub fn recv_async(&self) -> impl Future<Output = Event> + Send + use<> {
        let shared = self.0.shared.clone();
        poll_fn(move |cx| {
            if let Some(event) = shared.take_event() {
                return Poll::Ready(event);
            }
            shared.has_events.register(cx.waker());
            // An event may have come just before the waker was registered.
            shared.take_event().map_or(Poll::Pending, Poll::Ready)
        })
    }
}

impl Inner {
    #[inline(always)]
    fn check_not_forked(&self) -> Result<()> {
        self.domain.membership.process()?;
        Ok(())
    }

    fn stop(&self) {
        if self.check_not_forked().is_err() {
            // The thread does not exist in the child of a fork, and may have held any lock.
            if let Some(mut lifecycle) = self.lifecycle.try_lock() {
                std::mem::forget(lifecycle.running.take());
            }
            return;
        }
        // The lock is held to the end, so that the events of a new start come after this session's.
        let mut lifecycle = self.lifecycle.lock();
        if let Some(Running { session, thread }) = lifecycle.running.take() {
            session.stop();
            // This may be the session's own thread, if a waker held the last clone. A panic of that
            // thread has been reported by the panic hook.
            if thread.thread().id() != thread::current().id() {
                let _ = thread.join();
            }
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.uuid()).finish()
    }
}
