//! Logical replication that would take in morhub's tables by itself.

use super::Postgres;
use super::rights::Home;
use crate::Result;
use crate::connectors::sql::Execute;
use crate::mapping::Native;

/// Why no table may be made yet. A subscriber stops for good at the first change to a table that it lacks.
pub fn objection(db: &mut Postgres) -> Result<Option<String>> {
    let has_schemas = "SELECT 1 WHERE to_regclass('pg_catalog.pg_publication_namespace') IS NOT NULL";
    let of_schema = if db.query(has_schemas)?.is_empty() {
        String::new()
    } else {
        let schema = Home::find(db)?.schema_id();
        format!("OR oid IN (SELECT pnpubid FROM pg_publication_namespace WHERE pnnspid = {schema})")
    };
    let sql =
        format!("SELECT quote_ident(pubname) FROM pg_publication WHERE puballtables {of_schema} ORDER BY 1");
    let names = Vec::from_iter(db.query(sql)?.into_iter().flatten().map(Native::into_text));
    if names.is_empty() {
        return Ok(None);
    }
    Ok(Some(format!(
        "the publication {} would take in morhub's new tables, and a subscriber that lacks them would stop. Either \
         publish a list of tables instead; or run each CREATE TABLE, CREATE INDEX and ALTER TABLE on a morhub_ table that \
         `morhub plan --sql` prints, first on every subscriber that is a database, and then here as morhub's user",
        names.join(", ")
    )))
}
