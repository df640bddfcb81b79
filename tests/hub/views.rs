//! Maps whose `table` is a view.

use crate::harness::people::{self, PEOPLE, TYPES};
use crate::harness::{App, Engine, Site, assert_mentions, on_every_engine, wait_until};

on_every_engine!(
    a_view_is_synced_both_ways,
    a_map_must_fit_its_view,
    a_view_that_cannot_be_updated_is_only_read,
    two_rows_with_one_key_are_neither_read_nor_written,
    a_write_that_would_take_a_row_out_of_the_view_is_refused,
    a_delete_that_may_cascade_beneath_the_view_is_held,
    so_is_one_that_would_lose_a_column_which_the_view_hides,
    plan_foretells_a_delete_through_a_view,
    a_view_that_is_dropped_or_replaced_deletes_nothing,
    a_view_whose_table_is_gone_deletes_nothing;
    on_servers: a_row_that_is_locked_beneath_the_view_keeps_its_edit, a_view_that_is_unsafe_to_write_is_only_read,
);

const TABLE: &str = "create table people (id {id}, email varchar(60), name varchar(40), city varchar(40), phone varchar(20));";
const ANN_AND_BO: &str = "insert into people (email, name, city, phone) values ('ann@x.no', 'Ann', 'Oslo', '1'), ('bo@x.no', 'Bo', 'Rome', '2')";
const SHOWN: &str = "select id as nr, email, name, city, phone from people where city <> 'Gone'";
const KEYS: &str = "key = ['nr']\ncapture = 'poll'\nevery = '50ms'";

/// Makes the view `folk`. SQLite writes to a view only through triggers.
fn view(engine: Engine, query: &str) -> String {
    let triggers = "
        create trigger folk_insert instead of insert on folk begin
            insert into people (id, email, name, city, phone) values (new.nr, new.email, new.name, new.city, new.phone);
        end;
        create trigger folk_update instead of update on folk begin
            update people set email = new.email, name = new.name, city = new.city, phone = new.phone where id = old.nr;
        end;
        create trigger folk_delete instead of delete on folk begin delete from people where id = old.nr; end";
    format!("create view folk as {query}; {}", engine.pick(triggers, "", ""))
}

/// `a` has a table, and `b` has Ann as 1 and Bo as 2 beneath the view `folk`, which `sql` makes.
fn unsynced(engine: Engine, sql: &str, keys: &str) -> (Site, [App; 2]) {
    let map = people::map(keys).replace("'people'", "'folk'");
    Site::new(engine, TYPES, [(TABLE, &people::map("")), (&format!("{TABLE} {ANN_AND_BO}; {sql}"), &map)])
}

fn writable(engine: Engine) -> String {
    format!("{KEYS}{}", engine.pick("\ninsert.nr.next = true", "", ""))
}

fn synced(engine: Engine) -> (Site, [App; 2]) {
    let (site, apps) = unsynced(engine, &view(engine, SHOWN), &writable(engine));
    site.sync();
    (site, apps)
}

fn wait_for_problem(site: &Site, words: &str) {
    wait_until(&format!("a problem says {words:?}"), || site.morhub("problems").stdout.contains(words));
}

