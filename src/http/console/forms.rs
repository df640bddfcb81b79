//! The forms. Each runs an operation, and goes back to its page with a word on the outcome.

use super::NOTICE;
use crate::failure::{Failure, Result};
use crate::http::App;
use crate::http::api::Input;
use crate::http::api::acting::{self, Correct, Done};
use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::Redirect;
use axum::routing::{MethodRouter, post};
use axum_extra::extract::{Form, Query};
use morhub_schemas::{Kind, Value, json, slot, to_json};
use serde::Deserialize;
use std::sync::Arc;

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/do/correct", form(correct))
        .route("/do/problems", form(acting::problems))
        .route("/do/merge", form(acting::merge))
        .route("/do/replay", form(acting::replay))
        .route("/do/pause", form(acting::pause))
        .route("/do/resume", form(acting::resume))
        .route("/do/rescan", form(acting::rescan))
}

#[derive(Deserialize)]
struct Return {
    back: String,
}

fn form<I: Input, F: Future<Output = Result<Done>> + Send + 'static>(
    run: fn(Arc<App>, I) -> F,
) -> MethodRouter<Arc<App>> {
    post(move |State(app), Query(Return { back }), Form(input)| async move {
        let (is_good, message) = match run(app, input).await {
            Ok(Done { message, result }) => (result.get("reason").is_none(), message),
            Err(failure) => (false, failure.message().to_owned()),
        };
        let notice = hex::encode(to_json(&(
            is_good,
            String::from_iter(message.replace("`changes.", "").chars().filter(|c| *c != '`').take(400)),
        )));
        let is_own = |path: &String| {
            path.starts_with('/')
                && !path[1..].starts_with(['/', '\\'])
                && path.bytes().all(|byte| byte.is_ascii_graphic())
        };
        let back = hex::decode(back).ok().and_then(|path| String::from_utf8(path).ok()).filter(is_own);
        let cookie = format!("{NOTICE}={notice}; Path=/; HttpOnly; SameSite=Strict; Max-Age=30");
        ([(header::SET_COOKIE, cookie)], Redirect::to(back.as_deref().unwrap_or("/")))
    })
}

/// One value as a person has typed it, over the one in `seen`, which is JSON.
#[derive(Deserialize, schemars::JsonSchema)]
struct Typed {
    #[serde(rename = "type")]
    type_name: String,
    id: String,
    slot: String,
    #[serde(default)]
    value: String,
    seen: String,
    #[serde(default)]
    clear: bool,
}

async fn correct(app: Arc<App>, Typed { type_name, id, slot, value, seen, clear }: Typed) -> Result<Done> {
    let parse = |text: &str| {
        serde_json::from_str::<Value>(text)
            .map_err(|cause| Failure::Usage(format!("that is not JSON: {cause}")))
    };
    let declared = app.project.config.types.get(&type_name);
    let property = declared.and_then(|declared| declared.property(&slot));
    let value = match property.map(|property| &property.kind) {
        _ if clear => Value::Null,
        _ if declared.is_some_and(|declared| declared.is_set(&slot)) => parse(&value)?,
        Some(Kind::Json) => parse(&value)?,
        // A browser sends every line break as CRLF.
        _ if seen.contains("\\r\\n") => value.into(),
        _ => value.replace("\r\n", "\n").into(),
    };
    let (name, key) = slot::split(&slot);
    let [changes, expect] = [value, parse(&seen)?]
        .map(|value| [(name.to_owned(), key.map_or(value.clone(), |key| json!({ key: value })))].into());
    acting::correct(app, Correct { type_name, reference: id, changes, expect }).await
}
