//! The `sprag` command.

fn main() -> std::process::ExitCode {
    sprag::Engine::builder().cli()
}
