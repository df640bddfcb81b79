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

/// A copy of the site's configuration and store, and of the given files.
fn copied(site: &Site, files: &[&str]) -> Site {
    let copy = Site::empty();
    fs::create_dir(copy.path(".morhub")).unwrap();
    for file in fs::read_dir(site.path(".morhub")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path(".morhub").join(file.file_name())).unwrap();
    }
    for file in files {
        fs::copy(site.path(file), copy.path(file)).unwrap();
    }
    copy.configure(&site.config());
    copy
}

#[test]
fn a_copy_of_the_hub_s_folder_keeps_away_from_the_systems_outside_it() {
    let site = Site::empty();
    site.configure(&format!("{}\n", people::TYPES));
    let [a, _b] = ["a", "b"].map(|name| site.add(Engine::Sqlite, name, people::TABLE, &people::map("")));
    a.execute(&format!("{}; {}", people::ANN, people::BO));
    site.sync();
    copied(&site, &["a.db", "b.db"]).sync();

    let elsewhere = Site::empty();
    let c = App::open(Engine::Sqlite, elsewhere.folder(), "c");
    c.execute(people::TABLE);
    let (url, map) = (elsewhere.path("c.db"), people::map(""));
    site.extend(&format!("[systems.c]\nurl = 'sqlite://{}'\n[systems.c.map]\n{map}", url.display()));
    site.sync();
    let copy = copied(&site, &["a.db", "b.db"]);
    App::open(Engine::Sqlite, copy.folder(), "a").execute("update people set city = 'Nowhere'");
    copy.morhub("sync").fails(1, &["is a copy of", "system c", "master.db.home"]);
    assert_eq!(c.rows(PEOPLE), ["Ann|Oslo", "Bo|Rome"]);

    fs::remove_dir_all(site.path(".morhub")).unwrap();
    copy.sync();
    assert_eq!(c.rows(PEOPLE), ["Ann|Nowhere", "Bo|Nowhere"]);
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

/// A hub whose folder holds none of its systems, and the site that does.
fn with_systems_outside() -> (Site, Site, [App; 2]) {
    let (site, outside) = (Site::empty(), Site::empty());
    site.configure(&format!("{}\n", people::TYPES));
    let apps = ["a", "b"].map(|name| {
        let app = App::open(Engine::Sqlite, outside.folder(), name);
        app.execute(people::TABLE);
        let (file, map) = (outside.path(&format!("{name}.db")), people::map(""));
        site.extend(&format!(
            "[systems.{name}]\nurl = 'sqlite://{}'\n[systems.{name}.map]\n{map}",
            file.display()
        ));
        app
    });
    apps[0].execute(&format!("{}; {}", people::ANN, people::BO));
    site.sync();
    (site, outside, apps)
}

/// A copy that cannot see its original, as on another host.
fn copied_out_of_sight(site: &Site) -> Site {
    let copy = copied(site, &[]);
    fs::remove_file(copy.path(".morhub/master.db.home")).unwrap();
    copy
}

const TAKEN: [&str; 2] = ["moved|a|null", "moved|b|null"];

#[test]
fn a_copy_of_the_store_is_held_once_the_original_has_gone_on() {
    let (site, _outside, [a, b]) = with_systems_outside();
    let copy = copied_out_of_sight(&site);
    a.execute("update people set city = 'Bern' where name = 'Ann'");
    site.sync();
    let before = [a.dump(), b.dump()];
    assert_mentions(&copy.sync_with_problems(&TAKEN), &["another copy"]);
    copy.morhub("merge person a:1 a:2").exits(3);
    assert_eq!([a.dump(), b.dump()], before);
    site.sync();
}

#[test]
fn of_two_stores_that_take_turns_one_is_held_until_it_is_chosen() {
    let (site, _outside, [a, b]) = with_systems_outside();
    let copy = copied_out_of_sight(&site);
    a.execute("update people set city = 'Bern' where name = 'Ann'");
    assert_mentions(&copy.morhub("sync").exits(0).stderr, &["If this is a copy"]);
    b.execute("update people set city = 'Riga' where name = 'Bo'");
    let _hub = site.run();
    site.sync_with_problems(&TAKEN);
    site.morhub("problems discard --all").exits(3);
    site.morhub("problems approve --all").exits(0);
    assert_eq!([a.rows(PEOPLE), b.rows(PEOPLE)], [["Ann|Bern", "Bo|Riga"]; 2]);
    a.execute("update people set phone = '7'");
    site.sync();
    copy.sync_with_problems(&TAKEN);
    site.sync();
}

#[test]
fn a_copy_of_the_hub_uninstalls_nothing_from_the_original_s_systems() {
    let (site, _outside, [a, _b]) = with_systems_outside();
    let (in_sight, out_of_sight) = (copied(&site, &[]), copied_out_of_sight(&site));
    a.execute("update people set city = 'Bern' where name = 'Ann'");
    site.sync();
    in_sight.morhub("uninstall b --force").fails(1, &["is a copy of"]);
    out_of_sight.morhub("uninstall b --force").fails(2, &["another copy"]);
    site.sync();
}

#[test]
fn a_backup_is_restored_in_another_place_once_the_original_is_out_of_the_way() {
    let (site, _outside, [a, b]) = with_systems_outside();
    site.morhub("backup backup.db").exits(0);
    a.execute("update people set city = 'Bern' where name = 'Ann'");
    site.sync();
    let elsewhere = Site::empty();
    elsewhere.configure(&site.config());
    let restore = format!("restore {}", site.path("backup.db").display());
    elsewhere.morhub(&restore).fails(2, &["is still in use", "system a"]);
    assert!(!elsewhere.path(".morhub/master.db").exists());
    fs::rename(site.path("morhub.toml"), site.path("retired.toml")).unwrap();
    elsewhere.morhub(&restore).exits(0);
    fs::rename(site.path("retired.toml"), site.path("morhub.toml")).unwrap();
    elsewhere.sync();
    a.execute("update people set city = 'Riga' where name = 'Bo'");
    elsewhere.sync();
    assert_eq!(b.rows(PEOPLE), ["Ann|Bern", "Bo|Riga"]);
    site.sync_with_problems(&TAKEN);
}

#[test]
fn a_hub_that_was_stopped_for_its_backup_is_moved_without_a_question() {
    let (site, _outside, [a, b]) = with_systems_outside();
    let elsewhere = Site::empty();
    elsewhere.configure(&site.config());
    let restore = format!("restore {}", site.path("backup.db").display());
    let hub = site.run();
    site.morhub("backup backup.db").exits(0);
    elsewhere.morhub(&restore).fails(2, &["is still in use"]);
    drop(hub);
    elsewhere.morhub(&restore).exits(0);
    a.execute("update people set city = 'Bern' where name = 'Ann'");
    elsewhere.sync();
    assert_eq!(b.rows(PEOPLE), ["Ann|Bern", "Bo|Rome"]);
}

#[test]
fn a_restore_can_be_tried_out_on_copies_of_the_systems() {
    let (site, outside, _apps) = with_systems_outside();
    site.morhub("backup backup.db").exits(0);
    let (drill, copies) = (Site::empty(), Site::empty());
    for file in ["a.db", "b.db"] {
        fs::copy(outside.path(file), copies.path(file)).unwrap();
    }
    drill.configure(&site.config());
    drill.reconfigure(outside.folder().to_str().unwrap(), copies.folder().to_str().unwrap());
    drill.morhub(&format!("restore {}", site.path("backup.db").display())).exits(0);
    site.sync();
}

#[test]
fn a_lost_store_is_not_taken_for_one_without_problems() {
    let (site, _outside, _apps) = with_systems_outside();
    fs::remove_dir_all(site.path(".morhub")).unwrap();
    site.morhub("problems").fails(1, &["is missing", "restore"]);
}

#[test]
fn no_output_replaces_a_file_that_the_hub_uses() {
    let (site, _apps) = people::with_two(Engine::Sqlite, ["", ""]);
    std::os::unix::fs::symlink(site.folder(), site.path("here")).unwrap();
    for file in [
        "b.db",
        "here/b.db",
        "b.db-wal",
        "morhub.toml",
        ".morhub/master.db",
        ".morhub/token",
        ".morhub/system-b.intents",
    ] {
        site.morhub(&format!("export person --output {file}")).fails(2, &[file, "name another file"]);
        site.morhub(&format!("backup {file}")).fails(2, &[file, "name another file"]);
    }
    for _ in 0..2 {
        site.morhub("export person --output b.jsonl").exits(0);
    }
    site.sync();
    site.extend("[systems.c]\nurl = 'csv://in'\nmap.person = { path = 'p*.csv', key = ['email'], fields.email = 'email' }");
    fs::create_dir(site.path("in")).unwrap();
    site.morhub("export person --output in/p1.csv").fails(2, &["system c"]);
    site.morhub("export person --output in/other.csv").exits(0);
}

/// `a` has been uninstalled, and both sides have changed before it is installed again.
fn installed_again_after(in_a: &str, in_b: &str) -> (Site, [App; 2]) {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    site.morhub("uninstall a").exits(0);
    a.execute(in_a);
    b.execute(in_b);
    site.sync();
    site.morhub("install a");
    (site, [a, b])
}

#[test]
fn a_row_is_linked_again_though_its_key_changed_while_its_system_was_uninstalled() {
    let (site, [a, b]) = installed_again_after(
        "update people set email = 'ann@new.no' where name = 'Ann'",
        "update people set email = 'bo@new.no', name = 'Bob', city = 'Bern' where name = 'Bo'",
    );
    site.sync_with_problems(&["conflict|a|1"]);
    site.morhub("problems approve --all").exits(0);
    let all = "select email, name, city from people order by 1";
    assert_eq!([a.rows(all), b.rows(all)], [["ann@new.no|Ann|Oslo", "bo@new.no|Bob|Bern"]; 2]);
}

#[test]
fn a_row_that_is_only_like_its_former_self_is_a_question() {
    let (site, [a, b]) =
        installed_again_after("update people set email = 'ann@new.no', city = 'Bern' where name = 'Ann'", "");
    site.sync_with_problems(&["deleted|a|1", "duplicate|a|1"]);
    assert_eq!(a.rows(PEOPLE), ["Ann|Bern", "Bo|Rome"]);
    site.morhub("merge person b:1 a:1").exits(0);
    assert_eq!((a.count("people"), b.count("people")), (2, 3));
}

#[test]
fn a_row_that_went_while_its_system_was_uninstalled_is_a_question() {
    let stranger =
        "update people set email = 'cy@x.no', name = 'Cy', city = 'Bern', phone = '3' where id = 1";
    for (answer, expected) in
        [("approve", &["Bo|Rome", "Cy|Bern"][..]), ("discard", &["Ann|Oslo", "Bo|Rome", "Cy|Bern"])]
    {
        let (site, [a, b]) = installed_again_after(stranger, "");
        site.sync_with_problems(&["deleted|a|1"]);
        assert_eq!((a.count("people"), b.count("people")), (2, 3));
        site.morhub(&format!("problems {answer} --all")).exits(0);
        assert_eq!([a.rows(PEOPLE), b.rows(PEOPLE)], [expected; 2]);
    }
}

#[test]
fn a_record_that_was_deleted_while_a_system_was_uninstalled_stays_deleted() {
    let (site, [_a, b]) = installed_again_after(
        "update people set email = 'ann@new.no' where name = 'Ann'",
        "delete from people where name = 'Ann'",
    );
    site.sync_with_problems(&["deleted|a|1"]);
    assert_eq!(b.rows(PEOPLE), ["Bo|Rome"]);
}

#[test]
fn an_emptied_database_is_filled_when_it_is_installed_again() {
    let (site, [a, _b]) = installed_again_after("delete from people", "");
    site.sync();
    assert_eq!(a.rows(PEOPLE), ["Ann|Oslo", "Bo|Rome"]);
}

#[test]
fn rows_that_were_merged_or_out_of_scope_or_keyless_are_not_doubled_by_installing_again() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["where = 'active = 1'", ""]);
    a.execute(&people::crowd(3..=4));
    a.execute("insert into people (name, city) values ('Keyless', 'Riga')");
    site.sync();
    a.execute("update people set active = 0 where id = 3");
    site.morhub("merge person a:1 a:2").exits(0);
    site.morhub("uninstall a").exits(0);
    b.execute("update people set city = 'Bern' where name = 'Keyless'");
    site.sync();
    site.morhub("install a").exits(0);
    site.morhub("unmerge person a:2").exits(0);
    let expected = ["Ann|Oslo", "Bo|Rome", "Keyless|Bern", "P3|Oslo", "P4|Oslo"];
    assert_eq!([a.rows(PEOPLE), b.rows(PEOPLE)], [expected; 2]);
}
