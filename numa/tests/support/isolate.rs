//! Keeping one test's changes to its process away from the others.

use std::process::Command;
use std::{env, thread};

use nix::unistd::alarm;

const INSIDE: &str = "NEARWIRE_NUMA_TEST_CHILD";
const DEADLINE_SECONDS: u32 = 120;

/// Runs the calling test again, alone in a new process, and there calls `test`.
pub fn in_own_process(test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        alarm::set(DEADLINE_SECONDS);
        return test();
    }
    // The harness names each thread after its test.
    let output = Command::new(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--include-ignored"])
        .env(INSIDE, "1")
        .output()
        .unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let passed = output.status.success() && stdout.contains(" 1 passed;");
    assert!(passed, "{}\n{stdout}{stderr}", output.status);
}
