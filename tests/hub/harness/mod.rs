//! What a user has: a folder with a configuration, the applications' databases, and the `morhub` command.

mod app;
pub mod browser;
mod connection;
mod database;
pub mod desk;
pub mod dump;
pub mod http;
pub mod people;
mod process;
pub mod rabbit;
pub mod rest;
pub mod shop;
mod site;

pub use app::App;
pub use database::{Engine, PASSWORD};
pub use process::Process;
pub use site::Site;

use std::time::{Duration, Instant, SystemTime};

const PATIENCE: Duration = Duration::from_secs(60);

/// Registers each `fn(Engine)` as one test per engine. Those after `; on_servers:` leave out SQLite.
macro_rules! on_every_engine {
    ($($case:ident),* $(,)? $(; on_servers: $($server_case:ident),* $(,)?)?) => {
        mod sqlite {
            $(#[test]
            fn $case() {
                super::$case(crate::harness::Engine::Sqlite);
            })*
        }
        crate::harness::on_servers!($($case,)* $($($server_case,)*)?);
    };
}

/// Registers each `fn(Engine)` as one test per database server.
macro_rules! on_servers {
    ($($case:ident),* $(,)?) => {
        mod postgres {
            $(#[test]
            #[ignore = "needs PostgreSQL: run scripts/test"]
            fn $case() {
                super::$case(crate::harness::Engine::Postgres);
            })*
        }
        mod mysql {
            $(#[test]
            #[ignore = "needs MariaDB: run scripts/test"]
            fn $case() {
                super::$case(crate::harness::Engine::MySql);
            })*
        }
    };
}
/// Registers those that hold without triggers, constraints or transactions as tests of a REST API too.
macro_rules! on_rest {
    ($($case:ident),* $(,)?) => {
        mod rest {
            $(#[test] fn $case() { super::$case(crate::harness::Engine::Rest); })*
        }
    };
}
pub(crate) use {on_every_engine, on_rest, on_servers};

#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    loop {
        let asked = Instant::now();
        if done() {
            return;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        // A costly question must not take the processor from the hub.
        std::thread::sleep((asked.elapsed() * 4).clamp(Duration::from_millis(5), Duration::from_secs(1)));
    }
}

/// A program that `scripts/tools` has installed.
pub fn tool(name: &str) -> std::process::Command {
    let tools = std::env::var("MORHUB_TEST_TOOLS").expect("MORHUB_TEST_TOOLS is not set: run scripts/test");
    std::process::Command::new(format!("{tools}/bin/{name}"))
}

/// Checks documents against one of the published JSON Schemas.
#[track_caller]
pub fn assert_valid<'a>(schema: &str, documents: impl IntoIterator<Item = &'a serde_json::Value>) {
    let text =
        std::fs::read_to_string(format!("{}/schemas/{schema}.schema.json", env!("CARGO_MANIFEST_DIR")));
    let validator = jsonschema::validator_for(&serde_json::from_str(&text.unwrap()).unwrap()).unwrap();
    for document in documents {
        validator.validate(document).unwrap_or_else(|error| panic!("{error} in {document}"));
    }
}

/// Makes the next edit later than the last. Edits are dated to the millisecond, and may be rounded up.
pub fn tick() {
    let then = SystemTime::now() + Duration::from_millis(3);
    wait_until("the clock has ticked", || SystemTime::now() > then);
}

#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

/// The named keys of each document, in the form of [`App::rows`].
pub fn columns(documents: &[serde_json::Value], keys: &[&str]) -> Vec<String> {
    let text = |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let line = |document: &serde_json::Value| {
        let cell = |key: &&str| text(key.split('.').fold(document, |value, part| &value[part]));
        Vec::from_iter(keys.iter().map(cell)).join("|")
    };
    documents.iter().map(line).collect()
}
