//! What restores need: above all, to copy a whole store into another, which may be in another kind of database.

use super::{Store, numbers};
use crate::Result;

/// Each table, with the format that brought it. Commands are left out: by the time of a restore they have been run,
/// or given up.
const TABLES: [(&str, usize); 16] = [
    ("numbers", 1),
    ("rules", 1),
    ("acks", 1),
    ("systems", 1),
    ("cursors", 1),
    ("records", 1),
    ("links", 1),
    ("closed_links", 1),
    ("lookups", 1),
    ("alarms", 1),
    ("log", 1),
    ("results", 1),
    ("problems", 1),
    ("loads", 2),
    ("rollouts", 2),
    ("name_lists", 2),
];

impl Store {
    pub fn is_same_hub(&self, other: &Self) -> bool {
        self.hub == other.hub
    }

    /// Replaces all that this store holds with one snapshot of `source`, in one transaction.
    pub fn copy_from(&self, source: &Self) -> Result<()> {
        self.write(|| {
            self.forget_memory();
            // The source may lack the list of names that this connection writes with.
            self.name_lists.take();
            self.db.execute("DELETE FROM commands", &[])?;
            source.read(|| -> Result<()> {
                for (table, format) in TABLES {
                    self.db.execute(&format!("DELETE FROM {table}"), &[])?;
                    if format <= source.format()? {
                        self.copy_table(source, table)?;
                    }
                }
                Ok(())
            })?;
            self.numbers().put(numbers::TERM, self.term.unwrap_or_default())
        })
    }

    fn copy_table(&self, source: &Self, table: &str) -> Result<()> {
        let mut insert = None;
        let lacks_packed = source.format()? < 2 && matches!(table, "records" | "log");
        let columns = if lacks_packed { "*, NULL" } else { "*" };
        source.db.query(&format!("SELECT {columns} FROM {table}"), &[], &mut |row| {
            let marks = || Vec::from_iter((1..=row.0.len()).map(|n| format!("?{n}"))).join(", ");
            self.db.execute(
                insert.get_or_insert_with(|| format!("INSERT INTO {table} VALUES ({})", marks())),
                row.0,
            )
        })
    }

    /// Like [`Self::copy_from`]. Subscribers may have seen what came after the backup, so they get every record again.
    pub fn restore(&self, backup: &Self) -> Result<()> {
        self.write(|| {
            self.copy_from(backup)?;
            self.cursors().distrust_all()
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_table_is_copied() {
        let made = super::super::FORMATS.concat();
        let mut made =
            Vec::from_iter(made.split("CREATE TABLE ").skip(1).filter_map(|rest| rest.split(' ').next()));
        made.retain(|table| *table != "commands");
        assert_eq!(made, super::TABLES.map(|(table, _)| table));
    }
}
