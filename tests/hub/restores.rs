//! Backups, and restored applications and stores.

use crate::harness::shop::{self, CUSTOMERS, ORDERS, assert_both, assert_healthy};
use crate::harness::{App, Engine, Process, Site, columns, on_every_engine, people};
use serde_json::Value;
use std::fs;

on_every_engine!(
    a_restored_application_regains_ten_edits_and_keeps_a_new_one,
    an_application_is_restored_under_a_running_hub,
    a_restored_application_regains_rows_and_deletes,
    a_backup_with_unread_rows_makes_no_duplicates,
    a_restored_application_wins_nothing_by_priority_or_rounding,
    a_restored_master_regains_edits_rows_and_deletes,
    a_restored_master_regains_priorities_and_exact_values,
    a_restored_master_merges_no_rows_by_a_key_that_was_passed_on,
    a_restored_application_merges_no_rows_that_share_a_key,
    a_master_and_an_application_are_restored_together,
    a_lost_store_regains_its_merges,
    a_backup_made_under_edits_is_whole,
    a_restore_is_refused_while_the_master_runs,
);

/// Copies all of an application's tables, and returns what puts them back.
pub fn back_up(engine: Engine, app: &App) -> impl Fn() {
    let mut tables = app.rows(engine.pick(
        "select name from sqlite_schema where type = 'table' and name not glob 'sqlite_*'",
        "select relname from pg_stat_user_tables",
        "select table_name from information_schema.tables where table_schema = database()",
    ));
    // Putting rows back fires the triggers, so their log comes last.
    tables.sort_by_key(|table| table == "morhub_log");
    let each = |sql: &str| String::from_iter(tables.iter().map(|table| sql.replace('@', table)));
    app.execute(&each("create table kept_@ as select * from @;"));
    let unchecked = engine.pick(
        "pragma foreign_keys = off",
        "set session_replication_role = replica",
        "set foreign_key_checks = 0",
    );
    let any_id = engine.pick("", "overriding system value", "");
    let rows = each(&format!("delete from @; insert into @ {any_id} select * from kept_@;"));
    move || app.administrator().execute(&format!("{unchecked}; begin; {rows} commit"))
}

fn names(site: &Site, type_name: &str, property: &str) -> Vec<String> {
    let mut names = columns(&site.json(&format!("export {type_name}")), &[&format!("properties.{property}")]);
    names.sort();
    names
}

fn a_restored_application_regains_ten_edits_and_keeps_a_new_one(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["", ""]);
    a.execute(&people::crowd(1..=10));
    site.sync();
    let restore = back_up(engine, &a);
    a.execute("update people set city = 'Bergen' where id <= 5");
    site.sync();
    b.execute("update people set city = 'Bergen' where city = 'Oslo'");
    site.sync();
    b.trigger("people", "update", &[("active", "new.active + 1")]);
    restore();
    a.execute("update people set phone = '7' where id = 7");
    site.morhub("sync").exits(0);
    assert_both([&a, &b], "select city, count(*) from people group by city", &["Bergen|10"]);
    assert_both([&a, &b], "select name from people where phone = '7'", &["P7"]);
    assert_eq!(b.rows("select name, active from people where active > 1"), ["P7|2"]);
    site.sync();
    site.assert_quiet(&[&a, &b]);
}

fn an_application_is_restored_under_a_running_hub(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    let restore = back_up(engine, &a);
    let mut hub = site.run();
    a.execute("update customers set phone = '222'");
    b.wait_for(CUSTOMERS, &["Birch|222|Oslo"]);
    site.sync();
    restore();
    a.execute("update customers set city = 'Bergen'");
    hub.wait_for_log("restored");
    for app in [&a, &b] {
        app.wait_for(CUSTOMERS, &["Birch|222|Bergen"]);
    }
    assert_healthy(&site, [&a, &b]);
}

/// Both have Birch and Cedar, with an order each. Orders have no match key.
fn with_orders(engine: Engine) -> (Site, [App; 2]) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute(&format!("{}; {}; {}", customer("Cedar"), order("B1", "Birch"), order("C1", "Cedar")));
    site.sync();
    (site, [a, b])
}

fn customer(name: &str) -> String {
    format!("insert into customers (name, email) values ('{name}', '{name}@x.no')")
}

fn order(number: &str, customer: &str) -> String {
    format!(
        "insert into orders (order_no, customer_id) select '{number}', id from customers where name = '{customer}'"
    )
}

