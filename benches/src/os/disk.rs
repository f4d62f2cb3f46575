//! Whether a folder is fit for the cases that sync.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::statfs::{FsType, TMPFS_MAGIC, statfs};

/// From `linux/magic.h`.
const RAMFS_MAGIC: FsType = FsType(0x8584_58f6_u32 as _);

/// Fails unless the folder is on a disk that has so much room.
pub fn check(folder: &Path, needed_bytes: u64) -> Result<()> {
    let path = folder.display();
    let found = statfs(folder).with_context(|| format!("looking at the folder {path}"))?;
    for (magic, name) in [(TMPFS_MAGIC, "tmpfs"), (RAMFS_MAGIC, "ramfs")] {
        if found.filesystem_type() == magic {
            bail!("{path} is on {name}, where a sync does nothing: choose a folder with --disk");
        }
    }
    let free_bytes = found.blocks_available() * found.block_size() as u64;
    let [free, needed] = [free_bytes, needed_bytes].map(|bytes| bytes as f64 / 1e9);
    ensure!(
        free_bytes >= needed_bytes,
        "{path} has {free:.1} GB free, and {needed:.1} GB are needed: choose a folder with --disk"
    );
    Ok(())
}
