//! Looks up what it takes to judge many blankings or new match keys, which their number alone does not tell.

use super::evidence;
use crate::Result;
use crate::connector::{StateTable, Which};
use crate::mapping::Table;
use crate::state::{EntryBody, Loss, Shadow};
use crate::transaction::Transaction;
use morhub_schemas::NativeId;
use morhub_schemas::config::Brake;

/// How many shadows or entries are read at a time.
const PAGE: usize = 1000;

pub(super) fn measure_holds(tx: &mut Transaction) -> Result<()> {
    for table in tx.tables {
        let Some(brake) = table.map.brake else { continue };
        let mut unmeasured = Vec::new();
        for hold in tx.state.tables[&table.type_name].holds.values() {
            let is_settled =
                !hold.is_counting() || hold.evidence.filled.is_some() || hold.evidence.swapped.is_some();
            if !is_settled && hold.made_together() > brake.rows && !hold.is_incomplete(&tx.state.soft.scans) {
                unmeasured.push((hold.loss.clone(), hold.made_together()));
            }
        }
        for (loss, together) in unmeasured {
            if let Some(property) = loss.property() {
                let filled = count_filled(tx, table, property, brake, together)?;
                tx.state.hold(table, &loss).evidence.filled = Some(filled);
            } else if loss == Loss::MatchKey {
                let swapped = count_swapped(tx, table)?;
                tx.state.hold(table, &loss).evidence.swapped = Some(swapped);
            }
        }
    }
    Ok(())
}

/// How many rows had a value for a property. It stops once `blanked` is too small a share of those to be held.
fn count_filled(
    tx: &mut Transaction,
    table: &Table,
    property: &str,
    brake: Brake,
    blanked: i64,
) -> Result<i64> {
    tx.shadows.flush(tx.db)?;
    let mut filled = 0;
    let mut after = table.entry_name(&NativeId::default());
    while blanked as f64 > brake.share * filled as f64 {
        let mut stored = tx.db.read_entries(StateTable::Shadows, Which::AfterName(&after, PAGE))?;
        stored.retain(|entry| table.id_in(&entry.name).is_some());
        for entry in &stored {
            let shadow = Shadow::from_body(&entry.body)?;
            let has_value = shadow.fields.get(property).is_some_and(|known| !known.is_blank());
            filled += i64::from(has_value && shadow.standing().has_link());
        }
        match stored.pop() {
            Some(last) => after = last.name,
            None => break,
        }
    }
    Ok(filled)
}

/// How many of the rows with a new match key have handed their old one to another row.
fn count_swapped(tx: &mut Transaction, table: &Table) -> Result<i64> {
    let mut swapped = 0;
    let mut after = None;
    loop {
        let entries = evidence::held_entries(tx, table, &Loss::MatchKey, after.as_deref(), PAGE)?;
        let Some((last, _)) = entries.last() else { return Ok(swapped) };
        after = Some(last.clone());
        let names = Vec::from_iter(entries.iter().map(|(_, held)| table.entry_name(&held.row)));
        tx.shadows.load(tx.db, names.iter().cloned())?;
        let shadows = names.iter().filter_map(|name| tx.shadows.get(name));
        let former_keys = Vec::from_iter(shadows.map(|shadow| shadow.former_keys.clone()));
        let taken = tx.rows_matching(table, former_keys.iter().flatten())?;
        let is_swapped =
            |keys: &&Vec<_>| keys.iter().all(|key: &morhub_xref::MatchKey| taken.contains_key(&key.0));
        swapped += former_keys.iter().filter(is_swapped).count() as i64;
    }
}