/// Each side edits, adds and deletes.
fn trade(site: &Site, [a, b]: [&App; 2]) {
    a.execute(&format!("update customers set phone = '222' where name = 'Birch'; {}", customer("Dale")));
    a.execute(&format!("{}; delete from orders where order_no = 'C1'", order("D1", "Dale")));
    site.sync();
    b.execute(&format!("delete from customers where name = 'Cedar'; {}", order("B2", "Birch")));
    b.execute("update orders set customer_id = (select id from customers where name = 'Dale') where order_no = 'B1'");
    site.sync();
}

/// All of [`trade`] stands, and so does Elm with its order.
#[track_caller]
fn assert_traded(site: &Site, apps: [&App; 2]) {
    site.sync();
    assert_both(apps, CUSTOMERS, &["Birch|222|Oslo", "Dale|null|null", "Elm|null|null"]);
    assert_both(apps, ORDERS, &["B1|Dale", "B2|Birch", "D1|Dale", "E1|Elm"]);
    assert_eq!(names(site, "customer", "name"), ["Birch", "Dale", "Elm"]);
    assert_eq!(names(site, "order", "number"), ["B1", "B2", "D1", "E1"]);
    assert_healthy(site, apps);
}

fn a_restored_application_regains_rows_and_deletes(engine: Engine) {
    let (site, [a, b]) = with_orders(engine);
    let restore = back_up(engine, &a);
    trade(&site, [&a, &b]);
    let dale = a.rows("select id from customers where name = 'Dale'").remove(0);
    restore();
    // A restored counter gives out the same IDs again.
    a.execute(&format!("insert into customers (id, name) values ({dale}, 'Elm'); {}", order("E1", "Elm")));
    assert_traded(&site, [&a, &b]);
}

fn a_backup_with_unread_rows_makes_no_duplicates(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute(&format!("{}; {}", customer("Cedar"), order("C1", "Cedar")));
    let restore = back_up(engine, &a);
    site.sync();
    b.execute("update orders set order_no = 'C2'");
    site.sync();
    restore();
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|111|Oslo", "Cedar|null|null"]);
    assert_both([&a, &b], ORDERS, &["C2|Cedar"]);
    assert_healthy(&site, [&a, &b]);
}

const CREDITS: &str = "select name, city, credit from customers order by name";

/// `a` has the say on cities, and rounds credits. Birch's city is from `a`, and the rest from `b`.
fn with_rules(engine: Engine) -> (Site, [App; 2]) {
    let types = shop::TYPES
        .replace("city = \"string\"", "city = { type = 'string', rule = 'priority', order = ['a'] }");
    let (site, [a, b]) = Site::new(engine, &types, [(shop::TABLES, shop::MAPS); 2]);
    for event in ["insert", "update"] {
        a.trigger("customers", event, &[("credit", "round(new.credit)")]);
    }
    site.sync();
    b.execute(&format!("{}; {}", customer("Birch"), customer("Cedar")));
    b.execute("update customers set city = 'Rome', credit = 1.25");
    site.sync();
    a.execute("update customers set city = 'Oslo' where name = 'Birch'");
    site.sync();
    (site, [a, b])
}

fn edit_under_rules(site: &Site, [a, b]: [&App; 2]) {
    a.execute("update customers set city = 'Bergen' where name = 'Birch'");
    b.execute("update customers set city = 'Milan', credit = 7.25 where name = 'Cedar'");
    site.sync();
}

#[track_caller]
fn assert_rules_held(site: &Site, [a, b]: [&App; 2]) {
    site.sync();
    assert_eq!(a.rows(CREDITS), ["Birch|Bergen|1", "Cedar|Milan|7"]);
    assert_eq!(b.rows(CREDITS), ["Birch|Bergen|1.25", "Cedar|Milan|7.25"]);
    // What `a` only got from `b` has not gained its priority, and what it said itself has not lost it.
    b.execute("update customers set city = 'Turin'");
    site.sync();
    assert_both([a, b], "select city from customers order by name", &["Bergen", "Turin"]);
    assert_healthy(site, [a, b]);
}

fn a_restored_application_wins_nothing_by_priority_or_rounding(engine: Engine) {
    let (site, [a, b]) = with_rules(engine);
    let restore = back_up(engine, &a);
    edit_under_rules(&site, [&a, &b]);
    restore();
    assert_rules_held(&site, [&a, &b]);
}

