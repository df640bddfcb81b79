//! The operations that change something. Each does what the command of its name does.

use super::reading::{self, Get, Time};
use crate::failure::{Failure, Result};
use crate::http::App;
use crate::service::problems::{self, Selection};
use crate::service::undoing::{self, Edits, IfStopped};
use crate::service::{erasing, flow, merging, records, status, sync, times, verifying};
use crate::wording::counted;
use morhub_master_adapter::{Answer, Command, Named};
use morhub_schemas::document::Values;
use morhub_schemas::wire::AdapterCommand;
use morhub_schemas::{ProblemKind, Udm, Value, json, text_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Serialize, JsonSchema)]
pub struct Done {
    /// A sentence for a person.
    pub message: String,
    /// What the command prints under `--json`, if anything.
    pub result: Value,
}

/// Waits a little for the systems to follow.
async fn done(app: &Arc<App>, commands: Vec<Command>, message: String, result: Value) -> Result<Done> {
    let rest = if app.settle(commands).await? { "" } else { " Not every system has followed yet." };
    Ok(Done { message: message + rest, result })
}

async fn find(app: &Arc<App>, type_name: &str, reference: &str) -> Result<Udm> {
    reading::get(
        app.clone(),
        Get { type_name: type_name.to_owned(), reference: reference.to_owned(), at: None },
    )
    .await
}

/// Correct values, as a claim of the system `master`. The result is a Result.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Correct {
    #[serde(rename = "type")]
    pub type_name: String,
    /// A canonical ID, or SYSTEM:NATIVE_ID.
    #[serde(rename = "ref")]
    pub reference: String,
    /// A reference is given as `ref` is.
    pub changes: Values,
    /// It is rejected unless these properties have these values.
    #[serde(default)]
    pub expect: Values,
}

pub async fn correct(
    app: Arc<App>,
    Correct { type_name, reference, changes, expect }: Correct,
) -> Result<Done> {
    let record = find(&app, &type_name, &reference).await?.id;
    let changes = app
        .with_store(move |project, store| {
            Ok(records::with_canonical_references(project, store, &type_name, changes))
        })
        .await?;
    let result = app.ask(Command::Correct { record, changes, expect }).await?;
    match result["reason"].as_str() {
        Some(reason) => Ok(Done {
            message: format!("The correction is {}: {reason}.", text_of(&result["status"])),
            result,
        }),
        None => done(&app, Vec::new(), "Corrected.".into(), result).await,
    }
}

/// Answer problems: those in `ids`, or those with this `kind`, `system` and `type`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Problems {
    action: Answer,
    #[serde(default)]
    ids: Vec<i64>,
    kind: Option<ProblemKind>,
    system: Option<String>,
    #[serde(rename = "type")]
    type_name: Option<String>,
    /// Of those, only the ones up to this ID, so that none is answered unseen.
    last: Option<i64>,
}

pub async fn problems(
    app: Arc<App>,
    Problems { action, mut ids, kind, system, type_name, last }: Problems,
) -> Result<Done> {
    let group = reading::group(kind, system, type_name)?;
    if group.is_none() == ids.is_empty() {
        return Err(Failure::Usage("give either `ids`, or `kind`, `system` and `type`".into()));
    }
    let verb = match action {
        Answer::Retry => "Retried",
        Answer::Approve => "Approved",
        Answer::Discard => "Discarded",
    };
    let command = app
        .with_store(move |_, store| {
            while let Some(group) = &group {
                let page = store.problems().after(Some(group), ids.last().copied().unwrap_or(0), 1000)?;
                ids.extend(page.iter().map(|problem| problem.id));
                if page.is_empty() {
                    break;
                }
            }
            ids.retain(|id| last.is_none_or(|last| *id <= last));
            if ids.is_empty() {
                return Err(Failure::Usage("none of those problems is listed any longer".into()));
            }
            problems::command(store, action, &Selection::Ids(ids))
        })
        .await?;
    let answered = app.ask(command).await?["problems"].as_i64().unwrap_or(0);
    done(&app, Vec::new(), format!("{verb} {}.", counted(answered, "problem")), Value::Null).await
}

/// Make `part` a part of the record `ref`. The result is its UDM.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Merge {
    #[serde(rename = "type")]
    pub type_name: String,
    /// A canonical ID, or SYSTEM:NATIVE_ID. With `@v7` after it, the merge is refused if the record has been merged
    /// or split since version 7.
    #[serde(rename = "ref")]
    pub reference: String,
    part: String,
    /// The `duplicate` problem that this answers. The merge is refused if that is no longer listed.
    problem: Option<i64>,
}

async fn named(app: &Arc<App>, type_name: &str, reference: String) -> Result<(Named, Udm)> {
    let type_name = type_name.to_owned();
    app.with_store(move |project, store| merging::named(project, store, &type_name, &reference)).await
}

pub async fn merge(app: Arc<App>, Merge { type_name, reference, part, problem }: Merge) -> Result<Done> {
    let (whole, whole_udm) = named(&app, &type_name, reference).await?;
    let (part, part_udm) = named(&app, &type_name, part).await?;
    let merged = app.ask(Command::MergeAsSeen { whole, part, problem }).await?;
    let totals = merging::dropped_totals(&app.project, [&whole_udm, &part_udm], &merged);
    done(&app, Vec::new(), format!("Merged.{totals}"), merged).await
}

