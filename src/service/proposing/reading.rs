//! Asks the databases what the rules need to know. It changes nothing.

use super::pairing::{Comparison, Overlap};
use super::schema::{Schema, Table};
use super::sources::Source;
use super::systems::System;
use crate::failure::{Failure, Result};
use crate::wording::harmless;
use morhub_system_adapters::connector::{Catalogue, Selection};
use morhub_system_adapters::{self as adapters, SurveyedColumn as Column};
use std::collections::BTreeSet;

fn failure(name: &str, error: impl std::fmt::Display) -> Failure {
    Failure::Failed(harmless(&format!("{name}: {error}")))
}

fn ask<T>(
    system: &mut System,
    question: impl FnOnce(&mut dyn Catalogue) -> adapters::Result<T>,
) -> Result<T> {
    let System { name, db, .. } = system;
    let catalogue = db.catalogue().ok_or_else(|| failure(name, "only a database has a schema to read"))?;
    question(catalogue).map_err(|error| failure(name, error))
}

fn all_rows(table: &Table) -> Selection<'_> {
    Selection { table: &table.survey.table, having: Vec::new() }
}

pub fn schema(system: &mut System) -> Result<Schema> {
    let mut schema =
        Schema::new(adapters::survey(&mut *system.db).map_err(|error| failure(&system.name, error))?);
    for at in 0..schema.tables.len() {
        for place in 0..schema.tables[at].columns.len() {
            let table = &schema.tables[at];
            if let Some(parent) = schema.named_parent(table, &table.columns[place])
                && refers_to(system, table, &table.columns[place], parent)?
            {
                schema.tables[at].survey.columns[place].parent = Some(parent.table.clone());
            }
        }
    }
    for at in 0..schema.tables.len() {
        let table = &schema.tables[at];
        let labels = match table.labelling().filter(|_| schema.is_part(table)) {
            Some(rows) => ask(system, |db| db.labels(&table.table, &rows.label.name, &rows.value.name))?,
            None => Vec::new(),
        };
        let mut repeated = Vec::new();
        for column in table.columns.iter().filter(|_| schema.is_link(table) || table.part().is_some()) {
            let owner = match table.discriminator(column) {
                Some(class) => vec![column.name.as_str(), &class.name],
                None if column.parent.is_some() => vec![column.name.as_str()],
                None => continue,
            };
            if is_unique(system, &all_rows(table), &owner)? == Some(false) {
                repeated.push(column.name.clone());
            }
        }
        (schema.tables[at].labels, schema.tables[at].repeated) = (labels, repeated);
    }
    Ok(schema)
}

/// Whether a column's sampled values are keys of `parent`. Parts that were left behind by a delete do no harm, whereas
/// a reference to nothing would be a problem.
fn refers_to(system: &mut System, table: &Table, column: &Column, parent: &Table) -> Result<bool> {
    let values = BTreeSet::from_iter(column.sample.iter().flatten().map(|value| value.to_ascii_lowercase()));
    let values = Vec::from_iter(values);
    let Some(key) = parent.key_column() else { return Ok(false) };
    let found = ask(system, |db| db.count_found(&all_rows(parent), &key.name, &values))?;
    let may_be_part = table.part().is_some() || table.labelling().is_some();
    Ok(found >= if may_be_part { values.len().div_ceil(2) } else { values.len() })
}

/// Looks a sample of each table's values up in the other table, since two samples of large tables need not overlap.
pub fn compare<'a>(
    systems: &mut [System],
    comparisons: Vec<Comparison<'a>>,
) -> Result<Vec<(Comparison<'a>, [Overlap; 2])>> {
    let mut samples = Vec::<(Source, Vec<String>)>::new();
    let mut compared = Vec::new();
    for comparison in comparisons {
        let mut overlap = |from: usize, to: usize| -> Result<Overlap> {
            let Comparison { places, sources } = &comparison;
            let (own, other) = (&sources[from], &sources[to]);
            let known = samples.iter().position(|(source, _)| source.is_at(own));
            let at = known.unwrap_or(samples.len());
            if known.is_none() {
                let values =
                    ask(&mut systems[places[from].system], |db| db.spread(&own.rows(), &own.column.name))?;
                samples.push((own.clone(), values));
            }
            let values = &samples[at].1;
            let found = ask(&mut systems[places[to].system], |db| {
                db.count_found(&other.rows(), &other.column.name, values)
            })?;
            Ok(Overlap { found, sampled: values.len() })
        };
        let overlaps = [overlap(0, 1)?, overlap(1, 0)?];
        compared.push((comparison, overlaps));
    }
    Ok(compared)
}

/// Whether no two of the rows are alike in these columns; `None` if no row has values in them.
pub fn is_unique(system: &mut System, rows: &Selection, columns: &[&str]) -> Result<Option<bool>> {
    let most = ask(system, |db| db.most_alike(rows, columns))?;
    Ok((most > 0).then_some(most == 1))
}
