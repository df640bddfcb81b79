//! `export`: the current records of a type.

use crate::cli::args::{ExportArgs, Format};
use crate::failure::{Failure, Result};
use crate::project::Project;
use morhub_master_adapter::Store;
use morhub_schemas::{Kind, Udm, Value, spreadsheet_text, text_of, to_json};
use morhub_system_adapters::replace_file;
use std::io::{BufWriter, Write};

pub fn run(project: &Project, args: &ExportArgs, json: bool) -> Result<()> {
    project.check_type(&args.type_name)?;
    if json && args.format == Format::Csv {
        return Err(Failure::Usage("give either --json or --format csv".into()));
    }
    args.output.iter().try_for_each(|file| project.check_output(file))?;
    let store = project.store()?;
    match &args.output {
        Some(file) => replace_file(file, 0o600, |out| write(project, &store, args, out)),
        None => write(project, &store, args, &mut std::io::stdout()),
    }
}

fn write(
    project: &Project,
    store: &Store,
    ExportArgs { type_name, since, format, .. }: &ExportArgs,
    out: &mut dyn Write,
) -> Result<()> {
    let wanted = |udm: &Udm| since.map_or(!udm.deleted, |since| udm.offset.0 > since);
    if *format == Format::Jsonl {
        let mut out = BufWriter::new(out);
        store.records().each_udm(type_name, |udm| {
            if wanted(&udm) { writeln!(out, "{}", to_json(&udm)).map_err(Failure::from) } else { Ok(()) }
        })?;
        return Ok(out.flush()?);
    }
    let properties = &project.config.types[type_name].properties;
    let mut out = csv::Writer::from_writer(out);
    let mut write = |id: String, cells: Vec<String>, deleted: String| {
        let record = [id].into_iter().chain(cells).chain(since.map(|_| deleted));
        out.write_record(record).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            other => Failure::Failed(format!("{other:?}")),
        })
    };
    write("id".into(), properties.keys().cloned().map(spreadsheet_text).collect(), "deleted".into())?;
    store.records().each_udm(type_name, |udm| {
        let cells = properties.iter().map(|(name, property)| {
            cell(
                if property.by.is_some() || property.set { &Kind::Json } else { &property.kind },
                udm.properties.get(name),
            )
        });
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
        (Kind::Json, Some(json)) => spreadsheet_text(json.to_string()),
        (_, Some(value)) => spreadsheet_text(text_of(value)),
    }
}
