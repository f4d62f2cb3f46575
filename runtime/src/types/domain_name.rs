//! What a domain's name means to the numbers of its workers.

use uuid::Uuid;

/// The domain that never crosses a bridge.
pub(crate) const LOCAL: &str = "local";

/// The part of a worker's number that says which domain it is in, so that a bridge need not take
/// another host's word for that.
pub(crate) const DOMAIN_BITS: u64 = 0xffff << 47;

/// They are zero only for [`LOCAL`].
pub(crate) fn domain_bits(name: &str) -> u64 {
    let hash = || Uuid::new_v5(&Uuid::nil(), name.as_bytes()).as_u64_pair().0;
    if name == LOCAL { 0 } else { (hash() % 0xffff + 1) << DOMAIN_BITS.trailing_zeros() }
}
