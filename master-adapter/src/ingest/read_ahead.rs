//! Has the store read what a batch of requests is about to ask for, with a few statements in place of several for each
//! request. A wrong guess here costs time and nothing else.

use crate::Result;
use crate::ingest::intake::Intake;
use crate::rules::derived::awaited_key;
use crate::rules::sets;
use crate::store::Subject;
use morhub_schemas::document::Values;
use morhub_schemas::{Control, NativeId, RecordId, Request, RequestUpdate, text_of};
use morhub_xref::match_keys;
use std::collections::{BTreeMap, BTreeSet};

/// As much of an adapter's or a program's request as tells what it will need.
struct Outline<'a> {
    row: Option<&'a NativeId>,
    record: Option<RecordId>,
    values: Option<&'a Values>,
    former_link: FormerLink,
    /// It closes its row's link.
    is_end: bool,
}

/// When a request asks for the record that its row's ID was last linked to.
#[derive(Clone, Copy, PartialEq)]
enum FormerLink {
    Never,
    IfUnlinked,
    Always,
}

/// By system and type.
type Outlines<'a> = BTreeMap<(&'a str, &'a str), Vec<Outline<'a>>>;

pub fn for_adapter<'a>(
    intake: &Intake,
    system: &'a str,
    requests: impl Iterator<Item = &'a Request>,
) -> Result<()> {
    let mut outlines = Outlines::new();
    for request in requests {
        let only_publishes = intake.config.only_publishes(system, &request.type_name);
        outlines.entry((system, &request.type_name)).or_default().push(Outline {
            row: request.native_id.as_ref(),
            record: request.record,
            values: Some(&request.changes),
            former_link: if request.found || only_publishes {
                FormerLink::IfUnlinked
            } else {
                FormerLink::Never
            },
            is_end: request.deleted || matches!(request.control, Some(Control::Unlink | Control::Leave)),
        });
    }
    read(intake, &outlines)
}

pub fn for_programs<'a>(intake: &Intake, requests: impl Iterator<Item = &'a RequestUpdate>) -> Result<()> {
    let mut outlines = Outlines::new();
    let mut ids = BTreeMap::<&str, Vec<&str>>::new();
    for request in requests {
        ids.entry(&request.system).or_default().extend(request.id.as_deref());
        outlines.entry((&request.system, &request.type_name)).or_default().push(Outline {
            row: request.native_id.as_ref(),
            record: request.record,
            values: request.changes.as_ref().or(request.snapshot.as_ref()),
            former_link: FormerLink::Always,
            is_end: request.deleted,
        });
    }
    for (system, ids) in ids {
        intake.store.results().read_ahead(system, &ids)?;
    }
    read(intake, &outlines)
}

fn read(intake: &Intake, outlines: &Outlines) -> Result<()> {
    let mut records = BTreeSet::new();
    for ((system, type_name), outlines) in outlines {
        records.extend(read_rows(intake, system, type_name, outlines)?);
        records.extend(read_parents(intake, system, type_name, outlines)?);
    }
    intake.store.records().read_ahead(records)
}

/// Reads what leads from the requests' own rows to records, and returns those records.
fn read_rows(intake: &Intake, system: &str, type_name: &str, outlines: &[Outline]) -> Result<Vec<RecordId>> {
    let store = intake.store;
    let declared = intake.rules(type_name).declared;
    let rows = Vec::from_iter(outlines.iter().filter_map(|outline| outline.row));
    let mut records = store.links().read_ahead(system, type_name, &rows)?;
    let mut with_former_link = Vec::new();
    let mut ended = Vec::new();
    let mut keys = Vec::new();
    let mut awaited = Vec::new();
    for outline in outlines {
        records.extend(outline.record);
        let Some(row) = outline.row else { continue };
        let linked = store.links().current(system, type_name, row)?;
        match (outline.former_link, linked) {
            (FormerLink::Always, _) | (FormerLink::IfUnlinked, None) => with_former_link.push(row),
            _ => {}
        }
        match linked {
            Some(id) if outline.is_end => ended.push(Subject::Matching(id)),
            Some(_) => {}
            None => {
                awaited.push(awaited_key(system, type_name, row));
                if let (Some(values), None) = (outline.values, outline.record) {
                    let matches = match_keys(type_name, declared, |name| values.get(name));
                    keys.extend(matches.into_iter().map(|key| key.0));
                }
            }
        }
    }
    records.extend(store.links().read_former_ahead(system, type_name, &with_former_link)?);
    records.extend(store.lookups().read_ahead(&keys)?);
    records.extend(
        store.lookups().read_rare_ahead(&awaited_key(system, type_name, &NativeId::default()), awaited)?,
    );
    store.problems().read_ahead(system, type_name, &ended)?;
    Ok(records)
}

/// The same for the rows that the requests refer to.
fn read_parents(
    intake: &Intake,
    system: &str,
    type_name: &str,
    outlines: &[Outline],
) -> Result<Vec<RecordId>> {
    let mut parents = BTreeMap::<&str, BTreeSet<NativeId>>::new();
    for (name, property) in &intake.rules(type_name).declared.properties {
        for target in property.kind.targets() {
            let given = || outlines.iter().filter_map(|outline| outline.values);
            let members = given().flat_map(|values| sets::slots_of(values, name)).map(|(_, member)| member);
            let values = given().filter_map(|values| values.get(name)).chain(members);
            let rows = values.filter(|value| !value.is_null()).map(|value| NativeId(text_of(value)));
            parents.entry(target).or_default().extend(rows);
        }
    }
    let mut records = Vec::new();
    for (target, rows) in parents {
        records.extend(intake.store.links().read_ahead(system, target, &Vec::from_iter(&rows))?);
    }
    Ok(records)
}