fn a_restored_master_regains_edits_rows_and_deletes(engine: Engine) {
    let (site, [a, b]) = with_orders(engine);
    site.morhub("backup backup.db").exits(0);
    trade(&site, [&a, &b]);
    let ids =
        || [&a, &b].map(|app| app.rows("select id, order_no from orders where order_no < 'E' order by id"));
    let before = ids();
    site.morhub("restore backup.db").exits(0).prints(&["What it held before is in"]);
    assert_eq!(names(&site, "customer", "name"), ["Birch", "Cedar"]);
    b.execute(&format!("{}; {}", customer("Elm"), order("E1", "Elm")));
    assert_traded(&site, [&a, &b]);
    assert_eq!(ids(), before);
}

fn a_restored_master_regains_priorities_and_exact_values(engine: Engine) {
    let (site, [a, b]) = with_rules(engine);
    site.morhub("backup backup.db").exits(0);
    edit_under_rules(&site, [&a, &b]);
    site.morhub("restore backup.db").exits(0);
    assert_rules_held(&site, [&a, &b]);
}

/// The new row is restated before the old one, since "10" sorts before "9".
const DUPLICATE: &str = "insert into people (id, email, name, city) values (10, '9@x.no', 'Twin', 'Rome')";

fn a_restored_master_merges_no_rows_by_a_key_that_was_passed_on(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["", ""]);
    a.execute(&people::crowd(9..=9));
    b.execute(&people::crowd(9..=9));
    site.sync();
    site.morhub("backup backup.db").exits(0);
    a.execute("update people set email = 'new@x.no'");
    site.sync();
    a.execute(DUPLICATE);
    b.execute(DUPLICATE);
    site.sync();
    site.morhub("restore backup.db").exits(0);
    site.sync();
    assert_both([&a, &b], people::PEOPLE, &["P9|Oslo", "Twin|Rome"]);
}

fn a_restored_application_merges_no_rows_that_share_a_key(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["", ""]);
    a.execute(&people::crowd(9..=9));
    site.sync();
    let restore = back_up(engine, &a);
    a.execute("update people set city = 'Bergen'");
    site.sync();
    restore();
    a.execute(DUPLICATE);
    site.sync();
    assert_both([&a, &b], people::PEOPLE, &["P9|Bergen", "Twin|Rome"]);
}

fn a_master_and_an_application_are_restored_together(engine: Engine) {
    let (site, [a, b]) = with_orders(engine);
    site.morhub("backup backup.db").exits(0);
    let restore = back_up(engine, &a);
    trade(&site, [&a, &b]);
    site.morhub("restore backup.db").exits(0);
    restore();
    a.execute(&format!("{}; {}", customer("Elm"), order("E1", "Elm")));
    assert_traded(&site, [&a, &b]);
}

