//! A record's values are a function of its claims and the rules. When the rules change, this works them out again.

use crate::Result;
use crate::claim::{Claim, Rules};
use crate::intake::Intake;
use crate::record::Entry;
use std::collections::BTreeMap;

/// Settles again every record of each type whose rules are not those last used.
pub fn rerank(intake: &mut Intake) -> Result<()> {
    let (store, config) = (intake.store, intake.config);
    for type_name in config.types.keys() {
        let rules = Rules::of(config, type_name);
        if !store.adopt_rules(type_name, rules.fingerprint())? {
            continue;
        }
        store.clear_lookups(type_name)?;
        store.each_record(type_name, |record| {
            let won = winners(rules, store.entries(&record)?);
            let mut open = intake.opened(record);
            open.keys.clear();
            intake
                .save(None, open, |record, rules, offset, now| record.restate(rules, won, offset, now))
                .map(drop)
        })?;
    }
    Ok(())
}

fn winners(rules: Rules, entries: Vec<Entry>) -> BTreeMap<String, Claim> {
    let mut winners = BTreeMap::new();
    let claimed = entries.into_iter().filter(|entry| !entry.restated);
    for (property, claim) in claimed.flat_map(|entry| entry.won.into_iter().chain(entry.lost)) {
        let admitted = rules.admit(&property, &claim);
        if let Some(claim) = admitted.filter(|claim| rules.beats(&property, claim, winners.get(&property))) {
            winners.insert(property, claim);
        }
    }
    winners
}
