//! A message's count, its send time, and whether it is history or a redelivery.

use nearwire::Message;
use nearwire::actor::{Actor, Context};

use crate::argument::given;
use crate::message::nw_message;
use crate::status::{guard, nw_status};

/// What the library has noted on a message. All is zero for a reply.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct nw_postmark {
    /// Its number among all that its publisher has published to the group, from 1. Zero unless it was
    /// published. A gap shows messages that went elsewhere, and a publisher that restarts counts from 1.
    pub published: u64,
    /// When it was sent, in nanoseconds since 1970 by the clock of its sender's host. Zero unless the
    /// receiver has the option `send_times`.
    pub sent_ns: u64,
    /// Whether it was published before the subscription began, and kept for late subscribers.
    pub is_history: bool,
    /// Whether a member of its queue was sent it before, and ended without having finished it.
    pub is_redelivered: bool,
}

impl nw_postmark {
    pub(crate) fn of_message(message: &Message<'_>) -> Self {
        Self {
            published: message.published().unwrap_or(0),
            sent_ns: message.sent_ns().unwrap_or(0),
            is_history: message.is_history(),
            is_redelivered: message.is_redelivered(),
        }
    }

    /// That of the message which an actor is handling.
    pub(crate) fn of_context<A: Actor>(cx: &Context<'_, A>) -> Self {
        Self {
            published: cx.published().unwrap_or(0),
            sent_ns: cx.sent_ns().unwrap_or(0),
            is_history: cx.is_history(),
            is_redelivered: cx.is_redelivered(),
        }
    }
}

/// Gives the postmark of a worker's or an actor's message.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_message_postmark(
    message: Option<&nw_message>,
    postmark: Option<&mut nw_postmark>,
) -> nw_status {
    guard(|| {
        *given(postmark, "postmark")? = nw_message::postmark(message)?;
        Ok(())
    })
}
