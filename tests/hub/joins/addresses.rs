//! Rows that a record points at: its own, and lookups.

use super::shapes::{ADDRESSES, ANN_AND_BO, FLAT, POLL, crowd};
use crate::harness::{Engine, assert_mentions, on_every_engine, tick};

on_every_engine!(
    edits_go_both_ways,
    a_lookup_row_is_pointed_at_and_never_changed,
    renaming_a_lookup_row_edits_every_record,
    a_shared_row_is_copied,
    a_record_is_written_whole_or_not_at_all,
    joined_rows_go_and_come_back_with_their_record,
    an_edit_of_a_joined_row_keeps_its_time,
    plan_shows_joined_writes_and_makes_none,
    a_missing_joined_table_suspends_its_type,
);

fn edits_go_both_ways(engine: Engine) {
    for keys in ["", POLL] {
        let (site, [a, b]) = ADDRESSES.with_two(engine, keys);
        site.morhub("check").exits(0);
        b.execute("update addresses set street = '3 New St' where street = '1 High St'");
        a.execute("update people set street = '4 Old St', name = 'Bob' where name = 'Bo'");
        b.execute("insert into customers (email, name) values ('cy@example.test', 'Cy')");
        site.sync();
        a.execute("update people set city = 'Rome', country = 'Italy' where name = 'Cy'");
        site.sync();
        let expected = ["Ann|3 New St|London|Canada", "Bob|4 Old St|London|England", "Cy|null|Rome|Italy"];
        ADDRESSES.assert_both([&a, &b], &expected);
        assert_eq!(b.rows("select street, district from addresses order by street")[0], "|none");
        site.morhub("verify").exits(0);
        site.assert_quiet(&[&a, &b]);
    }
}

fn a_lookup_row_is_pointed_at_and_never_changed(engine: Engine) {
    let (site, [a, b]) = ADDRESSES.with_two(engine, "");
    a.execute("update people set country = 'England' where name = 'Ann'");
    site.sync();
    assert_eq!(b.rows("select count(distinct city_id) from addresses"), ["1"]);
    assert_eq!([b.count("cities"), b.count("countries")], [2, 2]);

    site.reconfigure("lookup = true, create = true }", "lookup = true }");
    a.execute("update people set name = 'Anna', street = '5 Via Roma', city = 'Rome', country = 'Italy' where name = 'Ann'");
    let list = site.sync_with_problems(&["refused|b|1", "refused|b|1"]);
    assert_mentions(&list, &["countries has no row with country = \"Italy\"", "create = true"]);
    assert_eq!(b.rows(ADDRESSES.query)[0], "Anna|5 Via Roma|London|England");
    assert_eq!(b.count("cities"), 2, "Rome is not in England");

    b.execute("insert into countries (country) values ('Italy'), ('Italy')");
    assert_mentions(&site.sync_with_problems(&["refused|b|1", "refused|b|1"]), &["countries has 2 rows"]);
    b.execute("delete from countries where id = 4");
    site.sync();
    ADDRESSES.assert_both([&a, &b], &["Anna|5 Via Roma|Rome|Italy", ANN_AND_BO[1]]);
}

fn renaming_a_lookup_row_edits_every_record(engine: Engine) {
    let (site, [a, b]) = ADDRESSES.empty(engine, "");
    a.execute(&crowd(1200));
    site.sync();
    assert_eq!([b.count("addresses"), b.count("cities"), b.count("countries")], [1200, 1, 1]);
    b.execute("update countries set country = 'Norge'");
    site.sync();
    assert_eq!(a.rows("select country, count(*) from people group by country"), ["Norge|1200"]);
}

fn a_shared_row_is_copied(engine: Engine) {
    let (site, [a, b]) = ADDRESSES.with_two(engine, "");
    b.execute(
        "update customers set address_id = 1; delete from addresses where id = 2; update addresses set note = 'blue door';
        insert into customers (email, name, address_id) values ('cy@example.test', 'Cy', 1)",
    );
    site.sync();
    a.execute("update people set street = '3 New St' where name = 'Bo'");
    site.sync();
    let shared = |name: &str| format!("{name}|1 High St|London|Canada");
    ADDRESSES.assert_both([&a, &b], &[&shared("Ann"), "Bo|3 New St|London|Canada", &shared("Cy")]);

    a.execute("update people set street = name where name <> 'Bo'");
    site.sync();
    let expected = ["3 New St|blue door", "Ann|blue door", "Cy|blue door"];
    assert_eq!(
        b.rows("select street, note from addresses order by street"),
        expected,
        "the last keeps the row"
    );
}

fn a_record_is_written_whole_or_not_at_all(engine: Engine) {
    let (site, [a, b]) = ADDRESSES.with_two(engine, "");
    b.execute("create unique index names on customers (name)");
    a.execute(
        "insert into people (email, name, street, city, country) values
        ('ann2@example.test', 'Ann', '5 Via Roma', 'Rome', 'Italy'), ('cy@example.test', 'Cy', '6 Rue Bleue', 'Paris', 'France')",
    );
    site.sync_with_problems(&["unique|b|null"]);
    assert_eq!(b.rows(ADDRESSES.query), [ANN_AND_BO[0], ANN_AND_BO[1], "Cy|6 Rue Bleue|Paris|France"]);
    assert_eq!([b.count("addresses"), b.count("cities"), b.count("countries")], [3, 3, 3]);
}

