//! Replies of a REST API that must not be taken on trust.

use crate::harness::rest::{Request, Response, Server};
use crate::harness::shop::{CUSTOMERS, assert_both, numbers};
use crate::harness::{App, Engine, Site, assert_mentions, columns, wait_until};
use crate::rest::{STOCK, pair, sell, stocked};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

const LISTING: &str = "/customers";

fn is_listing(request: &Request) -> bool {
    request.method == "GET" && request.path == LISTING
}

/// Answers a GET of customers from a replica that has these rows.
fn from_replica(rows: &[Value], request: &Request) -> Response {
    if request.path == LISTING {
        return Response::new(200, rows.into());
    }
    match rows.iter().find(|row| request.path == format!("{LISTING}/{}", row["id"])) {
        Some(row) => Response::new(200, row.clone()),
        None => Response::new(404, json!({})),
    }
}

fn customers(app: &App) -> Vec<Value> {
    let rows =
        app.rows("select json_object('id', id, 'name', name, 'phone', phone, 'city', city) from customers");
    rows.iter().map(|row| serde_json::from_str(row).unwrap()).collect()
}

/// After each write, the next GETs of customers go to a replica that lacks it (`o`) or has it (`n`), as `pattern` says.
fn lag_by(api: &Server, b: &App, pattern: &'static str) {
    let b = b.connect();
    let mut replica = Vec::new();
    let mut coming = "".chars();
    api.behave(move |request, proper| {
        if request.method != "GET" {
            replica = customers(&b);
            coming = pattern.chars();
        } else if request.path.starts_with(LISTING) && coming.next() == Some('o') {
            return Some(from_replica(&replica, request));
        }
        Some(proper())
    });
}

/// The systems that have had a say in the record of a row of `a`.
fn authors(site: &Site, id: usize) -> Vec<String> {
    let mut systems = columns(&site.json(&format!("history customer a:{id}")), &["system"]);
    systems.sort();
    systems.dedup();
    systems
}

#[test]
fn reads_that_lag_or_flip_are_neither_edits_nor_deletes() {
    for pattern in ["oooo", "nooonooo"] {
        let (site, [a, b], api) = pair(1, "");
        site.reconfigure("read_lag = '1s'", "read_lag = '30s'");
        lag_by(&api, &b, pattern);
        a.execute("update customers set note = 'kept'");
        for (edit, expected) in [
            ("select 1", &["C1|null|Oslo"][..]),
            ("update customers set city = 'Vaasa'", &["C1|null|Vaasa"]),
            ("update customers set city = 'Riga', phone = '1'", &["C1|1|Riga"]),
        ] {
            a.execute(edit);
            site.sync();
            site.sync();
            assert_both([&a, &b], CUSTOMERS, expected);
        }
        assert_eq!(
            (a.rows("select note from customers"), authors(&site, 1)),
            (vec!["kept".into()], vec!["a".into()])
        );
        a.execute("delete from customers");
        site.sync();
        site.sync();
        assert_both([&a, &b], CUSTOMERS, &[]);
        assert_eq!(["POST", "PATCH", "DELETE"].map(|method| api.had(method).len()), [1, 2, 1], "{pattern}");
    }
}

#[test]
fn after_read_lag_an_edit_that_takes_a_write_back_is_believed() {
    let (site, [a, b], _api) = pair(1, "");
    site.sync();
    a.execute("update customers set city = 'Vaasa'");
    site.sync();
    b.execute("update customers set city = 'Oslo'");
    assert_mentions(&sync_log(&site), &["row 1 of /customers has a value again", "read_lag"]);
    assert_both([&a, &b], CUSTOMERS, &["C1|null|Oslo"]);
}

/// Syncs, expects no problem, and returns the log.
#[track_caller]
fn sync_log(site: &Site) -> String {
    site.morhub("sync").exits(0).stderr
}

