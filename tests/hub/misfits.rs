//! Values that one application allows and another, or the calendar, does not.

use crate::harness::shop::{CUSTOMERS, MAPS, TABLES, TYPES, assert_both, assert_healthy};
use crate::harness::{Engine, Site, assert_mentions, columns, on_every_engine};

on_every_engine!(
    edits_in_the_repeated_hour_arrive_and_a_skipped_time_is_left_alone,
    codes_that_the_other_side_takes_for_equal_overwrite_nothing,
    a_name_that_is_too_long_is_a_problem_or_cut;
    on_servers: a_key_that_its_column_cannot_spell_holds_up_only_itself,
);

fn edits_in_the_repeated_hour_arrive_and_a_skipped_time_is_left_alone(engine: Engine) {
    let types = "[types.visit]\nproperties = { note = 'string', due = 'timestamp' }";
    let table = "create table visits (id {id}, note varchar(20), due {timestamp}, changed {timestamp})";
    let map = "visit.table = 'visits'\nvisit.fields = { note = 'note', due = 'due' }";
    for capture in ["capture = 'trigger'", "capture = 'poll'\nvisit.every = '50ms'"] {
        let dated = format!("{map}\nvisit.modified = 'changed'\nvisit.{capture}");
        let (site, [a, b]) = Site::new(engine, types, [(table, &dated), (table, map)]);
        site.reconfigure("[systems.a]\n", "[systems.a]\ntimezone = 'Europe/Oslo'\n");
        a.execute("insert into visits values (1, 'new', '2025-03-30 02:30:00', '2025-10-01 12:00:00')");
        site.sync();
        let _hub = site.run();
        for (note, time) in [("summer", "02:50"), ("winter", "02:10")] {
            a.execute(&format!("update visits set note = '{note}', changed = '2025-10-26 {time}:00'"));
            b.wait_for("select note, due from visits", &[&format!("{note}|2025-03-30 01:30:00")]);
        }
        b.execute("update visits set note = 'answered'");
        site.sync();
        assert_eq!(a.rows("select note, due from visits"), ["answered|2025-03-30 02:30:00"]);
        site.assert_quiet(&[&a, &b]);
    }
}

#[test]
#[ignore = "needs MariaDB: run scripts/test"]
fn zero_dates_are_problems_and_stay_as_they_are() {
    let types = "[types.person]\nproperties = { city = 'string', born = 'date', seen = 'timestamp' }";
    let table = "create table people (id {id}, city varchar(20), born date, seen timestamp null)";
    let map = "person = { table = 'people', fields = { city = 'city', born = 'born', seen = 'seen' } }";
    let (site, [a, b]) = Site::new(Engine::MySql, types, [(table, map); 2]);
    a.execute(
        "set sql_mode = ''; insert into people values (1, 'Oslo', '0000-00-00', null),
             (2, 'Oslo', '2020-00-10', null), (3, 'Oslo', null, '0000-00-00 00:00:00')",
    );
    let problems = ["unreadable|a|1", "unreadable|a|2", "unreadable|a|3"];
    assert_mentions(&site.sync_with_problems(&problems), &["0000-00-00", "2020-00-10"]);
    b.execute("update people set city = 'Bergen'");
    site.sync_with_problems(&problems);
    let people = "select city, born, seen from people order by id";
    assert_eq!(
        a.rows(people),
        ["Bergen|0000-00-00|null", "Bergen|2020-00-10|null", "Bergen|null|0000-00-00 00:00:00"]
    );
    assert_eq!(b.rows(people), ["Bergen|null|null"; 3]);
    site.assert_quiet(&[&a, &b]);
}

fn codes_that_the_other_side_takes_for_equal_overwrite_nothing(engine: Engine) {
    let types = "[types.item]\nproperties = { code = 'string', name = 'string' }";
    let map = "item = { table = 'items', fields = { code = 'code', name = 'name' } }";
    let exact = "create table items (id {id}, code varchar(9), name varchar(9))";
    let index = "create unique index one_code on items (lower(rtrim(code)))";
    let collation = "collate utf8mb4_general_ci";
    let mut lax = vec![match engine {
        Engine::MySql => {
            format!("create table items (id {{id}}, code varchar(9) {collation} unique, name varchar(9))")
        }
        _ => format!("{exact}; {index}"),
    }];
    lax.push(match engine {
        Engine::MySql => {
            format!("create table items (code varchar(9) {collation} primary key, name varchar(9))")
        }
        _ => format!("create table items (code varchar(9) primary key, name varchar(9)); {index}"),
    });
    for lax in lax {
        let (site, [a, b]) = Site::new(engine, types, [(exact, map), (&lax, map)]);
        a.execute(
            "insert into items (code, name) values ('ab', 'lower'), ('AB', 'upper'), ('ab ', 'padded')",
        );
        let typed = a.dump();
        site.sync_with_problems(&["unique|b|null"; 2]);
        let landed = b.rows("select code, name from items");
        assert!(
            landed.len() == 1 && a.rows("select code, name from items").contains(&landed[0]),
            "{landed:?}"
        );
        site.assert_quiet(&[&a, &b]);
        assert_eq!((a.dump(), b.rows("select code, name from items")), (typed, landed));
    }
}

fn a_key_that_its_column_cannot_spell_holds_up_only_itself(engine: Engine) {
    let types = "[types.item]\nproperties = { code = 'string' }";
    let map = "item = { table = 'items', fields = { code = 'code' } }";
    let strict = match engine {
        Engine::Postgres => "create type code as enum ('ab'); create table items (code code primary key)",
        _ => "create table items (code varchar(9) character set latin1 primary key)",
    };
    let (site, [a, b]) =
        Site::new(engine, types, [("create table items (id {id}, code text)", map), (strict, map)]);
    a.execute("insert into items (code) values ('🌲'), ('ab')");
    site.sync_with_problems(&["refused|b|null"]);
    a.execute("update items set code = 'Ω' where code = 'ab'");
    site.sync_with_problems(&["refused|b|ab", "refused|b|null"]);
    assert_eq!(b.rows("select code from items"), ["ab"]);
    site.assert_quiet(&[&a, &b]);
}

fn a_name_that_is_too_long_is_a_problem_or_cut(engine: Engine) {
    let [wide, narrow] =
        [60, 20].map(|width| TABLES.replace("name varchar(40)", &format!("name varchar({width})")));
    let name = "Ångström ".repeat(6) + "& Sons";
    for (overflow, in_b, problems) in
        [("", "Birch", &["refused|b|1"][..]), (", overflow = 'cut'", "Ångström Ångström Ån", &[])]
    {
        let maps = MAPS.replace(r#"name = "name""#, &format!("name = {{ column = 'name'{overflow} }}"));
        let (site, [a, b]) = Site::new(engine, TYPES, [(&wide, MAPS), (&narrow, &maps)]);
        a.execute("insert into customers (name, city) values ('Birch', 'Oslo')");
        site.sync();
        a.execute(&format!("update customers set name = '{name}', city = 'Bergen'"));
        site.sync_with_problems(problems);
        b.execute("update customers set phone = '222'");
        site.sync_with_problems(problems);
        assert_both([&a, &b], "select phone, city from customers", &["222|Bergen"]);
        assert_eq!(
            [a.rows(CUSTOMERS), b.rows(CUSTOMERS)],
            [name.as_str(), in_b].map(|name| [format!("{name}|222|Bergen")])
        );
        assert_eq!(columns(&site.json("get customer a:1"), &["properties.name"]), [name.as_str()]);
        assert_healthy(&site, [&a, &b]);
    }
}
