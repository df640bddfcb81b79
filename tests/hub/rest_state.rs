//! The file of a REST system's adapter is lost, or comes back from a backup that the API does not.

use crate::harness::shop::{CUSTOMERS, assert_both};
use crate::harness::{App, Site, assert_mentions};
use crate::rest::{STOCK, pair, sell, stocked};
use std::fs;

const STATE: &str = ".morhub/system-b.db";

#[derive(Clone, Copy, Debug)]
enum Way {
    /// The file is replaced, and the store stays.
    Alone,
    /// It is replaced together with the store, on an empty disk.
    WithStore,
    /// It is written over where it is, and the store is restored.
    InPlace,
}

const WAYS: [Way; 3] = [Way::Alone, Way::WithStore, Way::InPlace];

fn back_up(site: &Site) {
    let state = rusqlite::Connection::open(site.path(STATE)).unwrap();
    state.execute("vacuum into ?", [site.path("state.bak").to_str()]).unwrap();
    site.morhub("backup store.bak").exits(0);
}

fn lose_state(site: &Site) {
    for ending in ["db", "db-wal", "db-shm", "intents", "intents-wal", "intents-shm"] {
        fs::remove_file(site.path(STATE).with_extension(ending)).ok();
    }
}

fn put_back(site: &Site, way: Way) {
    if !matches!(way, Way::InPlace) {
        lose_state(site);
    }
    fs::copy(site.path("state.bak"), site.path(STATE)).unwrap();
    if !matches!(way, Way::Alone) {
        site.morhub("restore store.bak").exits(0);
    }
}

/// Lets the other system be the first to tell a restored master what it has.
fn sync_without(site: &Site, system: &str) {
    site.morhub(&format!("pause {system}"));
    site.morhub("sync");
    site.morhub(&format!("resume {system}"));
}

#[test]
fn a_quantity_that_morhub_wrote_since_the_backup_counts_once() {
    for way in WAYS {
        let (site, [a, b], _api) = stocked(100);
        back_up(&site);
        sell(&a, 30);
        site.sync();
        sell(&b, 5);
        site.sync();
        put_back(&site, way);
        if matches!(way, Way::Alone) {
            site.sync();
        } else {
            // Only the lost file knew of the sale in `b`.
            assert_mentions(&site.sync_with_problems(&["rollback|b|1"]), &["65", "70"]);
            site.morhub("problems approve --all").exits(0);
        }
        assert_both([&a, &b], STOCK, &["65"]);
        sell(&b, 1);
        site.sync();
        assert_both([&a, &b], STOCK, &["64"]);
    }
}

#[test]
fn a_quantity_needs_no_answer_once_the_other_systems_account_for_it() {
    let (site, [a, b], api) = stocked(100);
    back_up(&site);
    sell(&a, 30);
    site.sync();
    put_back(&site, Way::WithStore);
    sync_without(&site, "a");
    site.sync();
    assert_both([&a, &b], STOCK, &["70"]);
    assert_eq!(api.had("PATCH").len(), 1);
}

#[test]
fn a_quantity_that_nothing_accounts_for_can_be_given_the_total() {
    let (site, [a, b], _api) = stocked(100);
    back_up(&site);
    sell(&a, 30);
    site.sync();
    sell(&a, 10);
    put_back(&site, Way::Alone);
    site.sync_with_problems(&["rollback|b|1"]);
    assert_eq!([a.rows(STOCK), b.rows(STOCK)], [["60"], ["70"]]);
    site.morhub("problems discard --all").exits(0);
    assert_both([&a, &b], STOCK, &["60"]);
}

#[test]
fn a_quantity_that_is_only_read_does_not_count_twice() {
    let (site, [a, b], _api) = stocked(100);
    site.extend("item.mode = 'publish'");
    site.sync();
    back_up(&site);
    sell(&b, 5);
    site.sync();
    put_back(&site, Way::Alone);
    assert_mentions(&site.sync_with_problems(&["altered|b|1"]), &["from 100 to 95", "count"]);
    assert_both([&a, &b], STOCK, &["95"]);
}

