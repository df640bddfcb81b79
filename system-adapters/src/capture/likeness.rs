//! How like its shadow a row is, where nothing but an equal ID says that they belong together. Pure.

use crate::connector::Row;
use crate::mapping::Table;
use crate::native::Native;
use crate::shadow::Shadow;
use morhub_schemas::Value;

/// An edit of every field is ordinary where there are fewer than this.
const TELLING_FIELDS: usize = 3;

#[derive(PartialEq)]
enum Keys {
    Equal,
    Different,
    /// The row or its shadow has no match key.
    Unknown,
}

pub struct Likeness {
    keys: Keys,
    /// Of the fields that are not part of differing match keys. One that is NULL in both tells nothing.
    equal: usize,
    different: usize,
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
        let (mut equal, mut different) = (0, 0);
        for field in &table.fields {
            let is_in_match_key = table.declared.matches.iter().flatten().any(|name| *name == field.property);
            let is_id = field.reads.iter().all(|at| *at < table.key_len);
            let known = shadow.fields.get(&field.property).filter(|known| known.mapping == field.fingerprint);
            let Some(known) = known else { continue };
            if is_id || (is_in_match_key && keys == Keys::Different) {
                continue;
            } else if known.seen != field.seen(row) {
                different += 1;
            } else if field.reads.iter().any(|at| row[*at] != Native::Null) {
                equal += 1;
            }
        }
        Self { keys, equal, different }
    }

    /// Whether a row that was deleted and inserted again is still the same thing.
    pub fn is_same(&self) -> bool {
        self.keys == Keys::Equal || (self.keys == Keys::Unknown && self.different == 0)
    }

    pub fn has_other_key(&self) -> bool {
        self.keys == Keys::Different
    }

    pub fn is_mostly_different(&self) -> bool {
        self.different > self.equal
    }

    pub fn has_other_fields(&self) -> bool {
        self.different > 0
    }

    pub fn shares_nothing(&self) -> bool {
        !self.is_same() && self.equal == 0
    }

    /// Whether it has so many fields that an edit of them all is unusual.
    pub fn is_telling(&self) -> bool {
        self.equal + self.different >= TELLING_FIELDS
    }
}
