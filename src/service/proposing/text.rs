//! Writes a proposal as a commented `morhub.toml`. Pure.

use super::filling::{Fill, Fills};
use super::joins::Join;
use super::maps::{Draft, Field, Map};
use super::properties::Property;
use super::proposal::Proposed;
use super::roles::Role;
use super::sources::Link;
use super::summary::Summary;
use super::systems::System;
use crate::wording::harmless;
use morhub_schemas::Kind;
use morhub_system_adapters::SurveyedColumn as Column;

const HEAD: &str = "\
# Proposed by `morhub init` from names, types and samples. Read it before the first sync, which writes to every
# system. What is commented out was unsure. `morhub check` and `morhub plan` change nothing.
";

pub fn file(systems: &[System], drafts: &[Draft], summary: &Summary) -> String {
    let mut lines = vec![HEAD.to_owned()];
    for (at, System { name, url, .. }) in systems.iter().enumerate() {
        lines.extend([format!("[systems.{name}]"), format!("url = {}", string(url))]);
        if !drafts.iter().any(|one| one.proposed.reason.is_sure && one.proposed.tables.contains_key(&at)) {
            lines.push(format!("[systems.{name}.map]"));
        }
        for left in summary.left_out.iter().filter(|left| left.what == "tables" && left.of == *name) {
            lines.extend(listed(&format!("Tables with {}", left.why), left.names.iter()));
        }
        lines.push(String::new());
    }
    for Draft { proposed, maps } in drafts {
        let maps = maps.iter().flat_map(|one| map(&proposed.name, &systems[one.system].name, one));
        let block = declaration(proposed).into_iter().chain(maps);
        if proposed.reason.is_sure {
            lines.extend(block);
        } else {
            lines.push(comment(&format!("Unsure: {}.", proposed.reason.text)));
            lines.extend(block.map(|line| if line.is_empty() { line } else { format!("# {line}") }));
        }
    }
    lines.join("\n")
}

/// TOML takes no control character as it is, and neither should a terminal that shows the file.
fn string(text: &str) -> String {
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04X}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escaped)))
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_bare { name.to_owned() } else { string(name) }
}

fn list<'a>(texts: impl IntoIterator<Item = &'a String>) -> String {
    format!("[{}]", Vec::from_iter(texts.into_iter().map(|text| string(text))).join(", "))
}

fn comment(text: &str) -> String {
    format!("# {}", harmless(text))
}

fn listed<'a>(title: &str, names: impl Iterator<Item = &'a String>) -> Option<String> {
    let names = Vec::from_iter(names.map(String::as_str));
    (!names.is_empty()).then(|| comment(&format!("{title}: {}", names.join(", "))))
}

fn assignment((column, fill): &(&Column, Fill)) -> String {
    let value = match fill {
        Fill::Text(text) => string(text),
        Fill::Number(number) => number.to_string(),
        Fill::Flag(flag) => flag.to_string(),
        Fill::Now => "{ now = true }".to_owned(),
        Fill::Write(expression) => format!("{{ write = {} }}", string(expression)),
        Fill::Sql(sql) => format!("{{ sql = {} }}", string(sql)),
    };
    format!("{} = {value}", key(&column.name))
}

/// `NAME = { COLUMN = VALUE, … }`, unless there is no column.
fn assignments(name: &str, fills: &Fills) -> Option<String> {
    (!fills.is_empty())
        .then(|| format!("{name} = {{ {} }}", Vec::from_iter(fills.iter().map(assignment)).join(", ")))
}

fn entry(property: &Property, value: &str) -> String {
    let line = format!("{} = {value}", key(&property.name));
    property.doubt.as_ref().map_or(line.clone(), |doubt| format!("# {line}    {}", comment(doubt)))
}

fn declaration(proposed: &Proposed) -> Vec<String> {
    let mut lines = vec![format!("[types.{}]", proposed.name)];
    if !proposed.match_key.is_empty() {
        lines.push(format!(
            "match = [{}]    # no two rows of one system share this",
            list(&proposed.match_key)
        ));
    } else if proposed.tables.len() > 1 {
        lines.push(comment(
            "No match key is sure. Without one, what two systems both have already becomes two records.",
        ));
    }
    lines.extend([String::new(), format!("[types.{}.properties]", proposed.name)]);
    lines.extend(proposed.properties.iter().map(|property| {
        match Kind::NAMED.iter().find(|(_, kind)| *kind == property.kind) {
            Some((name, _)) => entry(property, &string(name)),
            None => entry(
                property,
                &format!("{{ ref = {} }}", string(property.kind.target().unwrap_or_default())),
            ),
        }
    }));
    lines.push(String::new());
    lines
}

