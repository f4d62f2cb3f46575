//! Ready-made kinds of actor: a server, a state machine and an event manager.

pub(super) mod events;
pub(super) mod machine;
pub(super) mod server;
