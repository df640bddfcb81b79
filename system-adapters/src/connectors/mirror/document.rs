//! A remote row as a JSON document, in which a column is a dotted path. Pure.

use crate::mapping::{Cell, Cells, Column, Hint, Native, Precision, Row, Spelling, Table};
use morhub_schemas::{Value, encode_bytes};
use std::sync::Arc;

/// A key that has a dot in it goes before the path that is spelled the same.
pub fn pick<'a>(document: &'a Value, path: &str) -> Option<&'a Value> {
    if let Some(value) = document.get(path) {
        return Some(value);
    }
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    let inner = match (first.parse::<usize>(), document) {
        (Ok(at), Value::Array(items)) => items.get(at).unwrap_or(&Value::Null),
        _ => document.get(first)?,
    };
    if rest.is_empty() || inner.is_null() { Some(inner) } else { pick(inner, rest) }
}

pub fn place(document: &mut Value, path: &str, value: Value) {
    let (first, rest) = match path.split_once('.') {
        Some(parts) if document.get(path).is_none() => parts,
        _ => (path, ""),
    };
    if document.is_null() && first == "0" {
        *document = Value::Array(Arc::default());
    }
    let slot = match (first.parse::<usize>(), document) {
        (Ok(at), Value::Array(items)) if at < items.len() => &mut Arc::make_mut(items)[at],
        (_, Value::Array(items)) => {
            let end = items.len();
            *items = items.iter().cloned().chain([Value::Null]).collect();
            &mut Arc::make_mut(items)[end]
        }
        (_, object) => &mut object[first],
    };
    if rest.is_empty() { *slot = value } else { place(slot, rest, value) }
}

/// Takes a column out of a document. In a list its place stays, and is NULL.
pub fn remove(document: &mut Value, path: &str) {
    let is_removed = document.as_object_mut().is_some_and(|keys| keys.remove(path).is_some());
    if is_removed || pick(document, path).is_none_or(Value::is_null) {
        return;
    }
    match path.split_once('.') {
        Some((first, rest)) if document.as_object().is_some() => remove(&mut document[first], rest),
        _ => place(document, path, Value::Null),
    }
}

pub fn with_values(mut document: Value, values: &[(String, Value)]) -> Value {
    for (path, value) in values {
        place(&mut document, path, value.clone());
    }
    document
}

fn native(column: &Column, document: &Value) -> Native {
    match pick(document, &column.name) {
        Some(value) if column.hint == Hint::Json && !value.is_null() => Native::Text(value.to_string()),
        value => value.map(Native::from_value).unwrap_or_default(),
    }
}

pub fn row(table: &Table, document: &Value) -> Row {
    table.columns[..table.watched_len].iter().map(|column| native(column, document)).collect()
}

pub fn key(table: &Table, document: &Value) -> Row {
    table.key().iter().map(|column| native(column, document)).collect()
}

/// A newer document, with the older one's value in each column that it leaves out.
pub fn completed(table: &Table, mut new: Value, old: Option<&Value>) -> Value {
    let Some(old) = old else { return new };
    for column in &table.columns {
        if pick(&new, &column.name).is_none()
            && let Some(value) = pick(old, &column.name)
        {
            place(&mut new, &column.name, value.clone());
        }
    }
    new
}

/// Cells by their columns' names. Each is spelled like the value that `sample` gives for its column, if any.
pub fn values<'s>(
    table: &Table,
    cells: &Cells,
    sample: impl Fn(&str) -> Option<&'s Value>,
) -> Vec<(String, Value)> {
    let value = |(at, cell): &(usize, Cell)| {
        let column = &table.columns[*at];
        (column.name.clone(), spell(column, cell, sample(&column.name).filter(|sample| !sample.is_null())))
    };
    cells.iter().map(value).collect()
}

fn spell(column: &Column, cell: &Cell, sample: Option<&Value>) -> Value {
    let native = match cell {
        Cell::Value(native) => native.clone(),
        Cell::Time { time, precision } => {
            let own = if *precision == Precision::Date { &Spelling::DateOnly } else { &column.spelling };
            let seen = sample.and_then(|sample| Spelling::of(&Native::from_value(sample)));
            seen.as_ref().unwrap_or(own).spell(*time, *precision, &column.zone)
        }
        Cell::Next | Cell::Computed(_) => Native::Null,
    };
    let text = native.id_part().unwrap_or_default();
    match (column.hint, sample, &native) {
        (_, _, Native::Null) => Value::Null,
        (_, _, Native::Bytes(bytes)) => encode_bytes(bytes),
        (Hint::Json, ..) => serde_json::from_str(&text).unwrap_or(Value::String(text)),
        (_, Some(Value::Bool(_)), Native::Integer(number @ 0..=1))
        | (Hint::Boolean, None, Native::Integer(number)) => Value::Bool(*number != 0),
        (Hint::Boolean, Some(Value::String(_)), Native::Integer(number)) => {
            Value::String((*number != 0).to_string())
        }
        (Hint::Text, ..) | (_, Some(Value::String(_)), _) => Value::String(text),
        (Hint::Integer | Hint::Number, ..) | (_, Some(Value::Number(_)), _) => {
            text.parse().map_or(Value::String(text), Value::Number)
        }
        _ => native.to_value(),
    }
}
