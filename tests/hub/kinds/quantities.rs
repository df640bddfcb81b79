//! Quantities that applications change.

use crate::harness::shop::assert_both;
use crate::harness::{App, Engine, Site, columns, on_every_engine, on_rest, wait_until};
use crate::restores::back_up;
use morhub_schemas::Timestamp;
use serde_json::json;
use std::sync::atomic::{AtomicBool, Ordering};

on_every_engine!(
    concurrent_sales_add_up,
    a_sale_below_the_minimum_counts_and_is_a_problem,
    sales_under_kills_end_on_the_exact_total,
    a_counter_that_never_pauses_gets_the_others_changes,
    a_restored_application_takes_no_sale_back,
    a_restored_master_regains_every_sale,
);
on_rest!(concurrent_sales_add_up);

const TYPES: &str = "[systems.web]
[types.item]
match = [['sku']]
properties = { sku = 'string', stock = { type = 'integer', rule = 'sum', min = 0 } }";
const MAP: &str = "item = { table = 'items', fields = { sku = 'sku', stock = 'stock' } }";
const STOCK: &str = "select stock from items order by sku";

/// Both have had so much of one item since before the first sync.
pub fn stocked(engine: Engine, stock: i64) -> (Site, [App; 2]) {
    let sql = format!(
        "create table items (id {{id}}, sku varchar(9), stock integer); insert into items (sku, stock) values ('A', {stock})"
    );
    let (site, apps) = Site::new(engine, TYPES, [(&*sql, MAP); 2]);
    site.sync();
    (site, apps)
}

fn sell(app: &App, amount: i64) {
    app.execute(&format!("update items set stock = stock - ({amount})"));
}

fn concurrent_sales_add_up(engine: Engine) {
    let (site, [a, b]) = stocked(engine, 10);
    assert_both([&a, &b], STOCK, &["10"]);
    sell(&a, 3);
    sell(&b, 2);
    site.sync();
    assert_both([&a, &b], STOCK, &["5"]);
    site.assert_quiet(&[&a, &b]);
    site.morhub("verify").exits(0);

    // Neither a late first scan nor a row made twice is a delivery.
    let c = site.add(engine, "c", "create table items (id {id}, sku varchar(9), stock integer); insert into items (sku, stock) values ('A', 10)", MAP);
    a.execute("insert into items (sku, stock) values ('B', 4)");
    b.execute("insert into items (sku, stock) values ('B', 4)");
    site.sync();
    sell(&c, 1);
    site.sync();
    assert_both([&a, &c], STOCK, &["4", "3"]);
}

fn a_sale_below_the_minimum_counts_and_is_a_problem(engine: Engine) {
    let (site, [a, b]) = stocked(engine, 10);
    sell(&a, 7);
    site.sync();
    b.execute("update items set stock = null");
    site.sync_with_problems(&["unreadable|b|1"]);
    b.execute("update items set stock = -3");
    site.sync_with_problems(&["minimum|b|1"]);
    assert_both([&a, &b], STOCK, &["-3"]);
    sell(&a, -3);
    site.sync();
    assert_eq!(
        columns(&site.json("history item a:1 --property stock"), &["add", "value"])[2..],
        ["-7|3", "-6|-3", "3|0"]
    );
}

fn sales_under_kills_end_on_the_exact_total(engine: Engine) {
    let (site, [a, b]) = stocked(engine, 1_000_000);
    let stop = AtomicBool::new(false);
    let sold: i64 = std::thread::scope(|scope| {
        let sellers = [(a.connect(), 3), (b.connect(), 2), (b.connect(), 7)].map(|(app, amount)| {
            let stop = &stop;
            scope.spawn(move || {
                (0..5000)
                    .take_while(|_| !stop.load(Ordering::Relaxed))
                    .map(|_| (sell(&app, amount), amount).1)
                    .sum::<i64>()
            })
        });
        let version = || site.json("get item a:1")[0]["version"].as_u64().unwrap();
        for round in 0..5 {
            let (before, hub) = (version(), site.run());
            wait_until("sales have been counted", || {
                version() > before + round || sellers.iter().all(|seller| seller.is_finished())
            });
            hub.kill();
        }
        stop.store(true, Ordering::Relaxed);
        sellers.map(|seller| seller.join().unwrap()).iter().sum()
    });
    site.sync();
    assert_both([&a, &b], STOCK, &[&(1_000_000 - sold).to_string()]);
}

