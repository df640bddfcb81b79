//! The keys that fit a map to an awkward schema.

use crate::harness::people::{self, ANN, BO, PEOPLE, POLL, TABLE, TYPES};
use crate::harness::shop::assert_both;
use crate::harness::{App, Engine, Site, assert_mentions, on_every_engine};

on_every_engine!(
    a_publisher_is_never_written,
    a_subscriber_is_matched_and_put_back,
    a_field_has_a_mode_of_its_own,
    a_row_leaves_where_and_returns,
    an_insert_outside_where_is_a_problem,
    create_chooses_the_records,
    a_kept_row_brings_its_record_back,
    a_soft_delete_goes_both_ways_and_back,
    a_soft_delete_that_loses_is_taken_back,
    a_column_spells_values_its_own_way,
    a_value_without_a_spelling_is_a_problem,
    a_cut_value_stays_whole_elsewhere,
    first_scans_are_ranked,
    a_group_wins_as_a_whole,
    a_field_or_system_added_later_overwrites_no_edit,
    a_column_that_a_key_names_must_exist,
);

fn a_publisher_is_never_written(engine: Engine) {
    for by_system in [false, true] {
        let (site, [a, b]) = people::empty(engine, [if by_system { "" } else { "mode = 'publish'" }, ""]);
        if by_system {
            site.reconfigure("[systems.a]\n", "[systems.a]\nmode = 'publish'\n");
        }
        a.execute(ANN);
        site.sync();
        b.execute(&format!("update people set city = 'Bern'; {BO}"));
        a.execute("update people set name = 'Anne'");
        site.sync();
        assert_eq!(b.rows(PEOPLE), ["Anne|Bern", "Bo|Rome"]);
        b.execute("delete from people where name = 'Anne'");
        site.sync();
        assert_eq!(a.rows(PEOPLE), ["Anne|Oslo"]);
        site.assert_quiet(&[&a, &b]);
    }
}

fn a_subscriber_is_matched_and_put_back(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["", "mode = 'subscribe'"]);
    a.execute(ANN);
    b.execute(&format!("{}; {BO}", ANN.replace("Oslo", "Stale")));
    for (edit, saved) in [
        ("", 1),
        ("update people set city = 'Bern' where name = 'Ann'", 2),
        ("delete from people where name = 'Ann'", 2),
    ] {
        b.execute(&format!("update people set kind = 'x'; {edit}"));
        site.sync();
        assert_eq!(a.rows(PEOPLE), ["Ann|Oslo"]);
        assert_eq!(b.rows(PEOPLE), ["Ann|Oslo", "Bo|Rome"]);
        assert_eq!(b.count("morhub_saved"), saved, "{edit}");
    }
    site.assert_quiet(&[&a, &b]);
}

fn a_field_has_a_mode_of_its_own(engine: Engine) {
    let own = "fields.city = { column = 'city', mode = 'subscribe' }\nfields.phone = { column = 'phone', mode = 'publish' }";
    let (site, [a, b]) = people::with_two(engine, ["", own]);
    b.execute("update people set city = 'Bern', phone = '7' where name = 'Ann'");
    a.execute("update people set city = 'Pisa', phone = '8' where name = 'Bo'");
    site.sync();
    let sql = "select city, phone from people order by name";
    assert_eq!(a.rows(sql), ["Oslo|7", "Pisa|8"]);
    assert_eq!(b.rows(sql), ["Oslo|7", "Pisa|null"]);
    site.assert_quiet(&[&a, &b]);
}

fn a_row_leaves_where_and_returns(engine: Engine) {
    for capture in ["", POLL] {
        let keys = format!("where = \"kind = 'c'\"\ninsert.kind = 'c'\n{capture}");
        let (site, [a, b]) = people::with_two(engine, [keys.trim(), ""]);
        a.execute("insert into people (email, name, kind) values ('cy@x.no', 'Cy', 's')");
        a.execute("update people set kind = 's' where name = 'Ann'");
        site.sync();
        b.execute("update people set city = 'Bern' where name = 'Ann'");
        a.execute("update people set phone = '7' where name = 'Ann'");
        site.sync();
        assert_eq!(a.rows(PEOPLE), ["Ann|Oslo", "Bo|Rome", "Cy|null"]);
        assert_eq!(b.rows("select name, phone from people order by name"), ["Ann|1", "Bo|2"]);
        a.execute("update people set kind = 'c'");
        site.sync();
        let sql = "select name, city, phone from people order by name";
        assert_both([&a, &b], sql, &["Ann|Bern|7", "Bo|Rome|2", "Cy|null|null"]);
        a.execute("update people set kind = 's' where name = 'Bo'");
        site.sync();
        a.execute("delete from people where name = 'Bo'");
        site.sync();
        assert_eq!([a.count("people"), b.count("people")], [2, 3]);
    }
}

