//! Writes a proposal as a commented `morhub.toml`. Pure.

use super::names;
use super::proposal::{Property, Proposed};
use crate::wording::harmless;
use morhub_schemas::{Kind, to_json};
use morhub_system_adapters::{Survey, SurveyedColumn};

/// A system's name, URL and tables.
pub type System<'a> = (&'a str, &'a str, &'a [Survey]);

const HEAD: &str = "\
# Proposed by `morhub init` from names, types and samples. Read it before the first sync, which writes to every
# system. What is commented out was unsure. `morhub check` and `morhub plan` change nothing.
";

pub fn file(systems: &[System], types: &[Proposed]) -> String {
    let mut lines = vec![HEAD.to_owned()];
    for (system, (name, url, tables)) in systems.iter().enumerate() {
        lines.extend([format!("[systems.{name}]"), format!("url = {}", to_json(url))]);
        if !types.iter().any(|one| one.is_sure && one.tables.contains_key(&system)) {
            lines.push(format!("[systems.{name}.map]"));
        }
        let is_used = |table: &&Survey| {
            types.iter().any(|one| one.tables.get(&system).is_some_and(|used| used.table == table.table))
        };
        lines.extend(listed(
            "Tables without a partner or a key",
            tables.iter().filter(|table| !is_used(table)).map(|table| &table.table),
        ));
        lines.push(String::new());
    }
    for proposed in types.iter().filter(|one| one.is_sure).chain(types.iter().filter(|one| !one.is_sure)) {
        let maps = proposed
            .tables
            .iter()
            .flat_map(|(system, table)| map(proposed, *system, systems[*system].0, table));
        let block = declaration(proposed).into_iter().chain(maps);
        if proposed.is_sure {
            lines.extend(block);
        } else {
            lines.push(
                "# Unsure: these tables have different names, and may not hold the same things.".to_owned(),
            );
            lines.extend(block.map(|line| if line.is_empty() { line } else { format!("# {line}") }));
        }
    }
    lines.join("\n")
}

fn key(name: &str) -> String {
    if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') { name.to_owned() } else { to_json(&name) }
}

fn listed<'a>(title: &str, names: impl Iterator<Item = &'a String>) -> Option<String> {
    let names = Vec::from_iter(names.map(|name| harmless(name)));
    (!names.is_empty()).then(|| format!("# {title}: {}", names.join(", ")))
}

fn entry(property: &Property, value: &str) -> String {
    let line = format!("{} = {value}", key(&property.name));
    property.doubt.map_or(line.clone(), |doubt| format!("# {line}    # {doubt}"))
}

fn declaration(proposed: &Proposed) -> Vec<String> {
    let mut lines = vec![format!("[types.{}]", proposed.name)];
    if !proposed.match_key.is_empty() {
        lines.push(format!(
            "match = [{}]    # no two rows of one system share this",
            to_json(&proposed.match_key)
        ));
    } else if proposed.tables.len() > 1 {
        lines.push(
            "# No match key is sure. Without one, what two systems both have already becomes two records."
                .to_owned(),
        );
    }
    lines.extend([String::new(), format!("[types.{}.properties]", proposed.name)]);
    lines.extend(proposed.properties.iter().map(|property| {
        match Kind::NAMED.iter().find(|(_, kind)| *kind == property.kind) {
            Some((name, _)) => entry(property, &to_json(name)),
            None => entry(property, &format!("{{ ref = {} }}", to_json(&property.kind.target()))),
        }
    }));
    lines.push(String::new());
    lines
}

/// The application may count such a column up by itself, and its next insert would fail on a number that morhub took.
fn is_serial(column: &SurveyedColumn, is_key: bool) -> bool {
    (is_key || column.unique)
        && column.parent.is_none()
        && matches!(column.kind, Kind::Integer | Kind::Decimal)
}

fn offer_next(column: &SurveyedColumn) -> [String; 3] {
    [
        format!("# To decide: a new row needs its own {}. The next line takes the greatest plus one. That is safe only if", harmless(&column.name)),
        "# the application does the same, or adds no rows, and not if it keeps a counter. Else set `create = false`.".to_owned(),
        format!("# insert.{} = {{ next = true }}", key(&column.name)),
    ]
}

/// What a required column gets in a row that morhub inserts, if anything can be made up for it.
fn filler(column: &SurveyedColumn, is_key: bool) -> Option<String> {
    let is_distinct = is_key || column.unique;
    Some(match column.kind {
        _ if column.parent.is_some() => return None,
        Kind::String if is_distinct => match column.max_chars.filter(|chars| *chars < 36) {
            Some(chars) => format!("{{ write = \"id[-{}:]\" }}", chars.min(12)),
            None => "{ write = \"id\" }".to_owned(),
        },
        _ if is_distinct => return None,
        Kind::Integer | Kind::Decimal | Kind::Float => "0".to_owned(),
        Kind::Boolean => "false".to_owned(),
        Kind::Date | Kind::Timestamp => "\"1970-01-01 00:00:00\"".to_owned(),
        Kind::Json => "\"{}\"".to_owned(),
        _ => "\"\"".to_owned(),
    })
}

fn map(proposed: &Proposed, system: usize, system_name: &str, table: &Survey) -> Vec<String> {
    let path = format!("systems.{system_name}.map.{}", proposed.name);
    let mut lines = vec![format!("[{path}]"), format!("table = {}", to_json(&table.table))];
    lines.extend((!table.has_primary_key).then(|| format!("key = {}", to_json(&table.key))));
    let mapped = |column: &SurveyedColumn| {
        let has_it =
            |property: &&Property| property.columns.get(&system).is_some_and(|own| own.name == column.name);
        proposed.properties.iter().find(has_it)
    };
    let mut fills = Vec::new();
    let mut serials = Vec::new();
    let mut unfillable = Vec::new();
    for column in table.columns.iter().filter(|column| column.required) {
        let property = mapped(column).filter(|property| property.doubt.is_none());
        let always_has_value = |property: &Property| {
            property.columns.len() == proposed.tables.len()
                && property.columns.values().all(|other| !other.nullable)
        };
        let is_key = table.key.contains(&column.name);
        match filler(column, is_key) {
            _ if property.is_some_and(always_has_value) => {}
            _ if is_serial(column, is_key) => serials.push(column),
            // With a line for each, one more can be uncommented.
            Some(value) => fills.push(format!("insert.{} = {value}", key(&column.name))),
            None => unfillable.extend(property.is_none().then_some(&column.name)),
        }
    }
    if !fills.is_empty() {
        lines.push("# For required columns, where a record has no value:".to_owned());
        lines.extend(fills);
    }
    match listed("No row is inserted, since nothing can fill", unfillable.into_iter()) {
        Some(reason) => lines.push(format!("create = false    {reason}")),
        None => lines.extend(serials.into_iter().flat_map(offer_next)),
    }
    let modified = table
        .columns
        .iter()
        .find(|column| names::CHANGED.contains(&names::of_column(&column.name, "", false).as_str()));
    lines.extend(modified.map(|column| format!("# modified = {}", to_json(&column.name))));
    lines.extend([String::new(), format!("[{path}.fields]")]);
    lines.extend(
        proposed
            .properties
            .iter()
            .filter_map(|property| Some(entry(property, &to_json(&property.columns.get(&system)?.name)))),
    );
    let unmapped =
        table.columns.iter().filter(|column| mapped(column).is_none() && !table.key.contains(&column.name));
    lines.extend(listed("Not mapped", unmapped.map(|column| &column.name)));
    lines.push(String::new());
    lines
}