fn a_backup_made_under_edits_is_whole(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["", ""]);
    a.execute(&people::crowd(1..=100));
    site.sync();
    let hub = site.run();
    let mut edits = 0;
    let saved = std::thread::scope(|scope| {
        let backups = scope.spawn(|| [0, 1, 2].map(|n| site.json(&format!("backup {n}.db")).remove(0)));
        while !backups.is_finished() {
            edits += 1;
            a.execute(&format!("update people set phone = '{edits}' where id = {}", 1 + edits % 100));
        }
        backups.join().unwrap()
    });
    a.execute("update people set city = 'Bergen'");
    site.sync();
    hub.terminate().exits(0);
    let before = [a.dump(), b.dump()];
    for backup in saved {
        let restored = site.json(&format!("restore {}", backup["file"].as_str().unwrap())).remove(0);
        assert_eq!(restored["offset"], backup["offset"]);
        // In this story each entry of the log makes one version.
        let versions = site.json("export person").into_iter().map(|udm| udm["version"].as_u64().unwrap());
        assert_eq!(versions.sum::<u64>(), backup["offset"].as_u64().unwrap());
        site.sync();
        assert_eq!([a.dump(), b.dump()], before);
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_store_moves_to_postgres_and_back_with_its_history() {
    let (site, [a, b]) = with_orders(Engine::Sqlite);
    trade(&site, [&a, &b]);
    site.extend("[systems.web]");
    site.submit(&[shop::from_web(serde_json::json!({ "changes": { "colour": "red" } }))]);
    let everything = |store: &str| {
        let print = |command: &str| site.morhub_with(&[("MORHUB_HUB__STORE", store)], command);
        let records = ["customer", "order"].map(|name| print(&format!("export {name} --json")).exits(0));
        let history = |udm: Value| {
            print(&format!("history --json {}", columns(&[udm], &["type", "id"])[0].replace('|', " ")))
                .exits(0)
        };
        let histories = Vec::from_iter(records.iter().flat_map(|all| all.json_lines()).map(history));
        let all = records.into_iter().chain(histories).chain([print("problems --json").exits(3)]);
        Vec::from_iter(all.map(|output| output.stdout))
    };
    site.morhub("backup backup.db").exits(0);
    site.morhub_with(&[("MORHUB_HUB__STORE", "sqlite://first.db")], "restore backup.db").exits(0);
    let stores = ["sqlite://first.db", &site.postgres_store(), "sqlite://last.db"];
    for (pair, city) in stores.windows(2).zip(["Bergen", "Bodø"]) {
        let [from, to] = [0, 1].map(|at| [("MORHUB_HUB__STORE", pair[at])]);
        site.morhub_with(&from, "backup backup.db").exits(0);
        site.morhub_with(&to, "restore backup.db").exits(0);
        assert_eq!(everything(pair[1]), everything(pair[0]));
        a.execute(&format!("update customers set city = '{city}'"));
        let log = site.morhub_with(&to, "sync").exits(3).stderr;
        assert!(!log.contains("resyncing"), "{log}");
        assert_eq!(b.rows("select distinct city from customers"), [city]);
    }
}

#[test]
fn a_wrong_file_is_not_restored() {
    let (site, [a, b]) = shop::with_birch(Engine::Sqlite);
    site.morhub("backup whole.db").exits(0);
    let whole = fs::read(site.path("whole.db")).unwrap();
    fs::write(site.path("empty.db"), "").unwrap();
    fs::write(site.path("cut.db"), &whole[..whole.len() / 2]).unwrap();
    fs::write(site.path("holed.db"), [&whole[..whole.len() / 2], &vec![0; whole.len() / 2]].concat())
        .unwrap();
    fs::write(site.path("newer.db"), &whole).unwrap();
    let open = |name| rusqlite::Connection::open(site.path(name)).unwrap();
    open("newer.db").pragma_update(None, "user_version", 99).unwrap();
    open("blank.db").execute_batch("create table t (n); drop table t").unwrap();
    let before = site.json("export customer");
    for file in "missing.db . morhub.toml a.db empty.db blank.db cut.db holed.db newer.db .morhub/master.db"
        .split(' ')
    {
        let bytes = fs::read(site.path(file)).ok();
        let error = site.morhub(&format!("restore {file}")).fails(2, &[file]).stderr;
        assert!(!error.contains("restoring"), "{error}");
        assert!(fs::read(site.path(file)).ok() == bytes, "{file} was changed");
        assert_eq!(site.json("export customer"), before, "{file}");
    }
    assert_healthy(&site, [&a, &b]);
}

#[test]
fn the_backup_of_another_hub_replaces_no_store() {
    let ((site, [a, b]), (other, _apps)) = (with_orders(Engine::Sqlite), shop::with_birch(Engine::Sqlite));
    let file = site.path("other.db").display().to_string();
    other.morhub(&format!("backup {file}")).exits(0);
    site.morhub("restore other.db").fails(2, &["other.db", "another hub"]);
    assert_healthy(&site, [&a, &b]);
}

#[test]
fn a_lost_store_is_restored_after_a_start_without_it() {
    let (site, [a, b]) = shop::with_birch(Engine::Sqlite);
    site.morhub("backup backup.db").exits(0);
    a.execute("update customers set phone = '222'");
    site.sync();
    let moved = [("MORHUB_HUB__STORE", "sqlite://new/master.db")];
    site.morhub_with(&moved, "sync").fails(1, &["another master store"]);
    site.morhub_with(&moved, "restore backup.db").exits(0);
    site.morhub_with(&moved, "sync").exits(0);
    assert_both([&a, &b], CUSTOMERS, &["Birch|222|Oslo"]);
}

#[test]
fn a_copy_of_a_store_is_restored_with_its_write_ahead_log() {
    let (site, [a, _b]) = shop::empty(Engine::Sqlite);
    let old = [("MORHUB_HUB__STORE", "sqlite://old.db")];
    site.morhub_with(&old, "sync").exits(0);
    let mut hub = Process::spawn(site.folder(), "run", &old);
    hub.wait_for_log("ready:");
    a.execute(&customer("Birch"));
    site.morhub_with(&old, "sync").exits(0);
    hub.kill();
    site.morhub("restore old.db").exits(0);
    assert_eq!(names(&site, "customer", "name"), ["Birch"]);
}

#[test]
fn a_backup_replaces_only_a_backup() {
    let (site, _apps) = shop::empty(Engine::Sqlite);
    let on_file = [("MORHUB_HUB__STORE", "sqlite://store.db")];
    site.morhub_with(&on_file, "backup backup.db").fails(1, &["no master store"]);
    site.morhub_with(&on_file, "sync").exits(0);
    for file in ["a.db", "morhub.toml", "store.db", "."] {
        let bytes = fs::read(site.path(file)).ok();
        site.morhub_with(&on_file, &format!("backup {file}")).fails(2, &["not a backup"]);
        assert!(fs::read(site.path(file)).ok() == bytes, "{file} was changed");
    }
    site.morhub_with(&on_file, "backup missing/backup.db").fails(1, &["cannot write missing/backup.db"]);
    for _ in 0..2 {
        site.morhub_with(&on_file, "backup backup.db").exits(0);
    }
}

fn a_restore_is_refused_while_the_master_runs(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    let _hub = site.run();
    site.morhub("backup backup.db").exits(0);
    site.morhub("restore backup.db").fails(1, &["running", "stop it first"]);
    assert_healthy(&site, [&a, &b]);
}

#[test]
fn merged_rows_keep_their_sides_through_a_resync() {
    for restored in ["store", "application", "application from before the merge"] {
        let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
        let is_early = restored.ends_with("merge");
        if !is_early {
            site.morhub("merge person a:1 a:2").exits(0);
        }
        site.morhub("backup backup.db").exits(0);
        let restore_b = back_up(Engine::Sqlite, &b);
        if is_early {
            site.morhub("merge person a:1 a:2").exits(0);
        }
        a.execute(&people::crowd(9..=9));
        site.sync();
        if restored == "store" {
            site.morhub("restore backup.db").exits(0);
        } else {
            restore_b();
        }
        site.sync();
        site.morhub("merge person a:9 b:2").fails(2, &["has been merged"]);
        site.morhub("unmerge person a:2").exits(0);
        assert_both([&a, &b], "select name from people order by id", &["Ann", "Bo", "P9"]);
    }
}

#[test]
fn an_application_from_before_an_unmerge_does_not_undo_it() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    site.morhub("merge person a:1 a:2").exits(0);
    b.execute("update people set city = 'Bergen' where id = 1");
    a.execute("update people set name = 'Bob' where id = 2");
    site.sync();
    let restore_b = back_up(Engine::Sqlite, &b);
    site.morhub("unmerge person a:2").exits(0);
    a.execute(&people::crowd(9..=9));
    site.sync();
    restore_b();
    site.sync();
    assert_both(
        [&a, &b],
        "select name, city from people order by id",
        &["Ann|Bergen", "Bob|Rome", "P9|Oslo"],
    );
}

