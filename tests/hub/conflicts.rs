//! Edits that meet: which one wins, and that none comes back as an echo.

use crate::harness::people::{self, PEOPLE, POLL};
use crate::harness::shop::{self, CUSTOMERS, assert_both, assert_healthy};
use crate::harness::{Engine, Site, assert_mentions, columns, on_every_engine, on_rest, wait_until};
use std::time::{Duration, Instant};

on_every_engine!(
    edits_to_different_fields_both_survive,
    an_edit_does_not_make_the_other_fields_newer,
    a_change_back_to_the_old_value_is_the_newest_edit,
    trimming_and_rounding_do_not_echo,
    what_a_trigger_fills_in_flows_back,
    null_and_empty_text_stay_apart,
    a_delete_beats_an_earlier_edit,
    an_edit_beats_an_earlier_delete,
    a_correction_beats_a_clock_that_is_ahead,
    a_correction_wins_with_a_clock_that_is_behind,
    triggers_that_answer_each_other_are_stopped,
    edits_in_an_unknown_order_are_a_question,
);

on_rest!(
    edits_to_different_fields_both_survive,
    trimming_and_rounding_do_not_echo,
    what_a_trigger_fills_in_flows_back,
    null_and_empty_text_stay_apart,
    triggers_that_answer_each_other_are_stopped
);

fn edits_to_different_fields_both_survive(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute("update customers set phone = '222'");
    b.execute("update customers set city = 'Bergen'");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|222|Bergen"]);
    assert_healthy(&site, [&a, &b]);
}

fn an_edit_does_not_make_the_other_fields_newer(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute("update customers set phone = '222'");
    b.execute("update customers set phone = '333'");
    a.execute("update customers set city = 'Bergen'");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|333|Bergen"]);
    assert_healthy(&site, [&a, &b]);
}

fn a_change_back_to_the_old_value_is_the_newest_edit(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    b.execute("update customers set city = 'Bergen'");
    a.execute("update customers set city = 'Bodø'");
    a.execute("update customers set city = 'Oslo'");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|111|Oslo"]);
    assert_healthy(&site, [&a, &b]);
}

fn trimming_and_rounding_do_not_echo(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    let tidy = [("name", "trim(new.name)"), ("credit", "round(new.credit, 2)"), ("writes", "new.writes + 1")];
    b.trigger("customers", "update", &tidy);
    let sql = "select name, credit, city, writes from customers";
    a.execute("update customers set name = 'Birch Ltd  ', credit = 10.456");
    site.sync();
    assert_eq!(b.rows(sql), ["Birch Ltd|10.46|Oslo|1"]);
    b.execute("update customers set city = 'Bergen'");
    site.sync();
    assert_eq!(a.rows(sql), ["Birch Ltd  |10.456|Bergen|0"]);
    assert_eq!(b.rows(sql), ["Birch Ltd|10.46|Bergen|2"]);
    assert_healthy(&site, [&a, &b]);
}

fn what_a_trigger_fills_in_flows_back(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    b.trigger("orders", "insert", &[("order_no", "concat('B-', new.customer_id)")]);
    a.execute("insert into orders (customer_id) values (1)");
    site.sync();
    assert_both([&a, &b], shop::ORDERS, &["B-70|Birch"]);
    assert_healthy(&site, [&a, &b]);
}

fn null_and_empty_text_stay_apart(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute("insert into customers (name, phone, city) values ('Cedar', '222', 'Bergen')");
    site.sync();
    a.execute("update customers set phone = null where name = 'Birch'");
    a.execute("update customers set phone = '' where name = 'Cedar'");
    site.sync();
    b.execute("update customers set city = 'Bodø'");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|null|Bodø", "Cedar||Bodø"]);
    assert_healthy(&site, [&a, &b]);
}

fn a_delete_beats_an_earlier_edit(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute("update customers set phone = '222'");
    b.execute("delete from customers");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &[]);
    assert_eq!(site.json("get customer a:1")[0]["deleted"], true);
    assert_eq!(columns(&site.json("history customer a:1 --property phone"), &["value"]), ["111", "222"]);
    assert_healthy(&site, [&a, &b]);
}

fn an_edit_beats_an_earlier_delete(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    b.execute("delete from customers");
    a.execute("update customers set phone = '222'");
    site.sync();
    assert_both([&a, &b], "select name, email, phone, city from customers", &["Birch|birch@x.no|222|Oslo"]);
    let history = columns(&site.json("history customer a:1"), &["value", "system", "won"]);
    assert!(history.contains(&"true|b|false".to_owned()), "the delete is not in {history:?}");
    assert_healthy(&site, [&a, &b]);
}

fn a_correction_beats_a_clock_that_is_ahead(engine: Engine) {
    correction_wins(engine, 0, 365 * 86_400, "ahead");
}

fn a_correction_wins_with_a_clock_that_is_behind(engine: Engine) {
    correction_wins(engine, 1, -3600, "behind");
}

