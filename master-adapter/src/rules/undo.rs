//! What an undo makes of one record. Pure.

use crate::rules::claim::{Claims, Rules};
use crate::rules::conflict::approved_edit;
use crate::rules::deletion;
use crate::rules::record::{Entry, Record};
use crate::rules::regrouping::brought;
use crate::rules::withdrawal::{Stated, covers, standing, winners, withdraw};
use morhub_schemas::wire::Window;
use morhub_schemas::{DELETED, MASTER, Offset, Origin, RecordId, Timestamp};

/// What a record owns.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Below {
    /// A record that was put there outside the window, and would be deleted with it.
    SomethingThatStays,
    NothingThatStays,
}

/// All that an undo must know of one record.
pub struct Past {
    pub entries: Vec<Entry>,
    /// For each record that has been merged into it, and into those in turn.
    pub parts: Vec<PartHistory>,
    pub below: Below,
}

pub struct PartHistory {
    /// The part of the whole that it is, or is within.
    pub part: RecordId,
    pub entries: Vec<Entry>,
}

/// Splits the claims that stand into those that the window covers and the others.
fn split<'a>(type_name: &str, entries: &'a [Entry], window: &Window) -> (Vec<Stated<'a>>, Vec<Stated<'a>>) {
    let history = standing(entries);
    // An edit that has won by a person's answer to a conflict is still that system's edit.
    history
        .iter()
        .partition(|claim| covers(window, type_name, &approved_edit(&history, claim).unwrap_or(**claim)))
}

/// A merge brings only a part's winners. Where one of those goes, this is the claim that it had beaten.
fn runners_up(record: &Record, rules: Rules, past: &Past, window: &Window, gone: &[Stated]) -> Claims {
    let mut all = Vec::new();
    for PartHistory { part, entries } in &past.parts {
        let (_, mut kept) = split(&record.type_name, entries, window);
        kept.retain(|(_, name, _)| {
            let has_lost_winner =
                gone.iter().any(|(_, other, claim)| other == name && claim.via == Some(*part));
            has_lost_winner && *name != DELETED && !rules.declared.is_sum(name)
        });
        all.extend(brought(record, *part, winners(rules, &kept).iter(), rules));
    }
    winners(rules, &Vec::from_iter(all.iter().map(|(name, claim)| (Offset::default(), name, claim))))
}

/// Takes the window's claims out of a record, if it has any. A record that was made in the window has no earlier
/// state: it is deleted, unless someone else has had a hand in it, and then keeps what it was made with.
pub fn reverse(
    record: &mut Record,
    rules: Rules,
    past: &Past,
    window: &Window,
    offset: Offset,
    now: Timestamp,
) -> Option<Entry> {
    // An erasure is the master's own delete, and is for good.
    if record.erased.is_some() {
        return None;
    }
    let (mut gone, mut kept) = split(&record.type_name, &past.entries, window);
    let is_new = gone.iter().any(|(at, ..)| *at == record.first);
    let is_others =
        |(_, _, claim): &Stated| claim.origin != Origin::MadeUp && claim.hops == 0 && claim.system != MASTER;
    if is_new
        && window.property.is_none()
        && past.below == Below::NothingThatStays
        && !kept.iter().any(is_others)
    {
        let time = deletion::after_edits(record, now);
        return record.is_alive().then(|| record.revise(rules, deletion::delete(time), offset, now));
    }
    kept.extend(gone.extract_if(.., |(at, ..)| *at == record.first));
    kept.sort_by_key(|(at, ..)| *at);
    if gone.is_empty() {
        return None;
    }
    let mut regained = runners_up(record, rules, past, window, &gone);
    regained.retain(|name, claim| {
        !kept.iter().any(|(_, other, known)| *other == name && known.is_same_edit(claim))
    });
    kept.extend(regained.iter().map(|(name, claim)| (offset, name, claim)));
    // A record that has been merged loses them too, or an unmerge would bring them back.
    let mut entry = withdraw(record, rules, &gone, &kept, offset, now);
    // They are new to this record's history, and a later undo or unmerge must find them there.
    entry.lost.extend(regained);
    Some(entry)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::claim::Claim;
    use crate::rules::claim::tests::{claim, config};
    use crate::rules::record::tests::play;
    use morhub_schemas::{Amount, Value};

    #[test]
    fn a_change_to_a_quantity_is_in_the_window_in_which_it_was_made_however_late_it_was_counted() {
        let config = config();
        let rules = Rules::of(&config, "customer");
        let change = |system, time, amount: i64| Claim {
            add: Amount::of(&amount.into()),
            ..claim(system, Origin::Edit, time, Value::Null)
        };
        for (since, until, stock) in [(15, 25, 98), (26, 60, 95)] {
            let mut record = Record::new(RecordId::from_bytes([1; 16]), "customer");
            let claims =
                [claim("crm", Origin::Edit, 10, 100), change("billing", 50, -2), change("crm", 20, -3)];
            let mut entries = Vec::new();
            for (claim, offset) in claims.into_iter().zip((1..).map(Offset)) {
                let entry = record.revise(rules, [("stock".to_owned(), claim)].into(), offset, Timestamp(70));
                entries.push(Entry { offset, ..entry });
            }
            let window = Window {
                system: "crm".into(),
                since: Timestamp(since),
                until: Timestamp(until),
                type_name: None,
                property: None,
            };
            let past = Past { entries, parts: Vec::new(), below: Below::NothingThatStays };
            reverse(&mut record, rules, &past, &window, Offset(4), Timestamp(80));
            assert_eq!(*record.value("stock"), Value::from(stock), "{since} to {until}");
        }
    }

    #[test]
    fn an_undo_brings_back_the_value_before_its_window_or_deletes_what_was_made_in_it() {
        let config = config();
        for (since, below, phone, is_alive) in [
            (30, Below::NothingThatStays, "b", true),
            (15, Below::NothingThatStays, "a", true),
            (5, Below::NothingThatStays, "b", false),
            (5, Below::SomethingThatStays, "a", true),
        ] {
            let (mut record, mut entries) = play(&[("phone", 10, "a"), ("phone", 20, "b")]);
            for (entry, offset) in entries.iter_mut().zip(1..) {
                entry.offset = Offset(offset);
            }
            let until = Timestamp(100);
            let window = Window {
                system: "crm".into(),
                since: Timestamp(since),
                until,
                type_name: None,
                property: None,
            };
            let past = Past { entries, parts: Vec::new(), below };
            reverse(&mut record, Rules::of(&config, "customer"), &past, &window, Offset(3), until);
            assert_eq!(
                (record.value("phone").as_str(), record.is_alive()),
                (Some(phone), is_alive),
                "{since} {below:?}"
            );
        }
    }
}