fn an_insert_outside_where_is_a_problem(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["", "where = \"kind = 'c'\""]);
    a.execute(ANN);
    assert_mentions(&site.sync_with_problems(&["refused|b|null"]), &["`where`", "`insert`"]);
    site.assert_quiet(&[&a, &b]);
    assert_eq!(b.count("people"), 0);
    site.reconfigure("person.where", "person.insert.kind = 'c'\nperson.where");
    site.sync();
    assert_eq!(b.rows(PEOPLE), ["Ann|Oslo"]);
}

fn create_chooses_the_records(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, ["create = false", "create = \"city == 'Oslo'\""]);
    assert_eq!(b.rows(PEOPLE), ["Ann|Oslo"]);
    a.execute("update people set city = case name when 'Bo' then 'Oslo' else 'Bern' end");
    b.execute("insert into people (name) values ('Cy')");
    site.sync();
    assert_eq!(a.count("people"), 2);
    assert_eq!(b.rows(PEOPLE), ["Ann|Bern", "Bo|Oslo", "Cy|null"]);
}

fn a_kept_row_brings_its_record_back(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, ["", "on_delete = 'keep'"]);
    a.execute("delete from people where name = 'Ann'");
    site.sync();
    site.morhub("rescan b").exits(0);
    assert_eq!([a.count("people"), b.count("people")], [1, 2]);
    b.execute("update people set city = 'Bern' where name = 'Ann'");
    site.sync();
    assert_both([&a, &b], PEOPLE, &["Ann|Bern", "Bo|Rome"]);
}

fn a_soft_delete_goes_both_ways_and_back(engine: Engine) {
    for capture in ["", POLL] {
        let keys = format!("on_delete.set.active = 0\n{capture}");
        let (site, [a, b]) = people::with_two(engine, ["", keys.trim()]);
        for (app, sql, in_a, in_b) in [
            (&a, "delete from people where name = 'Ann'", &[][..], "0|Oslo"),
            (&b, "update people set active = 1 where name = 'Ann'", &["Oslo"], "1|Oslo"),
            (&b, "update people set active = 0 where name = 'Ann'", &[], "0|Oslo"),
            (&a, &ANN.replace("Oslo", "Bern"), &["Bern"], "1|Bern"),
            (&b, "update people set active = 0 where name = 'Ann'", &[], "0|Bern"),
            (&b, "update people set city = 'Pisa' where name = 'Ann'", &[], "0|Pisa"),
            (&b, "update people set active = 1 where name = 'Ann'", &["Pisa"], "1|Pisa"),
        ] {
            app.execute(sql);
            site.sync();
            assert_eq!(a.rows("select city from people where name = 'Ann'"), in_a, "{sql}");
            assert_eq!(b.rows("select active, city from people where name = 'Ann'"), [in_b], "{sql}");
        }
        site.assert_quiet(&[&a, &b]);
    }
}

fn a_soft_delete_that_loses_is_taken_back(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, ["", "on_delete.set.active = 0"]);
    b.execute("update people set active = 0 where name = 'Ann'");
    a.execute("update people set city = 'Bern' where name = 'Ann'");
    site.sync();
    assert_eq!(b.rows("select active, city from people where name = 'Ann'"), ["1|Bern"]);
}

/// `a` holds canonical text, and `b` spells each value in its own way.
fn spelled(engine: Engine) -> (Site, [App; 2]) {
    let types = "[types.t.properties]
        state = { type = 'string', one_of = ['open', 'shut', 'lost'] }
        cost = 'decimal'\nborn = 'date'\nmail = 'string'\nseen = 'timestamp'";
    let plain = "t.table = 't'
        t.fields = { state = 'state', cost = 'cost', born = 'born', mail = 'mail', seen = 'seen' }";
    let own = "t.table = 't'
        t.fields.state = { column = 'state', values = { O = 'open', S = 'shut' } }
        t.fields.cost = { column = 'cost', scale = 100 }
        t.fields.born = { column = 'born', format = '%d.%m.%Y' }
        t.fields.mail = { column = 'mail', null = ['', '-'] }
        t.fields.seen = { column = 'seen', format = '%Y%m%d %H%M' }";
    let table = |cost, mail| {
        format!(
            "create table t (id {{id}}, state varchar(9), cost {cost}, born varchar(10), mail varchar(9) {mail},
             seen varchar(40))"
        )
    };
    let (site, [a, b]) =
        Site::new(engine, types, [(&table("varchar(20)", ""), plain), (&table("integer", "not null"), own)]);
    site.reconfigure("[systems.b]\n", "[systems.b]\ntimezone = 'Europe/Oslo'\n");
    a.execute("insert into t (state, cost, born, seen) values ('open', '1.005', '1990-02-03', '2026-07-01 10:00:00')");
    site.sync();
    (site, [a, b])
}

