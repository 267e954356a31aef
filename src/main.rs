//! The `fabric-check` program.

fn main() -> std::process::ExitCode {
    fabric_check::main()
}
