//! Measures the real binary between PostgreSQL databases, through RabbitMQ. `scripts/bench [PART…]` runs it, and
//! docs/performance.md explains each figure.

mod console;
mod joins;
mod requests;
mod site;

use site::{Database, Hub, until};
use std::io::Write;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

const ROWS: u64 = 100_000;
const PARTS: [(&str, fn()); 9] = [
    ("throughput", || drop(throughput(ROWS))),
    ("latency", latency),
    ("history", history),
    ("overtaking", overtaking),
    ("requests", requests::requests),
    ("joins", joins::joins),
    ("idle", idle),
    ("trigger", trigger),
    ("million", || console::browse(throughput(10 * ROWS), 10 * ROWS)),
];

fn main() {
    let chosen = Vec::from_iter(std::env::args().skip(1).filter(|argument| !argument.starts_with('-')));
    let names = PARTS.map(|(name, _)| name);
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "the parts are {names:?}");
    for (name, part) in
        PARTS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|other| other == name))
    {
        println!("{name}");
        part();
    }
}

fn report(what: &str, figure: f64, unit: &str) {
    println!("  {what:<44}{figure:>10.1} {unit}");
}

/// Two databases with the same rows, and a running hub that has nothing left to do.
fn in_step(rows: u64) -> ([Database; 2], Hub) {
    let [a, b] = [Database::new(1, rows), Database::new(1, 0)];
    let mut hub = Hub::new(&[&a, &b]);
    hub.settle();
    hub.start();
    edit_millis(&a, &b, 1);
    ([a, b], hub)
}

/// How long one edit takes from its commit until it shows in the other database.
fn edit_millis(from: &Database, to: &Database, row: u64) -> f64 {
    let credit = fastrand::u32(10..1_000_000_000);
    from.run(&format!("UPDATE customers SET credit = {credit} WHERE id = {row}"));
    1000.0 * until(Instant::now(), || to.count(&format!("id = {row} AND credit = {credit}")) == 1)
}

/// Edits at random moments, so as not to fall in step with any polling.
fn edits_millis(from: &Database, to: &Database, rows: u64, count: usize) -> Vec<f64> {
    let edit = |_| {
        sleep(Duration::from_millis(fastrand::u64(20..120)));
        edit_millis(from, to, fastrand::u64(1..=rows))
    };
    let mut millis = Vec::from_iter((0..count).map(edit));
    millis.sort_by(f64::total_cmp);
    millis
}

fn throughput(rows: u64) -> ([Database; 2], Hub) {
    let [a, b] = [Database::new(1, rows), Database::new(1, 0)];
    let mut hub = Hub::new(&[&a, &b]);
    let arrived = |start, credit: i32| {
        until(start, || {
            b.count(&format!("id = {rows} AND credit = {credit}")) == 1
                && b.count(&format!("credit = {credit}")) == rows
        })
    };
    let update_all = |credit: i32| {
        for first in (1..rows).step_by(100) {
            a.run(&format!(
                "UPDATE customers SET credit = {credit} WHERE id BETWEEN {first} AND {first} + 99"
            ));
        }
    };
    let start = Instant::now();
    hub.start();
    report("first load", rows as f64 / arrived(start, 0), "rows/s");
    hub.settle();
    report("first load, until the topic has it too", rows as f64 / start.elapsed().as_secs_f64(), "rows/s");
    report("the store, for each record", hub.store_bytes() as f64 / rows as f64, "bytes");

    let start = Instant::now();
    update_all(1);
    report("live drain", rows as f64 / arrived(start, 1), "rows/s");
    hub.settle();

    hub.stop();
    update_all(2);
    let start = Instant::now();
    hub.start();
    report("backlog", rows as f64 / arrived(start, 2), "rows/s");
    hub.settle();
    report("peak memory", hub.peak_mib(), "MiB");

    hub.stop();
    hub.remove_indexes();
    hub.start();
    report("the first edit after both indexes are lost", edit_millis(&a, &b, 1) / 1000.0, "s");

    hub.stop();
    a.run("UPDATE customers SET phone = 'edited' WHERE id <= 1000");
    b.run("UPDATE customers SET email = 'edited' WHERE id <= 1000");
    hub.settle();
    let kept = |test| a.count(test).min(b.count(test));
    report(
        "of 2,000 conflicting edits, kept",
        (kept("phone = 'edited'") + kept("email = 'edited'")) as f64,
        "",
    );
    ([a, b], hub)
}

