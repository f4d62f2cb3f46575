//! Any text is refused on one line, or is an address or a reference that prints as itself.

#![no_main]

use nearwire::{Address, Error, Reference};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = String::from_utf8(nearwire_fuzz::expand(bytes)) else { return };
    let refused = |error: Error| assert!(!error.to_string().contains(char::is_control));
    text.parse().map_or_else(refused, |address: Address| {
        assert_eq!(format!("{}@{}", address.worker(), address.domain()), text)
    });
    text.parse().map_or_else(refused, |reference: Reference| {
        let again: Reference = reference.to_string().parse().unwrap();
        assert_eq!((&again, again.to_string()), (&reference, reference.to_string()));
        assert!(reference.max_inline_bytes() < reference.ring_bytes());
    });
});
