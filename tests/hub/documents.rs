//! Request Updates from other programs.

use crate::harness::desk::{Desk, START};
use crate::harness::http::{self, Api};
use crate::harness::rabbit::Rabbit;
use crate::harness::shop::{self, CUSTOMERS, ORDERS, assert_both, assert_healthy, from_web};
use crate::harness::{App, Engine, Site, assert_mentions, columns, wait_until};
use morhub_schemas::Timestamp;
use serde_json::{Value, json};

const OLD: &str = "2020-01-01T00:00:00Z";

/// `web` knows Birch as 17.
fn joined() -> (Site, [App; 2]) {
    let (site, apps) = shop::with_programs();
    site.submit(&[from_web(
        json!({ "snapshot": { "email": "birch@x.no", "phone": "111", "city": "Oslo" } }),
    )]);
    (site, apps)
}

fn statuses(site: &Site, documents: impl IntoIterator<Item = Value>) -> Vec<String> {
    columns(&site.submit(&Vec::from_iter(documents.into_iter().map(from_web))), &["status"])
}

#[test]
fn changes_land_in_the_applications_in_the_order_received() {
    let (site, [a, b]) = joined();
    let edits = (0..20)
        .map(|n| json!({ "system": if n % 2 == 0 { "web" } else { "till" }, "changes": { "phone": n } }));
    let id = site.json("get customer web:17")[0]["id"].clone();
    let edits = Vec::from_iter(edits.map(|mut edit| {
        edit["record"] = id.clone();
        from_web(edit)
    }));
    assert_eq!(columns(&site.submit(&edits), &["version"]), Vec::from_iter((2..22).map(|n| n.to_string())));
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|19|Oslo"]);
    assert_healthy(&site, [&a, &b]);
}

/// Documents about a few rows, match keys and request IDs, so that most depend on an earlier one.
fn tangled_documents(seed: u64) -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(seed);
    let document = |second: i64| {
        let mut document = match random.u8(..10) {
            0 | 1 => json!({ "deleted": true }),
            2 | 3 => json!({ "type": "order", "changes": { "customer": random.u8(..6), "number": second } }),
            4 | 5 => json!({ "changes": { "city": second } }),
            _ => json!({ "changes": { "email": format!("{}@x.no", random.u8(..5)), "name": second } }),
        };
        document["system"] = json!(if random.bool() { "web" } else { "till" });
        document["native_id"] = json!(random.u8(..6).to_string());
        document["time"] = json!(Timestamp(1_600_000_000_000 + 1000 * second));
        if random.bool() {
            document["id"] = json!(random.u8(..60).to_string());
        }
        from_web(document)
    };
    (0..200).map(document).collect()
}

#[test]
fn an_array_comes_to_the_same_as_its_documents_one_by_one() {
    let outcome = |seed, array_length| {
        let (site, []) = Site::new(Engine::Sqlite, shop::TYPES, []);
        site.extend("[systems.web]\n[systems.till]");
        let mut hub = site.run();
        let api = Api::of(&site, &mut hub);
        let mut lines = Vec::new();
        for documents in tangled_documents(seed).chunks(array_length) {
            let results = http::json(api.post("/requests").json(documents));
            lines.extend(columns(results.as_array().unwrap(), &["id", "status", "version"]));
        }
        let shown = ["version", "deleted", "links", "properties.email", "properties.name", "properties.city"];
        lines.extend(columns(&site.json("export customer"), &shown));
        lines.extend(columns(&site.json("export order"), &["version", "changed", "properties.number"]));
        lines.extend(columns(&site.problems(), &["id", "kind", "system", "native_id"]));
        lines
    };
    for seed in 0..2 {
        let one_by_one = outcome(seed, 1);
        assert!(one_by_one.iter().filter(|line| line.contains("applied")).count() > 100);
        assert_eq!(outcome(seed, 70), one_by_one, "seed {seed}");
    }
}

