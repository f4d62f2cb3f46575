//! What the fuzzers share.

use std::sync::LazyLock;

use nearwire::Domain;

/// That of the environment's rendezvous.
pub static DOMAIN: LazyLock<Domain> = LazyLock::new(|| Domain::join().unwrap());

/// Spells out three bytes as words that a fuzzer would take long to find.
pub fn expand(bytes: &[u8]) -> Vec<u8> {
    fn word(byte: &u8) -> &[u8] {
        match byte {
            0xf5 => b"0123456789abcdef0123456789abcdef",
            0xf6 => b"@v2-0123456789abcdef0123456789abcdef.7-8192-",
            0xf7 => b"a@local@v2-0123456789abcdef0123456789abcdef.7-8192-n0",
            _ => std::slice::from_ref(byte),
        }
    }
    bytes.iter().flat_map(word).copied().collect()
}
