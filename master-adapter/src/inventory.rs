//! What a system's rows showed when it was uninstalled, where that was not what their records had. See
//! [`crate::unwatched`] for what becomes of a row that shows something else when it is installed again.

use crate::Result;
use crate::claim::{Claim, Rules};
use crate::intake::{Claims, Intake};
use crate::record::Record;
use morhub_schemas::{Amount, Digest, RecordId, Request, Value};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// By property.
pub type Inventory = BTreeMap<String, Shown>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shown {
    /// The value may be that of a merged record, which an erasure would not look for here.
    Hash(Digest),
    /// A quantity, whose change is measured from this.
    Amount(Amount),
}

impl Shown {
    pub fn of(rules: Rules, name: &str, value: &Value) -> Self {
        let amount = Amount::of(value).filter(|_| rules.declared.is_sum(name));
        amount.map_or_else(|| Self::Hash(Digest::of(value)), Self::Amount)
    }
}

impl Record {
    /// Keeps what differs from its own values. Tells whether that is news.
    pub fn note_inventory(&mut self, rules: Rules, system: &str, mut inventory: Inventory) -> bool {
        inventory.retain(|name, shown| *shown != Shown::of(rules, name, self.value(name)));
        let before = self.inventories.remove(system).unwrap_or_default();
        let is_news = before != inventory;
        if !inventory.is_empty() {
            self.inventories.insert(system.to_owned(), inventory);
        }
        is_news
    }
}

/// Corrects what a row is thought to have `had`, by its inventory and by what it is `found` with.
pub fn correct(had: &mut Claims, inventory: &Inventory, found: &Request) {
    let mut put =
        |name: &String, value: Value| had.entry(name.clone()).or_insert_with(Claim::blank).value = value;
    for (name, shown) in inventory {
        let value = found.changes.get(name).unwrap_or(&Value::Null);
        match shown {
            Shown::Amount(amount) => put(name, amount.clone().into()),
            Shown::Hash(hash) if *hash == Digest::of(value) => put(name, value.clone()),
            Shown::Hash(_) => {}
        }
    }
    // A forced uninstall takes no inventory.
    for name in &found.placeholders {
        let claim = had.entry(name.clone()).or_insert_with(Claim::blank);
        if claim.value.is_null() {
            claim.value = found.changes.get(name).cloned().unwrap_or_default();
        }
    }
}

impl Intake<'_> {
    pub fn take_inventory(&mut self, system: &str, id: RecordId, request: &Request) -> Result<()> {
        let rules = Rules::of(self.config, &request.type_name);
        let shown = request.changes.iter().map(|(name, value)| (name.clone(), Shown::of(rules, name, value)));
        let mut record = self.store.record(id)?;
        if record.is_alive() && record.note_inventory(rules, system, shown.collect()) {
            self.store.put_record(record)?;
        }
        Ok(())
    }
}
