//! `plan`: runs a real sync on private copies of the store and the systems, and tells what it did.

use super::Outcome;
use super::output::{print, table};
use crate::failure::{Failure, Result};
use crate::project::storage::Place;
use crate::project::{BATCH, Project, RealWorld};
use crate::wording::{counted, harmless, optional, shown};
use morhub_master_adapter::{ListedProblem, Master, Store};
use morhub_schemas::wire::Feed;
use morhub_schemas::{NativeId, RecordId, Udm, Value, to_json};
use morhub_system_adapters::{Action, Adapter, Effect};
use serde::Serialize;
use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

const SAMPLES: usize = 3;
const UNFORESEEN: &str = "It cannot foresee what an application's own triggers do, nor a server's CHECK constraints and collations.";

#[derive(Default, Serialize)]
struct Plan {
    /// By system: the statements that would put morhub's tables and triggers in place.
    install: BTreeMap<String, Vec<String>>,
    tables: Vec<TablePlan>,
    /// Those that there would be afterwards: how many, and some of them.
    problems: usize,
    problem_samples: Vec<ListedProblem>,
    note: &'static str,
}

/// What would happen to the rows of one map.
#[derive(Default, Serialize)]
struct TablePlan {
    system: String,
    #[serde(rename = "type")]
    type_name: String,
    /// Rows that would be linked to a record of their own.
    new: usize,
    /// Rows that would be linked to the same record as another system's row.
    link: usize,
    insert: usize,
    overwrite: usize,
    delete: usize,
    samples: Vec<Sample>,
}

#[derive(Serialize)]
struct Sample {
    action: &'static str,
    native_id: Option<NativeId>,
    /// The other rows of the record.
    with: Vec<String>,
    /// The values that would be overwritten.
    from: BTreeMap<String, Value>,
    values: BTreeMap<String, Value>,
}

impl TablePlan {
    fn add(&mut self, action: &'static str, sample: impl FnOnce() -> Sample) {
        let count = match action {
            "new" => &mut self.new,
            "link" => &mut self.link,
            "insert" => &mut self.insert,
            "overwrite" => &mut self.overwrite,
            _ => &mut self.delete,
        };
        *count += 1;
        self.samples.extend((*count <= SAMPLES && action != "new").then(sample));
    }
}

/// What has been done to each row, by system and record.
type Effects = BTreeMap<(RecordId, String), Vec<Effect>>;

/// Steps the master and the adapters until everything agrees or is a problem.
fn rehearse(project: &Project, master: &mut Master, adapters: &mut [(String, Adapter)]) -> Result<Effects> {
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
            step.effects
                .into_iter()
                .for_each(|effect| effects.entry((effect.record, system.clone())).or_default().push(effect));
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
            let action = if existing.len() > 1 { "link" } else { "new" };
            plan.add(action, || sample(action, Some(row), BTreeMap::new()));
        }
    }
    let mut overwritten = BTreeMap::<&NativeId, BTreeMap<String, Value>>::new();
    for effect in done(&system).iter().rev() {
        match effect.action {
            Action::Insert => plan.add("insert", || sample("insert", None, BTreeMap::new())),
            Action::Delete => {
                plan.add("delete", || sample("delete", Some(&effect.native_id), BTreeMap::new()))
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
        plan.add("overwrite", || sample("overwrite", Some(row), from));
    }
}

fn make(project: &Project) -> Result<Plan> {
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
                .and_then(|sql| Ok((sql, adapter.rehearse(&folder.path().join(format!("{system}.db")))?)));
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
    real.iter().try_for_each(|real| -> Result<()> { Ok(copy.create()?.copy_from(real)?) })?;
    let mut master = Master::new(copy.create()?, project.config.clone(), BATCH, &mut RealWorld)?;
    let effects = rehearse(project, &mut master, &mut adapters)?;
    summarise(project, &mut plan, master.store(), real.as_ref(), &effects).map(|()| plan)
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
    store.problems().each(|problem| {
        plan.problems += 1;
        plan.problem_samples.extend((plan.problems <= 3 * SAMPLES).then_some(problem));
        Ok(())
    })
}

fn describe(sample: &Sample) -> String {
    let brief = |value: &Value| String::from_iter(shown(value).chars().take(30));
    let values = sample
        .values
        .iter()
        .filter(|(name, value)| !value.is_null() || sample.from.contains_key(*name))
        .take(5);
    let values = values.map(|(name, value)| match sample.from.get(name) {
        Some(old) => format!("{name}: {} → {}", brief(old), brief(value)),
        None => format!("{name}: {}", brief(value)),
    });
    let with = match (sample.action, sample.with.join(" ")) {
        ("link", with) => format!("= {with}; "),
        ("insert", with) if !with.is_empty() => format!("from {with}; "),
        _ => String::new(),
    };
    with + &Vec::from_iter(values).join(", ")
}

pub fn run(project: &Project, sql: bool, json: bool) -> Result<Outcome> {
    let plan = make(project)?;
    if json {
        return print(to_json(&plan)).map(|()| Outcome::of(plan.problems > 0));
    }
    for (system, statements) in plan.install.iter().filter(|(_, statements)| !statements.is_empty()) {
        let made = |what: &str| {
            counted(
                statements
                    .iter()
                    .filter(|sql| sql.starts_with(&format!("CREATE {}", what.to_uppercase())))
                    .count() as i64,
                what,
            )
        };
        print(format!("{system}: would install {} and {}", made("table"), made("trigger")))?;
        statements.iter().filter(|_| sql).try_for_each(|statement| print(format!("{statement};")))?;
    }
    let counts = plan.tables.iter().map(|one| {
        let counts =
            [one.new, one.link, one.insert, one.overwrite, one.delete].map(|count| count.to_string());
        [one.system.clone(), one.type_name.clone()].into_iter().chain(counts).collect()
    });
    print(format!(
        "\n{}",
        table(&["system", "type", "new records", "link", "insert", "overwrite", "delete"], counts)
    ))?;
    let samples = Vec::from_iter(plan.tables.iter().flat_map(|one| {
        let line = |sample: &Sample| {
            vec![
                one.system.clone(),
                one.type_name.clone(),
                sample.action.to_owned(),
                optional(sample.native_id.as_ref()),
                describe(sample),
            ]
        };
        one.samples.iter().map(line)
    }));
    if !samples.is_empty() {
        print(format!("\nFor example:\n{}", table(&["system", "type", "action", "row", "values"], samples)))?;
    }
    if plan.problems > 0 {
        print(format!("\nIt would leave {}:", counted(plan.problems as i64, "problem")))?;
    }
    for ListedProblem { kind, system, type_name, native_id, message, .. } in &plan.problem_samples {
        print(harmless(&format!(
            "{kind}: {system} {type_name} {}: {message}",
            optional(native_id.as_ref())
        )))?;
    }
    print(format!("\nNothing was changed. {UNFORESEEN}")).map(|()| Outcome::of(plan.problems > 0))
}
