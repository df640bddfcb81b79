//! What happens while a system is uninstalled is neither lost nor believed unasked.

use crate::harness::people::{self, PEOPLE};
use crate::harness::shop::{self, assert_both};
use crate::harness::{App, Engine, Site, assert_mentions, on_every_engine, tick};
use morhub_schemas::Timestamp;
use std::fs;

on_every_engine!(
    a_forced_uninstall_names_the_edits_that_it_drops,
    an_edit_made_meanwhile_is_a_question,
    rounded_values_raise_no_question,
    what_columns_make_of_values_is_no_edit,
    placeholders_are_not_spread
);

/// Each row of `b` has its owner's name in a column that morhub does not know.
fn with_owners() -> (Site, [App; 2]) {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    b.execute("update people set kind = name");
    (site, [a, b])
}

const OWNERS: &str = "select name, city, kind from people order by name";

#[test]
fn a_merge_meanwhile_can_be_taken_back_row_by_row() {
    let (site, [_a, b]) = with_owners();
    for command in ["uninstall b", "merge person a:1 a:2", "install b", "unmerge person a:2", "verify"] {
        site.morhub(command).exits(0);
    }
    assert_eq!(b.rows(OWNERS), ["Ann|Oslo|Ann", "Bo|Rome|Bo"]);
}

#[test]
fn an_unmerge_meanwhile_leaves_each_row_with_its_owner() {
    for (whole, part) in [("a:1", "a:2"), ("a:2", "a:1")] {
        let (site, [a, b]) = with_owners();
        site.morhub(&format!("merge person {whole} {part}")).exits(0);
        site.morhub("uninstall b").exits(0);
        site.morhub(&format!("unmerge person {part}")).exits(0);
        site.morhub("install b").exits(0);
        assert_eq!(b.rows(OWNERS), ["Ann|Oslo|Ann", "Bo|Rome|Bo"]);
        assert_eq!(a.rows(PEOPLE), ["Ann|Oslo", "Bo|Rome"]);
    }
}

#[test]
fn a_value_that_was_withdrawn_meanwhile_does_not_come_back() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    tick();
    let since = Timestamp::now();
    b.execute("update people set city = 'Oops'");
    site.morhub("uninstall a").exits(0);
    site.morhub(&format!("undo --system b --since {since} --yes")).exits(0);
    site.morhub("install a").exits(0);
    assert_both([&a, &b], PEOPLE, &["Ann|Oslo", "Bo|Rome"]);
}

/// Bo's row went while `a` was uninstalled. Returns the ID of that problem.
fn with_absence(site: &Site, a: &App) -> serde_json::Value {
    site.morhub("uninstall a").exits(0);
    a.execute("delete from people where name = 'Bo'");
    site.morhub("install a").exits(3);
    site.sync_with_problems(&["deleted|a|2"]);
    site.problem_id("deleted")
}

#[test]
fn approving_that_a_row_has_gone_covers_no_newer_edit() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    let shown = with_absence(&site, &a);
    b.execute("update people set city = 'Bern' where name = 'Bo'");
    site.sync_with_problems(&["deleted|a|2"]);
    site.morhub(&format!("problems approve {shown}")).fails(2, &["no problem"]);

    b.execute("update people set city = 'Riga' where name = 'Bo'");
    tick();
    site.morhub("problems approve --all").exits(3);
    site.morhub(&format!("problems approve {}", site.problem_id("conflict"))).exits(0);
    assert_eq!(b.rows(PEOPLE), ["Ann|Oslo", "Bo|Riga"]);
}

