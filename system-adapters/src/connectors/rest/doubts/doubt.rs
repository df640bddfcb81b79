//! A create whose row has not been seen yet, and the rule for recognising that row. Pure.

use super::comparison::{Comparison, Identity};
use crate::connectors::rest::history::lag::Moment;
use morhub_schemas::{NativeId, Timestamp, Value};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Doubt {
    pub type_name: String,
    /// What was sent, by column.
    pub values: Vec<(String, Value)>,
    /// A whole listing, begun after `read_lag`, has not had the row.
    pub sought: bool,
    #[serde(default)]
    pub sent: Timestamp,
    /// When to look for the row again.
    #[serde(default)]
    pub due: Timestamp,
    #[serde(default)]
    pub lead: Option<Lead>,
    /// What the API said, for the problem's message.
    #[serde(default)]
    pub answer: Option<String>,
    /// Nothing was sent, since this row may be from a create that the adapter's file has forgotten.
    #[serde(default)]
    pub like: Option<NativeId>,
    /// The lead's row, while that is only [`Fit::Likely`]. It is kept out of the copy meanwhile.
    #[serde(default)]
    pub candidate: Option<Candidate>,
    /// The least [`Comparison::distance`] of the other rows that have appeared since the create.
    #[serde(default)]
    pub nearest_rival: Option<usize>,
}

/// A key that the reply to a create has given. It may be that of a job, or of some other row.
#[derive(Clone, Serialize, Deserialize)]
pub struct Lead {
    pub id: NativeId,
    pub weight: Weight,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Candidate {
    pub row: Value,
    pub distance: usize,
}

/// How firmly the reply has said that this is the new row's key.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Weight {
    /// A 202, or a `Location` outside the map's path.
    Mentioned,
    /// Any other success.
    Answered,
    /// A 201.
    Created,
}

/// How well a row fits a create. Of several creates, the one that fits best is the row's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// The reply has named it, and it has most of the values. The API may have changed the rest, or have named
    /// someone else's row. It is believed only once a listing has shown that no other new row fits as well.
    Likely,
    /// The reply has named it, and it has the match key, or nothing speaks against it.
    Named,
    /// It has all the values.
    Equal,
    NamedAndEqual,
    /// It has the canonical ID in the map's `record`.
    Marked,
}

impl Doubt {
    fn weight_for(&self, id: &NativeId) -> Option<Weight> {
        self.lead.as_ref().filter(|lead| lead.id == *id).map(|lead| lead.weight)
    }

    /// Whether the reply has said, with a 201, which row it has made.
    pub fn has_firm_lead(&self) -> bool {
        self.lead.as_ref().is_some_and(|lead| lead.weight == Weight::Created)
    }

    /// How well a row that was not known before fits, if at all.
    pub fn fit(&self, id: &NativeId, row: &Comparison) -> Option<Fit> {
        if row.marker == Identity::Same {
            return Some(Fit::Marked);
        }
        if row.is_stranger() {
            return None;
        }
        let is_equal =
            row.distance() + row.filled + row.transformed == 0 && (row.same > 0 || row.unshown == 0);
        let Some(weight) = self.weight_for(id) else {
            return is_equal.then_some(Fit::Equal);
        };
        if is_equal && row.match_key != Identity::Unsent {
            return Some(Fit::NamedAndEqual);
        }
        if row.match_key == Identity::Same {
            return Some(Fit::Named);
        }
        let has_enough = match weight {
            Weight::Mentioned => row.same > 0 && row.different == 0,
            Weight::Answered => row.same > row.different,
            Weight::Created => row.same > row.different || row.different == 0,
        };
        if !has_enough && !is_equal {
            return None;
        }
        if row.distance() == 0 && row.match_key != Identity::Unsent {
            return Some(Fit::Named);
        }
        self.nearest_rival.is_none_or(|rival| row.distance() < rival).then_some(Fit::Likely)
    }

    /// Whether the key of a `known` row has been given to the created one.
    pub fn has_replaced(&self, id: &NativeId, row: &Comparison, known: &Comparison) -> bool {
        let is_created = |row: &Comparison| {
            let has_values = row.match_key == Identity::Same || (row.different == 0 && row.same > 0);
            row.marker == Identity::Same || (has_values && !row.is_stranger())
        };
        self.weight_for(id) == Some(Weight::Created) && is_created(row) && !is_created(known)
    }

