//! nearwire.
fn main() {}
