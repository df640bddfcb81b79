//! What a system's rows showed when it was uninstalled. Pure.

use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::quantity;
use crate::rules::record::Record;
use morhub_schemas::inventory::{Shown, ShownRow};
use morhub_schemas::{Amount, Digest, Tally, Value};

pub fn shown(rules: Rules, name: &str, value: &Value) -> Shown {
    match Amount::of(value) {
        Some(amount) if rules.declared.is_sum(name) => Shown::Amount(amount, None),
        _ => Shown::Hash(Digest::of(value)),
    }
}

/// The part of a row's own changes that never reached the master, which has `counted` these tallies.
fn undelivered(tally: &Tally, counted: &[Tally]) -> Amount {
    match counted.iter().find(|counted| counted.id == tally.id) {
        Some(counted) if counted.time >= tally.time => Amount::default(),
        Some(counted) => tally.sum.clone() - &counted.sum,
        None => tally.sum.clone(),
    }
}

/// What a record's row in a system showed, without the changes to quantities that have yet to be counted.
pub fn of(record: &Record, system: &str) -> ShownRow {
    let mut row = record.inventories.get(system).cloned().unwrap_or_default();
    for (name, shown) in &mut row {
        if let Shown::Amount(amount, tally) = shown
            && let Some(tally) = tally.take()
        {
            let counted =
                quantity::counted(record, name, system).map(|counted| counted.tallies).unwrap_or_default();
            *amount = amount.clone() - &undelivered(&tally, &counted);
        }
    }
    row
}

/// Corrects what a row is thought to have `had`, by its inventory and by the claims that it is `found` with. Those
/// named in `placeholders` are only defaults, which is all that there is to go by where no inventory could be taken.
pub fn correct(had: &mut Claims, inventory: &ShownRow, found: &Claims, placeholders: &[String]) {
    let value_of = |name: &str| found.get(name).map(|claim| claim.value.clone()).unwrap_or_default();
    for name in placeholders.iter().filter(|name| !inventory.contains_key(*name)) {
        let claim = had.entry(name.clone()).or_insert_with(Claim::blank);
        if claim.value.is_null() {
            claim.value = value_of(name);
        }
    }
    for (name, shown) in inventory {
        let value = match shown {
            Shown::Hash(hash) if *hash != Digest::of(&value_of(name)) => continue,
            Shown::Amount(amount, _) if Amount::of(&value_of(name)).as_ref() != Some(amount) => {
                amount.clone().into()
            }
            _ => value_of(name),
        };
        had.entry(name.clone()).or_insert_with(Claim::blank).value = value;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use morhub_schemas::Timestamp;

    #[test]
    fn only_changes_that_are_newer_than_the_count_are_undelivered() {
        let amount = |number: i64| Amount::or_zero(&number.into());
        let tally = |id, sum, time| Tally { id, sum: amount(sum), time: Timestamp(time), restored_at: None };
        for (counted, expected) in
            [(tally(1, -5, 9), 0), (tally(1, -2, 8), -3), (tally(1, -7, 10), 0), (tally(2, -5, 9), -5)]
        {
            assert_eq!(undelivered(&tally(1, -5, 9), &[counted]), amount(expected));
        }
    }
}
