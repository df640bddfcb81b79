//! All that follows from one change of a record: who must hear of it, what its sender is told, and what is counted.
//! Pure.

use crate::rules::claim::{Claim, Rules};
use crate::rules::record::{Entry, Record};
use crate::rules::tree::TreeChange;
use morhub_schemas::{DELETED, Origin, RequestResult};
use serde::Deserialize;

/// The system whose request is being carried out.
pub struct Sender<'a> {
    pub system: &'a str,
    pub awaits: Awaits,
}

/// What a sender needs to hear back.
#[derive(Clone, Debug, PartialEq)]
pub enum Awaits {
    /// It knows the record and has asked for nothing, so it needs the record only if that differs from its row.
    Corrections,
    /// The record, in its feed.
    Record,
    /// The record and the request's Result, in its feed. With a reason, the request is rejected.
    ResultInFeed { id: String, rejection: Option<String> },
    /// The request's Result, which the caller hands over.
    Result,
}

impl<'a> Sender<'a> {
    pub fn awaiting_record(system: &'a str) -> Self {
        Self { system, awaits: Awaits::Record }
    }

    pub fn awaiting_result(system: &'a str) -> Self {
        Self { system, awaits: Awaits::Result }
    }
}

/// The systems that need to hear of an entry. Only format 1 has it as JSON.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    All,
    AllBut(String),
    Only(String),
    /// It is only history. Format 1 has this as `Only` with an empty name.
    Nobody,
}

impl Audience {
    /// Whether all of an adapter's edit has won, and changed nothing but values of a live record.
    pub fn is_of_plain_edit(&self) -> bool {
        matches!(self, Self::AllBut(_))
    }
}

/// How a request's Result reaches its sender.
pub enum Delivery {
    None,
    Direct(RequestResult),
    /// In the feed of this system.
    InFeed(String, RequestResult),
}

pub struct Revision {
    pub entry: Entry,
    /// `None` if the entry is not worth a place in the log.
    pub audience: Option<Audience>,
    pub delivery: Delivery,
    /// 1 if the record has been made or has come back, and -1 if it has gone.
    pub added_records: i64,
    /// How many edits have arrived already beaten by another value.
    pub conflicts: i64,
    pub tree_change: Option<TreeChange>,
}

/// Lets `change` work on a record, and says what must be stored for that.
pub fn decide(
    record: &mut Record,
    rules: Rules,
    sender: Option<Sender>,
    change: impl FnOnce(&mut Record) -> Entry,
) -> Revision {
    let version = record.version.number;
    let was_alive = record.is_alive();
    let was_deleted = record.version.deleted;
    let former_owner = owner_claim(record, rules).cloned();

    let entry = change(record);
    debug_assert_eq!(record.version.number, version + u64::from(entry.published.is_some()));

    let has_moved = owner_claim(record, rules) != former_owner.as_ref();
    let has_come_or_gone = version > 0 && record.is_alive() != was_alive;
    // A new record owns nothing yet, unless it has been split out of another.
    let may_be_under_itself = (has_moved && version > 0) || record.placement.is_some();
    let tree_change = (has_moved || has_come_or_gone).then_some(TreeChange {
        record: record.id,
        former_owner,
        may_be_under_itself,
    });
    let mut conflicts = 0;
    for (name, claim) in &entry.lost {
        if claim.origin == Origin::Edit && claim.value != *record.value(name) {
            conflicts += 1;
        }
    }
    let audience = match &sender {
        None => audience_without_sender(&entry),
        // A system applies no property of a deleted record, so it needs them all when that comes back.
        Some(Sender { system, awaits: Awaits::Corrections })
            if !was_deleted && all_stands(record, &entry) =>
        {
            audience_without_corrections(record, &entry, system)
        }
        Some(_) if entry.concerns_everyone() => Some(Audience::All),
        Some(sender) => Some(Audience::Only(sender.system.to_owned())),
    };
    debug_assert!(audience.is_some() || !entry.is_history(), "the record's chain would have a gap");
    let delivery = match sender {
        Some(Sender { awaits: Awaits::Result, .. }) => Delivery::Direct(record.result(None, &entry, None)),
        Some(Sender { system, awaits: Awaits::ResultInFeed { id, rejection } }) => {
            Delivery::InFeed(system.to_owned(), record.result(Some(id), &entry, rejection))
        }
        _ => Delivery::None,
    };
    let added_records = i64::from(record.is_alive()) - i64::from(was_alive);
    Revision { entry, audience, delivery, added_records, conflicts, tree_change }
}

