//! How like a shadow a row is, where no log entry says that they belong together. Pure.

use crate::connector::Row;
use crate::mapping::{Field, Table};
use crate::native::Native;
use crate::shadow::Shadow;
use morhub_schemas::Value;

/// An edit of every field is ordinary where there are fewer than this.
const TELLING_FIELDS: usize = 3;

#[derive(Default, PartialEq)]
enum Keys {
    Equal,
    Different,
    /// The row or its shadow has no match key.
    #[default]
    Unknown,
}

/// The counts are of the fields that are not part of differing match keys. One that is NULL in both tells nothing.
#[derive(Default)]
pub struct Likeness {
    keys: Keys,
    equal: usize,
    /// Equal too, but flags and defaults, which any two rows may have in common.
    commonplace: usize,
    different: usize,
    /// Those of the different ones that had a value, and are not flags or the row's timestamp.
    contradicting: usize,
    /// The different ones outside every match key.
    distance: usize,
}

fn is_in_match_key(table: &Table, field: &Field) -> bool {
    table.declared.matches.iter().flatten().any(|name| *name == field.property)
}

impl Likeness {
    pub fn of(table: &Table, shadow: &Shadow, row: &Row, values: &[Result<Value, String>]) -> Self {
        let row_keys = table.match_keys(values);
        let keys = if row_keys.iter().any(|key| shadow.keys.contains(key)) {
            Keys::Equal
        } else if row_keys.is_empty() || shadow.keys.is_empty() {
            Keys::Unknown
        } else {
            Keys::Different
        };
        let mut likeness = Self { keys, ..Self::default() };
        for (field, value) in table.fields.iter().zip(values) {
            let is_key = is_in_match_key(table, field);
            let known = shadow.fields.get(&field.property).filter(|known| known.mapping == field.fingerprint);
            let Some(known) = known else { continue };
            let is_flag = matches!(value, Ok(Value::Bool(_)));
            if table.is_id(field) || (is_key && likeness.keys == Keys::Different) {
                continue;
            } else if known.seen != field.seen(row) {
                let is_stamp = table.modified.is_some_and(|at| field.reads == [at]);
                likeness.different += 1;
                likeness.distance += usize::from(!is_key);
                likeness.contradicting += usize::from(!is_flag && !is_stamp && !known.is_blank());
            } else if field.reads.iter().all(|at| row[*at] == Native::Null) {
                continue;
            } else if is_flag || value.as_ref().ok() == table.default_of(field).as_ref() {
                likeness.commonplace += 1;
            } else {
                likeness.equal += 1;
            }
        }
        likeness
    }

    /// Whether a row that was deleted and inserted again is still the same thing.
    pub fn is_same(&self) -> bool {
        self.keys == Keys::Equal || (self.keys == Keys::Unknown && self.different == 0)
    }

    pub fn has_same_key(&self) -> bool {
        self.keys == Keys::Equal
    }

    pub fn has_other_key(&self) -> bool {
        self.keys == Keys::Different
    }

    /// Of two shadows, a row is more like the one from which this is smaller.
    pub fn distance(&self) -> usize {
        self.distance
    }

    /// Whether more has changed than comes with a new match key. Strangers often share a city or a status.
    pub fn is_much_changed(&self) -> bool {
        let weight = if self.contradicting >= 2 { 2 * self.contradicting } else { self.contradicting };
        self.different > self.equal + self.commonplace || (weight > 0 && weight >= self.equal)
    }

    pub fn has_other_fields(&self) -> bool {
        self.different > 0
    }

    pub fn has_several_other_fields(&self) -> bool {
        self.different >= 2
    }

    pub fn shares_nothing(&self) -> bool {
        !self.is_same() && self.equal == 0 && (self.commonplace == 0 || self.contradicting >= 2)
    }

    /// Whether it has so many fields that an edit of them all is unusual.
    pub fn is_telling(&self) -> bool {
        self.equal + self.different + usize::from(self.has_other_key()) >= TELLING_FIELDS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_match_key_may_come_with_one_more_change_where_more_stays() {
        for (equal, commonplace, different, contradicting, is_much) in [
            (3, 0, 0, 0, false),
            (0, 0, 0, 0, false),
            (2, 0, 1, 1, false),
            (1, 0, 1, 0, false),
            (5, 0, 2, 2, false),
            (1, 0, 1, 1, true),
            (0, 4, 1, 1, true),
            (4, 0, 2, 2, true),
            (1, 0, 2, 0, true),
        ] {
            let likeness = Likeness { equal, commonplace, different, contradicting, ..Likeness::default() };
            assert_eq!(
                likeness.is_much_changed(),
                is_much,
                "{equal} {commonplace} {different} {contradicting}"
            );
        }
    }
}
