//! Writing a table as a file.

use super::directory::{Directory, FileVersion};
use super::replace::replace_file;
use crate::connectors::mirror::{Local, document};
use crate::mapping::{Hint, Table};
use crate::{Error, Result};
use morhub_schemas::config::Files;
use morhub_schemas::{Value, spreadsheet_text, text_of};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fs;
use std::path::Path;

/// The file as morhub left it, and the version of the copy that it was written from.
#[derive(PartialEq, Serialize, Deserialize)]
struct LastWritten(Option<FileVersion>, i64);

/// Replaces the file at once, if the copy has changed or someone has touched the file. Returns why it could not.
pub fn write_file(directory: &Directory, table: &Table, local: &mut Local) -> Result<Option<String>> {
    let fact = format!("wrote file {}", table.type_name);
    let file = directory.path.join(&table.name);
    let version = local.version(table)?;
    let look = || directory.version(table, table.name.clone().into(), &fs::metadata(&file).ok()?);
    let last = local.recall::<LastWritten>(&fact)?;
    let found = look();
    let is_own = matches!(&last, Some(LastWritten(Some(last), _)) if last.name == Path::new(&table.name));
    let is_in_file = |own: Vec<u8>, size: u64| own.len() as u64 == size && fs::read(&file).ok() == Some(own);
    if !is_own
        && let Some(found) = found.as_ref().filter(|found| found.bytes > 0)
        && !encode(&directory.files, table, local)?.is_ok_and(|own| is_in_file(own, found.bytes))
    {
        return Ok(Some(format!("{} is there, and morhub has not written it; move it away", table.name)));
    }
    if local.is_dry_run() || last == Some(LastWritten(found, version)) {
        return Ok(None);
    }
    let bytes = match encode(&directory.files, table, local)? {
        Ok(bytes) => bytes,
        Err(cause) => return Ok(Some(cause)),
    };
    if let Err(error) = replace_file(&file, 0o666, |out| out.write_all(&bytes)) {
        return Ok(Some(format!("{} is not written: {error}", table.name)));
    }

    local.remember(&fact, &LastWritten(look(), version))?;
    Ok(None)
}

/// The bytes of the table's file, or why its encoding cannot hold them.
fn encode(files: &Files, table: &Table, local: &mut Local) -> Result<Result<Vec<u8>, String>> {
    let comma = files.decimal == Some(',');
    let mut out =
        csv::WriterBuilder::new().delimiter(if comma { b';' } else { b',' }).from_writer(Vec::new());
    let failed = |error: &dyn std::fmt::Display| Error::Unavailable(error.to_string());
    out.write_record(table.columns.iter().map(|column| spreadsheet_text(column.name.clone())))
        .map_err(|error| failed(&error))?;
    local.each(&table.type_name, |_, row| {
        let cells = table.columns.iter().map(|column| match document::pick(&row, &column.name) {
            None | Some(Value::Null) => String::new(),
            Some(Value::Number(number)) if comma && column.hint == Hint::Number => {
                number.to_string().replace('.', ",")
            }
            Some(Value::Number(number)) => number.to_string(),
            Some(json) if column.hint == Hint::Json => spreadsheet_text(json.to_string()),
            Some(other) => spreadsheet_text(text_of(other)),
        });
        out.write_record(cells).map_err(|error| failed(&error))
    })?;
    let text = String::from_utf8(out.into_inner().map_err(|error| failed(&error))?)
        .map_err(|error| failed(&error))?;
    Ok(files.encoding.encode(&text).map(Cow::into_owned).map_err(|lacking| {
        format!("{} is not written: it would have {lacking}; set `encoding` to \"utf-8\"", table.name)
    }))
}
