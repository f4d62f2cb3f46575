//! The systems that are compared.

use serde::{Deserialize, Serialize};

/// nearwire, or something that it is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum System {
    Nearwire,
    /// nearwire through its shared C library.
    NearwireC,
    /// The least that the hardware and the kernel allow.
    Floor,
    /// A Unix domain socket.
    Uds,
    Aeron,
    Iceoryx2,
    Zeromq,
    Ractor,
    Kameo,
    Zenoh,
    Timely,
    Redis,
    /// NATS JetStream.
    Nats,
    /// A dataflow job done by one plain thread.
    Single,
    Python(PythonPackage),
}

/// A system that is used from Python.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum PythonPackage {
    Nearwire,
    Pyzmq,
    Iceoryx2,
    Zenoh,
    /// `multiprocessing.Queue`.
    Queue,
    /// `multiprocessing.Pipe`.
    Pipe,
    /// One block of `multiprocessing.shared_memory` for all frames, and a pipe to tell of each.
    SharedMemory,
    /// A copy within one process.
    Numpy,
}

impl PythonPackage {
    /// The system's name in the output.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Nearwire => "nearwire-python",
            Self::Pyzmq => "pyzmq",
            Self::Iceoryx2 => "iceoryx2-python",
            Self::Zenoh => "zenoh-python",
            Self::Queue => "mp-queue",
            Self::Pipe => "mp-pipe",
            Self::SharedMemory => "mp-shared-memory",
            Self::Numpy => "numpy",
        }
    }
}

impl System {
    /// The system's name in the output, which is also the name of its Cargo feature if it has one.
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
            Self::Redis => "redis",
            Self::Nats => "nats",
            Self::Single => "single",
            Self::Python(package) => package.name(),
        }
    }

    /// Whether the system needs a third process in every scenario, as Aeron does for its driver.
    pub fn needs_daemon(self) -> bool {
        self == Self::Aeron
    }

    /// The program that the system needs on the `PATH`.
    pub fn server(self) -> Option<&'static str> {
        match self {
            Self::Redis => Some("redis-server"),
            Self::Nats => Some("nats-server"),
            _ => None,
        }
    }

    /// Whether this build has the feature that the system needs.
    pub fn is_built(self) -> bool {
        match self {
            Self::Nearwire | Self::Floor | Self::Uds | Self::Single | Self::Python(_) => true,
            Self::NearwireC => cfg!(feature = "nearwire-c"),
            Self::Aeron => cfg!(feature = "aeron"),
            Self::Iceoryx2 => cfg!(feature = "iceoryx2"),
            Self::Zeromq => cfg!(feature = "zeromq"),
            Self::Ractor => cfg!(feature = "ractor"),
            Self::Kameo => cfg!(feature = "kameo"),
            Self::Zenoh => cfg!(feature = "zenoh"),
            Self::Timely => cfg!(feature = "timely"),
            Self::Redis => cfg!(feature = "redis"),
            Self::Nats => cfg!(feature = "nats"),
        }
    }
}
