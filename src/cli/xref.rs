//! `xref`: which rows are linked to which records.

use crate::cli::output::List;
use crate::failure::Result;
use crate::project::Project;
use crate::service::records;
use morhub_master_adapter::Link;

pub fn run(project: &Project, type_name: &str, reference: Option<&str>, json: bool) -> Result<()> {
    project.check_type(type_name)?;
    let mut list = List::new(json, &["id", "system", "native_id"]);
    let mut add = |link: Link| {
        list.add(&link, |link| vec![link.id.to_string(), link.system.clone(), link.native_id.to_string()])
    };
    match reference {
        None => {
            project.store()?.records().each_udm(type_name, |udm| Link::all_of(udm).try_for_each(&mut add))?
        }
        Some(reference) => Link::all_of(records::find(project, type_name, reference)?.1).try_for_each(add)?,
    }
    list.finish("No links.").map(drop)
}
