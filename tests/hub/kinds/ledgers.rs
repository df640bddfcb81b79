//! Ledgers, and references that are required.

use crate::harness::desk::{Desk, START};
use crate::harness::shop::assert_both;
use crate::harness::{Engine, Site, assert_mentions, columns, on_every_engine};
use morhub_schemas::Timestamp;
use serde_json::{Value, json};

on_every_engine!(a_column_shows_the_current_entry);

/// A model of the four kinds says which steps are taken; the history must then be one unbroken row of periods.
#[test]
fn random_steps_keep_to_the_rules_of_each_kind() {
    for (seed, kind) in (0..60).zip(["forever", "transitory", "movable", "transient"].into_iter().cycle()) {
        let mut desk = Desk::new(
            &format!(
                "types.unit.properties = {{ name = 'string', at = {{ type = 'integer', ledger = '{kind}' }} }}"
            ),
            seed,
        );
        let record =
            desk.send("unit", json!({ "native_id": 1, "changes": { "name": "u" } }))["record"].clone();
        let (mut is_open, mut taken) = (kind != "transient", Vec::new());
        for n in 0..30 {
            desk.clock.now += desk.clock.random.i64(-2..4);
            let (mut document, allowed, after) = match desk.clock.random.u8(..4) {
                0 => (json!({ "open": { "at": n } }), !is_open && kind != "transitory", json!(n)),
                1 => (json!({ "close": ["at"] }), is_open && kind != "forever", Value::Null),
                _ => (json!({ "changes": { "at": n } }), is_open, json!(n)),
            };
            document["record"] = record.clone();
            document["time"] = json!(Timestamp(START - desk.clock.random.i64(0..9999)));
            let result = desk.send("unit", document.clone());
            assert_eq!(
                result["status"],
                if allowed { "applied" } else { "rejected" },
                "seed {seed}: {document} {result}"
            );
            if allowed {
                is_open = !after.is_null();
                taken.push(after);
            }
        }
        let (store, id) = (desk.master.store(), record.as_str().unwrap().parse().unwrap());
        let mut lines = morhub_master_adapter::query::versions::history(store, &desk.config, id).unwrap();
        lines.retain(|line| line.property == "at");
        assert_eq!(Vec::from_iter(lines.iter().map(|line| json!(line.value))), taken, "seed {seed}");
        for (line, next) in lines.iter().zip(lines.iter().skip(1).map(|next| next.from).chain([None])) {
            assert_eq!(
                (line.from, line.to, line.won),
                (Some(line.time), next.map(|from| from.plus(-1)), next.is_none()),
                "seed {seed}"
            );
            let then =
                morhub_master_adapter::query::versions::udm_at(store, id, line.to.unwrap_or(line.time))
                    .unwrap()
                    .unwrap();
            assert_eq!(then.value("at").cloned().unwrap_or_default(), line.value, "seed {seed}");
        }
    }
}

const PLACES: &str = "
types.location.properties.name = 'string'
types.packaging.properties = { name = 'string', place = { ref = 'location', ledger = 'movable' } }
[types.unit.properties]
name = 'string'
place = { ref = ['location', 'packaging'], ledger = 'movable' }
reading = { type = 'json', ledger = 'transient', by = 'location' }";

#[test]
fn an_entry_or_a_key_must_be_one_record_that_exists() {
    let mut desk = Desk::new(PLACES, 1);
    let [dock, _, crate_, unit] =
        [("location", 1), ("location", 2), ("packaging", 2), ("unit", 1)].map(|(kind, id)| {
            desk.send(kind, json!({ "native_id": id, "changes": { "name": "x" } }))["record"].clone()
        });
    for (mut document, words) in [
        (json!({ "changes": { "place": 1 } }), "applied"),
        (json!({ "changes": { "place": 2 } }), "not exactly one location or packaging"),
        (json!({ "changes": { "place": 3 } }), "rejected"),
        (json!({ "changes": { "place": "packaging:2" } }), "applied"),
        (json!({ "changes": { "reading": { "1": { "c": 4 } } } }), "is not open"),
        (json!({ "open": { "reading": { "9": { "c": 4 } } } }), "there is no location 9"),
        (json!({ "open": { "reading": { "1": { "c": 4 }, "2": 0 } } }), "applied"),
        (json!({ "close": ["reading[2]"] }), "applied"),
        (json!({ "close": ["reading"] }), "reading[KEY]"),
        (json!({ "close": ["name"] }), "not a ledger"),
    ] {
        document["native_id"] = 1.into();
        assert_mentions(&desk.send("unit", document).to_string(), &[words]);
    }
    assert_eq!(
        desk.udm(&unit)["properties"],
        json!({ "name": "x", "place": crate_, "reading": { dock.as_str().unwrap(): { "c": 4 } } })
    );
}

