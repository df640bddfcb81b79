//! An equal ID alone never makes a new row the old one, and a changed ID never makes the old row a new one.

use crate::harness::people::{self, ANN, BO, POLL};
use crate::harness::shop::assert_both;
use crate::harness::{App, Engine, Site, assert_mentions, on_every_engine};

on_every_engine!(
    a_polled_row_that_shares_nothing_is_asked_about,
    polled_rows_without_a_match_key_that_change_places_are_asked_about;
    on_servers: a_new_row_after_truncate_is_a_stranger,
    a_new_row_that_is_partly_alike_is_asked_about,
    a_row_that_is_committed_after_morhubs_own_is_a_possible_duplicate,
);

const NOTED: &str = "select name, kind from people order by name";

/// People have no match key. In `b`, each row's `kind` tells whose row it was at first.
fn without_match_key(engine: Engine, table: &str, keys: &str) -> (Site, [App; 2]) {
    let types = people::TYPES.replace("match = [[\"email\"]]", "");
    let maps = [people::map(keys), people::map("")];
    let (site, [a, b]) = Site::new(engine, &types, [(table, &maps[0]), (people::TABLE, &maps[1])]);
    a.execute(&format!("{ANN}; {BO}"));
    site.sync();
    b.execute("update people set kind = name");
    (site, [a, b])
}

fn stranger(city: &str) -> String {
    format!("insert into people (id, email, name, city, phone) values (1, 'zed@x.no', 'Zed', '{city}', '9')")
}

fn a_new_row_after_truncate_is_a_stranger(engine: Engine) {
    let (site, [a, b]) = without_match_key(engine, people::TABLE, "");
    a.execute("truncate people");
    a.execute(&stranger("Paris"));
    site.sync();
    assert_eq!(b.rows(NOTED), ["Zed|null"]);
}

fn a_new_row_that_is_partly_alike_is_asked_about(engine: Engine) {
    let (site, [a, b]) = without_match_key(engine, people::TABLE, "");
    a.execute("truncate people");
    a.execute(&stranger("Oslo"));
    site.sync_with_problems(&["replaced|a|1"]);
    site.morhub("rescan a").exits(3);
    assert_eq!(b.rows(NOTED), ["Ann|Ann"]);
    site.morhub("problems discard --all").exits(0);
    assert_eq!(b.rows(NOTED), ["Zed|null"]);
}

