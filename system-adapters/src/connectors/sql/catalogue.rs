//! What `init` and `check` ask of a database besides its schema.

use super::{Dialect, Fault, Role, Sql, Statement, joined, select, views};
use crate::Result;
use crate::connector::{Catalogue, Label, Selection};
use crate::mapping::{Column, Description, Native, Row, Table};

const SAMPLE: usize = 200;
const LABELS: usize = 1000;
const EXAMPLE_CHARS: usize = 100;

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

    fn most_alike(&mut self, rows: &Selection, columns: &[&str]) -> Result<i64> {
        let values = Vec::from_iter(columns.iter().map(|name| folded::<D>(name)));
        let mut statement = Statement::default();
        let from = self.rows_with(&mut statement, rows, &values);
        statement.sql =
            format!("SELECT count(*) {from} GROUP BY {} ORDER BY 1 DESC LIMIT 1", values.join(", "));
        Ok(self.db.query_integer(statement)?.unwrap_or(0))
    }

    fn spread(&mut self, rows: &Selection, column: &str) -> Result<Vec<String>> {
        let value = folded::<D>(column);
        let mut statement = Statement::default();
        let from = self.rows_with(&mut statement, rows, std::slice::from_ref(&value));
        statement.sql = format!(
            "SELECT {} FROM (
                SELECT v, row_number() OVER (ORDER BY v) AS n, count(*) OVER () AS total
                FROM (SELECT DISTINCT {value} AS v {from}) different
            ) numbered WHERE n * {SAMPLE} % total < {SAMPLE}",
            self.sent("v")
        );
        self.db.query_texts(statement)
    }

    fn count_found(&mut self, rows: &Selection, column: &str, values: &[String]) -> Result<usize> {
        let value = folded::<D>(column);
        let mut statement = Statement::default();
        let from = self.rows_with(&mut statement, rows, std::slice::from_ref(&value));
        // One value that the database cannot hold would fail the whole query.
        let is_narrow = self.db.is_narrow();
        let possible =
            values.iter().filter(|value| !value.contains('\0') && (value.is_ascii() || !is_narrow));
        let marks = joined(possible.map(|value| D::bind(&mut statement, value.clone())), ", ");
        if marks.is_empty() {
            return Ok(0);
        }
        statement.sql = format!("SELECT count(DISTINCT {value}) {from} AND {value} IN ({marks})");
        Ok(self.db.query_integer(statement)?.and_then(|count| count.try_into().ok()).unwrap_or(0))
    }

    fn labels(&mut self, table: &str, label: &str, value: &str) -> Result<Vec<Label>> {
        let sql = format!(
            "SELECT {}, n, {} FROM (
                SELECT {label} AS l, count(*) AS n, max(substr({}, 1, {EXAMPLE_CHARS})) AS v
                FROM {} WHERE {label} <> '' GROUP BY 1
            ) counted ORDER BY n DESC, l LIMIT {LABELS}",
            self.sent("l"),
            self.sent("v"),
            as_text::<D>(value),
            self.db.table(table),
            label = as_text::<D>(label),
        );
        let label = |[text, rows, example]: [Native; 3]| Label {
            text: text.into_text(),
            rows: rows.integer().unwrap_or(0),
            example: example.into_text(),
        };
        Ok(self.db.query(sql)?.into_iter().map(Native::columns).map(label).collect())
    }

    fn update_code(&mut self, table: &str) -> Result<Vec<String>> {
        self.db.update_code(table)
    }

    fn quoted(&self, column: &str) -> String {
        D::quote(column)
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

    fn check_view(&mut self, table: &Table) -> Result<Option<String>> {
        table.view.as_ref().map_or(Ok(None), |view| views::fault(&mut self.db, table, view))
    }
}

fn as_text<D: Dialect>(column: &str) -> String {
    format!("CAST({} AS {})", D::quote(column), D::TEXT)
}

fn folded<D: Dialect>(column: &str) -> String {
    format!("lower(trim({}))", as_text::<D>(column))
}

impl<D: Dialect> Sql<D> {
    /// The `FROM` and `WHERE` for those of the rows in which none of `values` is blank.
    fn rows_with(&self, statement: &mut Statement, rows: &Selection, values: &[String]) -> String {
        let having = rows.having.iter().map(|(column, text)| match text {
            Some(text) => format!("{} = {}", as_text::<D>(column), D::bind(statement, text.to_string())),
            None => format!("{} IS NULL", D::quote(column)),
        });
        let tests = values.iter().map(|value| format!("{value} <> ''")).chain(having);
        format!("FROM {} WHERE {}", self.db.table(rows.table), joined(tests, " AND "))
    }

    /// What to select for text that may be in no valid encoding.
    fn sent(&self, text: &str) -> String {
        self.db.sendable(D::selected(text, &Column::default(), Role::Value))
    }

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