#[test]
fn the_log_says_when_a_create_or_a_delete_is_taken_back() {
    let (site, [a, b], _api) = pair(2, "");
    site.sync();
    a.execute("delete from customers where id = 1");
    assert_eq!(sync_log(&site), "");
    b.execute("delete from customers; insert into customers (id, name, city) values (1, 'C1', 'Oslo')");
    assert_mentions(&sync_log(&site), &["row 1 of /customers is back", "row 2 of /customers is gone"]);
}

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
fn a_new_key_and_the_delete_of_rows_that_refer_to_each_other_are_problems() {
    let types = "[types.node.properties]\ncode = 'integer'\nmate = { ref = 'node' }";
    let table = "create table nodes (id {id}, code int, mate bigint)";
    let map = "node = { table = 'nodes', fields = { code = 'code', mate = 'mate' } }";
    let (site, [a]) = Site::new(Engine::Sqlite, types, [(table, map)]);
    let b = site.add(Engine::Rest, "b", table, &map.replace("'code'", "'id'"));
    a.execute("insert into nodes values (1, 1, 2), (2, 2, 1), (3, 3, null)");
    site.sync();
    a.execute("update nodes set code = 9 where id = 3");
    assert_mentions(&site.sync_with_problems(&["refused|b|3"]), &["key cannot be changed"]);
    a.execute("delete from nodes where id < 3");
    site.morhub("sync").exits(3);
    let mut rows = columns(&site.problems(), &["native_id"]);
    rows.sort();
    assert_eq!(rows, ["1", "2", "3"]);
    assert_eq!(b.count("nodes"), 3);
}

#[test]
fn the_log_says_when_a_write_has_no_etag_to_guard_it() {
    let (site, [a, _], api) = pair(1, "");
    site.sync();
    api.behave(|_, proper| Some(Response { headers: Vec::new(), ..proper() }));
    a.execute("update customers set city = 'Lund'");
    assert_mentions(&sync_log(&site), &["no strong ETag"]);
}

#[test]
fn an_edit_between_a_bare_reply_and_the_next_read_is_a_problem() {
    let (site, [a, b], api) = pair(1, "");
    site.sync();
    let user = b.connect();
    api.behave(move |request, proper| {
        let response = proper();
        if request.method != "PATCH" {
            return Some(response);
        }
        user.execute("update customers set city = 'Rome'");
        Some(Response::new(204, Value::Null))
    });
    a.execute("update customers set city = 'Lund'");
    assert_mentions(&site.sync_with_problems(&["altered|b|1"]), &["Rome"]);
    assert_eq!([a.rows(CUSTOMERS), b.rows(CUSTOMERS)], [["C1|null|Lund"], ["C1|null|Rome"]]);
}

#[test]
fn an_edit_of_unknown_order_and_a_swap_are_problems() {
    let (site, [a, b], _api) = pair(2, "");
    a.execute("update customers set email = id || '@x.no'");
    site.sync();
    a.execute("update customers set email = null; update customers set email = (3 - id) || '@x.no'");
    site.morhub("sync").exits(3);
    assert_eq!(b.rows("select email from customers order by id"), ["1@x.no", "2@x.no"]);
    b.execute("update customers set city = 'Rome' where id = 1");
    a.execute("update customers set city = 'Lund' where id = 1");
    site.morhub("sync").exits(3);
    assert_mentions(&site.morhub("problems").stdout, &["Rome", "Lund"]);
}

