//! A write that the application does not keep is a problem.

use crate::harness::people::{self, PEOPLE};
use crate::harness::shop::assert_both;
use crate::harness::{Engine, assert_mentions, on_every_engine, on_rest};

on_every_engine!(
    an_ignored_value_is_a_problem_until_it_is_kept,
    a_new_row_that_holds_another_value_is_a_problem
);

on_rest!(an_ignored_value_is_a_problem_until_it_is_kept, a_new_row_that_holds_another_value_is_a_problem);

fn an_ignored_value_is_a_problem_until_it_is_kept(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, ["", ""]);
    b.trigger("people", "update", &[("city", "old.city")]);
    a.execute("update people set city = 'Lund', name = 'Anna' where name = 'Ann'");
    let ann = format!("altered|b|{}", b.rows("select id from people where name = 'Ann'")[0]);
    assert_mentions(&site.sync_with_problems(&[&ann]), &["\"Lund\"", "city = \"Oslo\""]);
    assert_eq!([a.rows(PEOPLE), b.rows(PEOPLE)], [["Anna|Lund", "Bo|Rome"], ["Anna|Oslo", "Bo|Rome"]]);
    site.morhub("verify").exits(3).prints(&["Oslo", "Lund"]);
    site.assert_quiet(&[&a, &b]);
    b.drop_trigger("people", "update");
    site.morhub("problems retry --all").exits(0);
    assert_both([&a, &b], PEOPLE, &["Anna|Lund", "Bo|Rome"]);
}

fn a_new_row_that_holds_another_value_is_a_problem(engine: Engine) {
    let (site, [a, b]) = people::empty(engine, ["", ""]);
    b.trigger("people", "insert", &[("city", "'Nowhere'"), ("name", "upper(new.name)")]);
    a.execute(people::ANN);
    site.sync_with_problems(&["altered|b|1"]);
    assert_eq!(a.rows(PEOPLE), ["Ann|Oslo"]);
    a.execute("update people set city = 'Bern'");
    site.sync();
    assert_eq!(b.rows(PEOPLE), ["ANN|Bern"]);
}
