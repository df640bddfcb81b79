//! Reads `[systems]` and their maps.

use super::reader::Node;
use super::{Field, Fill, ID, Map, System, Type, check_name, check_url};
use crate::Expression;
use indexmap::IndexMap;

pub(super) fn read(node: &Node, types: &IndexMap<String, Type>) -> IndexMap<String, System> {
    let system = |node: &Node| (node.key.to_owned(), read_system(node, types).unwrap_or_default());
    node.entries().iter().map(system).collect()
}

fn read_system(node: &Node, types: &IndexMap<String, Type>) -> Option<System> {
    match check_name(node.key) {
        Err(cause) => node.wrong(cause),
        Ok(()) if node.key == "master" => node.wrong("`master` is the hub's own name; choose another"),
        Ok(()) => {}
    }
    let mut table = node.table()?;
    let url = table.require("url").and_then(|node| {
        let url = node.string()?;
        check_url(&url, &["sqlite"]).map_err(|cause| node.wrong(cause)).ok().map(|()| url)
    });
    let mut maps = IndexMap::new();
    if let Some(all) = table.require("map") {
        let mapped = all.keys();
        for node in all.entries().iter().filter(|node| node.knows("type", node.key, types.keys())) {
            maps.extend(read_map(node, &types[node.key], &mapped).map(|map| (node.key.to_owned(), map)));
        }
    }
    table.finish();
    Some(System { url: url?, maps })
}

fn read_map(node: &Node, declared: &Type, mapped: &[&str]) -> Option<Map> {
    let mut table = node.table()?;
    let name = table.require("table").and_then(|name| name.string());
    let key = table.get("key").iter().flat_map(Node::list).filter_map(|column| column.string()).collect();
    let mut fields = IndexMap::new();
    for node in table.require("fields").iter().flat_map(Node::entries) {
        if !node.knows("property", node.key, declared.properties.keys()) {
            continue;
        }
        let field = read_field(&node, declared);
        if let Some(target) = declared.properties[node.key].kind.target() {
            if !mapped.contains(&target) {
                node.wrong(format!(
                    "refers to `{target}`, which this system does not map; map that type too"
                ));
            }
            if matches!(field, Some(Field::Computed { .. })) {
                node.wrong("a reference is mapped to a column, not to expressions");
            }
        }
        fields.extend(field.map(|field| (node.key.to_owned(), field)));
    }
    let fill = |node: Node| Some((node.key.to_owned(), read_fill(&node, declared)?));
    let insert = table.get("insert").iter().flat_map(Node::entries).filter_map(fill).collect();
    table.finish();
    Some(Map { line: node.line, table: name?, key, fields, insert })
}

fn read_field(node: &Node, declared: &Type) -> Option<Field> {
    if !node.is_table() {
        return node.string().map(Field::Column);
    }
    let mut table = node.table()?;
    let parts = (table.get("column"), table.get("read"), table.get("write"));
    table.finish();
    match parts {
        (Some(column), None, None) => column.string().map(Field::Column),
        (None, read, write) if read.is_some() || write.is_some() => {
            let column = |node: Node| Some((node.key.to_owned(), read_writer(&node, declared)?));
            let write = write.iter().flat_map(Node::entries).filter_map(column).collect();
            Some(Field::Computed { read: read.and_then(|read| read_expression(&read)), write })
        }
        _ => {
            node.wrong("give either `column`, or `read` and `write` expressions");
            None
        }
    }
}

fn read_fill(node: &Node, declared: &Type) -> Option<Fill> {
    if !node.is_table() {
        return node.scalar().map(Fill::Constant);
    }
    let mut table = node.table()?;
    let parts = (table.get("next").map(|next| next.boolean()), table.get("write"));
    table.finish();
    match parts {
        (Some(Some(true)), None) => Some(Fill::Next),
        (None, Some(write)) => read_writer(&write, declared).map(Fill::Write),
        _ => {
            node.wrong("give a constant, `{ next = true }` or `{ write = \"EXPRESSION\" }`");
            None
        }
    }
}

fn read_expression(node: &Node) -> Option<Expression> {
    Expression::compile(&node.string()?).map_err(|cause| node.wrong(cause)).ok()
}

/// An expression over a record's properties.
fn read_writer(node: &Node, declared: &Type) -> Option<Expression> {
    let expression = read_expression(node)?;
    for name in expression.names().iter().filter(|name| *name != ID) {
        node.knows("property", name, declared.properties.keys());
    }
    Some(expression)
}
