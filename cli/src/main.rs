//! The `nearwire` program.

fn main() -> std::process::ExitCode {
    nearwire_cli::main(std::env::args_os())
}
