//! `retain`: what is left of the log and the history.

use crate::harness::Engine::Sqlite;
use crate::harness::rabbit::Rabbit;
use crate::harness::shop::{self, CUSTOMERS, MAPS, TABLES, assert_both, assert_healthy};
use crate::harness::{App, Site, columns, wait_until};

/// Birch has had four phones and Elm has been deleted, and all that is older than is kept.
fn trimmed(site: &Site, [a, b]: [&App; 2]) {
    for (app, sql) in [
        (a, "update customers set phone = '222'; insert into customers (name) values ('Elm')"),
        (b, "update customers set phone = '333', city = 'Bergen' where name = 'Birch'"),
        (
            a,
            "update customers set phone = '444' where name = 'Birch'; delete from customers where name = 'Elm'",
        ),
    ] {
        app.execute(sql);
        site.sync();
    }
    let phones = || columns(&site.json("history customer a:1 --property phone"), &["value"]);
    assert_eq!(phones(), ["111", "222", "333", "444"]);
    let before = site.json("export customer --since 0");
    site.set("retain = '1ms'");
    let hub = site.run();
    wait_until("the old claims are gone", || {
        phones() == ["444"] && site.json("history customer a:2").len() == 2
    });
    hub.terminate().exits(0);
    assert_eq!(site.json("export customer --since 0"), before);
}

#[test]
fn a_trimmed_log_still_serves_edits_new_rules_and_new_systems() {
    let (site, [a, b]) = shop::with_programs();
    trimmed(&site, [&a, &b]);
    site.reconfigure("retain = '1ms'", "order = ['b']");
    let c = site.add(Sqlite, "c", TABLES, MAPS);
    b.execute("update customers set name = 'Birch AS'");
    site.sync();
    assert_both([&a, &c], CUSTOMERS, &["Birch AS|444|Bergen"]);
    let mut tail = site.spawn("tail --since 0");
    tail.wait_for_log("current state");
    wait_until("tail has caught up", || tail.printed().lines().count() == 3);
    let seen = columns(&tail.kill().json_lines(), &["properties.name", "properties.city", "deleted"]);
    assert_eq!(seen, ["Birch|Bergen|false", "Elm|null|true", "Birch AS|Bergen|false"]);
    assert_healthy(&site, [&a, &b]);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_replay_from_before_what_is_kept_says_so() {
    let (site, [a, b]) = shop::with_programs();
    let rabbit = Rabbit::join(&site);
    site.extend("[subscribers.s]\nproperties = ['city']\ntopics = ['*.updated', '*.deleted']");
    trimmed(&site, [&a, &b]);
    rabbit.purge("udm.s");
    site.morhub("replay s --from 2").exits(0).prints(&["from the current state"]);
    let seen = columns(&rabbit.take("udm.s"), &["key", "properties.city"]);
    assert_eq!(seen, ["customer.updated|Bergen", "customer.deleted|null"]);
}
