//! Gathers a transaction's inserts into one table, since a statement costs PostgreSQL far more than one more row.

use super::Encoded;
use crate::store::database::Insert;
use std::collections::HashMap;

/// The most rows in one statement. Fewer are sent in powers of two, so that few statements have to be prepared.
const MAX_ROWS: usize = 128;
const MAX_BYTES: usize = 1 << 20;

pub struct Gathered {
    pub insert: &'static Insert,
    rows: Vec<Vec<Encoded>>,
    /// The place in `rows` of each key. One statement cannot write a key twice.
    places: HashMap<Vec<Encoded>, usize>,
    bytes: usize,
}

impl Gathered {
    pub fn new(insert: &'static Insert) -> Self {
        Self { insert, rows: Vec::new(), places: HashMap::new(), bytes: 0 }
    }

    pub fn add(&mut self, row: Vec<Encoded>) {
        self.bytes += row.iter().map(Encoded::len).sum::<usize>();
        let place = match self.insert.key_columns {
            0 => self.rows.len(),
            width => *self.places.entry(row[..width].to_vec()).or_insert(self.rows.len()),
        };
        match self.rows.get_mut(place) {
            Some(earlier) => *earlier = row,
            None => self.rows.push(row),
        }
    }

    pub fn is_full(&self) -> bool {
        self.rows.len() >= MAX_ROWS || self.bytes >= MAX_BYTES
    }

    /// The statements that write the rows, each with its parameters.
    pub fn into_statements(self) -> Vec<(String, Vec<Encoded>)> {
        let mut statements = Vec::new();
        let mut rows = self.rows.into_iter();
        while let Some(power) = rows.len().checked_ilog2() {
            let count = 1 << power;
            statements.push((self.insert.sql_for(count), rows.by_ref().take(count).flatten().collect()));
        }
        statements
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::database::cells;
    use crate::store::postgres::encode;

    const PAIRS: Insert = Insert {
        table: "pairs",
        sql: "INSERT INTO pairs VALUES (?1, ?2) ON CONFLICT (a) DO UPDATE SET b = excluded.b",
        key_columns: 1,
    };

    #[test]
    fn the_last_row_of_each_key_is_written() {
        let mut gathered = Gathered::new(&PAIRS);
        for (a, b) in [("x", 1), ("y", 2), ("x", 3), ("z", 4)] {
            gathered.add(encode(cells![a, b]));
        }
        let two = "INSERT INTO pairs VALUES (?1, ?2), (?3, ?4) ON CONFLICT (a) DO UPDATE SET b = excluded.b";
        assert_eq!(
            gathered.into_statements(),
            [
                (two.to_owned(), encode(cells!["x", 3, "y", 2])),
                (PAIRS.sql.to_owned(), encode(cells!["z", 4]))
            ]
        );
    }
}
