//! Adapters on hosts of their own, and operating them.

use crate::harness::http::{Api, status, text};
use crate::harness::rabbit::Rabbit;
use crate::harness::shop::{self, CUSTOMERS, assert_both, assert_healthy};
use crate::harness::{
    Engine, Process, Site, assert_mentions, columns, on_every_engine, on_servers, wait_until,
};
use serde_json::{Value, json};

on_every_engine!(a_paused_system_is_left_alone_and_loses_nothing);

mod apart {
    pub use super::{a_second_copy_of_an_adapter_waits, each_part_needs_only_its_own_secrets};
    super::on_servers!(each_part_needs_only_its_own_secrets, a_second_copy_of_an_adapter_waits);
}

fn of_b(site: &Site) -> Value {
    site.json("status").remove(1)
}

pub fn each_part_needs_only_its_own_secrets(engine: Engine) {
    let (site, [a, b]) = shop::empty(engine);
    let _rabbit = Rabbit::join(&site);
    site.reconfigure(a.url(), "${A}");
    site.reconfigure(b.url(), "${B}");
    let adapter = |system: &str, url| {
        let environment = [(system, url), ("MORHUB_HUB__STORE", "${NOT_HERE}")];
        Process::spawn(site.folder(), &format!("run --only {}", system.to_lowercase()), &environment)
    };
    let mut adapters = [adapter("A", a.url()), adapter("B", b.url())];
    adapters[0].wait_for_log("trying again");
    let mut master = site.spawn("run --only master");
    master.wait_for_log("ready:");
    a.execute("insert into customers (name) values ('Birch')");
    b.wait_for(CUSTOMERS, &["Birch|null|null"]);
    site.morhub("rescan b").exits(0);
    assert_healthy(&site, [&a, &b]);
    assert!(!adapters[0].log().contains("listening"));

    master.terminate().exits(0);
    b.execute("update customers set city = 'Oslo'");
    site.sync();
    assert_eq!(a.rows("select distinct city from customers"), ["Oslo"]);
}

