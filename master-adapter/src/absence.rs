//! The rows that a system had when it was uninstalled, and lacks when it is installed again. Nothing saw them go, so
//! a person says whether their records are deleted, or they are put back.

use crate::Result;
use crate::claim::Claim;
use crate::intake::{Claims, Intake};
use crate::record::Record;
use crate::store::Flag;
use morhub_schemas::{DELETED, Origin, RecordId, Value};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Absence {
    /// The system's first scan may yet find the row.
    Awaited,
    /// It has not, which is a problem.
    Missed,
}

impl Record {
    pub fn absence_in(&self, system: &str) -> Option<Absence> {
        let absence = *self.absences.get(system)?;
        self.links.rows_in(system).is_empty().then_some(absence)
    }
}

impl Intake<'_> {
    /// Lists the rows that the first scans of a system that is installed again have not found. If they have found none
    /// of its former rows, it is a new database, and gets all of them.
    pub fn judge_absences(&mut self, system: &str) -> Result<()> {
        let mut has_former_rows = false;
        for type_name in self.config.types.keys() {
            self.store.each_record(type_name, |record| -> Result<()> {
                has_former_rows |=
                    record.absences.contains_key(system) && record.absence_in(system).is_none();
                Ok(())
            })?;
        }
        for type_name in self.config.types.keys() {
            let map = self.config.systems[system].maps.get(type_name);
            let may_delete = has_former_rows && map.is_some_and(|map| map.mode.publishes());
            self.store.each_record(type_name, |record| -> Result<()> {
                let is_absent = record.absence_in(system).is_some();
                let is_left_out = !has_former_rows && record.left.iter().any(|left| left == system);
                if !record.absences.contains_key(system) && !is_left_out {
                    return Ok(());
                }
                let mut open = self.opened(record);
                if is_absent && may_delete {
                    open.record.absences.insert(system.to_owned(), Absence::Missed);
                    self.put(open)
                } else if is_absent || is_left_out {
                    open.record.forget(system);
                    self.revise(system, open, Claims::new())
                } else {
                    open.record.absences.remove(system);
                    self.put(open)
                }
            })?;
        }
        self.store.put_flag(system, Flag::HasAbsences, false)
    }

    /// Passes the row's delete on, or else lets the system have a row again.
    pub fn decide_absence(&mut self, system: &str, id: RecordId, is_deleted: bool) -> Result<()> {
        let mut open = self.open(id)?;
        open.record.absences.remove(system);
        let mut claims = Claims::new();
        if is_deleted {
            let time = self.world.now().max(open.record.edited.plus(1));
            claims.insert(DELETED.to_owned(), Claim::new(system, Value::Bool(true), time, Origin::Edit));
        }
        self.revise(system, open, claims)
    }
}
