//! Taking up the writes of a transaction that did not commit.

use super::intents::{Intent, Intents};
use crate::Result;
use crate::connector::Deed;
use crate::connectors::mirror::Local;
use crate::connectors::rest::doubts::{self, doubt::Doubt};
use crate::connectors::rest::history::lag::{Deleting, Precondition, Stage};
use crate::connectors::rest::history::{self, Update, rereads};
use crate::connectors::rest::report::Report;
use crate::mapping::Table;

pub fn recover(
    intents: &mut Intents,
    tables: &[Table],
    local: &mut Local,
    report: &mut Report,
) -> Result<()> {
    intents.adopt_orphans(local, |intent, local| {
        match tables.iter().find(|table| table.type_name == intent.type_name) {
            Some(table) => recover_write(table, intent, local, report),
            None => Ok(()),
        }
    })
}

/// A write with an outcome goes into the copy. Reads will show what came of any other.
fn recover_write(table: &Table, intent: Intent, local: &mut Local, report: &mut Report) -> Result<()> {
    let columns = intent.columns();
    let Intent { type_name, deed, id, values, outcome, lead, .. } = intent;
    let Some(id) = &id else {
        if let Deed::Insert(record) = deed {
            doubts::open(record, Doubt { type_name, values, lead, ..Doubt::default() }, local, report)?;
        }
        return Ok(());
    };
    let Some(row) = &outcome else {
        history::note_write(table, id, local, |recent, now| match deed {
            Deed::Delete(_) => recent.deleting = Some(Deleting { sent: now, stage: Stage::Unanswered }),
            _ => recent.note_unanswered_update(&values, now),
        })?;
        return rereads::restart(table, id, local, report);
    };
    match deed {
        Deed::Insert(_) => history::note_created(table, id, row, local)?,
        Deed::Update => {
            let update = Update { row, columns: &columns, precondition: Precondition::None };
            history::note_updated(table, id, update, local, report)?;
        }
        Deed::Delete(_) => history::note_deleted(table, id, local)?,
    }
    report.add_write(table, id, deed, columns);
    Ok(())
}
