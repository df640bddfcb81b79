//! One record: each value beside what the systems have, why it won, and its history.

use super::Frame;
use super::view::{self, Shown, Who};
use crate::failure::{Failure, Result};
use crate::http::App;
use crate::http::api::reading::{self, Compare, Comparison};
use askama::Template;
use axum::extract::{Path, State};
use axum::response::Response;
use axum_extra::extract::Query;
use morhub_master_adapter::query::{browsing, versions};
use morhub_master_adapter::{HistoryLine, Store};
use morhub_schemas::config::Config;
use morhub_schemas::verify::DifferenceKind;
use morhub_schemas::{DELETED, Kind, Origin, Timestamp, Udm, Value, slot, text_of, to_json};
use serde::Deserialize;
use std::collections::BTreeSet;
use std::sync::Arc;

/// So many log entries are read, and so many claims on one property are drawn.
const ENTRIES: usize = 200;
const MAX_CLAIMS: usize = 25;
const MAX_KEYS: usize = 30;
/// A longer value is not offered for correction.
const MAX_TYPED: usize = 10_000;

struct Claim {
    value: Shown,
    who: Who,
    time: Timestamp,
    /// `won`, `former`, `lost` or `withdrawn`.
    fate: &'static str,
    /// How it came to be claimed.
    how: String,
    why: Option<String>,
}

/// What a system has: a value, and a word on it if that is not the master's.
struct Cell {
    value: Shown,
    remark: &'static str,
}

struct Slot {
    name: String,
    value: Shown,
    reserved: Option<String>,
    cells: Vec<Cell>,
    /// Strongest first.
    claims: Vec<Claim>,
    /// The value as it is typed, and as JSON.
    form: Option<(String, String)>,
    is_reference: bool,
    /// What it means to give it no value, if that can be done.
    clearing: Option<&'static str>,
}

/// Whether a form gives the text back as it is: a browser replaces NUL, and makes all line breaks alike.
fn is_typable(text: &str) -> bool {
    let breaks = if text.contains('\r') { &['\r', '\n'][..] } else { &[] };
    text.len() <= MAX_TYPED && !text.contains('\0') && !text.replace("\r\n", "").contains(breaks)
}

impl Slot {
    fn winner(&self) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.fate == "won")
    }
}

#[derive(Template)]
#[template(path = "record.html")]
struct Page {
    frame: Frame,
    title: String,
    udm: Udm,
    /// Each system that has or may have a row, with its IDs.
    systems: Vec<(Who, String)>,
    slots: Vec<Slot>,
    owned: Vec<Shown>,
    is_whole: bool,
    is_compared: bool,
}

struct Reading<'a> {
    config: &'a Config,
    store: &'a Store,
    udm: &'a Udm,
    lines: &'a [HistoryLine],
    comparison: Option<&'a Comparison>,
}

