//! The brake sees every way of losing data in bulk, and an answer to it covers what was shown.

use crate::harness::people::{self, POLL, crowd};
use crate::harness::shop::{self, assert_both};
use crate::harness::{App, Engine, Site, assert_mentions, on_every_engine, wait_until};
use std::sync::atomic::{AtomicBool, Ordering};

on_every_engine!(
    spaces_sparse_columns_and_match_keys_are_held,
    daily_use_is_no_loss,
    a_new_row_does_not_hide_the_delete_of_all_others,
    staged_requests_are_held_like_edits,
    an_answer_covers_only_what_was_shown;
    on_servers: a_mass_delete_beside_a_writer_is_held_whole,
);

const HELD: &str = "brake|a|null";

fn crowded(engine: Engine, keys: &str, count: usize) -> (Site, [App; 2]) {
    let (site, [a, b]) = people::empty(engine, [keys, ""]);
    a.execute(&format!("{}; update people set phone = '1' where id <= 15", crowd(1..=count)));
    site.sync();
    (site, [a, b])
}

fn answer(site: &Site, verb: &str, type_name: &str) {
    let problem = site.problems().into_iter().find(|problem| problem["type"] == type_name).unwrap();
    site.morhub(&format!("problems {verb} {}", problem["id"]));
}

fn a_mass_delete_beside_a_writer_is_held_whole(engine: Engine) {
    let (site, []) = Site::new(Engine::Sqlite, people::TYPES, []);
    let a = site.add(engine, "a", people::TABLE, &people::map(""));
    let b = site.add(Engine::Sqlite, "b", people::TABLE, &people::map(""));
    a.execute(&crowd(1..=6000));
    site.sync();
    let (_hub, is_done) = (site.run(), AtomicBool::new(false));
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let writer = a.connect();
            // It ends by itself if the test fails.
            for round in (0..20_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                writer.execute(&format!("update people set name = 'N{round}' where id <= 5"));
            }
        });
        a.execute("delete from people where id > 3000");
        wait_until("the brake holds", || !site.problems().is_empty());
        is_done.store(true, Ordering::Relaxed);
    });
    assert_mentions(&site.sync_with_problems(&[HELD]), &["3000 of the 6000 rows"]);
    assert_eq!(b.count("people"), 6000);
}

fn spaces_sparse_columns_and_match_keys_are_held(engine: Engine) {
    for capture in ["", POLL] {
        let (site, [a, b]) = crowded(engine, capture, 100);
        let before = (a.dump(), b.dump());
        for (loss, shown) in [
            ("city = ' '", "`city` blanked"),
            ("phone = null", "15 of the 100 rows"),
            ("email = concat('x', email)", "another match key"),
        ] {
            a.execute(&format!("update people set {loss}"));
            assert_mentions(&site.sync_with_problems(&[HELD]), &[shown]);
            site.morhub("problems discard --all").exits(0);
            assert_eq!((a.dump(), b.dump()), before, "{loss}");
        }
        a.execute("update people set email = concat('y', email)");
        site.sync_with_problems(&[HELD]);
        site.morhub("problems approve --all").exits(0);
        assert_eq!(b.rows("select count(*) from people where email like 'y%'"), ["100"]);
    }
}

fn daily_use_is_no_loss(engine: Engine) {
    let (site, [a, b]) = crowded(engine, "", 100);
    let everything = "select name, email, city, phone from people order by name";
    for edit in ["email = upper(email)", "email = concat(101 - id, '@x.no')", "name = concat('Q', id)"] {
        a.execute(&format!("update people set {edit}"));
        site.sync();
        assert_eq!(a.rows(everything), b.rows(everything), "{edit}");
    }
    for _ in 0..3 {
        for id in 1..=15 {
            a.execute(&format!("update people set phone = null, email = concat('z', email) where id = {id}"));
        }
        site.sync();
        a.execute("update people set phone = '2' where id <= 15");
        site.sync();
    }
    assert_eq!(a.rows(everything), b.rows(everything));
}

