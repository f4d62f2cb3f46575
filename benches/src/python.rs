//! The systems that are used from Python. Each side becomes a script in `benches/python`, which
//! reads its plan from a file.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use serde_json::{Value, json};

use crate::protocol::{Role, Wait};
use crate::scenario::traffic::{Receiving, RoundTrip, Sending};
use crate::scenario::{PythonPackage, Scenario, Traffic};
use crate::side::Side;
use crate::traffic::script::{STEPS, Script};

/// Python keeps objects for each step, which would fill the caches if it had the whole script. So it
/// gets this many steps, or more if most actions would not occur in them.
const FEWEST_STEPS: usize = 4096;
const STEPS_PER_ACTION: usize = 8;

/// The module that a package's side needs besides NumPy, and that side's script.
fn module_and_script(package: PythonPackage) -> (&'static str, &'static str) {
    match package {
        PythonPackage::Nearwire => ("nearwire", "nearwire_side.py"),
        PythonPackage::Pyzmq => ("zmq", "pyzmq_side.py"),
        PythonPackage::Iceoryx2 => ("iceoryx2", "iceoryx2_side.py"),
        PythonPackage::Zenoh => ("zenoh", "zenoh_side.py"),
        PythonPackage::Queue | PythonPackage::Pipe | PythonPackage::SharedMemory => {
            ("multiprocessing", "multiprocessing_side.py")
        }
        PythonPackage::Numpy => ("numpy", "numpy_side.py"),
    }
}

/// Fails with the reason why the interpreter cannot import what the package's side needs.
pub fn check_import(interpreter: &Path, package: PythonPackage) -> Result<()> {
    let (module, _) = module_and_script(package);
    // With `-P` the working directory is not searched, as it is not for a script.
    let output = Command::new(interpreter)
        .args(["-P", "-c", &format!("import {module}, numpy")])
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("starting {}", interpreter.display()))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    let cause = stderr.lines().last().unwrap_or_default();
    ensure!(output.status.success(), "{} cannot import it: {cause}", interpreter.display());
    Ok(())
}

/// Fails with what `--vary` has asked for that the scripts do not play.
pub fn check_traffic(traffic: &Traffic, wait: Wait) -> Result<()> {
    ensure!(traffic.senders == 1, "the Python cases have one sender");
    ensure!(traffic.sending == Sending::Copy, "Python sends only by copy");
    ensure!(traffic.receiving == Receiving::Single, "Python receives one message at a time");
    ensure!(traffic.uses_handles != Some(true), "Python has no handles for actions");
    let is_call = traffic.round_trip == Some(RoundTrip::Call);
    ensure!(wait != Wait::Asyncio || !is_call, "the case with asyncio makes no calls");
    Ok(())
}

/// Replaces this process with the package's script, which inherits its CPU and its socket to the
/// controller. The scripts are in the source tree that this program was built in.
pub fn run(side: &Side, package: PythonPackage) -> Result<()> {
    let setup = &side.setup;
    let clock_pipe = setup.folder.join("clock");
    if setup.role == Role::Lead {
        mkfifo(&clock_pipe, Mode::S_IRUSR | Mode::S_IWUSR).context("making a named pipe")?;
    }
    let mut plan = json!({
        "is_lead": setup.role == Role::Lead,
        "package": package,
        "wait": setup.wait,
        "cpus": setup.cpus,
        "folder": setup.folder,
        "clock_pipe": clock_pipe,
    });
    match setup.scenario {
        Scenario::Traffic(traffic) => plan["traffic"] = describe_traffic(traffic),
        Scenario::Arrays(arrays) => plan["frames"] = json!(arrays),
        other => bail!("{other:?} is not a scenario for Python"),
    }
    let plan_path = setup.folder.join(format!("{}.json", setup.role.name()));
    fs::write(&plan_path, plan.to_string()).context("writing the plan")?;

    let (_, script) = module_and_script(package);
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("python").join(script);
    let mut command = Command::new(&setup.python);
    // With `-B` no compiled files are left in the source tree.
    command.arg("-B").arg(script).arg(plan_path).env("NEARWIRE_DIR", setup.rendezvous());
    Err(command.exec()).with_context(|| format!("becoming {}", setup.python.display()))
}

/// The fields of `Traffic` in `side.py`.
fn describe_traffic(traffic: Traffic) -> Value {
    let script = Script::new(traffic);
    let count = (STEPS_PER_ACTION * traffic.actions).clamp(FEWEST_STEPS, STEPS);
    let mut steps = Vec::new();
    for number in 0..count as u64 {
        let step = script.step(number);
        steps.push((step.receiver(), &script.actions[step.action()], script.payload_bytes(step)));
    }
    json!({
        "receivers": traffic.receivers,
        "is_group": traffic.is_group,
        "round_trip": traffic.round_trip,
        "script": steps,
    })
}
