//! A supervised service of three processes. The supervisor keeps two copies of this program running,
//! each with an actor that divides. A division by zero ends one of them, and it comes back.
//!
//! ```text
//! cargo run --example service
//! ```

use std::process::Command;
use std::time::Duration;

use nearwire::actor::{Addr, Child, Outcome, Strategy, Supervisor, System};

const PATIENCE: Duration = Duration::from_secs(30);
const DIVIDERS: [&str; 2] = ["divider-1", "divider-2"];

fn main() -> Outcome {
    let system = System::start()?;
    match std::env::args().nth(1) {
        Some(name) => divide(&system, &name),
        None => supervise(&system),
    }
}

fn divide(system: &System, name: &str) -> Outcome {
    system.actor().name(name).spawn_fn(|(dividend, divisor): (u64, u64), cx| {
        cx.reply(dividend.checked_div(divisor).ok_or("division by zero")?);
        Ok(())
    })?;
    // The process ends with its actor.
    system.wait();
    Ok(())
}

fn supervise(system: &System) -> Outcome {
    let mut supervisor = Supervisor::new(Strategy::OneForOne);
    for name in DIVIDERS {
        let program = std::env::current_exe()?;
        supervisor = supervisor.child(Child::process(move || {
            let mut command = Command::new(&program);
            command.arg(name);
            command
        }));
    }
    system.spawn(supervisor)?;

    for (name, divisor) in DIVIDERS.into_iter().cycle().zip([1_u64, 0, 2, 3]) {
        system.wait_for(name, PATIENCE)?;
        match system.call::<_, u64>(&Addr::named(name), (12_u64, divisor), PATIENCE) {
            Ok(quotient) => println!("{name}: 12 / {divisor} = {quotient}"),
            Err(error) => println!("{error}"),
        }
    }
    // Dropping the system stops the supervisor, and that its processes.
    Ok(())
}
