//! How one type is kept in one system, and reading that from `[systems.NAME.map.TYPE]`.

use super::access::{Access, Endpoint, read_endpoint};
use super::field::{self, Field, Source, read_writer};
use super::fill::{Fill, Setting, read_fills, read_settings};
use super::join::{self, Join};
use super::keys;
use super::reader::Node;
use super::{ID, Type};
use crate::model::{Expression, Value};
use indexmap::IndexMap;
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(Clone, Debug, Serialize)]
pub struct Map {
    /// Where it starts in the file, for mistakes that only the database can show.
    #[serde(skip)]
    pub line: usize,
    /// For a REST API or CSV files: `path`.
    pub table: String,
    pub endpoint: Endpoint,
    /// Empty for the table's primary key.
    pub key: Vec<String>,
    pub fields: IndexMap<String, Field>,
    /// Each comes after the one that it starts from.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub joins: IndexMap<String, Join>,
    pub insert: IndexMap<String, Fill>,
    /// What every update sets.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub on_write: IndexMap<String, Setting>,
    pub capture: Capture,
    /// Milliseconds between scans of the whole table.
    pub rescan: Option<i64>,
    /// The column with the row's own timestamp.
    pub modified: Option<String>,
    /// What the first scan finds counts as edited, and not as a baseline.
    pub first_scan_edits: bool,
    pub mode: Mode,
    /// `where`: SQL that tells which rows are synced.
    pub filter: Option<String>,
    pub create: Create,
    pub on_delete: OnDelete,
    /// The tables whose rows may go with a row that morhub deletes, without a question.
    pub cascade: Vec<String>,
    pub brake: Option<Brake>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Capture {
    Trigger,
    /// With the milliseconds between polls.
    Poll(i64),
    Staging,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Mode {
    TwoWay,
    /// Only from the system.
    Publish,
    /// Only to the system.
    Subscribe,
}

/// Which records get a row.
#[derive(Clone, Debug, Serialize)]
pub enum Create {
    Always,
    Never,
    When(Expression),
}

#[derive(Clone, Debug, Serialize)]
pub enum OnDelete {
    Delete,
    Keep,
    /// A row counts as deleted while it holds these constants, and is not NULL in the other columns.
    Set(IndexMap<String, Setting>),
}

impl OnDelete {
    /// What a soft delete sets, by column.
    pub fn settings(&self) -> impl Iterator<Item = (&String, &Setting)> {
        let set = if let Self::Set(set) = self { Some(set) } else { None };
        set.into_iter().flatten()
    }
}

/// Deletes or blankings are held once they pass both limits.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Brake {
    pub rows: i64,
    pub share: f64,
}

impl Brake {
    pub fn is_exceeded(self, lost: i64, of: i64) -> bool {
        lost > self.rows && lost as f64 > self.share * of as f64
    }
}

impl Map {
    /// The properties that its feed carries: those that it maps, or uses in an expression.
    pub fn wants(&self) -> Vec<String> {
        let mut wants = self.operands();
        wants.extend(self.fields.keys().cloned());
        Vec::from_iter(wants)
    }

    /// The properties that its expressions use.
    pub fn operands(&self) -> BTreeSet<String> {
        let written = self.fields.values().flat_map(|field| match &field.source {
            Source::Computed { write, .. } => Vec::from_iter(write.values()),
            Source::Column(_) => Vec::new(),
        });
        let fills = self.insert.values().chain(self.joins.values().flat_map(|join| join.insert.values()));
        let filled = fills.filter_map(|fill| if let Fill::Write(write) = fill { Some(write) } else { None });
        let chosen = if let Create::When(test) = &self.create { Some(test) } else { None };
        let used = written.chain(filled).chain(chosen).flat_map(Expression::names).filter(|name| *name != ID);
        used.cloned().collect()
    }
}

/// The most parts in the dotted path of a column that is not a database's. Documents are built by recursion.
const MAX_COLUMN_PARTS: usize = 32;
/// The longest `path` of files, whose folders are searched by recursion.
const MAX_PATH_BYTES: usize = 1024;

/// Every column that a map names, but for those in `read` expressions, which are single words.
fn named_columns(map: &Map) -> impl Iterator<Item = &String> {
    let mapped = map.fields.values().flat_map(|field| match &field.source {
        Source::Column(column) => vec![column],
        Source::Computed { write, .. } => Vec::from_iter(write.keys()),
    });
    let times = map.fields.values().flat_map(|field| &field.modified).chain(&map.modified);
    let set = map.on_delete.settings().map(|(column, _)| column);
    mapped.chain(times).chain(set).chain(&map.key).chain(map.insert.keys()).chain(&map.endpoint.record)
}

impl Mode {
    pub(super) const NAMED: [(&str, Self); 3] =
        [("two-way", Self::TwoWay), ("publish", Self::Publish), ("subscribe", Self::Subscribe)];

