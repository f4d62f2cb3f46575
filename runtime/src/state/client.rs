//! A state client, as its user sees it.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_bytes::ByteBuf;

use super::connection::{Connection, Sending, Shared};
use super::frame::Topics;
use super::outlets::Written;
use super::record::{Draft, Kind, Record, Uuid, Value, Version, check_topic};
use super::requests::{Answer, Request};
use super::tracker::Options;
use super::{Event, Update};
use crate::limits::{MAX_BROKERS, MAX_NAMED_TOPICS};
use crate::types::wait::{CENTURY, Deadline, after};
use crate::types::wakeup::block_on;
use crate::{Domain, Error, Reference, Result, numa};

/// How long a dispatch waits for room under the lock. After that it looks in at this interval, since
/// the client's thread needs the lock to say that a broker is silent.
const TURN: Duration = Duration::from_millis(1);

/// How often a confirmed write is made again because a value with a later clock was there first.
const REWRITES: usize = 64;

/// Writes topics to its brokers, and reports those that it subscribes to as [`Event`]s.
///
/// It is cheap to clone, and any thread may use it. A thread of its own probes, reconnects and catches
/// up. Its futures need no particular runtime, so an actor can [wait](crate::actor::Context::when_ready)
/// for them. Dropping the last clone stops it.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    control: Mutex<Controls>,
    domain: Domain,
}

struct Controls {
    brokers: Vec<String>,
    options: Options,
    running: Option<(Arc<Connection>, JoinHandle<()>)>,
}

/// Sets a [`Client`] up.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    domain: Option<Domain>,
    brokers: Vec<String>,
    options: Options,
}

impl ClientBuilder {
    /// Where bare names of brokers are. The default is [`Domain::join`].
    pub fn domain(self, domain: &Domain) -> Self {
        Self { domain: Some(domain.clone()), ..self }
    }

    /// Adds a broker. Writes go to all, and each update is reported once. With none, it is `broker`.
    pub fn broker(mut self, address: impl Into<String>) -> Self {
        self.brokers.push(address.into());
        self
    }

    /// Subscribes to one more topic. A client with none only writes and gets.
    pub fn topic(mut self, topic: impl AsRef<[u8]>) -> Self {
        if let Topics::Named(topics) = &mut self.options.topics {
            topics.push(ByteBuf::from(topic.as_ref()));
        }
        self
    }

    /// Subscribes to every topic.
    pub fn all_topics(mut self) -> Self {
        self.options.topics = Topics::All;
        self
    }

    /// How often each broker is probed. The default is each second.
    pub fn probe_interval(mut self, interval: Duration) -> Self {
        self.options.probe_interval = interval.clamp(TURN, CENTURY);
        self
    }

    /// How long a broker may leave a probe or a sync unanswered. After that the next is asked, and
    /// writes no longer wait for it. The default is three seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout.clamp(TURN, CENTURY);
        self
    }

    /// How often a sync is tried again, each time with the next broker. The default is once.
    pub fn sync_retries(mut self, retries: u32) -> Self {
        self.options.sync_retries = retries;
        self
    }

    /// Whether it syncs by itself: when it is first online, and whenever it may have missed updates.
    /// The default is that it does.
    pub fn auto_sync(mut self, auto_sync: bool) -> Self {
        self.options.auto_sync = auto_sync;
        self
    }

    /// Makes the client, and [starts](Client::start) it.
    pub fn start(self) -> Result<Client> {
        let client = self.build()?;
        client.start().map(|()| client)
    }

    /// Makes a client that is stopped.
    pub fn build(self) -> Result<Client> {
        let sending = Sending {
            last: Version { writer: Uuid::random(), ..Version::default() },
            outlets: None,
        };
        let (events, has_events, has_answers, may_have_room) = Default::default();
        let shared = Arc::new(Shared {
            sending: Mutex::new(sending),
            events,
            has_events,
            has_answers,
            may_have_room,
        });
        let domain = self.domain.clone().map_or_else(Domain::join, Ok)?;
        let (brokers, options) = self.check()?;
        Ok(Client(Arc::new(Inner {
            shared,
            control: Mutex::new(Controls { brokers, options, running: None }),
            domain,
        })))
    }

    fn check(mut self) -> Result<(Vec<String>, Options)> {
        Error::check_limit("brokers", self.brokers.len(), MAX_BROKERS)?;
        if let Topics::Named(topics) = &self.options.topics {
            Error::check_limit("named topics", topics.len(), MAX_NAMED_TOPICS)?;
            topics.iter().try_for_each(|topic| check_topic(topic))?;
        }
        self.brokers.extend(self.brokers.is_empty().then(|| "broker".into()));
        Ok((self.brokers, self.options))
    }
}

