//! What the master does for another program that an adapter does for itself with its shadows: it finds what has
//! changed, and dates each edit after what it was made over. Pure.

use crate::rules::claim::{Claim, Claims};
use crate::rules::record::{Parked, Record};
use morhub_schemas::config::{Property, Type};
use morhub_schemas::document::Values;
use morhub_schemas::{
    DELETED, Dating, Digest, Origin, RequestUpdate, Status, Timestamp, Value, claim_time, group_dating,
    size_of_value, slot,
};

/// A record must fit into a message.
const MAX_RECORD_BYTES: usize = 8 << 20;

/// How the row that a Request Update names stands to its record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Row {
    /// No record is known or named for it.
    New,
    /// It is to be linked to the record that the request names.
    Joining,
    /// It needs no link.
    Known,
}

/// Why a record cannot take these claims.
pub fn too_large(record: &Record, claims: &Claims) -> Option<String> {
    let kept = record.values().filter(|(name, _)| !claims.contains_key(*name)).map(|(_, claim)| claim);
    let bytes: usize = kept.chain(claims.values()).map(|claim| size_of_value(&claim.value)).sum();
    (bytes > MAX_RECORD_BYTES)
        .then(|| format!("the record would be too large: the limit is {} MiB", MAX_RECORD_BYTES >> 20))
}

/// What a Request Update says that is worth a claim.
#[derive(Default)]
pub struct News {
    pub changes: Values,
    /// The properties of a snapshot that differ from the program's last word, but are older than that.
    pub outdated: Vec<String>,
}

/// Compares a snapshot with its `base` version, or else with what its program has last said, and notes in the record
/// what is said now. `claims` are the request's values with their references made canonical.
pub fn news(
    record: &mut Record,
    update: &RequestUpdate,
    row: Row,
    base: Option<&Record>,
    claims: &Claims,
    now: Timestamp,
) -> News {
    let mut news = News::default();
    let said = record.said.entry(update.system.clone()).or_default();
    for (name, value) in update.changes.as_ref().or(update.snapshot.as_ref()).into_iter().flatten() {
        let word = Digest::of(value);
        let before = said.get(name).copied();
        let given = update.time_of(name).map(|time| time.min(now));
        let is_late = base.is_none() && given.zip(before).is_some_and(|(time, (_, last))| time < last);
        if !is_late {
            said.insert(name.clone(), (word, given.unwrap_or(now)));
        }
        let is_changed = match (&update.snapshot, base, before) {
            (None, ..) => !(row == Row::New && value.is_null()),
            (Some(_), Some(base), _) => claims.get(name).is_none_or(|claim| claim.value != *base.value(name)),
            (Some(_), None, Some((before, _))) => before != word,
            // A member that is excluded may have been said under its native ID.
            (Some(_), None, None) => !value.is_null() || slot::is_member(name),
        };
        if is_changed && is_late && update.snapshot.is_some() {
            news.outdated.push(name.clone());
        } else if is_changed {
            news.changes.insert(name.clone(), value.clone());
        }
    }
    record.said.retain(|_, said| !said.is_empty());
    news
}

/// When an edit counts as made: at the time that it gives if that can be believed, but after all that its sender
/// is known to have seen. Without a time it comes after everything that has arrived.
pub fn date(
    update: &RequestUpdate,
    property: &str,
    record: &Record,
    base: Option<&Record>,
    now: Timestamp,
) -> Timestamp {
    let newest = |record: &Record| match property {
        DELETED => record.values().map(|(_, claim)| claim.edited()).fold(record.edited, Timestamp::max),
        _ => record.winner(property).map_or(Timestamp::NEVER, Claim::edited).max(record.gone()),
    };
    let given = update.time_of(property);
    let seen = if given.is_none() || update.expect.contains_key(slot::field(property)) {
        Some(record)
    } else {
        base
    };
    claim_time(given, seen.map_or(Timestamp::NEVER, newest), now)
}

