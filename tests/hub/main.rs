//! All integration tests, in one binary: black-box tests of `morhub`, and the simulation.

mod broker;
mod commands;
mod conflicts;
mod guest;
mod harness;
mod identity;
mod lifecycle;
mod mapping;
mod problems;
mod reconfiguring;
mod rules;
#[cfg(feature = "sample-data")]
mod sample_data;
mod simulation;
mod sqlite;
