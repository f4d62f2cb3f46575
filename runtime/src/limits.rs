//! The limits on what a program may ask for. Anything past one is refused at once.

use nearwire_shm::ring;

/// The longest name of a worker or a domain, in bytes of UTF-8.
pub const MAX_NAME_BYTES: usize = 255;

/// The longest action, in bytes of UTF-8.
pub const MAX_ACTION_BYTES: usize = 255;

/// The smallest ring.
pub const MIN_RING_BYTES: usize = 4 << 10;

/// The size of a ring unless its receiver chooses another.
pub const DEFAULT_RING_BYTES: usize = 192 << 10;

/// The largest ring.
pub const MAX_RING_BYTES: usize = ring::MAX_SEGMENT_BYTES;

/// The greatest alignment that a plain payload may need.
pub const MAX_ALIGN_BYTES: usize = nearwire_shm::LINE_BYTES;

/// How many actions a ring knows at a time. This is no limit on users: a sender that has more
/// starts numbering again.
pub(crate) const ACTIONS_PER_RING: usize = 1024;
