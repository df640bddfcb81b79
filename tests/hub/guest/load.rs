//! What morhub's own work costs an application: the length of its transactions, and the writes that it tries in vain.

use crate::harness::Engine::{Postgres, Sqlite};
use crate::harness::people::{self, TABLE, TYPES, crowd, map};
use crate::harness::{App, Engine, Site, on_every_engine, wait_until};
use std::collections::BTreeSet;
use std::time::Duration;

on_every_engine!(rows_that_shift_or_rotate_a_unique_value_all_arrive);

/// Lets a PostgreSQL table count every try at one of its rows, also one that is rolled back.
fn count_tries(app: &App) -> impl Fn() -> usize {
    app.execute(
        "create sequence tries;
         create function count_try() returns trigger language plpgsql security definer as
             $$ begin perform nextval('tries'); return new; end $$;
         create trigger count_try before insert or update on people for each row execute function count_try()",
    );
    || app.rows("select last_value from tries").concat().parse().unwrap()
}

/// The most rows of a PostgreSQL table that one transaction has written last, by its trigger's note.
const LARGEST_TRANSACTION: &str = "select count(*) from people group by changed order by 1 desc limit 1";

fn note_transactions(app: &App, seconds_a_row: f64) {
    let slowly = format!("concat(txid_current(), pg_sleep({seconds_a_row}))");
    app.trigger("people", "update", &[("changed", &slowly)]);
}

/// `a` is on SQLite, and its people's names need not be unique.
fn with_unique_names(engine: Engine, rows: usize) -> (Site, [App; 2]) {
    let (site, [a]) = Site::new(Sqlite, TYPES, [(TABLE, &map(""))]);
    let b = site.add(
        engine,
        "b",
        &TABLE.replace("name varchar(40)", "name varchar(40) not null unique"),
        &map(""),
    );
    a.execute(&crowd(1..=rows));
    site.sync();
    (site, [a, b])
}

const NAMES: &str = "select email, name from people order by email";