fn a_view_is_synced_both_ways(engine: Engine) {
    let (site, [a, b]) = unsynced(engine, &view(engine, SHOWN), &writable(engine));
    let schema = b.schema();
    a.execute("insert into people (email, name, city) values ('cy@x.no', 'Cy', 'Riga')");
    site.morhub("check").exits(0);
    site.morhub("plan").exits(0).prints(&["insert"]);
    site.sync();
    a.execute("update people set city = 'Lund' where name = 'Ann'; delete from people where name = 'Bo'");
    b.execute("update people set city = 'Bern' where name = 'Cy'");
    site.morhub("plan").exits(0).prints(&["Oslo → Lund", "delete"]);
    site.sync();
    assert_eq!([a.rows(PEOPLE), b.rows(PEOPLE)], [["Ann|Lund", "Cy|Bern"]; 2]);
    assert_eq!(b.count("morhub_saved"), 1);
    b.execute("delete from people where name = 'Cy'");
    site.sync();
    assert_eq!(a.rows(PEOPLE), ["Ann|Lund"]);
    site.morhub("verify").exits(0);
    site.assert_quiet(&[&a, &b]);
    b.let_read("people");
    let proposer = Site::empty();
    let url = b.url().replace("sqlite://", &format!("sqlite://{}/", site.folder().display()));
    proposer.morhub(&format!("init b={url}")).exits(0);
    assert!(proposer.config().contains("people") && !proposer.config().contains("folk"));
    site.morhub("uninstall b").exits(0);
    assert!(schema.iter().all(|name| b.schema().contains(name)));
}

fn a_map_must_fit_its_view(engine: Engine) {
    let (site, [_, b]) = unsynced(engine, &view(engine, SHOWN), &writable(engine));
    let sound = site.config();
    let poll = "person.capture = 'poll'\nperson.every = '50ms'";
    let join = "person.table = 'people'\nperson.join.more = { table = 'folk', on = 'nr' }";
    for (old, new, words) in [
        ("person.key = ['nr']", "", "folk is a view; name the columns"),
        (poll, "", "set `capture = \"poll\"`"),
        (poll, "person.capture = 'staging'", "set `capture = \"poll\"`"),
        ("person.table = 'folk'", join, "joins need tables"),
    ] {
        site.reconfigure(old, new);
        site.morhub("check").fails(2, &[words]);
        site.configure(&sound);
    }
    if engine == Engine::Sqlite {
        site.reconfigure("person.insert.nr.next = true", "");
        site.morhub("check").fails(2, &["does not tell the key"]);
        b.execute("drop trigger folk_insert; drop trigger folk_delete");
        site.morhub("check").fails(2, &["set `create = false`", "set `on_delete = \"keep\"`"]);
    }
}

fn a_view_that_cannot_be_updated_is_only_read(engine: Engine) {
    let kind = engine.pick("view", "materialized view", "view");
    let sql = format!("create {kind} folk as select distinct id as nr, email, name, city, phone from people");
    let (site, [a, b]) = unsynced(engine, &sql, KEYS);
    site.morhub("check").fails(2, &["cannot be updated", "set `mode = \"publish\"`"]);
    site.extend("person.mode = 'publish'");
    site.sync();
    b.execute(&format!(
        "update people set city = 'Lund'; {}",
        engine.pick("", "refresh materialized view folk", "")
    ));
    site.sync();
    assert_eq!(a.rows(PEOPLE), ["Ann|Lund", "Bo|Lund"]);
}

fn two_rows_with_one_key_are_neither_read_nor_written(engine: Engine) {
    let keys = "key = ['email']\ncapture = 'poll'\nevery = '50ms'";
    let (site, [a, b]) = unsynced(engine, &view(engine, SHOWN), keys);
    let twin = "insert into people (email, name, city) values ('ann@x.no', 'Twin', 'Riga')";
    b.execute(twin);
    site.morhub("check").fails(2, &["several rows of the view folk have the key", "ann@x.no"]);
    b.execute("delete from people where name = 'Twin'");
    let _hub = site.run();
    a.wait_for(PEOPLE, &["Ann|Oslo", "Bo|Rome"]);
    b.execute(twin);
    a.execute("update people set city = 'Lund' where name = 'Ann'");
    wait_for_problem(&site, "several rows of the view folk");
    assert_eq!(a.rows(PEOPLE), ["Ann|Lund", "Bo|Rome"]);
    assert_eq!(b.rows(PEOPLE), ["Ann|Oslo", "Bo|Rome", "Twin|Riga"]);
    b.execute("delete from people where name = 'Twin'");
    b.wait_for(PEOPLE, &["Ann|Lund", "Bo|Rome"]);
}

