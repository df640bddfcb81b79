//! Finds the claims in one row, by comparing each field with its shadow.

use super::Mark;
use crate::connector::Row;
use crate::mapping::{Field, Table};
use crate::shadow::{FieldShadow, claim_time};
use crate::work::Work;
use morhub_schemas::{
    Dating, Digest, NativeId, Origin, Problem, ProblemKind, Request, Timestamp, Value, text_of,
};

/// More answers than this from applications' triggers to one edit are taken for a loop.
const MAX_HOPS: u8 = 10;

const LOOP: &str = "the applications' triggers keep answering each other in a loop, so this change was not passed on; \
                    mend a trigger, then edit the row";

/// What is known of a row as a whole while its fields are compared.
struct Sighting<'s> {
    table: &'s Table,
    row: &'s Row,
    mark: &'s Mark,
    /// The origin of what a row without a shadow holds; `None` if it has a shadow.
    birth: Option<Origin>,
    floor: Timestamp,
    now: Timestamp,
    looping: bool,
}

impl Sighting<'_> {
    /// Brings a field's shadow up to date, and returns the claim that it makes, if any. `meaning` is the
    /// digest of the canonical value.
    fn compare(
        &self,
        field: &Field,
        known: &mut FieldShadow,
        value: Result<Value, String>,
        meaning: Digest,
    ) -> Option<(Value, Dating)> {
        let seen = field.seen(self.row);
        let fresh = std::mem::replace(&mut known.mapping, field.fingerprint) != field.fingerprint;
        let differs = std::mem::replace(&mut known.seen, seen) != seen;
        if std::mem::take(&mut known.written) {
            known.trouble = None;
            return None;
        }
        if self.birth == Some(Origin::MadeUp)
            && (value.is_err() || value.as_ref().ok() == self.table.default_of(field).as_ref())
        {
            // A default claims nothing, but it is not NULL: setting or receiving NULL is a change.
            known.agreed = meaning;
            return None;
        }
        let logged =
            field.reads.iter().filter_map(|column| self.mark.columns.get(&self.table.columns[*column].name));
        let logged = logged.max().copied();
        // In a rewritten row, the same native ID may now mean another record.
        let repointed = self.mark.inserted.is_some() && known.points_at.is_some() && known.agreed != meaning;
        if !fresh && !differs && logged.is_none() && !repointed {
            return None;
        }
        let origin = match self.birth {
            Some(Origin::MadeUp) => Origin::MadeUp,
            _ if logged.is_some() => Origin::Edit,
            Some(origin) => origin,
            None if fresh => Origin::Baseline,
            None => Origin::Edit,
        };
        let over = if self.birth.is_some() { self.floor } else { known.time };
        let time = if origin == Origin::Edit {
            claim_time(logged.or(self.mark.inserted), over, self.now)
        } else {
            self.now
        };
        let troubled = known.trouble.take().is_some();
        let value = match value {
            Ok(_) if self.looping => Err((ProblemKind::Loop, LOOP.to_owned())),
            value => value.map_err(|cause| (ProblemKind::Unreadable, cause)),
        };
        let claim = match value {
            Err(trouble) => {
                known.trouble = Some(trouble);
                None
            }
            Ok(value) => {
                known.points_at =
                    field.kind.target().filter(|_| !value.is_null()).map(|_| NativeId(text_of(&value)));
                // The same value in another spelling, such as a reference that followed a changed key.
                let respelled = std::mem::replace(&mut known.agreed, meaning) == meaning
                    && (differs || fresh)
                    && !troubled;
                if respelled || (value.is_null() && fresh && logged.is_none()) {
                    return None;
                }
                Some((value, Dating { origin, time }))
            }
        };
        if origin == Origin::Edit {
            known.time = time;
        }
        claim
    }
}

impl Work<'_> {
    pub(super) fn capture_row(
        &mut self,
        table: &Table,
        id: &NativeId,
        row: &Row,
        values: Vec<Result<Value, String>>,
        mark: &Mark,
    ) {
        let name = table.note_name(id);
        let meanings = self.meanings(table, &values);
        let birth = match self.shadows.get(&name) {
            Some(shadow) => shadow.inserted.then_some(Origin::MadeUp),
            None if mark.inserted.is_none() && self.state.tables[&table.type_name].first => {
                Some(Origin::Baseline)
            }
            None => Some(Origin::Edit),
        };
        let looping = self.hops > MAX_HOPS && birth != Some(Origin::MadeUp);
        if looping && birth.is_some() {
            let problem = Problem {
                kind: ProblemKind::Loop,
                native_id: Some(id.clone()),
                property: None,
                message: LOOP.into(),
            };
            return self.report(table, id, vec![problem]);
        }
        let mut shadow = self.shadows.take(&name).unwrap_or_default();
        let problems = shadow.problems(id);
        shadow.fields.retain(|property, _| table.fields.iter().any(|field| field.property == *property));
        let keys = table.match_keys(&values);
        self.index_keys(table, id, &shadow.keys, &keys);
        if birth == Some(Origin::Edit) {
            self.outbox.guards.extend(keys.iter().map(|key| key.0.clone()));
        }
        (shadow.keys, shadow.inserted) = (keys, false);

        let sighting = Sighting { table, row, mark, birth, floor: self.state.floor, now: self.now, looping };
        let mut request = Request {
            hops: self.hops,
            record: birth.and(shadow.record),
            ..Request::about(&table.type_name, id)
        };
        for ((field, value), (meaning, stand_in)) in table.fields.iter().zip(values).zip(meanings) {
            let known = shadow.field(&field.property);
            if stand_in == Some(known.agreed) {
                known.agreed = meaning;
            }
            if let Some((value, dating)) = sighting.compare(field, known, value, meaning) {
                request.claim(&field.property, value, dating);
            }
        }
        if birth.is_some() || !request.changes.is_empty() {
            let sequence = self.send(&request);
            request.changes.keys().for_each(|property| shadow.field(property).pending = sequence);
            if birth.is_some() {
                (shadow.born, shadow.first) = (sequence, sequence);
            }
        }
        if shadow.problems(id) != problems {
            self.report(table, id, shadow.problems(id));
        }
        self.shadows.put(&name, shadow);
    }
}
