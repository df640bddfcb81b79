//! Takes a system's [`Inventory`] while its adapter stands still, before an uninstall drops the shadows. It only reads.

use crate::Result;
use crate::binding::bind_maps;
use crate::connector::{Connector, StateTable, Which, rows_by_id};
use crate::mapping::{Field, Row, Table};
use crate::state::{EntryBody, FieldShadow, Shadow, Standing, State};
use morhub_schemas::config::Config;
use morhub_schemas::inventory::{Inventory, Kept, KeptShadow, Shown, ShownRow};
use morhub_schemas::{Digest, NativeId, Sequence, Value, slot, to_json};

const PAGE: usize = 1000;

fn shown(field: &Field, known: &FieldShadow, row: &Row, value: &Value, acked: Sequence) -> Option<Shown> {
    if let Some(counter) = &known.counter {
        return Some(Shown::Amount(counter.shown.clone()?, counter.own_tally()));
    }
    let is_settled = known.seen == field.seen(row) && known.claimed_in <= acked && known.trouble.is_none();
    // The master knows a reference by the record that it means.
    is_settled.then(|| Shown::Hash(if field.target().is_some() { known.agreed } else { Digest::of(value) }))
}

fn shown_row(table: &Table, shadow: &Shadow, row: &Row, acked: Sequence) -> ShownRow {
    let mut all = ShownRow::new();
    for (field, value) in table.fields.iter().zip(table.read(row)).filter(|(field, _)| field.claims) {
        let Some(known) =
            shadow.fields.get(&field.property).filter(|known| known.mapping == field.fingerprint)
        else {
            continue;
        };
        if let Some(members) = &known.members {
            let absent =
                |key: &String| (slot::member(&field.property, key), Shown::Hash(Digest::of(&Value::Null)));
            all.extend(members.lacking.iter().map(absent));
        } else if let Some(shown) = shown(field, known, row, &value.unwrap_or_default(), acked) {
            all.insert(field.property.clone(), shown);
        }
    }
    all
}

/// The next shadows of a table. None are left once it returns none.
fn next_shadows(db: &mut dyn Connector, table: &Table, after: &NativeId) -> Result<Vec<(NativeId, Shadow)>> {
    let mut shadows = Vec::new();
    for entry in db.read_entries(StateTable::Shadows, Which::AfterName(&table.entry_name(after), PAGE))? {
        let Some(id) = table.id_in(&entry.name) else { break };
        shadows.push((id, Shadow::from_body(&entry.body)?));
    }
    Ok(shadows)
}

/// What these rows show. A table that only subscribes has nothing to compare.
fn shown_rows(
    db: &mut dyn Connector,
    table: &Table,
    shadows: &[(NativeId, Shadow)],
    acked: Sequence,
) -> Result<Vec<(NativeId, ShownRow)>> {
    if !table.map.mode.publishes() {
        return Ok(Vec::new());
    }
    let ids = Vec::from_iter(shadows.iter().map(|(id, _)| id.clone()));
    let rows = rows_by_id(db, table, &ids)?;
    let shown = |(id, shadow): &(NativeId, Shadow)| {
        Some((id.clone(), shown_row(table, shadow, rows.get(id)?, acked)))
    };
    Ok(shadows.iter().filter_map(shown).collect())
}

/// Hands each page to `deliver`.
pub fn take_inventory(
    db: &mut dyn Connector,
    config: &Config,
    system: &str,
    mut deliver: impl FnMut(Inventory) -> Result<()>,
) -> Result<()> {
    let Some(state) = State::find(db)?.filter(|state| state.system == system) else { return Ok(()) };
    let Some(hub) = state.hub else { return Ok(()) };
    for table in &bind_maps(db, config, system, Some(&state))?.tables {
        let mut after = NativeId::default();
        loop {
            let mut shadows = next_shadows(db, table, &after)?;
            let Some((last, _)) = shadows.last() else { break };
            after = last.clone();
            shadows.retain(|(_, shadow)| {
                !shadow.is_displaced() && matches!(shadow.standing(), Standing::Linked | Standing::Left)
            });
            let rows = shown_rows(db, table, &shadows, state.acked.number)?;
            let kept_shadows = shadows.into_iter().filter_map(|(id, shadow)| to_keep(&id, shadow)).collect();
            deliver(Inventory {
                system: system.to_owned(),
                hub,
                type_name: table.type_name.clone(),
                rows,
                kept_shadows,
            })?;
        }
    }
    Ok(())
}

/// A shadow without any value, and without the numbers of requests, which begin again at the next install.
fn to_keep(id: &NativeId, mut shadow: Shadow) -> Option<KeptShadow> {
    shadow.born = Sequence::default();
    shadow.first = Sequence::default();
    for known in shadow.fields.values_mut() {
        known.claimed_in = Sequence::default();
        known.trouble = None;
        known.exact = None;
        known.end_hold();
    }
    Some(KeptShadow { record: shadow.record?, id: id.clone(), kept: Kept::Shadow(to_json(&shadow)) })
}
