//! No single value or request blocks those behind it.

use crate::harness::shop::{self, CUSTOMERS};
use crate::harness::{App, Engine, assert_mentions, columns, wait_until};

/// Has every parcel that is put into the application's outbox changed.
fn spoil_parcels(app: &App, old: &str, new: &str) {
    app.execute(&format!(
        "create trigger spoil after insert on morhub_outbox begin
            update morhub_outbox set body = replace(body, '{old}', '{new}') where name = new.name;
        end"
    ));
}

#[test]
fn a_request_that_the_master_cannot_read_is_kept_and_the_rest_go_on() {
    let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    for unreadable in [r#""\ud800""#, &deep] {
        let (site, [a, b]) = shop::with_birch(Engine::Sqlite);
        spoil_parcels(&a, r#""222""#, unreadable);
        a.execute("update customers set phone = '222'; insert into customers (name) values ('Elm')");
        site.sync_with_problems(&["unreadable|a|1"]);
        assert_eq!(b.rows(CUSTOMERS), ["Birch|111|Oslo", "Elm|null|null"]);
        site.morhub("problems retry --all");
        assert_mentions(site.problems()[0]["body"].as_str().unwrap(), &[unreadable]);
    }
}

#[test]
fn a_parcel_from_another_version_stays_in_its_outbox() {
    let (site, [a, b]) = shop::with_birch(Engine::Sqlite);
    spoil_parcels(&a, r#""changes""#, r#""novelty": 1, "changes""#);
    a.execute("update customers set phone = '222'");
    let _hub = site.run();
    wait_until("it is a problem", || columns(&site.problems(), &["kind"]) == ["document"]);
    a.execute(r#"update morhub_outbox set body = replace(body, '"novelty": 1,', '')"#);
    b.wait_for(CUSTOMERS, &["Birch|222|Oslo"]);
}

#[test]
fn an_edit_of_a_damaged_record_is_kept_and_the_rest_go_on() {
    let (site, [a, b]) = shop::empty(Engine::Sqlite);
    let config = site.config();
    let others = Vec::from_iter(config.lines().filter(|line| !line.starts_with("store =")));
    site.configure(&others.join("\n"));
    site.set("store = 'sqlite://store.db'");
    a.execute("insert into customers (name, phone, city) values ('Birch', '111', 'Oslo')");
    site.sync();
    let store = rusqlite::Connection::open(site.path("store.db")).unwrap();
    store.execute("update records set state = '{'", []).unwrap();
    a.execute("update customers set phone = '222'; insert into customers (name) values ('Elm')");
    site.sync_with_problems(&["unreadable|a|1"]);
    assert_eq!(b.rows(CUSTOMERS), ["Birch|111|Oslo", "Elm|null|null"]);
}
