//! What it means that a reply leaves a key out. Many APIs omit what is NULL, and many have keys that only the listing
//! or only a row's own GET shows. So a key counts as NULL only where the same kind of reply has shown it before.

use super::tombstones;
use crate::Result;
use crate::connectors::mirror::{Local, document};
use crate::mapping::Table;
use morhub_schemas::Value;
use serde::{Deserialize, Serialize};
use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};

/// The columns that each kind of reply has shown, in any row of a table.
#[derive(Default, Serialize, Deserialize)]
struct Shapes {
    listed: BTreeSet<String>,
    fetched: BTreeSet<String>,
}

fn has(row: &Value, column: &str) -> bool {
    document::pick(row, column).is_some()
}

fn shown_in<'t>(table: &'t Table, row: &'t Value) -> impl Iterator<Item = String> {
    table.columns[..table.watched_len]
        .iter()
        .map(|column| &column.name)
        .filter(|name| has(row, name))
        .cloned()
}

fn is_filled(row: &Value, column: &str) -> bool {
    document::pick(row, column).is_some_and(|value| !value.is_null())
}

pub fn with_nulls<'c>(mut row: Value, columns: impl IntoIterator<Item = &'c String>) -> Value {
    for column in columns {
        if !has(&row, column) {
            document::place(&mut row, column, Value::Null);
        }
    }
    row
}

impl Shapes {
    /// Learns from a listed row, and tells whether that was news.
    fn learn_listed(&mut self, table: &Table, listed: &Value) -> bool {
        let known = self.listed.len();
        self.listed.extend(shown_in(table, listed));
        self.listed.len() > known
    }

    /// Learns from a row's own GET, and tells whether that was news. `listed` is the row in a listing just before.
    fn learn_fetched(&mut self, table: &Table, fetched: &Value, listed: Option<&Value>) -> bool {
        let mut is_news = false;
        for column in shown_in(table, fetched) {
            // The listing may have stopped showing the column, and each row's GET must not be asked at each poll.
            if is_filled(fetched, &column) && listed.is_some_and(|row| !has(row, &column)) {
                is_news |= self.listed.remove(&column);
            }
            is_news |= self.fetched.insert(column);
        }
        is_news
    }

    /// Whether a listed row may have lost a value that the copy has.
    fn misses_value(&self, listed: &Value, copy: &Value) -> bool {
        self.listed.iter().any(|column| !has(listed, column) && is_filled(copy, column))
    }

    /// A row's own GET, with NULL for each key that it is known to omit. `listed` is the row in a listing just before.
    fn spell_out(&self, fetched: Value, listed: Option<&Value>) -> Value {
        let unlisted = self.listed.iter().filter(|column| listed.is_some_and(|row| !has(row, column)));
        with_nulls(fetched, self.fetched.iter().chain(unlisted))
    }
}

fn shapes_fact(table: &Table) -> String {
    format!("shapes {}", table.type_name)
}

/// Each table's [`Shapes`] by its type, as the open transaction has them.
#[derive(Default)]
pub struct Omissions(HashMap<String, Shapes>);

impl Omissions {
    fn shapes(&mut self, table: &Table, local: &mut Local) -> Result<&mut Shapes> {
        Ok(match self.0.entry(table.type_name.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(local.recall(&shapes_fact(table))?.unwrap_or_default()),
        })
    }

    /// Whether a listed row leaves out a value of the `copy`, so that its own GET must be asked.
    pub fn listing_omits_value(
        &mut self,
        table: &Table,
        listed: &Value,
        copy: Option<&Value>,
        local: &mut Local,
    ) -> Result<bool> {
        let shapes = self.shapes(table, local)?;
        if shapes.learn_listed(table, listed) {
            local.remember(&shapes_fact(table), shapes)?;
        }
        Ok(copy.is_some_and(|copy| shapes.misses_value(listed, copy)))
    }

    /// A listed row that has no GET of its own, with NULL for each key that the listing is known to omit.
    pub fn complete_listed(&mut self, table: &Table, listed: &Value, local: &mut Local) -> Result<Value> {
        Ok(with_nulls(listed.clone(), &self.shapes(table, local)?.listed))
    }

    /// A row from its own GET, with NULL for each key that is known to be omitted. `listed` is the row in a listing
    /// just before.
    pub fn complete_fetched(
        &mut self,
        table: &Table,
        fetched: Value,
        listed: Option<&Value>,
        local: &mut Local,
    ) -> Result<Value> {
        let shapes = self.shapes(table, local)?;
        if shapes.learn_fetched(table, &fetched, listed) {
            local.remember(&shapes_fact(table), shapes)?;
        }
        // What is left of a deleted row says nothing of its values.
        let is_tombstone = tombstones::says_deleted(table, &fetched)
            || (listed.is_none() && tombstones::is_bare(table, &fetched));
        Ok(if is_tombstone { fetched } else { shapes.spell_out(fetched, listed) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use morhub_schemas::json;

    #[test]
    fn a_key_is_null_only_where_it_has_been_shown() {
        let names = |names: [&str; 2]| BTreeSet::from(names.map(str::to_owned));
        let shapes = Shapes { listed: names(["both", "listed"]), fetched: names(["both", "fetched"]) };
        for (listed, expected) in [
            (None, json!({ "both": null, "fetched": null })),
            (Some(json!({ "listed": 1 })), json!({ "both": null, "fetched": null })),
            (Some(json!({})), json!({ "both": null, "fetched": null, "listed": null })),
        ] {
            assert_eq!(shapes.spell_out(json!({}), listed.as_ref()), expected);
        }
        assert!(shapes.misses_value(&json!({}), &json!({ "both": 1 })));
        assert!(!shapes.misses_value(&json!({}), &json!({ "both": null, "fetched": 1 })));
    }
}