fn joined_rows_go_and_come_back_with_their_record(engine: Engine) {
    let (site, [a, b]) = ADDRESSES.with_two(engine, "");
    b.execute(
        "update addresses set note = 'blue door' where id = 1;
        insert into customers (email, name, address_id) values ('cy@example.test', 'Cy', 2)",
    );
    site.sync();
    a.execute("delete from people where name <> 'Cy'");
    site.sync();
    assert_eq!(b.rows("select id from addresses"), ["2"], "one that another record has stays");
    assert_eq!(b.count("cities"), 2);

    site.morhub("undo --system a --since 1m --property deleted --yes");
    site.sync();
    ADDRESSES.assert_both([&a, &b], &[ANN_AND_BO[0], ANN_AND_BO[1], "Cy|2 Low St|London|England"]);
    assert_eq!(
        b.rows("select a.id, note from customers c join addresses a on a.id = address_id where c.id = 1"),
        ["1|blue door"]
    );

    site.morhub("erase person b:1 --yes").exits(0);
    site.sync();
    assert!(!b.dump().concat().contains("High St"));
    assert_eq!(b.count("morhub_saved where body like '%High St%'"), 0);
}

fn an_edit_of_a_joined_row_keeps_its_time(engine: Engine) {
    let (site, [a, b]) = ADDRESSES.with_two(engine, "");
    b.execute("update addresses set street = 'older' where id = 1");
    a.execute("update people set street = 'newer' where name = 'Ann'");
    a.execute("update people set street = 'older' where name = 'Bo'");
    b.execute("update addresses set street = 'newer' where id = 2");
    tick();
    b.execute(
        "update addresses set note = 'later', city_id = 1; update customers set name = 'Anna' where id = 1",
    );
    site.sync();
    assert_eq!(a.rows("select street from people"), ["newer", "newer"]);
    assert_eq!(a.rows(FLAT), b.rows(ADDRESSES.query));
}

fn plan_shows_joined_writes_and_makes_none(engine: Engine) {
    let (site, [a, b]) = ADDRESSES.with_two(engine, "");
    a.execute(
        "update people set city = 'Toronto' where name = 'Ann'; delete from people where name = 'Bo';
        insert into people (email, name, street) values ('cy@example.test', 'Cy', '3 New St')",
    );
    b.execute("update addresses set street = '4 Old St' where id = 1");
    let before = b.dump();
    site.morhub("plan").exits(0).prints(&["insert", "delete", "Toronto", "4 Old St"]);
    assert_eq!(b.dump(), before);
}

fn a_missing_joined_table_suspends_its_type(engine: Engine) {
    let (site, [a, b]) = ADDRESSES.with_two(engine, "");
    b.execute("update addresses set street = '3 New St' where id = 1; alter table countries rename to lands");
    site.morhub("sync").exits(3);
    assert_mentions(&site.morhub("problems").stdout, &["countries"]);
    assert_eq!(a.rows(FLAT), ANN_AND_BO);
    b.execute("alter table lands rename to countries");
    site.sync();
    ADDRESSES.assert_both([&a, &b], &["Ann|3 New St|London|Canada", ANN_AND_BO[1]]);
}

#[test]
fn a_join_that_is_only_read_is_never_changed() {
    let (site, [a, b]) = ADDRESSES.with_two(Engine::Sqlite, "");
    site.reconfigure(r#", insert = { street = "", district = "none" }"#, "");
    for column in ["address.street", "city.city", "country.country"] {
        site.reconfigure(
            &format!("\"{column}\""),
            &format!("{{ column = \"{column}\", mode = \"publish\" }}"),
        );
    }
    site.sync();
    a.execute("delete from people where name = 'Ann'");
    b.execute("update addresses set street = '3 New St' where id = 2");
    site.sync();
    assert_eq!(a.rows(FLAT), ["Bo|3 New St|London|England"]);
    assert_eq!([b.count("customers"), b.count("addresses")], [1, 2]);
}

#[test]
fn an_expression_reads_and_writes_joined_columns() {
    let (site, [a, b]) = ADDRESSES.empty(Engine::Sqlite, "");
    let street = r#"{ read = "address.street ~ '/' ~ address.district if address.street else none", write = { "address.street" = "street | split('/') | first", "address.district" = "street | split('/') | last" } }"#;
    site.reconfigure("\"address.street\"", street);
    a.execute("insert into people (email, street) values ('ann@example.test', 'High St/West')");
    site.sync();
    assert_eq!(b.rows("select street, district from addresses"), ["High St|West"]);
    b.execute("update addresses set district = 'East'");
    site.sync();
    assert_eq!(a.rows("select street from people"), ["High St/East"]);
}
