//! The changes to readers' cursors, from when they are asked for until they are committed.

use foldhash::HashMap;

use crate::Reference;
use crate::journal::Info;
use crate::journal::frame::{Answer, check_own_name};
use crate::journal::store::Store;

#[derive(Default)]
pub(super) struct Cursors {
    /// The new position of each cursor that has changed, or nothing for one that is removed. They are kept here until
    /// they are written, because a full disk undoes what the store has buffered.
    changed: HashMap<String, Option<u64>>,
    /// The readers that wait for their cursors, with the positions.
    awaited: HashMap<Reference, u64>,
}

/// Fails with the cause if a reader may not have a cursor of this name.
pub(super) fn check_cursor(store: &Store, name: &str) -> Result<(), String> {
    check_own_name("name of a cursor", name).map_err(|error| error.to_string())?;
    if !store.has_room_for_cursor(name) {
        return Err("it has as many cursors as it can keep".into());
    }
    Ok(())
}

impl Cursors {
    pub(super) fn position(&self, store: &Store, name: &str) -> Option<u64> {
        self.changed.get(name).copied().unwrap_or_else(|| store.cursor(name))
    }

    /// Moves a cursor, or removes it. Fails with the cause if that is not allowed.
    pub(super) fn set(
        &mut self,
        store: &Store,
        name: &str,
        position: Option<u64>,
    ) -> Result<(), String> {
        check_cursor(store, name)?;
        if position > Some(store.next()) {
            return Err("the cursor is past its end".into());
        }
        if self.position(store, name) != position {
            self.changed.insert(name.into(), position);
        }
        Ok(())
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Has the reader answered after the next commit.
    pub(super) fn add_waiter(&mut self, reader: &Reference, position: u64) {
        self.awaited.insert(reader.clone(), position);
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub(super) fn before_commit(&self, store: &mut Store) {
        for (name, &position) in &self.changed {
            if store.has_room_for_cursor(name) {
                store.set_cursor(name, position);
            }
        }
    }

    /// Forgets the changes, which the store has written, and shows them in `info`.
    pub(super) fn after_write(&mut self, store: &Store, info: &mut Info) {
        for (name, _) in self.changed.drain() {
            match store.cursor(&name) {
                Some(position) => info.cursors.insert(name, position),
                None => info.cursors.remove(&name),
            };
        }
    }

    /// `problem` is why the last commit was undone, if it was.
    pub(super) fn answer(
        &mut self,
        problem: Option<&str>,
        mut send: impl FnMut(&Reference, Answer),
    ) {
        for (reader, position) in self.awaited.drain() {
            send(&reader, Answer::Cursor { position, problem: problem.map(Into::into) });
        }
    }
}
