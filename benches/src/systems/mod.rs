//! Each system's set-up, and plain messages and blobs through it. The other families of scenarios
//! borrow their set-up from here.

#[cfg(feature = "aeron")]
pub mod aeron;
pub mod c;
mod floor;
#[cfg(feature = "iceoryx2")]
pub mod iceoryx2;
pub mod nearwire;
mod uds;
#[cfg(feature = "zeromq")]
pub mod zeromq;

use anyhow::{Result, bail};

use crate::payload::{FRAME_BYTES, SMALL_BYTES};
use crate::protocol::Role;
use crate::scenario::{NewSender, System};
use crate::side::Side;

/// Runs one side that sends messages of `BYTES`, until the controller kills this process. Each size
/// gets its own copy of the loops, so that the length is a constant in them.
pub fn run<const BYTES: usize>(side: &mut Side) -> Result<()> {
    match side.setup.system {
        System::Nearwire => nearwire::run::<BYTES>(side),
        System::NearwireC => c::run(side),
        System::Floor => floor::run::<BYTES>(side),
        System::Uds => uds::run::<BYTES>(side),
        #[cfg(feature = "aeron")]
        System::Aeron => aeron::run::<BYTES>(side),
        #[cfg(feature = "iceoryx2")]
        System::Iceoryx2 => iceoryx2::run::<BYTES>(side),
        #[cfg(feature = "zeromq")]
        System::Zeromq => zeromq::run::<BYTES>(side),
        other => bail!("{} is not in this build", other.name()),
    }
}

/// As [`run`], with the lead sending blobs of `bytes`, and the follower small replies.
pub fn run_blobs(side: &mut Side, bytes: usize) -> Result<()> {
    match side.setup.system {
        System::Nearwire => {
            let blob_bytes = (side.setup.role == Role::Lead).then_some(bytes);
            nearwire::run_blobs::<SMALL_BYTES>(side, blob_bytes)
        }
        System::NearwireC => c::run(side),
        #[cfg(feature = "iceoryx2")]
        System::Iceoryx2 => iceoryx2::run_blobs(side, bytes),
        other => bail!("{} has no blobs", other.name()),
    }
}

/// As [`run`], with blobs that are written and read whole.
pub fn run_frames(side: &mut Side) -> Result<()> {
    match side.setup.system {
        System::Nearwire => nearwire::run_blobs::<FRAME_BYTES>(side, Some(FRAME_BYTES)),
        System::Floor => floor::run::<FRAME_BYTES>(side),
        other => bail!("{} has no frames", other.name()),
    }
}

/// As [`run`], with senders that are opened during the passes.
pub fn run_new_senders(side: &mut Side, kind: NewSender) -> Result<()> {
    match side.setup.system {
        System::Nearwire => nearwire::run_new_senders(side, kind),
        #[cfg(feature = "aeron")]
        System::Aeron => aeron::run_new_senders(side, kind),
        #[cfg(feature = "iceoryx2")]
        System::Iceoryx2 => iceoryx2::run_new_senders(side),
        other => bail!("{} is set up for one sender", other.name()),
    }
}
