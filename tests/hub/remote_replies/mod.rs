//! Replies of a REST API that must not be taken on trust. Here are reads that lag, and updates.

mod creates;
mod deletes;
mod listings;

use crate::harness::rest::{Request, Response, Server};
use crate::harness::shop::{CUSTOMERS, assert_both, numbers};
use crate::harness::{App, Engine, Site, assert_mentions, columns};
use crate::rest::{STOCK, pair, sell, stocked};
use serde_json::{Value, json};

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