    /// Takes note of a new row that fits no create. This create may have made it all the same, with a value changed.
    pub fn note_rival(&mut self, id: &NativeId, row: &Comparison) {
        if self.weight_for(id).is_some() {
            self.candidate = None;
        } else if self.lead.is_some() && !row.is_stranger() {
            let nearest = self.nearest_rival.map_or(row.distance(), |nearest| nearest.min(row.distance()));
            self.nearest_rival = Some(nearest);
            self.candidate.take_if(|candidate| candidate.distance >= nearest);
        }
    }

    /// Whether a listing that `began` then has all the rows that the create can have made. A candidate with every value
    /// does not wait for `read_lag`, since it is commonly a row to which the API has given a match key.
    pub fn is_decided_by(&self, began: Moment, now: Timestamp) -> bool {
        match &self.candidate {
            Some(candidate) if candidate.distance == 0 => {
                Moment { lag: 0, ..began }.must_show(self.sent, now)
            }
            _ => began.must_show(self.sent, now),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Fit::{Equal, Likely, Marked, Named, NamedAndEqual};
    use super::Identity::{Lacking, Other, Same, Unsent};
    use super::*;

    fn id(text: &str) -> NativeId {
        NativeId(text.into())
    }

    fn doubt(weight: Option<Weight>) -> Doubt {
        Doubt { lead: weight.map(|weight| Lead { id: id("7"), weight }), ..Doubt::default() }
    }

    fn row(same: usize, different: usize) -> Comparison {
        Comparison { same, different, ..Comparison::default() }
    }

    #[test]
    fn the_weaker_the_reply_the_more_the_row_must_show() {
        let weights = [None, Some(Weight::Mentioned), Some(Weight::Answered), Some(Weight::Created)];
        let only_if_named = |fit| [None, Some(fit), Some(fit), Some(fit)];
        for (row, expected) in [
            (row(2, 0), [Equal, NamedAndEqual, NamedAndEqual, NamedAndEqual].map(Some)),
            (Comparison { filled: 1, ..row(2, 0) }, only_if_named(Named)),
            (Comparison { transformed: 1, ..row(2, 0) }, only_if_named(Named)),
            (Comparison { dropped: 1, ..row(1, 0) }, only_if_named(Likely)),
            (Comparison { dropped: 2, ..row(0, 0) }, [None, None, None, Some(Likely)]),
            (row(2, 1), [None, None, Some(Likely), Some(Likely)]),
            (row(1, 1), [None; 4]),
            (row(0, 2), [None; 4]),
            (Comparison { match_key: Same, ..row(1, 2) }, only_if_named(Named)),
            (Comparison { match_key: Other, ..row(9, 1) }, [None; 4]),
            (Comparison { match_key: Unsent, ..row(2, 0) }, [Equal, Likely, Likely, Likely].map(Some)),
            (Comparison { marker: Same, ..row(0, 2) }, [Some(Marked); 4]),
            (Comparison { marker: Other, ..row(2, 0) }, [None; 4]),
            (Comparison { marker: Lacking, ..row(2, 0) }, only_if_named(Likely)),
        ] {
            assert_eq!(weights.map(|weight| doubt(weight).fit(&id("7"), &row)), expected, "{row:?}");
        }
    }

    #[test]
    fn a_row_that_differs_is_not_believed_beside_one_that_fits_as_well() {
        for (rival, expected) in [
            (row(2, 2), Some(Likely)),
            (row(3, 1), None),
            (Comparison { match_key: Other, ..row(3, 1) }, Some(Likely)),
        ] {
            let mut doubt = doubt(Some(Weight::Created));
            doubt.note_rival(&id("8"), &rival);
            assert_eq!(doubt.fit(&id("7"), &row(3, 1)), expected, "{rival:?}");
        }
    }

    #[test]
    fn a_known_key_is_the_new_rows_only_if_it_was_created_anew() {
        let ann = row(2, 0);
        let bob = row(1, 1);
        for (weight, row, known, expected) in [
            (Weight::Created, &ann, &bob, true),
            (Weight::Answered, &ann, &bob, false),
            (Weight::Created, &bob, &bob, false),
            (Weight::Created, &ann, &ann, false),
        ] {
            assert_eq!(doubt(Some(weight)).has_replaced(&id("7"), row, known), expected);
        }
    }
}
