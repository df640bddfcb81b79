//! Keeps a system's [`Inventory`] with its records, until [`crate::ingest::unwatched`] has compared the rows with it.

use crate::Result;
use crate::ingest::intake::Intake;
use crate::ingest::recall;
use crate::rules::record::Record;
use morhub_schemas::inventory::Inventory;

pub fn take_inventory(intake: &Intake, inventory: Inventory) -> Result<()> {
    let Inventory { system, hub, type_name, rows, kept_shadows } = inventory;
    if hub != intake.store.hub() {
        return Ok(());
    }
    kept_shadows.into_iter().try_for_each(|kept_shadow| recall::keep_shadow(intake, &system, kept_shadow))?;
    for (row, shown) in rows {
        let record = match intake.store.links().current(&system, &type_name, &row)? {
            Some(id) => Some(intake.store.records().get(id)?),
            None => match intake.store.links().former(&system, &type_name, &row)? {
                Some(id) => {
                    intake.store.records().survivor(id)?.filter(|former| former.left.contains(&system))
                }
                None => None,
            },
        };
        if let Some(mut record) = record.filter(Record::is_alive) {
            record.inventories.insert(system.clone(), shown);
            intake.store.records().put(record)?;
        }
    }
    Ok(())
}
