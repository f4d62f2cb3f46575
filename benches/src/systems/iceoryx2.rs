//! iceoryx2: a publish-subscribe service each way, polled, or with an event service to sleep on.
//!
//! As in its own benchmark, the service is the single-threaded `ipc` one, sized for one publisher
//! and one subscriber with no history, and samples are loaned and written in place. Overflow is off
//! and the publisher retries, so that nothing is lost.

use std::hint::spin_loop;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use iceoryx2::port::listener::Listener;
use iceoryx2::port::notifier::Notifier;
use iceoryx2::port::publisher::Publisher;
use iceoryx2::port::subscriber::Subscriber;
use iceoryx2::prelude::*;
use iceoryx2::service::port_factory::publish_subscribe::PortFactory;

use crate::payload::{CACHE_LINE_BYTES, SMALL_BYTES, Stamp};
use crate::protocol::{Role, Wait};
use crate::side::{Connection, SenderFactory, Side};

/// The default of 2 would stall a stream. A larger buffer than this gains nothing.
pub const BUFFER_SAMPLES: usize = 1024;

pub fn run<const BYTES: usize>(side: &mut Side) -> Result<()> {
    let role = side.setup.role;
    let sleeps = side.setup.wait != Wait::Spin;
    let node = create_node(side)?;
    let samples_to = |role: Role| -> Result<_> {
        node.service_builder(&role.name().try_into()?)
            .publish_subscribe::<[u8; BYTES]>()
            .payload_alignment(Alignment::new(CACHE_LINE_BYTES).expect("a power of two"))
            .max_publishers(1)
            .max_subscribers(1)
            .history_size(0)
            .subscriber_max_buffer_size(BUFFER_SAMPLES)
            .enable_safe_overflow(false)
            .open_or_create()
            .context("opening a publish-subscribe service")
    };
    let events_to = |role: Role| -> Result<_> {
        node.service_builder(&role.name().try_into()?)
            .event()
            .max_notifiers(1)
            .max_listeners(1)
            .event_id_max_value(0)
            .open_or_create()
            .context("opening an event service")
    };

    let subscriber = samples_to(role)?.subscriber_builder().create().context("subscribing")?;
    let listener = events_to(role)?.listener_builder().create().context("making a listener")?;
    side.wait_for_other_side()?;
    let publisher = samples_to(role.other())?
        .publisher_builder()
        .backpressure_strategy(BackpressureStrategy::RetryUntilDelivered)
        .create()
        .context("making a publisher")?;
    let notifier =
        events_to(role.other())?.notifier_builder().create().context("making a notifier")?;
    side.serve(Iceoryx2 { publisher, subscriber, notifier, listener, sleeps })
}

/// The lead loans slices of `blob_bytes`, and the follower small ones. Both poll.
pub fn run_blobs(side: &mut Side, blob_bytes: usize) -> Result<()> {
    let role = side.setup.role;
    let node = create_node(side)?;
    let slices_to = |role: Role| -> Result<_> {
        node.service_builder(&role.name().try_into()?)
            .publish_subscribe::<[u8]>()
            .payload_alignment(Alignment::new(CACHE_LINE_BYTES).expect("a power of two"))
            .max_publishers(1)
            .max_subscribers(1)
            .history_size(0)
            .subscriber_max_buffer_size(1)
            .subscriber_max_borrowed_samples(1)
            .open_or_create()
            .context("opening a publish-subscribe service")
    };
    let subscriber = slices_to(role)?.subscriber_builder().create().context("subscribing")?;
    side.wait_for_other_side()?;
    let slice_bytes = if role == Role::Lead { blob_bytes } else { SMALL_BYTES };
    let publisher = slices_to(role.other())?
        .publisher_builder()
        .initial_max_slice_len(slice_bytes)
        .max_loaned_samples(1)
        .create()
        .context("making a publisher")?;
    side.serve(Slices { publisher, subscriber, slice_bytes })
}

/// The service has its defaults, and both sides have opened it beforehand.
pub fn run_new_senders(side: &mut Side) -> Result<()> {
    let node = create_node(side)?;
    let service = node
        .service_builder(&"main".try_into()?)
        .publish_subscribe::<[u8; SMALL_BYTES]>()
        .open_or_create()?;
    let subscriber = match side.setup.role {
        Role::Follower => Some(service.subscriber_builder().create()?),
        _ => None,
    };
    side.wait_for_other_side()?;
    side.serve_new_senders(Service { service, subscriber })
}

