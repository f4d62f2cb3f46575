//! The C ABI. `include/nearwire.h` is generated from this crate, comments and all, and opens with
//! the contract that every caller keeps. That contract is what each `SAFETY` comment here cites.
//!
//! A handle is a pointer to a type of the runtime, or to one here; `cbindgen.toml` names them. A
//! *view* is a struct that C reads and the library owns, so it can grow at its end.

#![expect(non_camel_case_types, reason = "these are the names that C sees")]
#![expect(dead_code, reason = "only C makes some of the values")]

mod action;
mod actor;
mod alarm;
mod argument;
mod array;
mod backing;
mod blob;
mod broker;
mod call;
mod context;
mod discovery;
mod domain;
mod ending;
mod event;
mod group;
mod journal;
mod kept;
mod log;
mod message;
mod numa;
mod outgoing;
mod owner;
mod payload_type;
mod postmark;
mod publisher;
mod receive;
mod reference;
mod send;
mod spare;
mod state;
mod status;
mod stop;
mod supervisor;
mod system;
mod type_view;
mod worker;
