//! Merges and answers to problems do what was shown, and all that follows from that, and no more.

use crate::harness::http::{Api, status};
use crate::harness::people;
use crate::harness::shop::{self, CUSTOMERS, assert_both, from_web};
use crate::harness::{App, Engine, Site, columns};
use serde_json::json;

const FILM_TYPES: &str = "[types]
    actor = { match = [['name']], properties = { name = 'string' } }
    credit = { match = [['actor', 'film']], properties = { actor = { ref = 'actor' }, film = 'string' } }
    award = { match = [['credit', 'prize']], properties = { credit = { ref = 'credit' }, prize = 'string' } }";
const FILM_TABLES: &str = "create table actors (id {id}, name varchar(20));
    create table credits (id {id}, actor bigint, film varchar(20));
    create table awards (id {id}, credit bigint, prize varchar(20))";
const FILM_MAPS: &str = "actor = { table = 'actors', fields = { name = 'name' } }
    credit = { table = 'credits', fields = { actor = 'actor', film = 'film' } }
    award = { table = 'awards', fields = { credit = 'credit', prize = 'prize' } }";
const AWARDS: &str = "select name, film, prize from awards join credits on credits.id = credit
    join actors on actors.id = actor order by 1, 2";

/// Actors 1 to 3, of whom those in `credited` have a credit and an award under the same number.
fn films(credited: &[usize]) -> (Site, [App; 2]) {
    let (site, [a, b]) = Site::new(Engine::Sqlite, FILM_TYPES, [(FILM_TABLES, FILM_MAPS); 2]);
    a.execute("insert into actors values (1, 'Sue'), (2, 'Susan'), (3, 'Suzy')");
    for id in credited {
        a.execute(&format!(
            "insert into credits values ({id}, {id}, 'X'); insert into awards values ({id}, {id}, 'Gold')"
        ));
    }
    site.sync();
    (site, [a, b])
}

fn records(site: &Site) -> [usize; 3] {
    ["actor", "credit", "award"].map(|name| site.json(&format!("export {name}")).len())
}

#[test]
fn records_that_a_merge_makes_equal_are_one() {
    let (site, [a, b]) = films(&[1, 2]);
    site.morhub("merge actor a:1 a:2").exits(0);
    assert_eq!(records(&site), [2, 1, 1]);
    // Each application keeps another of the two.
    for (app, copy) in [(&a, 2), (&b, 1)] {
        for table in ["awards", "credits", "actors"] {
            app.execute(&format!("delete from {table} where id = {copy}"));
        }
        site.sync();
    }
    assert_both([&a, &b], AWARDS, &["Susan|X|Gold"]);
}

#[test]
fn an_unmerge_parts_what_only_its_merge_had_joined() {
    let (site, [a, b]) = films(&[2, 3]);
    let before = a.rows(AWARDS);
    site.morhub("merge actor a:1 a:2").exits(0);
    site.morhub("merge actor a:1 a:3").exits(0);
    assert_eq!(records(&site), [1, 1, 1]);
    site.morhub("unmerge actor a:2").exits(0);
    assert_eq!(records(&site), [2, 2, 2]);
    site.morhub("unmerge actor a:3").exits(0);
    assert_eq!([a.rows(AWARDS), b.rows(AWARDS)], [before.clone(), before]);
    site.morhub("verify").exits(0);
}

#[test]
fn an_unmerge_leaves_together_what_is_still_equal() {
    let (site, _apps) = films(&[1, 2, 3]);
    site.morhub("merge actor a:1 a:2").exits(0);
    site.morhub("merge actor a:1 a:3").exits(0);
    site.morhub("unmerge actor a:2").exits(0);
    assert_eq!(records(&site), [2, 2, 2]);
    assert_eq!(site.json("get award a:1")[0]["links"]["a"], json!(["1", "3"]));
}

#[test]
fn a_merge_asks_where_several_records_become_equal() {
    let (site, [a, _b]) = films(&[1, 2]);
    a.execute("insert into credits values (3, 1, 'X')");
    site.sync();
    site.morhub("merge actor a:1 a:2").exits(3);
    site.sync_with_problems(&["duplicate|a|2"]);
    assert_eq!(records(&site), [2, 3, 2]);
}

#[test]
fn a_resync_does_not_take_a_deleted_copy_for_a_deleted_record() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    site.morhub("backup backup.db").exits(0);
    site.morhub("merge person a:1 a:2").exits(0);
    for app in [&a, &b] {
        app.execute("delete from people where id = 2");
    }
    site.sync();
    let merged = a.dump();
    site.morhub("restore backup.db").exits(0);
    site.sync();
    assert_eq!((a.dump(), b.count("people")), (merged, 1));
}

/// The program's customer 17 matches both Father and Son.
fn with_duplicate() -> (Site, [App; 2]) {
    let tables = shop::TABLES.replace(" unique", "");
    let (site, [a, b]) = Site::new(Engine::Sqlite, shop::TYPES, [(&*tables, shop::MAPS); 2]);
    a.execute("insert into customers (name, email) values ('Father', 'home@x.no'), ('Son', 'home@x.no')");
    site.sync();
    site.extend("[systems.web]");
    site.submit(&[from_web(json!({ "changes": { "email": "home@x.no" } }))]);
    site.sync_with_problems(&["duplicate|web|17"]);
    (site, [a, b])
}

