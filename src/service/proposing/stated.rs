//! Reads `--pair`, which says outright that two tables hold the same. Pure.

use super::pairing::Place;
use super::schema::Schema;
use morhub_schemas::config::suggest;

/// The two tables of `SYSTEM.TABLE=SYSTEM.TABLE`. The systems' names are in the order of their schemas.
pub fn read<'a>(argument: &str, names: &[&str], schemas: &'a [Schema]) -> Result<[Place<'a>; 2], String> {
    let wrong = |cause: String| format!("--pair {argument}: {cause}");
    let sides = argument.split_once('=').and_then(|(a, b)| Some([a.split_once('.')?, b.split_once('.')?]));
    let sides = sides
        .ok_or_else(|| wrong("give it as SYSTEM.TABLE=SYSTEM.TABLE, like crm.people=shop.users".into()))?;
    let [a, b] = sides.map(|(system, table)| find(system, table, names, schemas).map_err(wrong));
    match (a?, b?) {
        (a, b) if a.system == b.system => Err(wrong("name tables of two different systems".into())),
        (a, b) => Ok([a, b]),
    }
}

fn find<'a>(name: &str, wanted: &str, names: &[&str], schemas: &'a [Schema]) -> Result<Place<'a>, String> {
    let system = names.iter().position(|other| *other == name);
    let system = system.ok_or_else(|| format!("there is no system `{name}`; {}", suggest(name, names)))?;
    let tables = &schemas[system].tables;
    // PostgreSQL's names come in quotes where SQL needs those, and without the usual schema.
    let loose = |name: &str| name.replace('"', "").to_lowercase().trim_start_matches("public.").to_owned();
    let exact = tables.iter().find(|table| table.table == wanted);
    let table = exact.or_else(|| tables.iter().find(|table| loose(&table.table) == loose(wanted)));
    let table = table.ok_or_else(|| {
        let advice = suggest(wanted, tables.iter().map(|table| &table.table));
        format!("{name} has no table `{wanted}` that morhub can read and sync; {advice}")
    })?;
    if table.key.is_empty() {
        return Err(format!(
            "{} has no primary key and no unique index, so its rows cannot be told apart",
            table.table
        ));
    }
    Ok(Place { system, table })
}
