//! Running a journal.

use std::cell::Cell;

use nearwire::journal::{Journal, JournalBuilder};
use nearwire::{Domain, Reference};

use crate::argument::{self, Builder, Text, array, given, make};
use crate::status::{guard, nw_status};
use crate::stop::{self, Stopper};

/// A running journal: a named worker that keeps messages in a folder, in one order.
pub struct nw_journal {
    /// A wait takes it.
    running: Cell<Option<Journal>>,
    reference: Reference,
    stopper: Stopper,
}

/// Options of a journal.
#[repr(C)]
pub struct nw_journal_options<'a> {
    pub struct_size: usize,
    /// The default is the environment's.
    pub domain: Option<&'a Domain>,
    /// It takes in all that is published to these groups.
    pub groups: *const Text<'a>,
    pub group_count: usize,
    /// And to the groups that match any of these. A `*` is any text.
    pub patterns: *const Text<'a>,
    pub pattern_count: usize,
    /// The oldest messages are removed, a file at a time, to keep about so many bytes. By default none is.
    pub max_bytes: u64,
    /// Likewise, once they are so old.
    pub max_age_ns: i64,
    /// Confirms a message once it is written, and syncs only so often. A power cut can then lose what was confirmed in
    /// the last interval. By default a message is confirmed once it is synced.
    pub sync_interval_ns: i64,
}

/// Recovers a folder, which is made if it is missing, and serves it under a name. It fails with
/// `NW_JOURNAL` if another journal has the folder. The caller closes `journal`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_journal_start(
    name: Text<'_>,
    folder: Text<'_>,
    options: *const nw_journal_options<'_>,
    journal: Option<&mut *mut nw_journal>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on options.
        let options = unsafe { argument::options(options) }?;
        // SAFETY: the contract on buffers.
        let (groups, patterns) = unsafe {
            (
                array(options.groups, options.group_count, "groups")?,
                array(options.patterns, options.pattern_count, "patterns")?,
            )
        };
        let mut builder = Journal::builder(name.get("name")?, given(folder.path(), "folder")?)
            .domain(&crate::domain::or_default(options.domain)?)
            .with(options.max_bytes, JournalBuilder::max_bytes)
            .with_time(options.max_age_ns, "max_age_ns", JournalBuilder::max_age)?
            .with_time(
                options.sync_interval_ns,
                "sync_interval_ns",
                JournalBuilder::sync_interval,
            )?;
        for group in groups {
            builder = builder.group(group.get("groups")?);
        }
        for pattern in patterns {
            builder = builder.matching(pattern.get("patterns")?);
        }
        make(journal, "journal", || {
            let running = builder.start()?;
            let (reference, stopper) =
                (running.reference().clone(), Stopper::new(running.stop_handle()));
            Ok(nw_journal { running: Cell::new(Some(running)), reference, stopper })
        })
    })
}

/// Lends the reference of the journal's worker until the journal is closed.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_journal_reference(
    journal: Option<&nw_journal>,
    reference: Option<&mut *const Reference>,
) -> nw_status {
    guard(|| {
        *given(reference, "reference")? = &given(journal, "journal")?.reference;
        Ok(())
    })
}

/// Has the journal store what has come, and end.
///
/// Threads: any, and signal handlers. The thread whose wait it ends may close the journal at once.
#[unsafe(no_mangle)]
pub extern "C" fn nw_journal_stop(journal: Option<&nw_journal>) -> nw_status {
    Stopper::stop(journal.map(|journal| &journal.stopper))
}

/// Waits until the journal ends: by a stop or an exit request, or with `NW_JOURNAL` if its disk fails.
/// That failure is reported once.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_journal_wait(journal: Option<&nw_journal>) -> nw_status {
    guard(|| Ok(given(journal, "journal")?.running.take().map_or(Ok(()), Journal::wait)?))
}

/// Stops the journal, and waits as `nw_journal_wait` does. The handle is gone whatever comes of that.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_journal_close(journal: *mut nw_journal) -> nw_status {
    guard(|| {
        // SAFETY: the contract on handles.
        let journal = unsafe { stop::take(journal, |journal| &journal.stopper) };
        Ok(journal.and_then(|journal| journal.running.take()).map_or(Ok(()), Journal::close)?)
    })
}