pub fn a_second_copy_of_an_adapter_waits(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    let _rabbit = Rabbit::join(&site);
    let _rest = site.spawn("run --only master --only a");
    let mut first = site.spawn("run --only b");
    first.wait_for_log("ready:");
    let mut second = site.spawn("run --only b");
    second.wait_for_log("standing by");
    first.kill();
    second.wait_for_log("ready:");
    a.execute("update customers set city = 'Bergen'");
    b.wait_for(CUSTOMERS, &["Birch|111|Bergen"]);
    assert_healthy(&site, [&a, &b]);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_configuration_that_differs_shows_and_does_no_damage() {
    let (site, [a, b]) = shop::with_birch(Engine::Sqlite);
    let _rabbit = Rabbit::join(&site);
    let mut rest = site.spawn("run --only master --only a");
    rest.wait_for_log("ready:");
    assert_mentions(of_b(&site)["error"].as_str().unwrap(), &["not running"]);
    let start_b = |old: &str, new: &str| {
        std::fs::write(site.path("b.toml"), site.config().replace(old, new)).unwrap();
        site.spawn("run --only b --config b.toml")
    };

    let mut adapter = start_b("phone = \"phone\"\ncity", "phone = \"integer\"\ncity");
    adapter.wait_for_log("stands still");
    a.execute("update customers set city = 'Bergen'");
    b.execute("update customers set name = 'Birch AS'");
    site.morhub("sync").fails(1, &["system b", "configuration differs"]);
    assert_eq!(columns(&[of_b(&site)], &["up", "config_differs"]), ["false|true"]);
    assert_eq!([a.rows(CUSTOMERS), b.rows(CUSTOMERS)], [["Birch|111|Bergen"], ["Birch AS|111|Oslo"]]);
    adapter.terminate().exits(0);

    let mut adapter = start_b("credit = \"decimal\"", "credit = \"decimal\"\nunused = 'string'");
    adapter.wait_for_log("ready:");
    site.sync();
    assert_eq!(columns(&[of_b(&site)], &["up", "config_differs"]), ["true|true"]);
    assert_both([&a, &b], CUSTOMERS, &["Birch AS|111|Bergen"]);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_feed_carries_only_what_its_system_maps() {
    let narrow = "customer = { table = 'customers', fields = { name = 'name' } }";
    let (site, [a, b]) =
        Site::new(Engine::Sqlite, shop::TYPES, [(shop::TABLES, shop::MAPS), (shop::TABLES, narrow)]);
    let rabbit = Rabbit::join(&site);
    let _rest = site.spawn("run --only master --only a");
    let mut adapter = site.spawn("run --only b");
    adapter.wait_for_log("ready:");
    site.sync();
    adapter.kill();
    wait_until("its queue has gone", || !rabbit.has_queue("feed.b"));
    rabbit.declare("feed.b", json!({}));
    wait_until("its last ask is answered into the queue", || {
        a.execute("insert into customers (name, phone) values ('Birch', 'secret')");
        rabbit.depth("feed.b") > 0
    });
    let feed = Value::from(rabbit.take("feed.b")).to_string();
    assert!(feed.contains("Birch") && !feed.contains("secret"), "{feed}");
    assert_eq!(b.count("customers"), 0);
}

#[test]
fn a_part_on_its_own_needs_a_broker() {
    let (site, _apps) = shop::empty(Engine::Sqlite);
    site.morhub("run --only a").fails(2, &["`broker`"]);
    site.morhub("run --only mastr").fails(2, &["did you mean `master`?"]);
}

fn a_paused_system_is_left_alone_and_loses_nothing(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    let hub = site.run();
    site.morhub("pause b").exits(0);
    a.execute("update customers set phone = '222'");
    b.execute("update customers set city = 'Bergen'");
    site.morhub("sync").exits(0).prints(&["paused and left out: b"]);
    hub.kill();
    let _hub = site.run();
    site.sync();
    assert_eq!([a.rows(CUSTOMERS), b.rows(CUSTOMERS)], [["Birch|222|Oslo"], ["Birch|111|Bergen"]]);
    assert_eq!(of_b(&site)["paused"], true);
    site.morhub("resume b").exits(0);
    for app in [&a, &b] {
        app.wait_for(CUSTOMERS, &["Birch|222|Bergen"]);
    }
}

#[test]
fn a_standby_is_alive_but_not_ready_and_takes_over() {
    let (site, [a, b]) = shop::with_birch(Engine::Sqlite);
    let mut first = site.run();
    let mut second = site.spawn("run --log-format json");
    let (active, standby) = (Api::of(&site, &mut first), Api::of(&site, &mut second));
    assert_eq!([&active, &standby].map(|api| status(api.get("/healthz"))), [200, 200]);
    assert_eq!([&active, &standby].map(|api| status(api.get("/readyz"))), [200, 503]);
    first.kill();
    wait_until("the standby is ready", || status(standby.get("/readyz")) == 200);
    a.execute("update customers set city = 'Bergen'");
    b.wait_for(CUSTOMERS, &["Birch|111|Bergen"]);
    let is_json =
        |line: &str| serde_json::from_str::<Value>(line).is_ok_and(|line| line["message"].is_string());
    assert!(second.log().lines().all(is_json), "{}", second.log());
}

#[test]
fn metrics_count_changes_conflicts_and_problems() {
    let (site, [a, b]) = shop::with_programs();
    a.execute("update customers set phone = '222'");
    b.execute("update customers set credit = 'much'");
    site.morhub("sync").exits(3);
    let late = serde_json::json!({ "changes": { "email": "birch@x.no", "phone": "0" }, "times": { "phone": "2020-01-01T00:00:00Z" } });
    site.submit(&[shop::from_web(late)]);
    let mut hub = site.run();
    let metrics = text(Api::of(&site, &mut hub).get("/metrics"));
    assert_mentions(
        &metrics,
        &[
            "morhub_system_up{system=\"a\"} 1",
            "morhub_system_lag{system=\"a\"} ",
            "morhub_problems{system=\"b\"} 1",
            "morhub_conflicts_total{system=\"web\"} 1",
            "morhub_records{type=\"customer\"} 1",
            "morhub_changes_total ",
        ],
    );
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let (site, [a, _b]) = shop::with_birch(Engine::Sqlite);
    let store = rusqlite::Connection::open(site.path(".morhub/master.db")).unwrap();
    store.pragma_update(None, "user_version", 99).unwrap();
    drop(store);
    a.execute("update morhub_state set tag = '99'");
    let files = || [".morhub/master.db", "a.db"].map(|name| std::fs::read(site.path(name)).unwrap());
    let before = files();
    site.morhub("sync").fails(1, &["system a", "format 99", "upgrade morhub"]);
    site.morhub("status").fails(1, &["master store", "format 99", "upgrade morhub"]);
    assert!(files() == before);
}
