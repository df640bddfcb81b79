//! The sequences that number a table's columns, whether they belong to it or not.

use super::Postgres;
use crate::Result;
use crate::connectors::sql::{Execute, Statement, Syntax};
use crate::mapping::{Column, DefaultValue, Table};
use std::collections::BTreeSet;

/// A query for each sequence that a column of `table`, a `regclass`, draws on. `is_default` tells that an insert needs
/// a right on it, and `is_plain` that the column holds its numbers as they are.
pub fn drawn_on(table: &str) -> String {
    format!(
        r"SELECT attname, s.oid::regclass AS sequence, d.classid = 'pg_attrdef'::regclass AS is_default,
      attidentity <> '' OR pg_get_expr(adbin, adrelid) ~ '^[(]*nextval[(][^()]*[)]([)]::[a-z ]+)*$' AS is_plain
    FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    JOIN pg_depend d ON (d.classid, d.objid) = ('pg_attrdef'::regclass, pg_attrdef.oid) AND d.refclassid = 'pg_class'::regclass
      OR (d.refclassid, d.refobjid, d.refobjsubid, d.deptype) = ('pg_class'::regclass, attrelid, attnum, 'i')
    JOIN pg_class s ON s.oid = CASE d.deptype WHEN 'i' THEN d.objid ELSE d.refobjid END AND s.relkind = 'S'
    WHERE attrelid = {table} AND NOT attisdropped"
    )
}

/// Moves a column's sequence past the numbers in the column. It keeps to its steps, and never goes back. A number
/// beyond its end is none that it could give out.
pub fn skip_numbers(db: &mut Postgres, table: &Table, column: &Column) -> Result<()> {
    let Some(sequence) = &column.sequence else { return Ok(()) };
    let name = Postgres::quote(&column.name);
    let table = &table.name;
    let number = match column.range {
        Some(_) => name,
        None => format!("CASE WHEN {name}::text ~ '^-?[0-9]+([.]0*)?$' THEN {name}::text::numeric END"),
    };
    let within = format!("FROM {table} WHERE {number} BETWEEN morhub_rule.seqmin AND morhub_rule.seqmax");
    let sql = format!(
        "SELECT setval(seqrelid, (last_value + steps * seqincrement)::int8)
        FROM pg_sequence morhub_rule, {sequence}, LATERAL (
            SELECT floor((CASE WHEN seqincrement > 0 THEN (SELECT max({number}) {within})
                ELSE (SELECT min({number}) {within}) END::numeric - last_value) / seqincrement) AS steps
        ) ahead
        WHERE seqrelid = $1::regclass AND (steps > 0 OR steps = 0 AND NOT is_called)"
    );
    db.query(Statement::with(sql, &[sequence]))?;
    Ok(())
}

/// The written columns whose numbers the application may give out again, since morhub cannot move their source on.
pub fn cautions(db: &mut Postgres, table: &Table) -> Result<Vec<String>> {
    let has_numbering_trigger = "SELECT 1 FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
        WHERE tgrelid = $1::regclass AND prosrc ~* 'nextval'";
    let has_numbering_trigger = !db.query(Statement::with(has_numbering_trigger, &[&table.name]))?.is_empty();
    let mut cautions = Vec::new();
    for field in
        table.unique.iter().flatten().collect::<BTreeSet<_>>().into_iter().map(|at| &table.fields[*at])
    {
        for column in field.writes.iter().map(|(at, _)| &table.columns[*at]) {
            let is_numbered = column.default == DefaultValue::Computed && column.sql_type != "uuid";
            let remedy = match &column.sequence {
                Some(sequence) if is_cached(db, sequence)? => {
                    format!("sessions keep numbers of {sequence} in advance; set its CACHE to 1")
                }
                None if is_numbered || (has_numbering_trigger && column.range.is_some()) => {
                    "morhub can move a sequence on only where the column's own default is its `nextval`; make it so, \
                     or give each system a range of its own"
                        .to_owned()
                }
                _ => continue,
            };
            cautions.push(format!(
                "an insert into {} can fail on a value of {} that morhub has written, since {remedy}",
                table.name, column.name
            ));
        }
    }
    Ok(cautions)
}

fn is_cached(db: &mut Postgres, sequence: &str) -> Result<bool> {
    let sql = "SELECT 1 FROM pg_sequence WHERE seqrelid = $1::regclass AND seqcache > 1";
    Ok(!db.query(Statement::with(sql, &[sequence]))?.is_empty())
}
