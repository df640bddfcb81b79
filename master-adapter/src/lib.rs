//! The master adapter: it alone decides. It turns Request Updates into claims, resolves each property,
//! keeps the history and serves every system's feed.

mod command;
mod error;
mod feed;
mod housekeeping;
mod ingest;
mod master;
mod operations;
pub mod query;
mod rules;
mod store;

pub use command::{Answer, Command, IfGone, Named, Reply, Start};
pub use error::{Error, Result};
pub use feed::answer::fill_verify_request;
pub use feed::membership::is_taken;
pub use housekeeping::comparer::Connect;
pub use ingest::documents::Posted;
pub use ingest::erasure::{erase_from_copy, is_of_erased};
pub use master::Master;
pub use morhub_xref::Split;
pub use operations::answers::no_such_problem;
pub use operations::restoring::restore_keeping_decisions;
pub use operations::shortfall::{Shortfall, Unmended, shortfall, standstill};
pub use operations::undo::{Reversal, each_reversal, undo_refusal};
pub use rules::cursor::Cursor;
pub use rules::history::HistoryLine;
pub use rules::location::StoreLocation;
pub use rules::senders::sender_violation;
pub use store::{
    Count, Database, Link, ListedProblem, Postgres, ProblemGroup, Sqlite, Stage, Store, SystemState,
};
