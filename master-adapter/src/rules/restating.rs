//! Which of the claims that an adapter says again after a restore are taken. Those are then ranked like any. Pure.

use crate::rules::claim::{Claim, Rules};
use crate::rules::record::Record;
use morhub_schemas::{DELETED, Origin, slot};

/// Whether a restated claim tells a record anything. One that its sender only got from another system must not
/// gain that sender's priority, or take the place of the claim that it came from. `relayed` names those.
pub fn is_news(rules: Rules, record: &Record, property: &str, claim: &Claim, relayed: &[String]) -> bool {
    if property == DELETED {
        return claim.time > if claim.restores(property) { record.restored } else { record.gone() };
    }
    let Some(winner) = record.winner(property) else { return true };
    if rules.declared.is_sum(property) || (slot::is_member(property) && claim.value == winner.value) {
        return false;
    }
    let by_recency = rules.declared.property(property).is_none_or(|declared| declared.priority.is_empty());
    let is_later = claim.edited() > winner.edited()
        || (winner.origin == Origin::MadeUp && claim.origin != Origin::MadeUp);
    // A ledger's entry has the master's time, which its sender may never have heard.
    let is_relayed = relayed.iter().any(|name| name == slot::field(property))
        || rules.declared.property(property).is_some_and(|declared| declared.ledger.is_some());
    if is_relayed { by_recency && is_later } else { is_later || claim.value != winner.value }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::claim::tests::{claim, config};
    use crate::rules::record::tests::play;

    #[test]
    fn a_relayed_claim_is_news_only_if_it_is_later_and_time_decides() {
        let config = config();
        let rules = Rules::of(&config, "customer");
        let (record, _) = play(&[("phone", 10, "1"), ("credit", 10, "1"), ("stock", 10, "1")]);
        for (property, time, value, if_own, if_relayed) in [
            ("phone", 10, "1", false, false),
            ("phone", 5, "2", true, false),
            ("phone", 20, "1", true, true),
            ("city", 5, "2", true, true),
            ("credit", 20, "2", true, false),
            ("stock", 20, "2", false, false),
            (DELETED, 5, "", true, true),
        ] {
            let claim = claim("billing", Origin::Edit, time, value);
            assert_eq!(is_news(rules, &record, property, &claim, &[]), if_own, "{claim:?}");
            assert_eq!(
                is_news(rules, &record, property, &claim, &[property.to_owned()]),
                if_relayed,
                "{claim:?}"
            );
        }
    }
}
