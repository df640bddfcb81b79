//! The commands and their arguments.

use crate::service::times::{start, time};
use clap::{Args, Parser, Subcommand, ValueEnum};
use morhub_master_adapter::Start;
use morhub_schemas::Timestamp;
use std::net::SocketAddr;
use std::path::PathBuf;

/// Keeps the same records in step across applications, both ways.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 wrong usage or configuration, 3 problems were found."
)]
pub struct Cli {
    /// The configuration file
    #[arg(long, global = true, value_name = "FILE", default_value = "morhub.toml")]
    pub config: PathBuf,
    /// Print one JSON value, or JSON Lines for a list
    #[arg(long, global = true)]
    pub json: bool,
    /// The form of the log lines on stderr
    #[arg(long, global = true, env = "MORHUB_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Build sample applications and show the hub at work
    Demo {
        /// An empty folder to build them in [default: a temporary one]
        #[arg(long)]
        dir: Option<PathBuf>,
        /// Exit instead of running on
        #[arg(long)]
        once: bool,
    },
    /// Read the databases, and propose a configuration
    Init {
        /// Like crm=postgres://user:password@host/db
        #[arg(value_name = "NAME=URL", required = true)]
        systems: Vec<String>,
        /// Say that two tables hold the same things, like crm.people=shop.users; may be repeated
        #[arg(long, value_name = "SYSTEM.TABLE=SYSTEM.TABLE")]
        pair: Vec<String>,
    },
    /// Test the configuration against the live systems
    Check,
    /// Show what a sync would do, and change nothing
    Plan {
        /// Also print the statements that it would install with
        #[arg(long)]
        sql: bool,
    },
    /// Run until everything agrees or is a problem, then exit
    Sync,
    /// Run until stopped
    Run {
        /// Run just this part; it may be given several times
        #[arg(long, value_name = "master|SYSTEM")]
        only: Vec<String>,
        /// Serve HTTP here. An adapter on its own serves only /healthz, /readyz and /metrics
        #[arg(long, value_name = "ADDR")]
        listen: Option<SocketAddr>,
    },
    /// Show each system and subscriber: up or down, lag, rows and problems
    Status,
    /// Show a record
    Get {
        #[command(flatten)]
        record: RecordArgs,
        /// As it was at this time
        #[arg(long, value_name = "TIME", value_parser = time)]
        at: Option<Timestamp>,
        /// With all that it owns
        #[arg(long)]
        tree: bool,
    },
    /// Show every claim on a record
    History {
        #[command(flatten)]
        record: RecordArgs,
        /// Only this property
        #[arg(long)]
        property: Option<String>,
    },
    /// Show which rows are linked to which records
    Xref {
        #[arg(value_name = "TYPE")]
        type_name: String,
        /// Only this record: a canonical ID, or SYSTEM:NATIVE_ID
        #[arg(value_name = "REF")]
        reference: Option<String>,
    },
    /// Print the current records of a type
    Export(ExportArgs),
    /// Follow the UDM topic
    Tail {
        /// Patterns like customer.* [default: all]
        #[arg(value_name = "TOPIC")]
        topics: Vec<String>,
        /// Start after this offset [default: the end of the log]
        #[arg(long, value_name = "OFFSET")]
        since: Option<i64>,
    },
    /// Send Request Update documents, and print each Result
    Submit {
        /// JSON, an array or JSON Lines; - for standard input
        file: PathBuf,
    },
    /// Send a subscriber or a system its feed again
    Replay {
        name: String,
        /// The first offset or time [default: the start]
        #[arg(long, value_name = "OFFSET|TIME", value_parser = start)]
        from: Option<Start>,
        /// Only records of this type
        #[arg(long = "type", value_name = "TYPE")]
        type_name: Option<String>,
    },
    /// Read every row of a system again, then sync
    Rescan { system: String },
    /// Compare every system with the master
    Verify {
        /// Also mend the differences
        #[arg(long)]
        repair: bool,
    },
    /// Withdraw one system's edits in a window of time, everywhere
    Undo(UndoArgs),
    /// Make the second record part of the first
    Merge {
        #[command(flatten)]
        whole: RecordArgs,
        #[arg(value_name = "REF")]
        part: String,
    },
    /// Split a row, or a record that was merged, out again
    Unmerge(RecordArgs),
    /// Delete a record and every trace of its values
    Erase {
        #[command(flatten)]
        record: RecordArgs,
        /// Do it; it cannot be undone
        #[arg(long)]
        yes: bool,
    },
    /// Deliver what is left, then remove all that morhub has of a system and in it
    Uninstall {
        system: String,
        /// Deliver nothing first, as when the store is lost
        #[arg(long)]
        force: bool,
    },
    /// Let an uninstalled system in again, then sync
    Install { system: String },
    /// Stop the flow of a system or subscriber, losing nothing
    Pause { name: String },
    /// Restart it
    Resume { name: String },
    /// Print the least database and broker rights that a system, a subscriber or the master needs
    Grants {
        #[arg(value_name = "SYSTEM")]
        name: String,
    },
    /// Write a consistent copy of the master store
    Backup { file: PathBuf },
    /// Replace the master store with a backup
    Restore { file: PathBuf },
    /// List what could not be done, and why
    Problems {
        #[command(subcommand)]
        action: Option<ProblemAction>,
    },
}

#[derive(Args)]
pub struct ExportArgs {
    #[arg(value_name = "TYPE")]
    pub type_name: String,
    /// Only those that changed after this offset, deleted ones included
    #[arg(long, value_name = "OFFSET")]
    pub since: Option<i64>,
    #[arg(long, default_value = "jsonl")]
    pub format: Format,
    /// Replace this file at once, instead of printing
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Args, Clone)]
pub struct UndoArgs {
    #[arg(long)]
    pub system: String,
    /// A time like 2026-03-01T10:00:00Z, or 10m for that long ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub since: Timestamp,
    /// [default: now]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub until: Option<Timestamp>,
    /// Only edits to records of this type
    #[arg(long = "type", value_name = "TYPE")]
    pub type_name: Option<String>,
    /// Only edits of this property
    #[arg(long)]
    pub property: Option<String>,
    /// Do it, and do not just show it
    #[arg(long)]
    pub yes: bool,
    /// Go ahead although the system is paused or halted, and keeps the edits that it has not sent
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct RecordArgs {
    #[arg(value_name = "TYPE")]
    pub type_name: String,
    /// A canonical ID, or SYSTEM:NATIVE_ID
    #[arg(value_name = "REF")]
    pub reference: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Jsonl,
    Csv,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum ProblemAction {
    /// Try again now
    Retry(Selection),
    /// Take problems off the list, and put back what the brake holds
    Discard(Selection),
    /// Let what is held go ahead
    Approve(Selection),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Selection {
    #[arg(value_name = "ID")]
    pub ids: Vec<i64>,
    /// All problems that this applies to
    #[arg(long)]
    pub all: bool,
}
