//! The `morhub` command. It parses arguments and wires the parts together; the rules are in the other crates.

mod cli;
mod commands;
mod desk;
mod failure;
mod http;
mod hub;
mod output;
mod progress;
mod project;
mod signals;
mod storage;

use clap::Parser;
use failure::Failure;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use tracing_subscriber::EnvFilter;

/// A quarter of a load's time would go to the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    let level = if matches!(cli.command, cli::Command::Run) { "info" } else { "warn" };
    // The broker's port reports lapin's errors itself, with their remedy.
    let filter = EnvFilter::try_from_env("MORHUB_LOG")
        .unwrap_or_else(|_| EnvFilter::new(format!("{level},lapin=off")));
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    logs.with_ansi(std::io::stderr().is_terminal()).init();
    let (status, message) = match commands::run(cli) {
        Ok(commands::Outcome::Done) | Err(Failure::ClosedPipe) => return ExitCode::SUCCESS,
        Ok(commands::Outcome::Problems) => return ExitCode::from(3),
        Err(Failure::Failed(message) | Failure::Missing(message) | Failure::Taken(message)) => (1, message),
        Err(Failure::Usage(message)) => (2, message),
    };
    for line in message.lines() {
        // There is nowhere left to report a failure of stderr.
        writeln!(std::io::stderr(), "error: {line}").ok();
    }
    ExitCode::from(status)
}
