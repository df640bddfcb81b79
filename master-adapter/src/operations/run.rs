//! Runs one command.

use crate::Result;
use crate::command::{Answer, Command, Reply, Start};
use crate::ingest::documents::{self, Way};
use crate::ingest::intake::Intake;
use crate::ingest::{erasure, inventory, load, merging, submission};
use crate::operations::{answers, as_seen, installing, undo};
use crate::rules::cursor::Cursor;
use morhub_schemas::document::Values;
use morhub_schemas::wire::AdapterCommand;
use morhub_schemas::{MASTER, Offset, RecordId, RequestUpdate, Value, json};

/// Runs a command, and returns its reply if it is one that has any.
pub fn run_command(intake: &mut Intake, command: Command) -> Result<Option<Reply>> {
    match command {
        Command::Settle | Command::Flush | Command::Verify(..) | Command::Tell(..) => {}
        Command::Undo(window) => {
            return Ok(Some(match undo::undo_refusal(intake.store, window.since)? {
                Some(reason) => Err(reason),
                None => Ok(undo::undo(intake, &window)?),
            }));
        }
        Command::Merge(whole, part) => {
            return merging::merge(intake, whole, part).and_then(|merged| show(intake, merged));
        }
        Command::Unmerge(whole, split) => {
            return merging::unmerge(intake, whole, split).and_then(|part| show(intake, part));
        }
        Command::MergeAsSeen { whole, part, problem } => {
            return as_seen::merge_as_seen(intake, &whole, &part, problem)
                .and_then(|merged| show(intake, merged));
        }
        Command::UnmergeAsSeen(named) => {
            return as_seen::unmerge_as_seen(intake, &named).and_then(|part| show(intake, part));
        }
        Command::Erase(record) => {
            return erasure::erase(intake, record).and_then(|erased| show(intake, Ok(erased)));
        }
        Command::Dismiss { system, is_done } => {
            // Without their links, the rows of a held load could no longer be told from new ones.
            load::link_doubles(intake, &system)?;
            return installing::dismiss(intake, &system, is_done).map(Some);
        }
        Command::Inventory(inventory) => {
            return inventory::take_inventory(intake, inventory).map(|()| Some(Ok(Value::Null)));
        }
        Command::Install(system) => return installing::install(intake, &system).map(Some),
        Command::Answer { answer, problems, if_gone } => {
            return answers::answer_all(intake, answer, &problems, if_gone).map(Some);
        }
        Command::Retry(problem) => answers::answer_one(intake, Answer::Retry, problem)?,
        Command::Approve(problem) => answers::answer_one(intake, Answer::Approve, problem)?,
        Command::Discard(problem) => answers::answer_one(intake, Answer::Discard, problem)?,
        Command::Submit(message) => {
            return Ok(Some(Ok(documents::receive(intake, message.as_bytes(), Way::Direct)?)));
        }
        Command::Correct { record, changes, expect } => {
            return correct(intake, record, changes, expect).map(Some);
        }
        Command::Pause(name, paused) => return installing::pause(intake, &name, paused).map(Some),
        Command::Replay { name, from, only } => return replay(intake, name, from, only).map(Some),
    }
    Ok(None)
}

fn correct(intake: &mut Intake, record: RecordId, changes: Values, expect: Values) -> Result<Reply> {
    let update = RequestUpdate {
        system: MASTER.to_owned(),
        type_name: intake.store.records().find(record)?.map(|record| record.type_name).unwrap_or_default(),
        record: Some(record),
        changes: Some(changes),
        expect,
        ..RequestUpdate::default()
    };
    match update.checked(intake.config) {
        Ok(update) => Ok(submission::submit(intake, update)?.map(|result| json!(result))),
        Err(reason) => Ok(Err(reason)),
    }
}

fn show(intake: &Intake, outcome: Result<RecordId, String>) -> Result<Option<Reply>> {
    Ok(Some(match outcome {
        Ok(id) => Ok(json!(intake.store.records().udm(id)?)),
        Err(reason) => Err(reason),
    }))
}

fn replay(intake: &mut Intake, name: String, from: Start, only: Option<String>) -> Result<Reply> {
    let head = intake.store.log().head()?.number;
    let horizon = intake.store.log().horizon()?;
    let since = match from {
        Start::Offset(first) if first.0 > head.0 + 1 => {
            return Ok(Err(format!("the log ends at offset {head}, so there is nothing from {first} on")));
        }
        Start::Offset(first) => Offset(first.0.max(1) - 1),
        Start::Time(time) => intake.store.log().offset_before(time)?,
    };
    let trimmed = since < horizon;
    let since = if trimmed { Offset::default() } else { since };
    if let Some(subscriber) = intake.config.subscribers.get(&name) {
        let mut cursor = Cursor::resume(intake.store.cursors().get(&name)?, subscriber, head, false);
        cursor.rewind(since, only.clone());
        intake.store.cursors().put(&name, &cursor)?;
    }
    if intake.config.has_adapter(&name) {
        intake.tell(name, AdapterCommand::Replay(intake.store.log().position_at(since)?, only))?;
    }
    Ok(Ok(json!({ "since": since, "offset": head, "from_current_state": trimmed })))
}
