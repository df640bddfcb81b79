//! How each system and subscriber stands.

use crate::failure::Result;
use crate::project::Project;
use crate::runtime::topic;
use crate::wording::optional;
use morhub_master_adapter::{Count, Stage, Store};
use morhub_schemas::Offset;
use morhub_schemas::wire::Halt;
use serde::Serialize;

const SILENT: &str = "its adapter is not running, or cannot reach the master";
const NOT_RUNNING: &str = "the hub is not running";

#[derive(Serialize, schemars::JsonSchema)]
pub struct SystemStatus {
    pub system: String,
    pub up: bool,
    pub paused: bool,
    /// Its adapter's configuration differs from this one.
    pub config_differs: bool,
    /// Changes on their way to it or from it.
    pub lag: u64,
    pub rows: i64,
    pub problems: i64,
    /// How far its clock is ahead of the master's.
    pub skew_seconds: i64,
    /// Why it is down.
    pub error: Option<String>,
    /// What it has been waiting for, although it is up.
    pub waiting: Option<String>,
    /// Its only `error` is that the master has not heard from its adapter.
    #[serde(skip)]
    pub is_silent: bool,
    /// It stands still until its `moved` problem is answered.
    #[serde(skip)]
    pub has_moved: bool,
    /// It then counts as `paused` too.
    #[serde(skip)]
    pub is_uninstalled: bool,
}

impl SystemStatus {
    pub fn note(&self) -> String {
        let differs = (self.config_differs && self.up)
            .then(|| "its adapter's configuration differs, without harm".to_owned());
        let waiting = self.waiting.as_ref().map(|wait| format!("waiting for {wait}"));
        Vec::from_iter(
            self.error.clone().into_iter().chain(waiting).chain(differs).chain(skew_note(self.skew_seconds)),
        )
        .join("; ")
    }
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct SubscriberStatus {
    pub subscriber: String,
    pub up: bool,
    pub paused: bool,
    /// How far the log has been put into its queue.
    pub position: Offset,
    /// The messages in its queue, and about how many changes have yet to go there.
    pub backlog: u64,
    pub queued: u32,
    /// Its queue gets no more until some are read.
    pub full: bool,
    pub error: Option<String>,
}

impl SubscriberStatus {
    pub fn note(&self) -> String {
        optional(self.error.as_deref().or(self.full.then_some("its queue is full")))
    }
}

pub fn state(up: bool, paused: bool) -> String {
    if paused {
        "paused"
    } else if up {
        "up"
    } else {
        "down"
    }
    .to_owned()
}

pub fn systems(project: &Project, store: Option<&Store>, running: bool) -> Result<Vec<SystemStatus>> {
    let (head, mut states, rows, problems) = match store {
        Some(store) => (
            store.log().head()?.number,
            store.systems().states()?,
            store.counts().all(Count::Rows)?,
            store.counts().all(Count::Problems)?,
        ),
        None => Default::default(),
    };
    let status = |system: &String| {
        let state = states.remove(system).unwrap_or_default();
        let stage = store.map(|store| store.systems().stage(system)).transpose()?;
        let has_adapter = project.config.has_adapter(system);
        let dispute = state.dispute();
        let error = match state.health.error {
            _ if !running => Some(NOT_RUNNING.to_owned()),
            _ if !has_adapter => None,
            _ if stage == Some(Stage::Left) => Some(Halt::Dismissed.reason().to_owned()),
            _ if dispute.is_some() => dispute.map(|halt| halt.reason().to_owned()),
            _ if !state.heard => Some(SILENT.to_owned()),
            error => error.or(state.at_odds.then(|| Halt::AtOdds.reason().to_owned())),
        };
        let unread = if has_adapter { (head.0 - state.since.0).max(0) } else { 0 };
        let differs = state.health.edition.is_some_and(|edition| edition != project.config.edition(system));
        Ok(SystemStatus {
            system: system.clone(),
            up: error.is_none(),
            paused: matches!(stage, Some(Stage::Paused | Stage::Left)),
            config_differs: running && state.heard && (state.at_odds || differs),
            lag: unread.unsigned_abs() + state.health.unsent,
            rows: rows.get(system).copied().unwrap_or(0),
            problems: problems.get(system).copied().unwrap_or(0),
            skew_seconds: state.health.skew,
            is_silent: running
                && has_adapter
                && stage != Some(Stage::Left)
                && dispute.is_none()
                && !state.heard,
            has_moved: dispute.is_some(),
            is_uninstalled: stage == Some(Stage::Left),
            waiting: if error.is_none() { state.waiting } else { None },
            error,
        })
    };
    project.config.systems.keys().map(status).collect()
}

pub fn subscribers(project: &Project, store: Option<&Store>, running: bool) -> Result<Vec<SubscriberStatus>> {
    let head = store.map(|store| store.log().head()).transpose()?.unwrap_or_default().number;
    let status = |name: &String| {
        let cursor = store.map(|store| store.cursors().get(name)).transpose()?.flatten().unwrap_or_default();
        let error = match (project.has_broker(), running) {
            (false, _) => Some("it has no queue, since [hub] names no `broker`".to_owned()),
            (_, false) => Some(NOT_RUNNING.to_owned()),
            _ => cursor.error.clone(),
        };
        Ok(SubscriberStatus {
            subscriber: name.clone(),
            up: error.is_none(),
            paused: store.map_or(Ok(false), |store| store.systems().is_paused(name))?,
            position: cursor.since,
            backlog: cursor.behind(head) + u64::from(cursor.queued),
            queued: cursor.queued,
            full: topic::room(&cursor) == 0,
            error,
        })
    };
    project.config.subscribers.keys().map(status).collect()
}

/// The end of a sentence that names the paused and the uninstalled systems, if there are any.
pub fn paused(systems: &[SystemStatus]) -> String {
    let mut text = String::new();
    for (is_uninstalled, heading) in [(false, "paused and left out"), (true, "uninstalled")] {
        let named = systems.iter().filter(|system| system.paused && system.is_uninstalled == is_uninstalled);
        let names = Vec::from_iter(named.map(|system| system.system.as_str()));
        if !names.is_empty() {
            text += &format!("; {heading}: {}", names.join(", "));
        }
    }
    text
}

fn skew_note(seconds: i64) -> Option<String> {
    let span = indicatif::HumanDuration(std::time::Duration::from_secs(seconds.unsigned_abs()));
    (seconds != 0).then(|| format!("clock skew: {span} {}", if seconds > 0 { "ahead" } else { "behind" }))
}
