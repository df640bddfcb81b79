//! The master adapter: it alone decides. It turns Request Updates into claims, settles each property,
//! keeps the history and serves every system's feed.

mod absence;
mod answers;
mod browsing;
mod claim;
mod command;
mod conflict;
mod derived;
mod documents;
mod doubles;
mod erasure;
mod error;
mod feed;
mod following;
mod found;
mod history;
mod intake;
mod ledger;
mod load;
mod master;
mod membership;
mod merging;
mod outlet;
mod pacing;
mod parcel;
mod placement;
mod quantity;
mod reach;
mod record;
mod references;
mod rejoin;
mod renaming;
mod rerank;
mod reservation;
mod restoring;
mod retention;
mod roster;
mod seat;
mod senders;
mod settling;
mod sides;
mod sight;
mod store;
mod submission;
mod tree;
mod undo;
mod versions;
mod vetting;
mod withdrawal;

pub use answers::{Answer, no_such_problem};
pub use browsing::{Change, Placed};
pub use command::{Command, Reply, Start};
pub use documents::Posted;
pub use error::{Error, Result};
pub use history::HistoryLine;
pub use master::Master;
pub use merging::Split;
pub use outlet::{Cursor, Publication};
pub use reach::OutOfReach;
pub use seat::Seat;
pub use senders::objection;
pub use sight::Named;
pub use store::{
    Count, Database, Link, ListedProblem, Postgres, ProblemGroup, Sqlite, Stage, Store, SystemState,
};
pub use undo::Reversal;
