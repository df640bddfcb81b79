//! An adapter writes many rows in one savepoint. What goes wrong with one of them stays with that one.

use crate::harness::people::{self, crowd};
use crate::harness::{App, Engine, Site, on_every_engine};

on_every_engine!(
    a_refused_row_costs_the_others_in_its_batch_nothing,
    a_chain_is_deleted_as_far_as_nothing_holds_it,
    rows_that_are_written_together_get_each_its_own_values
);

/// `name` is required, so that a row whose name is refused is not inserted without it.
const COLUMNS: &str = "email varchar(60), name varchar(40) not null, city varchar(40), phone varchar(20)";

fn with_source() -> (Site, App) {
    let (site, [a]) = Site::new(Engine::Sqlite, people::TYPES, [(people::TABLE, &people::map(""))]);
    (site, a)
}

fn a_refused_row_costs_the_others_in_its_batch_nothing(engine: Engine) {
    let (site, a) = with_source();
    let check = "check (name <> 'P7' and name <> 'P8' and name <> 'P40' and city <> 'Nowhere')";
    let b = site.add(
        engine,
        "b",
        &format!("create table people (id {{id}}, {COLUMNS}, {check})"),
        &people::map(""),
    );
    a.execute(&crowd(1..=40));
    site.morhub("sync").exits(3);
    assert_eq!((b.count("people"), site.problems().len()), (37, 3));

    a.execute("update people set phone = id, city = case when id in (1, 20) then 'Nowhere' else 'Bern' end");
    site.morhub("sync").exits(3);
    assert_eq!(b.rows("select name from people where city <> 'Bern' order by name"), ["P1", "P20"]);
    assert_eq!(
        b.rows("select name, phone from people where name in ('P19', 'P21') order by 1"),
        ["P19|19", "P21|21"]
    );
    assert_eq!(site.problems().len(), 5);
}

#[test]
#[ignore = "needs MariaDB: run scripts/test"]
fn the_rows_before_a_refused_one_use_up_one_number_each() {
    let check = ", check (name <> 'P100')";
    for (constraints, keys) in [
        (check.to_owned(), ""),
        (format!("{check}, fulltext (city)"), ""),
        (String::new(), "where = \"name <> 'P100'\""),
    ] {
        let (site, a) = with_source();
        let table =
            format!("create table people (id tinyint auto_increment primary key, {COLUMNS}{constraints})");
        let b = site.add(Engine::MySql, "b", &table, &people::map(keys));
        a.execute(&crowd(1..=100));
        site.morhub("sync").exits(3);
        assert_eq!(b.rows("select count(*), max(id) from people"), ["99|99"], "{constraints}{keys}");
    }
}

#[test]
fn a_row_that_a_trigger_has_removed_is_not_linked_to_the_next_under_its_key() {
    let (site, a) = with_source();
    let table = format!(
        "create table people (id integer primary key, {COLUMNS});
        create trigger unwanted after insert on people when new.name = 'P2'
            begin delete from people where id = new.id; end;
        create trigger companion before insert on people when new.name = 'P3'
            begin insert into people (name, city) values ('Side', 'Bern'); end"
    );
    let b = site.add(Engine::Sqlite, "b", &table, &people::map(""));
    a.execute(&crowd(1..=4));
    site.morhub("sync").exits(3);
    a.execute("update people set city = name where name <> 'Side'");
    site.morhub("sync").exits(3);
    assert_eq!(b.rows(people::PEOPLE), ["P1|P1", "P3|P3", "P4|P4", "Side|Bern"]);
    assert_eq!(a.rows(people::PEOPLE), ["P1|P1", "P2|P2", "P3|P3", "P4|P4", "Side|Bern"]);
}

fn a_chain_is_deleted_as_far_as_nothing_holds_it(engine: Engine) {
    let types = "[types.node.properties]\nname = 'string'\nparent = { ref = 'node' }";
    let tables = "create table nodes (id {id}, name varchar(10), parent bigint, foreign key (parent) references nodes (id));
        create table notes (node bigint, foreign key (node) references nodes (id))";
    let map = "node = { table = 'nodes', fields = { name = 'name', parent = 'parent' } }";
    let (site, [a, b]) = Site::new(engine, types, [(tables, map), (tables, map)]);
    a.execute("insert into nodes values (1, 'n1', null), (2, 'n2', 1), (3, 'n3', 2), (4, 'n4', 3), (5, 'n5', 4), (6, 'n6', 1), (7, 'other', null)");
    site.sync();
    b.execute("insert into notes select id from nodes where name = 'n3'");
    for id in (1..=6).rev() {
        a.execute(&format!("delete from nodes where id = {id}"));
    }
    site.morhub("sync").exits(3);
    assert_eq!(b.rows("select name from nodes order by name"), ["n1", "n2", "n3", "other"]);
    b.execute("delete from notes");
    site.sync();
    assert_eq!(b.rows("select name from nodes"), ["other"]);
}

fn rows_that_are_written_together_get_each_its_own_values(engine: Engine) {
    let types = "[types.line.properties]
        code = 'string'\nno = 'integer'\nname = 'string'\nprice = 'decimal'\nweight = 'float'\nday = 'date'";
    let table = format!(
        "create table items (code varchar(9) not null, no bigint not null, name varchar(20), price {},
            weight double precision, day date, primary key (code, no))",
        engine.pick("text", "decimal(30, 10)", "decimal(30, 10)")
    );
    let map = "line = { table = 'items', brake = false, fields = { code = 'code', no = 'no', name = 'name', \
        price = 'price', weight = 'weight', day = 'day' } }";
    let (site, [a, b]) = Site::new(engine, types, [(&table, map), (&table, map)]);
    // Neighbouring numbers this large are one and the same float.
    let number = |n: usize| 9_007_199_254_740_992 + n;
    let values = |n: usize| {
        let name = if n.is_multiple_of(3) { "null".to_owned() } else { format!("'{n}''s é'") };
        [name, format!("'1234567890123456789.{n:09}1'"), format!("{n}.25"), format!("'20{n:02}-01-02'")]
    };
    let assert_same = |count: usize| {
        site.sync();
        let all = "select * from items order by code, no";
        assert_eq!((b.rows(all), b.count("items")), (a.rows(all), count));
    };
    let row = |n| format!("('c{}', {}, {})", n % 2, number(n), values(n).join(", "));
    a.execute(&format!("insert into items values {}", Vec::from_iter((0..40).map(row)).join(", ")));
    assert_same(40);
    for n in 0..40 {
        let [name, price, weight, day] = values(n + 41);
        a.execute(&format!(
            "update items set name = {name}, price = {price}, weight = {weight}, day = {day} where no = {}",
            number(n)
        ));
    }
    assert_same(40);
    a.execute("delete from items where code = 'c1'");
    assert_same(20);
}
