//! No single value or request blocks those behind it.

use crate::harness::http::{Api, text};
use crate::harness::rest::Response;
use crate::harness::shop::{self, CUSTOMERS};
use crate::harness::{App, Engine, Site, assert_mentions, columns, on_every_engine, wait_until};
use morhub_schemas::{Timestamp, Value};

on_every_engine!(json_arrives_unchanged_whatever_its_keys);

const TYPES: &str = "[types.note]\nproperties = { name = 'string', body = 'json' }";
const TABLE: &str = "create table notes (id {id}, name varchar(20), body text, spare text)";
const MAP: &str = "note = { table = 'notes', fields = { name = 'name', body = 'body' } }";
const BODIES: &str = "select body from notes order by name";

/// Each is spelled as morhub spells it.
const ODD: [&str; 5] = [
    r#"{"$serde_json::private::Number":"1.5"}"#,
    r#"{"$serde_json::private::Number":"x","a":1.50}"#,
    r#"{"$serde_json::private::RawValue":"[1]"}"#,
    r#"{"a":[{"$serde_json::private::RawValue":{"$serde_json::private::Number":7}}]}"#,
    r#"{"a":1e+999999,"b":123456789012345678901234567890123456789012345}"#,
];

fn notes(engine: Engine) -> (Site, [App; 2]) {
    Site::new(engine, TYPES, [(TABLE, MAP); 2])
}

fn insert_odd(app: &App) {
    for (place, body) in ODD.iter().enumerate() {
        app.execute(&format!("insert into notes (name, body) values ('n{place}', '{body}')"));
    }
}

fn json_arrives_unchanged_whatever_its_keys(engine: Engine) {
    let (site, [a, b]) = notes(engine);
    site.sync();
    insert_odd(&a);
    site.sync();
    assert_eq!(b.rows(BODIES), ODD);
    site.morhub("export note").exits(0).prints(&ODD);
    site.morhub("history note a:1 --json").exits(0).prints(&ODD[..1]);
    site.morhub("verify").exits(0);

    let since = Timestamp::now();
    a.execute("delete from notes where name < 'n4'");
    site.sync();
    site.morhub(&format!("undo --system a --since {since} --yes")).exits(0);
    site.sync();
    shop::assert_both([&a, &b], BODIES, &ODD);
    site.assert_quiet(&[&a, &b]);
}

#[test]
fn programs_send_and_get_json_unchanged_whatever_its_keys() {
    let (site, [_a, b]) = notes(Engine::Sqlite);
    site.extend("[systems.web]");
    let mut hub = site.run();
    let api = Api::of(&site, &mut hub);
    let document = |place: usize| {
        let changes = format!(r#"{{"name": "n{place}", "body": {}}}"#, ODD[place]);
        format!(r#"{{"system": "web", "type": "note", "native_id": {place}, "changes": {changes}}}"#)
    };
    std::fs::write(site.path("odd.jsonl"), [document(0), document(3)].join("\n")).unwrap();
    site.morhub("submit odd.jsonl").exits(0);
    text(api.post("/requests").body(format!("[{}]", [1, 2, 4].map(document).join(","))));
    b.wait_for(BODIES, &ODD);
    assert_mentions(&text(api.get("/udm")), &ODD);

    let (old, new) = (ODD[0], ODD[2]);
    let correction = format!(
        r#"{{"type": "note", "ref": "web:0", "changes": {{"body": {new}}}, "expect": {{"body": {old}}}}}"#
    );
    assert_mentions(&text(api.post("/api/correct").body(correction)), &["applied"]);
    b.wait_for("select body from notes where name = 'n0'", &[new]);
}

#[test]
fn an_api_gives_and_gets_json_unchanged_whatever_its_keys() {
    let (site, []) = Site::new(Engine::Sqlite, TYPES, []);
    let (a, b) = (site.add(Engine::Sqlite, "a", TABLE, MAP), site.add(Engine::Rest, "b", TABLE, MAP));
    let api = b.api.clone().unwrap();
    let row = |place: usize| {
        let body: Value = serde_json::from_str(ODD[place]).unwrap();
        serde_json::json!({ "id": place + 1, "name": format!("n{place}"), "body": body })
    };
    api.behave(move |request, _| {
        Some(match request.path.strip_prefix("/notes/") {
            Some(id) => Response::new(200, row(id.parse::<usize>().unwrap() - 1)),
            None => Response::new(200, (0..ODD.len()).map(row).collect()),
        })
    });
    site.sync();
    assert_eq!(a.rows(BODIES), ODD);
    a.execute(&format!("update notes set body = '{}' where name = 'n0'", ODD[3]));
    site.morhub("sync");
    assert_mentions(&api.had("PATCH")[0].body, &[ODD[3]]);
}

#[test]
fn json_that_no_value_can_hold_is_one_fields_problem() {
    let (site, [a, b]) = notes(Engine::Sqlite);
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let deepest = format!("{}1.5{}", "[".repeat(100), "]".repeat(100));
    let nul = r#"{"\u0000":"\u0000"}"#;
    for (name, body) in [("a", r#""\ud800""#), ("b", &deep), ("c", &deepest), ("d", nul)] {
        a.execute(&format!("insert into notes (name, body) values ('{name}', '{body}')"));
    }
    site.sync_with_problems(&["unreadable|a|1", "unreadable|a|2"]);
    assert_eq!(b.rows(BODIES), ["null", "null", &deepest, nul]);
    site.assert_quiet(&[&a, &b]);
}

/// Has every change batch that is put into the application's outbox changed.
fn spoil_change_batches(app: &App, old: &str, new: &str) {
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
        spoil_change_batches(&a, r#""222""#, unreadable);
        a.execute("update customers set phone = '222'; insert into customers (name) values ('Elm')");
        site.sync_with_problems(&["unreadable|a|1"]);
        assert_eq!(b.rows(CUSTOMERS), ["Birch|111|Oslo", "Elm|null|null"]);
        site.morhub("problems retry --all");
        assert_mentions(site.problems()[0]["body"].as_str().unwrap(), &[unreadable]);
    }
}

#[test]
fn a_change_batch_from_another_version_stays_in_its_outbox() {
    let (site, [a, b]) = shop::with_birch(Engine::Sqlite);
    spoil_change_batches(&a, r#""changes""#, r#""novelty": 1, "changes""#);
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