#[test]
fn a_system_that_is_installed_again_elsewhere_has_moved() {
    let (site, [_a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    site.morhub("uninstall a").exits(0);
    fs::copy(site.path("a.db"), site.path("copy.db")).unwrap();
    let copy = App::open(Engine::Sqlite, site.folder(), "copy");
    copy.execute("update people set name = 'Anon'");
    let before = copy.schema();
    site.reconfigure("a.db", "copy.db");
    site.morhub("install a").exits(3).prints(&["points elsewhere"]);
    site.sync_with_problems(&["moved|a|null"]);
    assert_eq!(copy.schema(), before);
    site.morhub("problems approve --all").exits(3);
    assert_eq!(b.rows(PEOPLE), ["Ann|Oslo", "Bo|Rome"]);
}

fn an_edit_made_meanwhile_is_a_question(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, ["", ""]);
    b.execute("update people set city = 'Bern' where name = 'Ann'");
    site.morhub("uninstall a").exits(0);
    a.execute("update people set city = 'Oslo'");
    tick();
    let since = Timestamp::now();
    site.morhub("install a").exits(3);
    let list = site.sync_with_problems(&["conflict|a|1", "conflict|a|2"]);
    assert_mentions(&list, &["uninstalled", "Oslo", "Bern", "Rome"]);
    assert_both([&a, &b], PEOPLE, &["Ann|Bern", "Bo|Rome"]);
    site.morhub("problems approve --all").exits(0);
    assert_both([&a, &b], PEOPLE, &["Ann|Oslo", "Bo|Oslo"]);
    site.morhub(&format!("undo --system a --since {since} --yes")).exits(0);
    assert_both([&a, &b], PEOPLE, &["Ann|Bern", "Bo|Rome"]);
}

#[test]
fn a_restore_keeps_the_question_about_a_row_that_has_gone() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    site.morhub("backup backup.db").exits(0);
    with_absence(&site, &a);
    site.morhub("restore backup.db").exits(0);
    site.sync_with_problems(&["deleted|a|2"]);
    site.morhub("problems approve --all").exits(0);
    assert_both([&a, &b], PEOPLE, &["Ann|Oslo"]);
}

#[test]
fn a_restore_keeps_a_conflict_or_names_it() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", people::POLL]);
    site.morhub("backup backup.db").exits(0);
    a.execute("insert into people (email, name) values ('cy@x.no', 'Cy')");
    site.sync();
    b.execute("update people set city = 'Bern' where name <> 'Bo'");
    a.execute("update people set city = 'Riga' where name <> 'Bo'");
    site.sync_with_problems(&["conflict|a|1", "conflict|a|3"]);
    let told = site.morhub("restore backup.db").exits(0).stdout;
    assert!(told.contains("person a:3") && told.contains("Riga") && !told.contains("a:1"), "{told}");
    site.sync_with_problems(&["conflict|a|1"]);
    site.morhub("problems approve --all").exits(0);
    assert_both([&a, &b], PEOPLE, &["Ann|Riga", "Bo|Rome", "Cy|Bern"]);
}

#[test]
fn an_uninstall_is_refused_while_the_system_has_problems() {
    let (site, [a, _b]) = people::with_two(Engine::Sqlite, ["", ""]);
    a.execute("delete from people");
    site.morhub("uninstall a").fails(2, &["brake", "2 of the 2 rows", "--force"]);
    site.morhub("uninstall a --force").exits(0).prints(&["brake", "2 of the 2 rows"]);
    site.morhub("sync").exits(0).prints(&["; uninstalled: a"]);
}

fn a_forced_uninstall_names_the_edits_that_it_drops(engine: Engine) {
    let (site, [a, _b]) = people::with_two(engine, ["", ""]);
    a.execute("update people set city = 'Bern' where id = 2");
    let told = site.morhub("uninstall a --force").exits(0).stdout;
    assert!(told.contains("person a:2") && !told.contains("a:1"), "{told}");
}

#[test]
fn a_column_that_was_emptied_meanwhile_is_a_question_and_one_that_is_new_is_not() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    site.morhub("uninstall b").exits(0);
    b.execute("update people set city = null where name = 'Bo'");
    site.morhub("install b").exits(3);
    site.sync_with_problems(&["conflict|b|2"]);
    site.morhub("problems discard --all").exits(0);
    assert_both([&a, &b], PEOPLE, &["Ann|Oslo", "Bo|Rome"]);

    site.morhub("uninstall b").exits(0);
    let (config, old) = (site.config(), "fields.city = 'city'");
    let (before, after) = config.rsplit_once(old).unwrap();
    site.configure(&format!("{before}fields.city = 'kind'{after}"));
    site.morhub("install b").exits(0);
    assert_eq!(b.rows("select kind from people order by name"), ["Oslo", "Rome"]);
}

