//! Creates in doubt: those that may have happened, and whose rows no read has shown yet. Each is a fact in the
//! adapter's file, and is not sent again while that is there.

pub mod comparison;
pub mod doubt;
pub mod erased;
pub mod newcomers;
pub mod recognition;
mod trace;

use crate::Result;
use crate::connectors::mirror::Local;
use crate::connectors::rest::report::Report;
use crate::mapping::Table;
use doubt::Doubt;
use morhub_schemas::{RecordId, Timestamp};

/// With the record's ID, the name of the fact that holds a [`Doubt`].
const FACT: &str = "doubt ";

pub fn of_record(record: RecordId, local: &mut Local) -> Result<Option<Doubt>> {
    local.recall(&format!("{FACT}{record}"))
}

pub fn all(local: &mut Local) -> Result<Vec<(RecordId, Doubt)>> {
    let mut doubts = Vec::new();
    for (record, doubt) in local.recall_all(FACT)? {
        if let Ok(record) = record.parse() {
            doubts.push((record, doubt));
        }
    }
    Ok(doubts)
}

fn of_table(table: &Table, local: &mut Local) -> Result<Vec<(RecordId, Doubt)>> {
    let mut doubts = all(local)?;
    doubts.retain(|(_, doubt)| doubt.type_name == table.type_name);
    Ok(doubts)
}

/// Stores a new doubt, and has the next review look for its row.
pub fn open(record: RecordId, doubt: Doubt, local: &mut Local, report: &mut Report) -> Result<()> {
    let now = Timestamp::now();
    report.plan_review(now);
    store(record, &Doubt { sent: now, due: now, ..doubt }, local)
}

pub fn store(record: RecordId, doubt: &Doubt, local: &mut Local) -> Result<()> {
    local.remember(&format!("{FACT}{record}"), doubt)
}

pub fn forget(record: RecordId, local: &mut Local) -> Result<()> {
    local.forget(&format!("{FACT}{record}"))
}