#[test]
fn an_edit_that_shows_only_after_it_was_overwritten_is_named() {
    let (site, [a, b], api) = pair(1, "");
    site.reconfigure("read_lag = '1s'", "read_lag = '30s'");
    site.sync();
    let user = b.connect();
    let mut replica = None;
    api.behave(move |request, proper| {
        if request.method == "PATCH" {
            user.execute("update customers set city = 'Rome'");
            replica = Some(customers(&user));
        } else if let Some(rows) = replica.take_if(|_| request.path == "/customers/1") {
            return Some(from_replica(&rows, request));
        } else if let Some(rows) = replica.as_ref().filter(|_| is_listing(request)) {
            return Some(from_replica(rows, request));
        }
        Some(Response { headers: Vec::new(), ..proper() })
    });
    a.execute("update customers set city = 'Lund'");
    assert_mentions(&site.sync_with_problems(&["altered|b|1"]), &["Rome"]);
    assert_both([&a, &b], CUSTOMERS, &["C1|null|Lund"]);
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
fn an_update_that_is_ignored_is_a_problem_and_no_edit() {
    let replies = [
        (204, Value::Null),
        (200, json!({ "error": "locked" })),
        (200, json!({ "id": 1, "name": "C1", "city": "Lund" })),
    ];
    for (code, body) in replies {
        let (site, [a, b], api) = pair(1, "");
        site.sync();
        api.behave(move |request, proper| {
            Some(if request.method == "PATCH" { Response::new(code, body.clone()) } else { proper() })
        });
        a.execute("update customers set city = 'Lund'");
        assert_mentions(&site.sync_with_problems(&["altered|b|1"]), &["city"]);
        assert_eq!(a.rows(CUSTOMERS), ["C1|null|Lund"]);
        site.morhub("verify").exits(3);
        api.behave_well();
        a.execute("update customers set city = 'Moss'");
        site.sync();
        assert_both([&a, &b], CUSTOMERS, &["C1|null|Moss"]);
    }
}

#[test]
fn an_update_behind_an_error_is_not_taken_for_an_edit() {
    let (site, [a, b], api) = pair(1, "");
    site.sync();
    api.behave(|request, proper| {
        let response = proper();
        Some(if request.method == "PATCH" { Response::new(503, json!({})) } else { response })
    });
    a.execute("update customers set city = 'LUND'");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["C1|null|LUND"]);
    assert_eq!((api.had("PATCH").len(), authors(&site, 1)), (1, vec!["a".into()]));
}

