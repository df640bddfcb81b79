use super::*;
use crate::rules::claim::tests::claim;
use crate::rules::programs::Row;
use crate::rules::submission::Submission;
use morhub_schemas::{Origin, RequestUpdate};

const ID: RecordId = RecordId::from_bytes([1; 16]);
const PARENT: RecordId = RecordId::from_bytes([2; 16]);
const NOW: Timestamp = Timestamp(1000);

fn config() -> Config {
    let text = r#"
        [types.part.properties]
        name = "string"
        stock = { type = "integer", rule = "sum" }
        parent = { ref = "part", owner = true }
        maker = { ref = "part", required = true }
        [systems]
        crm = { url = "sqlite://crm", map.part = { table = "part", fields = {} } }
        archive = { url = "sqlite://archive", map.part = { table = "part", fields = {}, on_delete = "keep" } }
        program = {}"#;
    Config::parse(text).unwrap()
}

fn row(id: &str) -> NativeId {
    NativeId(id.to_owned())
}

fn claims(system: &str, time: i64, values: &[(&str, Value)]) -> Claims {
    values
        .iter()
        .map(|(name, value)| (name.to_string(), claim(system, Origin::Edit, time, value.clone())))
        .collect()
}

/// A bolt, of which five are in stock, with these rows in `system`.
fn record(config: &Config, system: &str, rows: &[&str]) -> Record {
    let mut record = Record::new(ID, "part");
    let values = [("name", "bolt".into()), ("stock", 5.into()), ("maker", PARENT.into())];
    record.revise(Rules::of(config, "part"), claims("crm", 10, &values), Offset(1), NOW);
    for id in rows {
        record.links.open(system, &row(id));
    }
    record
}

/// All that a plan has, in words.
fn told(plan: &Plan) -> String {
    let mut words = Vec::new();
    if let Awaits::ResultInFeed { rejection: Some(reason), .. } = &plan.sender.awaits {
        words.push(format!("rejects: {reason}"));
    }
    words.extend(plan.closed.iter().map(|row| format!("closes {row}")));
    words.extend(plan.opened.map(|row| format!("opens {row}")));
    for (name, claim) in &plan.claims {
        words.push(format!("{} {name}", if claim.void { "voids" } else { "claims" }));
    }
    words.extend(plan.deferred.as_ref().map(|deferred| format!("defers {}", deferred.property)));
    for change in &plan.problems {
        if let ProblemChange::Event(_, problem) | ProblemChange::Once(_, _, problem) = change {
            words.push(format!("lists {}", problem.property.as_deref().unwrap()));
        }
    }
    words.join(", ")
}

fn facts(cycle: Cycle, deleted: &[RecordId]) -> Facts {
    Facts { referents: Referents { cycle, deleted: deleted.to_vec() }, former: None }
}

#[test]
fn an_edit_that_has_happened_is_kept_where_a_staged_one_is_rejected() {
    let config = config();
    let rename = ("name", Value::from("nut"));
    let empty = ("maker", Value::Null);
    let moved = ("parent", Value::from(PARENT));
    for (value, facts, if_happened, if_staged) in [
        (&rename, Facts::default(), "claims name", "claims name"),
        (
            &empty,
            Facts::default(),
            "voids maker, lists maker",
            "rejects: `maker` is required, and cannot be emptied",
        ),
        (&moved, Facts::default(), "claims parent", "claims parent"),
        (
            &moved,
            facts(Cycle::Made, &[]),
            "defers parent",
            "rejects: `parent` would put the record under itself",
        ),
        (
            &moved,
            facts(Cycle::None, &[PARENT]),
            "claims parent",
            "rejects: `parent` refers to a deleted record",
        ),
    ] {
        for (id, expected) in [(None, if_happened), (Some("7".to_owned()), if_staged)] {
            let request = Request { id, ..Request::about("part", &row("1")) };
            let claims = claims("crm", 20, std::slice::from_ref(value));
            let edit = Edit {
                system: "crm",
                request: &request,
                new_row: None,
                duplicate: None,
                claims,
                parked: Vec::new(),
            };
            let mut record = record(&config, "crm", &["1"]);
            assert_eq!(told(&of_adapter_edit(&config, &mut record, edit, Some(ID), None, &facts)), expected);
        }
    }
}

#[test]
fn a_new_row_is_linked_unless_its_request_is_rejected() {
    let config = config();
    for (value, unmet, expected) in [
        (("name", Value::from("bolt")), None, "opens 1, claims name"),
        (("stock", Value::from(7)), None, "opens 1, claims stock, lists stock"),
        (("name", Value::from("bolt")), Some("not as expected"), ""),
    ] {
        let new_row = row("1");
        let request = Request::about("part", &new_row);
        let claims = claims("archive", 20, &[value]);
        let edit = Edit {
            system: "archive",
            request: &request,
            new_row: Some(&new_row),
            duplicate: None,
            claims,
            parked: Vec::new(),
        };
        let mut record = record(&config, "archive", &[]);
        let plan =
            of_adapter_edit(&config, &mut record, edit, None, unmet.map(str::to_owned), &Facts::default());
        assert_eq!(told(&plan), expected);
        assert_eq!(record.links.rows_in("archive").is_empty(), unmet.is_some());
    }
}

