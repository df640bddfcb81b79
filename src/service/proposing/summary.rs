//! Says what a proposal has paired, what it has left out, and what a person must decide. Pure.

use super::filling::Filling;
use super::joins::Join;
use super::maps::{Draft, Field, Map};
use super::names;
use super::roles::{self, Role};
use super::schema::{Schema, Table};
use super::sources::{Link, Source};
use super::systems::System;
use morhub_system_adapters::SurveyedColumn as Column;
use serde::Serialize;
use std::collections::HashSet;

#[derive(Default, Serialize)]
pub struct Summary {
    pub types: Vec<String>,
    /// The types that are commented out.
    pub unsure: Vec<String>,
    /// The environment variables that stand for passwords.
    pub variables: Vec<String>,
    pub paired: Vec<Paired>,
    pub left_out: Vec<LeftOut>,
    pub decide: Vec<String>,
}

#[derive(Serialize)]
pub struct Paired {
    #[serde(rename = "type")]
    pub type_name: String,
    /// Each as `SYSTEM.TABLE`, and so are those that are `joined`.
    pub tables: Vec<String>,
    pub joined: Vec<String>,
    pub why: String,
    pub properties: Vec<String>,
    #[serde(rename = "match")]
    pub match_key: Vec<String>,
}

#[derive(Serialize)]
pub struct LeftOut {
    /// `tables`, `columns` or `properties`.
    pub what: &'static str,
    /// Their system, their `SYSTEM.TABLE` or their type.
    pub of: String,
    pub names: Vec<String>,
    pub why: String,
}

pub fn of(systems: &[System], schemas: &[Schema], drafts: &[Draft]) -> Summary {
    let mut summary = Summary::default();
    summary.variables.extend(systems.iter().filter_map(|system| system.secret.clone()));
    for draft in drafts {
        summary.add_type(systems, draft);
    }
    for (at, (system, schema)) in systems.iter().zip(schemas).enumerate() {
        let maps = drafts.iter().flat_map(|draft| &draft.maps).filter(|map| map.system == at);
        let used = Vec::from_iter(
            maps.flat_map(|map| map.joins.iter().map(|join| join.step.table).chain([map.table])),
        );
        for table in schema.tables.iter().filter(|table| used.iter().all(|other| other.table != table.table))
        {
            let why = if table.key.is_empty() { "no key" } else { "no partner" };
            summary.leave_out("tables", &system.name, &table.table, why);
        }
        if schema.tables.is_empty() {
            summary.decide.push(format!(
                "{} has no table that morhub may read. Check its URL and its user's rights.",
                system.name
            ));
        }
    }
    // Several types may join one table.
    let mut said = HashSet::new();
    summary.decide.retain(|decision| said.insert(decision.clone()));
    summary
}

impl Summary {
    fn leave_out(&mut self, what: &'static str, of: &str, name: &str, why: &str) {
        match self.left_out.iter_mut().find(|other| (other.what, &*other.of, &*other.why) == (what, of, why))
        {
            Some(other) => other.names.push(name.to_owned()),
            None => {
                self.left_out.push(LeftOut { what, of: of.into(), names: vec![name.into()], why: why.into() })
            }
        }
    }

    fn add_type(&mut self, systems: &[System], Draft { proposed, maps }: &Draft) {
        let name = &proposed.name;
        let place = |map: &Map, table: &Table| format!("{}.{}", systems[map.system].name, table.table);
        let tables = Vec::from_iter(maps.iter().map(|map| place(map, map.table)));
        if !proposed.reason.is_sure {
            self.unsure.push(name.clone());
            let (tables, why) = (tables.join(" and "), &proposed.reason.text);
            self.decide.push(format!("Whether to sync {tables} as {name}, which is commented out: {why}."));
            return;
        }
        for property in &proposed.properties {
            property.doubt.iter().for_each(|why| self.leave_out("properties", name, &property.name, why));
        }
        if proposed.match_key.is_empty() && maps.len() > 1 {
            self.decide.push(format!(
                "A match key for {name}. Without one, what two systems both have already becomes two records."
            ));
        }
        let mut joined = Vec::new();
        for (map, table) in maps.iter().zip(&tables) {
            for column in map.unmapped() {
                let is_data = roles::of(column, &map.table.name) == Role::Data;
                self.leave_out(
                    "columns",
                    table,
                    &column.name,
                    if is_data { "no partner" } else { "bookkeeping" },
                );
            }
            self.decide.extend(about_new_rows(table, &map.filling));
            self.decide.extend(map.fields.iter().filter_map(|field| about_length(table, field)));
            self.decide.extend(map.fields.iter().filter_map(|field| about_absence(table, field, maps.len())));
            self.decide.extend(map.unclear_delete().map(|column| {
                format!(
                    "How {} marks the deleted rows of {table}. Give the map a `where` that leaves those out, or a soft delete. \
                     Until then they are synced like any, and morhub deletes no row there.",
                    column.name
                )
            }));
            self.decide.extend(about_versions(table, map));
            self.decide.extend(about_logins(table, map).filter(|_| maps.len() > 1));
            for join in map.joins.iter().filter(|join| !join.is_unsure) {
                let table = place(map, join.step.table);
                self.decide.extend(about_new_rows(&table, &join.filling));
                self.decide.extend(about_join(&table, map, join));
                if !joined.contains(&table) {
                    joined.push(table);
                }
            }
        }
        self.types.push(name.clone());
        self.paired.push(Paired {
            type_name: name.clone(),
            tables,
            joined,
            why: proposed.reason.text.clone(),
            properties: proposed.settled().map(|property| property.name.clone()).collect(),
            match_key: proposed.match_key.clone(),
        });
    }
}

