//! Runs a real sync on private copies of the store and the systems, and counts what it did.

use crate::failure::{Failure, Result};
use crate::project::storage::Place;
use crate::project::{BATCH, Project, RealWorld};
use morhub_master_adapter::{ListedProblem, Master, Store};
use morhub_schemas::wire::Feed;
use morhub_schemas::{NativeId, RecordId, Udm, Value};
use morhub_system_adapters::{Action, Adapter, Effect};
use serde::Serialize;
use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

const SAMPLES: usize = 3;
pub const UNFORESEEN: &str = "It cannot foresee what an application's own triggers do, nor a server's CHECK constraints and collations.";

#[derive(Default, Serialize)]
pub struct Plan {
    /// By system: the statements that would put morhub's tables and triggers in place.
    pub install: BTreeMap<String, Vec<String>>,
    pub tables: Vec<TablePlan>,
    /// Those that there would be afterwards: how many, and some of them.
    pub problems: usize,
    pub problem_samples: Vec<ListedProblem>,
    pub note: &'static str,
}

/// What would happen to the rows of one map.
#[derive(Default, Serialize)]
pub struct TablePlan {
    pub system: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// Rows that would be linked to a record of their own.
    pub new: usize,
    /// Rows that would be linked to the same record as another system's row.
    pub link: usize,
    pub insert: usize,
    pub overwrite: usize,
    pub delete: usize,
    pub samples: Vec<Sample>,
}

#[derive(Serialize)]
pub struct Sample {
    pub action: Change,
    pub native_id: Option<NativeId>,
    /// The other rows of the record.
    pub with: Vec<String>,
    /// The values that would be overwritten.
    pub from: BTreeMap<String, Value>,
    pub values: BTreeMap<String, Value>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    New,
    Link,
    Insert,
    Overwrite,
    Delete,
}

impl Change {
    pub fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Link => "link",
            Self::Insert => "insert",
            Self::Overwrite => "overwrite",
            Self::Delete => "delete",
        }
    }
}