const SPELLED: &str = "select state, cost, born, mail, substr(seen, 1, 16) from t";

fn a_column_spells_values_its_own_way(engine: Engine) {
    let (site, [a, b]) = spelled(engine);
    assert_eq!(b.rows(SPELLED), ["O|101|03.02.1990||20260701 1200"]);
    assert_eq!(a.rows("select cost, mail from t"), ["1.005|null"]);
    b.execute("update t set state = 'S', cost = -7, born = '31.12.2001', mail = 'm', seen = '20260101 0030'");
    site.sync();
    assert_eq!(a.rows(SPELLED), ["shut|-0.07|2001-12-31|m|2025-12-31 23:30"]);
    b.execute("update t set mail = '-'");
    site.sync();
    assert_eq!([a.rows("select mail from t"), b.rows("select mail from t")], [["null"], ["-"]]);
    site.assert_quiet(&[&a, &b]);
}

fn a_value_without_a_spelling_is_a_problem(engine: Engine) {
    let (site, [a, b]) = spelled(engine);
    for (app, column, bad, good, problem, phrase) in [
        (&b, "state", "Q", "O", "unreadable|b|1", "not listed under `values`"),
        (&b, "born", "31.02.1990", "03.02.1990", "unreadable|b|1", "not in the format"),
        (&a, "state", "ajar", "open", "unreadable|a|1", "not one of"),
        (&a, "state", "lost", "open", "refused|b|1", "no code under `values`"),
    ] {
        let (before, other) = if std::ptr::eq(app, &a) { (b.dump(), &b) } else { (a.dump(), &a) };
        app.execute(&format!("update t set {column} = '{bad}'"));
        assert_mentions(&site.sync_with_problems(&[problem]), &[phrase]);
        assert_eq!(other.dump(), before);
        app.execute(&format!("update t set {column} = '{good}'"));
        site.sync();
    }
}

fn a_cut_value_stays_whole_elsewhere(engine: Engine) {
    let narrow = TABLE.replace("city varchar(40)", "city varchar(4)");
    let (site, [a, b]) = Site::new(engine, TYPES, [(TABLE, &people::map("")), (&narrow, &people::map(""))]);
    a.execute(&ANN.replace("Oslo", "Ålesund"));
    site.sync_with_problems(&["refused|b|1"]);
    site.reconfigure("city = 'city'", "city = { column = 'city', overflow = 'cut' }");
    site.sync();
    b.execute("update people set name = 'Anne'");
    site.morhub("rescan b").exits(0);
    assert_eq!([a.rows(PEOPLE), b.rows(PEOPLE)], [["Anne|Ålesund"], ["Anne|Åles"]]);
}

fn first_scans_are_ranked(engine: Engine) {
    let dated = "modified = 'changed'";
    for (order, keys, winner) in [
        ("", ["", ""], "Oslo"),
        ("order = ['b', 'a']", ["", ""], "Bern"),
        ("", [dated, dated], "Bern"),
        ("order = ['a']", [dated, dated], "Oslo"),
        ("order = ['a', 'b']", ["", "first_scan = 'edit'"], "Bern"),
    ] {
        let (site, [a, b]) = people::empty(engine, keys);
        site.set(order);
        a.execute(&format!("{ANN}; update people set changed = '2020-01-01 00:00:00'"));
        b.execute(&format!("{ANN}; update people set changed = '2021-01-01 00:00:00', city = 'Bern'"));
        site.sync();
        assert_both([&a, &b], "select city from people", &[winner]);
    }
}

fn a_group_wins_as_a_whole(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["", ""]);
    for property in ["city", "phone"] {
        site.reconfigure(
            &format!("{property} = \"string\""),
            &format!("{property} = {{ type = 'string', group = 'home' }}"),
        );
    }
    a.execute(&format!("{ANN}; update people set phone = null"));
    b.execute(&ANN.replace("Oslo", "Bern"));
    site.sync();
    let sql = "select name, city, phone from people";
    assert_both([&a, &b], sql, &["Ann|Oslo|null"]);
    a.execute("update people set name = 'Anne', city = 'Pisa'");
    b.execute("update people set phone = '7'");
    site.sync();
    assert_both([&a, &b], sql, &["Anne|Oslo|7"]);
    site.assert_quiet(&[&a, &b]);
}

