//! Tells each of a system's tables what points at it from the others. Pure.

use crate::mapping::joins::{Direction, Join, MAIN};
use crate::mapping::set::Layout;
use crate::mapping::{Reference, Table};

/// Returns the mistakes, each with the type that has it.
pub fn connect(tables: &mut [Table]) -> Vec<(String, String)> {
    let mut mistakes = Vec::new();
    for (child, parent, reference) in references(tables) {
        let child = tables[child].type_name.clone();
        if let Err(message) = add_reference(&mut tables[parent], reference) {
            mistakes.push((child, message));
        }
    }
    mistakes.extend(shared_rows(tables));
    let links = links(tables);
    let mapped = Vec::from_iter(tables.iter().map(|table| table.name.clone()));
    for table in tables {
        let Some(joins) = &mut table.joins else { continue };
        joins.parts[MAIN].referrers.clone_from(&table.referrers);
        for join in joins.list.iter_mut().filter(|join| join.direction == Direction::Via) {
            join.sharers = sharers(&joins.parts[join.part], &links, &mapped);
        }
    }
    mistakes
}

/// The columns at these places in `child`, as they point at the key of `parent`.
fn reference(child: &Table, places: &[usize], parent: &Table) -> Reference {
    let columns = || places.iter().map(|at| &child.columns[*at]);
    Reference {
        table: child.name.clone(),
        columns: columns().map(|column| column.name.clone()).collect(),
        to: parent.key_names(),
        unlike: columns().any(|column| column.sql_type != parent.columns[0].sql_type),
        ..Reference::default()
    }
}

/// Each mapped reference, with the places of its child and parent tables.
fn references(tables: &[Table]) -> Vec<(usize, usize, Reference)> {
    let mut found = Vec::new();
    for (child, table) in tables.iter().enumerate() {
        // No query finds the IDs inside a list.
        for field in table.fields.iter().filter(|field| !field.is_set() || field.layout == Some(Layout::Rows))
        {
            if let Some(parent) =
                tables.iter().position(|parent| field.any_target() == Some(&parent.type_name))
            {
                let (homes, places): (Vec<_>, Vec<_>) =
                    field.reads.iter().filter_map(|at| table.home_of(*at)).unzip();
                found.push((
                    child,
                    parent,
                    reference(homes.first().unwrap_or(&table), &places, &tables[parent]),
                ));
            }
        }
    }
    found
}

fn add_reference(parent: &mut Table, reference: Reference) -> Result<(), String> {
    let column = reference.columns.join(", ");
    if reference.to.len() > 1 {
        return Err(format!(
            "{column} cannot refer to `{}`, whose key has several columns",
            parent.type_name
        ));
    }
    match parent.referrers.iter().find(|other| other.is_from(&reference)) {
        Some(declared) if declared.to != reference.to => Err(format!(
            "{column} refers to {}.{to}, which is not the key of `{}`; set `key = [\"{to}\"]` there",
            parent.name,
            parent.type_name,
            to = declared.to.join(", ")
        )),
        Some(_) => Ok(()),
        None => {
            parent.referrers.push(reference);
            Ok(())
        }
    }
}

/// The rows of an `on` join go with their record, so they cannot be another type's too. Only two different `where`s can keep
/// them apart.
fn shared_rows(tables: &[Table]) -> Vec<(String, String)> {
    let mut all = Vec::new();
    for table in tables {
        let Some(joins) = &table.joins else { continue };
        for join in joins.list.iter().filter(|join| join.direction == Direction::On && join.is_own()) {
            let part = &joins.parts[join.part];
            let columns = Vec::from_iter(join.columns.iter().map(|at| &part.columns[*at].name));
            all.push((table, join, (&part.name, columns), &part.map.filter));
        }
    }
    let mut mistakes = Vec::new();
    for (at, (table, join, rows, filter)) in all.iter().enumerate() {
        let sharer = all[..at].iter().find(|(other, _, other_rows, other_filter)| {
            let are_apart = filter.is_some() && other_filter.is_some() && filter != other_filter;
            // The rows of one table can be of only one type each.
            other.name != table.name && other_rows == rows && !are_apart
        });
        if let Some((other, ..)) = sharer {
            let message = format!(
                "join `{}` may have the same rows of {} as `{}` has, and they would be deleted with either; give both joins a `where`, \
                 or one's fields `mode = \"publish\"`",
                join.name, rows.0, other.type_name
            );
            mistakes.push((table.type_name.clone(), message));
        }
    }
    mistakes
}

/// The `via` of every join, each with the name of the table that it leads to.
fn links(tables: &[Table]) -> Vec<(String, Reference)> {
    let mut links = Vec::new();
    for joins in tables.iter().filter_map(|table| table.joins.as_ref()) {
        for Join { part, holder, holder_columns, .. } in
            joins.list.iter().filter(|join| join.direction == Direction::Via)
        {
            let part = &joins.parts[*part];
            links.push((part.name.clone(), reference(&joins.parts[*holder], holder_columns, part)));
        }
    }
    links
}

/// The ways in which records can point at the rows of a joined table: by `via`, or by a foreign key of a `mapped` table.
fn sharers(part: &Table, links: &[(String, Reference)], mapped: &[String]) -> Vec<Reference> {
    let linked = links.iter().filter(|(to, _)| *to == part.name).map(|(_, link)| link);
    let declared = part.referrers.iter().filter(|reference| mapped.contains(&reference.table));
    let mut sharers = Vec::<Reference>::new();
    for reference in linked.chain(declared) {
        if !sharers.iter().any(|other| other.is_from(reference)) {
            sharers.push(reference.clone());
        }
    }
    sharers
}
