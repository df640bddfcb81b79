//! Finds the record for a row that a scan has found and that has no match key. One that is just what was deleted or
//! erased under its ID has come back with an old dump, and must not bring its record back by itself.

use crate::Result;
use crate::intake::{Claims, Intake, Open};
use crate::record::Record;
use morhub_schemas::config::{Map, Source};
use morhub_schemas::{Digest, Origin, Request, Value};

/// A hash of all the values that a map reads from a row.
pub fn row_hash<'a>(map: &Map, value_of: impl Fn(&str) -> &'a Value) -> String {
    let mut values = Vec::new();
    for (name, field) in &map.fields {
        let is_read = !matches!(field.source, Source::Computed { read: None, .. });
        if is_read && field.mode.publishes() && !value_of(name).is_null() {
            values.push((name, value_of(name)));
        }
    }
    values.sort_by_key(|(name, _)| *name);
    Digest::wide(&("row", values))
}

impl Intake<'_> {
    pub fn identify_found(&mut self, system: &str, request: &Request, claims: &mut Claims) -> Result<Open> {
        let Some(deleted) = self.deleted_twin(system, request, claims)? else {
            self.note_found(system, &request.type_name)?;
            return self.identify(system, request, claims);
        };
        for claim in claims.values_mut() {
            claim.origin = claim.origin.min(Origin::Baseline);
        }
        Ok(self.opened(deleted))
    }

    fn deleted_twin(&self, system: &str, request: &Request, claims: &Claims) -> Result<Option<Record>> {
        let map = self.config.systems.get(system).and_then(|system| system.maps.get(&request.type_name));
        let (Some(map), Some(row)) = (map, &request.native_id) else { return Ok(None) };
        let Some(id) = self.store.formerly_linked(system, &request.type_name, row)? else { return Ok(None) };
        let Some(former) = self.store.survivor(id)? else { return Ok(None) };
        if former.is_alive() || !former.links.rows_in(system).is_empty() {
            return Ok(None);
        }
        let found = row_hash(map, |name| claims.get(name).map_or(&Value::Null, |claim| &claim.value));
        let is_equal = match &former.erased {
            Some(hashes) => hashes.contains(&found),
            None => row_hash(map, |name| former.value(name)) == found,
        };
        Ok(is_equal.then_some(former))
    }
}
