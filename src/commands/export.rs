//! `export`: the current records of a type.

use crate::cli::Format;
use crate::failure::{Failure, Result};
use crate::output::List;
use crate::project::Project;
use morhub_schemas::{Kind, Udm, Value, text_of};

pub fn run(project: &Project, type_name: &str, since: Option<i64>, format: Format, json: bool) -> Result<()> {
    project.check_type(type_name)?;
    if json && format == Format::Csv {
        return Err(Failure::Usage("give either --json or --format csv".into()));
    }
    let store = project.store()?;
    let wanted = |udm: &Udm| since.map_or(!udm.deleted, |since| udm.offset.0 > since);
    if format == Format::Jsonl {
        let mut list = List::new(true, &[]);
        store
            .each_udm(type_name, |udm| if wanted(&udm) { list.add(&udm, |_| Vec::new()) } else { Ok(()) })?;
        return list.finish("").map(drop);
    }
    let properties = &project.config.types[type_name].properties;
    let mut out = csv::Writer::from_writer(std::io::stdout());
    let mut write = |id: String, cells: Vec<String>, deleted: String| {
        let record = [id].into_iter().chain(cells).chain(since.map(|_| deleted));
        out.write_record(record).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            other => Failure::Failed(format!("{other:?}")),
        })
    };
    write("id".into(), properties.keys().cloned().map(as_text).collect(), "deleted".into())?;
    store.each_udm(type_name, |udm| {
        let cells = properties.iter().map(|(name, property)| cell(&property.kind, udm.properties.get(name)));
        if wanted(&udm) {
            write(udm.id.to_string(), cells.collect(), udm.deleted.to_string())
        } else {
            Ok(())
        }
    })?;
    Ok(out.flush()?)
}

fn cell(kind: &Kind, value: Option<&Value>) -> String {
    match (kind, value) {
        (_, None | Some(Value::Null)) => String::new(),
        (Kind::Integer | Kind::Decimal | Kind::Float, Some(number)) => text_of(number),
        (Kind::Json, Some(json)) => as_text(json.to_string()),
        (_, Some(value)) => as_text(text_of(value)),
    }
}

/// Keeps a spreadsheet from running text as a formula.
fn as_text(text: String) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}
