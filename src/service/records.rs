//! Finds the record that a person names.

use crate::failure::{Failure, Result};
use crate::project::Project;
use morhub_master_adapter::Store;
use morhub_master_adapter::query::versions;
use morhub_schemas::document::Values;
use morhub_schemas::{NativeId, RecordId, Timestamp, Udm};

/// The record that a canonical ID or `SYSTEM:NATIVE_ID` names. The ID of a deleted row works until it is used again.
pub fn find(project: &Project, type_name: &str, reference: &str) -> Result<(Store, Udm)> {
    check_reference(project, type_name, reference)?;
    let store = project.store()?;
    look_up(project, &store, type_name, reference).map(|udm| (store, udm))
}

/// The same in a store that is open.
pub fn look_up(project: &Project, store: &Store, type_name: &str, reference: &str) -> Result<Udm> {
    check_reference(project, type_name, reference)?;
    let mut id = reference.parse().ok();
    if let Some((system, row)) = reference.split_once(':') {
        let row = NativeId(row.to_owned());
        for row in [row.respelled(), Some(row)].iter().flatten() {
            id = store.links().last(system, type_name, row)?.or(id);
        }
    }
    match id.map(|id| store.records().udm(id)).transpose()?.flatten().filter(|udm| udm.type_name == type_name)
    {
        Some(udm) => Ok(udm),
        None => Err(Failure::Missing(format!(
            "there is no {type_name} {reference}; `morhub xref {type_name}` lists them"
        ))),
    }
}

fn check_reference(project: &Project, type_name: &str, reference: &str) -> Result<()> {
    project.check_type(type_name)?;
    let row = reference.split_once(':');
    row.map_or(Ok(()), |(system, _)| project.check_system(system))?;
    if row.is_none() && reference.parse::<RecordId>().is_err() {
        return Err(Failure::Usage(format!("{reference:?} is neither a canonical ID nor SYSTEM:NATIVE_ID")));
    }
    Ok(())
}

/// The record as it was at a time, if one is given.
pub fn as_of(store: &Store, udm: Udm, at: Option<Timestamp>) -> Result<Udm> {
    let Some(at) = at else { return Ok(udm) };
    let or = if store.log().horizon()?.0 > 0 { ", or its version from then is no longer kept" } else { "" };
    let missing = || Failure::Missing(format!("{} {} did not exist yet at {at}{or}", udm.type_name, udm.id));
    versions::udm_at(store, udm.id, at)?.ok_or_else(missing)
}

/// Replaces each reference that names exactly one record with its canonical ID. Any other is left for the master to
/// refuse.
pub fn with_canonical_references(
    project: &Project,
    store: &Store,
    type_name: &str,
    mut values: Values,
) -> Values {
    for (name, value) in &mut values {
        let Some(property) = project.config.types[type_name].properties.get(name) else { continue };
        let Some(reference) = value.as_str().map(str::trim) else { continue };
        let mut found = Vec::new();
        for target in property.kind.targets() {
            if let Ok(udm) = look_up(project, store, target, reference) {
                found.push(udm.id);
            }
        }
        if let [id] = found[..] {
            *value = id.into();
        }
    }
    values
}
