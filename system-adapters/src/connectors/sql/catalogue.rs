//! What `init` and `check` ask of a database besides its schema.

use super::{Dialect, Fault, Role, Sql, joined, select};
use crate::Result;
use crate::connector::Catalogue;
use crate::mapping::{Column, Description, Row, Table};

const SAMPLE: usize = 200;

impl<D: Dialect> Catalogue for Sql<D> {
    fn sample(&mut self, table: &Description) -> Result<Vec<Row>> {
        let columns = joined(
            table
                .columns
                .iter()
                .map(|column| self.db.sendable(D::selected(&D::quote(&column.name), column, Role::Value))),
            ", ",
        );
        self.db.query(format!("SELECT {columns} FROM {} LIMIT {SAMPLE}", self.db.table(&table.name)))
    }

    fn most_alike(&mut self, table: &str, columns: &[&str]) -> Result<i64> {
        let values = Vec::from_iter(
            columns.iter().map(|name| format!("lower(trim(CAST({} AS {})))", D::quote(name), D::TEXT)),
        );
        let sql = format!(
            "SELECT count(*) FROM {} WHERE {} GROUP BY {} ORDER BY 1 DESC LIMIT 1",
            self.db.table(table),
            joined(values.iter().map(|value| format!("{value} <> ''")), " AND "),
            values.join(", ")
        );
        Ok(self.db.query_integer(sql)?.unwrap_or(0))
    }

    fn missing_rights(&mut self, table: Option<&str>, rights: &[&str]) -> Result<Vec<String>> {
        self.db.missing_rights(table, rights)
    }

    fn check_filter(&mut self, table: &Table) -> Result<Option<String>> {
        let selected = select::watched(&self.db, table);
        self.fault_in(table, &selected)
    }

    fn check_value(&mut self, table: &Table, sql: &str) -> Result<Option<String>> {
        self.fault_in(table, &D::computed(sql, &Column::default()))
    }
}

impl<D: Dialect> Sql<D> {
    /// What the database has against selecting something from a table.
    fn fault_in(&mut self, table: &Table, selected: &str) -> Result<Option<String>> {
        let sql = format!("SELECT {selected} FROM {} WHERE 1 = 0", self.db.table(&table.name));
        match self.db.run(&sql.into()) {
            Ok(_) => Ok(None),
            Err(Fault::Refused(refusal)) => Ok(Some(refusal.message)),
            Err(Fault::Error(error)) => Err(error),
        }
    }
}
