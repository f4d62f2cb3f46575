//! Has `cargo test` run the Python tests beside this file.

use std::env;
use std::path::Path;
use std::process::Command;

#[test]
fn the_python_package_passes_its_tests() {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();

    let mut command = Command::new("python3");
    command.arg(package.join("run.py")).env("CARGO_TARGET_DIR", target);
    if !cfg!(debug_assertions) {
        command.arg("--release");
    }
    command.args(["pytest", "--quiet"]).arg(package.join("tests"));
    // Some build scripts watch the variables that describe this crate, and would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }

    let status = command.status().unwrap_or_else(|error| {
        panic!("the Python package's tests need Python 3.11 or later, as python3 on PATH: {error}")
    });
    assert!(status.success(), "the Python tests, whose output is above, ended with {status}");
}
