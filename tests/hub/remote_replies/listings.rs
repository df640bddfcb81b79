//! Listings that are not whole, and rows and keys that they leave out.

use super::{LISTING, customers, from_replica, is_listing, sync_log};
use crate::harness::rest::{Request, Response, Server};
use crate::harness::shop::{CUSTOMERS, assert_both, numbers};
use crate::harness::{App, assert_mentions};
use crate::rest::pair;
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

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
