//! Joined rows that hold more than the map says, are left over, or are in another's way.

use super::shapes::{ADDRESSES, CHILDREN, FLAT_MAP, FLAT_TABLE, PAIRS, TYPES};
use crate::harness::{App, Engine, Site, assert_mentions, columns, on_every_engine, tick};

on_every_engine!(
    a_record_comes_back_with_every_row_that_still_fits,
    it_does_not_get_a_lookup_back_that_has_been_cleared_since,
    it_gets_the_lookup_back_that_its_values_do_not_tell,
    a_new_record_does_without_a_joined_row_that_is_refused,
    clearing_a_value_keeps_a_row_with_another,
    clearing_a_lookup_deletes_the_row_that_links_to_it,
    a_write_that_would_leave_where_is_refused,
    unmapped_pairs_are_not_left_behind,
    an_unread_pair_dates_nothing,
    an_erasure_reaches_every_joined_row_or_says_why_not,
    a_row_that_one_record_has_twice_is_not_stranded,
    swapped_values_stay_in_their_rows;
    on_servers: a_running_hub_sees_what_a_joined_row_takes_along,
);

pub(super) const UNDO_DELETE: &str = "undo --system a --since 1m --property deleted --yes";
pub(super) const USERS: &str = "create table users (id {id}, email varchar(80), password varchar(20))";

/// `b` has these tables, and `keys` after those of a map of `users`.
pub(super) fn site_with(engine: Engine, tables: &str, keys: &str) -> (Site, [App; 2]) {
    let map = format!("person.table = \"users\"\n{keys}");
    Site::new(engine, TYPES, [(FLAT_TABLE, FLAT_MAP), (tables, &map)])
}

fn a_record_comes_back_with_every_row_that_still_fits(engine: Engine) {
    let (site, [a, b]) = site_with(
        engine,
        &format!(
            "{USERS}; create table homes (id {{id}}, owner bigint, city varchar(20), tag varchar(20) unique)"
        ),
        "person.join.home = { table = 'homes', on = 'owner' }\nperson.fields = { email = 'email', city = 'home.city' }",
    );
    b.execute(
        "insert into users (email, password) values ('ann@x.no', 'secret');
        insert into homes (owner, city, tag) values (1, 'Oslo', 'x'), (1, 'Rome', 'y'), (1, 'Bern', 'z')",
    );
    site.sync();
    a.execute("delete from people");
    site.sync();
    b.execute("insert into homes (id, owner, city, tag) values (1, 77, 'Pisa', 'z')");
    site.morhub(UNDO_DELETE);
    assert_mentions(
        &site.sync_with_problems(&["refused|b|1"]),
        &["homes no longer took all", "morhub_saved"],
    );
    assert_eq!(b.rows("select password from users"), ["secret"]);
    assert_eq!(b.rows("select tag from homes where owner = 1 order by tag"), ["x", "y"]);
}

fn it_does_not_get_a_lookup_back_that_has_been_cleared_since(engine: Engine) {
    let (site, [a, b]) = ADDRESSES.with_two(engine, "");
    let id = site.json("get person a:1")[0]["id"].clone();
    a.execute("delete from people where name = 'Ann'");
    site.sync();
    site.extend("[systems.web]");
    site.submit(&[serde_json::json!({ "system": "web", "type": "person", "record": id, "changes": { "city": null, "country": null } })]);
    site.sync();
    assert_eq!(b.rows(ADDRESSES.query)[0], "Ann|1 High St|null|null");
}

fn it_gets_the_lookup_back_that_its_values_do_not_tell(engine: Engine) {
    let (site, [a, b]) = site_with(
        engine,
        "create table towns (id {id}, name varchar(20), used integer); create table homes (id {id}, owner bigint, town bigint not null);
        create table users (id {id}, email varchar(80), born bigint)",
        "person.join.home = { table = 'homes', on = 'owner' }
        person.join.town = { table = 'towns', via = 'home.town', lookup = true }
        person.join.birth = { table = 'towns', via = 'born', lookup = true, where = 'used = 1' }
        person.fields = { email = 'email', city = 'town.name', country = 'birth.name' }",
    );
    b.execute(
        "insert into towns (name, used) values ('Springfield', 1), ('Springfield', 1), ('Atlantis', 0);
        insert into users (email, born) values ('ann@x.no', 3); insert into homes (owner, town) values (1, 2)",
    );
    site.sync();
    let before = b.dump();
    a.execute("delete from people");
    site.sync();
    site.morhub(UNDO_DELETE);
    site.sync();
    assert_eq!(b.dump(), before);
}

