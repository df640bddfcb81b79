//! The rules of records, as pure functions: which claim wins, and what follows from that.

pub mod absence;
pub mod claim;
pub mod conflict;
pub mod cursor;
pub mod derived;
pub mod history;
pub mod inventory;
pub mod ledger;
pub mod load;
pub mod location;
pub mod quantity;
pub mod record;
pub mod regrouping;
pub mod senders;
pub mod withdrawal;
