//! Decides what to do with a row that exists, before any of its fields is compared. Pure.

use crate::mapping::Table;
use crate::state::{Mark, Shadow, Standing, TableState};

/// How a row has come to be that the master has yet to hear of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Birth {
    /// A first scan found it.
    Found,
    ByApplication,
    ByMorhub,
}

/// `None` for a row that the master knows already.
pub fn birth(shadow: Option<&Shadow>, mark: &Mark, known: &TableState) -> Option<Birth> {
    match shadow {
        Some(shadow) if shadow.is_own_insert() => Some(Birth::ByMorhub),
        Some(shadow) if shadow.standing() != Standing::Local => None,
        _ if known.is_first_scan() && mark.inserted().is_none() => Some(Birth::Found),
        _ => Some(Birth::ByApplication),
    }
}

/// What a row's link is to be once the row has been compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    /// Its table only subscribes, and no record has matched it.
    None,
    New,
    /// It is back inside the map's `where`.
    Reopened,
    Kept,
}

impl Link {
    pub fn of(table: &Table, birth: Option<Birth>, shadow: Option<&Shadow>) -> Self {
        match birth {
            _ if shadow.is_some_and(|shadow| shadow.standing() == Standing::Left) => Self::Reopened,
            Some(Birth::Found | Birth::ByApplication) if !table.map.mode.publishes() => Self::None,
            Some(_) => Self::New,
            None => Self::Kept,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Facts {
    pub birth: Option<Birth>,
    pub has_shadow: bool,
    pub meets_where: bool,
    pub is_soft_deleted: bool,
    /// It refers to a row that may have been replaced.
    pub has_parent_in_question: bool,
    /// It is the latest in a long chain of triggers that answer each other.
    pub is_looping: bool,
    /// The application may change the table only through the staging table.
    pub must_be_staged: bool,
}

#[derive(Debug, PartialEq)]
pub enum Course {
    /// It gets no shadow, and the master hears nothing of it.
    Ignore,
    ReportLoop,
    UndoInsert,
    /// It no longer meets the map's `where`, so its link is closed.
    Leave,
    Compare,
}

impl Facts {
    pub fn course(self) -> Course {
        let is_new = matches!(self.birth, Some(Birth::Found | Birth::ByApplication));
        let is_outside = is_new && (!self.meets_where || self.is_soft_deleted);
        // The scan that follows the answer about the parent finds such a row.
        let awaits_parent = !self.has_shadow && self.has_parent_in_question;
        if is_outside || awaits_parent {
            Course::Ignore
        } else if is_new && self.is_looping {
            Course::ReportLoop
        } else if self.birth == Some(Birth::ByApplication) && self.must_be_staged {
            Course::UndoInsert
        } else if self.has_shadow && !self.meets_where {
            Course::Leave
        } else {
            Course::Compare
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use morhub_schemas::RecordId;

    #[test]
    fn only_a_row_that_nothing_logged_is_found_by_the_first_scan() {
        let logged = Mark::after(&[('i', 5)]);
        let unlogged = Mark::default();
        let linked = Shadow::default();
        let written =
            Shadow::of_own_insert(&crate::mapping::example::people(), RecordId::from_bytes([1; 16]));
        let unmatched = Shadow::new(None, Standing::Local);
        for (case, shadow, mark, is_first_scan, expected) in [
            ("an old row", None, &unlogged, true, Some(Birth::Found)),
            ("a row inserted during the first scan", None, &logged, true, Some(Birth::ByApplication)),
            ("a row that a later scan finds", None, &unlogged, false, Some(Birth::ByApplication)),
            ("a row that morhub has inserted", Some(&written), &logged, false, Some(Birth::ByMorhub)),
            (
                "a row that no record has matched",
                Some(&unmatched),
                &unlogged,
                false,
                Some(Birth::ByApplication),
            ),
            ("a linked row", Some(&linked), &logged, true, None),
        ] {
            let mut known = TableState::default();
            if is_first_scan {
                known.expect_old_rows();
            }
            assert_eq!(birth(shadow, mark, &known), expected, "{case}");
        }
    }

    #[test]
    fn what_becomes_of_a_row() {
        let linked = Facts {
            birth: None,
            has_shadow: true,
            meets_where: true,
            is_soft_deleted: false,
            has_parent_in_question: false,
            is_looping: false,
            must_be_staged: false,
        };
        let new = Facts { birth: Some(Birth::ByApplication), has_shadow: false, ..linked };
        let found = Facts { birth: Some(Birth::Found), ..new };
        for (case, facts, expected) in [
            ("a linked row", linked, Course::Compare),
            ("it leaves `where`", Facts { meets_where: false, ..linked }, Course::Leave),
            ("it is soft-deleted", Facts { is_soft_deleted: true, ..linked }, Course::Compare),
            ("its parent is in question", Facts { has_parent_in_question: true, ..linked }, Course::Compare),
            ("a new row", new, Course::Compare),
            ("a new row outside `where`", Facts { meets_where: false, ..new }, Course::Ignore),
            ("a new row that counts as deleted", Facts { is_soft_deleted: true, ..found }, Course::Ignore),
            (
                "a new row under a doubtful parent",
                Facts { has_parent_in_question: true, ..new },
                Course::Ignore,
            ),
            ("a new row from a loop of triggers", Facts { is_looping: true, ..new }, Course::ReportLoop),
            ("a direct insert under staging", Facts { must_be_staged: true, ..new }, Course::UndoInsert),
            ("an old row under staging", Facts { must_be_staged: true, ..found }, Course::Compare),
        ] {
            assert_eq!(facts.course(), expected, "{case}");
        }
    }
}
