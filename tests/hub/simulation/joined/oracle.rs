//! What the applications must show once the hub is at rest, by the edits that they have made since it last was.

use super::app::{App, Edit, People};
use super::require;
use std::collections::{BTreeMap, BTreeSet};

/// The edits of one value or member of one person.
#[derive(Default)]
struct Edits {
    systems: BTreeSet<usize>,
    /// What each has set, oldest first.
    values: Vec<Option<String>>,
}

pub struct Oracle {
    polled: Option<usize>,
    /// As they were at the last rest, and those that have been added since.
    people: People,
    /// By name, and then as [`People`] has them.
    edits: BTreeMap<String, BTreeMap<String, Edits>>,
    deleted: BTreeSet<String>,
}

impl Oracle {
    pub fn new(polled: Option<usize>) -> Self {
        Self { polled, people: People::new(), edits: BTreeMap::new(), deleted: BTreeSet::new() }
    }

    pub fn note(&mut self, system: usize, edit: &Edit) {
        let (name, key, value) = match edit.clone() {
            Edit::AddPerson(name) => return drop(self.people.insert(name, BTreeMap::new())),
            Edit::Delete(name) => return self.deleted.extend([name]),
            Edit::AddClub(_) | Edit::RenumberClub(..) => return,
            Edit::Change { name, property, value } => (name, property.to_owned(), value),
            Edit::Toggle { name, set, member, is_in } => {
                (name, format!("{set} {member}"), is_in.then(String::new))
            }
        };
        let edits = self.edits.entry(name).or_default().entry(key).or_default();
        edits.systems.insert(system);
        edits.values.push(value);
    }

    /// The values that may have won. Several systems' edits have a known order only where each has a time of its own. A
    /// poll gives none, a set has one for all its members, and a value that is set and cleared unseen is no edit.
    fn outcomes<'e>(&self, key: &str, edits: &'e Edits) -> &'e [Option<String>] {
        let last = edits.values.len() - 1;
        let is_dated = !key.contains(' ')
            && edits.values[last].is_some()
            && self.polled.is_none_or(|polled| !edits.systems.contains(&polled));
        if edits.systems.len() == 1 || is_dated { &edits.values[last..] } else { &edits.values }
    }

    pub fn judge(&mut self, apps: &[App]) {
        let found = apps[0].people();
        for app in apps {
            require!(app.people() == found, "the applications differ: {found:?} and {:?}", app.people());
            require!(app.orphans() == 0, "joined rows have outlived their record");
        }
        require!(
            found.keys().all(|name| self.people.contains_key(name)),
            "a person has come from nowhere: {found:?}"
        );
        for (name, before) in &self.people {
            let edits = self.edits.remove(name).unwrap_or_default();
            // A later edit brings a deleted person back, but the delete may have taken unread edits along.
            if self.deleted.contains(name) {
                require!(!found.contains_key(name) || !edits.is_empty(), "{name} is back without an edit");
                continue;
            }
            require!(found.contains_key(name), "{name} is lost");
            let now = &found[name];
            for key in before.keys().chain(now.keys()).chain(edits.keys()) {
                let unedited = [before.get(key).cloned()];
                let outcomes = edits.get(key).map_or(&unedited[..], |edits| self.outcomes(key, edits));
                require!(
                    outcomes.contains(&now.get(key).cloned()),
                    "{key} of {name} is {:?}, and not in {outcomes:?}",
                    now.get(key)
                );
            }
        }
        self.people = found;
        self.deleted.clear();
    }
}
