//! Chooses the parts of the hub that one process runs.

use crate::failure::{Failure, Result};
use crate::project::{Project, check_known};
use crate::runtime::Parts;
use morhub_schemas::MASTER;

/// The parts with these names, or all if none is named.
pub fn parts(project: &Project, only: &[String]) -> Result<Parts> {
    let mut parts = Parts::all(project);
    if only.is_empty() {
        return Ok(parts);
    }
    let master = MASTER.to_owned();
    for name in only.iter().filter(|name| **name != master) {
        check_known("part", name, project.config.systems.keys().chain([&master]))?;
        project.check_adapter(name)?;
    }
    let count = parts.systems.len();
    parts.systems.retain(|system| only.contains(system));
    parts.master = only.contains(&master);
    parts.patient = true;
    if !project.has_broker() && (!parts.master || parts.systems.len() < count) {
        return Err(Failure::Usage("parts in separate processes need `broker` in [hub]".into()));
    }
    Ok(parts)
}
