//! Claims, and the rule that says which of two wins.

use morhub_schemas::config::{By, Config, Type};
use morhub_schemas::{
    Amount, DELETED, Digest, MASTER, Origin, RecordId, Timestamp, Value, is_blank, is_default, millis, slot,
};
use morhub_xref::{MatchKey, match_keys};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// One system's word on one property of one record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    #[serde(rename = "v")]
    pub value: Value,
    #[serde(rename = "s")]
    pub system: String,
    #[serde(rename = "t", with = "millis")]
    pub time: Timestamp,
    /// For an edit that nothing dated: it was made after this, and no later than `time`.
    #[serde(rename = "u", default, skip_serializing_if = "Option::is_none")]
    pub unseen_since: Option<Timestamp>,
    /// See [`morhub_schemas::Request::overwritten`].
    #[serde(rename = "w", default, skip_serializing_if = "Option::is_none")]
    pub overwritten: Option<Timestamp>,
    #[serde(rename = "o", default, skip_serializing_if = "is_default")]
    pub origin: Origin,
    #[serde(rename = "h", default, skip_serializing_if = "is_default")]
    pub hops: u8,
    /// In a merged record: the part that it came with, or whose row it was made in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<RecordId>,
    /// In a reference to a merged record: the part that it was made to. In a delete: the owner that it went with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meant: Option<RecordId>,
    /// In a reference that may point at several types: the type that it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// It changes a quantity by this much, and `value` is the total that came of that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub add: Option<Amount>,
    /// When that change was made, if it was counted after a later one. `time` is then the total's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added_at: Option<Timestamp>,
    /// It broke the rule of a ledger or a tree, and never counts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub void: bool,
    /// Its value has gone with an erased record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_erased: bool,
    /// The row got this value while its system was uninstalled. It never counts, but a person can have it repeated.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_unwatched: bool,
}

/// By slot.
pub type Claims = BTreeMap<String, Claim>;

impl Claim {
    pub fn new(system: &str, value: Value, time: Timestamp, origin: Origin) -> Self {
        Self {
            value,
            system: system.to_owned(),
            time,
            unseen_since: None,
            overwritten: None,
            origin,
            hops: 0,
            via: None,
            meant: None,
            target: None,
            add: None,
            added_at: None,
            void: false,
            is_erased: false,
            is_unwatched: false,
        }
    }

    /// Empties the columns of a property that has lost its last claim. Any other claim beats it.
    pub fn blank() -> Self {
        Self::new(MASTER, Value::Null, Timestamp::NEVER, Origin::MadeUp)
    }

    pub fn is_empty(&self) -> bool {
        is_blank(&self.value)
    }

    pub fn erase(&mut self) {
        self.value = Value::Null;
        self.is_erased = true;
    }

    /// Whether two claims stand for one edit, although a reference in it may have followed a merge.
    pub fn is_same_edit(&self, other: &Self) -> bool {
        self.system == other.system && self.time == other.time && self.origin == other.origin
    }

    /// Whether it takes back a soft delete, which counts as an edit of the record as a whole.
    pub fn restores(&self, property: &str) -> bool {
        property == DELETED && self.value == Value::Bool(false)
    }

    /// When it was made, at its source. A claim that has lost its `add` stands for a total, and has that one's time.
    pub fn made_at(&self) -> Timestamp {
        self.added_at.filter(|_| self.add.is_some()).unwrap_or(self.time)
    }

    /// Its time where it is an edit. Nothing else takes part in the race between edits and deletes.
    pub fn edited(&self) -> Timestamp {
        if self.origin == Origin::Edit { self.time } else { Timestamp::NEVER }
    }
}

/// How strong a claim is. The fields count in this order, and the greater wins. Only one system's claims can tie, and
/// of those the one sent later wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank<'c> {
    /// No database has made it up.
    is_real: bool,
    /// It is not a first scan's null, outside a group.
    has_value: bool,
    priority: Reverse<usize>,
    is_edit: bool,
    as_baseline: Option<BaselineRank>,
    time: Timestamp,
    system: &'c str,
}

/// What decides among claims that are no edits.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct BaselineRank {
    /// Many applications keep empty text where they know nothing.
    says_something: bool,
    /// By `order` in `[hub]`.
    in_order: Reverse<usize>,
    own_time: Option<Timestamp>,
    in_configuration: Reverse<usize>,
}

