//! The `sprag` command.

fn main() -> std::process::ExitCode {
    sprag::cli_main()
}