fn a_field_or_system_added_later_overwrites_no_edit(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["", "fields.city.column = 'city'"]);
    site.reconfigure("person.fields.city.column", "#later");
    site.set("order = ['b', 'a']");
    a.execute(&format!("{ANN}; {BO}"));
    site.sync();
    a.execute("update people set city = 'Bern' where name = 'Ann'");
    site.sync();
    b.execute("update people set city = 'Stale', phone = '7' where name = 'Ann'");
    site.reconfigure("#later", "person.fields.city.column");
    site.sync();
    let c = site.add(engine, "c", &format!("{TABLE} {ANN}"), &people::map(""));
    site.reconfigure("['b', 'a']", "['c', 'b', 'a']");
    site.sync();
    for app in [&a, &b, &c] {
        assert_eq!(app.rows("select city, phone from people order by name"), ["Bern|7", "Rome|2"]);
    }
}

fn a_column_that_a_key_names_must_exist(engine: Engine) {
    let (site, _apps) = people::empty(engine, ["#key", ""]);
    let config = site.config();
    for key in [
        "modified = 'chagned'",
        "on_delete.set.chagned = 1",
        "insert.chagned = 1",
        "where = 'chagned = 1'",
        "key = ['chagned']",
    ] {
        site.configure(&config.replace("#key", key));
        site.morhub("sync").fails(2, &["chagned"]);
    }
}

#[test]
fn each_mistake_is_named() {
    let site = Site::empty();
    let refuses = |hub: &str, property: &str, system: &str, keys: &str, phrase: &str| {
        let map = people::map(keys);
        site.configure(&format!(
            "[hub]\n{hub}\n{TYPES}\n{property}\n[systems.a]\nurl = 'sqlite://a.db'\n{system}\n[systems.a.map]\n{map}"
        ));
        site.morhub("sync").fails(2, &["morhub.toml:", phrase]);
    };
    for (keys, phrase) in [
        ("mode = 'publsh'", "`publish`"),
        ("mode = 'publish'\nfields.city = { column = 'city', mode = 'subscribe' }", "only in a two-way map"),
        ("mode = 'publish'\ncapture = 'staging'", "staging needs"),
        ("capture = 'pol'", "`poll`"),
        ("every = '5s'", "`every` needs"),
        ("rescan = 'often'", "person.rescan"),
        ("where = 1", "person.where"),
        ("create = 'ctiy == 1'", "`city`"),
        ("create = 'city =='", "person.create"),
        ("on_delete = 'kep'", "`keep`"),
        ("on_delete.set = {}", "name the columns"),
        ("first_scan = 'edits'", "`edit`"),
        ("brake.share = 20", "from 0 to 1"),
        ("brake.rows = -1", "a whole number"),
        ("fields.city = { column = 'city', values = { A = 'a' }, scale = 1 }", "only one of"),
        ("fields.city = { column = 'city', scale = 10 }", "for numbers"),
        ("fields.city = { column = 'city', format = '%Y' }", "for dates"),
        ("fields.city = { read = 'city', null = [''] }", "goes with `column`"),
        ("fields.city = { column = 'city', overflow = 'cutt' }", "`cut`"),
    ] {
        refuses("", "", "", keys, phrase);
    }
    for (property, keys, phrase) in [
        ("x = 'decimal'", "fields.x = { column = 'x', scale = 0 }", "above 0"),
        ("x = 'date'", "fields.x = { column = 'x', format = '%Y' }", "whole date"),
        ("x = { type = 'integer', one_of = ['many'] }", "", "x.one_of"),
        (
            "x = { type = 'string', one_of = ['a'] }",
            "fields.x = { column = 'x', values.B = 'b' }",
            "values.B",
        ),
        (
            "x = { type = 'date', group = 'g' }\ny = { type = 'date', group = 'g', rule = 'priority', order = ['a'] }",
            "",
            "same `rule`",
        ),
    ] {
        refuses("", property, "", keys, phrase);
    }
    refuses("order = ['z']", "", "", "", "unknown system");
    refuses("", "", "timezone = 'Europe/Olso'", "", "`Europe/Oslo`");
    refuses("", "", "mode = 'both'", "", "two-way");
}
