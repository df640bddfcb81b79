//! The operations that the command line and the HTTP server offer. They print nothing, and know neither.

pub mod erasing;
pub mod flow;
pub mod following;
pub mod merging;
pub mod problems;
mod progress;
pub mod records;
pub mod status;
pub mod sync;
pub mod times;
pub mod undoing;
pub mod uninstalling;
pub mod verifying;
