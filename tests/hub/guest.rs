//! Sharing a database server with an application that is at work, and must not notice.

use crate::harness::shop::{self, CUSTOMERS, assert_both, assert_healthy};
use crate::harness::{Engine, on_servers};

on_servers!(a_late_commit_arrives);

fn a_late_commit_arrives(engine: Engine) {
    let (site, [a, b]) = shop::empty(engine);
    site.sync();
    let slow = a.connect();
    slow.execute("begin; insert into customers (name) values ('Early')");
    a.execute("insert into customers (name) values ('Late')");
    site.sync();
    assert_eq!(b.rows(CUSTOMERS), ["Late|null|null"]);
    slow.execute("commit");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Early|null|null", "Late|null|null"]);
    assert_healthy(&site, [&a, &b]);
}
