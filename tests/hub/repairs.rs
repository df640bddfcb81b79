//! Backing out: `undo`, `merge`, `unmerge`, `erase` and `uninstall`.

use crate::harness::shop::{self, CUSTOMERS, ORDERS, assert_both, assert_healthy, from_web, numbers};
use crate::harness::{App, Engine, Site, columns, on_every_engine, on_rest, tick, wait_until};
use morhub_schemas::Timestamp;
use serde_json::json;

on_every_engine!(
    a_bad_update_of_every_row_is_undone,
    a_delete_of_every_row_is_undone,
    merged_records_come_apart_again,
    an_erased_person_stays_gone,
    uninstall_leaves_the_schema_as_it_was,
);

on_rest!(a_bad_update_of_every_row_is_undone, merged_records_come_apart_again);

const WHOLE: &str = "select id, name, phone, city, note from customers order by id";

/// Thirty customers under other IDs on each side, with a column that only that side knows. Returns the time after that.
fn crowded(engine: Engine) -> (Site, [App; 2], Timestamp) {
    let (site, [a, b]) = shop::empty(engine);
    for (app, first) in [(&a, 100), (&b, 500)] {
        let rows = format!(
            "select n + {first}, concat('C', n), concat(n, '@x.no'), 'Oslo', concat('own ', n + {first}) from {}",
            numbers(30)
        );
        app.execute(&format!("insert into customers (id, name, email, city, note) {rows}"));
    }
    site.sync();
    tick();
    (site, [a, b], Timestamp::now())
}

fn a_bad_update_of_every_row_is_undone(engine: Engine) {
    let (site, [a, b], since) = crowded(engine);
    let before = [a.rows(WHOLE), b.rows(WHOLE)];
    a.execute(
        "update customers set city = 'Oops', phone = '0'; insert into customers (name) values ('Oops')",
    );
    site.sync();
    b.execute("update customers set city = 'Bergen' where name = 'C1'");
    site.sync();
    let (undo, spoilt) = (format!("undo --system a --since {since}"), a.dump());
    assert_eq!(site.json(&undo).len(), 29 + 30 + 1);
    assert_eq!(site.json(&format!("{undo} --property phone")).len(), 30);
    assert_eq!(site.json(&format!("{undo} --type order")).len(), 0);
    assert_eq!(a.dump(), spoilt);

    site.morhub(&format!("{undo} --yes")).exits(0).prints(&["31 records"]);
    let expected = before
        .map(|rows| Vec::from_iter(rows.iter().map(|row| row.replace("C1|null|Oslo", "C1|null|Bergen"))));
    assert_eq!([a.rows(WHOLE), b.rows(WHOLE)], expected);
    assert!(
        columns(&site.json("history customer a:102"), &["value", "withdrawn"])
            .contains(&"Oops|true".to_owned())
    );
    site.set("order = ['b']");
    site.morhub(&format!("{undo} --yes")).exits(0).prints(&["0 records"]);
    assert_eq!([a.rows(WHOLE), b.rows(WHOLE)], expected);
    assert_healthy(&site, [&a, &b]);
}

fn a_delete_of_every_row_is_undone(engine: Engine) {
    for has_spread in [false, true] {
        let (site, [a, b], since) = crowded(engine);
        let mapped = "select id, name, email, city from customers order by id";
        let before = [a.rows(mapped), b.rows(WHOLE)];
        a.execute("delete from customers");
        if has_spread {
            site.sync_with_problems(&["brake|a|null"]);
            site.morhub("problems approve --all").exits(0);
            assert_eq!(b.count("customers"), 0);
        }
        site.morhub(&format!("undo --system a --since {since} --yes")).exits(0);
        assert_eq!([a.rows(mapped), b.rows(WHOLE)], before);
        assert_healthy(&site, [&a, &b]);
    }
}