#[test]
fn a_delete_counts_once_the_row_has_left_the_listing() {
    let (site, [a, b], api) = pair(1, "");
    site.sync();
    let listed = Arc::new(Mutex::new(customers(&b)));
    let listing = listed.clone();
    api.behave(move |request, proper| {
        Some(match &*request.method {
            "DELETE" => Response::new(202, json!({})),
            _ if is_listing(request) => from_replica(&listing.lock().unwrap(), request),
            _ => proper(),
        })
    });
    a.execute("delete from customers");
    assert_mentions(&site.sync_with_problems(&["refused|b|1"]), &["goes on listing"]);
    assert_eq!(a.count("customers"), 0);

    // An API that only archives a row still answers its GET.
    b.execute("insert into customers (id, name) values (2, 'Archived')");
    *listed.lock().unwrap() = customers(&b)[1..].to_vec();
    b.execute("delete from customers where id = 1");
    site.sync();
    a.execute("delete from customers");
    let hub = site.spawn("sync");
    wait_until("it is deleted", || api.had("DELETE").iter().any(|request| request.path == "/customers/2"));
    listed.lock().unwrap().clear();
    hub.finish().exits(0);
    assert_eq!((a.count("customers"), site.problems().len()), (0, 0));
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

#[test]
fn a_listing_that_is_incomplete_or_endless_stops_its_map_alone() {
    type Wrap = fn(Value, usize) -> Response;
    let cursor = "customer.page = { param = 'c', next = 'cursor' }";
    let cases: [(&str, Wrap, &str); 6] = [
        ("", |rows, _| Response::new(200, json!({ "rows": rows, "has_more": true })), "`has_more` is true"),
        (
            "",
            |rows, _| Response::new(200, json!({ "rows": rows })).with("X-Total-Count", 9),
            "is 9, but 1 rows",
        ),
        (cursor, |rows, n| Response::new(200, json!({ "rows": rows, "cursor": n })), "does not end"),
        ("", |_, _| Response::new(404, json!({})), "404"),
        ("", |_, _| Response::new(403, json!({})), "403"),
        ("", |_, _| Response::new(200, json!("<html>")), "no JSON list"),
    ];
    for (keys, wrap, words) in cases {
        let (site, [a, b], api) = pair(1, &format!("customer.items = 'rows'\n{keys}"));
        b.execute("insert into customers (name, email) values ('Birch', 'birch@x.no')");
        a.execute("update customers set email = 'birch@x.no'; insert into orders (order_no) values ('o1')");
        let listings = Arc::new(AtomicUsize::new(0));
        let count = listings.clone();
        api.behave(move |request, proper| {
            Some(if is_listing(request) {
                wrap(proper().body, count.fetch_add(1, Ordering::Relaxed))
            } else {
                proper()
            })
        });
        site.morhub("sync").exits(3);
        assert_mentions(&site.morhub("problems").stdout, &["/customers is not synced", words]);
        assert_eq!((b.count("customers"), b.count("orders")), (1, 1));
        assert!(listings.load(Ordering::Relaxed) < 200, "{listings:?}");

        api.behave(|request, proper| {
            let response = proper();
            Some(if is_listing(request) {
                Response::new(200, json!({ "rows": response.body, "total": 1 }))
            } else {
                response
            })
        });
        site.sync();
        assert_eq!((a.count("customers"), b.count("customers")), (1, 1));
    }
}

#[test]
fn a_row_that_is_forbidden_is_its_own_problem() {
    for method in ["GET", "PATCH"] {
        let (site, [a, b], api) = pair(2, "");
        site.sync();
        api.behave(move |request, proper| {
            let is_forbidden = request.method == method && request.path == "/customers/1";
            Some(if is_forbidden { Response::new(403, json!({})) } else { proper() })
        });
        a.execute("update customers set city = 'Bergen'");
        assert_mentions(&site.sync_with_problems(&["refused|b|1"]), &["403"]);
        assert_eq!(b.rows(CUSTOMERS), ["C1|null|Oslo", "C2|null|Bergen"]);
    }
}

#[test]
fn a_row_that_is_hidden_is_not_gone() {
    let (site, [a, b], api) = pair(2, "");
    site.sync();
    b.execute("update customers set city = 'Bergen'");
    let visible = customers(&b)[1..].to_vec();
    api.behave(move |request, proper| {
        Some(match &*request.path {
            "/customers/1" => Response::new(403, json!({})),
            LISTING => from_replica(&visible, request),
            _ => proper(),
        })
    });
    assert_mentions(&site.sync_with_problems(&["unreadable|b|1"]), &["403"]);
    assert_eq!(a.rows(CUSTOMERS), ["C1|null|Oslo", "C2|null|Bergen"]);
    api.behave_well();
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["C1|null|Bergen", "C2|null|Bergen"]);
}

#[test]
fn more_refused_rows_than_one_transaction_has_time_for_hold_up_no_other() {
    let (site, [a, b], api) = pair(1, "");
    a.execute(&format!("insert into customers (name) select 'Bad' || n from {}", numbers(30)));
    a.execute("insert into customers (name) values ('Last')");
    site.reconfigure("read_lag = '1s'", "read_lag = '1s'\nrate = '20/s'");
    api.behave(|request, proper| {
        let is_good =
            request.method != "POST" || ["C1", "Last"].iter().any(|name| request.body.contains(name));
        Some(if is_good { proper() } else { Response::new(403, json!({})) })
    });
    site.morhub("sync").exits(3);
    assert_eq!((b.count("customers"), site.problems().len()), (2, 30));
}

