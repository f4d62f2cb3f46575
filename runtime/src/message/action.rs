//! Handles for actions.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use nearwire_shm::ring::Packed;

use crate::limits::MAX_ACTION_BYTES;
use crate::{Envelope, Error, Result};

/// A handle for an action, which spares each send some work on its text.
///
/// Text is quick too. A handle saves a few nanoseconds, and more for a publisher whose subscribers have filters.
/// Make it once, and use it with any worker or publisher and on any thread. The receiver sees no difference.
///
/// ```no_run
/// let temperature = nearwire::Action::new("plant-7/boiler-2/outlet/temperature")?;
/// # let mut worker = nearwire::Worker::unnamed()?;
/// worker.send("log", &temperature, b"81.5")?;
/// worker.send("log", temperature.envelope().flag(1), b"99.0")?;
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Clone)]
pub struct Action {
    digest: Digest,
    text: Arc<str>,
}

/// What a handle has worked out beforehand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Digest {
    /// A number above zero that no other handle in this process has, but for clones.
    pub(crate) serial: u64,
    pub(crate) packed: Packed,
}

impl Action {
    /// Makes a handle for any text of up to [`MAX_ACTION_BYTES`].
    pub fn new(text: &str) -> Result<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        Error::check_limit("bytes of action", text.len(), MAX_ACTION_BYTES)?;
        // Relaxed: the numbers need only differ.
        let serial = SERIALS.fetch_add(1, Relaxed);
        Ok(Self { digest: Digest { serial, packed: Packed::new(text) }, text: text.into() })
    }

    /// Its text.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// As [`Envelope::new`], for this action.
    #[inline(always)]
    pub fn envelope(&self) -> Envelope<'_> {
        Envelope { handle: Some(&self.digest), ..Envelope::new(&self.text) }
    }
}

impl<'a> From<&'a Action> for Envelope<'a> {
    #[inline(always)]
    fn from(action: &'a Action) -> Self {
        action.envelope()
    }
}

impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Action").field(&self.text).finish()
    }
}
