//! Today's binary opens what morhub 0.1.0 has left, and goes on. tests/fixtures/README.md says what that holds.

mod comparing;
mod fixture;

use crate::harness::{Engine, columns, on_every_engine};
use comparing::{TYPES, assert_still_shown, new_claims, printed, sorted};
use fixture::{OldHub, Shown, write_dated};
use morhub_schemas::{Timestamp, text_of};
use serde_json::{Value, json};
use std::fs;
use std::time::{Duration, SystemTime};

on_every_engine!(
    any_command_that_only_reads_can_come_first,
    the_first_sync_delivers_what_waits_and_nothing_else,
    a_hub_that_stood_still_for_a_year_goes_on,
    held_deletes_can_be_approved_and_a_held_blanking_discarded,
    held_deletes_can_be_discarded_and_a_held_blanking_approved,
    a_hold_can_be_answered_before_the_first_sync,
    waits_end_when_their_causes_are_gone,
    a_merge_and_a_delete_can_be_taken_back,
    a_merge_moves_the_references_that_format_1_has_stored,
    someone_erased_is_still_recognised,
    reservations_can_be_confirmed_and_cancelled,
    a_backup_can_be_restored_into_an_empty_store,
    a_backup_can_be_restored_over_its_store,
);

const NOTHING: [&str; 0] = [];
const TAGS: &str = "select id, name from tags order by id";
const NOTES: &str = "select sku, note from items order by sku";
const BOLTS: &str = "select stock from items where sku = 'BOLT'";

/// What the edits that wait must write, and all that they may.
const DELIVERIES: [&str; 19] = [
    "a: delete orders second",
    "a: update items BOLT",
    "a: update people Ann",
    "a: update people Bo",
    "a: update people Cai",
    "a: update people Jo",
    "api: insert people Ida",
    "api: update people Ann",
    "api: update people Bo",
    "api: update people Cai",
    "api: update people Jo",
    "b: insert orders fourth",
    "b: insert people Ida",
    "b: update items BOLT",
    "b: update people Ann",
    "b: update people Bo",
    "b: update people Cai",
    "b: update people Jo",
    "b: update samples full",
];

/// What the edits that wait must add to the history, and all that may be added. Only a poll cannot tell when an
/// edit was made.
const CLAIMS: [&str; 15] = [
    "api|person|city|edit|Bodø|when found",
    "api|person|name|edit|Bo Dahl|when made",
    "a|item|stock|edit|-1|when made",
    "a|item|stock|edit|-2|when made",
    "a|order|note|edit|fourth|when made",
    "a|order|person|edit|a reference|when made",
    "a|person|city|edit|Tromsø|when made",
    "a|person|email|edit|ida@example.com|when made",
    "a|person|name|edit|Cai Moe|when made",
    "a|person|name|edit|Ida|when made",
    "a|sample|flag|edit|false|when made",
    "b|item|stock|edit|-4|when made",
    "b|order|deleted|edit|true|when made",
    "b|person|city|edit|Bergen|when found",
    "erp|person|city|edit|Vaasa|when made",
];

/// Syncs, and expects the problems that 0.1.0 had, and no other.
#[track_caller]
fn sync_with_old_problems(hub: &OldHub) {
    hub.site.morhub("sync").exits(3);
    assert_still_shown(hub, &hub.fixture.shown("shown.txt", "problems"));
}

/// A hub after its first sync, whose writes are forgotten.
#[track_caller]
fn upgraded(engine: Engine) -> OldHub {
    let hub = OldHub::load(engine);
    sync_with_old_problems(&hub);
    hub.take_writes();
    hub
}

fn problems(hub: &OldHub) -> Vec<String> {
    sorted(columns(&hub.site.problems(), &["kind", "system"]))
}

/// Approves or discards the one hold of a system.
#[track_caller]
fn answer_hold(hub: &OldHub, answer: &str, system: &str) {
    let problems = hub.site.problems();
    let hold = problems.iter().find(|problem| problem["kind"] == "brake" && problem["system"] == system);
    hub.site.morhub(&format!("problems {answer} {}", hold.unwrap()["id"])).exits(3);
}

fn bolts(hub: &OldHub) -> Vec<String> {
    columns(&hub.site.json("get item a:1"), &["properties.stock", "reserved.stock"])
}

