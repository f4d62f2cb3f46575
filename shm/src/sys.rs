//! Calls that `nix` lacks, or has only with glibc.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;

/// Swaps two files in one step. Fails if either is missing.
pub fn exchange_files(one: &Path, other: &Path) -> io::Result<()> {
    let one = CString::new(one.as_os_str().as_bytes())?;
    let other = CString::new(other.as_os_str().as_bytes())?;
    // SAFETY: both paths end in a NUL, and outlive the call.
    let status = unsafe {
        libc::syscall(
            libc::SYS_renameat2,
            libc::AT_FDCWD,
            one.as_ptr(),
            libc::AT_FDCWD,
            other.as_ptr(),
            libc::RENAME_EXCHANGE,
        )
    };
    Errno::result(status)?;
    Ok(())
}

/// The random bytes that the kernel gave this program at its `exec`. The C library makes its stack guard of them, so
/// only a hash of them may be shown.
pub fn random_bytes_of_exec() -> [u8; 16] {
    // SAFETY: every kernel that we run on passes AT_RANDOM, which is the address of 16 bytes that stay mapped.
    unsafe { (libc::getauxval(libc::AT_RANDOM) as *const [u8; 16]).read() }
}
