//! `status`: how each system stands.

use crate::failure::Result;
use crate::output::List;
use crate::project::Project;
use morhub_master_adapter::Store;
use serde::Serialize;

#[derive(Serialize)]
pub struct SystemStatus {
    system: String,
    up: bool,
    /// Changes on their way to it or from it.
    lag: u64,
    pub rows: i64,
    problems: i64,
    /// How far its clock is ahead of the master's.
    skew_seconds: i64,
    /// Why it is down.
    error: Option<String>,
}

pub fn run(project: &Project, json: bool) -> Result<()> {
    let mut list = List::new(json, &["system", "state", "lag", "rows", "problems", "note"]);
    for status in systems(project, project.find_store()?.as_ref(), project.is_running()?)? {
        list.add(&status, |status| {
            let SystemStatus { system, up, lag, rows, problems, skew_seconds, error } = status;
            let note = Vec::from_iter(error.clone().into_iter().chain(skew_note(*skew_seconds))).join("; ");
            vec![
                system.clone(),
                if *up { "up" } else { "down" }.into(),
                lag.to_string(),
                rows.to_string(),
                problems.to_string(),
                note,
            ]
        })?;
    }
    list.finish("").map(drop)
}

pub fn systems(project: &Project, store: Option<&Store>, running: bool) -> Result<Vec<SystemStatus>> {
    let (head, mut states, rows, problems) = match store {
        Some(store) => {
            (store.head()?.number, store.system_states()?, store.row_counts()?, store.problem_counts()?)
        }
        None => Default::default(),
    };
    let status = |system: &String| {
        let state = states.remove(system).unwrap_or_default();
        let error = if running { state.health.error } else { Some("the hub is not running".to_owned()) };
        SystemStatus {
            system: system.clone(),
            up: error.is_none(),
            lag: (head.0 - state.since.0).max(0).unsigned_abs() + state.health.unsent,
            rows: rows.get(system).copied().unwrap_or(0),
            problems: problems.get(system).copied().unwrap_or(0),
            skew_seconds: state.health.skew,
            error,
        }
    };
    Ok(project.config.systems.keys().map(status).collect())
}

fn skew_note(seconds: i64) -> Option<String> {
    let span = indicatif::HumanDuration(std::time::Duration::from_secs(seconds.unsigned_abs()));
    (seconds != 0).then(|| format!("clock skew: {span} {}", if seconds > 0 { "ahead" } else { "behind" }))
}