#[test]
fn a_failed_delete_is_not_believed_after_a_stray_404() {
    for strays in [1, 2] {
        let (site, [a, b], api) = pair(1, "");
        site.sync();
        let mut strays_left = None;
        api.behave(move |request, proper| match strays_left {
            None if request.method == "DELETE" => {
                strays_left = Some(strays);
                Some(Response::new(503, json!({})))
            }
            Some(left) if left > 0 && request.path == "/customers/1" => {
                strays_left = Some(left - 1);
                Some(Response::new(404, json!({})))
            }
            _ => Some(proper()),
        });
        a.execute("delete from customers");
        site.sync();
        site.sync();
        assert_both([&a, &b], CUSTOMERS, &[]);
    }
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
fn a_quantity_that_changes_again_after_a_write_without_a_reply_is_to_be_counted_again() {
    for has_landed in [true, false] {
        let (site, [a, b], api) = stocked(100);
        let mut till = Some(b.connect());
        api.behave(move |request, proper| {
            let Some(till) = till.take_if(|_| request.method == "PATCH") else { return Some(proper()) };
            if has_landed {
                proper();
            }
            sell(&till, 5);
            Some(Response::new(504, json!({})))
        });
        sell(&a, 30);
        assert_mentions(&site.sync_with_problems(&["altered|b|1"]), &["70", "count again"]);
        assert_both([&a, &b], STOCK, &["65"]);
        site.morhub("problems discard --all").exits(0);
        sell(&b, 1);
        site.sync();
        assert_both([&a, &b], STOCK, &["64"]);
    }
}

#[test]
fn an_update_that_lands_after_a_newer_one_is_a_problem_and_no_edit() {
    let (site, [a, b], api) = pair(1, "");
    site.sync();
    let mut is_first = true;
    api.behave(move |request, proper| {
        let is_swallowed = request.method == "PATCH" && std::mem::take(&mut is_first);
        Some(if is_swallowed { Response::new(504, json!({})) } else { proper() })
    });
    for city in ["Lund", "Riga"] {
        a.execute(&format!("update customers set city = '{city}'"));
        site.sync();
    }
    b.execute("update customers set city = 'Lund'");
    assert_mentions(&site.sync_with_problems(&["altered|b|1"]), &["Lund", "no reply"]);
    assert_eq!(a.rows(CUSTOMERS), ["C1|null|Riga"]);
    site.morhub("problems retry --all").exits(0);
    assert_both([&a, &b], CUSTOMERS, &["C1|null|Riga"]);

    // One write lands only once.
    b.execute("update customers set city = 'Lund'");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["C1|null|Lund"]);
}

#[test]
fn the_log_says_when_a_quantity_is_written_without_an_etag() {
    let (site, [a, _], api) = stocked(100);
    api.behave(|_, proper| Some(Response { headers: Vec::new(), ..proper() }));
    sell(&a, 1);
    assert_mentions(&sync_log(&site), &["no strong ETag", "`stock`", "is not counted"]);
}

/// Leaves out of each row the keys for which `omits` holds.
fn omit(api: &Server, omits: fn(&Request, &str, &Value) -> bool) {
    api.behave(move |request, proper| {
        let mut response = proper();
        let rows = match &mut response.body {
            Value::Array(rows) => &mut rows[..],
            row => std::slice::from_mut(row),
        };
        for row in rows.iter_mut().filter_map(Value::as_object_mut) {
            row.retain(|key, value| !omits(request, key, value));
        }
        Some(response)
    });
}

#[test]
fn a_key_that_an_api_leaves_out_once_it_is_null_is_cleared_everywhere() {
    let (site, [a, b], api) = pair(2, "");
    omit(&api, |_, _, value| value.is_null());
    b.execute("insert into customers (id, name, phone) values (9, 'Own', '9')");
    site.sync();
    b.execute("update customers set phone = null; update customers set city = null where name = 'C1'");
    site.morhub("verify").exits(3);
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["C1|null|null", "C2|null|Oslo", "Own|null|null"]);

    for city in ["'Lund'", "null"] {
        a.execute(&format!("update customers set city = {city} where id = 1"));
        site.sync();
        assert_eq!(a.rows(CUSTOMERS), b.rows(CUSTOMERS));
    }
    site.morhub("verify").exits(0);
}

