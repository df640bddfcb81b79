//! The list of records, and searching it.

use super::view::{self, Shown, Who};
use super::{Asked, Frame, asked};
use crate::failure::Result;
use crate::http::App;
use crate::http::api::reading::{self, Found, Records};
use askama::Template;
use axum::extract::State;
use axum::response::Response;
use morhub_schemas::{Offset, Udm};
use std::sync::Arc;

struct Hit {
    record: Shown,
    type_name: String,
    state: Option<&'static str>,
    summary: String,
    rows: Vec<(Who, String)>,
}

#[derive(Template)]
#[template(path = "search.html")]
struct Search {
    frame: Frame,
    text: String,
    only: String,
    types: Vec<String>,
    hits: Vec<Hit>,
    next: Option<Offset>,
    unindexed: i64,
}

async fn page(app: Arc<App>, frame: Frame, query: Asked<Records>) -> Result<Search> {
    let query = asked(query)?;
    let (Found { records, next, unindexed }, config) =
        (reading::records(app.clone(), query.clone()).await?, &*app.project.config);
    let hit = |udm: Udm| {
        let record = Shown::link(config, &udm);
        let values = view::values(config, &udm).filter(|(_, kind, _)| kind.target().is_none());
        let texts =
            values.map(|(.., value)| Shown::plain(value).text).filter(|text| *text != record.text).take(4);
        let rows = udm
            .links
            .iter()
            .filter_map(|(system, rows)| Some((view::who(config, system), view::short(&rows.first()?.0))));
        Hit {
            summary: Vec::from_iter(texts).join(" · "),
            state: view::state(&udm),
            rows: rows.collect(),
            type_name: udm.type_name.clone(),
            record,
        }
    };
    Ok(Search {
        frame,
        text: query.q.unwrap_or_default(),
        only: query.type_name.unwrap_or_default(),
        types: config.types.keys().cloned().collect(),
        hits: records.into_iter().map(hit).collect(),
        next,
        unindexed,
    })
}

pub async fn show(State(app): State<Arc<App>>, frame: Frame, query: Asked<Records>) -> Response {
    frame.show(page(app, frame.clone(), query).await)
}
