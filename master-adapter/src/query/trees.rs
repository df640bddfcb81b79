//! Reads the trees that `owner` references make.

use crate::Result;
use crate::query::versions;
use crate::rules::derived::owned_key;
use crate::store::Store;
use morhub_schemas::config::Config;
use morhub_schemas::{RecordId, Timestamp, Udm};
use std::collections::{HashMap, HashSet};

/// Visits a tree from its root, each record before those that it owns.
fn walk<E>(
    root: RecordId,
    mut owned: impl FnMut(RecordId, usize) -> Result<Vec<RecordId>, E>,
) -> Result<(), E> {
    // Records from before a reference became `owner` may form a cycle.
    let mut next = vec![(root, 0)];
    let mut seen = HashSet::new();
    while let Some((id, depth)) = next.pop() {
        if seen.insert(id) {
            next.extend(owned(id, depth)?.into_iter().rev().map(|child| (child, depth + 1)));
        }
    }
    Ok(())
}

pub(crate) fn owned_by(store: &Store, owner: RecordId) -> Result<Vec<RecordId>> {
    store.lookups().find(&owned_key(owner), None)
}

/// A record and all that are under it, deleted or not.
pub fn with_descendants(store: &Store, root: RecordId) -> Result<Vec<RecordId>> {
    let mut ids = Vec::new();
    walk(root, |id, _| {
        ids.push(id);
        owned_by(store, id)
    })?;
    Ok(ids)
}

/// A record's tree, now or as it was, with each node's depth.
pub fn tree(store: &Store, config: &Config, root: Udm, at: Option<Timestamp>) -> Result<Vec<(usize, Udm)>> {
    store.read(|| {
        // Nothing leads from a record to those that it once owned.
        let mut then = HashMap::<RecordId, Vec<RecordId>>::new();
        for ((type_name, declared), at) in config.types.iter().filter_map(|declared| Some((declared, at?))) {
            let Some(name) = declared.owner() else { continue };
            store.records().each(type_name, |record| -> Result<()> {
                let owner = versions::udm_at(store, record.id, at)?
                    .and_then(|udm| RecordId::in_value(udm.value(name)?));
                if let Some(owner) = owner {
                    then.entry(owner).or_default().push(record.id);
                }
                Ok(())
            })?;
        }
        let mut nodes = Vec::new();
        walk(root.id, |id, depth| {
            let udm = at.map_or_else(|| store.records().udm(id), |at| versions::udm_at(store, id, at))?;
            let Some(udm) = udm.filter(|udm| root.deleted || !udm.deleted) else { return Ok(Vec::new()) };
            nodes.push((depth, udm));
            if at.is_some() { Ok(then.remove(&id).unwrap_or_default()) } else { owned_by(store, id) }
        })?;
        Ok(nodes)
    })
}
