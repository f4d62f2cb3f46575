//! Folders for users' data, which must outlast a power cut.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

/// Makes a folder and those above it, for this user alone, and syncs their names.
///
/// The caller goes on to make `first_file` in the folder. Until that is there the folder counts as new, because an earlier
/// start may have died between making the folder and syncing it.
pub(crate) fn make_folder(folder: &Path, first_file: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    if folder.join(first_file).exists() {
        return Ok(());
    }
    let device = fs::metadata(folder)?.dev();
    // A folder that we may not read, or that is on another device, is not of our making.
    for above in folder.canonicalize()?.ancestors().skip(1).flat_map(File::open) {
        if above.metadata()?.dev() == device {
            above.sync_all()?;
        }
    }
    Ok(())
}