impl Reading<'_> {
    fn shown(&self, name: &str, value: &Value) -> Result<Shown> {
        Shown::of(self.config, self.store, (&self.udm.type_name, name), value)
    }

    fn claim(&self, line: &HistoryLine) -> Result<Claim> {
        let fates = [(line.won, "won"), (line.withdrawn, "withdrawn"), (line.from.is_some(), "former")];
        Ok(Claim {
            value: self.shown(&line.property, &line.value)?,
            who: view::who(self.config, &line.system),
            time: line.time,
            fate: fates.into_iter().find_map(|(is, fate)| is.then_some(fate)).unwrap_or("lost"),
            how: match (&line.add, line.origin) {
                _ if line.included == Some(false) => "taken out".into(),
                (Some(change), _) => format!("changed by {change}"),
                (_, Origin::Edit) => "edited".into(),
                (_, Origin::Baseline | Origin::DatedBaseline) => "first scan".into(),
                (_, Origin::MadeUp) => "made up".into(),
            },
            why: line.why.clone(),
        })
    }

    fn cell(&self, system: &str, name: &str, master: &Shown) -> Result<Cell> {
        let blank = |text| Ok(Cell { value: Shown::blank(text), remark: "" });
        let Some(map) = self.config.map(system, &self.udm.type_name) else {
            let said = self
                .lines
                .iter()
                .filter(|line| line.property == name && line.system == system && line.included.is_none());
            let last =
                said.max_by_key(|line| line.time).map(|line| self.shown(name, &line.value)).transpose()?;
            return last.map_or(blank("not sent"), |value| Ok(Cell { value, remark: "last sent" }));
        };
        let differences = match self.comparison.map(|all| all.get(system).and_then(Option::as_ref)) {
            _ if !map.fields.contains_key(name) => return blank("not mapped"),
            _ if !self.udm.links.contains_key(system) => return blank("no row"),
            None => return blank("reading…"),
            Some(None) => return blank("no answer"),
            Some(Some(differences)) => differences,
        };
        match differences.iter().find(|one| one.property.as_ref().is_none_or(|other| other == name)) {
            Some(one) if one.kind == DifferenceKind::Value => {
                Ok(Cell { value: self.shown(name, &one.found)?, remark: "differs" })
            }
            Some(one) if one.kind == DifferenceKind::Near => {
                Ok(Cell { value: self.shown(name, &one.found)?, remark: "in its own form" })
            }
            Some(one) if one.kind == DifferenceKind::Missing => blank("row missing"),
            _ if self.udm.deleted => blank("row kept"),
            _ => Ok(Cell { value: master.clone(), remark: "" }),
        }
    }

    fn slot(&self, name: String, systems: &[(Who, String)]) -> Result<Slot> {
        let value = if name == DELETED {
            &Value::Bool(self.udm.deleted)
        } else {
            self.udm.value(&name).unwrap_or(&Value::Null)
        };
        let shown = self.shown(&name, value)?;
        let declared = self.config.types.get(&self.udm.type_name);
        let property =
            declared.and_then(|declared| declared.property(&name).or(declared.properties.get(&name)));
        let typed = property.map(|property| match value {
            Value::Null if property.set => "[]".to_owned(),
            Value::Null => String::new(),
            _ if property.kind == Kind::Json => to_json(value),
            _ => text_of(value),
        });
        let claims = self
            .lines
            .iter()
            .rev()
            .filter(|line| line.property == name && line.time != Timestamp::NEVER)
            .enumerate();
        Ok(Slot {
            cells: systems
                .iter()
                .map(|(who, _)| self.cell(&who.name, &name, &shown))
                .collect::<Result<_>>()?,
            claims: claims
                .filter(|(at, line)| *at < MAX_CLAIMS || line.won)
                .map(|(_, line)| self.claim(line))
                .collect::<Result<_>>()?,
            form: typed
                .filter(|text| is_typable(text) && !self.udm.deleted)
                .map(|text| (text, to_json(value))),
            is_reference: property.is_some_and(|property| property.kind.target().is_some() && !property.set),
            clearing: property.and_then(|property| match property.ledger {
                _ if property.sum || property.required => None,
                Some(ledger) if !ledger.can_close() => None,
                Some(ledger) if !ledger.can_reopen() => Some("Close it for good"),
                Some(_) => Some("Close the ledger"),
                None => Some("Set to no value"),
            }),
            reserved: self.udm.reserved.get(&name).map(text_of),
            value: shown,
            name,
        })
    }

    /// Every declared slot, and the keys that the record has or has lately had.
    fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for (name, property) in
            self.config.types.get(&self.udm.type_name).iter().flat_map(|declared| &declared.properties)
        {
            let keyed =
                self.lines.iter().map(|line| &line.property).filter(|other| slot::property(other) == name);
            match property.by {
                Some(_) => names.extend(BTreeSet::from_iter(keyed).into_iter().take(MAX_KEYS).cloned()),
                None => names.push(name.clone()),
            }
        }
        names.extend(self.lines.iter().any(|line| line.property == DELETED).then(|| DELETED.to_owned()));
        names
    }
}

#[derive(Deserialize)]
pub struct Wanted {
    /// Ask the systems too, which takes a moment.
    #[serde(default)]
    compare: bool,
}

async fn page(app: Arc<App>, frame: Frame, id: String, compare: bool) -> Result<Page> {
    let find = move |_: &_, store: &Store| {
        let udm = id.parse().ok().map(|id| store.records().udm(id)).transpose()?.flatten();
        udm.ok_or_else(|| Failure::Missing("There is no such record.".into()))
    };
    let mut comparison = None;
    if compare {
        let Udm { type_name, id, .. } = app.with_store(find.clone()).await?;
        comparison =
            Some(reading::compare(app.clone(), Compare { type_name, reference: id.to_string() }).await?);
    }
    app.with_store(move |project, store| {
        store.read(|| {
            let config = &*project.config;
            let udm = find(project, store)?;
            let (lines, is_whole) = versions::recent_history(store, config, udm.id, ENTRIES)?;
            let systems = config.systems.iter().filter(|(name, system)| {
                system.maps.contains_key(&udm.type_name) || udm.links.contains_key(*name)
            });
            let rows = |name| {
                Vec::from_iter(udm.links.get(name).into_iter().flatten().map(|row| view::short(&row.0)))
                    .join(", ")
            };
            let systems = Vec::from_iter(systems.map(|(name, _)| (view::who(config, name), rows(name))));
            let reading =
                Reading { config, store, udm: &udm, lines: &lines, comparison: comparison.as_ref() };
            let slots = reading
                .names()
                .into_iter()
                .map(|name| reading.slot(name, &systems))
                .collect::<Result<_>>()?;
            let owned =
                browsing::some_owned(store, udm.id)?.iter().map(|udm| Shown::link(config, udm)).collect();
            Ok(Page {
                frame,
                title: view::title(config, &udm),
                systems,
                slots,
                owned,
                is_whole,
                is_compared: compare,
                udm,
            })
        })
    })
    .await
}

pub async fn show(
    State(app): State<Arc<App>>,
    frame: Frame,
    Path(id): Path<String>,
    Query(wanted): Query<Wanted>,
) -> Response {
    frame.show(page(app, frame.clone(), id, wanted.compare).await)
}