impl Client {
    /// Starts setting a client up.
    pub fn builder() -> ClientBuilder {
        let options = Options {
            topics: Topics::Named(Vec::new()),
            probe_interval: Duration::from_secs(1),
            timeout: Duration::from_secs(3),
            sync_retries: 1,
            auto_sync: true,
        };
        ClientBuilder { domain: None, brokers: Vec::new(), options }
    }

    /// What marks its writes. It stays the same from start to start.
    pub fn uuid(&self) -> Uuid {
        self.0.shared.sending.lock().last.writer
    }

    /// The number of its last write, or zero.
    pub fn sequence(&self) -> u64 {
        self.0.shared.sending.lock().last.sequence
    }

    /// Takes all of a builder's settings but its domain, from the next start on.
    pub fn configure(&self, settings: ClientBuilder) -> Result<()> {
        let control = &mut *self.0.control.lock();
        (control.brokers, control.options) = settings.check()?;
        Ok(())
    }

    /// Starts it, unless it is started. No broker need be there yet.
    pub fn start(&self) -> Result<()> {
        self.0.domain.membership.process()?;
        let Controls { brokers, options, running: running @ None } = &mut *self.0.control.lock()
        else {
            return Ok(());
        };
        let (connection, inbox) = Connection::open(
            &self.0.domain,
            brokers.clone(),
            options.clone(),
            self.0.shared.clone(),
        )?;
        let its = connection.clone();
        let thread = numa::spawn_background("nearwire-state", move || its.run(inbox))
            .inspect_err(|_| connection.stop());
        *running = Some((
            connection,
            thread.map_err(|error| Error::numa("starting a state client", error))?,
        ));
        Ok(())
    }

    /// Stops it, unless it is stopped. What it has dispatched is still delivered, and the events so far
    /// can still be received.
    pub fn stop(&self) {
        self.0.stop();
    }

    fn connection(&self) -> Result<Arc<Connection>> {
        self.0.domain.membership.process()?;
        Ok(self.0.control.lock().running.as_ref().ok_or(Error::Stopped)?.0.clone())
    }

    /// Has the whole of what it subscribes to reported, from [`Event::SyncRequest`] to
    /// [`Event::SyncSuccess`] or [`Event::SyncError`]. Updates then go on from there.
    pub fn sync(&self) -> Result<()> {
        let connection = self.connection()?;
        let state = &mut *connection.lock();
        if !state.is_stopped {
            state.tracker.sync(Instant::now());
            connection.pass_on(state);
            connection.endpoint.interrupt();
        }
        Ok(())
    }