#[test]
fn a_value_that_morhub_wrote_since_the_backup_beats_no_newer_edit() {
    for (way, answer, city) in [
        (Way::Alone, "discard", "Riga"),
        (Way::WithStore, "discard", "Riga"),
        (Way::InPlace, "approve", "Lund"),
    ] {
        let (site, [a, b], _api) = pair(3, "");
        site.sync();
        back_up(&site);
        a.execute("update customers set city = 'Lund' where id < 3");
        site.sync();
        a.execute("update customers set city = 'Riga' where id = 1");
        b.execute("update customers set phone = '1' where id = 3");
        put_back(&site, way);
        if matches!(way, Way::InPlace) {
            sync_without(&site, "a");
        }
        assert_mentions(&site.sync_with_problems(&["rollback|b|1"]), &["Lund", "Riga"]);
        assert_eq!(a.rows(CUSTOMERS), ["C1|null|Riga", "C2|null|Lund", "C3|1|Oslo"], "{way:?}");
        site.morhub(&format!("problems {answer} --all")).exits(0);
        assert_both([&a, &b], CUSTOMERS, &[&format!("C1|null|{city}"), "C2|null|Lund", "C3|1|Oslo"]);
        a.execute("update customers set phone = '2'");
        site.sync();
    }
}

fn created_since_backup(email: &str) -> (Site, [App; 2]) {
    let (site, [a, b], _api) = pair(1, "");
    site.sync();
    back_up(&site);
    a.execute(&format!(
        "insert into customers (name, city, phone, email) values ('New', 'Lund', '1', {email})"
    ));
    site.sync();
    (site, [a, b])
}

#[test]
fn a_row_that_morhub_created_since_the_backup_is_not_doubled() {
    for way in WAYS {
        let (site, [a, b]) = created_since_backup("null");
        put_back(&site, way);
        sync_without(&site, "b");
        if !matches!(way, Way::Alone) {
            site.sync_with_problems(&["doubles|b|null"]);
            site.morhub("problems discard --all").exits(0);
        }
        site.sync();
        assert_both([&a, &b], CUSTOMERS, &["C1|null|Oslo", "New|1|Lund"]);
    }
}

#[test]
fn a_row_that_is_read_before_its_record_is_back_is_asked_about() {
    let (site, [a, b]) = created_since_backup("null");
    put_back(&site, Way::WithStore);
    sync_without(&site, "a");
    assert_mentions(&site.sync_with_problems(&["unconfirmed|b|null"]), &["row 2", "merge"]);
    site.morhub("merge customer a:2 b:2").exits(0);
    a.execute("delete from customers where id = 3");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["C1|null|Oslo", "New|1|Lund"]);
}

#[test]
fn a_row_that_morhub_created_since_the_backup_beats_no_newer_edit() {
    for way in WAYS {
        let (site, [a, b]) = created_since_backup("'new@x.no'");
        a.execute("update customers set city = 'Riga' where id = 2");
        put_back(&site, way);
        site.sync_with_problems(&["rollback|b|2"]);
        site.morhub("problems discard --all").exits(0);
        assert_both([&a, &b], CUSTOMERS, &["C1|null|Oslo", "New|1|Riga"]);
    }
}

#[test]
fn a_file_that_was_only_moved_passes_the_applications_edits_on() {
    let (site, [a, b], _api) = pair(3, "");
    site.sync();
    back_up(&site);
    lose_state(&site);
    fs::copy(site.path("state.bak"), site.path(STATE)).unwrap();
    b.execute("update customers set city = 'Lund' where id = 1; delete from customers where id = 2");
    b.execute("insert into customers (name) values ('New')");
    a.execute("update customers set city = 'Riga' where id = 3");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["C1|null|Lund", "C3|null|Riga", "New|null|null"]);
}

#[test]
fn a_lost_file_is_named() {
    let (site, _apps, _api) = pair(1, "");
    site.sync();
    lose_state(&site);
    let said = site.morhub("sync").fails(1, &["system-b.db", "backup"]).stderr;
    assert!(!said.contains("`url`"), "{said}");
}

#[test]
fn a_value_that_morhub_wrote_since_the_backup_does_not_gain_the_apis_priority() {
    let (site, [a, b], _api) = pair(2, "");
    site.reconfigure(
        "city = \"string\"",
        "city = { type = 'string', rule = 'priority', order = ['b', 'a'] }",
    );
    site.sync();
    back_up(&site);
    a.execute("update customers set city = 'Lund'");
    site.sync();
    b.execute("update customers set city = 'Moss' where id = 2");
    put_back(&site, Way::Alone);
    site.sync_with_problems(&["rollback|b|2"]);
    site.morhub("problems approve --all").exits(0);
    a.execute("update customers set city = 'Riga'");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["C1|null|Riga", "C2|null|Moss"]);
}

#[test]
fn a_resync_warns_that_the_file_may_have_gone_back_unseen() {
    let (site, [a, _], _api) = pair(1, "");
    site.sync();
    back_up(&site);
    a.execute("update customers set city = 'Lund'");
    site.sync();
    site.morhub("restore store.bak").exits(0);
    assert_mentions(&site.morhub("sync").exits(0).stderr, &["system b", "snapshot"]);
}