/// The first of a list of systems is the strongest, and one that is not listed the weakest.
fn place_in(systems: &[String], claim: &Claim) -> Reverse<usize> {
    Reverse(systems.iter().position(|system| *system == claim.system).unwrap_or(usize::MAX))
}

/// All that the configuration says about resolving the claims on records of one type.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub declared: &'a Type,
    config: &'a Config,
}

impl<'a> Rules<'a> {
    /// A type that has left the configuration has no properties, so its claims are only kept.
    pub fn of(config: &'a Config, type_name: &str) -> Self {
        static UNDECLARED: LazyLock<Type> = LazyLock::new(Type::default);
        Self { declared: config.types.get(type_name).unwrap_or(&UNDECLARED), config }
    }

    /// Changes whenever a winner or a match key might.
    pub fn fingerprint(self) -> Digest {
        Digest::of(&(self.declared, Vec::from_iter(self.config.systems.keys()), &self.config.hub.order))
    }

    /// The fingerprint that it would have if the system `name` were called `other`.
    pub fn fingerprint_with(self, name: &str, other: &str) -> Digest {
        let rename = |system: &String| if system == name { other.to_owned() } else { system.clone() };
        let systems = Vec::from_iter(self.config.systems.keys().map(rename));
        Digest::of(&(self.declared, systems, Vec::from_iter(self.config.hub.order.iter().map(rename))))
    }

    /// Whether its records can refer to others.
    pub fn has_references(self) -> bool {
        let mut properties = self.declared.properties.values();
        properties
            .any(|property| property.kind.target().is_some() || matches!(property.by, Some(By::Record(_))))
    }

    /// The match keys of a row with these claims.
    pub fn match_keys(self, type_name: &str, claims: &Claims) -> Vec<MatchKey> {
        match_keys(type_name, self.declared, |name| claims.get(name).map(|claim| &claim.value))
    }

    /// What a slot holds once `claim` has arrived after `holder`, if that changes it. A claim counts only if its
    /// value is one that the property can have as now declared.
    pub fn resolve(self, name: &str, claim: &Claim, holder: Option<&Claim>) -> Option<Claim> {
        let mut claim = claim.clone();
        if name == DELETED {
            return (!claim.restores(name) && self.beats(name, &claim, holder)).then_some(claim);
        }
        if claim.void || claim.is_unwatched {
            return None;
        }
        let property = self.declared.property(name)?;
        if property.sum
            && let Some(change) = &claim.add
        {
            let total = holder.map(|holder| Amount::or_zero(&holder.value)).unwrap_or_default();
            claim.value = (total + change).into();
            let after_holder = holder.map_or(Timestamp::NEVER, Claim::edited).plus(1);
            if claim.time < after_holder {
                claim.added_at = Some(claim.made_at());
                claim.time = after_holder;
            }
        }
        claim.value =
            property.canonical(claim.value).ok().filter(|value| !(property.required && value.is_null()))?;
        (slot::is_reserved(name) || self.beats(name, &claim, holder)).then_some(claim)
    }

