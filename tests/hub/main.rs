//! All integration tests, in one binary: black-box tests of `morhub`, and the simulation.

mod access;
mod brake;
mod broker;
mod bulk;
mod column_types;
mod commands;
mod conflicts;
mod documents;
mod examples;
mod faults;
mod guest;
mod harness;
mod hosts;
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
mod restores;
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
