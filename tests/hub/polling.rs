//! Capture without triggers, and when an edit counts as made.

use crate::harness::people::{self, ANN, PEOPLE, POLL};
use crate::harness::shop::assert_both;
use crate::harness::{Engine, columns, on_every_engine, on_rest, wait_until};

on_every_engine!(
    a_poll_finds_every_kind_of_change,
    a_duplicate_gets_no_second_row,
    a_reused_id_waits_for_a_word,
    an_edit_is_dated_by_the_best_source,
    data_older_than_the_history_is_a_lost_claim,
    a_scheduled_rescan_finds_what_nothing_else_does,
);

on_rest!(a_poll_finds_every_kind_of_change, a_duplicate_gets_no_second_row, a_reused_id_waits_for_a_word);

const DATED: &str = "capture = 'poll'\nevery = '50ms'\nmodified = 'changed'";

fn a_poll_finds_every_kind_of_change(engine: Engine) {
    for (keys, running) in [(POLL, false), (POLL, true), (DATED, false), (DATED, true)] {
        let (site, [a, b]) = people::with_two(engine, [keys, ""]);
        b.execute("update people set kind = 'mine'");
        let _hub = running.then(|| site.run());
        for (app, sql, expected) in [
            (
                &a,
                "update people set city = 'Bern', changed = '2020-01-01 00:00:00' where id = 1",
                "Ann|Bern Bo|Rome",
            ),
            (&a, "update people set city = 'Pisa' where id = 1", "Ann|Pisa Bo|Rome"),
            (&b, "update people set city = 'Graz' where name = 'Bo'", "Ann|Pisa Bo|Graz"),
            (&a, "update people set id = 70, city = 'Nice' where id = 1", "Ann|Nice Bo|Graz"),
            (&b, "insert into people (email, name) values ('cy@x.no', 'Cy')", "Ann|Nice Bo|Graz Cy|null"),
            (&a, "delete from people where name = 'Bo'", "Ann|Nice Cy|null"),
            (&a, "insert into people (id, name) values (500, 'Di')", "Ann|Nice Cy|null Di|null"),
            (&b, "delete from people where name = 'Cy'", "Ann|Nice Di|null"),
        ] {
            app.execute(sql);
            let expected = Vec::from_iter(expected.split(' '));
            if running {
                [&a, &b].iter().for_each(|app| app.wait_for(PEOPLE, &expected));
            } else {
                site.sync();
                assert_both([&a, &b], PEOPLE, &expected);
            }
        }
        assert_eq!(b.rows("select kind from people where name = 'Ann'"), ["mine"]);
        site.assert_quiet(&[&a, &b]);
    }
}

fn a_duplicate_gets_no_second_row(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["capture = 'poll'\nevery = '1h'", ""]);
    let _hub = site.run();
    site.sync();
    a.execute("insert into people (email, phone) values ('ann@x.no', '7')");
    b.execute("insert into people (email, name) values ('ann@x.no', 'Ann')");
    for app in [&a, &b] {
        app.wait_for("select name, phone from people", &["Ann|7"]);
    }
}

fn a_reused_id_waits_for_a_word(engine: Engine) {
    for (word, expected) in [("approve", ["Bo|2|mine", "Cy|9|mine"]), ("discard", ["Bo|2|mine", "Cy|1|null"])]
    {
        let (site, [a, b]) = people::with_two(engine, [POLL, ""]);
        a.execute("update people set email = 'cy@x.no', name = 'Cy', city = 'Bern' where id = 1");
        b.execute("update people set kind = 'mine'");
        if word == "approve" {
            b.execute("update people set phone = '9' where name = 'Ann'");
        }
        site.sync_with_problems(&["replaced|a|1"]);
        assert_eq!(b.rows(PEOPLE), ["Ann|Oslo", "Bo|Rome"]);
        assert_eq!(a.rows("select phone from people where id = 1"), ["1"]);
        site.morhub(&format!("problems {word} --all")).exits(0);
        assert_eq!(b.rows("select name, phone, kind from people order by name"), expected);
        assert_both([&a, &b], "select name, phone from people where city = 'Bern'", &[&expected[1][..4]]);
        site.assert_quiet(&[&a, &b]);
    }
}

/// `b` edits the city first, and `a` then edits the city and the name, but dates that long ago.
fn an_edit_is_dated_by_the_best_source(engine: Engine) {
    let per_field = format!("{DATED}\nfields.city = {{ column = 'city', modified = 'city_changed' }}");
    for (keys, city, years) in
        [(&*per_field, "Bern", ["2019", "2020"]), (DATED, "Bern", ["2020", "2020"]), (POLL, "Pisa", ["", ""])]
    {
        let (site, [a, b]) = people::with_two(engine, [keys, ""]);
        b.execute("update people set city = 'Bern', phone = '7' where name = 'Ann'");
        a.execute(
            "update people set city = 'Pisa', name = 'Anne', changed = '2020-01-01 00:00:00',
             city_changed = '2019-01-01 00:00:00' where id = 1",
        );
        // Without a timestamp, nothing tells which city came last.
        site.sync_with_problems(if keys == POLL { &["conflict|b|1"] } else { &[] });
        assert_both([&a, &b], "select city, phone from people where name = 'Anne'", &[&format!("{city}|7")]);
        let claims = columns(&site.json("history person a:1"), &["value", "time"]);
        for (value, year) in ["Pisa", "Anne"].into_iter().zip(years) {
            assert!(claims.iter().any(|claim| claim.starts_with(&format!("{value}|{year}"))), "{claims:?}");
        }
    }
}

fn data_older_than_the_history_is_a_lost_claim(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, ["", ""]);
    a.execute("update people set city = 'Bern' where id = 1");
    site.sync();
    let old =
        format!("{} {ANN}; update people set city = 'Old', changed = '2001-01-01 00:00:00'", people::TABLE);
    let c = site.add(engine, "c", &old, &people::map(&format!("{DATED}\nfirst_scan = 'edit'")));
    site.sync();
    assert_both([&b, &c], PEOPLE, &["Ann|Bern", "Bo|Rome"]);
    let claims = columns(&site.json("history person a:1 --property city"), &["value", "won", "from", "time"]);
    assert!(claims.contains(&"Old|false|null|2001-01-01T00:00:00.000Z".to_owned()), "{claims:?}");
}

fn a_scheduled_rescan_finds_what_nothing_else_does(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, ["capture = 'poll'\nevery = '1h'\nrescan = '200ms'", ""]);
    let _hub = site.run();
    for city in ["Bern", "Pisa"] {
        a.execute(&format!("update people set city = '{city}'"));
        b.wait_for("select distinct city from people", &[city]);
    }
}

#[test]
fn an_idle_polling_hub_writes_nothing() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, [POLL, DATED]);
    let _hub = site.run();
    site.sync();
    let versions = || [&a, &b].map(|app| app.rows("pragma data_version"));
    let (before, started) = (versions(), std::time::Instant::now());
    wait_until("ten polls have been due", || {
        assert_eq!(versions(), before);
        started.elapsed().as_millis() > 500
    });
}
