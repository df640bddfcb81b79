//! Large transactions, rows and values. `MORHUB_BULK_ROWS` sets the size of the largest transaction.

use crate::harness::shop::{self, assert_both};
use crate::harness::{App, Engine, Site, on_every_engine, wait_until};
use serde_json::json;

on_every_engine!(
    a_huge_update_survives_a_crash_in_bounded_memory,
    rows_that_turn_large_are_read_in_bounded_memory
);

const MAX_MIB: usize = 200;

/// Waits for as long as the count grows.
fn wait_for_count(app: &App, rows: &str, wanted: usize) {
    let mut count = app.count(rows);
    while count < wanted {
        let before = count;
        wait_until(&format!("there are more than {before} {rows}"), || {
            count = app.count(rows);
            count > before
        });
    }
}

fn lag(site: &Site) -> u64 {
    site.json("status").iter().map(|system| system["lag"].as_u64().unwrap()).sum()
}

fn a_huge_update_survives_a_crash_in_bounded_memory(engine: Engine) {
    let rows = std::env::var("MORHUB_BULK_ROWS").map_or(10_000, |rows| rows.parse().unwrap());
    let (site, [a, b]) = shop::empty(engine);
    a.execute(&format!(
        "insert into customers (name, phone) select concat('c', n), '111' from {}",
        shop::numbers(rows)
    ));
    let hub = site.run();
    wait_for_count(&b, "customers", rows);
    let (editor, updated) = (b.connect(), "customers where phone = '222'");
    std::thread::scope(|scope| {
        scope.spawn(|| editor.execute("update customers set city = 'Oslo' where name like '%0'"));
        a.execute("update customers set phone = '222'");
        wait_until("status shows the work", || lag(&site) > 0);
        wait_for_count(&b, updated, rows / 3);
        assert!(hub.peak_memory() < MAX_MIB, "{} MiB", hub.peak_memory());
        hub.kill();
    });
    assert!(b.count(updated) < rows, "the hub was killed too late");
    let hub = site.run();
    wait_for_count(&b, updated, rows);
    site.sync();
    assert!(hub.peak_memory() < MAX_MIB, "{} MiB", hub.peak_memory());
    assert_eq!(lag(&site), 0);
    let tally = "select phone, count(*), count(city) from customers group by phone";
    assert_both([&a, &b], tally, &[&format!("222|{rows}|{}", rows / 10)]);
    assert_eq!(a.count("customers where city = 'Oslo' and name like '%0'"), rows / 10);
}

fn rows_that_turn_large_are_read_in_bounded_memory(engine: Engine) {
    let types = "[types.note.properties]\nbody = 'string'";
    let table = format!("create table notes (id {{id}}, body {})", engine.pick("text", "text", "longtext"));
    let map = "note = { table = 'notes', fields = { body = 'body' } }";
    let (site, [a]) = Site::new(engine, types, [(&table, map)]);
    let large = engine.pick("hex(zeroblob(250000))", "repeat('0', 500000)", "repeat('0', 500000)");
    a.execute(&format!("insert into notes (body) select 'short' from {}", shop::numbers(300)));
    a.execute(&format!("insert into notes (body) select {large} from {}", shop::numbers(200)));
    let hub = site.run();
    site.sync();
    assert!(hub.peak_memory() < MAX_MIB, "{} MiB", hub.peak_memory());
    assert_eq!(site.json("xref note").len(), 500);
}

#[test]
fn a_value_of_many_small_parts_takes_bounded_memory() {
    let (site, []) = Site::new(Engine::Sqlite, "[types.note.properties]\nbody = 'json'\n[systems.web]", []);
    let hub = site.run();
    let body = vec![json!({ "a": 1 }); 200_000];
    let note = json!({ "system": "web", "type": "note", "native_id": "1", "changes": { "body": body } });
    assert_eq!(site.submit(&[note])[0]["status"], "applied");
    assert!(hub.peak_memory() < MAX_MIB, "{} MiB", hub.peak_memory());
    assert_eq!(site.json("get note web:1")[0]["properties"]["body"], json!(body));
}
