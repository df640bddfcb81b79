//! What an adapter needs of a system. Every call takes a batch, and none decides anything.
//!
//! Every connector has the five traits that [`Connector`] extends. The others are optional: where an accessor gives
//! `None`, the adapter does without.

mod attempts;
mod cascades;
mod catalogue;
mod change_log;
mod installer;
mod links;
mod locks;
mod remote;
mod rows;
mod schema;
mod staging;
mod state_tables;
mod table_name;
mod transactions;

pub use attempts::Attempts;
pub use cascades::{Cascades, Depth};
pub use catalogue::{Catalogue, Label, Selection};
pub use change_log::{Change, ChangeLog, Changes, Together};
pub use installer::{Installed, Installer, Permit};
pub use links::{Links, PAGED_COMPOSITE_IDS, PAGED_IDS};
pub use locks::{Blocker, Locks, blocker};
pub use morhub_schemas::{Count, Dependents};
pub use remote::{Deed, Fetched, News, Notice, Remnant, Remote, Review, Unfinished, look};
pub use rows::{Cause, IdHabits, Refusal, Rows, Timestamps, Write, Written, rows_by_id};
pub use schema::{Freshness, Schema};
pub use staging::{StagedRequest, StagedResult, Staging, has_staged_requests};
pub use state_tables::{Entries, Entry, LAST_NAME, OwnTables, Put, Scrubbed, StateTable, Which};
pub use table_name::names_table;
pub use transactions::{Meter, Savepoint, Savepoints, Transactions, Usage, usage};

use crate::mapping::Table;
use crate::{Error, Result};
use std::path::Path;

pub trait Connector: Schema + Rows + Transactions + OwnTables + Entries + Send {
    fn id_habits(&self) -> IdHabits {
        IdHabits::SERVER
    }

    /// A private copy of the tables and the state tables, which can be synced without anything being changed here. It
    /// may be kept in `file`.
    fn copy_for_dry_run(&mut self, _tables: &[Table], _file: &Path) -> Result<Box<dyn Connector>> {
        Err(Error::Stop("its connector cannot make the copy that a dry run needs".into()))
    }

    fn change_log(&mut self) -> Option<&mut dyn ChangeLog> {
        None
    }

    fn installer(&mut self) -> Option<&mut dyn Installer> {
        None
    }

    fn timestamps(&mut self) -> Option<&mut dyn Timestamps> {
        None
    }

    fn staging(&mut self) -> Option<&mut dyn Staging> {
        None
    }

    fn savepoints(&mut self) -> Option<&mut dyn Savepoints> {
        None
    }

    fn locks(&mut self) -> Option<&mut dyn Locks> {
        None
    }

    fn meter(&mut self) -> Option<&mut dyn Meter> {
        None
    }

    fn cascades(&mut self) -> Option<&mut dyn Cascades> {
        None
    }

    fn catalogue(&mut self) -> Option<&mut dyn Catalogue> {
        None
    }

    fn links(&mut self) -> Option<&mut dyn Links> {
        None
    }

    fn remote(&mut self) -> Option<&mut dyn Remote> {
        None
    }
}