#[test]
fn a_result_tells_what_won() {
    let (site, [a, b]) = joined();
    let found = statuses(
        &site,
        [
            json!({ "changes": { "phone": "old" }, "time": OLD }),
            json!({ "changes": { "phone": "222", "city": "old" }, "times": { "city": OLD } }),
            json!({ "changes": { "city": "no" }, "expect": { "phone": "111" } }),
            json!({ "changes": { "name": "Birch AS" }, "expect": { "phone": "222", "credit": null } }),
            json!({ "deleted": true, "time": OLD }),
            json!({ "changes": { "city": "future" }, "time": "2999-01-01T00:00:00Z" }),
        ],
    );
    assert_eq!(found, ["superseded", "partial", "rejected", "applied", "superseded", "applied"]);
    site.sync();
    b.execute("update customers set city = 'Bergen'");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch AS|222|Bergen"]);
    assert_eq!(statuses(&site, [json!({ "deleted": true }), json!({ "deleted": true })]), ["applied"; 2]);
    assert_eq!(statuses(&site, [json!({ "changes": { "city": "late" }, "time": OLD })]), ["superseded"]);
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &[]);
}

#[test]
fn a_snapshot_edits_only_what_its_sender_changed() {
    let (site, [a, b]) = joined();
    a.execute("update customers set phone = '222'");
    site.sync();
    statuses(&site, [json!({ "snapshot": { "phone": "111", "city": "Bergen" } })]);
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|222|Bergen"]);

    let base = site.json("get customer web:17")[0]["version"].clone();
    a.execute("update customers set phone = '333'");
    site.sync();
    statuses(
        &site,
        [json!({ "snapshot": { "phone": "222", "city": null }, "base_version": base, "time": OLD })],
    );
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|333|null"]);
}

#[test]
fn a_reference_waits_for_its_row_or_is_canonical() {
    let (site, [a, b]) = joined();
    let birch = site.json("get customer a:1")[0]["id"].clone();
    let found = statuses(
        &site,
        [
            json!({ "type": "order", "native_id": 1, "changes": { "number": "A", "customer": 18 } }),
            json!({ "type": "order", "native_id": 2, "changes": { "number": "B", "customer": birch } }),
            json!({ "native_id": "18", "changes": { "name": "Elm" } }),
        ],
    );
    assert_eq!(found, ["partial", "applied", "applied"]);
    site.sync();
    assert_both([&a, &b], ORDERS, &["A|Elm", "B|Birch"]);
}

#[test]
fn a_group_wins_or_loses_as_a_whole() {
    let (site, _apps) = joined();
    site.reconfigure(
        "phone = \"phone\"\ncity = \"string\"",
        "phone = { type = 'phone', group = 'g' }\ncity = { type = 'string', group = 'g' }",
    );
    statuses(&site, [json!({ "changes": { "city": "Bergen" } })]);
    let udm = site.json("get customer a:1").remove(0);
    assert_eq!(udm["sources"]["phone"], udm["sources"]["city"]);
    assert_eq!(udm["changed"], json!(["city"]));
}

#[test]
fn a_repeated_id_has_one_effect_for_seven_days() {
    let (mut desk, week) = (Desk::new("types.customer.properties.name = 'string'", 1), 7 * 24 * 3_600_000);
    let mut send = |after: i64, system: &str, name: &str| {
        desk.clock.now = START + after;
        desk.send("customer", from_web(json!({ "id": "one", "system": system, "changes": { "name": name } })))
    };
    let first = send(0, "web", "Ann");
    assert_ne!(send(1, "till", "Bo")["record"], first["record"]);
    assert_eq!(send(week - 1, "web", "Cy"), first);
    assert_eq!(send(week, "web", "Cy")["version"], 2);
}

