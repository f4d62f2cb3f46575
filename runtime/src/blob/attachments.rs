//! How a message carries blobs: its payload, a [`Handle`] for each, and a footer.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::limits::{MAX_BACKING_BYTES, MAX_BLOBS, MAX_LOANS, MAX_PAYLOAD_BYTES};
use crate::service::lossy::ONE_BLOB_BYTES;

/// A lent blob, as a message names it. The numbers of its region and its loan are the lender's.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Handle {
    pub(super) region: u64,
    /// From the low end: the loan's number (27 bits), its ledger's (4), and [`URGENT`].
    loan: u32,
    offset: [u8; 6],
    size: [u8; 6],
}

/// Set if the lender wants to be woken when the blob is handed back.
const URGENT: u32 = 1 << 31;
const LOAN_BITS: u32 = 27;

/// How many ledgers a lender may make for one peer.
pub(crate) const LEDGERS: usize = 16;

/// The footer holds the count of handles (high 24 bits), and the payload's length.
const FOOTER_BYTES: usize = 8;
const PAYLOAD_BITS: u32 = 40;

const _: () = {
    assert!(MAX_PAYLOAD_BYTES == (1 << PAYLOAD_BITS) - 1 && MAX_BACKING_BYTES == (1 << 48) - 1);
    assert!(MAX_LOANS == (256 << LEDGERS) - 256);
    // One blob and no payload share a line with the record's head.
    assert!(trailer_bytes(1) == 32 && trailer_bytes(1) == ONE_BLOB_BYTES);
};

impl Handle {
    pub(super) fn new(
        region: u64,
        range: Range<usize>,
        ledger: usize,
        loan: usize,
        is_urgent: bool,
    ) -> Self {
        let loan = (ledger << LOAN_BITS | loan) as u32 | if is_urgent { URGENT } else { 0 };
        Self {
            region,
            loan,
            offset: to_six_bytes(range.start),
            size: to_six_bytes(range.end - range.start),
        }
    }

    pub(super) fn range(&self) -> Range<usize> {
        let offset = from_six_bytes(self.offset);
        offset..offset + from_six_bytes(self.size)
    }

    pub(super) fn ledger(&self) -> usize {
        (self.loan >> LOAN_BITS) as usize % LEDGERS
    }

    pub(super) fn loan(&self) -> u32 {
        self.loan % (1 << LOAN_BITS)
    }

    pub(super) fn is_urgent(&self) -> bool {
        self.loan & URGENT != 0
    }
}

#[inline(always)]
fn to_six_bytes(value: usize) -> [u8; 6] {
    let [low @ .., _, _] = (value as u64).to_le_bytes();
    low
}

#[inline(always)]
fn from_six_bytes([a, b, c, d, e, f]: [u8; 6]) -> usize {
    u64::from_le_bytes([a, b, c, d, e, f, 0, 0]) as usize
}

/// The size of what follows the payload of a message with so many blobs.
pub(crate) const fn trailer_bytes(count: usize) -> usize {
    count * size_of::<Handle>() + FOOTER_BYTES
}

/// Lists handles after a payload, and gives the length of the two.
#[inline]
pub(crate) fn write(body: &mut [u8], payload_bytes: usize, handles: &[Handle]) -> usize {
    let trailer = &mut body[payload_bytes..][..trailer_bytes(handles.len())];
    let (list, footer) = trailer.split_last_chunk_mut().expect("it ends in a footer");
    for (place, &handle) in list.as_chunks_mut::<24>().0.iter_mut().zip(handles) {
        *place = bytemuck::cast(handle);
    }
    *footer = ((handles.len() as u64) << PAYLOAD_BITS | payload_bytes as u64).to_ne_bytes();
    payload_bytes + trailer_bytes(handles.len())
}

/// Copies the handles out of a peer's message, and gives the payload's length.
#[inline]
pub(crate) fn read(body: &[u8], handles: &mut Vec<Handle>) -> Result<usize, &'static str> {
    const MALFORMED: &str = "its list of blobs is malformed";
    let (rest, footer) = body.split_last_chunk().ok_or(MALFORMED)?;
    let footer = u64::from_ne_bytes(*footer);
    let payload_bytes = footer as usize & MAX_PAYLOAD_BYTES;
    let count = (footer >> PAYLOAD_BITS) as usize;
    if body.len() != payload_bytes + trailer_bytes(count) || count > MAX_BLOBS {
        return Err(MALFORMED);
    }
    let listed = rest[payload_bytes..].as_chunks::<24>().0;
    handles.extend(listed.iter().map(|&bytes| bytemuck::cast::<_, Handle>(bytes)));
    Ok(payload_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_widest_handle_is_read_back_and_a_cut_list_is_refused() {
        let (most, loan) = (MAX_BACKING_BYTES, (1 << LOAN_BITS) - 1);
        let mut body = [7; 5 + trailer_bytes(1)];
        write(&mut body, 5, &[Handle::new(9, most..2 * most, 15, loan, false)]);
        let mut handles = Vec::new();
        assert_eq!(read(&body, &mut handles), Ok(5));
        let handle = handles[0];
        assert_eq!((handle.region, handle.range(), handle.ledger()), (9, most..2 * most, 15));
        assert_eq!((handle.loan(), handle.is_urgent()), (loan as u32, false));
        assert!((1..=body.len()).all(|cut| read(&body[cut..], &mut handles).is_err()));
    }
}
