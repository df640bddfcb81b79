//! A system is synced only where it is known to be, and only while it is installed.

use crate::harness::people::{self, PEOPLE};
use crate::harness::{App, Engine, Site, assert_mentions, columns, on_every_engine};
use std::fs;

on_every_engine!(an_uninstalled_system_stays_out_until_it_is_installed);

fn has_morhub(app: &App) -> bool {
    app.schema().iter().any(|name| name.starts_with("morhub_"))
}

fn an_uninstalled_system_stays_out_until_it_is_installed(engine: Engine) {
    for running in [false, true] {
        let (site, [a, b]) = people::with_two(engine, ["", ""]);
        let _hub = running.then(|| site.run());
        site.morhub("uninstall a").exits(0);
        site.sync();
        site.morhub("resume a").fails(2, &["morhub install a"]);
        assert!(!has_morhub(&a) && has_morhub(&b));
        b.execute("update people set city = 'Bern' where name = 'Ann'");
        site.morhub("install a").exits(0);
        assert_eq!(a.rows(PEOPLE), ["Ann|Bern", "Bo|Rome"]);
        site.morhub("uninstall a").exits(0);
        site.morhub("uninstall b").exits(0);
        assert!(!has_morhub(&a) && !has_morhub(&b));
    }
}

/// The configuration points at a copy of `a`, in which everyone lives in Nowhere.
fn with_copy() -> (Site, [App; 3]) {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    fs::copy(site.path("a.db"), site.path("copy.db")).unwrap();
    let copy = App::open(Engine::Sqlite, site.folder(), "copy");
    copy.execute("update people set city = 'Nowhere'");
    site.reconfigure("a.db", "copy.db");
    (site, [a, b, copy])
}

#[test]
fn nothing_passes_to_or_from_a_copy() {
    let (site, [a, b, copy]) = with_copy();
    b.execute("update people set name = 'Anna' where name = 'Ann'");
    assert_mentions(&site.sync_with_problems(&["moved|a|null"]), &["sqlite://a.db", "sqlite://copy.db"]);
    site.morhub("problems discard --all").exits(3);
    assert_eq!(copy.rows(PEOPLE), ["Ann|Nowhere", "Bo|Nowhere"]);
    site.reconfigure("copy.db", "a.db");
    site.sync();
    assert_eq!([a.rows(PEOPLE), b.rows(PEOPLE)], [["Anna|Oslo", "Bo|Rome"]; 2]);
}

#[test]
fn an_approval_moves_a_system_to_the_address_that_was_shown() {
    let (site, [_a, b, _copy]) = with_copy();
    let hub = site.run();
    site.sync_with_problems(&["moved|a|null"]);
    assert_eq!(columns(&site.json("status"), &["up"]), ["false", "true"]);
    hub.terminate().exits(0);
    fs::copy(site.path("copy.db"), site.path("third.db")).unwrap();
    site.reconfigure("copy.db", "third.db");
    site.morhub("problems approve --all");
    assert_mentions(&site.sync_with_problems(&["moved|a|null"]), &["third.db"]);
    assert_eq!(b.rows(PEOPLE), ["Ann|Oslo", "Bo|Rome"]);
    site.morhub("problems approve --all").exits(0);
    assert_eq!(b.rows(PEOPLE), ["Ann|Nowhere", "Bo|Nowhere"]);
}

#[test]
fn a_renamed_type_is_refused_before_anything_is_written() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    a.execute("update people set city = 'Bern' where name = 'Ann'");
    site.reconfigure("person", "human");
    for command in ["check", "plan", "sync"] {
        site.morhub(command).fails(2, &["`person`", "cannot be renamed"]);
    }
    site.reconfigure("human", "person");
    site.sync();
    assert_eq!(b.rows(PEOPLE), ["Ann|Bern", "Bo|Rome"]);
}

#[test]
fn an_edit_that_waits_in_a_polled_column_outlasts_a_renamed_property() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", people::POLL]);
    b.execute("update people set city = 'Bern' where name = 'Ann'");
    site.reconfigure("city = \"string\"", "town = \"string\"");
    site.reconfigure("fields.city", "fields.town");
    site.sync();
    assert_eq!([a.rows(PEOPLE), b.rows(PEOPLE)], [["Ann|Bern", "Bo|Rome"]; 2]);
}
