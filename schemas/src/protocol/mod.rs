//! What the master and the adapters say to each other.

mod dependents;
pub mod inventory;
mod problem;
mod request;
pub mod verify;
pub mod wire;

pub use dependents::{Count, Dependents};
pub use problem::{Problem, ProblemKind};
pub use request::{Control, Dating, Origin, Reason, Request, RequestResult, Status, group_dating};
