//! What records with three joins cost beside flat ones.

use crate::site::{Database, Hub, until};
use crate::{ROWS, report};
use std::time::Instant;

pub fn joins() {
    println!("  one table on both sides");
    load_and_backlog([Database::new(1, ROWS), Database::new(1, 0)], "customers", "customers");
    println!("  three joins on both sides");
    load_and_backlog([Database::joined(ROWS), Database::joined(0)], "accounts", "contacts");
    rename();
}

/// `credits` is the table that has the column `credit`, and `mails` the one that has the e-mail address.
fn load_and_backlog([a, b]: [Database; 2], credits: &str, mails: &str) {
    let hub = Hub::new(&[&a, &b]);
    let sync_seconds = || {
        let start = Instant::now();
        hub.settle();
        start.elapsed().as_secs_f64()
    };
    let count = |rows: &str| b.run(&format!("SELECT count(*) FROM {rows}")).parse::<u64>().unwrap();

    report("first load", sync_seconds(), "s");
    assert_eq!(count(mails), ROWS);

    a.run(&format!("UPDATE {credits} SET credit = 1"));
    report("backlog", sync_seconds(), "s");
    assert_eq!(count(&format!("{credits} WHERE credit = 1")), ROWS);
}

/// Every record points at one row of a lookup, which is renamed.
fn rename() {
    let [a, b] = [Database::joined(ROWS), Database::new(1, 0)];
    a.run("UPDATE customers SET city_id = 1");
    let mut hub = Hub::new(&[&a, &b]);
    hub.settle();
    hub.start();
    let start = Instant::now();
    a.run("UPDATE cities SET name = 'Renamed' WHERE id = 1");
    report("renaming a lookup's row that all use", until(start, || b.count("city = 'Renamed'") == ROWS), "s");
    report("peak memory meanwhile", hub.peak_mib(), "MiB");
}
