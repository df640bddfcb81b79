//! Subscribers' queues, and replay.

use crate::harness::Engine::Sqlite;
use crate::harness::rabbit::{self, Rabbit};
use crate::harness::shop::{self, CUSTOMERS, from_web, numbers};
use crate::harness::{Site, assert_valid, columns, tool, wait_until};
use morhub_schemas::Timestamp;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const SEEN: &[&str] = &["key", "version", "replay"];

fn customers(count: usize) -> String {
    format!("insert into customers (name, city) select 'C' || n, 'Oslo' from {}", numbers(count))
}

fn subscriber_status(site: &Site) -> Value {
    site.json("status").into_iter().find(|line| line["subscriber"] == "s").unwrap()
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn the_python_examples_join_publish_and_replay() {
    let (site, [a, b]) = shop::with_programs();
    let rabbit = Rabbit::join(&site);
    let python = |script: &str, arguments: &[&str]| {
        let script = format!("{}/examples/python/{script}.py", env!("CARGO_MANIFEST_DIR"));
        let mut python = tool("python");
        let output = python
            .env("MORHUB_NAMESPACE", &rabbit.namespace)
            .args([script, rabbit::url()])
            .args(arguments)
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Vec::from_iter(
            output
                .stdout
                .split_inclusive(|byte| *byte == b'\n')
                .map(|line| serde_json::from_slice::<Value>(line).unwrap()),
        )
    };
    let by_id =
        |udms: Vec<Value>| BTreeMap::from_iter(udms.into_iter().map(|udm| (udm["id"].to_string(), udm)));
    rabbit.delete("reader");
    a.execute(&customers(9_999));
    site.sync();
    site.extend("[subscribers.s]\ntopics = ['customer.*']");
    let _hub = site.run();

    let received = python("subscribe", &["s", "10000"]);
    assert!(received == site.json("export customer"));
    assert_valid("udm", &received);

    let edit = from_web(json!({ "record": received[0]["id"], "changes": { "phone": "222" } }));
    assert_eq!(columns(&python("publish", &[&edit.to_string()]), &["status"]), ["applied"]);
    b.wait_for("select phone from customers where name = 'Birch'", &["222"]);

    site.sync();
    rabbit.purge("udm.s");
    site.morhub("replay s").exits(0).prints(&["from the start"]);
    let count = rabbit.depth("udm.s").to_string();
    assert!(by_id(python("subscribe", &["s", &count])) == by_id(site.json("export customer")));
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_subscriber_that_joins_amid_edits_misses_no_version() {
    let (site, [a, _b]) = shop::with_programs();
    let rabbit = Rabbit::join(&site);
    a.execute(&customers(1500));
    site.sync();
    site.extend("[subscribers.s]");
    let _hub = site.run();
    for round in 0..5 {
        a.execute(&format!("update customers set phone = '{round}' where id % 100 = 0"));
    }
    site.sync();
    let mut versions = BTreeMap::new();
    for udm in rabbit.take("udm.s") {
        let version = udm["version"].as_u64().unwrap();
        let before = versions.insert(udm["id"].to_string(), version);
        assert!(before.is_none_or(|before| before + 1 == version), "{udm} after {before:?}");
    }
    let exported = site.json("export customer").into_iter();
    assert_eq!(
        versions,
        exported.map(|udm| (udm["id"].to_string(), udm["version"].as_u64().unwrap())).collect()
    );
    site.sync();
    assert_eq!(rabbit.depth("udm.s"), 0);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn other_properties_leave_no_trace() {
    let (site, [a, _b]) = shop::with_programs();
    let rabbit = Rabbit::join(&site);
    site.extend("[subscribers.s]\ntopics = ['customer.*']\nproperties = ['name', 'city']");
    for edit in ["city = city", "phone = 'secret'", "city = 'Bergen', phone = 'other'", "city = 'Oslo'"] {
        a.execute(&format!("update customers set {edit}; insert into orders (order_no) values ('x')"));
        site.sync();
    }
    let seen = rabbit.take("udm.s");
    assert_eq!(columns(&seen[1..], &["changed"]), [r#"["city"]"#; 2]);
    assert_eq!(seen[0]["hash"], seen[2]["hash"]);
    assert!(!json!(seen).to_string().contains("phone"));
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_replay_is_for_one_subscriber_from_anywhere() {
    let (site, [a, _b]) = shop::with_programs();
    let rabbit = Rabbit::join(&site);
    site.extend("[subscribers.s]\n[subscribers.other]");
    site.sync();
    let then = Timestamp::now();
    for sql in ["insert into orders (order_no) values ('A')", "update customers set phone = '222'"] {
        a.execute(sql);
        site.sync();
    }
    let live = rabbit.take("udm.s");
    assert_eq!(
        columns(&live, SEEN),
        ["customer.created|1|false", "order.created|1|false", "customer.updated|2|false"]
    );
    rabbit.purge("udm.other");
    rabbit.published();

    let replay = |arguments: &str| {
        site.morhub(&format!("replay s {arguments}")).exits(0);
        columns(&rabbit.take("udm.s"), SEEN)
    };
    let all = ["customer.created|1|true", "order.created|1|true", "customer.updated|2|true"];
    assert_eq!(replay(""), all);
    assert_eq!(replay(&format!("--from {then}")), all[1..]);
    assert_eq!(replay(&format!("--from {}", live[2]["offset"])), all[2..]);
    assert_eq!(replay("--type order"), all[1..2]);
    rabbit.delete("udm.s");
    assert_eq!(replay(""), all);
    rabbit.delete("udm.s");
    assert_eq!(replay("--type order"), all[1..2]);
    assert_eq!((rabbit.depth("udm.other"), rabbit.published().len()), (0, 0));
    site.morhub("replay s --from 999").fails(2, &["the log ends at"]);
    site.morhub("replay nobody").fails(2, &["unknown subscriber or system"]);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_lost_queue_is_made_and_filled_again() {
    let (site, [a, _b]) = shop::with_programs();
    let rabbit = Rabbit::join(&site);
    site.extend("[subscribers.s]");
    site.sync();
    a.execute("delete from customers; insert into customers (id, name) values (2, 'Elm')");
    site.sync();
    rabbit.delete("udm.s");
    site.sync();
    assert_eq!(columns(&rabbit.take("udm.s"), SEEN), ["customer.deleted|2|true", "customer.created|1|true"]);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_subscriber_that_never_reads_holds_up_nothing() {
    let (site, [a, b]) = shop::with_programs();
    let rabbit = Rabbit::join(&site);
    rabbit.delete("reader");
    site.reconfigure("credit = \"decimal\"", "credit = \"decimal\"\nphoto = 'string'");
    site.extend("[subscribers.s]");
    let _hub = site.run();
    let heavy = from_web(json!({ "changes": { "name": "Heavy", "photo": "x".repeat(3 << 20) } }));
    site.submit(&[heavy]);
    a.execute(&customers(300));
    site.sync();
    assert_eq!(b.count("customers"), 302);
    let status = subscriber_status(&site);
    assert!(status["full"] == true && status["backlog"].as_u64() >= Some(302), "{status}");
    assert!(rabbit.depth("udm.s") < 100);

    let mut read = 0;
    wait_until("it has had everything", || {
        read += rabbit.take("udm.s").len();
        subscriber_status(&site)["backlog"] == 0
    });
    assert_eq!(read, 302);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_queue_that_is_bound_to_one_key_gets_all_of_that_among_versions_that_nobody_hears() {
    let (site, [a, _b]) = shop::with_programs();
    let rabbit = Rabbit::join(&site);
    rabbit.delete("reader");
    a.execute(&customers(1200));
    site.sync();
    rabbit.declare("gone", json!({}));
    rabbit.bind_to("gone", "udm", "customer.deleted");
    let changes = ["C5", "C700", "C1100"].map(|name| {
        format!(
            "update customers set city = '{name}'; {}; delete from customers where name = '{name}'",
            customers(2)
        )
    });
    for change in changes {
        a.execute(&change.replace("'C' ||", "'New' ||"));
        site.sync();
    }
    let names = rabbit.take("gone").into_iter().map(|udm| udm["properties"]["name"].clone());
    assert_eq!(Vec::from_iter(names), ["C5", "C700", "C1100"]);
}

#[test]
fn a_system_can_be_replayed_too() {
    let (site, [a, b]) = shop::with_programs();
    for arguments in ["b", "a --type order", "b --from 2"] {
        site.morhub(&format!("replay {arguments}")).exits(0);
    }
    shop::assert_both([&a, &b], CUSTOMERS, &["Birch|111|Oslo"]);
    shop::assert_healthy(&site, [&a, &b]);
    site.morhub("replay web").fails(2, &["no adapter"]);
}

#[test]
fn a_topic_that_can_match_nothing_is_a_mistake() {
    let (site, _apps) = shop::empty(Sqlite);
    site.extend("[subscribers.s]\ntopics = ['custmer.*', 'order.*']\nproperties = ['city']");
    site.morhub("status").fails(2, &["did you mean `customer.*`?", "unknown property \"city\""]);
}

/// Only RabbitMQ 4 has a default limit: see `MORHUB_SERVERS` in `scripts/servers`.
#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_quorum_queue_keeps_a_version_whose_reader_keeps_dying() {
    let (site, _apps) = shop::with_programs();
    let rabbit = Rabbit::join(&site);
    rabbit.declare("udm.s", json!({ "x-queue-type": "quorum" }));
    site.extend("[subscribers.s]");
    site.sync();
    for _ in 0..25 {
        rabbit.die_reading("udm.s");
    }
    wait_until("the version is back", || rabbit.depth("udm.s") == 1);
    assert_eq!(columns(&rabbit.take("udm.s"), SEEN), ["customer.created|1|false"]);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn versions_wait_in_the_log_while_their_queue_would_drop_them() {
    let (site, _apps) = shop::with_programs();
    let rabbit = Rabbit::join(&site);
    site.extend("[subscribers.s]\n[subscribers.other]");
    for (arguments, cause) in [
        (json!({ "x-queue-type": "quorum", "x-delivery-limit": 3 }), "x-delivery-limit"),
        (json!({ "x-message-ttl": 60_000 }), "x-message-ttl"),
        (json!({ "x-max-length": 5, "x-overflow": "drop-head" }), "x-overflow"),
    ] {
        rabbit.declare("udm.s", arguments);
        let hub = site.run();
        site.morhub("sync");
        let status = subscriber_status(&site);
        assert!(status["error"].to_string().contains(cause) && status["backlog"] != 0, "{status}");
        assert_eq!((rabbit.depth("udm.s"), rabbit.depth("udm.other")), (0, 1));
        hub.terminate();
        rabbit.delete("udm.s");
    }
    site.sync();
    assert_eq!(columns(&rabbit.take("udm.s"), &["properties.name"]), ["Birch"]);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_short_queue_that_refuses_more_gets_everything_as_it_is_read() {
    let (site, [a, _b]) = shop::with_programs();
    let rabbit = Rabbit::join(&site);
    rabbit.declare("udm.s", json!({ "x-max-length": 10, "x-overflow": "reject-publish" }));
    site.extend("[subscribers.s]");
    a.execute(&customers(24));
    let _hub = site.run();
    let mut names = Vec::new();
    wait_until("it has had everything", || {
        let status = subscriber_status(&site);
        if status["error"].is_string() || (names.len() >= 15 && status["queued"] == status["backlog"]) {
            names.extend(columns(&rabbit.take("udm.s"), &["properties.name"]));
        }
        BTreeSet::from_iter(&names).len() == 25
    });
    assert!(names.len() < 35, "{names:?}");
}