fn a_counter_that_never_pauses_gets_the_others_changes(engine: Engine) {
    let (site, [a, b]) = stocked(engine, 1_000_000);
    let _hub = site.run();
    let (mut sold, started) = (0, std::time::Instant::now());
    while b.rows(STOCK)[0].parse::<i64>().unwrap() > 500_000 {
        assert!(started.elapsed().as_secs() < 60, "the other's sale has not arrived");
        sell(&b, 1);
        sold += 1;
        if sold == 20 {
            sell(&a, 500_000);
        }
    }
    site.sync();
    assert_both([&a, &b], STOCK, &[&(500_000 - sold).to_string()]);
}

fn a_restored_application_takes_no_sale_back(engine: Engine) {
    for since in [0, 1] {
        let (site, [a, b]) = stocked(engine, 100);
        sell(&a, 10);
        site.sync();
        let restore = back_up(engine, &a);
        sell(&a, 20);
        sell(&b, 5);
        site.sync();
        restore();
        sell(&a, since);
        site.sync();
        sell(&a, 2);
        site.sync();
        assert_both([&a, &b], STOCK, &[&(63 - since).to_string()]);
    }
}

fn a_restored_master_regains_every_sale(engine: Engine) {
    let (site, [a, b]) = stocked(engine, 100);
    sell(&a, 10);
    site.sync();
    site.morhub("backup old.db").exits(0);
    a.execute("insert into items (sku, stock) values ('B', 50)");
    site.sync();
    sell(&a, 20);
    sell(&b, 5);
    site.sync();
    sell(&b, 1);
    site.morhub("restore old.db").exits(0);
    site.sync();
    assert_both([&a, &b], STOCK, &["64", "24"]);
}

#[test]
fn an_undo_takes_back_one_systems_changes_and_keeps_the_others() {
    let (site, [a, b]) = stocked(Engine::Sqlite, 10);
    let since = Timestamp::now();
    a.execute("update items set stock = 2");
    site.sync();
    sell(&b, 1);
    site.sync();
    site.morhub(&format!("undo --system a --since {since} --yes")).exits(0);
    assert_both([&a, &b], STOCK, &["9"]);
    sell(&a, 1);
    site.sync();
    assert_both([&a, &b], STOCK, &["8"]);
}

#[test]
fn a_merge_and_a_thinned_history_count_nothing_twice() {
    let (site, [a, b]) = stocked(Engine::Sqlite, 10);
    a.execute("insert into items (sku, stock) values ('B', 10)");
    site.sync();
    sell(&a, 1);
    site.sync();
    site.morhub("merge item a:1 a:2").exits(0);
    a.execute("update items set stock = stock - 2 where id = 2");
    site.sync();
    assert_both([&a, &b], STOCK, &["7", "7"]);
    site.set("retain = '1ms'");
    let hub = site.run();
    wait_until("the history is thinned", || site.json("history item a:1 --property stock").len() == 1);
    hub.terminate();
    site.reconfigure("min = 0", "min = 1");
    site.sync();
    assert_both([&a, &b], STOCK, &["7", "7"]);
}

#[test]
fn a_program_adds_or_recounts_and_never_overwrites() {
    let (site, [a, b]) = stocked(Engine::Sqlite, 10);
    let record = site.json("get item a:1")[0]["id"].clone();
    let documents = [
        json!({ "id": "1", "add": { "stock": -3 } }),
        json!({ "id": "1", "add": { "stock": -3 } }),
        json!({ "id": "2", "add": { "stock": -8 } }),
        json!({ "changes": { "stock": 40 } }),
        json!({ "changes": { "stock": 40 }, "expect": { "stock": 7 } }),
    ];
    sell(&b, 1);
    let results = site.submit(&documents.map(|mut document| {
        (document["system"], document["type"], document["record"]) =
            ("web".into(), "item".into(), record.clone());
        document
    }));
    assert_eq!(columns(&results, &["status"]), ["applied", "applied", "rejected", "rejected", "applied"]);
    site.sync();
    assert_both([&a, &b], STOCK, &["39"]);
}

