//! The declared types of a table's values. Each client brings a copy of its own, and the table keeps and counts one.

use foldhash::HashMap;

use crate::PayloadType;

/// Each type, with how many values have it.
#[derive(Default)]
pub(super) struct StoredTypes(HashMap<PayloadType, usize>);

impl StoredTypes {
    /// The memory that one more value of this type would add.
    pub(super) fn bytes_to_add(&self, declared: Option<&PayloadType>) -> usize {
        declared.filter(|it| !self.0.contains_key(it)).map_or(0, PayloadType::memory_bytes)
    }

    /// The memory that one value fewer of this type would free.
    pub(super) fn bytes_to_free(&self, declared: Option<&PayloadType>) -> usize {
        declared.filter(|it| self.0.get(it) == Some(&1)).map_or(0, PayloadType::memory_bytes)
    }

    /// Counts a value, and gives the copy of its type that it is to keep.
    pub(super) fn add(&mut self, declared: &PayloadType) -> PayloadType {
        let entry = self.0.entry(declared.clone());
        let kept = entry.key().clone();
        *entry.or_default() += 1;
        kept
    }

    pub(super) fn remove(&mut self, declared: Option<&PayloadType>) {
        let Some(declared) = declared else {
            return;
        };
        let count = self.0.get_mut(declared).expect("each stored value is counted");
        *count -= 1;
        if *count == 0 {
            self.0.remove(declared);
        }
    }
}