    pub fn rank<'c>(self, property: &str, claim: &'c Claim) -> Rank<'c> {
        let declared = self.declared.property(property);
        let priority = declared.map_or(&[][..], |property| &property.priority);
        let is_grouped = declared.is_some_and(|property| property.group.is_some());
        let is_edit = claim.origin == Origin::Edit;
        let as_baseline = (!is_edit).then(|| BaselineRank {
            says_something: claim.value.is_null() || !claim.is_empty(),
            in_order: place_in(&self.config.hub.order, claim),
            own_time: (claim.origin == Origin::DatedBaseline).then_some(claim.time),
            in_configuration: Reverse(self.config.systems.get_index_of(&claim.system).unwrap_or(usize::MAX)),
        });
        Rank {
            is_real: claim.origin != Origin::MadeUp,
            has_value: is_edit || is_grouped || !claim.value.is_null(),
            priority: place_in(priority, claim),
            is_edit,
            as_baseline,
            time: claim.time,
            system: &claim.system,
        }
    }

    /// Why `winner` stands against `loser`, in the order of [`Rank`].
    pub fn reason(self, name: &str, winner: &Claim, loser: &Claim) -> String {
        let property = self.declared.property(name);
        let Claim { system, origin, .. } = loser;
        let is_listed_first = |list: &[String]| place_in(list, winner) != place_in(list, loser);
        match (winner.origin, origin) {
            _ if loser.void => format!("the edit by {system} broke a rule of this property"),
            _ if loser.is_unwatched => format!("{system} got its value while it was uninstalled"),
            _ if self.resolve(name, loser, None).is_none() => {
                format!("the value from {system} is not one that it can have")
            }
            _ if winner.add.is_some() => {
                "changes to a quantity add up, and this is the total after the last".into()
            }
            (_, Origin::MadeUp) => format!("{system} only made its value up"),
            _ if property.is_some_and(|property| is_listed_first(&property.priority)) => {
                format!("{} has priority over {system} for this property", winner.system)
            }
            (Origin::Edit, Origin::Edit) if property.is_some_and(|property| property.ledger.is_some()) => {
                "it is the ledger's latest entry".into()
            }
            (Origin::Edit, Origin::Edit) if property.is_some_and(|property| property.group.is_some()) => {
                "its group, which wins or loses as a whole, was last edited there".into()
            }
            (Origin::Edit, Origin::Edit) if winner.system == *system => {
                format!("it is the newest edit by {system}")
            }
            (Origin::Edit, Origin::Edit) if winner.time > loser.time => {
                format!("it is newer than the edit by {system}")
            }
            (Origin::Edit, _) if *origin != Origin::Edit => {
                format!("an edit beats what the first scan of {system} found")
            }
            (Origin::Edit, _) => {
                format!("it is as new as the edit by {system}, and a tie goes by the systems' names")
            }
            _ if loser.is_empty() => format!("the first scan of {system} found no value"),
            (Origin::DatedBaseline, _) if !is_listed_first(&self.config.hub.order) => {
                format!("nobody has edited it, and its row is dated later than that of {system}")
            }
            _ => format!(
                "nobody has edited it, and {} comes before {system} in the configuration",
                winner.system
            ),
        }
    }

    /// Whether `claim`, arriving after `holder`, takes its place.
    pub fn beats(self, property: &str, claim: &Claim, holder: Option<&Claim>) -> bool {
        holder.is_none_or(|holder| self.rank(property, claim) >= self.rank(property, holder))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn config() -> Config {
        let text = r#"
            [types.customer.properties]
            phone = "string"
            city = "string"
            stock = { type = "integer", rule = "sum", min = 0 }
            credit = { type = "integer", rule = "priority", order = ["billing"] }
            [systems]
            crm = { url = "sqlite://crm", map = {} }
            billing = { url = "sqlite://billing", map = {} }"#;
        Config::parse(text).unwrap()
    }

    pub fn claim(system: &str, origin: Origin, time: i64, value: impl Into<Value>) -> Claim {
        Claim::new(system, value.into(), Timestamp(time), origin)
    }

    #[test]
    fn the_winner_does_not_depend_on_the_order_of_arrival() {
        use Origin::{Baseline, DatedBaseline, Edit, MadeUp};
        let config = config();
        let rules = Rules::of(&config, "customer");
        for (property, winner, loser) in [
            ("phone", ("billing", Edit, 2), ("crm", Edit, 1)),
            ("phone", ("crm", Edit, 1), ("billing", Edit, 1)),
            ("phone", ("billing", Edit, 1), ("crm", Baseline, 9)),
            ("phone", ("crm", Baseline, 1), ("billing", Baseline, 9)),
            ("phone", ("billing", DatedBaseline, 2), ("crm", DatedBaseline, 1)),
            ("phone", ("billing", DatedBaseline, 1), ("crm", Baseline, 9)),
            ("phone", ("billing", Edit, 1), ("crm", DatedBaseline, 9)),
            ("phone", ("billing", Baseline, 1), ("crm", MadeUp, 9)),
            ("credit", ("billing", Baseline, 1), ("crm", Edit, 9)),
            ("credit", ("billing", Edit, 2), ("billing", Edit, 1)),
            ("credit", ("crm", Baseline, 1), ("billing", MadeUp, 9)),
        ] {
            let [winner, loser] =
                [winner, loser].map(|(system, origin, time)| claim(system, origin, time, 1));
            assert!(rules.beats(property, &winner, Some(&loser)), "{winner:?} {loser:?}");
            assert!(!rules.beats(property, &loser, Some(&winner)), "{winner:?} {loser:?}");
        }
    }
}
