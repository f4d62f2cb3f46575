//! How messages reach actors.
//!
//! A message starts in [`send`]. For an actor of the same system it goes straight to the [`mailbox`].
//! Any other is encoded ([`payload`]) and leaves by [`outgoing`], which finds the receiver in
//! [`routes`] and writes to one of the system's [`links`].

pub(super) mod backlog;
pub(super) mod call_handle;
pub(super) mod calls;
pub(super) mod in_flight;
pub(super) mod links;
pub(super) mod mailbox;
pub(super) mod outgoing;
pub(super) mod overflow;
pub(super) mod payload;
pub(super) mod routes;
pub(super) mod send;
pub(super) mod system_message;
pub(super) mod unconfirmed;