/// Checks that every application shows each of the edits that waited in any of them.
#[track_caller]
fn assert_delivered(hub: &OldHub) {
    let cities =
        "select email, city from people where email in ('ann@example.com', 'ida@example.com') order by 1";
    let others = "select name, city from people where name in ('Bo Dahl', 'Cai Moe', 'Jo') order by 1";
    for app in [&hub.a, &hub.b, &hub.api] {
        assert_eq!(app.rows(cities), ["ann@example.com|Tromsø", "ida@example.com|null"]);
        assert_eq!(app.rows(others), ["Bo Dahl|Bergen", "Cai Moe|Bodø", "Jo|Vaasa"]);
    }
    let orders = "select note, email from orders join people on people.id = person_id order by 1";
    for app in [&hub.a, &hub.b] {
        assert_eq!(
            app.rows(orders),
            ["after the backup|f.berg@example.com", "first|ann@example.com", "fourth|cai@example.com"]
        );
        assert_eq!(app.rows("select flag from samples where code = 'full'"), ["0"]);
        assert_eq!(app.rows(BOLTS), ["33"]);
    }
    let report = fs::read_to_string(hub.site.path("reports/stock.csv")).unwrap();
    assert_eq!(report, "sku,stock\nBOLT,33\nNUT,5\nPIN,0\n");
}

/// A `get` of each record, which shows what its line in an export did.
fn gets(exports: Vec<Shown>) -> Vec<Shown> {
    let mut gets = Vec::new();
    for record in exports.into_iter().flat_map(|export| export.lines) {
        let command = format!("get {} {}", record["type"].as_str().unwrap(), record["id"].as_str().unwrap());
        gets.push(Shown { command, lines: vec![record] });
    }
    gets
}

fn any_command_that_only_reads_can_come_first(engine: Engine) {
    for command in ["export", "get", "history", "problems", "status", "verify", "check", "backup", "plan"] {
        let hub = OldHub::load(engine);
        match command {
            "get" => assert_still_shown(&hub, &gets(hub.fixture.shown("shown.txt", "export"))),
            "check" => _ = hub.site.morhub("check").exits(0),
            "backup" => hub.site.morhub("backup new.db").exits(0).prints(&["new.db"]),
            "plan" => hub.site.morhub("plan").exits(3).prints(&["Ida", "fourth"]),
            _ => assert_still_shown(&hub, &hub.fixture.shown("shown.txt", command)),
        }
        assert_eq!(hub.take_writes(), NOTHING, "{command}");
        if command == "plan" {
            // A dry run uses up none of what waits.
            sync_with_old_problems(&hub);
            assert_delivered(&hub);
        }
    }
}

fn the_first_sync_delivers_what_waits_and_nothing_else(engine: Engine) {
    let hub = OldHub::load(engine);
    sync_with_old_problems(&hub);
    assert_delivered(&hub);
    assert_eq!(hub.take_writes(), DELIVERIES);
    for app in [&hub.a, &hub.b, &hub.api] {
        assert_eq!(app.rows("select name from people where email = 'ann@example.com'"), ["Ann Vik"]);
    }

    // Every row is compared with the digests that 0.1.0 made of it, and every record is applied again.
    for command in ["rescan a", "rescan b", "replay a", "replay b", "replay api"] {
        printed(&hub, command);
    }
    sync_with_old_problems(&hub);
    assert_eq!(hub.take_writes(), NOTHING);

    let mut claims = Vec::new();
    for claim in new_claims(&hub) {
        let value = match claim["property"].as_str().unwrap() {
            "person" => "a reference".to_owned(),
            "stock" => text_of(&claim["add"].clone().into()),
            _ => text_of(&claim["value"].clone().into()),
        };
        let is_old = claim["time"].as_str().unwrap() < hub.fixture.time(0).as_str();
        let dating = if is_old { "when made" } else { "when found" };
        let source = columns(&[claim], &["system", "type", "property", "origin"]).remove(0);
        claims.push(format!("{source}|{value}|{dating}"));
    }
    assert_eq!(sorted(claims), CLAIMS);
}

fn a_hub_that_stood_still_for_a_year_goes_on(engine: Engine) {
    let hub = OldHub::stopped_for(engine, Duration::from_secs(365 * 24 * 3600));
    sync_with_old_problems(&hub);
    assert_delivered(&hub);
    assert_eq!(hub.take_writes(), DELIVERIES);
    assert_eq!(bolts(&hub), ["33|null"]);
}