fn rounded_values_raise_no_question(engine: Engine) {
    let types = "[types.item]\nmatch = [['sku']]\nproperties = { sku = 'string', price = 'decimal' }";
    let map = "item = { table = 'items', fields = { sku = 'sku', price = 'price' } }";
    let tables = [4, 2]
        .map(|scale| format!("create table items (id {{id}}, sku varchar(9), price decimal(9, {scale}))"));
    let (site, [a, _b]) = Site::new(engine, types, [(&*tables[0], map), (&*tables[1], map)]);
    a.execute("insert into items (sku, price) values ('A', 1.2375)");
    for command in ["sync", "uninstall b", "install b"] {
        site.morhub(command).exits(0);
    }
    assert_eq!(a.rows("select count(*) from items where price = 1.2375"), ["1"]);
}

#[test]
fn a_system_that_only_publishes_is_not_asked_about_what_it_never_got() {
    let (site, [a, b]) = people::empty(Engine::Sqlite, ["", "mode = 'publish'"]);
    a.execute(people::ANN);
    b.execute("insert into people (email, name) values ('ann@x.no', 'Anna')");
    for command in ["sync", "uninstall b", "install b"] {
        site.morhub(command).exits(0);
    }
    assert_eq!(a.rows(PEOPLE), ["Ann|Oslo"]);
}

#[test]
fn an_unmerge_and_an_erasure_meanwhile_leave_the_other_person_her_row() {
    for (whole, part) in [(1, 2), (2, 1)] {
        for (erased, row, left) in [(1, "deleted|b|1", "Bo|Rome|Bo"), (2, "deleted|b|2", "Ann|Oslo|Ann")] {
            let (site, [_a, b]) = with_owners();
            site.morhub(&format!("merge person a:{whole} a:{part}")).exits(0);
            site.morhub("uninstall b").exits(0);
            site.morhub(&format!("unmerge person a:{part}")).exits(0);
            site.morhub(&format!("erase person a:{erased} --yes")).exits(0);
            site.morhub("install b").exits(3);
            site.sync_with_problems(&[row]);
            site.morhub("problems approve --all").exits(0);
            assert_eq!(b.rows(OWNERS), [left]);
        }
    }
}

/// Notes have no match key. `b` keeps less of them than `a`, and has values of its own where `a` has none.
fn with_notes(engine: Engine) -> (Site, [App; 2]) {
    let types = "[types.note]
        properties = { title = 'string', body = 'string', price = 'decimal', tier = 'string', city = 'string' }";
    let tables = [
        "create table notes (id {id}, title varchar(20), body varchar(20), price decimal(9, 4), tier varchar(9),
            city varchar(9))",
        "create table notes (id {id}, title varchar(20), body varchar(20), price decimal(9, 2),
            tier varchar(9) default 'basic', city varchar(9) not null)",
    ];
    let map = "note.table = 'notes'
        note.fields = { title = 'title', body = 'body', price = 'price', tier = 'tier', city = 'city' }";
    let filling = format!("{map}\nnote.insert = {{ city = 'UNKNOWN' }}");
    Site::new(engine, types, [(tables[0], map), (tables[1], &filling)])
}

const NOTES: &str = "select title, body, tier, city from notes order by title";

fn placeholders_are_not_spread(engine: Engine) {
    let (site, [a, b]) = with_notes(engine);
    a.execute("insert into notes (title, body, price) values ('A', 'a', 1.2375), ('B', null, null)");
    site.sync();
    for (uninstall, title) in [("uninstall b", "C"), ("uninstall b --force", "D")] {
        if title == "D" {
            // Without its state, no inventory can be taken.
            b.execute("delete from morhub_state");
        }
        site.morhub(uninstall).exits(0);
        b.execute(&format!("insert into notes (title, city) values ('{title}', 'Oslo')"));
        site.morhub("install b").exits(0);
    }
    let expected = ["A|a|null|null", "B|null|null|null", "C|null|basic|Oslo", "D|null|basic|Oslo"];
    assert_eq!(a.rows(NOTES), expected);
    assert_eq!(b.count("notes"), 4);
    site.morhub("verify").exits(0);
}

