//! Signing in and out.

use super::Frame;
use crate::http::App;
use askama::Template;
use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum_extra::extract::Form;
use serde::Deserialize;
use std::sync::Arc;

pub fn routes() -> Router<Arc<App>> {
    let sign_out = async |State(app): State<Arc<App>>, headers: HeaderMap| {
        ([(header::SET_COOKIE, app.guard.sign_out(&headers))], Redirect::to("/sign-in"))
    };
    Router::new().route("/sign-in", get(sign_in).post(sign_in)).route("/do/sign-out", post(sign_out))
}

#[derive(Deserialize)]
struct Key {
    key: Option<String>,
}

#[derive(Template)]
#[template(path = "sign-in.html")]
struct SignIn<'a> {
    frame: &'a Frame,
    hint: &'static str,
    is_wrong: bool,
}

async fn sign_in(
    State(app): State<Arc<App>>,
    frame: Frame,
    headers: HeaderMap,
    Form(Key { key }): Form<Key>,
) -> Response {
    match key.as_ref().and_then(|key| app.guard.sign_in(key.trim(), &headers)) {
        Some(cookie) => ([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response(),
        None => {
            let page =
                frame.show(Ok(SignIn { frame: &frame, hint: app.guard.hint, is_wrong: key.is_some() }));
            (if key.is_some() { StatusCode::UNAUTHORIZED } else { StatusCode::OK }, page).into_response()
        }
    }
}