fn held_deletes_can_be_approved_and_a_held_blanking_discarded(engine: Engine) {
    let hub = upgraded(engine);
    answer_hold(&hub, "approve", "a");
    assert_eq!(hub.take_writes(), ["b: delete tags new", "b: delete tags rare", "b: delete tags sale"]);

    answer_hold(&hub, "discard", "b");
    assert_eq!(hub.b.rows(NOTES), ["BOLT|steel", "NUT|brass", "PIN|tin"]);
    assert_eq!(hub.take_writes(), ["b: update items BOLT", "b: update items NUT", "b: update items PIN"]);
    assert_eq!(problems(&hub), ["children|b", "document|web", "refused|b", "unique|b", "unreadable|a"]);
}

fn held_deletes_can_be_discarded_and_a_held_blanking_approved(engine: Engine) {
    let hub = upgraded(engine);
    answer_hold(&hub, "discard", "a");
    assert_eq!(hub.a.rows(TAGS), ["1|new", "2|sale", "3|rare"]);
    assert_eq!(hub.take_writes(), ["a: insert tags new", "a: insert tags rare", "a: insert tags sale"]);

    answer_hold(&hub, "approve", "b");
    assert_eq!(hub.a.rows(NOTES), ["BOLT|null", "NUT|null", "PIN|null"]);
    assert_eq!(hub.take_writes(), ["a: update items BOLT", "a: update items NUT", "a: update items PIN"]);
    assert_eq!(problems(&hub), ["children|b", "document|web", "refused|b", "unique|b", "unreadable|a"]);
}

fn a_hold_can_be_answered_before_the_first_sync(engine: Engine) {
    let hub = OldHub::load(engine);
    answer_hold(&hub, "approve", "a");
    assert_eq!(hub.b.rows(TAGS), NOTHING);
    assert_eq!(hub.a.rows(NOTES), ["BOLT|steel", "NUT|brass", "PIN|tin"]);
    assert_delivered(&hub);
}

fn waits_end_when_their_causes_are_gone(engine: Engine) {
    let hub = upgraded(engine);
    hub.b.execute("delete from visits; update items set name = 'Wing nut' where sku = 'NUT'");
    hub.a.execute("update people set city = 'Luz' where name = 'Hal'; update samples set state = 'X'");
    hub.site.morhub("sync").exits(3);
    assert_eq!(problems(&hub), ["brake|a", "brake|b", "document|web"]);
    assert_eq!(hub.b.rows("select name, city from people where name in ('Eve', 'Hal')"), ["Hal|Luz"]);
    assert_eq!(hub.b.rows("select name from items order by sku"), ["Bolt", "Wing nut", "Nut"]);
    assert_eq!(hub.b.rows("select trim(state) from samples"), ["closed", "closed"]);
}

fn a_merge_moves_the_references_that_format_1_has_stored(engine: Engine) {
    let hub = upgraded(engine);
    hub.site.morhub("merge person a:3 a:1").exits(3);
    let [order, person] =
        ["order a:1", "person a:3"].map(|row| hub.site.json(&format!("get {row}")).remove(0));
    assert_eq!(order["properties"]["person"], person["id"]);
}

fn a_merge_and_a_delete_can_be_taken_back(engine: Engine) {
    let hub = upgraded(engine);
    hub.site.morhub("unmerge person a:7").exits(3);
    for app in [&hub.a, &hub.b, &hub.api] {
        assert_eq!(
            app.rows("select email, name, city from people where email like 'f%' order by city"),
            ["finn@example.com|Finn|Cork", "f.berg@example.com|F. Berg|Graz"]
        );
    }
    assert_eq!(hub.take_writes(), ["a: update people Fin", "api: update people Fin", "b: update people Fin"]);

    let saved = hub.b.rows("select body from morhub_saved where body like '%Dag%'").remove(0);
    let former_id = serde_json::from_str::<Value>(&saved).unwrap()["row"]["id"].to_string();
    let delete = hub.site.json("history person a:4 --property deleted").remove(0);
    let since: Timestamp = serde_json::from_value(delete["time"].clone()).unwrap();
    let until = since.plus(1);
    hub.site.morhub(&format!("undo --system a --type person --since {since} --until {until} --yes")).exits(3);
    assert_eq!(
        hub.b.rows("select * from people where name = 'Dag'"),
        [format!("{former_id}|dag@example.com|null|Dag|Riga|pays late")]
    );
    assert_eq!(hub.take_writes(), ["a: insert people Dag", "api: insert people Dag", "b: insert people Dag"]);
    sync_with_old_problems(&hub);
}

