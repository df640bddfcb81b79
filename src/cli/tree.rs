//! `get --tree`: a record with all that it owns.

use crate::cli::args::RecordArgs;
use crate::cli::output::print;
use crate::failure::Result;
use crate::project::Project;
use crate::service::records;
use crate::wording::{harmless, shown};
use morhub_master_adapter::Store;
use morhub_master_adapter::query::{trees, versions};
use morhub_schemas::config::Config;
use morhub_schemas::{RecordId, Timestamp, Udm, Value, json};

/// Deeper nodes are not indented further, so that the output grows only with their number.
const MAX_INDENT: usize = 40;

pub fn run(project: &Project, args: &RecordArgs, at: Option<Timestamp>, json: bool) -> Result<()> {
    let (store, root) = records::find(project, &args.type_name, &args.reference)?;
    let root = records::as_of(&store, root, at)?;
    for (depth, udm) in trees::tree(&store, &project.config, root, at)? {
        if json {
            print(json!({ "depth": depth, "record": udm }).to_string())?;
            continue;
        }
        let indent = "  ".repeat(depth.min(MAX_INDENT));
        print(format!("{indent}{} {}{}", udm.type_name, udm.id, if udm.deleted { ", deleted" } else { "" }))?;
        for (name, value) in values(&project.config, &udm) {
            let text = shared(project, &store, &udm, name, at)?.unwrap_or_else(|| shown(value));
            print(format!("{indent}| {}: {text}", harmless(name)))?;
        }
    }
    Ok(())
}

/// A node's values as they are declared, but for its owner.
fn values<'a>(config: &'a Config, udm: &'a Udm) -> impl Iterator<Item = (&'a String, &'a Value)> {
    let declared = config.types.get(&udm.type_name).into_iter().flat_map(|declared| &declared.properties);
    declared
        .filter(|(_, property)| !property.owner)
        .filter_map(|(name, _)| Some((name, udm.value(name).filter(|value| !value.is_null())?)))
}

/// A reference, spelled out as the values of the record that it points at.
fn shared(
    project: &Project,
    store: &Store,
    udm: &Udm,
    name: &str,
    at: Option<Timestamp>,
) -> Result<Option<String>> {
    let target = project.config.types[&udm.type_name].properties[name].kind.target();
    let Some(id) = target.and_then(|_| RecordId::in_value(udm.value(name)?)) else { return Ok(None) };
    Ok(at.map_or_else(|| store.records().udm(id), |at| versions::udm_at(store, id, at))?.map(|other| {
        let values = values(&project.config, &other)
            .map(|(name, value)| format!("{} = {}", harmless(name), shown(value)));
        format!("{} ({})", other.type_name, Vec::from_iter(values).join(", "))
    }))
}
