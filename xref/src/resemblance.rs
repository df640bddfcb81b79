//! Whether a row is the one that had its ID before, where nothing has watched it meanwhile. An equal ID alone never
//! says so.

/// How a row's values compare with all that the former record of its ID has had.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resemblance {
    /// The record has had one of the row's match keys.
    pub shares_key: bool,
    /// Of the row's values outside its match keys.
    pub equal: usize,
    pub different: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sameness {
    Same,
    /// A person must say.
    Perhaps,
    Stranger,
}

/// One equal value, such as a country, may well be chance.
const TELLING: usize = 2;

impl Resemblance {
    fn sameness(self) -> Sameness {
        if self.shares_key || (self.different == 0 && self.equal >= TELLING) {
            Sameness::Same
        } else if self.equal >= self.different {
            Sameness::Perhaps
        } else {
            Sameness::Stranger
        }
    }
}

/// How the record that last had a found row's ID stands. The first of these that is true counts.
#[derive(Clone, Copy, Debug)]
pub enum Former {
    /// It was deleted or erased with just the values that the row has, and the row has no match key.
    DeletedWithTheseValues,
    Erased,
    /// It has another row in the system already.
    Taken {
        was_merged: bool,
    },
    /// Its row showed just these values when the system was uninstalled.
    LeftWithTheseValues,
    Free,
}

/// A row that a first scan has found under an ID that has had a link.
#[derive(Debug)]
pub struct FoundRow {
    pub former: Former,
    pub resemblance: Resemblance,
    pub is_keyless: bool,
    /// It has the match key of another record, and none of the former one.
    pub is_outmatched: bool,
}

#[derive(Debug, PartialEq)]
pub enum Found {
    /// It gets its former record again.
    Relink,
    /// It gets its record as any new row does.
    Afresh,
    /// The same, but a person is asked whether it is the former one.
    AfreshInDoubt,
}

impl FoundRow {
    pub fn decide(&self) -> Found {
        // The table may have been filled again in another order, so another record's key counts for more than values.
        if self.is_outmatched {
            return Found::Afresh;
        }
        match self.sameness() {
            Sameness::Same => Found::Relink,
            // Equal rows without a match key get one question for their whole load.
            Sameness::Perhaps if self.is_keyless && self.resemblance.different == 0 => Found::Afresh,
            Sameness::Perhaps => Found::AfreshInDoubt,
            Sameness::Stranger => Found::Afresh,
        }
    }

    fn sameness(&self) -> Sameness {
        match self.former {
            Former::DeletedWithTheseValues | Former::LeftWithTheseValues => Sameness::Same,
            // Only the key of a record that it was merged with can be known here.
            Former::Erased if self.resemblance.shares_key => Sameness::Same,
            // Only rows that were merged share a record, and those show the same values.
            Former::Taken { was_merged: true } if self.resemblance.sameness() == Sameness::Same => {
                Sameness::Same
            }
            Former::Erased | Former::Taken { .. } => Sameness::Stranger,
            Former::Free => self.resemblance.sameness(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_the_same_by_a_former_key_or_by_all_its_other_values() {
        for (shares_key, equal, different, sameness) in [
            (true, 0, 3, Sameness::Same),
            (false, 2, 0, Sameness::Same),
            (false, 1, 0, Sameness::Perhaps),
            (false, 0, 0, Sameness::Perhaps),
            (false, 9, 1, Sameness::Perhaps),
            (false, 1, 2, Sameness::Stranger),
            (false, 0, 1, Sameness::Stranger),
        ] {
            let resemblance = Resemblance { shares_key, equal, different };
            assert_eq!(resemblance.sameness(), sameness, "{resemblance:?}");
        }
    }

    #[test]
    fn a_found_row_gets_its_former_record_only_on_evidence() {
        let by_key = Resemblance { shares_key: true, equal: 0, different: 1 };
        let by_values = Resemblance { shares_key: false, equal: 2, different: 0 };
        let faint = Resemblance { shares_key: false, equal: 1, different: 0 };
        let unlike = Resemblance { shares_key: false, equal: 0, different: 2 };
        let row =
            |former, resemblance| FoundRow { former, resemblance, is_keyless: false, is_outmatched: false };
        for (found, expected) in [
            (row(Former::Free, by_key), Found::Relink),
            (row(Former::Free, by_values), Found::Relink),
            (FoundRow { is_outmatched: true, ..row(Former::Free, by_values) }, Found::Afresh),
            (row(Former::Free, faint), Found::AfreshInDoubt),
            (FoundRow { is_keyless: true, ..row(Former::Free, faint) }, Found::Afresh),
            (row(Former::Free, unlike), Found::Afresh),
            (row(Former::LeftWithTheseValues, unlike), Found::Relink),
            (row(Former::DeletedWithTheseValues, unlike), Found::Relink),
            (row(Former::Erased, by_key), Found::Relink),
            (row(Former::Erased, by_values), Found::Afresh),
            (row(Former::Taken { was_merged: false }, by_key), Found::Afresh),
            (row(Former::Taken { was_merged: true }, by_key), Found::Relink),
            (row(Former::Taken { was_merged: true }, faint), Found::Afresh),
        ] {
            assert_eq!(found.decide(), expected, "{found:?}");
        }
    }
}
