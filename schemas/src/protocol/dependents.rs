//! The rows that a delete touches besides its own: how they are counted, shown and approved. Pure.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// A number of rows. One that is unknown ranks above all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Count {
    Rows(u64),
    Unknown,
}

/// For each table, the rows that refer to a row or go with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependents(BTreeMap<String, Count>);

impl Dependents {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_unknown(&self) -> bool {
        self.0.values().any(|count| *count == Count::Unknown)
    }

    pub fn tables(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn add(&mut self, table: &str, count: Count) {
        if count == Count::Rows(0) {
            return;
        }
        let total = self.0.entry(table.to_owned()).or_insert(Count::Rows(0));
        *total = match (*total, count) {
            (Count::Rows(old), Count::Rows(new)) => Count::Rows(old + new),
            _ => Count::Unknown,
        };
    }

    /// Takes in another count of the same delete, which may have seen more.
    pub fn merge(&mut self, other: Self) {
        for (table, count) in other.0 {
            let greatest = self.0.entry(table).or_insert(count);
            *greatest = count.max(*greatest);
        }
    }

    /// Leaves out the tables whose rows need no question.
    pub fn excuse(&mut self, is_excused: impl Fn(&str, Count) -> bool) {
        self.0.retain(|table, count| !is_excused(table, *count));
    }

    /// The tables of which it counts more than `other`.
    pub fn beyond(&self, other: &Self) -> Self {
        let mut more = self.clone();
        more.excuse(|table, count| other.0.get(table).is_some_and(|other| *other >= count));
        more
    }

    /// Whether these are no more than `approved`, in any table.
    pub fn are_within(&self, approved: &Self) -> bool {
        self.beyond(approved).is_empty()
    }
}

impl fmt::Display for Dependents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.0.iter().map(|(table, count)| match count {
            Count::Rows(1) => format!("1 row of `{table}`"),
            Count::Rows(rows) => format!("{rows} rows of `{table}`"),
            Count::Unknown => format!("any rows of `{table}`"),
        });
        f.write_str(&Vec::from_iter(parts).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::Count::{Rows, Unknown};
    use super::*;

    fn dependents(counts: &[(&str, Count)]) -> Dependents {
        Dependents(counts.iter().map(|(table, count)| (table.to_string(), *count)).collect())
    }

    #[test]
    fn an_approval_covers_no_more_than_was_shown() {
        let shown = dependents(&[("visits", Rows(12)), ("old visits", Rows(1)), ("hidden", Unknown)]);
        for (now, covered) in [
            (shown.clone(), true),
            (dependents(&[]), true),
            (dependents(&[("visits", Rows(2)), ("hidden", Rows(900))]), true),
            (dependents(&[("visits", Rows(13))]), false),
            (dependents(&[("visits", Unknown)]), false),
            (dependents(&[("old visits", Rows(2))]), false),
            (dependents(&[("visit", Rows(1))]), false),
        ] {
            assert_eq!(now.are_within(&shown), covered, "{now}");
        }
    }
}
