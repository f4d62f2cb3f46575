//! Aeron's C client and media driver over `aeron:ipc`, a stream each way.
//!
//! A *term* is one of the three buffers of a publication, and an *image* is a subscriber's view of
//! one publication.
//!
//! Terms have their default 64 MiB, are not sparse, and are touched in advance. A sender claims
//! room in an exclusive publication and writes in place; a receiver polls the image directly.

use std::ffi::CString;
use std::hint::spin_loop;
use std::os::unix::ffi::OsStringExt;
use std::thread::{sleep, yield_now};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusteron_media_driver::bindings::aeron_threading_mode_t;
use rusteron_media_driver::{
    AERON_IPC_STREAM, Aeron, AeronBufferClaim, AeronContext, AeronDriver, AeronDriverContext,
    AeronExclusivePublication, AeronIdleStrategyKind, AeronImage, AeronSubscription, Handlers,
};

use crate::payload::{SMALL_BYTES, Stamp};
use crate::protocol::{Role, TIMEOUT};
use crate::scenario::NewSender;
use crate::side::{Connection, MAX_BATCH, SenderFactory, Side};

/// A claim must fit in one frame, and the default frame holds under 1.4 KiB.
const MTU_BYTES: usize = 8192;

/// The driver is stopped during other systems' passes, and must not be taken for dead.
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(3600);

/// Whether the driver allocates the pages of a term when it makes the term.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Terms {
    Resident,
    Sparse,
}

pub fn run<const BYTES: usize>(side: &mut Side) -> Result<()> {
    let role = side.setup.role;
    if role == Role::Daemon {
        return run_driver(side, Terms::Resident).context("running the media driver");
    }
    let aeron = start_client(side)?;
    let stream_to = |role: Role| 1 + role as i32;
    let subscription = subscribe(&aeron, stream_to(role))?;
    let publication = aeron
        .async_add_exclusive_publication(AERON_IPC_STREAM, stream_to(role.other()))?
        .poll_blocking(TIMEOUT)
        .context("adding a publication")?;
    let image = loop {
        match subscription.image_at_index(0) {
            Some(image) if publication.is_connected() => break image,
            _ => sleep(Duration::from_millis(1)),
        }
    };
    let claim = AeronBufferClaim::new_zeroed_on_stack();
    side.serve::<BYTES>(Streams { publication, claim, image })
}

/// Waits for the other side, and starts a client that touches its terms in advance.
pub fn start_client(side: &mut Side) -> Result<Aeron> {
    let context = client_context(side)?;
    context.set_pre_touch_mapped_memory(true)?;
    let aeron = Aeron::new(&context).context("connecting to the media driver")?;
    side.start_threads(|| Ok(aeron.start()?))?;
    Ok(aeron)
}

pub fn subscribe(aeron: &Aeron, stream_id: i32) -> Result<AeronSubscription> {
    aeron
        .async_add_subscription(AERON_IPC_STREAM, stream_id, Handlers::NONE, Handlers::NONE)?
        .poll_blocking(TIMEOUT)
        .context("subscribing")
}

/// For the quickest start, terms are sparse unless the case needs them resident. Each side also
/// runs its client's conductor itself, since a conductor's own thread would sleep between polls.
pub fn run_new_senders(side: &mut Side, kind: NewSender) -> Result<()> {
    if side.setup.role == Role::Daemon {
        let terms = if kind == NewSender::Resident { Terms::Resident } else { Terms::Sparse };
        return run_driver(side, terms).context("running the media driver");
    }
    let context = client_context(side)?;
    context.set_use_conductor_agent_invoker(true)?;
    let mut client = Client { aeron: Aeron::new(&context)?, subscription: None };
    client.aeron.start()?;
    if side.setup.role == Role::Follower {
        let adding = client.aeron.async_add_subscription(
            AERON_IPC_STREAM,
            1,
            Handlers::NONE,
            Handlers::NONE,
        )?;
        client.subscription = Some(client.poll_until(|| Ok(adding.poll()?))?);
    }
    side.serve_new_senders(client)
}

struct Client {
    subscription: Option<AeronSubscription>,
    aeron: Aeron,
}

