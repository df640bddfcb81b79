//! The operations that change nothing.

use super::acting::Undo;
use crate::failure::{Failure, Result};
use crate::http::App;
use crate::project::search;
use crate::service::status::{self, SubscriberStatus, SystemStatus};
use crate::service::{records, times, undoing};
use morhub_master_adapter::query::{browsing, trees, versions};
use morhub_master_adapter::{
    Command, Count, HistoryLine, ListedProblem, ProblemGroup, Reversal, each_reversal,
};
use morhub_schemas::verify::{Difference, Report, VerifyRequest};
use morhub_schemas::{Offset, ProblemKind, Timestamp, Udm};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub const PAGE: usize = 50;
const MAX_REVERSALS: usize = 10_000;
/// How long an adapter may take to read a row.
const PATIENCE: Duration = Duration::from_secs(3);

/// A time like 2026-03-01T10:00:00Z, or a span like `10m` for that long ago.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Time(pub Timestamp);

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        times::time(&text).map(Self)
    }
}

/// How each system and subscriber stands.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Status {}

#[derive(Serialize, JsonSchema)]
pub struct Standing {
    pub systems: Vec<SystemStatus>,
    pub subscribers: Vec<SubscriberStatus>,
    /// The records that are not deleted, by type.
    pub records: BTreeMap<String, i64>,
    pub problems: i64,
    /// The end of the log.
    pub offset: Offset,
}

pub async fn status(app: Arc<App>, _: Status) -> Result<Standing> {
    app.with_store(|project, store| {
        let running = project.is_running()?;
        Ok(Standing {
            systems: status::systems(project, Some(store), running)?,
            subscribers: status::subscribers(project, Some(store), running)?,
            records: store.counts().all(Count::Records)?,
            problems: store.counts().all(Count::Problems)?.values().sum(),
            offset: store.log().head()?.number,
        })
    })
    .await
}

/// List records, newest first, or search them.
#[derive(Deserialize, JsonSchema, Clone)]
#[serde(deny_unknown_fields)]
pub struct Records {
    /// A canonical or native ID, or words that the record's values must all have. The last may be unfinished.
    pub q: Option<String>,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    /// The `next` of the page before.
    pub before: Option<i64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Found {
    pub records: Vec<Udm>,
    pub next: Option<Offset>,
    /// About how many changes the search index has yet to read.
    pub unindexed: i64,
}

pub async fn records(app: Arc<App>, Records { q, type_name, before }: Records) -> Result<Found> {
    app.clone()
        .with_store(move |project, store| {
            let only = type_name.as_deref().filter(|name| !name.is_empty());
            only.map_or(Ok(()), |name| project.check_type(name))?;
            let text = q.as_deref().unwrap_or_default().trim();
            let place = Offset(before.unwrap_or(i64::MAX));
            let (page, mut records, unindexed) = if text.is_empty() {
                (browsing::newest_udms(store, only, place, PAGE)?, Vec::new(), 0)
            } else {
                let index = app.index(store)?;
                let named =
                    if before.is_none() { search::named(project, store, text, only)? } else { Vec::new() };
                (index.find(store, text, only, place, PAGE)?, named, index.lag(store)?)
            };
            let next = if page.len() == PAGE { page.last().map(|(place, _)| *place) } else { None };
            let named = Vec::from_iter(records.iter().map(|udm| udm.id));
            records.extend(page.into_iter().map(|(_, udm)| udm).filter(|udm| !named.contains(&udm.id)));
            Ok(Found { records, next, unindexed })
        })
        .await
}

/// One record.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Get {
    #[serde(rename = "type")]
    pub type_name: String,
    /// A canonical ID, or SYSTEM:NATIVE_ID.
    #[serde(rename = "ref")]
    pub reference: String,
    /// As it was at this time.
    pub at: Option<Time>,
}

pub async fn get(app: Arc<App>, Get { type_name, reference, at }: Get) -> Result<Udm> {
    app.with_store(move |project, store| {
        records::as_of(store, records::look_up(project, store, &type_name, &reference)?, at.map(|at| at.0))
    })
    .await
}

/// A record and all that it owns, each with its depth.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tree {
    #[serde(rename = "type")]
    pub type_name: String,
    /// A canonical ID, or SYSTEM:NATIVE_ID.
    #[serde(rename = "ref")]
    pub reference: String,
    /// As it was at this time.
    pub at: Option<Time>,
}

#[derive(Serialize, JsonSchema)]
pub struct Node {
    depth: usize,
    record: Udm,
}

