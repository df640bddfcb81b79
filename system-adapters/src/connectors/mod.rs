//! The connectors: one for SQL databases, with three dialects, and one that mirrors a REST API or a folder of CSV files.

mod csv;
pub mod grants;
mod mirror;
mod mysql;
mod postgres;
mod rest;
mod sql;
mod sqlite;

pub use csv::replace::replace_file;
pub use postgres::store::connect as connect_postgres;
pub use sql::login::project_of;
pub use sql::remove_indexes;
pub use sql::server::url::is_among;

use crate::connector::Connector;
use crate::{Error, Result};
use morhub_schemas::config::{Access, Config, Scheme};
use sql::Sql;
use std::path::Path;

/// Connects to a system's database. Relative paths in its URL count from `folder`.
pub fn connect(url: &str, folder: &Path) -> Result<Box<dyn Connector>> {
    connect_database(url, folder, None)
}

fn connect_database(url: &str, folder: &Path, state: Option<&Path>) -> Result<Box<dyn Connector>> {
    match Scheme::split(url) {
        Some((Scheme::Sqlite, path)) => sqlite::Sqlite::open(&folder.join(path)).map(Sql::boxed),
        Some((Scheme::Postgres, _)) => {
            Ok(Box::new(Sql::with_indexes(postgres::Postgres::connect(url, folder)?, state)))
        }
        Some((Scheme::MySql, _)) => {
            Ok(Box::new(Sql::with_indexes(mysql::MySql::connect(url, folder)?, state)))
        }
        Some((Scheme::Http | Scheme::Csv, _)) | None => {
            Err(Error::Url("no connector knows its scheme".into()))
        }
    }
}

/// Connects to a system of any kind. `access` has its secrets filled in. One that is not a database has its
/// adapter's state in the file `state`, and one on a server has the indexes of its journals beside that.
pub fn connect_system(
    config: &Config,
    system: &str,
    (url, access): (&str, Access),
    folder: &Path,
    state: &Path,
) -> Result<Box<dyn Connector>> {
    let source: Box<dyn mirror::Source> = match access {
        Access::Database => return connect_database(url, folder, Some(state)),
        Access::Rest(api) => Box::new(rest::Rest::new(url, api, state)?),
        Access::Csv(files) => {
            Box::new(csv::Folder::new(folder.join(url.trim_start_matches("csv://")), files)?)
        }
    };
    Ok(Box::new(mirror::Mirror::open(source, config, system, state)?))
}

/// The connector for a SQLite database that is open already.
pub fn connect_sqlite(connection: rusqlite::Connection) -> Result<Box<dyn Connector>> {
    sqlite::Sqlite::new(connection).map(Sql::boxed)
}
