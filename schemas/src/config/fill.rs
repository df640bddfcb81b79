//! What morhub puts into columns that no property gives a value: `insert`, `on_write` and `on_delete.set`.

use super::field::read_writer;
use super::reader::Node;
use super::{Type, keys};
use crate::model::{Expression, Value};
use indexmap::IndexMap;
use serde::Serialize;

/// What goes into a column of a new row.
#[derive(Clone, Debug, Serialize)]
pub enum Fill {
    Constant(Value),
    /// One more than the column's greatest number.
    Next,
    Write(Expression),
    Computed(Computed),
}

/// What an update or a soft delete sets a column to.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Setting {
    Constant(Value),
    Computed(Computed),
}

/// A value that the database works out at each write.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Computed {
    Now,
    Sql(String),
}

pub(super) fn read_fills(node: Option<Node>, declared: &Type) -> IndexMap<String, Fill> {
    let fill = |node: Node| Some((node.key.to_owned(), read_fill(&node, declared)?));
    node.iter().flat_map(Node::entries).filter_map(fill).collect()
}

pub(super) fn read_settings(node: Option<Node>) -> IndexMap<String, Setting> {
    let setting = |node: Node| Some((node.key.to_owned(), read_setting(&node)?));
    node.iter().flat_map(Node::entries).filter_map(setting).collect()
}

fn read_fill(node: &Node, declared: &Type) -> Option<Fill> {
    if !node.is_table() {
        return node.scalar().map(Fill::Constant);
    }
    let mut table = node.table()?;
    let given =
        [keys::fill::NEXT, keys::fill::WRITE, keys::fill::NOW, keys::fill::SQL].map(|key| table.get(key));
    table.finish();
    match given {
        [Some(next), None, None, None] if next.boolean() == Some(true) => Some(Fill::Next),
        [None, Some(write), None, None] => read_writer(&write, declared).map(Fill::Write),
        [None, None, Some(now), None] if now.boolean() == Some(true) => Some(Fill::Computed(Computed::Now)),
        [None, None, None, Some(sql)] => read_sql(&sql).map(Fill::Computed),
        _ => {
            node.wrong(
                "give a constant, `{ next = true }`, `{ write = \"EXPRESSION\" }`, `{ now = true }` or `{ sql = \"SQL\" }`",
            );
            None
        }
    }
}

fn read_setting(node: &Node) -> Option<Setting> {
    if !node.is_table() {
        return node.scalar().map(Setting::Constant);
    }
    let mut table = node.table()?;
    let given = [keys::setting::NOW, keys::setting::SQL].map(|key| table.get(key));
    table.finish();
    match given {
        [Some(now), None] if now.boolean() == Some(true) => Some(Setting::Computed(Computed::Now)),
        [None, Some(sql)] => read_sql(&sql).map(Setting::Computed),
        _ => {
            node.wrong("give a constant, `{ now = true }` or `{ sql = \"SQL\" }`");
            None
        }
    }
}

fn read_sql(node: &Node) -> Option<Computed> {
    let is_given =
        |sql: &str| if sql.trim().is_empty() { Err("the SQL is empty".to_owned()) } else { Ok(()) };
    node.checked(is_given).map(Computed::Sql)
}
