//! Rows that are outside their map's `where` when their system is installed again. Its adapter has no shadows of them.

use crate::Result;
use crate::intake::Intake;
use crate::record::Record;
use crate::store::Flag;
use morhub_schemas::{NativeId, Origin, Request};

impl Intake<'_> {
    /// The record that a row without a link has had.
    pub fn former_record(&self, system: &str, type_name: &str, row: &NativeId) -> Result<Option<Record>> {
        match self.store.formerly_linked(system, type_name, row)? {
            Some(id) => self.store.survivor(id),
            None => Ok(None),
        }
    }

    /// A first scan has found a row outside `where`. If it was inside at the uninstall, it has left, and has not gone.
    pub fn note_left(&mut self, system: &str, type_name: &str, row: &NativeId) -> Result<()> {
        if self.store.left_at(system)?.is_none() {
            return Ok(());
        }
        let Some(former) = self.former_record(system, type_name, row)? else { return Ok(()) };
        self.store.put_flag(system, Flag::HasRowOutside, true)?;
        if !former.absence_in(system).is_some_and(|absence| absence.rows.contains(row)) {
            return Ok(());
        }
        let mut open = self.opened(former);
        open.record.absences.remove(system);
        open.record.left.push(system.to_owned());
        self.put(open)
    }

    /// Has a row that may have come back inside `where` judged like one that the first scan found.
    pub fn take_for_found(&self, system: &str, request: &mut Request) -> Result<()> {
        let Some(row) = &request.native_id else { return Ok(()) };
        let is_away = |former: Record| !former.is_alive() || former.left.iter().any(|left| left == system);
        if self.former_record(system, &request.type_name, row)?.is_some_and(is_away) {
            request.found = true;
            request.origin = request.origin.min(Origin::Baseline);
            request.origins.clear();
        }
        Ok(())
    }
}