fn owner_claim<'r>(record: &'r Record, rules: Rules) -> Option<&'r Claim> {
    record.winner(rules.declared.owner()?)
}

/// Whether the record now shows all that the entry's claims say, and no delete is involved.
fn all_stands(record: &Record, entry: &Entry) -> bool {
    entry.lost.is_empty()
        && record.parked.is_empty()
        && !entry.won.contains_key(DELETED)
        && !record.version.deleted
}

fn audience_without_sender(entry: &Entry) -> Option<Audience> {
    if entry.concerns_everyone() {
        Some(Audience::All)
    } else if entry.is_history() {
        Some(Audience::Nobody)
    } else {
        None
    }
}

/// The sender's row shows the record already. But any other row that it has of the record does not.
fn audience_without_corrections(record: &Record, entry: &Entry, sender: &str) -> Option<Audience> {
    if !entry.concerns_everyone() {
        None
    } else if record.links.rows_in(sender).len() == 1 {
        Some(Audience::AllBut(sender.to_owned()))
    } else {
        Some(Audience::All)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::claim::tests::{claim, config};
    use crate::rules::record::tests::play;
    use morhub_schemas::{NativeId, Offset, Timestamp};

    /// Sends an edit to a record whose phone was set at time 10, and of which the CRM has so many rows.
    fn send(awaits: Option<Awaits>, rows: usize, edit: Option<(&str, i64)>) -> Revision {
        let config = config();
        let rules = Rules::of(&config, "customer");
        let (mut record, _) = play(&[("phone", 10, "old")]);
        for row in 0..rows {
            record.links.open("crm", &NativeId(row.to_string()));
        }
        let claims = edit.map(|(name, time)| (name.to_owned(), claim("crm", Origin::Edit, time, "new")));
        let sender = awaits.map(|awaits| Sender { system: "crm", awaits });
        decide(&mut record, rules, sender, |record| {
            record.revise(rules, claims.into_iter().collect(), Offset(2), Timestamp(1000))
        })
    }

    #[test]
    fn a_sender_is_spared_its_record_only_if_its_row_shows_that() {
        use Audience::{All, AllBut, Nobody, Only};
        let wins = Some(("phone", 20));
        let loses = Some(("phone", 5));
        for (awaits, rows, edit, expected) in [
            (Some(Awaits::Corrections), 1, wins, Some(AllBut("crm".into()))),
            (Some(Awaits::Corrections), 2, wins, Some(All)),
            (Some(Awaits::Corrections), 1, loses, Some(Only("crm".into()))),
            (Some(Awaits::Corrections), 1, Some((DELETED, 5)), Some(All)),
            (Some(Awaits::Corrections), 1, None, None),
            (Some(Awaits::Record), 1, wins, Some(All)),
            (Some(Awaits::Record), 1, None, Some(Only("crm".into()))),
            (None, 1, wins, Some(All)),
            (None, 1, loses, Some(Nobody)),
            (None, 1, None, None),
        ] {
            assert_eq!(send(awaits.clone(), rows, edit).audience, expected, "{awaits:?} {rows} {edit:?}");
        }
    }

    #[test]
    fn deletes_and_beaten_edits_are_counted() {
        for (edit, added_records, conflicts) in
            [(("phone", 20), 0, 0), (("phone", 5), 0, 1), ((DELETED, 20), -1, 0), ((DELETED, 5), 0, 0)]
        {
            let revision = send(Some(Awaits::Record), 1, Some(edit));
            assert_eq!((revision.added_records, revision.conflicts), (added_records, conflicts), "{edit:?}");
            assert_eq!(revision.tree_change.is_some(), added_records != 0, "{edit:?}");
        }
    }
}
