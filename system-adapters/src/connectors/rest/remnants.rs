//! The rows of an erased record that an API still shows, since its DELETE has only archived them.

use super::history::columns;
use super::http::unless_later;
use super::resource::{Resource, Shown};
use crate::Result;
use crate::connector::Remnant;
use crate::connectors::mirror::Local;
use crate::mapping::Table;
use morhub_schemas::{NativeId, RecordId, Value};
use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

/// The erased rows that an API keeps are together asked about no more often than once in this time.
const REMNANT_SPACING: Duration = Duration::from_secs(1);

/// The name of the fact that holds the IDs of an erased record's rows, until their GETs show nothing.
fn rows_fact(record: RecordId) -> String {
    format!("erased {record}")
}

/// Whether a row may still say something about a person. A flag or a count does not.
fn has_text(table: &Table, row: &Value) -> bool {
    columns(table, row).values().any(|value| match value {
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(keys) => !keys.is_empty(),
        _ => false,
    })
}

/// Notes the rows that an erased record has had.
pub fn note_rows(record: RecordId, rows: &[NativeId], local: &mut Local) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let mut all: BTreeSet<NativeId> = local.recall(&rows_fact(record))?.unwrap_or_default();
    all.extend(rows.iter().cloned());
    local.remember(&rows_fact(record), &all)
}

/// By erased record: when its rows were last asked for, and what was found.
#[derive(Default)]
pub struct Remnants(HashMap<RecordId, (Instant, Vec<Remnant>)>);

impl Remnants {
    /// See [`crate::connector::Remote::remnants`].
    pub fn find(&mut self, resource: &mut Resource, record: RecordId) -> Result<Option<Vec<Remnant>>> {
        let table = resource.table;
        let Some(rows) = resource.local.recall::<Vec<NativeId>>(&rows_fact(record))? else {
            return Ok(Some(Vec::new()));
        };
        let known = self.0.get(&record);
        let pause = REMNANT_SPACING * self.0.len().saturating_sub(1) as u32;
        let is_due = known.is_none_or(|(asked, _)| asked.elapsed() >= pause);
        // The answer so far stands while there is no time, or the last of many records would never get their turn.
        let so_far = known.map(|(_, remnants)| remnants.clone());
        if !is_due {
            return Ok(so_far);
        }
        let mut remnants = Vec::new();
        for id in rows {
            // The row's key has been used again.
            if resource.copy_of(&id)?.is_some() {
                continue;
            }
            if !resource.may_reread() {
                return Ok(so_far);
            }
            let finding = match unless_later(resource.get(&id))? {
                None => return Ok(so_far),
                Some(Shown::Row(reply)) if has_text(table, &reply.json) => {
                    format!(
                        "GET {}/KEY still shows values of it, as of a row that is only archived",
                        table.name
                    )
                }
                Some(Shown::Failed(cause)) => format!("nothing shows that it is gone, since {cause}"),
                Some(Shown::Row(_) | Shown::Gone) => continue,
            };
            remnants.push(Remnant { id, finding });
        }
        if remnants.is_empty() {
            self.0.remove(&record);
            resource.local.forget(&rows_fact(record))?;
        } else {
            self.0.insert(record, (Instant::now(), remnants.clone()));
            resource
                .local
                .remember(&rows_fact(record), &Vec::from_iter(remnants.iter().map(|remnant| &remnant.id)))?;
        }
        Ok(Some(remnants))
    }
}