fn a_polled_row_that_shares_nothing_is_asked_about(engine: Engine) {
    let ways = if engine == Engine::Postgres { &[POLL, ""][..] } else { &[POLL] };
    for capture in ways {
        let (site, [a, b]) = without_match_key(engine, people::TABLE, capture);
        a.execute(&format!("begin; delete from people where id = 1; {}; commit", stranger("Paris")));
        site.sync_with_problems(&["replaced|a|1"]);
        assert_eq!(b.rows(NOTED), ["Ann|Ann", "Bo|Bo"]);
        site.morhub("problems approve --all").exits(0);
        assert_eq!(b.rows(NOTED), ["Bo|Bo", "Zed|Ann"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn rows_keep_their_links_when_deferred_keys_change_places() {
    let table = people::TABLE.replace("{id}", "{id} deferrable initially deferred");
    let (site, [a, b]) = without_match_key(Engine::Postgres, &table, "");
    for moves in [
        "update people set id = 3 - id",
        "update people set id = id + 1",
        "update people set id = 3 where id = 2; update people set id = 2 where id = 3 and name = 'Ann'",
    ] {
        a.execute(&format!("begin; {moves}; commit"));
        site.sync();
        b.execute("update people set phone = concat(phone, name)");
        site.sync();
        assert_eq!(b.rows(NOTED), ["Ann|Ann", "Bo|Bo"], "{moves}");
        let phones = "select name, phone from people order by name";
        assert_eq!(a.rows(phones), b.rows(phones), "{moves}");
    }
    a.execute(
        "begin; update people set id = 2 where name = 'Bo'; delete from people where name = 'Ann'; commit",
    );
    site.sync();
    assert_eq!(b.rows(NOTED), ["Bo|Bo"]);
}

#[test]
fn a_polled_row_that_is_made_beside_morhubs_own_is_a_possible_duplicate() {
    let (site, [a, b]) = people::empty(Engine::Sqlite, ["", POLL]);
    b.execute(
        "create trigger race before insert on people
         begin insert into people (email, name) values (new.email, 'Made meanwhile'); end",
    );
    a.execute(ANN);
    site.sync_with_problems(&["duplicate|b|1"]);
}

fn a_row_that_is_committed_after_morhubs_own_is_a_possible_duplicate(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["", ""]);
    site.sync();
    let (_hub, slow) = (site.run(), b.connect());
    slow.execute("begin; insert into people (id, email, name) values (7, 'ann@x.no', 'Slow')");
    a.execute(ANN);
    b.wait_for(NOTED, &["Ann|null"]);
    slow.execute("commit");
    site.sync_with_problems(&["duplicate|b|7"]);
    site.morhub("problems discard --all").exits(0);

    // The other system's row may also be the older.
    site.morhub("pause b").exits(0);
    a.execute(BO);
    site.sync();
    slow.execute("begin; insert into people (id, email, name) values (70, 'bo@x.no', 'Slower')");
    site.morhub("resume b").exits(0);
    b.wait_for("select name from people where email = 'bo@x.no'", &["Bo"]);
    slow.execute("commit");
    site.sync_with_problems(&["duplicate|b|70"]);
    site.morhub("problems discard --all").exits(0);

    // An application that has seen morhub's row means its own to be another.
    b.execute("insert into people (id, email, name) values (700, 'bo@x.no', 'Second')");
    site.sync();
}

#[test]
fn rows_that_only_subscribe_are_not_doubled_for_want_of_a_match_key() {
    let types = people::TYPES.replace("match = [[\"email\"]]", "");
    let maps = [people::map(""), people::map("mode = 'subscribe'")];
    let (site, [a, b]) =
        Site::new(Engine::Sqlite, &types, [(people::TABLE, &maps[0]), (people::TABLE, &maps[1])]);
    a.execute(&format!("{ANN}; {BO}"));
    b.execute(&format!("{BO}; update people set kind = 'kept'"));
    site.sync();
    assert_eq!(b.rows(NOTED), ["Ann|null", "Bo|kept"]);
}

fn polled_rows_without_a_match_key_that_change_places_are_asked_about(engine: Engine) {
    let (site, [a, b]) = without_match_key(engine, people::TABLE, POLL);
    a.execute("update people set city = 'Oslo'");
    site.sync();
    a.execute("update people set id = id + 10; update people set id = 13 - id");
    site.sync_with_problems(&["replaced|a|1", "replaced|a|2"]);
    assert_eq!(b.rows(NOTED), ["Ann|Ann", "Bo|Bo"]);
}

#[test]
fn a_polled_stranger_in_the_same_city_is_asked_about() {
    for change in ["name = 'Zed', phone = '9'", "name = 'Zed', phone = null"] {
        let (site, [a, b]) = people::with_two(Engine::Sqlite, [POLL, ""]);
        a.execute(&format!("update people set email = 'zed@x.no', {change} where id = 1"));
        site.sync_with_problems(&["replaced|a|1"]);
        assert_eq!(b.rows(people::PEOPLE), ["Ann|Oslo", "Bo|Rome"]);
    }
}

#[test]
fn polled_edits_of_match_keys_are_edits() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, [POLL, ""]);
    b.execute("update people set kind = name");
    a.execute("update people set email = case id when 1 then 'bo@x.no' else 'ann@x.no' end");
    site.sync();
    a.execute("update people set email = 'anna@x.no', name = 'Anna' where id = 1");
    site.sync();
    assert_eq!(b.rows("select email, kind from people order by kind"), ["anna@x.no|Ann", "ann@x.no|Bo"]);
}

#[test]
fn a_replace_that_shares_nothing_is_asked_about() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    a.execute(&stranger("Paris").replace("insert", "replace"));
    site.sync_with_problems(&["replaced|a|1"]);
    assert_eq!(b.rows(people::PEOPLE), ["Ann|Oslo", "Bo|Rome"]);
}

#[test]
fn an_approval_does_not_cover_a_row_that_has_taken_the_id_since() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, [POLL, ""]);
    a.execute("update people set email = 'zed@x.no', name = 'Zed', city = 'Paris', phone = '9' where id = 1");
    site.sync_with_problems(&["replaced|a|1"]);
    a.execute("update people set email = 'eve@x.no', name = 'Eve', city = 'Bern', phone = '8' where id = 1");
    site.morhub("problems approve --all");
    site.sync_with_problems(&["replaced|a|1"]);
    assert_eq!(b.rows(people::PEOPLE), ["Ann|Oslo", "Bo|Rome"]);
    site.morhub("problems approve --all").exits(0);
    assert_eq!(b.rows(people::PEOPLE), ["Bo|Rome", "Eve|Bern"]);
}

#[test]
fn rows_without_a_match_key_that_share_only_what_all_do_are_asked_about() {
    let (site, [a, b]) = without_match_key(Engine::Sqlite, people::TABLE, POLL);
    a.execute(&people::crowd(3..=2000));
    site.sync();
    a.execute("update people set id = -id where id > 2; update people set id = 2003 + id where id < 0");
    site.morhub("sync").exits(3);
    assert_eq!(site.problems().len(), 1998);
    assert_eq!(b.rows("select name from people where id = 3"), ["P3"]);
}

#[test]
fn a_polled_row_that_keeps_its_name_may_change_much_else() {
    let (site, [a, b]) = without_match_key(Engine::Sqlite, people::TABLE, POLL);
    a.execute(&people::crowd(3..=30));
    site.sync();
    a.execute("update people set email = 'new' || email, city = 'Bern' where id > 20");
    site.sync();
    assert_eq!(b.rows("select count(*) from people where city = 'Bern'"), ["10"]);
}

