//! Names the records of a merge or an unmerge, and says what it leaves to a person.

use super::records;
use crate::failure::Result;
use crate::project::Project;
use morhub_master_adapter::{Named, Store};
use morhub_schemas::config::By;
use morhub_schemas::{NativeId, Udm, Value, text_of};

/// The record that a reference names. With `@v7` after it, it says that version 7 is what was seen.
pub fn named(project: &Project, store: &Store, type_name: &str, text: &str) -> Result<(Named, Udm)> {
    let versioned =
        text.rsplit_once("@v").and_then(|(reference, number)| Some((reference, number.parse().ok()?)));
    // A native ID may itself end like that.
    let (reference, version, udm) = match (records::look_up(project, store, type_name, text), versioned) {
        (Err(_), Some((reference, version))) => {
            (reference, Some(version), records::look_up(project, store, type_name, reference)?)
        }
        (udm, _) => (text, None, udm?),
    };
    let mut row = None;
    if let Some((system, id)) = reference.split_once(':') {
        let mut id = NativeId(id.to_owned());
        if store.links().last(system, type_name, &id)? != Some(udm.id) {
            id = id.respelled().unwrap_or(id);
        }
        row = Some((system.to_owned(), id));
    }
    Ok((Named { record: udm.id, row, version }, udm))
}

/// A sentence for each quantity that both records had, since a merge does not add them up.
pub fn dropped_totals(project: &Project, before: [&Udm; 2], merged: &Value) -> String {
    let mut text = String::new();
    for (name, property) in &project.config.types[&before[0].type_name].properties {
        if property.sum
            && let [Some(one), Some(other)] =
                before.map(|udm| udm.value(name).filter(|value| !value.is_null()))
        {
            text += &format!(
                " `{name}` was {} and {}, and is {}: totals are not added up.",
                text_of(one),
                text_of(other),
                text_of(&merged["properties"][name])
            );
        }
    }
    text
}

/// A sentence for each property that an unmerge of this type cannot take apart.
pub fn unsplit_values(project: &Project, whole: &Udm) -> String {
    let mut text = String::new();
    for (type_name, declared) in &project.config.types {
        for (name, property) in &declared.properties {
            if matches!(&property.by, Some(By::Record(target)) if *target == whole.type_name) {
                text += &format!(
                    " Values of {type_name} `{name}` that a merge has moved to another key stay there."
                );
            } else if property.sum && *type_name == whole.type_name && whole.value(name).is_some() {
                text += &format!(" Count `{name}` again for both records: a total is not shared out.");
            }
        }
    }
    text
}
