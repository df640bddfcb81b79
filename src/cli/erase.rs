//! `erase`: deletes a record and every trace of its values.

use super::args::RecordArgs;
use super::{Outcome, sync};
use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::service::{erasing, records};
use crate::wording::counted;
use morhub_master_adapter::query::trees;

pub fn run(project: &Project, args: &RecordArgs, yes: bool, json: bool) -> Result<Outcome> {
    let (store, udm) = records::find(project, &args.type_name, &args.reference)?;
    let udm = erasing::whole_of(&store, udm)?;
    if !yes {
        let rows = counted(udm.links.values().flatten().count() as i64, "row");
        let owned = match trees::with_descendants(&store, udm.id)?.len() as i64 - 1 {
            0 => String::new(),
            count => format!(", with the {} under it,", counted(count, "record")),
        };
        return Err(Failure::Usage(format!(
            "this would erase {} {} and its {rows}{owned} for good; add --yes",
            udm.type_name, udm.id
        )));
    }
    let (reply, told) = erasing::erase(project, &store, &udm)?;
    sync::conclude(&store, if json { reply.to_string() } else { told })
}
