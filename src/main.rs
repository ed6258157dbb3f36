//! The `watchword` command.

fn main() -> std::process::ExitCode {
    watchword::main()
}
