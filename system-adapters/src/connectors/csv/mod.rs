//! A folder of CSV files as a system: the newest file is the table, or the table is written as one.

mod cells;
mod directory;
mod export;
mod import;
mod lookalikes;
mod past;
mod read;
mod records;
pub mod replace;

use crate::connector::{self, Cause, Fetched, Refusal, Written};
use crate::connectors::mirror::{Local, Source, document};
use crate::mapping::{Medium, Table};
use crate::{Error, Result};
use directory::Directory;
use import::Importer;
use morhub_schemas::config::Files;
use morhub_schemas::text_of;
use std::collections::HashMap;
use std::path::PathBuf;

pub struct Folder {
    directory: Directory,
    /// By type.
    importers: HashMap<String, Importer>,
}

impl Folder {
    pub fn new(path: PathBuf, files: Files) -> Result<Self> {
        if !path.is_dir() {
            return Err(Error::Unavailable(format!(
                "there is no folder {}; correct the system's `url`",
                path.display()
            )));
        }
        Ok(Self { directory: Directory { path, files }, importers: HashMap::new() })
    }
}

impl Source for Folder {
    fn fetch(&mut self, table: &Table, local: &mut Local) -> Result<Option<Fetched>> {
        if table.medium == Medium::Export {
            Ok(Some(Fetched {
                trouble: export::write_file(&self.directory, table, local)?,
                ..Fetched::default()
            }))
        } else {
            self.importers.entry(table.type_name.clone()).or_default().read(&self.directory, table, local)
        }
    }

    /// A value that the file's encoding cannot hold is refused here, so that it keeps no other out of the file.
    fn write(&mut self, table: &Table, write: &connector::Write, local: &mut Local) -> Result<Written> {
        if let connector::Write::Insert(_, cells) | connector::Write::Update(_, cells) = write {
            for (_, value) in document::values(table, cells, |_| None) {
                if let Err(lacking) = self.directory.files.encoding.encode(&text_of(&value)) {
                    let message =
                        format!("the value has {lacking}; change it, or set `encoding` to \"utf-8\"");
                    return Ok(Err(Refusal { cause: Cause::Other, message }));
                }
            }
        }
        local.write_in_copy(table, write)
    }

    fn for_dry_run(&self) -> Result<Box<dyn Source>> {
        Ok(Box::new(Self::new(self.directory.path.clone(), self.directory.files.clone())?))
    }
}