#[test]
fn a_polled_row_that_takes_over_a_deleted_ones_key_is_asked_about_before_either_goes() {
    for (answer, survivor) in [("approve", "Ann"), ("discard", "Bo")] {
        let (site, [a, b]) = people::with_two(Engine::Sqlite, [POLL, ""]);
        b.execute("update people set kind = name");
        a.execute("delete from people where id = 2; update people set email = 'bo@x.no', city = 'Rome', phone = '2'");
        assert_mentions(&site.sync_with_problems(&["replaced|a|1"]), &["the match key that row 2 had"]);
        assert_eq!(b.count("people"), 2);
        site.morhub(&format!("problems {answer} --all")).exits(0);
        site.sync();
        assert_eq!(b.rows("select name, email, kind from people"), [format!("Ann|bo@x.no|{survivor}")]);
    }
}

#[test]
fn a_polled_row_may_be_archived_and_its_key_given_to_a_new_one() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, [POLL, ""]);
    b.execute("update people set kind = name");
    a.execute(&format!("update people set email = 'old@x.no' where id = 1; {ANN}"));
    site.sync();
    let kinds = b.rows("select email, kind from people order by email");
    assert_eq!(kinds, ["ann@x.no|null", "bo@x.no|Bo", "old@x.no|Ann"]);
}

const ZED: &str = "update people set email = 'zed@x.no', name = 'Zed', city = 'Paris', phone = '9'";

#[test]
fn a_row_without_a_match_key_may_be_renamed_unless_sqlite_may_have_reused_its_id() {
    let (site, [a, b]) = without_match_key(Engine::Sqlite, people::TABLE, POLL);
    a.execute(&people::crowd(3..=30));
    site.sync();
    a.execute("update people set email = 'new' || email, name = name || '.' where id in (10, 30)");
    site.sync_with_problems(&["replaced|a|30"]);
    assert_eq!(b.rows("select name from people where name like '%.'"), ["P10."]);
}

#[test]
fn a_change_that_is_approved_is_as_old_as_when_it_was_seen() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, [POLL, ""]);
    a.execute(&format!("{ZED} where id = 1"));
    site.sync_with_problems(&["replaced|a|1"]);
    b.execute("update people set phone = 'later' where name = 'Ann'");
    site.morhub("sync").exits(3);
    site.morhub("problems approve --all").exits(0);
    assert_both([&a, &b], "select phone from people where name = 'Zed'", &["later"]);
}

#[test]
fn a_stranger_is_noticed_whichever_side_of_where_either_row_is_on() {
    let keys = format!("{POLL}\nwhere = 'active = 1'");
    let (site, [a, b]) = people::with_two(Engine::Sqlite, [&keys, ""]);
    b.execute("update people set kind = name");
    a.execute("update people set active = 0 where id = 1");
    site.sync();
    a.execute(&format!(
        "{ZED}, active = 1 where id = 1; {}, active = 0 where id = 2",
        ZED.replace("zed", "eve")
    ));
    site.sync_with_problems(&["duplicate|a|1", "replaced|a|2"]);
    assert_eq!(b.rows(NOTED), ["Ann|Ann", "Bo|Bo", "Zed|null"]);
}

#[test]
fn a_stranger_is_noticed_when_the_name_is_in_a_match_key() {
    let types = people::TYPES.replace("[[\"email\"]]", "[['email'], ['name', 'phone']]");
    let (site, [a, _]) = Site::new(
        Engine::Sqlite,
        &types,
        [(people::TABLE, &people::map(POLL)), (people::TABLE, &people::map(""))],
    );
    a.execute(ANN);
    site.sync();
    a.execute(&ZED.replace("Paris", "Oslo"));
    site.sync_with_problems(&["replaced|a|1"]);
}

#[test]
fn several_merges_of_duplicates_are_no_renumbering() {
    let (site, [a, b]) = people::empty(Engine::Sqlite, [POLL, ""]);
    a.execute(&format!("{}; update people set name = 'P' || (id % 4) where id <= 8", people::crowd(1..=60)));
    site.sync();
    a.execute("delete from people where id between 5 and 8; update people set email = (id + 4) || '@x.no' where id <= 4");
    site.sync_with_problems(&["replaced|a|1", "replaced|a|2", "replaced|a|3", "replaced|a|4"]);
    assert_eq!(b.count("people"), 60);
}

#[test]
fn an_erasure_leaves_the_question_about_its_row_open() {
    let (site, [a, _]) = people::with_two(Engine::Sqlite, [POLL, ""]);
    a.execute(&format!("{ZED} where id = 1"));
    site.sync_with_problems(&["replaced|a|1"]);
    site.morhub("erase person a:1 --yes");
    site.sync_with_problems(&["replaced|a|1"]);
    site.morhub("problems approve --all").exits(0);
    assert_eq!(a.rows("select name from people"), ["Bo"]);
}
