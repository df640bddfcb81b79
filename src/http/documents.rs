//! Publishing and following over HTTP.

use super::App;
use crate::failure::{Failure, Result};
use crate::project::check_known;
use crate::service::following::{self, Follower};
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use axum_extra::extract::Query;
use morhub_schemas::config::Subscriber;
use morhub_schemas::document::{MAX_MESSAGE_BYTES, unpack};
use morhub_schemas::{RequestResult, parse_span};
use serde::Deserialize;
use std::sync::Arc;
use std::time::{Duration, Instant};

const MAX_WAIT_MILLIS: i64 = 300_000;

pub fn routes() -> Router<Arc<App>> {
    Router::new().route("/requests", post(requests)).route("/udm", get(udm))
}

async fn requests(State(app): State<Arc<App>>, body: Body) -> Result<Response> {
    let refuse = |status, reason| Ok((status, Json(RequestResult::rejected(None, reason))).into_response());
    let Ok(body) = axum::body::to_bytes(body, MAX_MESSAGE_BYTES).await else {
        let reason = format!("the message is too large: the limit is {} MiB", MAX_MESSAGE_BYTES >> 20);
        return refuse(StatusCode::PAYLOAD_TOO_LARGE, reason);
    };
    let status = if unpack(&body).is_ok() { StatusCode::OK } else { StatusCode::BAD_REQUEST };
    match String::from_utf8(body.into()) {
        Ok(message) => Ok((status, Json(app.submit(message.into()).await?)).into_response()),
        Err(cause) => refuse(status, format!("the message is not UTF-8 ({cause})")),
    }
}

/// Follow the versions of all records, in the order of the log.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Following {
    /// Give the versions after this offset.
    since: Option<i64>,
    /// If there are none, wait this long for one: seconds, or a span like `500ms`.
    wait: Option<String>,
    /// Give at most this many, and never more than 1,000.
    limit: Option<usize>,
    /// Patterns like `customer.*`, with commas between them.
    topic: Option<String>,
    /// Instead: what this subscriber sees.
    subscriber: Option<String>,
}

async fn udm(State(app): State<Arc<App>>, Query(query): Query<Following>) -> Result<Response> {
    let millis = |text: String| {
        text.parse().map(|seconds: f64| (seconds * 1000.0) as i64).or_else(|_| parse_span(&text))
    };
    let wait = query
        .wait
        .filter(|text| !text.is_empty())
        .map_or(Ok(0), millis)
        .map_err(|cause| Failure::Usage(format!("`wait`: {cause}")))?;
    let end = Instant::now() + Duration::from_millis(wait.clamp(0, MAX_WAIT_MILLIS).unsigned_abs());
    let subscribers = &app.project.config.subscribers;
    let subscriber = match (query.subscriber, query.topic) {
        (Some(_), Some(_)) => return Err(Failure::Usage("give either `subscriber` or `topic`".into())),
        (Some(name), None) => {
            check_known("subscriber", &name, subscribers.keys()).map(|()| subscribers[&name].clone())?
        }
        (None, topics) => Subscriber {
            topics: topics.iter().flat_map(|list| list.split(',')).map(str::to_owned).collect(),
            properties: None,
        },
    };
    let limit = query.limit.unwrap_or(following::PAGE).clamp(1, following::PAGE);
    let mut follower = app
        .with_store(move |project, store| Follower::new(project, store, subscriber, query.since.or(Some(0))))
        .await?;
    loop {
        let publications;
        (publications, follower) =
            app.with_store(move |_, store| Ok((follower.next(store, limit)?, follower))).await?;
        if !publications.is_empty() || Instant::now() >= end {
            let headers = [
                (header::CONTENT_TYPE.as_str(), "application/json".to_owned()),
                ("morhub-offset", follower.cursor.since.to_string()),
                ("morhub-from-current-state", follower.trimmed.to_string()),
            ];
            let bodies = Vec::from_iter(publications.into_iter().map(|publication| publication.body));
            return Ok((headers, format!("[{}]", bodies.join(","))).into_response());
        }
        tokio::time::sleep(following::POLL).await;
    }
}