fn what_columns_make_of_values_is_no_edit(engine: Engine) {
    let (site, [a, b]) = with_notes(engine);
    let (config, plain) = (site.config(), "body = 'body'");
    let (before, after) = config.rsplit_once(plain).unwrap();
    site.configure(&format!(
        "{before}body = {{ read = 'body', write = {{ body = 'body | upper' }} }}{after}"
    ));
    a.execute("insert into notes (title, body) values ('A', 'a'), ('B', 'b')");
    site.sync();
    site.morhub("uninstall b").exits(0);
    site.morhub("install b").exits(0);
    assert_eq!(a.rows(NOTES), ["A|a|null|null", "B|b|null|null"]);
    assert_eq!(b.rows(NOTES), ["A|A|basic|UNKNOWN", "B|B|basic|UNKNOWN"]);
}

#[test]
fn a_row_that_was_outside_where_at_the_uninstall_is_linked_when_it_returns() {
    let (site, [a, b]) = with_notes(Engine::Sqlite);
    b.execute("alter table notes add column active integer default 1");
    site.extend("note.where = 'active = 1'");
    a.execute("insert into notes (title, body, price) values ('A', 'a', 1), ('B', 'b', 2)");
    site.sync();
    b.execute("update notes set active = 0 where title = 'B'");
    for command in ["sync", "uninstall b", "install b"] {
        site.morhub(command).exits(0);
    }
    a.execute("update notes set body = 'newer' where title = 'B'");
    site.sync();
    b.execute("update notes set active = 1");
    site.sync();
    assert_eq!(a.rows(NOTES), ["A|a|null|null", "B|newer|null|null"]);
    assert_eq!(b.rows("select body from notes order by title"), ["a", "newer"]);
}

#[test]
fn a_hub_that_is_started_over_has_no_problems() {
    let (site, _apps, _api) = crate::rest::pair(1, "");
    for command in ["sync", "uninstall a", "uninstall b"] {
        site.morhub(command).exits(0);
    }
    fs::rename(site.path(".morhub/master.db"), site.path("old.db")).unwrap();
    site.morhub("problems").exits(0);
}

#[test]
fn a_row_that_its_map_has_kept_raises_no_question() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", "on_delete = 'keep'"]);
    a.execute("delete from people where name = 'Bo'");
    for command in ["uninstall b", "install b", "verify"] {
        site.morhub(command).exits(0);
    }
    assert_eq!((a.count("people"), b.count("people")), (1, 2));
}

/// Ann has moved to Bern, and her row in `b` has left its `where`. Bo's has done so while `b` was uninstalled.
fn with_rows_outside(keys: &str) -> (Site, [App; 2]) {
    let (site, [a, b]) = people::empty(Engine::Sqlite, ["", &format!("where = 'kind is null'\n{keys}")]);
    a.execute(&format!("{}; {}", people::ANN, people::BO));
    site.sync();
    a.execute("update people set city = 'Bern' where name = 'Ann'");
    site.sync();
    b.execute("update people set kind = 'old' where name = 'Ann'");
    site.morhub("uninstall b").exits(0);
    b.execute("update people set kind = 'old'");
    for command in ["backup backup.db", "restore backup.db", "install b"] {
        site.morhub(command).exits(0);
    }
    assert_eq!(b.count("people"), 2);
    (site, [a, b])
}

#[test]
fn a_row_that_returns_into_where_brings_no_deleted_or_erased_record_back() {
    let (site, [a, b]) = with_rows_outside("");
    site.morhub("erase person a:1 --yes").exits(0);
    a.execute("delete from people where name = 'Bo'");
    for command in ["uninstall b", "install b"] {
        site.morhub(command).exits(0);
    }
    b.execute("update people set kind = null");
    site.sync();
    assert_both([&a, &b], PEOPLE, &[]);
}