/// Ann in `a` and Bob in `b` have been matched by the address that they share.
pub fn mismatched() -> (Site, [App; 2]) {
    let (site, [a, b]) = people::empty(Engine::Sqlite, ["", ""]);
    a.execute("insert into people (email, name, city) values ('home@x.no', 'Ann', 'Oslo')");
    b.execute("insert into people (email, name, city) values ('home@x.no', 'Bob', 'Rome')");
    site.sync();
    (site, [a, b])
}

#[test]
fn a_restore_keeps_the_split_of_a_wrong_match() {
    for row in ["a:1", "b:1"] {
        let (site, [a, b]) = mismatched();
        b.execute("update people set city = 'Bergen'");
        site.sync();
        site.morhub("backup backup.db").exits(0);
        site.morhub(&format!("unmerge person {row}")).exits(0);
        site.morhub("restore backup.db").exits(0);
        site.sync();
        assert_both([&a, &b], people::PEOPLE, &["Ann|Oslo", "Bob|Bergen"]);
        site.morhub("verify").exits(0);
    }
}

#[test]
fn a_restore_keeps_an_uninstall_an_install_and_a_resume() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    site.morhub("pause a").exits(0);
    site.morhub("backup installed.db").exits(0);
    site.morhub("resume a").exits(0);
    site.morhub("uninstall b").exits(0);
    let schema = b.schema();
    site.morhub("restore installed.db").exits(0);
    site.sync();
    assert_eq!(b.schema(), schema);
    assert_eq!(site.json("xref person a:1").len(), 1);

    site.morhub("backup uninstalled.db").exits(0);
    site.morhub("install b").exits(0);
    site.morhub("restore uninstalled.db").exits(0);
    a.execute("update people set city = 'Bergen' where id = 1");
    site.sync();
    assert_both([&a, &b], people::PEOPLE, &["Ann|Bergen", "Bo|Rome"]);
}

