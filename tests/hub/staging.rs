//! An application that writes staged requests, and leaves its real table to the master.

use crate::harness::people::{self, PEOPLE};
use crate::harness::shop::{self, assert_both};
use crate::harness::{App, Engine, assert_mentions, on_every_engine};

on_every_engine!(
    staged_requests_reach_both_tables,
    a_staged_request_loses_to_a_later_edit,
    a_bad_staged_request_is_rejected_with_its_reason,
    a_refused_write_is_told,
    a_staged_request_names_parents_by_their_own_ids,
    a_direct_write_is_put_back,
);

const STAGING: &str = "capture = 'staging'";

/// `values` are the staged request's `native_id`, `changes`, `deleted` and `expect`.
fn staged_request(app: &App, type_name: &str, values: &str) {
    app.execute(&format!(
        "insert into morhub_staging (type, native_id, changes, deleted, expect) values ('{type_name}', {values})"
    ));
}

/// Takes the answers out, as an application does.
fn answers(app: &App, columns: &str) -> Vec<String> {
    let answers = app.rows(&format!("select {columns} from morhub_staging order by id"));
    app.execute("delete from morhub_staging where status is not null");
    answers
}

fn staged_requests_reach_both_tables(engine: Engine) {
    for running in [false, true] {
        let (site, [a, b]) = people::with_two(engine, [&format!("{STAGING}\ncreate = {running}"), ""]);
        let _hub = running.then(|| site.run());
        for (values, answer, expected) in [
            (
                r#"null, '{"name": "Cy", "email": "cy@x.no"}', null, null"#,
                "applied|3",
                "Ann|Oslo Bo|Rome Cy|null",
            ),
            (r#"'3', '{"city": "Bern"}', null, null"#, "applied|3", "Ann|Oslo Bo|Rome Cy|Bern"),
            (r#"'3', '{"city": "Bern"}', false, null"#, "applied|3", "Ann|Oslo Bo|Rome Cy|Bern"),
            ("'2', null, true, null", "applied|2", "Ann|Oslo Cy|Bern"),
            (r#"'1', '{"city": "Pisa"}', null, '{"city": "Rome"}'"#, "rejected|1", "Ann|Oslo Cy|Bern"),
            (r#"'1', null, true, '{"city": null}'"#, "rejected|1", "Ann|Oslo Cy|Bern"),
            (r#"'1', '{"city": null}', null, '{"city": "Oslo"}'"#, "applied|1", "Ann|null Cy|Bern"),
            (
                r#"null, '{"city": "Graz", "email": "bo@x.no"}', null, null"#,
                "applied|",
                "Ann|null Bo|Graz Cy|Bern",
            ),
        ] {
            staged_request(&a, "person", values);
            if !running {
                site.sync();
            }
            a.wait_for("select id from morhub_staging where status is null", &[]);
            let (expected, found) = (Vec::from_iter(expected.split(' ')), answers(&a, "status, native_id"));
            assert!(found[0].starts_with(answer) && !found[0].ends_with("null"), "{values}: {found:?}");
            assert_eq!(a.rows(PEOPLE), expected, "{values}");
            b.wait_for(PEOPLE, &expected);
        }
        site.assert_quiet(&[&a, &b]);
    }
}

fn a_staged_request_loses_to_a_later_edit(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, [STAGING, ""]);
    // A whole batch of others comes first.
    staged_request(&a, "person", &[r#"'2', '{"phone": "7"}', null, null"#; 1000].join("), ('person', "));
    staged_request(&a, "person", r#"'1', '{"city": "Pisa"}', null, null"#);
    staged_request(&a, "person", r#"'2', '{"city": "Pisa", "name": "Bob"}', null, null"#);
    b.execute("update people set city = 'Bern'");
    let config = site.config();
    site.configure(&format!(
        "{}{}",
        &config[..config.find("[systems.a]").unwrap()],
        &config[config.find("[systems.b]").unwrap()..]
    ));
    site.sync();
    site.configure(&config);
    site.sync();
    assert_eq!(answers(&a, "status")[1000..], ["superseded", "partial"]);
    assert_both([&a, &b], PEOPLE, &["Ann|Bern", "Bob|Bern"]);
}

fn a_bad_staged_request_is_rejected_with_its_reason(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, [STAGING, ""]);
    let bad = [
        ("persn", r#"'1', '{"city": "X"}', null, null"#, "`person`"),
        ("person", "'1', '{city', null, null", "not a JSON object"),
        ("person", r#"'1', '{"ctiy": "X"}', null, null"#, "`city`"),
        ("person", r#"'1', '{"kind": "X"}', null, null"#, "not a mapped column"),
        ("person", r#"'1', '{"city": "X"}', null, '[]'"#, "`expect`"),
        ("person", r#"'9', '{"city": "X"}', null, null"#, "no synced row 9"),
        ("person", r#"'1', '{"city": "X"}', true, null"#, "either"),
        ("person", "'1', null, null, null", "either"),
        ("person", "null, null, true, null", "need a `native_id`"),
    ];
    bad.iter().for_each(|(type_name, values, _)| staged_request(&a, type_name, values));
    staged_request(&a, "person", r#"'2', '{"city": "Bern"}', null, null"#);
    site.sync();
    for ((.., reason), answer) in bad.iter().zip(answers(&a, "status, result")) {
        assert_mentions(&answer, &["rejected|", reason]);
    }
    assert_both([&a, &b], PEOPLE, &["Ann|Oslo", "Bo|Bern"]);
}

fn a_refused_write_is_told(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, [STAGING, ""]);
    a.execute("create unique index one_phone on people (phone)");
    staged_request(&a, "person", r#"'1', '{"phone": "2", "city": "Bern"}', null, null"#);
    staged_request(&a, "person", r#"null, '{"phone": "2", "name": "Cy"}', null, null"#);
    site.sync_with_problems(&["unique|a|1", "unique|a|null"]);
    for answer in answers(&a, "status, result") {
        assert_mentions(&answer, &["partial|", "refused it"]);
    }
    assert_eq!(a.rows(PEOPLE), ["Ann|Bern", "Bo|Rome"]);
    b.execute("update people set phone = name");
    site.sync();
    assert_both([&a, &b], "select phone from people order by name", &["Ann", "Bo", "Cy"]);
}

fn a_staged_request_names_parents_by_their_own_ids(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    let (before, after) =
        site.config().split_once("[systems.b]").map(|(x, y)| (x.to_owned(), y.to_owned())).unwrap();
    site.configure(&format!("{before}[systems.b]{after}order.{STAGING}\n"));
    site.sync();
    for (values, status) in [
        (r#"null, '{"customer_id": 70, "order_no": "A"}', null, null"#, "applied"),
        (r#"'1', '{"order_no": "B"}', null, '{"customer_id": 70}'"#, "applied"),
        (r#"'1', '{"order_no": "C"}', null, '{"customer_id": 1}'"#, "rejected"),
        (r#"'1', '{"customer_id": 1}', null, null"#, "rejected"),
    ] {
        staged_request(&b, "order", values);
        site.sync();
        assert_eq!(answers(&b, "status"), [status], "{values}");
    }
    assert_both([&a, &b], shop::ORDERS, &["B|Birch"]);
}

fn a_direct_write_is_put_back(engine: Engine) {
    let (site, [a, b]) = people::with_two(engine, [STAGING, ""]);
    let sql = "select id, name, city, kind from people order by id";
    let before = [a.rows(sql), b.rows(sql)];
    for (write, problem, phrase, saved) in [
        ("update people set city = 'Bern' where id = 1", "direct|a|1", "Bern", 1),
        ("update people set city = null where id = 1", "direct|a|1", "city", 2),
        ("insert into people (id, name) values (9, 'Cy')", "direct|a|9", "morhub_saved", 3),
        (
            "update people set kind = null where id = 2; delete from people where id = 2",
            "direct|a|2",
            "deleted",
            3,
        ),
    ] {
        a.execute(write);
        assert_mentions(&site.sync_with_problems(&[problem]), &[phrase]);
        a.execute("update people set kind = 'c'");
        assert_eq!([a.rows(sql), b.rows(sql)], before, "{write}");
        assert_eq!(a.count("morhub_saved"), saved, "{write}");
        site.morhub("problems discard --all").exits(0);
    }
    site.assert_quiet(&[&a, &b]);
}