fn offer_next(column: &Column) -> [String; 3] {
    [
        comment(&format!(
            "To decide: a new row needs its own {}. The next line takes the greatest plus one. That is safe only if",
            column.name
        )),
        comment(
            "the application does the same, or adds no rows, and not if it keeps a counter. Else set `create = false`.",
        ),
        format!("# insert.{} = {{ next = true }}", key(&column.name)),
    ]
}

fn map(type_name: &str, system: &str, map: &Map) -> Vec<String> {
    let Map { table, filling, .. } = map;
    let path = format!("systems.{system}.map.{type_name}");
    let mut lines = vec![format!("[{path}]"), format!("table = {}", string(&table.table))];
    lines.extend((!table.has_primary_key).then(|| format!("key = {}", list(&table.key))));
    lines.extend(
        (!filling.fills.is_empty()).then(|| comment("For a new row, where its record has no value:")),
    );
    // With a line for each, one more can be uncommented.
    lines.extend(filling.fills.iter().map(|fill| format!("insert.{}", assignment(fill))));
    let unfillable = filling.unfillable.iter().map(|column| &column.name);
    match listed("No row is inserted, since nothing can fill", unfillable) {
        Some(reason) => lines.push(format!("create = false    {reason}")),
        None => lines.extend(filling.serials.iter().copied().flat_map(offer_next)),
    }
    lines.extend(assignments("on_write", &map.on_write));
    lines.extend(assignments("set", &map.on_delete).map(|set| format!("on_delete = {{ {set} }}")));
    lines.extend(
        map.unclear_delete().map(|_| "on_delete = \"keep\"    # until its soft delete is decided".to_owned()),
    );
    lines.extend(table.with_role(Role::ChangedAt).next().map(|column| {
        format!(
            "# modified = {}    # if every edit sets it, and in the system's `timezone`",
            string(&column.name)
        )
    }));
    lines.extend(map.joins.iter().map(join));
    lines.extend([String::new(), format!("[{path}.fields]")]);
    lines.extend(map.fields.iter().map(field));
    lines.extend(listed("Not mapped", map.unmapped().map(|column| &column.name)));
    lines.push(String::new());
    lines
}

fn join(join: &Join) -> String {
    let (table, column) = (join.step.table, &join.step.column.name);
    let mut keys = vec![format!("table = {}", string(&table.table))];
    keys.extend((!table.has_primary_key).then(|| format!("key = {}", list(&table.key))));
    keys.push(match (join.step.link, &join.holder) {
        (Link::On | Link::Pairs, _) => format!("on = {}", string(column)),
        (_, Some(holder)) => format!("via = {}", string(&format!("{holder}.{column}"))),
        (_, None) => format!("via = {}", string(column)),
    });
    let pairs = table.labelling().filter(|_| join.step.link == Link::Pairs);
    keys.extend(pairs.map(|pairs| format!("pairs = {}", list([&pairs.label.name, &pairs.value.name]))));
    keys.extend(
        (!join.conditions.is_empty()).then(|| format!("where = {}", string(&join.conditions.join(" AND ")))),
    );
    keys.extend((!join.first.is_empty()).then(|| format!("first = {}", list(&join.first))));
    keys.extend((join.step.link == Link::Lookup).then(|| "lookup = true".to_owned()));
    keys.extend(join.creates.then(|| "create = true".to_owned()));
    keys.extend(assignments("insert", &join.filling.fills));
    keys.extend(assignments("on_write", &join.on_write));
    format!("{}join.{} = {{ {} }}", if join.is_unsure { "# " } else { "" }, join.name, keys.join(", "))
}

fn field(field: &Field) -> String {
    let column = string(&field.column);
    match field.is_blank_null {
        true => entry(field.property, &format!("{{ column = {column}, null = [\"\"] }}")),
        false => entry(field.property, &column),
    }
}