fn a_new_record_does_without_a_joined_row_that_is_refused(engine: Engine) {
    let (site, [a, b]) = site_with(
        engine,
        &format!(
            "{USERS}; create table homes (id {{id}}, owner bigint, street varchar(20), city varchar(20) not null)"
        ),
        "person.join.home = { table = 'homes', on = 'owner' }
        person.fields = { email = 'email', street = 'home.street', city = 'home.city' }",
    );
    a.execute("insert into people (email, street) values ('ann@x.no', 'High St')");
    site.morhub("sync").exits(3);
    assert_eq!(columns(&site.problems(), &["kind", "property"]), ["refused|street"]);
    assert_eq!((b.count("users"), b.count("homes")), (1, 0));
}

#[test]
fn a_saved_pair_replaces_the_one_that_a_trigger_makes() {
    let (site, [a, b]) = PAIRS.with_two(Engine::Sqlite, "");
    b.execute(
        "update meta set meta_value = 'admin' where user_id = 1 and meta_key = 'role';
        create unique index one_each on meta (user_id, meta_key);
        create trigger seed after insert on users begin
            insert into meta (user_id, meta_key, meta_value) values (new.id, 'role', 'nobody'); end",
    );
    let pairs = "select meta_key, meta_value from meta where user_id = 1 order by 1";
    let before = b.rows(pairs);
    a.execute("delete from people where name = 'Ann'; insert into people (email) values ('cy@x.no')");
    site.sync();
    site.morhub(UNDO_DELETE);
    site.sync();
    assert_eq!(b.rows(pairs), before);
}

fn clearing_a_value_keeps_a_row_with_another(engine: Engine) {
    let (site, [a, b]) = site_with(
        engine,
        &format!(
            "{USERS}; create table homes (id {{id}}, owner bigint, city varchar(20), country varchar(20) default 'Norway', label varchar(80))"
        ),
        "person.join.home = { table = 'homes', on = 'owner', insert = { label = { write = 'email' } } }
        person.fields = { email = 'email', city = 'home.city', country = 'home.country' }",
    );
    b.execute(
        "insert into users (email) values ('ann@x.no'), ('bo@x.no'); insert into homes (owner, city) values (1, 'Oslo');
        insert into homes (owner, city, country, label) values (2, 'Rome', null, 'typed')",
    );
    site.sync();
    for id in [1, 2] {
        a.execute(&format!("update people set city = null where id = {id}"));
        site.sync();
    }
    assert_eq!(
        b.rows("select city, country, label from homes order by id"),
        ["null|Norway|null", "null|null|typed"]
    );
}

fn clearing_a_lookup_deletes_the_row_that_links_to_it(engine: Engine) {
    let (site, [a, b]) = site_with(
        engine,
        &format!(
            "{USERS}; create table cities (id {{id}}, city varchar(20)); create table homes (id {{id}}, owner bigint, city bigint not null)"
        ),
        "person.join.home = { table = 'homes', on = 'owner' }
        person.join.town = { table = 'cities', via = 'home.city', lookup = true, create = true }
        person.fields = { email = 'email', city = 'town.city' }",
    );
    for (edit, homes) in [
        ("insert into people (email, city) values ('ann@x.no', 'Oslo')", 1),
        ("update people set city = null", 0),
    ] {
        a.execute(edit);
        site.sync();
        assert_eq!((b.count("homes"), b.count("cities")), (homes, 1));
    }
}

