//! A create whose row has not been seen yet, and the rule for recognising that row. Pure.

use super::likeness::recalls;
use crate::mirror::document::pick;
use morhub_schemas::{NativeId, Timestamp, Value};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Doubt {
    pub type_name: String,
    /// What was sent, by column.
    #[serde(deserialize_with = "morhub_schemas::json::exact")]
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
}

/// A key that the reply to a create has given. It may be that of a job, or of some other row.
#[derive(Clone, Serialize, Deserialize)]
pub struct Lead {
    pub id: NativeId,
    pub weight: Weight,
    /// What the reply showed in the columns that were sent.
    #[serde(deserialize_with = "morhub_schemas::json::exact")]
    pub echo: Vec<(String, Value)>,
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
    /// A 201 with the row's own URL as its `Location`.
    Located,
}

/// How well a row fits a create. Of several creates, the one that fits best is the row's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// The reply has named it, and its values do not speak against that.
    Named,
    /// It has all the values.
    Equal,
    NamedAndEqual,
    /// It has the canonical ID in the map's `record`.
    Marked,
}

/// How many of the values that were sent a row has, has as the reply showed them, or has otherwise.
#[derive(Default)]
struct Tally {
    same: usize,
    echoed: usize,
    different: usize,
    /// NULL in the row.
    dropped: usize,
    /// Sent as NULL, and not so in the row.
    filled: usize,
    /// Left out of the row.
    unshown: usize,
}

impl Doubt {
    fn tally(&self, row: &Value, marker: Option<&str>) -> Tally {
        let echo = self.lead.as_ref().map_or(&[][..], |lead| &lead.echo);
        let mut tally = Tally::default();
        for (column, sent) in &self.values {
            if Some(column.as_str()) == marker {
                continue;
            }
            let found = pick(row, column);
            if recalls(sent, &Value::Null) {
                tally.filled += usize::from(found.is_some_and(|found| !recalls(sent, found)));
                continue;
            }
            match found {
                None => tally.unshown += 1,
                Some(Value::Null) => tally.dropped += 1,
                Some(found) if recalls(sent, found) => tally.same += 1,
                Some(found) if echo.iter().any(|(name, shown)| name == column && shown == found) => {
                    tally.echoed += 1;
                }
                Some(_) => tally.different += 1,
            }
        }
        tally
    }

    fn weight_for(&self, id: &NativeId) -> Option<Weight> {
        self.lead.as_ref().filter(|lead| lead.id == *id).map(|lead| lead.weight)
    }

    /// Whether the row has this create's canonical ID, if it has any. `marker` is the map's `record`.
    fn is_marked(&self, row: &Value, marker: Option<&str>) -> Option<bool> {
        let (column, sent) = self.values.iter().find(|(column, _)| Some(column.as_str()) == marker)?;
        let found = pick(row, column).filter(|found| !found.is_null())?;
        Some(recalls(sent, found))
    }

    /// How well a row that was not known before fits, if at all.
    pub fn fit(&self, id: &NativeId, row: &Value, marker: Option<&str>) -> Option<Fit> {
        if let Some(is_marked) = self.is_marked(row, marker) {
            return is_marked.then_some(Fit::Marked);
        }
        let Tally { same, echoed, different, dropped, filled, unshown } = self.tally(row, marker);
        let is_equal = echoed + different + dropped + filled == 0 && (same > 0 || unshown == 0);
        // What the reply has echoed may be the API's own spelling of a value, or else the value of some other row.
        let has_values = different == 0 && (echoed == 0 || same > echoed);
        // An API may change a value and not say so. Its row must not then be taken for a second one.
        let has_most = same > different + echoed;
        let is_named = match self.weight_for(id) {
            None => false,
            Some(Weight::Mentioned) => same > 0 && echoed + different == 0,
            Some(Weight::Answered) => has_values && same > 0,
            Some(Weight::Created) => has_values || has_most,
            Some(Weight::Located) => different == 0 || has_most,
        };
        // Where the API keeps the marker, a row that lacks it is the application's own.
        let lacks_marker = marker.is_some_and(|marker| pick(row, marker).is_some());
        match (is_named, is_equal) {
            (true, true) => Some(Fit::NamedAndEqual),
            (true, false) => Some(Fit::Named),
            (false, true) if !lacks_marker => Some(Fit::Equal),
            _ => None,
        }
    }

    /// The same for a key that had the row `known`, which is the new row's only if the API has used it again.
    pub fn fit_over(&self, id: &NativeId, row: &Value, known: &Value, marker: Option<&str>) -> Option<Fit> {
        if self.weight_for(id) < Some(Weight::Created) {
            return None;
        }
        let is_created = |row: &Value| {
            let tally = self.tally(row, marker);
            self.is_marked(row, marker).unwrap_or(tally.different == 0 && tally.same + tally.echoed > 0)
        };
        (is_created(row) && !is_created(known)).then_some(Fit::Named)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn seven() -> NativeId {
        NativeId("7".into())
    }

    fn doubt(weight: Option<Weight>) -> Doubt {
        let values = vec![("name".to_owned(), json!("Ann")), ("city".to_owned(), json!("Oslo"))];
        let lead = weight.map(|weight| Lead { id: seven(), weight, echo: Vec::new() });
        Doubt { values, lead, ..Doubt::default() }
    }

    #[test]
    fn the_weaker_the_reply_the_more_the_row_must_show() {
        let weights = [None, Some(Weight::Mentioned), Some(Weight::Answered), Some(Weight::Created)];
        for (row, expected) in [
            (json!({ "name": "ANN", "city": "Oslo" }), [true, true, true, true]),
            (json!({ "name": "Ann", "city": null }), [false, true, true, true]),
            (json!({ "name": "Bob", "city": "Oslo" }), [false, false, false, false]),
            (json!({ "name": null, "city": null }), [false, false, false, true]),
            (json!({ "name": "Bob", "city": "Moss" }), [false, false, false, false]),
            (json!({ "name": "Bob" }), [false, false, false, false]),
        ] {
            assert_eq!(
                weights.map(|weight| doubt(weight).fit(&seven(), &row, None).is_some()),
                expected,
                "{row}"
            );
        }
    }

    #[test]
    fn a_known_key_is_the_new_rows_only_if_it_was_created_anew() {
        let ann = json!({ "name": "Ann", "city": "Oslo" });
        let bob = json!({ "name": "Bob", "city": "Oslo" });
        for (weight, row, known, expected) in [
            (Weight::Created, &ann, &bob, true),
            (Weight::Answered, &ann, &bob, false),
            (Weight::Located, &bob, &bob, false),
            (Weight::Located, &ann, &ann, false),
        ] {
            assert_eq!(doubt(Some(weight)).fit_over(&seven(), row, known, None).is_some(), expected);
        }
    }
}
