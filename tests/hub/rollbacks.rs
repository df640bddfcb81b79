//! Data that went back in time is not taken for new edits.

use crate::harness::dump::{Loading, dump, dump_with, load};
use crate::harness::people::{self, POLL, crowd};
use crate::harness::shop::assert_both;
use crate::harness::{App, Engine, Site, assert_mentions, on_every_engine, on_rest, wait_until};

on_every_engine!(
    a_table_from_an_old_dump_is_held_and_put_right,
    a_rollback_that_is_approved_spreads,
    a_dump_that_is_loaded_to_mend_a_slip_is_held,
    a_dump_that_lacks_only_new_rows_is_held,
    a_table_that_is_refilled_with_old_rows_is_held,
    a_polled_table_that_goes_back_is_held,
    a_small_restore_of_a_polled_table_is_held,
    a_small_restore_by_data_alone_is_held,
    unlogged_changes_flow_unless_they_are_old;
    on_servers: a_whole_dump_is_loaded_under_a_running_hub,
    a_table_that_is_away_during_a_resync_regains_its_rows,
    so_does_one_that_the_dump_had_not_mapped_yet,
);

on_rest!(a_polled_table_that_goes_back_is_held, a_small_restore_of_a_polled_table_is_held);

const HELD: &str = "rollback|a|null";
const SUSPENDED: &str = "table|a|null";
const CITIES: &str = "select city, count(*) from people group by city order by city";
const STOCKS: &str = "select stock from stocks order by id";
const LATE: &str = "insert into people (email, name, city) values ('late@x.no', 'Late', 'Riga')";

/// Both have 60 people in Oslo.
fn crowded(engine: Engine, keys: &str) -> (Site, [App; 2]) {
    let (site, [a, b]) = people::empty(engine, [keys, ""]);
    if engine == Engine::Rest {
        site.reconfigure("[systems.a]\n", "[systems.a]\nread_lag = '0s'\n");
    }
    let rows = Vec::from_iter((1..=60).map(|n| format!("('{n}@x.no', 'P{n}', 'Oslo')")));
    a.execute(&format!("insert into people (email, name, city) values {}", rows.join(", ")));
    site.sync();
    (site, [a, b])
}

fn a_table_from_an_old_dump_is_held_and_put_right(engine: Engine) {
    let (site, [a, b]) = crowded(engine, "");
    let old = dump(engine, &a, Some("people"));
    b.execute(&format!("update people set city = 'Bern' where name in ('P1', 'P2'); {LATE}"));
    site.sync();
    load(engine, &a, &old);
    // The stranger gets the ID that the late row had.
    a.execute(
        "update people set phone = '7' where name = 'P1';
         insert into people (email, name, city) values ('new@x.no', 'New', 'Pisa')",
    );
    assert_mentions(&site.sync_with_problems(&[HELD]), &["2 of its", "1 are missing"]);
    assert_eq!(b.rows(CITIES), ["Bern|2", "Oslo|58", "Pisa|1", "Riga|1"]);
    assert_eq!(b.rows("select name from people where phone = '7'"), ["P1"]);
    let kept = b.dump();
    site.morhub("problems discard --all").exits(0);
    assert_eq!((a.rows(CITIES), b.dump()), (b.rows(CITIES), kept));
    site.assert_quiet(&[&a, &b]);
}

fn a_dump_that_is_loaded_to_mend_a_slip_is_held(engine: Engine) {
    let (site, [a, b]) = crowded(engine, "");
    let old = dump(engine, &a, Some("people"));
    b.execute(&format!("update people set city = 'Bern' where name in ('P1', 'P2'); {LATE}"));
    site.sync();
    for (slip, is_seen) in
        [("delete from people", true), ("delete from people", false), ("update people set city = null", true)]
    {
        a.execute(slip);
        if is_seen {
            site.sync_with_problems(&["brake|a|null"]);
        }
        load(engine, &a, &old);
        site.sync_with_problems(&[HELD]);
        site.morhub("problems discard --all").exits(0);
        assert_both([&a, &b], CITIES, &["Bern|2", "Oslo|58", "Riga|1"]);
    }
}

