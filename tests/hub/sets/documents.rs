//! Sets in other programs' documents.

use crate::harness::assert_mentions;
use crate::harness::desk::{Desk, START};
use morhub_schemas::Timestamp;
use serde_json::{Value, json};
use std::collections::BTreeMap;

const TYPES: &str = "types.actor.properties = { name = 'string' }
types.film.properties = { title = 'string', tags = { type = 'string', set = true }, cast = { ref = 'actor', set = true } }";

/// Sends a document about the film 1, and returns a property of it.
#[track_caller]
fn after(desk: &mut Desk, mut document: Value, property: &str) -> Value {
    desk.clock.now += 10;
    document["native_id"] = json!(1);
    let result = desk.send("film", document);
    assert_ne!(result["status"], "rejected", "{result}");
    desk.udm(&result["record"])["properties"][property].clone()
}

#[test]
fn a_set_is_given_whole_or_by_its_members() {
    let mut desk = Desk::new(TYPES, 1);
    for (document, expected) in [
        (json!({ "changes": { "tags": ["b", "a", "b"] } }), json!(["a", "b"])),
        (json!({ "include": { "tags": "c" }, "exclude": { "tags": ["a", "z"] } }), json!(["b", "c"])),
        // Since version 1, this sender has added d and taken out b. It has never seen c.
        (json!({ "changes": { "tags": ["a", "d"] }, "base_version": 1 }), json!(["c", "d"])),
        (json!({ "changes": { "tags": ["e"] }, "expect": { "tags": ["d", "c"] } }), json!(["e"])),
        (json!({ "changes": { "tags": null } }), json!([])),
    ] {
        assert_eq!(after(&mut desk, document.clone(), "tags"), expected, "{document}");
    }
}

#[test]
fn a_snapshot_claims_only_what_its_sender_has_changed() {
    let mut desk = Desk::new(TYPES, 1);
    let record =
        desk.send("film", json!({ "native_id": 1, "snapshot": { "tags": ["a", "b", "c"] } }))["record"]
            .clone();
    desk.send(
        "film",
        json!({ "system": "till", "record": record, "include": { "tags": "x" }, "exclude": { "tags": "a" } }),
    );
    assert_eq!(
        after(&mut desk, json!({ "snapshot": { "tags": ["a", "b", "d"] } }), "tags"),
        json!(["b", "d", "x"])
    );
}

#[test]
fn a_wrong_document_says_what_is_wrong() {
    let mut desk = Desk::new(TYPES, 1);
    after(&mut desk, json!({ "changes": { "tags": ["a"] } }), "tags");
    for (mut document, words) in [
        (json!({ "changes": { "tags": "a" } }), "it is a set, so give an array"),
        (json!({ "changes": { "tags": [null] } }), "null cannot be a member"),
        (json!({ "changes": { "tags": [["a"]] } }), "is not text"),
        (json!({ "changes": { "tags": Vec::from_iter(0..10_001) } }), "the limit is 10000"),
        (json!({ "include": { "title": "a" } }), "has no `set = true`"),
        (json!({ "include": { "tags": "a" }, "exclude": { "tags": "a" } }), "`include` has \"a\" too"),
        (json!({ "include": { "tags": "a" }, "changes": { "tags": [] } }), "`changes` names it too"),
        (json!({ "include": { "tags": "b" }, "expect": { "tags": [] } }), "`tags` is [\"a\"]"),
    ] {
        document["native_id"] = json!(1);
        let result = desk.send("film", document);
        assert_eq!(result["status"], "rejected");
        assert_mentions(result["reason"].as_str().unwrap(), &[words]);
    }
}

#[test]
fn a_member_waits_for_its_row_unless_it_is_taken_out_first() {
    let mut desk = Desk::new(TYPES, 1);
    assert_eq!(
        after(&mut desk, json!({ "snapshot": { "title": "t", "cast": [7, 8] } }), "cast"),
        Value::Null
    );
    after(&mut desk, json!({ "snapshot": { "title": "t", "cast": [7] } }), "cast");
    let actors = [7, 8].map(|id| desk.send("actor", json!({ "native_id": id, "changes": { "name": "x" } })));
    assert_eq!(
        after(&mut desk, json!({ "changes": { "title": "u" } }), "cast"),
        json!([actors[0]["record"]])
    );
    assert_eq!(
        after(&mut desk, json!({ "snapshot": { "cast": [8] } }), "cast"),
        json!([actors[1]["record"]])
    );
}

#[test]
fn each_member_goes_by_its_newest_claim_in_whatever_order_those_arrive() {
    for seed in 0..30 {
        let mut desk = Desk::new(TYPES, seed);
        let record =
            desk.send("film", json!({ "native_id": 1, "changes": { "title": "t" } }))["record"].clone();
        let mut times = Vec::from_iter(1..=30);
        desk.clock.random.shuffle(&mut times);
        let mut newest = BTreeMap::new();
        for time in times {
            let random = &mut desk.clock.random;
            let (member, is_in, system) =
                (random.char('a'..='e'), random.bool(), ["web", "till"][random.usize(..2)]);
            let verb = if is_in { "include" } else { "exclude" };
            desk.send("film", json!({ "system": system, "record": record, verb: { "tags": member }, "time": Timestamp(START - 100 + time) }));
            let last = newest.entry(member).or_insert((time, is_in));
            *last = (*last).max((time, is_in));
        }
        newest.retain(|_, (_, is_in)| *is_in);
        assert_eq!(
            desk.udm(&record)["properties"]["tags"],
            json!(Vec::from_iter(newest.keys())),
            "seed {seed}"
        );
    }
}
