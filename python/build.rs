//! Builds the `nearwire` command for the wheel.
//!
//! maturin builds either an extension or a program, and never both. But after the extension it
//! packs `wheel/scripts`, whose files pip installs as commands. Only `pyproject.toml` asks for the
//! command, so a plain `cargo build` does nothing here.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn main() {
    println!("cargo::rerun-if-env-changed=NEARWIRE_BUILD_WHEEL");
    if env::var_os("NEARWIRE_BUILD_WHEEL").is_none() {
        return;
    }
    // A path that never exists has this script run for each wheel, so that no wheel gets the
    // command of another profile or of older source.
    println!("cargo::rerun-if-changed=always");

    let command = build_command();
    let script = project_folder().join("wheel/scripts/nearwire");
    if let Err(error) = fs::copy(&command, &script) {
        panic!("cannot copy {} to {}: {error}", command.display(), script.display());
    }
}

/// Builds the command for the extension's target and profile, and returns its path.
fn build_command() -> PathBuf {
    let (target, profile) = (env::var("TARGET").unwrap(), env::var("PROFILE").unwrap());
    // The cargo that runs this script holds the lock of its own folder.
    let folder = Path::new(&env::var_os("OUT_DIR").unwrap()).join("command");

    let mut cargo = Command::new(env::var_os("CARGO").unwrap());
    cargo.args(["build", "--locked", "--package=nearwire-cli", "--target", &target]);
    if profile == "release" {
        cargo.arg("--release");
    }
    cargo.env("CARGO_TARGET_DIR", &folder).env("CARGO_BUILD_BUILD_DIR", &folder);
    let status = cargo.stdout(io::stderr()).status().expect("cannot run cargo");
    assert!(status.success(), "building the nearwire command ended with {status}");
    folder.join(target).join(profile).join("nearwire")
}

/// The folder of `pyproject.toml`: this crate's in a checkout, and the one above in an sdist.
fn project_folder() -> PathBuf {
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap());
    let found = package.ancestors().find(|folder| folder.join("pyproject.toml").exists());
    found.expect("no pyproject.toml lies in or above this crate").to_owned()
}
