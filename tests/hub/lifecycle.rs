//! Starting, stopping and crashing.

use crate::harness::shop::{self, CUSTOMERS, ORDERS, assert_both, assert_healthy};
use crate::harness::{Engine, columns, on_every_engine, wait_until};

on_every_engine!(
    sigterm_stops_the_one_running_hub_cleanly,
    a_hub_killed_during_a_load_loses_and_repeats_nothing,
    another_store_is_refused_before_anything_is_written,
    syncs_started_together_all_succeed,
);

fn sigterm_stops_the_one_running_hub_cleanly(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    let mut hub = site.spawn("run --json");
    hub.wait_for_log("ready:");
    site.spawn("run").wait_for_log("another morhub is the master; standing by");
    a.execute("update customers set city = 'Bergen'");
    b.wait_for(CUSTOMERS, &["Birch|111|Bergen"]);
    assert_eq!(
        columns(&hub.terminate().exits(0).json_lines(), &["event"]),
        ["listening", "ready", "stopped"]
    );
    assert_healthy(&site, [&a, &b]);
}

fn a_hub_killed_during_a_load_loses_and_repeats_nothing(engine: Engine) {
    const ROWS: usize = 4000;
    let (site, [a, b]) = shop::empty(engine);
    // Without a match key, nothing would hide a row that was inserted twice.
    let rows = Vec::from_iter((1..=ROWS).map(|n| format!("({n}, 'c{n}')"))).join(", ");
    a.execute(&format!(
        "insert into customers (id, name) values {rows};
         insert into orders (customer_id, order_no) select id, name from customers where id % 4 = 0"
    ));
    drop(site.run());
    for _ in 0..2 {
        let (before, hub) = (b.dump().len(), site.spawn("run"));
        let arrived = || b.count("customers") + b.count("orders");
        wait_until("more rows arrive", || arrived() > before || before == ROWS + ROWS / 4);
        assert_eq!(hub.kill().status, None);
    }
    site.sync();
    assert_both([&a, &b], "select count(*), count(distinct name) from customers", &["4000|4000"]);
    assert!(a.rows(ORDERS) == b.rows(ORDERS) && b.count("orders") == ROWS / 4);
    assert_healthy(&site, [&a, &b]);
}

fn another_store_is_refused_before_anything_is_written(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute("update customers set city = 'Bergen'");
    let before = (a.dump(), b.dump());
    for command in ["sync", "run"] {
        site.morhub_with(&[("MORHUB_HUB__STORE", "sqlite://other.db")], command)
            .fails(1, &["another master store", "`store`"]);
    }
    assert_eq!((a.dump(), b.dump()), before);
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|111|Bergen"]);
    assert_healthy(&site, [&a, &b]);
}

fn syncs_started_together_all_succeed(engine: Engine) {
    let (site, [a, b]) = shop::empty(engine);
    for name in ["Birch", "Cedar", "Elm"] {
        a.execute(&format!("insert into customers (name) values ('{name}')"));
        for sync in [(); 4].map(|()| site.spawn("sync")) {
            sync.finish().exits(0);
        }
        assert_eq!(b.rows(CUSTOMERS), a.rows(CUSTOMERS));
    }
}