    pub(super) fn read(node: &Node) -> Option<Self> {
        node.choice("mode", Self::NAMED)
    }

    pub fn publishes(self) -> bool {
        self != Self::Subscribe
    }

    pub fn subscribes(self) -> bool {
        self != Self::Publish
    }
}

const BRAKE: Brake = Brake { rows: 10, share: 0.2 };
const POLL_MILLIS: i64 = 5000;
const RESCAN_MILLIS: i64 = 3_600_000;
const POLL: (&str, Capture) = ("poll", Capture::Poll(POLL_MILLIS));
pub(super) const CAPTURES: [(&str, Capture); 3] =
    [("trigger", Capture::Trigger), POLL, ("staging", Capture::Staging)];
/// With [`Map::first_scan_edits`] for each.
pub(super) const FIRST_SCANS: [(&str, bool); 2] = [("baseline", false), ("edit", true)];
pub(super) const ON_DELETES: [(&str, OnDelete); 2] = [("delete", OnDelete::Delete), ("keep", OnDelete::Keep)];

/// `mapped` has the types that the system maps, and `mode` is the system's.
pub(super) fn read(
    node: &Node,
    declared: &Type,
    mapped: &[&str],
    mode: Mode,
    access: &Access,
) -> Option<Map> {
    let mut table = node.table()?;
    let is_sql = matches!(access, Access::Database);
    let name =
        table.require(if is_sql { keys::map::TABLE } else { keys::map::PATH }).and_then(|name| name.string());
    let mode = table.get(keys::map::MODE).and_then(|mode| Mode::read(&mode)).unwrap_or(mode);
    let fields = table
        .get(keys::map::FIELDS)
        .iter()
        .flat_map(Node::entries)
        .filter_map(|node| {
            node.knows("property", crate::model::slot::property(node.key), declared.properties.keys())
                .then_some(())?;
            Some((node.key.to_owned(), field::read(&node, declared, mapped, mode)?))
        })
        .collect();
    let mut map = Map {
        endpoint: if matches!(access, Access::Rest(_)) {
            read_endpoint(&mut table)
        } else {
            Endpoint::default()
        },
        line: node.line,
        table: name.clone().unwrap_or_default(),
        key: read_names(table.get(keys::map::KEY)),
        fields,
        joins: table
            .get(keys::map::JOIN)
            .map(|all| join::read_all(&all, node.key, declared))
            .unwrap_or_default(),
        insert: read_fills(table.get(keys::map::INSERT), declared),
        on_write: read_settings(table.get(keys::map::ON_WRITE)),
        capture: read_capture(table.get(keys::map::CAPTURE), table.get(keys::map::EVERY), mode, is_sql),
        rescan: table
            .get(keys::map::RESCAN)
            .map_or(Some(RESCAN_MILLIS), |every| if every.is_false() { None } else { every.millis() }),
        modified: table.get(keys::map::MODIFIED).and_then(|column| column.string()),
        first_scan_edits: table
            .get(keys::map::FIRST_SCAN)
            .and_then(|how| how.choice("choice", FIRST_SCANS))
            .unwrap_or(false),
        mode,
        filter: is_sql.then(|| table.get(keys::map::WHERE)?.string()).flatten(),
        create: table
            .get(keys::map::CREATE)
            .and_then(|which| read_create(&which, declared))
            .unwrap_or(Create::Always),
        on_delete: table
            .get(keys::map::ON_DELETE)
            .and_then(|what| read_on_delete(&what))
            .unwrap_or(OnDelete::Delete),
        cascade: read_names(table.get(keys::map::CASCADE)),
        brake: table.get(keys::map::BRAKE).map_or(Some(BRAKE), |brake| read_brake(&brake)),
    };
    table.finish();
    if !is_sql && map.key.is_empty() {
        map.key.push(ID.to_owned());
    }
    join::unify_columns(&mut map);
    misfit(&map, declared, access).into_iter().chain(join::misuses(&map)).for_each(|cause| node.wrong(cause));
    name.map(|_| map)
}

pub(super) fn read_names(list: Option<Node>) -> Vec<String> {
    list.iter().flat_map(Node::list).filter_map(|name| name.string()).collect()
}

fn misfit(map: &Map, declared: &Type, access: &Access) -> Option<String> {
    Some(match access {
        Access::Database if map.capture == Capture::Staging && !map.joins.is_empty() => {
            "a staged request is about one row, so `capture = \"staging\"` cannot go with `join`".into()
        }
        Access::Database
            if map.capture == Capture::Staging && map.fields.keys().any(|name| declared.is_set(name)) =>
        {
            "a staged request gives whole values, so `capture = \"staging\"` cannot go with a set".into()
        }
        Access::Database => return None,
        _ if !map.joins.is_empty() || !map.on_write.is_empty() => {
            "`join` and `on_write` need a SQL database".into()
        }
        _ if map.insert.values().any(|fill| matches!(fill, Fill::Computed(_)))
            || map.on_delete.settings().any(|(_, setting)| matches!(setting, Setting::Computed(_))) =>
        {
            "`now` and `sql` need a SQL database".into()
        }
        _ if map.insert.values().any(|fill| matches!(fill, Fill::Next)) => {
            "`next` needs a SQL database".into()
        }
        _ if named_columns(map).any(|column| column.split('.').count() > MAX_COLUMN_PARTS) => {
            format!("a column's name has more than {MAX_COLUMN_PARTS} parts between dots")
        }
        Access::Csv(_) if map.table.len() > MAX_PATH_BYTES => {
            format!("`path` is over {MAX_PATH_BYTES} bytes")
        }
        Access::Csv(_) if map.mode == Mode::TwoWay => {
            "a CSV file is either read or written: set `mode` to \"publish\" or \"subscribe\"".into()
        }
        Access::Csv(_) if map.mode == Mode::Subscribe && map.table.contains(['*', '?', '[']) => {
            "a file that is written needs one name, and not a pattern".into()
        }
        _ => return None,
    })
}

fn read_capture(node: Option<Node>, every: Option<Node>, mode: Mode, is_sql: bool) -> Capture {
    let poll = Capture::Poll(every.as_ref().and_then(Node::millis).unwrap_or(POLL_MILLIS));
    if !is_sql {
        if let Some(node) = node {
            node.choice("way to capture", [POLL]);
        }
        return poll;
    }
    let capture =
        node.as_ref().map_or(Some(Capture::Trigger), |node| node.choice("way to capture", CAPTURES));
    if let (Some(every), Some(Capture::Trigger | Capture::Staging)) = (every, capture) {
        every.wrong("`every` needs `capture = \"poll\"`");
    }
    if let (Some(node), Some(Capture::Staging), Mode::Publish | Mode::Subscribe) = (node, capture, mode) {
        node.wrong("staging needs the mode `two-way`");
    }
    match capture {
        Some(Capture::Poll(_)) => poll,
        other => other.unwrap_or(Capture::Trigger),
    }
}

fn read_create(node: &Node, declared: &Type) -> Option<Create> {
    match node.scalar()? {
        Value::Bool(true) => Some(Create::Always),
        Value::Bool(false) => Some(Create::Never),
        _ => read_writer(node, declared).map(Create::When),
    }
}

fn read_on_delete(node: &Node) -> Option<OnDelete> {
    if !node.is_table() {
        return node.choice("choice", ON_DELETES);
    }
    let mut table = node.table()?;
    let set = table.get(keys::soft_delete::SET);
    table.finish();
    let set = set?;
    if set.is_table() && set.keys().is_empty() {
        set.wrong("name the columns and values that mark a row as deleted");
    }
    Some(OnDelete::Set(read_settings(Some(set))))
}

fn read_brake(node: &Node) -> Option<Brake> {
    if !node.is_table() {
        return node.boolean()?.then_some(BRAKE);
    }
    let mut table = node.table()?;
    let rows = table
        .get(keys::brake::ROWS)
        .and_then(|rows| rows.number("a whole number", |n| n >= 0.0 && n.fract() == 0.0));
    let share = table
        .get(keys::brake::SHARE)
        .and_then(|share| share.number("a number from 0 to 1", |n| (0.0..=1.0).contains(&n)));
    table.finish();
    Some(Brake { rows: rows.map_or(BRAKE.rows, |rows| rows as i64), share: share.unwrap_or(BRAKE.share) })
}