pub async fn tree(app: Arc<App>, Tree { type_name, reference, at }: Tree) -> Result<Vec<Node>> {
    let root = get(app.clone(), Get { type_name, reference, at }).await?;
    let nodes = app
        .with_store(move |project, store| Ok(trees::tree(store, &project.config, root, at.map(|at| at.0))?))
        .await?;
    Ok(nodes.into_iter().map(|(depth, record)| Node { depth, record }).collect())
}

/// Every claim on a record, and why it won or lost.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct History {
    #[serde(rename = "type")]
    pub type_name: String,
    /// A canonical ID, or SYSTEM:NATIVE_ID.
    #[serde(rename = "ref")]
    pub reference: String,
}

pub async fn history(app: Arc<App>, History { type_name, reference }: History) -> Result<Vec<HistoryLine>> {
    let udm = get(app.clone(), Get { type_name, reference, at: None }).await?;
    app.with_store(move |project, store| Ok(versions::history(store, &project.config, udm.id)?)).await
}

/// How a record's rows differ from it right now, by system. A system that does not answer is null.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Compare {
    #[serde(rename = "type")]
    pub type_name: String,
    /// A canonical ID, or SYSTEM:NATIVE_ID.
    #[serde(rename = "ref")]
    pub reference: String,
}

pub type Comparison = BTreeMap<String, Option<Vec<Difference>>>;

pub async fn compare(app: Arc<App>, Compare { type_name, reference }: Compare) -> Result<Comparison> {
    let udm = get(app.clone(), Get { type_name, reference, at: None }).await?;
    let mut asked = Vec::new();
    for SystemStatus { system, up, paused, .. } in status(app.clone(), Status {}).await?.systems {
        if app.project.config.systems[&system].maps.contains_key(&udm.type_name) {
            let app = app.clone();
            let command = Command::Verify(system.clone(), VerifyRequest::Records(vec![udm.id]));
            let ask = async move {
                let reply = tokio::time::timeout(PATIENCE, app.ask(command)).await.ok()?.ok()?;
                serde_json::from_str::<Report>(&reply.to_string()).ok().map(|report| report.differences)
            };
            asked.push((system, (up && !paused).then(|| tokio::spawn(ask))));
        }
    }
    let mut comparison = Comparison::new();
    for (system, task) in asked {
        comparison.insert(system, if let Some(task) = task { task.await.ok().flatten() } else { None });
    }
    Ok(comparison)
}

/// List problems, oldest first, 50 at a time: all, or those with this `kind`, `system` and `type`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Problems {
    pub kind: Option<ProblemKind>,
    pub system: Option<String>,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    /// The last ID of the page before.
    pub after: Option<i64>,
}

pub fn group(
    kind: Option<ProblemKind>,
    system: Option<String>,
    type_name: Option<String>,
) -> Result<Option<ProblemGroup>> {
    match kind {
        None if system.is_some() || type_name.is_some() => {
            Err(Failure::Usage("`system` and `type` go with `kind`".into()))
        }
        // Only a message that could not be read has neither.
        Some(kind)
            if !matches!(kind, ProblemKind::Document | ProblemKind::Sender)
                && (system.is_none() || type_name.is_none()) =>
        {
            Err(Failure::Usage("give `system` and `type` with `kind`".into()))
        }
        _ => Ok(kind.map(|kind| ProblemGroup {
            kind,
            system: system.unwrap_or_default(),
            type_name: type_name.unwrap_or_default(),
        })),
    }
}

pub async fn problems(
    app: Arc<App>,
    Problems { kind, system, type_name, after }: Problems,
) -> Result<Vec<ListedProblem>> {
    let group = group(kind, system, type_name)?;
    app.with_store(move |_, store| {
        let problems = store.problems().after(group.as_ref(), after.unwrap_or(0), PAGE)?;
        Ok(problems
            .into_iter()
            .map(|problem| store.problems().with_body(problem))
            .collect::<Result<_, _>>()?)
    })
    .await
}

pub async fn undo(app: Arc<App>, undo: Undo) -> Result<Vec<Reversal>> {
    app.at_length(|project| {
        let window = undoing::window(project, undo.into())?;
        let mut reversals = Vec::new();
        each_reversal(&project.store()?, &project.config, &window, |reversal| {
            reversals.push(reversal);
            let many = || {
                Failure::Usage(format!(
                    "it changes over {MAX_REVERSALS} values; `morhub undo` lists them all"
                ))
            };
            if reversals.len() > MAX_REVERSALS { Err(many()) } else { Ok(()) }
        })?;
        Ok(reversals)
    })
    .await
}
