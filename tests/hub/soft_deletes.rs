//! What an application changes together with a soft delete goes when the delete is taken back, and reaches no other system.

use crate::harness::people::{self, PEOPLE, POLL, crowd};
use crate::harness::shop::assert_both;
use crate::harness::{Engine, on_every_engine, tick};

on_every_engine!(undo_takes_back_what_a_trigger_made_of_morhubs_soft_delete);

const SOFT: &str = "on_delete.set.active = 0";

fn undo_takes_back_what_a_trigger_made_of_morhubs_soft_delete(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, ["", SOFT]);
    let row = if engine == Engine::Sqlite { "" } else { "new." };
    let name = format!("case when {row}active < old.active then '(deleted)' else {row}name end");
    b.trigger("people", "update", &[("name", &name)]);
    a.execute("delete from people where name = 'Ann'");
    site.sync();
    assert_eq!(b.rows("select name from people where active = 0"), ["(deleted)"]);
    site.morhub("undo --system a --since 1m --property deleted --yes");
    site.sync();
    assert_both([&a, &b], PEOPLE, &["Ann|Oslo", "Bo|Rome"]);
}

#[test]
fn a_discard_puts_back_the_whole_rows() {
    for keys in [SOFT.to_owned(), format!("{SOFT}\n{POLL}")] {
        let (site, [a, b]) = people::empty(Engine::Sqlite, [&keys, SOFT]);
        a.execute(&crowd(1..=20));
        site.sync();
        a.execute("update people set city = 'Nowhere'");
        tick();
        a.execute("update people set active = 0, name = '(deleted)'");
        site.sync_with_problems(&["brake|a|null"]);
        site.morhub("problems discard --all");
        site.sync();
        let intact = "select count(*) from people where active = 1 and name like 'P%' and city = 'Oslo'";
        assert_both([&a, &b], intact, &["20"]);
        assert_eq!(a.count("morhub_saved where body like '%Nowhere%'"), 20);
    }
}

#[test]
fn a_later_edit_elsewhere_brings_back_the_row_with_its_own_edits_only() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, [SOFT, SOFT]);
    a.execute("update people set city = 'Bern' where name = 'Ann'");
    tick();
    a.execute("update people set active = 0, name = '(deleted)' where name = 'Ann'");
    tick();
    b.execute("update people set phone = '9' where name = 'Ann'");
    site.sync();
    assert_both([&a, &b], "select name, city from people where active = 1 and phone = '9'", &["Ann|Bern"]);
}

#[test]
fn a_row_that_morhub_writes_out_of_where_comes_back_with_its_edit() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, ["", &format!("where = \"city <> 'X'\"\n{POLL}")]);
    a.execute("update people set city = 'X' where name = 'Ann'");
    site.sync();
    b.execute("update people set city = 'Oslo' where name = 'Ann'");
    site.sync();
    assert_both([&a, &b], PEOPLE, &["Ann|Oslo", "Bo|Rome"]);
}

#[test]
fn check_warns_of_a_where_that_a_soft_delete_leaves() {
    let (site, _apps) = people::empty(Engine::Sqlite, ["", &format!("{SOFT}\nwhere = 'active = 1'")]);
    site.morhub("check").exits(0).prints(&["the `where` of people tests active"]);
}