#[test]
fn a_key_that_one_kind_of_reply_never_has_is_not_cleared() {
    let omissions: [fn(&Request, &str, &Value) -> bool; 2] = [
        |request, key, _| key == "city" && is_listing(request),
        |request, key, _| key == "city" && !is_listing(request),
    ];
    for omits in omissions {
        let (site, [a, b], api) = pair(1, "");
        a.execute("delete from customers");
        omit(&api, omits);
        b.execute("insert into customers (name, city) values ('Own', 'Oslo')");
        site.sync();
        for phone in ["1", "2"] {
            a.execute(&format!("update customers set phone = '{phone}'"));
            site.sync();
        }
        assert_both([&a, &b], CUSTOMERS, &["Own|2|Oslo"]);
        let reads = || api.had("GET").iter().filter(|request| request.path == "/customers/1").count();
        let before = reads();
        site.sync();
        assert_eq!(reads(), before);
    }
}

/// The GET of a row that is gone answers 200, with this and its key.
fn leave_stubs(api: &Server, stub: Value) {
    api.behave(move |request, proper| {
        let mut response = proper();
        if request.method == "GET" && response.status == 404 {
            response = Response::new(200, stub.clone());
            response.body["id"] = request.path.rsplit('/').next()?.parse::<i64>().ok()?.into();
        }
        Some(response)
    });
}

#[test]
fn an_unlisted_row_that_says_it_is_deleted_is_gone() {
    for stub in [json!({ "deleted": true }), json!({ "name": "Deleted user", "deletedAt": "2026-01-01" })] {
        let (site, [a, b], api) = pair(3, "");
        site.reconfigure("read_lag = '1s'", "read_lag = '0s'");
        site.sync();
        leave_stubs(&api, stub);
        b.execute("delete from customers where id = 1");
        site.morhub("verify").exits(3);
        site.sync();
        a.execute("delete from customers where id = 2");
        site.sync();
        assert_both([&a, &b], CUSTOMERS, &["C3|null|Oslo"]);
    }
}

#[test]
fn an_unlisted_row_of_which_only_the_key_is_left_is_a_problem() {
    let (site, [a, b], api) = pair(2, "");
    site.sync();
    leave_stubs(&api, json!({ "state": "purged" }));
    b.execute("delete from customers where id = 1");
    assert_mentions(&site.sync_with_problems(&["unreadable|b|1"]), &["no longer listed"]);
    assert_eq!(a.rows(CUSTOMERS), ["C1|null|Oslo", "C2|null|Oslo"]);
}

#[test]
fn an_erased_row_that_the_api_has_only_archived_is_a_problem_until_it_is_gone() {
    for is_deleted_before in [false, true] {
        let (site, [a, b], api) = pair(2, "");
        site.sync();
        let record = site.json("get customer a:1")[0]["id"].as_str().unwrap().to_owned();
        let mut listed = customers(&b);
        api.behave(move |request, proper| {
            if request.method == "DELETE" {
                listed.remove(0);
                return Some(Response::new(200, json!({})));
            }
            Some(if is_listing(request) { from_replica(&listed, request) } else { proper() })
        });
        if is_deleted_before {
            a.execute("delete from customers where id = 1");
            site.sync();
        }
        site.morhub(&format!("erase customer {record} --yes")).exits(3).prints(&["still in b"]);
        assert_mentions(&site.sync_with_problems(&["erase|b|1"]), &["GET", "delete it there"]);
        assert_eq!(a.count("customers"), 1);
        b.execute("delete from customers where id = 1");
        site.sync();
    }
}

