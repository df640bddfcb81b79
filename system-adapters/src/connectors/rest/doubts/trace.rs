//! What stays of a create in doubt once its record is erased, and the rule for recognising its row by that. Pure.

use super::comparison::{Comparison, Identity, is_offered_key, is_read, match_keys};
use super::doubt::Doubt;
use crate::connectors::mirror::document;
use crate::mapping::Table;
use morhub_schemas::{Digest, NativeId, RecordId, Timestamp, Value, text_of};
use morhub_xref::MatchKey;
use serde::{Deserialize, Serialize};

/// A row that appears later than this after the create may as well be from a person who has signed up again.
const LANDING_MILLIS: i64 = 3_600_000;

/// What a create has sent, as hashes alone.
#[derive(Serialize, Deserialize)]
pub struct Trace {
    pub type_name: String,
    sent: Timestamp,
    lead: Option<String>,
    /// By column.
    values: Vec<(String, String)>,
    keys: Vec<MatchKey>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Likeness {
    Sure,
    Unsure,
}

#[derive(Debug, Default)]
struct Evidence {
    marker: Identity,
    key: Identity,
    same: usize,
    different: usize,
    /// The reply to the create named the row.
    is_named: bool,
    is_soon: bool,
}

/// The API may have tidied a value.
fn hash(record: RecordId, value: &Value) -> String {
    Digest::wide(&(record, text_of(value).trim().to_lowercase()))
}

impl Evidence {
    fn likeness(&self) -> Option<Likeness> {
        let is_equal = self.same > 0 && self.different == 0;
        let is_near = self.key == Identity::Same || (self.is_named && self.same > self.different);
        let is_expected = self.is_named || self.is_soon;
        if self.marker == Identity::Same {
            Some(Likeness::Sure)
        } else if self.marker == Identity::Other || self.key == Identity::Other {
            None
        } else if is_equal && is_expected && self.key != Identity::Unsent {
            Some(Likeness::Sure)
        } else {
            (is_equal || (is_near && is_expected)).then_some(Likeness::Unsure)
        }
    }
}

impl Trace {
    pub fn of(table: &Table, record: RecordId, doubt: &Doubt) -> Self {
        let is_marker = |column| table.map.endpoint.record.as_ref() == Some(column);
        let telling = doubt.values.iter().filter(|(column, sent)| {
            !sent.is_null()
                && sent.as_str() != Some("")
                && is_read(table, column)
                && !is_marker(column)
                && !is_offered_key(table, column)
        });
        Self {
            type_name: doubt.type_name.clone(),
            sent: doubt.sent,
            lead: doubt.lead.as_ref().map(|lead| hash(record, &lead.id.0.as_str().into())),
            values: telling.map(|(column, sent)| (column.clone(), hash(record, sent))).collect(),
            keys: match_keys(table, &document::with_values(Value::Null, &doubt.values)),
        }
    }

    /// How like the create of `record` a new row is, if at all.
    pub fn likeness(
        &self,
        table: &Table,
        record: RecordId,
        id: &NativeId,
        row: &Value,
        now: Timestamp,
    ) -> Option<Likeness> {
        let marker = Vec::from_iter(table.map.endpoint.record.clone().map(|column| (column, record.into())));
        let mut evidence = Evidence {
            marker: Comparison::of(table, &marker, row).marker,
            key: Identity::of_keys(&self.keys, &match_keys(table, row)),
            is_named: self.lead == Some(hash(record, &id.0.as_str().into())),
            is_soon: !now.is_due(self.sent, LANDING_MILLIS),
            ..Evidence::default()
        };
        for (column, sent) in &self.values {
            if document::pick(row, column).is_some_and(|found| hash(record, found) == *sent) {
                evidence.same += 1;
            } else {
                evidence.different += 1;
            }
        }
        evidence.likeness()
    }
}

#[cfg(test)]
mod tests {
    use super::Identity::{Other, Same, Unknown};
    use super::Likeness::{Sure, Unsure};
    use super::*;

    #[test]
    fn a_row_is_surely_the_erased_one_only_if_it_is_marked_or_equal_and_expected() {
        for (marker, key, same, different, expected) in [
            (Same, Other, 0, 3, [Some(Sure); 3]),
            (Other, Same, 3, 0, [None; 3]),
            (Unknown, Unknown, 2, 0, [Some(Sure), Some(Sure), Some(Unsure)]),
            (Unknown, Same, 1, 2, [Some(Unsure), Some(Unsure), None]),
            (Unknown, Unknown, 2, 1, [Some(Unsure), None, None]),
            (Unknown, Unknown, 1, 1, [None; 3]),
            (Unknown, Other, 5, 1, [None; 3]),
        ] {
            let found = [(true, false), (false, true), (false, false)].map(|(is_named, is_soon)| {
                Evidence { marker, key, same, different, is_named, is_soon }.likeness()
            });
            assert_eq!(found, expected);
        }
    }
}
