//! Films and their actors, with a link table in both systems.

use crate::harness::{App, Engine, Site, assert_mentions, on_every_engine};
use fastrand::Rng;
use std::collections::BTreeSet;

on_every_engine!(
    links_follow_their_records_whatever_their_ids,
    a_member_without_a_row_is_a_problem_and_no_removal,
    a_deleted_actor_leaves_every_cast,
    links_that_go_with_morhubs_own_delete_are_no_removal,
    a_film_comes_back_with_its_links,
    a_link_that_is_undone_comes_back_whole,
    an_erased_actor_leaves_every_cast,
    a_merge_and_an_unmerge_keep_the_cast,
    an_actor_with_a_new_key_is_no_edit,
    no_link_is_lost_under_concurrent_writers,
);

const TYPES: &str = "[types.actor]\nmatch = [['name']]\nproperties = { name = 'string' }
[types.film]\nmatch = [['title']]\nproperties = { title = 'string', actors = { ref = 'actor', set = true } }";
const TABLES: &str = "create table actors (id {id}, name varchar(40)); create table films (id {id}, title varchar(40));
    create table roles (film bigint not null, actor bigint not null, part varchar(20), primary key (film, actor),
        foreign key (film) references films (id), foreign key (actor) references actors (id) on delete cascade on update cascade)";
const MAPS: &str = "actor = { table = 'actors', fields = { name = 'name' } }
film.table = 'films'
film.join.cast = { table = 'roles', on = 'film' }
film.fields = { title = 'title', actors = 'cast.actor' }";
const POLL: &str = "film.capture = 'poll'\nfilm.every = '50ms'";
const CASTS: &str =
    "select title, name from roles join films f on f.id = film join actors a on a.id = actor order by 1, 2";

fn link(title: &str, name: &str) -> String {
    format!(
        "insert into roles (film, actor) select f.id, a.id from films f, actors a where title = '{title}' and name = '{name}'"
    )
}

fn unlink(title: &str, name: &str) -> String {
    format!(
        "delete from roles where film in (select id from films where title = '{title}') and actor in (select id from actors where name = '{name}')"
    )
}

/// Both have the films F and G and the actors Ann, Bo and Cy, under other IDs. Ann and Bo play in F.
fn started(engine: Engine, keys: &str) -> (Site, [App; 2]) {
    let (site, [a, b]) = Site::new(engine, TYPES, [(TABLES, MAPS), (TABLES, &format!("{MAPS}\n{keys}"))]);
    a.execute("insert into actors (name) values ('Ann'), ('Bo'), ('Cy'); insert into films (title) values ('F'), ('G')");
    b.execute(
        "insert into actors (name) values ('Cy'), ('Bo'); insert into films (title) values ('G'), ('F')",
    );
    a.execute(&link("F", "Ann"));
    b.execute(&link("F", "Bo"));
    site.sync();
    assert_casts([&a, &b], &["F|Ann", "F|Bo"]);
    (site, [a, b])
}

#[track_caller]
fn assert_casts(apps: [&App; 2], expected: &[&str]) {
    assert_eq!(apps.map(|app| app.rows(CASTS)), [expected, expected]);
}

fn links_follow_their_records_whatever_their_ids(engine: Engine) {
    for keys in ["", POLL] {
        let (site, [a, b]) = started(engine, keys);
        site.morhub("check").exits(0);
        b.execute("update roles set part = 'lead'");
        a.execute(&format!(
            "insert into actors (name) values ('Di'); {}; {}",
            link("F", "Di"),
            unlink("F", "Ann")
        ));
        b.execute(&format!(
            "insert into films (title) values ('H'); {}; {}",
            link("H", "Ann"),
            link("F", "Cy")
        ));
        let plan = &site.json("plan")[0];
        let samples = plan["tables"].as_array().unwrap().iter().filter(|table| table["system"] == "a");
        let samples = samples.flat_map(|table| table["samples"].as_array().unwrap());
        let new_film = samples.into_iter().find(|sample| sample["values"]["title"] == "H").unwrap();
        assert_eq!(new_film["values"]["actors"], serde_json::json!(["1"]), "Ann's ID there");
        site.sync();
        assert_casts([&a, &b], &["F|Bo", "F|Cy", "F|Di", "H|Ann"]);
        assert_eq!(b.count("roles where part = 'lead'"), 1, "a link that stays is not touched");
        assert_eq!(b.count("morhub_saved"), 1, "one that goes is saved with its other columns");
        site.morhub("verify").exits(0);
        site.assert_quiet(&[&a, &b]);
    }
}