/// Makes a claim on one member of a group a claim on all. The others have the values of the request's snapshot, or else
/// keep their own.
pub fn complete_groups(declared: &Type, claims: &mut Claims, record: &Record, update: &RequestUpdate) {
    for (name, property) in declared.properties.iter().filter(|(_, property)| property.group.is_some()) {
        let is_in_group = |other: &String| {
            declared.properties.get(other).is_some_and(|other| other.group == property.group)
        };
        let claimed = claims.iter().filter(|(other, _)| is_in_group(other));
        let datings = claimed.map(|(_, claim)| Dating { origin: Origin::Edit, time: claim.time });
        let Some(Dating { origin, time }) = group_dating(datings, Timestamp::NEVER) else { continue };
        let claim =
            claims.entry(name.clone()).or_insert_with(|| unchanged_member(record, update, name, property));
        claim.origin = origin;
        claim.time = time;
    }
}

/// The claim, as yet undated, on a member of a group that a request has not changed.
fn unchanged_member(record: &Record, update: &RequestUpdate, name: &str, property: &Property) -> Claim {
    let mut claim = Claim::new(&update.system, Value::Null, Timestamp::NEVER, Origin::Edit);
    // A snapshot has a reference as the program's own ID, and not as a record.
    if let Some(shown) = update.snapshot.as_ref().and_then(|snapshot| snapshot.get(name))
        && property.kind.targets().is_empty()
    {
        claim.value = shown.clone();
    } else if let Some(winner) = record.winner(name) {
        claim.value = winner.value.clone();
        claim.target.clone_from(&winner.target);
        claim.meant = winner.meant;
    }
    claim
}

/// Why a request whose claims have all won is not applied after all, with its status. `if_outdated` is the status for
/// a request with `outdated` values.
pub fn caveat(
    record: &Record,
    update: &RequestUpdate,
    outdated: &[String],
    if_outdated: Status,
) -> Option<(Status, String)> {
    let system = &update.system;
    let is_named =
        |name| update.changes.iter().chain(&update.snapshot).any(|values| values.contains_key(name));
    let waiting =
        record.parked.iter().find(|parked| parked.claim.system == *system && is_named(&parked.property));
    if !record.is_alive() {
        Some((Status::Superseded, "the record is deleted".to_owned()))
    } else if let Some(parked @ Parked { property, target, .. }) = waiting {
        Some((
            Status::Partial,
            format!("`{}` waits until {system} tells of {target} {}", slot::field(property), parked.row()),
        ))
    } else if outdated.is_empty() {
        None
    } else {
        Some((if_outdated, format!("a later word of {system} stands against {}", outdated.join(", "))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::record::tests::play;
    use morhub_schemas::wire::MAX_AHEAD_MILLIS;

    fn snapshot(phone: Option<&str>, time: Option<i64>) -> RequestUpdate {
        let snapshot = Some([("phone".to_owned(), Value::from(phone))].into());
        RequestUpdate {
            system: "web".into(),
            snapshot,
            time: time.map(Timestamp),
            ..RequestUpdate::default()
        }
    }

    #[test]
    fn a_snapshot_is_compared_with_its_programs_last_word() {
        let (mut record, _) = play(&[("phone", 1, "other")]);
        for (phone, time, changes, outdated) in [
            (None, 10, 0, 0),
            (Some("a"), 20, 1, 0),
            (Some("a"), 30, 0, 0),
            (Some("b"), 25, 0, 1),
            (Some("a"), 25, 0, 0),
            (None, 40, 1, 0),
        ] {
            let news = news(
                &mut record,
                &snapshot(phone, Some(time)),
                Row::Known,
                None,
                &Claims::new(),
                Timestamp(100),
            );
            assert_eq!((news.changes.len(), news.outdated.len()), (changes, outdated), "{phone:?} {time}");
        }
    }

    #[test]
    fn an_edit_is_dated_after_what_its_sender_has_seen() {
        let (record, _) = play(&[("phone", 200, "a")]);
        for (given, base, expected) in [
            (Some(50), None, 50),
            (Some(50), Some(&record), 201),
            (None, None, 201),
            (Some(100 + MAX_AHEAD_MILLIS + 1), None, 100),
        ] {
            let time = date(&snapshot(Some("b"), given), "phone", &record, base, Timestamp(100));
            assert_eq!(time, Timestamp(expected), "{given:?}");
        }
    }
}
