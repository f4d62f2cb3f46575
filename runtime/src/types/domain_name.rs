//! What a domain's name means to the numbers of its workers.
//!
//! Each worker's number holds its domain's *mark*, so that a bridge need not take another host's word for which domain
//! a worker is in. A program counts its domains as it joins them, and tells the bridge their names in that order. So a
//! mark means something only together with its process.

use nearwire_shm::fork::PerProcess;
use parking_lot::Mutex;

/// The domain that never crosses a bridge. Its mark is zero.
pub(crate) const LOCAL: &str = "local";

/// Where the mark is in a worker's number.
pub(crate) const MARK_SHIFT: u32 = 47;

/// All further domains share the next mark, which stands for no name.
const MAX_NAMED_MARKS: usize = 4096;

/// The name that each mark stands for, from the mark 1.
static NAMES: PerProcess<Mutex<Vec<String>>> = PerProcess::new();

/// A domain's mark, in its place in a worker's number.
pub(crate) fn domain_bits(name: &str) -> u64 {
    if name == LOCAL { 0 } else { mark_among(&mut NAMES.get().lock(), name) << MARK_SHIFT }
}

fn mark_among(names: &mut Vec<String>, name: &str) -> u64 {
    let place = names.iter().position(|known| known == name).unwrap_or(names.len());
    if place == names.len() && place < MAX_NAMED_MARKS {
        names.push(name.into());
    }
    place as u64 + 1
}

/// Shows the name of each mark, from the mark 1. None is added meanwhile.
pub(crate) fn with_marked_names<T>(look: impl FnOnce(&[String]) -> T) -> T {
    look(&NAMES.get().lock())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_stands_for_its_own_domain_or_for_none() {
        let mut names = Vec::new();
        for number in (0..MAX_NAMED_MARKS + 2).chain([0, MAX_NAMED_MARKS]) {
            let name = number.to_string();
            let mark = mark_among(&mut names, &name);
            assert_eq!(names.get(mark as usize - 1), (number < MAX_NAMED_MARKS).then_some(&name));
        }
    }
}
