//! The rules that a property's kind sets for its claims. A request that gets a Result is rejected if it breaks one. An
//! application's edit has already happened, so it is kept in the history, put back, and listed as a problem. Pure.

use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::ledger::{self, Opening};
use crate::rules::quantity;
use crate::rules::record::{Parked, Record};
use morhub_schemas::document::Values;
use morhub_schemas::{MASTER, Origin, Problem, ProblemKind, RecordId, Request};

/// What is known of the records that some claims refer to.
#[derive(Default)]
pub struct Referents {
    pub cycle: Cycle,
    /// Those that are deleted, of the ones that [`must_be_alive`].
    pub deleted: Vec<RecordId>,
}

/// Whether the claim on a record's `owner`, if there is one, would put the record under itself.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Cycle {
    #[default]
    None,
    Made,
}

/// What becomes of such a claim.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnCycle {
    Void,
    /// It waits for the end of its change batch, whose rows come in no order of editing: a later one may break the cycle.
    Defer,
}

/// A claim on a record's `owner`.
pub struct Move {
    pub record: RecordId,
    pub property: String,
    pub claim: Claim,
}

impl Move {
    pub fn take(record: &Record, rules: Rules, claims: &mut Claims) -> Option<Self> {
        let (property, claim) = claims.remove_entry(rules.declared.owner()?)?;
        Some(Self { record: record.id, property, claim })
    }
}

/// Why a request that gets a Result is rejected. `opened` has the ledgers that it asks to open, if it can ask.
pub fn rejection(
    record: &Record,
    rules: Rules,
    request: &Request,
    claims: &Claims,
    parked: &[Parked],
    opened: Option<&Values>,
    referents: &Referents,
) -> Option<String> {
    for (name, claim) in claims {
        let opening = match opened {
            Some(opened) if opened.contains_key(name) => Opening::Asked,
            Some(_) => Opening::NotAsked,
            None => Opening::Implied,
        };
        let cause = of_claim(record, rules, name, claim, opening)
            .or_else(|| of_move(rules, name, referents.cycle))
            .or_else(|| quantity::violation(record, rules, name, claim, &request.expect));
        if cause.is_some() {
            return cause;
        }
        if must_be_alive(rules, name, claim).is_some_and(|id| referents.deleted.contains(&id)) {
            return Some(format!("`{name}` refers to a deleted record"));
        }
    }
    let cause = parked.iter().find_map(|parked| of_parked(rules, parked));
    if cause.is_none() && record.version.number == 0 {
        return of_new_record(rules, claims, parked);
    }
    cause
}

/// Makes void those of an application's claims that break a rule. Returns a problem for each, with its system.
pub fn make_void(record: &Record, rules: Rules, claims: &mut Claims, cycle: Cycle) -> Vec<(String, Problem)> {
    let mut problems = Vec::new();
    for (name, claim) in claims {
        let cause =
            of_claim(record, rules, name, claim, Opening::Implied).or_else(|| of_move(rules, name, cycle));
        let Some(cause) = cause else { continue };
        claim.void = true;
        let problem = Problem::new(
            ProblemKind::Rule,
            record.links.rows_in(&claim.system).first().cloned(),
            Some(name.clone()),
            format!("{cause}, so the edit at {} does not count; discard this problem", claim.time),
        );
        problems.push((claim.system.clone(), problem));
    }
    problems
}

fn of_move(rules: Rules, name: &str, cycle: Cycle) -> Option<String> {
    let is_cycle = cycle == Cycle::Made && rules.declared.owner().is_some_and(|owner| owner == name);
    is_cycle.then(|| format!("`{name}` would put the record under itself"))
}

/// The rules of required properties and of ledgers, which hold for everyone.
fn of_claim(record: &Record, rules: Rules, name: &str, claim: &Claim, opening: Opening) -> Option<String> {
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
fn of_parked(rules: Rules, parked: &Parked) -> Option<String> {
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
fn of_new_record(rules: Rules, claims: &Claims, parked: &[Parked]) -> Option<String> {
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
