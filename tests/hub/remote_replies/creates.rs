//! Which row a create has made.

use super::sync_log;
use crate::harness::rest::Response;
use crate::harness::shop::{CUSTOMERS, assert_both};
use crate::harness::{App, assert_mentions};
use crate::rest::pair;
use serde_json::json;

#[test]
fn the_log_says_when_a_row_that_is_found_late_is_written_again() {
    let (site, [a, b], api) = pair(1, "customer.record = 'note'");
    b.trigger("customers", "insert", &[("city", "'Rome'")]);
    api.behave(|request, proper| {
        let response = proper();
        (request.method != "POST").then_some(response)
    });
    assert_mentions(&sync_log(&site), &["another city", "history"]);
    assert_both([&a, &b], CUSTOMERS, &["C1|null|Oslo"]);
    site.morhub("history customer a:1").exits(0).prints(&["Rome"]);
}

#[test]
fn a_key_is_believed_only_of_the_row_that_was_created() {
    let replies: [fn() -> Response; 5] = [
        || Response::new(202, json!({})).with("Location", "/jobs/7"),
        || Response::new(202, json!({ "id": 7, "name": "C1", "city": "Oslo", "state": "queued" })),
        || Response::new(200, json!({ "id": 7, "state": "queued" })),
        || Response::new(201, json!({ "id": 999 })),
        || Response::new(503, json!({})),
    ];
    for reply in replies {
        let (site, [a, b], api) = pair(1, "");
        b.execute("insert into customers (id, name, city) values (7, 'Bob', 'Oslo')");
        api.behave(move |request, proper| {
            let response = proper();
            Some(if request.method == "POST" { reply() } else { response })
        });
        site.sync();
        a.execute("update customers set phone = '1' where name = 'C1'");
        site.sync();
        assert_both([&a, &b], CUSTOMERS, &["Bob|null|Oslo", "C1|1|Oslo"]);
        assert_eq!(api.had("POST").len(), 1);
    }
}

#[test]
fn a_create_that_is_answered_with_success_and_not_made_is_a_problem() {
    for (code, body) in
        [(200, json!({ "error": "quota" })), (201, json!({ "id": 5, "name": "C1", "city": "Oslo" }))]
    {
        let (site, [a, _], api) = pair(1, "");
        api.behave(move |request, proper| {
            Some(if request.method == "POST" { Response::new(code, body.clone()) } else { proper() })
        });
        assert_mentions(&site.sync_with_problems(&["unconfirmed|b|null"]), &[&code.to_string()]);
        assert_eq!((a.count("customers"), api.had("POST").len()), (1, 1));
    }
}

#[test]
fn a_row_that_comes_back_has_its_unmapped_fields() {
    let (site, [a, b], api) = pair(1, "");
    site.sync();
    b.execute("update customers set note = 'only in b'");
    a.execute("update customers set email = 'c1@x.no'");
    site.sync();
    a.execute("delete from customers");
    site.sync();
    a.execute("insert into customers (name, email) values ('C1', 'c1@x.no')");
    site.sync();
    assert_eq!(b.rows("select name, note from customers"), ["C1|only in b"]);

    a.execute("delete from customers");
    site.sync();
    api.behave(|request, proper| {
        Some(if request.body.contains("note") { Response::new(422, json!({})) } else { proper() })
    });
    a.execute("insert into customers (name, email) values ('C1', 'c1@x.no')");
    assert_mentions(&sync_log(&site), &["unmapped fields", "morhub_saved"]);
    assert_eq!(b.rows("select name, note from customers"), ["C1|null"]);
}

/// Has the application make the row 7 during each create, which is answered with `reply`. `after` runs on the new row.
fn name_row_seven(b: &App, values: &'static str, after: &'static str, reply: fn() -> Response) {
    let user = b.connect();
    b.api.as_ref().unwrap().behave(move |request, proper| {
        if request.method != "POST" {
            return Some(proper());
        }
        user.execute(&format!("insert into customers (id, name, phone, city, email) values (7, {values})"));
        proper();
        user.execute(after);
        Some(reply())
    });
}

fn created_seven() -> Response {
    Response::new(201, json!({ "id": 7 }))
}

#[test]
fn a_created_reply_that_names_someone_elses_new_row_is_not_believed() {
    let replies: [fn() -> Response; 3] = [
        created_seven,
        || created_seven().with("Location", "/customers/7"),
        || Response::new(201, json!({ "id": 7, "name": "Bob", "city": "Oslo" })),
    ];
    for reply in replies {
        let (site, [a, b], _api) = pair(1, "");
        name_row_seven(&b, "'Bob', null, 'Oslo', null", "select 1", reply);
        site.sync();
        site.sync();
        assert_both([&a, &b], CUSTOMERS, &["Bob|null|Oslo", "C1|null|Oslo"]);
    }
}

