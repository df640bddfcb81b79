//! Compares rows with the master's records. It only reads.

use crate::Result;
use crate::connector::{Connector, StateTable, rows_by_id};
use crate::mapping::fidelity::{Outcome, shows_record};
use crate::mapping::{Field, Row, Table};
use crate::state::{Cache, Former, Shadow, Standing};
use foldhash::HashMap;
use morhub_schemas::config::OnDelete;
use morhub_schemas::verify::{Difference, DifferenceKind, Report, VerifyRequest};
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{Digest, NativeId, Timestamp, Value, excerpt, set, size_of_value, text_of, to_json};

const PAGE: usize = 1000;

pub fn answer(db: &mut dyn Connector, tables: &[Table], verify_request: &VerifyRequest) -> Result<Report> {
    let is_installed = db.has_state_table(StateTable::State)?;
    let mut shadows = if is_installed { Cache::unread() } else { Cache::of_empty_table() };
    let mut formers = if is_installed { Cache::unread() } else { Cache::of_empty_table() };
    let mut report = Report::default();
    for table in tables {
        match verify_request {
            VerifyRequest::Rows(type_name, after) if *type_name == table.type_name => {
                report = unlinked(db, table, after.as_deref(), &mut shadows)?
            }
            VerifyRequest::Rows(..) => {}
            VerifyRequest::Records(records) => {
                let records = Vec::from_iter(
                    records.iter().filter(|record| record.type_name == table.type_name && !record.withheld),
                );
                report.differences.extend(compare(db, tables, table, &records, &mut shadows, &mut formers)?);
            }
        }
    }
    // A suspended table shows none of its records.
    if let VerifyRequest::Records(records) = verify_request {
        for record in records.iter().filter(|record| !record.deleted && !record.withheld) {
            if tables.iter().all(|table| table.type_name != record.type_name) {
                let missing =
                    |id| difference(DifferenceKind::Missing, &record.type_name, Some(record), Some(id));
                report.differences.extend(record.links.iter().map(missing));
            }
        }
    }
    Ok(report)
}

fn difference(
    kind: DifferenceKind,
    type_name: &str,
    record: Option<&FeedRecord>,
    row: Option<&NativeId>,
) -> Difference {
    Difference {
        kind,
        type_name: type_name.to_owned(),
        record: record.map(|record| record.id),
        native_id: row.cloned(),
        property: None,
        master: Value::Null,
        time: record.map(|record| {
            record.properties.values().map(|winner| winner.time).fold(record.gone, Timestamp::max)
        }),
        found: Value::Null,
    }
}

fn read(
    db: &mut dyn Connector,
    table: &Table,
    ids: &[NativeId],
    shadows: &mut Cache<Shadow>,
) -> Result<HashMap<NativeId, Row>> {
    shadows.load(db, ids.iter().map(|id| table.entry_name(id)))?;
    rows_by_id(db, table, ids)
}

fn unlinked(
    db: &mut dyn Connector,
    table: &Table,
    after: Option<&str>,
    shadows: &mut Cache<Shadow>,
) -> Result<Report> {
    if !table.map.mode.publishes() {
        return Ok(Report::default());
    }
    let after: Option<Row> = after.map(serde_json::from_str).transpose()?;
    let keys = db.keys(table, after.as_deref(), PAGE)?;
    let ids = Vec::from_iter(keys.iter().filter_map(|key| table.id_of(key)));
    let rows = read(db, table, &ids, shadows)?;
    let is_stray = |id: &&NativeId| {
        rows.get(*id).is_some_and(|row| table.includes(row) && !table.is_soft_deleted(row))
            && shadows.get(&table.entry_name(id)).is_none_or(|shadow| shadow.standing() == Standing::Left)
    };
    let differences = ids
        .iter()
        .filter(is_stray)
        .map(|id| difference(DifferenceKind::Unlinked, &table.type_name, None, Some(id)))
        .collect();
    let next = if keys.len() == PAGE { keys.last().map(to_json) } else { None };
    Ok(Report { differences, next })
}

