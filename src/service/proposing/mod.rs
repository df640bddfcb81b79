//! Reads databases, and proposes a configuration for them.

mod filling;
mod joins;
mod maps;
mod matching;
mod names;
mod pairing;
mod properties;
mod proposal;
mod reading;
mod roles;
mod schema;
mod sources;
mod stated;
mod summary;
mod systems;
#[cfg(test)]
mod tests;
mod text;

pub use summary::{LeftOut, Paired, Summary};

use crate::failure::{Failure, Result};
use crate::wording::harmless;
use pairing::Pairing;
use std::fs::File;
use std::io::Write;
use std::path::Path;

/// Writes a configuration for the systems, each of which is given as `NAME=URL`. Each of the `pairs` is
/// `SYSTEM.TABLE=SYSTEM.TABLE`.
pub fn write(file: &Path, systems: &[String], pairs: &[String]) -> Result<Summary> {
    if file.exists() {
        return Err(Failure::Usage(format!(
            "{} is there already; move it away, or name another with --config",
            file.display()
        )));
    }
    let mut systems = systems::open_all(systems, file)?;
    let schemas = systems.iter_mut().map(reading::schema).collect::<Result<Vec<_>>>()?;

    let names = Vec::from_iter(systems.iter().map(|system| system.name.as_str()));
    let stated = pairs.iter().map(|pair| stated::read(pair, &names, &schemas)).collect::<Result<Vec<_>, _>>();
    let pairing = stated
        .and_then(|stated| Pairing::by_name(&schemas, &stated))
        .map_err(|cause| Failure::Usage(harmless(&cause)))?;
    let compared = reading::compare(&mut systems, pairing.comparisons())?;
    let mut types = proposal::types(&schemas, pairing.finish(&compared));
    for proposed in &mut types {
        proposed.match_key = matching::choose(proposed, |system, rows, columns| {
            reading::is_unique(&mut systems[system], rows, columns)
        })?;
    }
    let drafts = Vec::from_iter(types.iter().map(|proposed| maps::Draft::new(proposed, &schemas, &types)));

    let summary = summary::of(&systems, &schemas, &drafts);
    File::create_new(file)
        .and_then(|mut out| out.write_all(text::file(&systems, &drafts, &summary).as_bytes()))
        .map_err(|error| Failure::Failed(format!("cannot write {}: {error}", file.display())))?;
    Ok(summary)
}
