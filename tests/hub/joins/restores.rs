//! A joined table that goes back in time, while the main one does not.

use super::shapes::{PAIRS, POLL, crowd};
use crate::harness::dump::{dump, load};
use crate::harness::{App, Engine, Site, on_every_engine};

on_every_engine!(a_joined_table_from_an_old_dump_is_held, so_is_one_that_is_refilled_with_old_rows);

const MOVE: &str =
    "update people set city = 'Bern' where id <= 10; update people set name = 'Eve' where id = 11";

fn crowded(engine: Engine, keys: &str) -> (Site, [App; 2]) {
    let (site, [a, b]) = PAIRS.empty(engine, keys);
    a.execute(&crowd(30));
    site.sync();
    (site, [a, b])
}

fn assert_held_and_put_right(site: &Site, [a, b]: [&App; 2]) {
    site.sync_with_problems(&["rollback|b|null"]);
    assert_eq!(a.count("people where city = 'Bern' or name = 'Eve'"), 11);
    site.morhub("problems discard --all").exits(0);
    site.sync();
    assert_eq!(b.count("meta where meta_value in ('Bern', 'Eve')"), 11);
    site.morhub("verify").exits(0);
}

fn a_joined_table_from_an_old_dump_is_held(engine: Engine) {
    let (site, [a, b]) = crowded(engine, "");
    let old = dump(engine, &b, Some("meta"));
    a.execute(MOVE);
    site.sync();
    load(engine, &b, &old);
    assert_held_and_put_right(&site, [&a, &b]);
}

fn so_is_one_that_is_refilled_with_old_rows(engine: Engine) {
    for keys in ["", POLL] {
        let (site, [a, b]) = crowded(engine, keys);
        b.execute("create table backup as select * from meta");
        a.execute(MOVE);
        site.sync();
        b.execute("delete from meta; insert into meta select * from backup");
        assert_held_and_put_right(&site, [&a, &b]);
    }
}
