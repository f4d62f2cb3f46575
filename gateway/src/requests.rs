//! Charges an RPC for the memory that its requests take, before they are read.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use parking_lot::Mutex;
use tokio_stream::StreamExt;
use tonic::Status;

use crate::limits::{MAX_REQUEST_BYTES, STREAM_WINDOW_BYTES};
use crate::memory::{Budget, Charge};
use crate::streaming::PREFIX_BYTES;

/// Requests and responses of up to this size are never refused. `--max-streams` bounds what they take.
pub(crate) const FREE_BYTES: usize = 16 << 10;

/// What one RPC has been charged.
pub(crate) type Charges = Arc<Mutex<Vec<Charge>>>;

/// Follows the lengths of the requests in a body.
struct Meter {
    budget: Arc<Budget>,
    charges: Charges,
    /// As much of the next request's prefix as has come.
    prefix: Vec<u8>,
    /// How much of the current request is still to come.
    remaining_bytes: usize,
    largest_bytes: usize,
    request_count: u64,
}

/// Has the body fail at a request for which there is no memory. Keep the charges until the RPC is answered.
pub(crate) fn meter(request: Request, budget: &Arc<Budget>) -> (Request, Charges) {
    let charges = Charges::default();
    let mut meter = Meter {
        budget: budget.clone(),
        charges: charges.clone(),
        prefix: Vec::new(),
        remaining_bytes: 0,
        largest_bytes: FREE_BYTES,
        request_count: 0,
    };
    let metered = request.map(|body| {
        Body::from_stream(body.into_data_stream().map(move |data| {
            let data = data?;
            meter.follow(&data).map(|()| data).map_err(axum::Error::new)
        }))
    });
    (metered, charges)
}

impl Meter {
    fn follow(&mut self, mut data: &[u8]) -> Result<(), Status> {
        loop {
            let skipped_bytes = self.remaining_bytes.min(data.len());
            self.remaining_bytes -= skipped_bytes;
            let Some((&byte, rest)) = data[skipped_bytes..].split_first() else {
                return Ok(());
            };
            data = rest;
            self.prefix.push(byte);
            if let Ok([_, length @ ..]) = <[u8; PREFIX_BYTES]>::try_from(&self.prefix[..]) {
                self.prefix.clear();
                self.remaining_bytes = u32::from_be_bytes(length) as usize;
                self.charge_for_request(self.remaining_bytes)?;
            }
        }
    }

    fn charge_for_request(&mut self, request_bytes: usize) -> Result<(), Status> {
        self.request_count += 1;
        // A second request shows a stream of them, of which HTTP/2 keeps up to a window while they wait their turn.
        let mut bytes = if self.request_count == 2 { STREAM_WINDOW_BYTES as usize } else { 0 };
        // tonic's buffer keeps the size of the largest request. tonic itself refuses one that is past the limit.
        if (self.largest_bytes..=MAX_REQUEST_BYTES).contains(&request_bytes) {
            bytes += request_bytes - self.largest_bytes;
            self.largest_bytes = request_bytes;
        }
        if bytes > 0 {
            let charge = self.budget.charge_or_refuse(bytes)?;
            self.charges.lock().push(charge);
        }
        Ok(())
    }
}
