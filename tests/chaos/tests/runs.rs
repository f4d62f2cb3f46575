//! A short run, and one for each fault that the checker must find.

use std::process::Command;

use nearwire_tests::assert_says;
use parking_lot::Mutex;

/// Gives whether it passed, and all that it said.
fn chaos(arguments: &str) -> (bool, String) {
    // Each run fills the machine.
    static TURN: Mutex<()> = Mutex::new(());
    let (_turn, mut command) = (TURN.lock(), Command::new(env!("CARGO_BIN_EXE_nearwire-chaos")));
    let output = command
        .args(["--seed=1", "--pace=100ms", "--rest=10"])
        .args(arguments.split(' '))
        .output()
        .unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn every_promise_holds_through_two_hundred_kills() {
    let (has_passed, said) = chaos("--kills=200");
    assert!(has_passed && said.contains("200 kills") && !said.contains(" 0 moves"), "{said}");
    assert!(!said.contains(" 0 of keepers"), "{said}");
}

#[test]
fn the_checker_finds_each_planted_fault() {
    for (fault, parts) in [
        ("wrong-byte", &["wrong byte"][..]),
        ("duplicate", &["duplicate: 1 came again"]),
        ("reordering", &["reordering", "came after"]),
        ("loss", &["unreported loss"]),
        ("hang --patience=5s", &["hang", "no Message from the life 5 "]),
        ("descriptor-leak", &["leak: Survivor 0", "descriptors"]),
        ("memory-leak", &["leak: Survivor 0", "heap"]),
    ] {
        let (has_passed, said) = chaos(&format!("--kills=30 --plant={fault}"));
        assert!(!has_passed, "{fault}: {said}");
        assert_says(said.lines().last().unwrap(), parts);
    }
}
