//! Looking at a system without changing it, for `init`, `check`, `verify` and the commands that repair.

mod check;
mod inventory;
mod survey;
mod traces;
pub mod verify;

pub use check::{Findings, check};
pub use inventory::take_inventory;
pub use survey::{Survey, SurveyedColumn, survey};