#[test]
fn a_new_record_does_not_get_a_deleted_ones_rows() {
    let tables = "create table users (id integer primary key, email text); create table homes (id integer primary key, owner, city)";
    let keys = "person.join.home = { table = 'homes', on = 'owner' }\nperson.fields = { email = 'email', city = 'home.city' }";
    let (site, [a, b]) = site_with(Engine::Sqlite, tables, keys);
    b.execute("insert into homes (owner, city) values (1, 'Rome')");
    a.execute("insert into people (email) values ('new@x.no')");
    assert_mentions(
        &site.sync_with_problems(&["refused|b|null"]),
        &["homes still has rows of a deleted one"],
    );
    b.execute("delete from homes");
    site.sync();
    assert_eq!((a.rows("select city from people"), b.count("users")), (vec!["null".to_owned()], 1));
}

fn a_write_that_would_leave_where_is_refused(engine: Engine) {
    let (site, [a, b]) = site_with(
        engine,
        &format!(
            "{USERS}; create table homes (id {{id}}, owner bigint, city varchar(20), street varchar(20))"
        ),
        "person.join.home = { table = 'homes', on = 'owner', where = \"city <> 'Gone'\" }
        person.fields = { email = 'email', city = 'home.city', street = 'home.street' }",
    );
    b.execute("insert into users (email) values ('ann@x.no'); insert into homes (owner, city, street) values (1, 'Oslo', 'A'), (1, 'Rome', 'B')");
    site.sync();
    a.execute("update people set city = 'Gone'");
    assert_mentions(&site.sync_with_problems(&["refused|b|1"]), &["no longer meet the join's `where`"]);
    assert_eq!(
        [a.rows("select street from people"), b.rows("select city from homes where id = 1")],
        [["A"], ["Oslo"]]
    );
}

fn unmapped_pairs_are_not_left_behind(engine: Engine) {
    let (site, [a, b]) = site_with(
        engine,
        "create table users (id {id}, email varchar(80), name varchar(20) unique);
        create table meta (id {id}, owner varchar(20), k varchar(20), v varchar(20))",
        "person.join.meta = { table = 'meta', on = { owner = 'name' }, pairs = ['k', 'v'] }
        person.fields = { email = 'email', name = 'name', city = 'meta.city' }",
    );
    b.execute("insert into users (email, name) values ('ann@x.no', 'ann'); insert into meta (owner, k, v) values ('ann', 'theme', 'dark')");
    site.sync();
    a.execute("update people set name = 'anne'");
    assert_mentions(&site.sync_with_problems(&["refused|b|1"]), &["left behind"]);
    assert_eq!(b.rows("select name from users"), ["ann"]);
}

fn an_unread_pair_dates_nothing(engine: Engine) {
    let (site, [a, b]) = PAIRS.with_two(engine, "");
    b.execute("insert into meta (user_id, meta_key, meta_value) values (1, 'city', 'second')");
    site.sync();
    b.execute("update meta set meta_value = 'Older' where user_id = 1 and meta_value = 'London'");
    tick();
    a.execute("update people set city = 'Newer' where id = 1");
    tick();
    b.execute("update meta set meta_value = 'third' where meta_value = 'second'");
    site.sync();
    assert_eq!(a.rows("select city from people where id = 1"), ["Newer"]);
}

fn an_erasure_reaches_every_joined_row_or_says_why_not(engine: Engine) {
    let (site, [_, b]) = site_with(
        engine,
        &format!(
            "{USERS}; create table places (id {{id}}, city varchar(20)); create table homes (id {{id}}, owner bigint, place bigint);
            create table parcels (id {{id}}, place bigint, foreign key (place) references places (id))"
        ),
        "person.join.home = { table = 'homes', on = 'owner' }
        person.join.spot = { table = 'places', via = 'home.place' }
        person.fields = { email = 'email', city = 'spot.city' }",
    );
    b.let_read("parcels");
    b.execute(
        "insert into users (email) values ('ann@x.no'); insert into places (city) values ('Oslo'), ('Rome'), ('Bern');
        insert into homes (owner, place) values (1, 1), (1, 2), (1, 3); insert into parcels (place) values (3)",
    );
    site.sync();
    site.morhub("erase person b:1 --yes");
    assert_mentions(&site.sync_with_problems(&["erase|b|null"]), &["row 3 of places", "parcels"]);
    assert_eq!((b.rows("select city from places"), b.count("homes")), (vec!["Bern".to_owned()], 0));
}

