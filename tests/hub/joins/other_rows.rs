//! A write must not reach a joined row that it was not meant for.

use super::hazards::{USERS, site_with};
use crate::harness::{App, Engine, Site, assert_mentions, on_every_engine, tick};

on_every_engine!(
    a_value_for_the_former_first_row_is_asked_about,
    a_row_that_an_unmapped_table_refers_to_is_copied,
    a_dangling_link_does_not_get_a_new_records_row,
);

const STREETS: &str = "select street from homes order by id";
const VIA: &str = "person.join.home = { table = 'homes', via = 'home_id' }
    person.fields = { email = 'email', street = 'home.street' }";

/// Ann has two addresses in `b`, which has made the cabin her first. That is not synced yet.
fn switched(engine: Engine, capture: &str) -> (Site, [App; 2]) {
    let (site, [a, b]) = site_with(
        engine,
        &format!(
            "{USERS}; create table homes (id {{id}}, owner bigint, street varchar(20), is_first integer)"
        ),
        &format!(
            "person.capture = '{capture}'
            person.join.home = {{ table = 'homes', on = 'owner', first = ['-is_first'] }}
            person.fields = {{ email = 'email', street = 'home.street' }}"
        ),
    );
    b.execute(
        "insert into users (email) values ('ann@x.no');
        insert into homes (owner, street, is_first) values (1, 'Home', 1), (1, 'Cabin', 0)",
    );
    site.sync();
    b.execute("update homes set is_first = 1 - is_first");
    tick();
    (site, [a, b])
}

fn a_value_for_the_former_first_row_is_asked_about(engine: Engine) {
    let (site, [a, b]) = switched(engine, "trigger");
    a.execute("update people set street = 'Home 2'");
    assert_mentions(&site.sync_with_problems(&["replaced|b|1"]), &["picks another row", "Home 2"]);
    assert_eq!(b.rows(STREETS), ["Home", "Cabin"]);
    site.morhub("problems approve --all");
    site.sync();
    assert_eq!([a.rows("select street from people"), b.rows(STREETS)].concat(), ["Cabin", "Home", "Cabin"]);

    let (site, [a, b]) = switched(engine, "poll");
    site.sync();
    site.morhub("undo --system b --since 1m --yes");
    site.sync_with_problems(&["replaced|b|1"]);
    site.morhub("problems discard --all");
    site.sync();
    assert_eq!((b.rows(STREETS), b.count("morhub_saved")), (vec!["Home".into(), "Home".into()], 1));

    // An edit that is made over the new first row's value is for that row.
    b.execute("update homes set street = 'Flat', is_first = 2 where id = 1");
    site.sync();
    a.execute("update people set street = 'Flat 2'");
    site.sync();
    assert_eq!(b.rows(STREETS), ["Flat 2", "Home"]);
}

fn a_row_that_an_unmapped_table_refers_to_is_copied(engine: Engine) {
    let (site, [a, b]) = site_with(
        engine,
        "create table homes (id {id}, street varchar(20)); create table users (id {id}, email varchar(80), home_id bigint);
        create table invoices (home bigint, foreign key (home) references homes (id))",
        VIA,
    );
    b.execute(
        "insert into homes (street) values ('Old'); insert into users (email, home_id) values ('ann@x.no', 1);
        insert into invoices values (1)",
    );
    site.sync();
    a.execute("update people set street = 'New'");
    site.sync();
    assert_eq!([b.rows(STREETS), b.rows("select home_id from users")].concat(), ["Old", "New", "2"]);
}

fn a_dangling_link_does_not_get_a_new_records_row(engine: Engine) {
    let (site, [a, b]) = site_with(
        engine,
        "create table homes (id {id}, street varchar(20)); create table users (id {id}, email varchar(80), home_id bigint)",
        VIA,
    );
    b.execute("insert into users (email, home_id) values ('ann@x.no', 1)");
    site.sync();
    a.execute("insert into people (email, street) values ('bo@x.no', 'Secret')");
    // A server gives out another ID at the next try, and SQLite the same.
    if engine == Engine::Sqlite {
        assert_mentions(&site.sync_with_problems(&["refused|b|2"]), &["another record still points"]);
    } else {
        site.sync();
    }
    let streets = "select email, street from users left join homes on homes.id = home_id order by 1";
    assert_eq!(
        b.rows(streets),
        ["ann@x.no|null", engine.pick("bo@x.no|null", "bo@x.no|Secret", "bo@x.no|Secret")]
    );
}