#[test]
fn a_row_that_returns_into_where_brings_its_edits_and_gets_those_that_it_missed() {
    for (keys, ann) in [("", "Ann|Oslo"), ("mode = 'subscribe'", "Ann|Bern")] {
        let (site, [a, b]) = with_rows_outside(keys);
        a.execute("update people set city = 'Riga' where name = 'Bo'");
        site.sync();
        b.execute("update people set city = 'Oslo' where name = 'Ann'; update people set kind = null");
        site.sync();
        assert_both([&a, &b], PEOPLE, &[ann, "Bo|Riga"]);
    }
}

#[test]
fn a_merged_row_that_returns_into_where_is_not_doubled() {
    let (site, [a, b]) = with_rows_outside("");
    site.morhub("merge person a:1 a:2").exits(0);
    for id in [1, 2] {
        b.execute(&format!("update people set kind = null where id = {id}"));
        site.sync();
    }
    assert_eq!((a.count("people"), b.count("people")), (2, 2));
}

#[test]
fn a_stranger_outside_where_does_not_pass_for_the_row_that_had_its_id() {
    let (site, [_a, b]) = people::with_two(Engine::Sqlite, ["", "where = 'kind is null'"]);
    site.morhub("uninstall b").exits(0);
    b.execute("delete from people; insert into people (id, name, kind) values (1, 'Admin', 'staff')");
    site.morhub("install b").exits(0);
    assert_eq!(b.rows(PEOPLE), ["Admin|null", "Ann|Oslo", "Bo|Rome"]);
}

#[test]
fn many_rows_whose_parents_are_outside_where_raise_no_question() {
    let (site, [a, b]) = shop::empty(Engine::Sqlite);
    b.execute("alter table customers add column archived integer");
    site.extend("customer.where = 'archived is null'");
    a.execute(&format!("insert into customers (name) select 'C' || n from {}", shop::numbers(1200)));
    a.execute("insert into orders (customer_id, order_no, total) select id, id, 1 from customers");
    site.sync();
    b.execute("update customers set archived = 1");
    for command in ["sync", "uninstall b", "install b"] {
        site.morhub(command).exits(0);
    }
    a.execute("update orders set total = 2");
    site.sync();
    assert_eq!(b.rows("select count(customer_id), min(total) from orders"), ["1200|2"]);
    assert_eq!(b.count("customers"), 1200);
    site.morhub("verify").exits(0);
}

#[test]
fn a_stranger_under_the_id_of_a_row_outside_where_overwrites_nobody() {
    let (site, [a, b]) = with_rows_outside("");
    site.morhub("uninstall b").exits(0);
    b.execute(
        "delete from people where id = 1;
        insert into people (id, email, name, city, kind) values (1, 'zed@x.no', 'Zed', 'Lima', 'old')",
    );
    site.morhub("install b").exits(0);
    b.execute("update people set kind = null where id = 1");
    site.sync_with_problems(&["duplicate|b|1"]);
    assert_eq!(a.rows(PEOPLE), ["Ann|Bern", "Bo|Rome", "Zed|Lima"]);
}

#[test]
fn rows_that_a_mapped_column_puts_outside_a_new_where_keep_their_records() {
    let (site, [a, b]) = with_notes(Engine::Sqlite);
    a.execute("insert into notes (title, body, tier) values ('A', 'a', 'open'), ('B', 'b', 'open')");
    site.sync();
    site.morhub("uninstall b").exits(0);
    b.execute("update notes set tier = 'done'");
    site.extend("note.where = \"tier <> 'done'\"");
    site.morhub("install b").exits(0);
    b.execute("update notes set tier = 'again' where title = 'A'");
    site.sync();
    assert_eq!(a.rows(NOTES), ["A|a|again|null", "B|b|open|null"]);
    assert_eq!(b.count("notes"), 2);
}
