//! The systems. Each makes what the other side connects to, calls [`Side::meet`], connects, and
//! hands its link to [`Side::serve`].

#[cfg(feature = "aeron")]
pub mod aeron;
pub mod c;
mod floor;
#[cfg(feature = "iceoryx2")]
pub mod iceoryx2;
pub mod nearwire;
mod uds;
#[cfg(feature = "zeromq")]
mod zeromq;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::payload::{FRAME_BYTES, Opening, SMALL_BYTES};
use crate::protocol::Role;
use crate::side::Side;

const LINE_BYTES: usize = 64;

/// A way to carry messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum System {
    Nearwire,
    NearwireC,
    Floor,
    Uds,
    Aeron,
    Iceoryx2,
    Zeromq,
    Ractor,
    Kameo,
    Zenoh,
    Timely,
    Single,
}

type Run = fn(&mut Side) -> Result<()>;

impl System {
    /// Its name, which is also that of its feature, if it needs one.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Nearwire => "nearwire",
            Self::NearwireC => "nearwire-c",
            Self::Floor => "floor",
            Self::Uds => "uds",
            Self::Aeron => "aeron",
            Self::Iceoryx2 => "iceoryx2",
            Self::Zeromq => "zeromq",
            Self::Ractor => "ractor",
            Self::Kameo => "kameo",
            Self::Zenoh => "zenoh",
            Self::Timely => "timely",
            Self::Single => "single",
        }
    }

    /// Whether it needs a third process.
    pub fn has_service(self) -> bool {
        self == Self::Aeron
    }

    pub fn is_built(self) -> bool {
        match self {
            Self::NearwireC => cfg!(feature = "nearwire-c"),
            Self::Ractor => cfg!(feature = "ractor"),
            Self::Kameo => cfg!(feature = "kameo"),
            Self::Zenoh => cfg!(feature = "zenoh"),
            Self::Timely => cfg!(feature = "timely"),
            Self::Single => true,
            _ => self.code::<SMALL_BYTES>().is_some(),
        }
    }

    /// Plays a side until the process is killed.
    pub fn run<const BYTES: usize>(self, side: &mut Side) -> Result<()> {
        let Some(run) = self.code::<BYTES>() else { bail!("{} is not in this build", self.name()) };
        run(side)
    }

    /// As [`run`](Self::run), with the lead sending blobs of `bytes`.
    pub fn run_blobs(self, side: &mut Side, bytes: usize) -> Result<()> {
        match (self, side.setup.role) {
            (Self::Nearwire, Role::Lead) => nearwire::run_blobs::<SMALL_BYTES>(side, Some(bytes)),
            (Self::Nearwire, _) => nearwire::run_blobs::<SMALL_BYTES>(side, None),
            (Self::NearwireC, _) => c::run(side),
            #[cfg(feature = "iceoryx2")]
            (Self::Iceoryx2, _) => iceoryx2::run_blobs(side, bytes),
            _ => bail!("{} has no blobs", self.name()),
        }
    }

    /// As [`run`](Self::run), with a [`Door`](crate::side::Door).
    pub fn run_door(self, side: &mut Side, opening: Opening) -> Result<()> {
        match self {
            Self::Nearwire => nearwire::run_door(side, opening),
            #[cfg(feature = "aeron")]
            Self::Aeron => aeron::run_door(side, opening == Opening::Resident),
            #[cfg(feature = "iceoryx2")]
            Self::Iceoryx2 => iceoryx2::run_door(side),
            _ => bail!("{} is set up for one sender", self.name()),
        }
    }

    /// As [`run`](Self::run), with frames.
    pub fn run_frames(self, side: &mut Side) -> Result<()> {
        match self {
            Self::Nearwire => nearwire::run_blobs::<FRAME_BYTES>(side, Some(FRAME_BYTES)),
            Self::Floor => floor::run::<FRAME_BYTES>(side),
            _ => bail!("{} has no frames", self.name()),
        }
    }

    fn code<const BYTES: usize>(self) -> Option<Run> {
        match self {
            Self::Nearwire => Some(nearwire::run::<BYTES>),
            Self::NearwireC => Some(c::run),
            Self::Floor => Some(floor::run::<BYTES>),
            Self::Uds => Some(uds::run::<BYTES>),
            #[cfg(feature = "aeron")]
            Self::Aeron => Some(aeron::run::<BYTES>),
            #[cfg(feature = "iceoryx2")]
            Self::Iceoryx2 => Some(iceoryx2::run::<BYTES>),
            #[cfg(feature = "zeromq")]
            Self::Zeromq => Some(zeromq::run::<BYTES>),
            _ => None,
        }
    }
}