#[test]
fn a_restore_keeps_the_address_that_was_approved() {
    let (site, [a, _b]) = people::with_two(Engine::Sqlite, ["", ""]);
    site.morhub("backup backup.db").exits(0);
    let copy = site.path("copy.db").display().to_string();
    a.execute(&format!("vacuum into '{copy}'"));
    let moved = format!("sqlite://{copy}");
    site.reconfigure(a.url(), &moved);
    site.morhub("sync").exits(3);
    site.morhub("problems approve --all").exits(0);
    site.morhub("restore backup.db").exits(0);
    site.sync();
    site.reconfigure(&moved, a.url());
    site.morhub("sync").exits(3);
    assert_eq!(columns(&site.problems(), &["kind", "system"]), ["moved|a"]);
}

/// Puts the backup in the place of a store that is gone, so that only the adapters know what has happened since.
fn lose_the_store(site: &Site) {
    match site.config().lines().find(|line| line.starts_with("store = ")) {
        Some(line) => site.reconfigure(line, &format!("store = '{}'", site.postgres_store())),
        None => fs::remove_dir_all(site.path(".morhub")).unwrap(),
    }
    site.morhub("restore backup.db").exits(0);
}

fn a_lost_store_regains_its_merges(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, ["", ""]);
    a.execute(&people::crowd(5..=7));
    site.sync();
    site.morhub("backup backup.db").exits(0);
    a.execute(&people::crowd(8..=9));
    site.sync();
    // Old into old, old into new, and new into old.
    for pair in ["a:1 a:2", "a:8 a:5", "a:6 a:9"] {
        site.morhub(&format!("merge person {pair}")).exits(0);
    }
    a.execute("delete from people where id = 5");
    site.sync();
    let state = || {
        let rows = [&a, &b].map(|app| app.rows("select id, name, city from people order by id"));
        (rows, names(&site, "person", "name"))
    };
    let before = state();
    lose_the_store(&site);
    site.sync();
    assert_eq!(state(), before);
    for row in ["b:3", "a:8", "a:9"] {
        site.morhub(&format!("unmerge person {row}")).fails(2, &["nothing was split"]);
    }
    site.morhub("unmerge person a:2").exits(0);
    assert_eq!(a.rows("select name from people where id < 3 order by id"), ["Ann", "Bo"]);
}

#[test]
fn a_lost_store_regains_an_unmerge_that_one_system_has_missed() {
    for (is_merged_in_backup, late) in [(true, "a"), (true, "b"), (false, "a"), (false, "b")] {
        let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
        site.morhub("backup backup.db").exits(0);
        site.morhub("merge person a:1 a:2").exits(0);
        if is_merged_in_backup {
            site.morhub("backup backup.db").exits(0);
        }
        site.morhub("pause b").exits(0);
        site.morhub("unmerge person a:2").exits(0);
        lose_the_store(&site);
        site.morhub(&format!("pause {late}")).exits(0);
        site.sync();
        site.morhub(&format!("resume {late}")).exits(0);
        site.sync();
        assert_both([&a, &b], people::PEOPLE, &["Ann|Oslo", "Bo|Rome"]);
    }
}

#[test]
fn a_lost_store_regains_the_split_of_a_wrong_match() {
    for row in ["a:1", "b:1"] {
        let (site, [a, b]) = mismatched();
        site.morhub("backup backup.db").exits(0);
        site.morhub(&format!("unmerge person {row}")).exits(0);
        lose_the_store(&site);
        site.morhub("pause a").exits(0);
        site.sync();
        site.morhub("resume a").exits(0);
        site.sync();
        assert_both([&a, &b], people::PEOPLE, &["Ann|Oslo", "Bob|Rome"]);
        site.morhub("verify").exits(0);
    }
}