fn a_column_shows_the_current_entry(engine: Engine) {
    let types = "[systems.web]
        [types]
        location.properties.name = 'string'
        packaging.properties.name = 'string'
        [types.unit.properties]
        place = { ref = ['packaging', 'location'], ledger = 'movable' }
        lease = { type = 'string', ledger = 'transitory' }
        label = { type = 'string', by = 'string' }";
    let tables = "create table spots (id {id}, name varchar(9)); create table units (id {id}, spot bigint, lease varchar(9), en varchar(9), de varchar(9))";
    let maps = "location = { table = 'spots', fields = { name = 'name' } }
        unit = { table = 'units', fields = { place = 'spot', lease = 'lease', 'label[en]' = 'en', 'label[de]' = 'de' } }";
    let (site, [a, b]) = Site::new(engine, types, [(tables, maps); 2]);
    let units = "select name, lease, en, de from units left join spots on spots.id = spot";
    a.execute("insert into spots (name) values ('Dock'), ('Shelf'); insert into units (spot, lease) values (1, 'Ann')");
    site.sync();
    let tuesday = Timestamp::now();
    a.execute("update units set en = 'Red', lease = null");
    b.execute("update units set de = 'Rot', spot = (select id from spots where name = 'Shelf')");
    site.sync();
    assert_both([&a, &b], units, &["Shelf|null|Red|Rot"]);
    assert_eq!(
        site.json(&format!("get unit a:1 --at {tuesday}"))[0]["properties"]["place"],
        site.json("get location a:1")[0]["id"]
    );

    let unit = site.json("get unit a:1")[0]["id"].clone();
    site.submit(&[
        json!({ "system": "web", "type": "packaging", "native_id": 1, "changes": { "name": "Crate" } }),
        json!({ "system": "web", "type": "unit", "record": unit, "changes": { "place": 1 } }),
    ]);
    b.execute("update units set lease = 'Bo'");
    assert_mentions(&site.sync_with_problems(&["rule|b|1"]), &["closed for good"]);
    assert_both([&a, &b], units, &["null|null|Red|Rot"]);
    assert_eq!(
        columns(&site.json("history unit a:1 --property place"), &["system", "won"]),
        ["a|false", "b|false", "web|true"]
    );
    site.assert_quiet(&[&a, &b]);
}

#[test]
fn the_last_choice_of_a_required_reference_wins_in_any_order() {
    for seed in 0..40 {
        let mut desk = Desk::new(
            "types.kind.properties.n = 'integer'\ntypes.item.properties = { n = 'integer', kind = { ref = 'kind', required = true } }",
            seed,
        );
        assert_mentions(
            &desk.send("item", json!({ "native_id": 1, "changes": { "n": 1 } })).to_string(),
            &["is required"],
        );
        let mut steps = Vec::from_iter((1..5).flat_map(|n| {
            let choice =
                json!({ "native_id": 1, "changes": { "kind": n }, "time": Timestamp(START - 9 + n) });
            [("item", choice), ("kind", json!({ "native_id": n, "changes": { "n": n } }))]
        }));
        desk.clock.random.shuffle(&mut steps);
        steps.into_iter().for_each(|(kind, document)| _ = desk.send(kind, document));
        let emptied = desk.send("item", json!({ "native_id": 1, "changes": { "kind": null } }));
        assert_eq!(emptied["status"], "rejected");
        assert_eq!(
            desk.udm(&desk.udm(&emptied["record"])["properties"]["kind"])["properties"]["n"],
            4,
            "seed {seed}"
        );
    }
}

#[test]
fn a_ledger_follows_its_key_into_a_merge_and_closes_after_a_delete() {
    let mut desk = Desk::new(PLACES, 1);
    let [whole, part] = [1, 2].map(|id| {
        desk.send("location", json!({ "native_id": id, "changes": { "name": "x" } }))["record"].clone()
    });
    let unit =
        desk.send("unit", json!({ "native_id": 1, "open": { "reading": { "2": 5 } } }))["record"].clone();
    let [one, two] = [&whole, &part].map(|id| id.as_str().unwrap().parse().unwrap());
    desk.run(morhub_master_adapter::Command::Merge(one, two)).unwrap();
    assert_eq!(
        desk.send("unit", json!({ "native_id": 1, "changes": { "reading": { "2": 6 } } }))["status"],
        "applied"
    );
    assert_eq!(desk.udm(&unit)["properties"]["reading"], json!({ whole.as_str().unwrap(): 6 }));
    desk.send("location", json!({ "record": whole, "deleted": true }));
    assert_eq!(desk.send("unit", json!({ "native_id": 1, "close": ["reading[2]"] }))["status"], "applied");
}
