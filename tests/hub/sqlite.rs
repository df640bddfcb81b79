//! What only SQLite applications do.

use crate::harness::Engine::Sqlite;
use crate::harness::shop::{self, CUSTOMERS, MAPS, TABLES, TYPES, assert_both, assert_healthy};
use crate::harness::{App, Site, assert_mentions};
use std::fs;

#[test]
fn a_trigger_that_raises_refuses_only_its_row() {
    for raise in ["rollback, 'no Bergen'", "abort, 'no Bergen'", "fail, 'no Bergen'", "ignore"] {
        let (site, [a, b]) = shop::with_birch(Sqlite);
        b.execute(&format!(
            "create trigger picky before update on customers when new.city = 'Bergen' begin select raise({raise}); end"
        ));
        a.execute("update customers set phone = '222', city = 'Bergen'; insert into customers (name) values ('Cedar')");
        let cause = if raise == "ignore" { "trigger" } else { "no Bergen" };
        assert_mentions(&site.sync_with_problems(&["refused|b|70"]), &[cause]);
        assert_eq!(b.rows(CUSTOMERS), ["Birch|222|Oslo", "Cedar|null|null"]);
        assert_healthy(&site, [&a, &b]);
        b.execute("drop trigger picky");
        site.sync();
        assert_eq!(b.rows("select city from customers where id = 70"), ["Bergen"]);
    }
}

#[test]
fn a_deferred_foreign_key_refuses_only_its_field() {
    let tables =
        TABLES.replace("city varchar(40)", "city text references cities deferrable initially deferred");
    let tables = format!("create table cities (name text primary key); {tables}");
    let (site, [a, b]) = Site::new(Sqlite, TYPES, [(TABLES, MAPS), (&tables, MAPS)]);
    a.execute("insert into customers (name, city) values ('Cedar', null), ('Birch', 'Oslo')");
    assert_mentions(&site.sync_with_problems(&["refused|b|2"]), &["FOREIGN KEY"]);
    assert_eq!(b.rows(CUSTOMERS), ["Birch|null|null", "Cedar|null|null"]);
    b.execute("insert into cities values ('Oslo')");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|null|Oslo", "Cedar|null|null"]);
    assert_healthy(&site, [&a, &b]);
}

#[test]
fn a_conflict_policy_never_costs_a_row() {
    for policy in ["replace", "ignore", "rollback"] {
        let tables = TABLES.replace("phone varchar(20)", &format!("phone text unique on conflict {policy}"));
        let (site, [a, b]) = Site::new(Sqlite, TYPES, [(TABLES, MAPS), (&tables, MAPS)]);
        a.execute("insert into customers (name, phone) values ('Birch', '111'), ('Cedar', '222')");
        site.sync();
        a.execute("update customers set phone = '111'");
        site.sync_with_problems(&["unique|b|2"]);
        assert_eq!(b.rows(CUSTOMERS), ["Birch|111|null", "Cedar|222|null"]);
        assert_healthy(&site, [&a, &b]);
    }
}

#[test]
fn odd_names_are_quoted() {
    let table = r#"create table "order ""by"" it's" ("select" integer primary key, "full, name?" text,
        "by.ø" text, "line
break" text) without rowid"#;
    let maps = r#"customer.table = "ORDER \"by\" it's"
        customer.insert = { select = { next = true } }
        customer.fields = { name = "full, name?", city = "by.ø", phone = "line\nbreak" }"#;
    let (site, [a, b]) = Site::new(Sqlite, TYPES, [(TABLES, MAPS), (table, maps)]);
    a.execute("insert into customers (name) values ('Birch')");
    site.sync();
    b.execute("update \"order \"\"by\"\" it's\" set \"by.ø\" = 'Oslo', \"line\nbreak\" = '111'");
    site.sync();
    assert_eq!(a.rows(CUSTOMERS), ["Birch|111|Oslo"]);
    site.assert_quiet(&[&a, &b]);
}

#[test]
fn rescan_finds_what_no_trigger_logged() {
    // With a second unique column, every sync would scan the table.
    let tables = TABLES.replace(" unique", "");
    let (site, [a, b]) = Site::new(Sqlite, TYPES, [(tables.as_str(), MAPS); 2]);
    a.execute("insert into customers (name, phone, city) values ('Birch', '111', 'Oslo')");
    site.sync();
    a.execute("update customers set city = 'Bergen'; delete from morhub_log");
    site.sync();
    assert_eq!(b.rows(CUSTOMERS), ["Birch|111|Oslo"]);
    site.morhub("rescan a").exits(0).prints(&["In step"]);
    assert_both([&a, &b], CUSTOMERS, &["Birch|111|Bergen"]);
    assert_healthy(&site, [&a, &b]);
}

