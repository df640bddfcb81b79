//! What the master and the adapters say to each other.

pub mod inventory;
mod problem;
mod request;
pub mod verify;
pub mod wire;

pub use problem::{Problem, ProblemKind};
pub use request::{Control, Dating, Origin, Reason, Request, RequestResult, Status, group_dating};
