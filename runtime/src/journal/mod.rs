//! The journal, which keeps messages on disk.

#[expect(dead_code, unused_imports, reason = "the server is yet to use it")]
mod store;
