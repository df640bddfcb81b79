//! Finds what would go wrong in a sync although the map fits its tables: columns that an insert could not fill,
//! columns of the wrong type, and missing rights.

use crate::binding::{bind_for_check, filter_fault, view_fault};
use crate::connector::Connector;
use crate::connectors::grants::Access;
use crate::mapping::joins::{Direction, Join, Joins, Origin, Ownership, Slot};
use crate::mapping::set::Layout;
use crate::mapping::{Column, Field, Row, Table, is_plain, mentions};
use crate::state::State;
use crate::{Error, Result};
use morhub_schemas::Kind;
use morhub_schemas::Value;
use morhub_schemas::config::{Capture, Config, Create, Mistake, suggest};

/// How many rows of each table are read.
const SAMPLE: usize = 200;

pub struct Findings {
    /// Every mistake that the database shows in the system's maps.
    pub mistakes: Vec<Mistake>,
    /// What its administrator should know before the first start.
    pub cautions: Vec<String>,
}

/// It writes nothing.
pub fn check(db: &mut dyn Connector, config: &Config, system: &str) -> Result<Findings> {
    let state = State::find(db)?;
    if let Some(other) = state.as_ref().map(|state| &state.system).filter(|other| *other != system) {
        return Err(Error::Stop(format!(
            "the database is already synced as system `{other}`; use that name"
        )));
    }
    let (tables, mut mistakes) = bind_for_check(db, config, system, state.as_ref())?;
    let troubles = crate::connector::look(db, &tables)?;
    for ((at, table), trouble) in tables.iter().enumerate().zip(troubles) {
        let mut messages =
            Vec::from_iter(table.broken.iter().map(|problem| problem.message.clone()).chain(trouble));
        let mut readable = true;
        if let Some(catalogue) = db.catalogue() {
            let mut lacks = |missing: &[String], place: &str| {
                if !missing.is_empty() {
                    messages.push(format!(
                        "morhub lacks {} {place}; `morhub grants {system}` prints what it needs",
                        missing.join(", ")
                    ));
                }
            };
            for (part, access) in table.parts().iter().zip(accesses(table)) {
                let missing = catalogue.missing_rights(Some(&part.name), &access.rights(&table.map))?;
                readable &= missing.iter().all(|right| right != "SELECT");
                lacks(&missing, &format!("on {}", part.name));
            }
            if at == 0 && state.is_none() {
                lacks(&catalogue.missing_rights(None, &["CREATE"])?, "to make its own tables");
            }
        }
        for name in &table.map.cascade {
            if db.describe(name)?.is_none() {
                let advice = suggest(name, db.table_names()?);
                messages.push(format!("`cascade` names {name:?}, but there is no such table; {advice}"));
            }
        }
        let is_sound = readable && filter_fault(db, table)?.is_none() && view_fault(db, table)?.is_none();
        let rows = if is_sound { sample(db, table)? } else { Vec::new() };
        messages.extend(unfillable(table));
        messages.extend(clashes(table, &rows));
        let mistake = |message| Mistake {
            line: table.map.line,
            message: format!("systems.{system}.map.{}: {message}", table.type_name),
        };
        mistakes.extend(messages.into_iter().map(mistake));
    }
    mistakes.sort();
    let mut cautions = Vec::new();
    if let Some(installer) = db.installer() {
        if mistakes.is_empty()
            && let Some(objection) = installer.objection(&tables)?
        {
            return Err(Error::Stop(objection));
        }
        if state.is_none() {
            cautions = installer.cautions(&tables)?;
            cautions.extend(tables.iter().filter_map(filter_on_tombstone));
        }
    }
    Ok(Findings { mistakes, cautions })
}

/// What morhub does with each of a table's parts.
fn accesses(table: &Table) -> impl Iterator<Item = Access> {
    let joined = table.joins.iter().flat_map(|joins| &joins.list).map(|join| match join.ownership {
        Ownership::Own => Access::Owned,
        Ownership::Lookup { creates: true } => Access::Extended,
        Ownership::Lookup { creates: false } | Ownership::Foreign => Access::Read,
    });
    [Access::Mapped].into_iter().chain(joined)
}

/// A row that leaves the map's `where` is no longer synced, so its soft delete is neither sent nor taken back.
fn filter_on_tombstone(table: &Table) -> Option<String> {
    let mut names = table.tombstone.iter().map(|(at, _)| &table.columns[*at].name);
    let column = names.find(|name| mentions(&table.map, name))?;
    Some(format!(
        "the `where` of {} tests {column}, which `on_delete` sets. If a soft delete takes a row out of `where`, it is not \
         passed on, and `undo` cannot bring the row back; leave that test out, since such rows count as deleted anyway",
        table.name
    ))
}

