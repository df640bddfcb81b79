//! The command line: one module for each command, which calls the service and prints what comes of that.

pub mod args;
mod backup;
mod check;
mod demo;
mod erase;
mod export;
mod get;
mod grants;
mod history;
mod init;
mod merge;
mod output;
mod pause;
mod plan;
mod problems;
mod replay;
mod run;
mod status;
mod submit;
mod sync;
mod tail;
mod tree;
mod undo;
mod uninstall;
mod verify;
mod xref;

use crate::failure::Result;
use crate::project::Project;
use args::{Cli, Command};
use morhub_master_adapter::Command::Tell;
use morhub_schemas::wire::AdapterCommand;

pub enum Outcome {
    Done,
    /// It ran to the end, and there are problems.
    Problems,
}

impl Outcome {
    fn of(problems: bool) -> Self {
        if problems { Self::Problems } else { Self::Done }
    }
}

pub fn run(Cli { config, json, command, .. }: Cli) -> Result<Outcome> {
    let project = || Project::load(&config);
    match command {
        Command::Demo { dir, once } => demo::run(dir, once, json)?,
        Command::Init { systems, pair } => init::run(&config, &systems, &pair, json)?,
        Command::Check => check::run(&project()?, json)?,
        Command::Plan { sql } => return plan::run(&project()?, sql, json),
        Command::Verify { repair } => return verify::run(&project()?, repair, json),
        Command::Undo(args) => return undo::run(&project()?, args, json),
        Command::Merge { whole, part } => return merge::merge(&project()?, &whole, &part, json),
        Command::Unmerge(record) => return merge::unmerge(&project()?, &record, json),
        Command::Erase { record, yes } => return erase::run(&project()?, &record, yes, json),
        Command::Uninstall { system, force } => uninstall::run(&project()?, &system, force, json)?,
        Command::Install { system } => return uninstall::install(&project()?, &system, json),
        Command::Sync => return sync::run(&project()?, Vec::new(), json),
        Command::Run { only, listen } => run::run(project()?, &only, listen, json)?,
        Command::Pause { name } => pause::pause(&project()?, &name, json)?,
        Command::Resume { name } => pause::resume(&project()?, &name, json)?,
        Command::Grants { name } => grants::run(&project()?, &name, json)?,
        Command::Backup { file } => backup::backup(&project()?, &file, json)?,
        Command::Restore { file } => backup::restore(&project()?, &file, json)?,
        Command::Status => status::run(&project()?, json)?,
        Command::Get { record, at, tree: false } => get::run(&project()?, &record, at, json)?,
        Command::Get { record, at, tree: true } => tree::run(&project()?, &record, at, json)?,
        Command::Tail { topics, since } => tail::run(&project()?, topics, since)?,
        Command::Submit { file } => return submit::run(&project()?, &file),
        Command::Replay { name, from, type_name } => replay::run(&project()?, name, from, type_name, json)?,
        Command::History { record, property } => {
            history::run(&project()?, &record, property.as_deref(), json)?
        }
        Command::Xref { type_name, reference } => {
            xref::run(&project()?, &type_name, reference.as_deref(), json)?
        }
        Command::Export(args) => export::run(&project()?, &args, json)?,
        Command::Rescan { system } => {
            let project = project()?;
            project.check_adapter(&system)?;
            return sync::run(&project, vec![Tell(system, AdapterCommand::Rescan)], json);
        }
        Command::Problems { action } => return problems::run(&project()?, action, json),
    }
    Ok(Outcome::Done)
}