/// Split a row or a merged record out again. The result is its UDM.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Unmerge {
    #[serde(rename = "type")]
    pub type_name: String,
    /// A canonical ID, or SYSTEM:NATIVE_ID.
    #[serde(rename = "ref")]
    pub reference: String,
}

pub async fn unmerge(app: Arc<App>, Unmerge { type_name, reference }: Unmerge) -> Result<Done> {
    let (leaving, whole) = named(&app, &type_name, reference).await?;
    let udm = app.ask(Command::UnmergeAsSeen(leaving)).await?;
    let unsplit = merging::unsplit_values(&app.project, &whole);
    done(&app, Vec::new(), format!("It is a record of its own.{unsplit}"), udm).await
}

/// Withdraw one system's edits in a window of time. GET only shows what that would change.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Undo {
    system: String,
    since: Time,
    until: Option<Time>,
    #[serde(rename = "type")]
    type_name: Option<String>,
    property: Option<String>,
}

impl From<Undo> for Edits {
    fn from(Undo { system, since, until, type_name, property }: Undo) -> Self {
        Self { system, since: since.0, until: until.map(|until| until.0), type_name, property }
    }
}

pub async fn undo(app: Arc<App>, undo: Undo) -> Result<Done> {
    let system = undo.system.clone();
    let reply = app
        .ask(app.at_length(|project| undoing::command(project, undo.into(), IfStopped::Refuse)).await?)
        .await?;
    done(&app, Vec::new(), undoing::told(&system, &reply), reply).await
}

/// Delete a record and every trace of its values, for good.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Erase {
    #[serde(rename = "type")]
    pub type_name: String,
    /// A canonical ID, or SYSTEM:NATIVE_ID.
    #[serde(rename = "ref")]
    pub reference: String,
}

pub async fn erase(app: Arc<App>, Erase { type_name, reference }: Erase) -> Result<Done> {
    app.at_length(move |project| {
        let (store, udm) = records::find(project, &type_name, &reference)?;
        erasing::erase(project, &store, &udm).map(|(result, message)| Done { message, result })
    })
    .await
}

/// Send a subscriber or a system its feed again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    /// A system or a subscriber.
    pub name: String,
    /// An offset, a time, or a span like `10m` for that long ago. The default is the start.
    from: Option<String>,
    #[serde(rename = "type")]
    type_name: Option<String>,
}

pub async fn replay(app: Arc<App>, Replay { name, from, type_name }: Replay) -> Result<Done> {
    let [from, only] = [from, type_name].map(|text| text.filter(|text| !text.trim().is_empty()));
    let from = from.map(|from| times::start(from.trim())).transpose().map_err(Failure::Usage)?;
    let result = app.ask(flow::replay_command(&app.project, name.clone(), from, only)?).await?;
    Ok(Done { message: format!("Replaying {name}."), result })
}

/// Stop the flow of a system or a subscriber with `pause`, and restart it with `resume`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Flow {
    /// A system or a subscriber.
    pub name: String,
}

pub async fn pause(app: Arc<App>, Flow { name }: Flow) -> Result<Done> {
    app.project.check_reader(&name)?;
    Ok(Done { message: format!("{name} is paused."), result: app.ask(Command::Pause(name, true)).await? })
}

pub async fn resume(app: Arc<App>, Flow { name }: Flow) -> Result<Done> {
    app.project.check_reader(&name)?;
    Ok(Done { message: format!("{name} is resumed."), result: app.ask(Command::Pause(name, false)).await? })
}

/// Read every row of a system again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rescan {
    name: String,
}

pub async fn rescan(app: Arc<App>, Rescan { name }: Rescan) -> Result<Done> {
    app.project.check_adapter(&name)?;
    done(
        &app,
        vec![Command::Tell(name.clone(), AdapterCommand::Rescan)],
        format!("Rescanning {name}."),
        Value::Null,
    )
    .await
}

/// Wait until everything agrees or is a problem. The result is the status.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sync {}

pub async fn sync(app: Arc<App>, _: Sync) -> Result<Done> {
    app.at_length(|project| sync::settle(project, Vec::new()).map(drop)).await?;
    let standing = reading::status(app, reading::Status {}).await?;
    Ok(Done {
        message: format!(
            "In step, with {}{}.",
            counted(standing.problems, "problem"),
            status::paused(&standing.systems)
        ),
        result: json!(standing),
    })
}

/// Compare every system with the master. The result lists the differences that are left.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Verify {
    #[serde(default)]
    repair: bool,
}

pub async fn verify(app: Arc<App>, Verify { repair }: Verify) -> Result<Done> {
    app.at_length(move |project| {
        let found = verifying::differences(project)?;
        let left = if repair && !found.is_empty() { verifying::mend(project, &found)? } else { found };
        Ok(Done {
            message: format!(
                "{}{}.",
                counted(left.len() as i64, "difference"),
                verifying::left_out(project)?
            ),
            result: json!(left),
        })
    })
    .await
}