#[test]
fn a_wrong_document_is_a_problem_that_names_the_key() {
    let (site, [a, b]) = joined();
    site.reconfigure("credit = \"decimal\"", "credit = \"decimal\"\nextra = 'json'");
    let deep = (0..110).fold(json!(1), |inner, _| json!([inner]));
    let cases = [
        (json!({ "system": "wbe", "changes": { "name": "x" } }), "`system`: unknown system \"wbe\""),
        (json!({ "type": "client", "changes": { "name": "x" } }), "`type`: unknown type \"client\""),
        (json!({ "changes": { "nmae": "x" } }), "`changes`: unknown property \"nmae\"; did you mean `name`?"),
        (json!({ "changes": { "credit": "much" } }), "`changes.credit`: \"much\" is not a decimal"),
        (json!({ "changes": { "extra": deep } }), "`changes.extra`: the JSON is nested more than 100 deep"),
        (json!({ "chnages": {} }), "unknown field `chnages`"),
        (json!({ "changes": [] }), "`changes`: invalid type"),
        (json!({ "changes": { "name": "x" }, "time": "today" }), "`time`: `today` is not a time"),
        (json!({ "changes": { "name": "x" }, "times": { "city": OLD } }), "`times.city`"),
        (
            json!({ "changes": { "name": "x" }, "deleted": true }),
            "give one of `changes`, `snapshot` and `deleted`",
        ),
        (json!({ "snapshot": { "name": "x" }, "base_version": 99 }), "`base_version`"),
        (json!({ "native_id": "99", "deleted": true }), "`native_id`"),
        (json!({ "system": "a", "changes": { "name": "x" } }), "only its adapter can link one"),
        (
            json!({ "native_id": null, "record": "00000000-0000-7000-8000-000000000001", "deleted": true }),
            "`record`",
        ),
        (json!({ "changes": { "name": "x".repeat(5 << 20) } }), "too large"),
    ];
    let documents = Vec::from_iter(cases.iter().map(|(keys, _)| from_web(keys.clone())));
    let (results, problems) = (site.submit(&documents), site.problems());
    assert_eq!(problems.len(), cases.len());
    for (at, (_, reason)) in cases.iter().enumerate() {
        assert_mentions(results[at]["reason"].as_str().unwrap(), &[reason]);
        assert_eq!(problems[at]["message"], results[at]["reason"]);
        assert!(problems[at]["body"].as_str() == Some(&documents[at].to_string()));
    }
    site.morhub("problems discard --all").exits(0);
    assert_both([&a, &b], CUSTOMERS, &["Birch|111|Oslo"]);
}

#[test]
fn a_retried_document_counts_as_made_when_it_first_arrived() {
    let (site, [a, b]) = joined();
    statuses(&site, [json!({ "id": "r", "changes": { "vip": true, "phone": "222", "city": "Bergen" } })]);
    site.morhub("problems retry --all").exits(3);
    a.execute("update customers set phone = '333'");
    site.sync_with_problems(&["document|web|17"]);
    site.reconfigure("credit = \"decimal\"", "credit = \"decimal\"\nvip = 'boolean'");
    site.morhub("problems retry --all").exits(0);
    assert_both([&a, &b], CUSTOMERS, &["Birch|333|Bergen"]);
}

#[test]
fn a_file_may_be_one_document_an_array_or_lines() {
    let (site, _apps) = joined();
    let one = from_web(json!({ "changes": { "name": "Å" } }));
    for (text, expected) in [
        (format!("\u{feff}{one:#}\r\n"), &["applied"][..]),
        (format!("[{one:#},\n{one}]"), &["applied"; 2]),
        (format!("{one}\r\n\r\n{one}"), &["applied"; 2]),
        (format!("{one}\n{{\"system\": \n{one}\n"), &["applied", "rejected", "applied"]),
        (format!("[\n{one},\n{one}"), &["rejected"]),
        ("[".repeat(100_000), &["rejected"]),
        (String::new(), &[]),
    ] {
        std::fs::write(site.path("in.json"), &text).unwrap();
        assert_eq!(
            columns(&site.morhub("submit in.json").json_lines(), &["status"]),
            expected,
            "{text:.200}"
        );
    }
    site.morhub("submit absent.json").fails(2, &["absent.json"]);
}

