//! A missing table or system stops nothing else.

use crate::harness::people::{self, PEOPLE};
use crate::harness::shop::{self, CUSTOMERS, ORDERS, assert_both};
use crate::harness::{Engine, assert_mentions, on_every_engine};
use std::fs;

on_every_engine!(a_missing_table_is_a_problem_and_loses_nothing);

fn a_missing_table_is_a_problem_and_loses_nothing(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute("insert into orders (id, customer_id, order_no) values (1, 1, 'first')");
    site.sync();
    let first = b.rows("select id from orders");
    a.execute("update orders set id = 9, order_no = 'moved'; alter table orders rename to elsewhere");
    b.execute(
        "update customers set phone = '222'; insert into orders (customer_id, order_no) values (70, 'new')",
    );
    let _hub = site.run();
    assert_mentions(&site.sync_with_problems(&["table|a|null"]), &["no table \"orders\""]);
    assert_eq!(a.rows(CUSTOMERS), ["Birch|222|Oslo"]);
    site.morhub("verify").exits(3);
    a.execute("alter table elsewhere rename to orders");
    site.sync();
    assert_both([&a, &b], ORDERS, &["moved|Birch", "new|Birch"]);
    assert_eq!(b.rows("select id from orders where order_no = 'moved'"), first);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_table_that_may_no_longer_be_read_suspends_only_itself_and_its_children() {
    let (site, [a, b]) = shop::with_birch(Engine::Postgres);
    a.execute("revoke select on orders from {hub}; update customers set phone = '222'");
    assert_mentions(&site.sync_with_problems(&["table|a|null"]), &["permission denied"]);
    assert_eq!(b.rows(CUSTOMERS), ["Birch|222|Oslo"]);
    a.execute("grant select on orders to {hub}; revoke select on customers from {hub}");
    a.execute("insert into orders (customer_id, order_no) values (1, 'waits')");
    site.sync_with_problems(&["table|a|null", "table|a|null"]);
    a.execute("grant select on customers to {hub}");
    site.sync();
    assert_eq!(b.rows(ORDERS), ["waits|Birch"]);
}

#[test]
fn sync_and_run_go_on_with_the_systems_that_work() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    let c = site.add(Engine::Sqlite, "c", people::TABLE, &people::map(""));
    site.sync();
    fs::rename(site.path("c.db"), site.path("away.db")).unwrap();
    a.execute("update people set name = 'Bob' where name = 'Bo'");
    site.morhub("sync").fails(1, &["system c", "no database file"]);
    assert_eq!(b.rows(PEOPLE), ["Ann|Oslo", "Bob|Rome"]);
    let hub = site.run();
    assert_mentions(&hub.log(), &["no database file", "keeping a, b in step"]);
    a.execute("update people set city = 'Bern' where name = 'Ann'");
    b.wait_for(PEOPLE, &["Ann|Bern", "Bob|Rome"]);
    fs::rename(site.path("away.db"), site.path("c.db")).unwrap();
    c.wait_for(PEOPLE, &["Ann|Bern", "Bob|Rome"]);
}

/// On MariaDB, locking a table also locks the change log that its triggers write to.
#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_locked_table_stops_no_other() {
    let (site, [a, b]) = shop::with_birch(Engine::Postgres);
    let _hub = site.run();
    let migration = b.connect();
    migration.execute("begin; lock orders");
    a.execute(
        "insert into orders (customer_id, order_no) values (1, 'waits'); update customers set phone = '222'",
    );
    b.wait_for(CUSTOMERS, &["Birch|222|Oslo"]);
    assert_mentions(&site.sync_with_problems(&["table|b|null"]), &["orders is locked"]);
    migration.execute("commit");
    site.sync();
    assert_eq!(b.rows(ORDERS), ["waits|Birch"]);
}
