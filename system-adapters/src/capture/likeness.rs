//! How like a shadow a row is, where no log entry says that they belong together. Pure.

use super::compare::Readings;
use crate::mapping::{Field, Native, Row, RowValues, Table};
use crate::state::{FieldShadow, Shadow};
use morhub_schemas::{Digest, Kind};

/// An edit of every field is ordinary where there are fewer than this.
const TELLING_FIELDS: usize = 3;
/// What this share of a table's rows have in common does not tell which of them a row is.
const COMMON: f64 = 0.1;

#[derive(PartialEq)]
enum Keys {
    Equal,
    Different,
    /// The row or its shadow has no match key.
    Unknown,
}

/// The fields are all but the first one in which match keys differ. One that is NULL in both tells nothing.
pub struct Likeness<'t> {
    keys: Keys,
    equal: Vec<Content<'t>>,
    different: usize,
    /// Those of the different ones that are flags or times, which change all day.
    volatile: usize,
    /// Those of the others that had a value.
    replaced: Vec<Content<'t>>,
}

/// A field, and what its columns held.
struct Content<'t>(&'t Field, Digest);

impl Content<'_> {
    fn is_in(&self, shadow: &Shadow) -> bool {
        shadow.fields.get(&self.0.property).is_some_and(|known| known.last_seen() == self.1)
    }

    fn is_text(&self) -> bool {
        matches!(self.0.declared.kind, Kind::String | Kind::Email | Kind::Phone)
    }
}

/// What a shadow knows of a field that can tell rows apart.
fn comparable<'s>(table: &Table, field: &Field, shadow: &'s Shadow) -> Option<&'s FieldShadow> {
    let known = shadow.fields.get(&field.property)?;
    (known.mapping == field.fingerprint && !table.is_id(field)).then_some(known)
}

/// Of two shadows, a row is more like the one from which this is smaller. Match keys count only by their references.
/// `readings` has what each field stands for, since a reference may have been renumbered together with its parent, or
/// been left behind.
pub fn distance(table: &Table, shadow: &Shadow, row: &Row, readings: &Readings) -> usize {
    let mut distance = 0;
    for (field, reading) in readings {
        // The parents in a tree may be among the rows that are about to be moved.
        let counts = field.target().map_or(!table.is_in_match_key(field), |target| target != table.type_name);
        if !counts {
            continue;
        }
        let Some(known) = comparable(table, field, shadow) else { continue };
        let means_same = reading.is_as(known);
        distance += match (field.target().is_some(), means_same, known.last_seen() == field.seen(row)) {
            (true, true, _) | (false, _, true) => 0,
            (true, false, true) => 1,
            _ => 2,
        };
    }
    distance
}

/// The chance that a stranger has all of some values too, when `sharing` of `sample` other rows do. A small sample
/// rules out little.
fn coincidence(values: usize, sharing: usize, sample: usize) -> f64 {
    let unseen = 0.5 / (sample + 1) as f64;
    (sharing as f64 / sample.max(1) as f64).max(unseen.powi(values.min(8) as i32))
}

impl<'t> Likeness<'t> {
    pub fn of(table: &'t Table, shadow: &Shadow, row: &Row) -> Self {
        let row_keys = RowValues::new(table, row).match_keys();
        let keys = if shadow.shares_key(&row_keys) {
            Keys::Equal
        } else if row_keys.is_empty() || shadow.keys.is_empty() {
            Keys::Unknown
        } else {
            Keys::Different
        };
        let mut equal = Vec::new();
        let mut different = 0;
        let mut volatile = 0;
        let mut replaced = Vec::new();
        let mut is_key_counted = keys != Keys::Different;
        for field in &table.fields {
            let Some(known) = comparable(table, field, shadow) else { continue };
            let differs = known.last_seen() != field.seen(row);
            if differs && !is_key_counted && table.is_in_match_key(field) {
                is_key_counted = true;
            } else if differs {
                different += 1;
                if matches!(field.declared.kind, Kind::Boolean | Kind::Date | Kind::Timestamp) {
                    volatile += 1;
                } else if !known.is_blank() {
                    replaced.push(Content(field, known.last_seen()));
                }
            } else if field.reads.iter().any(|at| row[*at] != Native::Null) {
                equal.push(Content(field, known.last_seen()));
            }
        }
        Self { keys, equal, different, volatile, replaced }
    }