fn a_write_that_would_take_a_row_out_of_the_view_is_refused(engine: Engine) {
    let (site, [a, b]) = synced(engine);
    a.execute(
        "update people set city = case name when 'Ann' then 'Gone' else 'Lund' end;
         insert into people (email, name, city) values ('cy@x.no', 'Cy', 'Gone')",
    );
    let problems = site.sync_with_problems(&["refused|b|1", "refused|b|null"]);
    assert_mentions(&problems, &["the view would not show the row"]);
    assert_eq!(a.rows(PEOPLE), ["Ann|Gone", "Bo|Lund", "Cy|Gone"]);
    assert_eq!(b.rows(PEOPLE), ["Ann|Oslo", "Bo|Lund"]);
}

fn a_delete_that_may_cascade_beneath_the_view_is_held(engine: Engine) {
    for action in ["cascade", "set null"] {
        let (site, [a, b]) = synced(engine);
        b.execute(&format!(
            "create table visits (person bigint, foreign key (person) references people (id) on delete {action});
             insert into visits values (1)"
        ));
        a.execute("delete from people where name = 'Ann'");
        assert_mentions(&site.sync_with_problems(&["children|b|1"]), &["any rows of `visits`"]);
        assert_eq!((b.count("people"), b.count("visits where person = 1")), (2, 1));
        site.morhub("problems approve --all").exits(0);
        assert_eq!(
            (b.count("people"), b.count("visits where person = 1"), b.count("morhub_saved")),
            (1, 0, 1)
        );
    }
    let (site, [a, b]) = synced(engine);
    let start = "create trigger tidy after delete on people for each row";
    b.execute("create table notes (body varchar(9)); insert into notes values ('one'), ('two')");
    b.execute(&match engine {
        Engine::Postgres => format!(
            "create function tidy() returns trigger language plpgsql as $$ begin delete from notes; return null; end $$;
             {start} execute function tidy()"
        ),
        _ => format!("{start} begin delete from notes; end"),
    });
    site.grant();
    a.execute("delete from people where name = 'Ann'");
    assert_mentions(&site.sync_with_problems(&["children|b|1"]), &["2 rows of `notes`"]);
    assert_eq!((b.count("people"), b.count("notes")), (2, 2));
}

fn so_is_one_that_would_lose_a_column_which_the_view_hides(engine: Engine) {
    let sql = format!("alter table people add password varchar(20); {}", view(engine, SHOWN));
    let (site, [a, b]) = unsynced(engine, &sql, &writable(engine));
    site.sync();
    a.execute("delete from people where name = 'Ann'");
    assert_mentions(&site.sync_with_problems(&["children|b|1"]), &["any rows of `people`"]);
    site.morhub("problems approve --all");
    site.sync();
    assert_eq!(b.rows(PEOPLE), ["Bo|Rome"]);

    let masked = SHOWN.replace("phone from", "phone, substr(card, 1, 2) as card from");
    let sql = format!("alter table people add card varchar(20); {}", view(engine, &masked));
    let (site, [a, _]) = unsynced(engine, &sql, &writable(engine));
    site.sync();
    a.execute("delete from people where name = 'Ann'");
    assert_mentions(&site.sync_with_problems(&["children|b|1"]), &["the view folk may not show all"]);
}

fn plan_foretells_a_delete_through_a_view(engine: Engine) {
    let (site, [a, _]) = synced(engine);
    a.execute("delete from people where name = 'Ann'");
    let plan = &site.json("plan")[0];
    assert_eq!((&plan["tables"][1]["delete"], &plan["problems"]), (&1.into(), &0.into()));
}

