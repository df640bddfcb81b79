//! An erasure outlasts a restore, and reaches the copies that morhub has made.

use crate::harness::people::{self, PEOPLE};
use crate::harness::shop::assert_both;
use crate::harness::{App, Engine, Site, assert_mentions, columns, on_every_engine, on_rest};
use morhub_schemas::Timestamp;
use serde_json::json;
use std::fs;

on_every_engine!(a_restore_keeps_an_erasure);
on_rest!(a_restore_keeps_an_erasure);

/// Ann has been erased since the backup was made.
fn erased_since_backup(engine: Engine) -> (Site, [App; 2]) {
    let (site, apps) = people::with_two(engine, ["", ""]);
    site.morhub("backup backup.db").exits(0);
    site.morhub("erase person a:1 --yes").exits(0);
    (site, apps)
}

/// The same, with the store in a file whatever the other tests use.
fn erased_from_file() -> (Site, [App; 2]) {
    let site = Site::empty();
    site.configure(&format!("[hub]\n{}\n", people::TYPES));
    let apps = ["a", "b"].map(|name| site.add(Engine::Sqlite, name, people::TABLE, &people::map("")));
    apps[0].execute(&format!("{}; {}", people::ANN, people::BO));
    site.sync();
    site.morhub("backup backup.db").exits(0);
    site.morhub("erase person a:1 --yes").exits(0);
    (site, apps)
}

#[track_caller]
fn assert_ann_is_gone(site: &Site) {
    assert_eq!(columns(&site.json("export person"), &["properties.name"]), ["Bo"]);
    assert_no_file_has(site, "ann@x.no");
}

#[track_caller]
fn assert_no_file_has(site: &Site, text: &str) {
    for file in fs::read_dir(site.path(".morhub")).into_iter().flatten() {
        let path = file.unwrap().path();
        assert!(!String::from_utf8_lossy(&fs::read(&path).unwrap()).contains(text), "{path:?}");
    }
}

fn a_restore_keeps_an_erasure(engine: Engine) {
    let since = Timestamp::now();
    let (site, [a, b]) = erased_since_backup(engine);
    site.morhub("restore backup.db").exits(0);
    assert_ann_is_gone(&site);
    site.morhub(&format!("undo --system master --since {since} --yes")).exits(0);
    assert_both([&a, &b], PEOPLE, &["Bo|Rome"]);
    assert_ann_is_gone(&site);
}

#[test]
fn an_erasure_leaves_no_native_id_in_the_store() {
    let site = Site::empty();
    site.configure(&format!("[hub]\n{}\n", people::TYPES));
    let table = "create table people (email text primary key, name text, city text, phone text)";
    let apps = ["a", "b"].map(|name| site.add(Engine::Sqlite, name, table, &people::map("")));
    apps[0].execute("insert into people (email, name) values ('ann@x.no', 'Ann'), ('bo@x.no', 'Bo')");
    site.sync();
    site.morhub("erase person a:ann@x.no --yes").exits(0);
    assert_ann_is_gone(&site);
}

#[test]
fn the_adapters_know_the_erasures_of_a_lost_store() {
    let (site, [a, b]) = erased_from_file();
    fs::remove_dir_all(site.path(".morhub")).unwrap();
    site.morhub("restore backup.db").exits(0);
    assert_ann_is_gone(&site);
    site.sync();
    assert_both([&a, &b], PEOPLE, &["Bo|Rome"]);
}

#[test]
fn a_store_that_is_copied_back_regains_its_erasures() {
    let (site, [a, b]) = erased_from_file();
    a.execute("insert into people (email, name) values ('ann@x.no', 'Back again')");
    site.sync();
    fs::copy(site.path("backup.db"), site.path(".morhub/master.db")).unwrap();
    site.sync();
    assert_both([&a, &b], PEOPLE, &["Back again|null", "Bo|Rome"]);
    assert_eq!(site.json("get person a:1")[0]["erased"], true);
    assert!(!String::from_utf8_lossy(&fs::read(site.path(".morhub/master.db")).unwrap()).contains("Oslo"));
}

#[test]
fn someone_who_came_and_was_erased_since_the_backup_is_still_known() {
    let (site, _apps) = people::empty(Engine::Sqlite, ["", ""]);
    site.extend("[systems.web]");
    site.sync();
    site.morhub("backup backup.db").exits(0);
    let message =
        [json!({ "system": "web", "type": "person", "native_id": "7", "changes": { "email": "ann@x.no" } })];
    site.submit(&message);
    site.morhub("erase person web:7 --yes").exits(0);
    site.morhub("restore backup.db").exits(0);
    assert_eq!(site.submit(&message)[0]["reason"], "the record has been erased");
}

#[test]
fn an_erasure_reaches_replaced_stores_and_saved_rows() {
    let (site, [a, _b]) = people::with_two(Engine::Sqlite, ["", ""]);
    site.morhub("backup backup.db").exits(0);
    site.morhub("restore backup.db").exits(0).prints(&["replaced-"]);
    a.execute("insert into people (email, name) values ('cy@x.no', 'Cy')");
    site.sync();
    a.execute("delete from people where name <> 'Bo'");
    site.morhub("uninstall b").exits(0).prints(&["saved-b.jsonl"]);
    site.morhub("erase person a:1 --yes").exits(0);
    assert_ann_is_gone(&site);
    assert!(fs::read_to_string(site.path(".morhub/saved-b.jsonl")).unwrap().contains("cy@x.no"));
}

