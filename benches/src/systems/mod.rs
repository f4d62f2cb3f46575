//! The systems. Each makes what the other side connects to, calls [`Side::meet`], connects, and
//! hands its link to [`Side::serve`].

#[cfg(feature = "aeron")]
mod aeron;
mod floor;
#[cfg(feature = "iceoryx2")]
mod iceoryx2;
mod nearwire;
mod uds;
#[cfg(feature = "zeromq")]
mod zeromq;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::side::Side;

const LINE_BYTES: usize = 64;

/// A way to carry messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum System {
    Nearwire,
    Floor,
    Uds,
    Aeron,
    Iceoryx2,
    Zeromq,
}

type Run = fn(&mut Side) -> Result<()>;

impl System {
    /// Its name, which is also that of its feature, if it needs one.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Nearwire => "nearwire",
            Self::Floor => "floor",
            Self::Uds => "uds",
            Self::Aeron => "aeron",
            Self::Iceoryx2 => "iceoryx2",
            Self::Zeromq => "zeromq",
        }
    }

    /// Whether it needs a third process.
    pub fn has_service(self) -> bool {
        self == Self::Aeron
    }

    pub fn is_built(self) -> bool {
        self.code::<{ crate::payload::SMALL_BYTES }>().is_some()
    }

    /// Plays a side until the process is killed.
    pub fn run<const BYTES: usize>(self, side: &mut Side) -> Result<()> {
        let Some(run) = self.code::<BYTES>() else { bail!("{} is not in this build", self.name()) };
        run(side)
    }

    fn code<const BYTES: usize>(self) -> Option<Run> {
        match self {
            Self::Nearwire => Some(nearwire::run::<BYTES>),
            Self::Floor => Some(floor::run::<BYTES>),
            Self::Uds => Some(uds::run::<BYTES>),
            #[cfg(feature = "aeron")]
            Self::Aeron => Some(aeron::run::<BYTES>),
            #[cfg(feature = "iceoryx2")]
            Self::Iceoryx2 => Some(iceoryx2::run::<BYTES>),
            #[cfg(feature = "zeromq")]
            Self::Zeromq => Some(zeromq::run::<BYTES>),
            #[allow(unreachable_patterns, reason = "with every feature on, nothing is left")]
            _ => None,
        }
    }
}