/// The one customer is erased after the API has accepted its create, and before it has made the row.
fn erased_in_doubt(email: &str) -> (Site, [App; 2]) {
    let (site, [a, b], api) = pair(1, "");
    a.execute(&format!("update customers set name = 'Secret', email = {email}"));
    api.behave(|request, proper| {
        Some(if request.method == "POST" { Response::new(202, json!({})) } else { proper() })
    });
    site.sync_with_problems(&["unconfirmed|b|null"]);
    site.morhub("erase customer a:1 --yes").exits(0);
    api.behave_well();
    let state = std::fs::read(site.path(".morhub/system-b.db")).unwrap();
    assert!(!String::from_utf8_lossy(&state).to_lowercase().contains("secret"));
    (site, [a, b])
}

#[test]
fn a_row_whose_create_lands_after_its_erasure_is_deleted() {
    for email in ["null", "'secret@x.no'"] {
        let (site, [a, b]) = erased_in_doubt(email);
        b.execute(&format!(
            "insert into customers (name, city, email) values ('Other', 'Oslo', null), ('Secret', 'Oslo', {email})"
        ));
        site.sync();
        assert_both([&a, &b], CUSTOMERS, &["Other|null|Oslo"]);
    }
}

#[test]
fn a_row_that_may_be_from_an_erased_create_is_asked_about() {
    let (site, [a, b]) = erased_in_doubt("'secret@x.no'");
    b.execute("insert into customers (name, city, email) values ('Secret', 'Lund', 'secret@x.no')");
    site.sync_with_problems(&["deleted|b|1"]);
    assert_eq!((a.count("customers"), b.count("customers")), (0, 1));
    site.morhub("problems approve --all").exits(0);
    assert_both([&a, &b], CUSTOMERS, &[]);
}

/// Its listing ends after 20 rows without a word.
fn cap(api: &Server) {
    api.behave(|request, proper| {
        let response = proper();
        Some(if is_listing(request) { Response { headers: Vec::new(), ..response } } else { response })
    });
}

fn add_customers(app: &App, count: usize) {
    app.execute(&format!("insert into customers (name) select 'B' || n from {}", numbers(count)));
}

#[test]
fn a_listing_that_is_cut_off_at_a_round_size_stops_its_map() {
    // Where the next key is not in use, only the second page shows more.
    for gap in [0, 21] {
        let (site, [a, b], api) = pair(1, "");
        a.execute("delete from customers");
        add_customers(&b, 26);
        b.execute(&format!("delete from customers where id = {gap}"));
        cap(&api);
        let check = site.morhub("check");
        assert_mentions(&format!("{}{}", check.stdout, check.stderr), &["just 20 rows", "`page = false`"]);
        assert_mentions(&site.sync_with_problems(&["table|b|null"]), &["just 20 rows", "lacks row 2"]);
        site.morhub("verify").fails(1, &["just 20 rows"]);
        site.extend("customer.page = { param = 'page' }");
        site.sync();
        assert_eq!(a.count("customers"), b.count("customers"));
    }
}

#[test]
fn a_whole_listing_of_a_round_size_raises_no_question() {
    let (site, [a, b], api) = pair(1, "");
    a.execute("delete from customers");
    add_customers(&b, 20);
    cap(&api);
    assert_mentions(&sync_log(&site), &["just 20 rows", "no other row was found"]);
    assert_eq!(a.count("customers"), 20);
    site.extend("customer.page = false");
    assert!(!sync_log(&site).contains("just 20 rows"));
}

#[test]
fn a_row_that_is_made_just_after_a_listing_of_a_round_size_is_no_sign_of_a_cut() {
    let (site, [a, b], api) = pair(1, "");
    a.execute("delete from customers");
    add_customers(&b, 10);
    let mut clerk = Some(b.connect());
    api.behave(move |request, proper| {
        if let Some(clerk) = clerk.take_if(|_| request.path == "/customers/11") {
            clerk.execute("insert into customers (name) values ('Newest')");
        }
        Some(proper())
    });
    site.sync();
    assert_eq!(a.count("customers"), 11);
}