fn a_rollback_that_is_approved_spreads(engine: Engine) {
    let (site, [a, b]) = crowded(engine, "");
    let old = dump(engine, &a, Some("people"));
    a.execute(&format!("update people set city = 'Bern', phone = '1'; {LATE}"));
    site.sync();
    let _hub = site.run();
    load(engine, &a, &old);
    site.sync_with_problems(&[HELD]);
    site.morhub("problems approve --all").exits(0);
    assert_both([&a, &b], "select city, count(*), count(phone) from people group by city", &["Oslo|60|0"]);
}

fn a_dump_that_lacks_only_new_rows_is_held(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["", ""]);
    a.execute(&format!("{}; {}", people::ANN, people::BO));
    let from_before_morhub = dump(engine, &a, Some("people"));
    site.sync();
    let with_triggers = dump(engine, &a, Some("people"));
    b.execute(LATE);
    site.sync();
    for old in [with_triggers, from_before_morhub] {
        load(engine, &a, &old);
        site.sync_with_problems(&[HELD]);
        site.morhub("problems discard --all").exits(0);
        assert_both([&a, &b], CITIES, &["Oslo|1", "Riga|1", "Rome|1"]);
    }
}

fn refill(engine: Engine, keys: &str) {
    let (site, [a, b]) = crowded(engine, keys);
    b.execute(&format!("update people set city = 'Bern' where name like 'P1%'; {LATE}"));
    site.sync();
    a.execute(&format!("begin; delete from people; {}; commit", crowd(1..=60)));
    site.sync_with_problems(&[HELD]);
    site.morhub("problems discard --all").exits(0);
    assert_both([&a, &b], CITIES, &["Bern|11", "Oslo|49", "Riga|1"]);
}

fn a_table_that_is_refilled_with_old_rows_is_held(engine: Engine) {
    refill(engine, "");
}

fn a_polled_table_that_goes_back_is_held(engine: Engine) {
    refill(engine, POLL);
    // Taking a few edits back is ordinary, and so is it among many new values.
    let (site, [a, b]) = crowded(engine, POLL);
    for edit in [
        "city = 'Bern'",
        "city = 'Oslo' where id <= 5",
        "city = case when id <= 25 then 'Oslo' else name end",
    ] {
        a.execute(&format!("update people set {edit}"));
        site.sync();
        assert_eq!(a.rows(CITIES), b.rows(CITIES));
    }
}

