//! How messages make a call, for plain workers and guests alike.
//!
//! A call is a message whose tag holds a number of its caller's choice. Its answer is a [reply](Role::Reply) or a
//! [refusal](Role::Refusal) with the same number, sent to the caller's address for replies. The caller also monitors
//! the callee, so that the call ends if that does.

use std::time::Duration;

use super::label::{CALL_BITS, Role, Routing};
use crate::{Caller, Reference};

/// How long an answer to a plain caller waits for room, which a caller that still waits makes at once.
pub(crate) const REPLY_PATIENCE: Duration = Duration::from_secs(1);

impl Caller {
    /// Whom to answer, if a message with this sender and tag is a call. A message with a group never is.
    #[inline(always)]
    pub(crate) fn of(sender: &Reference, tag: u64, has_group: bool) -> Option<Self> {
        let call = tag & CALL_BITS;
        (call != 0 && !has_group).then(|| Self { worker: sender.clone(), call })
    }

    /// The routing of this call's answer.
    #[inline(always)]
    pub(crate) fn routing(&self, role: Role) -> Routing<'static> {
        Routing { role, tag: self.call, ..Routing::default() }
    }
}
