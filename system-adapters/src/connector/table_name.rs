//! Comparing the names of tables.

/// Whether a name in the configuration means a table as the database spells it.
pub fn names_table(name: &str, table: &str) -> bool {
    let plain = |text: &str| text.replace('"', "").to_lowercase();
    let name = plain(name);
    let table = plain(table);
    name == table || name.strip_prefix("public.") == Some(&table)
}
