//! A remote table has no schema to read, so its columns are those that its map names. Pure.

use crate::mapping::{Column, DefaultValue, Description, Hint, Spelling, is_plain, read_columns};
use morhub_schemas::config::{Config, Fill, Map, Setting, Source, Type};
use morhub_schemas::{Digest, Kind, Value};
use std::collections::BTreeMap;

fn hint_of_constant(value: &Value) -> Hint {
    if value.is_boolean() { Hint::Boolean } else { Hint::Any }
}

fn columns(map: &Map, declared: &Type) -> Vec<(String, Hint)> {
    let mut columns = Vec::from_iter(map.key.iter().map(|name| (name.clone(), Hint::Any)));
    for (property, field) in &map.fields {
        let hint = match declared.properties[morhub_schemas::slot::property(property)].kind {
            _ if field.form.separator.is_some() => Hint::Text,
            _ if declared.is_set(property) => Hint::Json,
            _ if !is_plain(field) => Hint::Any,
            Kind::Integer if field.form.scale.is_none() => Hint::Integer,
            Kind::Integer | Kind::Decimal | Kind::Float => Hint::Number,
            Kind::Boolean => Hint::Boolean,
            Kind::Date | Kind::Timestamp => Hint::Time,
            Kind::Json => Hint::Json,
            Kind::Ref(_) => Hint::Any,
            Kind::String | Kind::Email | Kind::Phone | Kind::Bytes => Hint::Text,
        };
        columns.extend(read_columns(map, field).into_iter().map(|name| (name, hint)));
        if let Source::Computed { write, .. } = &field.source {
            columns.extend(write.keys().map(|name| (name.clone(), Hint::Any)));
        }
        columns.extend(field.modified.iter().map(|name| (name.clone(), Hint::Time)));
    }
    columns.extend(map.modified.iter().map(|name| (name.clone(), Hint::Time)));
    let hint_of_fill =
        |fill: &Fill| if let Fill::Constant(value) = fill { hint_of_constant(value) } else { Hint::Any };
    columns.extend(map.insert.iter().map(|(name, fill)| (name.clone(), hint_of_fill(fill))));
    for (name, setting) in map.on_delete.settings() {
        columns.push((
            name.clone(),
            if let Setting::Constant(value) = setting { hint_of_constant(value) } else { Hint::Any },
        ));
    }
    columns
}

/// Each table of a system, by its path.
pub fn describe(config: &Config, system: &str) -> BTreeMap<String, Description> {
    let mut descriptions = BTreeMap::new();
    for (type_name, map) in &config.systems[system].maps {
        let description = descriptions
            .entry(map.table.clone())
            .or_insert_with(|| Description { name: map.table.clone(), ..Description::default() });
        description.unique.push(map.key.clone());
        description.watched_as.push(type_name.clone());
        for (name, hint) in columns(map, &config.types[type_name]) {
            if description.columns.iter().all(|column| column.name != name) {
                let default =
                    if map.key.contains(&name) { DefaultValue::Computed } else { DefaultValue::None };
                let spelling = Spelling::Text { separator: 'T', digits: 0, suffix: "Z" };
                // Without a place to know it by, a column with another name is another column.
                let ordinal = Digest::of(&name).number();
                description.columns.push(Column {
                    name,
                    ordinal,
                    hint,
                    default,
                    spelling,
                    ..Column::default()
                });
            }
        }
    }
    descriptions
}
