//! `init`: reads the databases and proposes a configuration.

use crate::cli::output::print;
use crate::failure::Result;
use crate::service::proposing::{self, LeftOut, Paired, Summary};
use crate::wording::harmless;
use morhub_schemas::to_json;
use serde::Serialize;
use std::path::Path;

/// The most names in one list. The file and `--json` have them all.
const LISTED: usize = 12;

#[derive(Serialize)]
struct Report<'a> {
    file: String,
    #[serde(flatten)]
    summary: &'a Summary,
}

pub fn run(file: &Path, systems: &[String], pairs: &[String], json: bool) -> Result<()> {
    let summary = &proposing::write(file, systems, pairs)?;
    let file = file.display().to_string();
    if json {
        return print(to_json(&Report { file, summary }));
    }
    let Summary { types, unsure, variables, paired, left_out, decide } = summary;
    let sentence =
        |start: &str, list: &[String]| (!list.is_empty()).then(|| format!("{start} {}.", list.join(", ")));
    let mut lines = vec![format!("Wrote {file}.")];
    lines.push(
        sentence("It syncs", types).unwrap_or_else(|| "It found nothing that it is sure to sync.".to_owned()),
    );
    lines.extend(sentence("Unsure, and so commented out:", unsure));
    lines.extend(section("Paired:", paired.iter().flat_map(pair)));
    lines.extend(section("Left out:", left_out.iter().map(omission)));
    lines.extend(section("To decide:", decide.iter().map(|decision| format!("- {decision}"))));
    lines.push(String::new());
    lines.extend(sentence("Put each password, as it stands in the URL, into the environment:", variables));
    lines.push(match types.is_empty() {
        true => {
            "To say which tables belong together, remove the file and add `--pair SYSTEM.TABLE=SYSTEM.TABLE`."
                .to_owned()
        }
        false => "Read it, then run `morhub check` and `morhub plan`.".to_owned(),
    });
    print(Vec::from_iter(lines.iter().map(|line| harmless(line))).join("\n"))
}

fn section(title: &str, items: impl Iterator<Item = String>) -> Vec<String> {
    let items = Vec::from_iter(items.map(|item| format!("  {item}")));
    if items.is_empty() { items } else { [vec![String::new(), title.to_owned()], items].concat() }
}

fn some_of(names: &[String]) -> String {
    match names.split_at_checked(LISTED) {
        Some((first, rest)) if rest.len() > 1 => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

fn pair(Paired { type_name, tables, joined, why, properties, match_key }: &Paired) -> Vec<String> {
    let details = [("properties", properties), ("matched by", match_key), ("joined", joined)];
    let details = details.into_iter().filter(|(_, names)| !names.is_empty());
    let head = format!("{type_name}: {}, since {why}", tables.join(" and "));
    [head].into_iter().chain(details.map(|(title, names)| format!("  {title}: {}", some_of(names)))).collect()
}

fn omission(LeftOut { what, of, names, why }: &LeftOut) -> String {
    format!("{what} of {of} ({why}): {}", some_of(names))
}
