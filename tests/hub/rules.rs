//! How the master ranks claims, and what it keeps of them.

use crate::harness::shop::{self, CUSTOMERS, MAPS, TABLES, TYPES, assert_both, assert_healthy};
use crate::harness::{Engine, Site, columns, on_every_engine, on_rest, people};

on_every_engine!(
    priority_beats_recency_until_the_rule_changes,
    first_scans_rank_in_the_order_of_the_file_and_below_edits,
    three_systems_converge,
    history_is_a_ledger,
    unchanged_content_makes_no_version,
);

on_rest!(
    priority_beats_recency_until_the_rule_changes,
    first_scans_rank_in_the_order_of_the_file_and_below_edits,
    unchanged_content_makes_no_version
);

fn priority_beats_recency_until_the_rule_changes(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    let (recency, priority) =
        ("city = \"string\"", "city = { type = 'string', rule = 'priority', order = ['b', 'a'] }");
    site.reconfigure(recency, priority);
    b.execute("update customers set city = 'Bergen', phone = '222'");
    site.sync();
    a.execute("update customers set city = 'Bodø', phone = '333'");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|333|Bergen"]);
    site.reconfigure(priority, recency);
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|333|Bodø"]);
    assert_healthy(&site, [&a, &b]);
}

fn first_scans_rank_in_the_order_of_the_file_and_below_edits(engine: Engine) {
    let tables = |name: &str| {
        format!("{TABLES} insert into customers (name, email, phone) values ('{name}', 'x@x.no', '{name}')")
    };
    let (site, [a, b]) = Site::new(engine, TYPES, [(&tables("a"), MAPS), (&tables("b"), MAPS)]);
    site.sync();
    b.execute("update customers set phone = 'edited'");
    site.sync();
    let c = site.add(engine, "c", &tables("c"), MAPS);
    site.sync();
    assert_both([&a, &c], CUSTOMERS, &["a|edited|null"]);
    assert_healthy(&site, [&b, &c]);
}

fn three_systems_converge(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    let c = site.add(engine, "c", TABLES, MAPS);
    let hub = site.run();
    c.wait_for(CUSTOMERS, &["Birch|111|Oslo"]);
    a.execute("update customers set name = 'Birch Ltd', phone = '222'");
    b.execute("update customers set city = 'Bergen'");
    c.execute(
        "update customers set phone = '333'; insert into orders (customer_id, order_no) values (1, 'x')",
    );
    for app in [&a, &b, &c] {
        app.wait_for(CUSTOMERS, &["Birch Ltd|333|Bergen"]);
        app.wait_for(shop::ORDERS, &["x|Birch Ltd"]);
    }
    b.execute("delete from orders; delete from customers");
    for app in [&a, &c] {
        app.wait_for(CUSTOMERS, &[]);
    }
    assert_healthy(&site, [&c, &b]);
    hub.terminate().exits(0);
}

/// The millisecond of the day, from `2026-03-01T10:00:00.000Z`.
fn millis(time: &serde_json::Value) -> i64 {
    let parts = time.as_str().unwrap()[11..23].split([':', '.']).map(|part| part.parse::<i64>().unwrap());
    parts.zip([3_600_000, 60_000, 1000, 1]).map(|(part, unit)| part * unit).sum()
}

fn history_is_a_ledger(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    for (app, phone) in [(&a, "222"), (&b, "333")] {
        app.execute(&format!("update customers set phone = '{phone}'"));
        site.sync();
    }
    let lines = site.json("history customer b:70 --property phone");
    assert_eq!(columns(&lines, &["value", "system", "won"]), ["111|a|false", "222|a|false", "333|b|true"]);
    for pair in lines.windows(2) {
        assert_eq!(pair[0]["end_time"], pair[1]["time"]);
        assert_eq!((millis(&pair[0]["to"]) + 1) % 86_400_000, millis(&pair[1]["from"]));
    }
    assert_eq!(columns(&lines[2..], &["end_time", "to"]), ["null|null"]);
}

fn unchanged_content_makes_no_version(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    let version = || columns(&site.json("get customer a:1"), &["version", "hash"]);
    let before = version();
    a.execute("update customers set city = city, note = 'unmapped'");
    b.execute("update customers set phone = '222'; update customers set phone = '111'");
    site.sync();
    site.morhub("rescan b").exits(0);
    assert_eq!(version(), before);
    assert_healthy(&site, [&a, &b]);
}

#[test]
fn a_match_key_that_very_many_share_is_told_of_once() {
    let (site, [a, b]) = people::empty(Engine::Sqlite, ["", ""]);
    let nameless = "insert into people (email) values ('none@x.no');";
    a.execute(&nameless.repeat(25));
    let list = site.sync_with_problems(&["duplicate|a|null"]);
    assert!(list.contains("matches nothing") && !list.contains("none@x.no"), "{list}");
    site.morhub("problems discard --all").exits(0);
    b.execute(nameless);
    site.sync();
}
