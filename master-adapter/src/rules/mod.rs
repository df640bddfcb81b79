//! The rules of records, as pure functions: which claim wins, and what follows from that.

pub mod absence;
pub mod action;
pub mod change_batch;
pub mod claim;
pub mod conflict;
pub mod cursor;
pub mod deletion;
pub mod derived;
pub mod edit;
pub mod history;
pub mod inventory;
pub mod ledger;
pub mod load;
pub mod location;
pub mod programs;
pub mod quantity;
pub mod record;
pub mod regrouping;
pub mod restating;
pub mod revision;
pub mod senders;
pub mod tree;
pub mod undo;
pub mod violations;
pub mod withdrawal;