fn a_view_that_is_dropped_or_replaced_deletes_nothing(engine: Engine) {
    let (site, [a, b]) = synced(engine);
    let _hub = site.run();
    let replace = |query: &str| {
        b.execute(&match engine {
            Engine::Sqlite => format!("begin immediate; drop view folk; {}; commit", view(engine, query)),
            _ => format!("create or replace view folk as {query}"),
        });
    };
    let narrower = format!("{SHOWN} and name <> 'Bo'");
    replace(&narrower);
    wait_for_problem(&site, "has been replaced");
    a.execute("update people set city = 'Lund' where name = 'Bo'");
    replace(SHOWN);
    b.wait_for(PEOPLE, &["Ann|Oslo", "Bo|Lund"]);
    b.execute("drop view folk");
    wait_for_problem(&site, "there is no table");
    b.execute(&view(engine, &narrower));
    site.grant();
    wait_for_problem(&site, "has been replaced");
    assert_eq!(a.rows(PEOPLE), ["Ann|Oslo", "Bo|Lund"]);
    site.morhub("rescan b");
    a.wait_for(PEOPLE, &["Ann|Oslo"]);
}

fn a_view_whose_table_is_gone_deletes_nothing(engine: Engine) {
    let (site, [a, b]) = synced(engine);
    b.execute(engine.pick("drop table people", "drop table people cascade", "drop table people"));
    assert_mentions(&site.sync_with_problems(&["table|b|null"]), &["folk", "none counts as deleted"]);
    assert_eq!(a.count("people"), 2);
}

fn a_row_that_is_locked_beneath_the_view_keeps_its_edit(engine: Engine) {
    let (site, [a, b]) = synced(engine);
    let (_hub, slow) = (site.run(), b.connect());
    slow.execute("begin; update people set city = 'Bern' where id = 1");
    a.execute("update people set city = 'Lund'");
    b.wait_for(PEOPLE, &["Ann|Oslo", "Bo|Lund"]);
    slow.execute("commit");
    // A poll dates the edit when it sees it, so it is the newer one.
    a.wait_for(PEOPLE, &["Ann|Bern", "Bo|Lund"]);
    assert_eq!(b.rows(PEOPLE), ["Ann|Bern", "Bo|Lund"]);
}

const TOWNS: &str = "create table towns (town varchar(40), code varchar(9));";

/// PostgreSQL's triggers for an update of `folk`.
const REDIRECT: &str = "
    create function redirect() returns trigger language plpgsql as
        $$ begin update people set city = new.city where id = old.nr; return new; end $$;
    create trigger redirect instead of update on folk for each row execute function redirect()";

fn a_view_that_is_unsafe_to_write_is_only_read(engine: Engine) {
    let joined =
        "select id as nr, email, name, city, code as phone from people left join towns on town = city";
    let cases = match engine {
        Engine::Postgres => [
            (format!("create view folk as {joined}; {REDIRECT}"), "cannot be locked"),
            (
                format!("create view folk as {SHOWN} union all {SHOWN} and id < 0; {REDIRECT}"),
                "cannot be locked",
            ),
        ],
        _ => [
            (view(engine, &joined.replace("left ", "")), "just one table"),
            (format!("alter table people engine = MyISAM; {}", view(engine, SHOWN)), "not InnoDB"),
        ],
    };
    for (sql, words) in cases {
        let (site, _apps) = unsynced(engine, &format!("{TOWNS} {sql}"), KEYS);
        site.morhub("check").fails(2, &[words, "set `mode = \"publish\"`"]);
        site.extend("person.mode = 'publish'");
        site.sync();
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_view_with_a_join_takes_the_writes_that_it_has_triggers_for() {
    let sql = format!(
        "{TOWNS} insert into towns values ('Oslo', '47'), ('Lund', '46');
         create view folk as select id as nr, email, name, city, phone from people join towns on town = city; {REDIRECT}"
    );
    let (site, [a, b]) = unsynced(Engine::Postgres, &sql, KEYS);
    site.morhub("check").fails(2, &["set `create = false`", "set `on_delete = \"keep\"`"]);
    site.extend("person.create = false\nperson.on_delete = 'keep'");
    site.sync();
    a.execute("update people set city = 'Lund'");
    site.sync();
    assert_eq!(b.rows(PEOPLE), ["Ann|Lund", "Bo|Rome"]);
}