#[test]
fn get_at_gives_a_record_as_it_was() {
    let (site, _apps) = joined();
    let before = site.json("get customer a:1").remove(0);
    let then = Timestamp::now().plus(2);
    wait_until("that has passed", || Timestamp::now() > then);
    statuses(&site, [json!({ "changes": { "phone": "222" } }), json!({ "deleted": true })]);
    assert_eq!(site.json(&format!("get customer a:1 --at {then}"))[0]["properties"], before["properties"]);
    site.morhub(&format!("get customer a:1 --at {OLD}")).fails(1, &["did not exist"]);
    site.morhub("get customer a:1 --at Tuesday").fails(2, &["not a time"]);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn on_the_broker_each_message_gets_its_reply_and_none_blocks_the_queue() {
    let (site, [a, b]) = joined();
    let rabbit = Rabbit::join(&site);
    let _hub = site.run();
    site.sync();
    rabbit.published();
    let edit = |id: &str, phone: &str| from_web(json!({ "id": id, "changes": { "phone": phone } }));
    let reply_to = |queue: &str| {
        lapin::BasicProperties::default().with_reply_to(format!("{}.{queue}", rabbit.namespace).into())
    };
    rabbit.request_with("web.customer", &[b'x'; 5 << 20], reply_to("reader"));
    rabbit.request_with("web.customer", b"{", reply_to("master"));
    for _ in 0..2 {
        rabbit.request_with("web.customer", edit("one", "222").to_string().as_bytes(), reply_to("reader"));
    }
    rabbit.request("web.customer", json!([edit("two", "333"), 7, edit("one", "222")]).to_string().as_bytes());
    b.wait_for(CUSTOMERS, &["Birch|333|Oslo"]);
    let mut replies = rabbit.published();
    replies.retain(|reply| reply.get("status").is_some());
    assert_eq!(
        columns(&replies, &["id", "status", "version"]),
        ["null|rejected|null", "one|applied|2", "one|applied|2"]
    );
    assert_eq!(columns(&site.problems(), &["kind", "system"]), ["document|web"; 3]);
    assert_healthy(&site, [&a, &b]);
}

fn ago(seconds: i64) -> String {
    Timestamp::now().plus(-1000 * seconds).to_string().replace('Z', "+0000")
}

#[test]
fn a_late_snapshot_is_not_its_senders_last_word() {
    let (site, [a, b]) = shop::with_programs();
    let snapshot =
        |phone: &str, time: String| json!({ "snapshot": { "name": "Elm", "phone": phone }, "time": time });
    let found = statuses(&site, [snapshot("1", ago(300)), snapshot("1", ago(100)), snapshot("2", ago(200))]);
    assert_eq!(found, ["applied", "applied", "superseded"]);
    site.sync();
    a.execute("update customers set phone = '3' where name = 'Elm'");
    site.sync();
    statuses(&site, [json!({ "snapshot": { "name": "Oak", "phone": "1" } })]);
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|111|Oslo", "Oak|3|null"]);
}

#[test]
fn what_was_said_before_a_delete_is_not_about_the_next_holder_of_the_id() {
    let (site, _apps) = shop::with_programs();
    let found = statuses(
        &site,
        [
            json!({ "changes": { "name": "First" }, "time": ago(300) }),
            json!({ "deleted": true, "time": ago(200) }),
            json!({ "changes": { "name": "Second" } }),
            json!({ "changes": { "city": "the first's" }, "time": ago(250) }),
        ],
    );
    assert_eq!(found[3], "superseded");
    assert_eq!(site.json("get customer web:17")[0]["properties"], json!({ "name": "Second" }));
}

#[test]
fn only_the_delete_of_a_programs_last_row_deletes_the_record() {
    let (site, [a, _b]) = joined();
    let id = site.json("get customer web:17")[0]["id"].clone();
    statuses(
        &site,
        [
            json!({ "native_id": "18", "record": id, "changes": {} }),
            json!({ "native_id": "18", "deleted": true }),
        ],
    );
    assert_eq!(columns(&site.json("get customer a:1"), &["deleted", "links.web"]), [r#"false|["17"]"#]);
    a.execute("delete from customers");
    site.sync();
    assert_eq!(statuses(&site, [json!({ "snapshot": { "phone": "111" } })]), ["superseded"]);
}

#[test]
fn a_document_that_is_rejected_when_retried_stays_a_problem() {
    let (site, _apps) = joined();
    statuses(&site, [json!({ "changes": { "vip": true }, "expect": { "name": "Other" } })]);
    site.reconfigure("credit = \"decimal\"", "credit = \"decimal\"\nvip = 'boolean'");
    site.morhub("problems retry --all").exits(3);
    site.morhub("problems").prints(&["not what was expected"]);
}

#[test]
fn a_snapshot_is_compared_with_its_base_version_however_old_that_is() {
    let mut desk = Desk::new("[types.note.properties]\nname = 'string'\nbody = 'string'", 1);
    let name = |version: u64| format!("name {version}");
    for version in 1..=300 {
        desk.send("note", json!({ "native_id": 1, "changes": { "name": name(version) } }));
    }
    for base in [1, 31, 32, 33, 128, 255, 256, 299] {
        let snapshot = json!({ "name": name(base), "body": format!("over {base}") });
        desk.clock.now += 1000;
        let result = desk.send("note", json!({ "native_id": 1, "snapshot": snapshot, "base_version": base }));
        let expected = json!({ "name": name(300), "body": format!("over {base}") });
        assert_eq!(desk.udm(&result["record"])["properties"], expected);
    }
}