fn a_member_without_a_row_is_a_problem_and_no_removal(engine: Engine) {
    let (site, [a, b]) = started(engine, "");
    site.reconfigure("[systems.b.map]\nactor = { ", "[systems.b.map]\nactor = { create = false, ");
    a.execute(&format!("insert into actors (name) values ('Di'); {}; {}", link("F", "Di"), link("F", "Cy")));
    b.execute(&unlink("F", "Bo"));
    assert_mentions(&site.sync_with_problems(&["parent|b|2"]), &["`actors` refers to actor"]);
    assert_eq!([a.rows(CASTS), b.rows(CASTS)].concat(), ["F|Ann", "F|Cy", "F|Di", "F|Ann", "F|Cy"]);
    b.execute("insert into actors (name) values ('Di')");
    site.sync();
    assert_casts([&a, &b], &["F|Ann", "F|Cy", "F|Di"]);
}

fn a_deleted_actor_leaves_every_cast(engine: Engine) {
    let (site, [a, b]) = started(engine, "");
    a.execute("delete from roles where actor = 2; delete from actors where id = 2; insert into actors (id, name) values (2, 'Di')");
    a.execute(&link("F", "Di"));
    site.sync();
    assert_casts([&a, &b], &["F|Ann", "F|Di"]);
    b.execute("delete from actors where name = 'Ann'");
    site.sync();
    assert_casts([&a, &b], &["F|Di"]);
    assert_eq!(a.rows("select name from actors order by 1"), ["Cy", "Di"]);
}

fn links_that_go_with_morhubs_own_delete_are_no_removal(engine: Engine) {
    let (site, [a, b]) = started(engine, "");
    b.execute("alter table actors add gone integer not null default 0; update roles set part = 'lead'");
    site.reconfigure("[systems.a.map]\nactor = { ", "[systems.a.map]\nactor = { cascade = ['roles'], ");
    site.reconfigure("[systems.b.map]\nactor = { ", "[systems.b.map]\nactor = { on_delete.set.gone = 1, ");
    site.sync();
    b.execute("update actors set gone = 1 where name = 'Ann'");
    site.sync();
    assert_eq!([a.rows(CASTS), b.rows(CASTS)].concat(), ["F|Bo", "F|Ann", "F|Bo"]);
    site.morhub("verify").exits(0);
    site.assert_quiet(&[&a, &b]);
    b.execute("update actors set gone = 0");
    site.sync();
    assert_casts([&a, &b], &["F|Ann", "F|Bo"]);
    assert_eq!(b.count("roles where part = 'lead'"), 2);
}

fn a_film_comes_back_with_its_links(engine: Engine) {
    let (site, [a, b]) = started(engine, "");
    b.execute("update roles set part = 'lead'");
    let before = b.dump();
    a.execute("delete from roles; delete from films where title = 'F'");
    site.sync();
    assert_eq!(b.count("roles"), 0);
    site.morhub("undo --system a --since 1m --property deleted --yes");
    site.sync();
    assert_eq!(b.dump(), before);
    assert_casts([&a, &b], &["F|Ann", "F|Bo"]);
}

fn a_link_that_is_undone_comes_back_whole(engine: Engine) {
    let (site, [a, b]) = started(engine, "");
    b.execute("update roles set part = 'lead'");
    a.execute(&unlink("F", "Ann"));
    site.sync();
    site.morhub("undo --system a --since 1m --property actors --yes");
    site.sync();
    assert_eq!(b.count("roles where part = 'lead'"), 2);
}

