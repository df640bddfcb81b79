//! `/healthz`, `/readyz` and `/metrics`.

use super::App;
use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::service::status::{self, SubscriberStatus, SystemStatus};
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use morhub_master_adapter::{Count, Store};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Why the process is not ready, by part.
#[derive(Clone, Default)]
pub struct Obstacles(Arc<Mutex<BTreeMap<String, String>>>);

impl Obstacles {
    fn all(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set(&self, part: &str, reason: Option<&str>) {
        match reason {
            Some(reason) => self.all().insert(part.to_owned(), reason.to_owned()),
            None => self.all().remove(part),
        };
    }

    pub fn replace(&self, part: &str, reason: &str) {
        *self.all() = [(part.to_owned(), reason.to_owned())].into();
    }

    fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("morhub");
        registry.register(
            "ready",
            "Whether every part of this process is at work",
            ConstGauge::new(i64::from(self.all().is_empty())),
        );
        registry
    }
}

/// Anyone may ask these, so they name only the parts, and not what is wrong with them.
pub fn probes(obstacles: Obstacles) -> Router {
    let ready = async move || match Vec::from_iter(obstacles.all().keys().cloned()) {
        parts if parts.is_empty() => (StatusCode::OK, "ready\n".to_owned()),
        parts => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {}\n", parts.join(", "))),
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready))
}

pub fn adapter_metrics(obstacles: Obstacles) -> Router {
    Router::new().route("/metrics", get(async move || encoded(&obstacles.registry())))
}

pub fn hub_metrics(obstacles: Obstacles) -> Router<Arc<App>> {
    let metrics = async move |State(app): State<Arc<App>>| {
        let registry = obstacles.registry();
        app.with_store(|project, store| encoded(&measure(registry, project, store)?)).await
    };
    Router::new().route("/metrics", get(metrics))
}

fn encoded(registry: &Registry) -> Result<Response> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry)
        .map_err(|error| Failure::Failed(error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
        .into_response())
}

type Label = [(&'static str, String); 1];

fn gauges(values: impl Iterator<Item = (Label, i64)>) -> Family<Label, Gauge> {
    let family = Family::<Label, Gauge>::default();
    values.for_each(|(label, value)| _ = family.get_or_create(&label).set(value));
    family
}

fn measure(mut registry: Registry, project: &Project, store: &Store) -> Result<Registry> {
    let running = project.is_running()?;
    let systems = status::systems(project, Some(store), running)?;
    let subscribers = status::subscribers(project, Some(store), running)?;
    let mut of_systems = |name, help, value: fn(&SystemStatus) -> i64| {
        registry.register(
            name,
            help,
            gauges(systems.iter().map(|one| ([("system", one.system.clone())], value(one)))),
        );
    };
    of_systems("system_up", "Whether the system is at work", |one| one.up.into());
    of_systems("system_paused", "Whether it is paused", |one| one.paused.into());
    of_systems("system_lag", "Changes on their way to it or from it", |one| one.lag.cast_signed());
    of_systems("system_rows", "Its linked rows", |one| one.rows);
    of_systems("system_skew_seconds", "How far its clock is ahead", |one| one.skew_seconds);
    of_systems("problems", "Its listed problems", |one| one.problems);
    let mut of_subscribers = |name, help, value: fn(&SubscriberStatus) -> i64| {
        let values = subscribers.iter().map(|one| ([("subscriber", one.subscriber.clone())], value(one)));
        registry.register(name, help, gauges(values));
    };
    of_subscribers("subscriber_up", "Whether its queue can be filled", |one| one.up.into());
    of_subscribers("subscriber_backlog", "What it has yet to read", |one| one.backlog.cast_signed());
    let records = store.counts().all(Count::Records)?;
    let types = project.config.types.keys();
    let records = types.map(|name| ([("type", name.clone())], records.get(name).copied().unwrap_or(0)));
    registry.register("records", "Records that are not deleted", gauges(records));
    for (name, help, count) in [
        ("claims", "Values that the system has sent", Count::Claims),
        ("conflicts", "Its edits that arrived already beaten", Count::Conflicts),
    ] {
        let (counts, family) = (store.counts().all(count)?, Family::<Label, Counter>::default());
        for system in project.config.systems.keys() {
            family
                .get_or_create(&[("system", system.clone())])
                .inc_by(counts.get(system).map_or(0, |count| count.unsigned_abs()));
        }
        registry.register(name, help, family);
    }
    registry.register(
        "changes",
        "Entries added to the log",
        ConstCounter::new(store.log().head()?.number.0.unsigned_abs()),
    );
    Ok(registry)
}
