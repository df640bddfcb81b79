//! Decides whether the row under an ID is still the one that its shadow is of, by what the log says. Pure.

use super::likeness::Likeness;
use crate::mapping::{Row, Table};
use crate::state::{Mark, Shadow, Standing};
use morhub_schemas::Timestamp;

#[derive(Clone, Copy)]
pub struct Circumstances {
    pub is_triggered: bool,
    /// The table has been without its triggers, and has not been scanned since.
    pub has_lapse: bool,
    /// It has been loaded from a dump.
    pub is_reloaded: bool,
    /// See [`crate::connector::IdHabits::logs_replace_as_insert`].
    pub logs_replace_as_insert: bool,
}

#[derive(Debug, PartialEq)]
pub enum Identity {
    /// The log says nothing against it.
    Unbroken,
    /// Another row has been inserted under the ID. The shadow's went unseen, as with `TRUNCATE`.
    Vanished {
        inserted: Timestamp,
    },
    Deleted {
        ended: Timestamp,
    },
    /// The shadow's row was deleted, and the ID has a row again. Unless that `is_another_row`, it was only written
    /// anew. It `is_unexplained` if a trigger should have logged its insert, and has not.
    Refilled {
        ended: Timestamp,
        is_another_row: bool,
        is_unexplained: bool,
    },
    /// The delete may have been logged by a retired copy of the table, or else a similar row has got the ID unseen.
    InDoubt {
        ended: Timestamp,
    },
}

impl Circumstances {
    pub fn judge(
        self,
        table: &Table,
        shadow: Option<&Shadow>,
        mark: Option<&Mark>,
        row: Option<&Row>,
    ) -> Identity {
        let likeness = || {
            let (shadow, row) = shadow.filter(|shadow| !shadow.is_own_insert()).zip(row)?;
            Some(Likeness::of(table, shadow, row))
        };
        let held_delete = shadow.and_then(Shadow::missing_since);
        let inserted = mark.and_then(|mark| mark.inserted());
        let is_rewritten = mark.is_some_and(|mark| mark.is_rewritten());
        let Some(ended) = held_delete.or(mark.and_then(|mark| mark.ended())) else {
            return match inserted {
                Some(inserted) if !is_rewritten && self.is_insert_of_stranger(likeness) => {
                    Identity::Vanished { inserted }
                }
                _ => Identity::Unbroken,
            };
        };
        if row.is_none() {
            return if mark.is_some() { Identity::Deleted { ended } } else { Identity::Unbroken };
        }
        let is_unexplained = self.is_triggered && inserted.is_none();
        let is_replaced_at_once = is_rewritten && held_delete.is_none();
        let is_another_row = !is_replaced_at_once && likeness().is_some_and(|likeness| !likeness.is_same());
        let may_be_foreign = is_unexplained && self.has_lapse && held_delete.is_none();
        let is_answered = shadow.is_some_and(|shadow| shadow.standing() == Standing::Trusted);
        let is_similar = || likeness().is_some_and(|likeness| !likeness.is_mostly_different());
        if is_another_row && may_be_foreign && !is_answered && is_similar() {
            return Identity::InDoubt { ended };
        }
        Identity::Refilled { ended, is_another_row, is_unexplained }
    }

    /// For an insert onto an ID in use. A row that is partly alike is left for [`super::strangers`] to ask about.
    fn is_insert_of_stranger<'t>(self, likeness: impl Fn() -> Option<Likeness<'t>>) -> bool {
        if self.logs_replace_as_insert && !self.has_lapse {
            return false;
        }
        likeness().is_some_and(|likeness| {
            likeness.has_other_key() || likeness.shares_nothing() || (self.is_reloaded && !likeness.is_same())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mapping::example::{people, person};

    #[test]
    fn whose_row_is_under_an_id() {
        let ended = Timestamp(10);
        let inserted = Timestamp(20);
        let server = Circumstances {
            is_triggered: true,
            has_lapse: false,
            is_reloaded: false,
            logs_replace_as_insert: false,
        };
        let sqlite = Circumstances { logs_replace_as_insert: true, ..server };
        let lapsed = Circumstances { has_lapse: true, ..sqlite };
        let insert = Mark::after(&[('i', inserted.0)]);
        let delete = Mark::after(&[('d', ended.0)]);
        let both = Mark::after(&[('d', ended.0), ('i', inserted.0)]);
        let at_once = Mark::after(&[('d', ended.0), ('i', ended.0)]);
        let moved = "ann@x.no Ann Rome";
        let new_mail = "a@x.no Ann Oslo";
        let bo = "bo@x.no Bo Rome";
        let refilled =
            |is_another_row, is_unexplained| Identity::Refilled { ended, is_another_row, is_unexplained };
        let table = people();
        let ann = Shadow::in_step_with(&table, &person(&table, "ann@x.no Ann Oslo"), Timestamp(1));
        for (case, circumstances, mark, row, expected) in [
            ("nothing was logged", server, None, Some(bo), Identity::Unbroken),
            ("a delete", server, Some(&delete), None, Identity::Deleted { ended }),
            ("deleted, and inserted with her key", server, Some(&both), Some(moved), refilled(false, false)),
            ("deleted, and her ID used again", server, Some(&both), Some(bo), refilled(true, false)),
            ("replaced by one statement", server, Some(&at_once), Some(bo), refilled(false, false)),
            ("her ID used after TRUNCATE", server, Some(&insert), Some(bo), Identity::Vanished { inserted }),
            ("SQLite's REPLACE", sqlite, Some(&insert), Some(bo), Identity::Unbroken),
            ("an insert after a rebuild", lapsed, Some(&insert), Some(bo), Identity::Vanished { inserted }),
            ("deleted, and back with a dump", lapsed, Some(&delete), Some(moved), refilled(false, true)),
            (
                "deleted, and one like her is there",
                lapsed,
                Some(&delete),
                Some(new_mail),
                Identity::InDoubt { ended },
            ),
            ("deleted, and her ID used unseen", lapsed, Some(&delete), Some(bo), refilled(true, true)),
        ] {
            let row = row.map(|row| person(&table, row));
            assert_eq!(circumstances.judge(&table, Some(&ann), mark, row.as_ref()), expected, "{case}");
        }
    }
}