#[test]
fn a_missing_file_is_named_and_never_created() {
    let (site, _apps) = shop::empty(Sqlite);
    site.reconfigure("b.db", "typo.db");
    for command in ["sync", "run"] {
        site.morhub(command).fails(1, &["system b", "typo.db", "`url`"]);
    }
    assert!(!site.path("typo.db").exists() && !site.path(".morhub").exists());
    fs::write(site.path("typo.db"), "name,email\n".repeat(100)).unwrap();
    site.morhub("sync").fails(1, &["system b", "not a database", "`url`"]);
}

#[test]
fn two_systems_cannot_share_a_file() {
    let (site, [a, _b]) = shop::empty(Sqlite);
    a.execute("insert into customers (name) values ('Birch')");
    site.reconfigure("b.db", "./a.db");
    site.morhub("sync").fails(2, &["systems.b.url", "`a`"]);
    site.reconfigure("./a.db", "b.db");
    site.sync();
    assert_eq!(a.count("customers"), 1);
}

#[test]
fn many_rolled_back_rows_clear_as_soon_as_the_trigger_goes() {
    let (site, [a, b]) = shop::with_birch(Sqlite);
    b.execute("create trigger closed before insert on orders begin select raise(rollback, 'closed'); end");
    let _hub = site.run();
    a.execute(&format!(
        "insert into orders (customer_id, order_no) values {}",
        Vec::from_iter((0..200).map(|n| format!("(1, {n})"))).join(", ")
    ));
    site.sync_with_problems(&["refused|b|null"; 200]);
    b.execute("drop trigger closed");
    site.morhub("problems retry --all").exits(0);
    assert_eq!(b.count("orders"), 200);
}

#[test]
fn a_locked_database_holds_up_no_other_system() {
    let (site, [a, b]) = shop::with_birch(Sqlite);
    let c = site.add(Sqlite, "c", TABLES, MAPS);
    let _hub = site.run();
    site.sync();
    b.execute("begin exclusive; update customers set phone = '222'");
    a.execute("update customers set city = 'Bergen'");
    c.wait_for(CUSTOMERS, &["Birch|111|Bergen"]);
    b.execute("commit");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|222|Bergen"]);
}

#[test]
fn a_file_that_is_moved_away_is_missed_until_it_is_back() {
    let (site, [a, b]) = shop::with_birch(Sqlite);
    let mut hub = site.run();
    fs::rename(site.path("b.db"), site.path("away.db")).unwrap();
    a.execute("update customers set city = 'Bergen'");
    hub.wait_for_log("there is no database file");
    assert!(!site.path("b.db").exists());
    fs::rename(site.path("away.db"), site.path("b.db")).unwrap();
    b.wait_for(CUSTOMERS, &["Birch|111|Bergen"]);
}

#[test]
fn values_that_sqlite_lets_in_are_problems_or_arrive_whole() {
    let loose = TABLES.replace("name varchar(40)", "name");
    let (site, [a, b]) = Site::new(Sqlite, TYPES, [(&loose, MAPS); 2]);
    a.execute(
        "insert into customers (name, credit) values ('a' || char(0) || 'b', null), (x'00', null),
             (cast(x'e6' as text), null), (hex(zeroblob(3000000)), null), ('Birch', 9e999);
         pragma foreign_keys = off; insert into orders (customer_id) values (99)",
    );
    let unreadable = ["unreadable|a|2", "unreadable|a|3", "unreadable|a|4", "unreadable|a|5"];
    site.sync_with_problems(&[&["parent|a|1"], &unreadable[..]].concat());
    assert_eq!(b.rows("select name from customers"), ["a\0b", "null", "null", "null", "Birch"]);
    assert_healthy(&site, [&a, &b]);
}

#[test]
fn the_store_is_never_put_in_an_application() {
    let (site, _apps) = shop::empty(Sqlite);
    let before = fs::read(site.path("a.db")).unwrap();
    site.set("store = 'sqlite://a.db'");
    let output = site.morhub("sync");
    assert_mentions(&output.stderr, &["a.db", "`store`"]);
    assert!(output.status == Some(1) && fs::read(site.path("a.db")).unwrap() == before);
}

#[test]
fn a_file_that_is_replaced_by_its_copy_is_followed() {
    let (site, [a, b]) = shop::with_birch(Sqlite);
    let _hub = site.run();
    site.sync();
    b.execute(&format!("vacuum into '{}'", site.path("copy.db").display()));
    fs::rename(site.path("copy.db"), site.path("b.db")).unwrap();
    App::open(Sqlite, site.folder(), "b").execute("update customers set city = 'Bergen'");
    a.wait_for(CUSTOMERS, &["Birch|111|Bergen"]);
}