fn sample(db: &mut dyn Connector, table: &Table) -> Result<Vec<Row>> {
    let key = table.key_places();
    let ids = Vec::from_iter(db.keys(table, None, SAMPLE)?.iter().filter_map(|row| table.id_of(row)));
    Ok(db.rows(table, &key, &ids)?.into_iter().filter(|row| table.includes(row)).collect())
}

/// A message for each column that an insert must give a value, and that the map gives none.
fn unfillable(table: &Table) -> Vec<String> {
    let creates = table.map.mode.subscribes()
        && (!matches!(table.map.create, Create::Never) || table.map.capture == Capture::Staging);
    let mut messages = Vec::new();
    for (at, column) in table.columns.iter().enumerate() {
        let is_filled = table.fills.iter().any(|(filled, _)| *filled == at)
            || table.fields.iter().any(|field| field.writes_to(at))
            || table.joins.as_ref().is_some_and(|joins| {
                matches!(joins.origins[at], Origin::Value(part, Slot::Column(at)) if is_set_by_join(joins, part, at))
            });
        if creates && column.is_required() && !column.generated && !is_filled {
            messages.push(format!(
                "column {} of {} needs a value, so no row could be inserted; map it, fill it under `insert`, or set `create = false`",
                column.name, table.name
            ));
        }
    }
    if let Some(joins) = &table.joins {
        messages.extend(joins.list.iter().flat_map(|join| unfillable_in(joins, join)));
    }
    messages
}

/// The same for the rows that a join makes.
fn unfillable_in(joins: &Joins, join: &Join) -> Vec<String> {
    let part = &joins.parts[join.part];
    let is_paired =
        |at: usize| join.pairs.as_ref().is_some_and(|pairs| [pairs.key, pairs.value].contains(&at));
    let is_given = |at: usize| {
        join.written.contains(&at)
            || part.is_filled(at)
            || is_paired(at)
            || (join.direction == Direction::On && join.columns.contains(&at))
            || is_set_by_join(joins, join.part, at)
    };
    let makes_rows = match join.ownership {
        Ownership::Own => {
            !join.written.is_empty()
                || join.is_always_made
                || join.pairs.is_some()
                || joins.starting_from(join.part).next().is_some()
        }
        Ownership::Lookup { creates } => creates,
        Ownership::Foreign => false,
    };
    let needed = part
        .columns
        .iter()
        .enumerate()
        .filter(|(at, column)| makes_rows && column.is_required() && !column.generated && !is_given(*at));
    let message = |(_, column): (usize, &Column)| {
        format!(
            "column {} of {} needs a value, so no row could be inserted; map it, or fill it under the `insert` of join `{}`",
            column.name, part.name, join.name
        )
    };
    needed.map(message).collect()
}

/// Whether a column of a part gets the key of a joined row.
fn is_set_by_join(joins: &Joins, part: usize, column: usize) -> bool {
    let sets = |join: &Join| {
        join.direction == Direction::Via
            && join.ownership != Ownership::Foreign
            && join.holder_columns == [column]
    };
    joins.starting_from(part).any(sets)
}

/// A message for each field whose column has the wrong type, or has only unreadable values in the sampled `rows`.
fn clashes(table: &Table, rows: &[Row]) -> Vec<String> {
    let values = Vec::from_iter(rows.iter().map(|row| table.read(row)));
    let mut messages = Vec::new();
    for (at, field) in table.fields.iter().enumerate() {
        let sampled = Vec::from_iter(values.iter().map(|row| &row[at]));
        messages.extend(wrong_type(table, field).or_else(|| unreadable(field, &sampled)));
    }
    messages
}

fn wrong_type(table: &Table, field: &Field) -> Option<String> {
    if !is_plain(&table.map.fields[&field.property]) {
        return None;
    }
    let is_in_text = field.is_set() && field.layout != Some(Layout::Rows);
    let kind = if is_in_text { &Kind::String } else { &field.declared.kind };
    let fits =
        |column: &Column| if field.writes.is_empty() { column.can_show(kind) } else { column.can_hold(kind) };
    let column = field.reads.iter().map(|at| &table.columns[*at]).find(|column| !fits(column))?;
    Some(format!(
        "`{}` is {}, but column {} has the type {}",
        field.property,
        if is_in_text { "a set" } else { kind.described() },
        column.name,
        column.declared
    ))
}

fn unreadable(field: &Field, sampled: &[&Result<Value, String>]) -> Option<String> {
    if sampled.iter().any(|value| value.as_ref().is_ok_and(|value| !value.is_null())) {
        return None;
    }
    let cause = sampled.iter().find_map(|value| value.as_ref().err())?;
    Some(format!("no value that was sampled can be read as `{}`: {cause}", field.property))
}
