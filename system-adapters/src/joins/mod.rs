//! Reads and writes records that are spread over several tables, through a connector that knows only single tables.
//! Each step takes one table and a batch of records.

mod gather;
mod locking;
mod read;
mod trace;
mod write;

pub use gather::{Extent, Gathered, joined_rows};
pub use locking::{LockedRows, lock_rows};
pub use read::{rows, whole_rows, wholes};
pub use trace::Trace;
pub use write::{on_main, write};

use crate::connector::{Connector, Links};

fn links(db: &mut dyn Connector) -> &mut dyn Links {
    db.links().expect("the configuration allows joins only in a database")
}
