//! A durable runtime for LLM agent workflows.

mod cli;

#[doc(hidden)]
pub fn cli_main() -> std::process::ExitCode {
    let mut registry = sprag_runtime::Registry::default();
    sprag_tools::register(&mut registry);
    sprag_models::register(&mut registry);
    cli::main(registry)
}
