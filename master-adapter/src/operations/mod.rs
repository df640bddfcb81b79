//! What people have the master do: answers, merges, undo, restores, and systems that come and go.

pub mod answers;
pub mod as_seen;
pub mod departures;
pub mod installing;
pub mod questions;
pub mod restoring;
pub mod run;
pub mod shortfall;
pub mod undo;
