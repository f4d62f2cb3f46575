//! The side of a process that plays a role.
//!
//! It is the test's own executable again. The role runs before `main`, so it has one thread and
//! default signal dispositions, like a new C program.

use std::fs::File;
use std::io::stdin;
use std::process::Command;
use std::{env, panic, process};

use nearwire::Worker;
use nix::sys::resource::{Resource, setrlimit};

/// Holds the role's distance from [`play`], which is the same wherever the executable is loaded.
const ROLE: &str = "NEARWIRE_TEST_ROLE";

#[used]
#[unsafe(link_section = ".init_array")]
static PLAY: extern "C" fn() = play;

extern "C" fn play() {
    if let Ok(distance) = env::var(ROLE) {
        let address = (PLAY as *const ()).wrapping_byte_add(distance.parse().unwrap());
        // SAFETY: `command` took the distance from a `fn()` in this same executable.
        let role = unsafe { std::mem::transmute::<*const (), fn()>(address) };
        process::exit(if panic::catch_unwind(role).is_ok() { 0 } else { 101 });
    }
}

pub(crate) fn command(role: fn()) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.env(ROLE, (role as usize).wrapping_sub(PLAY as usize).to_string());
    command
}

/// Opens a worker with no option set.
pub fn open(name: &str) -> Worker {
    Worker::open(name).unwrap()
}

/// What [`Stage::spawn_with`](crate::Stage::spawn_with) was given.
pub fn argument() -> String {
    env::args().nth(1).unwrap()
}

/// Says a line to the test.
pub fn say(line: impl ToString) {
    println!("{}", line.to_string());
}

/// Waits for a line from the test.
pub fn hear() -> String {
    stdin().lines().next().expect("the test has ended").unwrap()
}

/// Says "ready", and waits to be killed.
pub fn park() -> ! {
    say("ready");
    loop {
        std::thread::park();
    }
}

/// Takes every descriptor that the process may still open.
pub fn hoard() -> Vec<File> {
    setrlimit(Resource::RLIMIT_NOFILE, 64, 64).unwrap();
    std::iter::from_fn(|| File::open("/dev/null").ok()).collect()
}
