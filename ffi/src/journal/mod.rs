//! The journal: running one, appending to it, and reading it.

mod entry;
mod info;
mod reader;
mod server;
mod writer;
