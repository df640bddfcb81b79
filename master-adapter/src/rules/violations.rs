//! The rules that a property's kind sets for its claims. Each function gives the reason why one is broken. Pure.

use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::ledger::{self, Opening};
use crate::rules::record::{Parked, Record};
use morhub_schemas::{MASTER, Origin, RecordId};

/// The rules of required properties and of ledgers, which hold for everyone.
pub fn of_claim(
    record: &Record,
    rules: Rules,
    name: &str,
    claim: &Claim,
    opening: Opening,
) -> Option<String> {
    if claim.value.is_null() && rules.declared.property(name).is_some_and(|property| property.required) {
        Some(format!("`{name}` is required, and cannot be emptied"))
    } else if claim.origin == Origin::Edit {
        ledger::violation(record, rules, name, claim, opening)
    } else {
        None
    }
}

/// The record that a claim refers to, if that must not be deleted: an owner, or a ledger's entry.
pub fn must_be_alive(rules: Rules, name: &str, claim: &Claim) -> Option<RecordId> {
    let property = rules.declared.property(name)?;
    if property.kind.target().is_some() && (property.ledger.is_some() || property.owner) {
        RecordId::in_value(&claim.value)
    } else {
        None
    }
}

/// Why a reference cannot wait for its row.
pub fn of_parked(rules: Rules, parked: &Parked) -> Option<String> {
    let property = rules.declared.property(&parked.property)?;
    let targets = property.kind.targets();
    let cause = if targets.len() > 1 {
        format!("is not exactly one {}; give it like \"{}:ID\"", targets.join(" or "), targets[0])
    } else if property.ledger.is_some() || parked.claim.system == MASTER {
        format!("is no {}", parked.target)
    } else {
        return None;
    };
    Some(format!("`{}`: {} {cause}", parked.property, parked.row()))
}

/// Why a record cannot be made with these claims.
pub fn of_new_record(rules: Rules, claims: &Claims, parked: &[Parked]) -> Option<String> {
    let is_given =
        |name: &String| claims.contains_key(name) || parked.iter().any(|parked| parked.property == *name);
    let (name, _) =
        rules.declared.properties.iter().find(|(name, property)| property.required && !is_given(name))?;
    Some(format!("`{name}` is required in a new record"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::claim::tests::claim;
    use crate::rules::record::tests::play;
    use morhub_schemas::config::Config;
    use morhub_schemas::{Offset, Value};

    fn config() -> Config {
        let text = r#"
            systems.crm = { url = "sqlite://crm", map = {} }
            [types.customer.properties]
            agent = { ref = "customer", required = true }
            forever = { type = "string", ledger = "forever" }
            transitory = { type = "string", ledger = "transitory" }
            movable = { type = "string", ledger = "movable" }"#;
        Config::parse(text).unwrap()
    }

    #[test]
    fn a_claim_keeps_to_the_rules_of_its_property() {
        use Opening::{Asked, Implied, NotAsked};
        let config = config();
        let rules = Rules::of(&config, "customer");
        for (name, last, new, opening, expected) in [
            ("agent", Some("a"), Some("b"), Implied, None),
            ("agent", Some("a"), None, Implied, Some("is required, and cannot be emptied")),
            ("forever", Some("a"), None, Implied, Some("never closes")),
            ("transitory", Some("a"), None, Implied, None),
            ("transitory", None, Some("b"), Implied, Some("has closed for good")),
            ("movable", None, Some("b"), Implied, None),
            ("movable", None, Some("b"), Asked, None),
            ("movable", None, Some("b"), NotAsked, Some("is not open; give the entry under `open`")),
            ("movable", Some("a"), Some("b"), Asked, Some("is open already")),
            ("movable", None, None, NotAsked, Some("is not open")),
            ("movable", None, None, Implied, None),
        ] {
            let (mut record, _) = play(&[]);
            record
                .winners
                .insert(name.to_owned(), (claim("crm", Origin::Edit, 1, Value::from(last)), Offset(1)));
            let found =
                of_claim(&record, rules, name, &claim("crm", Origin::Edit, 2, Value::from(new)), opening);
            let cause = found.as_ref().map(|reason| reason.split_once("` ").unwrap().1);
            assert_eq!(cause, expected, "{name} {last:?} {new:?} {opening:?}");
        }
    }

    #[test]
    fn a_new_record_needs_its_required_properties() {
        let config = config();
        for (name, is_refused) in [("agent", false), ("forever", true)] {
            let claims = [(name.to_owned(), claim("crm", Origin::Edit, 1, "a"))].into();
            assert_eq!(of_new_record(Rules::of(&config, "customer"), &claims, &[]).is_some(), is_refused);
        }
    }
}