fn staged_requests_are_held_like_edits(engine: Engine) {
    let (site, [a, b]) = crowded(engine, "capture = 'staging'", 30);
    let staged_request = |column: &str, value: &str, last: usize| {
        a.execute(&format!(
            "delete from morhub_staging; insert into morhub_staging (type, native_id, {column})
             select 'person', concat(id, ''), {value} from people where id <= {last}"
        ))
    };
    let statuses = "select status, count(*) from morhub_staging group by status";
    for (column, value) in [("changes", r#"'{"city": ""}'"#), ("deleted", "true")] {
        staged_request(column, value, 30);
        site.sync_with_problems(&[HELD]);
        site.morhub("problems discard --all").exits(0);
        assert_eq!(a.rows(statuses), ["rejected|30"]);
        assert_both([&a, &b], "select count(*) from people where city = 'Oslo'", &["30"]);
    }
    staged_request("deleted", "true", 20);
    site.sync_with_problems(&[HELD]);
    site.morhub("problems approve --all").exits(0);
    assert_eq!(
        (a.rows(statuses), a.count("people"), b.count("people")),
        (vec!["applied|20".to_owned()], 10, 10)
    );
}

fn an_answer_covers_only_what_was_shown(engine: Engine) {
    for running in [false, true] {
        let (site, [a, b]) = crowded(engine, "", 100);
        let _hub = running.then(|| site.run());
        a.execute("delete from people where id <= 30");
        site.sync_with_problems(&[HELD]);
        site.morhub("pause a").exits(0);
        a.execute("delete from people where id <= 42");
        answer(&site, "approve", "person");
        site.morhub("resume a").exits(0);
        assert_mentions(&site.sync_with_problems(&[HELD]), &["12 of the 70 rows"]);
        answer(&site, "discard", "person");
        site.sync();
        assert_eq!([a.count("people"), b.count("people")], [70, 70]);
    }
}

#[test]
fn an_answer_covers_one_table_and_what_cascades_from_it() {
    let (types, tables) =
        (format!("{}{}", shop::TYPES, people::TYPES), format!("{}{}", shop::TABLES, people::TABLE));
    let maps = format!("{}\n{}", shop::MAPS, people::map(""));
    let (site, [a, b]) =
        Site::new(Engine::Sqlite, &types, [(&tables, &maps); 2].map(|(a, b)| (a.as_str(), b.as_str())));
    a.execute(&format!(
        "{}; insert into customers (id, name) select id, name from people;
         insert into orders (customer_id) select id from people",
        crowd(1..=60)
    ));
    site.sync();
    let counts = || ["people", "customers", "orders"].map(|table| b.count(table));
    a.execute("delete from people; delete from orders; delete from customers where id <= 20");
    site.sync_with_problems(&[HELD; 3]);
    answer(&site, "approve", "customer");
    assert_eq!(counts(), [60, 40, 40]);
    answer(&site, "discard", "order");
    site.sync_with_problems(&[HELD]);
    a.execute("delete from orders where customer_id = 60");
    site.sync_with_problems(&[HELD]);
    assert_eq!((counts(), a.count("orders")), ([60, 40, 39], 39));
}

#[test]
fn a_hold_says_how_to_take_back_the_deletes_that_trickled_past() {
    let (site, [a, b]) = crowded(Engine::Sqlite, "", 30);
    a.execute("delete from people where id <= 8");
    site.sync();
    a.execute("delete from people where id <= 16");
    site.sync_with_problems(&[HELD]);
    let message = site.problems()[0]["message"].as_str().unwrap().to_owned();
    let (_, command) = message.split_once("8 more had passed before; `morhub ").unwrap();
    site.morhub(&format!("{} --yes", command.split('`').next().unwrap())).exits(0);
    assert_eq!([a.count("people"), b.count("people")], [30, 30]);
}

#[test]
fn a_hold_keeps_its_id_only_while_it_is_about_the_same_rows() {
    let (site, [a, b]) = crowded(Engine::Sqlite, "", 100);
    let _hub = site.run();
    a.execute("delete from people where id <= 30");
    site.sync_with_problems(&[HELD]);
    let first = site.problems()[0]["id"].clone();
    a.execute(&crowd(101..=105));
    site.sync_with_problems(&[HELD]);
    assert_eq!(site.problems()[0]["id"], first);
    a.execute(&format!(
        "begin; {}; update people set phone = '1'; delete from people where id > 75; commit",
        crowd(1..=30)
    ));
    site.sync_with_problems(&[HELD]);
    site.morhub(&format!("problems approve {first}")).exits(2);
    assert_eq!(b.count("people"), 105);
}

fn a_new_row_does_not_hide_the_delete_of_all_others(engine: Engine) {
    for keys in ["", POLL] {
        let (site, [a, b]) = crowded(engine, keys, 10);
        a.execute(&format!("delete from people; {}", crowd(11..=11)));
        site.sync_with_problems(&[HELD]);
        assert_eq!(b.count("people"), 11);
    }
}

#[test]
fn a_steady_turnover_is_no_loss() {
    let (site, [a, b]) = crowded(Engine::Sqlite, "", 30);
    for first in (1..40).step_by(5) {
        a.execute(&format!("delete from people where id < {first} + 5; {}", crowd(first + 30..=first + 34)));
        site.sync();
    }
    assert_eq!(b.count("people"), 30);
}

#[test]
fn a_polled_status_that_goes_back_and_forth_in_many_rows_is_asked_about_once() {
    let (site, [a, b]) = crowded(Engine::Sqlite, POLL, 50);
    let set = |city: &str| a.execute(&format!("update people set city = '{city}' where id <= 15"));
    set("busy");
    site.sync();
    // So far, that is just what a restore would look like.
    set("Oslo");
    assert_eq!(site.morhub("sync").exits(3).stderr, "", "what is held is not said to have passed");
    site.sync_with_problems(&["rollback|a|null"]);
    answer(&site, "approve", "person");
    for city in ["busy", "Oslo", "busy", "Oslo"] {
        set(city);
        site.sync();
    }
    assert_eq!(b.rows("select distinct city from people"), ["Oslo"]);
}

#[test]
fn a_small_queue_may_be_worked_off_while_a_row_arrives() {
    let (site, [a, b]) = crowded(Engine::Sqlite, "", 3);
    a.execute(&format!("delete from people; {}", crowd(4..=4)));
    site.sync();
    assert_eq!(b.count("people"), 1);
}
