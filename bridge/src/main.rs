//! The `nearwire-bridge` program.

fn main() -> std::process::ExitCode {
    nearwire_bridge::main(std::env::args_os())
}