#[test]
fn an_undo_ends_where_its_window_does_and_takes_no_id_that_is_in_use() {
    let (site, [a, b], since) = crowded(Engine::Sqlite);
    a.execute("delete from customers where name = 'C1'");
    site.sync();
    let until = Timestamp::now();
    tick();
    a.execute("update customers set city = 'Bergen' where name = 'C2'");
    b.execute("insert into customers (id, name) values (501, 'Stranger')");
    site.morhub(&format!("undo --system a --since {since} --until {until} --yes")).exits(0);
    let some = "select name, city, note from customers where name in ('C1', 'C2', 'Stranger') order by 1";
    assert_eq!(b.rows(some), ["C1|Oslo|own 501", "C2|Bergen|own 502", "Stranger|null|null"]);
}

#[test]
fn an_undo_is_refused_where_the_earlier_values_are_no_longer_kept() {
    let (site, [a, _b], since) = crowded(Engine::Sqlite);
    a.execute("update customers set city = 'Oops'");
    site.sync();
    site.set("retain = '1ms'");
    let undo = format!("undo --system a --since {since}");
    wait_until("the log is thinned out", || {
        site.sync();
        site.morhub(&undo).status != Some(0)
    });
    site.morhub(&format!("{undo} --yes")).fails(2, &["`retain`", "--since"]);
}

fn merged_records_come_apart_again(engine: Engine) {
    let (site, [a, b]) = shop::empty(engine);
    a.execute("insert into customers (id, name, phone) values (1, 'Birch', '111'); insert into orders (customer_id, order_no) values (1, 'A')");
    a.execute("insert into customers (id, name, city) values (2, 'Birch Ltd', 'Oslo'); insert into orders (customer_id, order_no) values (2, 'B')");
    site.sync();
    let [one, two] = ["a:1", "a:2"]
        .map(|row| site.json(&format!("get customer {row}"))[0]["id"].as_str().unwrap().to_owned());
    site.morhub("merge customer a:1 a:2").exits(0);
    assert_both([&a, &b], CUSTOMERS, &["Birch Ltd|111|Oslo"; 2]);
    assert_eq!(columns(&site.json("export order"), &["properties.customer"]), [&*one; 2]);
    assert_eq!(
        columns(&site.json(&format!("get customer {two}")), &["deleted", "merged_into"]),
        [format!("true|{one}")]
    );
    assert_eq!(site.json("xref customer a:2").len(), 4);
    site.morhub("merge customer a:1 a:2").fails(2, &["same record"]);
    site.morhub("verify").exits(0);

    a.execute("update customers set city = 'Bergen' where id = 2; insert into orders (customer_id, order_no) values (2, 'C')");
    site.set("order = ['b']");
    site.sync();
    site.morhub("unmerge customer a:2").exits(0).prints(&[&two]);
    assert_both([&a, &b], CUSTOMERS, &["Birch|111|null", "Birch Ltd|null|Bergen"]);
    assert_both([&a, &b], ORDERS, &["A|Birch", "B|Birch Ltd", "C|Birch Ltd"]);
    assert_eq!(columns(&site.json("export order"), &["properties.customer"]), [one, two.clone(), two]);
    site.morhub("rescan a").exits(0);
    assert_eq!(site.json("export customer").len(), 2);
    site.morhub("verify").exits(0);
    assert_healthy(&site, [&a, &b]);
}

#[test]
fn a_wrong_match_is_split_and_stays_so() {
    let tables = shop::TABLES.replace(" unique", "");
    let (site, [a, b]) = Site::new(Engine::Sqlite, shop::TYPES, [(&*tables, shop::MAPS); 2]);
    a.execute("insert into customers (name, email, phone) values ('Father', 'home@x.no', '1')");
    b.execute("insert into customers (name, email, city) values ('Son', 'home@x.no', 'Oslo'); insert into orders (customer_id, order_no) values (1, 'S')");
    site.sync();
    site.morhub("unmerge customer b:1").exits(0);
    assert_both([&a, &b], CUSTOMERS, &["Father|1|null", "Son|null|Oslo"]);
    assert_both([&a, &b], ORDERS, &["S|Son"]);

    site.extend("[systems.web]");
    site.submit(&[from_web(json!({ "changes": { "email": "home@x.no" } }))]);
    site.sync_with_problems(&["duplicate|web|17"]);
    site.morhub("merge customer a:1 web:17").exits(0);
}

