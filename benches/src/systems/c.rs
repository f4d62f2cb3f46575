//! nearwire from C: each side becomes `c_side.c`, linked to the shared library.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, ensure};

use crate::protocol::Role;
use crate::scenario::Scenario;
use crate::side::Side;

/// Where the library is installed, and the programs put.
fn prefix() -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name("nearwire-c"))
}

/// Builds the shared library and the C programs, from the source tree that this program was built
/// in.
pub fn build() -> Result<()> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR"));
    let prefix = prefix()?;
    let mut make = Command::new("make");
    make.arg("-sC").arg(source.join("../ffi")).arg("install").env("PREFIX", &prefix);
    make.env("PROFILE", if cfg!(debug_assertions) { "debug" } else { "release" });
    run_build_command(&mut make)?;
    for name in ["c_side", "c_traffic"] {
        let mut compile = Command::new("cc");
        compile.current_dir(&prefix).arg(source.join(format!("src/systems/{name}.c")));
        compile.args(["-O2", "-Iinclude", "-Llib", "-lnearwire", "-Wl,-rpath,$ORIGIN/lib"]);
        run_build_command(compile.args(["-o", name]))?;
    }
    Ok(())
}

fn run_build_command(command: &mut Command) -> Result<()> {
    // Standard output is for the results alone.
    let status = command.stdout(io::stderr()).status().with_context(|| format!("{command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

pub fn run(side: &mut Side) -> Result<()> {
    let role = side.setup.role;
    let rendezvous = side.setup.rendezvous();
    let blob_bytes = match (role, side.setup.scenario) {
        (Role::Lead, Scenario::Blob(bytes)) => bytes,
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

/// Replaces this process with the program, which inherits its CPU and its socket to the controller.
pub fn exec(command: &mut Command) -> Result<()> {
    Err(command.exec()).context("becoming the C program")
}