fn latency() {
    let ([a, b], _hub) = in_step(ROWS);
    let millis = edits_millis(&a, &b, ROWS, 200);
    report("median", millis[100], "ms");
    report("99th percentile", millis[197], "ms");
}

fn history() {
    let ([a, b], _hub) = in_step(1);
    report("an edit to a new record", edits_millis(&a, &b, 1, 51)[25], "ms");
    // Each edit is captured before the next is made, so that each is a version.
    for credit in 0..10_000 {
        a.run(&format!("UPDATE customers SET credit = {credit}"));
        until(Instant::now(), || a.run("SELECT id FROM morhub_log ORDER BY id LIMIT 1").is_empty());
    }
    report("an edit after 10,000 versions", edits_millis(&a, &b, 1, 51)[25], "ms");
}

/// A third system joins with rows of its own, and gets all that the others have.
fn overtaking() {
    let c = Database::new(ROWS + 1, ROWS);
    let ([a, b], mut hub) = in_step(ROWS);
    hub.stop();
    hub.configure(&[&a, &b, &c]);
    hub.start();
    // The hub is at work once the third system has its triggers.
    until(Instant::now(), || !c.run("SELECT to_regclass('morhub_log')").is_empty());
    let mut slowest = 0.0_f64;
    while b.count(&format!("id = {}", 2 * ROWS)) == 0 || c.count(&format!("id = {ROWS}")) == 0 {
        slowest = slowest.max(edits_millis(&a, &b, ROWS, 1)[0]);
    }
    report("slowest edit during a third system's load", slowest, "ms");
}

fn idle() {
    for tables in [1, 100] {
        println!("  mapped tables in each database: {tables}");
        idle_with(tables);
    }
}

fn idle_with(tables: usize) {
    let [a, b] = [Database::new(1, 1000), Database::new(1, 0)];
    let mut hub = Hub::new(&[&a, &b]);
    for number in 1..tables {
        hub.add_table(&format!("table{number}"), &[&a, &b]);
    }
    hub.settle();
    hub.start();
    edit_millis(&a, &b, 1);
    // Otherwise autovacuum would analyse the new rows meanwhile, which writes too.
    for database in [&a, &b] {
        database.run("VACUUM ANALYZE");
    }
    sleep(Duration::from_secs(2));
    // Every transaction that writes takes a number.
    let written = || a.run("SELECT txid_snapshot_xmax(txid_current_snapshot())").parse::<f64>().unwrap();
    let before = (hub.cpu_seconds(), hub.bytes_written(), written());
    sleep(Duration::from_secs(20));
    report("processor", (hub.cpu_seconds() - before.0) / 20.0 * 100.0, "% of a core");
    report("written to the store", (hub.bytes_written() - before.1) as f64, "bytes");
    report("transactions that wrote to the databases", written() - before.2, "");
}

/// Single-row updates by 8 writers, with the triggers in place and the hub stopped, and without triggers.
fn trigger() {
    let ([watched, _b], hub) = in_step(ROWS);
    drop(hub);
    let plain = Database::new(1, ROWS);
    let mut script = tempfile::NamedTempFile::new().unwrap();
    writeln!(script, "\\set id random(1, {ROWS})\nUPDATE customers SET credit = credit + 1 WHERE id = :id;")
        .unwrap();
    let rate = |database: &Database| {
        let mut pgbench = Command::new("pgbench");
        let output = pgbench
            .args(["-n", "-M", "prepared", "-c", "8", "-T", "4", "-f"])
            .arg(script.path())
            .arg(&database.url)
            .output()
            .unwrap();
        let output = String::from_utf8(output.stdout).unwrap();
        output
            .lines()
            .find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse::<f64>().ok())
            .unwrap()
    };
    let mut costs = Vec::from_iter((0..5).map(|_| 100.0 * (1.0 - rate(&watched) / rate(&plain))));
    costs.sort_by(f64::total_cmp);
    report("update rate lost, median of 5", costs[2], "%");
}