fn a_row_that_one_record_has_twice_is_not_stranded(engine: Engine) {
    let (site, [a, b]) = site_with(
        engine,
        "create table users (id {id}, email varchar(80), home bigint, office bigint); create table places (id {id}, line varchar(20))",
        "person.join.first = { table = 'places', via = 'home' }
        person.join.second = { table = 'places', via = 'office' }
        person.fields = { email = 'email', street = 'first.line', city = 'second.line' }",
    );
    b.execute("insert into places (line) values ('old'); insert into users (email, home, office) values ('ann@x.no', 1, 1)");
    site.sync();
    a.execute("update people set street = 'one', city = 'two'");
    site.sync();
    assert_eq!(b.rows("select line from places order by line"), ["one", "two"]);
    site.morhub("verify").exits(0);
}

fn swapped_values_stay_in_their_rows(engine: Engine) {
    let (site, [a, b]) = site_with(
        engine,
        &format!("{USERS}; create table homes (id {{id}}, owner bigint, street varchar(20) unique)"),
        "person.join.home = { table = 'homes', on = 'owner' }\nperson.fields = { email = 'email', street = 'home.street' }",
    );
    b.execute("insert into users (email) values ('ann@x.no'), ('bo@x.no'); insert into homes (owner, street) values (1, 'A'), (2, 'B')");
    site.sync();
    a.execute("update people set street = case street when 'A' then 'B' else 'A' end");
    site.sync();
    assert_eq!(b.rows("select id, street from homes order by owner"), ["1|B", "2|A"]);
}

fn a_running_hub_sees_what_a_joined_row_takes_along(engine: Engine) {
    let (site, [a, b]) = site_with(
        engine,
        "create table places (id {id}, street varchar(20));
        create table users (id {id}, email varchar(80), place bigint, foreign key (place) references places (id) on delete set null)",
        "person.join.home = { table = 'places', via = 'place' }\nperson.fields = { email = 'email', street = 'home.street' }",
    );
    b.execute(
        "insert into places (street) values ('A'); insert into users (email, place) values ('ann@x.no', 1)",
    );
    site.sync();
    let _hub = site.run();
    b.execute("update users set email = 'anne@x.no'");
    a.wait_for("select email, street from people", &["anne@x.no|A"]);
    b.execute("delete from places");
    a.wait_for("select street from people", &["null"]);
}

#[test]
fn a_join_must_follow_the_declared_foreign_key() {
    let tables = "create table places (id integer primary key, no integer unique, street text);
        create table users (id integer primary key, email text, place integer references places (no))";
    let keys = "person.join.home = { table = 'places', via = 'place' }\nperson.fields = { email = 'email', street = 'home.street' }";
    let (site, _) = site_with(Engine::Sqlite, tables, keys);
    site.morhub("check").fails(2, &["place refers to places.no", "key = [\"no\"]"]);
    site.reconfigure("via = 'place'", "via = 'place', key = ['no'], insert.no = { next = true }");
    site.morhub("check").exits(0);
}

#[test]
fn two_types_cannot_own_the_same_rows() {
    let staff = "staff = { table = 'staff', join.home = { table = 'homes', on = 'party' }, fields = { city = 'home.city' } }";
    let (site, [_, b]) = CHILDREN.empty(Engine::Sqlite, staff);
    b.execute("create table staff (id integer primary key)");
    site.extend("[types.staff.properties]\ncity = 'string'");
    site.morhub("check").fails(2, &["may have the same rows of homes"]);
}

#[test]
fn now_in_a_date_column_is_a_date() {
    let (site, [a, b]) = ADDRESSES.with_two(Engine::Sqlite, "");
    b.execute("alter table customers add seen date; update customers set seen = '2020-01-01'");
    site.reconfigure(
        "person.table = \"customers\"",
        "person.table = \"customers\"\nperson.on_write.seen = { now = true }",
    );
    a.execute("update people set name = 'Anne' where id = 1");
    site.sync();
    assert_eq!(b.count("customers where seen > '2020-01-01' and length(seen) = 10"), 1);
}
