//! `now`, `sql` and `on_write`.

use super::shapes::{CHILDREN, FLAT, FLAT_MAP, FLAT_TABLE, TYPES, crowd};
use crate::harness::{App, Engine, Site, on_every_engine};

on_every_engine!(
    every_update_sets_what_on_write_has,
    an_edit_of_a_joined_row_alone_stamps_the_main_row,
    a_row_counts_as_deleted_while_a_computed_column_is_set,
    a_subquery_sees_the_rows_inserted_before,
    check_tries_the_sql_without_running_it,
);

fn stamped(engine: Engine, keys: &str) -> (Site, [App; 2]) {
    let table = FLAT_TABLE.replace(
        "(id {id},",
        "(id {id}, code bigint, version bigint not null default 0, made {timestamp}, changed {timestamp}, deleted_at {timestamp},",
    );
    Site::new(engine, TYPES, [(FLAT_TABLE, FLAT_MAP), (&table, &format!("{FLAT_MAP}\n{keys}"))])
}

fn every_update_sets_what_on_write_has(engine: Engine) {
    let keys = r#"person.insert = { made = { now = true }, code = { sql = "6 * 7 -- the answer" } }
        person.on_write = { version = { sql = "version + 1" }, changed = { now = true } }"#;
    let (site, [a, b]) = stamped(engine, keys);
    site.reconfigure("properties = {", "properties = { version = \"integer\",");
    site.reconfigure(
        &format!("\"country\" }}\n{}", &keys[..13]),
        &format!("\"country\", version = {{ column = \"version\", mode = \"publish\" }} }}\n{}", &keys[..13]),
    );
    a.execute(&crowd(3));
    site.morhub("plan").exits(0).prints(&["insert"]);
    site.sync();
    assert_eq!(
        b.count("people where code = 42 and version = 0 and made > '2020-01-01' and changed is null"),
        3
    );
    a.execute("update people set city = 'Rome' where name <> 'P0'");
    site.sync();
    assert_eq!(b.rows("select version from people order by name"), ["0", "1", "1"]);
    assert_eq!(b.count("people where changed >= made"), 2);
    assert!(site.json("get person a:2")[0]["properties"]["version"].is_null(), "it makes no claim");
    site.assert_quiet(&[&a, &b]);
}

fn an_edit_of_a_joined_row_alone_stamps_the_main_row(engine: Engine) {
    let (site, [a, b]) = CHILDREN.with_two(engine, "");
    b.execute(
        "alter table parties add version integer default 0; alter table homes add version integer default 0",
    );
    let on_write = "on_write = { version = { sql = \"version + 1\" } }";
    site.reconfigure("on = \"party\" }", &format!("on = \"party\", {on_write} }}\nperson.{on_write}"));
    a.execute("update people set city = 'Toronto' where name = 'Ann'; update people set name = 'Bob' where name = 'Bo'");
    site.sync();
    let versions = "select p.version, h.version from parties p join homes h on party = p.id order by name";
    assert_eq!(b.rows(versions), ["1|1", "1|0"]);
    site.assert_quiet(&[&a, &b]);
}

fn a_row_counts_as_deleted_while_a_computed_column_is_set(engine: Engine) {
    let (site, [a, b]) = stamped(engine, "person.on_delete = { set = { deleted_at = { now = true } } }");
    a.execute(&crowd(3));
    site.sync();
    a.execute("delete from people where name = 'P0'");
    b.execute("update people set deleted_at = '2001-02-03 04:05:06' where name = 'P1'");
    site.sync();
    assert_eq!(a.rows("select name from people"), ["P2"]);
    assert_eq!(b.rows("select name from people where deleted_at > '2020-01-01'"), ["P0"]);
    site.morhub("undo --system a --since 1m --property deleted --yes");
    b.execute("update people set deleted_at = null where name = 'P1'");
    site.sync();
    assert_eq!(b.count("people where deleted_at is null"), 3);
    assert_eq!(a.rows(FLAT), b.rows(FLAT));
}

fn a_subquery_sees_the_rows_inserted_before(engine: Engine) {
    let next = "select coalesce(max(code), 0) + 1 from (select code from people) as codes";
    let (site, [a, b]) = stamped(engine, &format!("person.insert = {{ code = {{ sql = \"{next}\" }} }}"));
    a.execute(&crowd(5));
    site.sync();
    assert_eq!(b.rows("select code from people order by code"), ["1", "2", "3", "4", "5"]);
}

fn check_tries_the_sql_without_running_it(engine: Engine) {
    let (site, _) = stamped(engine, "person.on_write = { version = { sql = \"versoin + 1\" } }");
    site.morhub("check").fails(2, &["`sql` for version of people", "versoin"]);
}