struct Service {
    service: PortFactory<ipc::Service, [u8; SMALL_BYTES], ()>,
    subscriber: Option<Subscriber<ipc::Service, [u8; SMALL_BYTES], ()>>,
}

impl SenderFactory for Service {
    type Sender = Publisher<ipc::Service, [u8; SMALL_BYTES], ()>;

    fn open(&mut self, payload: &[u8; SMALL_BYTES]) -> Result<Self::Sender> {
        let publisher = self.service.publisher_builder().create().context("making a publisher")?;
        publisher.send_copy(*payload).context("sending")?;
        Ok(publisher)
    }

    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        let subscriber = self.subscriber.as_ref().context("only the follower subscribes")?;
        loop {
            if let Some(sample) = subscriber.receive().context("receiving")? {
                read(sample.payload());
                return Ok(());
            }
        }
    }
}

pub fn create_node(side: &Side) -> Result<Node<ipc::Service>> {
    set_log_level(LogLevel::Error);
    NodeBuilder::new()
        .config(&config(&side.setup.folder)?)
        .signal_handling_mode(SignalHandlingMode::Disabled)
        .create()
        .context("making a node")
}

/// Files go in the folder. Shared memory cannot, and takes the folder's name as its prefix.
fn config(folder: &std::path::Path) -> Result<Config> {
    let name = folder.file_name().context("the folder has no name")?;
    let mut config = Config::default();
    config.global.set_root_path(&Path::new(folder.as_os_str().as_bytes())?);
    config.global.prefix = FileName::new(name.as_bytes())?;
    Ok(config)
}

struct Iceoryx2<const BYTES: usize> {
    publisher: Publisher<ipc::Service, [u8; BYTES], ()>,
    subscriber: Subscriber<ipc::Service, [u8; BYTES], ()>,
    notifier: Notifier<ipc::Service>,
    listener: Listener<ipc::Service>,
    sleeps: bool,
}

impl<const BYTES: usize> Connection<BYTES> for Iceoryx2<BYTES> {
    #[inline(always)]
    fn send(&mut self, stamp: Stamp) -> Result<()> {
        let mut sample = self.publisher.loan_uninit().context("loaning a sample")?;
        // SAFETY: shared memory starts out zeroed, and any bytes are a valid array.
        stamp.write(unsafe { sample.payload_mut().assume_init_mut() });
        // SAFETY: the payload has just been written.
        unsafe { sample.assume_init() }.send().context("sending")?;
        if self.sleeps {
            self.notifier.notify().context("notifying")?;
        }
        Ok(())
    }

    #[inline(always)]
    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        loop {
            if let Some(sample) = self.subscriber.receive().context("receiving")? {
                read(sample.payload());
                return Ok(());
            } else if self.sleeps {
                self.listener.blocking_wait(|_| ()).context("waiting for an event")?;
            } else {
                spin_loop();
            }
        }
    }
}

/// iceoryx2's counterpart of blobs: loaned slices, of which only the first cache line is written.
struct Slices {
    publisher: Publisher<ipc::Service, [u8], ()>,
    subscriber: Subscriber<ipc::Service, [u8], ()>,
    slice_bytes: usize,
}

impl Connection<SMALL_BYTES> for Slices {
    #[inline(always)]
    fn send(&mut self, stamp: Stamp) -> Result<()> {
        let sample =
            self.publisher.loan_slice_uninit(self.slice_bytes).context("loaning a slice")?;
        // SAFETY: shared memory starts out zeroed, and any bytes are valid.
        let mut sample = unsafe { sample.assume_init() };
        stamp.write(&mut sample.payload_mut()[..self.slice_bytes.min(CACHE_LINE_BYTES)]);
        sample.send().context("sending")?;
        Ok(())
    }

    #[inline(always)]
    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        loop {
            if let Some(sample) = self.subscriber.receive().context("receiving")? {
                read(&sample.payload()[..SMALL_BYTES]);
                return Ok(());
            }
            spin_loop();
        }
    }
}