#[test]
fn a_restore_erases_nobody_who_was_split_off_before_the_erasure() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    site.morhub("merge person a:1 a:2").exits(0);
    site.morhub("backup backup.db").exits(0);
    site.morhub("unmerge person a:2").exits(0);
    site.morhub("erase person a:1 --yes").exits(0);
    site.morhub("restore backup.db").exits(0);
    site.sync();
    assert_both([&a, &b], PEOPLE, &["Bo|Rome"]);
    assert_ann_is_gone(&site);
}

#[test]
fn someone_who_was_wrongly_matched_is_erased_from_the_other_record_for_good() {
    let (site, [a, b]) = crate::restores::mismatched();
    for city in ["Hammerfest", "Kirkenes"] {
        b.execute(&format!("update people set city = '{city}'"));
        site.sync();
    }
    site.morhub("backup backup.db").exits(0);
    site.morhub("restore backup.db").exits(0);
    site.morhub("unmerge person b:1").exits(0);
    let assert_bob_is_gone = || {
        assert_both([&a, &b], PEOPLE, &["Ann|Oslo"]);
        for file in fs::read_dir(site.path(".morhub")).unwrap() {
            let path = file.unwrap().path();
            let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
            assert!(!text.contains("Hammerfest") && !text.contains("Kirkenes"), "{path:?}");
        }
    };
    site.morhub("erase person b:1 --yes").exits(0);
    assert_bob_is_gone();
    site.morhub("restore backup.db").exits(0);
    site.sync();
    assert_bob_is_gone();
}

#[test]
fn an_erasure_names_the_rows_that_it_leaves() {
    let (site, [_a, b]) = people::with_two(Engine::Sqlite, ["", "where = 'active = 1'"]);
    b.execute("update people set active = 0 where name = 'Ann'");
    site.sync();
    site.morhub("erase person a:1 --yes").exits(0).prints(&["row in b has left `where`", "free pages"]);
    site.morhub("uninstall b").exits(0);
    site.morhub("erase person a:2 --yes").exits(0).prints(&["b is uninstalled"]);
}

#[test]
fn an_erasure_names_saved_rows_from_before_starting_over() {
    let (site, _apps) = people::with_two(Engine::Sqlite, ["", ""]);
    let saved = json!({ "record": "00000000-0000-7000-8000-000000000001", "row": { "name": "Ann" } });
    fs::create_dir_all(site.path(".morhub")).unwrap();
    fs::write(site.path(".morhub/saved-b.jsonl"), format!("{saved}\n")).unwrap();
    site.morhub("erase person a:1 --yes").exits(0).prints(&["saved-b.jsonl", "may still hold it"]);
}

#[test]
fn an_erasure_names_a_paused_system_and_a_program() {
    let (site, _apps) = people::with_two(Engine::Sqlite, ["", ""]);
    site.extend("[systems.web]");
    site.submit(&[
        json!({ "system": "web", "type": "person", "native_id": "7", "changes": { "email": "ann@x.no" } }),
    ]);
    site.morhub("pause b").exits(0);
    let named = site.json("erase person a:1 --yes")[0]["not_reached"].to_string();
    assert_mentions(&named, &["web has had it", "b stands still", "is still in b"]);
}

#[test]
fn the_equal_of_an_erased_record_is_purged_as_soon_as_it_is_linked() {
    for running in [false, true] {
        let (site, [a, b]) = people::empty(Engine::Sqlite, ["", ""]);
        for app in [&a, &b] {
            app.execute("insert into people (name, city) values ('Ann', 'Hammerfest'), ('Bo', 'Rome')");
        }
        site.morhub("sync").exits(3);
        let _hub = running.then(|| site.run());
        site.morhub("erase person a:1 --yes").exits(3).prints(&["`doubles` problem"]);
        site.morhub("problems discard --all").exits(0);
        assert_both([&a, &b], PEOPLE, &["Bo|Rome"]);
        assert_no_file_has(&site, "Hammerfest");
    }
}

#[test]
fn an_erasure_reaches_every_record_that_the_person_was_merged_with() {
    let simple = ["merge person a:2 a:1", "unmerge person a:1"].as_slice();
    let nested = ["merge person a:2 a:1", "merge person a:3 a:2", "unmerge person a:2", "unmerge person a:1"];
    let reversed = ["merge person a:1 a:2", "unmerge person a:2"];
    for commands in [simple, &nested, &reversed] {
        let (site, [a, _b]) = people::empty(Engine::Sqlite, ["", ""]);
        a.execute(&format!("{}; {}; {}", people::ANN, people::BO, people::crowd(3..=3)));
        site.sync();
        for command in commands {
            site.morhub(command).exits(0);
        }
        site.morhub("erase person a:1 --yes").exits(0);
        for (row, own) in [("a:2", "bo@x.no"), ("a:3", "3@x.no")] {
            let history = site.morhub(&format!("history person {row}")).exits(0).stdout;
            assert!(history.contains(own) && !history.contains("ann@x.no"), "{history}");
        }
        assert_no_file_has(&site, "ann@x.no");
        site.morhub("verify").exits(0);
    }
}