/// Few rows have changed since the backup: two are edited, one is new, one is deleted, and a flag has been flipped.
fn restore_after_few_changes(engine: Engine, keys: &str, emptying: &str) {
    const NOTED: &str =
        "select name, city, phone from people where city <> 'Oslo' or phone <> 'off' order by name";
    let (site, [a, b]) = crowded(engine, keys);
    for flag in ["off", "on", "off"] {
        b.execute(&format!("update people set phone = '{flag}' where name = 'P9'"));
        site.sync();
    }
    a.execute("create table backup as select * from people");
    b.execute(&format!(
        "update people set city = 'Bern' where name = 'P1'; update people set phone = 'on' where name = 'P9';
         delete from people where name = 'P3'; {LATE}"
    ));
    a.execute("update people set city = 'Pisa' where name = 'P2'");
    site.sync();
    let kept = b.dump();
    a.execute(&format!("begin; {emptying}; insert into people select * from backup; commit"));
    site.morhub("sync").exits(3);
    let mut kinds = Vec::from_iter(site.problems().iter().map(|problem| problem["kind"].to_string()));
    kinds.sort();
    assert_eq!((kinds.concat().as_str(), b.dump()), (r#""deleted""rollback""#, kept.clone()));
    for problem in site.problems() {
        let answer = if problem["kind"] == "deleted" { "approve" } else { "discard" };
        site.morhub(&format!("problems {answer} {}", problem["id"]));
    }
    site.sync();
    assert_both([&a, &b], NOTED, &["Late|Riga|null", "P1|Bern|null", "P2|Pisa|null", "P9|Oslo|on"]);
    assert_eq!((a.count("people"), b.dump()), (60, kept));
}

fn a_small_restore_of_a_polled_table_is_held(engine: Engine) {
    restore_after_few_changes(engine, POLL, "delete from people");
}

fn a_small_restore_by_data_alone_is_held(engine: Engine) {
    restore_after_few_changes(engine, "", "delete from people");
    if engine != Engine::Sqlite {
        restore_after_few_changes(engine, "", "truncate people");
    }
}

#[test]
fn what_an_application_takes_back_in_daily_use_flows() {
    let (site, [a, b]) = crowded(Engine::Sqlite, POLL);
    let step = |app: &App, sql: &str| {
        app.execute(sql);
        let log = site.morhub("sync").exits(0).stderr;
        assert_eq!(a.rows(people::PEOPLE), b.rows(people::PEOPLE));
        log
    };
    // One routine resets what another system has set. That could be a restore too, so the log says how to undo it.
    step(&b, "update people set city = 'Due' where id <= 5");
    assert_mentions(&step(&a, "update people set city = 'Oslo' where id <= 5"), &["5 rows", "morhub undo"]);
    // Changes of several kinds are taken back, while a newer one stands.
    step(&b, &format!("update people set city = 'Bern' where id = 10; {LATE}"));
    step(&b, "update people set city = 'Pisa' where id = 11");
    assert_eq!(
        step(&a, "update people set city = 'Oslo' where id = 10; delete from people where name = 'Late'"),
        ""
    );
    // A row comes back from a recycle bin.
    step(&a, "delete from people where id = 20");
    step(&a, &crowd(20..=20));
    assert_eq!(b.count("people"), 60);
}

#[test]
fn a_row_whose_own_timestamp_goes_back_with_its_value_is_held() {
    let (site, [a, b]) = crowded(Engine::Sqlite, &format!("{POLL}\nmodified = 'changed'"));
    for (city, day) in [("Bern", 1), ("Pisa", 2), ("Bern", 3)] {
        a.execute(&format!(
            "update people set city = '{city}', changed = '2026-01-0{day}T00:00:00Z' where id = 1"
        ));
        site.sync();
    }
    a.execute("update people set city = 'Pisa', changed = '2026-01-02T00:00:00Z' where id = 1");
    site.sync_with_problems(&[HELD]);
    site.morhub("problems discard --all").exits(0);
    assert_both([&a, &b], CITIES, &["Bern|1", "Oslo|59"]);
}

#[test]
fn a_restore_brings_back_neither_the_soft_deleted_nor_the_erased() {
    let (site, [a, b]) = crowded(Engine::Sqlite, &format!("{POLL}\non_delete.set.active = 0"));
    a.execute("create table backup as select * from people");
    site.morhub("erase person a:4 --yes").exits(0);
    b.execute(&format!(
        "update people set city = 'Bern' where name = 'P1'; delete from people where name = 'P3'; {LATE}"
    ));
    site.sync();
    let kept = b.dump();
    a.execute("begin; delete from people; insert into people select * from backup; commit");
    site.sync_with_problems(&["deleted|a|4", HELD]);
    assert_eq!(b.dump(), kept);
}

fn unlogged_changes_flow_unless_they_are_old(engine: Engine) {
    let (site, [a, b]) = crowded(engine, "");
    a.execute_unseen("update people set city = 'Bern'");
    site.morhub("rescan a").exits(0);
    assert_eq!(b.rows(CITIES), ["Bern|60"]);
    a.execute_unseen("update people set city = 'Oslo' where id <= 3");
    // A write meets one of them first.
    b.execute("update people set phone = '7' where name = 'P1'");
    site.sync_with_problems(&[HELD]);
    site.morhub("problems discard --all").exits(0);
    assert_both([&a, &b], CITIES, &["Bern|60"]);
}

/// MariaDB and MySQL tell only in whole seconds when a table was made.
fn await_next_second(engine: Engine, app: &App) {
    if engine == Engine::MySql {
        let newest =
            "select max(create_time) < now() from information_schema.tables where table_schema = database()";
        app.wait_for(newest, &["1"]);
    }
}

/// The load stalls where morhub's own tables are back, and the mapped one or its triggers are not.
fn a_whole_dump_is_loaded_under_a_running_hub(engine: Engine) {
    let (site, [a, b]) = crowded(engine, "");
    let mut hub = site.run();
    let old = dump(engine, &a, None);
    a.execute("alter table people add migrated integer");
    await_next_second(engine, &a);
    b.execute(&format!("update people set city = 'Bern' where name = 'P1'; {LATE}"));
    b.execute("delete from people where name = 'P2'");
    site.sync();
    let kept = b.dump();
    let (head, tail) =
        old.split_at(old.find(engine.pick("", "CREATE TRIGGER", "DROP TABLE IF EXISTS `people`")).unwrap());
    let mut loading = Loading::begin(engine, &a);
    loading.feed(head);
    hub.wait_for_log(engine.pick("", "while a dump is loaded", "resyncing"));
    if engine == Engine::MySql {
        assert_mentions(&site.sync_with_problems(&[SUSPENDED]), &["let the load finish"]);
        assert_eq!(b.dump(), kept);
    }
    loading.feed(tail);
    loading.finish();
    wait_until("the application has regained what it lost", || {
        a.rows(CITIES) == ["Bern|1", "Oslo|58", "Riga|1"]
    });
    site.sync();
    assert_eq!(b.dump(), kept);
}

/// Otherwise the master would keep the link of a row that the restore has lost, and a new row would get its ID.
fn a_table_that_is_away_during_a_resync_regains_its_rows(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, ["", ""]);
    let old = dump(engine, &a, None);
    b.execute(LATE);
    site.sync();
    load(engine, &a, &old);
    a.execute("alter table people rename to away");
    site.sync_with_problems(&[SUSPENDED]);
    a.execute("alter table away rename to people");
    site.sync();
    b.execute("insert into people (email, name, city) values ('new@x.no', 'New', 'Pisa')");
    site.sync();
    b.execute("update people set city = 'Bern' where name = 'Late'");
    site.sync();
    assert_both([&a, &b], people::PEOPLE, &["Ann|Oslo", "Bo|Rome", "Late|Bern", "New|Pisa"]);
}

fn so_does_one_that_the_dump_had_not_mapped_yet(engine: Engine) {
    let types = format!("{}\n[types.tag]\nproperties = {{ label = 'string' }}", people::TYPES);
    let tables = format!("{} create table tags (id {{id}}, label varchar(9))", people::TABLE);
    let (site, [a, b]) = Site::new(engine, &types, [(tables.as_str(), people::map("").as_str()); 2]);
    let unmapped = site.config();
    let mapped =
        unmapped.replace(".map]\n", ".map]\ntag = { table = 'tags', fields = { label = 'label' } }\n");
    site.sync();
    a.grant_all();
    let old = dump(engine, &a, None);
    site.configure(&mapped);
    b.execute("insert into tags (label) values ('lost')");
    site.sync();
    site.configure(&unmapped);
    site.sync();
    load(engine, &a, &old);
    site.sync();
    a.execute("insert into tags (label) values ('new')");
    site.configure(&mapped);
    site.morhub("sync");
    assert_both([&a, &b], "select label from tags order by label", &["lost", "new"]);
}

/// That makes them anew, just as a load does.
#[test]
#[ignore = "needs MariaDB: run scripts/test"]
fn optimizing_morhubs_tables_changes_nothing() {
    let (site, [a, b]) = people::with_two(Engine::MySql, ["", ""]);
    await_next_second(Engine::MySql, &a);
    a.rows(&format!("optimize table {}", a.rows("show tables like 'morhub%'").join(", ")));
    a.execute("update people set city = 'Riga' where name = 'Ann'");
    b.execute("update people set city = 'Bern' where name = 'Bo'");
    site.sync();
    assert_both([&a, &b], people::PEOPLE, &["Ann|Riga", "Bo|Bern"]);
}

/// Its rows have what morhub has written since the dump, which must not pass for the application's edits.
#[test]
#[ignore = "needs MariaDB: run scripts/test"]
fn a_table_that_a_dump_leaves_out_overwrites_nothing() {
    let (site, [a, b]) = people::with_two(Engine::MySql, ["", ""]);
    let database = a.rows("select database()").concat();
    let old = dump_with(Engine::MySql, &a, &[&format!("--ignore-table={database}.people")]);
    b.execute(&format!("update people set city = 'Bern'; {LATE}"));
    site.sync();
    await_next_second(Engine::MySql, &a);
    load(Engine::MySql, &a, &old);
    b.execute("update people set city = 'Lund' where name = 'Ann'");
    site.sync_with_problems(&[SUSPENDED]);
    site.morhub("rescan a");
    assert!(site.problems().iter().all(|problem| problem["kind"] != "table"));
    let newest = ["Ann|Lund", "Bo|Bern", "Late|Riga"];
    assert_eq!(b.rows(people::PEOPLE), newest);
    site.morhub("problems discard --all").exits(0);
    assert_both([&a, &b], people::PEOPLE, &newest);
}

/// The other system has added 5 to a stock of 10 since a dump that leaves the stock's table out, and `more` was run there.
/// That dump has now been loaded.
fn stock_that_a_dump_has_left_out(more: &str) -> (Site, [App; 2]) {
    let types = "[types.item]\nproperties = { stock = { type = 'integer', rule = 'sum' } }";
    let map = "item = { table = 'stocks', fields = { stock = 'stock' } }";
    let (site, [a, b]) =
        Site::new(Engine::MySql, types, [("create table stocks (id {id}, stock integer)", map); 2]);
    a.execute("insert into stocks (stock) values (10), (20)");
    site.sync();
    let database = a.rows("select database()").concat();
    let old = dump_with(Engine::MySql, &a, &[&format!("--ignore-table={database}.stocks")]);
    b.execute("update stocks set stock = stock + 5 where id = 1");
    a.execute(more);
    site.sync();
    await_next_second(Engine::MySql, &a);
    load(Engine::MySql, &a, &old);
    (site, [a, b])
}

#[test]
#[ignore = "needs MariaDB: run scripts/test"]
fn a_sale_after_such_a_load_does_not_count_morhubs_own_write() {
    let (site, [a, b]) = stock_that_a_dump_has_left_out("do 0");
    a.execute("update stocks set stock = stock - 1 where id = 1");
    site.sync_with_problems(&["rollback|a|1"]);
    assert_eq!(b.rows(STOCKS), ["15", "20"]);
    site.morhub("problems approve --all").exits(0);
    assert_both([&a, &b], STOCKS, &["14", "20"]);
}

#[test]
#[ignore = "needs MariaDB: run scripts/test"]
fn altering_a_table_is_not_taken_for_its_load() {
    let (site, [a, b]) = stock_that_a_dump_has_left_out("update stocks set stock = stock - 3 where id = 2");
    site.sync_with_problems(&[SUSPENDED]);
    a.rows("optimize table stocks");
    site.sync();
    assert_both([&a, &b], STOCKS, &["15", "17"]);
}

/// Nothing has changed since the dump, so only the new state tables tell of the load.
#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn the_triggers_of_a_dump_that_is_up_to_date_are_waited_for() {
    let (site, [a, _b]) = people::with_two(Engine::Postgres, ["", ""]);
    a.administrator().execute("grant {hub}_owner to {hub}");
    let whole = dump(Engine::Postgres, &a, None);
    let (head, tail) = whole.split_at(whole.find("CREATE TRIGGER").unwrap());
    let mut loading = Loading::begin(Engine::Postgres, &a);
    loading.feed(&format!("{head} create table public.stalled ();\n"));
    a.wait_for("select count(*) from pg_tables where tablename = 'stalled'", &["1"]);
    let mut hub = site.spawn("run");
    // This is logged after 3 s, and an ordinary change of the schema is waited out in 2.
    hub.wait_for_log("system a is waiting for its schema to stand still");
    loading.feed(tail);
    loading.finish();
    site.sync();
}
