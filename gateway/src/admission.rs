//! What applies to every RPC: the limits on streams and memory, the deadline, the shutdown, and fitting statuses.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http_body_util::BodyExt;
use tokio::time::timeout;
use tonic::{Code, Status};

use crate::context::{Context, Quota};
use crate::memory::{self, Charge};
use crate::{requests, status, streaming};

/// A gateway that is full is still healthy.
const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";

/// tonic answers CANCELLED at a deadline, so ours must come a little sooner.
const DEADLINE_LEAD: Duration = Duration::from_millis(20);

pub(crate) struct Admission {
    pub(crate) streams: Quota,
    pub(crate) context: Arc<Context>,
}

/// The deadline and the shutdown apply until the response begins. A stream sees to its own end.
pub(crate) async fn admit(
    admission: State<Arc<Admission>>,
    request: Request,
    next: Next,
) -> Response {
    if request.uri().path() == HEALTH_CHECK {
        return next.run(request).await;
    }
    let admitted = async {
        let (place, patience) = (admission.streams.take()?, patience(&request));
        let (request, _charges) = requests::meter(request, &admission.context.requests_budget);
        let response = admission.context.shutdown.run_until_cancelled(next.run(request));
        let response = timeout(patience.unwrap_or(Duration::MAX), response).await;
        let mut response = response
            .map_err(|_| Status::deadline_exceeded("the deadline passed while the gateway waited"))?
            .ok_or_else(status::shutting_down)?;
        Status::from_header_map(response.headers()).map_or(Ok(()), refit)?;
        if let Some(body) = streaming::take_body(response.extensions_mut()) {
            *response.body_mut() = body;
        }
        let charge = response.extensions_mut().remove::<Arc<Charge>>();
        // The body keeps the place. Its data keeps the charge, since HTTP/2 may keep that for longer.
        Ok(response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                let _kept = &place;
                match &charge {
                    Some(charge) => frame.map_data(|data| memory::attach(data, charge.clone())),
                    None => frame,
                }
            }))
        }))
    };
    admitted.await.unwrap_or_else(Status::into_http)
}

/// As [`refit`], for a request that fails after the response has begun.
pub(crate) fn refitted(status: Status) -> Status {
    refit(status.clone()).err().unwrap_or(status)
}

/// Fails with a better status where tonic's decoder has refused a request.
fn refit(status: Status) -> Result<(), Status> {
    let code = match status.code() {
        Code::OutOfRange => Code::ResourceExhausted,
        Code::Internal if status.message().starts_with("failed to decode") => Code::InvalidArgument,
        _ => return Ok(()),
    };
    let mut better = Status::new(code, status.message());
    if let Some(done) = status.metadata().get(status::DONE) {
        better.metadata_mut().insert(status::DONE, done.clone());
    }
    Err(better)
}

fn patience(request: &Request) -> Option<Duration> {
    let text = request.headers().get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    let whole = unit * count.parse::<u32>().ok()?;
    Some(whole - DEADLINE_LEAD.min(whole / 8))
}