#[test]
fn the_second_answer_to_a_duplicate_is_refused() {
    for first in ["a:1 web:17", "web:17 a:1"] {
        let (site, [a, _b]) = with_duplicate();
        let problem = columns(&site.problems(), &["id", "record"]).remove(0);
        let (problem, doubted) = problem.split_once('|').unwrap();
        site.morhub(&format!("merge customer {first}")).exits(0);
        let mut remedy = String::new();
        for second in ["a:2 web:17", "web:17 a:2", &format!("a:2 {doubted}")] {
            remedy = site.morhub(&format!("merge customer {second}")).fails(2, &["has been merged"]).stderr;
        }
        site.morhub(&format!("problems discard {problem}")).fails(2, &["has been answered"]);
        assert!(a.rows(CUSTOMERS).contains(&"Son|null|null".to_owned()));

        let seen = remedy.split_whitespace().find(|word| word.contains("@v")).unwrap();
        site.morhub(&format!("merge customer {seen} a:2")).exits(0);
        assert_eq!(site.json("export customer").len(), 1);
    }
}

#[test]
fn a_merge_from_a_stale_page_is_refused() {
    let (site, _apps) = with_duplicate();
    let problem = site.problems()[0]["id"].clone();
    let mut hub = site.run();
    let api = Api::of(&site, &mut hub);
    let post = |path: &str, body| status(api.post(path).json(&body));
    let discard = json!({ "action": "discard", "kind": "duplicate", "system": "web", "type": "customer" });
    assert_eq!([(); 2].map(|()| post("/api/problems", discard.clone())), [200, 400]);
    let answer = json!({ "type": "customer", "ref": "a:1", "part": "web:17", "problem": problem });
    assert_eq!(post("/api/merge", answer), 400);
    let merge = |part| post("/api/merge", json!({ "type": "customer", "ref": "a:1@v1", "part": part }));
    assert_eq!([merge("a:2"), merge("web:17")], [200, 400]);
}

#[test]
fn an_unmerge_that_is_repeated_splits_nothing_else() {
    let (site, _apps) = people::with_two(Engine::Sqlite, ["", ""]);
    site.morhub("merge person a:1 a:2").exits(0);
    site.morhub("unmerge person a:2").exits(0);
    for row in ["a:1", "a:2"] {
        site.morhub(&format!("unmerge person {row}")).fails(2, &["split already"]);
    }
    assert_eq!(site.json("export person").len(), 2);
}

#[test]
fn a_hold_takes_only_its_first_answer() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    a.execute("delete from people");
    site.sync_with_problems(&["brake|a|null"]);
    site.morhub("pause a").exits(0);
    site.morhub("problems discard --all").exits(3);
    site.morhub("problems approve --all").fails(2, &["discarded already"]);
    site.morhub("resume a");
    site.sync();
    assert_both([&a, &b], people::PEOPLE, &["Ann|Oslo", "Bo|Rome"]);
}

#[test]
fn a_row_is_not_split_from_its_own_copies() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", ""]);
    b.execute("update people set email = 'new@x.no' where id = 1");
    site.sync();
    for row in ["a:1", "b:1", "a:2", "b:2"] {
        site.morhub(&format!("unmerge person {row}")).fails(2, &["would be emptied"]);
    }
    assert_both([&a, &b], people::PEOPLE, &["Ann|Oslo", "Bo|Rome"]);
}

#[test]
fn a_merge_that_retention_has_trimmed_is_not_split() {
    let (site, [a, _b]) = people::with_two(Engine::Sqlite, ["", ""]);
    site.morhub("merge person a:1 a:2").exits(0);
    site.set("retain = '1ms'");
    a.execute(&people::crowd(9..=9));
    crate::harness::wait_until("the merge is trimmed", || {
        site.sync();
        !site.morhub("history person a:1").stdout.contains("Ann")
    });
    site.morhub("unmerge person a:2").fails(2, &["`retain`"]);
}

#[test]
fn a_merge_that_a_restore_has_forgotten_is_not_split() {
    let (site, [a, _b]) = people::with_two(Engine::Sqlite, ["", ""]);
    site.morhub("backup backup.db").exits(0);
    a.execute(&people::crowd(9..=9));
    site.sync();
    site.morhub("merge person a:1 a:9").exits(0);
    site.morhub("restore backup.db").exits(0);
    site.sync();
    site.morhub("unmerge person a:9").fails(2, &["cannot tell apart"]);
}

#[test]
fn naming_a_matched_row_splits_out_no_other() {
    let (site, [a, b]) = crate::restores::mismatched();
    a.execute(people::BO);
    site.sync();
    site.morhub("merge person a:1 a:2").exits(0);
    site.morhub("unmerge person b:1").fails(2, &["was matched with another row"]);
    site.morhub("unmerge person a:2").exits(0);
    let version = site.json("get person b:1")[0]["version"].clone();
    site.morhub(&format!("unmerge person b:1@v{version}")).exits(0);
    assert_both([&a, &b], people::PEOPLE, &["Ann|Oslo", "Bo|Rome", "Bob|Rome"]);
}