/// Sends old data about Gro. Only the digests of her phone number and of her IDs tell that it is about her.
#[track_caller]
fn assert_gro_stays_erased(hub: &OldHub) {
    let gro = json!({ "phone": "1-202-555-0108", "name": "Gro" });
    let message = json!({ "system": "web", "type": "person", "native_id": "gro", "changes": gro });
    let old = json!({
        "system": "web", "type": "person", "native_id": "other", "time": "2020-01-01T00:00:00Z", "changes": gro
    });
    assert_eq!(columns(&hub.site.submit(&[message, old]), &["status"]), ["rejected"; 2]);

    // `erp` exports her again under her old ID. `archive` is new to the hub, and has her under another.
    let just_now = SystemTime::now() - Duration::from_secs(5);
    let export = "No,Phone,Name,City\n8,+1 (202) 555-0108,Gro,Hamar\n9,+1 202 555 0109,Jo,Vaasa\n";
    write_dated(&hub.site.path("exports/people-5.csv"), export, just_now);
    write_dated(&hub.site.path("archive/people.csv"), "No,Phone,Name\n77,+1.202.555.0108,Gro\n", just_now);
    hub.site.extend(
        "[systems.archive]
         url = 'csv://archive'
         map.person = { path = 'people.csv', key = ['No'], fields = { phone = 'Phone', name = 'Name' } }",
    );
    hub.site.morhub("sync").exits(3);
    for row in ["erp:8", "archive:77"] {
        assert_eq!(hub.site.json(&format!("get person {row}"))[0]["erased"], true, "{row}");
    }
    assert_eq!(hub.take_writes(), NOTHING);
    let records = hub.site.morhub("export person --since 0").exits(0).stdout;
    assert!(!records.contains("Gro"), "{records}");
}

fn someone_erased_is_still_recognised(engine: Engine) {
    assert_gro_stays_erased(&upgraded(engine));
}

fn reservations_can_be_confirmed_and_cancelled(engine: Engine) {
    let hub = upgraded(engine);
    assert_eq!(bolts(&hub), ["33|6"]);
    let results = hub.site.submit(&[
        json!({ "system": "web", "type": "item", "id": "greedy", "native_id": "bolt", "reserve": { "stock": 28 } }),
        // 0.1.0 has applied this one, so it must have no second effect.
        json!({ "system": "web", "type": "item", "id": "delivery", "native_id": "bolt", "add": { "stock": 10 } }),
        json!({ "system": "web", "type": "item", "id": "paid", "confirm": "cart-1" }),
        json!({ "system": "web", "type": "item", "id": "left", "cancel": "cart-2" }),
    ]);
    assert_eq!(columns(&results, &["status"]), ["rejected", "applied", "applied", "applied"]);
    sync_with_old_problems(&hub);
    assert_eq!(bolts(&hub), ["29|null"]);
    assert_eq!([hub.a.rows(BOLTS), hub.b.rows(BOLTS)], [["29"], ["29"]]);
}

/// Restores the backup, and checks that the applications bring it up to date.
#[track_caller]
fn assert_restores(hub: &OldHub) {
    hub.site.morhub("restore backup.db").exits(0);
    assert_still_shown(hub, &hub.fixture.shown("shown-by-backup.txt", ""));
    sync_with_old_problems(hub);
    assert_delivered(hub);
    assert_eq!(bolts(hub), ["33|6"]);
    let counts = TYPES.map(|type_name| hub.site.json(&format!("export {type_name}")).len());
    assert_eq!(counts, [7, 3, 3, 3, 2]);
    hub.take_writes();
    assert_gro_stays_erased(hub);
}

fn a_backup_can_be_restored_into_an_empty_store(engine: Engine) {
    let hub = OldHub::load(engine);
    hub.lose_store();
    assert_restores(&hub);
}

fn a_backup_can_be_restored_over_its_store(engine: Engine) {
    assert_restores(&OldHub::load(engine));
}
