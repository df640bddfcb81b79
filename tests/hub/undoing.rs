//! An undo does what it shows, and says what it cannot do.

use crate::harness::people::{self, PEOPLE};
use crate::harness::shop::assert_both;
use crate::harness::{App, Engine, Site, assert_mentions, tick};
use morhub_schemas::Timestamp;

fn moment() -> Timestamp {
    tick();
    let now = Timestamp::now();
    tick();
    now
}

/// Ann and Bo, and the command that undoes what `a` does from now on.
fn with_undo() -> (Site, [App; 2], String) {
    let (site, apps) = people::with_two(Engine::Sqlite, ["", ""]);
    (site, apps, format!("undo --system a --since {}", moment()))
}

#[test]
fn an_undo_is_refused_while_the_system_keeps_edits_that_it_could_not_withdraw() {
    for is_running in [false, true] {
        let (site, [a, b], undo) = with_undo();
        let _hub = is_running.then(|| site.run());
        site.morhub("pause a").exits(0);
        a.execute("update people set city = 'Oops'");
        assert_mentions(&site.morhub(&undo).exits(0).stderr, &["a is paused"]);
        site.morhub(&format!("{undo} --yes")).fails(2, &["a is paused", "pause the other systems"]);

        site.morhub("pause b").exits(0);
        site.morhub("resume a").exits(0);
        let told = site.morhub(&format!("{undo} --yes")).exits(0).stdout;
        assert!(!told.contains("brake"), "{told}");
        site.morhub("resume b").exits(0);
        site.sync();
        assert_both([&a, &b], PEOPLE, &["Ann|Oslo", "Bo|Rome"]);
    }
}

#[test]
fn a_forced_undo_withdraws_what_has_been_synced_and_says_that_more_may_wait() {
    let (site, [a, b], undo) = with_undo();
    a.execute("update people set city = 'Oops'");
    site.sync();
    site.morhub("pause a").exits(0);
    site.morhub(&format!("{undo} --yes --force")).exits(0).prints(&["2 records", "not withdrawn"]);
    assert_eq!(b.rows(PEOPLE), ["Ann|Oslo", "Bo|Rome"]);
}

#[test]
fn an_undo_is_refused_while_the_system_has_a_moved_problem() {
    let (site, _apps, undo) = with_undo();
    std::fs::copy(site.path("a.db"), site.path("copy.db")).unwrap();
    site.reconfigure("a.db", "copy.db");
    site.morhub(&format!("{undo} --yes")).fails(2, &["nothing was withdrawn", "points elsewhere"]);
}

#[test]
fn an_undo_names_a_table_that_it_cannot_read() {
    let (site, [a, _b], undo) = with_undo();
    a.execute("update people set city = 'Oops'; alter table people rename column city to town");
    site.morhub(&format!("{undo} --yes")).exits(3).prints(&["not withdrawn", "problem 1"]);
}

#[test]
fn an_undo_names_the_values_that_it_never_saw() {
    let (site, [a, _b], _) = with_undo();
    a.execute("update people set city = 'Bern' where name = 'Ann'");
    a.execute("insert into people (id, name, city) values (9, 'Cy', 'Riga')");
    let undo = format!("undo --system a --since {}", moment());
    a.execute("update people set city = 'Oops'");
    site.sync();
    let named = ["person a:1 `city`", "person a:9 `city`"];
    assert_mentions(&site.morhub(&undo).exits(0).stderr, &named);
    let told = site.morhub(&format!("{undo} --yes")).exits(0).stdout;
    assert_mentions(&told, &named);
    assert!(!told.contains("a:2"), "{told}");
}

#[test]
fn a_withdrawn_value_does_not_return_with_an_unmerge() {
    let (site, [a, b], undo) = with_undo();
    for city in ["Oops", "Worse"] {
        a.execute(&format!("update people set city = '{city}' where name = 'Ann'"));
        site.sync();
    }
    site.morhub("merge person a:2 a:1").exits(0);
    assert_eq!(site.json(&undo).len(), 1);
    site.morhub(&format!("{undo} --yes")).exits(0).prints(&["1 record"]);
    site.morhub("unmerge person a:1").exits(0);
    assert_both([&a, &b], PEOPLE, &["Ann|Oslo", "Bo|Rome"]);
}

#[test]
fn an_undo_leaves_what_the_brake_came_to_hold_after_its_window() {
    let (site, [a, _b], _) = with_undo();
    a.execute(&people::crowd(3..=30));
    site.sync();
    let since = moment();
    a.execute("update people set city = 'Oops' where name = 'Ann'");
    let until = moment();
    a.execute("delete from people where id > 2");
    site.sync_with_problems(&["brake|a|null"]);
    let undo = format!("undo --system a --since {since}");
    assert_mentions(&site.morhub(&undo).exits(0).stderr, &["brake", "problem 1"]);
    site.morhub(&format!("{undo} --until {until} --yes")).exits(3);
    assert_eq!(a.rows(PEOPLE), ["Ann|Oslo", "Bo|Rome"]);
    site.morhub(&format!("{undo} --yes")).exits(0).prints(&["brake"]);
    assert_eq!(a.count("people"), 30);
}

#[test]
fn an_undo_takes_out_what_a_merged_record_was_made_with() {
    let (site, [a, b], undo) = with_undo();
    a.execute("insert into people (id, email, name, city) values (9, 'typo@x.no', 'Junk', 'Junk')");
    site.sync();
    site.morhub("merge person a:1 a:9").exits(0);
    site.morhub(&format!("{undo} --yes")).exits(0);
    assert_both([&a, &b], PEOPLE, &["Ann|Oslo", "Ann|Oslo", "Bo|Rome"]);
}