    /// Whether a row that was deleted and inserted again is still the same thing.
    pub fn is_same(&self) -> bool {
        self.keys == Keys::Equal || (self.keys == Keys::Unknown && self.different == 0)
    }

    pub fn has_other_key(&self) -> bool {
        self.keys == Keys::Different
    }

    pub fn is_mostly_different(&self) -> bool {
        self.different - self.volatile > self.equal.len()
    }

    pub fn has_other_fields(&self) -> bool {
        self.different > 0
    }

    pub fn shares_nothing(&self) -> bool {
        !self.is_same() && self.equal.is_empty()
    }

    /// Whether an edit of all its fields is unusual: there are many, and they are not only measurements.
    pub fn is_telling(&self) -> bool {
        let fields = self.equal.len() + self.different - self.volatile + usize::from(self.has_other_key());
        let names_something = |content: &Content| content.is_text() || content.0.target().is_some();
        fields >= TELLING_FIELDS && (self.has_other_key() || self.replaced.iter().any(names_something))
    }

    /// Whether [`Self::lost_marks`] can be more than none.
    pub fn has_other_text(&self) -> bool {
        self.replaced.iter().any(Content::is_text)
    }

    /// How many of the values that set the row apart from `others` it has lost, if one of those is a text such as a name,
    /// and all that it has kept is common, such as a country or a status. A match key counts as one.
    pub fn lost_marks(&self, others: &[&Shadow]) -> usize {
        let sharing = |content: &[Content]| {
            others.iter().filter(|other| content.iter().all(|one| one.is_in(other))).count()
        };
        let is_rare = |content: &&Content| {
            sharing(std::slice::from_ref(content)) as f64 <= COMMON * others.len() as f64
        };
        let lost = Vec::from_iter(self.replaced.iter().filter(is_rare));
        let keeps_mark = coincidence(self.equal.len(), sharing(&self.equal), others.len()) < COMMON;
        if keeps_mark || !lost.iter().any(|held| held.is_text()) {
            return 0;
        }
        lost.len() + usize::from(self.has_other_key())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mapping::example::{people, person};
    use crate::state::{Fate, NotedChange, PutOff};
    use morhub_schemas::Timestamp;

    #[test]
    fn a_soft_deleted_row_is_as_it_was_last_seen_although_its_edits_wait() {
        let table = people();
        let mut shadow = Shadow::in_step_with(&table, &person(&table, "- Ann Oslo"), Timestamp(1));
        let row = person(&table, "- Anne Rome");
        let is_same = |shadow: &Shadow| Likeness::of(&table, shadow, &row).is_same();
        assert!(!is_same(&shadow));
        for field in &table.fields {
            let change = NotedChange { seen: field.seen(&row), time: Timestamp(2) };
            shadow.field(&field.property).put_off = Some(Box::new(PutOff { change, fate: Fate::Sent }));
        }
        assert!(is_same(&shadow));
    }

    #[test]
    fn what_a_row_has_kept_is_telling_only_if_few_others_have_it() {
        for (values, sharing, sample, is_telling) in [
            (0, 100, 100, false),
            (0, 0, 0, false),
            (1, 0, 100, true),
            (1, 20, 100, false),
            (3, 100, 100, false),
            (1, 0, 1, false),
            (2, 0, 1, true),
        ] {
            assert_eq!(
                coincidence(values, sharing, sample) < COMMON,
                is_telling,
                "{values} {sharing} {sample}"
            );
        }
    }
}
