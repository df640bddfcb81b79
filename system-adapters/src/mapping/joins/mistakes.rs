//! Decides whose rows each join's are, and finds the writes that could not be made without ambiguity.

use super::{Descriptions, Direction, Join, Joins, MAIN, Origin, Ownership, Slot};
use crate::mapping::set::Layout;
use crate::mapping::{Class, Column, Field, Table};
use morhub_schemas::config::{Computed, Lookup, Setting};

/// Sets each join's ownership, and what follows from the fields that use it. Returns the mistakes.
pub fn settle_ownership(
    table: &Table,
    joins: &mut Joins,
    descriptions: &Descriptions,
    mapped: &[String],
) -> Vec<String> {
    let mut mistakes = Vec::new();
    for at in 0..joins.list.len() {
        let join = &joins.list[at];
        let configured = &table.map.joins[&join.name];
        let is_under = |column: &usize| joins.is_under(joins.part_of(*column), join.part);
        let writer =
            table.fields.iter().find(|field| field.writes.iter().any(|(column, _)| is_under(column)));
        let is_used = writer.is_some() || table.fields.iter().any(|field| field.reads.iter().any(is_under));
        let is_written = table.map.mode.subscribes() && !table.map.only_reads(&join.name);
        let objection = objection(table, joins, join, descriptions, mapped);
        let ownership = match (&objection, configured.lookup) {
            (Some(_), _) => Ownership::Foreign,
            (None, Some(lookup)) if writer.is_some() => {
                Ownership::Lookup { creates: lookup == Lookup::Create }
            }
            (None, None) if is_written => Ownership::Own,
            (None, _) => Ownership::Foreign,
        };
        // Only the first join on the way is blamed.
        if let Some(objection) = objection
            .filter(|_| join.holder == MAIN || joins.join_of(join.holder).ownership != Ownership::Foreign)
        {
            if let Some(field) = writer {
                mistakes.push(format!(
                    "`{}` cannot be written through join `{}`: {objection}. To only read it, give the field `mode = \"publish\"`",
                    field.property, join.name
                ));
            } else if is_written && !configured.insert.is_empty() {
                mistakes.push(format!("join `{}` cannot have `insert`: {objection}", join.name));
            }
        }
        let own = |column: &usize| match joins.origins[*column] {
            Origin::Value(part, Slot::Column(at)) if part == join.part => Some(at),
            _ => None,
        };
        let written = table
            .fields
            .iter()
            .flat_map(|field| &field.writes)
            .filter_map(|(column, _)| own(column))
            .collect();
        let read = table.fields.iter().flat_map(|field| &field.reads).filter_map(own).collect();
        mistakes.extend(mislinked(joins, join));
        let join = &mut joins.list[at];
        join.is_always_made = ownership == Ownership::Own && !is_used && !configured.insert.is_empty();
        join.ownership = ownership;
        join.written = written;
        join.read = read;
    }
    mistakes.extend(table.fields.iter().filter_map(|field| misuse(joins, field)));
    mistakes.extend(doubled(table, joins));
    mistakes.extend(table.fields.iter().filter_map(|field| misuse_of_set(table, joins, field)));
    mistakes
}

/// Why morhub must leave a join's rows, and the link to them, alone.
fn objection(
    table: &Table,
    joins: &Joins,
    join: &Join,
    descriptions: &Descriptions,
    mapped: &[String],
) -> Option<String> {
    let name = &joins.parts[join.part].name;
    let holder = &joins.parts[join.holder];
    let is_lookup = table.map.joins[&join.name].lookup.is_some();
    let links = Vec::from_iter(join.holder_columns.iter().map(|at| holder.columns[*at].name.clone()));
    let holders =
        if join.holder == MAIN { &descriptions.main } else { &descriptions.joined[join.holder - 1] };
    let is_unique = holders.unique.iter().any(|unique| unique.iter().all(|column| links.contains(column)));
    let link = Origin::Value(join.holder, Slot::Column(join.holder_columns[0]));
    let writes_link = |field: &&Field| field.writes.iter().any(|(at, _)| joins.origins[*at] == link);
    match (join.holder != MAIN).then(|| joins.join_of(join.holder)) {
        Some(above) if above.ownership == Ownership::Foreign => {
            return Some(format!("`{}` is only read", above.name));
        }
        Some(above) if !above.is_own() && !is_lookup => {
            return Some(format!(
                "it starts from the lookup `{}`, whose rows never change; make it a lookup too",
                above.name
            ));
        }
        _ => {}
    }
    if !is_lookup && mapped.contains(name) {
        Some(format!("the rows of {name} are records of their own; refer to those, or make it a lookup"))
    } else if join.direction == Direction::On && !is_unique {
        Some(format!(
            "({}) is not unique in {}, so several records may share a row",
            links.join(", "),
            holder.name
        ))
    } else if join.direction == Direction::Via
        && let Some(field) = table.fields.iter().find(writes_link)
    {
        Some(format!("`{}` writes {}, which says which row is joined", field.property, links[0]))
    } else {
        None
    }
}

