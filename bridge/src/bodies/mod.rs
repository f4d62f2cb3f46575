//! Blobs, and payloads that are large or published, cross as numbered *bodies*.
//!
//! A small one comes whole. A large one is offered, and comes in pieces once there is memory for it, by
//! turns with those of other flows. Until it has arrived, further messages with the same bytes just name
//! it. So what is published crosses once for each host, however many subscribe there.

mod body;
mod borrowed;
mod lent;

pub(crate) use body::{Body, Unready};
pub(crate) use borrowed::Borrowed;
pub(crate) use lent::{Lender, Lent};
