//! How a row compares with the values that a create has sent. Pure.

use crate::connectors::mirror::document::{self, pick};
use crate::mapping::Table;
use crate::mapping::fidelity::may_show_sent;
use morhub_schemas::Value;
use morhub_xref::MatchKey;

/// How a row stands to something that identifies the created one: its match keys, or the map's `record`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Identity {
    #[default]
    Unknown,
    Same,
    Other,
    /// It was sent, and the row has none.
    Lacking,
    /// None was sent, and the row has one.
    Unsent,
}

/// The numbers count the values that were sent, but for the map's `record` and an offered key.
#[derive(Clone, Copy, Debug, Default)]
pub struct Comparison {
    pub same: usize,
    pub different: usize,
    /// NULL in the row.
    pub dropped: usize,
    /// Sent as NULL, and not so in the row.
    pub filled: usize,
    /// Left out of the row.
    pub unshown: usize,
    /// Not the same in a column that morhub never reads, such as a password that the API hashes.
    pub transformed: usize,
    pub match_key: Identity,
    /// The map's `record` field.
    pub marker: Identity,
}

/// Whether morhub reads a column, and does not only write it.
pub fn is_read(table: &Table, column: &str) -> bool {
    table.place_of(column).is_some_and(|at| at < table.watched_len)
}

/// A row that is put back is offered its former key, which the API is free to pass over.
pub fn is_offered_key(table: &Table, column: &str) -> bool {
    let is_mapped = |at| table.fields.iter().any(|field| field.reads.contains(&at));
    table.place_of(column).is_some_and(|at| at < table.key_len && !is_mapped(at))
}

/// A row's match keys, of the fields that morhub writes.
pub fn match_keys(table: &Table, row: &Value) -> Vec<MatchKey> {
    let mut values = table.read(&document::row(table, row));
    for (field, value) in table.fields.iter().zip(&mut values) {
        if field.writes.is_empty() {
            *value = Ok(Value::Null);
        }
    }
    table.match_keys(&values)
}

impl Identity {
    pub fn of_keys(sent: &[MatchKey], found: &[MatchKey]) -> Self {
        let lacks_one = sent.iter().any(|key| !found.contains(key));
        let has_another = found.iter().any(|key| !sent.contains(key));
        match (lacks_one, has_another) {
            (true, true) => Self::Other,
            (true, false) => Self::Lacking,
            (false, _) if !sent.is_empty() => Self::Same,
            (false, true) => Self::Unsent,
            (false, false) => Self::Unknown,
        }
    }
}

fn compare_marker(sent: &Value, found: Option<&Value>) -> Identity {
    // An API may keep the ID as a UUID, and print it in its own way.
    let letters = |value: &Value| value.as_str().map(|text| text.trim().replace('-', "").to_lowercase());
    match found {
        None => Identity::Unknown,
        Some(found) if found.is_null() || found.as_str() == Some("") => Identity::Lacking,
        Some(found) if letters(found) == letters(sent) => Identity::Same,
        Some(_) => Identity::Other,
    }
}

impl Comparison {
    pub fn of(table: &Table, values: &[(String, Value)], row: &Value) -> Self {
        let mut comparison = Self::default();
        // A match key that the API has only tidied is the same key.
        let mut untidied = row.clone();
        let mut has_read_evidence = false;
        for (column, sent) in values {
            let found = pick(row, column);
            if table.map.endpoint.record.as_ref() == Some(column) {
                comparison.marker = compare_marker(sent, found);
                continue;
            }
            if is_offered_key(table, column) {
                continue;
            }
            let is_blank = may_show_sent(table, column, sent, &Value::Null);
            match found {
                None if is_blank => {}
                None => comparison.unshown += 1,
                Some(found) if may_show_sent(table, column, sent, found) => {
                    document::place(&mut untidied, column, sent.clone());
                    if !is_blank {
                        comparison.same += 1;
                        has_read_evidence |= is_read(table, column);
                    }
                }
                Some(_) if is_blank => comparison.filled += 1,
                Some(_) if !is_read(table, column) => comparison.transformed += 1,
                Some(Value::Null) => comparison.dropped += 1,
                Some(_) => comparison.different += 1,
            }
        }
        // The columns that are only written are all that there is to go by.
        if !has_read_evidence {
            comparison.different += std::mem::take(&mut comparison.transformed);
        }
        let sent_keys = match_keys(table, &document::with_values(Value::Null, values));
        comparison.match_key = Identity::of_keys(&sent_keys, &match_keys(table, &untidied));
        comparison
    }

    /// In how many things the row is not what was sent.
    pub fn distance(&self) -> usize {
        let in_values = self.different + self.dropped;
        if self.marker == Identity::Lacking { in_values + 1 } else { in_values }
    }

    /// Whether the row's `record` field or match key shows that it is someone else's.
    pub fn is_stranger(&self) -> bool {
        self.marker == Identity::Other || self.match_key == Identity::Other
    }
}
