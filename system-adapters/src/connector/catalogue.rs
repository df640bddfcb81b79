//! What `init` and `check` can ask only of a SQL database.

use crate::Result;
use crate::mapping::{Description, Row, Table};

/// Some of a table's rows.
pub struct Selection<'a> {
    pub table: &'a str,
    /// Columns, each with the text that it holds in those rows, or with `None` for NULL.
    pub having: Vec<(&'a str, Option<&'a str>)>,
}

/// A value of a column that says what each row is for, such as a key in a table of keys and values.
pub struct Label {
    pub text: String,
    pub rows: i64,
    /// The start of a value that goes with it.
    pub example: String,
}

pub trait Catalogue {
    /// Some of a table's rows, with all its columns.
    fn sample(&mut self, table: &Description) -> Result<Vec<Row>>;
    /// The most rows that are alike in these columns, case and outer spaces aside. Blank values do not count.
    fn most_alike(&mut self, rows: &Selection, columns: &[&str]) -> Result<i64>;
    /// Some of a column's values that are not blank, in lower case, taken evenly from all that it has.
    fn spread(&mut self, rows: &Selection, column: &str) -> Result<Vec<String>>;
    /// How many of some values in lower case a column has, case and outer spaces aside.
    fn count_found(&mut self, rows: &Selection, column: &str, values: &[String]) -> Result<usize>;
    /// The commonest values of the column `label`, each with an example from the column `value`.
    fn labels(&mut self, table: &str, label: &str, value: &str) -> Result<Vec<Label>>;
    /// The source of what the database itself does when a row is updated. A column that it sets shows as `NAME =`.
    fn update_code(&mut self, table: &str) -> Result<Vec<String>>;
    /// A column's name as it stands in SQL.
    fn quoted(&self, column: &str) -> String;
    /// Those of `rights` that morhub lacks on a table; or without one, where its own tables go.
    fn missing_rights(&mut self, table: Option<&str>, rights: &[&str]) -> Result<Vec<String>>;
    /// What the database has against the map's `where`, if anything.
    fn check_filter(&mut self, table: &Table) -> Result<Option<String>>;
    /// The same for a value in SQL, which is not run.
    fn check_value(&mut self, table: &Table, sql: &str) -> Result<Option<String>>;
    /// The mistake, if the table is a view that cannot be read, has a key twice, or is to be written and cannot be
    /// locked. It reads the whole view.
    fn check_view(&mut self, table: &Table) -> Result<Option<String>>;
}
