//! Reading the database's catalogue.

use crate::Result;
use crate::mapping::{Description, Reference, Table};
use morhub_schemas::Digest;

pub trait Introspect {
    /// All tables, morhub's own among them.
    fn table_names(&mut self) -> Result<Vec<String>>;

    fn describe(&mut self, table: &str) -> Result<Option<Description>>;

    /// The foreign keys that point at a table, which is named as the database spells it.
    fn referrers(&mut self, table: &str) -> Result<Vec<Reference>>;

    /// See [`crate::connector::Schema::schema_version`].
    fn schema_version(&mut self, tables: &[Table]) -> Result<Digest>;

    /// See [`crate::connector::Catalogue::update_code`].
    fn update_code(&mut self, _table: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// See [`crate::connector::Catalogue::missing_rights`].
    fn missing_rights(&mut self, table: Option<&str>, rights: &[&str]) -> Result<Vec<String>>;
}
