//! The hub on RabbitMQ.

use crate::harness::Engine::Sqlite;
use crate::harness::rabbit::{Proxy, Rabbit};
use crate::harness::shop::{self, CUSTOMERS, assert_both, assert_healthy};
use crate::harness::{columns, wait_until};
use serde_json::json;
use std::net::TcpListener;

#[test]
fn a_broker_that_is_down_is_named_without_its_password() {
    let (site, _apps) = shop::empty(Sqlite);
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    site.set(&format!("broker = 'amqp://user:hunter2@{closed}'"));
    for command in ["sync", "run"] {
        let output = site.morhub(command).fails(1, &["cannot reach RabbitMQ", &closed, "running"]);
        assert!(!output.stderr.contains("hunter2"));
    }
    site.morhub("status").exits(0);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn the_topic_has_every_version_in_order() {
    let (site, [a, b]) = shop::empty(Sqlite);
    let rabbit = Rabbit::join(&site);
    let _hub = site.run();
    for (app, sql) in [
        (&a, "insert into customers (name) values ('Birch')"),
        (&b, "update customers set city = 'Oslo'"),
        (&a, "update customers set city = city"),
        (&a, "update customers set phone = '111'"),
        (&b, "delete from customers"),
    ] {
        app.execute(sql);
        site.sync();
    }
    let published = rabbit.published();
    assert_eq!(
        columns(&published, &["key", "version", "deleted"]),
        [
            "customer.created|1|false",
            "customer.updated|2|false",
            "customer.updated|3|false",
            "customer.deleted|4|true"
        ]
    );
    assert_eq!(columns(&published[1..3], &["changed"]), [r#"["city"]"#, r#"["phone"]"#]);
    assert_healthy(&site, [&a, &b]);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_junk_message_is_a_problem() {
    let (site, [a, b]) = shop::with_birch(Sqlite);
    let rabbit = Rabbit::join(&site);
    let _hub = site.run();
    rabbit.request("a.customer", b"\xff not JSON");
    rabbit.request("nobody", br#"{"hello": 1}"#);
    wait_until("both are listed", || columns(&site.problems(), &["kind"]) == ["document"; 2]);
    assert_healthy(&site, [&a, &b]);
    site.morhub("problems discard --all").exits(0);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn edits_made_while_the_broker_is_away_arrive_when_it_is_back() {
    let (site, [a, b]) = shop::with_birch(Sqlite);
    let rabbit = Rabbit::join(&site);
    let proxy = Proxy::insert(&site);
    let mut hub = site.run();
    proxy.cut();
    hub.wait_for_log("trying again");
    a.execute("update customers set phone = '222'");
    b.execute("update customers set city = 'Bergen'");
    wait_until("status shows it", || columns(&site.json("status"), &["up"]) == ["false"; 2]);
    site.morhub("sync").fails(1, &["RabbitMQ"]);
    proxy.mend();
    b.wait_for(CUSTOMERS, &["Birch|222|Bergen"]);
    wait_until("status shows it", || columns(&site.json("status"), &["up"]) == ["true"; 2]);
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|222|Bergen"]);
    let published = columns(&rabbit.published(), &["properties.phone", "properties.city"]);
    assert_eq!(published.last().unwrap(), "222|Bergen");
    assert_healthy(&site, [&a, &b]);
    hub.terminate().exits(0);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_full_queue_that_somebody_has_bound_harms_nobody_else() {
    let (site, [a, b]) = shop::empty(Sqlite);
    let rabbit = Rabbit::join(&site);
    let mut hub = site.run();
    rabbit.declare("full", json!({ "x-max-length": 0, "x-overflow": "reject-publish" }));
    rabbit.bind("full", "udm");
    rabbit.bind("full", "requests");
    for sql in ["insert into customers (name) values ('Birch')", "update customers set city = 'Oslo'"] {
        a.execute(sql);
        site.sync();
    }
    assert_eq!(b.rows(CUSTOMERS), ["Birch|null|Oslo"]);
    assert_eq!(columns(&rabbit.published(), &["version"]), ["1", "2"]);
    hub.wait_for_log("has refused 1 of the versions");
    assert!(!hub.log().contains("trying again"));
}
