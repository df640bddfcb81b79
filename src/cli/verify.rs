//! `verify`: compares every system with the master.

use super::Outcome;
use super::output::List;
use crate::failure::Result;
use crate::project::Project;
use crate::service::verifying::{Finding, differences, left_out, mend};
use crate::wording::{optional, shown};
use morhub_schemas::verify::{Difference, DifferenceKind};

pub fn run(project: &Project, repair: bool, json: bool) -> Result<Outcome> {
    let found = differences(project)?;
    let mut list = List::new(json, &["system", "type", "native_id", "record", "difference"]);
    for finding in &found {
        list.add(finding, |Finding { system, difference }| {
            let Difference { kind, type_name, record, native_id, property, master, found, .. } = difference;
            let what = match kind {
                DifferenceKind::Value | DifferenceKind::Near => format!(
                    "`{}` is {}, and in the master {}",
                    optional(property.as_ref()),
                    shown(found),
                    shown(master)
                ),
                DifferenceKind::Missing => "the row is missing".to_owned(),
                DifferenceKind::Undeleted => "the record is deleted, and the row is not".to_owned(),
                DifferenceKind::Unlinked => "the master does not know the row".to_owned(),
            };
            vec![system.clone(), type_name.clone(), optional(native_id.as_ref()), optional(*record), what]
        })?;
    }
    list.finish(&format!("Every system agrees with the master{}.", left_out(project)?))?;
    if !repair || found.is_empty() {
        return Ok(Outcome::of(!found.is_empty()));
    }
    let left = mend(project, &found)?.len();
    eprintln!(
        "{}",
        if left == 0 {
            "All are mended.".to_owned()
        } else {
            format!("{left} are left; `morhub problems` says why.")
        }
    );
    Ok(Outcome::of(left > 0))
}
