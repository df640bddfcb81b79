//! What an undo makes of one record. Pure.

use crate::rules::claim::Rules;
use crate::rules::conflict::approved_edit;
use crate::rules::deletion;
use crate::rules::record::{Entry, Record};
use crate::rules::withdrawal::{Stated, covers, standing, withdraw};
use morhub_schemas::wire::Window;
use morhub_schemas::{MASTER, Offset, Origin, Timestamp};

/// What a record owns.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Below {
    /// A record that was put there outside the window, and would be deleted with it.
    SomethingThatStays,
    NothingThatStays,
}

/// Takes the window's claims out of a record, if it has any. A record that was made in the window has no earlier
/// state: it is deleted, unless someone else has had a hand in it, and then keeps what it was made with.
pub fn reverse(
    record: &mut Record,
    rules: Rules,
    entries: &[Entry],
    window: &Window,
    below: Below,
    offset: Offset,
    now: Timestamp,
) -> Option<Entry> {
    // An erasure is the master's own delete, and is for good.
    if record.erased.is_some() {
        return None;
    }
    let history = standing(entries);
    // An edit that has won by a person's answer to a conflict is still that system's edit.
    let (mut gone, mut kept): (Vec<Stated>, Vec<Stated>) = history.iter().partition(|claim| {
        covers(window, &record.type_name, &approved_edit(&history, claim).unwrap_or(**claim))
    });
    let is_new = gone.iter().any(|(at, ..)| *at == record.first);
    let is_others =
        |(_, _, claim): &Stated| claim.origin != Origin::MadeUp && claim.hops == 0 && claim.system != MASTER;
    if is_new && window.property.is_none() && below == Below::NothingThatStays && !kept.iter().any(is_others)
    {
        let time = deletion::after_edits(record, now);
        return record.is_alive().then(|| record.revise(rules, deletion::delete(time), offset, now));
    }
    kept.extend(gone.extract_if(.., |(at, ..)| *at == record.first));
    kept.sort_by_key(|(at, ..)| *at);
    // A record that has been merged loses them too, or an unmerge would bring them back.
    (!gone.is_empty()).then(|| withdraw(record, rules, &gone, &kept, offset, now))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::claim::tests::config;
    use crate::rules::record::tests::play;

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
            reverse(&mut record, Rules::of(&config, "customer"), &entries, &window, below, Offset(3), until);
            assert_eq!(
                (record.value("phone").as_str(), record.is_alive()),
                (Some(phone), is_alive),
                "{since} {below:?}"
            );
        }
    }
}
