//! What a journal holds.

use std::ffi::{c_char, c_void};

use nearwire::Domain;
use nearwire::journal::{self, Info};

use crate::argument::{Text, given, timeout};
use crate::kept::Kept;
use crate::status::{free, guard, nw_status};

/// A view of a reader's position that a journal keeps.
#[repr(C)]
pub struct nw_cursor {
    pub name: *const c_char,
    /// That of the first message which its reader has not finished.
    pub position: u64,
}

/// A view of what a journal holds.
#[repr(C)]
pub struct nw_journal_info {
    /// The position of its oldest message.
    pub first: u64,
    /// The position that its next message will have.
    pub next: u64,
    /// The size of its files.
    pub bytes: u64,
    /// In the order of their names.
    pub cursors: *const *const nw_cursor,
    pub cursor_count: usize,
    /// The library's own.
    pub internal: *mut c_void,
}

/// A view for the caller to free. Its `internal` is the box that owns it.
fn give(info: &Info) -> *const nw_journal_info {
    let mut kept = Kept::default();
    let mut cursors = Vec::new();
    for (name, &position) in &info.cursors {
        let name = kept.text(name);
        cursors.push(kept.value(nw_cursor { name, position }));
    }
    let (cursor_count, cursors) = (cursors.len(), kept.list(cursors));
    let Info { first, next, bytes, .. } = *info;
    let owner = Box::into_raw(Box::new(kept));
    let view =
        nw_journal_info { first, next, bytes, cursors, cursor_count, internal: owner.cast() };
    // SAFETY: nothing else has the box.
    unsafe { &mut *owner }.value(view)
}

/// Asks a running journal what it holds. A null `domain` is the environment's. The caller frees `info`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_journal_get_info(
    domain: Option<&Domain>,
    journal: Text<'_>,
    timeout_ns: i64,
    info: Option<&mut *const nw_journal_info>,
) -> nw_status {
    guard(|| {
        let (place, name) = (given(info, "info")?, journal.get("journal")?);
        let domain = crate::domain::or_default(domain)?;
        *place = give(&journal::info(&domain, name, timeout(timeout_ns, "timeout_ns")?)?);
        Ok(())
    })
}

/// Has a running journal forget a cursor. A null `domain` is the environment's. Unless `was_there` is
/// null, it says whether the journal had that cursor.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_journal_remove_cursor(
    domain: Option<&Domain>,
    journal: Text<'_>,
    cursor: Text<'_>,
    timeout_ns: i64,
    was_there: Option<&mut bool>,
) -> nw_status {
    guard(|| {
        let (name, cursor) = (journal.get("journal")?, cursor.get("cursor")?);
        let (domain, timeout) =
            (crate::domain::or_default(domain)?, timeout(timeout_ns, "timeout_ns")?);
        *was_there.unwrap_or(&mut false) = journal::remove_cursor(&domain, name, cursor, timeout)?;
        Ok(())
    })
}

/// Verifies every file in a journal's folder, and changes none. The journal may be running. It fails
/// with `NW_JOURNAL` at the first damage. Unless `info` is null, the caller frees it.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_journal_check(
    folder: Text<'_>,
    info: Option<&mut *const nw_journal_info>,
) -> nw_status {
    guard(|| {
        let checked = journal::check(given(folder.path(), "folder")?)?;
        if let Some(place) = info {
            *place = give(&checked);
        }
        Ok(())
    })
}

/// Frees what `nw_journal_get_info` or `nw_journal_check` has given.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_journal_info_free(info: *const nw_journal_info) -> nw_status {
    // SAFETY: by the contract it is null or live. No reference to it is kept.
    let owner = unsafe { info.as_ref() }.map(|view| view.internal.cast::<Kept>());
    // SAFETY: that is the box which `give` made, and the caller gives it up.
    free(owner.map(|owner| unsafe { Box::from_raw(owner) }))
}
