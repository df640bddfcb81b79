//! All integration tests, in one binary: black-box tests of `morhub`, and the simulation.

mod brake;
mod broker;
mod bulk;
mod column_types;
mod commands;
mod conflicts;
mod documents;
mod examples;
mod guest;
mod harness;
mod http;
mod identity;
mod lifecycle;
mod mapping;
mod migrations;
mod misfits;
mod options;
mod polling;
mod postgres;
mod problems;
mod reconfiguring;
mod retention;
mod rules;
mod safety;
#[cfg(feature = "sample-data")]
mod sample_data;
mod simulation;
mod sqlite;
mod staging;
mod subscribers;
mod tls;
