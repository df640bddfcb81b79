//! Compares what today's binary prints with what 0.1.0 printed. Today's may have more keys, and other wording.

use super::fixture::{OldHub, Shown};
use crate::harness::columns;
use serde_json::Value;

pub const TYPES: [&str; 5] = ["person", "order", "item", "tag", "sample"];

/// What a command prints under `--json`. It must run to its end, with or without problems.
#[track_caller]
pub fn printed(hub: &OldHub, command: &str) -> Vec<Value> {
    let output = hub.site.morhub(&format!("{command} --json"));
    assert!(matches!(output.status, Some(0 | 3)), "`{command}` failed: {}", output.stderr);
    output.json_lines()
}

/// The keys that say the same in every version, or `None` if all that 0.1.0 printed do.
fn lasting_keys(command: &str) -> Option<&'static [&'static str]> {
    match command.split(' ').next().unwrap() {
        "problems" => Some(&["kind", "system", "type", "native_id", "record", "property", "body"]),
        "status" => Some(&["system", "up", "paused", "config_differs", "lag", "rows", "problems"]),
        "verify" => Some(&["system", "kind", "type", "record", "native_id", "property", "master"]),
        _ => None,
    }
}

pub fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

/// Runs each command, and checks that it shows what it showed then.
#[track_caller]
pub fn assert_still_shown(hub: &OldHub, transcript: &[Shown]) {
    for Shown { command, lines: then } in transcript {
        let now = printed(hub, command);
        if let Some(keys) = lasting_keys(command) {
            assert_eq!(sorted(columns(&now, keys)), sorted(columns(then, keys)), "{command}");
            continue;
        }
        assert_eq!(now.len(), then.len(), "{command}: {now:?}");
        for (now, then) in now.iter().zip(then) {
            for (key, value) in then.as_object().unwrap() {
                // `why` is a sentence.
                if key != "why" {
                    assert_eq!(&now[key], value, "`{key}` of {command}: {now}");
                }
            }
        }
    }
}

/// The claims that 0.1.0 did not show, each with its record's type. All that it did show must still be there.
#[track_caller]
pub fn new_claims(hub: &OldHub) -> Vec<Value> {
    let keys = ["property", "value", "system", "origin", "time", "add", "withdrawn", "from"];
    let is_same = |now: &Value, then: &Value| keys.iter().all(|key| now[key] == then[key]);
    let transcript = hub.fixture.shown("shown.txt", "history");
    let mut new = Vec::new();
    for type_name in TYPES {
        for record in printed(hub, &format!("export {type_name} --since 0")) {
            let command = format!("history {type_name} {}", record["id"].as_str().unwrap());
            let mut claims = printed(hub, &command);
            if let Some(shown) = transcript.iter().find(|shown| shown.command == command) {
                for then in &shown.lines {
                    let Some(place) = claims.iter().position(|now| is_same(now, then)) else {
                        panic!("{command} has lost {then}");
                    };
                    claims.remove(place);
                }
            }
            for mut claim in claims {
                claim["type"] = type_name.into();
                new.push(claim);
            }
        }
    }
    new
}