fn rows_that_shift_or_rotate_a_unique_value_all_arrive(engine: Engine) {
    let (site, [a, b]) = with_unique_names(engine, 300);
    // The first is a chain against the order of the rows, and the second one closed cycle.
    for name in ["id + 1", "(id + 6) % 300 + 2"] {
        a.execute(&format!("update people set name = 'P' || ({name})"));
        site.sync();
        let mut rows = [a.rows(NAMES), b.rows(NAMES)];
        rows.iter_mut().for_each(|rows| rows.sort());
        assert_eq!(rows[0], rows[1], "{name}");
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn rows_swap_under_an_index_that_takes_nulls_for_equal() {
    let (site, [a, b]) = people::with_two(Postgres, ["", ""]);
    b.execute("create unique index on people (city) nulls not distinct");
    a.execute("insert into people (name) values ('Cy'); update people set city = case id when 1 then 'Rome' when 2 then 'Oslo' end");
    site.sync();
    assert_eq!(b.rows(people::PEOPLE), ["Ann|Rome", "Bo|Oslo", "Cy|null"]);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_chain_of_unique_values_takes_few_tries_and_several_transactions() {
    const ROWS: usize = 1200;
    let (site, [a, b]) = with_unique_names(Postgres, ROWS);
    let tries = count_tries(&b);
    note_transactions(&b, 0.0);
    let _hub = site.run();
    a.execute("update people set name = 'P' || (id + 1)");
    b.wait_for("select count(*) from people where name = 'P1'", &["0"]);
    assert!(tries() < 5 * ROWS, "{} tries", tries());
    assert!(b.rows(LARGEST_TRANSACTION).concat().parse::<usize>().unwrap() <= 1000);
    site.sync();
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn slow_triggers_get_short_transactions() {
    let (site, [a, b]) = with_unique_names(Postgres, 120);
    note_transactions(&b, 0.02);
    // A row that stays locked must not keep the others from going in smaller batches.
    let (_hub, slow) = (site.run(), b.connect());
    slow.execute("begin; select from people where name = 'P7' for update");
    a.execute("update people set city = 'Riga'");
    b.wait_for("select count(*) from people where city = 'Riga'", &["119"]);
    // Those take less than a second.
    let largest: usize = b.rows(LARGEST_TRANSACTION).concat().parse().unwrap();
    assert!(largest < 50, "{largest} rows in one transaction");
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn refused_rows_rest_until_their_cause_may_have_changed() {
    let (site, [a]) = Site::new(Sqlite, TYPES, [(TABLE, &map(""))]);
    let strict = "create table people (id {id}, email text not null, name text not null, phone text not null default '',
        city text not null constraint known check (city <> 'bad'))";
    let b = site.add(Postgres, "b", strict, &map(""));
    a.execute(&format!("{}; update people set city = 'bad' where id % 2 = 0", crowd(1..=1000)));
    let _hub = site.run();
    wait_until("all are refused", || site.json("status")[1]["problems"] == 500);
    let numbers = || b.rows("select last_value from people_id_seq").concat().parse::<usize>().unwrap();
    let before = numbers();
    for edit in 0..20 {
        a.execute(&format!("update people set name = 'Edit {edit}' where id = 1"));
        b.wait_for("select name from people where email = '1@x.no'", &[&format!("Edit {edit}")]);
    }
    assert!(before < 2500 && numbers() <= before + 500, "{before}, then {}", numbers());
    b.execute("alter table people drop constraint known");
    b.wait_for("select count(*) from people", &["1000"]);
}

/// Between two of the resync's transactions, the application changes rows whose turn is yet to come.
#[test]
fn rows_that_change_during_a_resync_arrive_whole() {
    let (site, [a, b]) = people::empty(Sqlite, ["", ""]);
    site.sync();
    site.morhub("backup empty.db").exits(0);
    site.morhub("pause b").exits(0);
    a.execute(&crowd(1..=4));
    site.sync();
    site.morhub("restore empty.db").exits(0);
    a.execute(
        "create trigger meanwhile after update on morhub_state when new.body like '%rejoining%' and old.body not like '%rejoining%'
         begin
             update people set id = 9 where id = 1; update people set city = 'Riga' where id = 2; delete from people where id = 3;
         end",
    );
    b.execute("create trigger whole before insert on people when new.city is null begin select raise(abort, 'partial'); end");
    site.morhub("resume b").exits(0);
    site.sync();
    assert_eq!(a.count("people where id = 9"), 1);
    assert_eq!(b.rows(people::PEOPLE), ["P1|Oslo", "P2|Riga", "P4|Oslo"]);
}

#[test]
fn a_resync_takes_many_transactions_and_begins_again_after_a_crash() {
    let (site, [a, b]) = people::empty(Sqlite, ["", ""]);
    site.sync();
    site.morhub("backup empty.db").exits(0);
    a.execute(&crowd(1..=1500));
    site.sync();
    site.morhub("restore empty.db").exits(0);
    // It lets the resync get into the rows, and then fails each of its transactions.
    a.execute(
        "create trigger stop before insert on morhub_outbox when (select count(*) from morhub_outbox) > 1 begin
            select raise(abort, 'stopped halfway'); end",
    );
    let mut hub = site.spawn("run");
    hub.wait_for_log("stopped halfway");
    hub.kill();
    a.execute("drop trigger stop; update people set city = 'Riga' where id in (1, 1500); delete from people where id = 2");
    site.sync();
    assert_eq!((b.count("people"), b.count("people where city = 'Riga'")), (1499, 2));
    site.morhub("verify").exits(0);
}

/// Only a transaction that one of morhub's falls into can fail, so this counts those, which a slow machine makes no more.
#[test]
fn a_busy_sqlite_application_seldom_meets_morhub() {
    const TRANSACTIONS: usize = 500;
    let (site, [a, b]) = people::with_two(Sqlite, ["", ""]);
    a.rows("pragma journal_mode = wal");
    let (_hub, mut versions, mut last) = (site.run(), BTreeSet::new(), String::new());
    for number in 0..TRANSACTIONS {
        a.execute("begin; select count(*) from people");
        match a.try_execute(&format!("update people set city = 'City {number}'; commit")) {
            Ok(()) => last = format!("City {number}"),
            Err(_) => a.execute("rollback"),
        }
        versions.insert(a.rows("pragma data_version"));
        // This is the application's pace, and no wait for morhub.
        std::thread::sleep(Duration::from_millis(number as u64 * 7 % 20));
    }
    assert!(versions.len() * 25 <= TRANSACTIONS, "morhub has committed {} times", versions.len() - 1);
    b.wait_for("select distinct city from people", &[&last]);
}
