//! A row that has left its map's `where` has no link, and only its shadow knows its record. No first scan finds such a
//! row, so the master keeps the shadows while the system is uninstalled.

use crate::Result;
use crate::mapping::{Field, Row, RowValues, Table};
use crate::state::{Shadow, Standing};
use crate::transaction::{Transaction, rows};
use morhub_schemas::inventory::{Kept, KeptShadow};
use morhub_schemas::{Control, Request};
use morhub_xref::MatchKey;

/// Whether `where` names one of a field's columns, so that the field changes as its row leaves.
fn is_in_filter(table: &Table, field: &Field) -> bool {
    let filter = table.map.filter.as_deref().unwrap_or_default();
    let mut words = filter.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    words.any(|word| field.reads.iter().any(|at| table.columns[*at].name.eq_ignore_ascii_case(word)))
}

/// Whether a row has its shadow's match key, or has no other and at least half of its values.
fn is_recognised(table: &Table, shadow: &Shadow, row: &Row) -> bool {
    let keys = RowValues::new(table, row).match_keys();
    if !keys.is_empty() && !shadow.keys.is_empty() {
        return shadow.shares_key(&keys);
    }
    let mut same = 0;
    let mut different = 0;
    for field in table.fields.iter().filter(|field| !is_in_filter(table, field) && !table.is_id(field)) {
        match shadow.fields.get(&field.property) {
            Some(known) if known.last_seen() != field.seen(row) => different += 1,
            Some(known) if !known.is_blank() => same += 1,
            _ => {}
        }
    }
    same > 0 && same >= different
}

/// Gives those of these rows that are outside `where` their shadows again. The first scan finds the others.
pub fn recall(tx: &mut Transaction, table: &Table, kept_shadows: &[KeptShadow]) -> Result<()> {
    let ids = Vec::from_iter(kept_shadows.iter().map(|kept| kept.id.clone()));
    tx.shadows.load(tx.db, ids.iter().map(|id| table.entry_name(id)))?;
    let rows = rows::read(tx, table, &ids)?;
    for KeptShadow { id, record, kept } in kept_shadows {
        let Some(row) = rows.get(id).filter(|row| !table.includes(row)) else { continue };
        let mut shadow = match kept {
            Kept::Shadow(text) => serde_json::from_str(text)?,
            Kept::Keys(keys) => {
                let mut shadow = Shadow::new(Some(*record), Standing::Linked);
                shadow.keys = keys.iter().cloned().map(MatchKey).collect();
                shadow
            }
        };
        if is_recognised(table, &shadow, row) {
            let request = Request { record: shadow.record, ..Request::about(&table.type_name, id) };
            tx.send(&request.with(Control::Leave));
        } else if shadow.standing() != Standing::Left {
            continue;
        }
        shadow.note_left_unwatched();
        let (known, derived) = tx.take_shadow(table, id);
        tx.store_shadow(table, id, derived, known.or(Some(shadow)));
    }
    Ok(())
}
