//! The `morhub` command. It parses arguments and wires the parts together; the rules are in the other crates.

mod cli;
mod failure;
mod http;
mod project;
mod runtime;
mod service;
mod wording;

use clap::Parser;
use cli::args::{Cli, Command, LogFormat};
use failure::Failure;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use tracing_subscriber::EnvFilter;

/// A quarter of a load's time would go to the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let level = if matches!(cli.command, Command::Run { .. }) { "info" } else { "warn" };
    let filter = EnvFilter::try_from_env("MORHUB_LOG").unwrap_or_else(|_| EnvFilter::new(level));
    // At its lowest levels, a driver logs the values and passwords that it sends. The broker's port reports
    // lapin's errors itself, with their remedy.
    let drivers = [
        "tokio_postgres=warn",
        "mysql_async=warn",
        "lapin=off",
        "amq_protocol=off",
        "reqwest=warn",
        "hyper_util=warn",
    ];
    let filter = drivers.iter().flat_map(|driver| driver.parse()).fold(filter, EnvFilter::add_directive);
    // The demo's databases are its own, and have no administrator to caution.
    let filter = match "cautions=off".parse() {
        Ok(directive) if matches!(cli.command, Command::Demo { .. }) => filter.add_directive(directive),
        _ => filter,
    };
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    // Otherwise a log that cannot be written, as on a full disk, is a panic.
    let logs = logs.log_internal_errors(false);
    let as_json = cli.log_format == LogFormat::Json;
    if as_json {
        logs.json().flatten_event(true).init();
    } else {
        logs.with_ansi(std::io::stderr().is_terminal()).init();
    }
    let (status, failure) = match cli::run(cli) {
        Ok(cli::Outcome::Done) | Err(Failure::ClosedPipe) => return ExitCode::SUCCESS,
        Ok(cli::Outcome::Problems) => return ExitCode::from(3),
        Err(failure) => (if matches!(failure, Failure::Usage(_)) { 2 } else { 1 }, failure),
    };
    for line in failure.message().lines() {
        if as_json {
            tracing::error!("{line}");
        } else {
            // There is nowhere left to report a failure of stderr.
            writeln!(std::io::stderr(), "error: {line}").ok();
        }
    }
    ExitCode::from(status)
}
