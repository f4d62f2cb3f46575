//! What people are shown for a worker that has no name.

use std::fs;

use super::domain_name::DOMAIN_SHIFT;
use super::reference::Incarnation;

/// More than the kernel allows for a program's name.
pub(crate) const MAX_PROGRAM_BYTES: usize = 64;

/// What the kernel calls the program of a process on this host, or with no pid this program. Empty if it does not say.
pub(crate) fn program_of(pid: Option<u32>) -> String {
    let folder = pid.map_or("self".into(), |pid| pid.to_string());
    let name = fs::read(format!("/proc/{folder}/comm")).unwrap_or_default();
    String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into()
}

/// Such as `camera[4711]#2`: the program, its pid, and a number that tells the workers of that process apart and never
/// changes. The start of the process's id stands for a pid that is unknown.
pub(crate) fn display_name(worker: Incarnation, program: &str, pid: Option<u32>) -> String {
    let program = if program.is_empty() { "unnamed" } else { program };
    // Workers have the odd numbers.
    let number = (worker.worker % (1 << DOMAIN_SHIFT)).div_ceil(2);
    match pid {
        Some(pid) => format!("{program}[{pid}]#{number}"),
        None => format!("{program}[{:08x}]#{number}", worker.process.as_fields().0),
    }
}
