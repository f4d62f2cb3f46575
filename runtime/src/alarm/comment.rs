//! The comments of the runtime's own alarms.

use crate::rendezvous::Rendezvous;
use crate::types::reference::Incarnation;
use crate::types::unnamed::{display_name, program_of};

/// Names each unnamed worker in a comment by its program and pid.
///
/// Comments are made of the texts of errors. An error cannot look a process up, so it quotes such a worker's
/// [identity](crate::Reference::display_name).
pub(super) fn for_people(comment: &str, rendezvous: &Rendezvous) -> String {
    let describe = |quoted: &str| {
        let worker = Incarnation::parse(quoted.split_once('@')?.0)?;
        let name = match rendezvous.whereabouts(worker.process) {
            (Some(host), pid) => format!("{} on {host}", display_name(worker, "", pid)),
            (None, Some(pid)) => display_name(worker, &program_of(Some(pid)), Some(pid)),
            (None, None) => display_name(worker, "", None),
        };
        Some(name.escape_debug().to_string())
    };
    let parts = comment.split('"').map(|part| describe(part).unwrap_or_else(|| part.into()));
    Vec::from_iter(parts).join("\"")
}