#[test]
fn a_listing_that_grows_to_a_round_size_is_stopped_only_once_it_lacks_a_row() {
    let (site, [a, b], api) = pair(1, "");
    site.reconfigure("read_lag = '1s'", "read_lag = '0s'");
    cap(&api);
    site.sync();
    add_customers(&b, 19);
    assert_mentions(&sync_log(&site), &["just 20 rows"]);
    a.execute("insert into customers (name) values ('Beyond')");
    site.morhub("sync");
    assert_mentions(&site.sync_with_problems(&["table|b|null"]), &["just 20 rows"]);
}

#[test]
fn a_listing_that_shrinks_to_one_full_page_is_whole() {
    let (site, [a, b], api) = pair(21, "");
    site.sync();
    cap(&api);
    site.reconfigure("read_lag = '1s'", "read_lag = '0s'");
    b.execute("delete from customers where id = 21");
    site.sync();
    assert_eq!(a.count("customers"), 20);
}

#[test]
fn a_key_that_leaves_the_listing_is_cleared_or_a_problem_where_no_get_answers() {
    for (status, problems, city) in [(404, &[][..], "null"), (500, &["unreadable|b|1"], "Oslo")] {
        let (site, [a, b], api) = pair(1, "");
        site.sync();
        b.execute("update customers set city = null");
        api.behave(move |request, proper| {
            Some(match &*request.path {
                LISTING => from_replica(&[json!({ "id": 1, "name": "C1" })], request),
                "/customers/1" => Response::new(status, json!({})),
                _ => proper(),
            })
        });
        site.sync_with_problems(problems);
        assert_eq!(a.rows("select city from customers"), [city]);
    }
}

#[test]
fn a_quantity_that_a_late_write_sets_back_is_written_again() {
    let (site, [a, b], api) = stocked(100);
    let mut is_first = true;
    api.behave(move |request, proper| {
        let is_swallowed = request.method == "PATCH" && std::mem::take(&mut is_first);
        Some(if is_swallowed { Response::new(504, json!({})) } else { proper() })
    });
    for amount in [30, 5] {
        sell(&a, amount);
        site.sync();
    }
    b.execute("update items set stock = 70");
    assert_mentions(&site.sync_with_problems(&["altered|b|1"]), &["70", "count again"]);
    assert_both([&a, &b], STOCK, &["65"]);
}

#[test]
fn many_erased_rows_that_are_archived_hold_up_no_sync() {
    let (site, [a, b], api) = pair(8, "");
    site.sync();
    let mut listed = customers(&b);
    api.behave(move |request, proper| {
        if request.method == "DELETE" {
            listed.retain(|row| request.path != format!("{LISTING}/{}", row["id"]));
            return Some(Response::new(200, json!({})));
        }
        Some(if is_listing(request) { from_replica(&listed, request) } else { proper() })
    });
    for id in 1..=7 {
        site.morhub(&format!("erase customer a:{id} --yes")).exits(3);
    }
    site.reconfigure("read_lag = '1s'", "read_lag = '1s'\nrate = '4/s'");
    site.morhub("sync").exits(3);
    assert_eq!((a.count("customers"), site.problems().len()), (1, 7));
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

#[test]
fn a_deleted_row_that_the_api_marks_and_goes_on_listing_does_not_come_back() {
    let (site, [a, b], api) = pair(2, "");
    site.sync();
    let mut rows = customers(&b);
    api.behave(move |request, proper| {
        if !request.path.starts_with(LISTING) {
            return Some(proper());
        } else if request.method == "DELETE" {
            rows[0]["deleted_at"] = json!("2026-01-01T00:00:00Z");
            return Some(Response::new(200, json!({})));
        }
        Some(from_replica(&rows, request))
    });
    a.execute("delete from customers where id = 1");
    for _ in 0..2 {
        assert_mentions(&site.sync_with_problems(&["refused|b|1"]), &["goes on listing", "on_delete"]);
        assert_eq!(a.rows(CUSTOMERS), ["C2|null|Oslo"]);
    }
}
