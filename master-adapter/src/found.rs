//! Finds the record for a row that a first scan has found. Its ID may have had a link before: the system was
//! uninstalled meanwhile, or the row has come back with an old dump and must not bring its record back by itself.

use crate::Result;
use crate::claim::Rules;
use crate::intake::{Claims, Intake, Open};
use crate::record::Record;
use crate::sides::keys_made_by;
use crate::store::Subject;
use crate::withdrawal::standing;
use morhub_schemas::config::{Map, Source};
use morhub_schemas::{Digest, NativeId, Origin, Problem, ProblemKind, RecordId, Request, Value};
use morhub_xref::{Resemblance, Verdict, match_keys};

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
        let Some((former, row)) = self.former_record(system, request)?.zip(request.native_id.as_ref()) else {
            return self.identify_afresh(system, request, claims);
        };
        let resemblance = self.resemblance(&former, claims)?;
        // An adapter names the record of a new row itself where that has no match key.
        let is_keyless = request.record.is_some();
        let verdict = if is_keyless && self.is_deleted_twin(system, &former, claims) {
            Verdict::Same
        } else if former.erased.is_some() {
            Verdict::Stranger
        } else if !former.links.rows_in(system).is_empty() {
            // Only rows that were merged share a record, and those show the same values.
            let was_merged = !former.parts.is_empty();
            if was_merged && resemblance.verdict() == Verdict::Same {
                Verdict::Same
            } else {
                Verdict::Stranger
            }
        } else {
            resemblance.verdict()
        };
        // The table may have been filled again in another order, so another record's key counts for more than values.
        let is_outmatched = !resemblance.shares_key && !self.candidates(system, request, claims)?.is_empty();
        if verdict == Verdict::Same && !is_outmatched {
            return self.relink(former, system, row, claims);
        }
        let open = self.identify_afresh(system, request, claims)?;
        // Equal rows without a match key get one question for their whole load.
        let is_left_to_load = is_keyless && resemblance.different == 0;
        if verdict == Verdict::Perhaps && !is_outmatched && !is_left_to_load {
            self.doubt_row(system, row, &former, open.record.id)?;
        }
        Ok(open)
    }

    fn identify_afresh(&mut self, system: &str, request: &Request, claims: &Claims) -> Result<Open> {
        if request.record.is_some() {
            self.note_found(system, &request.type_name)?;
        }
        self.identify(system, request, claims)
    }

    fn former_record(&self, system: &str, request: &Request) -> Result<Option<Record>> {
        let Some(row) = &request.native_id else { return Ok(None) };
        match self.store.formerly_linked(system, &request.type_name, row)? {
            Some(id) => self.store.survivor(id),
            None => Ok(None),
        }
    }

    /// Whether a row is just what was deleted or erased under its ID.
    fn is_deleted_twin(&self, system: &str, former: &Record, claims: &Claims) -> bool {
        let map = self.config.systems.get(system).and_then(|system| system.maps.get(&former.type_name));
        let Some(map) = map else { return false };
        if former.is_alive() || !former.links.rows_in(system).is_empty() {
            return false;
        }
        let found = row_hash(map, |name| claims.get(name).map_or(&Value::Null, |claim| &claim.value));
        match &former.erased {
            Some(hashes) => hashes.contains(&found),
            None => row_hash(map, |name| former.value(name)) == found,
        }
    }

    /// The record's whole history counts, since the row has missed the edits that were made while it had no link.
    fn resemblance(&self, former: &Record, claims: &Claims) -> Result<Resemblance> {
        let rules = Rules::of(self.config, &former.type_name);
        let entries = self.store.entries(former)?;
        let past = standing(&entries);
        let mut had = keys_made_by(&former.type_name, rules, &past);
        had.extend(former.match_keys(rules));
        let keys =
            match_keys(&former.type_name, rules.declared, |name| claims.get(name).map(|claim| &claim.value));
        let mut resemblance =
            Resemblance { shares_key: keys.iter().any(|key| had.contains(key)), ..Resemblance::default() };
        for (name, claim) in claims {
            let is_in_key =
                !keys.is_empty() && rules.declared.matches.iter().flatten().any(|part| part == name);
            let is_blank = claim.value.as_str().map_or(claim.value.is_null(), |text| text.trim().is_empty());
            if is_in_key || is_blank || rules.declared.is_sum(name) {
                continue;
            }
            if past.iter().any(|(_, other, old)| *other == name && old.value == claim.value) {
                resemblance.equal += 1;
            } else {
                resemblance.different += 1;
            }
        }
        Ok(resemblance)
    }

    fn relink(&self, mut former: Record, system: &str, row: &NativeId, claims: &mut Claims) -> Result<Open> {
        // A merged row shows the other side's values too, which must not become its own.
        if !former.parts.is_empty() {
            self.drop_claims_of(&former, claims)?;
        }
        for part in &mut former.parts {
            part.regain(system, row);
        }
        if !former.is_alive() {
            for claim in claims.values_mut() {
                claim.origin = claim.origin.min(Origin::Baseline);
            }
        }
        Ok(self.opened(former))
    }

    fn doubt_row(&self, system: &str, row: &NativeId, former: &Record, own: RecordId) -> Result<()> {
        let remedy = if former.is_alive() {
            "`merge` the two if they are the same"
        } else {
            "that one is deleted, so delete the row if they are the same"
        };
        let message = format!(
            "the row has the ID and some of the values of the one that {} had here, but no match key of it, so it \
             became a record of its own; {remedy}, or discard this problem",
            former.id
        );
        let problem =
            Problem { kind: ProblemKind::Duplicate, native_id: Some(row.clone()), property: None, message };
        self.store.set_problems(system, &former.type_name, Subject::Matching(own), &[problem])
    }
}
