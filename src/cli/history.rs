//! `history`: every claim on a record.

use crate::cli::args::RecordArgs;
use crate::cli::output::List;
use crate::failure::Result;
use crate::project::{Project, check_known};
use crate::service::records;
use crate::wording::{optional, shown};
use morhub_master_adapter::query::versions;
use morhub_schemas::{DELETED, Origin, slot};

pub fn run(project: &Project, args: &RecordArgs, property: Option<&str>, json: bool) -> Result<()> {
    let (store, udm) = records::find(project, &args.type_name, &args.reference)?;
    let mut lines = versions::history(&store, &project.config, udm.id)?;
    if let Some(property) = property {
        lines.retain(|line| line.property == property || slot::property(&line.property) == property);
        if lines.is_empty() && property != DELETED {
            check_known("property", property, project.config.types[&args.type_name].properties.keys())?;
        }
    }
    let mut list = List::new(json, &["property", "value", "system", "time", "end_time", "won", "from", "to"]);
    for line in lines {
        list.add(&line, |line| {
            let origin = match line.origin {
                Origin::Edit => "",
                Origin::Baseline | Origin::DatedBaseline => " (first scan)",
                Origin::MadeUp => " (made up)",
            };
            vec![
                line.property.clone(),
                line.included.map_or("", |is_included| if is_included { "+ " } else { "- " }).to_owned()
                    + &shown(&line.value)
                    + &line
                        .add
                        .as_ref()
                        .map(|add| format!(" ({}{add})", if add.is_negative() { "" } else { "+" }))
                        .unwrap_or_default(),
                format!("{}{origin}", line.system),
                line.time.to_string(),
                optional(line.end_time),
                if line.won {
                    "yes"
                } else if line.withdrawn {
                    "withdrawn"
                } else {
                    "no"
                }
                .to_owned(),
                optional(line.from),
                optional(line.to),
            ]
        })?;
    }
    list.finish("No claims.").map(drop)
}