fn an_erased_actor_leaves_every_cast(engine: Engine) {
    let (site, [a, b]) = started(engine, "");
    site.morhub("erase actor a:1 --yes").exits(0);
    site.sync();
    assert_casts([&a, &b], &["F|Bo"]);
    assert_eq!([a.count("actors"), b.count("actors")], [2, 2]);
}

#[test]
fn an_id_that_a_list_has_kept_does_not_become_the_row_that_takes_it() {
    let tables =
        "create table actors (id {id}, name text); create table films (id {id}, title text, actors text)";
    let maps = "actor = { table = 'actors', fields = { name = 'name' } }
        film = { table = 'films', fields = { title = 'title', actors = 'actors' } }";
    let (site, [a, b]) = Site::new(Engine::Sqlite, TYPES, [(TABLES, MAPS), (tables, maps)]);
    b.execute("insert into actors (name) values ('Ann'), ('Bo'); insert into films (title, actors) values ('F', '[2]')");
    site.sync();
    b.execute("update actors set id = 20 where id = 2; insert into actors (id, name) values (2, 'Stranger')");
    site.sync();
    b.execute("update films set actors = '[2,1]'");
    site.sync();
    assert_eq!([a.rows(CASTS), b.rows("select actors from films")].concat(), ["F|Ann", "F|Bo", "[1,20]"]);
}

fn a_merge_and_an_unmerge_keep_the_cast(engine: Engine) {
    let (site, [a, b]) = started(engine, "");
    a.execute(&link("G", "Bo"));
    site.sync();
    let bo = site.json("get actor a:2")[0]["id"].clone();
    let links = [&a, &b].map(|app| app.rows("select film, actor from roles order by 1, 2"));
    site.morhub("merge actor a:1 a:2");
    site.sync();
    assert_eq!(site.json("get film a:1")[0]["properties"]["actors"].as_array().unwrap().len(), 1);
    assert_eq!([&a, &b].map(|app| app.rows("select film, actor from roles order by 1, 2")), links);
    a.execute("delete from roles where film = 2");
    site.sync();
    assert_eq!(b.count("roles"), 2);
    site.morhub(&format!("unmerge actor {}", bo.as_str().unwrap()));
    site.sync();
    assert_casts([&a, &b], &["F|Ann", "F|Bo"]);
}

fn an_actor_with_a_new_key_is_no_edit(engine: Engine) {
    let (site, [a, b]) = started(engine, "");
    let version = || site.json("get film a:1")[0]["version"].clone();
    let before = version();
    a.execute("update actors set id = 70 where name = 'Ann'");
    site.sync();
    assert_eq!(version(), before);
    b.execute(&unlink("F", "Ann"));
    site.sync();
    assert_casts([&a, &b], &["F|Bo"]);
}

fn no_link_is_lost_under_concurrent_writers(engine: Engine) {
    for keys in ["", POLL] {
        let (site, [a, b]) = started(engine, keys);
        a.execute("delete from roles; insert into actors (name) values ('a0'), ('a1'), ('a2'), ('b0'), ('b1'), ('b2')");
        site.sync();
        let config = site.config().replace("film.table", "film.brake = false\nfilm.table");
        site.configure(&config);
        let _hub = site.run();
        let casts = std::thread::scope(|scope| {
            let first = scope.spawn(|| toggle_links(&a.connect(), "a", 1));
            let second = toggle_links(&b.connect(), "b", 2);
            &first.join().unwrap() | &second
        });
        let expected = Vec::from_iter(casts.iter().map(String::as_str));
        a.wait_for(CASTS, &expected);
        b.wait_for(CASTS, &expected);
    }
}

/// Links and unlinks the actors whose names begin with `prefix`, and returns the links that are left.
fn toggle_links(app: &App, prefix: &str, seed: u64) -> BTreeSet<String> {
    let mut random = Rng::with_seed(seed);
    let mut links = BTreeSet::new();
    for _ in 0..150 {
        let (title, name) = (["F", "G"][random.usize(..2)], format!("{prefix}{}", random.u8(..3)));
        let pair = format!("{title}|{name}");
        if links.remove(&pair) {
            app.execute(&unlink(title, &name));
        } else {
            app.execute(&link(title, &name));
            links.insert(pair);
        }
    }
    links
}
