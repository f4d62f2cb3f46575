//! What a domain's name means to the numbers of its workers.
//!
//! Each worker's number holds a *domain number*, so that a bridge need not take another host's word for which domain
//! a worker is in. A program counts its domains as it joins them, and tells the bridge their names in that order. So a
//! number means something only together with its process.

use nearwire_shm::fork::PerProcess;
use parking_lot::Mutex;

/// The domain that never crosses a bridge. Its number is zero.
pub(crate) const LOCAL: &str = "local";

/// Where the domain number is in a worker's number.
pub(crate) const DOMAIN_SHIFT: u32 = 47;

/// All further domains share the next number, which stands for no name.
const MAX_NAMED_DOMAINS: usize = 4096;

/// The name that each number stands for, from the number 1.
static NAMES: PerProcess<Mutex<Vec<String>>> = PerProcess::new();

/// A domain's number, in its place in a worker's number.
pub(crate) fn domain_bits(name: &str) -> u64 {
    if name == LOCAL { 0 } else { number_among(&mut NAMES.get().lock(), name) << DOMAIN_SHIFT }
}

fn number_among(names: &mut Vec<String>, name: &str) -> u64 {
    let place = names.iter().position(|known| known == name).unwrap_or(names.len());
    if place == names.len() && place < MAX_NAMED_DOMAINS {
        names.push(name.into());
    }
    place as u64 + 1
}

/// Shows the name of each number, from the number 1. None is added meanwhile.
pub(crate) fn with_domain_names<T>(look: impl FnOnce(&[String]) -> T) -> T {
    look(&NAMES.get().lock())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_stands_for_its_own_domain_or_for_none() {
        let mut names = Vec::new();
        for count in (0..MAX_NAMED_DOMAINS + 2).chain([0, MAX_NAMED_DOMAINS]) {
            let name = count.to_string();
            let number = number_among(&mut names, &name);
            assert_eq!(
                names.get(number as usize - 1),
                (count < MAX_NAMED_DOMAINS).then_some(&name)
            );
        }
    }
}