#[test]
fn a_named_row_with_most_values_gives_way_to_one_with_all() {
    let echo = || {
        Response::new(201, json!({ "id": 7, "name": "Bob", "phone": "1", "city": "Oslo" }))
            .with("Location", "/customers/7")
    };
    type Reply = fn() -> Response;
    let cases: [(&str, &str, Reply); 4] = [
        ("null", "'Bob', '1', 'Oslo', null", created_seven),
        ("null", "'Bob', '1', 'Oslo', null", echo),
        ("null", "'C1', '1', 'Oslo', 'other@x.no'", created_seven),
        ("'c.1@x.no'", "'C1', '1', 'Oslo', 'c1@x.no'", created_seven),
    ];
    for (email, other, reply) in cases {
        let (site, [a, b], api) = pair(1, "");
        a.execute(&format!("update customers set phone = '1', email = {email}"));
        name_row_seven(&b, other, "select 1", reply);
        site.sync();
        assert_eq!(site.json("get customer a:1")[0]["links"]["b"], json!(["8"]), "{other}");
        assert_eq!((a.count("customers"), api.had("PATCH").len()), (2, 0), "{other}");
    }
}

#[test]
fn of_two_rows_that_fit_a_create_equally_ill_a_person_chooses() {
    let (site, [a, b], api) = pair(1, "");
    a.execute("update customers set phone = '1'");
    name_row_seven(
        &b,
        "'Bob', '1', 'Oslo', null",
        "update customers set city = '?' where id = 8",
        created_seven,
    );
    assert_mentions(&site.sync_with_problems(&["unconfirmed|b|null"]), &["names 7", "merge"]);
    assert_eq!(b.rows(CUSTOMERS), ["Bob|1|Oslo", "C1|1|?"]);
    site.morhub("merge customer a:1 b:8").exits(0);
    site.sync();
    assert_eq!(site.json("get customer a:1")[0]["links"]["b"], json!(["8"]));
    assert_eq!((b.count("customers"), api.had("POST").len()), (2, 1));
}

#[test]
fn a_row_that_a_create_has_only_found_is_not_overwritten() {
    for is_read_at_once in [true, false] {
        let (site, [a, b], api) = pair(1, "");
        a.execute("update customers set email = 'c1@x.no'");
        let user = b.connect();
        let mut is_readable = is_read_at_once;
        api.behave(move |request, proper| {
            if request.method == "POST" {
                user.execute(
                    "insert into customers (id, name, city, email) values (7, 'C1', 'Rome', 'c1@x.no')",
                );
                return Some(created_seven());
            }
            if request.path == "/customers/7" && !is_readable {
                is_readable = true;
                return Some(Response::new(404, json!({})));
            }
            Some(proper())
        });
        site.sync_with_problems(&["altered|b|7"]);
        assert_eq!([a.rows(CUSTOMERS), b.rows(CUSTOMERS)], [["C1|null|Oslo"], ["C1|null|Rome"]]);
    }
}

#[test]
fn a_known_row_that_a_create_has_upserted_is_not_taken_for_deleted() {
    let (site, [a, b], api) = pair(1, "");
    a.execute("update customers set phone = '1', note = 'kept'");
    site.sync();
    let database = b.connect();
    api.behave(move |request, proper| {
        if request.method != "POST" {
            return Some(proper());
        }
        database.execute("update customers set name = 'Bob' where phone = '1'");
        Some(Response::new(201, json!({ "id": 1 })))
    });
    a.execute("insert into customers (name, phone) values ('Bob', '1')");
    assert_mentions(&site.sync_with_problems(&["unconfirmed|b|null"]), &["names 1", "written over"]);
    assert_eq!(a.rows("select id, note from customers order by id"), ["1|kept", "2|null"]);
}

#[test]
fn a_column_that_is_only_written_may_be_transformed() {
    let (site, [a, b], _api) = pair(1, "");
    let config = site.config();
    let (before, own) = config.split_once("[systems.b]").unwrap();
    let own = own.replace("city = \"city\"", "city = { write = { note = 'city' } }");
    site.configure(&format!("{before}[systems.b]{own}"));
    b.trigger("customers", "insert", &[("note", "hex(new.note)")]);
    site.sync();
    assert_eq!(a.rows(CUSTOMERS), ["C1|null|Oslo"]);
    assert_eq!(b.rows("select name, note from customers"), ["C1|4F736C6F"]);
}

#[test]
fn a_created_row_of_which_the_api_has_changed_one_value_is_not_doubled() {
    let (site, [a, b], api) = pair(1, "");
    a.execute("update customers set phone = '1'");
    let database = b.connect();
    api.behave(move |request, proper| {
        let response = proper();
        if request.method != "POST" {
            return Some(response);
        }
        database.execute("update customers set id = 7, city = 'Unknown'");
        Some(Response::new(201, json!({ "id": 7 })))
    });
    site.sync_with_problems(&["altered|b|7"]);
    assert_eq!([a.rows(CUSTOMERS), b.rows(CUSTOMERS)], [["C1|1|Oslo"], ["C1|1|Unknown"]]);
}

#[test]
fn a_row_that_is_put_back_under_another_key_than_was_offered_is_linked() {
    let (site, [a, b], api) = pair(2, "");
    site.sync();
    let since = morhub_schemas::Timestamp::now();
    crate::harness::tick();
    a.execute("delete from customers where id = 1");
    site.sync();
    let own = b.connect();
    api.behave(move |request, proper| {
        if request.method != "POST" {
            return Some(proper());
        }
        own.execute("insert into customers (id, name, city) values (7, 'C1', 'Oslo')");
        Some(Response::new(201, json!({ "id": 7 })))
    });
    site.morhub(&format!("undo --system a --since {since} --yes")).exits(0);
    b.execute("update customers set city = 'Lund' where id = 7");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["C1|null|Lund", "C2|null|Oslo"]);
    site.morhub("verify").exits(0);
}
