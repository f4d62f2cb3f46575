//! How messages reach actors: each one's mailbox, and the system's outbox with its routes, credit and calls.

pub(super) mod calls;
pub(super) mod control;
pub(super) mod mailbox;
pub(super) mod overflow;
pub(super) mod payload;
pub(super) mod post;
pub(super) mod routes;
