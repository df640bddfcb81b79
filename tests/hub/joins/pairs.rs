//! A table of keys and values.

use super::shapes::{ANN_AND_BO, FLAT, PAIRS, POLL, crowd};
use crate::harness::{Engine, on_every_engine, wait_until};

on_every_engine!(
    each_value_has_a_row,
    all_of_a_records_pairs_go_and_come_back_with_it,
    the_brake_holds_a_mass_loss_of_pairs,
    deleting_the_pairs_first_blanks_nothing,
);

const ANNS: &str = "select meta_key, meta_value from meta where user_id = 1 order by meta_key, id";

fn each_value_has_a_row(engine: Engine) {
    for keys in ["", POLL] {
        let (site, [a, b]) = PAIRS.with_two(engine, keys);
        site.morhub("check").exits(0);
        b.execute(
            "insert into meta (user_id, meta_key, meta_value) values (1, 'city', 'second'), (1, 'theme', 'dark');
            delete from meta where user_id = 2 and meta_key = 'city'; update meta set meta_value = 'Bob' where meta_value = 'Bo'",
        );
        a.execute("update people set city = null, country = null, street = '3 New St' where name = 'Ann'");
        site.sync();
        PAIRS.assert_both([&a, &b], &["Ann|3 New St|null|null", "Bob|2 Low St|null|England"]);
        let expected =
            ["billing-street|3 New St", "city|null", "city|second", "name|Ann", "role|guest", "theme|dark"];
        assert_eq!(b.rows(ANNS), expected);
        site.morhub("verify").exits(0);
        site.assert_quiet(&[&a, &b]);
    }
}

fn all_of_a_records_pairs_go_and_come_back_with_it(engine: Engine) {
    let (site, [a, b]) = PAIRS.with_two(engine, "");
    b.execute(
        "insert into meta (user_id, meta_key, meta_value) values (1, 'theme', 'dark');
        update meta set meta_value = 'editor' where meta_key = 'role'",
    );
    let before = b.dump();
    a.execute("delete from people where name = 'Ann'");
    site.sync();
    assert_eq!(b.count("meta where user_id = 1"), 0);
    site.morhub("undo --system a --since 1m --property deleted --yes");
    site.sync();
    assert_eq!(b.dump(), before);
}

fn the_brake_holds_a_mass_loss_of_pairs(engine: Engine) {
    let (site, [a, b]) = PAIRS.empty(engine, "");
    a.execute(&crowd(40));
    site.sync();
    b.execute("delete from meta where meta_key = 'city'");
    site.sync_with_problems(&["brake|b|null"]);
    assert_eq!(a.count("people where city = 'Oslo'"), 40);
    site.morhub("problems discard --all");
    site.sync();
    assert_eq!(b.count("meta where meta_value = 'Oslo'"), 40);
}

fn deleting_the_pairs_first_blanks_nothing(engine: Engine) {
    let (site, [a, b]) = PAIRS.with_two(engine, "");
    site.reconfigure("person.table = \"people\"", "person.table = \"people\"\nperson.on_delete = \"keep\"");
    let _hub = site.run();
    b.execute("update meta set meta_value = 'Bob' where meta_value = 'Bo'");
    a.wait_for("select name from people where id = 2", &["Bob"]);
    b.execute("delete from meta where user_id = 1");
    wait_until("the hub has seen the pairs go", || b.count("morhub_held") > 0);
    b.execute("delete from users where id = 1");
    wait_until("the record is deleted", || site.json("get person a:1")[0]["deleted"] == true);
    assert_eq!(a.rows(FLAT)[0], ANN_AND_BO[0]);
}
