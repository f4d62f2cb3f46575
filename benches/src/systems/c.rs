//! nearwire from C: each side becomes `c_side.c`, linked to the shared library.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, ensure};

use crate::payload::Size;
use crate::protocol::Role;
use crate::side::Side;

/// Where the library is installed, and the programs put.
fn prefix() -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name("nearwire-c"))
}

/// Builds them from the source that this program was built from.
pub fn build() -> Result<()> {
    let (source, prefix) = (Path::new(env!("CARGO_MANIFEST_DIR")), prefix()?);
    let mut make = Command::new("make");
    make.arg("-sC").arg(source.join("../ffi")).arg("install").env("PREFIX", &prefix);
    make.env("PROFILE", if cfg!(debug_assertions) { "debug" } else { "release" });
    let compile = |name: &str| {
        let mut compile = Command::new("cc");
        compile.current_dir(&prefix).arg(source.join(format!("src/systems/{name}.c")));
        compile
            .args("-O2 -Iinclude -Llib -lnearwire -Wl,-rpath,$ORIGIN/lib -o".split(' '))
            .arg(name);
        compile
    };
    for mut command in [make, compile("c_side"), compile("c_traffic")] {
        let status =
            command.stdout(io::stderr()).status().with_context(|| format!("{command:?}"))?;
        ensure!(status.success(), "{command:?} ended with {status}");
    }
    Ok(())
}

pub fn run(side: &mut Side) -> Result<()> {
    let (role, rendezvous) = (side.setup.role, side.setup.folder.join("rendezvous"));
    let blob_bytes = match (role, side.setup.size) {
        (Role::Lead, Size::Blob(bytes)) => bytes,
        _ => 0,
    };
    let mut command = program("c_side")?;
    command.args([role.name(), role.other().name()]).arg(rendezvous).arg(blob_bytes.to_string());
    exec(&mut command)
}

/// One of the programs that [`build`] makes.
pub fn program(name: &str) -> Result<Command> {
    Ok(Command::new(prefix()?.join(name)))
}

pub fn exec(command: &mut Command) -> Result<()> {
    Err(command.exec()).context("becoming the C program")
}