#[test]
fn a_found_row_of_a_deleted_record_is_spared_unless_its_map_has_kept_it() {
    let config = config();
    for (system, former, is_spared) in
        [("crm", None, true), ("crm", Some(ID), true), ("archive", None, true), ("archive", Some(ID), false)]
    {
        let mut record = record(&config, system, &[]);
        record.revise(
            Rules::of(&config, "part"),
            claims("crm", 20, &[(DELETED, true.into())]),
            Offset(2),
            NOW,
        );
        let new_row = row("1");
        let request = Request { found: true, ..Request::about("part", &new_row) };
        let edit = Edit {
            system,
            request: &request,
            new_row: Some(&new_row),
            duplicate: None,
            claims: Claims::new(),
            parked: Vec::new(),
        };
        of_adapter_edit(&config, &mut record, edit, None, None, &Facts { former, ..Facts::default() });
        assert_eq!(record.spared == [system], is_spared, "{system} {former:?}");
    }
}

#[test]
fn a_move_that_has_waited_is_void_only_at_its_last_try() {
    let config = config();
    let record = record(&config, "crm", &["1"]);
    for (cycle, on_cycle, expected) in [
        (Cycle::None, OnCycle::Void, "claims parent"),
        (Cycle::Made, OnCycle::Defer, "defers parent"),
        (Cycle::Made, OnCycle::Void, "voids parent, lists parent"),
    ] {
        let claims = claims("crm", 20, &[("parent", PARENT.into())]);
        let plan = of_waited(&record, Rules::of(&config, "part"), "crm", claims, cycle, on_cycle);
        assert_eq!((told(&plan).as_str(), plan.age), (expected, Age::Waited));
    }
}

#[test]
fn only_a_systems_last_row_takes_its_record_along() {
    let config = config();
    for (rows, ending, expected, has_left) in [
        (&["1"][..], Ending::Deleted, "closes 1, claims deleted", false),
        (&["1", "2"], Ending::Deleted, "closes 1", false),
        (&["1"], Ending::Unlinked, "closes 1", false),
        (&["1"], Ending::Left, "closes 1", true),
        (&["1", "2"], Ending::Left, "closes 1", false),
    ] {
        let mut record = record(&config, "crm", rows);
        let request = Request::about("part", &row("1"));
        let plan = of_end(&mut record, Rules::of(&config, "part"), "crm", &request, &row("1"), ending, NOW);
        assert_eq!((told(&plan).as_str(), record.left == ["crm"]), (expected, has_left), "{rows:?}");
        assert_eq!(record.links.rows_in("crm").len(), rows.len() - 1);
    }
}

#[test]
fn a_link_follows_its_row_to_another_id() {
    let mut record = record(&config(), "crm", &["1"]);
    assert_eq!(told(&of_rekey(&mut record, "crm", &row("1"), &row("2"))), "closes 1, opens 2");
    assert_eq!(record.links.rows_in("crm"), [row("2")]);
}

/// What comes of a request about the program's row 1. `said` has its other keys, as JSON.
fn submit(config: &Config, record: &mut Record, said: &str) -> String {
    let text = format!(r#"{{ "system": "program", "type": "part", "native_id": "1", {said} }}"#);
    let update: RequestUpdate = serde_json::from_str(&text).unwrap();
    let values = update.changes.iter().chain(&update.snapshot).flatten();
    let values = Vec::from_iter(values.map(|(name, value)| (name.as_str(), value.clone())));
    let request = Request::about("part", &row("1"));
    let claims = claims("program", NOW.0, &values);
    let mut edit = Edit {
        system: "program",
        request: &request,
        new_row: None,
        duplicate: None,
        claims,
        parked: Vec::new(),
    };
    let submission = Submission { config, update: &update, row: Row::Known, base: None, now: NOW };
    submission.narrow(record, &mut edit);
    match submission.decide(record, edit, &Facts::default()) {
        Ok(accepted) => told(&accepted.plan),
        Err(reason) => reason,
    }
}

#[test]
fn a_programs_request_claims_only_what_is_new() {
    let config = config();
    let mut record = record(&config, "program", &["1"]);
    for (said, expected) in [
        (r#""snapshot": { "name": "nut", "parent": null }"#, "claims name"),
        (r#""snapshot": { "name": "nut" }"#, ""),
        (r#""snapshot": { "name": "screw", "stock": 5 }"#, "claims name"),
        (r#""snapshot": { "name": "nut" }, "time": "1970-01-01T00:00:00.005Z""#, ""),
        (r#""changes": { "name": "screw" }"#, "claims name"),
        (r#""add": { "stock": 2 }"#, "claims stock"),
        (r#""changes": { "maker": null }"#, "`maker` is required, and cannot be emptied"),
    ] {
        assert_eq!(submit(&config, &mut record, said), expected, "{said}");
    }
}

#[test]
fn a_programs_delete_closes_its_link_unless_it_loses() {
    let config = config();
    for (rows, said, expected) in [
        (&["1"][..], r#""deleted": true"#, "closes 1, claims deleted"),
        (&["1"], r#""deleted": true, "time": "1970-01-01T00:00:00.005Z""#, "claims deleted"),
        (&["1", "2"], r#""deleted": true"#, "closes 1"),
    ] {
        assert_eq!(submit(&config, &mut record(&config, "program", rows), said), expected, "{rows:?} {said}");
    }
}
