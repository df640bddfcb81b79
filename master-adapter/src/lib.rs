//! The master adapter: it alone decides. It turns Request Updates into claims, settles each property,
//! keeps the history and serves every system's feed.

mod claim;
mod error;
mod feed;
mod history;
mod intake;
mod master;
mod pacing;
mod record;
mod rerank;
mod settling;
mod store;

pub use error::{Error, Result};
pub use history::HistoryLine;
pub use master::{Command, Master};
pub use store::{Link, ListedProblem, Store, SystemState};