    /// The next event, if there is one.
    #[inline]
    pub fn try_recv(&self) -> Option<Event> {
        self.0.shared.events.lock().pop()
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
            let pop = || shared.events.lock().pop();
            let event = pop().or_else(|| {
                shared.has_events.register(cx.waker());
                pop()
            });
            event.map_or(Poll::Pending, Poll::Ready)
        })
    }

    /// Sends a write to every broker that is there, and gives its sequence number. Once this returns,
    /// the write outlives this process.
    ///
    /// It waits while the ring to a broker that answers is full. It fails if there is no broker, or if
    /// all are silent and stay full for one more [timeout](ClientBuilder::timeout).
    #[inline]
    pub fn dispatch<'v>(
        &self,
        kind: Kind,
        topic: impl AsRef<[u8]>,
        value: impl Into<Value<'v>>,
    ) -> Result<u64> {
        let draft = Draft::new(kind, topic.as_ref(), value.into())?;
        let (mut patience, mut deadline) = (TURN, None);
        loop {
            match self.write(draft, std::mem::take(&mut patience))? {
                Ok(sequence) => return Ok(sequence),
                Err(full) => self.check_patience(&mut deadline, full)?,
            }
            thread::sleep(TURN);
        }
    }

    /// As [`dispatch`](Self::dispatch), but fails with [`Error::Full`] rather than wait.
    pub fn try_dispatch<'v>(
        &self,
        kind: Kind,
        topic: impl AsRef<[u8]>,
        value: impl Into<Value<'v>>,
    ) -> Result<u64> {
        self.write(Draft::new(kind, topic.as_ref(), value.into())?, Duration::ZERO)?
            .map_err(|to| Error::Full { to })
    }

    /// As [`dispatch`](Self::dispatch), without holding the thread.
    ///
    /// # Cancelling
    ///
    /// Writes nothing. The write is made only in the poll that returns.
    pub fn dispatch_async<'v>(
        &self,
        kind: Kind,
        topic: impl AsRef<[u8]>,
        value: impl Into<Value<'v>>,
    ) -> Pending<u64> {
        let (client, record) = (self.clone(), own(kind, topic.as_ref(), value.into()));
        Pending::new(async move {
            let (record, mut deadline) = (record?, None);
            client
                .when_there_is_room(|| {
                    match client.write(record.view().draft(), Duration::ZERO)? {
                        Ok(sequence) => Ok(Some(sequence)),
                        Err(full) => client.check_patience(&mut deadline, full).map(|()| None),
                    }
                })
                .await
        })
    }

    /// Gives the write's number, or else the broker that has no room.
    #[inline]
    fn write(&self, draft: Draft<'_>, patience: Duration) -> Result<Result<u64, Reference>> {
        self.0.domain.membership.process()?;
        for _ in 0..2 {
            let mut sending = self.0.shared.sending.lock();
            let Sending { last, outlets, .. } = &mut *sending;
            match outlets.as_mut().ok_or(Error::Stopped)?.write(
                last,
                (draft, false),
                patience,
                |_| (),
            )? {
                Written::Yes => return Ok(Ok(last.sequence)),
                Written::NotYet(full) => return Ok(Err(full)),
                Written::NoBroker => drop(sending),
            }
            let connection = self.connection()?;
            connection.find_brokers(&mut connection.lock())?;
        }
        Err(self.no_broker())
    }

    /// For when the last broker has ended, and the thread has yet to hear of it.
    fn no_broker(&self) -> Error {
        let sending = self.0.shared.sending.lock();
        let last =
            sending.outlets.iter().flat_map(|outlets| outlets.outlets.iter().flatten()).next();
        last.map_or(Error::Stopped, |outlet| Error::Gone { to: outlet.broker.clone() })
    }

    fn is_any_answering(&self) -> bool {
        self.0
            .shared
            .sending
            .lock()
            .outlets
            .as_mut()
            .is_some_and(|outlets| outlets.live().any(|(_, outlet)| !outlet.is_silent))
    }

    #[cold]
    fn check_patience(&self, deadline: &mut Option<Deadline>, worker: Reference) -> Result<()> {
        let patience = || Deadline::after(self.0.control.lock().options.timeout);
        // One that answers reads its ring, and one that has stopped will be found silent.
        if self.is_any_answering() {
            *deadline = None;
            Ok(())
        } else if deadline.get_or_insert_with(patience).has_passed() {
            Err(Error::TimedOut { awaited: "room in the ring to", worker })
        } else {
            Ok(())
        }
    }

    /// Repeats an attempt, about each millisecond, until it gives something.
    async fn when_there_is_room<T>(
        &self,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        poll_fn(|cx| {
            if let Some(outcome) = attempt().transpose() {
                return Poll::Ready(outcome);
            }
            self.0.shared.may_have_room.register(cx.waker());
            let connection = self.connection()?;
            if connection.want_room() {
                connection.endpoint.interrupt();
            }
            Poll::Pending
        })
        .await
    }

    /// Writes a topic's state, and waits until each broker that answers, and at least one, has it.
    pub fn set<'v>(
        &self,
        topic: impl AsRef<[u8]>,
        value: impl Into<Value<'v>>,
        timeout: Duration,
    ) -> Result<()> {
        wait(self.set_async(topic, value, timeout))
    }

    /// As [`set`](Self::set), without holding the thread.
    ///
    /// # Cancelling
    ///
    /// The write may have been made.
    pub fn set_async<'v>(
        &self,
        topic: impl AsRef<[u8]>,
        value: impl Into<Value<'v>>,
        timeout: Duration,
    ) -> Pending<()> {
        Pending::new(self.clone().confirm(own(Kind::State, topic.as_ref(), value.into()), timeout))
    }

    /// Deletes a topic's value, and waits as [`set`](Self::set) does. It need not have one.
    pub fn delete(&self, topic: impl AsRef<[u8]>, timeout: Duration) -> Result<()> {
        wait(self.delete_async(topic, timeout))
    }

    /// As [`delete`](Self::delete), without holding the thread.
    ///
    /// # Cancelling
    ///
    /// The write may have been made.
    pub fn delete_async(&self, topic: impl AsRef<[u8]>, timeout: Duration) -> Pending<()> {
        Pending::new(
            self.clone().confirm(own(Kind::Delete, topic.as_ref(), Value::default()), timeout),
        )
    }

    /// Asks each broker that answers for a topic's value, and gives the latest. It need not subscribe.
    pub fn get(&self, topic: impl AsRef<[u8]>, timeout: Duration) -> Result<Option<Update>> {
        wait(self.get_async(topic, timeout))
    }

    /// As [`get`](Self::get), without holding the thread.
    ///
    /// # Cancelling
    ///
    /// Changes nothing.
    pub fn get_async(&self, topic: impl AsRef<[u8]>, timeout: Duration) -> Pending<Option<Update>> {
        let (client, topic) =
            (self.clone(), check_topic(topic.as_ref()).map(|()| ByteBuf::from(topic.as_ref())));
        Pending::new(async move {
            let (connection, topic) = (client.connection()?, topic?);
            match connection.get(topic, after(timeout))?.await? {
                Answer::Value(value) => Ok(value.filter(|update| update.record.view().is_live())),
                failure => Err(connection.failure(failure)),
            }
        })
    }

    async fn confirm(self, record: Result<Record>, timeout: Duration) -> Result<()> {
        let (connection, record, deadline) = (self.connection()?, record?, after(timeout));
        let mut lost = None;
        for _ in 0..=REWRITES {
            let attempt =
                || match connection.write_and_confirm(record.view().draft(), lost, deadline)? {
                    Ok(asked) => Ok(Some(asked)),
                    Err(Some(worker)) if Instant::now() >= deadline => {
                        Err(Error::TimedOut { awaited: "room in the ring to", worker })
                    }
                    Err(Some(_)) => Ok(None),
                    Err(None) => Err(self.no_broker()),
                };
            let mut asked = self.when_there_is_room(attempt).await?;
            let Request::Write(sequence) = asked.request else {
                unreachable!("it is a write");
            };
            match (&mut asked).await? {
                // A later write of our own must not be undone.
                Answer::Confirmed(Some(clock))
                    if connection.is_last_write(record.view().topic(), sequence) =>
                {
                    lost = Some(clock)
                }
                Answer::Confirmed(_) => return Ok(()),
                failure => return Err(connection.failure(failure)),
            }
        }
        Err(connection.defeat())
    }
}

/// A [`Client`]'s operation as a future, which borrows nothing and starts at its first poll.
#[must_use = "it does nothing until it is polled"]
pub struct Pending<T>(Pin<Box<dyn Future<Output = Result<T>> + Send>>);

impl<T> Pending<T> {
    fn new(future: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(Box::pin(future))
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<T>> {
        self.0.as_mut().poll(cx)
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pending")
    }
}

/// A write that a future can keep.
fn own(kind: Kind, topic: &[u8], value: Value<'_>) -> Result<Record> {
    Ok(Draft::new(kind, topic, value)?.to_record(Version::default()))
}

/// For a future that keeps its own deadline.
fn wait<T>(future: impl Future<Output = T>) -> T {
    block_on(future, Duration::MAX).expect("there is no timeout")
}

impl Inner {
    fn stop(&self) {
        if self.domain.membership.process().is_err() {
            // The thread does not exist here, and may have held any lock.
            return std::mem::forget(
                self.control.try_lock().map(|mut control| control.running.take()),
            );
        }
        // Held to the end, so that the events of a new start come after ours.
        let mut control = self.control.lock();
        if let Some((connection, thread)) = control.running.take() {
            connection.stop();
            // A waker may have held the last clone. A panic there has been reported by its hook.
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
