//! The operations that the command line and the HTTP server offer. They print nothing, and know neither.

pub mod backups;
pub mod checking;
pub mod erasing;
pub mod flow;
pub mod following;
pub mod merging;
pub mod planning;
pub mod problems;
mod progress;
pub mod proposing;
pub mod records;
pub mod running;
pub mod status;
pub mod submitting;
pub mod sync;
pub mod times;
pub mod undoing;
pub mod uninstalling;
pub mod verifying;
