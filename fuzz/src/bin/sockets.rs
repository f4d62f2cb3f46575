//! Any bytes on a socket, in a report or in a journal's frames are refused or read as something that can be written again.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: ([u8; 24], &[u8])| {
    let (mut frame, text) = (input.0, nearwire_fuzz::expand(input.1));
    nearwire::fuzzing::socket(&[&frame[..], &text].concat());
    frame[2..4].copy_from_slice(&(text.len() as u16).to_ne_bytes());
    nearwire::fuzzing::socket(&[&frame[..], &text].concat());
    nearwire::fuzzing::report(&text);
    nearwire::fuzzing::journal(input.1);
});