impl Serialize for Change {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl TablePlan {
    fn add(&mut self, change: Change, sample: impl FnOnce() -> Sample) {
        let count = match change {
            Change::New => &mut self.new,
            Change::Link => &mut self.link,
            Change::Insert => &mut self.insert,
            Change::Overwrite => &mut self.overwrite,
            Change::Delete => &mut self.delete,
        };
        *count += 1;
        if *count <= SAMPLES && change != Change::New {
            self.samples.push(sample());
        }
    }
}

/// What has been done to each row, by system and record.
type Effects = BTreeMap<(RecordId, String), Vec<Effect>>;

/// Steps the master and the adapters until everything agrees or is a problem.
fn dry_run(project: &Project, master: &mut Master, adapters: &mut [(String, Adapter)]) -> Result<Effects> {
    let mut effects = Effects::new();
    let mut feeds = Vec::<(String, Feed)>::new();
    master.settle(&mut RealWorld)?;
    while master.is_settling() {
        let mut inbox = Vec::new();
        let mut busy = master.is_busy(&mut RealWorld)?;
        for (system, adapter) in &mut *adapters {
            let own = feeds.extract_if(.., |(to, _)| to == system).map(|(_, feed)| feed);
            let step =
                adapter.step(&mut RealWorld, own.collect()).map_err(|error| project.blame(system, error))?;
            busy |= step.busy || !step.messages.is_empty();
            inbox.extend(step.messages);
            for effect in step.effects {
                effects.entry((effect.record, system.clone())).or_default().push(effect);
            }
        }
        feeds = master.step(&mut RealWorld, inbox)?;
        if !busy && feeds.is_empty() {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
    Ok(effects)
}

/// Adds what became of one record in one system. `before` is the record as the real store has it.
fn tally(plan: &mut TablePlan, udm: &Udm, before: Option<&Udm>, effects: &Effects) {
    let done = |system: &String| effects.get(&(udm.id, system.clone())).map_or(&[][..], Vec::as_slice);
    let is_inserted = |system: &String, row: &NativeId| {
        done(system).iter().any(|effect| effect.action == Action::Insert && effect.native_id == *row)
    };
    let rows = udm.links.iter().flat_map(|(system, rows)| rows.iter().map(move |row| (system, row)));
    let existing = Vec::from_iter(rows.filter(|(system, row)| !is_inserted(system, row)));
    let system = plan.system.clone();
    let sample = |action, row: Option<&NativeId>, from: BTreeMap<String, Value>| {
        let with = existing
            .iter()
            .filter(|(other, _)| **other != system)
            .map(|(other, row)| format!("{other}:{row}"))
            .collect();
        let mut values = udm.properties.clone();
        values.retain(|name, _| from.is_empty() || from.contains_key(name));
        Sample { action, native_id: row.cloned(), with, from, values }
    };
    for (_, row) in existing.iter().filter(|(other, _)| **other == system) {
        if !before.and_then(|before| before.links.get(&system)).is_some_and(|rows| rows.contains(row)) {
            let action = if existing.len() > 1 { Change::Link } else { Change::New };
            plan.add(action, || sample(action, Some(row), BTreeMap::new()));
        }
    }
    let mut overwritten = BTreeMap::<&NativeId, BTreeMap<String, Value>>::new();
    for effect in done(&system).iter().rev() {
        match effect.action {
            Action::Insert => plan.add(Change::Insert, || sample(Change::Insert, None, BTreeMap::new())),
            Action::Delete => {
                plan.add(Change::Delete, || sample(Change::Delete, Some(&effect.native_id), BTreeMap::new()))
            }
            Action::Update if is_inserted(&system, &effect.native_id) => {}
            Action::Update => {
                overwritten.entry(&effect.native_id).or_default().extend(effect.replaced.clone())
            }
        }
    }
    for (row, from) in overwritten
        .into_iter()
        .filter(|(_, from)| from.iter().any(|(name, old)| udm.value(name) != Some(old)))
    {
        plan.add(Change::Overwrite, || sample(Change::Overwrite, Some(row), from));
    }
}

pub fn plan(project: &Project) -> Result<Plan> {
    let folder = tempfile::Builder::new()
        .prefix("morhub-plan-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir()?;
    let mut plan = Plan { note: UNFORESEEN, ..Plan::default() };
    let mut adapters = Vec::new();
    let mut failures = Vec::new();
    project.check_apart(&Vec::from_iter(project.config.adapters().cloned()))?;
    for system in project.config.adapters() {
        let copied = project.adapter(system).and_then(|mut adapter| {
            let both = adapter
                .installation()
                .and_then(|sql| Ok((sql, adapter.dry_run(&folder.path().join(format!("{system}.db")))?)));
            both.map_err(|error| project.blame(system, error))
        });
        match copied {
            Ok((statements, copy)) => {
                plan.install.insert(system.clone(), statements);
                adapters.push((system.clone(), copy));
            }
            Err(failure) => failures.push(failure),
        }
    }
    Failure::of_all(failures)?;
    let real = project.find_store()?;
    let copy = Place::File(folder.path().join("master.store"));
    if let Some(real) = &real {
        copy.create()?.copy_from(real)?;
    }
    let mut master = Master::new(copy.create()?, project.config.clone(), BATCH, &mut RealWorld)?;
    let effects = dry_run(project, &mut master, &mut adapters)?;
    summarise(project, &mut plan, master.store(), real.as_ref(), &effects).map(|()| plan)
}

/// Names the system's own rows in a reference, or in a set of them. A canonical ID that a dry run has made means nothing
/// once it has ended.
fn with_native_ids(store: &Store, system: &str, value: &Value) -> Result<Value> {
    if let Some(members) = value.as_array() {
        return members.iter().map(|member| with_native_ids(store, system, member)).collect();
    }
    let udm = RecordId::in_value(value).map(|id| store.records().survivors_udm(id)).transpose()?.flatten();
    let row = udm.as_ref().and_then(|udm| udm.links.get(system)?.first());
    Ok(row.map_or_else(|| value.clone(), |row| row.to_string().into()))
}

fn summarise(
    project: &Project,
    plan: &mut Plan,
    store: &Store,
    real: Option<&Store>,
    effects: &Effects,
) -> Result<()> {
    for (system, type_name) in project
        .config
        .systems
        .iter()
        .flat_map(|(name, system)| system.maps.keys().map(move |map| (name, map)))
    {
        plan.tables.push(TablePlan {
            system: system.clone(),
            type_name: type_name.clone(),
            ..TablePlan::default()
        });
    }
    for type_name in project.config.types.keys() {
        store.records().each_udm(type_name, |udm| -> Result<()> {
            let before = real.map(|real| real.records().udm(udm.id)).transpose()?.flatten();
            let tables = plan.tables.iter_mut().filter(|table| table.type_name == *type_name);
            tables.for_each(|table| tally(table, &udm, before.as_ref(), effects));
            Ok(())
        })?;
    }
    for table in &mut plan.tables {
        let properties = &project.config.types[&table.type_name].properties;
        let values = table.samples.iter_mut().flat_map(|sample| &mut sample.values);
        for (name, value) in values {
            if properties.get(name).is_some_and(|property| property.kind.target().is_some()) {
                *value = with_native_ids(store, &table.system, value)?;
            }
        }
    }
    store.problems().each(|problem| {
        plan.problems += 1;
        if plan.problems <= 3 * SAMPLES {
            plan.problem_samples.push(problem);
        }
        Ok(())
    })
}
