//! The web console: pages that are rendered here, and forms that run the API's operations.

mod forms;
mod overview;
mod problems;
mod record;
mod search;
mod sign_in;
mod view;

use super::guard::{Reader, cookie, wants_page};
use super::{App, status_of};
use crate::failure::{Failure, Result};
use askama::Template;
use axum::Router;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum_extra::extract::{Query, QueryRejection};
use morhub_master_adapter::Count;
use std::sync::Arc;

/// The cookie that carries the outcome of a form to the next page.
const NOTICE: &str = "morhub-notice";

pub fn routes() -> Router<Arc<App>> {
    let asset = |kind, text| get(([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(overview::show))
        .route("/records", get(search::show))
        .route("/records/{id}", get(record::show))
        .route("/problems", get(problems::show))
        .route("/assets/console.css", asset("text/css", include_str!("../../../console/console.css")))
        .route("/assets/console.js", asset("text/javascript", include_str!("../../../console/console.js")))
        .route("/assets/logo.svg", asset("image/svg+xml", include_str!("../../../console/logo.svg")))
        .merge(forms::routes())
        .merge(sign_in::routes())
}

/// What every page has around it.
#[derive(Clone)]
pub struct Frame {
    path: String,
    /// The path with its query.
    here: String,
    /// The secret for the forms, if the reader is signed in.
    csrf: Option<String>,
    /// What came of the last form, and whether that was good.
    notice: Option<(bool, String)>,
    problems: i64,
}

impl FromRequestParts<Arc<App>> for Frame {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Self::Rejection> {
        let notice = cookie(&parts.headers, NOTICE)
            .and_then(|text| serde_json::from_slice(&hex::decode(text).ok()?).ok());
        let path = parts.uri.path().to_owned();
        let problems = app.with_store(|_, store| Ok(store.counts().all(Count::Problems)?.values().sum()));
        Ok(Self {
            problems: if path == "/sign-in" { 0 } else { problems.await.unwrap_or(0) },
            path,
            here: parts.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            csrf: parts.extensions.get::<Reader>().and_then(|reader| reader.0.clone()),
            notice,
        })
    }
}

#[derive(Template)]
#[template(path = "error.html")]
struct Trouble<'a> {
    frame: &'a Frame,
    title: &'static str,
    message: &'a str,
}

/// Answers a path that nothing has.
pub async fn missing(frame: Frame, headers: HeaderMap) -> Response {
    let failure = Failure::Missing("there is nothing at this address".into());
    if wants_page(&headers) { frame.show(Err::<Trouble, _>(failure)) } else { failure.into_response() }
}

/// A page's parameters, of which a mistake is shown on a page too.
type Asked<T> = Result<Query<T>, QueryRejection>;

fn asked<T>(query: Asked<T>) -> Result<T> {
    query.map(|query| query.0).map_err(|rejection| Failure::Usage(rejection.body_text()))
}

impl Frame {
    /// Where a form goes that runs an operation and then comes back here.
    fn action(&self, name: &str) -> String {
        format!(
            "/do/{name}?csrf={}&back={}",
            self.csrf.as_deref().unwrap_or_default(),
            hex::encode(&self.here)
        )
    }

    fn show(&self, page: Result<impl Template>) -> Response {
        let rendered =
            page.and_then(|page| page.render().map_err(|error| Failure::Failed(error.to_string())));
        let (status, html) = rendered.map(|html| (StatusCode::OK, html)).unwrap_or_else(|failure| {
            let status = status_of(&failure);
            let trouble = Trouble {
                frame: self,
                title: status.canonical_reason().unwrap_or_default(),
                message: failure.message(),
            };
            (status, trouble.render().unwrap_or_default())
        });
        let read =
            self.notice.as_ref().map(|_| [(header::SET_COOKIE, format!("{NOTICE}=; Path=/; Max-Age=0"))]);
        (status, read, Html(html)).into_response()
    }
}
