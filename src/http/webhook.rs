//! `POST /systems/NAME/changed`: has a polled system looked at now. It says only that, so its body is not read.

use super::{App, refusal};
use crate::failure::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use hmac::{Hmac, KeyInit, Mac};
use morhub_master_adapter::Command;
use morhub_schemas::Timestamp;
use morhub_schemas::wire::AdapterCommand;
use sha2::Sha256;
use std::sync::Arc;

const SIGNATURE: &str = "x-hub-signature-256";

/// The signature is its only guard.
pub fn routes() -> Router<Arc<App>> {
    Router::new().route("/systems/{name}/changed", post(changed))
}

fn is_signed(secret: &str, headers: &HeaderMap, body: &[u8]) -> Option<()> {
    let signature = hex::decode(headers.get(SIGNATURE)?.to_str().ok()?.trim_start_matches("sha256=")).ok()?;
    if secret.is_empty() {
        return None;
    }
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).ok()?;
    mac.chain_update(body).verify_slice(&signature).ok()
}

async fn changed(
    State(app): State<Arc<App>>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response> {
    let secret = app.project.config.systems.get(&name).and_then(|system| system.webhook.as_ref());
    let secret = secret.map(|secret| app.project.secret(&format!("systems.{name}.webhook"), secret));
    if let Some(Err(failure)) = &secret {
        tracing::warn!("{}", failure.message());
    }
    if secret.and_then(|secret| is_signed(&secret.ok()?, &headers, &body)).is_none() {
        let message =
            "send X-Hub-Signature-256: sha256=HEX, the HMAC of the body under the system's `webhook`";
        return Ok(refusal(StatusCode::UNAUTHORIZED, message));
    }
    app.with_store(move |_, store| {
        // The first that waits may be on its way to the adapter already, and so miss this change.
        if store
            .commands()
            .for_adapter(&name, 0)?
            .iter()
            .filter(|(_, command)| *command == AdapterCommand::Look)
            .count()
            < 2
        {
            store.commands().submit(&[Command::Tell(name, AdapterCommand::Look)], Timestamp::now())?;
        }
        Ok(StatusCode::ACCEPTED.into_response())
    })
    .await
}
