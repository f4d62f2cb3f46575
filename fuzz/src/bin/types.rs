//! Any bytes that describe a type are refused, or give a type within the limits that can be written again.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: (&[u8], &[u8])| nearwire::fuzzing::types(input.0, input.1));
