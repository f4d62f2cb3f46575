//! Groups into MCAP files, and back. `format` is our part of such a file.

mod format;
mod reader;
pub(crate) mod record;
pub(crate) mod replay;
mod writer;
