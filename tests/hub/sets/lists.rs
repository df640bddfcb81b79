//! Sets of values. System `a` has a row for each member, and `b` one column for all.

use crate::csv::drop_file;
use crate::harness::dump::{dump, load};
use crate::harness::{App, Engine, Site, assert_mentions, columns, on_every_engine, tick};

on_every_engine!(
    an_addition_here_and_a_removal_there_both_stand,
    a_member_that_cannot_be_held_is_a_problem_and_no_removal,
    one_refused_member_holds_up_no_other,
    the_brake_holds_a_mass_removal,
    an_undo_takes_back_one_systems_members,
    a_restored_master_forgets_neither_additions_nor_removals;
    on_servers: an_old_dump_brings_no_member_back,
    a_set_is_kept_in_the_servers_own_type,
);

const TYPES: &str = "[types.film]\nmatch = [['title']]\nproperties = { title = 'string', tags = { type = 'string', set = true } }";
const ROWS: &str = "create table films (id {id}, title varchar(40));
    create table tags (film bigint not null, tag varchar(20) not null check (tag not like 'bad%'), primary key (film, tag))";
const ROWS_MAP: &str = "film = { table = 'films', join.all = { table = 'tags', on = 'film' }, fields = { title = 'title', tags = 'all.tag' } }";
const LIST: &str = "create table films (id {id}, title varchar(40), tags varchar(60))";
const LIST_MAP: &str = "film.table = 'films'\nfilm.fields = { title = 'title', tags = 'tags' }";
const SEPARATED_MAP: &str =
    "film.table = 'films'\nfilm.fields = { title = 'title', tags = { column = 'tags', separator = ', ' } }";
const TAGS: &str = "select tag from tags where film = 1 order by tag";
const CELL: &str = "select tags from films where id = 1";

/// Both have so many films with the tags a and b.
fn with_films(engine: Engine, count: usize, list: (&str, &str)) -> (Site, [App; 2]) {
    let (site, [a, b]) = Site::new(engine, TYPES, [(ROWS, ROWS_MAP), list]);
    let films = Vec::from_iter((1..=count).map(|n| format!("('F{n}')")));
    a.execute(&format!(
        "insert into films (title) values {}; insert into tags select id, 'a' from films; insert into tags select id, 'b' from films",
        films.join(", ")
    ));
    site.sync();
    (site, [a, b])
}

