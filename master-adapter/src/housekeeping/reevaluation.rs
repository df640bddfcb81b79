//! A record's values are a function of its claims and the rules. When the rules change, this works them out again.

use crate::Result;
use crate::ingest::following;
use crate::ingest::intake::Intake;
use crate::rules::claim::Rules;
use crate::rules::record::Entry;
use crate::rules::withdrawal::{standing, winners};

/// Re-evaluates every record of each type whose rules are not those last used.
pub fn reevaluate(intake: &mut Intake) -> Result<()> {
    let store = intake.store;
    let config = intake.config;
    for type_name in config.types.keys() {
        let rules = Rules::of(config, type_name);
        if !store.fingerprints().adopt(type_name, rules.fingerprint())? {
            continue;
        }
        store.lookups().clear(type_name)?;
        store.problems().clear_of_states(type_name)?;
        store.records().each(type_name, |record| {
            // Re-evaluating an earlier one may have changed it.
            let record = store.records().get(record.id)?;
            let mut entry =
                Entry { won: winners(rules, &standing(&store.log().entries(&record)?)), ..Entry::default() };
            following::follow_merges(intake, rules, &mut entry.won)?;
            let draft = intake.redraft(record)?;
            intake
                .save(None, draft, |record, rules, offset, now| record.restate(rules, entry, offset, now))
                .map(drop)
        })?;
    }
    Ok(())
}