impl Client {
    /// Runs the conductor until `attempt` gives a value. It yields between attempts, because the
    /// driver may need this CPU.
    fn poll_until<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        loop {
            self.aeron.main_do_work()?;
            match attempt()? {
                Some(done) => return Ok(done),
                None => yield_now(),
            }
        }
    }
}

impl SenderFactory for Client {
    type Sender = AeronExclusivePublication;

    fn open(&mut self, payload: &[u8; SMALL_BYTES]) -> Result<Self::Sender> {
        let adding = self.aeron.async_add_exclusive_publication(AERON_IPC_STREAM, 1)?;
        let publication = self.poll_until(|| Ok(adding.poll()?))?;
        self.poll_until(|| match publication.offer(payload) {
            Err(refusal) if refusal.is_retryable() => Ok(None),
            offered => Ok(Some(offered?)),
        })?;
        Ok(publication)
    }

    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        let subscription = self.subscription.as_ref().context("only the follower subscribes")?;
        self.poll_until(|| {
            Ok((subscription.poll_fn(|payload, _| read(payload), 1)? > 0).then_some(()))
        })
    }
}

fn folder(side: &Side) -> Result<CString> {
    Ok(CString::new(side.setup.folder.join("aeron").into_os_string().into_vec())?)
}

/// Waits for the other side and the driver, and returns the settings that every client has.
fn client_context(side: &mut Side) -> Result<AeronContext> {
    side.wait_for_other_side()?;
    let context = AeronContext::new()?;
    context.set_dir(&folder(side)?)?;
    context.set_driver_timeout_ms(LIVENESS_TIMEOUT.as_millis() as u64)?;
    Ok(context)
}

/// Runs the media driver, whose conductor raises the senders' limits and cleans their terms. With a
/// CPU to itself it spins, as in Aeron's low-latency script. Otherwise it backs off, to leave the
/// sides their CPUs.
pub fn run_driver(side: &mut Side, terms: Terms) -> Result<()> {
    let context = AeronDriverContext::new()?;
    context.set_dir(&folder(side)?)?;
    context.set_term_buffer_sparse_file(terms == Terms::Sparse)?;
    context.set_ipc_mtu_length(MTU_BYTES)?;
    context.set_client_liveness_timeout_ns(LIVENESS_TIMEOUT.as_nanos() as u64)?;
    context.set_publication_unblock_timeout_ns(2 * LIVENESS_TIMEOUT.as_nanos() as u64)?;
    // The driver's other two agents serve only UDP, and need no threads of their own.
    context.set_threading_mode(aeron_threading_mode_t::AERON_THREADING_MODE_SHARED)?;
    if !side.setup.cpus.spare.is_empty() {
        context.set_shared_idle_strategy_kind(AeronIdleStrategyKind::BusySpin)?;
    }
    let driver = AeronDriver::new(&context)?;
    driver.start(true)?;
    side.report_ready()?;
    loop {
        driver.main_idle_strategy(driver.main_do_work()?);
    }
}

struct Streams {
    publication: AeronExclusivePublication,
    claim: AeronBufferClaim,
    image: AeronImage,
}

impl Streams {
    /// Idles as Aeron's `noop` strategy does: a pause between polls slows its round trip.
    #[inline(always)]
    fn poll(&mut self, limit: usize, mut read: impl FnMut(&[u8])) -> Result<()> {
        while self.image.poll_fn(|payload, _| read(payload), limit).context("polling")? == 0 {}
        Ok(())
    }
}

impl<const BYTES: usize> Connection<BYTES> for Streams {
    #[inline(always)]
    fn send(&mut self, stamp: Stamp) -> Result<()> {
        while let Err(refusal) = self.publication.try_claim(BYTES, &self.claim) {
            ensure!(refusal.is_retryable(), "claiming {BYTES} bytes: {refusal}");
            spin_loop();
        }
        stamp.write(&mut self.claim.data_mut()[..BYTES]);
        self.claim.commit().context("committing")?;
        Ok(())
    }

    #[inline(always)]
    fn recv(&mut self, read: impl FnMut(&[u8])) -> Result<()> {
        self.poll(1, read)
    }

    #[inline(always)]
    fn recv_batch(&mut self, read: impl FnMut(&[u8])) -> Result<()> {
        self.poll(MAX_BATCH, read)
    }
}
