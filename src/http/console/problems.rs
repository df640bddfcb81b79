//! Problems by their cause, and possible duplicates side by side.

use super::view::{self, Shown, Who};
use super::{Asked, Frame, asked};
use crate::failure::Result;
use crate::http::App;
use crate::http::api::reading::{self, PAGE, Problems};
use askama::Template;
use axum::extract::State;
use axum::response::Response;
use morhub_master_adapter::query::browsing;
use morhub_master_adapter::{ListedProblem, ProblemGroup, Store};
use morhub_schemas::config::Config;
use morhub_schemas::{ProblemKind, RecordId, Value};
use std::sync::Arc;

/// So many of each group are shown beside the other groups.
const FEW: usize = 5;
const MAX_CANDIDATES: usize = 3;

struct MatchCandidate {
    id: RecordId,
    /// A merge is refused if the record has been merged or split since.
    version: u64,
    title: String,
    rows: String,
}

/// Records that may be the same. The first is the one in doubt.
struct MatchCandidates {
    records: Vec<MatchCandidate>,
    /// Each property with its value in each record, and whether those differ.
    rows: Vec<(String, Vec<Shown>, bool)>,
}

struct Item {
    problem: ListedProblem,
    record: Option<Shown>,
    candidates: Option<MatchCandidates>,
}

struct Group {
    cause: ProblemGroup,
    who: Who,
    count: i64,
    items: Vec<Item>,
    /// The ID after which more follow.
    more: Option<i64>,
}

#[derive(Template)]
#[template(path = "problems.html")]
struct Page {
    frame: Frame,
    groups: Vec<Group>,
    /// The newest problem there was when the page was made.
    last: i64,
}

fn candidates(config: &Config, store: &Store, id: RecordId) -> Result<Option<MatchCandidates>> {
    let udms = Vec::from_iter(
        store
            .records()
            .udm(id)?
            .into_iter()
            .chain(browsing::match_candidates(store, config, id)?.into_iter().take(MAX_CANDIDATES)),
    );
    if udms.len() < 2 {
        return Ok(None);
    }
    let Some(declared) = config.types.get(&udms[0].type_name) else {
        return Ok(None);
    };
    let mut rows = Vec::new();
    for name in declared.properties.keys() {
        let values = Vec::from_iter(udms.iter().map(|udm| udm.value(name).unwrap_or(&Value::Null)));
        let shown = values.iter().map(|value| Shown::of(config, store, (&udms[0].type_name, name), value));
        rows.push((
            name.clone(),
            shown.collect::<Result<_>>()?,
            values.iter().any(|value| *value != values[0]),
        ));
    }
    let records = udms.iter().map(|udm| {
        let links =
            udm.links.iter().flat_map(|(system, rows)| rows.iter().map(move |row| format!("{system}:{row}")));
        let rows = view::short(&Vec::from_iter(links).join(" "));
        MatchCandidate { id: udm.id, version: udm.version, title: view::title(config, udm), rows }
    });
    Ok(Some(MatchCandidates { records: records.collect(), rows }))
}

fn item(config: &Config, store: &Store, problem: ListedProblem) -> Result<Item> {
    let linked =
        problem.native_id.as_ref().map(|row| store.links().last(&problem.system, &problem.type_name, row));
    let udm = problem
        .record
        .or(linked.transpose()?.flatten())
        .map(|id| store.records().udm(id))
        .transpose()?
        .flatten();
    let doubted = if problem.kind == ProblemKind::Duplicate { udm.as_ref() } else { None };
    let candidates = doubted.map(|udm| candidates(config, store, udm.id)).transpose()?.flatten();
    Ok(Item { record: udm.map(|udm| Shown::link(config, &udm)), candidates, problem })
}

async fn page(app: Arc<App>, frame: Frame, query: Asked<Problems>) -> Result<Page> {
    let Problems { kind, system, type_name, after } = asked(query)?;
    let only = reading::group(kind, system, type_name)?;
    app.with_store(move |project, store| {
        store.read(|| {
            let config = &*project.config;
            let mut groups = Vec::new();
            let limit = if only.is_some() { PAGE } else { FEW };
            for (cause, count) in store
                .problems()
                .groups()?
                .into_iter()
                .filter(|(cause, _)| only.as_ref().is_none_or(|only| only == cause))
            {
                let mut problems = store.problems().after(Some(&cause), after.unwrap_or(0), limit + 1)?;
                let more = (problems.len() > limit).then(|| problems[limit - 1].id);
                problems.truncate(limit);
                let items = problems
                    .into_iter()
                    .map(|problem| item(config, store, problem))
                    .collect::<Result<_>>()?;
                groups.push(Group { who: view::who(config, &cause.system), cause, count, items, more });
            }
            groups.sort_by_key(|group| !group.cause.kind.needs_approval());
            Ok(Page { frame, groups, last: store.problems().last_id()? })
        })
    })
    .await
}

pub async fn show(State(app): State<Arc<App>>, frame: Frame, query: Asked<Problems>) -> Response {
    frame.show(page(app, frame.clone(), query).await)
}
