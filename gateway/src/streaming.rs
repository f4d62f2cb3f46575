//! Responses that stream events which are encoded already.
//!
//! tonic would encode each event again, into a buffer that keeps the size of the stream's largest event until
//! the stream ends. So a service gives tonic an empty stream, and [`take_body`] puts the events in its place.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use async_stream::stream;
use axum::body::Body;
use axum::http::{Extensions, HeaderMap};
use bytes::Bytes;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::oneshot;
use tokio_stream::{Stream, StreamExt};
use tonic::codegen::BoxStream;
use tonic::{Response, Status};

/// gRPC puts a flag for compression before each message, and then its length in big-endian order.
pub(crate) const PREFIX_BYTES: usize = 5;

/// An extension of a response must be `Clone` and `Sync`, and a body is neither.
#[derive(Clone)]
struct RealBody(Arc<Mutex<Option<Body>>>);

/// An event as it goes on the wire.
pub(crate) fn encode(event: &impl Message) -> Bytes {
    let length = event.encoded_len();
    let mut encoded = Vec::with_capacity(PREFIX_BYTES + length);
    encoded.push(0);
    encoded.extend((length as u32).to_be_bytes());
    event.encode(&mut encoded).expect("a vector takes any bytes");
    encoded.into()
}

/// Streams [encoded](encode) events of the type `T`. The first error ends the stream with that status.
pub(crate) fn respond<T: Send + 'static>(
    events: impl Stream<Item = Result<Bytes, Status>> + Send + 'static,
) -> Response<BoxStream<T>> {
    let (fail, failure) = oneshot::channel();
    let data = stream! {
        let mut events = pin!(events);
        while let Some(next) = events.next().await {
            match next {
                Ok(encoded) => yield Ok::<_, Infallible>(encoded),
                Err(status) => {
                    let _ = fail.send(status);
                    break;
                }
            }
        }
    };
    let trailers = async {
        let (status, mut trailers) = (failure.await.unwrap_or(Status::ok("")), HeaderMap::new());
        Some(status.add_header(&mut trailers).map(|()| trailers).map_err(axum::Error::new))
    };
    let body = Body::new(Body::from_stream(data).with_trailers(trailers));
    let mut response = Response::new(Box::pin(tokio_stream::empty()) as BoxStream<T>);
    response.extensions_mut().insert(RealBody(Arc::new(Mutex::new(Some(body)))));
    response
}

/// The body of a response that [`respond`] has made.
pub(crate) fn take_body(extensions: &mut Extensions) -> Option<Body> {
    extensions.remove::<RealBody>()?.0.lock().take()
}
