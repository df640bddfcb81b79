use super::*;
use crate::brake::Verdict;
use crate::mapping::example::{people, person};
use crate::state::Loss;
use morhub_schemas::{Dating, config, to_json};

const ANN: &str = "ann@x.no Ann Oslo";
/// When Ann's values were last edited, and when the newest delete was.
const EDITED: Timestamp = Timestamp(500);
const FLOOR: Timestamp = Timestamp(700);
const NOW: Timestamp = Timestamp(1000);

/// Ann's row is compared with her shadow.
#[derive(Clone)]
struct Case {
    row: &'static str,
    /// When a trigger logged a change of `city`.
    logged: Option<i64>,
    /// morhub has just written this to `city`.
    written: Option<&'static str>,
    birth: Option<Birth>,
    timestamp: RowTimestamp,
    capture: config::Capture,
    /// The brake is releasing blankings of `city` under this verdict.
    release: Option<Verdict>,
}

const UNCHANGED: Case = Case {
    row: ANN,
    logged: None,
    written: None,
    birth: None,
    timestamp: RowTimestamp::Unmoved,
    capture: config::Capture::Trigger,
    release: None,
};
const MOVED: Case = Case { row: "ann@x.no Ann Rome", logged: Some(900), ..UNCHANGED };
const BLANKED: Case = Case { row: "ann@x.no Ann -", ..MOVED };

/// What is claimed, held and put back, in words.
fn outcome(case: &Case) -> String {
    let mut table = people();
    table.map.capture = case.capture;
    let mut shadow = match case.birth {
        Some(_) => Shadow::default(),
        None => Shadow::in_step_with(&table, &person(&table, ANN), EDITED),
    };
    if let Some(city) = case.written {
        shadow.field("city").agreed = Digest::of(&Value::from(city));
        shadow.field("city").note_written();
    }
    let row = person(&table, case.row);
    let columns = case.logged.map(|time| ("city".to_owned(), Timestamp(time))).into_iter().collect();
    let occasion = match case.release {
        Some(verdict) => Occasion::Release { rank: table.rank, loss: Loss::Null("city".into()), verdict },
        None if case.written.is_some() => Occasion::Reaction { hops: 1 },
        None => Occasion::Edit,
    };
    let mut state = State { floor: FLOOR, ..State::default() };
    state.of(&table);
    state.scans_of(&table).looked = Timestamp(600);
    let sighting = Sighting {
        table: &table,
        row: &row,
        mark: &Mark::with_columns(columns),
        birth: case.birth,
        timestamp: case.timestamp,
        match_keys: MatchKeys::Kept,
        occasion: &occasion,
        state: &state,
        now: NOW,
    };
    let reading = |value: Result<Value, String>| Reading {
        member_rows: Default::default(),
        loses_members: false,
        meaning: Digest::of(value.as_ref().unwrap()),
        value,
        referent: Referent::Nothing,
        parent: None,
    };
    let readings = || table.fields.iter().zip(table.read(&row).into_iter().map(reading));
    let mut unskipped = shadow.clone();
    let all_claims = sighting.compare(&mut unskipped, readings().collect()).claims;
    let is_wanted =
        |field| case.birth.is_some() || !is_untouched(&table, field, &row, &shadow, sighting.mark);
    let wanted = readings().filter(|(field, _)| is_wanted(field)).collect();
    let findings = sighting.compare(&mut shadow, wanted);
    assert_eq!((&findings.claims, to_json(&shadow)), (&all_claims, to_json(&unskipped)));
    let mut words = Vec::new();
    for (property, value, Dating { origin, time }) in &findings.claims {
        words.push(format!("{origin:?} {property} = {value} at {}", time.0));
    }
    words.extend(findings.undated.iter().map(|(_, since)| format!("unseen since {}", since.0)));
    words.extend(shadow.losses().iter().map(|loss| format!("holds {loss:?}")));
    words.extend(findings.overruled.iter().map(|property| format!("puts back {property}")));
    words.extend(findings.inexact.iter().map(|(property, _)| format!("checks {property}")));
    words.join(", ")
}

#[track_caller]
fn check(cases: &[(&str, Case, &str)]) {
    for (name, case, expected) in cases {
        assert_eq!(outcome(case), *expected, "{name}");
    }
}

#[test]
fn an_edit_is_dated_by_the_log_and_after_what_it_replaces() {
    check(&[
        ("nothing has changed", UNCHANGED, ""),
        ("a logged edit", MOVED, r#"Edit city = "Rome" at 900"#),
        ("by a slow clock", Case { logged: Some(100), ..MOVED }, r#"Edit city = "Rome" at 501"#),
        ("by a clock far ahead", Case { logged: Some(99_000), ..MOVED }, r#"Edit city = "Rome" at 1000"#),
        ("changed and changed back", Case { row: ANN, ..MOVED }, r#"Edit city = "Oslo" at 900"#),
    ]);
}

#[test]
fn without_triggers_an_edit_is_dated_by_its_row_or_else_when_it_is_found() {
    let polled = Case { capture: config::Capture::Poll(1000), logged: None, ..MOVED };
    let timestamp = RowTimestamp::Moved(Timestamp(800));
    check(&[
        ("with a timestamp", Case { timestamp, ..polled.clone() }, r#"Edit city = "Rome" at 800"#),
        ("without one", polled, r#"Edit city = "Rome" at 1000, unseen since 600"#),
        ("the log goes before the row", Case { timestamp, ..MOVED }, r#"Edit city = "Rome" at 900"#),
    ]);
}

#[test]
fn morhubs_own_write_does_not_come_back() {
    let written = Case { written: Some("Rome"), logged: None, ..MOVED };
    check(&[
        ("as it was written", written.clone(), ""),
        ("logged by the trigger", Case { logged: Some(900), ..written.clone() }, ""),
        ("recased by the column", Case { row: "ann@x.no Ann ROME", ..written.clone() }, "checks city"),
        (
            "answered by a trigger",
            Case { row: "ann@x.no Anne Rome", ..written },
            r#"Edit name = "Anne" at 1000"#,
        ),
    ]);
}

#[test]
fn a_new_row_claims_all_but_its_nulls() {
    let new = Case { row: "- Ann -", birth: Some(Birth::ByApplication), ..UNCHANGED };
    check(&[
        ("made by the application, unlogged", new.clone(), r#"Edit name = "Ann" at 1000, unseen since 600"#),
        (
            "found by the first scan",
            Case { birth: Some(Birth::Found), ..new.clone() },
            r#"Baseline name = "Ann" at 1000"#,
        ),
        (
            "filled in at morhub's insert",
            Case { birth: Some(Birth::ByMorhub), ..new },
            r#"MadeUp name = "Ann" at 1000"#,
        ),
    ]);
}

#[test]
fn a_possible_loss_waits_for_the_brake() {
    check(&[
        ("a blanking", BLANKED, r#"holds Null("city")"#),
        ("let through", Case { release: Some(Verdict::Pass), ..BLANKED }, "Edit city = null at 900"),
        ("discarded", Case { release: Some(Verdict::PutBack), ..BLANKED }, "puts back city"),
        ("a change that no trigger logged", Case { logged: None, ..MOVED }, "holds Unlogged"),
        (
            "a direct edit under staging",
            Case { capture: config::Capture::Staging, ..MOVED },
            "puts back city",
        ),
    ]);
}
