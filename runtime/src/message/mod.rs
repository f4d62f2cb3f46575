//! What a message is made of besides its payload, and how that is written down. Both `send` and `recv` stand on it.

pub(crate) mod action;
pub(crate) mod action_numbers;
pub(crate) mod call;
pub(crate) mod envelope;
pub(crate) mod label;
pub(crate) mod packet;
pub(crate) mod postmark;
