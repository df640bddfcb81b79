//! When morhub waits, the log and `status` say for what.

use crate::faults::proxy::Proxy;
use crate::harness::Engine::{MySql, Postgres, Sqlite};
use crate::harness::people::{self, PEOPLE};
use crate::harness::{App, Engine, Process, Site, assert_mentions, on_every_engine, wait_until};

on_every_engine!(
    a_locked_table_is_named;
    on_servers: a_first_start_names_the_transaction_in_its_way,
    a_locked_row_is_named,
    an_open_transaction_holds_up_no_other_row,
);

/// Waits until system `b` is said to wait, in these words.
#[track_caller]
fn assert_waits(site: &Site, hub: &mut Process, phrases: &[&str]) {
    hub.wait_for_log("system b is waiting for");
    let status = || site.json("status").remove(1);
    wait_until(&format!("`status` says {phrases:?}"), || {
        status()["waiting"].as_str().is_some_and(|wait| phrases.iter().all(|phrase| wait.contains(phrase)))
    });
    assert!(status()["error"].is_null());
    site.morhub("status").prints(&["waiting for"]);
    assert_mentions(&hub.log(), phrases);
}

fn assert_waits_no_longer(site: &Site) {
    wait_until("`status` names no wait", || site.json("status")[1]["waiting"].is_null());
}

/// How the session of a connection is named.
fn session(engine: Engine, app: &App) -> String {
    format!(
        "session {}",
        app.rows(engine.pick("", "select pg_backend_pid()", "select connection_id()")).concat()
    )
}

fn a_first_start_names_the_transaction_in_its_way(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["", ""]);
    if engine == MySql {
        b.administrator().execute("grant process on *.* to {hub}");
    }
    let slow = b.connect();
    slow.execute(&format!("begin; {}", people::ANN));
    let mut hub = site.spawn("run");
    assert_waits(&site, &mut hub, &["people", &session(engine, &slow)]);
    // Were morhub waiting all the time, these would queue behind it for longer than they may.
    b.execute(engine.pick("", "set lock_timeout = '900ms'", "set lock_wait_timeout = 1"));
    b.execute(people::BO);
    slow.execute("commit");
    a.wait_for(PEOPLE, &["Ann|Oslo", "Bo|Rome"]);
    assert_waits_no_longer(&site);
}

fn a_locked_table_is_named(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, ["", ""]);
    let (mut hub, slow) = (site.run(), b.connect());
    slow.execute(engine.pick("begin exclusive", "begin; lock table people", "lock tables people write"));
    a.execute("update people set city = 'Riga'");
    let named = if engine == Postgres { session(engine, &slow) } else { "stays locked".to_owned() };
    assert_waits(&site, &mut hub, &[engine.pick("its database", "people", "people"), &named]);
    slow.execute(engine.pick("commit", "commit", "unlock tables"));
    b.wait_for(PEOPLE, &["Ann|Riga", "Bo|Riga"]);
    assert_waits_no_longer(&site);
}

#[test]
#[ignore = "needs MariaDB: run scripts/test"]
fn a_table_that_can_only_be_read_is_named() {
    let (site, [a, b]) = people::with_two(MySql, ["", ""]);
    let (mut hub, slow) = (site.run(), b.connect());
    slow.execute("lock tables people read");
    a.execute("update people set city = 'Riga'");
    assert_waits(&site, &mut hub, &["people", "stays locked"]);
    slow.execute("unlock tables");
    b.wait_for(PEOPLE, &["Ann|Riga", "Bo|Riga"]);
    assert_waits_no_longer(&site);
}

fn a_locked_row_is_named(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, ["", ""]);
    let (mut hub, slow) = (site.run(), b.connect());
    slow.execute("begin; update people set kind = 'x' where name = 'Ann'");
    a.execute("update people set city = 'Riga'");
    assert_waits(&site, &mut hub, &["people", "stays locked"]);
    slow.execute("commit");
    b.wait_for(PEOPLE, &["Ann|Riga", "Bo|Riga"]);
    assert_waits_no_longer(&site);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_database_that_hangs_is_named() {
    let (site, [_a]) = Site::new(Sqlite, people::TYPES, [(people::TABLE, &people::map(""))]);
    let b = site.add(Postgres, "b", people::TABLE, &people::map(""));
    let proxy = Proxy::before(b.url());
    site.configure(&proxy.divert(&site.config()));
    let mut hub = site.run();
    proxy.hang();
    assert_waits(&site, &mut hub, &["its database to answer"]);
}

fn an_open_transaction_holds_up_no_other_row(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["brake = false", "brake = false"]);
    a.execute(&people::crowd(1..=400));
    site.sync();
    b.administrator().execute(engine.pick("", "analyze people", "analyze table people"));
    let writer = b.connect();
    let held = b.rows("select id from people where name = 'P1'").concat();
    writer.execute(&format!("begin; update people set phone = '1' where id = {held}"));
    let _hub = site.run();
    a.execute("update people set city = 'Bern' where id > 1");
    b.wait_for("select count(*) from people where city = 'Bern'", &["399"]);
    a.execute("delete from people where id > 1");
    b.wait_for("select count(*) from people", &["1"]);
    writer.execute("commit");
    a.wait_for("select phone from people", &["1"]);
}
