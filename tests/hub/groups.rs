//! A group's members, and a soft-deleted row's fields, go only where they are meant to, whatever the brake holds.

use crate::harness::people::{self, crowd};
use crate::harness::shop::assert_both;
use crate::harness::{App, Engine, Site, tick};

/// Thirty people from `b`, whose city and phone are a group.
fn grouped(keys_of_a: &str) -> (Site, [App; 2]) {
    let (site, [a, b]) = people::empty(Engine::Sqlite, [keys_of_a, ""]);
    for member in ["city", "phone"] {
        site.reconfigure(
            &format!("{member} = \"string\""),
            &format!("{member} = {{ type = 'string', group = 'g' }}"),
        );
    }
    b.execute(&format!("{}; update people set phone = '1'", crowd(1..=30)));
    site.sync();
    (site, [a, b])
}

fn answer(site: &Site, verb: &str, property: &str) {
    let problem = site.problems().into_iter().find(|problem| problem["property"] == property).unwrap();
    site.morhub(&format!("problems {verb} {}", problem["id"]));
}

#[test]
fn a_discarded_blanking_does_not_go_along_with_an_approved_one() {
    let (site, [a, b]) = grouped("");
    a.execute("update people set city = null, phone = null where id <= 20");
    site.sync_with_problems(&["brake|a|null"; 2]);
    answer(&site, "discard", "city");
    answer(&site, "approve", "phone");
    site.sync();
    assert_both([&a, &b], "select count(city), count(phone) from people", &["30|10"]);
}

#[test]
fn what_is_blanked_just_before_a_soft_delete_is_not_sent() {
    let (site, [a, b]) = grouped("on_delete.set.active = 0");
    a.execute("update people set name = 'deleted user', phone = null where id <= 20");
    tick();
    a.execute("update people set active = 0 where id <= 20");
    site.sync_with_problems(&["brake|a|null"]);
    assert_eq!(b.rows("select count(phone) from people where name like 'P%'"), ["30"]);
}

#[test]
fn an_erasure_leaves_no_member_in_the_shadow_of_a_row_that_has_left() {
    let (site, [a, _b]) = grouped("where = 'active = 1'");
    a.execute("update people set city = 'Secret' where email = '1@x.no'");
    site.sync();
    a.execute("update people set active = 0, city = null where email = '1@x.no'");
    site.sync();
    site.morhub("erase person b:1 --yes");
    assert_eq!(a.rows("select count(*) from morhub_shadows where instr(body, 'Secret')"), ["0"]);
}