fn an_erased_person_stays_gone(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    site.extend("[systems.web]");
    let message =
        from_web(json!({ "changes": { "email": "birch@x.no", "name": "Birch", "city": "Hammerfest" } }));
    site.submit(&[
        message.clone(),
        from_web(json!({ "native_id": "x", "changes": { "emial": "birch@x.no" } })),
    ]);
    a.execute("insert into orders (customer_id, order_no) values (1, 'A')");
    site.morhub("sync").exits(3);
    site.morhub("erase customer a:1").fails(2, &["--yes"]);
    let hub = site.run();
    site.morhub("erase customer a:1 --yes").exits(3).prints(&["but for its rows in a, b"]);
    assert!(site.sync_with_problems(&["children|a|1", "children|b|70"]).contains("cannot be erased"));
    a.execute("delete from orders");
    site.sync();

    assert_eq!(
        columns(&site.submit(&[message]), &["status", "reason"]),
        ["rejected|the record has been erased"]
    );
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &[]);
    let told = site.json("export customer --since 0").remove(0);
    assert_eq!(columns(&[told], &["deleted", "erased", "properties"]), ["true|true|{}"]);
    let mut texts = vec![site.morhub("history customer a:1").exits(0).stdout];
    texts.extend([&a, &b].iter().flat_map(|app| {
        ["morhub_saved", "morhub_waits"].map(|table| app.rows(&format!("select body from {table}")).concat())
    }));
    let files = std::fs::read_dir(site.path(".morhub"))
        .unwrap()
        .map(|file| std::fs::read(file.unwrap().path()).unwrap());
    texts.extend(files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()));
    assert!(!texts.iter().any(|text| ["irch", "Hammerfest"].iter().any(|word| text.contains(word))));

    hub.terminate().exits(0);
    a.execute("insert into customers (name, email) values ('Back again', 'birch@x.no')");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Back again|null|null"]);
}

#[test]
fn a_row_that_morhub_only_reads_is_for_its_owner_to_erase() {
    let (site, [a, b]) = shop::with_birch(Engine::Sqlite);
    site.reconfigure("[systems.b.map]", "mode = 'publish'\n[systems.b.map]");
    site.morhub("erase customer a:1 --yes").exits(3);
    b.execute("update customers set city = 'Bergen'");
    site.sync_with_problems(&["erase|b|70"]);
    assert_eq!((a.count("customers"), &site.json("get customer b:70")[0]["properties"]), (0, &json!({})));
    b.execute("delete from customers");
    site.sync();
}

fn uninstall_leaves_the_schema_as_it_was(engine: Engine) {
    let (site, [a, b]) = shop::empty(engine);
    let before = [a.schema(), b.schema()];
    a.execute("insert into customers (name, email) values ('Birch', 'birch@x.no'), ('Elm', null), ('Oak', 'oak@x.no')");
    site.sync();
    a.execute("delete from customers where name = 'Elm'");
    b.execute("update customers set city = 'Oslo' where name = 'Birch'");
    site.morhub("uninstall b").exits(0).prints(&["saved-b.jsonl"]);
    assert!(std::fs::read_to_string(site.path(".morhub/saved-b.jsonl")).unwrap().contains("Elm"));
    assert_eq!(b.schema(), before[1]);
    assert_eq!(columns(&site.json("xref customer"), &["system"]), ["a"; 2]);
    assert_both([&a, &b], CUSTOMERS, &["Birch|null|Oslo", "Oak|null|null"]);

    site.morhub("install b").exits(0);
    let hub = site.run();
    assert_healthy(&site, [&a, &b]);
    site.morhub("uninstall a").exits(0);
    site.sync();
    hub.terminate().exits(0);
    site.morhub("uninstall b --force").exits(0);
    assert_eq!([a.schema(), b.schema()], before);
    a.execute("update customers set city = 'Bergen'");
}
