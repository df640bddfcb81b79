//! A row's canonical values, each made when it is first asked for. Most edits leave most fields alone, and making a value
//! of a time or a number costs more than seeing that its column has not changed. Pure.

use super::{Native, Table};
use morhub_schemas::Value;
use morhub_xref::MatchKey;
use std::cell::OnceCell;

/// The values of a row whose fields read no more than this cannot reach [`super::MAX_ROW_BYTES`], unless an expression
/// makes them. So none depends on the others.
const SMALL_ROW_BYTES: usize = 32 << 10;

/// It gives what [`Table::read`] does, by the places of the table's fields.
#[derive(Clone)]
pub struct RowValues<'r> {
    table: &'r Table,
    row: &'r [Native],
    values: Vec<OnceCell<Result<Value, String>>>,
}

impl<'r> RowValues<'r> {
    pub fn new(table: &'r Table, row: &'r [Native]) -> Self {
        let bytes: usize = table.fields.iter().flat_map(|field| &field.reads).map(|at| row[*at].size()).sum();
        let values = if bytes <= SMALL_ROW_BYTES && table.fields.iter().all(|field| field.read.is_none()) {
            vec![OnceCell::new(); table.fields.len()]
        } else {
            table.read(row).into_iter().map(OnceCell::from).collect()
        };
        Self { table, row, values }
    }

    pub fn get(&self, place: usize) -> &Result<Value, String> {
        self.values[place].get_or_init(|| self.make(place))
    }

    /// For a value that will not be asked for again.
    pub fn take(&mut self, place: usize) -> Result<Value, String> {
        self.values[place].take().unwrap_or_else(|| self.make(place))
    }

    pub fn match_keys(&self) -> Vec<MatchKey> {
        self.table.match_keys_by(|place| self.get(place))
    }

    fn make(&self, place: usize) -> Result<Value, String> {
        self.table.fields[place].value_in(&self.table.columns, self.row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mapping::example::{people, person};

    #[test]
    fn it_gives_what_reading_the_whole_row_does_however_large_that_is() {
        let table = people();
        for length in [5, 3 << 20] {
            let text = "x".repeat(length);
            let row = person(&table, &format!("ann@x.no {text} {text}"));
            let mut values = RowValues::new(&table, &row);
            let whole = table.read(&row);
            assert_eq!(whole.iter().any(Result::is_err), length > 5);
            assert_eq!(values.match_keys(), table.match_keys(&whole));
            assert!((0..whole.len()).rev().all(|place| values.take(place) == whole[place]));
        }
    }
}
