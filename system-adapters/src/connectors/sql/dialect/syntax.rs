//! How a database spells SQL. Pure.

use crate::connector::StateTable;
use crate::connectors::sql::{Param, Statement};
use crate::mapping::{Column, Native};

/// The most values in one `IN` list.
const LIST_LEN: usize = 512;

/// What a selected column is to its row.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A part of the key, which is spelled as in the change log.
    Key,
    Value,
}

/// What a statement does with a parameter.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Store,
    Compare,
}

pub trait Syntax {
    /// Ends a query that locks the rows it can get without waiting.
    const LOCK: &str;
    /// The same, where a stronger lock is needed to keep a row from getting children.
    const LOCK_FOR_DELETE: Option<&str> = None;
    /// Joins a table to those before it, which have few rows.
    const JOIN: &str = "JOIN";
    /// The database takes a list as one parameter, and so can write many rows in one statement.
    const ARRAYS: bool = false;
    /// The database can use an index for `(a, b) > (?, ?)`.
    const ROW_RANGES: bool = true;
    const TYPES: Types;
    /// The type to cast to for text.
    const TEXT: &str = "text";
    /// Follows an insert of entries, so that it replaces those that are there.
    const OR_REPLACE: &str = "ON CONFLICT (name) DO UPDATE SET tag = excluded.tag, body = excluded.body";
    /// Follows the table in an insert that gives no column a value.
    const NO_VALUES: &str = "DEFAULT VALUES";
    /// Follows the columns of an insert, so that it may give a key that the database would otherwise make.
    const OVERRIDING: &str = "";
    /// The length of [`Types::name`], if it has one.
    const MAX_NAME_BYTES: Option<usize> = None;

    fn quote(name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn table(&self, name: &str) -> String {
        Self::quote(name)
    }

    /// The mark for the `n`th parameter.
    fn mark(_n: usize) -> String {
        "?".to_owned()
    }

    /// Adds a parameter, and returns its mark.
    fn bind(statement: &mut Statement, param: impl Into<Param>) -> String {
        statement.params.push(param.into());
        Self::mark(statement.params.len())
    }

    /// The test that stands for a map's `where`.
    fn filter(sql: &str) -> String {
        sql.to_owned()
    }

    /// The expression that stands for a map's `sql` for a column. The line break ends any comment in it.
    fn computed(sql: &str, _column: &Column) -> String {
        format!("({sql}\n)")
    }

    /// A statement to run after making a state table, or upgrading it.
    fn tuning(_table: StateTable) -> Option<String> {
        None
    }

    /// What to select so that `value`, of this column, arrives as a [`Native`].
    fn selected(value: &str, _column: &Column, _role: Role) -> String {
        value.to_owned()
    }

    /// Wraps what is [`Syntax::selected`] of a column outside the key, so that no value in it can fail the query.
    fn sendable(&self, selected: String) -> String {
        selected
    }

    /// A test for whether the server would refuse to send what is [`Syntax::selected`], if it could. A key like that
    /// counts as NULL.
    fn is_unsendable(&self, _selected: &str) -> Option<String> {
        None
    }

    /// Wraps a parameter that may be [`Native::Garbled`], so that it is stored as it was read.
    fn garbled(&self, mark: String) -> String {
        mark
    }

    /// What to sort by, so that the order agrees with `>`.
    fn sorted(value: &str, _column: &Column) -> String {
        value.to_owned()
    }

    /// Makes a parameter into a value of the column's type.
    fn typed(mark: &str, _column: &Column, _purpose: Purpose) -> String {
        mark.to_owned()
    }

    /// The values of a column that are spelled `part` in an ID.
    fn candidates(column: &Column, part: String) -> Vec<Native>;

    /// Splits values into lists that one statement can take.
    fn lists(values: Vec<Native>) -> Vec<Vec<Native>> {
        match values.len() {
            0 => Vec::new(),
            len if Self::ARRAYS || len <= LIST_LEN => vec![values],
            _ => values.chunks(LIST_LEN).map(<[Native]>::to_vec).collect(),
        }
    }

    /// A test that `value` is in a list that is not empty. Padding keeps the number of distinct statements small.
    fn one_of(statement: &mut Statement, value: &str, column: &Column, mut list: Vec<Native>) -> String {
        list.resize(list.len().next_power_of_two(), list[0].clone());
        in_list::<Self>(statement, value, column, list)
    }
}

/// A test that `value` is in a list, with one parameter for each item.
pub fn in_list<S: Syntax + ?Sized>(
    statement: &mut Statement,
    value: &str,
    column: &Column,
    list: Vec<Native>,
) -> String {
    let marks = list.into_iter().map(|item| S::typed(&S::bind(statement, item), column, Purpose::Compare));
    format!("{value} IN ({})", joined(marks, ", "))
}

/// The column types of morhub's own tables.
pub struct Types {
    /// These two sort by their bytes.
    pub name: &'static str,
    pub tag: &'static str,
    pub text: &'static str,
    /// A self-numbering primary key.
    pub serial: &'static str,
    /// An expression for the milliseconds since 1970.
    pub now: &'static str,
    /// Follows the columns in `CREATE TABLE`.
    pub options: &'static str,
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn joined(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(items).join(separator)
}