/// Why a join would not find the rows that the application means, or not keep to one.
fn mislinked(joins: &Joins, join: &Join) -> Option<String> {
    let [own, holder] = [join.part, join.holder].map(|part| &joins.parts[part]);
    let names = |table: &Table, places: &[usize]| {
        Vec::from_iter(places.iter().map(|at| table.columns[*at].name.clone()))
    };
    let sides = [(own, names(own, &join.columns)), (holder, names(holder, &join.holder_columns))];
    let [(child, columns), (parent, to)] = if join.direction == Direction::On {
        sides
    } else {
        let [own, holder] = sides;
        [holder, own]
    };
    let declared = Vec::from_iter(
        parent.referrers.iter().filter(|key| key.table == child.name && key.columns == columns),
    );
    let pairs =
        join.columns.iter().zip(&join.holder_columns).map(|(a, b)| [&own.columns[*a], &holder.columns[*b]]);
    let has_fraction = |column: &&Column| {
        column.class == Class::Number
            && column.range.is_none()
            && !column.declared.ends_with(",0)")
            && column.declared.contains(',')
            && !column.sql_type.is_empty()
    };
    let moves_row = |(at, setting): &&(usize, Setting)| {
        join.order.iter().any(|(other, is_descending)| {
            other == at && !(*is_descending && matches!(setting, Setting::Computed(Computed::Now)))
        })
    };
    let cause = if let Some(key) = declared.first().filter(|_| declared.iter().all(|key| key.to != to)) {
        let [columns, meant, to] = [&columns, &key.to, &to].map(|names| names.join(", "));
        let remedy = if join.direction == Direction::On {
            format!("on = {{ {columns} = \"{meant}\" }}")
        } else {
            format!("key = [\"{meant}\"]")
        };
        format!("{columns} refers to {}.{meant}, and not to {to}; set `{remedy}`", parent.name)
    } else if let Some([a, b]) =
        pairs.into_iter().find(|pair| pair.iter().any(has_fraction) && pair[0].declared != pair[1].declared)
    {
        format!(
            "{} is {} and {} is {}, which spell one number differently",
            a.name, a.declared, b.name, b.declared
        )
    } else {
        let (at, _) = own.stamps.iter().find(moves_row)?;
        format!("`on_write` sets {}, by which `first` picks the row", own.columns[*at].name)
    };
    Some(format!("join `{}`: {cause}", join.name))
}

/// What is wrong with the way in which a field uses joined columns.
fn misuse(joins: &Joins, field: &Field) -> Option<String> {
    let property = &field.property;
    if field.target().is_some()
        && field.reads.iter().any(|at| matches!(joins.origins[*at], Origin::Value(_, Slot::Pair(_))))
    {
        return Some(format!(
            "`{property}` is a reference, which needs a column of its own and cannot be a pair"
        ));
    }
    field.writes.iter().find_map(|(column, _)| {
        let Origin::Value(part, Slot::Column(at)) = joins.origins[*column] else { return None };
        let join = (part != MAIN).then(|| joins.join_of(part))?;
        let table = &joins.parts[part];
        let column = &table.columns[at];
        let is_lookup = matches!(join.ownership, Ownership::Lookup { .. });
        let cause = if join.is_own() && (at < table.key_len || join.columns.contains(&at)) {
            "which links the row to its record"
        } else if join.order.iter().any(|(other, _)| *other == at) {
            "by which `first` picks the row"
        } else if table.stamps.iter().any(|(other, _)| *other == at) {
            "which `on_write` sets"
        } else if is_lookup && field.declared.sum {
            "but a quantity cannot be kept in a lookup"
        } else if is_lookup && (matches!(column.class, Class::Time | Class::Instant) || column.item.is_some())
        {
            "but a lookup's rows are found by text or numbers"
        } else {
            return None;
        };
        Some(format!(
            "`{property}` writes {}.{}, {cause}; give the field `mode = \"publish\"`",
            join.name, column.name
        ))
    })
}

/// A set stands for all the rows of its join, of which morhub adds and deletes whole ones.
fn misuse_of_set(table: &Table, joins: &Joins, set: &Field) -> Option<String> {
    if set.layout != Some(Layout::Rows) {
        return None;
    }
    let join = joins.join_of(joins.part_of(set.reads[0]));
    let rows = &joins.parts[join.part];
    let is_in_it = |at: &usize| joins.is_under(joins.part_of(*at), join.part);
    let uses_it = |other: &&Field| {
        let written = other.writes.iter().map(|(at, _)| at);
        other.property != set.property
            && other.reads.iter().chain(written).chain(&other.modified).any(is_in_it)
    };
    let losses = &rows.aftermath.of_delete;
    let cause = if let Some(other) = table.fields.iter().find(uses_it) {
        format!(
            "so `{}` cannot use that too; to sync more of those rows, map {} as a type",
            other.property, rows.name
        )
    } else if let Some(other) = joins.starting_from(join.part).next() {
        format!(
            "so join `{}` cannot start from that; map its table as a type, and make the set a `ref` to that",
            other.name
        )
    } else if join.members.is_some_and(|at| join.columns.contains(&at)) {
        "but its column is the one that links them to the record".to_owned()
    } else if join.is_own() && (!rows.referrers.is_empty() || !losses.removes_from.is_empty()) {
        format!(
            "but other rows hang on those of {}, and would be lost or cut off; map it as a type",
            rows.name
        )
    } else {
        return None;
    };
    Some(format!("the set `{}` is all the rows of join `{}`, {cause}", set.property, join.name))
}

/// Two joins that pick the same row would each make one, and write over each other.
fn doubled(table: &Table, joins: &Joins) -> Option<String> {
    let rows = |join: &Join| {
        let part = &joins.parts[join.part];
        let own = Vec::from_iter(join.columns.iter().map(|at| &part.columns[*at].name));
        (&part.name, join.holder, join.holder_columns.clone(), own, &table.map.joins[&join.name].filter)
    };
    let written = Vec::from_iter(joins.list.iter().filter(|join| join.ownership != Ownership::Foreign));
    written.iter().enumerate().find_map(|(at, join)| {
        let same = written[..at].iter().find(|other| rows(other) == rows(join))?;
        Some(format!(
            "joins `{}` and `{}` both write the same rows; make them one, or give each a `where`",
            same.name, join.name
        ))
    })
}
