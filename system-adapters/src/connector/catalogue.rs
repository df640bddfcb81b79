//! What `init` and `check` can ask only of a SQL database.

use crate::Result;
use crate::mapping::{Description, Row, Table};

pub trait Catalogue {
    /// Some of a table's rows, with all its columns.
    fn sample(&mut self, table: &Description) -> Result<Vec<Row>>;
    /// The most rows that are alike in these columns, case and outer spaces aside. Blank values do not count.
    fn most_alike(&mut self, table: &str, columns: &[&str]) -> Result<i64>;
    /// Those of `rights` that morhub lacks on a table; or without one, where its own tables go.
    fn missing_rights(&mut self, table: Option<&str>, rights: &[&str]) -> Result<Vec<String>>;
    /// What the database has against the map's `where`, if anything.
    fn check_filter(&mut self, table: &Table) -> Result<Option<String>>;
    /// The same for a value in SQL, which is not run.
    fn check_value(&mut self, table: &Table, sql: &str) -> Result<Option<String>>;
}