fn correction_wins(engine: Engine, skewed: usize, seconds: i32, direction: &str) {
    let (site, [a, b]) = shop::with_birch(engine);
    [&a, &b][skewed].skew_clock(seconds);
    a.execute("update customers set city = 'Bregen'");
    site.sync();
    assert_eq!(b.rows(CUSTOMERS), ["Birch|111|Bregen"]);
    b.execute("update customers set city = 'Bergen'");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|111|Bergen"]);
    let status = site.json("status");
    let skew = status[skewed]["skew_seconds"].as_i64().unwrap();
    assert!(skew.abs_diff(seconds.into()) < 60, "{status:?}");
    assert_eq!(status[1 - skewed]["skew_seconds"], 0);
    site.morhub("status").exits(0).prints(&["clock skew", direction]);
    assert_healthy(&site, [&a, &b]);
}

fn triggers_that_answer_each_other_are_stopped(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute("update customers set credit = 0");
    site.sync();
    b.trigger("customers", "update", &[("city", "concat('c', new.credit)")]);
    a.trigger("customers", "update", &[("credit", "new.credit + 1")]);
    let hub = site.run();
    let started = Instant::now();
    a.execute("update customers set phone = '222'");
    wait_until("the loop is a problem", || !site.problems().is_empty());
    assert!(started.elapsed() < Duration::from_secs(20));
    let problems = columns(&site.problems(), &["kind", "system", "native_id"]);
    assert!(problems == ["loop|a|1"] || problems == ["loop|b|70"], "{problems:?}");
    assert_mentions(&site.morhub("problems").exits(3).stdout, &["triggers", "loop"]);
    assert_healthy(&site, [&a, &b]);
    hub.terminate().exits(0);
    b.drop_trigger("customers", "update");
    a.drop_trigger("customers", "update");
    a.execute("update customers set city = 'Bodø', credit = 500 where id = 1");
    site.sync();
    assert_both([&a, &b], "select city from customers where credit = 500", &["Bodø"]);
}

fn edits_in_an_unknown_order_are_a_question(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, [POLL, ""]);
    a.execute("update people set city = 'Bergen'");
    b.execute("update people set city = 'Turin'");
    assert_mentions(&site.sync_with_problems(&["conflict|b|1", "conflict|b|2"]), &["Bergen", "Turin"]);
    assert_both([&a, &b], PEOPLE, &["Ann|Bergen", "Bo|Bergen"]);
    for problem in site.problems() {
        let answer = if problem["native_id"] == "1" { "approve" } else { "discard" };
        site.morhub(&format!("problems {answer} {}", problem["id"]));
    }
    site.sync();
    assert_both([&a, &b], PEOPLE, &["Ann|Turin", "Bo|Bergen"]);
    // Each of these is made over a value that had arrived.
    for (app, city) in [(&b, "Pisa"), (&a, "Moss"), (&b, "Bari")] {
        app.execute(&format!("update people set city = '{city}'"));
        site.sync();
    }
}

#[test]
fn a_conflict_ends_with_the_next_edit_or_an_erasure() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, [POLL, ""]);
    a.execute("update people set city = 'Bergen'");
    b.execute("update people set city = 'Turin'");
    site.sync_with_problems(&["conflict|b|1", "conflict|b|2"]);
    a.execute("update people set city = 'Moss' where id = 1");
    site.morhub("erase person a:2 --yes").exits(0);
    assert_both([&a, &b], PEOPLE, &["Ann|Moss"]);
}

#[test]
fn an_undated_delete_against_an_edit_is_a_question() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, [POLL, ""]);
    a.execute("delete from people where id = 1");
    b.execute("update people set city = 'Turin' where id = 1");
    assert_mentions(&site.sync_with_problems(&["conflict|b|null"]), &["deleted", "Turin"]);
    assert_both([&a, &b], PEOPLE, &["Bo|Rome"]);
    site.morhub("problems approve --all").exits(0);
    assert_both([&a, &b], PEOPLE, &["Ann|Turin", "Bo|Rome"]);
}

#[test]
fn a_group_is_one_conflict_and_switches_as_a_whole() {
    let grouped = "{ type = 'string', group = 'contact' }";
    let types = people::TYPES
        .replace("city = \"string\"", &format!("city = {grouped}"))
        .replace("phone = \"string\"", &format!("phone = {grouped}"));
    let maps = [people::map(POLL), people::map("")];
    let (site, [a, b]) =
        Site::new(Engine::Sqlite, &types, [(people::TABLE, &*maps[0]), (people::TABLE, &*maps[1])]);
    a.execute(people::ANN);
    site.sync();
    a.execute("update people set city = 'Bergen'");
    b.execute("update people set phone = '7'");
    site.sync_with_problems(&["conflict|b|1"]);
    site.morhub("problems approve --all").exits(0);
    assert_both([&a, &b], "select city, phone from people", &["Oslo|7"]);
}

#[test]
fn undo_withdraws_an_edit_that_has_won_by_approval() {
    let (site, [a, b]) = people::with_two(Engine::Sqlite, [POLL, ""]);
    a.execute("update people set city = 'Bergen' where id = 1");
    b.execute("update people set city = 'Turin' where id = 1");
    site.sync_with_problems(&["conflict|b|1"]);
    site.morhub("problems approve --all").exits(0);
    assert_both([&a, &b], PEOPLE, &["Ann|Turin", "Bo|Rome"]);
    site.morhub("undo --system b --since 1h --yes").exits(0);
    assert_both([&a, &b], PEOPLE, &["Ann|Bergen", "Bo|Rome"]);
}
