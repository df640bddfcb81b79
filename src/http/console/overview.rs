//! The overview: the systems and subscribers around the master, the pace, and the latest changes.

use super::Frame;
use super::view::{self, Shown, Who};
use crate::failure::Result;
use crate::http::App;
use crate::http::api::reading::{self, Standing, Status};
use crate::service::status::state;
use askama::Template;
use axum::extract::State;
use axum::response::Response;
use morhub_master_adapter::Store;
use morhub_master_adapter::query::browsing;
use morhub_master_adapter::query::browsing::Change;
use morhub_schemas::config::Config;
use morhub_schemas::{Event, Timestamp, Value};
use std::sync::Arc;

const SPAN_MILLIS: i64 = 5000;
const SPANS: usize = 60;
const CHANGES: usize = 8;
/// The height of a row of the picture.
const ROW: usize = 84;

/// A system or a subscriber.
struct Member {
    who: Who,
    /// `system`, `program` or `subscriber`.
    role: &'static str,
    state: String,
    lag: u64,
    rows: Option<i64>,
    problems: i64,
    note: String,
    is_left: bool,
    y: usize,
}

struct Line {
    time: Timestamp,
    who: Option<Who>,
    event: Event,
    type_name: String,
    record: Shown,
    values: Vec<(String, Shown)>,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    members: Vec<Member>,
    height: usize,
    records: i64,
    types: Vec<String>,
    /// The changes in each span, with the height of its bar in percent.
    bars: Vec<(i64, i64)>,
    changes: Vec<Line>,
}

impl Overview {
    fn working(&self) -> usize {
        self.members.iter().filter(|member| member.state == "up").count()
    }

    fn lag(&self) -> u64 {
        self.members.iter().map(|member| member.lag).max().unwrap_or(0)
    }

    fn peak(&self) -> i64 {
        self.bars.iter().map(|(count, _)| *count).max().unwrap_or(0)
    }

    fn total(&self) -> i64 {
        self.bars.iter().map(|(count, _)| count).sum()
    }
}

/// Every member with its place in one of two columns, and the height that they take.
fn members(config: &Config, Standing { systems, subscribers, .. }: &Standing) -> (Vec<Member>, usize) {
    let systems = systems.iter().map(|one| Member {
        who: view::who(config, &one.system),
        role: if config.has_adapter(&one.system) { "system" } else { "program" },
        state: state(one.up, one.paused),
        lag: one.lag,
        rows: Some(one.rows),
        problems: one.problems,
        note: one.note(),
        is_left: false,
        y: 0,
    });
    let subscribers = subscribers.iter().map(|one| Member {
        who: Who { name: one.subscriber.clone(), class: "hub".into() },
        role: "subscriber",
        state: state(one.up, one.paused),
        lag: one.backlog,
        rows: None,
        problems: 0,
        note: one.note(),
        is_left: false,
        y: 0,
    });
    let mut members = Vec::from_iter(systems.chain(subscribers));
    let rows = members.len().div_ceil(2);
    let (height, (left, right)) = (rows.max(2) * ROW, members.split_at_mut(rows));
    for (column, is_left) in [(left, true), (right, false)] {
        let count = column.len();
        for (at, member) in column.iter_mut().enumerate() {
            member.is_left = is_left;
            member.y = (height + ROW - count * ROW) / 2 + at * ROW;
        }
    }
    (members, height)
}

fn line(config: &Config, store: &Store, Change { time, event, system, udm }: Change) -> Result<Line> {
    let mut values = Vec::new();
    let changed = if event == Event::Updated { udm.changed.as_slice() } else { &[] };
    for name in changed.iter().take(3) {
        let value = udm.properties.get(name).unwrap_or(&Value::Null);
        values.push((name.clone(), Shown::of(config, store, (&udm.type_name, name), value)?));
    }
    let who = system.map(|system| view::who(config, &system));
    Ok(Line { time, who, event, record: Shown::link(config, &udm), type_name: udm.type_name, values })
}

async fn page(app: Arc<App>, frame: Frame) -> Result<Overview> {
    let standing = reading::status(app.clone(), Status {}).await?;
    app.with_store(move |project, store| {
        let config = &*project.config;
        let now = Timestamp::now();
        let (members, height) = members(config, &standing);
        let start = Timestamp((now.0 / SPAN_MILLIS + 1 - SPANS as i64) * SPAN_MILLIS);
        let counts = browsing::pace(store, start, SPAN_MILLIS, SPANS)?;
        let peak = counts.iter().copied().max().unwrap_or(0).max(1);
        let changes =
            browsing::latest_changes(store, CHANGES)?.into_iter().map(|change| line(config, store, change));
        Ok(Overview {
            frame,
            members,
            height,
            records: standing.records.values().sum(),
            types: config.types.keys().cloned().collect(),
            bars: counts
                .into_iter()
                .map(|count| (count, (count * 100 / peak).max(count.signum() * 3)))
                .collect(),
            changes: changes.collect::<Result<_>>()?,
        })
    })
    .await
}

pub async fn show(State(app): State<Arc<App>>, frame: Frame) -> Response {
    frame.show(page(app, frame.clone()).await)
}
