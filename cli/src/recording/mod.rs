//! Groups into MCAP files, and back. `format` is our part of such a file.
//!
//! To replay one, `records` takes it apart, `parse` and `chunk` check and open each record, and `reader` decides
//! which records can be trusted, and their order.

mod chunk;
mod format;
mod parse;
mod reader;
pub(crate) mod record;
mod records;
pub(crate) mod replay;
mod schemas;
mod topics;
mod writer;