#[test]
fn a_sale_counts_though_its_row_leaves_with_it() {
    let (site, [a, b]) = stocked(Engine::Sqlite, 10);
    site.configure(&site.config().replacen("table = 'items'", "table = 'items', where = 'stock > 0'", 1));
    site.sync();
    sell(&a, 10);
    site.sync();
    assert_both([&a, &b], STOCK, &["0"]);
    sell(&a, -4);
    site.sync();
    assert_both([&a, &b], STOCK, &["4"]);
}

#[test]
fn a_change_of_rule_loses_no_stock() {
    let (site, [a, b]) = stocked(Engine::Sqlite, 10);
    let record = &site.json("get item a:1")[0]["id"];
    site.submit(&[
        json!({ "system": "web", "type": "item", "record": record, "id": "r", "reserve": { "stock": 2 } }),
    ]);
    site.reconfigure("rule = 'sum', min = 0", "rule = 'recency'");
    a.execute("update items set stock = 7");
    let confirmed = site.submit(&[json!({ "system": "web", "type": "item", "id": "c", "confirm": "r" })]);
    assert_eq!(confirmed[0]["status"], "rejected");
    site.sync();
    site.reconfigure("'recency'", "'sum'");
    sell(&a, 1);
    site.sync();
    sell(&a, 1);
    sell(&b, 2);
    site.sync();
    assert_both([&a, &b], STOCK, &["3"]);
}

#[test]
fn a_total_outlasts_an_undo_after_a_merge_and_the_split_of_a_matched_row() {
    let (site, [a, b]) = stocked(Engine::Sqlite, 10);
    a.execute("insert into items (sku, stock) values ('B', 20)");
    site.sync();
    let since = Timestamp::now();
    sell(&b, 2);
    site.sync();
    site.morhub("unmerge item b:1");
    assert_eq!(columns(&site.json("export item"), &["properties.stock"]), ["8", "18", "8"]);
    b.execute("update items set stock = 15 where sku = 'B'");
    site.sync();
    site.morhub("merge item a:1 a:2").exits(0);
    site.morhub(&format!("undo --system b --since {since} --yes")).exits(0);
    assert_eq!(site.json("get item a:1")[0]["properties"]["stock"], 15);
}

#[test]
fn selling_what_is_reserved_is_a_problem_until_it_is_covered() {
    let (site, [a, _b]) = stocked(Engine::Sqlite, 10);
    let record = &site.json("get item a:1")[0]["id"];
    site.submit(&[
        json!({ "system": "web", "type": "item", "record": record, "id": "r", "reserve": { "stock": 4 } }),
    ]);
    sell(&a, 6);
    site.sync();
    sell(&a, 1);
    site.sync_with_problems(&["minimum|a|1"]);
    site.submit(&[json!({ "system": "web", "type": "item", "id": "c", "cancel": "r" })]);
    site.sync();
}

#[test]
fn a_sale_that_a_second_application_s_trigger_books_again_is_told_of_once() {
    let types = format!("{TYPES}\n[types.sale]\nproperties = {{ amount = 'integer' }}");
    let maps = format!("{MAP}\nsale = {{ table = 'sales', fields = {{ amount = 'amount' }} }}");
    let sql = "create table items (id {id}, sku varchar(9), stock integer);
        insert into items (sku, stock) values ('A', 10);
        create table sales (id {id}, amount integer);
        create trigger book after insert on sales begin update items set stock = stock - new.amount; end";
    let (site, [a, _b]) = Site::new(Engine::Sqlite, &types, [(sql, &*maps); 2]);
    site.sync();
    a.execute("insert into sales (amount) values (1)");
    site.sync_with_problems(&["loop|b|null"]);
    site.morhub("problems discard --all").exits(0);
    a.execute("insert into sales (amount) values (1)");
    site.sync();
}

