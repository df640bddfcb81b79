//! Deletes and erasures that an API has not quite carried out.

use super::{LISTING, customers, from_replica, is_listing};
use crate::harness::rest::Response;
use crate::harness::shop::{CUSTOMERS, assert_both};
use crate::harness::{App, Site, assert_mentions, wait_until};
use crate::rest::pair;
use serde_json::json;
use std::sync::{Arc, Mutex};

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
