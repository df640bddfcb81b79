//! Which tables an application has, and what they look like.

use crate::Result;
use crate::mapping::{Description, Table};
use morhub_schemas::Digest;

pub trait Schema {
    /// The application's tables, without morhub's own and without views.
    fn table_names(&mut self) -> Result<Vec<String>>;

    /// `None` if there is no such table or view.
    fn describe(&mut self, table: &str) -> Result<Option<Description>>;

    /// Changes when one of the tables does, or one of its columns or triggers. The adapter then describes them again.
    fn schema_version(&mut self, tables: &[Table], freshness: Freshness) -> Result<Digest>;
}

/// How old an answer may be. A server's catalogue is too slow to read at every step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Freshness {
    Current,
    /// About a second old at most.
    Recent,
}
