//! The rows that a system had when it was uninstalled, and lacks when it is installed again.

use crate::rules::record::Record;
use morhub_schemas::NativeId;
use morhub_xref::Part;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Absence {
    pub rows: Vec<NativeId>,
    /// The system's first scan has ended without finding any of them, which is a problem.
    pub is_missed: bool,
}

/// Gives `record` the absent rows of `merged`, which is merged into it as `part`.
pub fn adopt_absences(record: &mut Record, merged: &Record, part: &mut Part) {
    for (system, absence) in &merged.absences {
        if !absence.is_missed {
            absence.rows.iter().for_each(|row| part.awaited.open(system, row));
        } else if merged.absence_in(system).is_none() || !record.links.rows_in(system).is_empty() {
            continue;
        }
        let own = record.absences.entry(system.clone()).or_default();
        own.rows.extend(absence.rows.iter().cloned());
        own.is_missed |= absence.is_missed;
    }
}

/// Hands an absent row from `record` to the `part` that is split out of it. Tells whether `record` had that row.
pub fn pass_absence(record: &mut Record, system: &str, row: &NativeId, part: &mut Record) -> bool {
    let Some(own) = record.absences.get_mut(system).filter(|own| own.rows.contains(row)) else {
        return false;
    };
    own.rows.retain(|other| other != row);
    let passed = part.absences.entry(system.to_owned()).or_default();
    passed.rows.push(row.clone());
    passed.is_missed = own.is_missed;
    record.absences.retain(|_, absence| !absence.rows.is_empty());
    true
}