#[test]
fn a_first_sale_that_was_unread_in_a_backup_counts_once() {
    let (site, [a, b]) = stocked(Engine::Sqlite, 100);
    sell(&a, 10);
    let restore = back_up(Engine::Sqlite, &a);
    site.sync();
    restore();
    site.sync();
    assert_both([&a, &b], STOCK, &["90"]);
}

#[test]
fn sales_made_while_a_system_was_uninstalled_are_counted_once_approved() {
    let (site, [a, b]) = stocked(Engine::Sqlite, 10);
    site.morhub("uninstall b").exits(0);
    sell(&a, 3);
    sell(&b, 3);
    site.sync();
    site.morhub("install b").exits(3);
    let shown = site.problem_id("conflict");
    sell(&a, 1);
    assert!(site.sync_with_problems(&["conflict|b|1"]).contains("-3"));
    site.morhub(&format!("problems approve {shown}")).exits(0);
    assert_both([&a, &b], STOCK, &["3"]);
}

#[test]
fn a_first_value_that_is_not_counted_is_named() {
    for (sold_in_a, sold_in_b) in [(2, 3), (2, 2)] {
        let (site, [a, b]) = stocked(Engine::Sqlite, 10);
        site.morhub("pause b").exits(0);
        for (app, sold) in [(&a, sold_in_a), (&b, sold_in_b)] {
            app.execute("insert into items (sku, stock) values ('B', 10)");
            crate::harness::tick();
            app.execute(&format!("update items set stock = stock - {sold} where sku = 'B'"));
        }
        site.sync();
        site.morhub("resume b").exits(0);
        assert!(site.sync_with_problems(&["rule|b|2"]).contains("`stock`"));
        site.morhub("problems discard --all").exits(0);
    }
}

#[test]
fn a_restore_keeps_the_sales_of_a_system_that_has_been_uninstalled_since() {
    for commands in [["install b", "restore backup.db"], ["restore backup.db", "install b"]] {
        let (site, [a, b]) = stocked(Engine::Sqlite, 10);
        sell(&b, 1);
        site.sync();
        site.morhub("backup backup.db").exits(0);
        sell(&a, 2);
        sell(&b, 3);
        for command in ["uninstall b", commands[0], commands[1], "sync"] {
            site.morhub(command).exits(0);
        }
        assert_both([&a, &b], STOCK, &["4"]);
    }
}

#[test]
fn a_restore_names_an_uninstalled_system_s_sale_of_an_item_that_the_backup_lacks() {
    let (site, [a, b]) = stocked(Engine::Sqlite, 10);
    site.morhub("backup backup.db").exits(0);
    a.execute("insert into items (sku, stock) values ('B', 10)");
    site.sync();
    b.execute("update items set stock = 7 where sku = 'B'");
    site.morhub("uninstall b").exits(0);
    site.morhub("restore backup.db").exits(0);
    assert!(site.sync_with_problems(&["rule|b|null"]).contains("by -3"));
}

#[test]
fn a_row_that_was_behind_the_feed_at_the_uninstall_has_not_changed() {
    for is_running in [false, true] {
        let (site, [a, b]) = stocked(Engine::Sqlite, 10);
        site.morhub("pause b").exits(0);
        sell(&a, 2);
        site.sync();
        sell(&b, 1);
        let _hub = is_running.then(|| site.run());
        site.morhub("uninstall b --force").exits(0);
        site.morhub("install b").exits(3);
        assert!(site.sync_with_problems(&["conflict|b|1"]).contains("by -1"));
        site.morhub("problems approve --all").exits(0);
        assert_both([&a, &b], STOCK, &["7"]);
    }
}

#[test]
fn a_backup_from_an_earlier_uninstall_counts_no_sale_twice() {
    let (site, [a, b]) = stocked(Engine::Sqlite, 10);
    for command in ["uninstall b", "backup backup.db", "install b"] {
        site.morhub(command).exits(0);
    }
    sell(&b, 2);
    for command in ["uninstall b", "restore backup.db", "sync", "install b"] {
        site.morhub(command).exits(0);
    }
    assert_both([&a, &b], STOCK, &["8"]);
}