fn compare(
    db: &mut dyn Connector,
    tables: &[Table],
    table: &Table,
    records: &[&FeedRecord],
    shadows: &mut Cache<Shadow>,
    formers: &mut Cache<Former>,
) -> Result<Vec<Difference>> {
    let rows =
        read(db, table, &Vec::from_iter(records.iter().flat_map(|record| record.links.clone())), shadows)?;
    let values = HashMap::<_, _>::from_iter(rows.iter().map(|(id, row)| (id, table.read(row))));
    let cells = values.values().flat_map(|values| table.fields.iter().zip(values));
    let singles = cells.flat_map(|(field, value)| {
        value.iter().flat_map(move |value| singles_of(field, value).iter().map(move |value| (field, value)))
    });
    shadows.load(db, singles.filter_map(|(field, value)| parent_name(tables, field, value)))?;
    let sets = table.fields.iter().filter(|field| field.member_target().is_some());
    let members =
        sets.flat_map(|field| records.iter().flat_map(|record| set::members(record.value(&field.property))));
    formers.load(db, members.map(text_of))?;

    let mut differences = Vec::new();
    for record in records {
        let whole = |kind, row| difference(kind, &table.type_name, Some(record), row);
        if record.links.is_empty() && !record.deleted && table.creates(record).unwrap_or(true) {
            differences.push(whole(DifferenceKind::Missing, None));
        }
        for id in &record.links {
            let row = rows
                .get(id)
                .filter(|row| table.includes(row) && (record.erased || !table.is_soft_deleted(row)));
            let may_stay = !record.erased
                && (matches!(table.map.on_delete, OnDelete::Keep) || !table.map.mode.subscribes());
            match (row, record.deleted) {
                (None, false) => differences.push(whole(DifferenceKind::Missing, Some(id))),
                (Some(_), true) if !may_stay => differences.push(whole(DifferenceKind::Undeleted, Some(id))),
                (_, true) => {}
                (Some(row), false) => {
                    let shadow = shadows.get(&table.entry_name(id));
                    for (field, value) in table.fields.iter().zip(&values[id]) {
                        let found = as_master_has_it(tables, field, value, record, shadows);
                        let wanted = &wanted(field, record, &found, formers);
                        let kind = if !shows(table, field, row, shadow, [&found, wanted], record) {
                            DifferenceKind::Value
                        } else if records.len() == 1 && !field.reads.is_empty() && found != *wanted {
                            DifferenceKind::Near
                        } else {
                            continue;
                        };
                        differences.push(Difference {
                            property: Some(field.property.clone()),
                            master: brief(wanted),
                            time: record.properties.get(&field.property).map(|winner| winner.time),
                            found: brief(&found),
                            ..whole(kind, Some(id))
                        });
                    }
                }
            }
        }
    }
    Ok(differences)
}

/// A set's members, or else the value itself.
fn singles_of<'v>(field: &Field, value: &'v Value) -> &'v [Value] {
    if field.is_set() { set::members(value) } else { std::slice::from_ref(value) }
}

/// The record's value. A set is `found` whole without the members whose rows morhub has deleted.
fn wanted(field: &Field, record: &FeedRecord, found: &Value, formers: &Cache<Former>) -> Value {
    let value = record.value(&field.property);
    if !field.is_set() {
        return value.clone();
    }
    let has_gone = |member: &Value| {
        field.member_target().is_some()
            && formers.get(&text_of(member)).is_some_and(Former::is_deleted_by_morhub)
            && !set::members(found).contains(member)
    };
    set::of(set::members(value).iter().filter(|member| !has_gone(member)).cloned())
}

/// The name of the shadow of the row that a field refers to, if it does.
fn parent_name(tables: &[Table], field: &Field, value: &Value) -> Option<String> {
    if value.is_null() {
        return None;
    }
    let parent = tables.iter().find(|parent| field.any_target() == Some(&parent.type_name))?;
    Some(parent.entry_name(&NativeId(text_of(value))))
}

/// A field's value, with a reference as the ID of its record. One that cannot be read is the text that says why.
fn as_master_has_it(
    tables: &[Table],
    field: &Field,
    value: &Result<Value, String>,
    record: &FeedRecord,
    shadows: &Cache<Shadow>,
) -> Value {
    let value = match value {
        Ok(value) => value,
        Err(cause) => return Value::String(cause.clone()),
    };
    let single = |value: &Value| {
        let parent = parent_name(tables, field, value).and_then(|name| shadows.get(&name)?.record);
        parent.map_or_else(|| value.clone(), Value::from)
    };
    if !field.is_set() {
        return single(value);
    }
    let is_parked =
        |member: &&Value| record.parked.contains(&set::slot(&field.property, &field.declared.kind, member));
    set::of(set::members(value).iter().filter(|member| !is_parked(member)).map(single))
}

/// Whether a field shows its property as far as it can: it has the value, or still what the adapter made of that.
fn shows(
    table: &Table,
    field: &Field,
    row: &Row,
    shadow: Option<&Shadow>,
    [found, wanted]: [&Value; 2],
    record: &FeedRecord,
) -> bool {
    let untouched = shadow
        .and_then(|shadow| shadow.fields.get(&field.property))
        .filter(|known| known.seen == field.seen(row) && known.trouble.is_none());
    let winner = if field.writes.is_empty() { None } else { record.properties.get(&field.property) };
    // An expression may use other properties, which have changed since it last ran.
    let is_computed = field.writes.iter().any(|(_, expression)| expression.is_some());
    if field.is_set() {
        return found == wanted || (winner.is_none() && untouched.is_some());
    }
    record.parked.contains(&field.property)
        || (!field.reads.is_empty() && found == record.value(&field.property))
        || untouched.is_some_and(|known| {
            winner.is_none_or(|winner| {
                known.agreed == Digest::of(&winner.value)
                    && (is_computed || shows_record(table, field, record, row, Outcome::Changed))
            })
        })
}

/// A report must fit into a message.
fn brief(value: &Value) -> Value {
    if size_of_value(value) > 200 { excerpt(value).into() } else { value.clone() }
}
