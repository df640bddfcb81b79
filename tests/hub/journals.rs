//! On a server, an adapter keeps its shadows as a journal, and reads them from an index on its own host.

use crate::harness::people::{self, PEOPLE, crowd};
use crate::harness::shop::assert_both;
use crate::harness::{App, Engine, Site, assert_mentions, on_servers};
use base64::{Engine as _, prelude::BASE64_STANDARD_NO_PAD};
use std::fs;
use std::path::PathBuf;

on_servers!(
    an_index_that_is_stale_or_damaged_or_cannot_be_kept_changes_nothing,
    an_erasure_leaves_nothing_in_the_journals_or_their_indexes,
    a_table_that_has_been_emptied_stops_its_system,
    a_journal_takes_a_few_hundred_bytes_for_a_row_however_often_that_is_edited,
);

fn index_files(site: &Site) -> Vec<PathBuf> {
    let files = fs::read_dir(site.path(".morhub")).unwrap().map(|file| file.unwrap().path());
    files
        .filter(|path| path.extension().is_some_and(|ending| ending == "index" || ending == "seal"))
        .collect()
}

/// All that a system's journals hold, unpacked.
fn journals(app: &App) -> String {
    let mut bytes = Vec::new();
    for table in ["morhub_shadows", "morhub_matches", "morhub_marks"] {
        for body in app.rows(&format!("select body from {table} where name <> '#'")) {
            bytes.extend(zstd::decode_all(BASE64_STANDARD_NO_PAD.decode(body).unwrap().as_slice()).unwrap());
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn an_index_that_is_stale_or_damaged_or_cannot_be_kept_changes_nothing(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, ["", ""]);
    let files = index_files(&site);
    let first = Vec::from_iter(files.iter().map(|file| fs::read(file).unwrap()));
    assert!(files.contains(&site.path(".morhub/system-a.shadows.index")), "{files:?}");
    for (round, city) in ["Bern", "Riga", "Kyiv"].into_iter().enumerate() {
        a.execute(&format!("update people set city = '{city}' where name = 'Ann'"));
        site.sync();
        for (file, bytes) in files.iter().zip(&first) {
            match round {
                0 => fs::write(file, bytes),
                1 => fs::write(file, "damaged"),
                _ => fs::remove_file(file).and_then(|()| fs::create_dir(file)),
            }
            .unwrap();
        }
        b.execute(&format!("update people set city = '{city}' where name = 'Bo'"));
        site.morhub("rescan a").exits(0);
        site.sync();
        assert_both([&a, &b], PEOPLE, &[&format!("Ann|{city}"), &format!("Bo|{city}")]);
    }
    let versions = site.json("export person").into_iter().map(|udm| udm["version"].clone());
    assert_eq!(Vec::from_iter(versions), [4, 4]);
}

fn an_erasure_leaves_nothing_in_the_journals_or_their_indexes(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["where = 'active = 1'", ""]);
    // A shadow keeps the values of a group.
    for member in ["city", "phone"] {
        site.reconfigure(
            &format!("{member} = \"string\""),
            &format!("{member} = {{ type = 'string', group = 'g' }}"),
        );
    }
    a.execute(&crowd(1..=3));
    a.execute("update people set city = 'Hammerfest' where id = 1");
    site.sync();
    a.execute("update people set active = 0 where id = 1");
    site.sync();
    assert!([&a, &b].into_iter().all(|app| journals(app).contains("Hammerfest")));

    site.morhub(&format!("erase person b:{} --yes", b.rows("select id from people where name = 'P1'")[0]));
    assert_eq!(b.count("people"), 2);
    let indexes =
        index_files(&site).into_iter().map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into());
    for text in indexes.chain([journals(&a), journals(&b)]) {
        assert!(!text.contains("Hammerfest"));
    }
    site.morhub("uninstall b --force");
    assert!(index_files(&site).iter().all(|file| !file.to_string_lossy().contains("system-b")));
}

fn a_journal_takes_a_few_hundred_bytes_for_a_row_however_often_that_is_edited(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["", ""]);
    a.execute(&crowd(1..=600));
    for round in 0..6 {
        a.execute(&format!("update people set phone = concat(id, '-{round}')"));
        site.sync();
    }
    assert_eq!(b.count("people where phone like '%-5'"), 600);
    for app in [&a, &b] {
        let bytes: usize = app.rows("select sum(length(body)) from morhub_shadows")[0].parse().unwrap();
        assert!(bytes < 600 * 450, "{bytes}");
    }
}

fn a_table_that_has_been_emptied_stops_its_system(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, ["", ""]);
    let admin = a.administrator();
    admin.execute("create table kept as select * from morhub_shadows; delete from morhub_shadows");
    a.execute("delete from people where name = 'Ann'");
    assert_mentions(&site.morhub("sync").exits(1).stderr, &["morhub_shadows has been emptied"]);
    admin.execute("insert into morhub_shadows select * from kept");
    site.sync();
    assert_eq!(b.rows(PEOPLE), ["Bo|Rome"]);
}