fn about_new_rows(table: &str, Filling { serials, unfillable, guesses, .. }: &Filling) -> Vec<String> {
    if !unfillable.is_empty() {
        let columns = Vec::from_iter(unfillable.iter().map(|column| column.name.as_str())).join(", ");
        return vec![format!(
            "What new rows of {table} get in {columns}. Until then it has `create = false`, and gets none."
        )];
    }
    let serial = |column: &&Column| {
        format!(
            "How new rows of {table} get their {}. `check` fails until then; see the comment in its map.",
            column.name
        )
    };
    let guess =
        |(column, guess): &(&Column, String)| format!("New rows of {table} get {} = {guess}.", column.name);
    serials.iter().map(serial).chain(guesses.iter().map(guess)).collect()
}

fn about_length(table: &str, Field { property, source, column, .. }: &Field) -> Option<String> {
    let most =
        source.column.max_chars.filter(|_| property.doubt.is_none() && property.kind.target().is_none())?;
    let is_too_long = |other: &Source| {
        !other.is_at(source)
            && other.link() != Some(Link::Lookup)
            && other.examples().iter().any(|value| value.chars().count() > most)
    };
    property.sources.values().any(is_too_long).then(|| {
        format!(
            "What becomes of values of {} that are longer than the {most} characters of {column} in {table}. Each is a \
             problem, unless the field has `overflow = \"cut\"`.",
            property.name
        )
    })
}

/// No row of a lookup stands for a missing value.
fn about_absence(table: &str, Field { property, source, .. }: &Field, systems: usize) -> Option<String> {
    let step = source.path.last().filter(|step| step.link == Link::Lookup && step.column.required)?;
    // A row that only links to the lookup is left out, or deleted.
    if source.path.iter().rev().nth(1).is_some_and(|above| above.link == Link::On) {
        return None;
    }
    let may_lack = |other: &Source| {
        let has_gaps = other.column.sample.iter().any(|value| value.as_ref().is_none_or(String::is_empty));
        !other.is_at(source)
            && (has_gaps || other.path.iter().any(|step| matches!(step.link, Link::On | Link::Pairs)))
    };
    let may_be_absent = property.sources.len() < systems || property.sources.values().any(may_lack);
    (property.doubt.is_none() && may_be_absent).then(|| {
        format!(
            "What becomes of records without {} in {table}. {} cannot be NULL, so a row that has it can be \
             neither made without that value nor cleared of it.",
            property.name, step.column.name
        )
    })
}

/// Only its name says that a `version` is a lock.
fn about_versions(table: &str, map: &Map) -> Option<String> {
    let (column, _) =
        map.on_write.iter().find(|(column, _)| column.name.to_lowercase().starts_with("version"))?;
    Some(format!(
        "Whether {} of {table} counts a row's edits. If it is data, take it out of `on_write`, which adds one at each write.",
        column.name
    ))
}

fn about_logins(table: &str, map: &Map) -> Option<String> {
    let has_password = map.table.columns.iter().any(|column| names::is_password(&map.table.meaning(column)));
    let has_email =
        map.fields.iter().any(|field| field.property.name == "email" && field.property.doubt.is_none());
    (has_password && has_email).then(|| {
        format!(
            "Which rows of {table}, such as administrators', to keep out with `where`. Whoever edits an e-mail address \
             in another system may be able to reset that password."
        )
    })
}

fn about_join(table: &str, map: &Map, join: &Join) -> Option<String> {
    if join.step.link == Link::Lookup && !join.creates {
        return Some(format!(
            "Whether morhub may add rows to {table}, with `create = true` in the join `{}`. Until then, a value that it lacks is a problem.",
            join.name
        ));
    }
    let labels = &join.step.table.labels;
    let is_mapped = |key: &str| {
        let mut settled = map.fields.iter().filter(|field| field.property.doubt.is_none());
        settled.any(|field| field.source.label.is_some_and(|label| label.text == key))
    };
    let most = labels.first().filter(|_| join.step.link == Link::Pairs)?.rows;
    let usual = labels.iter().filter(|label| label.rows == most).map(|label| label.text.as_str());
    let missing = Vec::from_iter(
        usual.filter(|key| !is_mapped(key) && !names::is_secret(&names::of_column(key, "", false))),
    );
    (!missing.is_empty()).then(|| {
        format!(
            "Which other keys of {table} a new record needs, under the `insert` of the join `{}`. The commonest are: {}.",
            join.name,
            missing.join(", ")
        )
    })
}
