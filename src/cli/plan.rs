//! `plan`: tells what a sync would do.

use super::Outcome;
use super::output::{print, table};
use crate::failure::Result;
use crate::project::Project;
use crate::service::planning::{self, Change, Sample, UNFORESEEN};
use crate::wording::{counted, harmless, optional, shown};
use morhub_master_adapter::ListedProblem;
use morhub_schemas::{Value, to_json};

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
        (Change::Link, with) => format!("= {with}; "),
        (Change::Insert, with) if !with.is_empty() => format!("from {with}; "),
        _ => String::new(),
    };
    with + &Vec::from_iter(values).join(", ")
}

pub fn run(project: &Project, sql: bool, json: bool) -> Result<Outcome> {
    let plan = planning::plan(project)?;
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
        if sql {
            for statement in statements {
                print(format!("{statement};"))?;
            }
        }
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
                sample.action.name().to_owned(),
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