fn an_addition_here_and_a_removal_there_both_stand(engine: Engine) {
    let polled = format!("{LIST_MAP}\nfilm.capture = 'poll'");
    for (map, edit, expected) in [
        (LIST_MAP, r#"["d", "b"]"#, r#"["d","c"]"#),
        (&polled, r#"["d", "b"]"#, r#"["d","c"]"#),
        (SEPARATED_MAP, "d,b ", "d, c"),
    ] {
        let (site, [a, b]) = with_films(engine, 1, (LIST, map));
        site.morhub("check").exits(0);
        a.execute("delete from tags where tag = 'b'; insert into tags values (1, 'c')");
        b.execute(&format!("update films set tags = '{edit}'"));
        site.sync();
        assert_eq!([a.rows(TAGS), b.rows(CELL)].concat(), ["c", "d", expected]);
        assert_eq!(site.json("get film a:1")[0]["properties"]["tags"], serde_json::json!(["c", "d"]));
        site.morhub("verify").exits(0);
        site.assert_quiet(&[&a, &b]);
    }
}

fn a_member_that_cannot_be_held_is_a_problem_and_no_removal(engine: Engine) {
    let (site, [a, b]) = with_films(engine, 1, (LIST, SEPARATED_MAP));
    a.execute("insert into tags values (1, 'c'), (1, 'x,y')");
    assert_mentions(&site.sync_with_problems(&["refused|b|1"]), &["\"x,y\" would not be read back"]);
    b.execute("update films set tags = 'b, c, d'");
    site.sync_with_problems(&["refused|b|1"]);
    assert_eq!(a.rows(TAGS), ["b", "c", "d", "x,y"]);
    a.execute("delete from tags where tag = 'x,y'");
    site.sync();
    site.morhub("verify").exits(0);
}

fn one_refused_member_holds_up_no_other(engine: Engine) {
    let (site, [a, b]) = with_films(engine, 1, (LIST, SEPARATED_MAP));
    b.execute("update films set tags = 'b, bad, c, d'");
    assert_mentions(&site.sync_with_problems(&["refused|a|1"]), &["for the member \"bad\""]);
    b.execute("insert into films (title, tags) values ('New', 'bad, e')");
    site.morhub("sync");
    assert_eq!(columns(&site.problems(), &["kind", "property"]), ["refused|tags"; 2]);
    assert_eq!(a.rows("select tag from tags order by tag"), ["b", "c", "d", "e"]);
    assert_eq!(b.rows(CELL), ["b, bad, c, d"]);

    a.execute("create unique index one_film_each on tags (tag)");
    b.execute("insert into films (title, tags) values ('Clash', 'e, f')");
    site.morhub("sync");
    assert_eq!(a.rows("select tag from tags join films on id = film where title = 'Clash'"), ["f"]);
}

fn the_brake_holds_a_mass_removal(engine: Engine) {
    let (site, [a, b]) = with_films(engine, 30, (LIST, SEPARATED_MAP));
    a.execute("update tags set tag = 'slip' where tag = 'a'");
    assert_mentions(
        &site.sync_with_problems(&["brake|a|null"]),
        &["30 of the 30 rows of films have lost members of `tags`"],
    );
    a.execute("insert into tags values (1, 'later')");
    site.sync_with_problems(&["brake|a|null"]);
    site.morhub("problems discard --all");
    site.sync();
    assert_eq!((a.rows(TAGS), a.count("tags")), (["a", "b", "later"].map(String::from).into(), 61));

    a.execute("delete from tags where tag = 'b'");
    site.sync_with_problems(&["brake|a|null"]);
    site.morhub("problems approve --all");
    site.sync();
    assert_eq!(b.count("films where tags = 'a'"), 29);
}

fn an_undo_takes_back_one_systems_members(engine: Engine) {
    let (site, [a, b]) = with_films(engine, 1, (LIST, SEPARATED_MAP));
    b.execute("update films set tags = 'b, c'");
    a.execute("insert into tags values (1, 'd')");
    site.sync();
    let mut history =
        columns(&site.json("history film a:1 --property tags"), &["value", "included", "system"]);
    history.sort();
    assert_eq!(history, ["a|false|b", "a|true|a", "b|true|a", "c|true|b", "d|true|a"]);
    site.morhub("undo --system b --since 1m --property tags --yes").exits(0);
    site.sync();
    assert_eq!([a.rows(TAGS), b.rows(CELL)].concat(), ["a", "b", "d", "b, d, a"]);
}

fn a_restored_master_forgets_neither_additions_nor_removals(engine: Engine) {
    let (site, [a, b]) = with_films(engine, 1, (LIST, SEPARATED_MAP));
    a.execute("insert into tags values (1, 'x,y')");
    site.sync_with_problems(&["refused|b|1"]);
    site.morhub("backup backup.db").exits(0);
    b.execute("update films set tags = 'b, c'");
    site.sync_with_problems(&["refused|b|1"]);
    site.morhub("restore backup.db").exits(0);
    site.sync_with_problems(&["refused|b|1"]);
    assert_eq!([a.rows(TAGS), b.rows(CELL)].concat(), ["b", "c", "x,y", "b, c"]);
}

#[test]
fn a_restored_master_keeps_an_addition_that_comes_late_and_each_ones_time() {
    let (site, [a, b, c]) =
        Site::new(Engine::Sqlite, TYPES, [(ROWS, ROWS_MAP), (LIST, SEPARATED_MAP), (LIST, SEPARATED_MAP)]);
    a.execute("insert into films (title) values ('F'); insert into tags values (1, 'a')");
    site.sync();
    site.morhub("backup backup.db").exits(0);
    site.morhub("pause a").exits(0);
    a.execute("insert into tags values (1, 'late')");
    for tags in ["a, good", "a, good, faulty"] {
        tick();
        b.execute(&format!("update films set tags = '{tags}'"));
        site.morhub("sync");
    }
    let time_of_faulty = || {
        let history = site.json("history film a:1 --property tags");
        history.into_iter().find(|line| line["value"] == "faulty").unwrap()["time"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let since = time_of_faulty();
    site.morhub("restore backup.db").exits(0);
    site.morhub("pause c").exits(0);
    site.morhub("resume a");
    site.morhub("sync");
    site.morhub("resume c");
    site.sync();
    assert_eq!(
        (a.rows(TAGS), time_of_faulty()),
        (["a", "faulty", "good", "late"].map(String::from).into(), since.clone())
    );
    site.morhub(&format!("undo --system b --since {since} --yes"));
    site.sync();
    assert_eq!([a.rows(TAGS), c.rows(CELL)].concat(), ["a", "good", "late", "a, good, late"]);
}

fn an_old_dump_brings_no_member_back(engine: Engine) {
    let (site, [a, b]) = with_films(engine, 1, (LIST, SEPARATED_MAP));
    let old = dump(engine, &b, None);
    a.execute("delete from tags where tag = 'a'");
    b.execute("update films set title = 'G'");
    site.sync();
    load(engine, &b, &old);
    b.execute("update films set tags = 'a, b, n'");
    site.sync();
    assert_eq!([a.rows(TAGS), b.rows(CELL)].concat(), ["b", "n", "b, n"]);
}

#[test]
fn a_member_that_is_too_long_leaves_room_for_the_others() {
    let (site, [a, b]) = with_films(Engine::Sqlite, 1, (&LIST.replace("(60)", "(12)"), SEPARATED_MAP));
    a.execute("insert into tags values (1, 'a long one'), (1, 'c')");
    site.sync_with_problems(&["refused|b|1"]);
    assert_eq!(b.rows(CELL), ["a, b, c"]);
}

fn a_set_is_kept_in_the_servers_own_type(engine: Engine) {
    let table = LIST.replace("varchar(60)", engine.pick("", "text[]", "set('c', 'b', 'a')"));
    let (site, [a, b]) = with_films(engine, 1, (&table, LIST_MAP));
    site.morhub("check").exits(0);
    b.execute(&format!("update films set tags = '{}'", engine.pick("", "{b}", "b")));
    a.execute("insert into tags values (1, 'c')");
    site.sync();
    assert_eq!([a.rows(TAGS), b.rows(CELL)].concat(), ["b", "c", engine.pick("", "{b,c}", "c,b")]);
    site.assert_quiet(&[&a, &b]);
}

#[test]
fn what_cannot_be_read_stays_in_its_list() {
    let (site, [a, b]) = with_films(Engine::Sqlite, 1, (LIST, LIST_MAP));
    b.execute(r#"update films set tags = '["a", {"x": 1}, "c"]'"#);
    a.execute("insert into tags values (1, 'd')");
    site.sync_with_problems(&["unreadable|b|1"]);
    assert_eq!([a.rows(TAGS), b.rows(CELL)].concat(), ["a", "c", "d", r#"["a",{"x":1},"c","d"]"#]);

    b.execute("update films set tags = 'a, e'");
    a.execute("insert into tags values (1, 'f')");
    assert_mentions(
        &site.sync_with_problems(&["refused|b|1", "unreadable|b|1"]),
        &["give the field `separator`"],
    );
    b.execute(r#"update films set tags = '["a", "e"]'"#);
    site.sync();
    assert_eq!(a.rows(TAGS), ["a", "e", "f"]);
}

#[test]
fn a_member_that_went_while_uninstalled_is_asked_about() {
    let (site, [a, b]) = with_films(Engine::Sqlite, 1, (LIST, SEPARATED_MAP));
    site.morhub("uninstall b").exits(0);
    b.execute("update films set tags = 'b, c'");
    site.morhub("install b");
    assert_mentions(&site.sync_with_problems(&["conflict|b|1"]), &["`tags` without \"a\""]);
    site.morhub("problems approve --all");
    site.sync();
    assert_eq!([a.rows(TAGS), b.rows(CELL)].concat(), ["b", "c", "b, c"]);
}

#[test]
fn an_api_has_a_set_as_a_list() {
    let (site, [a]) = Site::new(Engine::Sqlite, TYPES, [(ROWS, ROWS_MAP)]);
    let b = site.add(Engine::Rest, "b", LIST, LIST_MAP);
    site.reconfigure("[systems.b]\n", "[systems.b]\nread_lag = '0s'\n");
    a.execute("insert into films (title) values ('F'); insert into tags values (1, 'a'), (1, 'b')");
    site.sync();
    b.execute(r#"update films set tags = '["b", "c"]'"#);
    a.execute("insert into tags values (1, 'd')");
    site.sync();
    assert_eq!([a.rows(TAGS), b.rows(CELL)].concat(), ["b", "c", "d", r#"["b","c","d"]"#]);
    site.assert_quiet(&[&a, &b]);
}

#[test]
fn a_file_has_a_set_in_one_cell() {
    let (site, [a]) = Site::new(Engine::Sqlite, TYPES, [(ROWS, ROWS_MAP)]);
    let fields = "fields = { title = 'Title', tags = { column = 'Tags', separator = '|' } }";
    site.extend(&format!(
        "[systems.in]\nurl = 'csv://.'\nmap.film = {{ path = 'in*.csv', key = ['Title'], {fields} }}
        [systems.out]\nurl = 'csv://.'\nmap.film = {{ path = 'out.csv', mode = 'subscribe', {fields} }}"
    ));
    drop_file(&site, "in1.csv", "Title,Tags\nF,a | b\n", 3600);
    site.sync();
    a.execute("insert into tags values (1, 'c')");
    drop_file(&site, "in2.csv", "Title,Tags\nF,b|d\n", 600);
    site.sync();
    assert_eq!(a.rows(TAGS), ["b", "c", "d"]);
    let written = std::fs::read_to_string(site.path("out.csv")).unwrap();
    assert!(written.contains("b|c|d") || written.contains("b|d|c"), "{written}");
}

#[test]
fn mistakes_say_why() {
    let (site, _) = Site::new(Engine::Sqlite, TYPES, [(ROWS, ROWS_MAP), (LIST, LIST_MAP)]);
    let sound = site.config();
    for (old, new, words) in [
        ("[['title']]", "[['tags']]", "cannot be part of a match key"),
        ("set = true", "set = true, group = 'g'", "a set goes with none of"),
        ("type = 'string', set", "type = 'json', set", "single values"),
        ("tags = 'tags'", "tags = { read = 'tags' }", "without expressions"),
        ("tags = 'tags'", "tags = 'id'", "`tags` is a set, but column id"),
        ("tags = 'all.tag'", "tags = 'all.film'", "links them to the record"),
        (
            "title = 'title', tags = 'all.tag'",
            "title = 'all.film', tags = 'all.tag'",
            "`title` cannot use that too",
        ),
        (
            "title = 'title', tags = 'tags'",
            "title = { column = 'title', separator = ',' }",
            "with `set = true`",
        ),
        ("film.table = 'films'", "film.table = 'films'\nfilm.capture = 'staging'", "cannot go with a set"),
    ] {
        site.configure(&sound);
        site.reconfigure(old, new);
        site.morhub("check").fails(2, &[words]);
    }
}
